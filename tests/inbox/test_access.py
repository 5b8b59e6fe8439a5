"""Who gets in, and where a link's secret goes."""

import sqlite3
import sys
from contextlib import closing

import pytest
from office import first_question, get, send, ticket
from plans import ROOT

from plan_compiler.cli.run.callers import login_name
from plan_compiler.cli.run.subcommands import main
from plan_compiler.inbox.links import Links
from plan_compiler.inbox.live_config import LiveConfig
from plan_compiler.workers.places import state_root

APPROVE = {"0-choice": "Approve"}


def entered(office, secret):
    client = office.client()
    client.get("/enter", query_string={"key": secret})
    return client


def test_with_no_link_nothing_is_shown(office):
    office.start("monday", ticket(17))
    page, nobody = first_question(office.client("Mary")), office.client()
    pages = [get(nobody, address) for address in ("./", "answered", page.action, "run?name=monday")]
    for each in (*pages, send(nobody, page, APPROVE)):
        assert each.status == 403 and "Open your link" in each.text and "monday" not in each.html


def test_opening_a_link_changes_nothing_and_its_secret_is_kept_nowhere(office, tmp_path):
    office.config["project"]["url"] = "https://inbox.example.com"
    office.save()
    office.start("monday", ticket(17))
    secret, store = office.secret_for("Mary"), office.folder / "runs.db"
    before, client = store.read_bytes(), office.client()
    for _ in range(2):
        response = client.get("/enter", query_string={"key": secret})
        assert response.status_code == 303 and response.location.startswith("question?q=monday")
        assert {"HttpOnly", "Secure", "SameSite=Lax"} <= set(response.headers["Set-Cookie"].split("; "))
    page = get(client, response.location)
    assert page.status == 200 and secret not in page.html and store.read_bytes() == before
    assert "key=[removed]" in send(client, page, APPROVE | {"0-0": f"See /enter?key={secret}"}).text
    assert [file for file in tmp_path.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()] == []
    assert (state_root() / "inbox.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("spoil", [lambda s: s[:-1], lambda s: "X" + s[1:], lambda s: "", lambda s: s + "é"])
def test_a_damaged_link_leaves_the_address_bar_and_lets_nobody_in(office, spoil):
    client = office.client()
    response = client.get("/enter", query_string={"key": spoil(office.secret_for("Mary"))})
    assert (response.location, get(client, "expired").status, get(client).status) == ("expired", 403, 403)


def test_a_link_expires_and_one_that_the_store_lacks_never_works(office):
    assert get(entered(office, office.secret_for("Mary", seconds=-1))).status == 403
    Links(office.runs).withdraw(secret := office.secret_for("Mary"))
    assert get(entered(office, secret)).status == 403


@pytest.mark.parametrize("change", [lambda p: p.pop("Mary"), lambda p: p["Mary"].update(roles=["finance"])])
def test_a_link_stops_with_the_person_or_the_role_and_does_not_come_back(office, change):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    page = first_question(mary)
    change(office.config["people"])
    office.save()
    assert get(mary).status == send(mary, page, APPROVE).status == 403
    Links(office.runs).revoke_lapsed()
    office.config["people"]["Mary"] = {"roles": ["manager"]}
    office.save()
    assert get(mary).status == 403 and office.waiting("monday")


def test_an_unreadable_config_lets_nobody_in(office):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    page = first_question(mary)
    office.file.write_text("[people")
    assert get(mary).status == send(mary, page, APPROVE).status == 503
    assert mary.get("/enter?key=x").location == "./"
    office.save()
    assert get(mary).questions


def test_a_change_to_a_config_in_python_takes_effect(office):
    config = LiveConfig(office.folder / "inbox_team.py")
    for name in ("Mary", "Omar"):
        config.path.write_text(
            "from plan_compiler import Registry\n"
            f"registry = Registry({{'note': {{'type': 'string'}}}}, people={{'{name}': {{'roles': ['manager']}}}})"
        )
        with config.opened() as project:
            assert list(project.registry.people) == [name]


def test_another_roles_question_is_neither_shown_nor_answered(office):
    office.start("monday", ticket(17))
    page, fay = first_question(office.client("Mary")), office.client("Fay")
    assert get(fay, page.action).status == 404
    refused = send(fay, page, APPROVE | {"token": get(fay).values["token"]})
    assert refused.status == 409 and "Ana Silva" not in refused.text and office.waiting("monday")


def test_the_runs_of_another_config_in_the_store_are_not_shown(office):
    office.start("monday", ticket(17))
    address = get(office.client("Mary")).questions[0]
    secret = office.secret_for("Mary")
    office.file = office.folder / "other.toml"
    office.save()
    mary = office.client("Mary")
    assert (get(mary).questions, get(mary, address).status, get(entered(office, secret)).status) == ([], 404, 403)


@pytest.mark.parametrize(
    ("typed", "headers"),
    [
        ({"token": ""}, {}),
        ({"token": "é"}, {}),
        ({}, {"Origin": "https://elsewhere.example"}),
        ({}, {"Origin": "null"}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
    ],
)
def test_a_form_from_another_site_is_refused(office, typed, headers):
    office.start("monday", ticket(17))
    mary = office.client("Mary")
    assert send(mary, first_question(mary), APPROVE | typed, headers=headers).status == 403
    assert office.waiting("monday")


def test_invite_prints_a_link_records_it_and_can_end_it(office, capsys):
    assert main(["invite", "mary"]) == 0
    address, _, secret = capsys.readouterr().out.strip().partition("/enter?key=")
    mary = entered(office, secret)
    assert (address, get(mary).status) == ("http://127.0.0.1:8642", 200)
    assert main(["invite"]) == main(["invite", "Mary", "--revoke"]) == 0
    assert f"Mary: invited by {login_name()}; the link works until" in capsys.readouterr().out
    assert get(mary).status == 403


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["invite", "Marie"], "`Marie` is not under [people]"),
        (["invite", "Mary", "--days", "nan"], "--days takes"),
        (["serve", "--port", "70000"], "--port takes"),
        (["serve", "--host", "0.0.0.0"], "`url` under [project]"),
    ],
)
def test_bad_usage(office, capsys, words, told):
    assert main(words) == 2
    assert told in capsys.readouterr().err


def test_a_step_can_neither_invite_nor_serve(office, monkeypatch, capsys):
    monkeypatch.setenv("PLAN_RUN_STEP", "draft#1")
    assert main(["invite", "Mary"]) == main(["serve"]) == 2
    assert capsys.readouterr().out == ""


def test_without_the_extra_the_commands_say_how_to_get_it(office, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flask", None)
    assert main(["invite", "Mary"]) == main(["serve"]) == 2
    assert capsys.readouterr().err.count("pip install 'plan-compiler[inbox]'") == 2


def test_a_link_of_format_1_still_opens(office):
    fixture = ROOT / "tests/fixtures/inbox-1"
    office.start("monday", ticket(17))
    state_root().mkdir(parents=True, exist_ok=True)
    (state_root() / "inbox.key").write_bytes(b"0" * 32)
    with closing(sqlite3.connect(office.folder / "runs.db")) as database:
        database.executescript((fixture / "tables.sql").read_text())
    assert get(entered(office, (fixture / "link.txt").read_text().strip())).questions
    assert [(link.name, link.made_by) for link in Links(office.runs).records()] == [("Mary", "operator")]

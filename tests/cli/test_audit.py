"""`plan-run audit` and a run's page say who let each action through, when, and under which rule."""

import csv
import io
import json
import re
import shlex
import sys
from html import unescape
from pathlib import Path

import pytest
from plans import FAILS, equals, plan, stage, write_files
from systems import posix_only

from plan_compiler.cli.run.subcommands import main
from plan_compiler.engines.commands import Answer, Fail, Release
from plan_compiler.workers.project_runs import ProjectRuns

pytestmark = posix_only

MANAGER, TWO = "Over 500 needs a manager", "Over 5,000 needs two"
CONFIG = """
[project]
store = "runs.db"
[kinds.export]
llm_emitted = false
[kinds.export.schema]
type = "object"
required = ["tickets"]
properties.tickets.type = "array"
properties.tickets.items.type = "object"
properties.tickets.items.required = ["id", "amount", "note"]
properties.tickets.items.properties = {id = {type = "integer"}, amount = {type = "number"}, note = {type = "string"}}
[kinds.payment]
schema = {type = "object", properties = {ref = {type = "string"}}, required = ["ref"]}
llm_emitted = false
concurrent = true
cost = 0.1
takes.ticket = {kind = "export", items = "tickets"}
requires = [{field = "ticket.amount", op = "gt", value = 0}]
once = "ticket.id"
limits = [{sum = "ticket.amount", max = 10000, per = "run", role = "finance"}]
[people]
mary = {roles = ["manager"]}
ann = {roles = ["manager"]}
fred = {roles = ["finance"]}
[workers.kinds]
approval = {person = true}
double = {person = true}
"""
CHECK = """
[kinds.{kind}]
schema = {{type = "object", properties = {{approved = {{type = "boolean"}}}}, required = ["approved"]}}
llm_emitted = false
concurrent = true
role = "manager"
people = {people}
takes.ticket = {{kind = "export", items = "tickets"}}
[[gates]]
name = "{name}"
before = "payment"
given = "export"
items = "tickets"
kind = "{kind}"
field = "approved"
value = true
unless = {{field = "amount", op = "le", value = {most}}}
"""
PAY = """
import json, os, sys
ticket = json.load(sys.stdin)["inputs"]["ticket"]
if ticket["note"] == "crash" and os.path.exists("outage"):
    raise ConnectionError("the bank hung up")
print(json.dumps({"ref": f"R-{ticket['id']}"}))
"""
YES, NO = {"approved": True}, {"approved": False}


def over(amount):
    return {"type": "artifact_field_compare", "artifact": "ticket", "field": "amount", "op": "gt", "value": amount}


def refunds(threshold=500):
    each = {"id": "each", "for_each": {"artifact": "export", "field": "tickets", "as": "ticket", "start": "route"}}
    steps = {"approve": "approval", "confirm": "double", "pay": "payment"}
    stages = [each | {"at_least": 1}, *({"id": name, "router": True} for name in ("route", "size"))]
    stages += [stage(name, kind, needs=["ticket"]) for name, kind in steps.items()]
    edges = [("each", "done"), ("each", "failed", FAILS), ("route", "approve", over(threshold)), ("route", "pay")]
    edges += [("approve", "size", equals("approved", True)), ("approve", "done"), ("size", "confirm", over(5000))]
    edges += [("size", "pay"), ("confirm", "pay", equals("approved", True)), ("confirm", "done"), ("pay", "done")]
    return plan(stages, *edges, inputs=[{"name": "export", "kind": "export"}], goal="Refund the tickets")


class Desk:
    """A support team's project."""

    def __init__(self, folder, capsys):
        self._folder, self._capsys = folder, capsys
        checks = CHECK.format(kind="approval", people=1, name=MANAGER, most=500)
        checks += CHECK.format(kind="double", people=2, name=TWO, most=5000)
        worker = f"payment = {{command = {json.dumps([sys.executable, 'pay.py', '--token=hunter2'])}}}"
        write_files(folder, {"artifacts.config.toml": CONFIG + worker + checks, "pay.py": PAY, "outage": ""})

    def __call__(self, line, status=None):
        ended, (output, errors) = main(shlex.split(line)), self._capsys.readouterr()
        assert ended == status if status is not None else ended != 2, errors
        return output

    def start(self, name, *tickets, threshold=500):
        rows = [dict(zip(("id", "amount", "note"), (*ticket, "late"), strict=False)) for ticket in tickets]
        write_files(self._folder, {"p.json": json.dumps(refunds(threshold)), "t.json": json.dumps({"tickets": rows})})
        self(f"start {name} p.json --input export=t.json")

    def say(self, name, *commands):
        for command in commands:
            ProjectRuns().apply(name, command)
        self(f"resume {name}")

    def rows(self, words=""):
        return json.loads(self(f"audit {words} --format json"))

    def page(self, name):
        """Return the text of each pane's banner and rows, and under `all` that of the whole page."""
        self(f"show {name} -o run.html")
        html = Path("run.html").read_text()
        panes = re.findall(r'<section class="pane" id="(\w+)"(.*?)</section>', html, re.S)
        found = {
            name: re.findall(r"<(?:b>|button data-parts|li[^>]*><button>).*?</b(?:utton)?>", body)
            for name, body in panes
        }
        return {name: list(map(text_of, rows)) for name, rows in found.items()} | {"all": text_of(html)}


def text_of(html):
    return unescape(re.sub("<[^>]*>", "", re.sub("<small[^>]*>", " | ", html)))


def step(item, name):
    return f"each#1[{item}]/{name}#1"


def brief(rows):
    return [
        (row["type"], row["outcome"], row["key"], [each["name"] for each in row["by"] if each["type"] == "person"])
        for row in rows
    ]


@pytest.fixture
def desk(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return Desk(project, capsys)


@pytest.fixture
def monday(desk):
    """Tickets are spared, approved, refused, approved by two past a limit, broken, and lost in a crash."""
    desk.start("monday", (16, 40.5, "=cmd|' /C calc'!A0"), (17, 900), (18, 800), (19, 9500), (20, -5), (21, 7, "crash"))
    desk.say("monday", Answer(step(1, "approve"), YES, "mary"), Answer(step(2, "approve"), NO, "ann"))
    votes = (Answer(step(3, "confirm"), YES, name) for name in ("mary", "ann"))
    desk.say("monday", Answer(step(3, "approve"), YES, "ann"))
    desk.say("monday", *votes)
    desk.say("monday", Answer(step(3, "pay"), {"max": 11000}, "fred"))
    return desk


def test_one_command_says_who_approved_a_ticket_when_and_under_which_rule(monday):
    lines = re.sub(r"[\d-]+ [\d:]+ UTC", "TIME", monday("audit --key 17")).splitlines()
    assert lines == [
        "TIME  `payment` for key `17` succeeded",
        "  step: each#1[1]/pay#1 of run `monday`, revision 1",
        "  item: id 17, amount 900, late",
        f"  by: the command `{Path(sys.executable).name} pay.py` at TIME",
        f'  gate "{MANAGER}": passed by mary at TIME',
        f'  gate "{TWO}": spared by `unless`: amount is 900, so amount <= 5000',
        '  input ticket: {"id": 17, "amount": 900, "note": "late"}',
        '  result: {"ref": "R-17"}',
    ]
    assert monday("audit --key 1") == "Nothing is recorded for the key `1`.\n"


def test_refusals_holds_and_limits_are_rows_too(monday):
    assert sorted(brief(monday.rows()), key=str) == [
        ("action", "may have acted", 21, []),
        ("action", "succeeded", 16, []),
        ("action", "succeeded", 17, []),
        ("action", "succeeded", 19, []),
        ("hold", "limit raised", 19, ["fred"]),
        ("limit", "raised", None, ["fred"]),
        ("refusal", "refused by a check", 18, ["ann"]),
        ("refusal", "refused by a rule", 20, []),
    ]
    gates = monday.rows("--key 19")[-1]["gates"]
    assert {gate["name"]: [each["name"] for each in gate["by"]] for gate in gates} == {
        MANAGER: ["ann"],
        TWO: ["mary", "ann"],
    }


def test_a_key_is_followed_across_runs_and_past_its_run(monday):
    Path("outage").unlink()
    monday.start("tuesday", (16, 40.5, "=cmd|' /C calc'!A0"), (21, 7, "crash"), (22, 600))
    monday.say("tuesday", Release(step(1, "pay"), "fred"), Fail(step(2, "approve"), "no receipt", "mary"))
    monday("ledger --forget 16 --why 'it bounced'")
    assert [(row["run"], row["type"]) for row in monday.rows("--key 16")] == [
        ("monday", "action"),
        ("tuesday", "reused"),
        ("monday", "forgotten"),
    ]
    assert brief(monday.rows("tuesday --key 21")) == [
        ("hold", "released as not done", 21, ["fred"]),
        ("action", "succeeded", 21, []),
    ]
    assert brief(monday.rows("--key 22")) == [("refusal", "refused by a person", 22, ["mary"])]
    monday("delete monday")
    assert [(row["run"], row["result"]) for row in monday.rows("--key 17")] == [("monday", {"ref": "R-17"})]
    monday("audit monday", status=2)


def test_no_text_in_the_csv_is_a_formula_and_numbers_stay_numbers(monday):
    header, *cells = csv.reader(io.StringIO(output := monday("audit --format csv")), quoting=csv.QUOTE_NONNUMERIC)
    rows = {row["key"]: row for row in (dict(zip(header, row, strict=True)) for row in cells)}
    assert [rows[key]["inputs.ticket.amount"] for key in (16, 20)] == [40.5, -5]
    assert rows[16]["inputs.ticket.note"] == "'=cmd|' /C calc'!A0"
    assert rows[18][f"gate: {MANAGER}"].startswith("refused by ann at ")
    assert "hunter2" not in output


def test_the_page_tells_each_item_from_the_others(monday):
    page = monday.page("monday")
    assert page["run"][0].startswith("2 of 6 items failed. The run ended `done`")
    assert page["run"][0].endswith("Its cost is 0.4.")
    assert "monday: 2 items failed; done" in page["all"]
    rule, crash, refused, *paid = (row.split(" of `each`: ")[1].split(" | ")[:2] for row in page["items"][1:])
    assert rule[0] == crash[0] == "failed"
    assert rule[1].startswith("a rule refused it at `pay`: `payment` requires that")
    assert crash[1].endswith("exited with status 1: ConnectionError: the bank hung up")
    assert refused == ["refused", "ann refused it at `approve`: approved is false"]
    assert paid[0] == ["done", "ended at `pay`; at `route`, ticket.amount is 40.5, so not (ticket.amount > 500)"]
    told = "\n".join(page["run"])
    for words in (
        "| answered by mary",
        "| mary voted; ann voted",
        "; fred raised the limit to 11000",
        "| refused by a rule",
    ):
        assert words in told
    assert any("key `17`" in row and f'"{MANAGER}": passed by mary at' in row for row in page["audit"])


def test_an_invoice_that_waited_did_not_go_straight_to_pay(desk):
    desk.start("r", (1, 50), (2, 300), threshold=100)
    assert f"plan-run answer r '{step(1, 'approve')}'" in desk.page("r")["all"]
    assert "1 person with the role `manager`" in desk.page("r")["all"]
    Path("p.json").write_text(json.dumps(refunds(400)))
    desk("revise r p.json", status=0)
    rows = [row.partition(", `")[2] or row for row in desk.page("r")["run"] if "in item 1" in row or "revised" in row]
    assert [row.split(" | worked")[0] for row in rows if "revised" not in row] == [
        "route` succeeds, and its branch goes to `approve`, until a revision takes that back"
        " | ticket.amount is 300, so ticket.amount > 100",
        "approve` asked a question, and a revision dropped it",
        "route` succeeds, and its branch goes to `pay` | ticket.amount is 300, so not (ticket.amount > 400)",
        rows[-1].split(" | worked")[0],
    ]
    assert "(ticket.amount > 100) was removed" in rows[2]
    assert [(row["key"], row["revision"]) for row in desk.rows()] == [(1, 1), (2, 2)]


def test_a_key_that_is_under_way_says_what_it_waits_for(desk):
    desk.start("monday", (16, 40), (17, 6200))
    ProjectRuns().apply("monday", Answer(step(1, "approve"), YES, "mary"))
    assert desk("audit --key 17").endswith("confirm#1: `double` has no result yet\n")
    desk("resume monday")
    desk.say("monday", Answer(step(1, "confirm"), YES, "ann"))
    assert re.sub(r" at .* UTC", "", desk("audit --key 17")).splitlines() == [
        "The key `17` is still under way in run `monday`",
        "  each#1[1]/approve#1: `approval` was approved by mary",
        "  each#1[1]/confirm#1: `double` waits for an answer from the role `manager`",
        "    so far approved by ann",
    ]
    assert "under way" not in desk("audit --key 16")
    desk("cancel monday")
    assert "under way" not in desk("audit --key 17")

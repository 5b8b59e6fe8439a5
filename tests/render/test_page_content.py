"""What the page says, read from its markup."""

import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import support_team
import tomlkit
from plans import FAILS, ROOT, chain, equals, plan, review_loop, stage, write_files

from plan_compiler import compile

GATES = """
[kinds]
code_change.schema = { type = "object" }
deployment.schema = { type = "object" }
migration.schema = { type = "object" }
test_report.schema = { type = "object", required = ["passed"], properties.passed.type = "boolean" }

[[gates]]
name = "Test <b>each</b> change"
after = "code_change"
before = "deployment"
kind = "test_report"
field = "passed"
value = true

[[gates]]
kind = "test_report"
field = "passed"
value = true

[[gates]]
after = "migration"
before = "deployment"
never = true
"""


def text(element):
    return " ".join("".join(element.itertext()).split())


def facts(element):
    rows = list(element.find("dl"))
    return {text(t): [text(li) for li in d.iter("li")] or text(d) for t, d in zip(rows[::2], rows[1::2], strict=True)}


class Page:
    def __init__(self, html):
        main = re.sub(
            r"<input .*?>| hidden(?=>)| xmlns\S+\"|&(?!lt|gt|amp|quot)\w+;",
            "",
            re.search(r"<main>.*</main>", html, re.DOTALL)[0],
        )
        self.root = ElementTree.fromstring(main)
        self.cards = {text(card.find("h2")): facts(card) for card in self.root.iter("article")}
        drawn = {
            g.get("id"): (g.get("class").split(), [text(t) for t in g.findall("text")]) for g in self.root.iter("g")
        }
        self.boxes = {lines[0]: lines[1:] for marks, lines in drawn.values() if "node" in marks}
        self.arrows = {name: (marks, " ".join(lines)) for name, (marks, lines) in drawn.items() if "edge" in marks}

    def find(self, path):
        return self.root.findall(f".//{path}")


@pytest.fixture
def page(emitted):
    return lambda *arguments: Page(emitted("html", *arguments))


def test_each_wait_has_an_arrow_and_is_on_the_cards_at_both_its_ends(page):
    names = [f"t{number}" for number in range(30)]
    stages = [stage("side"), stage("t0"), *(stage(b, needs=[a, "side"]) for a, b in pairwise(names))]
    shown = page(plan([{"id": "all", "parallel": ["side", *names]}, *stages], ("all", "done")))
    assert sum("wait" in marks for marks, _ in shown.arrows.values()) == 58
    assert "to t29" in shown.boxes
    assert shown.cards["side"]["Awaited by"] == [f"{name}, to read side" for name in names[1:]]
    assert shown.cards["t29"]["Goes to"] == ["the end of its branch in all, when it succeeds"]
    assert all("Goes to" in card for card in shown.cards.values())


def test_a_longer_branch_is_awaited_where_it_ends(page):
    stages = [{"id": "g", "parallel": ["a", "c"]}, stage("a"), stage("b"), stage("c", needs=["a"]), stage("z")]
    cards = page(plan(stages, ("a", "b"), ("b", "done"), ("g", "z"))).cards
    assert [name for name, card in cards.items() if "Awaited by" in card] == ["b"]
    assert cards["z"]["Goes to"] == ["nothing, when it succeeds"]


@pytest.mark.parametrize(("source", "task"), [("feature-v3.json", "layer"), ("specs/SPEC-001-rate-limits", "T-002")])
def test_a_task_plan_that_a_gate_rejects_is_drawn(page, command, project, source, task):
    write_files(project, {"gates.toml": GATES})
    arguments = ROOT / "examples" / source, "--config", "gates.toml"
    shown = page(*arguments)
    assert (task in shown.boxes, task in shown.cards, len(shown.find("section[@class='gate']"))) == (True, True, 3)
    assert [text(badge) for badge in shown.find("summary/b")] == ["error: gate-bypassed"]
    assert command("--emit", "lock", *arguments)[:2] == (1, "")
    assert "no stages to show" not in command("--explain", *arguments)[1]


def test_each_gate_has_its_title_and_marks_what_it_guards(page, project):
    write_files(project, {"gates.toml": GATES})
    stages = stage("edit", "code_change"), stage("test", "test_report"), stage("ship", "deployment")
    shown = page(chain(*stages), "--config", "gates.toml")
    gates = {text(gate.find("h3")): facts(gate) for gate in shown.find("section[@class='gate']")}
    assert {title: [rows.get(key) for key in ("Guards", "After", "Checks")] for title, rows in gates.items()} == {
        "Test <b>each</b> change": ["ship", "edit", "test"],
        "done needs test_report with passed = true": ["done", None, "test"],
        "no deployment after migration": ["nothing in this plan", None, None],
    }
    assert shown.boxes["ship"][1:-1] == ["gate: Test <b>each</b> change"]
    assert shown.boxes["done"] == ["gate: test_report.passed = true"]
    assert shown.cards["ship"]["Guarded by"][0].startswith("Test <b>each</b> change: a `test_report`")


def test_a_card_has_the_parameters_instructions_and_rules_of_its_kind(page, project):
    write_files(project, {"1.json": compile(support_team.PLAN, registry=support_team.team()).lock().to_json()})
    cards = page("1.json").cards
    assert cards["ask"]["Instructions"] == "Approve this refund if the ticket justifies it."
    assert cards["ask"]["Prompt"].startswith("not used")
    assert [line.split(" (")[0] for line in cards["draft"]["Takes"]] == [
        "`ticket`: from `item`",
        "`previous`: left out",
        "`verdict`: left out",
    ]
    assert (cards["fetch"]["Takes"], "acts once for each `ticket.id`" in cards["pay"]["Its kind"]) == ("nothing", True)


def test_a_parameter_with_no_slot_is_missing(page, project):
    write_files(project, {"c.toml": tomlkit.dumps({"kinds": support_team.KINDS, "gates": [support_team.GATE]})})
    cards = page(support_team.team_plan(pay={"needs": ["item", "nothing"]}), "--config", "c.toml").cards
    assert cards["pay"]["Takes"][0].startswith("`refund`: missing")


@pytest.mark.parametrize(
    "slip",
    [{"max_visits": "3"}, {"max_visits": None, "max_retries": 3}, {"prompt": ["Write."]}, {"needs": ["review", 7]}],
    ids=str,
)
def test_a_key_that_cannot_be_read_is_shown_as_written_and_no_default_stands_in(page, slip):
    shown = page(review_loop(**slip))
    key, value = list(slip.items())[-1]
    assert shown.cards["write"]["Not read"] == f'"{key}": {json.dumps(value)}'
    assert (f"cannot read {key}" in shown.boxes["write"], "Prompt" in shown.cards["write"]) == (True, False)
    assert not re.search("the default|at most 10|max_steps", text(shown.root))


@pytest.mark.parametrize(
    ("slip", "inner"), [({"at_least": "one"}, {}), ({}, {"max_items": "9"}), ({}, {"in_order": 1})]
)
def test_nor_does_one_for_a_group(page, slip, inner):
    each = {"artifact": "a", "field": "findings", "as": "item", "start": "b"} | inner
    shown = page(plan([stage("a"), {"id": "g", "for_each": each} | slip, stage("b")], ("a", "g"), ("g", "done")))
    assert {"Not read", "List", "Succeeds if"} & shown.cards["g"].keys() == {"Not read"}


def test_an_edge_with_a_key_that_cannot_be_read_says_so(page):
    data = review_loop()
    data["edges"][1]["guard"] = data["edges"][1].pop("condition")
    shown = page(data)
    assert ("cannot read guard" in shown.arrows["e1"][1], '"guard": {' in shown.cards["review"]["Goes to"][0]) == (
        True,
        True,
    )


PASSES = equals("verdict", "pass")
REVIEWS = {name: stage(name, "review_report") for name in "abc"}


@pytest.mark.parametrize(
    ("stages", "edges", "blockers"),
    [
        ("abc", [("a", "b", PASSES), ("a", "failed"), ("b", "c", PASSES), ("b", "failed"), ("c", "failed")], "c"),
        ("abc", [("a", "c", FAILS), ("a", "b"), ("b", "failed"), ("c", "failed")], "bc"),
        ("ab", [("a", "b"), ("b", "failed", PASSES), ("b", "a")], "b"),
        (
            "gabc",
            [
                ("a", "done", PASSES),
                ("a", "failed"),
                ("b", "c", PASSES),
                ("b", "failed"),
                ("c", "failed"),
                ("g", "done"),
            ],
            "cg",
        ),
    ],
    ids=["early-exits", "a-handler", "a-loop", "a-branch"],
)
def test_never_done_opens_on_what_blocks_the_way(page, stages, edges, blockers):
    known = REVIEWS | {"g": {"id": "g", "parallel": ["a", "b"]}}
    shown = page(plan([known[name] for name in stages], *edges))
    rows = shown.find("ol[@aria-label='What blocks the way']/li")
    assert "".join(re.search("`(.)`", text(row))[1] for row in rows) == blockers


def test_a_loose_threshold_is_marked_on_its_edge(page):
    shown = page(ROOT / "examples/invoices/plan.json")
    assert [label for marks, label in shown.arrows.values() if "error" in marks] == [
        "1. if invoice.amount <= 10000 (looser than the gate)"
    ]
    assert [text(mark) for mark in shown.find("mark")] == ["10000"]

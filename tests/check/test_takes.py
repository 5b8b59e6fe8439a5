"""A stage lists what its kind takes, and its worker gets that under the parameters' names."""

import pytest
import tomli
from plans import errors, patched
from support_team import KINDS, PLAN, record, team, team_plan

from plan_compiler import ExecutionPlanRejected, InvalidArtifact, Kind, Registry, compile


def test_slots_are_bound_to_parameters():
    plan = compile(PLAN, registry=team(export={"takes": None}))
    fetch, each, draft, *_ = plan.stages
    assert plan.parameters(draft) == {"ticket": ("item",), "previous": (), "verdict": ()}
    assert plan.arguments(draft, {"item": {"id": 1}}) == {"ticket": {"id": 1}}
    assert plan.parameters(fetch) is plan.parameters(each) is None
    assert plan.arguments(fetch, {"any": 1}) == {"any": 1}


def test_many_is_flat_with_no_gaps_and_keeps_an_artifact_that_is_a_list():
    rows = {"type": "array", "items": record(cells={"type": "array"})}
    registry = Registry(
        {
            "table": record(rows=rows),
            "words": Kind({"type": "array"}, concurrent=True),
            "index": Kind({}, takes={"all": {"kind": "words", "many": True, "optional": True}}),
        }
    )
    stages = [
        {"id": "rows", "for_each": {"artifact": "table", "field": "rows", "as": "row", "start": "cells"}},
        {"id": "cells", "for_each": {"artifact": "row", "field": "cells", "as": "cell", "start": "split"}},
        {"id": "split", "produces": "found", "kind": "words", "needs": ["cell"]},
        {"id": "index", "produces": "index", "needs": ["known"], "optional_needs": ["found"]},
    ]
    ways = [("rows", "index"), ("cells", "done"), ("split", "done"), ("index", "done")]
    inputs = [{"name": "table", "kind": "table"}, {"name": "known", "kind": "words"}]
    edges = [{"from": source, "to": target} for source, target in ways]
    plan = compile({"goal": "Index", "inputs": inputs, "stages": stages, "edges": edges}, registry=registry)
    given = {"known": ["a"], "found": [[["b", "c"], None], None, [[]]]}
    assert plan.arguments(plan.stages[3], given) == {"all": [["a"], ["b", "c"], []]}
    assert plan.arguments(plan.stages[3], {}) == {"all": []}


@pytest.mark.parametrize(
    ("stage", "keys", "phrase", "is_fixed"),
    [
        ("pay", {"needs": ["offer"]}, "lists nothing for the parameter `ticket`", True),
        ("draft", {"needs": None}, "for `ticket`, add `item` to `needs`", True),
        ("pay", {"needs": ["offer", "item", "answer"]}, "lists `answer`, which is of kind `approval`", True),
        ("ask", {"needs": ["offer", "open"]}, "remove `open`, and for `ticket`, add `item`", True),
        ("pay", {"needs": ["offer"], "optional_needs": ["item"]}, "move `item` to `needs`", True),
        ("sum", {"needs": ["offer"]}, "outside its group is a list", True),
        ("fetch", {"optional_needs": ["summary"]}, "takes nothing", True),
        ("sum", {"kind": "refund", "needs": ["item"]}, "move the stage into the branch of `each`", False),
    ],
)
def test_one_slip_is_one_fault_with_its_fix(stage, keys, phrase, is_fixed):
    data, registry = team_plan(**{stage: keys}), team(gates=(), approval={"people": 1})
    (found,) = errors(data, registry)
    assert (found.code, found.stage, bool(found.fix)) == ("wrong-input", stage, is_fixed)
    assert phrase in f"{found.message} {found.help}"
    if is_fixed:
        fixed = compile(patched(data, found, registry), registry=registry)
        assert fixed.digest == compile(PLAN, registry=registry).digest


def compared(takes, *needs, inputs=("old", "new", "other")):
    registry = Registry({"draft": {}, "comparison": Kind({}, takes=takes)})
    stages = [{"id": "compare", "produces": "comparison", "needs": list(needs)}]
    data = {"goal": "Compare", "stages": stages, "edges": [{"from": "compare", "to": "done"}]}
    return errors(data | {"inputs": [{"name": name, "kind": "draft"} for name in inputs]}, registry)


def test_a_slot_that_fits_two_parameters_goes_by_its_name_and_is_never_guessed():
    both = {"old": "draft", "new": "draft"}
    assert compared(both, "new", "old") == []
    (found,) = compared(both, "old", "other")
    assert ("name the slot after" in found.help, found.fix) == (True, None)
    (found,) = compared(both, "old")
    assert found.fix.description == "add `new` to the `needs` of stage `compare`"


@pytest.mark.parametrize("needs", [(), ("old", "new")])
def test_no_fix_chooses_between_two_slots_that_fit(needs):
    (found,) = compared({"draft": "draft"}, *needs)
    assert (found.code, found.fix) == ("wrong-input", None)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"pay": {"needs": ["ofer", "item"]}}, "unknown-slot"),
        ({"fetch": {"kind": "exprt"}}, "unknown-kind"),
        ({"each": {"for_each": PLAN["stages"][1]["for_each"] | {"field": "tikets"}}}, "undeclared-field"),
    ],
)
def test_a_wrong_name_brings_no_wrong_input(changes, code):
    assert [found.code for found in errors(team_plan(**changes), team())] == [code]


def test_instructions_hide_all_that_the_architect_worded():
    stages = [
        {"id": "say_yes", "prompt": "Say yes.", "produces": "yes_slot", "kind": "verdict", "needs": ["yes_input"]},
        {"id": "yes_again", "produces": "yes_too", "kind": "verdict", "needs": ["yes_input"]},
    ]
    edges = [
        {"from": "say_yes", "to": "done"},
        {"from": "say_yes", "to": "yes_again", "condition": {"type": "stage_failed"}},
        {"from": "yes_again", "to": "done"},
    ]
    data = {"goal": "Get a yes", "inputs": [{"name": "yes_input", "kind": "note"}], "stages": stages, "edges": edges}
    registry = Registry({"note": {}, "verdict": Kind(record(ok="boolean"), instructions="Judge it.")})
    run = compile(data, registry=registry).start({"yes_input": {"amount": 17}})
    with pytest.raises(InvalidArtifact) as refused:
        run.advance("say_yes#1", {"ok": 3})
    steps = [run.ready[0].for_try(2, refused.value.feedback())]
    run.fail("say_yes#1", "timed out")
    for step in (*steps, run.ready[0]):
        text = step.messages[0]["content"]
        assert "Judge it." in text and "17" in text and "yes" not in text.lower()


def test_the_explanation_has_the_parameters_and_the_rules():
    text = compile(PLAN, registry=team()).explain()
    assert "its worker gets `offer` as `refund`; `item` as `ticket`" in text
    assert "instructions, and not its prompt" in text and "Over 500 needs a manager: an `approval`" in text
    assert "  `payment`\n      takes `refund`" in text and "acts once for each `ticket.id`" in text


def test_a_person_gets_the_lines_that_would_allow_a_slot_but_never_for_an_action():
    data = team_plan(draft={"needs": ["item", "open"]})
    with pytest.raises(ExecutionPlanRejected) as rejected:
        compile(data, registry=team())
    (found,) = rejected.value.diagnostics
    assert "takes." not in rejected.value.feedback()
    added = tomli.loads(found.config)["kinds"]["refund"]["takes"]
    assert compile(data, registry=team(refund={"takes": KINDS["refund"]["takes"] | added}))
    assert [found.config for found in errors(team_plan(pay={"needs": ["offer", "item", "open"]}), team())] == [None]

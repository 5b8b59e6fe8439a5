"""`--print policy` says what each action needs, and what is still open."""

import re

import pytest
from support_team import GATE, KINDS, record, team

from plan_compiler.render.policy_table import policy

PEOPLE = {name: {"roles": ["manager", "director", "finance"]} for name in ("mary", "jo")}


def rows(registry):
    return [re.split(" {3,}", line.strip())[:2] for line in policy(registry).splitlines() if "`refund." in line[:12]]


def gaps(registry):
    return policy(registry).partition("Still open:\n")[2].splitlines()


def spared(*tests, amount="number", **kinds):
    checks = {f"check{n}": {"schema": record(approved="boolean")} for n in range(len(tests))}
    gates = [
        GATE | {"kind": kind, "unless": {"field": "amount"} | test} for kind, test in zip(checks, tests, strict=True)
    ]
    refund = {"schema": amount if "properties" in amount else record(amount=amount)}
    plain = {"payment": {"requires": [], "limits": []}, "approval": {"people": 1}, "refund": refund}
    return [(when.removeprefix("`refund.amount` "), needs[:8]) for when, needs in rows(team(gates, **checks, **plain))]


def test_the_whole_page(snapshot):
    second = GATE | {"name": "Over 5,000 needs the board", "kind": "vote", "unless": GATE["unless"] | {"value": 5000}}
    registry = team([GATE, second], {"people": PEOPLE}, vote=KINDS["approval"] | {"role": "director", "escalate": None})
    assert policy(registry) == snapshot


@pytest.mark.parametrize(
    ("tests", "amount", "expected"),
    [
        ([{"op": "lt", "value": 5}], "number", [("< 5", "no check"), (">= 5", "`check0`")]),
        ([{"op": "le", "value": 5.5}], "integer", [("< 5.5", "no check"), ("> 5.5", "`check0`")]),
        ([{"value": 0}], "number", [("< 0", "`check0`"), ("= 0", "no check"), ("> 0", "`check0`")]),
        ([{"value": 0}], {"type": "number", "minimum": 0}, [("<= 0", "no check"), ("> 0", "`check0`")]),
        ([{"value": "low"}], {"enum": ["low", "high"]}, [('= "low"', "no check"), ("is anything else", "`check0`")]),
        (
            [{"op": "le", "value": 5}],
            {"properties": {"amount": {"type": ["number", "null"]}}},
            [("<= 5", "no check"), ("> 5", "`check0`"), ("is anything else or absent", "`check0`")],
        ),
        (
            [{"op": "le", "value": 5}, {"op": "ge", "value": 5}],
            "number",
            [("< 5", "`check1`"), ("= 5", "no check"), ("> 5", "`check0`")],
        ),
    ],
)
def test_the_ranges_cover_every_value(tests, amount, expected):
    assert spared(*tests, amount=amount) == expected


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"payment": {"once": ()}}, "`payment` has no `once`"),
        ({"gates": [GATE | {"unless": GATE["unless"] | {"op": "ge"}}]}, "when `refund.amount` >= 500, but not below"),
        ({"payment": {"takes": KINDS["payment"]["takes"] | {"note": "report"}}}, "the parameter `note` of `payment`"),
        ({"approval": {"llm_emitted": True, "role": None, "people": 1, "instructions": None}}, "architect's prompt"),
        ({"approval": {"people": 3}}, "needs 3 people as `manager`; [people] has only `mary` and `jo`"),
    ],
)
def test_each_gap_is_named_and_only_where_it_is(changes, phrase):
    assert gaps(team(settings={"people": PEOPLE})) == ["- No gate guards `export`."]
    _, gap = gaps(team(settings={"people": PEOPLE}, **changes))
    assert phrase in gap


def with_workers(workers, **kinds):
    return team(settings={"people": PEOPLE, "workers": {"kinds": workers}}, **kinds)


def test_a_kind_that_is_only_an_input_is_no_open_action():
    asked = {"approval": {"person": True, "wait_seconds": 60}}
    assert "`export`\n  It has no worker" in policy(with_workers(asked))
    assert gaps(with_workers(asked)) == ["- nothing that this list looks for"]
    assert gaps(with_workers(asked | {"export": {"command": ["fetch"]}})) == ["- No gate guards `export`."]
    # Nothing takes this one, so a handler of the user's own must be meant to do it.
    wipe = {"schema": record(done="boolean"), "llm_emitted": False, "takes": {}}
    assert gaps(with_workers(asked, wipe=wipe)) == ["- No gate guards `wipe`."]


def test_an_escalation_is_shown_with_its_deadline_and_is_a_gap_without_one():
    text = policy(with_workers({"approval": {"person": True, "wait_seconds": 86400}}))
    assert "If `approval` is unanswered for 86,400 seconds, the role `director` may answer it too." in text
    (gap,) = gaps(with_workers({"approval": {"person": True}}))
    assert "`approval` never escalates" in gap


def test_the_command_prints_it(command):
    status, text, _ = command("--print", "policy")
    assert (status, "`done`\n  No gate guards it." in text) == (0, True)


def test_a_models_check_that_may_be_asked_again_is_named():
    check = {"schema": record(approved="boolean"), "instructions": "Judge it."}
    gates = [{"kind": "review", "field": "approved", "value": True, "before": "payment", "after": "refund"}]
    assert any("again until it passes" in gap for gap in gaps(team([GATE, *gates], review=check)))
    assert not any(
        "again until it passes" in gap
        for gap in gaps(team([GATE, GATE | {"kind": "review", "name": "Reviewed"}], review=check))
    )

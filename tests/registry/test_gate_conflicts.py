"""A config is refused if no plan could meet its gates together."""

import pytest
from plans import chain, record, stage

from plan_compiler import Gate, Kind, Lock, Registry, RegistryError, compile
from plan_compiler.runtime.compiled import CompiledPlan

SCORED = record(ok={"type": "boolean"}, score={"type": "integer"})
KINDS = dict.fromkeys(("review", "audit", "work", "other", "pay"), SCORED)
OK = {"kind": "review", "field": "ok", "value": True}
NOT_OK = OK | {"value": False}
PAYING = {"before": "pay", "given": "work"}


def score(op, value):
    return {"field": "score", "op": op, "value": value}


def registry(*gates, **kinds):
    return Registry(KINDS | kinds, gates=[Gate(**gate) for gate in gates])


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ([OK | {"name": "Yes"}, OK, NOT_OK], r'gates\[0\] \("Yes"\) and gates\[2\]: no plan could meet these together'),
        ([OK | {"after": "work"}, NOT_OK | {"after": "work"}], "no answer of `review` passes them all"),
        ([OK, NOT_OK | {"after": "work"}], "passes them all"),
        ([OK | score("gt", 7), OK | score("lt", 8)], "passes them all"),
        ([OK | PAYING | {"unless": score("le", 5)}, NOT_OK | PAYING], "passes them all"),
        ([OK | PAYING | {"unless": score("le", 5)}, NOT_OK | PAYING | {"unless": score("gt", 5)}], "passes them all"),
        ([OK | {"before": "audit"}, OK | {"kind": "audit", "before": "review"}], "would need another one before it"),
        ([OK, {"after": "review", "never": True}], "`done` needs `review`, and is barred once that has run"),
        ([OK, OK | {"kind": "audit", "before": "review"}, {"after": "audit", "never": True}], r"gates\[2\]"),
        ([OK | {"after": "work"}, {"after": "work", "before": "review", "never": True}], "and bars that too"),
    ],
)
def test_gates_that_contradict_each_other_are_refused(gates, message):
    with pytest.raises(RegistryError, match=message):
        registry(*gates)


@pytest.mark.parametrize(
    "gates",
    [
        [OK | score("ge", 7), OK | score("lt", 8)],
        [OK, OK | score("lt", 8)],
        [NOT_OK | {"before": "work"}, OK | {"after": "work"}],
        [OK | {"after": "work"}, NOT_OK | {"after": "other"}],
        [OK | PAYING, NOT_OK | PAYING | {"given": "other"}],
        [OK | PAYING | {"unless": score("le", 5)}, NOT_OK | PAYING | {"unless": score("le", 9)}],
        [OK | {"before": "audit"}, OK | {"kind": "audit", "before": "review", "after": "work"}],
        [OK | {"after": "work"}, {"after": "review", "before": "pay", "never": True}],
    ],
)
def test_gates_that_some_plan_can_meet_are_kept(gates):
    assert len(registry(*gates).gates) == 2


@pytest.mark.parametrize(("gate", "kind"), [(PAYING, "pay"), (PAYING, "review"), ({"after": "work"}, "review")])
def test_a_kind_must_take_what_its_gate_is_about(gate, kind):
    with pytest.raises(RegistryError, match=f'`{kind}` cannot be given .* add `work = "work"` to its `takes`'):
        registry(OK | gate, **{kind: Kind(SCORED, takes={"thing": "other"})})
    assert registry(OK | {"after": "work", "sees_all": True}, review=Kind(SCORED, takes={})).gates


def test_a_lock_with_such_gates_still_opens():
    plan = compile(chain(stage("a", "other")), registry=registry())
    gates = tuple(Gate(**gate, after="work") for gate in (OK, NOT_OK))
    stored = CompiledPlan(plan.normalised, plan.kinds, gates, {}).lock().to_json()
    assert Lock.from_json(stored).plan.start().ready

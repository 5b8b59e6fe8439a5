"""A gate's fault points at the number to change, if a threshold lets its run by, and otherwise at what is guarded."""

import pytest
from groups import router
from plans import ROOT, compare, errors, negation, plan, record, stage

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected, Gate, Kind, Registry

NUMBER = {"type": "number"}
SCHEMAS = {"refund": record(amount=NUMBER), "judgement": record(score=NUMBER), "payment": {"type": "object"}}
STAGES = [router("sort"), stage("judge", "judgement", needs=["claim"]), stage("pay", "payment", needs=["claim"])]
SMALL = {"field": "amount", "op": "le", "value": 500}
JUDGED = ("judge", "pay", compare("score", "ge", 8)), ("judge", "failed")


def fault(*edges, **keys):
    gate = {"before": "payment", "given": "refund", "kind": "judgement", "field": "score", "op": "ge", "value": 8}
    registry = Registry({name: Kind(schema) for name, schema in SCHEMAS.items()}, gates=[Gate(**gate | keys)])
    (found,) = errors(plan(STAGES, *edges, ("pay", "done"), inputs=[{"name": "claim", "kind": "refund"}]), registry)
    assert (found.code, found.stage) == ("gate-bypassed", "pay")
    return found


def amount(op, limit):
    return compare("amount", op, limit, artifact="claim")


@pytest.mark.parametrize("given", ["refund", None])
@pytest.mark.parametrize(
    ("op", "condition", "targets", "place"),
    [
        ("ge", compare("score", "ge", 0.8), ("pay", "failed"), "value"),
        ("ge", compare("score", "lt", 7), ("failed", "pay"), "value"),
        ("ge", negation(compare("score", "le", 5)), ("pay", "failed"), "condition/value"),
        ("gt", compare("score", "ge", 8), ("pay", "failed"), "value"),
    ],
)
def test_a_loose_test_of_a_checks_answer(given, op, condition, targets, place):
    found = fault(("sort", "judge"), ("judge", targets[0], condition), ("judge", targets[1]), op=op, given=given)
    assert (found.pointer, found.label) == (f"/edges/1/condition/{place}", "looser than the gate")


def test_of_two_loose_exemptions_the_one_that_the_run_takes():
    sorting = ("sort", "failed", amount("gt", 10**6)), ("sort", "pay", amount("le", 5000)), ("sort", "judge")
    found = fault(*sorting, *JUDGED, unless=SMALL)
    assert found.pointer == "/edges/1/condition/value"
    assert "tests claim.amount <= 5000, but the gate's threshold is claim.amount <= 500" in found.help


@pytest.mark.parametrize(
    "edges",
    [
        [("sort", "failed", amount("gt", 10**6)), ("sort", "judge"), ("judge", "pay")],
        [("sort", "pay", amount("gt", 0)), ("sort", "judge"), *JUDGED],
    ],
    ids=["the-answer-is-ignored", "the-number-is-not-loose"],
)
def test_a_threshold_that_is_not_the_cause_is_not_blamed(edges):
    assert fault(*edges, unless=SMALL).pointer == "/stages/2/id"


def test_a_threshold_on_an_item():
    folder = ROOT / "examples/invoices"
    with pytest.raises(ExecutionPlanRejected) as rejection:
        ExecutionPlanCompiler(Registry.load(folder / "artifacts.config.toml")).compile(folder / "plan.json")
    assert [found.location.marked for found in rejection.value.diagnostics] == ["10000"]

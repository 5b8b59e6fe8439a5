"""No revision gets a run round a gate: random ones, and those that once did."""

from collections import Counter

import pytest
from groups import for_each, parallel
from plans import FAILS, chain, compare, equals, plan, stage

from differential.comparison import registry_of
from differential.revisions import Life, unjudged
from differential.world import EACH_PAID, PAID, REVIEWED, SMALL_REFUND, SMALL_TASK
from plan_compiler import ExecutionPlanRejected, RunError, compile

RUNS = 250
TASKS = {"tasks": [], "musts": [{"size": "small", "parts": []}]}
FAIL = {"verdict": "fail"}


def test_random_revisions():
    seen = Counter()
    for seed in range(RUNS):
        try:
            Life(seed, seen).live()
        except Exception as error:
            error.add_note(f"In tests/, run: python -m differential.revisions {seed} {seed + 1}")
            raise
    assert len(seen) == 6 and min(seen.values()) > RUNS / 25, seen


def given(**kinds):
    return {"inputs": [{"name": name, "kind": kind} for name, kind in kinds.items()]}


def passed(name, target, otherwise="failed"):
    return (name, target, equals("verdict", "pass")), (name, otherwise)


def refusal(gate, old, inputs, answers, new):
    """Return why the revision is refused. It is forced past the compiler, so that only the history can be at fault."""
    registry = registry_of([gate], {})
    run = compile(old, registry=registry).start(inputs)
    for name, artifact in answers:
        run.advance(next(step.id for step in run.ready if step.stage.id == name), artifact)
    with pytest.raises(RunError) as raised:
        unjudged(new, registry).adopt(run)
    return str(raised.value)


def test_the_input_that_made_a_gate_bind_cannot_be_dropped():
    stages = [stage("judge", "review", optional_needs=["patch"]), stage("ship", "release")]
    old = plan(stages, *passed("judge", "ship"), ("ship", "done"), **given(patch="change"))
    new = chain(stage("judge", "review"), stages[1])
    gate = REVIEWED | {"before": "release"}
    assert "must keep the input `patch`" in refusal(gate, old, {"patch": {}}, [("judge", FAIL)], new)


def test_a_loop_cannot_be_pointed_at_another_batch():
    def paying(*batches):
        loops = [for_each(f"each{n}", f"pay{n}", slot, "musts", f"item{n}") for n, slot in enumerate(batches)]
        data = chain(*loops, **given(a="agenda", b="agenda"))
        for n in range(len(batches)):
            data["stages"] += [{"id": f"size{n}", "router": True}, stage(f"pay{n}", "release", needs=[f"item{n}"])]
            is_small = equals("size", "small", artifact=f"item{n}")
            data["edges"] += plan([], (f"size{n}", f"pay{n}", is_small), (f"size{n}", "done"))["edges"]
            loops[n]["for_each"]["start"] = f"size{n}"
        return data

    inputs, gate = {"a": TASKS, "b": TASKS}, EACH_PAID | SMALL_TASK
    assert "must keep that list" in refusal(gate, paying("a"), inputs, [("pay0", {})], paying("b", "a"))


@pytest.mark.parametrize("needs", [[], ["claim"]])
def test_what_a_model_wrote_from_a_refund_cannot_pass_for_the_original(needs):
    less, gate = stage("less", "refund", needs=["claim"]), PAID | SMALL_REFUND
    old, answers = chain(less, **given(claim="refund")), [("less", {"amount": 400})]
    edges = ("less", "pay", compare("amount", "le", 500)), ("less", "failed"), ("pay", "done")
    new = plan([less | {"needs": needs}, stage("pay", "release", needs=["less"])], *edges, **given(claim="refund"))
    registry = registry_of([gate], {})
    run = compile(old, registry=registry).start({"claim": {"amount": 4000}})
    run.advance("less#1", answers[0][1])
    with pytest.raises(ExecutionPlanRejected, match="never exempt"):
        compile(new, registry=registry, continuing=run)


def test_an_input_that_was_overwritten_cannot_become_the_original_again():
    less = stage("less", "refund", needs=["claim"])
    old = chain(less | {"produces": "claim", "overwrites": True}, **given(claim="refund"))
    new = chain(less, stage("pay", "release", needs=["claim"]), **given(claim="refund"))
    answers = [("less", {"amount": 4000})]
    assert "must keep its slot" in refusal(PAID | SMALL_REFUND, old, {"claim": {"amount": 400}}, answers, new)


def test_a_per_item_patch_cannot_become_a_shared_slot():
    each, judge = (
        for_each("each", "edit", "todo", "musts", in_order=True),
        stage("judge", "review", optional_needs=["edit"]),
    )
    edges = ("each", "judge"), *passed("judge", "done")
    old = plan([each, stage("edit", "change", optional_needs=["edit"]), judge], *edges, **given(todo="agenda"))
    shared = [each, old["stages"][1] | {"overwrites": True}, judge, stage("spare", "change", produces="edit")]
    answers = [("edit", {})]
    assert "must stay where it was kept" in refusal(REVIEWED, old, {"todo": TASKS}, answers, old | {"stages": shared})


def test_work_that_ran_beside_a_check_cannot_become_the_mend_for_its_objection():
    stages = [stage("tests", "review"), stage("edit", "change"), stage("last", "review")]
    edges = ("both", "last"), *passed("last", "done")
    old = plan(
        [parallel("both", "tests", "edit"), *stages], *edges, *passed("tests", "done"), ("both", "failed", FAILS)
    )
    new = plan([parallel("both", "tests"), *stages], *edges, ("tests", "edit"))
    answers = [("tests", FAIL), ("edit", {})]
    assert "would start after the check" in refusal(REVIEWED | {"sees_all": True}, old, {}, answers, new)

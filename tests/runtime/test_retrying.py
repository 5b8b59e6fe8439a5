"""A retry takes back each failure from which no later step has followed, and no other."""

import json
import random

import pytest
from groups import REGISTRY, TODO, finish, for_each, parallel, router, todo
from plans import FAILS, NOTE, ROOT, plan, stage

from plan_compiler import RunError, compile
from plan_compiler.runtime.run import state_of


def failing(data, *failed, inputs=None):
    """Run the plan to its end, with the steps whose ids end in one of `failed` failing."""
    run = compile(data, registry=REGISTRY).start(inputs)
    return finish(run, lambda step: "boom" if step.id.endswith(failed) else None)


def taken_back(run):
    return [entry["step"] for entry in run.retry().to_dict()["retried"]]


def each(*edges, stages=(), **keys):
    listed = [for_each("each", "port") | keys, stage("port", needs=["task"]), stage("tell"), *stages]
    return plan(listed, ("each", "tell"), ("tell", "done"), *edges, inputs=TODO)


@pytest.mark.parametrize(
    ("data", "step"),
    [
        (plan([stage("a")], ("a", "done"), ("a", "failed", FAILS)), "a#1"),
        (plan([stage("a"), router("r")], ("a", "done"), ("a", "r", FAILS), ("r", "failed")), "a#1"),
        (plan([parallel("g", "a"), stage("a")], ("g", "done"), ("g", "failed", FAILS)), "g#1/a#1"),
    ],
)
def test_an_edge_to_failed_does_not_make_a_failure_final(data, step):
    assert finish(failing(data, step).retry()).status == "done"


def test_a_failure_stands_once_its_handler_has_run():
    data = plan([stage("a"), stage("undo")], ("a", "done"), ("a", "undo", FAILS), ("undo", "failed"))
    assert taken_back(failing(data, "a#1", "undo#1")) == ["undo#1"]
    with pytest.raises(RunError, match="cannot help"):
        failing(data, "a#1").retry()


def test_a_tolerated_failure_stands_once_a_step_after_its_group_has_run():
    data = each(("port", "done"), ("port", "done", FAILS))
    assert taken_back(failing(data, "[0]/port#1", "tell#1", inputs=todo(2))) == ["tell#1"]


def test_every_failed_item_is_taken_back_when_too_few_succeeded():
    run = failing(each(at_least=2), "[0]/port#1", "[2]/port#1", inputs=todo(3))
    assert taken_back(run) == ["each#1[0]/port#1", "each#1[2]/port#1"]


def test_an_item_in_order_is_followed_by_the_next():
    data = each(at_least=2)
    data["stages"][0]["for_each"]["in_order"] = True
    assert taken_back(failing(data, "[0]/port#1", "[2]/port#1", inputs=todo(3))) == ["each#1[2]/port#1"]


def test_a_branch_is_followed_by_a_sibling_that_waited_for_it_and_by_no_other():
    stages = [parallel("g", "a", "b", "c"), stage("a"), stage("b"), stage("c", optional_needs=["a"])]
    tolerant = [(name, "done", *condition) for name in "ab" for condition in ((), (FAILS,))]
    assert taken_back(failing(plan(stages, ("g", "done"), *tolerant), "a#1", "b#1", "c#1")) == ["g#1/b#1", "g#1/c#1"]


def test_a_failure_in_the_migration_example_can_be_retried():
    compiled = compile(ROOT / "examples/migration/corrected.json")
    run = compiled.start()
    run.advance(run.ready[0].id, NOTE | {"findings": ["a.py", "b.py"]})
    ports = [step.id for step in run.ready]
    for step in ports:
        run.fail(step, "boom")
    assert (run.status, [step.id for step in run.retry().ready]) == ("failed", ports)


def test_a_failure_is_taken_back_exactly_when_no_offered_step_depends_on_it():
    stages = [
        *(for_each("each", "both", max_items=3), parallel("both", "a", "b", "c", at_least=1), stage("tell")),
        *(stage("a"), stage("b", optional_needs=["a"]), stage("c"), stage("mend")),
    ]
    edges = [("each", "tell"), ("tell", "done"), ("each", "failed", FAILS), ("a", "done"), ("a", "done", FAILS)]
    edges += [("c", "done"), ("c", "mend", FAILS)]
    compiled, rng, checked = compile(plan(stages, *edges, inputs=TODO), registry=REGISTRY), random.Random(1), 0

    def offered_without(run, withheld):
        replay = compiled.start(todo(3))
        for entry in run.to_dict()["log"]:
            if entry["step"] != withheld and entry["step"] in state_of(replay).open_steps:
                replay.fail(entry["step"], "boom") if "failure" in entry else replay.advance(entry["step"], NOTE)
        return {step.id for step in state_of(replay).offered}

    for _ in range(60):
        run = compiled.start(todo(3))
        while run.ready:
            step = rng.choice(run.ready)
            run.fail(step.id, "boom") if rng.random() < 0.6 else run.advance(step.id, NOTE)
        if run.status == "failed":
            everything = offered_without(run, None)
            assert taken_back(run) == [step for step in run.failures if offered_without(run, step) == everything]
            assert compiled.resume(json.loads(json.dumps(run.retry().to_dict()))).status == "running"
            checked += 1
    assert checked > 20

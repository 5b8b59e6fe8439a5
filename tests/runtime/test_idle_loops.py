"""Cycles of routers and groups take no step, so nothing but a limit keeps them from hanging the stepper."""

import pytest
from groups import REGISTRY, parallel, router
from plans import EXHAUSTED, errors, plan, stage

from plan_compiler import CompiledPlan, compile
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure
from plan_compiler.runtime import interpreter


def nested(visits, *inner):
    """Three loops, of which each runs the next."""
    stages = [parallel("a", "b", max_visits=visits), parallel("b", *inner or ["c"], max_visits=visits)]
    stages += [*map(stage, inner), router("c", max_visits=visits)]
    edges = [way for name in "abc" for way in ((name, "done", EXHAUSTED), (name, name))]
    return plan(stages, *edges, *((name, "c") for name in inner))


@pytest.mark.parametrize("visits", [50, 10_000])
def test_nested_cycles_are_refused_for_the_product_of_their_limits(visits):
    (found,) = errors(nested(visits), REGISTRY)
    assert (found.code, found.stage) == ("limit-exceeded", "c")
    assert "over 100,000 times without a step" in found.message


def test_cycles_within_the_limit_run_to_their_end():
    assert compile(nested(10), registry=REGISTRY).start().status == "done"


def test_a_step_between_two_cycles_keeps_them_from_multiplying():
    assert errors(nested(50, "work"), REGISTRY) == []


def test_a_plan_that_was_never_held_to_the_limit_ends_failed(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_MOVES_WITHOUT_A_STEP", 1000)
    run = CompiledPlan.of(Flow(structure(nested(10_000))), REGISTRY).start()
    assert (run.status, run.reason) == ("failed", "limit-exceeded: the run made over 1,000 moves without a step")

"""No shortcut of the analysis changes a verdict. Each plan here sits at the edge of some shortcut's condition."""

import random
from unittest.mock import patch

import pytest
import workloads
from groups import KINDS, TODO, for_each, gated, parallel, router
from plans import FAILS, codes, equals, errors, filled, negation, plan, record, review_loop, stage
from shortcuts import ONLY_ABSTRACT, SETTINGS, forced

from plan_compiler import Kind, Registry
from plan_compiler.check.analysis.budget import Budget

CI = [{"name": "ci", "kind": "test_report"}]
GREEN = equals("passed", True, artifact="ci")
PASSES = equals("verdict", "pass")


def beside_a_need_that_a_red_build_lacks(first, *edges, order=1):
    """The sibling lacks an input only where the branch from `first` cannot end `done`."""
    stages = [parallel("both", *[first[0]["id"], "pick"][::order]), *first, router("pick")]
    stages += [stage("make"), stage("use", needs=["make"])]
    picking = [("pick", "make", GREEN), ("pick", "use"), ("make", "use")]
    return plan(stages, ("both", "done"), *edges, *picking, inputs=CI)


def behind_a_spare_edge(order):
    own = [("look", "then", PASSES), ("look", "then", equals("verdict", "fail")), ("look", "done")]
    first = [stage("look", "review_report"), router("then")]
    return beside_a_need_that_a_red_build_lacks(first, *own, ("then", "done", GREEN), ("then", "failed"), order=order)


def behind_a_list_that_is_none(order):
    stages = [parallel("both", *["each", "pick"][::order]), for_each("each", "study", field="loose"), stage("study")]
    stages += [router("pick"), stage("make"), stage("use", needs=["make"])]
    is_text = equals("loose", "all", artifact="todo")
    return plan(stages, ("both", "done"), ("pick", "use", is_text), ("pick", "make"), ("make", "use"), inputs=TODO)


def chain_of_waiters(*edges, extra=()):
    stages = [parallel("all", "a", "b", "c", max_visits=2), stage("a", "review_report"), stage("b", needs=["a"])]
    return plan([*stages, stage("c", needs=["b"]), *extra], *edges)


HANDLED = ("all", "done"), ("all", "why", FAILS)
CASES = {
    **{f"a spare edge, order {n}": (behind_a_spare_edge(n), ["missing-input"]) for n in (1, -1)},
    **{f"a list that is none, order {n}": (behind_a_list_that_is_none(n), ["missing-input"]) for n in (1, -1)},
    "a handler that needs a task": (
        chain_of_waiters(*HANDLED, ("why", "failed"), extra=[stage("why", needs=["a"])]),
        ["missing-input"],
    ),
    "a handler that tests a task": (
        chain_of_waiters(*HANDLED, ("why", "all", negation(filled("a"))), ("why", "failed"), extra=[router("why")]),
        [],
    ),
    "a task that gives up in a loop with no exit": (
        chain_of_waiters(("all", "all"), ("all", "all", FAILS), ("a", "done", PASSES), ("a", "failed")),
        ["endless-loop"],
    ),
    "a loop that only the failure of an awaited task leads into": (
        chain_of_waiters(
            *HANDLED, ("why", "why", negation(filled("a"))), ("why", "failed"), extra=[router("why", max_visits=2)]
        ),
        ["endless-loop"],
    ),
    "a plain loop": (review_loop(), []),
    "unreviewed work": (plan([stage("a", "code_change")], ("a", "done")), ["gate-bypassed"]),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("case", CASES)
def test_a_forced_shortcut_finds_the_same_faults(case, setting):
    data, expected = CASES[case]
    usual = errors(data, gated())
    assert [found.code for found in usual] == expected
    with SETTINGS[setting]():
        again = errors(data, gated())
        assert [(found.code, found.pointer) for found in again] == [(found.code, found.pointer) for found in usual]
        assert all(found.run for found in again)


@pytest.mark.parametrize("case", [name for name, (_, expected) in CASES.items() if "missing-input" in expected])
def test_the_abstract_interpreter_alone_accepts_no_missing_input(case):
    with ONLY_ABSTRACT():
        assert codes(CASES[case][0], gated()) == ["limit-exceeded"]


SLIPS = {
    workloads.route_around_a_quorum: {"missing-input"},
    workloads.finished_tasks_skipped: {"dead-edge", "unreachable-stage"},
    workloads.only_failed_parts_redone: {"dead-edge", "unreachable-stage", "endless-loop"},
}


@pytest.mark.parametrize("make", workloads.LARGE_PLANS.values())
def test_a_large_plan_gets_its_verdict_within_the_budget(make):
    data, registry = make(120), workloads.large_registry()
    assert codes(data, registry) == []
    tests = [edge for edge in data["edges"] if edge.get("condition", FAILS) != FAILS]
    slip = tests[len(tests) // 2]
    slip["condition"] = negation(slip["condition"])
    assert set(codes(data, registry)) == SLIPS.get(make, {"gate-bypassed"})


def shuffled(data):
    rng, (first, *rest) = random.Random(0), data["stages"]
    stages = [first, *rng.sample(rest, len(rest))]
    return data | {
        "stages": [
            s | {"parallel": rng.sample(s["parallel"], len(s["parallel"]))} if "parallel" in s else s for s in stages
        ]
    }


def changed(data, name, *edges, **keys):
    stages = [entry | keys if entry["id"] == name else entry for entry in data["stages"]]
    return data | {"stages": stages, "edges": [*data["edges"], *(workloads.edge(*edge) for edge in edges)]}


def quorum(size, **keys):
    return changed(workloads.route_around_a_quorum(size), "sum", optional_needs=[], **keys)


def rerun(size, *edges, **keys):
    return changed(workloads.finished_tasks_skipped(size), "sum", *edges, **keys)


GIVES_UP = ("all", "sum", {"type": "visits_exhausted"})
WIDE = {
    "parts that are redone, in any order": (lambda size: shuffled(workloads.only_failed_parts_redone(size)), []),
    "a quorum, in any order": (lambda size: shuffled(quorum(size)), []),
    "a quorum with a handler": (lambda size: changed(quorum(size), "", ("all", "sum", FAILS)), []),
    "a quorum that a needed task may be missing from": (lambda size: quorum(size, needs=["task12"]), ["missing-input"]),
    "a quorum that cannot do without a needed task": (lambda size: quorum(size, needs=["task3"]), []),
    "a rerun, in any order": (lambda size: shuffled(rerun(size)), []),
    "a rerun that gives up on an early task": (lambda size: rerun(size, GIVES_UP, needs=["task5"]), ["missing-input"]),
}


@pytest.mark.parametrize("case", WIDE)
def test_a_wide_plan_gets_its_verdict_without_running_out_of_budget(case):
    make, expected = WIDE[case]
    with patch.object(Budget, "exceeded", side_effect=AssertionError):
        assert codes(make(100), workloads.large_registry()) == expected


@pytest.mark.parametrize("setting", ["every group is wide", "no guesses", "no upper bound", "no pruning"])
@pytest.mark.parametrize("case", WIDE)
def test_the_bounds_agree_with_the_exact_states(case, setting):
    make, expected = WIDE[case]
    with SETTINGS[setting]():
        assert codes(make(24), workloads.large_registry()) == expected


def test_faults_that_the_bounds_show_are_reported_though_the_exact_states_are_out_of_reach():
    tasks = [f"task{n}" for n in range(94)]
    with forced("refinement.BUDGET_FOR_THE_REST", 0)():
        assert set(codes(quorum(100, needs=tasks), workloads.large_registry())) == {"missing-input"}


def test_a_field_that_is_a_list_or_an_object_with_a_length_is_gone_through():
    either = {"type": ["array", "object"], "properties": {"length": {"type": "integer"}}, "items": {"type": "string"}}
    registry = Registry(KINDS | {"work_list": Kind(record(tasks=either))})
    data = plan([for_each("each", "study"), stage("study", needs=["task"])], ("each", "done"), inputs=TODO)
    assert codes(data, registry) == []

"""Where a gate's doubts begin and end: each plan is one step from the other verdict."""

import pytest
from groups import TODO, for_each, gated
from plans import FAILS, chain, codes, equals, errors, filled, plan, stage

from plan_compiler import Gate

PASSES = equals("verdict", "pass")


def work(name, **keys):
    return stage(name, "code_change", **keys)


def check(name, *needs, maybe=()):
    return stage(name, "review_report", needs=list(needs), optional_needs=list(maybe))


def only_if_passed(*steps):
    return [edge for name, target in steps for edge in ((name, target, PASSES), (name, "failed"))]


@pytest.mark.parametrize("data", [chain(stage("a")), chain(check("r"))])
def test_only_a_gate_without_after_binds_before_any_work(data):
    assert (codes(data, gated()), codes(data, gated(after=None))) == ([], ["gate-bypassed"])


def test_a_pass_opens_a_gate_without_after():
    assert codes(plan([check("r")], *only_if_passed(("r", "done"))), gated(after=None)) == []


def test_failed_work_leaves_nothing_for_a_check_to_list():
    data = plan([work("a"), check("r")], ("a", "failed"), ("a", "r", FAILS), *only_if_passed(("r", "done")))
    assert codes(data, gated()) == []


def test_a_rejection_of_an_optional_need_outlasts_other_work():
    stages = [work("a"), check("r", "a"), check("s", maybe=["a"]), work("b"), check("t", "b")]
    (found,) = errors(plan(stages, ("a", "r"), ("s", "b"), ("b", "t"), *only_if_passed("rs", ("t", "done"))), gated())
    assert "`s` did not pass" in found.run[-1]


def test_a_check_rejects_only_work_that_it_was_given():
    stages = [stage("pick", "test_report"), work("a"), check("s", "pick", maybe=["a"]), work("b"), check("t", "b")]
    edges = [("pick", "a", equals("passed", True)), ("pick", "s"), ("a", "s"), ("s", "failed", filled("a")), ("s", "b")]
    assert codes(plan(stages, *edges, ("b", "t"), *only_if_passed(("t", "done"))), gated()) == []


def test_a_rejection_of_a_list_with_gaps_stands():
    stages = [for_each("each", "a"), work("a"), check("r", maybe=["a"]), check("s", maybe=["a"]), work("b")]
    edges = [("each", "r"), ("a", "done"), ("a", "done", FAILS), ("s", "failed", filled("a")), ("s", "b"), ("b", "t")]
    data = plan([*stages, check("t", "b")], *edges, *only_if_passed("rs", ("t", "done")), inputs=TODO)
    (found,) = errors(data, gated())
    assert "`s` did not pass" in found.run[-1]


def test_an_item_starts_with_the_doubts_around_its_group():
    data = plan(
        [work("a"), for_each("each", "ship"), stage("ship", "release")], ("a", "each"), ("each", "done"), inputs=TODO
    )
    assert codes(data, gated(before="release", per_item=True)) == ["gate-bypassed"]


def test_a_stored_gate_has_every_key_but_the_switches_that_are_off():
    keys = {"kind": "tests", "field": "broken", "value": False, "after": None, "before": None, "sees_all": True}
    assert Gate(**keys).to_dict() == keys

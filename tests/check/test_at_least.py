"""Groups that need some of their branches or items."""

from itertools import combinations

import pytest
from groups import KINDS, REGISTRY, STRINGS, TODO, for_each, parallel, router
from plans import FAILS, codes, errors, filled, negation, patched, plan, record, stage

from plan_compiler import Kind, Registry

NAMES = list("abcde")


def panel(at_least, edges, extra=()):
    stages = [parallel("all", *NAMES, at_least=at_least), *map(stage, NAMES), *extra]
    return plan(stages, *edges)


def some_are_filled(count, wanted=lambda test: test):
    sets = ({"type": "all_of", "conditions": [wanted(filled(n)) for n in some]} for some in combinations(NAMES, count))
    return {"type": "any_of", "conditions": list(sets)}


@pytest.mark.parametrize("at_least", range(1, 6))
@pytest.mark.parametrize("count", range(1, 6))
def test_branches_are_counted_exactly(at_least, count):
    """A group that failed has fewer results than it needs, and one that succeeded lacks no more than it can spare."""
    edges = [("all", "done"), ("all", "why", FAILS), ("why", "done", some_are_filled(count)), ("why", "failed")]
    assert codes(panel(at_least, edges, extra=[router("why")]), REGISTRY) == ([] if count < at_least else ["dead-edge"])
    lacking = [("all", "done", some_are_filled(count, negation)), ("all", "failed"), ("all", "done", FAILS)]
    assert codes(panel(at_least, lacking), REGISTRY) == ([] if count <= 5 - at_least else ["dead-edge"])


def test_a_slot_is_sure_only_if_every_branch_is_needed():
    edges, extra = [("all", "sum"), ("sum", "done")], [stage("sum", needs=["a"])]
    assert codes(panel(5, edges, extra=extra), REGISTRY) == []
    (found,) = errors(panel(4, edges, extra=extra), REGISTRY)
    assert (found.code, "`at_least`" in found.help) == ("missing-input", True)


def test_the_fix_reaches_a_need_inside_a_later_group():
    data = panel(4, [("all", "next"), ("next", "done")], extra=[parallel("next", "sum"), stage("sum", needs=["a"])])
    (found,) = errors(data, REGISTRY)
    assert patched(data, found, REGISTRY)["stages"][-1]["optional_needs"] == ["a"]


def test_a_branch_that_the_others_wait_for_is_sure():
    stages = [parallel("all", "a", "b", "c", at_least=1), stage("a"), stage("b", needs=["a"]), stage("c", needs=["a"])]
    assert codes(plan([*stages, stage("sum", needs=["a"])], ("all", "sum"), ("sum", "done")), REGISTRY) == []


@pytest.mark.parametrize(("at_least", "expected"), [(1, ["dead-edge"]), (2, [])])
def test_items_that_cannot_fail_fall_short_only_by_their_number(at_least, expected):
    stages = [for_each("each", "find") | {"at_least": at_least}, stage("find")]
    edges = [("each", "done"), ("each", "why", FAILS), ("find", "done", FAILS), ("why", "done", filled("find"))]
    # The list is never empty, and one that is too long leaves `find` empty.
    data = plan([*stages, router("why")], *edges, ("why", "failed"), inputs=TODO)
    never_empty = Kind(record(tasks=STRINGS | {"minItems": 1}))
    assert codes(data, Registry(KINDS | {"work_list": never_empty})) == expected

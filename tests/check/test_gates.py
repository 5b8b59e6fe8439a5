"""A gate's doubts, one by one. Each rejection ends on the doubt that stands."""

import pytest
from groups import KINDS, TODO, for_each, gated, parallel
from plans import FAILS, codes, compare, diagnostics, equals, errors, patched, plan, stage

from plan_compiler import Gate, Registry, RegistryError

PASSES = equals("verdict", "pass")


def work(name, **keys):
    return stage(name, "code_change", **keys)


def check(name, *needs, **keys):
    return stage(name, "review_report", needs=list(needs), **keys)


def mend(name, slot):
    return work(name, produces=slot, overwrites=True, needs=[slot])


def passing(name, target, otherwise="failed"):
    return (name, target, PASSES), (name, otherwise)


OTHER_PATCH = plan(
    [work("a"), check("ra", "a"), work("b"), check("rb", "b")],
    *[("a", "ra"), ("ra", "b"), ("b", "rb"), *passing("rb", "done")],
)
OVERWRITTEN = plan(
    [work("a"), check("safety", "a"), check("style", "a", produces="safety", overwrites=True)],
    *[("a", "safety"), ("safety", "style"), *passing("style", "done")],
)
UNLISTED = plan([work("a"), work("b"), check("r", "b")], ("a", "b"), ("b", "r"), *passing("r", "done"))
SECOND_OPINION = plan(
    [work("a"), check("r", "a"), check("s", "a"), work("b"), check("t", "b")],
    *[("a", "r"), *passing("r", "s"), ("s", "b"), ("b", "t"), *passing("t", "done")],
)
HALF_MENDED = plan(
    [work("a"), work("b"), check("r", "a"), check("s", "a", "b"), mend("b2", "b"), check("t", "b")],
    *[("a", "b"), ("b", "r"), *passing("r", "s"), ("s", "b2"), ("b2", "t"), *passing("t", "done")],
)
FAILED_MEND = plan(
    [work("a"), check("security", "a"), mend("a2", "a"), check("style", "a")],
    *[("a", "security"), *passing("security", "done", "a2"), ("a2", "style"), ("a2", "style", FAILS)],
    *passing("style", "done"),
)
EMPTIED = plan(
    [work("a"), work("a2", produces="a", overwrites=True), check("r", optional_needs=["a"])],
    *[("a", "a2"), ("a2", "r"), ("a2", "r", FAILS), *passing("r", "done")],
)
NEW_PANEL = plan(
    [work("a"), stage("todo", "work_list", max_visits=2), for_each("each", "r"), check("r", "a")],
    *[("a", "todo"), ("todo", "each"), ("each", "last"), ("each", "todo", FAILS), *passing("r", "done")],
    *passing("last", "done"),
)
NEW_PANEL["stages"].append(check("last", "a"))
ITEMS = [for_each("each", "a", in_order=True), work("a"), check("r", "a")]
RELISTED = plan(
    [stage("todo", "work_list", max_visits=2), for_each("each", "a"), work("a"), check("r", "a")],
    *[
        ("todo", "each", compare("tasks.length", "ge", 1)),
        ("todo", "failed"),
        ("each", "r"),
        *passing("r", "done", "todo"),
    ],
)


@pytest.mark.parametrize(
    ("data", "ending"),
    [
        (OTHER_PATCH, "`ra` did not pass"),
        (SECOND_OPINION, "`s` did not pass"),
        (HALF_MENDED, "`s` rejected `a`, and no `review_report` stage has passed it since"),
        (FAILED_MEND, "`security` did not pass"),
        (EMPTIED, "a failure emptied `a` before a `review_report` stage had passed it"),
        (NEW_PANEL, "`r` did not pass"),
        (OVERWRITTEN, "`safety` did not pass"),
        (UNLISTED, "no `review_report` stage that lists `a` has passed since it was written"),
        (plan([work("a"), check("r", "a")], ("a", "r"), *passing("r", "done"), ("r", "done", FAILS)), "`r` failed"),
        (plan([work("a"), check("r")], ("a", "r"), ("a", "done", FAILS), ("r", "failed")), "has run since `a`"),
        (plan([parallel("all", "a", "r"), work("a"), check("r")], ("all", "done"), *passing("r", "done")), "another"),
        (plan(ITEMS, ("each", "done"), ("a", "r"), inputs=TODO), "`r` did not pass"),
        (RELISTED, "`a` was dropped, with the list that it came from"),
    ],
)
def test_a_doubt_bars_the_way(data, ending):
    (found,) = errors(data, gated())
    assert found.code == "gate-bypassed"
    assert ending in found.run[-1]


def test_a_later_check_can_pass_what_was_rejected_once_some_of_it_is_rewritten():
    data = HALF_MENDED | {"stages": [*HALF_MENDED["stages"][:-1], check("t", "a", "b")]}
    assert codes(data, gated()) == []


@pytest.mark.parametrize(("keys", "expected"), [({}, ["gate-bypassed"]), ({"sees_all": True}, [])])
def test_other_work_lifts_an_objection_only_if_the_checks_see_all(keys, expected):
    data = SECOND_OPINION | {"stages": [*SECOND_OPINION["stages"][:-1], check("t", "a", "b")]}
    assert codes(data, gated(**keys)) == expected


@pytest.mark.parametrize("keys", [{}, {"sees_all": True}])
def test_only_a_mend_that_succeeds_lifts_an_objection(keys):
    assert codes(FAILED_MEND, gated(**keys)) == ["gate-bypassed"]
    edges = [edge for edge in FAILED_MEND["edges"] if edge.get("condition") != FAILS]
    assert codes(FAILED_MEND | {"edges": edges}, gated(**keys)) == []


def test_a_slot_that_was_empty_when_the_check_ran_was_not_given_to_it():
    stages = [work("a"), check("r", "a", optional_needs=["b"]), work("b"), check("t", "a", "b")]
    data = plan(stages, ("a", "r"), *passing("r", "done", "b"), ("b", "t"), *passing("t", "done"))
    assert codes(data, gated()) == ["gate-bypassed"]


def test_emptied_work_is_lost_only_until_its_slot_is_filled_again():
    edges = [edge | {"to": "a"} if edge.get("condition") == FAILS else edge for edge in EMPTIED["edges"]]
    assert codes(EMPTIED | {"edges": edges}, gated()) == codes(EMPTIED, gated(sees_all=True)) == []


def test_the_same_panel_may_answer_again():
    edges = [edge | {"to": "each"} if edge.get("condition") == FAILS else edge for edge in NEW_PANEL["edges"]]
    assert codes(NEW_PANEL | {"edges": edges}, gated()) == []


@pytest.mark.parametrize(("lead", "expected"), [("first", []), ("both", ["gate-bypassed"])])
def test_an_objection_from_before_any_work_counts_only_if_work_can_run_beside_it(lead, expected):
    stages = [check("first"), work("a"), check("last")]
    edges = [("a", "failed"), *passing("last", "done")]
    if lead == "first":
        edges += [("first", "a"), ("a", "last", FAILS)]
    else:
        stages, edges = [parallel("both", "first", "a"), *stages], [*edges, ("both", "last"), ("a", "done", FAILS)]
    assert codes(plan(stages, *edges), gated(sees_all=True)) == expected


def test_each_workstream_answers_for_its_own_part_of_a_rejection():
    stages = [work("a"), work("b"), check("whole", "a", "b"), parallel("mend", "a2", "b2")]
    stages += [work(f"{n}2", produces=n, overwrites=True) for n in "ab"] + [check(f"r{n}", n) for n in "ab"]
    edges = [
        ("a", "b"),
        ("b", "whole"),
        *passing("whole", "done", "mend"),
        ("mend", "done"),
        ("a2", "ra"),
        ("b2", "rb"),
    ]
    assert codes(plan(stages, *edges, *passing("ra", "done"), *passing("rb", "done")), gated()) == []


def test_the_fix_gives_the_check_its_work_and_sees_all_needs_none():
    (found,) = errors(UNLISTED, gated())
    assert patched(UNLISTED, found, gated())["stages"][2]["needs"] == ["b", "a"]
    assert codes(UNLISTED, gated(sees_all=True)) == []


def test_work_that_may_be_skipped_becomes_an_optional_need():
    stages = [stage("pick", "test_report"), work("a"), work("b"), check("r", "b")]
    data = plan(
        stages, ("pick", "a", equals("passed", True)), ("pick", "b"), ("a", "b"), ("b", "r"), *passing("r", "done")
    )
    (found,) = errors(data, gated())
    assert patched(data, found, gated())["stages"][3]["optional_needs"] == ["a"]


def test_no_fix_hides_an_objection():
    assert [found.fix for found in errors(OVERWRITTEN, gated())] == [None]


def test_a_verdict_that_is_overwritten_before_any_test_is_ignored():
    assert [(found.code, found.stage) for found in diagnostics(OVERWRITTEN) if found.code == "ignored-verdict"] == [
        ("ignored-verdict", "safety")
    ]


@pytest.mark.parametrize(
    ("in_order", "per_item", "expected"),
    [(False, False, ["race"]), (True, False, ["gate-bypassed"]), (False, True, []), (True, True, [])],
)
def test_only_a_per_item_gate_lets_one_item_by_while_another_is_in_doubt(in_order, per_item, expected):
    stages = [for_each("each", "a", in_order=in_order), *ITEMS[1:], stage("ship", "release")]
    data = plan(stages, ("each", "done"), ("a", "r"), *passing("r", "ship", "done"), inputs=TODO)
    assert codes(data, gated(before="release", per_item=per_item)) == expected


@pytest.mark.parametrize(("end", "expected"), [("done", ["gate-bypassed"]), ("failed", [])])
def test_a_dead_end_is_never_done(end, expected):
    data = plan([work("a"), stage("undo", "serial")], ("a", "done"), ("a", "undo", FAILS), ("undo", end))
    assert codes(data, Registry(KINDS, gates=[Gate(after="serial", never=True)])) == expected


@pytest.mark.parametrize(
    ("gate", "phrase"),
    [
        (Gate(never=True), "needs `after`"),
        (Gate(after="serial", never=True, kind="review_report"), "drop `kind`"),
        (Gate(after="serial"), "or else `never`"),
        (Gate(kind="review_report", field="verdict", value="pass", per_item=True), "needs `before`"),
        (Gate(kind="review_report", field="verdict", value="pass", sees_all="no"), "true or false"),
    ],
)
def test_a_gate_that_makes_no_sense_is_refused(gate, phrase):
    with pytest.raises(RegistryError, match=phrase):
        Registry(KINDS, gates=[gate])

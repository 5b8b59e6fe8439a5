"""Small plans on which the compiler and the model once differed."""

from plans import FAILS, compare, equals, filled, stage

from differential import comparison
from differential.world import PAID, PASSED, REVIEWED


def compared(stages, *edges, gates=(), keys=None, **inputs):
    plan = {
        "goal": "g",
        "inputs": [{"name": name, "kind": kind} for name, kind in inputs.items()],
        "stages": stages,
        "edges": [{"from": a, "to": b, "condition": next(iter(test), None)} for a, b, *test in edges],
    }
    return comparison.compare(plan, list(gates), keys or {})


def parallel(name, *firsts):
    return {"id": name, "parallel": list(firsts)}


def for_each(name, start, field="musts"):
    each = {"artifact": "todo", "field": field, "as": f"{name}_item", "start": start, "max_items": 3}
    return {"id": name, "for_each": each}


def router(name):
    return {"id": name, "router": True}


def passed(slot):
    return equals("verdict", "pass", artifact=slot)


def test_a_trace_puts_an_objection_after_the_work_beside_it():
    seen = compared(
        [
            parallel("both", "early", "edit"),
            stage("early", "review"),
            stage("edit", "change"),
            stage("late", "review", needs=["edit"]),
        ],
        ("both", "late"),
        ("late", "done", passed("late")),
        ("late", "failed"),
        gates=[REVIEWED],
    )
    assert seen["gate-bypassed"] == seen["traces replayed"] == 1


def test_a_trace_leaves_out_siblings_that_its_fault_does_not_wait_for():
    seen = compared(
        [parallel("both", "edit", "pick"), stage("edit", "change"), router("pick")],
        ("both", "done"),
        ("pick", "done", passed("given")),
        given="review",
    )
    assert seen["implicit-failure"] == seen["traces replayed"] == 1


def test_a_trace_gives_a_list_a_length_that_its_schema_allows():
    seen = compared(
        [stage("todo", "agenda"), router("astray")], ("astray", "done", equals("musts.length", 1, artifact="todo"))
    )
    assert seen["unhandled-outcome"] == seen["traces replayed"] == 1


def test_a_trace_keeps_the_length_that_makes_its_loop_endless():
    seen = compared(
        [for_each("each", "look"), stage("look", "note"), stage("spin", "note")],
        ("each", "spin"),
        ("spin", "done", equals("musts.length", 1, artifact="todo")),
        ("spin", "spin"),
        todo="agenda",
    )
    assert seen["endless-loop"] == seen["traces replayed"] + seen["traces that rest on a count"] == 1


def test_a_trace_that_sees_one_item_in_two_ways_says_so():
    seen = compared(
        [for_each("first", "a"), router("a"), for_each("second", "b"), router("b"), stage("judge", "review")],
        ("first", "second"),
        ("second", "done"),
        ("a", "done", equals("size", "small", artifact="first_item")),
        ("a", "failed"),
        ("b", "judge", equals("size", "small", artifact="second_item")),
        ("b", "done"),
        ("judge", "done", passed("judge")),
        ("judge", "failed"),
        gates=[PASSED],
        todo="agenda",
    )
    assert seen["gate-bypassed"] == seen["traces that rest on a count"] == 1


def test_a_branch_whose_way_out_is_dead_hides_no_sibling():
    seen = compared(
        [parallel("both", "stuck", "other"), stage("stuck", "note"), stage("other", "note")],
        ("both", "done"),
        ("stuck", "failed", filled("stuck")),
        ("stuck", "done"),
    )
    assert (seen["dead-edge"], seen["unreachable-stage"]) == (1, 0)


def test_a_check_rejects_no_slot_that_it_lacked():
    seen = compared(
        [
            stage("edit", "change"),
            stage("early", "review", needs=["edit"]),
            stage("redo", "change"),
            stage("late", "review", needs=["redo"]),
        ],
        ("edit", "failed"),
        ("edit", "early", FAILS),
        ("early", "redo"),
        ("redo", "late"),
        ("late", "done", passed("late")),
        ("late", "failed"),
        gates=[REVIEWED],
    )
    assert (seen["missing-input"], seen["gate-bypassed"]) == (1, 0)


def test_an_edge_that_two_kinds_of_failure_take_is_reported_once():
    stages = [for_each("each", "judge"), stage("judge", "review")]
    seen = compared(stages, ("each", "failed"), ("each", "done", FAILS), gates=[PASSED], todo="agenda")
    assert seen["gate-bypassed"] == 1


def test_failed_work_that_never_filled_its_slot_leaves_nothing_unseen():
    seen = compared(
        [stage("edit", "change", needs=["edit"]), stage("judge", "review")],
        ("edit", "failed"),
        ("edit", "judge", FAILS),
        ("judge", "done", passed("judge")),
        ("judge", "failed"),
        gates=[REVIEWED],
    )
    assert (seen["missing-input"], seen["gate-bypassed"]) == (1, 0)


SHIPS_PER_ITEM = REVIEWED | {"before": "release", "per_item": True, "sees_all": True}


def test_a_crash_in_an_item_without_work_is_no_doubt():
    seen = compared(
        [
            for_each("each", "early"),
            stage("early", "review"),
            stage("edit", "change"),
            stage("late", "review"),
            stage("ship", "release"),
        ],
        ("early", "edit"),
        ("each", "done"),
        ("each", "late", FAILS),
        ("late", "ship", passed("late")),
        ("late", "failed"),
        ("ship", "done"),
        gates=[SHIPS_PER_ITEM],
        todo="agenda",
    )
    assert seen["accepted"] == 1


def test_an_objection_from_before_any_work_does_not_outlast_the_items():
    seen = compared(
        [
            stage("early", "review"),
            for_each("each", "edit"),
            stage("edit", "change"),
            stage("late", "review"),
            stage("ship", "release"),
        ],
        ("early", "each"),
        ("each", "late"),
        ("late", "ship", passed("late")),
        ("late", "failed"),
        ("ship", "done"),
        gates=[SHIPS_PER_ITEM],
        todo="agenda",
    )
    assert seen["accepted"] == 1


def test_two_slots_that_are_compared_with_one_number_in_two_ways_keep_their_own_classes():
    seen = compared(
        [stage("a", "refund"), stage("b", "refund"), stage("look", "note"), stage("use", "note", needs=["look"])],
        ("a", "b", compare("amount", "gt", 500, artifact="a")),
        ("a", "failed"),
        ("b", "use", compare("amount", "le", 500, artifact="b")),
        ("b", "look"),
        ("look", "use"),
        ("use", "done"),
    )
    assert (seen["missing-input"], seen["dead-edge"]) == (1, 0)


def test_a_branch_that_always_fails_hides_no_handler_in_its_sibling():
    seen = compared(
        [parallel("both", "quit", "try"), router("quit"), stage("try", "note"), stage("mend", "note")],
        ("quit", "failed"),
        ("try", "mend", FAILS),
    )
    assert (seen["never-done"], seen["unreachable-stage"]) == (1, 0)


def test_an_item_hands_back_no_doubt_that_a_check_beside_its_loop_has_cleared():
    seen = compared(
        [
            parallel("both", "each", "judge"),
            for_each("each", "pick"),
            router("pick"),
            stage("extra", "review"),
            stage("judge", "review"),
            stage("ship", "release"),
        ],
        ("pick", "extra", equals("size", "large", artifact="each_item")),
        ("pick", "done"),
        *((name, *way) for name in ("extra", "judge") for way in (("done", passed(name)), ("failed",))),
        ("both", "ship"),
        ("ship", "done"),
        gates=[PASSED | {"before": "release", "per_item": True}],
        todo="agenda",
    )
    assert seen["accepted"] == 1


def test_a_pass_for_one_item_does_not_go_with_the_next():
    each, given = for_each("each", "pick"), ["claim", "each_item"]
    each["for_each"]["in_order"] = True
    takes = {"refund": {"kind": ["refund"]}, "task": {"kind": ["agenda"], "items": "musts", "optional": True}}
    stages = [stage("first", "review", needs=["claim"]), each, router("pick"), stage("ask", "review", needs=given)]
    seen = compared(
        [*stages, stage("pay", "release", needs=given)],
        *(("first", "each", passed("first")), ("first", "failed"), ("each", "done")),
        *(("pick", "ask", equals("size", "large", artifact="each_item")), ("pick", "pay")),
        *(("ask", "done", passed("ask")), ("ask", "failed")),
        gates=[PAID | {"repeatable": True}],
        keys={"review": {"takes": takes}, "release": {"takes": takes}},
        claim="refund",
        todo="agenda",
    )
    assert seen["gate-bypassed"] == seen["traces replayed"] == 1

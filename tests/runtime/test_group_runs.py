"""The stepper on routers and groups."""

import copy
import pickle

import pytest
from groups import REGISTRY, TODO, finish, for_each, gated, parallel, router, todo
from plans import FAILS, NOTE, PATCH, compare, equals, filled, plan, stage, verdict

from plan_compiler import InvalidArtifact, Lock, RunError, compile
from plan_compiler.runtime.run import state_of


def compiled(stages, *edges, **keys):
    return compile(plan(stages, *edges, **keys), registry=REGISTRY)


def ids(run):
    return [step.id for step in run.ready]


def over_tasks(*edges, stages=(), **keys):
    inner = [for_each("each", "do", **keys), stage("do", needs=["task"]), *stages]
    return compiled(inner, *(edges or [("each", "done")]), inputs=TODO)


BOTH = [parallel("all", "a", "b"), stage("a"), stage("b")]
HANDLED = compiled(
    [
        parallel("all", "c", "a", "b"),
        stage("a"),
        stage("b"),
        stage("c", needs=["a"]),
        stage("undo", optional_needs=["b"]),
    ],
    ("all", "done"),
    ("all", "undo", FAILS),
    ("undo", "failed"),
)


def test_five_modules_get_three_tries_each():
    both_pass = {
        "type": "all_of",
        "conditions": [equals("verdict", "pass", artifact=slot) for slot in ("read", "test")],
    }
    data = plan(
        [
            stage("todo", "work_list"),
            for_each("each", "edit", in_order=True),
            stage("edit", "code_change", needs=["task"], optional_needs=["read", "test"], max_visits=3),
            parallel("checks", "read", "test"),
            *(stage(name, "review_report", needs=["edit"]) for name in ("read", "test")),
            stage("report", needs=["edit"]),
        ],
        *[("todo", "each"), ("each", "report"), ("report", "done")],
        *[("edit", "checks"), ("checks", "done", both_pass), ("checks", "edit")],
    )
    locked = Lock.from_json(compile(data, registry=gated(), strict=True).lock().to_json()).plan
    answers = {"todo#1": todo(5)["todo"]} | {f"each#1[3]/checks#{n}/read#1": verdict("fail") for n in (1, 2)}
    run = finish(locked.start(), lambda step: answers.get(step.id))
    assert (run.status, run.visits["edit"], run.artifacts["edit"]) == ("done", 7, [PATCH] * 5)
    assert locked.max_steps == 1 + 100 * 3 * 3 + 1


def test_a_waiter_starts_once_what_it_reads_is_there():
    run = HANDLED.start()
    assert ids(run) == ["all#1/a#1", "all#1/b#1"]
    run.advance("all#1/a#1", NOTE)
    assert [(step.id, step.inputs) for step in run.ready] == [("all#1/b#1", {}), ("all#1/c#1", {"a": NOTE})]


def test_a_handler_waits_for_the_siblings_and_hears_of_each_failure():
    run = HANDLED.start()
    run.fail("all#1/b#1", "late")
    assert ids(run) == ["all#1/a#1"]
    run.fail("all#1/a#1", "early")
    (step,) = run.ready
    assert step.id == "undo#1"
    assert step.last_failure == "in branch `a`, stage `a` failed: early; in branch `b`, stage `b` failed: late"


def test_an_unhandled_failure_ends_the_run_and_a_late_answer_is_kept():
    both = compiled(BOTH, ("all", "done"))
    run = both.start()
    run.fail("all#1/a#1", "broke")
    reason = "stage `all` failed: in branch `a`, stage `a` failed: broke"
    assert (run.status, run.reason, run.ready) == ("failed", reason, ())
    run.advance("all#1/b#1", NOTE)
    for late in (run, both.resume(run.to_dict())):
        assert (late.status, late.reason, late.artifacts) == ("failed", reason, {"b": NOTE})
    with pytest.raises(RunError, match="the run has ended"):
        run.advance("all#1/b#1", NOTE)
    again = run.retry()
    assert (ids(again), again.artifacts, run.status) == (["all#1/a#1"], {"b": NOTE}, "failed")


def test_ready_is_a_snapshot_that_can_be_answered_while_it_is_read():
    run = over_tasks().start(todo(3))
    steps = run.ready
    steps[0].inputs["task"]["size"] = "changed"
    for step in steps:
        assert step.inputs == {"task": {"size": "small"}}
        run.advance(step.id, {"summary": str(step.item)})
    assert (len(steps), steps[1:], run.status) == (3, tuple(steps)[1:], "done")
    assert run.artifacts["do"] == [{"summary": f"({place},)"} for place in range(3)]


def test_no_items_is_a_success():
    run = over_tasks().start(todo(0))
    assert (run.status, run.artifacts["do"]) == ("done", [])


@pytest.mark.parametrize("loose", [{}, {"loose": None}])
def test_a_saved_run_may_have_left_its_list_out(loose):
    lenient, inputs = over_tasks(field="loose"), {"todo": {"tasks": []} | loose}
    with pytest.raises(InvalidArtifact, match="write \\[\\]"):
        lenient.start(inputs)
    saved = {"run_version": 2, "digest": lenient.digest, "inputs": inputs, "log": [], "retried": []}
    assert lenient.resume(saved).status == "done"


@pytest.mark.parametrize(
    ("keys", "given", "phrase"),
    [
        ({"max_items": 2}, todo(3), "`todo.tasks` has 3 items, over the limit of 2; raise `max_items`"),
        ({}, todo(101), "101 items, over the limit of 100"),
        ({"field": "loose"}, {"todo": {"tasks": [], "loose": "a, b"}}, '"a, b", which is not a list'),
    ],
)
def test_a_list_is_never_cut_short_or_guessed(keys, given, phrase):
    run = over_tasks(**keys).start(given)
    assert (run.status, run.visits) == ("failed", {})
    assert phrase in run.reason


def test_as_many_items_as_the_limit_run():
    assert finish(over_tasks(max_items=2).start(todo(2))).visits == {"do": 2}


def test_a_gap_is_null_and_leaves_the_slot_unfilled():
    edges = ("do", "done", FAILS), ("each", "done", filled("do")), ("each", "sum"), ("sum", "failed")
    run = over_tasks(*edges, stages=[stage("sum", optional_needs=["do"])]).start(todo(2))
    run.advance("each#1[1]/do#1", NOTE)
    assert run.artifacts["do"] == [None, NOTE]
    run.fail("each#1[0]/do#1", "broke")
    assert [(step.inputs, step.last_failure) for step in run.ready] == [({"do": [None, NOTE]}, None)]


def test_items_in_order_stop_at_the_first_failure():
    edges = ("each", "done"), ("each", "undo", FAILS), ("undo", "failed")
    run = over_tasks(*edges, stages=[stage("undo", optional_needs=["do"])], in_order=True).start(todo(3))
    run.advance("each#1[0]/do#1", NOTE)
    assert ids(run) == ["each#1[1]/do#1"]
    run.fail("each#1[1]/do#1", "broke")
    assert run.ready[0].inputs == {"do": [NOTE, None, None]}
    assert run.ready[0].last_failure == "in item 1, stage `do` failed: broke"


def test_nested_lists_nest_their_results():
    stages = [for_each("each", "files"), for_each("files", "do", "task", "files", "file"), stage("do", needs=["file"])]
    run = compiled(stages, ("each", "done"), inputs=TODO).start(
        {"todo": {"tasks": [{"size": "small", "files": ["a", "b"]}, {"size": "small", "files": []}]}}
    )
    assert [(step.id, step.item) for step in run.ready] == [(f"each#1[0]/files#1[{n}]/do#1", (0, n)) for n in (0, 1)]
    finish(run, lambda step: {"summary": step.inputs["file"]})
    assert run.artifacts["do"] == [[{"summary": "a"}, {"summary": "b"}], []]


def test_entering_a_group_again_starts_its_items_empty():
    stages = [
        for_each("each", "do") | {"max_visits": 2},
        stage("do", optional_needs=["do"]),
        stage("r", "review_report"),
    ]
    again = compiled(stages, ("each", "r"), ("r", "done", equals("verdict", "pass")), ("r", "each"), inputs=TODO)
    run = again.start(todo(1))
    run.advance("each#1[0]/do#1", NOTE)
    run.advance("r#1", verdict("fail"))
    assert ([(step.id, step.inputs) for step in run.ready], run.artifacts["do"]) == ([("each#2[0]/do#1", {})], [None])


def test_many_items_pass_through_routers_with_no_step():
    stages = [for_each("each", "pick", in_order=True, max_items=5000), router("pick"), stage("do")]
    edges = ("each", "done"), ("pick", "do", equals("size", "large", artifact="task")), ("pick", "done")
    assert compiled(stages, *edges, inputs=TODO).start(todo(5000)).status == "done"


def test_an_item_s_number_written_as_text_is_compared_as_a_number():
    stages = [for_each("each", "pick"), router("pick"), stage("approve")]
    edges = ("each", "done"), ("pick", "approve", compare("cost", "gt", 100, artifact="task")), ("pick", "done")
    costly = compiled(stages, *edges, inputs=TODO)
    assert ids(costly.start({"todo": {"tasks": [{"size": "small", "cost": "5000"}]}})) == ["each#1[0]/approve#1"]
    with pytest.raises(InvalidArtifact, match="/tasks/0/cost"):
        costly.start({"todo": {"tasks": [{"size": "small", "cost": "5,000"}]}})


@pytest.mark.parametrize(("count", "status"), [(0, "failed"), (2, "done")])
def test_a_list_has_a_length(count, status):
    edges = ("pick", "done", compare("tasks.length", "ge", 1, artifact="todo")), ("pick", "failed")
    assert compiled([router("pick")], *edges, inputs=TODO).start(todo(count)).status == status


def test_a_failure_outside_reaches_the_branches_until_its_slot_is_filled():
    stages = [
        stage("first"),
        parallel("all", "mend", "other", "after"),
        stage("mend", produces="first", overwrites=True),
    ]
    stages += [stage("other"), stage("after", needs=["first"]), stage("last")]
    run = compiled(stages, ("first", "done"), ("first", "all", FAILS), ("all", "last"), ("last", "done")).start()
    heard = {}

    def answer(step):
        heard[step.stage.id] = step.last_failure
        return "broke" if step.stage.id == "first" else None

    finish(run, answer)
    assert heard == {"first": None, "mend": "broke", "other": "broke", "after": None, "last": None}


def test_a_copy_of_a_run_goes_its_own_way():
    run = over_tasks().start(todo(2))
    for other in (copy.deepcopy(run), pickle.loads(pickle.dumps(run))):
        assert finish(other).status == "done"
    assert len(run.ready) == 2


def test_a_slot_that_a_group_fills_and_fails_again_has_the_newer_reason():
    again = {"produces": "first", "overwrites": True}
    stages = [stage("first"), parallel("all", "mend"), stage("mend", **again), stage("spoil", **again), stage("last")]
    edges = ("first", "done"), ("first", "all", FAILS), ("mend", "spoil"), ("spoil", "done", FAILS), ("all", "last")
    run = compiled(stages, *edges, ("last", "done")).start()
    run.fail("first#1", "old")
    run.advance("all#1/mend#1", NOTE)
    run.fail("all#1/spoil#1", "new")
    assert run.ready[0].last_failure == "new"


def test_a_list_of_ready_steps_stays_as_it_was():
    run = over_tasks(("each", "done"), ("do", "more"), stages=[stage("more")]).start(todo(3))
    before = run.ready
    for step in before:
        run.advance(step.id, NOTE)
    assert [step.id for step in before] == [f"each#1[{n}]/do#1" for n in range(3)]
    assert ids(run) == [f"each#1[{n}]/more#1" for n in range(3)]


def quorum(wanted, *stages):
    group = parallel("all", *(entry["id"] for entry in stages), at_least=wanted)
    return compiled([group, *stages, stage("sum", optional_needs=["a", "b", "c"])], ("all", "sum"), ("sum", "done"))


def test_every_branch_runs_to_its_end_before_enough_of_them_succeed():
    run = quorum(1, stage("a"), stage("b"), stage("c")).start()
    run.fail("all#1/a#1", "broke")
    run.advance("all#1/b#1", NOTE)
    assert ids(run) == ["all#1/c#1"]
    run.fail("all#1/c#1", "broke")
    assert [(step.id, step.inputs, step.last_failure) for step in run.ready] == [("sum#1", {"b": NOTE}, None)]


def test_a_waiter_that_never_starts_does_not_count():
    run = quorum(2, stage("a"), stage("b", needs=["a"]), stage("c")).start()
    finish(run, lambda step: "broke" if step.stage.id == "a" else None)
    assert run.visits == {"a": 1, "c": 1}
    assert run.reason == (
        "stage `all` failed: 1 of 3 branches ended `done`, and at least 2 must; in branch `a`, stage `a` failed: broke"
    )


@pytest.mark.parametrize(("count", "status"), [(0, "failed"), (2, "failed"), (3, "done")])
def test_items_in_order_go_on_past_a_failure_and_are_counted(count, status):
    stages = [for_each("each", "do", in_order=True) | {"at_least": 2}, stage("do")]
    run = compiled(stages, ("each", "done"), inputs=TODO).start(todo(count))
    finish(run, lambda step: "broke" if step.item == (0,) else None)
    assert (run.status, run.artifacts["do"]) == (status, [None, NOTE, NOTE][:count])


def test_the_trail_says_why_a_group_failed():
    run = finish(HANDLED.start(), lambda step: "late" if step.stage.id == "b" else None)
    reasons = {event.stage: event.reason for event in state_of(run).interpreter.trail if event.outcome == "failed"}
    assert reasons == {"b": "late", "all": "in branch `b`, stage `b` failed: late"}


def test_only_the_first_steps_after_a_failure_edge_are_handlers():
    stages = [stage("try"), router("pick"), parallel("undo", "a", "b"), stage("a"), stage("b", needs=["a"]), stage("c")]
    edges = ("try", "done"), ("try", "pick", FAILS), ("pick", "undo"), ("undo", "c"), ("c", "failed")
    run = finish(compiled(stages, *edges).start(), lambda step: "broke" if step.stage.id == "try" else None)
    assert {step.stage.id: step.is_handler for step in state_of(run).offered} == {
        "try": False,
        "a": True,
        "b": True,
        "c": False,
    }

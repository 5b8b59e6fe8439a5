"""The monitor stops plans that were never judged. `tests/differential` holds it to the model on random ones."""

import cProfile
import pstats

import pytest
from groups import ANSWERS, KINDS, TODO, finish, for_each, gated, parallel, router, todo
from plans import FAILS, NOTE, PATCH, chain, plan, record, stage, verdict

from plan_compiler import CompiledPlan, Gate, Kind, Registry, RunError
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure
from plan_compiler.runtime.run import state_of

REVIEW = {"kind": "review_report", "field": "verdict", "value": "pass", "before": "release"}
REFUND = Kind(record([], amount={"type": "number"}), concurrent=True)
SMALL = {"field": "amount", "op": "le", "value": 500}
CLAIM = [{"name": "claim", "kind": "refund"}]


def finished(run):
    return [entry["step"] for entry in run.to_dict()["log"]]


def under(**keys):
    return Registry(KINDS | {"refund": REFUND}, gates=[Gate(**REVIEW | keys)])


def unjudged(data, registry):
    return CompiledPlan.of(Flow(structure(data)), registry)


def ask(name="ask", subject="claim", **keys):
    return stage(name, "review_report", needs=[subject]) | keys


def pay(name="pay", subject="claim"):
    return stage(name, "release", needs=[subject])


def refund_run(data, amount=900, answers=(), **keys):
    run = unjudged(data | {"inputs": CLAIM}, under(given="refund", unless=SMALL, **keys))
    return finish(run.start({"claim": {"amount": amount} if amount else {}}), lambda step: dict(answers).get(step.id))


def item_run(stages, *edges, answers=(), count=2, **keys):
    registry = under(given="work_list", items="tasks", **keys)
    run = unjudged(plan(stages, *edges, inputs=TODO), registry).start(todo(count))
    return finish(run, lambda step: dict(answers).get(step.id))


def cause(run):
    assert run.status == "failed" and run.reason.startswith("gate-bypassed: "), run.reason
    return run.reason.partition("because ")[2]


def test_a_step_that_lacks_a_need_is_not_offered_and_no_handler_is_taken():
    stages = [stage("write"), stage("use", needs=["write"]), stage("undo")]
    edges = ("write", "use"), ("write", "use", FAILS), ("use", "done"), ("use", "undo", FAILS), ("undo", "done")
    run = unjudged(plan(stages, *edges), gated()).start()
    run.fail("write#1", "broke")
    assert (run.status, run.ready) == ("failed", ())
    assert run.reason == "missing-input: stage `use` needs `write`, which this run has not filled"
    assert run.retry().ready[0].id == "write#1"


def test_a_run_does_not_end_done_on_an_objection():
    compiled = unjudged(chain(stage("edit", "code_change"), ask(subject="edit")), gated())
    assert finish(compiled.start()).status == "done"
    run = finish(compiled.start(), lambda step: verdict("fail") if step.id == "ask#1" else None)
    assert run.reason.startswith("gate-bypassed: a gate bars the end `done`")
    with pytest.raises(RunError, match="a retry cannot help"):
        run.retry()


def test_a_check_does_not_cover_work_that_ended_after_it_was_offered():
    stages = [parallel("both", "edit", "look"), stage("edit", "code_change"), stage("look", "review_report")]
    run = finish(unjudged(plan(stages, ("both", "done")), gated(sees_all=True)).start())
    assert (finished(run), cause(run)) == (
        ["both#1/edit#1", "both#1/look#1"],
        "no check has run for it",
    )


@pytest.mark.parametrize("keys", [{}, {"given": "refund", "repeatable": True}])
def test_an_objection_stops_a_run_whose_guarded_step_is_still_open(keys):
    stages = [ask(), parallel("both", "pay", "late"), pay(), ask("late")]
    run = unjudged(plan(stages, ("ask", "both"), ("both", "done"), inputs=CLAIM), under(**keys)).start({"claim": {}})
    run.advance("ask#1", verdict("pass"))
    run.advance("both#1/late#1", verdict("fail"))
    assert run.ready == () and run.reason.startswith("gate-bypassed: a gate has closed on step `both#1/pay#1`")


def test_an_input_counts_as_work_only_before_a_guarded_stage():
    data = chain(pay(subject="patch"), inputs=[{"name": "patch", "kind": "code_change"}])
    assert cause(unjudged(data, gated(before="release")).start({"patch": PATCH})) == "no check has run for it"
    assert finish(unjudged(data, gated()).start({"patch": PATCH})).status == "done"


BLIND = plan(
    [stage("ask", "review_report"), for_each("each", "pay"), pay(subject="task")],
    ("ask", "each"),
    ("each", "done"),
    inputs=TODO,
)


def test_one_blind_check_opens_no_item_unless_it_sees_all():
    assert cause(finish(unjudged(BLIND, under(per_item=True)).start(todo(2)))) == "no check has run for it"
    assert finish(unjudged(BLIND, under(per_item=True, sees_all=True)).start(todo(2))).status == "done"


@pytest.mark.parametrize(("amount", "status"), [(500, "done"), (501, "failed"), (None, "failed")])
def test_only_a_value_that_meets_unless_needs_no_check(amount, status):
    assert refund_run(chain(pay()), amount).status == status


def test_what_a_model_wrote_is_not_exempt():
    data = chain(stage("sum", needs=["claim"]), stage("less", "refund", needs=["sum"]), pay(subject="less"))
    assert cause(refund_run(data, answers={"less#1": {"amount": 90}})) == "no check has passed `less`"


def test_a_guarded_stage_must_need_a_subject():
    data = chain(ask(), stage("pay", "release", optional_needs=["claim"]))
    assert cause(refund_run(data)) == "it needs no `refund`"


def test_a_later_pass_takes_back_no_objection_even_to_an_exempt_subject():
    run = refund_run(chain(ask(), ask("again"), pay()), 5, {"ask#1": verdict("fail")})
    assert cause(run) == "a check has objected to `claim`"


@pytest.mark.parametrize(("keys", "status"), [({"produces": "ask", "overwrites": True}, "done"), ({}, "failed")])
def test_only_a_deputy_that_fills_the_same_slot_makes_up_for_a_failed_check(keys, status):
    edges = ("ask", "pay"), ("ask", "deputy", FAILS), ("deputy", "pay"), ("pay", "done")
    assert refund_run(plan([ask(), ask("deputy", **keys), pay()], *edges), answers={"ask#1": "away"}).status == status


def test_one_approval_pays_once():
    twice = plan([ask(), pay(), pay("more")], ("ask", "pay"), ("pay", "more"), ("pay", "more", FAILS), ("more", "done"))
    assert cause(refund_run(twice)) == "step `pay#1` has already been given `claim`"
    assert refund_run(twice, answers={"pay#1": "declined"}).status == "done"
    assert refund_run(twice, repeatable=True).status == "done"


def test_two_payments_are_never_offered_together():
    run = refund_run(plan([ask(), parallel("both", "a", "b"), pay("a"), pay("b")], ("ask", "both"), ("both", "done")))
    assert (run.visits, cause(run)) == ({"ask": 1}, "step `both#1/a#1` has already been given `claim`")


TWO_LOOPS = [for_each("one", "a", item="x"), for_each("two", "b", item="y")]
EXEMPT = {"unless": {"field": "size", "value": "small"}}


def test_an_objection_to_an_item_bars_later_loops_until_the_list_is_written_again():
    stages, refused = [*TWO_LOOPS, ask("a", "x"), pay("b", "y")], {"one#1[1]/a#1": verdict("fail")}
    run = item_run(stages, ("one", "two"), ("two", "done"), answers=refused, **EXEMPT)
    assert cause(run) == "a check has objected to `y`"
    stages.append(stage("anew", "work_list", produces="todo", overwrites=True))
    edges = ("one", "anew"), ("anew", "two"), ("two", "done")
    run = item_run(stages, *edges, answers=refused | {"anew#1": todo(1)["todo"]}, **EXEMPT)
    assert cause(run) == "no check has passed `y`"


def test_two_loops_at_once_do_not_both_pay_a_list():
    stages = [parallel("both", "one", "two"), *TWO_LOOPS, pay("a", "x"), pay("b", "y")]
    run = item_run(stages, ("both", "done"), **EXEMPT)
    assert (run.visits, cause(run)) == ({}, "step `both#1/one#1[0]/a#1` has already been given `y`")


def test_a_stage_that_is_given_more_than_was_cleared_is_not_offered():
    stages = [for_each("each", "ask") | {"at_least": 1}, ask(subject="task"), pay(subject="task")]
    run = item_run(stages, ("each", "pay"), ("pay", "done"), answers={"each#1[1]/ask#1": verdict("fail")})
    assert run.reason.startswith("wrong-input: guarded stage `pay` lists `task` from outside its group")


def saved_by_an_older_release(compiled, inputs, *log):
    entries = [{"step": step, "artifact": artifact} for step, artifact in log]
    return {"run_version": 2, "digest": compiled.digest, "inputs": inputs, "log": entries, "retried": []}


def test_a_saved_run_keeps_the_steps_that_passed_a_hole_and_stops_at_the_next():
    compiled, log = unjudged(BLIND, under(per_item=True)), [("ask#1", verdict("pass")), ("each#1[1]/pay#1", {})]
    run = compiled.resume(saved_by_an_older_release(compiled, todo(2), *log))
    for each in (run, compiled.resume(run.to_dict())):
        assert (finished(each), cause(each)) == (
            [step for step, _ in log],
            "no check has run for it",
        )
    whole = saved_by_an_older_release(compiled, todo(2), *log, ("each#1[0]/pay#1", {}))
    assert compiled.resume(whole).status == "done"


def test_a_saved_run_that_passed_a_hole_in_two_branches_goes_on():
    stages = [parallel("both", "eu", "us"), stage("eu", "release"), stage("us", "release"), stage("tell")]
    data = plan(stages, ("both", "tell"), ("tell", "done"), inputs=[{"name": "patch", "kind": "code_change"}])
    compiled, log = unjudged(data, gated(before="release")), [("both#1/eu#1", {}), ("both#1/us#1", {})]
    assert finish(compiled.resume(saved_by_an_older_release(compiled, {"patch": PATCH}, *log))).status == "done"


def test_a_saved_run_replays_the_branches_that_went_on_beside_a_barred_step():
    stages = [parallel("both", "pay", "a"), stage("pay", "release"), stage("a"), stage("b")]
    compiled = unjudged(plan(stages, ("a", "b"), ("both", "done")), under())
    run = compiled.resume(saved_by_an_older_release(compiled, {}, ("both#1/a#1", NOTE), ("both#1/b#1", NOTE)))
    assert (run.visits, cause(run)) == ({"a": 1, "b": 1}, "no check has run for it")


def test_a_stopped_run_resumes_to_the_same_stop():
    stages = [parallel("both", "a", "b"), stage("a"), stage("b"), stage("pay", "release"), stage("c")]
    compiled = unjudged(plan(stages, ("a", "pay"), ("b", "c"), ("both", "done")), under())
    run = compiled.start()
    run.advance("both#1/a#1", NOTE)
    run.advance("both#1/b#1", NOTE)
    again = compiled.resume(run.to_dict())
    assert (again.reason, again.artifacts, "both#1/c#1" in state_of(again).open_steps) == (
        run.reason,
        run.artifacts,
        False,
    )


def long_run(registry, count, in_order):
    """Each item has an inner loop and a check, and every item of a second loop lists the results of the first."""
    stages = [
        for_each("one", "edit", max_items=count, in_order=in_order),
        stage("edit", "code_change"),
        for_each("inner", "pass", "task", "files", "file"),
        router("pass"),
        stage("look", "review_report", needs=["edit", "task"]),
        for_each("two", "ask", item="other", max_items=count, in_order=in_order),
        stage("ask", "review_report", needs=["other", "edit", *([] if registry.gates[0].given else ["task"])]),
        stage("pay", "release", needs=["other"]),
    ]
    edges = ("one", "two"), ("two", "done"), ("edit", "inner"), ("inner", "look"), ("ask", "pay")
    run = unjudged(plan(stages, *edges, inputs=TODO), registry).start(
        {"todo": {"tasks": [{"size": "small", "files": ["a"]}] * count}}
    )
    answered = 0
    while steps := state_of(run).offered[answered:]:
        for step in steps:
            run.advance(step.id, ANSWERS[step.stage.kind])
        answered += len(steps)
    assert run.status == "done", run.reason


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    "registry", [gated(), gated(before="release", per_item=True), under(given="work_list", items="tasks")]
)
def test_the_work_grows_no_faster_than_the_items(registry, in_order):
    def calls(count):
        with cProfile.Profile() as profile:
            long_run(registry, count, in_order)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(160) < 4.1 * calls(40)


def clearances(run, step):
    return [(found.subject, found.passed_by, found.is_spared) for found in state_of(run).offered_step(step).clearances]


def test_a_clearance_names_the_passes_of_its_subject_or_says_that_it_is_spared():
    data = plan([parallel("both", "b", "a"), ask("a"), ask("b"), pay()], ("both", "pay"), ("pay", "done"))
    assert clearances(refund_run(data), "pay#1") == [("claim", ("both#1/a#1", "both#1/b#1"), False)]
    assert clearances(refund_run(chain(pay()), 5), "pay#1") == [("claim", (), True)]
    assert clearances(refund_run(data), "both#1/a#1") == []


def test_a_clearance_leaves_out_a_pass_of_work_that_was_rewritten():
    edit = stage("edit", "code_change")
    stages = [edit, ask("a", "edit"), edit | {"id": "redo", "overwrites": True}, ask("b", "edit"), pay(subject="edit")]
    assert clearances(finish(unjudged(chain(*stages), gated(before="release")).start()), "pay#1") == [
        (None, ("b#1",), False)
    ]


def test_a_gate_that_does_not_bind_names_no_pass():
    data = chain(stage("ask", "review_report"), stage("pay", "release"))
    assert clearances(finish(unjudged(data, gated(before="release")).start()), "pay#1") == [(None, (), False)]


def test_an_item_is_cleared_by_its_own_pass():
    stages = [for_each("each", "ask"), ask(subject="task"), pay(subject="task")]
    run = finish(
        unjudged(plan(stages, ("each", "done"), ("ask", "pay"), inputs=TODO), under(per_item=True)).start(todo(2))
    )
    assert clearances(run, "each#1[1]/pay#1") == [(None, ("each#1[1]/ask#1",), False)]

"""On all three engines a run can be left alone: answers count once, money is bounded, and the record is true."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from adapter import PATIENCE, Refused
from plans import FAILS, NOTE, ROOT, chain, equals, plan, stage, verdict
from processes import Traced, in_a_process
from scenarios import Noting, built, for_each, gated, priced, reviewed_edit, side_by_side, without_the_edit
from systems import posix_only

from plan_compiler import AskAgain, Gate, Lock, Policy, TransientError, WaitForAnswer
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.run_history import RunHistory

YES, NO, RECEIPT = {"approved": True}, {"approved": False}, {"ref": "r"}
APPROVED_FIRST = Gate(kind="approval", field="approved", value=True, before="payment")
ONE_DRAFT = chain(stage("a", "draft"))


def refund(amount, *first, **costs):
    """A payment follows a person's approval, through a gate."""
    stages = [*first, stage("approve", "approval", prompt=f"Refund {amount}?"), stage("pay", "payment", prompt=amount)]
    edges = [("approve", "pay", equals("approved", True)), ("approve", "failed"), ("pay", "done")]
    edges += [(entry["id"], "approve") for entry in first]
    return priced(plan(stages, *edges), gates=[APPROVED_FIRST], **costs)


class Cashier:
    """This handler asks a person for each approval, and notes each payment."""

    def __init__(self, receipt=RECEIPT):
        self.receipt, self.paid = receipt, []

    def __call__(self, step):
        if step.stage.kind == "approval":
            raise WaitForAnswer(step.stage.prompt)
        if step.stage.kind != "payment":
            return NOTE
        self.paid.append(step.stage.prompt)
        if isinstance(self.receipt, Exception):
            raise self.receipt
        return self.receipt


def test_a_yes_to_a_question_that_a_revision_has_changed_is_refused(engine):
    running = engine(refund("40"), work := Cashier())
    assert running.run()["waiting"] == {"approve#1": "Refund 40?"}
    old_ids = ["approve#1"]
    for amount in ("4,000", "400"):
        ((question, text),) = running.adopt(refund(amount))["waiting"].items()
        assert text == f"Refund {amount}?"
        for old in old_ids:
            with pytest.raises(Refused, match="not waiting"):
                running.answer(old, YES)
        old_ids.append(question)
    assert (running.answer(question, YES)["status"], work.paid) == ("done", ["400"])


def test_a_question_that_a_revision_leaves_alone_keeps_its_id_and_is_charged_once(engine):
    data, work = chain(stage("ask", "approval")), Noting(ask=WaitForAnswer("May I?"))
    running = engine(priced(data, approval=5, max_cost=5), work)
    assert running.run()["spent"] == 5
    longer = priced(chain(*data["stages"], stage("more")), approval=5, max_cost=5)
    assert running.adopt(longer)["waiting"] == {"ask#1": "May I?"}
    result = running.answer("ask#1", YES)
    assert (result["status"], result["spent"], work.seen) == ("done", 5, ["ask#1", "more#1"])


def test_an_answer_that_is_delivered_twice_approves_once(engine):
    running = engine(priced(chain(stage("staging", "approval"), stage("production", "approval"))), Cashier())
    running.run()
    running.answer("staging#1", YES)
    with pytest.raises(Refused, match="not waiting"):
        running.answer("staging#1", YES)
    assert list(running.status()["waiting"]) == ["production#1"]


@pytest.mark.parametrize("second", [YES, NO])
def test_of_two_approvers_the_second_is_refused_while_the_payment_is_under_way(engine, second):
    cashier, paying, refused = Cashier(), threading.Event(), threading.Event()

    def work(step):
        if step.stage.id == "pay":
            paying.set()
            assert refused.wait(PATIENCE)
        return cashier(step)

    running = engine(refund("40"), work)
    running.run()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(running.answer, "approve#1", YES)
        try:
            assert paying.wait(PATIENCE)
            with pytest.raises(Refused):
                running.answer("approve#1", second)
        finally:
            refused.set()
    assert (first.result()["status"], first.result()["artifacts"]["approve"], cashier.paid) == ("done", YES, ["40"])


class Overtaken(Traced):
    """The step `slow` of this handler ends only once the step after the question has started."""

    def work(self, step, is_first):
        if step.stage.id == "ask":
            raise WaitForAnswer()
        while step.stage.id == "slow" and "all#1/then#1" not in self.started():
            time.sleep(0.02)
        return NOTE


@posix_only
def test_an_answer_from_another_process_is_taken_at_once_while_a_branch_works(engine, tmp_path):
    running = engine(side_by_side(["ask", "then"], ["slow"]), work := Overtaken(tmp_path / "trace"))
    process, deadline = in_a_process(running.run), time.monotonic() + PATIENCE
    try:
        while "all#1/slow#1" not in work.started() or not running.status()["waiting"]:
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.05)
        running.answer("all#1/ask#1", NOTE)
        process.join(PATIENCE)
        assert (process.exitcode, len(work.started())) == (0, 3)
    finally:
        process.kill()
        process.join()


def escalating():
    stages = [stage("ask", "approval"), stage("boss")]
    return priced(plan(stages, ("ask", "done"), ("ask", "boss", FAILS), ("boss", "done")))


def test_a_deadline_holds_while_no_process_is_at_work_and_a_late_answer_is_refused(engine):
    running = engine(escalating(), Cashier(), policies={"approval": Policy(wait_seconds=0.5)})
    running.run()
    time.sleep(0.6)
    with pytest.raises(Refused):
        running.answer("ask#1", YES)
    assert "wait_seconds" in running.status()["failed"]["ask#1"]


def test_a_deadline_escalates_while_another_branch_works(engine):
    stages = [{"id": "all", "parallel": ["ask", "slow"]}, stage("ask", "approval"), stage("boss"), stage("slow")]
    compiled, escalated = (
        priced(plan(stages, ("all", "done"), ("ask", "done"), ("ask", "boss", FAILS))),
        threading.Event(),
    )

    def work(step):
        if step.stage.id == "boss":
            escalated.set()
        assert step.stage.id != "slow" or escalated.wait(PATIENCE)
        return Cashier()(step)

    result = engine(compiled, work, policies={"approval": Policy(wait_seconds=0.1)}).run()
    assert (result["status"], list(result["failed"])) == ("done", ["all#1/ask#1"])


def test_an_operator_fails_a_waiting_step(engine):
    running = engine(escalating(), Cashier())
    running.run()
    with pytest.raises(Refused, match="not waiting"):
        running.fail("boss#1", "away")
    result = running.fail("ask#1", "away")
    assert (result["status"], result["failed"], result["finished"]) == ("done", {"ask#1": "away"}, ["ask#1", "boss#1"])


def test_a_cancelled_run_takes_no_edge_and_asks_anew_after_a_retry(engine):
    running = engine(escalating(), Cashier())
    running.run()
    result = running.cancel("wrong customer")
    assert (result["status"], result["waiting"], result["finished"]) == ("failed", {}, [])
    assert "wrong customer" in result["reason"] and running.current().reason == result["reason"]
    (question,) = running.retry()["waiting"]
    with pytest.raises(Refused):
        running.answer("ask#1", YES)
    assert running.answer(question, YES)["status"] == "done"


@pytest.mark.parametrize(
    ("receipt", "settings", "payments"),
    [
        ({"ref": 12345}, {}, 1),
        (TimeoutError(), {}, 1),
        (AskAgain("Once more."), {"policy": Policy(tries=3)}, 1),
        (TransientError(), {}, 3),
    ],
)
def test_a_payment_is_made_again_only_where_that_is_said_to_be_safe(engine, receipt, settings, payments):
    running = engine(refund("40"), work := Cashier(receipt), **settings)
    running.run()
    assert (list(running.answer("approve#1", YES)["failed"]), len(work.paid)) == (["pay#1"], payments)


def test_the_invalid_receipt_of_a_payment_is_kept_in_its_reason(engine):
    running = engine(refund("40"), Cashier({"ref": 12345}))
    running.run()
    assert "it returned {'ref': 12345}" in running.answer("approve#1", YES)["failed"]["pay#1"]


def test_a_handler_rejects_its_own_answer(engine):
    def work(step):
        if step.feedback is None:
            raise AskAgain("Say more.")
        return {"summary": step.feedback}

    result = engine(priced(ONE_DRAFT, draft=2), work).run()
    assert (result["artifacts"]["a"], result["spent"]) == ({"summary": "Say more."}, 4)


def test_no_try_passes_the_ceiling_and_a_retry_goes_on_under_a_higher_one(engine):
    answers = iter([{"summary": 1}, NOTE])
    running = engine(priced(ONE_DRAFT, draft=10, max_cost=10), lambda step: next(answers))
    result = running.run()
    assert (result["status"], result["spent"]) == ("failed", 10) and "max_cost" in result["failed"]["a#1"]
    assert running.retry()["spent"] == 10
    result = running.hand_in(priced(ONE_DRAFT, draft=10, max_cost=20).resume(running.current().to_dict()).retry())
    assert (result["status"], result["spent"]) == ("done", 20)


def test_a_plan_with_no_ceiling_does_not_lift_that_of_the_run(engine):
    answers, free = iter([{"summary": 1}, NOTE]), priced(ONE_DRAFT, draft=10, max_cost=None)
    running = engine(priced(ONE_DRAFT, draft=10, max_cost=10), lambda step: next(answers))
    running.run()
    result = running.hand_in(free.resume(running.current().to_dict()).retry())
    assert (result["status"], result["spent"]) == ("failed", 10)
    running.adopt(free, allow_fewer_gates=True)
    result = running.retry()
    assert (result["status"], result["spent"]) == ("done", 20)


def test_a_try_costs_what_it_charges_and_a_transient_error_nothing_else(engine):
    def work(step):
        if step.attempt == 2:
            step.charge(0.1)
        if step.attempt < 3:
            raise TransientError
        step.charge(Decimal("0.2"))
        return NOTE

    running = engine(priced(ONE_DRAFT, draft=5, max_cost=6), work)
    assert running.run()["spent"] == 0.3
    tries = state_of(running.current()).record.tries_of("a#1")
    assert [(each.cost, bool(each.end.failure)) for each in tries] == [(0, True), (0.1, True), (0.2, False)]
    times = [moment for each in tries for moment in (each.began, each.end.at)]
    assert times == sorted(times) and abs(times[0] - time.time()) < 10 * PATIENCE


def test_a_rollback_has_one_try_past_the_ceiling(engine):
    stages, seen = [stage("deploy", "draft"), stage("undo", "draft")], []
    data = plan(stages, ("deploy", "done"), ("deploy", "undo", FAILS), ("undo", "failed"))
    result = engine(priced(data, draft=5, max_cost=10), lambda step: seen.append(step.id)).run()
    assert (seen, result["spent"]) == (["deploy#1", "deploy#1", "undo#1"], 15)
    assert all("max_cost" in result["failed"][step] for step in ("deploy#1", "undo#1"))


def test_past_the_ceiling_a_whole_rollback_runs_and_no_loop_does(engine):
    stages, seen = [stage(name, "draft") for name in ("deploy", "undo", "tell")], []
    edges = [("deploy", "done"), ("deploy", "undo", FAILS), ("undo", "tell"), ("tell", "failed")]
    work = Noting(deploy=ValueError())
    engine(priced(plan(stages, *edges), draft=1, max_cost=3), lambda step: step.charge(3) or work(step)).run()
    assert work.seen == ["deploy#1", "undo#1", "tell#1"]
    loop = priced(
        plan([stage("pay", "draft", max_visits=2)], ("pay", "done"), ("pay", "pay", FAILS)), draft=1, max_cost=2
    )
    result = engine(loop, lambda step: seen.append(step.charge(2)) or 1 / 0).run()
    assert (len(seen), result["spent"]) == (1, 2)


def test_the_record_has_each_ceiling_that_the_run_went_on_under(engine):
    running = engine(priced(ONE_DRAFT, draft=10, max_cost=10), Noting(a=AskAgain("More.")))
    running.run()
    saved = running.hand_in(priced(ONE_DRAFT, draft=10, max_cost=100).resume(running.current().to_dict()).retry())[
        "run"
    ]
    assert ([event["ceiling"] for event in saved["events"] if "ceiling" in event], saved["max_cost"]) == (
        [10, 100],
        100,
    )


def test_the_log_only_grows(engine):
    running = engine(built(chain(stage("a"), stage("b"))), Noting(a=ValueError(), b=WaitForAnswer()))
    changes = [
        running.retry,
        lambda: running.cancel("Stop."),
        lambda: running.adopt(built(chain(stage("a"), stage("c")))),
        running.retry,
    ]
    events = running.run()["run"]["events"]
    for change in changes:
        before, events = events, change()["run"]["events"]
        assert events[: len(before)] == before != events
    assert running.status()["status"] == "done"


def test_cancel_is_taken_while_a_step_is_at_work_beside_one_that_has_failed(engine):
    started, ended = threading.Event(), []

    async def work(step):
        if step.stage.id == "down":
            await asyncio.to_thread(started.wait, PATIENCE)
            raise ValueError("down")
        started.set()
        await asyncio.sleep(PATIENCE)
        ended.append(step.id)

    running, deadline = engine(side_by_side(["down"], ["slow"]), work), time.monotonic() + PATIENCE
    with ThreadPoolExecutor() as pool:
        result = pool.submit(running.run)
        assert started.wait(PATIENCE)
        while not running.status()["failed"]:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        running.cancel("Stop.")
    assert (result.result()["status"], result.result()["interrupted"], ended) == ("failed", ["all#1/slow#1"], [])


def test_a_retry_after_holds_back_the_other_steps_of_the_kind(engine):
    stages = [stage("list", "work_list"), for_each("each", "list", "do"), stage("do")]
    limited, starts = threading.Event(), []

    def work(step):
        if step.stage.id == "list":
            return {"tasks": ["t"] * 4}
        starts.append(time.time())
        if (step.item, step.attempt) == ((0,), 1):
            limited.set()
            raise TransientError(retry_after=1.5)
        if step.item == (1,):
            assert limited.wait(PATIENCE)
            time.sleep(1)
        return NOTE

    result = engine(built(plan(stages, ("list", "each"), ("each", "done"))), work, max_concurrency=2).run()
    assert result["status"] == "done" and min(starts[2:]) - starts[0] >= 1.5


class Poisonous(Traced):
    """This handler always kills its process."""

    def work(self, step, is_first):
        os.kill(os.getpid(), signal.SIGKILL)


@posix_only
def test_a_step_that_kills_its_process_runs_out_of_tries(engine, tmp_path):
    work = Poisonous(tmp_path / "trace")
    running = engine(priced(ONE_DRAFT, draft=1), work, is_mortal=True, policy=Policy(tries=2, backoff_seconds=0.01))
    for _ in range(2):
        (process := in_a_process(running.run)).join(PATIENCE)
        assert process.exitcode == -signal.SIGKILL
    running.handler = Noting()
    result = running.run()
    assert (result["status"], list(result["failed"]), result["spent"]) == ("failed", ["a#1"], 2)
    assert (len(work.started()), running.handler.seen) == (2, [])
    assert [each.ending for each in state_of(running.current()).record.tries_of("a#1")] == ["lost", "lost"]


@posix_only
@pytest.mark.parametrize("engine", ["local", "langgraph"], indirect=True)
def test_after_a_crash_the_status_names_what_was_cut_off(engine, tmp_path):
    """On Temporal only a worker can give the status, and that worker goes on with the step."""
    running = engine(priced(ONE_DRAFT, draft=1), Poisonous(tmp_path / "trace"), is_mortal=True)
    in_a_process(running.run).join(PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while (status := running.status())["running"]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert (status["interrupted"], status["finished"], status["spent"]) == (["a#1"], [], 1)


def test_failures_that_the_plan_tolerates_are_in_the_status(engine):
    stages = [stage("list", "work_list"), for_each("each", "list", "do"), stage("do")]
    compiled = built(plan(stages, ("list", "each"), ("each", "done"), ("do", "done"), ("do", "done", FAILS)))
    result = engine(compiled, lambda step: 1 / 0 if step.item else {"tasks": ["t"] * 3}).run()
    assert (result["status"], result["interrupted"]) == ("done", [])
    assert result["failed"] == {f"each#1[{item}]/do#1": "ZeroDivisionError: division by zero" for item in range(3)}


def test_the_record_keeps_the_plan_and_the_prompt_that_a_step_ran_under(engine):
    first, revised = (built(chain(stage("review", prompt=text), stage("ask"))) for text in ("Spelling.", "Security."))
    running = engine(first, Noting(ask=WaitForAnswer()))
    running.run()
    running.adopt(revised)
    history = RunHistory(state_of(running.current()))
    assert [history.plan_of(revision) for revision in (0, 1)] == [first, revised]
    assert history.prompt_of("review#1", history.state.record.steps["review#1"].revision) == "Spelling."


@pytest.mark.parametrize("code", ["missing-input", "gate-bypassed"])
def test_a_lock_that_was_wrongly_given_out_never_starts_its_barred_stage(engine, code):
    compiled, seen = Lock.read(ROOT / f"tests/fixtures/unsound-2/{code}.lock.json").plan, []

    def work(step):
        seen.append(step.stage.id)
        return {"available": True} if step.stage.id == "stock" else RECEIPT

    result = engine(compiled, work).run({"order": {"known_customer": False}})
    assert (result["status"], result["reason"].startswith(code), "pay" in seen) == ("failed", True, False)


@pytest.mark.parametrize("first_answer", [YES, NO])
def test_one_retried_run_that_is_handed_in_three_times_goes_on_once(engine, first_answer):
    cashier, noting, answers = Cashier(), Noting(fetch=ValueError("down")), iter([first_answer, YES, YES])

    def work(step):
        return next(answers) if step.stage.id == "approve" else noting(step) if step.id == "fetch#1" else cashier(step)

    running = engine(refund("40", stage("fetch")), work)
    assert running.run()["status"] == "failed"
    retried, expected = running.current().retry(), "done" if first_answer == YES else "failed"
    assert running.hand_in(retried)["status"] == expected
    for _ in range(2):
        with suppress(Refused):
            running.hand_in(retried)
    assert (running.current().status, cashier.paid) == (expected, ["40"] * (first_answer == YES))
    assert Counter(noting.seen) == {"fetch#1": 2}


def test_a_stale_export_cannot_drop_an_edit_that_waits(engine):
    compiled, dropping = reviewed_edit(), without_the_edit()
    (stale := compiled.start()).advance("all#1/a#1", NOTE)
    running = engine(compiled, lambda step: Noting(edit=WaitForAnswer())(step) and NOTE)
    assert list(running.run()["waiting"]) == ["all#1/edit#1"]
    with pytest.raises(Refused):
        running.hand_in(dropping.adopt(stale))
    assert list(running.status()["waiting"]) == ["all#1/edit#1"]


def test_a_revision_loses_a_gate_only_if_the_operator_says_so(engine):
    data = plan([stage("ask"), stage("review", "review_report")], ("ask", "review"))
    data["edges"] += plan([], ("review", "done", equals("verdict", "pass")), ("review", "failed"))["edges"]
    running = engine(gated(data), lambda step: Noting(ask=WaitForAnswer())(step) and verdict("pass"))
    running.run()
    with pytest.raises(Refused, match="allow_fewer_gates"):
        running.adopt(built(data))
    (question,) = running.adopt(built(data), allow_fewer_gates=True)["waiting"]
    assert running.answer(question, NOTE)["status"] == "done"

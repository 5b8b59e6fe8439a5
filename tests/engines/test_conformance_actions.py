"""On all three engines an action acts once and within its limits. Each test trusts only the bank's own list."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapter import PATIENCE, Refused
from attrs import evolve
from plans import FAILS
from processes import in_a_process
from refunds import NO, ONCE, OVER_500, YES, Bank, export, refunds
from systems import posix_only

from plan_compiler import NotStarted, Policy, TransientError, WaitForAnswer
from plan_compiler.engines import Ledger

FIRST, SECOND, THIRD = (f"each#1[{item}]/pay#1" for item in range(3))
AGAIN = ("pay", "pay", FAILS)
ALWAYS = evolve(OVER_500, unless=None)
PER_RUN = {"sum": "refund.amount", "max": 100, "per": "run"}


@pytest.fixture
def ledger(tmp_path):
    return str(tmp_path / "ledger.db")


@pytest.fixture
def bank(tmp_path):
    return lambda *mishaps, **keys: Bank(tmp_path / "bank", *mishaps, **keys)


def held(result):
    """Return the one open question's id, and why its step is held."""
    ((question, value),) = result["waiting"].items()
    return question, value["held"]


def test_a_broken_requirement_fails_the_stage_with_the_rule_and_the_values(engine, bank):
    compiled = refunds(requires=[{"field": "refund.amount", "op": "le", "other": "ticket.total"}])
    rows = [{"id": 1, "amount": 80, "total": 80.0}, {"id": 2, "amount": 81, "total": 80}, {"id": 3, "amount": 1}]
    failed = engine(compiled, work := bank()).run(export(*rows))["failed"]
    assert work.paid == [1]
    assert "`refund.amount` is 81 and `ticket.total` is 80" in failed[SECOND] and "absent" in failed[THIRD]


def test_an_empty_key_and_a_negative_amount_fail_the_stage(engine, bank, ledger):
    running = engine(refunds(limits=[PER_RUN], **ONCE), work := bank(), ledger=ledger)
    assert (len(running.run(export((None, 1), (" ", 1), (3, -1), (4, 0)))["failed"]), work.paid) == (3, [4])


def test_a_plan_with_once_does_not_start_without_a_ledger(engine, bank):
    with pytest.raises(Refused, match="ledger"):
        engine(refunds(**ONCE), work := bank()).run(export((17, 5)))
    assert work.paid == []


def test_nothing_acts_while_the_ledger_cannot_be_reached(engine, bank, tmp_path):
    running = engine(refunds(**ONCE), work := bank(), ledger=str(tmp_path / "gone/ledger.db"))
    try:
        told = str(running.run(export((17, 5)))["failed"])
    except Refused as refused:
        told = str(refused)
    assert work.paid == [] and "gone" in told


def test_a_key_is_paid_once_in_all_the_runs_of_a_ledger(engine, bank, ledger):
    result = engine(refunds(**ONCE), work := bank(), ledger=ledger).run(export((17, 5), (17.0, 5.0)))
    assert (work.paid, len(result["reused"])) == ([17], 1)
    assert result["artifacts"]["pay"] == [{"ref": f"paid {work.paid[0]}"}] * 2
    result = engine(refunds(goal="Another plan", **ONCE), work, ledger=ledger).run(export((17, 5), (17, 6), ("17", 5)))
    assert (work.paid, result["reused"], list(result["failed"])) == ([17, "17"], [FIRST], [SECOND])
    assert "of run" in result["failed"][SECOND] and "other inputs" in result["failed"][SECOND]


def test_a_forgotten_key_is_paid_again_under_a_new_key(engine, bank, ledger):
    engine(refunds(**ONCE), work := bank(), ledger=ledger).run(export((17, 5)))
    Ledger(ledger).forget("17", "The bank sent it back.")
    for _ in range(2):
        engine(refunds(**ONCE), work, ledger=ledger).run(export((17, 6)))
    assert [entry["key"] for entry in work.entries] == ["payment:17", "payment:17#2"]


def test_a_try_waits_for_another_runs_try_on_its_key(engine, bank, ledger):
    work, paying, drafted = bank(), threading.Event(), threading.Event()

    def slow(step):
        if step.stage.id == "pay":
            paying.set()
            assert drafted.wait(PATIENCE)
            time.sleep(0.7)
        return work(step)

    def quick(step):
        drafted.set()
        return work(step)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(engine(refunds(**ONCE), slow, ledger=ledger).run, export((17, 5)))
        assert paying.wait(PATIENCE)
        second = engine(refunds(**ONCE), quick, ledger=ledger).run(export((17, 5)))
    assert (first.result()["status"], second["status"], second["reused"], work.paid) == ("done", "done", [FIRST], [17])


@pytest.mark.parametrize("rules", [{}, ONCE], ids=["plain", "once"])
class TestAfterATryThatMayHaveActed:
    def test_an_edge_back_is_held_until_somebody_says_that_it_did_not(self, engine, bank, ledger, rules):
        running = engine(refunds(AGAIN, **rules), work := bank(TimeoutError(), before=True), ledger=ledger)
        question, why = held(running.run(export((17, 5))))
        assert (question, why, work.paid) == ("each#1[0]/pay#2", "may_have_acted", [])
        assert (running.release(question)["status"], work.paid) == ("done", [17])
        with pytest.raises(Refused):
            running.release(question)

    def test_its_result_finishes_the_held_step(self, engine, bank, ledger, rules):
        running = engine(refunds(AGAIN, **rules), work := bank(TimeoutError()), ledger=ledger)
        question, _ = held(running.run(export((17, 5))))
        with pytest.raises(Refused, match="ref"):
            running.answer(question, {"receipt": 1})
        result = running.answer(question, {"ref": "found"})
        assert (result["status"], result["artifacts"]["pay"], work.paid) == ("done", [{"ref": "found"}], [17])

    def test_a_release_covers_that_try_alone(self, engine, bank, ledger, rules):
        running = engine(refunds(AGAIN, **rules), work := bank(TimeoutError(), ValueError()), ledger=ledger)
        question, _ = held(running.release(held(running.run(export((17, 5))))[0]))
        assert (question, len(work.paid), len({entry["key"] for entry in work.entries})) == ("each#1[0]/pay#3", 2, 1)

    def test_tries_and_a_retry_lift_no_hold(self, engine, bank, ledger, rules):
        compiled = refunds(("pay", "failed", FAILS), requires=[{"field": "refund.amount", "value": 5}], **rules)
        policies = {"payment": Policy(tries=3, backoff_seconds=0.01)}
        running = engine(compiled, work := bank(TimeoutError()), ledger=ledger, policies=policies)
        assert running.fail(held(running.run(export((17, 5))))[0], "Leave it.")["status"] == "failed"
        held(running.retry())
        running.cancel("Stop.")
        held(running.retry())
        held(
            running.adopt(
                refunds(("pay", "failed", FAILS), requires=compiled.kinds["payment"].requires, goal="h", **rules)
            )
        )
        assert work.paid == [17]

    def test_an_idempotent_action_is_repeated_under_its_key(self, engine, bank, ledger, rules):
        compiled = refunds(AGAIN, idempotent=True, limits=[PER_RUN], **rules)
        result = engine(compiled, work := bank(TimeoutError(), ValueError()), ledger=ledger).run(export((17, 100)))
        assert (result["status"], len(work.paid), len({entry["key"] for entry in work.entries})) == ("done", 3, 1)

    @posix_only
    def test_a_kill_holds_the_step_even_on_its_last_try(self, engine, tmp_path, ledger, rules):
        settings = {"is_mortal": True, "ledger": ledger, "policy": Policy(tries=1)}
        running = engine(refunds(**rules), work := Deadly(tmp_path / "bank"), **settings)
        (process := in_a_process(running.run, export((17, 5)))).join(PATIENCE)
        assert process.exitcode == -signal.SIGKILL
        running.handler = Bank(work.file)
        assert (held(running.run()), work.paid) == ((FIRST, "may_have_acted"), [17])
        assert (running.answer(FIRST, {"ref": "found"})["status"], work.paid) == ("done", [17])


class Deadly(Bank):
    def pay(self, step):
        super().pay(step)
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("error", [TransientError(), NotStarted("no such program")], ids=["transient", "not started"])
def test_a_try_that_says_that_it_did_nothing_holds_nothing_and_frees_its_sum(engine, bank, ledger, error):
    running = engine(refunds(AGAIN, limits=[PER_RUN], **ONCE), work := bank(error, before=True), ledger=ledger)
    assert (running.run(export((17, 100)))["status"], work.paid) == ("done", [17])


def test_a_valid_receipt_is_kept_however_late(engine, bank, ledger):
    work = bank()

    def slow(step):
        time.sleep(0.3 * (step.stage.id == "pay"))
        return work(step)

    result = engine(refunds(**ONCE), slow, ledger=ledger, policies={"payment": Policy(seconds=0.05)}).run(
        export((17, 5))
    )
    assert (result["failed"], result["artifacts"]["pay"]) == ({}, [{"ref": "paid 17"}])


def test_an_answer_settles_only_what_was_asked(engine, bank, ledger):
    engine(refunds(**ONCE), work := bank(TimeoutError()), ledger=ledger).run(export((17, 5)))
    second, third = (engine(refunds(**ONCE), work, ledger=ledger) for _ in range(2))
    assert [held(running.run(export((17, 5)))) for running in (second, third)] == [(FIRST, "may_have_acted")] * 2
    assert second.answer(FIRST, {"ref": "found"})["status"] == "done"
    result = third.release(FIRST)
    assert (result["reused"], result["artifacts"]["pay"], work.paid) == ([FIRST], [{"ref": "found"}], [17])


def test_one_word_on_a_try_frees_each_step_that_is_held_for_it(engine, bank, ledger):
    running = engine(refunds(**ONCE), work := bank(TimeoutError(), before=True), ledger=ledger)
    first, _ = running.run(export(*[(17, 5)] * 3))["waiting"]
    result = running.release(first)
    assert (result["status"], len(result["reused"]), work.paid) == ("done", 1, [17])


def test_a_payment_that_a_person_makes_is_asked_for_once(engine, bank, ledger):
    work, asked = bank(), []

    def by_hand(step):
        if step.stage.id == "pay":
            asked.append(step.id)
            raise WaitForAnswer("Pay it.")
        return work(step)

    running = engine(refunds(**ONCE), by_hand, ledger=ledger)
    assert len(running.run(export((17, 5), (17, 5)))["waiting"]) == 2
    result = running.answer(asked[0], {"ref": "by hand"})
    assert (len(asked), result["status"], result["artifacts"]["pay"]) == (1, "done", [{"ref": "by hand"}] * 2)
    assert engine(refunds(**ONCE), work, ledger=ledger).run(export((17, 5)))["reused"] == [FIRST]


def test_equal_subjects_are_held_until_somebody_says_that_they_are_two_payments(engine, bank):
    running = engine(refunds(gates=[ALWAYS]), work := bank())
    for question in running.run(export((1, 5), (2, 5)))["waiting"]:
        result = running.answer(question, YES)
    question, why = held(result)
    assert (why, len(work.paid)) == ("equal_subjects", 1)
    assert (running.release(question)["status"], sorted(work.paid)) == ("done", [1, 2])


def test_a_refused_refund_that_is_drawn_up_again_is_not_paid(engine, bank):
    running = engine(refunds(("approve", "draft"), ("pay", "done", FAILS), gates=[ALWAYS]), work := bank())
    running.run(export((17, 900)))
    running.answer("each#1[0]/approve#1", NO)
    result = running.answer("each#1[0]/approve#2", YES)
    assert work.paid == [] and "approve#1` has refused an equal `refund`" in result["failed"][FIRST]


def test_a_limit_asks_once_and_goes_on_under_the_new_maximum(engine, bank):
    running = engine(refunds(limits=[PER_RUN | {"max": 0.3}]), work := bank())
    result = running.run(export(*((number, 0.1) for number in range(6))))
    question, why = held(result)
    assert (why, result["status"], len(result["waiting"][question]["steps"]), len(work.paid)) == (
        "limit",
        "waiting",
        3,
        3,
    )
    for wrong in (lambda: running.release(question), lambda: running.answer(question, {"max": "all"})):
        with pytest.raises(Refused, match="max"):
            wrong()
    later, _ = held(running.answer(question, {"max": 0.4}))
    assert later != question and len(work.paid) == 4
    result = running.fail(later, "Enough.")
    assert (result["status"], len(result["failed"]), len(work.paid)) == ("done", 2, 4)


def test_a_daily_limit_holds_across_runs_for_each_value_and_counts_what_may_have_acted(engine, bank, ledger):
    compiled = refunds(limits=[PER_RUN | {"per": "day", "by": "ticket.shop"}])
    engine(compiled, work := bank(TimeoutError()), ledger=ledger).run(export({"id": 1, "amount": 60, "shop": "a"}))
    rows = [{"id": 2, "amount": 60, "shop": "a"}, {"id": 3, "amount": 60, "shop": "b"}]
    assert (held(engine(compiled, work, ledger=ledger).run(export(*rows))), work.paid) == ((FIRST, "limit"), [1, 3])


def test_a_revision_enters_earlier_payments_under_its_keys_and_sums(engine, bank, ledger):
    running = engine(refunds(AGAIN, in_order=True), work := bank(), ledger=ledger)
    running.handler = lambda step: work(step) if step.item != (1,) else (_ for _ in ()).throw(WaitForAnswer())
    (question,) = running.run(export((17, 60), (18, 60)))["waiting"]
    running.handler = work
    (question,) = running.adopt(refunds(AGAIN, in_order=True, limits=[PER_RUN], **ONCE))["waiting"]
    assert held(running.answer(question, {"amount": 60}))[1] == "limit"
    assert (engine(refunds(**ONCE), work, ledger=ledger).run(export((17, 60)))["reused"], work.paid) == ([FIRST], [17])


def test_a_run_that_was_made_with_no_ledger_brings_its_payments_along(engine, bank, ledger):
    run = refunds(**ONCE).start(export((17, 5), (17, 5), (18, 5)))
    while (step := run.ready[0]).id != SECOND:
        run.advance(step.id, {"amount": 5} if step.stage.id == "draft" else {"ref": "earlier"})
    result = engine(refunds(**ONCE), work := bank(), ledger=ledger).hand_in(run)
    assert (result["reused"], work.paid) == ([SECOND], [18])

"""The ledger by itself, and the rules on actions in a loop of one's own."""

import json
import time

import pytest
from plans import FAILS, chain, record, stage
from refunds import ONCE, Bank, export, refunds

from plan_compiler import Kind, Policy, Registry, RunError, compile
from plan_compiler.engines import Ledger, Loop

DAILY = {"sum": "refund.amount", "max": 100, "per": "day"}


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger.db") as opened:
        yield opened


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path / "bank")


def worked(run, work, **settings):
    loop = Loop(run, **settings)
    while step := loop.next():
        loop.perform(step, work)
    return loop


def test_a_loop_of_ones_own_pays_once_and_holds_what_a_crash_cut_off(ledger, bank):
    run = refunds(**ONCE).start(export((17, 5), (17, 5)))
    with pytest.raises(RunError, match="ledger="):
        Loop(run)
    with Ledger(ledger.database.path) as doomed:
        loop = Loop(run, ledger=doomed)
        while (step := loop.next()).stage.id != "pay":
            loop.perform(step, bank)
        bank(step)
    loop = worked(run := run.plan.resume(json.loads(json.dumps(run.to_dict()))), bank, ledger=ledger)
    loop.answer(next(iter(loop.status()["waiting"])), {"ref": "found"}, by="mary")
    assert (loop.next(), run.status, bank.paid) == (None, "done", [17])


def test_a_save_that_is_older_than_the_payment_does_not_repeat_it(ledger, bank):
    for rules in (ONCE, {"limits": [DAILY]}):
        saved = (plan := refunds(**rules)).start(export((17, 5))).to_dict()
        assert [worked(plan.resume(saved), bank, ledger=ledger).status()["status"] for _ in range(2)] == ["done"] * 2
    assert bank.paid == [17, 17]


def test_a_daily_limit_forgets_after_24_hours_and_then_lifts_its_hold(ledger, bank, monkeypatch):
    plan, start = refunds(limits=[DAILY]), time.time()
    worked(plan.start(export((1, 60))), bank, ledger=ledger)
    run = plan.start(export((2, 60)))
    for hours, paid in [(0, [1]), (23.9, [1]), (24.1, [1, 2])]:
        monkeypatch.setattr(time, "time", lambda hours=hours: start + hours * 3600)
        worked(run, bank, ledger=ledger)
        assert bank.paid == paid


def test_a_raised_maximum_does_not_outlive_its_limit(bank):
    run = refunds(in_order=True, limits=[DAILY | {"per": "run"}]).start(export((1, 60), (2, 60), (3, 60)))
    loop = worked(run, bank)
    loop.answer(next(iter(loop.status()["waiting"])), {"max": 1000})
    loop.adopt(refunds(in_order=True, limits=[DAILY | {"per": "run", "max": 70}]), allow_fewer_gates=True)
    assert (worked(run, bank).status()["status"], bank.paid) == ("waiting", [1])


def test_keys_are_listed_and_forgotten_as_people_write_them(ledger, bank):
    worked(refunds(**ONCE).start(export((17, 5), ("T-1", 5), ("9", 5))), bank, ledger=ledger, name="monday")
    assert [(each.key, each.state, each.run_name) for each in ledger.entries()] == [
        (key, "succeeded", "monday") for key in ("payment:17", "payment:T-1", "payment:%229%22")
    ]
    for key in ("17", "payment:T-1", "9"):
        entry = ledger.forget(key, "Sent back.", by="fay")
        assert (entry.state, entry.forgotten_by, entry.forgotten_why) == ("forgotten", "fay", "Sent back.")
        with pytest.raises(RunError, match="free already"):
            ledger.forget(key, "Again.")


def test_a_key_is_not_forgotten_while_it_is_at_work_nor_brought_back_by_a_revision(ledger, bank):
    def work(step):
        if step.stage.id == "pay":
            with pytest.raises(RunError, match="at work"):
                ledger.forget("17", "Too early.")
        return bank(step)

    loop = worked(refunds(**ONCE).start(export((17, 5))), work, ledger=ledger)
    ledger.forget("17", "Sent back.")
    loop.adopt(refunds(goal="h", **ONCE))
    worked(refunds(**ONCE).start(export((17, 5))), bank, ledger=ledger)
    assert bank.paid == [17, 17]


def test_a_result_that_comes_after_its_try_was_given_up_is_kept(ledger, bank):
    plan = refunds(**ONCE)
    first = Loop(plan.start(export((17, 5))), ledger=ledger)
    first.perform(first.next(), bank)
    step = first.next()
    ledger.database.close()
    second = worked(run := plan.start(export((17, 5))), bank, ledger=ledger)
    assert second.status()["status"] == "waiting"
    first.perform(step, bank)
    assert (worked(run, bank, ledger=ledger).status()["reused"], bank.paid) == ([step.id], [17])


def test_without_once_a_key_changes_only_with_a_success():
    kinds = {"send": Kind(record(), llm_emitted=False, idempotent=True)}
    data = chain(stage("send", "send", max_visits=4))
    data["edges"] = [{"from": "send", "to": "send"}, {"from": "send", "to": "send", "condition": FAILS}]
    data["edges"].append({"from": "send", "to": "done", "condition": {"type": "visits_exhausted"}})
    plan, keys = compile(data, registry=Registry(kinds)), []

    def work(step):
        keys.append(step.key)
        return {} if len(keys) % 2 == 0 else 1 / 0

    worked(plan.start(id="one"), work)
    assert keys[0] == keys[1] != keys[2] == keys[3] and plan.start().ready[0].key not in keys
    run = plan.start(id="one")
    for key in keys:
        (step,) = run.ready
        assert step.key == key
        run.advance(step.id, {}) if step.id[-1] in "24" else run.fail(step.id, "no")


@pytest.mark.parametrize(("policy", "calls"), [(Policy(), 1), (Policy(tries=2), 3), (Policy(has_effects=False), 3)])
def test_a_tool_with_no_rules_is_repeated_only_if_its_policy_says_that_this_is_safe(tmp_path, policy, calls):
    bank = Bank(tmp_path / "bank", ValueError(), ValueError())
    worked(refunds(("pay", "pay", FAILS)).start(export((17, 5))), bank, policies={"payment": policy})
    assert len(bank.paid) == calls


def test_a_ledger_that_is_removed_lets_nothing_act(ledger, bank):
    def work(step):
        if bank.paid:
            ledger.database.path.unlink()
        return bank(step)

    with pytest.raises(RunError, match="removed"):
        worked(refunds(in_order=True, **ONCE).start(export((17, 5), (17, 5))), work, ledger=ledger)
    assert bank.paid == [17]


@pytest.mark.parametrize("place", ["~/ledger.db", ":memory:", "", "mysql://user:secret@host/db"])
def test_a_place_that_would_forget_is_refused(place):
    with pytest.raises(RunError, match="no place for a ledger") as raised:
        Ledger(place)
    assert "secret" not in str(raised.value)

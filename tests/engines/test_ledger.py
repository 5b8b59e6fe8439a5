"""The ledger by itself, and the rules on actions in a loop of one's own."""

import json
import time

import pytest
from plans import FAILS, chain, equals, record, stage
from plans import plan as plan_with
from refunds import ONCE, OVER_500, YES, Bank, export, refunds

from plan_compiler import Gate, Kind, NotStarted, Policy, Registry, RunError, compile
from plan_compiler.engines import Ledger, Loop, actions
from plan_compiler.engines.local import Runner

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


def the_hold(loop):
    (question,) = loop.status()["waiting"]
    return question


def test_an_idempotent_payment_is_held_if_a_revision_changes_its_key(ledger, tmp_path):
    run, bank = (
        refunds(("pay", "failed", FAILS), idempotent=True).start(export((17, 5))),
        Bank(tmp_path / "b", ValueError()),
    )
    loop = worked(run, bank, ledger=ledger)
    loop.adopt(refunds(("pay", "failed", FAILS), idempotent=True, **ONCE))
    loop.retry()
    assert (worked(run, bank, ledger=ledger).status()["status"], bank.paid) == ("waiting", [17])


def test_a_run_that_has_ended_brings_its_payments_along(ledger, bank):
    worked(run := refunds().start(export((17, 5))), bank)
    runner = Runner(run.plan, bank)
    runner.run(saved=run)
    with pytest.raises(RunError, match="ledger="):
        runner.adopt(refunds(**ONCE))
    Runner(refunds(**ONCE), bank, ledger=ledger).run(saved=refunds(**ONCE).adopt(run))
    worked(refunds(**ONCE).start(export((17, 5))), bank, ledger=ledger)
    assert bank.paid == [17]


@pytest.mark.parametrize("is_tried_between", [False, True])
def test_one_who_says_that_it_acted_outweighs_one_who_said_that_it_did_not(ledger, tmp_path, is_tried_between):
    plan, bank = refunds(limits=[DAILY], **ONCE), Bank(tmp_path / "bank", TimeoutError())
    _, first, second = (worked(plan.start(export((17, 60))), bank, ledger=ledger) for _ in range(3))
    first.release(the_hold(first))
    if is_tried_between:
        first.perform(first.next(), Bank(bank.file, NotStarted(), before=True))
    second.answer(the_hold(second), {"ref": "found"})
    assert (first.next(), second.next(), second.status()["status"], bank.paid) == (None, None, "done", [17])
    assert worked(plan.start(export((18, 60))), bank, ledger=ledger).status()["status"] == "waiting"


def test_a_release_does_not_cover_the_try_that_a_lost_save_makes_in_the_same_place(ledger, bank):
    plan = refunds(**ONCE)
    with Loop(run := plan.start(export((17, 5))), ledger=ledger) as loop:
        loop.perform(loop.next(), bank)
        saved = run.to_dict()
        loop.next()
    other = worked(plan.start(export((17, 5))), bank, ledger=ledger)
    other.release(the_hold(other))
    worked(plan.resume(saved), Bank(bank.file, TimeoutError()), ledger=ledger)
    assert (other.next(), other.status()["status"], bank.paid) == (None, "waiting", [17])


def test_revisions_add_to_the_sums_and_take_nothing_out(ledger, bank):
    limited = refunds(in_order=True, limits=[DAILY], **ONCE)
    loop = Loop(limited.start(export((1, 30), (1, 30), (2, 30))), ledger=ledger)
    for revised in (limited, refunds(in_order=True), refunds(in_order=True, **ONCE)):
        loop.adopt(revised, allow_fewer_gates=True)
        for _ in range(2):
            loop.perform(loop.next(), bank)
    loop.adopt(limited)
    loop.adopt(refunds(in_order=True, **ONCE), allow_fewer_gates=True)
    status = worked(limited.start(export((3, 11))), bank, ledger=ledger).status()
    assert ([value["needed"] for value in status["waiting"].values()], bank.paid) == ([101], [1, 1, 2])


def test_a_store_that_is_the_ledger_does_not_start_again_when_its_file_has_gone(ledger, bank):
    file = ledger.database.path
    Runner(refunds(**ONCE), bank, file=file, name="first", ledger=ledger).run(export((17, 5)))
    file.rename(file.with_name("moved"))
    for name in ("second", "third"):
        with pytest.raises(RunError, match="removed or replaced"):
            Runner(refunds(**ONCE), bank, file=file, name=name, ledger=ledger).run(export((17, 5)))
    assert bank.paid == [17]


def test_a_step_that_was_handed_out_does_not_act_after_a_cancel(bank):
    loop = Loop(refunds().start(export((17, 5))))
    loop.perform(loop.next(), bank)
    step = loop.next()
    loop.cancel("Stop.")
    loop.perform(step, bank)
    assert bank.paid == []


def test_a_default_policy_cannot_call_a_payment_harmless(tmp_path):
    bank = Bank(tmp_path / "bank", TimeoutError())
    worked(refunds(("pay", "pay", FAILS)).start(export((17, 5))), bank, policy=Policy(has_effects=False))
    assert bank.paid == [17]


def test_a_revision_that_asks_for_more_people_does_not_quietly_count_fewer(ledger, bank):
    loop = worked(refunds(gates=[OVER_500], **ONCE).start(export((17, 900))), bank, ledger=ledger)
    loop.answer(the_hold(loop), YES)
    stricter = refunds(gates=[OVER_500], approval={"people": 2}, **ONCE)
    with pytest.raises(RunError, match="not answered by 2 people"):
        loop.adopt(stricter)
    loop.perform(loop.next(), bank)
    loop.adopt(stricter)
    assert bank.paid == [17]


def test_a_copy_of_a_ledger_changes_nothing_and_takes_a_try_at_work_as_lost(ledger, bank):
    plan = refunds(**ONCE)
    loop = Loop(plan.start(export((17, 5))), ledger=ledger)
    while (step := loop.next()).stage.id != "pay":
        loop.perform(step, bank)
    status = worked(plan.start(export((17, 5), (18, 5))), bank, ledger=ledger.copy()).status()
    assert ([each["held"] for each in status["waiting"].values()], bank.paid) == (["may_have_acted"], [18])
    assert [(entry.label, entry.state) for entry in ledger.entries()] == [("17", "at_work")]


@pytest.mark.parametrize("puts_off", [True, False])
def test_a_finished_item_is_entered_once_a_step_concerns_it(monkeypatch, puts_off):
    kinds = {
        "batch": record(bills={"type": "array", "items": {"type": "integer"}}),
        "approval": record(approved={"type": "boolean"}),
        "payment": Kind({"type": "string"}, llm_emitted=False),
    }
    gate = Gate(before="payment", given="batch", items="bills", kind="approval", field="approved", value=True)
    each = {
        "id": "each",
        "for_each": {"artifact": "due", "field": "bills", "as": "bill", "start": "ask", "in_order": True},
    }
    stages = each, stage("ask", "approval", needs=["bill"]), stage("pay", "payment", needs=["bill"])
    edges = ("each", "done"), ("ask", "pay", equals("approved", True)), ("ask", "done")
    data = plan_with(stages, *edges, inputs=[{"name": "due", "kind": "batch"}])
    run = compile(data, registry=Registry(kinds, gates=[gate])).start({"due": {"bills": [1, 2, 3, 1]}})
    if not puts_off:
        monkeypatch.setattr(actions._EntriesOnDemand, "_may_put_off", lambda *_: False)
    worked(run, lambda step: "paid" if step.stage.id == "pay" else {"approved": True})
    entered, begin = [], Ledger.begin
    monkeypatch.setattr(Ledger, "begin", lambda self, action: (entered.append(action.step), begin(self, action)))
    (held,) = Loop(run).status()["waiting"].values()
    assert held["why"] == "step `each#1[0]/pay#1` has acted on an equal subject"
    assert len(entered) == (1 if puts_off else 3)

"""What becomes of an action when a Temporal worker stops, fails, lacks a ledger or never gets it."""

import asyncio
import sys
import uuid
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest
from adapter import PATIENCE
from on_temporal import QUICK, at_once, execute, status_when, working
from plans import FAILS, chain, record, stage
from refunds import ONCE, Bank, export, refunds
from scenarios import priced
from systems import posix_only
from temporalio import workflow
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from plan_compiler import Kind, Policy, Registry, RunError, WaitForAnswer, compile
from plan_compiler.engines import Ledger
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, continue_run, step_activity
from plan_compiler.workers import Workers

PAY, RECEIPT, FIRST = priced(chain(stage("pay", "payment")), payment=1), {"ref": "r"}, "each#1[0]/pay#1"
PER_RUN = {"sum": "refund.amount", "max": 1200, "per": "run"}


@pytest.fixture
def ledger(tmp_path):
    with Ledger(tmp_path / "ledger.db") as opened:
        yield opened


async def at_rest(handle):
    return await status_when(handle, lambda status: status["status"] != "running")


@pytest.mark.parametrize("rules", [{}, ONCE], ids=["plain", "once"])
def test_a_shutdown_holds_a_payment_even_on_its_last_try(temporal, tmp_path, ledger, rules):
    bank, options = Bank(tmp_path / "bank"), {"queue": str(uuid.uuid4()), "ledger": ledger, "max_cached_workflows": 0}

    async def work(step):
        answer = bank(step)
        await asyncio.sleep(PATIENCE * (step.is_action and bank.paid == [17]))
        return answer

    async def main():
        request = PlanRequest(refunds(**rules).lock().to_json(), export((17, 5)), policy=Policy(tries=1))
        async with working(temporal, work, **options) as site:
            handle = await site.start(request)
            await status_when(handle, lambda _: bank.paid)
        async with working(temporal, work, **options):
            assert ((await at_rest(handle))["waiting"][FIRST]["held"], bank.paid) == ("may_have_acted", [17])
            await handle.execute_update(PlanWorkflow.release, FIRST)
            return await handle.result()

    assert (asyncio.run(main())["status"], bank.paid) == ("done", [17, 17])
    assert len({entry["key"] for entry in bank.entries}) == 1


def test_a_workers_own_fault_holds_a_payment(temporal):
    class Faulty(ActivityInboundInterceptor):
        async def execute_activity(self, input):
            text = await super().execute_activity(input)
            if "artifact" in text:
                raise OSError("the storage is down")
            return text

    class Intercepting(Interceptor):
        def intercept_activity(self, next):
            return Faulty(next)

    async def main():
        async with working(temporal, lambda step: seen.append(step) or RECEIPT, interceptors=[Intercepting()]) as site:
            return await at_rest(await site.start(PlanRequest(PAY.lock().to_json(), policy=QUICK)))

    seen = []
    assert (asyncio.run(main())["waiting"]["pay#1"]["held"], len(seen)) == ("may_have_acted", 1)


@pytest.mark.parametrize("mishap", ["lost on its way", "cancelled in the queue"])
def test_a_payment_that_reached_no_handler_is_not_held_or_charged(temporal, mishap):
    seen, queue = [], str(uuid.uuid4())
    request = PlanRequest.continuing(PAY.start(), heartbeat_seconds=2)

    async def main():
        client = await Client.connect(temporal)
        async with Worker(client, task_queue=queue, workflows=[PlanWorkflow], max_cached_workflows=0):
            # With the limit known, the first activity is the try.
            known = replace(request, carried=request.carried | {"limit": 2**21})
            handle = await client.start_workflow(PlanWorkflow.run, known, id=queue, task_queue=queue)
            if mishap == "lost on its way":
                poll = PollActivityTaskQueueRequest(namespace="default", task_queue=TaskQueue(name=queue))
                assert (await client.workflow_service.poll_activity_task_queue(poll)).task_token
            else:
                await status_when(handle, lambda status: status["running"])
                await handle.signal(PlanWorkflow.cancel, args=["Wait.", " "])
                handle = await continue_run(handle, PAY.resume((await handle.result())["run"]).retry())
        async with working(temporal, lambda step: seen.append(step.id) or RECEIPT, queue=queue):
            return await at_rest(handle)

    status = asyncio.run(main())
    assert (status["status"], status["spent"], seen) == ("done", 1, ["pay#1"])


def test_a_worker_without_a_ledger_makes_no_try_that_needs_one(temporal, tmp_path, ledger):
    bank, plan, queue = Bank(tmp_path / "bank"), refunds(**ONCE), str(uuid.uuid4())

    def ask(step):
        raise WaitForAnswer

    async def main():
        async with working(temporal, ask, queue=queue, ledger=ledger, max_cached_workflows=0) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json(), export((17, 5)), policy=QUICK))
            (question,) = (await at_rest(handle))["waiting"]
        async with working(temporal, bank, queue=queue) as site:
            await handle.execute_update(PlanWorkflow.answer, args=[question, {"amount": 5}])
            with pytest.raises(WorkflowFailureError) as caught:
                await site.execute(PlanRequest.continuing(plan.start(export((17, 5)))))
            assert "does not start without `ledger=`" in caught.value.cause.message
            return await handle.result()

    assert ("has no `ledger=`" in asyncio.run(main())["failed"][FIRST], bank.paid) == (True, [])
    with pytest.raises(TypeError, match="Ledger"):
        step_activity(bank, ledger="ledger.db")


def test_a_workflow_is_not_used_up_by_a_continuation_that_lacks_its_roles(temporal, tmp_path):
    plan, roles = refunds(("pay", "failed", FAILS), role="manager", limits=[PER_RUN]), {"manager": {"mary"}}

    async def main():
        async with working(temporal, Bank(tmp_path / "bank", ValueError())) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json(), export((17, 5)), roles=roles))
            retried = plan.resume((await handle.result())["run"]).retry()
            with pytest.raises(RunError, match="`manager` has nobody"):
                await continue_run(handle, retried)
            return await at_rest(await continue_run(handle, retried, roles=roles))

    assert list(asyncio.run(main())["waiting"]) == [FIRST]


def test_a_cancel_reaches_a_payment_beside_a_failure_and_does_not_wait_for_the_heartbeat_timeout(temporal):
    plan, seen = priced(at_once(stage("pay", "payment"), stage("broken"))), []

    async def work(step):
        if step.is_action:
            seen.append(step.id)
            await asyncio.Event().wait()
        raise ValueError

    async def main():
        # By itself the SDK would send no heartbeat, and so hear of no cancel, for an hour.
        async with working(temporal, work, max_heartbeat_throttle_interval=timedelta(hours=1)) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json(), heartbeat_seconds=10_000))
            await status_when(handle, lambda status: seen and status["failed"])
            await handle.signal(PlanWorkflow.cancel, "Stop.")
            return await asyncio.wait_for(handle.result(), PATIENCE)

    assert asyncio.run(main())["interrupted"] == ["group#1/pay#1"]


def test_a_handler_gets_the_whole_step(temporal):
    kind = Kind(
        record(ok={"type": "boolean"}),
        decides="ok",
        cost=0.25,
        takes={"ticket": "note"},
        instructions="Be strict.",
        requires=[{"field": "ticket.text", "value": "t"}],
        idempotent=True,
    )
    data = chain(stage("a", "check", needs=["given"]), inputs=[{"name": "given", "kind": "note"}])
    plan = compile(data, registry=Registry({"check": kind, "note": Kind(record(text={"type": "string"}))}))
    run, seen = plan.start({"given": {"text": "t"}}), []
    execute(temporal, PlanRequest.continuing(run), lambda step: seen.append(step) or {"ok": True})
    assert [(step, step.key, step.messages) for step in seen] == [(step, step.key, step.messages) for step in run.ready]


@posix_only
def test_a_command_costs_what_its_kind_does(temporal, tmp_path):
    (tmp_path / "note.json").write_text('{"type": "object", "properties": {"text": {"type": "string"}}}')
    command = [sys.executable, "-c", "print('no JSON', file=open('calls', 'a')); print('no JSON')"]
    kinds = '[plan]\nmax_cost = 2\n[kinds.note]\nschema = "note.json"\ncost = 1\n'
    (config := tmp_path / "config.toml").write_text(f"{kinds}[workers.kinds.note]\ncommand = {command}\ntries = 5\n")
    plan = (workers := Workers(config)).compiler.compile(chain(stage("a", "note")))
    request = PlanRequest(plan.lock().to_json(), policies=workers.policies_for(plan))
    result = execute(temporal, request, workers.work_for(plan))
    assert (result["spent"], len((tmp_path / "calls").read_text().splitlines())) == (2, 2)


def test_no_workflow_task_rules_on_more_than_a_part_of_many_actions(temporal, monkeypatch):
    """Half of them have been made, and a limit holds the rest."""
    plan, per_task = refunds(limits=[PER_RUN]), Counter()
    run = plan.start(export(*((number, 1) for number in range(2400))))
    for number in range(2400):
        run.advance(f"each#1[{number}]/draft#1", {"amount": 1})
    for number in range(1200):
        run.advance(f"each#1[{number}]/pay#1", RECEIPT)

    def counted(method):
        def counting(*given):
            per_task[workflow.info().get_current_history_length()] += 1
            return method(*given)

        return counting

    for name in ("claim", "end"):
        monkeypatch.setattr(Ledger, name, counted(getattr(Ledger, name)))

    async def main():
        async with working(temporal, lambda _: RECEIPT, debug_mode=True) as site:
            handle = await site.start(PlanRequest.continuing(run))
            while not await (await handle.describe()).memo_value("open_questions", 0):
                await asyncio.sleep(0.1)
            return await at_rest(handle)

    (question,) = asyncio.run(main())["waiting"].values()
    assert (len(question["steps"]), per_task.total(), max(per_task.values()) <= 700) == (1200, 2400, True)

"""Stored histories replay, and open ones go on. The releases themselves wrote the fixtures: never edit them."""

import asyncio
import json
import lzma
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import asdict
from datetime import timedelta
from functools import partial

import pytest
from adapter import PATIENCE
from attrs import evolve
from on_temporal import QUICK, at_once, execute, request_for, status_when, working
from plans import NOTE, ROOT, chain, record, stage
from refunds import AN_ITEM, ONCE, TICKET, Bank, export, refunds
from temporalio import workflow
from temporalio.client import Client, WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Interceptor, Replayer, Worker, WorkflowInboundInterceptor

from plan_compiler import InvalidArtifact, Kind, Lock, Registry, TransientError, WaitForAnswer, compile
from plan_compiler.engines import Ledger
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, continue_run, saved_run
from plan_compiler.engines.temporal.payloads import ACTIVITY, unpack_page, unpack_run
from plan_compiler.old_formats.histories_payloads import format_2_text, old_job
from plan_compiler.runtime.saved_runs import SavedRun

FIXTURES = ROOT / "tests/fixtures"
FROZEN = sorted(FIXTURES.glob("temporal-[234]/*.json.xz"))


def first_history(name):
    return WorkflowHistory.from_json(name, (FIXTURES / f"temporal-1/{name}.json").read_text())


def knows(history_format, patch):
    """A worker that takes no later patch writes that format, as the frozen histories show."""
    return not patch.patch_id.startswith(("run-record", "one-log")[history_format - 2 :])


def decoded(payloads):
    return DataConverter.default.payload_converter.from_payloads(payloads.payloads)[0]


def replayed(history):
    """Return the status and the saved run of the workflow once its history has been replayed."""
    workflows = []

    class Inbound(WorkflowInboundInterceptor):
        async def execute_workflow(self, input):
            workflows.append(workflow.instance())
            try:
                return await super().execute_workflow(input)
            finally:
                workflows.append(look())

    class Watching(Interceptor):
        def workflow_interceptor_class(self, input):
            return Inbound

    def look():
        status = json.loads(workflows[0].status().payload.data)
        return status, unpack_run(bytes(workflows[0]._execution.text)).to_dict()

    # Debug mode turns off the deadlock detector, which a busy machine would trip.
    asyncio.run(Replayer(workflows=[PlanWorkflow], interceptors=[Watching()], debug_mode=True).replay_workflow(history))
    return workflows[1]


@pytest.mark.parametrize("name", ["failures", "sloppy", "timed-out", "continued-last"])
def test_a_history_of_format_1_replays_to_the_result_that_it_had(name):
    history = first_history(name)
    then = decoded(history.events[-1].workflow_execution_completed_event_attributes.result)
    status, run = replayed(history)
    assert (status["status"], status["reason"], run["log"]) == (then["status"], then["reason"], then["run"]["log"])


def test_a_history_of_format_1_that_was_continued_replays():
    history = first_history("continued")
    then = decoded(history.events[-1].workflow_execution_continued_as_new_event_attributes.input)
    assert replayed(history)[1]["log"] == then["saved"]["log"]


def test_the_sloppy_history_holds_what_is_refused_today():
    events = first_history("sloppy").events
    request = decoded(events[0].workflow_execution_started_event_attributes.input)
    plan = Lock.from_json(request["lock"]).plan
    with pytest.raises(InvalidArtifact, match="verdict"):
        plan.start(request["inputs"])
    results = (event.activity_task_completed_event_attributes.result for event in events)
    answer = json.loads(decoded(next(result for result in results if result.payloads)))["artifact"]
    with pytest.raises(InvalidArtifact, match="verdict"):
        plan.start({"earlier": answer | {"verdict": "pass"}}).advance("review#1", answer)


@pytest.mark.parametrize("file", FROZEN, ids=lambda file: f"{file.parent.name}/{file.name.partition('.')[0]}")
def test_a_frozen_history_replays_to_the_run_that_it_had(file):
    then = json.loads(lzma.decompress(file.read_bytes()))
    status, run = replayed(WorkflowHistory.from_json("frozen", then["history"]))
    assert (status["finished"], status["waiting"]) == (then["status"]["finished"], then["status"]["waiting"])
    if then["run"]:
        assert then["status"].items() <= status.items()
        assert run["log"] == then["run"]["log"]
        assert sorted(map(str, run["retried"])) == sorted(map(str, then["run"]["retried"]))
        # `continue_run` compares these with the events of the workflow's result.
        assert run["events"] == SavedRun.from_dict(then["run"]).to_dict()["events"]


@workflow.defn(name="plan_compiler.run", sandboxed=False)
class FirstStepOnly:
    """Leave a history of format 1 whose first step is under way."""

    @workflow.run
    async def run(self, request: PlanRequest):
        step = Lock.from_json(request.lock).plan.start().ready[0]
        await workflow.execute_activity(
            ACTIVITY, json.dumps(old_job(step, 2)), activity_id=step.id, start_to_close_timeout=timedelta(hours=1)
        )


@asynccontextmanager
async def taken_over_from_format_1(address, data, work):
    client, name = await Client.connect(address), str(uuid.uuid4())
    async with Worker(client, task_queue=name, workflows=[FirstStepOnly], max_cached_workflows=0):
        request = {"lock": compile(data).lock().to_json()}
        handle = await client.start_workflow("plan_compiler.run", request, id=name, task_queue=name)
        while not (await handle.describe()).raw_description.pending_activities:
            await asyncio.sleep(0.02)
    async with working(address, work, queue=name, max_cached_workflows=0):
        yield handle


def test_an_open_workflow_of_format_1_goes_on(temporal):
    seen = []

    def work(step):
        seen.append(step.id)
        if step.stage.id == "b":
            raise WaitForAnswer
        return NOTE

    async def main():
        async with taken_over_from_format_1(temporal, chain(*map(stage, "ab")), work) as handle:
            await status_when(handle, lambda status: status["waiting"])
            await handle.execute_update(PlanWorkflow.answer, args=["b#1", NOTE])
            return await handle.result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["a#1", "b#1"])


def test_an_old_workflow_that_finishes_with_too_large_a_result_does_not_fail(temporal):
    large = {"summary": "x" * 1_500_000}

    async def main():
        async with taken_over_from_format_1(temporal, chain(stage("a")), lambda _: large) as handle:
            return await handle.result(), await saved_run(handle)

    result, saved = asyncio.run(main())
    assert (result["status"], result["omitted"]["parts"], saved["log"][0]["artifact"]) == ("done", ["run"], large)


@pytest.mark.parametrize("ending", ["answer", "fail", "cancel", "stop"])
@pytest.mark.parametrize("old", [2, 3])
def test_an_open_workflow_goes_on_with_its_questions_tries_and_activities(temporal, old, ending):
    seen, may_end, is_upgraded, ask = [], asyncio.Event(), False, "group#1/ask#1"

    async def work(step):
        seen.append((step.stage.id, step.attempt))
        if step.stage.id == "ask":
            raise WaitForAnswer("Go?")
        if step.stage.id == "busy" and step.attempt == 1:
            await may_end.wait()
            raise TransientError("later")
        return NOTE

    def takes_patch(patch):
        return is_upgraded or knows(old, patch)

    async def main():
        nonlocal is_upgraded
        async with working(temporal, work, patch_activation_callback=takes_patch, max_cached_workflows=0) as site:
            handle = await site.start(request_for(at_once(stage("early"), stage("ask"), stage("busy"))))
            await status_when(handle, lambda status: status["waiting"] and status["finished"])
            is_upgraded = True
            if ending in ("answer", "fail"):
                await handle.execute_update(ending, args=[ask, NOTE if ending == "answer" else "no"])
            else:
                await handle.signal(ending, args=["no"] * (ending == "cancel"))
            may_end.set()
            return await handle.result()

    result = asyncio.run(main())
    assert seen.count(("busy", 2)) == (ending == "answer") and set(Counter(seen).values()) == {1}
    assert not {event.get("ending") for event in result["run"]["events"]} & {"stopped", "lost"}
    assert (result["run"]["run_version"], result["reused"]) == (4, [])
    assert result["finished"][0] == "group#1/early#1"
    assert (result["status"], result["waiting"], (result["reason"] or "")[-4:]) == {
        "answer": ("done", {}, ""),
        "fail": ("failed", {}, ": no"),
        "cancel": ("failed", {}, ": no"),
        "stop": ("running", {ask: "Go?"}, ""),
    }[ending]


@pytest.mark.parametrize("old", [2, 3, 4])
def test_a_worker_that_has_replayed_a_history_takes_the_answer_to_its_last_question(temporal, old):
    may_ask = asyncio.Event()

    async def work(step):
        if step.stage.id == "ask":
            await may_ask.wait()
            raise WaitForAnswer
        return NOTE

    def takes_patch(patch):
        return knows(old, patch)

    async def main():
        nonlocal old
        async with working(temporal, work, patch_activation_callback=takes_patch, max_cached_workflows=0) as site:
            handle = await site.start(request_for(at_once(stage("early"), stage("ask"))))
            await status_when(handle, lambda status: status["finished"])
            may_ask.set()
            await status_when(handle, lambda status: status["waiting"])
            old = 4
            await handle.execute_update(PlanWorkflow.answer, args=["group#1/ask#1", NOTE])
            return await handle.result()

    assert asyncio.run(main())["status"] == "done"


@pytest.mark.parametrize("name", ["continued-2", "continued-3", "retried", "revised"])
def test_a_request_that_format_2_wrote_starts_a_workflow_of_today(temporal, name):
    then = json.loads(lzma.decompress((FIXTURES / f"temporal-2/{name}.json.xz").read_bytes()))
    started = WorkflowHistory.from_json(name, then["history"]).events[0].workflow_execution_started_event_attributes
    request, seen = decoded(started.input), []
    before = unpack_run(request["carried"]["run"].encode()).record.log
    # The pause has long been over, whatever this machine's clock says.
    for pause in request["carried"].get("pauses", {}).values():
        pause["until"] = 0

    def work(step):
        seen.append((step.id, step.attempt))
        return {"approved": True} if step.stage.id == "approve" else NOTE

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(request)
            for question in request["carried"].get("status", {}).get("waiting", ()):
                await handle.execute_update(PlanWorkflow.answer, args=[question, NOTE])
            return await handle.result()

    result = asyncio.run(main())
    assert (result["status"], result["finished"][: len(before)]) == ("done", [entry.step for entry in before])
    assert not {step for step, _ in seen} & {
        "all#1/ask#1" * name.startswith("continued"),
        *result["finished"][: len(before)],
    }
    assert (("all#1/pausing#1", 2) in seen) == (name == "continued-2")


@pytest.mark.parametrize("old", [2, 3])
def test_what_an_old_workflow_has_paid_or_may_have_paid_counts_under_todays_rules(temporal, tmp_path, old):
    """Its worker shuts down during the second payment, which that format would have made again."""
    bank, queue, ledger = Bank(tmp_path / "bank"), str(uuid.uuid4()), Ledger(tmp_path / "ledger.db")
    plan, revised = payments(), payments(takes={"ticket": AN_ITEM}, once="ticket.id")

    async def work(step):
        (ticket,) = step.inputs.values()
        receipt = bank.pay(evolve(step, inputs={"ticket": ticket, "refund": ticket}))
        await asyncio.sleep(PATIENCE * (bank.paid == [1, 2]))
        return receipt

    async def main():
        as_then = {"patch_activation_callback": partial(knows, old), "max_cached_workflows": 0}
        request = PlanRequest(plan.lock().to_json(), export((1, 5), (2, 5)))
        async with working(temporal, work, queue=queue, **as_then) as site:
            handle = await site.start(request)
            await status_when(handle, lambda _: bank.paid == [1, 2])
        async with working(temporal, work, queue=queue, ledger=ledger) as site:
            (held,) = (await status_when(handle, lambda status: status["waiting"]))["waiting"].values()
            await handle.signal(PlanWorkflow.stop)
            following = await continue_run(handle, revised.adopt(plan.resume((await handle.result())["run"])))
            await status_when(following, lambda status: status["waiting"])
            other = await site.start(PlanRequest(revised.lock().to_json(), export((1, 5), (2, 5))))
            return held, await status_when(other, lambda status: status["waiting"])

    held, other = asyncio.run(main())
    assert (held["held"], other["reused"], bank.paid) == ("may_have_acted", ["each#1[0]/pay#1"], [1, 2])
    assert [(entry.label, entry.state) for entry in ledger.entries()] == [("1", "succeeded"), ("2", "may_have_acted")]


def payments(**rules):
    each = {"artifact": "export", "field": "tickets", "as": "row", "start": "pay", "in_order": True}
    data = chain({"id": "each", "for_each": each}, inputs=[{"name": "export", "kind": "export"}])
    data["stages"].append(stage("pay", "payment", needs=["row"]))
    kinds = {
        "export": Kind(record(tickets={"type": "array", "items": TICKET})),
        "payment": Kind(record(ref={"type": "string"}), llm_emitted=False, **rules),
    }
    return compile(data, registry=Registry(kinds))


def test_a_plan_with_rules_runs_under_them_even_on_a_worker_that_takes_no_patch(temporal, tmp_path):
    request, bank = PlanRequest(refunds(**ONCE).lock().to_json(), export((1, 5), (1, 5))), Bank(tmp_path / "bank")
    execute(temporal, request, bank, ledger=Ledger(tmp_path / "ledger.db"), patch_activation_callback=lambda _: False)
    assert bank.paid == [1]


@pytest.mark.parametrize("name", ["saved-and-tries", "tool-retried", "revised"])
def test_a_request_that_format_3_wrote_starts_a_workflow_of_today(temporal, name):
    then = json.loads(lzma.decompress((FIXTURES / f"temporal-3/{name}.json.xz").read_bytes()))
    started = WorkflowHistory.from_json(name, then["history"]).events[0].workflow_execution_started_event_attributes
    request = decoded(started.input)
    carried = request.get("carried") or {}
    before = unpack_run(unpack_page(carried["run"])) if "run" in carried else None
    before = SavedRun.from_dict(request["saved"]) if request.get("saved") else before

    async def main():
        async with working(temporal, lambda _: 1 / 0) as site:
            handle = await site.client.start_workflow(
                PlanWorkflow.run, request, id=site.queue, task_queue=site.queue, start_signal="stop"
            )
            return await handle.result()

    run = SavedRun.from_dict(asyncio.run(main())["run"])
    assert before.record.events and run.begins_with(before)


def test_the_tries_of_an_earlier_clients_request_still_hold(temporal):
    seen, request = [], asdict(request_for(chain(stage("a")), policy=None)) | {"tries": 5}
    assert (execute(temporal, request, seen.append)["status"], len(seen)) == ("failed", 5)


def test_an_old_run_is_stopped_at_a_gate_that_its_release_did_not_keep(temporal):
    then = json.loads(lzma.decompress((FIXTURES / "temporal-2/past-a-gate.json.xz").read_bytes()))
    started = WorkflowHistory.from_json("old", then["history"]).events[0].workflow_execution_started_event_attributes

    async def main(log):
        async with working(temporal, lambda _: {"ref": "r"}) as site:
            carried = {"run": format_2_text(SavedRun.from_dict(then["run"] | {"log": log}))}
            return await site.execute(PlanRequest(decoded(started.input)["lock"], policy=QUICK, carried=carried))

    assert asyncio.run(main(then["run"]["log"]))["status"] == "done"
    assert asyncio.run(main([]))["reason"].startswith("gate-bypassed")

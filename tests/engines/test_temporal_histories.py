"""What the first release started goes on. It wrote the fixtures: never edit them."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from on_temporal import status_when, working
from plans import NOTE, ROOT, chain, stage
from temporalio import workflow
from temporalio.client import Client, WorkflowFailureError, WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.worker import Interceptor, Replayer, Worker, WorkflowInboundInterceptor

from plan_compiler import InvalidArtifact, Lock, WaitForAnswer, compile
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow
from plan_compiler.engines.temporal.wire import ACTIVITY, pack_step

FOLDER = ROOT / "tests/fixtures/temporal-1"


def history(name):
    return WorkflowHistory.from_json(name, (FOLDER / f"{name}.json").read_text())


def decoded(payloads):
    return DataConverter.default.payload_converter.from_payloads(payloads.payloads)[0]


def replayed_results(name):
    results = []

    class Inbound(WorkflowInboundInterceptor):
        async def execute_workflow(self, input):
            result = await super().execute_workflow(input)
            results.append(json.loads(result.payload.data))
            return result

    class Watching(Interceptor):
        def workflow_interceptor_class(self, input):
            return Inbound

    asyncio.run(Replayer(workflows=[PlanWorkflow], interceptors=[Watching()]).replay_workflow(history(name)))
    return results


@pytest.mark.parametrize("name", ["failures", "sloppy", "timed-out", "continued-last"])
def test_a_history_replays_to_the_result_that_it_had(name):
    (now,), then = (
        replayed_results(name),
        decoded(history(name).events[-1].workflow_execution_completed_event_attributes.result),
    )
    assert [now[key] for key in ("status", "reason", "artifacts")] == [
        then["status"],
        then["reason"],
        then["artifacts"],
    ]
    assert now["run"]["log"] == then["run"]["log"]


def test_a_history_that_was_continued_replays():
    assert replayed_results("continued") == []


def test_the_sloppy_history_holds_what_is_refused_today():
    events = history("sloppy").events
    request = decoded(events[0].workflow_execution_started_event_attributes.input)
    plan = Lock.from_json(request["lock"]).plan
    with pytest.raises(InvalidArtifact, match="verdict"):
        plan.start(request["inputs"])
    results = (event.activity_task_completed_event_attributes.result for event in events)
    answer = json.loads(decoded(next(result for result in results if result.payloads)))["artifact"]
    with pytest.raises(InvalidArtifact, match="verdict"):
        plan.start({"earlier": answer | {"verdict": "pass"}}).advance("review#1", answer)


@workflow.defn(name="plan_compiler.run", sandboxed=False)
class FirstStepOnly:
    """Leaves the history that the first release had while its first step was under way."""

    @workflow.run
    async def run(self, request: PlanRequest):
        step = Lock.from_json(request.lock).plan.start().ready[0]
        await workflow.execute_activity(
            ACTIVITY, json.dumps(pack_step(step)), activity_id=step.id, start_to_close_timeout=timedelta(hours=1)
        )


@asynccontextmanager
async def taken_over(address, data, work):
    client, name = await Client.connect(address), str(uuid.uuid4())
    async with Worker(client, task_queue=name, workflows=[FirstStepOnly], max_cached_workflows=0):
        request = {"lock": compile(data).lock().to_json()}
        handle = await client.start_workflow("plan_compiler.run", request, id=name, task_queue=name)
        while not (await handle.describe()).raw_description.pending_activities:
            await asyncio.sleep(0.02)
    async with working(address, work, queue=name, max_cached_workflows=0):
        yield handle


def test_a_workflow_under_way_gains_what_is_new(temporal):
    seen = []

    def work(step):
        seen.append(step.id)
        if step.stage.id == "b":
            raise WaitForAnswer
        return NOTE

    async def main():
        async with taken_over(temporal, chain(*map(stage, "ab")), work) as handle:
            await status_when(handle, lambda status: status["waiting"])
            await handle.execute_update(PlanWorkflow.answer, args=["b#1", NOTE])
            return await handle.result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["a#1", "b#1"])


def test_a_workflow_under_way_whose_result_cannot_fit_fails(temporal):
    async def main():
        async with taken_over(temporal, chain(stage("a")), lambda _: {"summary": "x" * 1_500_000}) as handle:
            await handle.result()

    with pytest.raises(WorkflowFailureError) as caught:
        asyncio.run(main())
    assert "external_storage" in caught.value.cause.message

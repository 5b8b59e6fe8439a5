"""Runs that are larger than one payload, or than one history."""

import asyncio
import base64
import random
from collections import Counter
from datetime import timedelta
from unittest import mock

import pytest
from on_temporal import (
    LISTS,
    MemoryDriver,
    at_once,
    each_item,
    execute,
    request_for,
    shorten_histories,
    status_when,
    working,
)
from plans import NOTE, chain, stage
from temporalio import workflow
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.worker import Replayer

from plan_compiler import RunError, WaitForAnswer, compile
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, continue_run, current_run, saved_run
from plan_compiler.runtime.ready import ReadyQueue
from plan_compiler.runtime.record import Record


def note(size, letter="x"):
    return {"summary": letter * size}


def test_a_run_of_many_payloads_finishes_across_executions_and_replays(temporal):
    seen, plan = Counter(), compile(each_item(), registry=LISTS)

    def work(step):
        seen[step.id] += 1
        if step.stage.id == "report":
            return {"summary": str(sum(len(entry["summary"]) for entry in step.inputs["work"]))}
        return note(200_000) if step.item else {"items": list(range(25))}

    async def main():
        async with working(temporal, work, driver=MemoryDriver()) as site:
            handle = await site.start(request_for(each_item()))
            result = await handle.result()
            histories = [await site.client.get_workflow_handle(handle.id, run_id=handle.result_run_id).fetch_history()]
            histories.append(await handle.fetch_history())
            assert histories[0].run_id != histories[1].run_id
            replayer = Replayer(workflows=[PlanWorkflow], data_converter=site.client.data_converter, debug_mode=True)
            for history in histories:
                await replayer.replay_workflow(history)
            return result

    result = asyncio.run(main())
    assert (result["artifacts"]["report"], len(seen), set(seen.values())) == ({"summary": "5000000"}, 27, {1})
    assert plan.resume(result["run"]).artifacts == result["artifacts"]


@pytest.mark.parametrize(
    ("limit", "phrase"), [(2**21, "its artifact takes 3,0"), (2**30, "exceeded")], ids=["as told", "lower than told"]
)
def test_an_artifact_over_the_limit_fails_its_stage_with_one_try(temporal, limit, phrase):
    seen = []
    request = request_for(chain(stage("a")), max_payload_bytes=limit)
    result = execute(temporal, request, lambda step: seen.append(step.id) or note(3_000_000))
    assert (result["status"], phrase in result["reason"], seen) == ("failed", True, ["a#1"])


def test_a_huge_error_is_cut_short(temporal):
    def work(step):
        raise ValueError("x" * 3_000_000)

    assert "failed: ValueError: xxx" in execute(temporal, request_for(chain(stage("a"))), work)["reason"]


def test_steps_whose_inputs_together_exceed_one_message_start(temporal):
    data = at_once(*(stage(name, needs=["big"]) for name in "abcdef"))
    data["inputs"] = [{"name": "big", "kind": "analysis"}]
    assert execute(temporal, request_for(data, {"big": note(800_000)}), lambda _: NOTE)["status"] == "done"


def noise(seed, size):
    """Return an artifact that hardly compresses."""
    return {"summary": base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()}


@pytest.mark.parametrize(
    ("artifact", "omitted"),
    [(note(11_000), ["run"]), (note(11_000, "я"), ["run", "artifacts.work"])],
    ids=["ascii", "russian"],
)
def test_a_result_leaves_out_what_does_not_fit_and_says_how_to_fetch_it(temporal, artifact, omitted):
    def work(step):
        return artifact if step.item else {"items": list(range(100))} if step.stage.id == "todo" else NOTE

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(request_for(each_item(reads_all=False)))
            return await handle.result(), await saved_run(handle)

    result, saved = asyncio.run(main())
    assert (result["status"], result["artifacts"]["report"], result["omitted"]["parts"]) == ("done", NOTE, omitted)
    assert "current_run(handle)" in result["omitted"]["help"]
    assert compile(each_item(reads_all=False), registry=LISTS).resume(saved).artifacts["work"] == [artifact] * 100


@pytest.mark.parametrize(
    ("items", "size", "settings"),
    [(100, 25_000, {}), (12, 20_000, {"max_payload_bytes": 60_000})],
    ids=["real", "small"],
)
def test_a_run_of_several_payloads_is_retried_with_no_storage(temporal, monkeypatch, items, size, settings):
    """With small payloads it also continues as new, so each execution must fetch the run from the one before."""
    if settings:
        shorten_histories(monkeypatch)
    plan, seen = compile(each_item(reads_all=False), registry=LISTS), Counter()

    def work(step):
        seen[step.id] += 1
        if step.stage.id == "report" and seen[step.id] == 1:
            raise ValueError("down")
        return noise(step.item[0], size) if step.item else {"items": [0] * items} if step.stage.id == "todo" else NOTE

    async def main():
        async with working(temporal, work) as site:
            first = await site.start(PlanRequest(plan.lock().to_json(), **settings))
            assert (await first.result())["reason"].endswith("down")
            if settings:
                assert "(fetch)" in str((await first.fetch_history()).events)
                with pytest.raises(RunError, match="not its last"):
                    await saved_run(site.client.get_workflow_handle(first.id, run_id=first.result_run_id))
            second = await continue_run(first, plan.resume(await saved_run(first)).retry(), **settings)
            assert (await second.result())["status"] == "done"
            return plan.resume(await saved_run(second))

    assert asyncio.run(main()).artifacts["work"] == [noise(item, size) for item in range(items)]
    assert (len(seen), seen.total()) == (items + 2, items + 3)


def test_a_client_that_is_cut_off_while_it_sends_a_run_can_continue_again(temporal, monkeypatch):
    monkeypatch.setattr("plan_compiler.engines.temporal.execution._PATIENCE_FOR_PAGES", timedelta(seconds=1))
    plan, seen = compile(chain(*map(stage, "abc"))), []

    def work(step):
        seen.append(step.id)
        return 1 / 0 if len(seen) == 3 else noise(step.id, 20_000)

    async def main():
        async with working(temporal, work) as site:
            first = await site.start(PlanRequest(plan.lock().to_json()))
            retried = plan.resume((await first.result())["run"]).retry()
            with mock.patch.object(WorkflowHandle, "signal"):
                second = await continue_run(first, retried, max_payload_bytes=60_000)
            with pytest.raises(WorkflowFailureError) as caught:
                await second.result()
            assert "call it on this workflow" in caught.value.cause.message
            with pytest.raises(RunError, match="gone on since"):
                await continue_run(second, plan.start())
            return await (await continue_run(second, retried)).result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["a#1", "b#1", "c#1", "c#1"])


def test_a_run_that_no_history_can_hold_fails_and_goes_on_with_storage(temporal, monkeypatch):
    monkeypatch.setattr("plan_compiler.engines.temporal.execution._LARGEST_RUN_BYTES", 4_000_000)
    plan, seen = compile(chain(*map(stage, "abcd"))), []

    def work(step):
        seen.append(step.stage.id)
        return note(1_500_000)

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json()))
            with pytest.raises(WorkflowFailureError) as caught:
                await handle.result()
            assert ("external_storage" in caught.value.cause.message, "".join(seen)) == (True, "abc")
            run = plan.resume(await saved_run(handle))
        async with working(temporal, work, driver=MemoryDriver()) as site:
            return await site.execute(PlanRequest.continuing(run))

    result = asyncio.run(main())
    assert (result["status"], "omitted" in result, "".join(seen)) == ("done", False, "abcd")


def test_questions_that_no_status_can_hold_are_in_the_run(temporal):
    plan = compile(at_once(*map(stage, "abc")))

    def work(step):
        raise WaitForAnswer(note(800_000))

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json()))
            status = await status_when(handle, lambda status: status["status"] == "waiting")
            return status["omitted"]["parts"], len(plan.resume(await current_run(handle)).questions)

    assert asyncio.run(main()) == (["waiting"], 3)


def test_no_workflow_task_restores_more_than_a_part_of_a_long_run_or_list(temporal, monkeypatch):
    plan, per_task = compile(each_item(), registry=LISTS), Counter()
    run = plan.start()
    run.advance("todo#1", {"items": list(range(5000))})
    for number in range(5000):
        run.advance(f"each#1[{number}]/work#1", NOTE)
    request = PlanRequest.continuing(run)

    def counted(method):
        def counting(*given):
            per_task[workflow.info().get_current_history_length()] += 1
            method(*given)

        return counting

    monkeypatch.setattr(Record, "add", counted(Record.add))
    monkeypatch.setattr(ReadyQueue, "add", counted(ReadyQueue.add))
    result = execute(temporal, request, lambda step: {"summary": str(len(step.inputs["work"]))}, debug_mode=True)
    assert (result["artifacts"]["report"], max(per_task.values()) <= 3500) == ({"summary": "5000"}, True)

"""Runs that are larger than one payload, or than one history."""

import asyncio
from collections import Counter

import pytest
from on_temporal import LISTS, MemoryDriver, at_once, each_item, execute, request_for, working
from plans import NOTE, chain, stage
from temporalio.client import WorkflowFailureError
from temporalio.worker import Replayer

from plan_compiler import compile
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, saved_run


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
            replayer = Replayer(workflows=[PlanWorkflow], data_converter=site.client.data_converter)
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


@pytest.mark.parametrize(("size", "steps"), [(800_000, "abc"), (400_000, "abcd")], ids=["log", "result"])
def test_a_run_that_outgrows_the_limit_fails_at_once_and_goes_on_with_storage(temporal, size, steps):
    plan, seen = compile(chain(*map(stage, "abcd"))), []

    def work(step):
        seen.append(step.stage.id)
        return note(size)

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json()))
            with pytest.raises(WorkflowFailureError) as caught:
                await handle.result()
            assert ("external_storage" in caught.value.cause.message, "".join(seen)) == (True, steps)
            run = plan.resume(await saved_run(handle))
        async with working(temporal, work, driver=MemoryDriver()) as site:
            return await site.execute(PlanRequest.continuing(run))

    assert (asyncio.run(main())["status"], "".join(seen)) == ("done", "abcd")

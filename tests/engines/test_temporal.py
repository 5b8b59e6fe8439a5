"""What is particular to Temporal, on a real server."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from dataclasses import asdict, replace
from datetime import timedelta

import pytest
from adapter import PATIENCE
from on_temporal import QUICK, at_once, each_item, execute, request_for, shorten_histories, status_when, working
from plans import EXHAUSTED, FAILS, NOTE, PATCH, ROOT, chain, edge, review_loop, stage, verdict
from pydantic import BaseModel, field_validator
from systems import posix_only
from temporalio import activity
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import CancelledError
from temporalio.worker import Worker

from plan_compiler import Policy, Registry, RunError, TransientError, WaitForAnswer, compile
from plan_compiler.engines.status import status_of
from plan_compiler.engines.temporal import (
    PlanRequest,
    PlanWorkflow,
    continue_run,
    current_run,
    saved_run,
    step_activity,
)
from plan_compiler.runtime.run import state_of

TICKET = [{"name": "ticket", "kind": "analysis"}]


class Name(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def marked(cls, name):
        if not name:
            raise ValueError("say who")
        return f"{name}!"


NAMES = Registry({"name": Name})


def ask_a_person(step):
    if step.stage.id == "ask":
        raise WaitForAnswer({"text": "Ship it?"})
    return NOTE


@pytest.fixture
def short_histories(monkeypatch):
    shorten_histories(monkeypatch)


@pytest.mark.parametrize("is_async", [False, True])
def test_it_gives_the_steppers_steps_and_follows_its_routes(temporal, is_async):
    data = review_loop(max_visits=3, needs=["ticket"]) | {"inputs": TICKET}
    data["stages"].append(stage("__end__"))
    data["edges"] += [edge("write", "write", FAILS), edge("write", "__end__", EXHAUSTED), edge("__end__", "failed")]
    plan, seen = compile(data), []
    answers = {"write#2": {"not": "a patch"}, "write#3": PATCH, "review#1": verdict("fail"), "__end__#1": NOTE}

    def work(step):
        seen.append(step)
        return answers[step.id]

    async def work_async(step):
        return work(step)

    request = PlanRequest(plan.lock().to_json(), {"ticket": NOTE}, policy=Policy(tries=2))
    result = execute(temporal, request, work_async if is_async else work)
    assert [step.id for step in seen] == ["write#1", "write#2", "write#2", "write#3", "review#1", "__end__#1"]
    first = plan.start({"ticket": NOTE}).ready[0]
    assert (seen[0].stage, seen[0].inputs) == (first.stage, first.inputs)
    assert json.dumps(seen[0].response_format) == json.dumps(first.response_format)
    assert (seen[1].last_failure, seen[2].attempt) == ("KeyError: 'write#1'", 2)
    assert "not a valid" in seen[2].feedback and "not a valid" in seen[3].last_failure
    run = plan.resume(result["run"])
    assert result == status_of(state_of(run)) | {"status": "failed", "artifacts": run.artifacts, "run": run.to_dict()}


@pytest.mark.parametrize(
    "settings", [{"max_concurrency": 3}, {"policies": {"analysis": Policy(max_concurrency=3)}}], ids=["all", "kind"]
)
def test_steps_run_at_once_up_to_the_cap(temporal, settings):
    meeting, under_way, most = threading.Barrier(3, timeout=PATIENCE), set(), []

    def work(step):
        if step.item:
            under_way.add(step.id)
            meeting.wait()
            time.sleep(0.1)
            most.append(len(under_way))
            under_way.remove(step.id)
        return {"items": list(range(6))} if step.stage.id == "todo" else {"summary": str(step.inputs.get("item"))}

    result = execute(temporal, request_for(each_item(), **settings), work)
    assert (result["artifacts"]["work"], max(most)) == ([{"summary": str(item)} for item in range(6)], 3)


@pytest.mark.parametrize("seconds", [0.1, None])
def test_a_handler_that_timed_out_overlaps_nothing(temporal, seconds):
    events = []

    def work(step):
        events.append(f"{step.stage.id} starts")
        if step.stage.id == "deploy":
            time.sleep(0.6)
            events.append("deploy ends")
        return NOTE

    policy = Policy(tries=2, seconds=seconds, backoff_seconds=0.01)
    result = execute(temporal, request_for(with_a_rollback(), policy=policy, step_seconds=0.3), work)
    assert events == ["deploy starts", "deploy ends"] * 2 + ["rollback starts"]
    assert "TimeoutError" in result["run"]["log"][0]["failure"]


def test_waiting_for_a_worker_uses_none_of_the_time_limit(temporal):
    request = request_for(at_once(*map(stage, "abcdefghij")), policy=Policy(tries=1, seconds=3))
    result = execute(temporal, request, lambda _: time.sleep(0.4) or NOTE, max_concurrent_activities=1)
    assert result["status"] == "done"


def test_a_run_that_an_outage_ended_is_retried_without_its_finished_steps(temporal):
    plan, seen = compile(chain(stage("a"), stage("b"))), []

    def work(step):
        seen.append((step.id, step.attempt))
        if step.stage.id == "b" and len(seen) < 5:
            raise ConnectionError("down")
        return NOTE

    failed = execute(temporal, PlanRequest(plan.lock().to_json(), policy=QUICK), work)
    assert failed["reason"] == "stage `b` failed: ConnectionError: down"
    done = execute(temporal, PlanRequest.continuing(plan.resume(failed["run"]).retry()), work)
    assert (done["status"], done["run"]["retried"]) == ("done", failed["run"]["log"][1:])
    assert seen == [("a#1", 1), ("b#1", 1), ("b#1", 2), ("b#1", 3), ("b#1", 1)]


def test_once_a_run_has_ended_late_results_are_kept_and_no_try_starts(temporal):
    seen, has_ended = Counter(), asyncio.Event()

    async def work(step):
        seen[step.stage.id] += 1
        if step.stage.id == "late":
            await has_ended.wait()
            return NOTE
        raise TransientError(retry_after=3600) if step.stage.id == "flaky" else ValueError("no")

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(request_for(at_once(stage("late"), stage("flaky"), stage("broken"))))
            status = await status_when(handle, lambda status: status["running"] == ["group#1/late#1"])
            has_ended.set()
            return status, await handle.result()

    status, result = asyncio.run(main())
    assert (status["status"], result["status"], result["artifacts"]) == ("running", "failed", {"late": NOTE})
    assert seen == {"late": 1, "flaky": 1, "broken": 1}


@pytest.mark.parametrize("moves_on", [False, True])
def test_a_step_waits_through_invalid_answers_while_others_go_on(temporal, request, moves_on):
    if moves_on:
        request.getfixturevalue("short_histories")
    seen, ask = [], "group#1/ask#1"

    async def main():
        async with working(temporal, lambda step: seen.append(step.id) or ask_a_person(step)) as site:
            handle = await site.start(request_for(at_once(stage("ask"), stage("other")), max_concurrency=1))
            waiting = await status_when(handle, lambda status: status["status"] == "waiting")
            assert (waiting["waiting"], waiting["finished"]) == ({ask: {"text": "Ship it?"}}, ["group#1/other#1"])
            for answer, phrase in [([ask, {"sumary": "s"}], "summary"), (["ask#1", NOTE], "not waiting")]:
                with pytest.raises(WorkflowUpdateFailedError) as caught:
                    await handle.execute_update(PlanWorkflow.answer, args=answer)
                assert phrase in str(caught.value.cause)
                assert await handle.query(PlanWorkflow.status) == waiting
            await handle.execute_update(PlanWorkflow.answer, args=[ask, {"summary": "yes"}])
            assert (await handle.result())["artifacts"] == {"ask": {"summary": "yes"}, "other": NOTE}
            assert (await handle.query(PlanWorkflow.status))["status"] == "done"

    asyncio.run(main())
    assert seen == [ask, "group#1/other#1"]


def test_an_answer_that_comes_in_one_workflow_task_with_its_question_is_taken(temporal):
    queue, request = str(uuid.uuid4()), PlanRequest.continuing(compile(chain(stage("ask"))).start())

    async def main():
        client = await Client.connect(temporal)
        async with Worker(client, task_queue=queue, workflows=[PlanWorkflow], max_cached_workflows=0):
            known = replace(request, carried=request.carried | {"limit": 2**21})
            handle = await client.start_workflow(PlanWorkflow.run, known, id=queue, task_queue=queue)
            while not (await handle.describe()).raw_description.pending_activities:
                await asyncio.sleep(0.02)
        async with Worker(client, task_queue=queue, activities=[step_activity(ask_a_person)]):
            while (await handle.describe()).raw_description.pending_activities:
                await asyncio.sleep(0.02)
            answering = asyncio.create_task(handle.execute_update(PlanWorkflow.answer, args=["ask#1", NOTE]))
            await asyncio.sleep(0.5)
            async with Worker(client, task_queue=queue, workflows=[PlanWorkflow]):
                await answering
                return await handle.result()

    assert asyncio.run(main())["artifacts"] == {"ask": NOTE}


def test_of_two_answers_at_once_one_is_taken(temporal):
    async def main():
        async with working(temporal, ask_a_person) as site:
            handle = await site.start(request_for(chain(stage("ask", id="first"), stage("ask", produces="again"))))
            await status_when(handle, lambda status: status["waiting"])
            answers = [handle.execute_update(PlanWorkflow.answer, args=["ask#1", {"summary": s}]) for s in "xy"]
            errors = await asyncio.gather(*answers, return_exceptions=True)
            assert errors.count(None) == 1
            assert (await handle.result())["artifacts"]["again"] == {"summary": "xy"[errors.index(None)]}

    asyncio.run(main())


def test_a_worker_without_a_kinds_class_calls_no_handler(temporal):
    seen, run = [], compile(chain(stage("a", "name")), registry=NAMES).start()
    result = execute(temporal, PlanRequest.continuing(run), seen.append)
    assert ("had validators" in result["reason"], seen) == (True, [])


def test_a_class_validates_inputs_and_answers_once(temporal, short_histories):
    data = chain(stage("ask", "name", needs=["who"]), inputs=[{"name": "who", "kind": "name"}])

    async def main():
        async with working(temporal, ask_a_person, registry=NAMES) as site:
            with pytest.raises(WorkflowFailureError) as refused:
                await site.execute(request_for(data, {"who": {"name": ""}}, NAMES))
            assert (refused.value.cause.type, "say who" in refused.value.cause.message) == ("InvalidArtifact", True)
            handle = await site.start(request_for(data, {"who": {"name": "Ann"}}, NAMES))
            await status_when(handle, lambda status: status["waiting"])
            with pytest.raises(WorkflowUpdateFailedError) as caught:
                await handle.execute_update(PlanWorkflow.answer, args=["ask#1", {"name": ""}])
            assert "say who" in caught.value.cause.message
            await handle.execute_update(PlanWorkflow.answer, args=["ask#1", {"name": "Bo"}])
            assert (await handle.result())["artifacts"] == {"who": {"name": "Ann!"}, "ask": {"name": "Bo!"}}

    asyncio.run(main())


def test_a_run_is_stopped_and_carried_over_to_a_revised_lock(temporal):
    plan, revised = compile(chain(stage("a"), stage("b"))), compile(chain(stage("a"), stage("c")))
    seen, may_end = [], asyncio.Event()

    async def work(step):
        seen.append(step.id)
        await may_end.wait()
        return NOTE

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json()))
            await status_when(handle, lambda status: status["running"])
            await handle.signal(PlanWorkflow.stop)
            with pytest.raises(RunError, match="under way"):
                await saved_run(handle)
            may_end.set()
            stopped = await handle.result()
            assert (stopped["status"], stopped["run"]) == ("running", await saved_run(handle))
            request = PlanRequest.continuing(revised.adopt(plan.resume(stopped["run"])))
            with pytest.raises(WorkflowFailureError) as caught:
                await site.execute(replace(request, lock=plan.lock().to_json()))
            assert "belongs to plan" in caught.value.cause.message
            return await site.execute(request)

    assert (asyncio.run(main())["status"], seen) == ("done", ["a#1", "c#1"])


def test_cancelling_waits_for_the_handler(temporal):
    events = []

    def work(step):
        events.append("starts")
        activity.wait_for_cancelled_sync(PATIENCE)
        time.sleep(0.3)
        events.append("ends")
        raise ConnectionError

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(request_for(chain(stage("a")), heartbeat_seconds=5))
            await status_when(handle, lambda _: events)
            await handle.cancel()
            with pytest.raises(WorkflowFailureError) as caught:
                await handle.result()
            assert (type(caught.value.cause), events) == (CancelledError, ["starts", "ends"])
            with pytest.raises(RunError, match="`a#1` has been tried"):
                compile(chain(stage("b"))).adopt(compile(chain(stage("a"))).resume(await saved_run(handle)))

    asyncio.run(main())


def test_tries_are_counted_across_executions(temporal, short_histories):
    seen = []

    async def main():
        async with working(temporal, lambda step: seen.append((step.attempt, bool(step.feedback)))) as site:
            handle = await site.start(request_for(chain(stage("a")), policy=Policy(tries=6)))
            assert (await handle.result())["status"] == "failed"
            assert (await handle.describe()).run_id != handle.first_execution_run_id

    asyncio.run(main())
    assert seen == [(attempt, attempt > 1) for attempt in range(1, 7)]


@posix_only
def test_a_new_worker_goes_on_after_a_kill(tmp_path, temporal):
    async def start():
        request = request_for(review_loop(), heartbeat_seconds=5)
        client = await Client.connect(temporal)
        await client.start_workflow(PlanWorkflow.run, request, id=tmp_path.name, task_queue=tmp_path.name)

    def worker(fatal_step):
        words = [sys.executable, ROOT / "tests/crashing_worker.py", tmp_path, fatal_step, temporal]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)

    asyncio.run(start())
    assert worker("write#2").returncode == -signal.SIGKILL
    assert worker("none").stdout == "done\n"
    assert (tmp_path / "steps").read_text().split() == ["write#1", "review#1", "write#2", "write#2", "review#2"]


def with_a_rollback():
    data = chain(stage("deploy"))
    data["stages"].append(stage("rollback"))
    data["edges"] += [edge("deploy", "rollback", FAILS), edge("rollback", "failed")]
    return data


@pytest.mark.parametrize("is_async", [False, True])
def test_restarting_workers_uses_no_try(temporal, is_async):
    seen, queue, restarts = [], str(uuid.uuid4()), 4

    def work(step):
        seen.append((step.id, step.attempt))
        if len(seen) <= restarts:
            activity.wait_for_cancelled_sync(PATIENCE)
            raise OSError("its child process got the signal too")
        return NOTE

    async def work_async(step):
        seen.append((step.id, step.attempt))
        await asyncio.sleep(PATIENCE * (len(seen) <= restarts))
        return NOTE

    async def main():
        for earlier in range(restarts + 1):
            async with working(temporal, work_async if is_async else work, queue=queue, max_cached_workflows=0) as site:
                if not earlier:
                    handle = await site.start(request_for(with_a_rollback(), policy=Policy(tries=1)))
                await status_when(handle, lambda _, earlier=earlier: len(seen) > earlier)
                if earlier == restarts:
                    return await handle.result()
        return None

    assert (asyncio.run(main())["status"], seen) == ("done", [("deploy#1", 1)] * (restarts + 1))


def test_a_plain_handler_that_outlasts_a_shutdown_keeps_its_result(temporal):
    seen, queue = [], str(uuid.uuid4())

    def work(step):
        seen.append(step.id)
        activity.wait_for_cancelled_sync(PATIENCE)
        # Heartbeats must go on while the worker waits for it.
        time.sleep(6)
        return NOTE

    async def main():
        async with working(temporal, work, queue=queue, max_cached_workflows=0) as site:
            handle = await site.start(request_for(with_a_rollback(), heartbeat_seconds=5))
            await status_when(handle, lambda _: seen)
        async with working(temporal, work, queue=queue):
            return await handle.result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["deploy#1"])


def test_a_last_try_that_never_reached_a_handler_is_not_counted(temporal):
    seen, queue = [], str(uuid.uuid4())
    plan = compile(with_a_rollback())
    request = PlanRequest.continuing(plan.start(), policy=Policy(tries=1), heartbeat_seconds=3)

    async def main():
        client = await Client.connect(temporal)
        async with Worker(client, task_queue=queue, workflows=[PlanWorkflow], max_cached_workflows=0):
            # With the limit known, the first activity is the try.
            known = replace(request, carried=request.carried | {"limit": 2**21})
            handle = await client.start_workflow(PlanWorkflow.run, known, id=queue, task_queue=queue)
            poll = PollActivityTaskQueueRequest(namespace="default", task_queue=TaskQueue(name=queue))
            assert (await client.workflow_service.poll_activity_task_queue(poll)).task_token
        async with working(temporal, lambda step: seen.append(step.id) or NOTE, queue=queue):
            return await handle.result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["deploy#1"])


def test_a_plain_handler_may_send_heartbeats(temporal):
    def work(step):
        activity.heartbeat()
        activity.heartbeat("half way")
        assert has_arrived.wait(PATIENCE)
        return NOTE

    async def main():
        async with working(temporal, work, max_heartbeat_throttle_interval=timedelta(seconds=0.1)) as site:
            handle = await site.start(request_for(chain(stage("a")), heartbeat_seconds=600))
            while "half way" not in str((await handle.describe()).raw_description.pending_activities):
                await asyncio.sleep(0.05)
            has_arrived.set()
            return await handle.result()

    has_arrived = threading.Event()
    assert asyncio.run(main())["status"] == "done"


def test_stop_sits_out_no_pause_and_the_next_workflow_keeps_it(temporal):
    plan, seen = compile(chain(stage("a"))), []

    def work(step):
        seen.append(step.attempt)
        raise TransientError("busy", retry_after=3000)

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json()))
            await status_when(handle, lambda _: seen)
            for _ in range(2):
                await status_when(handle, lambda status: status["running"])
                await handle.signal(PlanWorkflow.stop)
                result = await handle.result()
                assert (result["status"], result["running"], result["interrupted"]) == ("running", [], ["a#1"])
                handle = await continue_run(handle, plan.resume(result["run"]))

    asyncio.run(main())
    assert seen == [1]


def test_cancel_cancels_an_async_handler_and_takes_no_edge(temporal):
    seen = []

    async def work(step):
        seen.append(step.id)
        await asyncio.Event().wait()

    async def main():
        async with working(temporal, work) as site:
            handle = await site.start(request_for(with_a_rollback(), heartbeat_seconds=5))
            await status_when(handle, lambda _: seen)
            await handle.signal(PlanWorkflow.cancel, "wrong branch")
            return await handle.result()

    result = asyncio.run(main())
    assert (result["reason"], result["interrupted"], seen) == ("cancelled: wrong branch", ["deploy#1"], ["deploy#1"])


def test_a_deadline_passes_with_no_call_and_across_executions(temporal, short_histories):
    data = chain(stage("ask"))
    data["stages"].append(stage("escalate"))
    data["edges"] += [edge("ask", "escalate", FAILS), edge("escalate", "done")]
    result = execute(temporal, request_for(data, policy=Policy(wait_seconds=2)), ask_a_person)
    assert (result["status"], list(result["failed"]), list(result["artifacts"])) == ("done", ["ask#1"], ["escalate"])


def test_it_works_under_the_pydantic_converter(temporal, short_histories):
    plan = compile(chain(stage("a"), stage("ask")))

    async def main():
        async with working(temporal, ask_a_person, converter=pydantic_data_converter) as site:
            handle = await site.start(PlanRequest(plan.lock().to_json(), policies={"analysis": Policy(tries=2)}))
            status = await status_when(handle, lambda status: status["waiting"])
            assert status == status_of(state_of(plan.resume(await current_run(handle))))
            await handle.signal(PlanWorkflow.stop)
            handle = await continue_run(handle, plan.resume((await handle.result())["run"]))
            await handle.execute_update(PlanWorkflow.answer, args=["ask#1", NOTE])
            return await handle.result()

    assert asyncio.run(main())["artifacts"] == {"a": NOTE, "ask": NOTE}


def test_a_workflow_is_continued_only_once_and_never_from_a_stale_run(temporal):
    plan, seen = compile(chain(stage("a"), stage("pay"))), []

    def work(step):
        seen.append(step.id)
        if seen.count("pay#1") in (1, 2):
            raise ValueError("down")
        return NOTE

    async def main():
        async with working(temporal, work) as site:
            first = await site.start(PlanRequest(plan.lock().to_json()))
            retried = plan.resume((await first.result())["run"]).retry()
            with pytest.raises(RunError, match="gone on since"):
                await continue_run(first, plan.start())
            with pytest.raises(ValueError, match="`analysis`"):
                await continue_run(first, retried, policies={"analyiss": QUICK})
            handles = await asyncio.gather(*(continue_run(first, retried) for _ in range(3)), return_exceptions=True)
            (second,) = (handle for handle in handles if not isinstance(handle, RunError))
            failed_again = await second.result()
            with pytest.raises(RunError, match=f"continued already, as `{second.id}`"):
                await continue_run(first, retried)
            with pytest.raises(RunError, match="gone on since"):
                await continue_run(second, retried)
            third = await continue_run(second, plan.resume(failed_again["run"]).retry())
            assert len(third.id) == len(second.id)
            return await third.result()

    assert (asyncio.run(main())["status"], seen) == ("done", ["a#1", *["pay#1"] * 3])


NONSENSE = [
    {"step_seconds": 0},
    {"heartbeat_seconds": -1},
    {"roles": {"a": "mary"}},
    {"max_concurrency": 0},
    {"policy": 3},
]


@pytest.mark.parametrize("settings", NONSENSE, ids=str)
def test_nonsense_is_refused_before_it_is_sent(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        request_for(review_loop(), **settings)


def test_a_lock_that_is_not_text_is_refused():
    with pytest.raises(ValueError, match="to_json"):
        PlanRequest(compile(review_loop()).lock())


def test_a_request_that_cannot_run_fails_at_once(temporal):
    request = asdict(request_for(review_loop()))
    faults = [
        ({"lock": request["lock"].replace('"goal": "g"', '"goal": "h"')}, "edited"),
        ({"policies": {"code_chnage": {}}}, "code_change"),
        ({"policy": {"tries": 0}}, "'tries': 0"),
        ({"step_seconds": 0}, "`step_seconds`"),
        ({"saved": {"log": []}}, "a saved run is"),
    ]

    async def main():
        async with working(temporal, lambda _: PATCH) as site:
            for change, phrase in faults:
                with pytest.raises(WorkflowFailureError) as caught:
                    await site.execute(request | change)
                cause = caught.value
                while cause.__cause__:
                    cause = cause.__cause__
                assert phrase in str(cause)

    asyncio.run(main())

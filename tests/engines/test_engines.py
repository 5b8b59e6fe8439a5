"""The real LangGraph and a real Temporal server."""

import asyncio
import json
import signal
import subprocess
import sys
import time
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from plans import EXHAUSTED, FAILS, NOTE, PATCH, ROOT, chain, edge, review_loop, stage, verdict
from systems import posix_only
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from plan_compiler import Lock, RunError, compile
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity

THREAD = {"configurable": {"thread_id": "1"}}
STEPS_WITH_A_CRASH = ["write#1", "review#1", "write#2", "write#2", "review#2"]
TICKET = [{"name": "ticket", "kind": "analysis"}]


def on_temporal(address, request, handler):
    async def execute():
        client, name = await Client.connect(address), str(uuid.uuid4())
        async with Worker(client, task_queue=name, workflows=[PlanWorkflow], activities=[step_activity(handler)]):
            return await asyncio.wait_for(
                client.execute_workflow(PlanWorkflow.run, request, id=name, task_queue=name), 120
            )

    return asyncio.run(execute())


@pytest.fixture(params=["langgraph", "langgraph-async", "temporal", "temporal-async"])
def execute(request):
    def run(plan, work, inputs=None):
        async def work_async(step):
            return work(step)

        handler = work_async if request.param.endswith("async") else work
        if request.param.startswith("temporal"):
            return on_temporal(
                request.getfixturevalue("temporal"), PlanRequest(plan.lock().to_json(), inputs or {}), handler
            )
        graph = build_graph(plan, handler)
        return graph.invoke({"inputs": inputs}) if handler is work else asyncio.run(graph.ainvoke({"inputs": inputs}))

    return run


def test_an_engine_gives_the_steppers_steps_and_follows_its_routes(execute):
    data = review_loop(max_visits=3, needs=["ticket"]) | {"inputs": TICKET}
    data["stages"].append(stage("__end__"))
    data["edges"] += [edge("write", "write", FAILS), edge("write", "__end__", EXHAUSTED), edge("__end__", "failed")]
    plan, seen = compile(data), []

    def work(step):
        seen.append(step)
        if step.id == "write#1":
            raise TimeoutError("slow")
        return {"write#2": {"not": "a patch"}, "write#3": PATCH, "review#1": verdict("fail"), "__end__#1": NOTE}[
            step.id
        ]

    result = execute(plan, work, {"ticket": NOTE})
    assert [step.id for step in seen] == ["write#1", "write#2", "write#3", "review#1", "__end__#1"]
    first = plan.start({"ticket": NOTE}).ready[0]
    assert (seen[0].stage, seen[0].inputs) == (first.stage, first.inputs)
    assert json.dumps(seen[0].response_format) == json.dumps(first.response_format)
    assert (seen[1].last_failure, "not a valid" in seen[2].last_failure) == ("TimeoutError: slow", True)
    replayed = plan.resume(result["run"])
    assert (result["status"], result["reason"], result["artifacts"]) == ("failed", replayed.reason, replayed.artifacts)


def test_langgraph_has_a_node_for_each_stage_and_lets_the_longest_run_finish():
    plan = compile(review_loop(max_visits=40))

    def work(step):
        return PATCH if step.stage.id == "write" else verdict("pass" if step.id == "review#40" else "fail")

    graph = build_graph(plan, work)
    assert set(graph.get_graph().nodes) == {"__start__", "write", "review", "__end__"}
    result = graph.invoke({})
    assert (result["status"], len(result["run"]["log"])) == ("done", plan.max_steps)


def test_langgraph_stores_a_finished_stage_before_the_next_starts():
    class SlowSaver(InMemorySaver):
        def put(self, *arguments):
            time.sleep(0.05)
            return super().put(*arguments)

    saver, stored = SlowSaver(), []

    def work(step):
        stored.append(list(saver.get(THREAD)["channel_values"].get("artifacts", ())))
        return NOTE

    build_graph(compile(chain(stage("status"), stage("run"))), work, checkpointer=saver).invoke({}, THREAD)
    assert stored == [[], ["status"]]


def test_langgraph_interrupts_pass_through_and_a_thread_keeps_its_inputs():
    graph = build_graph(
        compile(chain(stage("a"), stage("b"), inputs=TICKET)),
        lambda step: interrupt("ask a person") if step.stage.id == "b" else NOTE,
        checkpointer=InMemorySaver(),
    )
    assert graph.invoke({"inputs": {"ticket": NOTE}}, THREAD)["status"] == "running"
    assert graph.invoke(Command(resume={"summary": "by hand"}), THREAD)["artifacts"]["b"] == {"summary": "by hand"}
    assert "b" not in graph.invoke({"inputs": {"ticket": NOTE}}, THREAD)["artifacts"]
    with pytest.raises(RunError, match="other inputs"):
        graph.invoke({"inputs": {"ticket": {"summary": "other"}}}, THREAD)


def crash_and_go_on(folder, *address):
    def worker(fatal_step):
        words = [sys.executable, ROOT / "tests/crashing_worker.py", folder, fatal_step, *address]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)

    assert worker("write#2").returncode == -signal.SIGKILL
    assert worker("none").stdout == "done\n"
    return (folder / "steps").read_text().split()


@posix_only
def test_langgraph_resumes_after_a_kill(tmp_path):
    compile(review_loop()).lock().write(tmp_path / "lock.json")
    assert crash_and_go_on(tmp_path) == STEPS_WITH_A_CRASH


@posix_only
def test_temporal_goes_on_with_a_new_worker(tmp_path, temporal):
    async def start():
        request = PlanRequest(compile(review_loop()).lock().to_json(), heartbeat_seconds=2)
        await (await Client.connect(temporal)).start_workflow(
            PlanWorkflow.run, request, id=tmp_path.name, task_queue=tmp_path.name
        )

    asyncio.run(start())
    assert crash_and_go_on(tmp_path, temporal) == STEPS_WITH_A_CRASH


def test_temporal_carries_a_long_history_over(temporal, monkeypatch):
    monkeypatch.setattr("temporalio.workflow.Info.is_continue_as_new_suggested", lambda _: True)
    seen = []
    result = on_temporal(
        temporal,
        PlanRequest(compile(chain(*map(stage, "abc"))).lock().to_json()),
        lambda step: seen.append(step.id) or NOTE,
    )
    assert (result["status"], seen) == ("done", ["a#1", "b#1", "c#1"])


def test_temporal_fails_at_once_on_an_edited_lock(temporal):
    text = compile(review_loop()).lock().to_json().replace('"goal": "g"', '"goal": "h"')
    with pytest.raises(WorkflowFailureError) as caught:
        on_temporal(temporal, PlanRequest(text), lambda step: PATCH)
    assert "edited" in str(caught.value.cause)


@pytest.mark.parametrize("has_temporal", [False, True])
def test_the_example_goes_from_goal_to_done(project, request, has_temporal):
    address = [request.getfixturevalue("temporal")] if has_temporal else []
    words = [sys.executable, ROOT / "examples/end_to_end.py", "lock.json", *address]
    output = subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout
    wanted = ["draft 1: The plan was rejected", "draft 2: accepted", Lock.read("lock.json").digest, "LangGraph: done"]
    assert [part for part in [*wanted, *["Temporal: done"] * has_temporal] if part not in output] == []

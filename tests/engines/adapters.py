"""The three engines behind one face. Each keeps one run, by its folder, where a new process can find it."""

import asyncio
import hashlib
from contextlib import contextmanager
from datetime import timedelta

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from scenarios import QUICK
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import Worker

from plan_compiler import InvalidArtifact, RunError
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.local import Runner
from plan_compiler.engines.outcomes import is_async
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity

PATIENCE = 60


class Refused(Exception):
    """An answer was not taken, for this reason."""


class Engine:
    """`run`, `answer`, `retry` and `adopt` work until the run is at rest. They return its status and result."""

    def __init__(self, folder, address, plan, handler, is_mortal=False, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.address, self.plan, self.handler = folder, address, plan, handler
        self.is_mortal, self.settings = is_mortal, {"policy": QUICK} | settings


class Local(Engine):
    def run(self, inputs=None):
        return asyncio.run(self._runner().arun(inputs)) if is_async(self.handler) else self._runner().run(inputs)

    def status(self):
        return self._runner().status()

    def answer(self, step_id, artifact):
        try:
            self._runner().answer(step_id, artifact)
        except (InvalidArtifact, RunError) as error:
            raise Refused(error) from None
        return self.run()

    def retry(self):
        self._runner().retry()
        return self.run()

    def adopt(self, revised):
        self._runner().adopt(revised)
        self.plan = revised
        return self.run()

    def _runner(self):
        return Runner(self.plan, self.handler, file=self.folder / "run.jsonl", **self.settings)


THREAD = {"configurable": {"thread_id": "1"}}


class LangGraph(Engine):
    def run(self, inputs=None):
        return self._invoke({"inputs": inputs})

    def status(self):
        with self._graph() as graph:
            return graph.status(THREAD)

    def answer(self, step_id, artifact):
        try:
            result = self._invoke(Command(resume={step_id: artifact}))
        except RunError as error:
            raise Refused(error) from None
        for asked in result.get("__interrupt__", ()):
            if asked.value["problem"]:
                raise Refused(asked.value["problem"])
        return result

    def retry(self):
        return self._invoke({"from_run": self._stored().retry()})

    def adopt(self, revised):
        run, self.plan = revised.adopt(self._stored()), revised
        return self._invoke({"from_run": run})

    def _stored(self):
        with self._graph() as graph:
            return self.plan.resume(graph.get_state(THREAD).values["run"])

    def _invoke(self, given):
        if is_async(self.handler):
            return asyncio.run(self._ainvoke(given)) | self.status()
        with self._graph() as graph:
            return graph.invoke(given, THREAD) | graph.status(THREAD)

    async def _ainvoke(self, given):
        async with AsyncSqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            return await build_graph(self.plan, self.handler, checkpointer=saver, **self.settings).ainvoke(
                given, THREAD
            )

    @contextmanager
    def _graph(self):
        with SqliteSaver.from_conn_string(self.folder / "threads.db") as saver:
            yield build_graph(self.plan, self.handler, checkpointer=saver, **self.settings)


class Temporal(Engine):
    def run(self, inputs=None):
        request = PlanRequest(self.plan.lock().to_json(), inputs or {}, **self._request_settings)
        return self._with_a_worker(lambda client: self._start(client, request))

    def status(self):
        async def ask():
            handle = (await Client.connect(self.address)).get_workflow_handle(self._name)
            return await handle.query(PlanWorkflow.status)

        return asyncio.run(ask())

    def answer(self, step_id, artifact):
        async def send(client):
            try:
                await client.get_workflow_handle(self._name).execute_update(
                    PlanWorkflow.answer, args=[step_id, artifact]
                )
            except WorkflowUpdateFailedError as error:
                raise Refused(error.cause) from None

        return self._with_a_worker(send)

    def retry(self):
        return self._go_on(lambda run: run.retry())

    def adopt(self, revised):
        result, self.plan = self._go_on(revised.adopt), revised
        return result

    @property
    def _name(self):
        return hashlib.sha256(bytes(self.folder)).hexdigest()

    @property
    def _request_settings(self):
        # A killed worker is missed soon, and any number may be.
        return {"heartbeat_seconds": 1 if self.is_mortal else 30, "tries": 100} | self.settings

    def _go_on(self, change):
        async def carry(client):
            handle = client.get_workflow_handle(self._name)
            if (await handle.describe()).close_time is None:
                await handle.signal(PlanWorkflow.stop)
            run = change(self.plan.resume((await handle.result())["run"]))
            await self._start(client, PlanRequest.continuing(run, **self._request_settings))

        return self._with_a_worker(carry)

    async def _start(self, client, request):
        await client.start_workflow(
            PlanWorkflow.run,
            request,
            id=self._name,
            task_queue=self._name,
            task_timeout=timedelta(seconds=2) if self.is_mortal else None,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )

    def _with_a_worker(self, action):
        async def work():
            client = await Client.connect(self.address)
            # With no cache, no workflow task is held for a worker that has died.
            parts = {
                "workflows": [PlanWorkflow],
                "activities": [step_activity(self.handler)],
                "max_cached_workflows": 0 if self.is_mortal else 10,
                "sticky_queue_schedule_to_start_timeout": timedelta(seconds=1),
            }
            async with Worker(client, task_queue=self._name, **parts), asyncio.timeout(PATIENCE):
                await action(client)
                handle = client.get_workflow_handle(self._name)
                while (status := await handle.query(PlanWorkflow.status))["status"] == "running":
                    await asyncio.sleep(0.1 if self.is_mortal else 0.03)
                return status if status["status"] == "waiting" else status | await handle.result()

        return asyncio.run(work())


ENGINES = {"local": Local, "langgraph": LangGraph, "temporal": Temporal}

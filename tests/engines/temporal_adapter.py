"""This adapter lets the conformance suite drive a Temporal workflow."""

import asyncio
import hashlib
from datetime import timedelta

from adapter import PATIENCE, Engine, Refused
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import Worker

from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity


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

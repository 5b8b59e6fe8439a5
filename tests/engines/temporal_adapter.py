"""Let the conformance suite drive a Temporal workflow."""

import asyncio
import hashlib
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta

from adapter import PATIENCE, Engine, Refused
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from plan_compiler import RunError
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, continue_run, current_run, step_activity

GOING_ON = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


def status_of(handle):
    return handle.query(PlanWorkflow.status)


async def persistently(ask, handle):
    """Workers come and go here, and a query that the server gives to one that is leaving fails or hangs."""
    for seconds in (3, 6, 12):
        try:
            return await asyncio.wait_for(ask(handle), seconds)
        except (TimeoutError, RPCError) as error:
            if is_absent(error):
                raise
    return await ask(handle)


async def at_rest(handle):
    """Return the result, or the status once only people are waited for. A query may replay, so few are made."""
    status = None
    while (described := await handle.describe()).status in GOING_ON:
        pending = described.raw_description
        if pending.pending_activities or pending.HasField("pending_workflow_task"):
            status = None
        elif status and status["status"] == "waiting":
            # A query may show a workflow task that the server has yet to store, so the worker has stayed for that.
            return status
        elif (status := await persistently(status_of, handle))["status"] == "waiting":
            continue
        await asyncio.sleep(0.05)
    return await handle.result()


def is_absent(error):
    return isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND


@contextmanager
def refusing():
    try:
        yield
    except RunError as error:
        raise Refused(error) from None
    except (WorkflowFailureError, WorkflowUpdateFailedError) as error:
        raise Refused(error.cause) from None
    except RPCError as error:
        if not is_absent(error):
            raise
        raise Refused(f"the run has ended: {error}") from None


class Temporal(Engine):
    def run(self, inputs=None):
        async def start(client):
            with suppress(WorkflowAlreadyStartedError):
                await self._start(client, PlanRequest(self.plan.lock().to_json(), inputs or {}, **self._settings))

        return self._work(start)

    def status(self):
        return self._look(status_of)

    def current(self):
        return self.plan.resume(self._look(current_run))

    def answer(self, question_id, artifact, by=None):
        return self._update(PlanWorkflow.answer, question_id, artifact, by)

    def release(self, question_id, by=None):
        return self._update(PlanWorkflow.release, question_id, by)

    def fail(self, question_id, reason, by=None):
        return self._update(PlanWorkflow.fail, question_id, reason, by)

    def cancel(self, reason, by=None):
        return self._work(lambda client: self._handle(client).signal(PlanWorkflow.cancel, args=[reason, by]))

    def retry(self, by=None):
        return self._work(lambda client: self._continue(client, lambda run: run.retry(by=by)))

    def adopt(self, revised, **keys):
        return self._work(lambda client: self._continue(client, lambda run: revised.adopt(run, **keys)))

    def hand_in(self, run):
        async def hand(client):
            try:
                await self._handle(client).describe()
            except RPCError:
                await self._start(client, PlanRequest.continuing(run, **self._settings))
            else:
                await self._continue(client, lambda _: run)

        return self._work(hand)

    @property
    def _queue(self):
        return hashlib.sha256(bytes(self.folder)).hexdigest()

    @property
    def _settings(self):
        # A killed worker is missed soon, yet not so soon that a busy machine is taken for one.
        return {"heartbeat_seconds": 2 if self.is_mortal else 30} | self.settings

    def _handle(self, client):
        latest = self.folder / "workflow"
        return client.get_workflow_handle(latest.read_text() if latest.exists() else self._queue)

    async def _start(self, client, request):
        await client.start_workflow(
            PlanWorkflow.run,
            request,
            id=self._queue,
            task_queue=self._queue,
            task_timeout=timedelta(seconds=3) if self.is_mortal else None,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )

    async def _continue(self, client, change):
        handle = self._handle(client)
        if (await handle.describe()).close_time is None:
            await handle.signal(PlanWorkflow.stop)
        held = self.plan.resume((await handle.result())["run"])
        try:
            run = change(held)
            following = await continue_run(handle, run, **self._settings)
        except RunError:
            # A refusal leaves the run as it was on the other engines, so here the stopped run goes on.
            if held.status == "running":
                following = await continue_run(handle, held, **self._settings)
                (self.folder / "workflow").write_text(following.id)
                await persistently(status_of, following)
            raise
        (self.folder / "workflow").write_text(following.id)
        self.plan = run.plan

    def _update(self, update, *arguments):
        return self._work(lambda client: self._handle(client).execute_update(update, args=arguments))

    def _worker(self, client, activities):
        # With no cache, no workflow task is held for a worker that has been killed.
        return Worker(
            client,
            task_queue=self._queue,
            workflows=[PlanWorkflow],
            activities=activities,
            max_cached_workflows=0 if self.is_mortal or not activities else 10,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
            # This turns off the deadlock detector, which a busy machine would trip.
            debug_mode=True,
        )

    def _look(self, ask):
        """A query needs a worker, but this one takes no step."""

        async def look():
            client = await Client.connect(self.address)
            async with self._worker(client, []), asyncio.timeout(PATIENCE):
                return await persistently(ask, self._handle(client))

        try:
            return asyncio.run(look())
        except RPCError as error:
            if not is_absent(error):
                raise
            raise RunError("there is no run yet") from None

    def _work(self, action):
        async def work():
            client = await Client.connect(self.address)
            async with self._worker(client, [step_activity(self.handler, ledger=ledger)]), asyncio.timeout(PATIENCE):
                await action(client)
                if "run" in (told := await at_rest(handle := self._handle(client))) or "omitted" in told:
                    return told
                saved = await persistently(current_run, handle)
                return told | {"artifacts": self.plan.resume(saved).artifacts, "run": saved}

        with refusing(), self.ledger() or nullcontext() as ledger:
            return asyncio.run(work())

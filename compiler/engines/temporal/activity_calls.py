"""The workflow's side of each job of the activity."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import timedelta
from typing import Any, ClassVar, Final

import attrs
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, TimeoutError

from plan_compiler.base.json_values import Json
from plan_compiler.engines.action import Action
from plan_compiler.engines.policy import DEFAULT_TRIES, LONGEST_SECONDS, Policy
from plan_compiler.engines.temporal.payloads import (
    ACTIVITY,
    TOO_LARGE,
    json_pieces,
    pack_step,
    quoted_size,
    require_fit,
    unpack_page,
)
from plan_compiler.engines.temporal.plan_request import PlanRequest, carried_by
from plan_compiler.engines.tries import TryResult
from plan_compiler.old_formats.histories_payloads import outcome_of_today
from plan_compiler.runtime.events import TryEnding, converter
from plan_compiler.runtime.saved_runs import RUN_VERSION
from plan_compiler.runtime.step import Step

# A workflow task may compute for 2 seconds and send 4 MB. Work is weighed in bytes, and a task does this much.
_BYTES_PER_TASK: Final = 3_000_000
# Encoding a piece takes about as long as this many more bytes would.
_BYTES_PER_PIECE: Final = 200
# The server gives a job that calls no handler to this many workers, or with 0 to any number.
_SOME_WORKERS: Final = 10
_ANY_WORKERS: Final = 0


class ActivityCalls:
    """Send an execution's jobs, and spread its own work over as many workflow tasks as that needs."""

    _FORMAT: ClassVar[dict[str, Json]] = {"run_version": RUN_VERSION}

    def __init__(self, request: PlanRequest) -> None:
        self._request = request
        #: The limit on a payload, or None if the workers have external storage.
        self.limit: int | None = request.max_payload_bytes
        self._sending = asyncio.Lock()
        self._task = self._weight = 0

    async def learn_limit(self) -> None:
        self.limit = json.loads(await self._call({"limit": self.limit}, "(start)", _SOME_WORKERS))

    async def start_run(self) -> bytes:
        """Return the text of the run that the request starts, once a worker has checked its inputs."""
        request, saved = self._request, carried_by(self._request).get("saved")
        job = {"lock": request.lock, "inputs": request.inputs, "saved": saved, "wants_record": True} | self._FORMAT
        limit, _, page = (await self._call(job | {"limit": self.limit}, "(start)", _SOME_WORKERS)).partition("\n")
        self.limit = json.loads(limit)
        return unpack_page(page)

    async def fetch_run(self, source: list[str]) -> bytes:
        """Return the text of an earlier execution's run."""
        text, reply = b"", {"is_last": False, "page": ""}
        while not reply["is_last"]:
            reply = json.loads(await self._call({"source": source, "start": len(text)}, "(fetch)", _ANY_WORKERS))
            text += unpack_page(str(reply["page"]))
        return text

    async def enter_past(self, batch: str, policies: Mapping[str, Policy], *, is_new: bool) -> None:
        """Have a worker enter the run's actions in its ledger, or raise `ApplicationError` if it has none."""
        settings = {kind: asdict(policy) for kind, policy in policies.items()}
        job = {"batch": batch, "lock": self._request.lock, "policies": settings, "is_new": is_new}
        await self._call(job, "(ledger)", _SOME_WORKERS)

    async def try_step(self, step: Step, policy: Policy, action: Action | None) -> TryResult:
        """Make one try, which the server never repeats. The worker first claims `action` in its ledger."""
        confirms, seconds = self._confirms(step, policy), policy.seconds or self._request.step_seconds
        job = self._pack(step) | {"seconds": seconds, "limit": self.limit, "confirms": confirms}
        job |= {"action": converter.unstructure(action)} if action else {}
        try:
            text = await self._encode(job, f"step {step.id}, with its inputs,")
        except ApplicationError as error:
            return {"ending": TryEnding.DECLINED, "failure": error.message, "cost": 0}
        try:
            return outcome_of_today(json.loads(await execute(self._request, text, step.id, 1, waits=True)))
        except ActivityError as error:
            return self._outcome_of(error, confirms)

    async def check_answer(self, step: Step, answer: Json) -> Json:
        """Return a person's answer as an artifact, or raise `ApplicationError`."""
        text = await self._encode(self._pack(attrs.evolve(step, inputs={})) | {"answer": answer}, "the answer")
        return json.loads(await self._call(text, f"{step.id} (answer)", _SOME_WORKERS))["artifact"]

    async def pace(self, weight: int) -> None:
        """Wait for a workflow task that has room for this much work."""
        if self._task == workflow.info().get_current_history_length() and self._weight + weight > _BYTES_PER_TASK:
            await self.end_task()
        if (task := workflow.info().get_current_history_length()) != self._task:
            self._task, self._weight = task, 0
        self._weight += weight

    async def end_task(self) -> None:
        """Wait for a later workflow task, by an empty job. A timer would do too, but the shortest takes a second."""
        await self._call({"limit": self._request.max_payload_bytes}, "(yield)", _ANY_WORKERS)

    async def join(self, pieces: Iterable[str]) -> str:
        """Join pieces that are made as they are asked for, pacing the work."""
        made = []
        for piece in pieces:
            made.append(piece)
            await self.pace(len(piece) + _BYTES_PER_PIECE)
        return "".join(made)

    def _pack(self, step: Step) -> dict[str, Any]:
        return pack_step(step)

    def _confirms(self, step: Step, policy: Policy) -> bool:
        """Tell whether the worker must confirm that the try begins, which takes a call to the server.

        A task can be lost on its way to a worker that is shutting down. That must neither hold nor fail the step.
        """
        return step.is_action or step.attempt >= (policy.tries or DEFAULT_TRIES)

    def _outcome_of(self, error: ActivityError, confirms: bool) -> TryResult:
        """Say how a try ended that gave no outcome. Its handler may have been called, unless it is known not to be."""
        cause = error.cause
        is_unconfirmed = isinstance(cause, TimeoutError) and confirms and not cause.last_heartbeat_details
        if is_unconfirmed or (isinstance(cause, CancelledError) and not error.started_event_id):
            return {"ending": TryEnding.SKIPPED, "cost": 0}
        sort = cause.type if isinstance(cause, ApplicationError) else None
        if isinstance(cause, CancelledError) or sort == "WorkerShutdown":
            return {"ending": TryEnding.STOPPED}
        if sort == TOO_LARGE:
            return {"ending": TryEnding.FAILED, "failure": f"no result came from a worker: {cause}"}
        # The worker has died, or the fault lies with it, its codec or its storage.
        workflow.logger.warning("a try was lost: %s", cause)
        return {"ending": TryEnding.LOST}

    async def _encode(self, job: Mapping[str, Any], subject: str) -> str:
        # Jobs take turns, so that only one of them at a time waits for the next task.
        async with self._sending:
            text = await self.join(json_pieces(job, 3))
            require_fit(subject, size := quoted_size(text), self.limit)
            await self.pace(size)
        return text

    async def _call(self, job: object, summary: str, workers: int) -> str:
        try:
            return await execute(self._request, job, summary, workers)
        except ActivityError as error:
            raise refusal_of(error) from None


async def execute(request: PlanRequest, job: object, summary: str, workers: int, *, waits: bool = False) -> str:
    """Return the result of a job that the server may give to this many workers, or raise `ActivityError`.

    With `waits`, cancelling this waits until the job has ended, and still returns its result if it has one.
    """
    ways = workflow.ActivityCancellationType
    text: str = await workflow.execute_activity(
        ACTIVITY,
        job,
        summary=summary[-200:],
        # The worker keeps the time limit, since the server would go on while the handler was still at work.
        start_to_close_timeout=timedelta(seconds=LONGEST_SECONDS),
        heartbeat_timeout=timedelta(seconds=request.heartbeat_seconds),
        retry_policy=RetryPolicy(
            maximum_attempts=workers, maximum_interval=timedelta(seconds=10), non_retryable_error_types=[TOO_LARGE]
        ),
        cancellation_type=ways.WAIT_CANCELLATION_COMPLETED if waits else ways.TRY_CANCEL,
    )
    return text


def refusal_of(error: ActivityError) -> BaseException:
    """Return what to raise for a job that gave no result."""
    if isinstance(cause := error.cause, CancelledError):
        return asyncio.CancelledError()
    if isinstance(cause, ApplicationError) and cause.non_retryable:
        return cause
    return ApplicationError(f"no result came from a worker: {cause}", non_retryable=True)

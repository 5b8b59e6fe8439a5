"""The workflow's side of each job of the activity."""

import json
from datetime import timedelta
from typing import Any

import attrs
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from plan_compiler.base.json_values import Json
from plan_compiler.engines.outcomes import TryResult
from plan_compiler.engines.policy import LONGEST_SECONDS, Policy
from plan_compiler.engines.temporal.ledger import Pacer
from plan_compiler.engines.temporal.plan_request import PlanRequest
from plan_compiler.engines.temporal.wire import ACTIVITY, TOO_LARGE, misfit, pack_step, pieces, quoted_size
from plan_compiler.runtime.run import Step


class Dispatcher:
    def __init__(self, request: PlanRequest) -> None:
        self._request, self.pacer = request, Pacer()
        #: On a payload, or None if the workers have external storage.
        self.limit: int | None = request.max_payload_bytes

    async def open(self, carried: dict[str, Any]) -> str:
        """The packed run to go on from. A worker is asked for whatever was not carried."""
        if "limit" in carried:
            self.limit = carried["limit"]
            return str(carried["run"])
        request = self._request
        given = {} if "run" in carried else {"lock": request.lock, "inputs": request.inputs, "saved": request.saved}
        limit, _, run = (await self._send({"limit": self.limit, **given}, "(start)")).partition("\n")
        self.limit = json.loads(limit)
        return run or str(carried["run"])

    async def try_step(self, step: Step, policy: Policy) -> TryResult:
        job = pack_step(step) | {"seconds": policy.seconds or self._request.step_seconds, "limit": self.limit}
        try:
            return await self._outcome(job, f"step {step.id}, with its inputs,", step.id)
        except ApplicationError as error:
            return {"failure": error.message}

    async def check_answer(self, step: Step, answer: Json) -> TryResult:
        """Or `ApplicationError`."""
        job = pack_step(attrs.evolve(step, inputs={})) | {"answer": answer}
        return await self._outcome(job, "the answer", f"{step.id} (answer)")

    def require_fit(self, subject: str, size: int) -> None:
        if problem := misfit(subject, size, self.limit):
            raise ApplicationError(problem, type=TOO_LARGE, non_retryable=True)

    async def _outcome(self, job: dict[str, Any], subject: str, summary: str) -> TryResult:
        text = await self.pacer.join(pieces(job, 2))
        self.require_fit(subject, size := quoted_size(text))
        await self.pacer.spend(size)
        outcome: TryResult = json.loads(await self._send(text, summary))
        return outcome

    async def _send(self, job: object, summary: str) -> str:
        try:
            text: str = await workflow.execute_activity(
                ACTIVITY,
                job,
                summary=summary[-200:],
                # The worker keeps the time limit: the server would go on while the handler was still at work.
                start_to_close_timeout=timedelta(seconds=LONGEST_SECONDS),
                heartbeat_timeout=timedelta(seconds=self._request.heartbeat_seconds),
                retry_policy=RetryPolicy(maximum_attempts=self._request.tries, non_retryable_error_types=[TOO_LARGE]),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except ActivityError as error:
            if isinstance(cause := error.cause, CancelledError):
                raise
            if isinstance(cause, ApplicationError) and cause.non_retryable:
                raise cause from None
            raise ApplicationError(f"no result came from a worker: {cause}", non_retryable=True) from None
        return text

"""Replays a workflow that the first release started, one step at a time, up to where its history ends."""

import json
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

from plan_compiler.base.errors import InvalidArtifact
from plan_compiler.engines.outcomes import TryResult
from plan_compiler.engines.schedule import record_checked
from plan_compiler.engines.temporal.plan_request import PlanRequest
from plan_compiler.engines.temporal.wire import ACTIVITY, pack_run, pack_step
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run, Step

_PATCH: Final = "steps-at-once"


def is_of_first_release() -> bool:
    return not workflow.patched(_PATCH)


def as_started(plan: CompiledPlan, request: PlanRequest) -> Run:
    return Run(plan, request.inputs, is_stored=True) if request.saved is None else plan.resume(request.saved)


async def catch_up(run: Run, request: PlanRequest) -> None:
    has_stepped = False
    while run.ready and not workflow.patched(f"{_PATCH} from {(step := run.ready[0]).id}"):
        if has_stepped and workflow.info().is_continue_as_new_suggested():
            workflow.continue_as_new(replace(request, saved=run.to_dict()))
        outcome, has_stepped = await _outcome(step, request), True
        if "question" in outcome:  # from a worker of today; the step is asked again
            return
        try:
            record_checked(run, step.id, outcome)
        except InvalidArtifact as error:
            run.fail(step.id, str(error))


def handed_over(run: Run) -> dict[str, Any]:
    """A result that is in the history did fit. Any other may not, so a worker is asked for the limit."""
    has_returned = not run.ready and not workflow.patched(f"{_PATCH} for the result")
    return {"run": pack_run(run), "limit": None} if has_returned else {"run": pack_run(run)}


async def _outcome(step: Step, request: PlanRequest) -> TryResult:
    try:
        text = await workflow.execute_activity(
            ACTIVITY,
            json.dumps(pack_step(step)),
            activity_id=step.id,
            start_to_close_timeout=timedelta(seconds=request.step_seconds),
            heartbeat_timeout=timedelta(seconds=request.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=request.tries),
        )
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        return {"failure": str(error.cause)}
    outcome: TryResult = json.loads(text)
    return outcome

"""One Temporal workflow that runs any lock, with each step as an activity."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Final

import attrs
import cattrs
from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from plan_compiler.base.errors import InvalidArtifact, LockError, RunError
from plan_compiler.engines.outcomes import Handler, Outcome, attempting, call, progress, record
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.demands import deciding_fields
from plan_compiler.registry.problems import Refused
from plan_compiler.runtime.lock import Lock
from plan_compiler.runtime.lock_format import kind_with_registry
from plan_compiler.runtime.run import Run, Step

_ACTIVITY: Final = "plan_compiler.step"
_BEATS_PER_TIMEOUT: Final = 3

# Stored histories hold steps in this form, so a field that is added to one needs a default.
_WIRE: Final = cattrs.Converter(use_alias=True)
_WIRE.register_unstructure_hook(Kind, lambda kind: {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted})
_WIRE.register_structure_hook(Kind, lambda data, _: Kind(**data))
_pack: Final = _WIRE.get_unstructure_hook(Step)


@dataclass(frozen=True)
class PlanRequest:
    #: `Lock.to_json()`. As text, because Temporal sorts the keys of a mapping and a schema's order matters.
    lock: str
    inputs: dict[str, Any] = field(default_factory=dict)
    #: How long one try of a step may take.
    step_seconds: float = 3600
    #: How long a silent worker is waited for before its step goes to another.
    heartbeat_seconds: float = 30
    #: Tries of a step whose worker was lost or ran out of time. A handler that raises is not tried again.
    tries: int = 3
    #: `Run.to_dict()`, to go on from.
    saved: dict[str, Any] | None = None


# The stepper is deterministic and does no I/O, so the sandbox would only reload it for each run.
@workflow.defn(name="plan_compiler.run", sandboxed=False)
class PlanWorkflow:
    @workflow.run
    async def run(self, request: PlanRequest) -> dict[str, Any]:
        """Returns `status`, `reason`, `artifacts` and `run`, for a run that ends `failed` too."""
        try:
            plan = Lock.from_json(request.lock).plan
            run = plan.start(request.inputs) if request.saved is None else plan.resume(request.saved)
        except (InvalidArtifact, LockError, RunError) as error:
            # Temporal would retry any other exception for ever.
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
        while run.ready:
            await _do_step(run, request)
            if run.ready and workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(replace(request, saved=run.to_dict()))
        return dict(progress(run))


def step_activity(handler: Handler, *, registry: Registry | None = None) -> Callable[[str], Awaitable[str]]:
    """The activity to register on a worker beside `PlanWorkflow`. `registry` is as for `Lock.read`."""

    @activity.defn(name=_ACTIVITY)
    async def do_step(packed: str) -> str:
        step = _WIRE.structure(json.loads(packed), Step)
        beating = asyncio.create_task(_beat())
        try:
            with attempting(step) as outcome:
                step = step if registry is None else _with_registry(step, registry)
                outcome.update(_admitted(step, await call(handler, step)))
        finally:
            beating.cancel()
        return json.dumps(outcome)

    return do_step


def _with_registry(step: Step, registry: Registry) -> Step:
    kind = kind_with_registry(step.stage.kind, step.kind, registry)
    stated = tuple(sorted({*step.demands.stated, *deciding_fields(step.stage.kind, kind, ())}))
    return attrs.evolve(step, kind=kind, demands=attrs.evolve(step.demands, stated=stated))


def _admitted(step: Step, artifact: object) -> Outcome:
    """Here, because a class's validators need not be deterministic, as the workflow must be."""
    try:
        return {"artifact": admit_fresh(step.kind.schema, artifact, step.demands)}
    except Refused as refused:
        return {"failure": str(InvalidArtifact(step.stage.produces, step.stage.kind, refused.args))}


async def _do_step(run: Run, request: PlanRequest) -> None:
    step = run.ready[0]
    outcome: Outcome
    try:
        answer = await workflow.execute_activity(
            _ACTIVITY,
            json.dumps(_pack(step)),
            activity_id=step.id,
            start_to_close_timeout=timedelta(seconds=request.step_seconds),
            heartbeat_timeout=timedelta(seconds=request.heartbeat_seconds),
            retry_policy=RetryPolicy(maximum_attempts=request.tries),
        )
        outcome = json.loads(answer)
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            raise
        outcome = {"failure": str(error.cause)}
    record(run, step.id, outcome)


async def _beat() -> None:
    while timeout := activity.info().heartbeat_timeout:
        activity.heartbeat()
        await asyncio.sleep(timeout.total_seconds() / _BEATS_PER_TIMEOUT)

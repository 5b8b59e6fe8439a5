"""All that need not be deterministic: handlers, and the checks of what is given now.

A worker registers one activity, so its argument says which job is meant.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final
from weakref import WeakValueDictionary

import attrs
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from plan_compiler.base.errors import LockError
from plan_compiler.engines.outcomes import Handler, TryResult
from plan_compiler.engines.temporal.wire import ACTIVITY, TOO_LARGE, misfit, pack_run, quoted_size, unpack_step
from plan_compiler.engines.tries import atry_step
from plan_compiler.registry import Registry
from plan_compiler.registry.demands import deciding_fields
from plan_compiler.runtime.lock import Lock
from plan_compiler.runtime.lock_format import kind_with_registry
from plan_compiler.runtime.run import Step, admit_answer

_BEATS_PER_TIMEOUT: Final = 3
_LONGEST_FAILURE: Final = 50_000


def step_activity(handler: Handler, *, registry: Registry | None = None) -> Callable[[Any], Awaitable[str]]:
    """The activity to register on a worker beside `PlanWorkflow`. `registry` is as for `Lock.read`."""
    turns: WeakValueDictionary[tuple[str | None, str], asyncio.Lock] = WeakValueDictionary()

    async def do(job: Any) -> str:
        if isinstance(job, Mapping):
            return await asyncio.to_thread(_open, job, _limit(job["limit"]), registry)
        data = json.loads(job)
        step = unpack_step(data)
        if "answer" in data:
            with _refusing():
                return json.dumps({"artifact": admit_answer(_with_registry(step, registry), data["answer"])})
        try:
            step = _with_registry(step, registry)
        except LockError as error:
            return json.dumps({"failure": f"LockError: {error}"})
        # A worker that was taken for lost may get a step again while it is still at work on it.
        async with turns.setdefault((activity.info().workflow_id, step.id), asyncio.Lock()):
            return _fitted(await atry_step(handler, step, data.get("seconds")), data.get("limit"))

    @activity.defn(name=ACTIVITY)
    async def do_job(job: Any) -> str:
        beating = asyncio.create_task(_beat())
        try:
            return await do(job)
        finally:
            beating.cancel()

    return do_job


def _limit(on_server: int) -> int | None:
    storage = activity.client().data_converter.external_storage
    return None if storage and storage.payload_size_threshold < on_server else on_server


def _open(job: Mapping[str, Any], limit: int | None, registry: Registry | None) -> str:
    """A line with the limit on a payload and then, if the job has a lock, the run."""
    if "lock" not in job:
        return json.dumps(limit)
    with _refusing():
        plan = Lock.from_json(job["lock"], registry=registry).plan
        run = pack_run(plan.start(job["inputs"]) if job["saved"] is None else plan.resume(job["saved"]))
    if problem := misfit("the run", quoted_size(run), limit):
        raise ApplicationError(problem, type=TOO_LARGE, non_retryable=True)
    return f"{json.dumps(limit)}\n{run}"


@contextmanager
def _refusing() -> Iterator[None]:
    """A class's validators may raise anything."""
    try:
        yield
    except Exception as error:
        raise ApplicationError(
            str(error), type=type(error).__name__, non_retryable=True, category=ApplicationErrorCategory.BENIGN
        ) from None


def _with_registry(step: Step, registry: Registry | None) -> Step:
    if registry is None:
        return step
    kind = kind_with_registry(step.stage.kind, step.kind, registry)
    stated = tuple(sorted({*step.demands.stated, *deciding_fields(step.stage.kind, kind, ())}))
    return attrs.evolve(step, kind=kind, demands=attrs.evolve(step.demands, stated=stated))


def _fitted(outcome: TryResult, limit: int | None) -> str:
    """Temporal would take a result that it cannot send for a lost one, and run the handler again."""
    if "failure" in outcome:
        outcome["failure"] = outcome["failure"][:_LONGEST_FAILURE]
    text = json.dumps(outcome)
    problem = misfit(f"its {next(iter(outcome))}", quoted_size(text), limit)
    return json.dumps({"failure": problem}) if problem else text


async def _beat() -> None:
    """The server counts the start as a beat, so a quick job sends none."""
    while timeout := activity.info().heartbeat_timeout:
        await asyncio.sleep(timeout.total_seconds() / _BEATS_PER_TIMEOUT)
        activity.heartbeat()

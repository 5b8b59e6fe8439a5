"""The activity does all that need not be deterministic: it calls handlers, checks what is given now, and reads pages.

A worker registers only this one activity, so its argument says which job is meant. A try or an answer is a string of
JSON, and every other job is a mapping. Jobs of earlier releases may still be on a task queue, and are done as before.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final
from weakref import WeakValueDictionary

import attrs
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from plan_compiler.base.errors import LockError
from plan_compiler.engines.temporal.old_histories import old_text
from plan_compiler.engines.temporal.payloads import (
    ACTIVITY,
    PAGE_QUERY,
    compressed,
    pack_run,
    quoted_size,
    require_fit,
    unpack_step,
)
from plan_compiler.engines.tries import Handler, TryResult, atry_until_cancelled
from plan_compiler.registry import Registry
from plan_compiler.registry.class_validators import require_class
from plan_compiler.registry.demands import deciding_fields
from plan_compiler.runtime.compiled import Lock
from plan_compiler.runtime.lock_format import kind_with_registry
from plan_compiler.runtime.step import Step, admit_answer

_BEATS_PER_TIMEOUT: Final = 3
_LONGEST_FAILURE: Final = 50_000
# Every heartbeat has details, by which the workflow knows that a lost try had begun.
_BEGUN: Final = "begun"


def step_activity(handler: Handler, *, registry: Registry | None = None) -> Callable[[Any], Awaitable[str]]:
    """Return the activity to register on a worker beside `PlanWorkflow`. `registry` is as for `Lock.read`."""
    turns: WeakValueDictionary[tuple[str | None, str], asyncio.Lock] = WeakValueDictionary()

    async def do_step_job(job: Mapping[str, Any]) -> TryResult:
        step = unpack_step(job)
        if "answer" in job:
            with _refusing():
                return {"artifact": admit_answer(_with_registry(step, registry), job["answer"])}
        try:
            step = _with_registry(step, registry)
            require_class(step.stage.kind, step.kind.schema)
        except LockError as error:
            return {"failure": f"LockError: {error}", "cost": 0}
        # A worker that was taken for lost may get a step again while it is still at work on it.
        async with turns.setdefault((activity.info().workflow_id, step.id), asyncio.Lock()):
            if job.get("confirms") and not await _confirm_start():
                return {"is_stopped": True, "cost": 0}
            return await atry_until_cancelled(handler, step, job.get("seconds"))

    @activity.defn(name=ACTIVITY)
    async def do_job(job: Any) -> str:
        with _heartbeats():
            if isinstance(job, str):
                job = json.loads(job)
                return _text_that_fits(await do_step_job(job), job.get("limit"))
            if "source" in job:
                return await _fetch_page(job["source"], job["start"])
            return await asyncio.to_thread(_open, job, _payload_limit(job["limit"]), registry)

    return do_job


def _payload_limit(on_server: int | None) -> int | None:
    storage = activity.client().data_converter.external_storage
    return None if storage and storage.payload_size_threshold < (on_server or 0) else on_server


def _open(job: Mapping[str, Any], limit: int | None, registry: Registry | None) -> str:
    """Return a line with the limit on a payload and then, if the job has a lock, the run that it starts from."""
    if "lock" not in job:
        return json.dumps(limit)
    with _refusing():
        plan = Lock.from_json(job["lock"], registry=registry).plan
        run = plan.start(job["inputs"]) if job["saved"] is None else plan.resume(job["saved"])
    page = compressed(pack_run(run.saved)) if job.get("wants_record") else old_text(run.to_dict())
    require_fit("the run", quoted_size(page), limit)
    return f"{json.dumps(limit)}\n{page}"


async def _fetch_page(source: list[str], start: int) -> str:
    """Return a page of the run of an earlier execution, which is given by its workflow id and its run id."""
    workflow_id, run_id = source
    try:
        return json.dumps(
            await activity.client().get_workflow_handle(workflow_id, run_id=run_id).query(PAGE_QUERY, start)
        )
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        raise ApplicationError(
            f"the server no longer has execution {run_id}, which held the run", non_retryable=True
        ) from None


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn any error into a refusal that is not tried again, since a class's validators may raise anything."""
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


def _text_that_fits(outcome: TryResult, limit: int | None) -> str:
    """Return the outcome as text, or a failure in its place if it cannot be sent. That keeps what the try charged."""
    if "failure" in outcome:
        outcome["failure"] = outcome["failure"][:_LONGEST_FAILURE]
    try:
        require_fit(f"its {next(iter(outcome))}", quoted_size(text := json.dumps(outcome)), limit)
    except ApplicationError as error:
        return json.dumps({"failure": error.message, "cost": outcome.get("cost")})
    return text


@contextmanager
def _heartbeats() -> Iterator[None]:
    """Send heartbeats for as long as the job takes, and let a plain handler send its own from its thread."""
    # An async activity may beat only on its event loop, and the SDK has no public way to pass a beat on to that.
    context, loop = activity._Context.current(), asyncio.get_running_loop()
    beat_on_loop = context.heartbeat

    def beat(*details: object) -> None:
        assert beat_on_loop
        loop.call_soon_threadsafe(beat_on_loop, *(details or [_BEGUN]))

    context.heartbeat = beat
    beating = asyncio.create_task(_beat())
    try:
        yield
    finally:
        beating.cancel()


async def _confirm_start() -> bool:
    """Send a heartbeat, and tell whether the server took it. A handler may kill its process before an ordinary one."""
    info = activity.info()
    # A codec may choose its key by these, as it does for the worker's own heartbeats.
    context = ActivitySerializationContext(
        namespace=info.namespace,
        activity_id=info.activity_id,
        activity_type=info.activity_type,
        activity_task_queue=info.task_queue,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        is_local=False,
    )
    try:
        await (
            activity.client()
            .get_async_activity_handle(task_token=info.task_token)
            .with_context(context)
            .heartbeat(_BEGUN)
        )
    except (RPCError, AsyncActivityCancelledError):
        return False
    return True


async def _beat() -> None:
    # The server counts the start as a beat, so a quick job sends none.
    while timeout := activity.info().heartbeat_timeout:
        await asyncio.sleep(timeout.total_seconds() / _BEATS_PER_TIMEOUT)
        activity.heartbeat()

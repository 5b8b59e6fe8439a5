"""The activity does all that need not be deterministic: handlers, checks of what is given, the ledger, and pages.

A worker registers only this one activity, so its argument says which job is meant. A try or an answer is a string of
JSON, and every other job is a mapping. Jobs of earlier releases may still be on a task queue, and are done as before.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Final
from weakref import WeakValueDictionary

import attrs
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from plan_compiler.base.errors import LockError, RunError
from plan_compiler.base.words import quote
from plan_compiler.engines.action import Action
from plan_compiler.engines.actions import Actions
from plan_compiler.engines.claims import atry_action
from plan_compiler.engines.database import DatabaseError
from plan_compiler.engines.driver import require_a_ledger
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import Policies, Policy
from plan_compiler.engines.temporal.client import read_run
from plan_compiler.engines.temporal.heartbeats import confirm_start, heartbeats
from plan_compiler.engines.temporal.payloads import (
    ACTIVITY,
    PAGE_QUERY,
    compressed,
    pack_run,
    quoted_size,
    require_fit,
    unpack_step,
)
from plan_compiler.engines.temporal.plan_request import plan_in, run_name
from plan_compiler.engines.tries import Handler, TryResult, atry_until_cancelled
from plan_compiler.old_formats.histories_payloads import old_outcome, old_page
from plan_compiler.registry import Registry
from plan_compiler.registry.class_validators import require_class
from plan_compiler.registry.demands import deciding_fields
from plan_compiler.runtime.compiled import Lock
from plan_compiler.runtime.events import TryEnding, converter
from plan_compiler.runtime.keys import value_hash
from plan_compiler.runtime.lock_format import kind_with_registry
from plan_compiler.runtime.run import state_of
from plan_compiler.runtime.saved_runs import RUN_VERSION
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import Step, admit_answer

_LONGEST_FAILURE: Final = 50_000
_SKIPPED: Final[TryResult] = {"ending": TryEnding.SKIPPED, "cost": 0}


def step_activity(
    handler: Handler, *, registry: Registry | None = None, ledger: Ledger | None = None
) -> Callable[[Any], Awaitable[str]]:
    """Return the activity to register on a worker beside `PlanWorkflow`. `registry` is as for `Lock.read`.

    A plan with `once` or a daily limit needs `ledger`, which must be the same for all the workers of the task queue.
    """
    if not isinstance(ledger, Ledger | None):
        raise TypeError(f"`ledger` must be a `Ledger`, such as Ledger('ledger.db'), not a {type(ledger).__name__}")
    steps = _StepJobs(handler, registry, ledger)

    @activity.defn(name=ACTIVITY)
    async def do_job(job: Any) -> str:
        with heartbeats():
            if isinstance(job, str):
                return await steps.do(json.loads(job))
            if "source" in job:
                return await _fetch_page(job["source"], job["start"])
            if "batch" in job:
                return await _enter_past(job, ledger)
            return await asyncio.to_thread(_open, job, _payload_limit(job["limit"]), registry)

    return do_job


class _StepJobs:
    """A worker's tries, and its checks of answers."""

    def __init__(self, handler: Handler, registry: Registry | None, ledger: Ledger | None) -> None:
        self._handler, self._registry, self._ledger = handler, registry, ledger
        self._turns: WeakValueDictionary[tuple[str | None, str], asyncio.Lock] = WeakValueDictionary()

    async def do(self, job: Mapping[str, Any]) -> str:
        step = unpack_step(job)
        if "answer" in job:
            with _refusing():
                outcome: TryResult = {"artifact": admit_answer(_with_registry(step, self._registry), job["answer"])}
        elif "key" in job:
            outcome = await self._try(step, job)
        else:
            # An earlier release sent no key, and a service would take all the steps with an empty one for the same.
            key = value_hash([activity.info().workflow_id, step.id])
            outcome = old_outcome(await self._try(attrs.evolve(step, key=key), job))
        return _text_that_fits(outcome, job.get("limit"))

    async def _try(self, step: Step, job: Mapping[str, Any]) -> TryResult:
        async def make(step: Step) -> TryResult:
            if job.get("confirms") and not await confirm_start():
                return _SKIPPED
            return await atry_until_cancelled(self._handler, step, job.get("seconds"))

        try:
            step = _with_registry(step, self._registry)
            require_class(step.stage.kind, step.kind.schema)
        except LockError as error:
            return {"ending": TryEnding.DECLINED, "failure": f"LockError: {error}", "cost": 0}
        # A worker that was taken for lost may get a step again while it is still at work on it.
        async with self._turns.setdefault((activity.info().workflow_id, step.id), asyncio.Lock()):
            if "action" not in job:
                return await make(step)
            if self._ledger:
                return await atry_action(self._ledger, converter.structure(job["action"], Action), step, make)
        # The next try may go to a worker that has one.
        reason = f"nothing was done: the kind {quote(step.stage.kind)} needs a ledger, and this worker has no `ledger=`"
        return {"ending": TryEnding.DECLINED, "failure": reason, "cost": 0, "retry_after": 0}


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
    saved = state_of(run).saved
    page = compressed(pack_run(saved)) if job.get("run_version") == RUN_VERSION else old_page(saved, job)
    require_fit("the run", quoted_size(page), limit)
    return f"{json.dumps(limit)}\n{page}"


async def _enter_past(job: Mapping[str, Any], ledger: Ledger | None) -> str:
    """Enter the earlier actions of the workflow's run in the ledger. They may be too many for a job, so it is read."""
    with _refusing(RunError):
        plan = await asyncio.to_thread(plan_in, job["lock"])
        require_a_ledger(plan, ledger)
    assert ledger
    if job["is_new"]:
        # This only saves reading the run later. If the ledger cannot be reached, each action finds that out itself.
        with suppress(DatabaseError):
            await asyncio.to_thread(ledger.enter, job["batch"], ())
        return ""
    workflow_id = activity.info().workflow_id or ""
    saved = await read_run(activity.client().get_workflow_handle(workflow_id, run_id=activity.info().workflow_run_id))

    def enter() -> None:
        policies = Policies(plan, policies={kind: Policy(**keys) for kind, keys in job["policies"].items()})
        actions = Actions(RunState(plan, saved), policies, None, run_name(workflow_id))
        ledger.enter(job["batch"], list(actions.past(time.time())))

    await asyncio.to_thread(enter)
    return ""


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
def _refusing(expected: type[Exception] = Exception) -> Iterator[None]:
    """Turn an error into a refusal that is not tried again. A class's validators may raise anything."""
    try:
        yield
    except expected as error:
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
    part = next((key for key in ("artifact", "question") if key in outcome), "outcome")
    try:
        require_fit(f"its {part}", quoted_size(text := json.dumps(outcome)), limit)
    except ApplicationError as error:
        ending = TryEnding.DECLINED if "ruling" in outcome else TryEnding.FAILED
        return json.dumps({"ending": ending, "failure": error.message, "cost": outcome.get("cost")})
    return text

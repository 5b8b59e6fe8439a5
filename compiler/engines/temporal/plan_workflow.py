"""The workflow: it starts steps, pauses between their tries, takes answers, and keeps its history short."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, Final, TypedDict, cast

import attrs
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import quote
from plan_compiler.engines.schedule import Schedule, Status, next_try, status_of
from plan_compiler.engines.temporal import first_release
from plan_compiler.engines.temporal.activity_calls import Dispatcher
from plan_compiler.engines.temporal.ledger import Ledger
from plan_compiler.engines.temporal.plan_request import PlanRequest
from plan_compiler.engines.temporal.wire import misfit, pack_run, unpack_run
from plan_compiler.runtime.lock import Lock
from plan_compiler.runtime.run import Run, Step

_PAGE_LENGTH: Final = 500_000
# The most that the server allows. A worker that takes over has one task in which to fetch and replay the whole run.
_LONG_TASK: Final = timedelta(seconds=120)
_LARGE_RUN_BYTES: Final = 4_000_000


class _Pause(TypedDict):
    """A step between two tries."""

    until: float
    attempt: int
    feedback: str | None


# The stepper is deterministic and does no I/O, so the sandbox would only reload it for each run.
# A request that cannot be decoded raises one of these two, and Temporal would otherwise try it for ever.
@workflow.defn(name="plan_compiler.run", sandboxed=False, failure_exception_types=[TypeError, ValueError])
class PlanWorkflow:
    _ledger: Ledger
    _schedule: Schedule

    @workflow.init
    def __init__(self, request: PlanRequest) -> None:
        self._request, self._carried, self._jobs = request, request.carried or {}, Dispatcher(request)
        self._pauses: dict[str, _Pause] = self._carried.get("pauses", {})
        self._tasks: list[asyncio.Task[None]] = []
        self._early_run: Run | None = None
        self._is_open = self._is_stopping = self._is_closing = False
        # How many tries and answers this execution has had.
        self._events = 0
        self._history_when_full: tuple[int, int] | None = None

    @workflow.run
    async def run(self, request: PlanRequest) -> dict[str, Any]:
        """Returns `status`, `reason`, `artifacts` and `run`, for a run that ends `failed` too."""
        try:
            await self._open(request)
        except ValueError as error:
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None
        try:
            await self._drive()
        except asyncio.CancelledError:
            self._is_closing = True
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            raise
        self._is_closing = True
        if not self._is_over():
            self._continue_as_new()
        return cast(dict[str, Any], await self._result())

    @workflow.query
    def status(self) -> Status:
        if self._is_open:
            return self._schedule.status()
        if run := self._early_run:
            return status_of(run, [step.id for step in run.ready], {})
        starting: Status = {"status": "running", "reason": None, "running": [], "waiting": {}, "finished": []}
        return cast(Status, self._carried.get("status", starting))

    @workflow.update
    async def answer(self, step_id: str, artifact: Any) -> None:
        """Give a waiting step its artifact. If the update fails, its cause says why and the step still waits."""
        await workflow.wait_condition(lambda: self._is_open)
        try:
            self._require_waiting(step_id)
            outcome = await self._jobs.check_answer(self._ledger.step(step_id), artifact)
            # Another answer may have come first.
            self._require_waiting(step_id)
            self._schedule.settle(step_id, outcome)
        finally:
            self._events += 1

    @workflow.signal
    def stop(self) -> None:
        """Start no more steps, and return the run as it is once none is under way."""
        self._is_stopping = True

    @workflow.query(name="plan_compiler.page")
    def _page(self, start: int) -> str:
        if self._is_open:
            # It is asked only of a closed workflow, so these were cut off.
            self._ledger.note_started(self._schedule.running)
            text = self._ledger.packed()
        elif run := self._early_run:
            run.note_started(step.id for step in run.ready[:1])
            text = pack_run(run)
        else:
            text = self._carried.get("run", "")
        return text[start : start + _PAGE_LENGTH]

    async def _open(self, request: PlanRequest) -> None:
        is_early = first_release.is_of_first_release()
        plan = Lock.from_json(request.lock).plan
        if is_early:
            self._early_run = first_release.as_started(plan, request)
            await first_release.catch_up(self._early_run, request)
            self._carried = first_release.handed_over(self._early_run)
            # That release took 0 for "no limit".
            request = replace(request, tries=request.tries or 3, heartbeat_seconds=request.heartbeat_seconds or 30)
            self._request, self._jobs = request, Dispatcher(request)
        request.check()
        policies = request.policies_for(plan)
        text = await self._jobs.open(self._carried)
        self._ledger = await Ledger.restore(plan, text, self._jobs.pacer)
        self._schedule = Schedule(self._ledger, policies, self._carried.get("status", {}).get("waiting"))
        self._is_open, self._early_run, self._carried = True, None, {}

    async def _drive(self) -> None:
        """Until nothing is under way, and the run is over or the history is full."""
        while True:
            if self._history_when_full is None and self._is_full():
                self._history_when_full = _history()
            if not (self._is_over() or self._must_move_on()):
                self._tasks += [asyncio.create_task(self._do(step)) for step in self._schedule.take()]
            elif not self._tasks and workflow.all_handlers_finished():
                return
            await self._next_event()
            for task in self._tasks:
                if task.done():
                    task.result()
            self._tasks = [task for task in self._tasks if not task.done()]

    async def _next_event(self) -> None:
        def state() -> tuple[object, ...]:
            return self._events, self._is_stopping, workflow.all_handlers_finished()

        before = state()
        await workflow.wait_condition(lambda: state() != before or any(task.done() for task in self._tasks))

    async def _do(self, step: Step) -> None:
        policy, failure = self._schedule.policies.of(step.stage.kind), None
        while True:
            if pause := self._pauses.get(step.id):
                if not await self._sit_out(pause):
                    if late := self._schedule.cut_short(step.id, failure):
                        self._schedule.settle(step.id, late)
                    self._schedule.release(step.id)
                    return
                step = attrs.evolve(step, attempt=pause["attempt"], feedback=pause["feedback"])
                del self._pauses[step.id]
            outcome = await self._jobs.try_step(step, policy)
            self._events += 1
            if not (again := next_try(policy, step, outcome)):
                self._schedule.settle(step.id, outcome)
                return
            until, failure = workflow.time() + again.pause, outcome["failure"]
            self._pauses[step.id] = _Pause(until=until, attempt=again.attempt, feedback=again.feedback)

    async def _sit_out(self, pause: _Pause) -> bool:
        """Whether the next try is for this execution to make."""

        def is_off() -> bool:
            return self._schedule.has_ended or self._is_closing or self._is_overdue()

        if (seconds := pause["until"] - workflow.time()) > 0 and not is_off():
            with suppress(TimeoutError):
                await workflow.wait_condition(is_off, timeout=seconds)
        return not is_off()

    def _require_waiting(self, step_id: str) -> None:
        try:
            self._schedule.require_waiting(step_id)
            if self._is_closing:
                raise RunError(f"step {quote(step_id)} takes no answer: the workflow has been stopped")
        except RunError as error:
            raise ApplicationError(str(error), type=RunError.__name__, non_retryable=True) from None

    def _is_over(self) -> bool:
        """A log only grows, so once it cannot be returned no more is spent on the run."""
        return self._schedule.has_ended or self._is_stopping or bool(misfit("", self._ledger.size, self._jobs.limit))

    def _is_full(self) -> bool:
        """A large run leaves its first execution early, since only a new one can have longer tasks."""
        is_first = "status" not in (self._request.carried or {})
        return workflow.info().is_continue_as_new_suggested() or (is_first and self._ledger.size > _LARGE_RUN_BYTES)

    def _must_move_on(self) -> bool:
        return self._is_overdue() or (self._history_when_full is not None and not self._tasks and self._events > 0)

    def _is_overdue(self) -> bool:
        """Moving on holds up new steps until none is under way, so it is put off until the history has doubled."""
        if not (self._history_when_full and self._events) or self._is_stopping:
            return False
        return any(now > 2 * then for now, then in zip(_history(), self._history_when_full, strict=True))

    def _continue_as_new(self) -> None:
        run, status = self._ledger.packed(), self._schedule.status()
        carried = {"run": run, "limit": self._jobs.limit, "status": status, "pauses": self._pauses}
        request = replace(self._request, inputs={}, saved=None, carried=carried)
        if self._jobs.limit is not None:
            self._require_fit(workflow.payload_converter().to_payloads([request])[0].ByteSize())
        workflow.continue_as_new(request, task_timeout=_LONG_TASK)

    async def _result(self) -> RawValue:
        """Encoded here, a part at a time."""
        pacer = self._jobs.pacer
        data = (await pacer.join(self._ledger.result(self._schedule.status()["status"]))).encode()
        self._require_fit(len(data))
        # Even a copy of a large result takes a while, so each gets a task of its own.
        await pacer.spend(len(data))
        payload = Payload(metadata={"encoding": b"json/plain"}, data=data)
        await pacer.spend(len(data))
        return RawValue(payload)

    def _require_fit(self, size: int) -> None:
        subject = f"the run, which is {quote(self._ledger.status)} and which `saved_run` can still fetch,"
        self._jobs.require_fit(subject, size)


def _history() -> tuple[int, int]:
    return workflow.info().get_current_history_length(), workflow.info().get_current_history_size()


async def saved_run(handle: WorkflowHandle[Any, Any]) -> dict[str, Any]:
    """`Run.to_dict()` of a workflow that has closed in any way, even with no result. It needs a worker."""
    if (await handle.describe()).status is WorkflowExecutionStatus.RUNNING:
        raise RunError(f"workflow {quote(handle.id)} may have steps under way; signal `stop`, and await its result")
    pages: list[str] = []
    while page := await handle.query(PlanWorkflow._page, sum(map(len, pages))):
        pages.append(page)
    if not pages:
        raise RunError(f"workflow {quote(handle.id)} closed before its run had started")
    return unpack_run("".join(pages))

"""An `Execution` drives a run from a workflow's start, or from one continue-as-new, to its result or the next one.

Stored histories replay through this loop and the driver. A change to the activities or timers that they ask for, or to
their order, needs `workflow.patched`. So does a change to the weights by which work is paced.
"""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, ClassVar, Final, NoReturn

import attrs
from attrs import Factory, define
from temporalio import workflow

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.engines.action import Action
from plan_compiler.engines.actions import shared_kinds
from plan_compiler.engines.commands import Answer, Cancel, Fail, Release
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.questions import is_limit
from plan_compiler.engines.temporal.activity_calls import ActivityCalls
from plan_compiler.engines.temporal.payloads import (
    compact_json,
    fits,
    json_pieces,
    object_that_fits,
    pack_page,
    status_parts,
    too_large,
    unpack_page,
    utf8,
)
from plan_compiler.engines.temporal.plan_request import Carried, PlanRequest, carried_by, plan_in, run_name
from plan_compiler.engines.temporal.workflow_run import WorkflowRun
from plan_compiler.engines.tries import TryResult
from plan_compiler.old_formats.histories_runs import text_of_today
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import TryEnding
from plan_compiler.runtime.step import Step

# The most that the server allows. A worker that takes over has one task in which to replay the whole run.
_LONG_TASK: Final = timedelta(seconds=120)
# A run of this size leaves its first execution early, since only a new one can have longer tasks.
_LARGE_RUN_BYTES: Final = 4_000_000
# The server ends a history at 50 MB or 51,200 events. Without external storage, a history begins with the whole run.
_LARGEST_RUN_BYTES: Final = 16_000_000
_LONG_HISTORY_EVENTS: Final = 10_000
# Ruling on an action, or entering one of its events in the ledger in memory, takes as long as encoding this many bytes.
_BYTES_PER_RULING: Final = 6000
_RULINGS_AT_ONCE: Final = 100
_PATIENCE_FOR_PAGES: Final = timedelta(minutes=10)
_LONGEST_REASON: Final = 100_000


@define
class Signals:
    """What the workflow's signals have asked for. They may come before its run is restored."""

    is_stopping: bool = False
    cancel_reason: str | None = None
    cancelled_by: str | None = None
    pages: dict[int, str] = Factory(dict)

    def to_carry(self) -> Carried:
        return {"is_stopping": self.is_stopping, "cancel_reason": self.cancel_reason, "cancelled_by": self.cancelled_by}


class Execution:
    """Start the tries that the driver hands out, and tell the driver what came of them."""

    #: The outcome of a try that is cancelled before its job is sent. After that, cancelling waits for the worker.
    _UNSENT: ClassVar[TryResult] = {"ending": TryEnding.SKIPPED, "cost": 0}

    _run: WorkflowRun
    _driver: Driver

    def __init__(self, request: PlanRequest, signals: Signals) -> None:
        self._request, self._signals, self._calls = request, signals, ActivityCalls(request)
        self.has_run = self.is_open = self._is_closing = self._has_news = False
        self._tries: dict[str, asyncio.Task[TryResult]] = {}
        self._timer: tuple[float, asyncio.Task[None]] | None = None
        self._history_at_start = 0, 0
        self._growth_when_full: tuple[int, int] | None = None

    @property
    def limit(self) -> int | None:
        return self._calls.limit

    @property
    def text(self) -> bytearray:
        return self._run.text

    def status(self) -> Mapping[str, Any]:
        status = self._driver.status()
        if not (self.is_open and self._run.is_settled):
            status["status"] = "running"
        return {**status, "reason": status["reason"] and status["reason"][:_LONGEST_REASON]}

    async def open(self) -> None:
        """Restore the run, or raise `ValueError` for a request that cannot run."""
        request, carried = self._request, carried_by(self._request)
        plan = plan_in(request.lock)
        request.check()
        policies = request.policies_for(plan)
        text = await self._receive_run(carried)
        self._run = await self._restore(plan, text, carried)
        await self._calls.pace(len(text))
        self._driver, self.has_run = self._driver_with(policies), True
        self._driver.take_charge(workflow.time())
        await self._prepare(is_handed_in="status" not in carried)
        self._history_at_start, self.is_open = history_size(), True

    async def run(self) -> bytes:
        """Return the JSON of the workflow's result, unless the run goes on in a new execution."""
        try:
            await self._drive()
        except asyncio.CancelledError:
            # The workflow itself was cancelled. It is stopped first, so that no handler outlives it.
            self._signals.is_stopping = self._is_closing = True
            self._cancel_tries()
            await self._drive()
            raise
        self._is_closing = True
        if self._goes_on():
            if not self._fits_in_a_history():
                size = f"{len(self.text):,} bytes, and {_LARGEST_RUN_BYTES:,} is the most that a history can begin with"
                raise too_large(f"the run, which `saved_run` can still fetch, takes {size}")
            continue_as_new(self._request, self.text, self.limit, self.status(), self._signals.to_carry())
        return await self._result()

    async def apply(self, command: Answer | Release | Fail) -> None:
        """Carry out a person's command, or raise the reason why not."""
        driver = self._driver
        if self._may_be_on_its_way(command.question):
            await self._calls.end_task()
        self._admit_update()
        if isinstance(command, Answer):
            question = driver.questions.require_open(command.question, driver.policies.roles.name(command.by))
            if not is_limit(question):
                try:
                    artifact = await self._calls.check_answer(
                        self._run.step(question.step, copy=False), command.artifact
                    )
                finally:
                    self._has_news = True
                # Another answer or the deadline may have come first.
                self._admit_update()
                command = attrs.evolve(command, artifact=artifact, is_checked=True)
        driver.apply(command, workflow.time())

    def _may_be_on_its_way(self, question: str) -> bool:
        """A query can show an outcome before its workflow task is stored, and in that task an update comes first."""
        return bool(self._tries) and str(question) not in self._run.record.asked

    def _admit_update(self) -> None:
        """Let an update change the run, unless the result is being written, and have the loop look at it again."""
        self._has_news = True
        if self._is_closing:
            raise RunError("the workflow takes no answer any more: it has ended or been stopped")
        self._run.settle_now()
        self._obey_signals()

    async def _restore(self, plan: CompiledPlan, text: bytes, carried: Carried) -> WorkflowRun:
        pace = self._calls.pace
        return await WorkflowRun.restore(plan, await text_of_today(plan, text, carried, pace), pace)

    def _driver_with(self, policies: Policies) -> Driver:
        return Driver(self._run, policies, name=run_name(workflow.info().workflow_id))

    async def _prepare(self, *, is_handed_in: bool) -> None:
        """Bring the ledgers up to date and, unless an execution of this workflow has done so, check the roles."""
        run, driver = self._run, self._driver
        await run.settle_in_parts(self._calls.pace)
        if is_handed_in and (kinds := shared_kinds(run.plan)):
            policies = {kind: driver.policies.of(kind) for kind in kinds}
            await self._calls.enter_past(driver.actions.batch, policies, is_new=not run.record.steps)
        while driver.actions.read_ahead(_RULINGS_AT_ONCE):
            await self._calls.pace(_BYTES_PER_RULING * _RULINGS_AT_ONCE)
        if is_handed_in:
            driver.prepare(workflow.time())

    async def _receive_run(self, carried: Carried) -> bytes:
        if not carried or "saved" in carried:
            return await self._calls.start_run()
        if "limit" in carried:
            self._calls.limit = carried["limit"]
        else:
            await self._calls.learn_limit()
        if "run" in carried:
            return unpack_page(carried["run"])
        if "pages" not in carried:
            return await self._calls.fetch_run(carried["source"])
        pages, count = self._signals.pages, carried["pages"]
        try:
            await workflow.wait_condition(lambda: len(pages) == count, timeout=_PATIENCE_FOR_PAGES)
        except TimeoutError:
            raise RunError("`continue_run` was cut off before it had sent the run; call it on this workflow") from None
        return b"".join(unpack_page(pages.pop(place)) for place in range(count))

    async def _drive(self) -> None:
        """Start tries until none is under way, and the run is over or the history is full."""
        while True:
            self._has_news, requests = False, self._requests()
            await self._end_tries()
            self._obey_signals()
            is_draining = not self._is_over() and self._must_move_on()
            under_way = len(self._tries)
            if not (is_draining or self._start_tries()):
                await self._calls.pace(_BYTES_PER_RULING * _RULINGS_AT_ONCE)
                continue
            if not self._run.is_settled:
                continue
            if (is_draining or self._is_over()) and not self._tries and workflow.all_handlers_finished():
                return
            self._set_timer(self._driver.questions.next_deadline if is_draining else self._driver.wake_at)
            if (questions := self._run.record.questions) and len(self._tries) == under_way:
                # A worker that replays a history folds a last task with no command into the next update's task, where
                # the answer would come before its question. Any command prevents that, and this one shows in the UI.
                workflow.upsert_memo({"open_questions": len(questions)})
            await self._news(requests)

    def _start_tries(self) -> bool:
        """Start the tries that are due. Return False after so many steps that got none that a task may be too long."""
        driver, passed_over = self._driver, 0
        while (step_id := driver.next_step(workflow.time())) and self._run.is_settled:
            if step := driver.start_try(step_id, workflow.time()):
                task = self._tries[step_id] = asyncio.create_task(self._try(step, driver.claim_for(step_id)))
                task.add_done_callback(self._note_news)
            elif (passed_over := passed_over + 1) == _RULINGS_AT_ONCE:
                return False
        return True

    def _obey_signals(self) -> None:
        signals = self._signals
        self._driver.questions.expire(workflow.time())
        if signals.cancel_reason is not None and self._run.is_settled and self._can_be_cancelled():
            self._driver.apply(Cancel(signals.cancel_reason, signals.cancelled_by), workflow.time())
            self._cancel_tries()
        if signals.is_stopping:
            self._driver.stop()

    def _can_be_cancelled(self) -> bool:
        record = self._run.record
        return not self._run.has_ended or bool(record.open_tries and not record.cancellation)

    async def _try(self, step: Step, action: Action | None) -> TryResult:
        # The job is encoded from the run's own values, so that nothing is copied first.
        step = attrs.evolve(step, inputs=self._run.step(step.id, copy=False).inputs)
        return await self._calls.try_step(step, self._driver.policies.of(step.stage.kind), action)

    async def _end_tries(self) -> None:
        """Tell the driver what came of each try that has ended."""
        await self._run.settle_in_parts(self._calls.pace)
        for step_id in [step_id for step_id, task in self._tries.items() if task.done()]:
            task = self._tries.pop(step_id)
            self._driver.end_try(step_id, self._UNSENT if task.cancelled() else task.result(), workflow.time())
            await self._run.settle_in_parts(self._calls.pace)

    def _cancel_tries(self) -> None:
        """Ask the handlers to end. They are still waited for, and a result that one still gives is kept."""
        for task in self._tries.values():
            task.cancel()

    def _set_timer(self, time: float | None) -> None:
        """Keep the timer that is set if it is for the same time, since each new one adds to the history."""
        if self._timer and (self._timer[0] != time or self._timer[1].done()):
            self._timer[1].cancel()
            self._timer = None
        if time is not None and not self._timer:
            self._timer = time, asyncio.create_task(workflow.sleep(max(time - workflow.time(), 0.001)))
            self._timer[1].add_done_callback(self._note_news)

    def _note_news(self, _task: object) -> None:
        self._has_news = True

    def _requests(self) -> tuple[object, ...]:
        return self._signals.is_stopping, self._signals.cancel_reason, workflow.all_handlers_finished()

    async def _news(self, requests: tuple[object, ...]) -> None:
        """Wait until a try, an update, a signal or the timer may have changed what can start."""
        await workflow.wait_condition(lambda: self._has_news or self._requests() != requests)

    def _is_over(self) -> bool:
        return self._run.has_ended or self._signals.is_stopping

    def _goes_on(self) -> bool:
        """Once no try is under way, tell whether to continue as new."""
        return not self._is_over()

    def _fits_in_a_history(self) -> bool:
        return self.limit is None or len(self.text) <= _LARGEST_RUN_BYTES

    def _must_move_on(self) -> bool:
        """Tell whether to start no more tries, so as to continue as new.

        That holds up new tries until none is under way, so a busy run puts it off until its history has grown as much
        again.
        """
        (events, size), (first_events, first_size) = history_size(), self._history_at_start
        growth = events - first_events, size - first_size
        # The next history begins with the run too, so it is only worth starting once this one is well past that size.
        is_long = growth[0] > _LONG_HISTORY_EVENTS or growth[1] > first_size // 2
        is_first = "status" not in carried_by(self._request)
        is_full = workflow.info().is_continue_as_new_suggested() and is_long
        if self._growth_when_full is None and (is_full or (is_first and len(self.text) > _LARGE_RUN_BYTES)):
            self._growth_when_full = growth
        if self._growth_when_full is None:
            return False
        return not self._tries or any(now > 2 * then for now, then in zip(growth, self._growth_when_full, strict=True))

    async def _result(self) -> bytes:
        async def encoded(value: Json, depth: int) -> bytes:
            return utf8(await self._calls.join(json_pieces(value, depth, compact_json)))

        self._set_timer(None)
        await self._calls.pace(len(self.text))
        parts = status_parts(self.status()) | {"run": await encoded(self._run.to_lazy_dict(), 2)}
        slots = {slot: await encoded(value, 1) for slot, value in self._run.artifacts.items()}
        await self._calls.pace(len(self.text))
        result = object_that_fits(parts, slots, self.limit)
        # Even a copy of a large result takes a while, and its payload is another.
        await self._calls.pace(len(result))
        return result


def history_size() -> tuple[int, int]:
    """Return the size of this execution's history, in events and in bytes."""
    return workflow.info().get_current_history_length(), workflow.info().get_current_history_size()


def continue_as_new(
    request: PlanRequest, text: bytes | bytearray, limit: int | None, status: Mapping[str, Any], more: Carried
) -> NoReturn:
    """Hand the run to a new execution: in its request if that can hold it, and otherwise for it to fetch."""
    info = workflow.info()
    shown = json.loads(object_that_fits(status_parts(status), None, limit and limit // 4))
    carried: Carried = {"source": [info.workflow_id, info.run_id], "limit": limit, "status": shown, **more}
    without_run = replace(request, inputs={}, carried=dict(carried))
    page, end = (text.decode(), len(text)) if limit is None else pack_page(text, 0, limit)
    if end == len(text) and fits(
        workflow.payload_converter().to_payloads([without_run])[0].ByteSize() + len(page), limit
    ):
        carried["run"] = page
    workflow.continue_as_new(replace(without_run, carried=dict(carried)), task_timeout=_LONG_TASK)

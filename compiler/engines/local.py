"""Runs a plan in this process, with steps at once and no extra dependency."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Final, Literal

from attrs import evolve, frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.base.words import clipped, literal, printable
from plan_compiler.engines.keeper import Keeper
from plan_compiler.engines.outcomes import Handler, TryResult, is_async
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy, require_a_plan
from plan_compiler.engines.run_file import RunFile
from plan_compiler.engines.schedule import Schedule, Status, next_try
from plan_compiler.engines.tries import atry_step
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run, Step

__all__ = ["Event", "Result", "Runner"]

_CANCEL_AGAIN_SECONDS: Final = 0.05

_log = logging.getLogger("plan_compiler")


class Result(Status):
    artifacts: dict[str, Json]
    #: `Run.to_dict()`.
    run: dict[str, Json]


@frozen
class Event:
    """Something that has happened to a step. As text, it is one line that is safe in a terminal."""

    step: str
    type: Literal["started", "retrying", "waiting", "succeeded", "failed"]
    #: The reason for `retrying` and `failed`, and the question for `waiting`.
    detail: Json = None

    def __str__(self) -> str:
        line = f"{printable(self.step)} {self.type}"
        if self.detail is None:
            return line
        return f"{line}: {clipped(self.detail, 400) if isinstance(self.detail, str) else literal(self.detail)}"


class Runner:
    """One run of a plan. `answer` and `status` may be called from any thread, also while it runs."""

    def __init__(
        self,
        plan: CompiledPlan,
        handler: Handler,
        *,
        file: str | Path | None = None,
        policy: Policy = DEFAULT_POLICY,
        policies: Mapping[str, Policy] | None = None,
        max_concurrency: int = DEFAULT_CONCURRENCY,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not callable(handler):
            raise TypeError(f"`handler` must be a function of a step, not {type(handler).__name__}")
        if on_event is not None and (not callable(on_event) or iscoroutinefunction(on_event)):
            raise TypeError("`on_event` must be a plain function of an event")
        self._policies = Policies(plan, policy, policies, max_concurrency)
        self._keeper = Keeper(plan, None if file is None else RunFile(file))
        self._handler, self._on_event = handler, on_event
        self._mutex = threading.RLock()
        self._at_work: _StepTasks | None = None

    def run(
        self, inputs: Mapping[str, object] | None = None, *, saved: Run | Mapping[str, Any] | None = None
    ) -> Result:
        """Starts the run or goes on with it, until it has ended or only people are waited for."""
        if _is_in_an_event_loop():
            raise RunError("`run` would block this thread's event loop; use `await runner.arun(...)`")
        return asyncio.run(self.arun(inputs, saved=saved))

    async def arun(
        self, inputs: Mapping[str, object] | None = None, *, saved: Run | Mapping[str, Any] | None = None
    ) -> Result:
        """If it is cancelled, so are async handlers; plain ones are waited for, and their artifacts kept."""
        if inputs is not None and saved is not None:
            raise RunError("a saved run has its inputs, so give `inputs` or `saved`, not both")
        with self._mutex, ExitStack() as opening:
            self._require_rest()
            opening.enter_context(self._keeper.held())
            if saved is None:
                self._keeper.begin(inputs)
            else:
                self._keeper.go_on_from(saved.to_dict() if isinstance(saved, Run) else saved)
            tasks = self._at_work = _StepTasks(self)
            holding = opening.pop_all()
        try:
            while True:
                await tasks.work()
                with self._mutex:
                    # An answer from another thread may have come since.
                    if not tasks.start_steps():
                        run = tasks.schedule.run
                        return {**tasks.schedule.status(), "artifacts": run.artifacts, "run": run.to_dict()}
        finally:
            with self._mutex, holding:
                tasks.schedule.run.note_started(tasks.schedule.running)
                self._at_work = None

    def answer(self, step_id: str, artifact: object) -> None:
        """Gives a waiting step its artifact. After `InvalidArtifact` the step still waits."""
        with self._mutex, ExitStack() as holding:
            if self._at_work is None:
                holding.enter_context(self._keeper.held())
            schedule = self._at_work.schedule if self._at_work else self._schedule()
            event = self._settle(schedule, step_id, schedule.check_answer(step_id, artifact))
            if self._at_work:
                self._at_work.wake()
        self._tell(event)

    def status(self) -> Status:
        with self._mutex:
            return self._at_work.schedule.status() if self._at_work else self._keeper.status()

    def retry(self) -> None:
        """Takes back the failures that ended the run, as `Run.retry` does. `run` then goes on."""
        with self._mutex:
            self._require_rest()
            with self._keeper.held():
                self._keeper.replace(self._keeper.run.retry())

    def adopt(self, revised: CompiledPlan) -> None:
        """Carries the run over, as `revised.adopt` does. The runner and its file are then that plan's."""
        require_a_plan(revised)
        with self._mutex:
            self._require_rest()
            with self._keeper.held():
                self._keeper.replace(revised.adopt(self._keeper.run))

    def _require_rest(self) -> None:
        if self._at_work:
            raise RunError("the run is under way; wait until `run` has returned")

    def _schedule(self) -> Schedule:
        schedule = Schedule(self._keeper.run, self._policies, self._keeper.waiting)
        self._keeper.waiting = schedule.waiting
        return schedule

    def _settle(self, schedule: Schedule, step_id: str, outcome: TryResult) -> Event:
        """The file comes first, so nothing follows from a result that a crash could lose."""
        if "question" in outcome:
            self._keeper.note(step_id, "question", outcome["question"])
            event = Event(step_id, "waiting", plain_copy(outcome["question"]))
        elif "failure" in outcome:
            self._keeper.note(step_id, "failure", outcome["failure"])
            event = Event(step_id, "failed", outcome["failure"])
        else:
            self._keeper.note(step_id, "artifact", outcome["artifact"])
            event = Event(step_id, "succeeded")
        schedule.settle(step_id, outcome)
        return event

    def _tell(self, event: Event) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:
            _log.exception("`on_event` failed on: %s", event)


class _StepTasks:
    """The tasks of one call of `arun`."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self.schedule = runner, runner._schedule()
        self._loop, self._caller = asyncio.get_running_loop(), asyncio.current_task()
        self._cancelled_before = self._caller.cancelling() if self._caller else 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed, self._no_more_tries = asyncio.Event(), asyncio.Event()
        #: What stops the runner itself, and is no failure of a stage.
        self._error: BaseException | None = None

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    def start_steps(self) -> bool:
        """Whether any step is under way."""
        with self._runner._mutex:
            for step in self.schedule.take():
                task = asyncio.create_task(self._do(step), name=step.id)
                self._tasks.add(task)
                task.add_done_callback(self._forget)
            if self.schedule.has_ended:
                self._no_more_tries.set()
        return bool(self._tasks)

    async def work(self) -> None:
        try:
            while self._error is None and self.start_steps():
                await self._changed.wait()
                self._changed.clear()
        except asyncio.CancelledError as cancelled:
            self._error = cancelled
        if self._error is not None:
            await self._wind_down()
            raise self._error

    async def _wind_down(self) -> None:
        self._no_more_tries.set()
        if isinstance(self._error, asyncio.CancelledError) and is_async(self._runner._handler):
            self._cancel_steps()
        elif self._tasks:
            _log.warning("stopping once the steps under way have finished; interrupt to abandon them")
        try:
            if self._tasks:
                await asyncio.wait(self._tasks)
        finally:
            # Interrupted again. A try gives up its thread at the second cancellation.
            while self._tasks:
                self._cancel_steps()
                await asyncio.wait(self._tasks, timeout=_CANCEL_AGAIN_SECONDS)

    def _cancel_steps(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        self._changed.set()

    @property
    def _is_interrupted(self) -> bool:
        return self._caller is not None and self._caller.cancelling() > self._cancelled_before

    @property
    def _may_try(self) -> bool:
        return not (self.schedule.has_ended or self._error or self._is_interrupted)

    async def _do(self, step: Step) -> None:
        runner = self._runner
        try:
            with runner._mutex:
                if not self._may_try:
                    self.schedule.release(step.id)
                    return
                runner._keeper.note(step.id, "running", True)
            outcome, stands = await self._last_outcome(step)
            with runner._mutex:
                # Ctrl-C reaches a handler's child processes too, so a failure after it says nothing of the step.
                if "failure" in outcome and self._is_interrupted:
                    outcome = self.schedule.cut_short(step.id, None)
                elif not stands:
                    outcome = self.schedule.cut_short(step.id, outcome["failure"])
                if not outcome:
                    runner._keeper.note(step.id, "running", False)
                    self.schedule.release(step.id)
                    return
                event = runner._settle(self.schedule, step.id, outcome)
            runner._tell(event)
        except BaseException as error:
            self._error = self._error or error

    async def _last_outcome(self, step: Step) -> tuple[TryResult, bool]:
        """And whether it stands: it does not if the step had tries left when the run stopped."""
        runner, policy = self._runner, self.schedule.policies.of(step.stage.kind)
        while True:
            runner._tell(Event(step.id, "started"))
            outcome = await atry_step(runner._handler, step, policy.seconds)
            if (again := next_try(policy, step, outcome)) is None:
                return outcome, True
            runner._tell(Event(step.id, "retrying", outcome["failure"]))
            with suppress(TimeoutError):
                async with asyncio.timeout(again.pause):
                    await self._no_more_tries.wait()
            if not self._may_try:
                return outcome, False
            step = evolve(step, attempt=again.attempt, feedback=again.feedback)


def _is_in_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True

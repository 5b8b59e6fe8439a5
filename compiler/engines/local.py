"""Run a plan in this process, several steps at once."""

import asyncio
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Final

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.engines.commands import Adopt, Answer, Command, Commanded, Retry, SetCeiling
from plan_compiler.engines.database import DatabaseError, Sqlite
from plan_compiler.engines.driver import Driver, require_a_ledger
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy
from plan_compiler.engines.run_log import RunLog
from plan_compiler.engines.status import Event, Status
from plan_compiler.engines.store import Store
from plan_compiler.engines.stored_runs import StoredRun, as_it_stands, is_run_file, read_run_file
from plan_compiler.engines.tries import Handler, TryResult, as_stopped, atry_until_cancelled, is_async
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import TryEnding
from plan_compiler.runtime.run import Run, state_of
from plan_compiler.runtime.state import RunState, take_over
from plan_compiler.runtime.step import Step, copy_json

__all__ = ["Event", "Result", "RunInUse", "Runner", "StoredRun", "is_run_file", "read_run_file"]

_CANCEL_AGAIN_SECONDS: Final = 0.05
# Timers stand still while a machine sleeps, and deadlines do not.
_LONGEST_TIMER_SECONDS: Final = 5

_log = logging.getLogger("plan_compiler")


class Result(Status):
    artifacts: dict[str, Json]
    #: What `Run.to_dict` returns.
    run: dict[str, Json]


class Runner(Commanded):
    """One run of a plan: in memory, or under `name` in the database `file`.

    `answer`, `release`, `fail`, `cancel`, `status` and `current` work from any thread, and on any runner of the same
    run, even while `run` is at work.
    """

    def __init__(
        self,
        plan: CompiledPlan,
        handler: Handler,
        *,
        file: str | os.PathLike[str] | RunLog | None = None,
        name: str | None = None,
        ledger: Ledger | None = None,
        roles: Mapping[str, Collection[str]] | None = None,
        policy: Policy = DEFAULT_POLICY,
        policies: Mapping[str, Policy] | None = None,
        max_concurrency: int = DEFAULT_CONCURRENCY,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not callable(handler):
            raise TypeError(f"`handler` must be a function of a step, not {type(handler).__name__}")
        if on_event is not None and (not callable(on_event) or iscoroutinefunction(on_event)):
            raise TypeError("`on_event` must be a plain function of an event")
        settings = Policies(plan, policy, policies, max_concurrency, roles)
        if ledger is not None:
            require_a_ledger(plan, ledger)
        self._shared = _SharedRun(plan, _log_in(file, name, ledger), settings, ledger, on_event)
        self._handler = handler

    def run(
        self, inputs: Mapping[str, object] | None = None, *, saved: Run | Mapping[str, Any] | None = None
    ) -> Result:
        """Start the run or go on with it, until it has ended or only people are waited for."""
        if _is_in_an_event_loop():
            raise RunError("`run` would block this thread's event loop; use `await runner.arun(...)`")
        results: list[Result] = []

        async def main() -> None:
            # The result is handed over like this because `asyncio.run` takes the `repr` of what its task returns.
            results.append(await self.arun(inputs, saved=saved))

        asyncio.run(main())
        return results[0]

    async def arun(
        self, inputs: Mapping[str, object] | None = None, *, saved: Run | Mapping[str, Any] | None = None
    ) -> Result:
        """If it is cancelled, so are async handlers. Plain ones are waited for, and their artifacts are kept."""
        await self.work(inputs, saved=saved)
        with self._shared.exclusive():
            stored = as_it_stands(self._shared.state, is_live=False)
            state = state_of(stored.run)
            return {**stored.status, "artifacts": copy_json(state.artifacts), "run": stored.run.to_dict()}

    async def work(
        self, inputs: Mapping[str, object] | None = None, *, saved: Run | Mapping[str, Any] | None = None
    ) -> None:
        """Do as `arun`, but build no result."""
        if inputs is not None and saved is not None:
            raise RunError("a saved run has its inputs, so give `inputs` or `saved`, not both")
        shared, plan = self._shared, self._shared.plan
        plan.require_classes()
        require_a_ledger(plan, shared.ledger)
        loop = _WorkLoop(shared, self._handler, self._before_try)
        try:
            with shared.transaction():
                shared.claim(loop)
                try:
                    if saved is None:
                        self._begin(inputs)
                    else:
                        self._go_on_from(state_of(plan.resume(saved.to_dict() if isinstance(saved, Run) else saved)))
                    driver = shared.take_charge()
                    driver.prepare(time.time())
                except BaseException:
                    # So a refusal leaves the file as it was.
                    shared.release(loop)
                    raise
            await loop.work(driver)
        finally:
            shared.release(loop)

    def apply(self, command: Command) -> None:
        """Carry out a command, and return once it is stored. After `Adopt` the runner is the revised plan's."""
        shared = self._shared
        with shared.exclusive():
            if shared.log.saved is None:
                # A long run is read before other writers are kept out, and no file is made for one that is not there.
                shared.look()
            with shared.transaction(), shared.driver(needs_charge=isinstance(command, Retry | Adopt)) as driver:
                if _is_for_the_ledger(command, driver):
                    require_a_ledger(command.plan if isinstance(command, Adopt) else shared.plan, shared.ledger)
                driver.apply(command, time.time())
                if isinstance(command, Adopt | SetCeiling):
                    shared.plan = driver.state.plan

    def status(self) -> Status:
        with self._shared.exclusive():
            return self._shared.look().status

    @property
    def current(self) -> Run:
        """A copy of the run as it stands. Reading it starts nothing."""
        with self._shared.exclusive():
            return Run(state_of(self._shared.look().run).copy())

    def _before_try(self, plan: CompiledPlan, kind: str) -> None:
        """A subclass may raise here. Nothing more then starts, and `run` raises it once all tries have ended."""

    def _begin(self, inputs: Mapping[str, object] | None) -> None:
        shared, log = self._shared, self._shared.log
        if log.saved is None:
            state = state_of(shared.plan.start(inputs))
            shared.policies.roles.require_enough(shared.plan)
            log.put(state)
        elif inputs is not None:
            state = shared.state
            own = {
                entry.name: state.value_of(entry.name, state.saved.inputs[entry.name]) for entry in state.plan.inputs
            }
            if comparable(dict(state_of(shared.plan.start(inputs)).saved.inputs)) != comparable(own):
                raise RunError(
                    f"the run in {log.place} has other inputs; give none to go on with it, or start elsewhere"
                )

    def _go_on_from(self, given: RunState) -> None:
        """Go on from the given run, unless the stored one has gone on from it already."""
        log = self._shared.log
        if log.saved is None:
            log.put(given)
        elif not log.saved.begins_with(given.saved):
            log.put(take_over(given, log.saved))


class _SharedRun:
    """A runner's run, as its threads share it. It also tells `on_event` of what has been stored."""

    def __init__(
        self,
        plan: CompiledPlan,
        log: RunLog,
        policies: Policies,
        ledger: Ledger | None,
        on_event: Callable[[Event], object] | None,
    ) -> None:
        self.plan, self.log, self.policies, self.ledger, self._on_event = plan, log, policies, ledger, on_event
        self._mutex = threading.RLock()
        self._depth = 0
        self._untold: deque[Event] = deque()
        # While `run` is at work: its loop and its driver.
        self._loop: _WorkLoop | None = None
        self._driver: Driver | None = None

    @property
    def state(self) -> RunState:
        return self.log.state_on(self.plan)

    @property
    def is_at_work(self) -> bool:
        return self._driver is not None

    def look(self) -> StoredRun:
        """Return the run as it stands, and store nothing."""
        if self._driver is None:
            self.log.read(self.plan)
        return as_it_stands(self.state, is_live=self.is_at_work or self.log.is_live)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.exclusive():
            try:
                with self.log.transaction(self.plan):
                    yield
            except DatabaseError:
                self._untold.clear()
                raise

    @contextmanager
    def driver(self, *, needs_charge: bool) -> Iterator[Driver]:
        """Give the driver that is at work, or else one for a single command."""
        if needs_charge:
            self.claim(None)
        try:
            driver = self.take_charge() if needs_charge else self._driver or self._new_driver()
            try:
                yield driver
            finally:
                driver.actions.store()
        finally:
            if self._loop:
                self._loop.wake()
            else:
                self.release(None)

    def claim(self, loop: "_WorkLoop | None") -> None:
        """Until `release`, nobody else may start steps, retry or adopt."""
        if self._loop:
            raise RunInUse("the run is under way; wait until `run` has returned")
        self.log.claim()
        self._loop = loop

    def take_charge(self) -> Driver:
        driver = self._driver = self._new_driver()
        driver.take_charge(time.time())
        return driver

    def release(self, loop: "_WorkLoop | None") -> None:
        with self._mutex:
            if self._loop is loop:
                self._loop = self._driver = None
                self.log.stop_listening()
                self.log.release()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """`on_event` is called once the outermost block has ended, so it hears only of what has been stored."""
        events: list[Event] = []
        try:
            with self._mutex:
                self._depth += 1
                try:
                    yield
                finally:
                    self._depth -= 1
                    while self._untold and not self._depth:
                        events.append(self._untold.popleft())
        finally:
            for event in events:
                self._tell(event)

    def _new_driver(self) -> Driver:
        on_event = self._untold.append if self._on_event else None
        return Driver(self.state, self.policies, ledger=self.ledger, name=self.log.name, on_event=on_event)

    def _tell(self, event: Event) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:
            _log.exception("`on_event` failed on: %s", event)


class _WorkLoop:
    """One call of `arun`. It makes each try that the driver hands out, in a task of its own."""

    def __init__(self, shared: _SharedRun, handler: Handler, before_try: Callable[[CompiledPlan, str], None]) -> None:
        self._shared, self._handler, self._before_try = shared, handler, before_try
        self._event_loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        # The tries that have ended and are not recorded yet.
        self._ended: deque[tuple[str, TryResult]] = deque()
        # What stops the runner itself. It is no failure of a stage.
        self._error: BaseException | None = None
        self._wake_at: float | None = None
        self._has_cancelled = False
        # A step of these kinds may change what another run's step is working on.
        self._kinds_with_turns = {
            name
            for name, kind in shared.plan.kinds.items()
            if not kind.concurrent and shared.policies.of(name).has_effects
        }

    def wake(self) -> None:
        """Say, from any thread, that the run has changed."""
        self._event_loop.call_soon_threadsafe(self._changed.set)

    async def work(self, driver: Driver) -> None:
        try:
            while self._error is None:
                if await self._start_tries(driver):
                    return
                await self._next_change(driver)
        except BaseException as error:
            self._error = error
        await self._wind_down(driver)
        raise self._error

    async def _start_tries(self, driver: Driver) -> bool:
        """Start what is due, and tell whether the run is at rest.

        Tries start one at a time, so that the record has none whose handler Ctrl-C kept from being called.
        """
        self._changed.clear()
        is_first = True
        while self._error is None:
            with self._shared.exclusive():
                with self._shared.transaction():
                    if is_first:
                        self._record_outcomes(driver)
                    steps, has_more = self._start_one(driver, time.time())
                    if driver.is_at_rest:
                        self._shared.log.sign_off()
                if driver.is_at_rest:
                    self._shared.release(self)
                    return True
                self._wake_at = driver.wake_at
            for step in steps:
                task = asyncio.create_task(self._try(step, driver.policies), name=step.id)
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                # A task that was cancelled before it had begun would never report.
                await asyncio.sleep(0)
            if not has_more:
                break
            is_first = False
        return False

    def _start_one(self, driver: Driver, now: float) -> tuple[list[Step], bool]:
        log, schedule, kinds = self._shared.log, driver.schedule, self._kinds_with_turns
        schedule.closed_kinds = () if not kinds or log.has_turn(now) else kinds
        steps: list[Step] = []
        while not steps and (step_id := driver.next_step(now)):
            self._before_try(driver.state.plan, driver.state.stage_of(step_id).kind)
            steps += filter(None, [driver.start_try(step_id, now)])
        has_more = driver.next_step(now) is not None
        driver.actions.store()
        is_at_work = any(schedule.places[step] in kinds for step in driver.under_way)
        log.note_turn(is_at_work=is_at_work, is_wanted=schedule.wants(kinds, now))
        return steps, has_more

    async def _next_change(self, driver: Driver) -> None:
        if driver.state.record.cancellation and not self._has_cancelled:
            self._has_cancelled = True
            self._cancel_tries()
        until_due = None if self._wake_at is None else min(self._wake_at - time.time(), _LONGEST_TIMER_SECONDS)
        waits = [seconds for seconds in (until_due, self._shared.log.poll_seconds) if seconds is not None]
        with suppress(TimeoutError):
            async with asyncio.timeout(min(waits, default=None)):
                await self._changed.wait()

    async def _try(self, step: Step, policies: Policies) -> None:
        try:
            outcome = await atry_until_cancelled(self._handler, step, policies.of(step.stage.kind).seconds)
        except BaseException as error:
            self._error = self._error or error
            outcome = {"ending": TryEnding.STOPPED if isinstance(error, KeyboardInterrupt) else TryEnding.LOST}
        self._ended.append((step.id, outcome))
        self._changed.set()

    def _record_outcomes(self, driver: Driver) -> None:
        while self._ended:
            step_id, outcome = self._ended.popleft()
            if "failure" in outcome and self._is_interrupted:
                # Ctrl-C reaches a handler's child processes too, so a failure after it says nothing about the step.
                outcome = as_stopped(outcome)
            driver.end_try(step_id, outcome, time.time())

    @property
    def _is_interrupted(self) -> bool:
        return isinstance(self._error, asyncio.CancelledError | KeyboardInterrupt)

    async def _wind_down(self, driver: Driver) -> None:
        """Wait for the tries under way, and keep what they give. A second interruption abandons them."""
        driver.stop()
        if self._is_interrupted:
            self._cancel_tries()
        if self._tasks and not (self._is_interrupted and is_async(self._handler)):
            _log.warning("stopping once the steps under way have finished; interrupt to abandon them")
        try:
            while self._tasks:
                # The run in memory keeps what cannot be stored, and the last attempt deals with that.
                self._store_outcomes(driver)
                await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            while self._tasks:
                self._cancel_tries()
                await asyncio.wait(self._tasks, timeout=_CANCEL_AGAIN_SECONDS)
            # Any other try was recorded as started, but an error came before its handler was called.
            ended = {step_id for step_id, _ in self._ended}
            skipped: TryResult = {"ending": TryEnding.SKIPPED, "cost": 0}
            self._ended += ((step_id, skipped) for step_id in driver.under_way if step_id not in ended)
            if error := self._store_outcomes(driver):
                with self._shared.exclusive():
                    self._record_outcomes(driver)
                    self._error = self._shared.log.rescue(error)
            driver.actions.abandon()

    def _store_outcomes(self, driver: Driver) -> DatabaseError | None:
        """Return the store's error, if it has one. A ledger that is not told takes the tries to have perhaps acted."""
        try:
            with self._shared.transaction():
                self._record_outcomes(driver)
                with suppress(DatabaseError):
                    driver.actions.store()
        except DatabaseError as error:
            return error
        return None

    def _cancel_tries(self) -> None:
        for task in self._tasks:
            task.cancel()


def _is_for_the_ledger(command: Command, driver: Driver) -> bool:
    """Tell whether other runs must hear of the command before this one next goes on, which may be never."""
    if isinstance(command, Answer) and (question := driver.state.record.questions.get(str(command.question))):
        return driver.actions.claims_for_itself(question.step)
    return isinstance(command, Adopt) and isinstance(command.plan, CompiledPlan)


def _log_in(file: str | os.PathLike[str] | RunLog | None, name: str | None, ledger: Ledger | None) -> RunLog:
    if isinstance(file, RunLog):
        return file
    if file is None:
        log = RunLog()
        log.name = name or ""
        return log
    path, theirs = Path(file).resolve(), ledger and ledger.database
    # With one connection, a try's start and its key are one transaction.
    return Store(theirs if isinstance(theirs, Sqlite) and theirs.path == path else path).log(name)


def _is_in_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True

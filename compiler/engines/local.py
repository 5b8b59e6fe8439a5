"""The local runner runs a plan in this process, several steps at once."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, Final

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy, require_a_plan
from plan_compiler.engines.run_file import is_run_file
from plan_compiler.engines.run_store import FileRunStore, RunStore, StoredRun, read_run_file
from plan_compiler.engines.status import Event, Status, spent_without
from plan_compiler.engines.tries import Handler, TryResult, atry_until_cancelled, is_async
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.handover import has_gone_on_from, take_over
from plan_compiler.runtime.record import Cancelled, Failed, Succeeded, event_from_dict
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.step import Step

__all__ = ["Event", "Result", "RunInUse", "Runner", "StoredRun", "is_run_file", "read_run_file"]

_CANCEL_AGAIN_SECONDS: Final = 0.05
# Timers stand still while a machine sleeps, and deadlines do not.
_LONGEST_TIMER_SECONDS: Final = 5

_log = logging.getLogger("plan_compiler")


class Result(Status):
    artifacts: dict[str, Json]
    #: It is what `Run.to_dict` returns.
    run: dict[str, Json]


class Runner:
    """A runner holds one run of a plan.

    `answer`, `fail`, `cancel`, `status` and `current` work from any thread, and on any runner of the same file, even
    while `run` is at work.
    """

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
        policies_of_plan = Policies(plan, policy, policies, max_concurrency)
        self._file = None if file is None else Path(file).resolve()
        self._store = FileRunStore(plan, self._file) if self._file else RunStore(plan)
        self._shared = _SharedRun(self._store, policies_of_plan, on_event)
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
        if inputs is not None and saved is not None:
            raise RunError("a saved run has its inputs, so give `inputs` or `saved`, not both")
        self._store.plan.require_classes()
        loop = _WorkLoop(self._shared, self._handler)
        try:
            with self._shared.transaction():
                self._shared.claim(loop)
                if saved is None:
                    self._begin(inputs)
                else:
                    self._go_on_from(saved.to_dict() if isinstance(saved, Run) else saved)
                driver = self._shared.take_charge()
            return await loop.work(driver)
        finally:
            self._shared.release(loop)

    def answer(self, step_id: str, artifact: object) -> None:
        """Answer the question that has this id in `waiting`. After `InvalidArtifact` the question is still open."""
        self._shared.change(lambda driver: driver.answer(step_id, artifact, time.time()))

    def fail(self, step_id: str, reason: str) -> None:
        """Fail the step whose question has this id in `waiting`."""
        self._shared.change(lambda driver: driver.fail(step_id, reason, time.time()))

    def cancel(self, reason: str) -> None:
        """End the run `failed`. Async handlers at work are cancelled, and plain ones are waited for."""
        self._shared.change(lambda driver: driver.cancel(reason, time.time()))

    def status(self) -> Status:
        if self._file and not self._shared.is_at_work:
            return read_run_file(self._file, self._store.plan).status
        with self._shared.up_to_date() as driver:
            return driver.status()

    @property
    def current(self) -> Run:
        """It is a copy of the run as it stands. Reading it starts nothing."""
        if self._file and not self._shared.is_at_work:
            return read_run_file(self._file, self._store.plan).run
        with self._shared.up_to_date() as driver:
            return Run.from_saved(driver.run.plan, driver.run.saved)

    def retry(self) -> None:
        """Take back the failures that ended the run, as `Run.retry` does. `run` then goes on."""
        self._shared.replace(lambda run: run.retry(at=time.time()))

    def adopt(self, revised: CompiledPlan, *, allow_fewer_gates: bool = False) -> None:
        """Carry the run over, as `revised.adopt` does. The runner and its file are then that plan's."""
        require_a_plan(revised)
        self._shared.replace(lambda run: revised.adopt(run, allow_fewer_gates=allow_fewer_gates, at=time.time()))

    def _begin(self, inputs: Mapping[str, object] | None) -> None:
        store = self._store
        if store.held is None:
            store.replace(store.plan.start(inputs))
            return
        own = store.run.saved.inputs
        if inputs is not None and comparable(store.plan.start(inputs).saved.inputs) != comparable(own):
            raise RunError(f"the run in {store.place} has other inputs; give none to go on with it, or start elsewhere")

    def _go_on_from(self, saved: Mapping[str, Any]) -> None:
        """The given run takes the place of the stored one, unless that has gone on from it already."""
        store = self._store
        given, held = store.plan.resume(saved), store.held
        if held is None:
            store.replace(given)
        elif not (isinstance(held, Run) and has_gone_on_from(held, given)):
            store.replace(take_over(given, held))


class _SharedRun:
    """Threads share a runner's store through this object, which also tells `on_event` of what has been stored."""

    def __init__(self, store: RunStore, policies: Policies, on_event: Callable[[Event], object] | None) -> None:
        self.store, self._policies, self._on_event = store, policies, on_event
        self._mutex = threading.RLock()
        self._depth = 0
        self._untold: deque[Event] = deque()
        # While `run` is at work, these are its loop and its driver.
        self._loop: _WorkLoop | None = None
        self._driver: Driver | None = None

    @property
    def is_at_work(self) -> bool:
        return self._driver is not None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._exclusive(), self.store.transaction() as added:
            if added and self._loop and self._driver:
                self._untold += _events_for(added, self._driver)
                self._loop.wake()
            yield

    @contextmanager
    def up_to_date(self) -> Iterator[Driver]:
        """This is a transaction that begins by noticing the deadlines that have passed."""
        with self.transaction():
            driver = self._driver or self._new_driver()
            count = driver.run.event_count
            try:
                driver.expire(time.time())
                yield driver
            finally:
                if self._loop and driver.run.event_count > count:
                    self._loop.wake()

    def change(self, action: Callable[[Driver], None]) -> None:
        """Return only once the change is safe, and make it again if a handler has replaced the file meanwhile."""
        with self._exclusive():
            while True:
                with self.up_to_date() as driver:
                    action(driver)
                if self.store.confirm():
                    return
                self._untold.clear()

    def replace(self, successor: Callable[[Run], Run]) -> None:
        with self.transaction():
            self.claim(None)
            try:
                self.store.replace(successor(self.take_charge().run))
            finally:
                self.release(None)

    def claim(self, loop: "_WorkLoop | None") -> None:
        """Until `release`, nobody else may start steps or replace the run."""
        if self._loop:
            raise RunInUse("the run is under way; wait until `run` has returned")
        self.store.claim()
        self._loop = loop

    def take_charge(self) -> Driver:
        """With the claim in hand, it is certain that each try that is still open was lost in a crash."""
        driver = self._driver = self._new_driver()
        for step_id in driver.under_way:
            driver.cut_off(step_id, time.time())
        driver.expire(time.time())
        return driver

    def release(self, loop: "_WorkLoop | None") -> None:
        with self._mutex:
            if self._loop is loop:
                self._loop = self._driver = None
                self.store.release()

    def _new_driver(self) -> Driver:
        return Driver(self.store.run, self._policies, self._untold.append if self._on_event else None)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """`on_event` is called once the outermost block has ended, so it hears only of what has been stored."""
        events: list[Event] = []
        try:
            with self._mutex:
                self._depth += 1
                try:
                    yield
                except OSError:
                    self._untold.clear()
                    raise
                finally:
                    self._depth -= 1
                    while self._untold and not self._depth:
                        events.append(self._untold.popleft())
        finally:
            for event in events:
                self._tell(event)

    def _tell(self, event: Event) -> None:
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:
            _log.exception("`on_event` failed on: %s", event)


class _WorkLoop:
    """This is one call of `arun`. It makes each try that the driver hands out, in a task of its own."""

    def __init__(self, shared: _SharedRun, handler: Handler) -> None:
        self._shared, self._handler = shared, handler
        self._event_loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        # These tries have ended and are not recorded yet. One has no outcome if its handler tried to exit the process.
        self._ended: deque[tuple[str, TryResult | None]] = deque()
        # This is what stops the runner itself. It is no failure of a stage.
        self._error: BaseException | None = None
        self._wake_at: float | None = None
        self._has_seen_the_end = False

    def wake(self) -> None:
        """Any thread may call this to say that the run has changed."""
        self._event_loop.call_soon_threadsafe(self._changed.set)

    async def work(self, driver: Driver) -> Result:
        with self._shared.store.watched(self._look_at_the_file):
            try:
                while self._error is None:
                    if result := await self._start_tries(driver):
                        return result
                    await self._next_change(driver)
            except BaseException as error:
                self._error = error
            await self._wind_down(driver)
            raise self._error

    async def _start_tries(self, driver: Driver) -> Result | None:
        """Tries start one at a time, so that the record has none whose handler Ctrl-C kept from being called."""
        self._changed.clear()
        is_first = True
        while self._error is None:
            with self._shared.transaction():
                if is_first:
                    self._record_outcomes(driver)
                steps = driver.start_tries(now := time.time(), most=1)
                has_more = driver.next_step(now) is not None
                if driver.is_at_rest:
                    # The claim goes inside the transaction, so whoever answers next can go on with the run.
                    self._shared.release(self)
                    return {**driver.status(), "artifacts": driver.run.artifacts, "run": driver.run.to_dict()}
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
        return None

    async def _next_change(self, driver: Driver) -> None:
        if driver.has_ended and not self._has_seen_the_end:
            self._has_seen_the_end = True
            if any(isinstance(event, Cancelled) and not event.taken_back for event in driver.run.record.events):
                self._cancel_tries()
        seconds = None if self._wake_at is None else min(self._wake_at - time.time(), _LONGEST_TIMER_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    async def _try(self, step: Step, policies: Policies) -> None:
        outcome: TryResult | None = None
        try:
            outcome = await atry_until_cancelled(self._handler, step, policies.of(step.stage.kind).seconds)
        except BaseException as error:
            self._error = self._error or error
            if isinstance(error, KeyboardInterrupt):
                outcome = {"is_stopped": True}
        self._ended.append((step.id, outcome))
        self._changed.set()

    def _record_outcomes(self, driver: Driver) -> None:
        while self._ended:
            step_id, outcome = self._ended.popleft()
            if outcome is None:
                driver.cut_off(step_id, time.time())
            elif "failure" in outcome and self._is_interrupted:
                # Ctrl-C reaches a handler's child processes too, so a failure after it says nothing about the step.
                driver.cut_off(step_id, time.time(), counts=False, cost=outcome.get("cost"))
            else:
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
                self._store_outcomes(driver)
                await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            while self._tasks:
                self._cancel_tries()
                await asyncio.wait(self._tasks, timeout=_CANCEL_AGAIN_SECONDS)
            with self._shared.transaction():
                self._record_outcomes(driver)
                # These were recorded as started, but an error came before their handlers were called.
                for step_id in driver.under_way:
                    driver.cut_off(step_id, time.time(), counts=False, cost=0)

    def _store_outcomes(self, driver: Driver) -> None:
        # The run in memory keeps them, and the last transaction reports an error that persists.
        with suppress(OSError), self._shared.transaction():
            self._record_outcomes(driver)

    def _cancel_tries(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _look_at_the_file(self) -> None:
        """This runs in the watcher's thread, so an answer is taken even while a handler blocks the event loop."""
        try:
            with self._shared.transaction():
                pass
        except Exception as error:
            self._error = self._error or error
            self.wake()


def _events_for(added: list[Json], driver: Driver) -> Iterator[Event]:
    """Yield an event for each result that another process has recorded."""
    spent = spent_without(driver.run, driver.under_way)
    for event in map(event_from_dict, added):
        if isinstance(event, Succeeded):
            yield Event(event.step, "succeeded", spent=spent)
        elif isinstance(event, Failed):
            yield Event(event.step, "failed", event.reason, spent=spent)


def _is_in_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True

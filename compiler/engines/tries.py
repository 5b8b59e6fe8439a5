"""Make one try of a step: call the handler within the time limit, and say what came of it."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Final, TypeAlias

from typing_extensions import TypedDict

from plan_compiler.base.errors import AskAgain, InvalidArtifact, NotStarted, TransientError, WaitForAnswer
from plan_compiler.base.json_values import Json, NotJson, plain_copy
from plan_compiler.base.words import clipped
from plan_compiler.engines.policy import LONGEST_RETRY_AFTER
from plan_compiler.engines.transient import is_rate_limit, is_transient, retry_after
from plan_compiler.plan.bounds import as_written
from plan_compiler.runtime.events import TryEnding, storable
from plan_compiler.runtime.step import Step, admit_answer

#: A handler, plain or async, does a step's work and returns its artifact.
Handler: TypeAlias = Callable[[Step], Any]
#: These exceptions are meant for the engine, so they pass through.
_Signals: TypeAlias = tuple[type[BaseException], ...]

_MOST_QUOTED: Final = 500

_log = logging.getLogger("plan_compiler")


class TryResult(TypedDict, total=False):
    """What came of a try, as plain JSON. It has `artifact`, `question` or `ending`."""

    artifact: Json
    question: Json
    #: A `TryEnding`. With a `failure` the try has failed, and otherwise it says nothing about its step.
    ending: str
    failure: str
    #: The ledger's `Ruling`, if that was to call no handler.
    ruling: Json
    #: Present if the try did not cost its kind's `cost`.
    cost: float
    #: Present if the failure is transient: the seconds that the other side asked for, or 0.
    retry_after: float
    is_rate_limit: bool
    #: Present if the artifact was invalid: what to tell the next try.
    feedback: str


def is_async(handler: Handler) -> bool:
    return iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)


def try_step(
    handler: Handler,
    step: Step,
    seconds: float | None = None,
    signals: _Signals = (),
    run: Callable[[Coroutine[Any, Any, None]], None] = asyncio.run,
) -> TryResult:
    """Make the try in the caller's thread. A plain handler is waited for, and `run` awaits an async one."""
    call = _HandlerCall(handler, step, seconds)
    call.begin()
    if isawaitable(call.result):
        run(call.finish())
    return call.outcome(signals)


async def atry_until_cancelled(
    handler: Handler, step: Step, seconds: float | None = None, signals: _Signals = ()
) -> TryResult:
    """Make the try, and return an outcome once the handler has ended, even if the task is cancelled.

    An artifact or a question that the handler still gives is kept. Anything else is `STOPPED`, since Ctrl-C reaches
    a handler's child processes too, and a failure after it says nothing about the step.
    """
    call, task = _HandlerCall(handler, step, seconds), asyncio.current_task()
    with suppress(asyncio.CancelledError):
        await call.make()
    if not (task and task.cancelling()):
        return call.outcome(signals)
    if call.has_ended and not isinstance(call.error, asyncio.CancelledError):
        outcome = call.outcome(signals)
        return as_stopped(outcome) if "failure" in outcome else outcome
    return call.with_charges({"ending": TryEnding.STOPPED})


def as_stopped(failed: TryResult) -> TryResult:
    """Return a failed try as one that was stopped. It still counts that its handler has said that it did nothing."""
    outcome: TryResult = {"ending": TryEnding.DECLINED if failed["ending"] == TryEnding.DECLINED else TryEnding.STOPPED}
    if "cost" in failed:
        outcome["cost"] = failed["cost"]
    return outcome


class _HandlerCall:
    """What a handler returned or raised, and how long that took."""

    def __init__(self, handler: Handler, step: Step, limit: float | None) -> None:
        # What a handler does to its inputs must not reach the next try.
        self._handler, self._step, self._limit = handler, step.for_try(step.attempt, step.feedback), limit
        self._given = step
        self.result: object = None
        self.error: BaseException | None = None
        self._seconds: float | None = None

    @property
    def has_ended(self) -> bool:
        return self._seconds is not None and not isawaitable(self.result)

    def begin(self) -> None:
        started = time.monotonic()
        try:
            self.result = self._handler(self._step)
        except BaseException as error:
            self.error = error
        self._seconds = time.monotonic() - started

    async def finish(self) -> None:
        """Await what an async handler returned."""
        pending, self.result = self.result, None
        assert isawaitable(pending) and self._seconds is not None
        started, task = time.monotonic() - self._seconds, asyncio.current_task()
        try:
            async with asyncio.timeout(None if self._limit is None else self._limit - self._seconds) as timer:
                self.result = await pending
        except BaseException as error:
            self.error = error
        if isinstance(self.error, asyncio.CancelledError) and task and not task.cancelling():
            self.error = RuntimeError("something that the handler awaited was cancelled")
        self._seconds = float("inf") if timer.expired() else time.monotonic() - started

    async def make(self) -> None:
        if is_async(self._handler):
            self.begin()
        else:
            await self._begin_in_a_thread()
        if isawaitable(self.result):
            await self.finish()

    def outcome(self, signals: _Signals) -> TryResult:
        error, step = self.error, self._step
        if error is not None and (isinstance(error, signals) or not isinstance(error, Exception)):
            # There is no outcome to hold what the try has charged, so the engine finds that on its own step.
            self._given.charges.extend(step.charges)
            raise error
        is_late = self._limit is not None and (self._seconds or 0) > self._limit
        if not is_late or isinstance(error, WaitForAnswer | TransientError | NotStarted):
            return self.with_charges(_of_result(step, self.result) if error is None else _of_error(step, error))
        # What an action has done must be known. `Workers` asks the same for each of its commands.
        if (
            error is None
            and (step.is_action or getattr(self._handler, "keeps_late_answers", False))
            and "artifact" in (late := _of_result(step, self.result))
        ):
            return self.with_charges(late)
        # Unlike a call that was turned away, this one has done work, so it keeps its kind's cost.
        reason = f"TimeoutError: the step took more than its {self._limit:g} s"
        _log.warning("try %d of step %s failed: %s", step.attempt, step.id, reason)
        return self.with_charges({"ending": TryEnding.TIMED_OUT, "failure": reason, "retry_after": 0.0})

    def with_charges(self, outcome: TryResult) -> TryResult:
        charges = self._step.charges
        return outcome | {"cost": float(sum(map(as_written, charges)))} if charges else outcome

    async def _begin_in_a_thread(self) -> None:
        """The thread is the call's own, since a pool would be a hidden cap. Only a second cancellation abandons it."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def work() -> None:
            self.begin()
            done.set_result(None)

        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        try:
            await asyncio.wrap_future(done)
        except asyncio.CancelledError:
            await asyncio.wrap_future(done)
            raise


def _of_result(step: Step, result: object) -> TryResult:
    try:
        return {"artifact": admit_answer(step, result)}
    except InvalidArtifact as invalid:
        # A tool may have acted, and what it returned may be the only trace of that, such as a payment's reference.
        returned = "" if step.kind.llm_emitted else f"; it returned {clipped(repr(result), _MOST_QUOTED)}"
        return {
            "ending": TryEnding.INVALID,
            "failure": storable(f"{invalid}{returned}"),
            "feedback": invalid.feedback(),
        }
    except Exception as error:  # The validators of the kind's class may raise anything.
        return _of_error(step, error)


def _of_error(step: Step, error: BaseException) -> TryResult:
    if isinstance(error, WaitForAnswer):
        try:
            return {"question": plain_copy(error.question)}
        except NotJson as problem:
            reason = f"the question of `WaitForAnswer` is not JSON data: {problem.located()}"
            return {"ending": TryEnding.FAILED, "failure": reason}
    reason = storable(f"{type(error).__name__}: {error}")
    if isinstance(error, AskAgain):
        return {"ending": TryEnding.INVALID, "failure": reason, "feedback": storable(error.feedback)}
    if isinstance(error, NotStarted):
        _log.warning("step %s failed: %r", step.id, error)
        return {"ending": TryEnding.DECLINED, "failure": reason, "cost": 0}
    if not is_transient(error):
        _log.warning("step %s failed", step.id, exc_info=error)
        return {"ending": TryEnding.FAILED, "failure": reason}
    _log.warning("try %d of step %s failed: %r", step.attempt, step.id, error)
    if (seconds := retry_after(error)) > LONGEST_RETRY_AFTER:
        reason += f" (it asks for a pause of {seconds:,.0f} s, and the longest is {LONGEST_RETRY_AFTER:,} s)"
    return {
        "ending": TryEnding.DECLINED if isinstance(error, TransientError) else TryEnding.FAILED,
        "failure": reason,
        "cost": 0,
        "retry_after": seconds,
        "is_rate_limit": is_rate_limit(error),
    }

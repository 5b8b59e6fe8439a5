"""One try of a step: call its handler within the time limit, and say what came of it."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from copy import deepcopy
from inspect import isawaitable
from typing import TypeAlias

from attrs import evolve

from plan_compiler.base.errors import AskAgain, InvalidArtifact, WaitForAnswer
from plan_compiler.base.json_values import NotJson, plain_copy
from plan_compiler.engines.outcomes import Handler, TryResult, is_async
from plan_compiler.engines.policy import LONGEST_RETRY_AFTER
from plan_compiler.engines.transient import is_transient, retry_after
from plan_compiler.runtime.run import Step, admit_answer

#: Exceptions that are meant for the engine, and pass through.
_Signals: TypeAlias = tuple[type[BaseException], ...]

_log = logging.getLogger("plan_compiler")


class _Call:
    """What a handler returned or raised, and how long that took."""

    def __init__(self, handler: Handler, step: Step) -> None:
        self.result: object = None
        self.error: BaseException | None = None
        # What it does to its inputs must not reach the next try.
        step = evolve(step, inputs=deepcopy(step.inputs))
        started = time.monotonic()
        try:
            self.result = handler(step)
        except BaseException as error:
            self.error = error
        self.seconds = time.monotonic() - started

    async def finish(self, pending: Awaitable[object], limit: float | None) -> None:
        started, task = time.monotonic(), asyncio.current_task()
        try:
            async with asyncio.timeout(None if limit is None else limit - self.seconds) as timer:
                self.result = await pending
        except BaseException as error:
            self.error = error
        if isinstance(self.error, asyncio.CancelledError) and task and not task.cancelling():
            self.error = RuntimeError("something that the handler awaited was cancelled")
        self.seconds = float("inf") if timer.expired() else self.seconds + time.monotonic() - started

    def outcome(self, step: Step, limit: float | None, signals: _Signals) -> TryResult:
        error = self.error
        if error is not None and (isinstance(error, signals) or not isinstance(error, Exception)):
            raise error
        if limit is not None and self.seconds > limit and not isinstance(error, WaitForAnswer):
            error = TimeoutError(f"the step took more than its {limit:g} s")
        return _of_result(step, self.result) if error is None else _of_error(step, error)


def try_step(handler: Handler, step: Step, seconds: float | None = None, signals: _Signals = ()) -> TryResult:
    """In the caller's thread. A plain handler cannot be stopped, so past the limit its result is set aside."""
    call = _Call(handler, step)
    if isawaitable(call.result):
        asyncio.run(call.finish(call.result, seconds))
    return call.outcome(step, seconds, signals)


async def atry_step(handler: Handler, step: Step, seconds: float | None = None, signals: _Signals = ()) -> TryResult:
    """An async handler is cancelled at the limit, and a plain one gets a thread. It ends only once they have."""
    call = _Call(handler, step) if is_async(handler) else await _in_thread(lambda: _Call(handler, step))
    if isawaitable(call.result):
        await call.finish(call.result, seconds)
    return call.outcome(step, seconds, signals)


async def _in_thread(work: Callable[[], _Call]) -> _Call:
    """A thread of its own, since a pool would be a second, hidden cap. Only a second cancellation abandons it."""
    done: Future[_Call] = Future()
    done.set_running_or_notify_cancel()
    threading.Thread(target=copy_context().run, args=(lambda: done.set_result(work()),), daemon=True).start()
    try:
        return await asyncio.wrap_future(done)
    except asyncio.CancelledError:
        await asyncio.wrap_future(done)
        raise


def _of_result(step: Step, result: object) -> TryResult:
    try:
        return {"artifact": admit_answer(step, result)}
    except InvalidArtifact as invalid:
        return {"failure": str(invalid), "feedback": invalid.feedback()}
    except Exception as error:  # from a validator of the kind's class
        return _of_error(step, error)


def _of_error(step: Step, error: BaseException) -> TryResult:
    if isinstance(error, WaitForAnswer):
        try:
            return {"question": plain_copy(error.question)}
        except NotJson as problem:
            return {"failure": f"the question of `WaitForAnswer` is not JSON data: {problem.located()}"}
    reason = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
    if isinstance(error, AskAgain):
        feedback = error.feedback.encode(errors="replace").decode()
        return {"failure": feedback, "feedback": feedback}
    if is_transient(error):
        _log.warning("try %d of step %s failed: %r", step.attempt, step.id, error)
        if (seconds := retry_after(error)) > LONGEST_RETRY_AFTER:
            reason += f" (it asks for a pause of {seconds:,.0f} s, and the longest is {LONGEST_RETRY_AFTER:,} s)"
        return {"failure": reason, "retry_after": seconds}
    _log.warning("step %s failed", step.id, exc_info=error)
    return {"failure": reason}

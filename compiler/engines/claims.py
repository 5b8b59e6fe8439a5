"""Make a try that claims its own action in the ledger, for an engine whose run is stored where the ledger is not."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final, TypeVar

from attrs import evolve

from plan_compiler.engines.action import Action, EntryState, Ruling, Verdict
from plan_compiler.engines.actions import state_after
from plan_compiler.engines.database import DatabaseError
from plan_compiler.engines.driver import WAIT_SECONDS
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.tries import TryResult
from plan_compiler.runtime.events import TryEnding, converter
from plan_compiler.runtime.step import Step

_T = TypeVar("_T")

_SKIPPED: Final[TryResult] = {"ending": TryEnding.SKIPPED, "cost": 0}

_log = logging.getLogger("plan_compiler")


def try_action(
    ledger: Ledger, action: Action, step: Step, make: Callable[[Step], TryResult], is_stopped: Callable[[], bool]
) -> TryResult:
    """Call `make` if the ledger lets the action go, and tell it what came of that."""
    while (ruling := _claim(ledger, action)) is None:
        if is_stopped():
            return _SKIPPED
        time.sleep(WAIT_SECONDS)
    if not isinstance(ruling, Ruling):
        return ruling
    with _abandoning(ledger, action):
        return _end(ledger, action, make(evolve(step, key=ruling.key)))


async def atry_action(
    ledger: Ledger, action: Action, step: Step, make: Callable[[Step], Awaitable[TryResult]]
) -> TryResult:
    """Do as `try_action`. If it is cancelled before `make` is called, the outcome says that nothing was done."""
    ruling, is_stopped = await _uninterrupted(lambda: _claim(ledger, action))
    while ruling is None and not is_stopped:
        try:
            await asyncio.sleep(WAIT_SECONDS)
        except asyncio.CancelledError:
            return _SKIPPED
        ruling, is_stopped = await _uninterrupted(lambda: _claim(ledger, action))
    if not isinstance(ruling, Ruling):
        return ruling or _SKIPPED
    with _abandoning(ledger, action):
        outcome = _SKIPPED if is_stopped else await make(evolve(step, key=ruling.key))
        await _uninterrupted(lambda: _end(ledger, action, outcome))
        return outcome


def _claim(ledger: Ledger, action: Action) -> Ruling | TryResult | None:
    """Return the ruling if it is to go, None if it is to wait, and otherwise the try's outcome."""
    try:
        ruling = ledger.claim(evolve(action, at=time.time()))
    except DatabaseError as error:
        return {"ending": TryEnding.DECLINED, "failure": f"nothing was done: {error}", "cost": 0, "retry_after": 0}
    if ruling.verdict in (Verdict.GO, Verdict.WAIT):
        return ruling if ruling.verdict is Verdict.GO else None
    return {"ending": TryEnding.SKIPPED, "cost": 0, "ruling": converter.unstructure(ruling)}


def _end(ledger: Ledger, action: Action, outcome: TryResult) -> TryResult:
    """The run keeps the outcome even if the ledger cannot. There the action then may have acted, which is safe."""
    if "ending" in outcome:
        state = state_after(TryEnding(outcome["ending"]))
    else:
        state = EntryState.SUCCEEDED if "artifact" in outcome else EntryState.MAY_HAVE_ACTED
    try:
        ledger.end(action, state, outcome.get("artifact"))
    except DatabaseError as error:
        _log.warning("the end of step %s is not in the ledger: %s", action.step, error)
    return outcome


@contextmanager
def _abandoning(ledger: Ledger, action: Action) -> Iterator[None]:
    try:
        yield
    finally:
        ledger.abandon(action.try_id)


async def _uninterrupted(call: Callable[[], _T]) -> tuple[_T, bool]:
    """Make a blocking call to its end. Return its result, and whether the task was cancelled meanwhile."""
    task, was_cancelled = asyncio.ensure_future(asyncio.to_thread(call)), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            was_cancelled = True
    return task.result(), was_cancelled

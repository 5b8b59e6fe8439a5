"""What every engine does alike: call a handler, and tell the stepper what came of it."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable, iscoroutinefunction
from typing import Any, TypeAlias, TypedDict

from plan_compiler.base.errors import InvalidArtifact
from plan_compiler.base.json_values import Json
from plan_compiler.runtime.run import Run, Step

#: Does a step's work and returns its artifact; plain or async. If it raises, the stage has failed.
Handler: TypeAlias = Callable[[Step], Any]

_log = logging.getLogger("plan_compiler")


class Outcome(TypedDict, total=False):
    """What came of a try, as plain JSON: one of `artifact`, `question` and `failure`."""

    artifact: Json
    question: Json
    failure: str
    #: With a transient failure: the seconds that the other side asked for, or 0.
    retry_after: float
    #: With the failure of an invalid artifact: what to tell the next try.
    feedback: str


class Progress(TypedDict, total=False):
    status: str
    reason: str | None
    artifacts: dict[str, Json]
    #: `Run.to_dict()`.
    run: dict[str, Json]


def is_async(handler: Handler) -> bool:
    return iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)


async def call(handler: Handler, step: Step) -> object:
    """A plain handler runs in a thread, so that it does not hold up the event loop."""
    result = handler(step) if is_async(handler) else await asyncio.to_thread(handler, step)
    return await result if isawaitable(result) else result


@contextmanager
def attempting(step: Step, *engine_signals: type[Exception]) -> Iterator[Outcome]:
    """Turn an exception into a failure of the stage, unless it is meant for the engine."""
    outcome: Outcome = {}
    try:
        yield outcome
    except engine_signals:
        raise
    except Exception as error:
        _log.warning("step %s failed", step.id, exc_info=True)
        outcome["failure"] = f"{type(error).__name__}: {error}"


def record(run: Run, step_id: str, outcome: Outcome) -> None:
    if "failure" in outcome:
        run.fail(step_id, outcome["failure"])
        return
    try:
        run.advance(step_id, outcome["artifact"])
    except InvalidArtifact as error:
        run.fail(step_id, str(error))


def progress(run: Run) -> Progress:
    return {"status": run.status, "reason": run.reason, "artifacts": run.artifacts, "run": run.to_dict()}

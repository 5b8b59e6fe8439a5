"""What passes between an engine, its handler and its caller."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from plan_compiler.base.json_values import Json
from plan_compiler.runtime.run import Run, Step

#: Does a step's work and returns its artifact; plain or async. If it raises, the stage has failed.
Handler: TypeAlias = Callable[[Step], Any]


class TryResult(TypedDict, total=False):
    """What came of a try, as plain JSON: one of `artifact`, `question` and `failure`."""

    artifact: Json
    question: Json
    failure: str
    #: With a transient failure: the seconds that the other side asked for, or 0.
    retry_after: float
    #: With the failure of an invalid artifact: what to tell the next try.
    feedback: str


class RunSummary(TypedDict, total=False):
    status: str
    reason: str | None
    artifacts: dict[str, Json]
    #: `Run.to_dict()`.
    run: dict[str, Json]


def is_async(handler: Handler) -> bool:
    return iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)


def summary_of(run: Run) -> RunSummary:
    return {"status": run.status, "reason": run.reason, "artifacts": run.artifacts, "run": run.to_dict()}

"""These are the values that pass between an engine, its handler and its caller."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from plan_compiler.base.json_values import Json
from plan_compiler.runtime.run import Run, Step

#: A handler, plain or async, does a step's work and returns its artifact.
Handler: TypeAlias = Callable[[Step], Any]


class TryResult(TypedDict, total=False):
    """This says in plain JSON what came of a try. It has one of `artifact`, `question`, `failure` and `is_stopped`."""

    artifact: Json
    question: Json
    failure: str
    #: The try was cancelled from outside, which says nothing about its step.
    is_stopped: bool
    #: It is present if the try did not cost its kind's `cost`.
    cost: float
    #: It is present if the failure is transient, and holds the seconds that the other side asked for, or 0.
    retry_after: float
    is_rate_limit: bool
    #: The handler raised `TransientError` itself, and so says that another try can do no harm.
    is_repeatable: bool
    #: It is present if the artifact was invalid, and holds what to tell the next try.
    feedback: str


class RunSummary(TypedDict, total=False):
    status: str
    reason: str | None
    artifacts: dict[str, Json]
    #: It is what `Run.to_dict` returns.
    run: dict[str, Json]


def is_async(handler: Handler) -> bool:
    return iscoroutinefunction(handler) or iscoroutinefunction(type(handler).__call__)


def summary_of(run: Run) -> RunSummary:
    return {"status": run.status, "reason": run.reason, "artifacts": run.artifacts, "run": run.to_dict()}

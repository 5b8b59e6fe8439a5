"""Tell the format of a Temporal history, and read the requests of earlier releases.

A history names its format by the first patch marker that it has. Today's is format 4.
"""

from dataclasses import dataclass, fields
from typing import Any, Final, TypeAlias

from temporalio import workflow

from plan_compiler.base.errors import LockError
from plan_compiler.engines.policy import Policy
from plan_compiler.engines.temporal.execution import Signals
from plan_compiler.engines.temporal.plan_request import PlanRequest, plan_in
from plan_compiler.old_formats.histories_1_2 import FORMAT_3, Format2Execution
from plan_compiler.old_formats.histories_3 import Format3Execution

OldExecution: TypeAlias = Format2Execution | Format3Execution

_FORMAT_4: Final = "one-log"


@dataclass(frozen=True, kw_only=True)
class StoredRequest(PlanRequest):
    """A request as any release has written it."""

    tries: int | None = None
    saved: dict[str, Any] | None = None


def request_of_today(stored: StoredRequest) -> PlanRequest:
    """Return the request with its `tries` as a policy, and its `saved` as the run to go on from."""
    keys = {each.name: getattr(stored, each.name) for each in fields(PlanRequest)}
    # Format 1 took 0 for "no limit".
    if stored.tries and not stored.policy:
        keys["policy"] = Policy(tries=stored.tries)
    if stored.saved is not None and not stored.carried:
        keys["carried"] = {"saved": stored.saved}
    return PlanRequest(**keys)


def old_execution(stored: StoredRequest, signals: Signals) -> OldExecution | None:
    """Return what replays the workflow's history, unless that is of today's format."""
    # A worker may be set to take no new patch. The old rules must even then not run a plan that relies on today's.
    if workflow.patched(_FORMAT_4) or _has_rules(stored.lock):
        return None
    if workflow.patched(FORMAT_3):
        return Format3Execution(request_of_today(stored), signals, _FORMAT_4)
    return Format2Execution(request_of_today(stored), signals)


def _has_rules(lock: str) -> bool:
    try:
        return any(kind.rules() for kind in plan_in(lock).kinds.values())
    except LockError:
        # The execution refuses it, after the markers that its history has.
        return False

"""The graph's state is what LangGraph itself checkpoints. It stays small, because the run is in the journal."""

import json
from typing import Annotated, Any, Final, NotRequired, Self

from langgraph.channels import LastValue, UntrackedValue
from langgraph.errors import EmptyChannelError
from langgraph.types import Send

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from plan_compiler.runtime.run import Run
from plan_compiler.runtime.state import RunState

_RESERVED_NAMES: Final = ("configurable", "checkpoint_id", "checkpoint_map", "checkpoint_ns")


class Cursor(TypedDict):
    """A checkpoint's place in a journal."""

    thread_version: int
    #: The thread's own journal has an empty name. A plan that is a node of another graph has one to itself.
    name: str
    #: The run is told by the entries from `start` up to, but not including, `end`.
    start: int
    end: int
    #: The node of this stage comes next. It is None once the run has ended.
    next: str | None
    #: Inside another graph, that node raises the interrupt with this id.
    asks: NotRequired[str]


class _Unstored(UntrackedValue[Any]):
    """Callers see this channel's value, and no checkpoint holds it. Writing None empties it.

    Threads of versions 1 and 2 did store it, the latter as JSON text.
    """

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        channel.update([checkpoint] if isinstance(checkpoint, str | dict) else [])
        return channel

    def update(self, values: Any) -> bool:
        return super().update([json.loads(value) if isinstance(value, str) else value for value in values[-1:]])

    def is_available(self) -> bool:
        return super().is_available() and self.value is not None

    def get(self) -> Any:
        if not self.is_available():
            raise EmptyChannelError
        return self.value


class _Reason(LastValue[Any]):
    """Postgres keeps a channel's text in a JSONB column, which has no room for NUL."""

    def checkpoint(self) -> Any:
        stored = super().checkpoint()
        return stored.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(stored, str) else stored


class State(TypedDict, total=False):
    """The state of a plan's graph."""

    status: str
    reason: Annotated[str | None, _Reason]
    inputs: Annotated[dict[str, Any], _Unstored]
    artifacts: Annotated[dict[str, Any], _Unstored]
    run: Annotated[dict[str, Any], _Unstored]
    journal: Cursor


class GraphInput(TypedDict, total=False):
    """`inputs` starts a run, `from_run` goes on from one, and each of the others is a command that `by` gives."""

    inputs: dict[str, Any]
    from_run: dict[str, Any]
    answer: dict[str, Any]
    release: str | list[str]
    fail: dict[str, str]
    cancel: str
    by: str


def values_of(state: RunState) -> dict[str, Any]:
    """Return the graph's state as callers see it, in which a run counts as running until its last try has ended."""
    run, has_ended = Run(state), not state.record.open_tries
    saved = run.to_dict()
    return {
        "status": run.status if has_ended else "running",
        "reason": run.reason if has_ended else None,
        "inputs": saved["inputs"],
        "artifacts": run.artifacts,
        "run": saved,
    }


def node_name(stage: str) -> str:
    """A node has its stage's id, unless LangGraph keeps that name for itself. No stage id has a space."""
    return f"stage {stage}" if stage.startswith("__") or stage in _RESERVED_NAMES else stage


def next_nodes(cursor: Cursor) -> list[Send]:
    return [] if cursor["next"] is None else [Send(node_name(cursor["next"]), cursor)]

"""What the interpreter, the monitor and its watchers tell each other."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from attrs import frozen

from plan_compiler.base.conditions import is_met
from plan_compiler.base.json_values import Json, lookup
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Gate
from plan_compiler.runtime.stores import SlotStore


@frozen
class Clearance:
    """Why one gate lets a guarded step start. None of it depends on the order of steps."""

    gate: Gate
    #: The slot of the subject, or None under a gate without `given`.
    subject: str | None
    #: The ids of the check steps whose pass lets it start, sorted. There are none if the gate does not bind.
    passed_by: tuple[str, ...]
    #: The gate's `unless` spares the subject, so it needs no pass.
    is_spared: bool = False


def passes(gate: Gate, artifact: Json) -> bool:
    """Tell whether a check's answer passes the gate."""
    test = gate.test("")
    return is_met(test, lookup(artifact, test.field, lengths=True))


class WatchedStep(Protocol):
    """As much of a step as the monitor needs."""

    @property
    def id(self) -> str: ...
    @property
    def stage(self) -> Stage: ...
    @property
    def store(self) -> SlotStore: ...


class WatchedLoop(NamedTuple):
    """One visit to a `for_each`. Its `store` is the one outside the items."""

    id: str
    each: ForEach
    store: SlotStore
    #: The slots that are per item, and the stages that run for each item. Both include those of nested groups.
    slots: Sequence[str]
    stages: Sequence[Stage]


class Place(NamedTuple):
    """The name of a slot or a stage, with the store of the item that it belongs to."""

    name: str
    store: SlotStore


def place_of(slot: str, store: SlotStore) -> Place:
    return Place(slot, store.home(slot))

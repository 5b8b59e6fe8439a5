"""A plan after reading. Its types are immutable, have no shorthands, and are trusted to be in shape."""

from __future__ import annotations

import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Final, Literal, TypeAlias

import attrs
from attrs import frozen

from plan_compiler.base.conditions import ALWAYS, Condition, StageFailed, VisitsExhausted
from plan_compiler.base.json_values import Json

START: Final = "start"
DONE: Final = "done"
FAILED: Final = "failed"
ENDS: Final = (DONE, FAILED)
DEFAULT_MAX_ITEMS: Final = 100

Outcome: TypeAlias = Literal["succeeded", "failed", "exhausted"]
_OUTCOMES: Final[Mapping[type, Outcome]] = {StageFailed: "failed", VisitsExhausted: "exhausted"}


@frozen
class Input:
    name: str
    kind: str


@frozen
class ForEach:
    artifact: str
    field: str
    #: The slot that holds the item. It is `as` in the format.
    as_: str
    start: str
    max_items: int = DEFAULT_MAX_ITEMS
    in_order: bool = False


@frozen
class Stage:
    """A stage is work that fills a slot. A router or a group is one too, with an empty `produces` and `kind`."""

    id: str
    produces: str
    kind: str
    prompt: str = ""
    needs: tuple[str, ...] = ()
    optional_needs: tuple[str, ...] = ()
    max_visits: int | None = None
    overwrites: bool = False
    # Kept as text, so that nothing nested in it can be changed.
    _extra: str = "{}"
    kind_is_stated: bool = attrs.field(default=True, eq=False, repr=False)
    router: bool = False
    parallel: tuple[str, ...] = ()
    for_each: ForEach | None = None
    #: A group succeeds if this many of its branches or items end `done`. Without it, all of them must.
    at_least: int | None = None

    @property
    def is_step(self) -> bool:
        return bool(self.produces)

    @property
    def starts(self) -> tuple[str, ...]:
        """For a group, these are the first stages of its branches."""
        return (self.for_each.start,) if self.for_each else self.parallel

    @property
    def listed(self) -> tuple[str, ...]:
        """The slots in `needs` and `optional_needs`, once each."""
        return tuple(dict.fromkeys(self.needs + self.optional_needs))

    @property
    def required_slots(self) -> tuple[str, ...]:
        return (self.for_each.artifact,) if self.for_each else self.needs

    @property
    def written_slot(self) -> str:
        """The slot that the stage fills. It is empty for a router or a parallel group."""
        return self.for_each.as_ if self.for_each else self.produces

    @property
    def extra(self) -> Mapping[str, Json]:
        """The stage keys that the config declares."""
        return MappingProxyType(json.loads(self._extra))

    @property
    def failure_empties_slot(self) -> bool:
        """A failed edit leaves the original; any other failure must not leave an earlier pass's result."""
        return self.produces not in self.needs


@frozen
class Edge:
    source: str
    target: str
    condition: Condition = ALWAYS
    # Its place under `edges` as written, where an edge from "start" also counts.
    index: int = attrs.field(default=0, eq=False, repr=False)

    @property
    def outcome(self) -> Outcome:
        """The edge is tried after this outcome of its stage."""
        return _OUTCOMES.get(type(self.condition), "succeeded")


@frozen
class Plan:
    goal: str
    start: str
    inputs: tuple[Input, ...]
    stages: tuple[Stage, ...]
    edges: tuple[Edge, ...]

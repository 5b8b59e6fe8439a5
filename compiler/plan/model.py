"""A plan after reading: shorthands resolved, immutable, and trusted to have the right shape."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import ClassVar, Final, Literal, TypeAlias

import attrs
from attrs import frozen

from plan_compiler.base.json_values import Json, Keys, Scalar, comparable

START: Final = "start"
DONE: Final = "done"
FAILED: Final = "failed"
ENDS: Final = (DONE, FAILED)
DEFAULT_MAX_ITEMS: Final = 100

Outcome: TypeAlias = Literal["succeeded", "failed", "exhausted"]


@frozen
class Always:
    type: ClassVar = "always"

    def __reduce__(self) -> str:
        """There is only `ALWAYS`, in a copy or a pickle too, so it can be told by `is`."""
        return "ALWAYS"


@frozen
class Validated:
    type: ClassVar = "artifact_validated"
    artifact: str


@frozen
class FieldEquals:
    type: ClassVar = "artifact_field_equals"
    artifact: str
    field: str
    value: Scalar = attrs.field(eq=comparable)


@frozen
class FieldCompare:
    type: ClassVar = "artifact_field_compare"
    artifact: str
    field: str
    op: str
    value: float


@frozen
class AllOf:
    type: ClassVar = "all_of"
    conditions: tuple[Condition, ...]


@frozen
class AnyOf:
    type: ClassVar = "any_of"
    conditions: tuple[Condition, ...]


@frozen
class Not:
    type: ClassVar = "not"
    condition: Condition


@frozen
class StageFailed:
    type: ClassVar = "stage_failed"


@frozen
class VisitsExhausted:
    type: ClassVar = "visits_exhausted"


FieldTest: TypeAlias = FieldEquals | FieldCompare
Test: TypeAlias = Validated | FieldTest
Condition: TypeAlias = Always | Test | AllOf | AnyOf | Not | StageFailed | VisitsExhausted

ALWAYS: Final = Always()
_OUTCOMES: Final[Mapping[type, Outcome]] = {StageFailed: "failed", VisitsExhausted: "exhausted"}


@frozen
class Input:
    name: str
    kind: str


@frozen
class ForEach:
    artifact: str
    field: str
    #: The slot that holds the item; `as` in the format.
    as_: str
    start: str
    max_items: int = DEFAULT_MAX_ITEMS
    in_order: bool = False


@frozen
class Stage:
    """Work that fills a slot; or a router or a group, whose `produces` and `kind` are empty."""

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

    @property
    def is_step(self) -> bool:
        return bool(self.produces)

    @property
    def starts(self) -> tuple[str, ...]:
        """The first stage of each branch, for a group."""
        return (self.for_each.start,) if self.for_each else self.parallel

    @property
    def required_slots(self) -> tuple[str, ...]:
        return (self.for_each.artifact,) if self.for_each else self.needs

    @property
    def written_slot(self) -> str:
        """Empty for a router or a parallel group."""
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
        """After which outcome of its stage the edge is tried."""
        return _OUTCOMES.get(type(self.condition), "succeeded")


@frozen
class Plan:
    goal: str
    start: str
    inputs: tuple[Input, ...]
    stages: tuple[Stage, ...]
    edges: tuple[Edge, ...]


def tests_in(condition: Condition, keys: Keys = ()) -> Iterator[tuple[Keys, Test]]:
    """Each test of a slot, in written order, with its place in the condition."""
    if isinstance(condition, Test):
        yield keys, condition
    elif isinstance(condition, Not):
        yield from tests_in(condition.condition, (*keys, "condition"))
    elif isinstance(condition, AllOf | AnyOf):
        for index, part in enumerate(condition.conditions):
            yield from tests_in(part, (*keys, "conditions", index))


def field_tests_in(condition: Condition) -> list[FieldTest]:
    return [test for _, test in tests_in(condition) if not isinstance(test, Validated)]

"""The slots of a run and of its items, and the evaluation of conditions over them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import assert_never

from plan_compiler.base.conditions import (
    ALWAYS,
    AllOf,
    Always,
    AnyOf,
    Condition,
    FieldCompare,
    FieldEquals,
    FieldTest,
    Not,
    StageFailed,
    Validated,
    VisitsExhausted,
    field_tests_in,
    is_met,
)
from plan_compiler.base.json_values import ABSENT, Json, lookup
from plan_compiler.base.words import MOST_LISTED, clipped, listing, literal
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge
from plan_compiler.registry import Kind


class Gathered(list[Json]):
    """Outside its group, a per-item slot is a list in item order, with None for each gap."""

    def __init__(self, values: Iterable[Json]) -> None:
        values = list(values)
        super().__init__(None if value is ABSENT else value for value in values)
        self.has_gap = not all(map(_is_filled, values))
        self.holds_anything = any(map(_holds_anything, values))


class SlotStore:
    """A store holds the slots of the run or of one item, and can read those of the stores around it.

    A value is never changed in place, so stores and steps can share it.
    """

    def __init__(
        self,
        flow: Flow,
        kinds: Mapping[str, Kind],
        values: dict[str, Json],
        around: tuple[SlotStore, ...] = (),
        body: Branch | None = None,
    ) -> None:
        self._flow, self._kinds, self._body = flow, kinds, body
        #: The filled slots that belong to this store itself.
        self.values = values
        #: The lineage is this store and each one around it, innermost first.
        self.lineage: tuple[SlotStore, ...] = (self, *around)

    def for_item(self, body: Branch, slot: str, item: Json) -> SlotStore:
        return SlotStore(self._flow, self._kinds, {slot: item}, self.lineage, body)

    def home(self, slot: str) -> SlotStore:
        """Return the store in which a stage of this one finds the slot."""
        if self._body and (home := self._flow.slots.homes.get(slot)):
            for store in self.lineage:
                if store._body in home.items:
                    return store
        return self.lineage[-1]

    def get(self, slot: str) -> Json:
        """Return the slot's value, or ABSENT if it is empty."""
        return self.home(slot).values.get(slot, ABSENT)

    def put(self, slot: str, value: Json) -> None:
        """Fill the slot, or empty it if the value is ABSENT."""
        if value is ABSENT:
            self.home(slot).values.pop(slot, None)
        else:
            self.home(slot).values[slot] = value

    def is_filled(self, slot: str) -> bool:
        """Return whether the slot meets a need. A per-item slot does only if it has no gap."""
        return _is_filled(self.get(slot))

    def holds_anything(self, slot: str) -> bool:
        """Return whether the slot has an artifact, for at least one item if it is per item."""
        return _holds_anything(self.get(slot))

    def holds(self, condition: Condition) -> bool:
        match condition:
            case Always():
                return True
            case Validated(slot):
                return self.is_filled(slot)
            case FieldEquals() | FieldCompare():
                return is_met(condition, self._value(condition))
            case AllOf(parts):
                return all(map(self.holds, parts))
            case AnyOf(parts):
                return any(map(self.holds, parts))
            case Not(inner):
                return not self.holds(inner)
            case StageFailed() | VisitsExhausted():
                return False
        assert_never(condition)

    def tested_values(self, edges: Iterable[Edge]) -> dict[str, Json]:
        """Return the value of each field that the edges test, by its slot and field."""
        tests = (test for edge in edges if edge.condition is not ALWAYS for test in field_tests_in(edge.condition))
        return {f"{test.artifact}.{test.field}": self._value(test) for test in tests}

    def _value(self, test: FieldTest) -> Json:
        shape = self._flow.slots.shape(test.artifact, self._kinds)
        return lookup(self.get(test.artifact), test.field, lengths=bool(shape and shape.is_length(test.field)))


def values_in_words(values: Mapping[str, Json]) -> str:
    told = [f"{clipped(name)} is {'absent' if v is ABSENT else literal(v)}" for name, v in values.items()]
    return listing(told[:MOST_LISTED])


def _is_filled(value: Json) -> bool:
    return value is not ABSENT and not (isinstance(value, Gathered) and value.has_gap)


def _holds_anything(value: Json) -> bool:
    return value.holds_anything if isinstance(value, Gathered) else value is not ABSENT

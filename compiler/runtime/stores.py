"""The slots as one pass through a branch sees them, and what its edges' conditions make of them."""

from collections.abc import Iterable, Mapping
from typing import assert_never

from plan_compiler.base.conditions import (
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
)
from plan_compiler.base.json_values import ABSENT, COMPARISONS, Json, comparable, is_number, lookup
from plan_compiler.base.words import MOST_LISTED, clipped, listing, literal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge
from plan_compiler.registry import Kind


class Gathered(list[Json]):
    """A per-item slot as it is outside its group: a list in item order, with None for each gap."""

    def __init__(self, values: Iterable[Json]) -> None:
        values = list(values)
        super().__init__(None if value is ABSENT else value for value in values)
        self.has_gap = not all(map(_is_filled, values))


class SlotStore:
    """Values are never changed in place, so they can be shared."""

    def __init__(self, flow: Flow, kinds: Mapping[str, Kind], levels: tuple[dict[str, Json], ...]) -> None:
        self._flow, self._kinds = flow, kinds
        # The run's own slots, then those of each item that this lies in.
        self._levels = levels
        self.innermost = levels[-1]

    def for_item(self, slot: str, item: Json) -> "SlotStore":
        return SlotStore(self._flow, self._kinds, (*self._levels, {slot: item}))

    def get(self, slot: str) -> Json:
        """ABSENT for an empty slot."""
        for level in reversed(self._levels):
            if slot in level:
                return level[slot]
        return ABSENT

    def put(self, slot: str, value: Json) -> None:
        """ABSENT empties it."""
        home = self._flow.slots.homes.get(slot) if self._flow.branches else None
        level = self._levels[len(home.items) if home else 0]
        if value is ABSENT:
            level.pop(slot, None)
        else:
            level[slot] = value

    def holds(self, condition: Condition) -> bool:
        match condition:
            case Always():
                return True
            case Validated(slot):
                return _is_filled(self.get(slot))
            case FieldEquals(value=value):
                return comparable(self._value(condition)) == comparable(value)
            case FieldCompare(op=op, value=value):
                found = self._value(condition)
                return is_number(found) and COMPARISONS[op](found, value)
            case AllOf(parts):
                return all(map(self.holds, parts))
            case AnyOf(parts):
                return any(map(self.holds, parts))
            case Not(inner):
                return not self.holds(inner)
            case StageFailed() | VisitsExhausted():
                return False
        assert_never(condition)

    def tested_values(self, edges: Iterable[Edge]) -> str:
        """As a clause for a reason."""
        tests = (test for edge in edges for test in field_tests_in(edge.condition))
        values = {f"{test.artifact}.{test.field}": self._value(test) for test in tests}
        told = [f"{clipped(name)} is {'absent' if v is ABSENT else literal(v)}" for name, v in values.items()]
        return f" when {listing(told[:MOST_LISTED])}" if told else ""

    def _value(self, test: FieldTest) -> Json:
        shape = self._flow.slots.shape(test.artifact, self._kinds)
        return lookup(self.get(test.artifact), test.field, lengths=bool(shape and shape.is_length(test.field)))


def _is_filled(value: Json) -> bool:
    return value is not ABSENT and not (isinstance(value, Gathered) and value.has_gap)

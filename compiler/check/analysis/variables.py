"""Slots and formulas in terms of a layout's variables, and back."""

from collections.abc import Collection, Iterable

from plan_compiler.base.conditions import ALWAYS, AllOf, AnyOf, FieldCompare, FieldEquals, Not, Validated
from plan_compiler.base.json_values import Json
from plan_compiler.check.analysis.diagrams import BLANK_STATE, FALSE, NO_STATES, TRUE, Diagrams, Predicate, States
from plan_compiler.check.analysis.layout import Layout
from plan_compiler.check.analysis.moves import (
    FIELD,
    FILLED,
    AnySet,
    Cell,
    Every,
    Formula,
    HoldsNoList,
    Some,
    Unless,
    cell_of,
)
from plan_compiler.check.analysis.values import Choice


class Variables:
    def __init__(self, layout: Layout, diagrams: Diagrams) -> None:
        self._layout, self._diagrams = layout, diagrams
        self._artifacts: dict[str, States] = {}

    def mask(self, slot: str) -> int:
        return self._layout.mask(self._layout.cells.get(slot, ()))

    def flags(self, cells: Iterable[Cell]) -> States:
        """The state in which only these are true, as far as they are kept."""
        variables = self._layout.variables
        return self._diagrams.state({variables[cell].start for cell in cells if cell in variables})

    def artifacts(self, slot: str) -> States:
        """Every way for the slot to be filled."""
        diagrams, variables = self._diagrams, self._layout.variables
        known: dict[tuple[int, str], States] = {}

        def any_of(choices: tuple[Choice, ...], field: str) -> States:
            if (id(choices), field) not in known:
                bits, states = variables.get((FIELD, slot, field), ()), NO_STATES
                diagrams.budget.spend(len(choices))
                for choice in choices:
                    own = diagrams.state([bit for place, bit in enumerate(bits) if choice.number >> place & 1])
                    parts = [any_of(inner, f"{field}.{n}" if field else n) for n, inner in choice.children.items()]
                    states = diagrams.union(states, diagrams.join_all([own, *parts]) if parts else own)
                known[id(choices), field] = states
            return known[id(choices), field]

        if slot not in self._artifacts:
            encoding = self._layout.encodings.get(slot)
            values = any_of(encoding.choices, "") if encoding else BLANK_STATE
            self._artifacts[slot] = diagrams.join(self.flags([(FILLED, slot)]), values)
        return self._artifacts[slot]

    def values_in(self, slot: str, state: Collection[int]) -> dict[str, Json]:
        """For a slot with tested fields, their values as that state has them, and under "" the whole artifact."""
        encoding, numbers = self._layout.encodings[slot], {}
        for field in encoding.classes:
            bits = self._layout.variables[FIELD, slot, field]
            numbers[field] = sum(1 << place for place, bit in enumerate(bits) if bit in state)
        return encoding.values(numbers)

    def predicate(self, formula: Formula, wanted: bool = True) -> Predicate:
        """Where the formula is as `wanted`. An empty slot's variables are all false, and so are its tests."""
        if formula is ALWAYS:
            return int(wanted)
        variables = self._layout.variables
        match formula:
            case FieldEquals() | FieldCompare() | HoldsNoList():
                classes = self._layout.encodings[formula.artifact].classes[formula.field]
                return self._diagrams.between(variables[cell_of(formula)], *classes.where_true(formula), wanted)
            case Validated():
                return self._diagrams.any_true(variables[cell_of(formula)], wanted)
            case AnySet(cells):
                return self._diagrams.any_true([variables[cell].start for cell in cells], wanted)
            case Not(inner) | Unless(inner):
                return self.predicate(inner, not wanted)
            case AllOf(parts) | AnyOf(parts) | Every(parts) | Some(parts):
                deciding = FALSE if isinstance(formula, AllOf | Every) == wanted else TRUE
                return self._diagrams.combine([self.predicate(part, wanted) for part in parts], deciding)
        return TRUE if wanted else FALSE

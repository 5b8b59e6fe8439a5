"""Slots and conditions in terms of a layout's variables, and back."""

from collections.abc import Collection

from plan_compiler.base.json_values import Json
from plan_compiler.check.analysis.diagrams import BLANK_STATE, FALSE, NO_STATES, TRUE, Diagrams, Predicate, States
from plan_compiler.check.analysis.layout import FIELD, FILLED, Cell, Layout, cell_of
from plan_compiler.check.analysis.values import Choice
from plan_compiler.plan.model import AllOf, AnyOf, Condition, FieldCompare, FieldEquals, Not, Validated


class Slots:
    def __init__(self, layout: Layout, diagrams: Diagrams) -> None:
        self._layout, self._diagrams = layout, diagrams

    def mask(self, slot: str) -> int:
        cells = self._layout.cells.get(slot)
        return sum(map(self._layout.mask, cells)) if cells else 0

    def flag(self, cell: Cell) -> States:
        """The state in which only this cell is true; the blank one if the cell is not kept."""
        variables = self._layout.variables.get(cell)
        return self._diagrams.state(variables) if variables else BLANK_STATE

    def is_set(self, cell: Cell, wanted: bool = True) -> Predicate:
        return self._diagrams.between(self._layout.variables[cell], 1, 1, wanted)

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

        encoding = self._layout.encodings.get(slot)
        return diagrams.join(self.flag((FILLED, slot)), any_of(encoding.choices, "") if encoding else BLANK_STATE)

    def artifact_in(self, slot: str, state: Collection[int]) -> Json:
        """An artifact for a slot with tested fields, as that state has it."""
        encoding, numbers = self._layout.encodings[slot], {}
        for field in encoding.classes:
            bits = self._layout.variables[FIELD, slot, field]
            numbers[field] = sum(1 << place for place, bit in enumerate(bits) if bit in state)
        return encoding.artifact(numbers)

    def predicate(self, condition: Condition, wanted: bool = True) -> Predicate:
        """Where the condition is as `wanted`. An empty slot's variables are all false, and so are its tests."""
        match condition:
            case FieldEquals() | FieldCompare():
                classes = self._layout.encodings[condition.artifact].classes[condition.field]
                bits = self._layout.variables[cell_of(condition)]
                return self._diagrams.between(bits, *classes.where_true(condition), wanted)
            case Validated():
                return self.is_set(cell_of(condition), wanted)
            case Not(inner):
                return self.predicate(inner, not wanted)
            case AllOf(parts) | AnyOf(parts):
                deciding = FALSE if isinstance(condition, AllOf) == wanted else TRUE
                return self._diagrams.combine([self.predicate(part, wanted) for part in parts], deciding)
        return TRUE if wanted else FALSE

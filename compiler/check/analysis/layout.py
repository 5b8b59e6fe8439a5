"""Which variables a state has, and in what order.

The order decides whether diagrams stay small: variables that depend on each other must stand close. So each
goes where it is first used, except that what a stage writes goes beside the test that decided whether it runs.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Final, TypeAlias

from plan_compiler.base.json_values import comparable
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.values import Encoding
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import FieldEquals, FieldTest, Test, Validated
from plan_compiler.registry import Gate, Registry

# One fact of a state: what it says, and of which slot, stage or field.
Cell: TypeAlias = tuple[str, ...]

FILLED: Final = "filled"
FIELD: Final = "field"
HAS_RUN: Final = "has run"
# For a gate: the latest check to write this slot did not pass.
OBJECTS: Final = "objects"
# For a gate: it applies to this run; no check has run since it last came to apply.
BINDS: Final[Cell] = ("binds",)
UNCHECKED: Final[Cell] = ("unchecked",)

# A slot with more tested fields is taken for a set of switches, each of which belongs where it is used.
_MOST_FIELDS_KEPT_TOGETHER: Final = 2
_HEAD: Final[Cell] = ()


def gate_test(gate: Gate, slot: str) -> FieldEquals:
    return FieldEquals(slot, gate.field, gate.value)


def cell_of(test: Test) -> Cell:
    return (FILLED, test.artifact) if isinstance(test, Validated) else (FIELD, test.artifact, test.field)


class Layout:
    def __init__(
        self, flow: Flow, registry: Registry, needs: Mapping[str, Sequence[str]], gate: Gate | None, budget: Budget
    ) -> None:
        self._flow, self._gate = flow, gate
        tests = [test for found in flow.tests.values() for test in found]
        if gate:
            tests += (gate_test(gate, stage.produces) for stage in flow.plan.stages if stage.kind == gate.kind)
        self.encodings = self._encode(tests, registry, budget)
        watched = [slot for slots in needs.values() for slot in slots]
        watched += (test.artifact for test in tests if isinstance(test, Validated))
        #: What is kept of each slot. Most slots have no entry.
        self.cells: dict[str, list[Cell]] = {slot: [(FILLED, slot)] for slot in watched}
        for slot, encoding in self.encodings.items():
            self.cells.setdefault(slot, []).extend((FIELD, slot, field) for field in encoding.classes)
        self._next: dict[Cell, Cell | None] = {_HEAD: None}
        self._last = _HEAD
        self._arrange()
        #: Each cell's variables, low bit first.
        self.variables: dict[Cell, range] = {}
        count, cell = 0, self._next[_HEAD]
        while cell:
            width = self.encodings[cell[1]].classes[cell[2]].width if cell[0] == FIELD else 1
            self.variables[cell] = range(count, count + width)
            count, cell = count + width, self._next[cell]

    def mask(self, cell: Cell) -> int:
        variables = self.variables.get(cell)
        return ((1 << len(variables)) - 1) << variables.start if variables else 0

    def _encode(self, tests: list[Test], registry: Registry, budget: Budget) -> dict[str, Encoding]:
        by_slot: dict[str, list[FieldTest]] = {}
        for test in tests:
            if not isinstance(test, Validated):
                by_slot.setdefault(test.artifact, []).append(test)
        shared: dict[Hashable, Encoding] = {}
        encodings = {}
        for slot, found in by_slot.items():
            kind = self._flow.slot_kinds[slot]
            key = kind, frozenset((test.type, test.field, comparable(test.value)) for test in found)
            if key not in shared:
                shared[key] = Encoding(registry.kinds[kind].schema.shape, found, budget)
            encodings[slot] = shared[key]
        return encodings

    def _place(self, cell: Cell, after: Cell | None = None) -> Cell:
        if cell not in self._next:
            after = after or self._last
            self._next[cell], self._next[after] = self._next[after], cell
            if after == self._last:
                self._last = cell
        return cell

    def _arrange(self) -> None:
        flow, gate = self._flow, self._gate
        deciders: dict[str, Cell] = {}
        for name in flow.order:
            stage, decider = flow.stages[name], deciders.get(name)
            if cells := self.cells.get(stage.produces):
                is_small = sum(cell[0] == FIELD for cell in cells) <= _MOST_FIELDS_KEPT_TOGETHER
                for cell in cells:
                    if cell[0] == FILLED or (decider and is_small):
                        self._place(cell, decider)
            if name in flow.limits and flow.edges(name, "exhausted"):
                self._place((HAS_RUN, name), decider)
            if gate and stage.kind == gate.kind:
                self._place((OBJECTS, stage.produces), self._place((FIELD, stage.produces, gate.field), decider))
            for edge in flow.outgoing[name]:
                tested = None
                for test in flow.tests.get(edge.index, ()):
                    tested = self._place(cell_of(test), tested)
                # A last, unconditional edge is decided by the tests before it.
                decider = tested or decider
                if decider and edge.target in flow.stages and (tested or len(flow.sources[edge.target]) == 1):
                    deciders.setdefault(edge.target, decider)
        for cells in self.cells.values():
            for cell in cells:
                self._place(cell)
        if gate:
            self._place(BINDS)
            self._place(UNCHECKED)

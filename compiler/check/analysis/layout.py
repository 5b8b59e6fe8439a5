"""Which variables a state has, and in what order.

The order decides whether diagrams stay small: variables that depend on each other must stand close. So each
goes with the stage that writes it, and that goes beside the test that decided whether it runs.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Final

from plan_compiler.base.conditions import Validated
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.moves import FIELD, FILLED, AnySet, Atom, Cell, ValueTest, cell_of
from plan_compiler.check.analysis.values import Encoding
from plan_compiler.plan.flow import Flow
from plan_compiler.registry import Kind

# A slot with more tested fields is taken for a set of switches, each of which belongs where it is used.
_MOST_FIELDS_KEPT_TOGETHER: Final = 3
_HEAD: Final[Cell] = ()


class Layout:
    def __init__(
        self, flow: Flow, kinds: Mapping[str, Kind], order: Iterable[str], read: Iterable[Atom], budget: Budget
    ) -> None:
        """Only what is `read` somewhere gets a variable. `order` has the stages, each group's inside it."""
        self._flow = flow
        #: What is kept of each slot. Most slots have no entry.
        self.cells: dict[str, list[Cell]] = {}
        self._flags: dict[str, dict[Cell, None]] = {}
        tests: dict[str, list[ValueTest]] = {}
        for atom in dict.fromkeys(read):
            if isinstance(atom, AnySet):
                for cell in atom.cells:
                    self._flags.setdefault(cell[1], {})[cell] = None
            elif isinstance(atom, Validated):
                self.cells[atom.artifact] = [(FILLED, atom.artifact)]
            else:
                tests.setdefault(atom.artifact, []).append(atom)
        self.encodings = self._encode(tests, kinds, budget)
        for slot, encoding in self.encodings.items():
            self.cells.setdefault(slot, []).extend((FIELD, slot, field) for field in encoding.classes)
        self._next: dict[Cell, Cell | None] = {_HEAD: None}
        self._last = _HEAD
        self._lasting: set[str] = set()
        if self.cells or self._flags:
            self._arrange(order)
        #: Each cell's variables, low bit first.
        self.variables: dict[Cell, range] = {}
        count = 0
        # A field that only its own stage's edges read is gone a moment later, and costs least at the root.
        for cell in sorted(self._arranged(), key=self._is_fleeting):
            width = self.encodings[cell[1]].classes[cell[2]].width if cell[0] == FIELD else 1
            self.variables[cell] = range(count, count + width)
            count += width

    def mask(self, cells: Iterable[Cell]) -> int:
        mask = 0
        for cell in cells:
            if variables := self.variables.get(cell):
                mask |= ((1 << len(variables)) - 1) << variables.start
        return mask

    def _arranged(self) -> Iterator[Cell]:
        cell = self._next[_HEAD]
        while cell:
            yield cell
            cell = self._next[cell]

    def _is_fleeting(self, cell: Cell) -> bool:
        return cell[0] == FIELD and cell[1] not in self._lasting

    def _encode(
        self, tests: dict[str, list[ValueTest]], kinds: Mapping[str, Kind], budget: Budget
    ) -> dict[str, Encoding]:
        shared: dict[Hashable, Encoding] = {}
        encodings = {}
        for slot, found in tests.items():
            shape = self._flow.slots.shape(slot, kinds)
            assert shape is not None, "the names phase has checked it"
            key = shape, frozenset(map(Encoding.signature, found))
            if key not in shared:
                shared[key] = Encoding(shape, found, budget)
            encodings[slot] = shared[key]
        return encodings

    def _place(self, cell: Cell, after: Cell | None = None) -> Cell:
        if cell not in self._next:
            after = after or self._last
            self._next[cell], self._next[after] = self._next[after], cell
            if after == self._last:
                self._last = cell
        return cell

    def _arrange(self, order: Iterable[str]) -> None:
        flow = self._flow
        deciders: dict[str, Cell] = {}
        written = {entry.name for entry in flow.plan.inputs}
        for name in order:
            stage, decider = flow.stages[name], deciders.get(name)
            written.add(slot := stage.written_slot)
            self._lasting.update(stage.required_slots if stage.for_each else ())
            cells = self.cells.get(slot, [])
            if len(cells) > _MOST_FIELDS_KEPT_TOGETHER + 1:
                cells = [cell for cell in cells if cell[0] == FILLED]
            neighbour, flags = decider, self._flags.get(name)
            for cell in (*cells, *sorted(flags, key=lambda flag: flag[2:-1])) if flags else cells:
                neighbour = self._place(cell, neighbour)
            if decider:
                deciders |= dict.fromkeys(stage.starts, decider)
            for edge in flow.outgoing[name]:
                tested = None
                for test in flow.tests.get(edge.index, ()):
                    if test.artifact != stage.produces:
                        self._lasting.add(test.artifact)
                    # A slot that only a later stage fills has to wait for that stage.
                    if test.artifact in written:
                        tested = self._place(cell_of(test), tested)
                # A last, unconditional edge is decided by the tests before it.
                decider = tested or decider
                if decider and edge.target in flow.stages and (tested or len(flow.sources[edge.target]) == 1):
                    deciders.setdefault(edge.target, decider)
        for cell in chain(*self.cells.values(), *self._flags.values()):
            self._place(cell)

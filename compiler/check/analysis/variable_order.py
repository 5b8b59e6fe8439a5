"""The variables of a state, and the bits of each.

The order of the bits decides whether decision diagrams stay small: variables that depend on each other must stand
close. So each goes with the stage that writes it, and that goes beside the test that decided whether it runs. The
order changes no result.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Final

from attrs import evolve

from plan_compiler.base.conditions import Validated
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.ir import (
    AnySet,
    Atom,
    Control,
    ControlFlag,
    FieldClass,
    Filled,
    Flag,
    Program,
    StateVariable,
    ValueTest,
    variables_of,
)
from plan_compiler.check.analysis.value_classes import ArtifactClasses, FieldClasses
from plan_compiler.registry import Kind

# A slot with more tested fields is taken for a set of switches, each of which belongs where it is used.
_MOST_FIELDS_KEPT_TOGETHER: Final = 3
# A stage that tests no more slots than this decides about one part of the plan, such as whether to do it again.
_MOST_SLOTS_KEPT_TOGETHER: Final = 4


class VariableOrder:
    """The order has a variable only for what some atom reads."""

    def __init__(self, program: Program, kinds: Mapping[str, Kind], read: Iterable[Atom], budget: Budget) -> None:
        self._flow = flow = program.flow
        #: The variables of each slot. Most slots have none, and no entry.
        self.of_slot: dict[str, list[StateVariable]] = {}
        self._flags_beside: dict[str, dict[Flag, None]] = {}
        tests: dict[str, list[ValueTest]] = {}
        for atom in dict.fromkeys(read):
            if isinstance(atom, AnySet):
                for flag in atom.flags:
                    self._flags_beside.setdefault(self._stage_of(flag), {})[flag] = None
            elif isinstance(atom, Validated):
                self.of_slot[atom.artifact] = [Filled(atom.artifact)]
            else:
                tests.setdefault(atom.artifact, []).append(atom)
        self.classes = self._classify(tests, kinds, budget)
        for slot, classes in self.classes.items():
            self.of_slot.setdefault(slot, []).extend(FieldClass(slot, field) for field in classes.fields)

        self._sequence = _LinkedList()
        self._lasting: set[str] = set()
        if self.of_slot or self._flags_beside:
            self._arrange(filter(flow.stages.__contains__, program.transitions))
        #: Each variable's bits, the low one first.
        self.bits: dict[StateVariable, range] = {}
        self.size = 0
        for variable in sorted(self._sequence, key=self._is_near_the_root):
            width = self.field_classes(variable).width if isinstance(variable, FieldClass) else 1
            self.bits[variable] = range(self.size, self.size + width)
            self.size += width

    def field_classes(self, variable: FieldClass) -> FieldClasses:
        return self.classes[variable.slot].fields[variable.field]

    def mask(self, variables: Iterable[StateVariable]) -> int:
        """Return the bits of those of the variables that a state has."""
        mask = 0
        for variable in variables:
            if bits := self.bits.get(variable):
                mask |= ((1 << len(bits)) - 1) << bits.start
        return mask

    def _stage_of(self, flag: Flag) -> str:
        if isinstance(flag, ControlFlag):
            return flag.stage
        return flag.fact.stage or self._flow.slots.writers.get(flag.fact.slot, [flag.region.start])[0]

    def _is_near_the_root(self, variable: StateVariable) -> bool:
        """Return whether the variable changes often, which costs least at the root.

        Each branch of a group may change its outcome, and a field that only its own stage's edges read is soon gone.
        """
        if isinstance(variable, ControlFlag):
            return variable.meaning in (Control.IS_FAILING, Control.COUNT)
        return isinstance(variable, FieldClass) and variable.slot not in self._lasting

    def _classify(
        self, tests: dict[str, list[ValueTest]], kinds: Mapping[str, Kind], budget: Budget
    ) -> dict[str, ArtifactClasses]:
        shared: dict[Hashable, ArtifactClasses] = {}
        classes = {}
        for slot, found in tests.items():
            shape = self._flow.slots.shape(slot, kinds)
            assert shape is not None, "the names phase has checked it"
            key = shape, frozenset(evolve(test, artifact="") for test in found)
            if key not in shared:
                shared[key] = ArtifactClasses(shape, found, budget)
            classes[slot] = shared[key]
        return classes

    def _arrange(self, names: Iterable[str]) -> None:
        flow, place = self._flow, self._sequence.insert
        deciders: dict[str, StateVariable] = {}
        written = {entry.name for entry in flow.plan.inputs}
        for name in names:
            stage, decider = flow.stages[name], deciders.get(name)
            written.add(slot := stage.written_slot)
            self._lasting.update(stage.required_slots if stage.for_each else ())
            own = self.of_slot.get(slot, [])
            if len(own) > _MOST_FIELDS_KEPT_TOGETHER + 1:
                own = [variable for variable in own if isinstance(variable, Filled)]
            neighbour = decider
            for variable in (*own, *sorted(self._flags_beside.get(name, ()), key=_slot_of)):
                neighbour = place(variable, neighbour)
            if decider:
                deciders |= dict.fromkeys(stage.starts, decider)
            read = {test.artifact for edge in flow.outgoing[name] for test in flow.tests.get(edge.index, ())}
            for edge in flow.outgoing[name]:
                tested = None
                for test in flow.tests.get(edge.index, ()):
                    if test.artifact != stage.produces:
                        self._lasting.add(test.artifact)
                    # Where a stage sums up many slots that later stages fill, each belongs with its own writer.
                    if test.artifact in written or len(read) <= _MOST_SLOTS_KEPT_TOGETHER:
                        tested = place(variables_of(test)[0], tested)
                # A last, unconditional edge is decided by the tests before it.
                decider = tested or decider
                if decider and edge.target in flow.stages and (tested or len(flow.sources[edge.target]) == 1):
                    deciders.setdefault(edge.target, decider)
        for variable in chain(*self.of_slot.values(), *self._flags_beside.values()):
            place(variable)


def _slot_of(flag: Flag) -> str:
    if isinstance(flag, ControlFlag):
        return str(flag.detail[0]) if flag.detail else ""
    return flag.fact.slot


class _LinkedList:
    """A list of variables that takes an insertion anywhere in constant time."""

    def __init__(self) -> None:
        self._next: dict[StateVariable | None, StateVariable | None] = {None: None}
        self._last: StateVariable | None = None

    def insert(self, variable: StateVariable, after: StateVariable | None = None) -> StateVariable:
        """Put the variable after another one, or else last, and return it. One that is in the list already stays."""
        if variable not in self._next:
            after = after or self._last
            self._next[variable], self._next[after] = self._next[after], variable
            if after == self._last:
                self._last = variable
        return variable

    def __iter__(self) -> Iterator[StateVariable]:
        variable = self._next[None]
        while variable:
            yield variable
            variable = self._next[variable]

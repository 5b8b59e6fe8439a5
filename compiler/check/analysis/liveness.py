"""Liveness slices a program down to what its conditions and the probes depend on.

A variable is live at a point if it may be read from there on before it is written. The solvers forget each variable
as soon as it is dead, and skip each effect that writes only dead ones. No answer depends on what they drop, and a
long plan's states stay as small as its widest moment.
"""

from collections.abc import Iterator, Mapping

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.limits import BUDGET_PER_PART
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.fixpoint import Worklist
from plan_compiler.check.analysis.ir import (
    Effect,
    FieldClass,
    Formula,
    GuardedAssignment,
    Probes,
    Program,
    SlotWrite,
    Transition,
    atoms,
    variables_of,
)
from plan_compiler.check.analysis.variable_order import VariableOrder
from plan_compiler.plan.model import DONE, Stage
from plan_compiler.registry import Kind


class Liveness:
    """A program, its variables, and where each is live. A set of variables is a mask of their bits."""

    def __init__(self, program: Program, kinds: Mapping[str, Kind], probes: Probes, budget: Budget) -> None:
        self.program, self.probes = program, probes
        budget.grant(BUDGET_PER_PART * program.size)
        # Formulas are told apart by identity, since hashing a large condition would walk through it.
        read = {key: list(atoms(formula)) for key, formula in {id(f): f for f in self._formulas()}.items()}
        self.order = order = VariableOrder(program, kinds, (atom for found in read.values() for atom in found), budget)
        self._reads = {key: order.mask(v for atom in found for v in variables_of(atom)) for key, found in read.items()}
        self._writes: dict[Effect, int] = {}
        self.at = dict.fromkeys(program.transitions, 0) | {DONE: self._probed(DONE)}
        if order.size:
            self._solve(budget)

    def after(self, transition: Transition) -> int:
        """Return what is live once the transition's effects have happened."""
        live = 0
        for successor in transition.successors:
            live |= self.at.get(successor.target, 0) | self._reads[id(successor.condition)]
        return live

    def effects(self, transition: Transition) -> list[Effect]:
        """Return the effects that matter, in order."""
        return self._slice(transition, self.after(transition))[1][::-1]

    def writes(self, effect: Effect) -> int:
        if effect not in self._writes:
            if isinstance(effect, SlotWrite):
                self._writes[effect] = self.order.mask(self.order.of_slot.get(effect.slot, ()))
            else:
                self._writes[effect] = self.order.mask(effect.clears + effect.sets)
        return self._writes[effect]

    def is_tested_after(self, stage: Stage, field: str) -> bool:
        """Return whether an edge can read that field of the stage's artifact before its slot is written again."""
        return bool(self.after(self.program.successes[stage.id]) & self.order.mask([FieldClass(stage.produces, field)]))

    def _formulas(self) -> Iterator[Formula]:
        for formulas in self.probes.values():
            yield from formulas
        for transitions in self.program.transitions.values():
            for transition in transitions:
                yield transition.guard
                yield from (successor.condition for successor in transition.successors)
                yield from (effect.when for effect in transition.effects if isinstance(effect, GuardedAssignment))

    def _probed(self, point: str) -> int:
        live = 0
        for formula in self.probes.get(point, ()):
            live |= self._reads[id(formula)]
        return live

    def _solve(self, budget: Budget) -> None:
        program = self.program
        worklist = Worklist(program, budget, program.transitions, backward=True)
        for point in worklist:
            live = self._probed(point)
            for transition in program.transitions[point]:
                later = self.after(transition)
                live |= self._reads[id(transition.guard)] | (later and self._slice(transition, later)[0])
            if live != self.at[point]:
                self.at[point] = live
                for arc in program.incoming[point]:
                    worklist.add(arc.source)

    def _slice(self, transition: Transition, live: int) -> tuple[int, list[Effect]]:
        """Return what is live before the effects if `live` is after them, and those that matter, the last first."""
        kept: list[Effect] = []
        for effect in reversed(transition.effects):
            writes = self.writes(effect)
            # A trace shows the fields of each artifact, so one is chosen even if nothing reads it.
            if writes & live or (writes and isinstance(effect, SlotWrite)):
                kept.append(effect)
                if isinstance(effect, SlotWrite) or effect.when is ALWAYS:
                    live &= ~writes
                else:
                    live |= self._reads[id(effect.when)]
        return live, kept

"""A state space holds every state that a run can be in at each point of a program. This is the exact analysis."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Final

from plan_compiler.base.limits import BUDGET_PER_PART
from plan_compiler.check.analysis import pruning
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.counterexample import CounterexampleSearch
from plan_compiler.check.analysis.fixpoint import least_fixpoint
from plan_compiler.check.analysis.ir import ENTRY, Arc, GateModel, Probes
from plan_compiler.check.analysis.liveness import Liveness
from plan_compiler.check.analysis.lowering import lower
from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.zdd import BLANK_STATE, NO_STATES, States
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.registry import Registry

#: Each pass is granted something for its size. One that is repeated pays this for each part, so that repeats end.
REPEAT_COST: Final = 2 * BUDGET_PER_PART


def state_spaces(
    flow: Flow, registry: Registry, budget: Budget, probes: Probes, gate: GateModel | None = None
) -> Iterator["StateSpace"]:
    """Yield state spaces with ever fewer runs left out. The last one answers the probes exactly."""
    pruned: Set[Branch] = pruning.prunable(flow)
    while True:
        program = lower(flow, registry.kinds, pruned, gate)
        space = StateSpace(TransitionSystem(Liveness(program, registry.kinds, probes, budget), budget), registry)
        yield space
        harmless = pruning.harmless(space.system, space.reached, pruned, gate.visible_branches if gate else set())
        if harmless == pruned:
            return
        pruned = harmless
        budget.spend(REPEAT_COST * program.size)


class StateSpace:
    def __init__(self, system: TransitionSystem, registry: Registry) -> None:
        self.system, self.program = system, system.program
        seeds = {ENTRY: BLANK_STATE}
        #: These are the states at each point that some run reaches.
        self.reached = least_fixpoint(self.program, system.zdd, seeds, self.program.outgoing, system.forward)
        self.counterexamples = CounterexampleSearch(system, registry)

    def at(self, point: str) -> States:
        return self.reached.get(point, NO_STATES)

    def along(self, arc: Arc) -> States:
        return self.at(arc.source) and self.system.taking(arc, self.at(arc.source))

    def traps(self) -> Iterator[Mapping[str, States]]:
        """Yield, for each loop that has them and by stage, the states from which only a setback leads out of it."""
        caught: set[str] = set()
        # Inner loops come first, and one of them accounts for the loops around it.
        for first, points in self.program.loops.items():
            if caught.isdisjoint(points) and (trapped := self._trapped(points)):
                caught.update(trapped)
                if trap := {name: trapped[name] for name in self.program.flow.loop_of[first] if name in trapped}:
                    yield trap

    def _trapped(self, points: Sequence[str]) -> dict[str, States]:
        """Return the reached states of a loop, less those that a backward search from its exits finds."""
        system, program, zdd, reached = self.system, self.program, self.system.zdd, self.reached
        inside = {p: [a for a in program.incoming[p] if not a.transition.is_setback] for p in points if p in reached}
        leaving: dict[str, States] = {}
        for point in inside:
            for arc in program.outgoing[point]:
                if not arc.transition.is_setback and arc.target not in inside and (states := self.along(arc)):
                    found = system.preimage(arc.transition, reached[point], states)
                    leaving[point] = zdd.union(leaving.get(point, NO_STATES), found)

        def transfer(arc: Arc, escaping: States) -> States:
            entering = reached[arc.source]
            return NO_STATES if leaving.get(arc.source) == entering else system.backward(arc, entering, escaping)

        escaping = least_fixpoint(program, zdd, leaving, inside, transfer, backward=True)
        trapped = {point: zdd.without(reached[point], escaping.get(point, NO_STATES)) for point in inside}
        return {point: states for point, states in trapped.items() if states}

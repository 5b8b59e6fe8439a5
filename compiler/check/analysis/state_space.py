"""Every state that a run of a program can be in, at each of its points. This is the exact analysis."""

from collections.abc import Iterator, Mapping, Sequence

from plan_compiler.check.analysis.counterexample import CounterexampleSearch
from plan_compiler.check.analysis.fixpoint import least_fixpoint
from plan_compiler.check.analysis.ir import ENTRY, Arc
from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.zdd import BLANK_STATE, NO_STATES, States
from plan_compiler.plan.model import Edge
from plan_compiler.registry import Registry


class StateSpace:
    def __init__(self, system: TransitionSystem, registry: Registry) -> None:
        self.system, self.program = system, system.program
        seeds = {ENTRY: BLANK_STATE}
        #: The states at each point that some run reaches.
        self.reached = least_fixpoint(self.program, system.zdd, seeds, self.program.outgoing, system.forward)
        self.counterexamples = CounterexampleSearch(system, registry)

    def at(self, point: str) -> States:
        return self.reached.get(point, NO_STATES)

    def along(self, arc: Arc) -> States:
        return self.at(arc.source) and self.system.taking(arc, self.at(arc.source))

    def is_ever_true(self, edge: Edge) -> bool:
        """Return whether the edge's condition is ever true when its stage has succeeded."""
        success = self.program.successes[edge.source]
        return self.system.can_hold(self.system.image(success, self.at(success.source)), edge.condition)

    def trapped_stages(self) -> set[str]:
        """Return each stage at which a run can be in a state from which only a setback leads out of its loop."""
        loop_of, loops = self.program.flow.loop_of, self.program.loops
        return {name for first in loops for name in self._trapped(loops[first]).keys() & loop_of[first]}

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

"""Every state that a run can be in, at each stage and along each edge: what the rules of the runs phase are given."""

from functools import cached_property

from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.doubts import Doubts
from plan_compiler.check.analysis.machine import Link, Machine, Probes
from plan_compiler.check.analysis.moves import Formula
from plan_compiler.check.analysis.needs import doubtful_needs
from plan_compiler.check.analysis.spread import spread
from plan_compiler.check.analysis.tracer import Tracer
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Validated
from plan_compiler.registry import Gate, Registry


class Exploration:
    """Of a plan whose names are sound. It follows the plan's needs or, if given one, a gate's doubts."""

    def __init__(self, flow: Flow, registry: Registry, budget: Budget, gate: Gate | None = None) -> None:
        self.flow, self.registry, self._budget = flow, registry, budget
        #: By stage, the needs that the arrows alone do not prove.
        self.doubtful_needs = {} if gate else doubtful_needs(flow, budget)
        #: By guarded stage, or for `done`, the states in which the gate may not be passed.
        self.barred: dict[str, Formula] = {}
        doubts = Doubts(flow, gate) if gate else None
        if gate and doubts:
            guarded = {n: b for n, b in flow.branch_of.items() if flow.stages[n].kind == gate.before}
            self.barred = {n: doubts.barred(b) for n, b in (guarded if gate.before else {DONE: flow.main}).items()}
        probes: Probes = {name: [Validated(slot) for slot in slots] for name, slots in self.doubtful_needs.items()}
        probes = {**probes, **{name: [formula] for name, formula in self.barred.items()}}
        self.machine = machine = Machine(flow, registry, budget, probes, doubts)
        self.tracer = Tracer(machine)
        self._reached = spread(machine, {flow.plan.start: machine.initial}, machine.onward, machine.forward)
        #: By stage, in the flow's order. One that no run reaches has no entry.
        self.entering = {name: self._reached[name] for name in flow.order if name in self._reached}
        #: By the edge's index. One that no run takes has no entry.
        self.taken: dict[int, Link] = {}
        #: By stage: how it comes to succeed with no edge true.
        self.unhandled: dict[str, Link] = {}
        for point, states in self._reached.items():
            for link in machine.onward[point]:
                if machine.taking(link, states):
                    if edge := link[1].edge:
                        self.taken[edge.index] = link
                    elif link[1].is_unhandled:
                        self.unhandled[link[0].stage.id] = link

    def following(self, gate: Gate) -> "Exploration":
        return Exploration(self.flow, self.registry, self._budget, gate)

    def at(self, point: str) -> States:
        return self._reached.get(point, NO_STATES)

    def along(self, link: Link) -> States:
        return self.machine.taking(link, self.at(link[0].source))

    def where(self, states: States, formula: Formula, wanted: bool = True) -> States:
        return self.machine.diagrams.select(states, self.machine.variables.predicate(formula, wanted))

    @cached_property
    def traps(self) -> list[dict[str, States]]:
        """For each loop that has them, by stage: the states from which only a setback leads out of it."""
        traps: list[dict[str, States]] = []
        caught: set[str] = set()
        # Inner loops come first, and one of them accounts for the loops around it.
        for first, points in self.machine.lowering.loops.items():
            if caught.isdisjoint(points) and (trap := self._trapped(points)):
                traps.append({name: trap[name] for name in self.flow.loop_of[first] if name in trap})
                caught.update(trap)
        return [trap for trap in traps if trap]

    def _trapped(self, points: list[str]) -> dict[str, States]:
        machine, diagrams, reached = self.machine, self.machine.diagrams, self._reached
        inward = {p: [link for link in machine.inward[p] if not link[0].is_setback] for p in points if p in reached}
        leaving: dict[str, States] = {}
        for point in inward:
            for link in machine.onward[point]:
                if not link[0].is_setback and link[1].target not in inward and (states := self.along(link)):
                    found = machine.before(link[0], reached[point], states)
                    leaving[point] = diagrams.union(leaving.get(point, NO_STATES), found)

        def carry(link: Link, escaping: States) -> States:
            entering = reached[link[0].source]
            return NO_STATES if leaving.get(link[0].source) == entering else machine.backward(link, entering, escaping)

        escaping = spread(machine, leaving, inward, carry, backward=True)
        trapped = {point: diagrams.without(reached[point], escaping.get(point, NO_STATES)) for point in inward}
        return {point: states for point, states in trapped.items() if states}

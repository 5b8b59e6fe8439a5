"""Every state that a run can be in, at each stage and along each edge: what the rules of the runs phase are given."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Final

from plan_compiler.base.conditions import Validated
from plan_compiler.base.limits import BUDGET_PER_PART
from plan_compiler.check.analysis.arrows import Choice, edges_taken
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.doubts import Doubts, Fact
from plan_compiler.check.analysis.machine import Link, Machine, Probes
from plan_compiler.check.analysis.moves import FIELD, Formula
from plan_compiler.check.analysis.needs import doubtful_needs
from plan_compiler.check.analysis.spread import spread
from plan_compiler.check.analysis.tracer import Tracer
from plan_compiler.diagnostics.faults import Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Edge, Plan, Stage
from plan_compiler.registry import Gate, Registry

_CHOICE_BUDGET: Final = 10_000
_PASS_COST: Final = 8 * BUDGET_PER_PART


class Exploration:
    """Of a plan whose names are sound. It follows the plan's needs or, if given them, a gate's doubts."""

    def __init__(
        self,
        flow: Flow,
        registry: Registry,
        budget: Budget,
        doubts: Doubts | None = None,
        *,
        only: Fact | None = None,
        tries_arrows: bool = True,
    ) -> None:
        self.flow, self.registry, self._budget = flow, registry, budget
        #: By stage, the needs that the arrows alone do not prove.
        self.doubtful_needs = {} if doubts else doubtful_needs(flow, budget)
        #: By guarded stage, or for `done`, the states in which the gate may not be passed.
        self.barred: dict[str, Formula] = {}
        self._doubts = doubts
        if doubts:
            gate = doubts.gate
            guarded = {n: b for n, b in flow.branch_of.items() if flow.stages[n].kind == gate.before}
            self.barred = {
                n: doubts.barred(b, only) for n, b in (guarded if gate.before else {DONE: flow.main}).items()
            }
        taken = (
            edges_taken(flow, registry, self._choice) if tries_arrows and not (doubts or self.doubtful_needs) else None
        )
        self._needs_no_machine = taken is not None
        #: The stages that some run reaches.
        self.entering = set(flow.order if taken is not None else flow.stages.keys() & self._reached)
        #: The indexes of the edges that some run takes.
        self.taken = {route.edge.index for _, route in self.links if route.edge} if taken is None else taken
        #: By stage: how it comes to succeed with no edge true.
        self.unhandled = {} if taken is not None else {k[0].stage.id: k for k in self.links if k[1].is_unhandled}

    @cached_property
    def machine(self) -> Machine:
        return self._explored[0]

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.machine)

    @cached_property
    def links(self) -> list[Link]:
        """Those that some run follows."""
        onward, taking = self.machine.onward, self.machine.taking
        return [link for point, states in self._reached.items() for link in onward[point] if taking(link, states)]

    def is_tested_after(self, stage: Stage, field: str) -> bool:
        """Whether an edge can read that field of the stage's artifact before its slot is written again."""
        if not self._needs_no_machine:
            return self.machine.is_read_after(self.machine.lowering.successes[stage.id], (FIELD, stage.produces, field))
        tests = (test for edge in self.flow.exits[stage.id].success for test in self.flow.tests.get(edge.index, ()))
        return any(not isinstance(test, Validated) and test.field == field for test in tests)

    def following(self, gate: Gate) -> "Exploration":
        return Exploration(self.flow, self.registry, self._budget, Doubts(self.flow, gate, self.doubtful_needs))

    def following_each_doubt(self, gate: Gate) -> Iterator["Exploration"]:
        """For doubts that combine in too many ways. Any one of them bars a run, so each can be followed alone."""
        self._budget.renew()
        doubts = Doubts(self.flow, gate, self.doubtful_needs)
        # Paid first, and past what each pass is granted for the plan's size, so that a large plan is refused at once.
        self._budget.spend(len(doubts.possible) * _PASS_COST * (len(self.flow.stages) + len(self.flow.plan.edges)))
        for fact in list[Fact | None](doubts.possible) or [None]:
            yield Exploration(self.flow, self.registry, self._budget, doubts, only=fact)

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
        for first, points in () if self._needs_no_machine else self.machine.lowering.loops.items():
            if caught.isdisjoint(points) and (trap := self._trapped(points)):
                traps.append({name: trap[name] for name in self.flow.loop_of[first] if name in trap})
                caught.update(trap)
        return [trap for trap in traps if trap]

    @cached_property
    def _reached(self) -> dict[str, States]:
        return self._explored[1]

    @cached_property
    def _explored(self) -> tuple[Machine, dict[str, States]]:
        needs = {name: [Validated(slot) for slot in slots] for name, slots in self.doubtful_needs.items()}
        probes: Probes = {**needs, **{name: [formula] for name, formula in self.barred.items()}}
        for follows_all in (False, True):
            machine = Machine(self.flow, self.registry, self._budget, probes, self._doubts, follows_all)
            reached = spread(machine, {self.flow.plan.start: machine.initial}, machine.onward, machine.forward)
            # A branch whose way to `done` turns out to be dead would hide the siblings after it.
            if all(end in reached for start, end in machine.lowering.trusted.items() if start in reached):
                break
        return machine, reached

    def _choice(self, stage: Stage, edges: Sequence[Edge]) -> Choice:
        """From the runs of a plan with only that stage."""
        ends = tuple(Edge(stage.id, DONE, edge.condition, index) for index, edge in enumerate(edges))
        alone = Plan("", stage.id, (), (Stage(stage.id, stage.produces, stage.kind),), ends)
        try:
            # A budget of its own, so that no verdict depends on which choices are remembered.
            runs = Exploration(Flow(alone), self.registry, Budget(_CHOICE_BUDGET), tries_arrows=False)
        except Refusal:
            return None
        return None if runs.unhandled else tuple(index in runs.taken for index in range(len(edges)))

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

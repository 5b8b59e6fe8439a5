"""What each outcome of each stage does to a set of states.

A machine follows at most one gate. Gates do not steer a run, so following them one by one is exact, and
their states never multiply.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from plan_compiler.base.limits import BUDGET_PER_PART
from plan_compiler.check.analysis.agenda import Agenda
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.diagrams import (
    BLANK_STATE,
    NO_STATES,
    NO_VARIABLES,
    TRUE,
    Diagrams,
    Group,
    Predicate,
    States,
)
from plan_compiler.check.analysis.layout import BINDS, FILLED, HAS_RUN, OBJECTS, UNCHECKED, Layout, cell_of, gate_test
from plan_compiler.check.analysis.slots import Slots
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ALWAYS, DONE, Edge, Outcome, Stage
from plan_compiler.registry import Gate, Registry

# An outcome, the edges that are tried after it, and the variables that it replaces.
_Outcome: TypeAlias = tuple[Outcome, list[Edge], int]


class Route(NamedTuple):
    edge: Edge
    condition: Predicate
    # What no edge, need or gate past this edge can read before it is written again.
    forgotten: Group


class Move(NamedTuple):
    """One outcome of a stage."""

    outcome: Outcome
    possible: Predicate
    replaced: Group
    written: States
    routes: list[Route]


class Machine:
    def __init__(
        self, flow: Flow, registry: Registry, budget: Budget, needs: Mapping[str, Sequence[str]], gate: Gate | None
    ) -> None:
        budget.grant(BUDGET_PER_PART * (len(flow.plan.stages) + len(flow.plan.edges)))
        self.flow, self.registry, self._gate = flow, registry, gate
        self.diagrams = Diagrams(budget)
        self.layout = layout = Layout(flow, registry, needs, gate, budget)
        self.slots = Slots(layout, self.diagrams)
        self._doubts = layout.mask(UNCHECKED) | sum(layout.mask(c) for c in layout.variables if c[0] == OBJECTS)
        self._gate_mask = self._doubts | layout.mask(BINDS)
        outcomes = {name: self._outcomes(flow.stages[name]) for name in flow.order}
        live = self._live_variables(outcomes, needs) if layout.variables else {}
        self.moves = {name: self._moves(flow.stages[name], outcomes[name], live) for name in flow.order}
        #: For each input, every way to fill it, and which of its variables nothing reads.
        self.inputs = {
            entry.name: (
                self.slots.artifacts(entry.name),
                self.diagrams.group(self.slots.mask(entry.name) & ~live.get(flow.plan.start, 0)),
            )
            for entry in flow.plan.inputs
        }
        parts = [self.diagrams.forget(*found) for found in self.inputs.values()]
        if gate and gate.after is None:
            opening = self.diagrams.join(self.slots.flag(BINDS), self.slots.flag(UNCHECKED))
            parts.append(self.diagrams.forget(opening, self.diagrams.group(self._gate_mask & ~live[flow.plan.start])))
        self.initial = self.diagrams.join_all(parts)

    def after(self, move: Move, entering: States) -> States:
        diagrams = self.diagrams
        return diagrams.join(diagrams.forget(diagrams.select(entering, move.possible), move.replaced), move.written)

    def before(self, move: Move, entering: States, after: States) -> States:
        """Those of the entering states from which the move can lead into `after`."""
        diagrams = self.diagrams
        possible = diagrams.select(entering, move.possible)
        return diagrams.matching(possible, diagrams.forget(after, move.replaced), move.replaced)

    def branch(self, move: Move, entering: States) -> Iterator[tuple[Route | None, States]]:
        """The states that take each route, and last, under None, those that take none."""
        left = self.after(move, entering)
        for route in move.routes:
            if not left:
                return
            if taken := self.diagrams.select(left, route.condition):
                left = self.diagrams.without(left, taken)
                yield route, taken
        if left:
            yield None, left

    def barred(self, states: States) -> States:
        """The states in which the gate may not be passed."""
        bound = self.diagrams.select(states, self.slots.is_set(BINDS))
        # Forgetting leaves a state as it is only if none of those variables was true in it.
        return self.diagrams.without(bound, self.diagrams.forget(bound, self.diagrams.group(self._doubts)))

    def _outcomes(self, stage: Stage) -> list[_Outcome]:
        """A failure or an exhaustion with no edge ends the run, and needs no move."""
        edges: dict[Outcome, list[Edge]] = {"succeeded": []}
        for edge in self.flow.outgoing[stage.id]:
            if (outcome := edge.outcome) == "succeeded":
                edges[outcome].append(edge)
            elif outcome == "failed" or stage.id in self.flow.limits:
                edges.setdefault(outcome, [edge])
        writes = self._gate or len(edges) > 1 or stage.produces in self.layout.cells
        return [(outcome, tried, self._replaced(stage, outcome) if writes else 0) for outcome, tried in edges.items()]

    def _replaced(self, stage: Stage, outcome: Outcome) -> int:
        if outcome == "exhausted":
            return 0
        mask = self.layout.mask((HAS_RUN, stage.id))
        if outcome == "succeeded" or stage.failure_empties_slot:
            mask |= self.slots.mask(stage.produces)
        if self._gate and stage.kind == self._gate.after:
            mask |= self._gate_mask
        elif self._gate and stage.kind == self._gate.kind:
            mask |= self.layout.mask(UNCHECKED) | self.layout.mask((OBJECTS, stage.produces))
        return mask

    def _written(self, stage: Stage, outcome: Outcome) -> States:
        diagrams, slots, gate = self.diagrams, self.slots, self._gate
        states = slots.artifacts(stage.produces) if outcome == "succeeded" else BLANK_STATE
        if gate and stage.kind == gate.after:
            states = diagrams.join_all([states, slots.flag(BINDS), slots.flag(UNCHECKED)])
        elif gate and stage.kind == gate.kind:
            test = slots.predicate(gate_test(gate, stage.produces))
            passing = diagrams.select(states, test) if outcome == "succeeded" else NO_STATES
            objecting = diagrams.join(diagrams.without(states, passing), slots.flag((OBJECTS, stage.produces)))
            states = diagrams.union(passing, objecting)
        return diagrams.join(states, slots.flag((HAS_RUN, stage.id)))

    def _moves(self, stage: Stage, outcomes: list[_Outcome], live: dict[str, int]) -> list[Move]:
        group, tests, moves = self.diagrams.group, self.flow.tests, []
        for outcome, tried, replaced in outcomes:
            known, routes = live.get(stage.id, 0) | replaced, []
            for edge in tried:
                condition = self.slots.predicate(edge.condition) if edge.index in tests else TRUE
                forgotten = group(known & ~live[edge.target]) if known and edge.target in live else NO_VARIABLES
                routes.append(Route(edge, condition, forgotten))
            possible = self.slots.is_set((HAS_RUN, stage.id)) if outcome == "exhausted" else TRUE
            effect = (group(replaced), self._written(stage, outcome)) if replaced else (NO_VARIABLES, BLANK_STATE)
            moves.append(Move(outcome, possible, *effect, routes))
        return moves

    def _live_variables(
        self, outcomes: dict[str, list[_Outcome]], needs: Mapping[str, Sequence[str]]
    ) -> dict[str, int]:
        """For each stage, the variables that may be read from its start on, before they are replaced."""
        flow, mask, gate = self.flow, self.layout.mask, self._gate
        at_done = self._gate_mask if gate and gate.before is None else 0
        live = dict.fromkeys(flow.order, 0)
        # With no gate, only a stage with a doubtful need or a condition reads anything of its own.
        readers = flow.order if gate else {*needs, *(e.source for e in flow.plan.edges if e.condition is not ALWAYS)}
        agenda = Agenda(flow, self.diagrams.budget, filter(live.__contains__, readers), backward=True)
        for name in agenda:
            reads = mask((HAS_RUN, name)) | (self._gate_mask if gate and flow.stages[name].kind == gate.before else 0)
            for slot in needs.get(name, ()):
                reads |= mask((FILLED, slot))
            for _, tried, replaced in outcomes[name]:
                later = 0
                for edge in tried:
                    later |= at_done if edge.target == DONE else live.get(edge.target, 0)
                    for test in flow.tests.get(edge.index, ()):
                        later |= mask(cell_of(test))
                reads |= later & ~replaced
            if reads != live[name]:
                live[name] = reads
                for source in flow.sources[name]:
                    if source in live:
                        agenda.add(source)
        return live

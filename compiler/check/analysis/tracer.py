"""A shortest run to a fault: search breadth first, then walk back from one faulty state."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from plan_compiler.base.json_values import ABSENT, Json, lookup, plain_copy
from plan_compiler.base.limits import ANALYSIS_BUDGET, BUDGET_PER_PART
from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.machine import Machine, Move, Route
from plan_compiler.diagnostics.faults import Refusal, Trace, TraceInput, TraceStep
from plan_compiler.plan.model import Edge, Validated


class _Arrival(NamedTuple):
    """States in which a stage is first entered after `depth` steps, all by one edge."""

    stage: str
    depth: int
    states: States
    # The move that led here, its route, the states that took it, and the arrivals that it started from.
    cause: "tuple[Move, Route, States, list[_Arrival]] | None"


class Tracer:
    """Searches only when asked, and only as deep as it has to. Gives None past the budget."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        start = _Arrival(machine.flow.plan.start, 0, machine.initial, None)
        self._arrivals = {start.stage: [start]}
        self._seen = {start.stage: start.states}
        self._frontier = {start.stage: [start]}
        self._gave_up = False

    def to_stage(self, faulty: Mapping[str, States]) -> Callable[[], Trace | None]:
        """Up to entering one of the stages in one of its states."""
        return lambda: self._guarded(lambda: self._trace(*self._run_to(faulty)[:2]))

    def through(
        self, stage: str, move: Move, entering: States, after: States, edge: Edge | None
    ) -> Callable[[], Trace | None]:
        """Up to and including a move that ends in one of the states `after`."""

        def search() -> Trace:
            machine, diagrams = self._machine, self._machine.diagrams
            steps, _, state = self._run_to({stage: machine.before(move, entering, after)})
            result = diagrams.pick(diagrams.matching(machine.after(move, state), after))
            return self._trace([*steps, self._step(stage, move, result, edge)])

        return lambda: self._guarded(search)

    def _guarded(self, search: Callable[[], Trace]) -> Trace | None:
        with self._lock:
            if self._gave_up:
                return None
            self._machine.diagrams.budget.left = ANALYSIS_BUDGET + BUDGET_PER_PART * len(self._machine.moves)
            try:
                return search()
            except Refusal:
                self._gave_up = True
                return None

    def _run_to(self, faulty: Mapping[str, States]) -> tuple[list[TraceInput | TraceStep], str, States]:
        """The steps, and the stage and state that they lead to."""
        machine, diagrams = self._machine, self._machine.diagrams
        candidates = [arrival for stage in faulty for arrival in self._arrivals.get(stage, ())]
        while not (hits := [a for a in candidates if diagrams.matching(a.states, faulty[a.stage])]):
            self._deepen()
            candidates = [a for stage, found in self._frontier.items() if stage in faulty for a in found]
        last = arrival = min(hits, key=lambda hit: hit.depth)
        final = state = self._one(diagrams.matching(arrival.states, faulty[arrival.stage]))
        steps: list[TraceInput | TraceStep] = []
        while arrival.cause:
            move, route, taken, sources = arrival.cause
            result = diagrams.pick(diagrams.matching(taken, state, route.forgotten))
            steps.append(self._step(route.edge.source, move, result, route.edge))
            after = diagrams.state(result)
            arrival, state = next((s, b) for s in sources if (b := machine.before(move, s.states, after)))
            state = self._one(state)
        return [*self._inputs(set(diagrams.pick(state))), *reversed(steps)], last.stage, final

    def _deepen(self) -> None:
        machine, diagrams = self._machine, self._machine.diagrams
        assert self._frontier, "the exploration reached a state that the search does not"
        frontier, self._frontier = self._frontier, {}
        for stage, sources in frontier.items():
            entering = NO_STATES
            for source in sources:
                entering = diagrams.union(entering, source.states)
            for move in machine.moves[stage]:
                diagrams.budget.spend(1 + len(move.routes))
                for route, taken in machine.branch(move, entering):
                    if route is None or (target := route.edge.target) not in machine.moves:
                        continue
                    seen = self._seen.get(target, NO_STATES)
                    if new := diagrams.without(diagrams.forget(taken, route.forgotten), seen):
                        self._seen[target] = diagrams.union(seen, new)
                        arrival = _Arrival(target, sources[0].depth + 1, new, (move, route, taken, sources))
                        self._arrivals.setdefault(target, []).append(arrival)
                        self._frontier.setdefault(target, []).append(arrival)

    def _one(self, states: States) -> States:
        return self._machine.diagrams.state(self._machine.diagrams.pick(states))

    def _inputs(self, state: set[int]) -> Iterable[TraceInput]:
        diagrams = self._machine.diagrams
        for slot, (artifacts, unread) in self._machine.inputs.items():
            if slot in self._tested:
                mask = self._machine.slots.mask(slot)
                own = diagrams.state(variable for variable in state if mask >> variable & 1)
                result = diagrams.pick(diagrams.matching(artifacts, own, unread))
                yield TraceInput(slot, *self._fields(slot, result, self._tested[slot]))

    def _step(self, name: str, move: Move, result: list[int], edge: Edge | None) -> TraceStep:
        stage = self._machine.flow.stages[name]
        gated = (gate.field for gate in self._machine.registry.gates if gate.kind == stage.kind)
        fields = [*self._tested.get(stage.produces, ()), *gated] if move.outcome == "succeeded" else []
        return TraceStep(name, move.outcome, *self._fields(stage.produces, result, fields), edge)

    def _fields(self, slot: str, result: list[int], fields: Iterable[str]) -> tuple[dict[str, Json], tuple[str, ...]]:
        """Those that are present, with their values, and those that are not."""
        machine = self._machine
        if slot in machine.layout.encodings:
            artifact = machine.slots.artifact_in(slot, set(result))
        else:
            artifact = machine.registry.kinds[machine.flow.slot_kinds[slot]].schema.shape.example
        values = {field: lookup(artifact, field) for field in fields}
        present = {field: plain_copy(value) for field, value in values.items() if value is not ABSENT}
        return present, tuple(field for field in values if field not in present)

    @cached_property
    def _tested(self) -> dict[str, dict[str, None]]:
        """The fields of each slot that some edge tests."""
        fields: dict[str, dict[str, None]] = {}
        for tests in self._machine.flow.tests.values():
            for test in tests:
                if not isinstance(test, Validated):
                    fields.setdefault(test.artifact, {})[test.field] = None
        return fields

    def _trace(self, steps: list[TraceInput | TraceStep], about_to_run: str | None = None) -> Trace:
        """With the first stage, if any, whose real count of visits would turn the run elsewhere."""
        limits = self._machine.flow.limits
        entries = [(step.stage, step.outcome == "exhausted") for step in steps if isinstance(step, TraceStep)]
        visits: Counter[str] = Counter()
        for stage, is_exhausted in [*entries, (about_to_run, False)] if about_to_run else entries:
            if stage in limits and (visits[stage] != limits[stage] if is_exhausted else visits[stage] >= limits[stage]):
                return Trace(tuple(steps), stage)
            visits[stage] += 1
        return Trace(tuple(steps), None)

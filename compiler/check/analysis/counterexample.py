"""A counterexample is a shortest run to a fault. A breadth-first search finds the fault, and then walks back."""

import threading
from collections.abc import Callable, Mapping
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.limits import ANALYSIS_BUDGET, BUDGET_PER_PART
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.fixpoint import least_fixpoint
from plan_compiler.check.analysis.interleaving import PathStep
from plan_compiler.check.analysis.ir import ENTRY, Arc, Barrier, Formula
from plan_compiler.check.analysis.trace_builder import TraceBuilder
from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.zdd import BLANK_STATE, NO_STATES, States
from plan_compiler.diagnostics.faults import Refusal, Trace
from plan_compiler.registry import Registry

#: Calling this searches for the run. It gives None if the search runs past its budget.
Counterexample: TypeAlias = Callable[[], Trace | None]

#: Past this many steps, any run will do in place of a shortest one.
SHORTEST_BUDGET: Final = ANALYSIS_BUDGET // 5


class _Arrival(NamedTuple):
    """The states that come to a point for the first time, all by one arc from the states `entering`."""

    depth: int
    states: States
    arc: Arc | None
    entering: States


class CounterexampleSearch:
    """The search runs only when a trace is asked for, and only as deep as it has to. Later ones go on from there."""

    def __init__(self, system: TransitionSystem, registry: Registry) -> None:
        self._system, self._program, self._zdd, self._registry = system, system.program, system.zdd, registry
        self._lock = threading.Lock()
        self._strategies = [(self._deepen, SHORTEST_BUDGET), (self._go_anywhere, ANALYSIS_BUDGET)]
        self._restart()

    def to_stage(
        self,
        faulty: Mapping[str, States],
        barrier: Barrier | None = None,
        is_trap: bool = False,
        where: Formula = ALWAYS,
    ) -> Counterexample:
        """Return a run up to entering one of the stages in one of its faulty states, of those `where` holds."""

        def search() -> Trace:
            path, stage, state = self._path_to({p: self._system.where(found, where) for p, found in faulty.items()})
            builder = TraceBuilder(self._system, self._registry, path, stage, is_trap)
            return builder.trace(self._zdd.pick(state), barrier)

        return lambda: self._within_budget(search)

    def through(self, arc: Arc, entering: States, faulty: States, barrier: Barrier | None = None) -> Counterexample:
        """Return a run that ends by taking the arc in one of the faulty states."""

        def search() -> Trace:
            system, zdd = self._system, self._zdd
            path, _, state = self._path_to({arc.source: system.preimage(arc.transition, entering, faulty)})
            result = zdd.pick(zdd.matching(system.image(arc.transition, state), faulty))
            builder = TraceBuilder(system, self._registry, [*path, PathStep(arc, frozenset(result))])
            return builder.trace(result, barrier)

        return lambda: self._within_budget(search)

    def _restart(self) -> None:
        self._arrivals = {ENTRY: [_Arrival(0, BLANK_STATE, None, NO_STATES)]}
        self._seen = {ENTRY: BLANK_STATE}
        self._frontier = {ENTRY: BLANK_STATE}
        self._depth = -1

    def _within_budget(self, search: Callable[[], Trace]) -> Trace | None:
        """Run the search on a budget of its own, so that no verdict depends on which traces were asked for."""
        with self._lock:
            analysis = self._zdd.budget
            try:
                while self._strategies:
                    self._zdd.budget = Budget(self._strategies[0][1] + 2 * BUDGET_PER_PART * self._program.size)
                    try:
                        return search()
                    except Refusal:
                        del self._strategies[0]
                        self._restart()
                return None
            finally:
                self._zdd.budget = analysis

    def _path_to(self, faulty: Mapping[str, States]) -> tuple[list[PathStep], str, States]:
        """Return a path, and the point and the one faulty state that it leads to."""
        system, zdd = self._system, self._zdd
        points = [point for point in faulty if point in self._seen]
        while not (hits := [point for point in points if zdd.matching(self._seen[point], faulty[point])]):
            assert self._frontier, "the fixpoint reached a state that the search does not"
            points = [point for point in self._strategies[0][0]() if point in faulty]
        last, arrival = min(((p, self._first(p, faulty[p])) for p in hits), key=lambda hit: hit[1].depth)
        final = state = self._one(zdd.matching(arrival.states, faulty[last]))
        path: list[PathStep] = []
        while arc := arrival.arc:
            result = zdd.pick(system.arriving_as(arc, arrival.entering, state))
            path.append(PathStep(arc, frozenset(result)))
            state = self._one(system.preimage(arc.transition, arrival.entering, zdd.state(result)))
            arrival = self._first(arc.source, state)
        return path[::-1], last, final

    def _first(self, point: str, states: States) -> _Arrival:
        return next(found for found in self._arrivals[point] if self._zdd.matching(found.states, states))

    def _deepen(self) -> list[str]:
        """Take one more transition that a trace lists, and the unlisted ones after it. Return the points reached."""
        self._depth += 1
        if self._depth:
            self._frontier = self._advance(self._frontier, is_listed=True)
        latest = self._frontier
        while latest := self._advance(latest, is_listed=False):
            for point, states in latest.items():
                self._frontier[point] = self._zdd.union(self._frontier.get(point, NO_STATES), states)
        return list(self._frontier)

    def _advance(self, frontier: Mapping[str, States], is_listed: bool) -> dict[str, States]:
        following: dict[str, States] = {}
        for point, states in frontier.items():
            for arc in self._program.outgoing[point]:
                if (arc.transition.outcome is not None) == is_listed and arc.target in self._program.transitions:
                    self._zdd.budget.spend(1)
                    if new := self._arrive(arc, states):
                        following[arc.target] = self._zdd.union(following.get(arc.target, NO_STATES), new)
        return following

    def _go_anywhere(self) -> list[str]:
        """Search in the order of the fixpoint, whose diagrams stay small where those of a breadth-first one do not."""

        def transfer(arc: Arc, states: States) -> States:
            self._depth += 1
            return self._arrive(arc, states)

        least_fixpoint(self._program, self._zdd, self._frontier, self._program.outgoing, transfer)
        self._frontier = {}
        return list(self._seen)

    def _arrive(self, arc: Arc, entering: States) -> States:
        seen = self._seen.get(arc.target, NO_STATES)
        if new := self._zdd.without(self._system.forward(arc, entering), seen):
            self._seen[arc.target] = self._zdd.union(seen, new)
            self._arrivals.setdefault(arc.target, []).append(_Arrival(self._depth, new, arc, entering))
        return new

    def _one(self, states: States) -> States:
        return self._zdd.state(self._zdd.pick(states))

"""A shortest run to a fault: search breadth first, then walk back from one faulty state."""

import threading
from collections.abc import Callable, Mapping
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.limits import ANALYSIS_BUDGET, BUDGET_PER_PART
from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.machine import Link, Machine
from plan_compiler.check.analysis.narration import Narration
from plan_compiler.check.analysis.spread import spread
from plan_compiler.diagnostics.faults import Refusal, Trace

# Each move, with the variables that are true once its effects have happened.
_Moves: TypeAlias = list[tuple[Link, list[int]]]

# Past this share of the budget, any run will do.
_SHORTEST_BUDGET: Final = ANALYSIS_BUDGET // 5


class _Arrival(NamedTuple):
    """States in which a point is entered for the first time, all by one link."""

    depth: int
    states: States
    # The link, and the states that it was followed from.
    cause: tuple[Link, States] | None


class Tracer:
    """Searches only when asked, and only as deep as it has to. Gives None past the budget."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        self._searches = [(self._deepen, _SHORTEST_BUDGET), (self._go_anywhere, ANALYSIS_BUDGET)]
        self._restart()

    def to_stage(self, faulty: Mapping[str, States], goes_on: bool = False) -> Callable[[], Trace | None]:
        """Up to entering one of the stages in one of its states. With `goes_on`, the fault lies in the loop there."""

        def search() -> Trace:
            start, moves, stage, state = self._run_to(faulty)
            return Narration(self._machine, start, moves, stage, goes_on).trace(self._machine.diagrams.pick(state))

        return lambda: self._guarded(search)

    def through(self, link: Link, entering: States, after: States) -> Callable[[], Trace | None]:
        """Up to and including a move that takes the route in one of the states `after`."""

        def search() -> Trace:
            machine, diagrams = self._machine, self._machine.diagrams
            start, moves, _, state = self._run_to({link[0].source: machine.before(link[0], entering, after)})
            result = diagrams.pick(diagrams.matching(machine.after(link[0], state), after))
            return Narration(machine, start, [*moves, (link, result)]).trace(result)

        return lambda: self._guarded(search)

    def _restart(self) -> None:
        start, initial = self._machine.flow.plan.start, self._machine.initial
        self._arrivals = {start: [_Arrival(0, initial, None)]}
        self._seen = {start: initial}
        self._frontier = {start: initial}
        self._depth = -1

    def _guarded(self, search: Callable[[], Trace]) -> Trace | None:
        with self._lock:
            while self._searches:
                parts = len(self._machine.moves) + len(self._machine.flow.plan.edges)
                self._machine.diagrams.budget.left = self._searches[0][1] + 2 * BUDGET_PER_PART * parts
                try:
                    return search()
                except Refusal:
                    del self._searches[0]
                    self._restart()
            return None

    def _run_to(self, faulty: Mapping[str, States]) -> tuple[list[int], _Moves, str, States]:
        """The first state, the moves, and the point and state that they lead to."""
        machine, diagrams = self._machine, self._machine.diagrams
        points = [point for point in faulty if point in self._seen]
        while not (hits := [point for point in points if diagrams.matching(self._seen[point], faulty[point])]):
            assert self._frontier, "the exploration reached a state that the search does not"
            points = [point for point in self._searches[0][0]() if point in faulty]
        last, arrival = min(((p, self._first(p, faulty[p])) for p in hits), key=lambda hit: hit[1].depth)
        final = state = self._one(diagrams.matching(arrival.states, faulty[last]))
        moves: _Moves = []
        while arrival.cause:
            link, entering = arrival.cause
            result = diagrams.pick(diagrams.matching(machine.taking(link, entering), state, link[1].forgotten))
            moves.append((link, result))
            state = self._one(machine.before(link[0], entering, diagrams.state(result)))
            arrival = self._first(link[0].source, state)
        return diagrams.pick(state), moves[::-1], last, final

    def _first(self, point: str, states: States) -> _Arrival:
        return next(found for found in self._arrivals[point] if self._machine.diagrams.matching(found.states, states))

    def _deepen(self) -> list[str]:
        """Make one more move that a trace lists, and all the bookkeeping after it. Gives the points reached."""
        self._depth += 1
        if self._depth:
            self._frontier = self._advance(self._frontier, is_listed=True)
        latest = self._frontier
        while self._machine.flow.branches and (latest := self._advance(latest, is_listed=False)):
            for point, states in latest.items():
                self._frontier[point] = self._machine.diagrams.union(self._frontier.get(point, NO_STATES), states)
        return list(self._frontier)

    def _advance(self, frontier: Mapping[str, States], is_listed: bool) -> dict[str, States]:
        diagrams, following = self._machine.diagrams, dict[str, States]()
        for point, states in frontier.items():
            for link in self._machine.onward[point]:
                diagrams.budget.spend(1)
                target = link[1].target
                is_due = (link[0].outcome is not None) == is_listed and target in self._machine.moves
                if is_due and (new := self._arrive(link, states)):
                    following[target] = diagrams.union(following.get(target, NO_STATES), new)
        return following

    def _go_anywhere(self) -> list[str]:
        """In the exploration's order, whose diagrams stay small where those of a breadth-first search do not."""

        def carry(link: Link, states: States) -> States:
            self._depth += 1
            return self._arrive(link, states)

        spread(self._machine, self._frontier, self._machine.onward, carry)
        self._frontier = {}
        return list(self._seen)

    def _arrive(self, link: Link, entering: States) -> States:
        diagrams, target = self._machine.diagrams, link[1].target
        seen = self._seen.get(target, NO_STATES)
        if new := diagrams.without(self._machine.forward(link, entering), seen):
            self._seen[target] = diagrams.union(seen, new)
            self._arrivals.setdefault(target, []).append(_Arrival(self._depth, new, (link, entering)))
        return new

    def _one(self, states: States) -> States:
        return self._machine.diagrams.state(self._machine.diagrams.pick(states))

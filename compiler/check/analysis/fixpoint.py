"""A worklist algorithm carries sets of states along the arcs of a program until nothing changes."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.ir import Arc, Program
from plan_compiler.check.analysis.zdd import NO_STATES, States, Zdd

#: A point with more arcs than this passes on its states by one arc at a time.
FEW_ARCS: Final = 4


class _Pending(NamedTuple):
    component: int
    sweep: int
    position: int
    point: str


class Worklist:
    """A worklist gives out points in sweeps through one loop at a time, so that few are visited twice."""

    def __init__(self, program: Program, budget: Budget, points: Iterable[str], backward: bool = False):
        self._ranks, self._budget = program.ranks, budget
        self._direction = -1 if backward else 1
        self._waiting: set[str] = set()
        self._heap: list[_Pending] = []
        self._current: _Pending | None = None
        for point in points:
            self.add(point)

    def add(self, point: str) -> None:
        if point in self._waiting:
            return
        self._waiting.add(point)
        rank, current = self._ranks[point], self._current
        component, position = rank.component * self._direction, rank.position * self._direction
        sweep = current.sweep + (position <= current.position) if current and current.component == component else 0
        heapq.heappush(self._heap, _Pending(component, sweep, position, point))

    def __iter__(self) -> Iterator[str]:
        while self._heap:
            self._current = current = heapq.heappop(self._heap)
            if current.sweep:
                self._budget.spend(2)
            self._waiting.remove(current.point)
            yield current.point


class _Turn(NamedTuple):
    """A point with many arcs is passing on `states`. `arc` is next, and `left` arcs have not had them."""

    states: States
    arc: int
    left: int


def least_fixpoint(
    program: Program,
    zdd: Zdd,
    seeds: Mapping[str, States],
    arcs: Mapping[str, Sequence[Arc]],
    transfer: Callable[[Arc, States], States],
    backward: bool = False,
) -> dict[str, States]:
    """Return all the states that come from the seeds to each point of `arcs`. A point that gets none has no entry.

    When a point with many arcs is visited again, only one of them passes on something new in each sweep. If all did,
    sweep k would hold the states in which any k of n choices were made, and those take a large diagram. The result
    is the same in any order, since the point stays on the worklist until each arc has had its latest states.
    """
    reached, turns = dict(seeds), dict[str, _Turn]()
    worklist = Worklist(program, zdd.budget, seeds, backward)

    def passes_on(arc: Arc, states: States) -> bool:
        other = arc.source if backward else arc.target
        if other not in arcs or not (carried := transfer(arc, states)):
            return False
        before = reached.get(other, NO_STATES)
        reached[other] = after = zdd.union(before, carried)
        if after != before:
            worklist.add(other)
        return after != before

    for point in worklist:
        states, ways = reached[point], arcs[point]
        if point not in turns:
            for arc in ways:
                passes_on(arc, states)
            if len(ways) > FEW_ARCS:
                turns[point] = _Turn(states, 0, 0)
            continue
        passing, turn, left = turns[point]
        left = left if passing == states else len(ways)
        has_grown = False
        while left and not has_grown:
            zdd.budget.spend(1)
            has_grown = passes_on(ways[turn], states)
            turn, left = (turn + 1) % len(ways), left - 1
        turns[point] = _Turn(states, turn, left)
        if left:
            worklist.add(point)
    return reached

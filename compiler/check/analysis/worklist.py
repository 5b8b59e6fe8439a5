import heapq
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from plan_compiler.check.analysis.budget import Budget

# A number that the points of one loop share, and a position. Both grow along every arrow that closes no loop.
Rank: TypeAlias = tuple[int, int]


class Worklist:
    """Points still to be visited, in sweeps through one loop at a time, so that few are visited twice."""

    def __init__(self, ranks: Mapping[str, Rank], budget: Budget, points: Iterable[str], backward: bool = False):
        self._ranks, self._budget = ranks, budget
        self._direction = -1 if backward else 1
        self._waiting: set[str] = set()
        # Each as its loop, its sweep, its position and its name.
        self._heap: list[tuple[int, int, int, str]] = []
        self._current: tuple[int, int, int, str] | None = None
        for name in points:
            self.add(name)

    def add(self, name: str) -> None:
        if name in self._waiting:
            return
        self._waiting.add(name)
        loop, position = self._ranks[name]
        loop, position, current = loop * self._direction, position * self._direction, self._current
        sweep = current[1] + (position <= current[2]) if current and current[0] == loop else 0
        heapq.heappush(self._heap, (loop, sweep, position, name))

    def __iter__(self) -> Iterator[str]:
        while self._heap:
            self._current = _, sweep, _, name = heapq.heappop(self._heap)
            if sweep:
                self._budget.spend(2)
            self._waiting.remove(name)
            yield name

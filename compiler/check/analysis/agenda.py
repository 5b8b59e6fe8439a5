import heapq
from collections.abc import Iterable, Iterator

from plan_compiler.check.analysis.budget import Budget
from plan_compiler.plan.flow import Flow


class Agenda:
    """Stages still to be visited, in sweeps through one loop at a time, so that few are visited twice."""

    def __init__(self, flow: Flow, budget: Budget, stages: Iterable[str], backward: bool = False) -> None:
        self._flow, self._budget = flow, budget
        self._direction = -1 if backward else 1
        self._waiting: set[str] = set()
        # Each as its component, its sweep, its position and its name.
        self._heap: list[tuple[int, int, int, str]] = []
        self._current: tuple[int, int, int, str] | None = None
        for name in stages:
            self.add(name)

    def add(self, name: str) -> None:
        if name in self._waiting:
            return
        self._waiting.add(name)
        component = self._flow.component[name] * self._direction
        position = self._flow.position[name] * self._direction
        current = self._current
        sweep = current[1] + (position <= current[2]) if current and current[0] == component else 0
        heapq.heappush(self._heap, (component, sweep, position, name))

    def __iter__(self) -> Iterator[str]:
        while self._heap:
            self._current = _, sweep, _, name = heapq.heappop(self._heap)
            if sweep:
                self._budget.spend(1 + len(self._flow.outgoing[name]))
            self._waiting.remove(name)
            yield name

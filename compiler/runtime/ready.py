"""The queue of the steps that can start, kept in the plan's order."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar, overload

from plan_compiler.runtime.interpreter import ReadyStep

_Step = TypeVar("_Step")


class ReadyQueue(Generic[_Step]):
    """The queue logs its changes, so that a snapshot of it need copy nothing until it is read after a change."""

    def __init__(self, places: Mapping[str, int], build: Callable[[ReadyStep], _Step]) -> None:
        self.by_id: dict[str, ReadyStep] = {}
        self.build, self._places = build, places
        self._sorted: list[ReadyStep] = []
        # A step is logged once when it is added, and again when it is removed.
        self._changes: list[ReadyStep] = []

    @property
    def version(self) -> int:
        return len(self._changes)

    def add(self, step: ReadyStep) -> None:
        self.by_id[step.id] = step
        self._changes.append(step)
        insort(self._sorted, step, key=self._rank)

    def remove(self, step: ReadyStep) -> None:
        del self.by_id[step.id]
        self._changes.append(step)
        del self._sorted[bisect_left(self._sorted, self._rank(step), key=self._rank)]

    def steps(self) -> Sequence[_Step]:
        """Return the steps as they are now. Later changes to the queue do not show in the result."""
        return tuple(map(self.build, self._sorted)) if len(self._sorted) < 2 else QueueSnapshot(self)

    def as_of(self, version: int) -> list[ReadyStep]:
        """Return the steps that the queue held at that version."""
        if version == self.version:
            return self._sorted
        steps = set(self._sorted)
        for step in self._changes[version:]:
            steps ^= {step}
        return sorted(steps, key=self._rank)

    def _rank(self, step: ReadyStep) -> tuple[int, tuple[int, ...]]:
        return self._places[step.stage.id], step.owner.item


class QueueSnapshot(Sequence[_Step]):
    """A snapshot builds a step only when it is read, so `run.ready[0]` costs the same for any number of steps."""

    def __init__(self, queue: ReadyQueue[_Step]) -> None:
        self._queue, self._version, self._length = queue, queue.version, len(queue.by_id)
        self._copy: list[ReadyStep] = []

    @overload
    def __getitem__(self, place: int) -> _Step: ...
    @overload
    def __getitem__(self, place: slice) -> tuple[_Step, ...]: ...
    def __getitem__(self, place: int | slice) -> _Step | tuple[_Step, ...]:
        steps, build = self._copy or self._queue.as_of(self._version), self._queue.build
        if self._version != self._queue.version:
            self._copy = steps
        return tuple(map(build, steps[place])) if isinstance(place, slice) else build(steps[place])

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QueueSnapshot | tuple | list) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

"""The steps that can start, in the plan's order."""

from __future__ import annotations

import weakref
from bisect import bisect_left, insort
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar, overload

from plan_compiler.runtime.interpreter import ReadyStep

_Step = TypeVar("_Step")


class ReadySteps(Sequence[_Step]):
    """As they were when it was made. A step is built when it is read, so `[0]` costs the same for any number."""

    def __init__(self, due: list[ReadyStep], build: Callable[[ReadyStep], _Step]) -> None:
        self._due, self._build = due, build

    @overload
    def __getitem__(self, place: int) -> _Step: ...
    @overload
    def __getitem__(self, place: slice) -> tuple[_Step, ...]: ...
    def __getitem__(self, place: int | slice) -> _Step | tuple[_Step, ...]:
        return tuple(map(self._build, self._due[place])) if isinstance(place, slice) else self._build(self._due[place])

    def __len__(self) -> int:
        return len(self._due)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReadySteps | tuple | list) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))


class Queue(Generic[_Step]):
    def __init__(self, places: Mapping[str, int], build: Callable[[ReadyStep], _Step]) -> None:
        self.by_id: dict[str, ReadyStep] = {}
        self._places, self._build = places, build
        self._sorted: list[ReadyStep] = []
        self._shown: Callable[[], ReadySteps[_Step] | None] = lambda: None

    def add(self, step: ReadyStep) -> None:
        self.by_id[step.id] = step
        insort(self._own(), step, key=self._rank)

    def remove(self, step: ReadyStep) -> None:
        del self.by_id[step.id]
        del self._own()[bisect_left(self._sorted, self._rank(step), key=self._rank)]

    def steps(self) -> Sequence[_Step]:
        if len(self._sorted) < 2:
            return tuple(map(self._build, self._sorted))
        if (shown := self._shown()) is None:
            shown = ReadySteps(self._sorted, self._build)
            self._shown = weakref.ref(shown)
        return shown

    def _own(self) -> list[ReadyStep]:
        """The list is copied only if a caller still holds it."""
        if self._shown() is not None:
            self._sorted, self._shown = list(self._sorted), lambda: None
        return self._sorted

    def _rank(self, step: ReadyStep) -> tuple[int, tuple[int, ...]]:
        return self._places[step.stage.id], step.owner.item

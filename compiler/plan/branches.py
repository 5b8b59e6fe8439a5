"""A plan is a main flow and the branches of its groups. This module says which branches wait for which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from plan_compiler.plan.model import Stage


class Branch:
    """A branch is a first stage and all that edges lead to from there. The main flow is the one with no group."""

    def __init__(self, start: str, group: Stage | None = None, parent: Branch | None = None, caught: bool = False):
        self.start, self.group, self.parent = start, group, parent
        #: Its own stages, in the flow's order. Those inside its groups have branches of their own.
        self.order: list[str] = []
        #: The branch itself and each flow around it, innermost first.
        self.lineage: tuple[Branch, ...] = (self, *parent.lineage) if parent else (self,)
        self.is_item = bool(group and group.for_each)
        #: The `for_each` branches among those, outermost first.
        self.items: tuple[Branch, ...] = (*(parent.items if parent else ()), *([self] if self.is_item else ()))
        #: The run outlives its failure: its group, or one around that, has `at_least` or a `stage_failed` edge.
        self.is_caught: bool = caught or bool(parent and parent.is_caught)
        self.runs_items_at_once = bool(group and group.for_each and not group.for_each.in_order)

    def is_within(self, other: Branch) -> bool:
        return len(self.lineage) >= len(other.lineage) and self.lineage[-len(other.lineage)] is other

    def __repr__(self) -> str:
        return f"<Branch from {self.start}>"


class Siblings:
    """Siblings are the branches of one group. One that reads a slot which another writes waits for it."""

    def __init__(
        self, branches: Sequence[Branch], stages: Mapping[Branch, Sequence[Stage]], reads: Mapping[str, Sequence[str]]
    ) -> None:
        self.branches = branches
        #: For each slot, this has the first stage of each branch that writes it.
        self.writers: dict[str, dict[Branch, Stage]] = {}
        for branch in branches:
            for stage in stages[branch]:
                if slot := stage.written_slot:
                    self.writers.setdefault(slot, {}).setdefault(branch, stage)
        #: Each branch waits directly for these siblings, with a stage and the slot that it reads from them.
        self.awaited: dict[Branch, dict[Branch, tuple[Stage, str]]] = {branch: {} for branch in branches}
        for branch in branches:
            for stage in stages[branch]:
                for slot in reads[stage.id]:
                    for writer in self.writers.get(slot, ()):
                        if writer is not branch:
                            self.awaited[branch].setdefault(writer, (stage, slot))
        self.waiters: dict[Branch, list[Branch]] = {branch: [] for branch in branches}
        for branch, awaited in self.awaited.items():
            for sibling in awaited:
                self.waiters[sibling].append(branch)
        #: Branches that each wait for the next, and the first of them is repeated last.
        self.deadlock: list[Branch] = []
        #: Waiters come after what they wait for here. It is empty if there is a deadlock.
        self.order: list[Branch] = []
        try:
            self.order = list(TopologicalSorter(self.awaited).static_order())
        except CycleError as error:
            self.deadlock = error.args[1][::-1]
        self.places = {branch: place for place, branch in enumerate(branches)}
        self.bits = {branch: 1 << place for branch, place in self.places.items()}
        self._earlier, self._later = self._closure(self.awaited, 1), self._closure(self.waiters, -1)

    def before(self, branch: Branch) -> Iterator[Branch]:
        """Yield the siblings that the branch waits for, even through others."""
        return self.among(self._earlier[branch])

    def beside(self, branch: Branch) -> int:
        """Return the bits of the siblings that can be at work while the branch is."""
        return ((1 << len(self.branches)) - 1) & ~(self._earlier[branch] | self._later[branch] | self.bits[branch])

    def are_independent(self, one: Branch, other: Branch) -> bool:
        """Return whether they are two branches of which neither waits for the other."""
        return bool(self.beside(one) & self.bits[other])

    def among(self, bits: int) -> Iterator[Branch]:
        while bits:
            lowest = bits & -bits
            yield self.branches[lowest.bit_length() - 1]
            bits ^= lowest

    def _closure(self, linked: Mapping[Branch, Iterable[Branch]], direction: int) -> dict[Branch, int]:
        """Return, for each branch, the bits of all that its links lead to. Only a deadlock takes a second pass."""
        reached = dict.fromkeys(self.branches, 0)
        while True:
            before = dict(reached)
            for branch in self.order[::direction] or self.branches:
                for other in linked[branch]:
                    reached[branch] |= reached[other] | self.bits[other]
            if self.order or reached == before:
                return reached
            for branch in reversed(self.branches):
                for other in linked[branch]:
                    reached[branch] |= reached[other]

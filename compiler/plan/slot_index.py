"""A slot index says who declares and writes each slot, where it lives, and what it holds."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from plan_compiler.plan.branches import Branch
from plan_compiler.plan.model import Input, Plan, Stage
from plan_compiler.registry import Kind
from plan_compiler.registry.shapes import Shape


class SlotIndex:
    def __init__(self, plan: Plan, branch_of: Mapping[str, Branch], branches: Mapping[str, Sequence[Branch]]) -> None:
        self._plan, self._branch_of, self._branches = plan, branch_of, branches
        #: The first input or stage to declare each slot. A `for_each` declares the slot of its item.
        self.declarers: dict[str, Input | Stage] = {}
        #: The later ones, each with its place in its list.
        self.redeclared: list[tuple[int, Input | Stage]] = []
        for index, entry in enumerate(plan.inputs):
            if self.declarers.setdefault(entry.name, entry) is not entry:
                self.redeclared.append((index, entry))
        for index, stage in enumerate(plan.stages):
            slot = stage.produces or stage.written_slot
            if slot and not stage.overwrites and self.declarers.setdefault(slot, stage) is not stage:
                self.redeclared.append((index, stage))

    @cached_property
    def kinds(self) -> dict[str, str]:
        """The kind of each slot. The slot of an item has none."""
        kinds = {stage.produces: stage.kind for stage in self._plan.stages if stage.produces}
        return kinds | {entry.name: entry.kind for entry in self._plan.inputs}

    @cached_property
    def writers(self) -> dict[str, list[str]]:
        writers: dict[str, list[str]] = {}
        for stage in self._plan.stages:
            if slot := stage.written_slot:
                writers.setdefault(slot, []).append(stage.id)
        return writers

    @cached_property
    def homes(self) -> dict[str, Branch]:
        """For each per-item slot, this is the innermost `for_each` branch that it is declared in."""
        homes = {}
        for slot, owner in self.declarers.items() if self._branches else ():
            if isinstance(owner, Stage) and owner.id in self._branch_of:
                around = self._branches.get(owner.id, ()) if owner.for_each else self._branch_of[owner.id].items
                if around:
                    homes[slot] = around[-1]
        return homes

    @cached_property
    def per_item(self) -> dict[Branch, list[str]]:
        """For each `for_each` branch, these are the slots that every item has its own of."""
        found: dict[Branch, list[str]] = {}
        for slot, home in self.homes.items():
            for branch in home.items:
                found.setdefault(branch, []).append(slot)
        return found

    def origin(self, slot: str) -> tuple[str | None, list[str]]:
        """Return the kind that a slot's value comes from and, for an item, the list fields on the way to it."""
        fields: list[str] = []
        owner = self.declarers.get(slot)
        while isinstance(owner, Stage) and owner.for_each and len(fields) <= len(self._branches):
            fields.insert(0, owner.for_each.field)
            owner = self.declarers.get(owner.for_each.artifact)
        return owner.kind if owner else None, fields

    def shape(self, slot: str, kinds: Mapping[str, Kind]) -> Shape | None:
        """Return what the slot may hold, or None if a name on the way is wrong."""
        kind, fields = self.origin(slot)
        shape = kinds[kind].schema.shape if kind is not None and kind in kinds else None
        for field in fields:
            shape = shape and shape.items_of(field)
        return shape

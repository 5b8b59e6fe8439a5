"""The checks of the names phase, and the proposals for fixes, all start from the `Scope` of a plan."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, wraps
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

from plan_compiler.base.json_values import Json, Keys
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ENDS, START, Stage
from plan_compiler.registry import Registry

_Function = TypeVar("_Function", bound=Callable[..., object])


class Scope:
    """A plan together with everything that its names may refer to."""

    def __init__(self, flow: Flow, data: Json, registry: Registry, offered: Mapping[str, str] | None) -> None:
        self.flow, self.plan = flow, flow.plan
        #: The plan as written, which tells which spelling a pointer has to follow.
        self.data = data
        self.registry = registry
        #: Maps each input that the caller will supply to its kind. It is None if the caller has not said.
        self.offered = offered

    @cached_property
    def stage_ids_are_sound(self) -> bool:
        stages, edges = self.flow.stages.keys(), self.plan.edges
        starts = {start for stage in self.plan.stages if not stage.produces for start in stage.starts}
        return (
            len(stages) == len(self.plan.stages)
            and stages.isdisjoint((START, *ENDS))
            and stages >= {self.plan.start, *starts, *[edge.source for edge in edges]}
            and stages >= {edge.target for edge in edges}.difference(ENDS)
        )

    @cached_property
    def has_shared_stages(self) -> bool:
        flow = self.flow
        if not flow.branches:
            return False
        homes = ((flow.branch_of.get(edge.source), flow.branch_of.get(edge.target)) for edge in self.plan.edges)
        return any(one and other and one is not other for one, other in homes) or any(
            len(branches) < len(flow.stages[name].starts) for name, branches in flow.branches.items()
        )

    @cached_property
    def groups_are_sound(self) -> bool:
        """Say whether the plan has groups, and it is clear what lies in each and which slot each name means."""
        flow = self.flow
        if not flow.branches or flow.too_deep or flow.slots.redeclared:
            return False
        return self.stage_ids_are_sound and not self.has_shared_stages

    def is_list_of_items(self, slot: str, stage: str) -> bool:
        """Say whether the slot is per item in a group that the stage lies outside, and so is a list for that stage."""
        home, branch = self.flow.slots.homes.get(slot), self.flow.branch_of.get(stage)
        return bool(home and branch and self.groups_are_sound and not branch.is_within(home))

    def slot_keys(self, index: int) -> Keys:
        if self.plan.stages[index].for_each:
            return ("stages", index, "for_each", "as")
        nested = isinstance(self.data["stages"][index]["produces"], dict)
        return ("stages", index, "produces", "name") if nested else ("stages", index, "produces")

    def kind_keys(self, index: int) -> Keys:
        """Return the place in the plan that a stage's kind comes from."""
        if self.data["stages"][index].get("kind") is not None:
            return ("stages", index, "kind")
        stated = self.plan.stages[index].kind_is_stated
        return ("stages", index, "produces", "kind") if stated else self.slot_keys(index)


def once_per_plan(function: _Function) -> _Function:
    """Cache a pass over the plan, so that it is not made again for each fault. The cache keeps no plan alive."""
    known: WeakKeyDictionary[Scope, dict[Hashable, object]] = WeakKeyDictionary()

    @wraps(function)
    def remembering(scope: Scope, *arguments: Hashable) -> object:
        results = known.setdefault(scope, {})
        if arguments not in results:
            results[arguments] = function(scope, *arguments)
        return results[arguments]

    return cast("_Function", remembering)


@once_per_plan
def contested_slots(scope: Scope) -> set[str]:
    """Return the slots that are declared twice, and so have no one type."""
    return {later.written_slot if isinstance(later, Stage) else later.name for _, later in scope.flow.slots.redeclared}

from collections.abc import Mapping
from functools import cached_property

from plan_compiler.base.json_values import Json, Keys
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ENDS, START, Input, Plan, Stage
from plan_compiler.registry import Registry


class Scope:
    """A plan with everything that its names may refer to."""

    def __init__(self, plan: Plan, data: Json, registry: Registry, offered: Mapping[str, str] | None) -> None:
        self.plan = plan
        #: The plan as written, for telling which spelling a pointer has to follow.
        self.data = data
        self.registry = registry
        #: The inputs that the caller will supply, by kind; None if the caller has not said.
        self.offered = offered
        self.flow = Flow(plan)
        #: The first input or stage to declare each slot.
        self.declarers: dict[str, Input | Stage] = {}
        self.redeclared: list[tuple[int, Input | Stage]] = []
        for index, entry in enumerate(plan.inputs):
            if entry.name in self.declarers:
                self.redeclared.append((index, entry))
            self.declarers.setdefault(entry.name, entry)
        for index, stage in enumerate(plan.stages):
            if not stage.overwrites and self.declarers.setdefault(stage.produces, stage) is not stage:
                self.redeclared.append((index, stage))

    @cached_property
    def stage_ids_are_sound(self) -> bool:
        stages = self.flow.stages
        return (
            len(stages) == len(self.plan.stages)
            and not any(name in stages for name in (START, *ENDS))
            and self.plan.start in stages
            and all(e.source in stages and (e.target in stages or e.target in ENDS) for e in self.plan.edges)
        )

    def slot_keys(self, index: int) -> Keys:
        nested = isinstance(self.data["stages"][index]["produces"], dict)
        return ("stages", index, "produces", "name") if nested else ("stages", index, "produces")

    def kind_keys(self, index: int) -> Keys:
        """Where a stage's kind comes from."""
        if self.data["stages"][index].get("kind") is not None:
            return ("stages", index, "kind")
        stated = self.plan.stages[index].kind_is_stated
        return ("stages", index, "produces", "kind") if stated else self.slot_keys(index)

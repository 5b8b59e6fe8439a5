"""An executable plan is all that a run needs: the plan, and the parts of the config that it was compiled under.

The stepper, revisions and the lock's format work on this class. `CompiledPlan` adds the methods that lead to them.
"""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType

import attrs
from attrs import frozen

from plan_compiler.base.json_values import Json
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Input, Plan, Stage
from plan_compiler.plan.parameters import arguments, bind
from plan_compiler.plan.structure import to_explicit
from plan_compiler.registry import Gate, Kind
from plan_compiler.registry.class_validators import require_class
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.digest import digest_of
from plan_compiler.runtime.slot_demands import demands_by_slot


@frozen(slots=False, eq=False, repr=False)
class ExecutablePlan:
    """A plan with its kinds and gates. It is immutable, and two are equal if their digests are."""

    #: The plan has its default limits written out.
    normalised: Plan
    #: Only the kinds of its slots. A parameter may name others, which no slot of this plan has.
    kinds: Mapping[str, Kind] = attrs.field(converter=MappingProxyType[str, Kind])
    gates: tuple[Gate, ...]
    stage_fields: Mapping[str, Schema] = attrs.field(converter=MappingProxyType[str, Schema])
    #: Its place among the revisions of a plan, and the digest of the one before.
    revision: int = attrs.field(default=1, kw_only=True)
    parent: str | None = attrs.field(default=None, kw_only=True)
    #: The config's `max_cost`, past which an engine starts no try. It is no part of the digest.
    ceiling: float | None = attrs.field(default=None, kw_only=True)
    #: The gates of a format 1 lock meant less than they do now, so the monitor leaves them alone.
    gates_are_watched: bool = attrs.field(default=True, kw_only=True)
    #: A lock before format 3 did not bind the costs and the ceiling, so they cannot be said to have changed.
    binds_settings: bool = attrs.field(default=True, kw_only=True)

    @property
    def goal(self) -> str:
        return self.normalised.goal

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.normalised.inputs

    @property
    def stages(self) -> tuple[Stage, ...]:
        """List the stages in their written order, with default limits written out."""
        return self.normalised.stages

    @property
    def edges(self) -> tuple[Edge, ...]:
        return self.normalised.edges

    @property
    def watched_gates(self) -> tuple[Gate, ...]:
        return self.gates if self.gates_are_watched else ()

    @cached_property
    def digest(self) -> str:
        """Return a hash that changes with anything that can change the course of a run, and not with spelling."""
        return digest_of(self.explicit, self.kinds, self.gates)

    @cached_property
    def explicit(self) -> dict[str, Json]:
        """Return the plan as the data that the digest and the lock share. It is only to be read."""
        return to_explicit(self.normalised)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.normalised)

    @cached_property
    def demands(self) -> Mapping[str, Demands]:
        """Say, for each slot, what the gates and edges ask of a fresh artifact beyond its schema."""
        return demands_by_slot(self.flow, self.kinds, self.gates)

    def parameters(self, stage: Stage) -> Mapping[str, tuple[str, ...]] | None:
        """Return the slots that fill each parameter of the stage's kind, or None if that has no `takes`."""
        return self._bindings.get(stage.id)

    def arguments(self, stage: Stage, inputs: Mapping[str, Json]) -> dict[str, Json]:
        """Return what a worker gets for these values of the stage's slots. The values are shared, not copied."""
        if (slots := self.parameters(stage)) is None:
            return dict(inputs)
        return arguments(self.flow, stage, self.kinds[stage.kind].takes or {}, slots, inputs)

    @cached_property
    def _bindings(self) -> dict[str, Mapping[str, tuple[str, ...]]]:
        steps = ((stage, self.kinds[stage.kind].takes) for stage in self.stages if stage.is_step)
        return {stage.id: bind(self.flow, stage, takes).slots for stage, takes in steps if takes is not None}

    def require_classes(self) -> None:
        """Raise `LockError` if a stage's kind came from a lock without the class that validates its answers."""
        for name in dict.fromkeys(stage.kind for stage in self.stages if stage.is_step):
            require_class(name, self.kinds[name].schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExecutablePlan) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

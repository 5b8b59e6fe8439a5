"""A plan that has passed every check."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import attrs
from attrs import evolve, frozen

from plan_compiler.base.conditions import FieldCompare, FieldTest, Validated
from plan_compiler.base.json_values import is_number
from plan_compiler.base.words import counted, literal
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output
from plan_compiler.plan.bounds import max_cost, max_steps
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Input, Plan, Stage
from plan_compiler.plan.structure import unstructure
from plan_compiler.registry import Gate, Kind, Registry
from plan_compiler.registry.demands import EACH_ITEM, Demands, deciding_fields
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.comparison import changes_between
from plan_compiler.runtime.digest import Rows, digest_of, rows_of
from plan_compiler.runtime.revision import adopt
from plan_compiler.runtime.run import Run, resume

if TYPE_CHECKING:
    from plan_compiler.runtime.lock import Lock


@frozen(slots=False, eq=False, repr=False)
class CompiledPlan:
    """Immutable, and safe across threads. Two are equal if their digests are."""

    #: With its default limits written out.
    normalised: Plan
    kinds: Mapping[str, Kind] = attrs.field(converter=MappingProxyType[str, Kind])
    gates: tuple[Gate, ...]
    stage_fields: Mapping[str, Schema] = attrs.field(converter=MappingProxyType[str, Schema])
    warnings: tuple[Diagnostic, ...] = ()
    #: The file or spec directory that it was compiled from, if any.
    path: Path | None = None
    #: Its place among the revisions of a plan, and the digest of the one before.
    revision: int = 1
    parent: str | None = None
    #: This is the config's `max_cost`, past which an engine starts no try. It is no part of the digest.
    ceiling: float | None = None
    #: The gates of a format 1 lock meant less than they do now, so the monitor leaves them alone.
    gates_are_watched: bool = True

    @classmethod
    def of(
        cls, flow: Flow, registry: Registry, warnings: tuple[Diagnostic, ...] = (), path: Path | None = None
    ) -> CompiledPlan:
        """Checks nothing: that is for `compile`."""
        plan = flow.plan
        if flow.unbounded:
            stages = tuple(evolve(stage, max_visits=flow.limits.get(stage.id)) for stage in plan.stages)
            plan = evolve(plan, stages=stages)
        kinds = {name: registry.kinds[name] for name in sorted(set(flow.slots.kinds.values()))}
        compiled = cls(plan, kinds, registry.gates, registry.stage_fields, warnings, path, ceiling=registry.max_cost)
        if plan is flow.plan:
            vars(compiled)["_flow"] = flow
        return compiled

    @property
    def goal(self) -> str:
        return self.normalised.goal

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.normalised.inputs

    @property
    def stages(self) -> tuple[Stage, ...]:
        """In listed order, with default limits written out."""
        return self.normalised.stages

    @property
    def edges(self) -> tuple[Edge, ...]:
        return self.normalised.edges

    @property
    def watched_gates(self) -> tuple[Gate, ...]:
        return self.gates if self.gates_are_watched else ()

    @cached_property
    def digest(self) -> str:
        """Changes with anything that can change a run, and not with spelling."""
        return digest_of(self.normalised, self._rows, self.kinds, self.gates)

    @cached_property
    def max_steps(self) -> int:
        """No run has more steps than this."""
        return max_steps(self._flow, self.kinds)

    @cached_property
    def max_cost(self) -> float:
        """No run costs more than this, by the `cost` of each kind."""
        return max_cost(self._flow, self.kinds)

    def to_dict(self) -> dict[str, Any]:
        """The normalised plan, in the native format."""
        return unstructure(self.normalised)

    def explain(self) -> str:
        """Its stages, groups, edges, loops, ends and bounds in words, as `--explain` tells them of its lock."""
        from plan_compiler.render.explain import explain

        return explain(self._flow, self.kinds, self.gates)

    def diff(self, new: CompiledPlan) -> tuple[Change, ...]:
        """What changed from this plan to the other. Never empty if their digests differ."""
        if not isinstance(new, CompiledPlan):
            raise TypeError(f"diff takes a CompiledPlan, such as a lock's `.plan`, and not a {type(new).__name__}")
        return tuple(changes_between(self, new))

    def start(self, inputs: Mapping[str, object] | None = None) -> Run:
        return Run(self, {} if inputs is None else inputs)

    def resume(self, saved: Mapping[str, Any]) -> Run:
        """Go on from `Run.to_dict()`. The run must have been started on a plan with this digest."""
        return resume(self, saved)

    def adopt(self, run: Run, *, allow_fewer_gates: bool = False, at: float | None = None) -> Run:
        """A run of this plan with the history of a run of another. Raises `RunError` if that would change it."""
        return adopt(self, run, allow_fewer_gates, at)

    def lock(self, parent: Lock | None = None) -> Lock:
        """With a parent, the revision after it."""
        from plan_compiler.runtime.lock import Lock

        return Lock.of(self.following(parent.plan) if parent else self)

    def following(self, parent: CompiledPlan) -> CompiledPlan:
        """The same plan, as the revision after another."""
        return evolve(self, revision=parent.revision + 1, parent=parent.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompiledPlan) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<CompiledPlan {literal(self.goal)}: {counted(len(self.stages), 'stage')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.normalised, dict(self.kinds), self.gates, dict(self.stage_fields)
        rest = self.path, self.revision, self.parent, self.ceiling, self.gates_are_watched
        return CompiledPlan, (*parts, tuple(for_output(self.warnings)), *rest)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        from plan_compiler.render.picture import Picture
        from plan_compiler.render.svg import draw

        return draw(Picture.of(self._flow))

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self.normalised)

    @cached_property
    def _rows(self) -> Rows:
        return rows_of(self.normalised)

    @cached_property
    def _demands(self) -> Mapping[str, Demands]:
        tests: dict[str, list[FieldTest]] = {name: [] for name in self.kinds}
        for test in (test for found in self._flow.tests.values() for test in found if not isinstance(test, Validated)):
            kind, lists = self._flow.slots.origin(test.artifact)
            tests[kind or ""].append(evolve(test, field=EACH_ITEM.join([*lists, test.field])) if lists else test)
        return {name: self._demands_on(name, tests[name]) for name in self.kinds}

    def _demands_on(self, kind: str, tests: list[FieldTest]) -> Demands:
        asked: list[FieldTest | Gate] = [*tests, *(gate for gate in self.gates if gate.kind == kind)]
        textual = {test.field for test in asked if isinstance(test.value, str)}
        numeric = sorted({test.field for test in asked if test.field and is_number(test.value)} - textual)
        compared = sorted({test.field for test in tests if isinstance(test, FieldCompare)})
        return Demands(deciding_fields(kind, self.kinds[kind], self.gates), tuple(numeric), tuple(compared))

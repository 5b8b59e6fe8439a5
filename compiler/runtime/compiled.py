"""A plan that has passed every check, and the lock that stores it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import attrs
from attrs import evolve, frozen

from plan_compiler.base.errors import LockError
from plan_compiler.base.files import write_atomically
from plan_compiler.base.json_values import is_number
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.text import decode, unique_keys
from plan_compiler.base.words import counted, literal
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output
from plan_compiler.plan.bounds import max_cost, max_steps
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, FieldCompare, FieldTest, Input, Plan, Stage, field_tests_in
from plan_compiler.plan.structure import unstructure
from plan_compiler.registry import Gate, Kind, Registry
from plan_compiler.registry.demands import EACH_ITEM, Demands, deciding_fields
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.digest import digested, fingerprint
from plan_compiler.runtime.lock_format import seal, unseal, with_registry
from plan_compiler.runtime.revision import adopt
from plan_compiler.runtime.run import Run, resume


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
        compiled = cls(plan, kinds, registry.gates, registry.stage_fields, warnings, path)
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

    @cached_property
    def digest(self) -> str:
        """Changes with anything that can change a run, and not with spelling."""
        return fingerprint(digested(self.normalised, self.kinds, self.gates))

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

    def start(self, inputs: Mapping[str, object] | None = None) -> Run:
        return Run(self, {} if inputs is None else inputs)

    def resume(self, saved: Mapping[str, Any]) -> Run:
        """Go on from `Run.to_dict()`. The run must have been started on a plan with this digest."""
        return resume(self, saved)

    def adopt(self, run: Run) -> Run:
        """A run of this plan with the history of a run of another. Raises `RunError` if that would change it."""
        return adopt(self, run)

    def lock(self, parent: Lock | None = None) -> Lock:
        """With a parent, the revision after it."""
        plan = self.following(parent.plan) if parent else self
        return Lock(plan, _text(seal(plan, plan.revision, plan.parent)))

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
        return CompiledPlan, (*parts, tuple(for_output(self.warnings)), self.path, self.revision, self.parent)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        from plan_compiler.render.picture import Picture
        from plan_compiler.render.svg import draw

        return draw(Picture.of(self._flow))

    @cached_property
    def _flow(self) -> Flow:
        return Flow(self.normalised)

    @cached_property
    def _demands(self) -> Mapping[str, Demands]:
        tests: dict[str, list[FieldTest]] = {name: [] for name in self.kinds}
        for test in (test for edge in self.edges for test in field_tests_in(edge.condition)):
            kind, lists = self._flow.slots.origin(test.artifact)
            tests[kind or ""].append(evolve(test, field=EACH_ITEM.join([*lists, test.field])) if lists else test)
        return {name: self._demands_on(name, tests[name]) for name in self.kinds}

    def _demands_on(self, kind: str, tests: list[FieldTest]) -> Demands:
        asked: list[FieldTest | Gate] = [*tests, *(gate for gate in self.gates if gate.kind == kind)]
        textual = {test.field for test in asked if isinstance(test.value, str)}
        numeric = sorted({test.field for test in asked if test.field and is_number(test.value)} - textual)
        compared = sorted({test.field for test in tests if isinstance(test, FieldCompare)})
        return Demands(deciding_fields(kind, self.kinds[kind], self.gates), tuple(numeric), tuple(compared))


@frozen
class Lock:
    """A compiled plan with all that it needs to run, as one JSON document."""

    plan: CompiledPlan
    _text: str = attrs.field(repr=False)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, registry: Registry | str | Path | None = None) -> Lock:
        """A `registry` with the lock's schemas brings back its pydantic classes and `decides`."""
        document, plan = unseal(data, CompiledPlan)
        plan = evolve(plan, revision=int(document["revision"]), parent=document["parent"])
        if registry is not None:
            plan = with_registry(plan, registry if isinstance(registry, Registry) else Registry.load(registry))
        return cls(plan, _text(document))

    @classmethod
    def from_json(cls, text: str | bytes, *, registry: Registry | str | Path | None = None) -> Lock:
        try:
            data = json.loads(text if isinstance(text, str) else decode(text), object_pairs_hook=unique_keys)
        except (ValueError, RecursionError) as error:
            raise LockError(f"this is not a lock: it does not parse as JSON: {error}") from None
        return cls.from_dict(data, registry=registry)

    @classmethod
    def read(cls, path: str | Path, *, registry: Registry | str | Path | None = None) -> Lock:
        try:
            if Path(path).stat().st_size > MAX_STORED_BYTES:
                raise LockError("this is not a lock: it is over 256 MiB")
            return cls.from_json(Path(path).read_bytes(), registry=registry)
        except LockError as error:
            raise LockError(f"{path}: {error}") from None

    @property
    def digest(self) -> str:
        return self.plan.digest

    @property
    def revision(self) -> int:
        return int(self.to_dict()["revision"])

    @property
    def parent(self) -> str | None:
        """The digest of the revision before this one."""
        parent: str | None = self.to_dict()["parent"]
        return parent

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self._text))

    def to_json(self) -> str:
        """The text that `write` stores. Pass this to anything that might reorder keys."""
        return self._text

    def write(self, path: str | Path) -> None:
        """Atomically. If the file already holds this revision it is left as it is; any other file is an error."""
        try:
            write_atomically(Path(path), self._text.encode(), replace=False)
        except FileExistsError:
            try:
                is_same = Lock.read(path)._content() == self._content()
            except LockError:
                is_same = False
            if not is_same:
                advice = "a lock never replaces a file, so give each revision a file of its own"
                raise LockError(f"{path} exists and holds something else; {advice}") from None

    def _content(self) -> dict[str, Any]:
        return self.to_dict() | {"provenance": None, "checksum": None}


def _text(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"

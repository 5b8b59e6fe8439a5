"""A plan that has passed every check, and the lock in which one is stored."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
from attrs import evolve, frozen

from plan_compiler.base.errors import LockError
from plan_compiler.base.files import decode, unique_keys, write_atomically
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.version import VERSION
from plan_compiler.base.words import counted, literal
from plan_compiler.diagnostics.diagnostic import Diagnostic, for_output
from plan_compiler.plan.bounds import max_cost, max_steps
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import unstructure
from plan_compiler.registry import Registry
from plan_compiler.runtime.comparison import changes_between
from plan_compiler.runtime.executable import ExecutablePlan
from plan_compiler.runtime.lock_format import LOCK_VERSION, as_text, seal, undigested, unseal, with_registry

# Whoever only compiles loads nothing of a run, so the methods import what they need.
if TYPE_CHECKING:
    from plan_compiler.runtime.run import Run


@frozen(slots=False, eq=False, repr=False)
class CompiledPlan(ExecutablePlan):
    """A plan that has passed every check. It is immutable and safe across threads."""

    warnings: tuple[Diagnostic, ...] = ()
    #: The file or spec directory that the plan was compiled from, if there is one.
    path: Path | None = None

    @classmethod
    def of(
        cls, flow: Flow, registry: Registry, warnings: tuple[Diagnostic, ...] = (), path: Path | None = None
    ) -> CompiledPlan:
        """Bind a plan to a registry. This checks nothing: that is for `compile`."""
        plan = flow.plan
        if flow.unbounded:
            stages = tuple(evolve(stage, max_visits=flow.limits.get(stage.id)) for stage in plan.stages)
            plan = evolve(plan, stages=stages)
        kinds = {name: registry.kinds[name] for name in sorted(set(flow.slots.kinds.values()))}
        compiled = cls(plan, kinds, registry.gates, registry.stage_fields, warnings, path, ceiling=registry.max_cost)
        if plan is flow.plan:
            # The checks have worked out the flow already, so it seeds the cached property.
            vars(compiled)["flow"] = flow
        return compiled

    @cached_property
    def max_steps(self) -> int:
        """Return a number of steps that no run exceeds."""
        return max_steps(self.flow, self.kinds)

    @cached_property
    def max_cost(self) -> float:
        """Return a cost that no run exceeds, if each step has one try at its kind's `cost`."""
        return max_cost(self.flow, self.kinds)

    def to_dict(self) -> dict[str, Any]:
        """Return the normalised plan, in the native format."""
        return unstructure(self.normalised)

    def explain(self) -> str:
        """Describe the stages, groups, edges, loops, ends and bounds in words, as `--explain` does for the lock."""
        from plan_compiler.render.explain import explain

        return explain(self.flow, self.kinds, self.gates)

    def diff(self, new: CompiledPlan) -> tuple[Change, ...]:
        """List what changed from this plan to the other. The list is never empty if their digests differ."""
        if not isinstance(new, CompiledPlan):
            raise TypeError(f"diff takes a CompiledPlan, such as a lock's `.plan`, and not a {type(new).__name__}")
        return tuple(changes_between(self, new))

    def start(self, inputs: Mapping[str, object] | None = None, *, id: str | None = None) -> Run:
        """Start a run, with an artifact for each of the plan's inputs. No other run may have the same `id`."""
        from plan_compiler.runtime.run import Run
        from plan_compiler.runtime.state import RunState

        self.require_classes()
        return Run(RunState.start(self, {} if inputs is None else inputs, None if id is None else str(id)))

    def resume(self, saved: Mapping[str, Any]) -> Run:
        """Go on from `Run.to_dict()`. The run must have been saved on a plan with this digest."""
        from plan_compiler.runtime.run import resume

        return resume(self, saved)

    def adopt(
        self, run: Run, *, allow_fewer_gates: bool = False, at: float | None = None, by: str | None = None
    ) -> Run:
        """Return a run of this plan with the history of a run of another, or raise `RunError` if that would change it.

        This plan must have each rule of the other, and a ceiling if that had one, unless `allow_fewer_gates` is set.
        `at` and `by` are the time and the name to record for the revision.
        """
        from plan_compiler.runtime.revision import adopt
        from plan_compiler.runtime.run import Run, state_of

        if not isinstance(run, Run):
            raise TypeError("`adopt` takes a `Run`; for a saved one, `resume` it on its own plan first")
        adopted = state_of(run).copy()
        adopt(adopted, self, allow_fewer_gates, at, by)
        return Run(adopted)

    def lock(self, parent: Lock | None = None) -> Lock:
        """Return the plan's lock. With a parent, it is the revision after that."""
        return Lock.of(self.following(parent.plan) if parent else self)

    def following(self, parent: CompiledPlan) -> CompiledPlan:
        """Return the same plan as the revision after another."""
        return evolve(self, revision=parent.revision + 1, parent=parent.digest)

    def __repr__(self) -> str:
        return f"<CompiledPlan {literal(self.goal)}: {counted(len(self.stages), 'stage')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Neither a read-only mapping nor a warning's link to its source can be pickled.
        plain: dict[str, Any] = {"kinds": dict(self.kinds), "stage_fields": dict(self.stage_fields)}
        fields: dict[str, Any] = (
            attrs.asdict(self, recurse=False) | plain | {"warnings": tuple(for_output(self.warnings))}
        )
        return partial(CompiledPlan, **fields), ()

    def _repr_svg_(self) -> str | None:
        """Return the picture that a notebook shows."""
        from plan_compiler.render.picture import Picture
        from plan_compiler.render.svg import draw

        return draw(Picture.of(self.flow, self.gates, self.kinds))


@frozen
class Lock:
    """A compiled plan with all that it needs to run, as one JSON document."""

    plan: CompiledPlan
    #: The version of the format that the lock was written in.
    version: int
    _text: str = attrs.field(repr=False)

    @classmethod
    def of(cls, plan: CompiledPlan) -> Lock:
        from plan_compiler.base.git import head_commit

        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        provenance = {"compiler_version": VERSION, "created_at": now, "git_commit": head_commit(plan.path)}
        return cls(plan, LOCK_VERSION, as_text(seal(plan, provenance)))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, registry: Registry | str | Path | None = None) -> Lock:
        """Open a lock, or raise `LockError`. A `registry` with the lock's schemas brings back its pydantic classes."""
        document, plan = unseal(data, CompiledPlan)
        if registry is not None:
            plan = with_registry(plan, registry if isinstance(registry, Registry) else Registry.load(registry))
        return cls(plan, int(document["lock_version"]), as_text(document))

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
        return self.plan.revision

    @property
    def parent(self) -> str | None:
        """Return the digest of the revision before this one."""
        return self.plan.parent

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self._text))

    def to_json(self) -> str:
        """Return the text that `write` stores. Pass this to anything that might reorder keys."""
        return self._text

    def write(self, path: str | Path) -> None:
        """Write the lock atomically. A file that holds this revision is left as it is, and any other is an error."""
        try:
            write_atomically(Path(path), self._text.encode(), replace=False)
        except FileExistsError:
            try:
                is_same = self._is_same_revision(Lock.read(path))
            except LockError:
                is_same = False
            if not is_same:
                advice = "a lock never replaces a file, so give each revision a file of its own"
                raise LockError(f"{path} exists and holds something else; {advice}") from None

    def _is_same_revision(self, other: Lock) -> bool:
        """Compare with a stored lock. An older format cannot differ in the settings that it did not have."""
        if (self.digest, self.revision, self.parent) != (other.digest, other.revision, other.parent):
            return False
        ours, theirs = undigested(self.to_dict()), undigested(other.to_dict())
        if self.version == other.version:
            return ours == theirs
        older, newer = (ours, theirs) if self.version < other.version else (theirs, ours)
        kinds_agree = all(kind.items() <= newer["kinds"][name].items() for name, kind in older["kinds"].items())
        return kinds_agree and ours["stage_fields"] == theirs["stage_fields"]

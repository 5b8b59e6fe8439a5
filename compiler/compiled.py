"""A plan that has passed every check, and the lock that stores it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import attrs
from attrs import frozen

from plan_compiler.diagnostics import Diagnostic, for_output
from plan_compiler.errors import LockError
from plan_compiler.files import write_atomically
from plan_compiler.locks.document import seal, unseal, with_registry
from plan_compiler.locks.provenance import provenance
from plan_compiler.output.picture import Picture
from plan_compiler.output.svg import draw
from plan_compiler.program import Program
from plan_compiler.readers.structure import unstructure
from plan_compiler.registry import Registry
from plan_compiler.registry.text import decode, unique_keys
from plan_compiler.run import Run, resume
from plan_compiler.types import Edge, Input, Stage
from plan_compiler.words import counted, literal

# Written out in full, the largest plan that compiles is several times the size of its text.
_LARGEST_LOCK: Final = 256 * 1024 * 1024


@frozen(eq=False, repr=False)
class CompiledPlan:
    """Immutable, and safe across threads. Two are equal if their digests are."""

    _program: Program
    warnings: tuple[Diagnostic, ...] = ()
    #: The file or spec directory that it was compiled from, if any.
    path: Path | None = None

    @property
    def goal(self) -> str:
        return self._program.plan.goal

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self._program.plan.inputs

    @property
    def stages(self) -> tuple[Stage, ...]:
        """In listed order, with default limits written out."""
        return self._program.plan.stages

    @property
    def edges(self) -> tuple[Edge, ...]:
        return self._program.plan.edges

    @property
    def digest(self) -> str:
        """Changes with anything that can change a run, and not with spelling."""
        return self._program.digest

    @property
    def max_steps(self) -> int:
        """No run executes more stages than this."""
        return self._program.flow.max_steps

    def to_dict(self) -> dict[str, Any]:
        """The normalised plan, in the native format."""
        return unstructure(self._program.plan)

    def start(self, inputs: Mapping[str, object] | None = None) -> Run:
        return Run(self._program, {} if inputs is None else inputs)

    def resume(self, saved: Mapping[str, Any]) -> Run:
        """Go on from `Run.to_dict()`. The run must have been started on a plan with this digest."""
        return resume(self._program, saved)

    def lock(self, parent: Lock | None = None) -> Lock:
        """With a parent, the revision after it."""
        revision, parent_digest = (parent.revision + 1, parent.digest) if parent else (1, None)
        return Lock(self, _text(seal(self._program, revision, parent_digest, provenance(self.path))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompiledPlan) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<CompiledPlan {literal(self.goal)}: {counted(len(self.stages), 'stage')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledPlan, (self._program, tuple(for_output(self.warnings)), self.path)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        return draw(Picture.of(self._program.flow))


@frozen
class Lock:
    """A compiled plan with all that it needs to run, as one JSON document."""

    plan: CompiledPlan
    _text: str = attrs.field(repr=False)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, registry: Registry | str | Path | None = None) -> Lock:
        """A `registry` with the lock's schemas brings back its pydantic classes and `decides`."""
        document, program = unseal(data)
        if registry is not None:
            program = with_registry(program, registry if isinstance(registry, Registry) else Registry.load(registry))
        return cls(CompiledPlan(program), _text(document))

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
            if Path(path).stat().st_size > _LARGEST_LOCK:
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

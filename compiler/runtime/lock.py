"""A compiled plan as it is stored."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

from plan_compiler.base.errors import LockError
from plan_compiler.base.files import write_atomically
from plan_compiler.base.git import head_commit
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.text import decode, unique_keys
from plan_compiler.base.version import VERSION
from plan_compiler.registry import Registry
from plan_compiler.runtime import lock_format_2
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.lock_format import unseal, with_registry


@frozen
class Lock:
    """A compiled plan with all that it needs to run, as one JSON document."""

    plan: CompiledPlan
    _text: str = attrs.field(repr=False)

    @classmethod
    def of(cls, plan: CompiledPlan) -> Lock:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        provenance = {"compiler_version": VERSION, "created_at": now, "git_commit": head_commit(plan.path)}
        return cls(plan, lock_format_2.write(plan, provenance))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], *, registry: Registry | str | Path | None = None) -> Lock:
        """A `registry` with the lock's schemas brings back its pydantic classes."""
        document, plan = unseal(data)
        if document["lock_version"] == 1:
            text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
        else:
            text = lock_format_2.write(plan, document["provenance"])
        if registry is not None:
            plan = with_registry(plan, registry if isinstance(registry, Registry) else Registry.load(registry))
        return cls(plan, text)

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
        """The digest of the revision before this one."""
        return self.plan.parent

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
                is_same = self._is_same_revision(Lock.read(path))
            except LockError:
                is_same = False
            if not is_same:
                advice = "a lock never replaces a file, so give each revision a file of its own"
                raise LockError(f"{path} exists and holds something else; {advice}") from None

    def _is_same_revision(self, other: Lock) -> bool:
        """Format 1 says nothing of `decides` and `cost`, so it cannot differ in them."""
        ours, theirs = self.to_dict(), other.to_dict()
        keys = ["digest", "revision", "parent", "stage_fields"]
        if ours["lock_version"] == theirs["lock_version"]:
            keys.append("kinds")
        return all(ours[key] == theirs[key] for key in keys)

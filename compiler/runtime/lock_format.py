"""Lock format 1. Stored locks must open in every later release, so a change here needs a new version."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import jsonschema_rs
from attrs import evolve

from plan_compiler.base.errors import LockError
from plan_compiler.base.git import GitError, folder_of, resolve_commit
from plan_compiler.base.json_values import MAX_DEPTH, Json, NotJson, plain_copy, pointer
from plan_compiler.base.version import VERSION
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.plan.structure import structure
from plan_compiler.registry import Gate, Kind, Registry, RegistryError
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.digest import digested, fingerprint
from plan_compiler.schemas import published

if TYPE_CHECKING:
    from plan_compiler.runtime.compiled import CompiledPlan

LOCK_VERSION = 1
# A lock holds a plan and schemas, each of which may be as deep as anything else.
_DEEPEST = MAX_DEPTH + 4


def seal(compiled: CompiledPlan, revision: int, parent: str | None) -> dict[str, Json]:
    body = {
        "lock_version": LOCK_VERSION,
        "digest": compiled.digest,
        "revision": revision,
        "parent": parent,
        "provenance": _provenance(compiled.path),
        **digested(compiled.normalised, compiled.kinds, compiled.gates),
        "stage_fields": {name: schema.to_dict() for name, schema in compiled.stage_fields.items()},
    }
    return body | {"checksum": fingerprint(body)}


def unseal(data: object, build: type[CompiledPlan]) -> tuple[dict[str, Json], CompiledPlan]:
    """A checked copy, and what it holds. The plan is not judged again: newer rules must not unlock it."""
    try:
        document = plain_copy(data, max_depth=_DEEPEST)
    except NotJson as error:
        raise LockError(clipped(error.located(), 300)) from None
    if not isinstance(document, dict) or "lock_version" not in document:
        raise LockError("this is not a lock: it has no `lock_version`")
    if (version := document["lock_version"]) != LOCK_VERSION or version is True:
        raise LockError(f"`lock_version` is {literal(version)}, and only version {LOCK_VERSION} can be read")
    for problem in _validator().iter_errors(document):
        text = (
            "it is blank"
            if problem.instance_path[:1] == ["provenance"] and problem.kind.name == "pattern"
            else problem.message
        )
        raise LockError(clipped(f"{pointer(problem.instance_path) or 'the lock'}: {text}", 300))
    if document["checksum"] != fingerprint({key: value for key, value in document.items() if key != "checksum"}):
        raise LockError("the checksum does not match: the lock was edited or damaged after it was written")
    if (document["revision"] == 1) != (document["parent"] is None):
        raise LockError("every revision but the first names its parent")
    try:
        compiled = _compiled(document, build)
        if compiled.digest == document["digest"]:
            return document, compiled
    except (RegistryError, LookupError, TypeError, AttributeError, ValueError) as error:
        raise LockError(f"its plan or schemas cannot be read: {clipped(str(error), 300)}") from None
    raise LockError("the digest is not that of the plan in the lock")


def with_registry(compiled: CompiledPlan, registry: Registry) -> CompiledPlan:
    return evolve(
        compiled, kinds={name: kind_with_registry(name, kind, registry) for name, kind in compiled.kinds.items()}
    )


def kind_with_registry(name: str, locked: Kind, registry: Registry) -> Kind:
    """With what a lock does not hold: the class, `decides` and the description. The digest stays."""
    if (live := registry.kinds.get(name)) is None:
        raise LockError(f"the lock has the kind {quote(name)}, which {registry.source} lacks")
    if fingerprint(live.schema.to_dict()) != fingerprint(locked.schema.to_dict()):
        raise LockError(f"the schema of kind {quote(name)} in {registry.source} differs from the lock's")
    return evolve(live, schema=Schema(locked.schema, live.schema.model), llm_emitted=locked.llm_emitted)


def _provenance(plan: Path | None) -> dict[str, str | None]:
    """For a plan given as text, the commit is that of the working directory."""
    try:
        commit = resolve_commit(folder_of(plan), "HEAD")
    except GitError:
        commit = None
    return {"compiler_version": VERSION, "created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "git_commit": commit}


@cache
def _validator() -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(published("lock"), offline=True)


def _compiled(document: dict[str, Json], build: type[CompiledPlan]) -> CompiledPlan:
    fields = {name: Schema(schema) for name, schema in document["stage_fields"].items()}
    plan = structure(
        document["plan"], lambda stage: json.dumps({name: stage[name] for name in fields if name in stage})
    )
    kinds = {name: Kind(**kind) for name, kind in document["kinds"].items()}
    return build(plan, kinds, tuple(Gate(**gate) for gate in document["gates"]), fields)

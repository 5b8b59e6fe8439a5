"""Opening a lock of any format. Each must open in every later release, so a change needs a new version."""

from functools import cache
from typing import Final

import jsonschema_rs
from attrs import evolve

from plan_compiler.base.errors import LockError
from plan_compiler.base.json_values import MAX_DEPTH, Json, NotJson, is_number, plain_copy, pointer
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.registry import Kind, Registry, RegistryError
from plan_compiler.registry.plan_kind import planning_in
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime import lock_format_1, lock_format_2
from plan_compiler.runtime.canonical import fingerprint
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.schemas import published, validator_for

# A lock holds a plan and schemas, each of which may be as deep as anything else.
_DEEPEST: Final = MAX_DEPTH + 5
_EDITED: Final = "the lock was edited or damaged after it was written"


def unseal(data: object) -> tuple[dict[str, Json], CompiledPlan]:
    """A checked copy, and what it holds. The plan is not judged again: newer rules must not unlock it."""
    try:
        stored = plain_copy(data, max_depth=_DEEPEST)
    except NotJson as error:
        raise LockError(clipped(error.located(), 300)) from None
    if not isinstance(stored, dict) or "lock_version" not in stored:
        raise LockError("this is not a lock: it has no `lock_version`")
    if not is_number(version := stored["lock_version"]) or version not in (1, 2):
        raise LockError(f"`lock_version` is {literal(version)}, and only versions 1 and 2 can be read")
    try:
        document = _from_format_1(stored) if version == 1 else stored
        _check(document, "lock")
        _require_checksum(document, lock_format_2.checksum(document))
        if (document["revision"] == 1) != (document["parent"] is None):
            raise LockError("every revision but the first names its parent")
        compiled = lock_format_2.read(document)
    except LockError:
        raise
    except (RegistryError, LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise LockError(f"its plan or schemas cannot be read: {clipped(str(error), 300)}") from None
    if compiled.digest != document["digest"]:
        raise LockError(f"the digest is not that of the plan in it: {_EDITED}")
    return stored, compiled


def with_registry(compiled: CompiledPlan, registry: Registry) -> CompiledPlan:
    return evolve(
        compiled, kinds={name: kind_with_registry(name, kind, registry) for name, kind in compiled.kinds.items()}
    )


def kind_with_registry(name: str, locked: Kind, registry: Registry) -> Kind:
    """With the registry's class and description, and its `decides` and `cost` if it states them. The digest stays."""
    if (live := registry.kinds.get(name)) is None:
        raise LockError(f"the lock has the kind {quote(name)}, which {registry.source} lacks")
    if fingerprint(live.schema.to_dict()) != fingerprint(locked.schema.to_dict()):
        raise LockError(f"the schema of kind {quote(name)} in {registry.source} differs from the lock's")
    kind = evolve(
        live,
        schema=Schema(locked.schema, live.schema.model),
        llm_emitted=locked.llm_emitted,
        decides=live.decides or locked.decides,
        cost=live.cost or locked.cost,
    )
    return planning_in(registry, kind)


def _from_format_1(document: dict[str, Json]) -> dict[str, Json]:
    _check(document, "lock_1")
    _require_checksum(document, lock_format_1.checksum(document))
    return lock_format_1.as_format_2(document)


def _require_checksum(document: dict[str, Json], checksum: str) -> None:
    if document["checksum"] != checksum:
        raise LockError(f"the checksum does not match: {_EDITED}")


def _check(document: dict[str, Json], schema: str) -> None:
    for problem in _validator(schema).iter_errors(document):
        is_blank = problem.instance_path[:1] == ["provenance"] and problem.kind.name == "pattern"
        text = "it is blank" if is_blank else problem.message
        raise LockError(clipped(f"{pointer(problem.instance_path) or 'the lock'}: {text}", 300))


@cache
def _validator(schema: str) -> jsonschema_rs.Validator:
    return validator_for(published(schema))

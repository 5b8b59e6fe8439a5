"""Lock format 1. Stored locks must open in every later release, so a change here needs a new version."""

import json
from functools import cache

import jsonschema_rs
from attrs import evolve

from plan_compiler.errors import LockError
from plan_compiler.program import Program, fingerprint
from plan_compiler.readers.structure import structure
from plan_compiler.registry import Gate, Kind, Registry, RegistryError
from plan_compiler.registry.json_values import MAX_DEPTH, Json, NotJson, plain_copy, pointer
from plan_compiler.registry.schema import Schema
from plan_compiler.schemas import published
from plan_compiler.words import clipped, literal, quote

LOCK_VERSION = 1
# A lock holds a plan and schemas, each of which may be as deep as anything else.
_DEEPEST = MAX_DEPTH + 4


def seal(program: Program, revision: int, parent: str | None, provenance: dict[str, Json]) -> dict[str, Json]:
    body = {
        "lock_version": LOCK_VERSION,
        "digest": program.digest,
        "revision": revision,
        "parent": parent,
        "provenance": provenance,
        **program.to_dict(),
        "stage_fields": {name: schema.to_dict() for name, schema in program.stage_fields.items()},
    }
    return body | {"checksum": fingerprint(body)}


def unseal(data: object) -> tuple[dict[str, Json], Program]:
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
        program = _program(document)
        if program.digest == document["digest"]:
            return document, program
    except (RegistryError, LookupError, TypeError, AttributeError, ValueError) as error:
        raise LockError(f"its plan or schemas cannot be read: {clipped(str(error), 300)}") from None
    raise LockError("the digest is not that of the plan in the lock")


def with_registry(program: Program, registry: Registry) -> Program:
    return evolve(
        program, kinds={name: kind_with_registry(name, kind, registry) for name, kind in program.kinds.items()}
    )


def kind_with_registry(name: str, locked: Kind, registry: Registry) -> Kind:
    """With what a lock does not hold: the class, `decides` and the description. The digest stays."""
    if (live := registry.kinds.get(name)) is None:
        raise LockError(f"the lock has the kind {quote(name)}, which {registry.source} lacks")
    if fingerprint(live.schema.to_dict()) != fingerprint(locked.schema.to_dict()):
        raise LockError(f"the schema of kind {quote(name)} in {registry.source} differs from the lock's")
    return evolve(live, schema=Schema(locked.schema, live.schema.model), llm_emitted=locked.llm_emitted)


@cache
def _validator() -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(published("lock"), offline=True)


def _program(document: dict[str, Json]) -> Program:
    fields = {name: Schema(schema) for name, schema in document["stage_fields"].items()}
    plan = structure(
        document["plan"], lambda stage: json.dumps({name: stage[name] for name in fields if name in stage})
    )
    kinds = {name: Kind(**kind) for name, kind in document["kinds"].items()}
    return Program(plan, kinds, tuple(Gate(**gate) for gate in document["gates"]), fields)

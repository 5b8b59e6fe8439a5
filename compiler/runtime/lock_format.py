"""Write the newest format of a lock, and read them all. schemas/lock*.json define the formats.

Each format must open in every later release, so a change needs a new version. A lock is checked in its own format, and
then migrated to the newest.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Final, TypeAlias, TypeVar

import jsonschema_rs
from attrs import evolve

from plan_compiler.base.errors import LockError
from plan_compiler.base.json_values import MAX_DEPTH, Json, NotJson, is_number, plain_copy, pointer
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.plan.structure import from_explicit
from plan_compiler.registry import Gate, Kind, Registry, RegistryError
from plan_compiler.registry.formats import planning_in, stored_format, stored_kind
from plan_compiler.registry.kinds import RULE_KEYS
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.digest import fingerprint, in_digest_order
from plan_compiler.runtime.executable import ExecutablePlan
from plan_compiler.schemas import published, validator_for

LockData: TypeAlias = dict[str, Json]
_Plan = TypeVar("_Plan", bound=ExecutablePlan)

LOCK_VERSION: Final = 4
_SCHEMAS: Final = {1: "lock_1", 2: "lock_2", 3: "lock", 4: "lock"}
_HEADER: Final = ("lock_version", "digest", "revision", "parent", "provenance")
_CONFIG_KEYS: Final = ("kinds", "gates", "stage_fields")
# In format 1 any other key of a stage is the user's, whatever the plan format has come to mean by it.
_FORMAT_1_STAGE_KEYS: Final = (
    "id",
    "prompt",
    "produces",
    "kind",
    "needs",
    "optional_needs",
    "max_visits",
    "overwrites",
)
# A lock holds a plan and schemas, each of which may be as deep as anything else.
_DEEPEST: Final = MAX_DEPTH + 5
_EDITED: Final = "the lock was edited or damaged after it was written"
_on_one_line: Final = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_indented: Final = json.JSONEncoder(ensure_ascii=False, indent=2).encode


def seal(plan: ExecutablePlan, provenance: Mapping[str, Json]) -> LockData:
    """Return the lock of a plan, in the newest format."""
    lock = {
        "lock_version": LOCK_VERSION,
        "digest": plan.digest,
        "revision": plan.revision,
        "parent": plan.parent,
        "provenance": provenance,
        "plan": plan.explicit,
        "kinds": {
            name: {"schema": k.schema.to_dict(), "llm_emitted": k.llm_emitted, "decides": k.decides, "cost": k.cost}
            | stored_format(k)
            for name, k in plan.kinds.items()
        },
        "gates": [gate.to_dict() | ({"name": gate.name} if gate.name else {}) for gate in in_digest_order(plan.gates)],
        "gates_are_watched": plan.gates_are_watched,
        "max_cost": plan.ceiling,
        "stage_fields": {name: schema.to_dict() for name, schema in plan.stage_fields.items()},
    }
    return lock | {"checksum": checksum(lock)}


def unseal(data: object, plan_class: type[_Plan]) -> tuple[LockData, _Plan]:
    """Return a checked copy of a lock, and its plan. The plan is not judged again: newer rules must not unlock it."""
    try:
        lock = plain_copy(data, max_depth=_DEEPEST)
    except NotJson as error:
        raise LockError(clipped(error.located(), 300)) from None
    if not isinstance(lock, dict) or "lock_version" not in lock:
        raise LockError("this is not a lock: it has no `lock_version`")
    if not is_number(version := lock["lock_version"]) or version not in _SCHEMAS:
        raise LockError(f"`lock_version` is {literal(version)}, and only versions 1 to {LOCK_VERSION} can be read")
    try:
        _require_schema(lock, _SCHEMAS[int(version)])
        if lock["checksum"] != checksum(lock):
            raise LockError(f"the checksum does not match: {_EDITED}")
        if (lock["revision"] == 1) != (lock["parent"] is None):
            raise LockError("every revision but the first names its parent")
        plan = _plan_in(_migrated(lock), plan_class)
        if plan.digest != lock["digest"]:
            raise LockError(f"the digest is not that of the plan in it: {_EDITED}")
    except LockError:
        raise
    except (RegistryError, LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise LockError(f"its plan or schemas cannot be read: {clipped(str(error), 300)}") from None
    return lock, plan


def checksum(lock: LockData) -> str:
    """Hash the whole lock in format 1. In later formats, hash the digest and all that it leaves out."""
    if lock["lock_version"] == 1:
        return fingerprint({key: value for key, value in lock.items() if key != "checksum"})
    return fingerprint([{key: lock[key] for key in _HEADER}, undigested(lock)])


def undigested(lock: LockData) -> LockData:
    """Return the settings in a lock that its digest does not cover."""
    kinds = {
        name: {key: value for key, value in kind.items() if key not in ("schema", "llm_emitted", *RULE_KEYS)}
        for name, kind in lock["kinds"].items()
    }
    names = {"gate_names": [gate.get("name") for gate in lock["gates"]]} if lock["lock_version"] >= 4 else {}
    return (
        {"kinds": kinds}
        | names
        | {key: lock[key] for key in ("stage_fields", "gates_are_watched", "max_cost") if key in lock}
    )


def as_text(lock: LockData) -> str:
    """Return the lock as JSON with one line for each stage and edge, so that two revisions diff well."""
    parts = {
        key: _plan_text(value) if key == "plan" else _indented(value) if key in _CONFIG_KEYS else _on_one_line(value)
        for key, value in lock.items()
    }
    return _block("{}", [f"{_on_one_line(key)}: {text}" for key, text in parts.items()]) + "\n"


def with_registry(plan: _Plan, registry: Registry) -> _Plan:
    """Return a lock's plan with the registry's classes, and with what it states that no digest covers."""
    # A class that was passed only in `inputs=` is in no registry.
    only_inputs = plan.kinds.keys() - {stage.kind for stage in plan.stages} - registry.kinds.keys()
    kinds = {
        name: kind if name in only_inputs else kind_with_registry(name, kind, registry)
        for name, kind in plan.kinds.items()
    }
    named = {gate: gate for gate in registry.gates if gate.name}
    gates = tuple(named.get(gate, gate) for gate in plan.gates)
    return evolve(
        plan, kinds=kinds, gates=gates, ceiling=plan.ceiling if registry.max_cost is None else registry.max_cost
    )


def kind_with_registry(name: str, locked: Kind, registry: Registry) -> Kind:
    """Return a lock's kind with the registry's class, description and `idempotent`, and any `decides` and `cost`."""
    if (live := registry.kinds.get(name)) is None:
        raise LockError(f"the lock has the kind {quote(name)}, which {registry.source} lacks")
    if fingerprint(live.schema.to_dict()) != fingerprint(locked.schema.to_dict()):
        raise LockError(f"the schema of kind {quote(name)} in {registry.source} differs from the lock's")
    kind = evolve(
        live,
        # The lock's order of keys stays. Without a class, so does its note that the kind had validators.
        schema=Schema(locked.schema, live.schema.model) if live.schema.model else locked.schema,
        llm_emitted=locked.llm_emitted,
        decides=live.decides or locked.decides,
        cost=live.cost or locked.cost,
        **{key: getattr(locked, key) for key in RULE_KEYS},
    )
    return planning_in(registry, kind)


def _migrated(lock: LockData) -> LockData:
    """Return a lock of any format with the keys of the newest."""
    if lock["lock_version"] == 1:
        stages = [
            {key: value for key, value in stage.items() if key in _FORMAT_1_STAGE_KEYS}
            | {"extra": {key: value for key, value in stage.items() if key not in _FORMAT_1_STAGE_KEYS}}
            for stage in lock["plan"]["stages"]
        ]
        plan = lock["plan"] | {"stages": stages}
        _require_schema({"plan": plan}, _SCHEMAS[2], only="plan")
        lock = lock | {"plan": plan, "gates_are_watched": False}
    return {"gates_are_watched": True, "max_cost": None} | lock


def _plan_in(lock: LockData, plan_class: type[_Plan]) -> _Plan:
    return plan_class(
        from_explicit(lock["plan"]),
        {name: stored_kind(**kind) for name, kind in lock["kinds"].items()},
        tuple(Gate(**gate) for gate in lock["gates"]),
        {name: Schema(schema) for name, schema in lock["stage_fields"].items()},
        revision=int(lock["revision"]),
        parent=lock["parent"],
        ceiling=lock["max_cost"],
        gates_are_watched=lock["gates_are_watched"],
        binds_settings=lock["lock_version"] >= 3,
    )


def _require_schema(lock: LockData, schema: str, only: str | None = None) -> None:
    """Raise `LockError` for the first thing that does not fit the schema, in the whole lock or under one key."""
    for problem in _validator(schema).iter_errors(lock):
        if only is None or problem.instance_path[:1] == [only]:
            is_blank = problem.instance_path[:1] == ["provenance"] and problem.kind.name == "pattern"
            text = "it is blank" if is_blank else problem.message
            raise LockError(clipped(f"{pointer(problem.instance_path) or 'the lock'}: {text}", 300))


@cache
def _validator(schema: str) -> jsonschema_rs.Validator:
    return validator_for(published(schema))


def _plan_text(plan: dict[str, Json]) -> str:
    values = (
        _block("[]", list(map(_on_one_line, v))) if isinstance(v, list) else _on_one_line(v) for v in plan.values()
    )
    return _block("{}", [f"{_on_one_line(key)}: {value}" for key, value in zip(plan, values, strict=True)])


def _block(brackets: str, members: list[str]) -> str:
    body = ("\n" + ",\n".join(members)).replace("\n", "\n  ")
    return f"{brackets[0]}{body}\n{brackets[1]}" if members else brackets

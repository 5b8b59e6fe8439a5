"""Lock format 2, as schemas/lock.json defines it. Its reader shares nothing with the reader of plans."""

import json
from collections.abc import Mapping
from functools import lru_cache
from json.encoder import encode_basestring as quoted
from typing import Final

from plan_compiler.base import conditions
from plan_compiler.base.conditions import ALWAYS, Condition
from plan_compiler.base.json_values import Json
from plan_compiler.plan.model import Edge, ForEach, Input, Plan, Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.registry.plan_kind import stored_format, stored_kind
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.canonical import canonical, fingerprint, hashed
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.digest import edge_row, in_digest_order

_HEADER: Final = ("lock_version", "digest", "revision", "parent", "provenance")
_BARE: Final[Mapping[str, Condition]] = {
    "always": ALWAYS,
    "stage_failed": conditions.StageFailed(),
    "visits_exhausted": conditions.VisitsExhausted(),
}


def write(compiled: CompiledPlan, provenance: Mapping[str, Json]) -> str:
    """One line for each stage and edge, so that two revisions diff well."""
    plan, rows = compiled.normalised, compiled._rows
    header = (
        f'"digest":"{compiled.digest}"',
        '"lock_version":2',
        f'"parent":{quoted(compiled.parent) if compiled.parent else "null"}',
        f'"provenance":{canonical(provenance)}',
        f'"revision":{compiled.revision}',
    )
    config, undigested = _config(tuple(compiled.kinds.items()), compiled.gates, tuple(compiled.stage_fields.items()))
    stages = [
        row if stage._extra == "{}" else f'{row[:-1]},"extra":{stage._extra}}}'
        for stage, row in zip(plan.stages, rows.stages, strict=True)
    ]
    # The canonical form of a large float would be read back as an integer, and as another number.
    edges = [
        row
        if edge.condition is ALWAYS or row.count('"value":"') == row.count('"value":')
        else edge_row(edge, json.dumps)
        for edge, row in zip(plan.edges, rows.edges, strict=True)
    ]
    opening, seal = ",\n  ".join(header), hashed(f"[{{{','.join(header)}}},{undigested}]")
    return (
        f'{{\n  {opening},\n  "plan": {{\n    "schema_version": 1,\n    "goal": {quoted(plan.goal)},\n'
        f'    "start": {quoted(plan.start)},\n    "inputs": {_lines(rows.inputs)},\n'
        f'    "stages": {_lines(stages)},\n    "edges": {_lines(edges)}\n  }},\n'
        f'{config},\n  "checksum": "{seal}"\n}}\n'
    )


def checksum(document: dict[str, Json]) -> str:
    """Of the digest, and of all that the digest leaves out."""
    return fingerprint([{key: document[key] for key in _HEADER}, _undigested(document)])


def read(document: dict[str, Json]) -> CompiledPlan:
    """Of a document that fits the schema."""
    data = document["plan"]
    plan = Plan(
        data["goal"],
        data["start"],
        tuple(Input(entry["name"], entry["kind"]) for entry in data["inputs"]),
        tuple(map(_stage, data["stages"])),
        tuple(Edge(e["from"], e["to"], _condition(e["condition"]), index) for index, e in enumerate(data["edges"])),
    )
    return CompiledPlan(
        plan,
        {name: stored_kind(**kind) for name, kind in document["kinds"].items()},
        tuple(Gate(**gate) for gate in document["gates"]),
        {name: Schema(schema) for name, schema in document["stage_fields"].items()},
        revision=int(document["revision"]),
        parent=document["parent"],
    )


def _lines(rows: list[str]) -> str:
    return "[\n      {}\n    ]".format(",\n      ".join(rows)) if rows else "[]"


@lru_cache(maxsize=64)
def _config(
    kinds: tuple[tuple[str, Kind], ...], gates: tuple[Gate, ...], stage_fields: tuple[tuple[str, Schema], ...]
) -> tuple[str, str]:
    """What a lock keeps of the config: its text, and the canonical form of the part outside the digest."""
    parts = {
        "kinds": {
            name: {"schema": k.schema.to_dict(), "llm_emitted": k.llm_emitted, "decides": k.decides, "cost": k.cost}
            | stored_format(k)
            for name, k in kinds
        },
        "gates": in_digest_order(gates),
        "stage_fields": {name: schema.to_dict() for name, schema in stage_fields},
    }
    return json.dumps(parts, indent=2, ensure_ascii=False)[2:-2], canonical(_undigested(parts))


def _undigested(document: Mapping[str, Json]) -> dict[str, Json]:
    kinds = {
        name: {key: kind[key] for key in ("decides", "cost", "plan_format") if key in kind}
        for name, kind in document["kinds"].items()
    }
    return {"kinds": kinds, "stage_fields": document["stage_fields"]}


def _stage(data: dict[str, Json]) -> Stage:
    name, visits = data["id"], _limit(data["max_visits"]) if "max_visits" in data else None
    if "produces" in data:
        needs = tuple(data["needs"]), tuple(data["optional_needs"])
        extra = json.dumps(data.get("extra", {}))
        return Stage(name, data["produces"], data["kind"], data["prompt"], *needs, visits, data["overwrites"], extra)
    if each := data.get("for_each"):
        names = each["artifact"], each["field"], each["as"], each["start"]
        return Stage(
            name, "", "", max_visits=visits, for_each=ForEach(*names, _limit(each["max_items"]), each["in_order"])
        )
    return Stage(name, "", "", max_visits=visits, router="router" in data, parallel=tuple(data.get("parallel", ())))


def _limit(number: float) -> int:
    """One past 2^53 was written as a double."""
    return int(float(number))


def _condition(data: dict[str, Json]) -> Condition:
    match data["type"]:
        case "artifact_field_equals":
            return conditions.FieldEquals(data["artifact"], data["field"], data["value"])
        case "artifact_field_compare":
            return conditions.FieldCompare(data["artifact"], data["field"], data["op"], data["value"])
        case "artifact_validated":
            return conditions.Validated(data["artifact"])
        case "not":
            return conditions.Not(_condition(data["condition"]))
        case "all_of":
            return conditions.AllOf(tuple(map(_condition, data["conditions"])))
        case "any_of":
            return conditions.AnyOf(tuple(map(_condition, data["conditions"])))
    return _BARE[data["type"]]

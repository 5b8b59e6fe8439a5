"""The one codec between plans and plain data. The digest, locks and `CompiledPlan.to_dict` all go through it.

Its *explicit* form has no shorthands and no defaults left out, and keeps a stage's keys from the config under `extra`.
Locks store that form and digests hash it, so a new key may be written only by the plans that use it.
"""

import json
from collections.abc import Callable
from typing import Final, get_args

import cattrs
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from plan_compiler.base.conditions import ALWAYS, Always, Condition
from plan_compiler.base.json_values import Json, Scalar
from plan_compiler.plan.model import START, Edge, ForEach, Plan, Stage

SCHEMA_VERSION: Final = 1

_CONDITIONS: Final = {condition.type: condition for condition in get_args(Condition)}
_STEP_KEYS: Final = ("id", "prompt", "produces", "kind", "needs", "optional_needs", "max_visits", "overwrites")
_CONTROL_KEYS: Final = ("id", "router", "parallel", "for_each", "at_least", "max_visits")


def _make_converter() -> cattrs.Converter:
    converter = cattrs.Converter(detailed_validation=False, unstruct_collection_overrides={tuple: list})
    # These values stay as they were written, so a tested 500 does not become 500.0.
    for plain in (Scalar, float, bool):
        converter.register_structure_hook(plain, lambda value, _: value)
    # Format 2 locks wrote a limit past 2^53 as a double.
    converter.register_structure_hook(int, lambda number, _: int(float(number)))

    converter.register_structure_hook(Always, lambda _data, _: ALWAYS)
    converter.register_structure_hook(Condition, lambda data, _: converter.structure(data, _CONDITIONS[data["type"]]))
    converter.register_unstructure_hook(Condition, lambda test: {"type": test.type, **converter.unstructure(test)})

    for cls, renames in ((ForEach, {"as_": "as"}), (Edge, {"source": "from", "target": "to"})):
        keys: dict[str, Json] = {name: override(rename=key) for name, key in renames.items()}
        converter.register_structure_hook(cls, make_dict_structure_fn(cls, converter, **keys))
        keys |= {"index": override(omit=True)} if cls is Edge else {}
        converter.register_unstructure_hook(cls, make_dict_unstructure_fn(cls, converter, **keys))

    read_stage = make_dict_structure_fn(Stage, converter, _extra=override(struct_hook=_as_text, rename="extra"))
    write_stage = make_dict_unstructure_fn(Stage, converter)

    def stage_to_dict(stage: Stage) -> dict[str, Json]:
        data = write_stage(stage)
        if not stage.is_step:
            return {key: data[key] for key in _CONTROL_KEYS if data[key] or key == "id"}
        extra = {"extra": dict(stage.extra)} if data["_extra"] != "{}" else {}
        return {key: data[key] for key in _STEP_KEYS if data[key] is not None} | extra

    converter.register_structure_hook(Stage, lambda data, _: read_stage({"produces": "", "kind": "", **data}, Stage))
    converter.register_unstructure_hook(Stage, stage_to_dict)
    return converter


def _as_text(extra: Json, _: object) -> str:
    return extra if isinstance(extra, str) else json.dumps(extra)


_converter: Final = _make_converter()


def to_explicit(plan: Plan) -> dict[str, Json]:
    """Return the plan in the explicit form."""
    return {"schema_version": SCHEMA_VERSION, **_converter.unstructure(plan)}


def from_explicit(data: dict[str, Json]) -> Plan:
    """Return the plan for data in the explicit form."""
    edges = [{**edge, "index": index} for index, edge in enumerate(data["edges"])]
    return _converter.structure(data | {"edges": edges}, Plan)


def unstructure(plan: Plan) -> dict[str, Json]:
    """Return the plan in the native format, with nothing left implicit."""
    return as_native(to_explicit(plan))


def as_native(explicit: dict[str, Json]) -> dict[str, Json]:
    """Return the explicit form with each stage's keys from the config beside its others. The two share their parts."""
    stages = [
        {key: value for key, value in stage.items() if key != "extra"} | stage["extra"] if "extra" in stage else stage
        for stage in explicit["stages"]
    ]
    return explicit | {"stages": stages}


def structure(data: Json, extra_keys: Callable[[Json], str] | None = None) -> Plan:
    """Return the plan for native data of the right shape. `extra_keys` gives a stage's config keys as JSON text."""
    inputs = data.get("inputs") or ()
    stages = [_explicit_stage(stage, extra_keys) for stage in data["stages"]]
    _inherit_kinds(stages, inputs)
    slots = {stage["id"]: stage.get("produces", "") for stage in reversed(stages)}
    openings = dict(start_edges(data))
    edges = [
        {**edge, "index": index, "condition": _explicit_condition(edge["condition"], slots.get(edge["from"], ""))}
        if "condition" in edge
        else {**edge, "index": index}
        for index, edge in enumerate(data["edges"])
        if index not in openings
    ]
    start = next((edge["to"] for edge in openings.values()), data.get("start"))
    start = stages[0]["id"] if start is None else start
    explicit = {"goal": data["goal"], "start": start, "inputs": inputs, "stages": stages, "edges": edges}
    return _converter.structure(explicit, Plan)


def start_edges(data: dict[str, Json]) -> list[tuple[int, Json]]:
    """List the edges that stand for the `start` key. A stage that is wrongly called `start` keeps its own."""
    listed = data["edges"] if isinstance(data.get("edges"), list) else ()
    edges = [(index, edge) for index, edge in enumerate(listed) if type(edge) is dict and edge.get("from") == START]
    return [] if edges and any(stage.get("id") == START for _, stage in objects_under(data, "stages")) else edges


def objects_under(data: dict[str, Json], key: str) -> list[tuple[int, Json]]:
    """List the objects in a list of the plan with their indexes, whatever shape the data has."""
    items = data[key] if isinstance(data.get(key), list) else ()
    return [(index, item) for index, item in enumerate(items) if type(item) is dict]


def _explicit_stage(data: Json, extra_keys: Callable[[Json], str] | None) -> dict[str, Json]:
    slot = data.get("produces")
    stage = {key: data[key] for key in (_CONTROL_KEYS if slot is None else _STEP_KEYS) if data.get(key) is not None}
    if slot is None:
        if each := stage.pop("for_each", None):
            stage["for_each"] = {key: value for key, value in each.items() if value is not None}
        return stage
    kind = stage.get("kind")
    if type(slot) is dict:
        slot, kind = slot["name"], slot.get("kind") if kind is None else kind
    stage.update(produces=slot, kind=slot if kind is None else kind, kind_is_stated=kind is not None)
    if extra_keys:
        stage["extra"] = extra_keys(data)
    return stage


def _inherit_kinds(stages: list[dict[str, Json]], inputs: Json) -> None:
    """Give each stage that overwrites a slot, and states no kind, the kind that the slot already has."""
    kinds = {s["produces"]: s["kind"] for s in reversed(stages) if "produces" in s and not s.get("overwrites")}
    kinds |= {entry["name"]: entry["kind"] for entry in reversed(inputs)}
    for stage in stages:
        if stage.get("overwrites") and not stage["kind_is_stated"]:
            stage["kind"] = kinds.get(stage["produces"], "")


def _explicit_condition(data: Json, own_slot: str) -> dict[str, Json]:
    """Name the slot in each test that leaves it out, which means the slot of the edge's own stage."""
    match data:
        case None:
            return {"type": Always.type}
        case {"type": "not"}:
            return {**data, "condition": _explicit_condition(data["condition"], own_slot)}
        case {"type": "all_of" | "any_of"}:
            return {**data, "conditions": [_explicit_condition(part, own_slot) for part in data["conditions"]]}
    return {**data, "artifact": own_slot if data.get("artifact") is None else data["artifact"]}

"""Native data of the right shape into a plan, and a plan back into data with nothing left implicit."""

from collections.abc import Callable
from operator import attrgetter
from typing import Final

from attrs import asdict, evolve

from plan_compiler.base.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    Condition,
    FieldCompare,
    FieldEquals,
    Not,
    StageFailed,
    Validated,
    VisitsExhausted,
)
from plan_compiler.base.json_values import Json
from plan_compiler.plan.model import DEFAULT_MAX_ITEMS, START, Edge, ForEach, Input, Plan, Stage

SCHEMA_VERSION: Final = 1
_BARE: Final[dict[str, Condition]] = {bare.type: bare for bare in (ALWAYS, StageFailed(), VisitsExhausted())}


def structure(data: Json, extra_keys: Callable[[Json], str] | None = None) -> Plan:
    inputs = tuple(Input(entry["name"], entry["kind"]) for entry in data.get("inputs") or ())
    stages = [_stage(stage, extra_keys) for stage in data["stages"]]
    if any(map(attrgetter("overwrites"), stages)):
        stages = _with_inherited_kinds(stages, inputs)
    slots = {stage.id: stage.produces for stage in reversed(stages)}
    openings = dict(start_edges(data))
    edges = [
        Edge(edge["from"], edge["to"], _condition(edge["condition"], slots.get(edge["from"], "")), index)
        if "condition" in edge
        else Edge(edge["from"], edge["to"], ALWAYS, index)
        for index, edge in enumerate(data["edges"])
        if index not in openings
    ]
    start = next((edge["to"] for edge in openings.values()), data.get("start"))
    return Plan(data["goal"], stages[0].id if start is None else start, inputs, tuple(stages), tuple(edges))


def unstructure(plan: Plan) -> dict[str, Json]:
    return {
        "schema_version": SCHEMA_VERSION,
        "goal": plan.goal,
        "start": plan.start,
        "inputs": [asdict(entry) for entry in plan.inputs],
        "stages": [_stage_data(stage) for stage in plan.stages],
        "edges": [
            {"from": edge.source, "to": edge.target, "condition": _condition_data(edge.condition)}
            for edge in plan.edges
        ],
    }


def start_edges(data: dict[str, Json]) -> list[tuple[int, Json]]:
    """The edges that stand for the `start` key. A stage wrongly called `start` keeps its own."""
    listed = data["edges"] if isinstance(data.get("edges"), list) else ()
    edges = [(index, edge) for index, edge in enumerate(listed) if type(edge) is dict and edge.get("from") == START]
    return [] if edges and any(stage.get("id") == START for _, stage in objects_under(data, "stages")) else edges


def objects_under(data: dict[str, Json], key: str) -> list[tuple[int, Json]]:
    items = data[key] if isinstance(data.get(key), list) else ()
    return [(index, item) for index, item in enumerate(items) if type(item) is dict]


def _stage(data: Json, extra_keys: Callable[[Json], str] | None) -> Stage:
    get = data.get
    slot, kind, visits = get("produces"), get("kind"), get("max_visits")
    if slot is None:
        each = _for_each(data["for_each"]) if get("for_each") else None
        router, parallel, visits = bool(get("router")), tuple(get("parallel") or ()), visits and int(visits)
        return Stage(
            data["id"],
            "",
            "",
            max_visits=visits,
            router=router,
            parallel=parallel,
            for_each=each,
            at_least=get("at_least") and int(data["at_least"]),
        )
    if type(slot) is dict:
        slot, kind = slot["name"], slot.get("kind") if kind is None else kind
    return Stage(
        data["id"],
        slot,
        slot if kind is None else kind,
        get("prompt") or "",
        tuple(get("needs") or ()),
        tuple(get("optional_needs") or ()),
        visits and int(visits),
        bool(get("overwrites")),
        extra_keys(data) if extra_keys else "{}",
        kind is not None,
    )


def _for_each(data: Json) -> ForEach:
    most, in_order = int(data.get("max_items") or DEFAULT_MAX_ITEMS), bool(data.get("in_order"))
    return ForEach(data["artifact"], data["field"], data["as"], data["start"], most, in_order)


def _with_inherited_kinds(stages: list[Stage], inputs: tuple[Input, ...]) -> list[Stage]:
    kinds = {stage.produces: stage.kind for stage in reversed(stages) if not stage.overwrites}
    kinds |= {entry.name: entry.kind for entry in reversed(inputs)}
    return [
        evolve(stage, kind=kinds.get(stage.produces, "")) if stage.overwrites and not stage.kind_is_stated else stage
        for stage in stages
    ]


def _condition(data: Json, own_slot: str) -> Condition:
    if data is None:
        return ALWAYS
    slot = own_slot if data.get("artifact") is None else data["artifact"]
    match data["type"]:
        case FieldEquals.type:
            return FieldEquals(slot, data["field"], data["value"])
        case FieldCompare.type:
            return FieldCompare(slot, data["field"], data["op"], data["value"])
        case Validated.type:
            return Validated(slot)
        case Not.type:
            return Not(_condition(data["condition"], own_slot))
        case AllOf.type | AnyOf.type as name:
            parts = tuple(_condition(part, own_slot) for part in data["conditions"])
            return AllOf(parts) if name == AllOf.type else AnyOf(parts)
    return _BARE[data["type"]]


def _stage_data(stage: Stage) -> dict[str, Json]:
    visits = {"max_visits": stage.max_visits} if stage.max_visits else {}
    visits |= {"at_least": stage.at_least} if stage.at_least else {}
    if stage.for_each:
        each = {key.removesuffix("_"): value for key, value in asdict(stage.for_each).items()}
        return {"id": stage.id, "for_each": each, **visits}
    if not stage.is_step:
        return {"id": stage.id, **({"router": True} if stage.router else {"parallel": list(stage.parallel)}), **visits}
    return {
        "id": stage.id,
        "prompt": stage.prompt,
        "produces": stage.produces,
        "kind": stage.kind,
        "needs": list(stage.needs),
        "optional_needs": list(stage.optional_needs),
        **visits,
        "overwrites": stage.overwrites,
        **stage.extra,
    }


def _condition_data(condition: Condition) -> dict[str, Json]:
    if isinstance(condition, Not):
        return {"type": condition.type, "condition": _condition_data(condition.condition)}
    if isinstance(condition, AllOf | AnyOf):
        return {"type": condition.type, "conditions": [_condition_data(part) for part in condition.conditions]}
    return {"type": condition.type, **asdict(condition)}

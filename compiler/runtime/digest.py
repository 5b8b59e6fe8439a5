"""What a plan's digest covers. Stored locks and runs rest on this form, so it must never change.

Stages and edges are written straight in their RFC 8785 form, keys in order, and a lock stores the same text.
"""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from json.encoder import encode_basestring as quoted
from typing import NamedTuple

from plan_compiler.base.conditions import ALWAYS, AllOf, AnyOf, Condition, FieldCompare, FieldEquals, Not, Validated
from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, Json
from plan_compiler.plan.model import Edge, Plan, Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.runtime.canonical import canonical, hashed


class Rows(NamedTuple):
    """The canonical text of each part of a plan. A stage's has only the keys of the plan format."""

    inputs: list[str]
    stages: list[str]
    edges: list[str]


def rows_of(plan: Plan) -> Rows:
    return Rows(
        [f'{{"kind":{quoted(entry.kind)},"name":{quoted(entry.name)}}}' for entry in plan.inputs],
        [_step_row(stage) if stage.produces else _group_row(stage) for stage in plan.stages],
        [edge_row(edge, canonical) for edge in plan.edges],
    )


def digest_of(plan: Plan, rows: Rows, kinds: Mapping[str, Kind], gates: tuple[Gate, ...]) -> str:
    stages = [
        row if stage._extra == "{}" else canonical(json.loads(row) | json.loads(stage._extra))
        for stage, row in zip(plan.stages, rows.stages, strict=True)
    ]
    return hashed(
        f'{{{_gates_and_kinds(gates, tuple(kinds.items()))},"plan":{{"edges":[{",".join(rows.edges)}],'
        f'"goal":{quoted(plan.goal)},"inputs":[{",".join(rows.inputs)}],"schema_version":1,'
        f'"stages":[{",".join(stages)}],"start":{quoted(plan.start)}}}}}'
    )


def in_digest_order(gates: tuple[Gate, ...]) -> list[dict[str, Json]]:
    return sorted(map(Gate.to_dict, gates), key=canonical)


def edge_row(edge: Edge, encode: Callable[[Json], str]) -> str:
    """`encode` writes each tested value that is not a string."""
    condition = '{"type":"always"}' if edge.condition is ALWAYS else _condition(edge.condition, encode)
    return f'{{"condition":{condition},"from":{quoted(edge.source)},"to":{quoted(edge.target)}}}'


@lru_cache(maxsize=64)
def _gates_and_kinds(gates: tuple[Gate, ...], kinds: tuple[tuple[str, Kind], ...]) -> str:
    stored = {name: {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted} for name, kind in kinds}
    return f'"gates":{canonical(in_digest_order(gates))},"kinds":{canonical(stored)}'


def _step_row(stage: Stage) -> str:
    limit = stage.max_visits
    visits = f'"max_visits":{limit if limit < LARGEST_EXACT_INTEGER else canonical(limit)},' if limit else ""
    needs = ",".join(map(quoted, stage.needs)) if stage.needs else ""
    optional = ",".join(map(quoted, stage.optional_needs)) if stage.optional_needs else ""
    return (
        f'{{"id":{quoted(stage.id)},"kind":{quoted(stage.kind)},{visits}"needs":[{needs}],'
        f'"optional_needs":[{optional}],"overwrites":{"true" if stage.overwrites else "false"},'
        f'"produces":{quoted(stage.produces)},"prompt":{quoted(stage.prompt)}}}'
    )


def _group_row(stage: Stage) -> str:
    data: dict[str, Json] = {"router": True} if stage.router else {"parallel": list(stage.parallel)}
    if each := stage.for_each:
        names = {"artifact": each.artifact, "field": each.field, "as": each.as_, "start": each.start}
        data = {"for_each": names | {"max_items": each.max_items, "in_order": each.in_order}}
    data |= {"at_least": stage.at_least} if stage.at_least else {}
    return canonical(data | {"id": stage.id} | ({"max_visits": stage.max_visits} if stage.max_visits else {}))


def _condition(condition: Condition, encode: Callable[[Json], str]) -> str:
    tag = f'"type":"{condition.type}"'
    if isinstance(condition, (FieldEquals, FieldCompare)):
        op = f'"op":{quoted(condition.op)},' if isinstance(condition, FieldCompare) else ""
        value = quoted(condition.value) if isinstance(condition.value, str) else encode(condition.value)
        return (
            f'{{"artifact":{quoted(condition.artifact)},"field":{quoted(condition.field)},{op}{tag},"value":{value}}}'
        )
    if isinstance(condition, Validated):
        return f'{{"artifact":{quoted(condition.artifact)},{tag}}}'
    if isinstance(condition, Not):
        return f'{{"condition":{_condition(condition.condition, encode)},{tag}}}'
    if isinstance(condition, (AllOf, AnyOf)):
        return f'{{"conditions":[{",".join(_condition(part, encode) for part in condition.conditions)}],{tag}}}'
    return f"{{{tag}}}"

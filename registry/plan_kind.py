"""The kind whose artifacts are plans. Its schema is the same under every config, but the plans that compile are not."""

import json
from typing import Any, TypeAlias

from attrs import evolve

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import Json
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.plan_format import plan_format
from plan_compiler.registry.registry import Registry
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.schemas import published

# By the index of their stage.
OwnKeys: TypeAlias = dict[int, dict[str, Json]]


class PlanSchema(Schema):
    """With the response format of one config, which is no part of a digest. It is empty if the config has none."""

    def __init__(self, source: SchemaLike, format_text: str) -> None:
        super().__init__(source)
        self.format_text = format_text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlanSchema) and self.format_text == other.format_text and super().__eq__(other)

    def __hash__(self) -> int:
        return super().__hash__()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanSchema, (self.to_dict(), self.format_text)


def planning_in(registry: Registry, kind: Kind) -> Kind:
    """If its artifacts are plans, it asks for them in this registry's kinds and stage keys."""
    if not kind.schema.describes_plans:
        return kind
    try:
        text = json.dumps(plan_format(registry))
    except RegistryError:
        text = ""
    return evolve(kind, schema=PlanSchema(kind.schema, text))


def stored_format(kind: Kind) -> dict[str, str]:
    """What a lock or an engine keeps of `planning_in`. It is text, since the order of its keys matters."""
    return {"plan_format": kind.schema.format_text} if isinstance(kind.schema, PlanSchema) else {}


def stored_kind(schema: Json, plan_format: str | None = None, **settings: Any) -> Kind:
    return Kind(schema if plan_format is None else PlanSchema(schema, plan_format), **settings)


def without_own_keys(schema: Schema, plan: Json) -> tuple[Json, OwnKeys]:
    """Takes out the stage keys that only a config can declare. Compiling the plan is what judges them."""
    if not (schema.describes_plans and isinstance(plan, dict) and isinstance(plan.get("stages"), list)):
        return plan, {}
    known = published("execution_plan")["$defs"]["stage"]["properties"]
    stages = ((index, stage) for index, stage in enumerate(plan["stages"]) if isinstance(stage, dict))
    return plan, {index: {key: stage.pop(key) for key in list(stage) if key not in known} for index, stage in stages}


def with_own_keys(plan: Json, own_keys: OwnKeys) -> Json:
    for index, keys in own_keys.items():
        plan["stages"][index] |= keys
    return plan

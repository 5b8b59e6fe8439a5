"""The response format for a kind of artifact."""

import json

from plan_compiler.architect.plan_format import plan_format
from plan_compiler.registry import RegistryError
from plan_compiler.registry.formats import portable_format
from plan_compiler.registry.portable import Node
from plan_compiler.registry.schema import Schema
from plan_compiler.words import quote


def format_if_any(schema: Schema, stated: tuple[str, ...] = ()) -> Node | None:
    if schema.describes_plans:
        return plan_format(None)
    text = portable_format(schema, stated).text
    return dict(json.loads(text)) if text else None


def kind_format(name: str, schema: Schema) -> Node:
    """Raises `RegistryError` for a kind that no portable format describes."""
    if found := format_if_any(schema):
        return found
    raise RegistryError(f"kind {quote(name)} has no portable response format: {portable_format(schema, ()).obstacle}")


def is_plan_schema(schema: Schema) -> bool:
    return schema.describes_plans

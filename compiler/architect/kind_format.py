"""The response format for a kind of artifact."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Final

from plan_compiler.architect.plan_format import plan_format
from plan_compiler.architect.portable import MOST_LEVELS, Converter, Node, TooBig
from plan_compiler.registry import RegistryError
from plan_compiler.registry.errors import concerning
from plan_compiler.registry.schema import Schema
from plan_compiler.schemas import published
from plan_compiler.words import quote

_MOST_REPEATS: Final = 3


def kind_format(name: str, schema: Schema) -> Node:
    """Raises `RegistryError` for a kind that no portable format describes."""
    with concerning(f"kind {quote(name)} has no portable response format"):
        return dict(json.loads(_format_text(schema)))


def is_plan_schema(schema: Schema) -> bool:
    return bool(schema.shape.annotation("$id") == published("execution_plan")["$id"])


@lru_cache(maxsize=256)
def _format_text(schema: Schema) -> str:
    if is_plan_schema(schema):
        return json.dumps(plan_format(None))
    for repeats in range(_MOST_REPEATS, 1, -1):
        with suppress(TooBig):
            return json.dumps(_unrolled(schema, repeats))
    return json.dumps(_unrolled(schema, 1))


def _unrolled(schema: Schema, repeats: int) -> Node:
    converter = Converter(repeats)
    root = converter.convert(schema.shape)
    if root is None:
        raise RegistryError(f"its required fields are nested more than {MOST_LEVELS} deep")
    if root.get("type") != "object":
        cause = "a union" if "anyOf" in root or isinstance(root["type"], list) else "not an object"
        raise RegistryError(f"its root is {cause}; put it under a field of an object")
    return converter.within_limits(root)

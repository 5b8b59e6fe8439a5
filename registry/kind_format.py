"""The response format for a kind of artifact, if it has one. Compiling asks for every plan, so the answer is kept."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import Final, NamedTuple

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.words import quote
from plan_compiler.registry.plan_format import plan_format
from plan_compiler.registry.plan_kind import PlanSchema
from plan_compiler.registry.portable import MOST_LEVELS, Converter, Node, TooBig
from plan_compiler.registry.schema import Schema

_MOST_REPEATS: Final = 3


class Format(NamedTuple):
    # One of the two is empty.
    text: str = ""
    obstacle: str = ""


@lru_cache(maxsize=1024)
def portable_format(schema: Schema, stated: tuple[str, ...]) -> Format:
    """The `stated` fields are required, whatever the schema says."""
    try:
        for repeats in range(_MOST_REPEATS, 1, -1):
            with suppress(TooBig):
                return Format(json.dumps(_unrolled(schema, stated, repeats)))
        return Format(json.dumps(_unrolled(schema, stated, 1)))
    except RegistryError as error:
        return Format(obstacle=str(error))


def format_if_any(schema: Schema, stated: tuple[str, ...] = ()) -> Node | None:
    if isinstance(schema, PlanSchema):
        return dict(json.loads(schema.format_text)) if schema.format_text else None
    if schema.describes_plans:
        return plan_format(None)
    text = portable_format(schema, stated).text
    return dict(json.loads(text)) if text else None


def kind_format(name: str, schema: Schema) -> Node:
    """Raises `RegistryError` for a kind that no portable format describes."""
    if found := format_if_any(schema):
        return found
    raise RegistryError(f"kind {quote(name)} has no portable response format: {portable_format(schema, ()).obstacle}")


def _unrolled(schema: Schema, stated: tuple[str, ...], repeats: int) -> Node:
    converter = Converter(repeats, stated)
    root = converter.convert(schema.shape)
    if root is None:
        raise RegistryError(f"its required fields are nested more than {MOST_LEVELS} deep")
    if root.get("type") != "object":
        cause = "a union" if "anyOf" in root or isinstance(root["type"], list) else "not an object"
        raise RegistryError(f"its root is {cause}; put it under a field of an object")
    return converter.within_limits(root)

"""A response format is the JSON Schema that a provider holds a model to. Each kind has one, and so do plans."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Final, NamedTuple

from attrs import evolve

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import COMPARISONS, Json
from plan_compiler.base.words import quote
from plan_compiler.registry.class_validators import SchemaWithoutClass, has_validators
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.registry import Registry
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.registry.structured_output import MOST_LEVELS, Converter, Node, TooBig, closed, described

_MOST_REPEATS: Final = 3
_PLAN_TITLE: Final = "plan"
_STAGE_LEVEL: Final = 3
_TEXT: Final = {"type": "string"}
_FLAG: Final = {"type": "boolean"}
_LIMIT: Final = {"type": ["integer", "null"], "description": "1 or more"}


class Conversion(NamedTuple):
    """A response format as JSON text, or else the reason why a schema has none."""

    text: str = ""
    obstacle: str = ""


def response_format(name: str, schema: Schema, demands: Demands) -> Node | None:
    """Return the response format of the kind of that name, or None if it has none."""
    if schema.describes_plans:
        text = schema.format_text if isinstance(schema, PlanSchema) else json.dumps(plan_format(None))
        title = _PLAN_TITLE
    else:
        # LangChain sends the title as the name of a tool, and providers allow only these characters there.
        text, title = _converted(schema, demands).text, re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z])", "_", name)[:64]
    return {"title": title, **json.loads(text)} if text else None


def kind_format(name: str, schema: Schema) -> Node:
    """Return the response format of a kind, or raise a `RegistryError` that says why it has none."""
    if found := response_format(name, schema, Demands()):
        return found
    raise RegistryError(f"kind {quote(name)} has no portable response format: {portable_format(schema, ()).obstacle}")


def portable_format(schema: Schema, stated: tuple[str, ...]) -> Conversion:
    """Convert a schema. The `stated` fields are required, whatever the schema says."""
    return _converted(schema, Demands(stated))


# Every compilation asks whether each kind has a format, so the answers are kept.
@lru_cache(maxsize=1024)
def _converted(schema: Schema, demands: Demands) -> Conversion:
    try:
        for repeats in range(_MOST_REPEATS, 1, -1):
            with suppress(TooBig):
                return Conversion(json.dumps(_unrolled(schema, Converter(repeats, demands))))
        return Conversion(json.dumps(_unrolled(schema, Converter(1, demands))))
    except RegistryError as error:
        return Conversion(obstacle=str(error))


def _unrolled(schema: Schema, converter: Converter) -> Node:
    root = converter.convert(schema.shape)
    if root is None:
        raise RegistryError(f"its required fields are nested more than {MOST_LEVELS} deep")
    if root.get("type") != "object":
        cause = "a union" if "anyOf" in root or isinstance(root["type"], list) else "not an object"
        raise RegistryError(f"its root is {cause}; put it under a field of an object")
    return converter.within_limits(root)


class PlanSchema(Schema):
    """A schema of plans that carries one config's response format, or "" if it has none.

    The format is no part of a digest.
    """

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
    """Return the kind so that, if its artifacts are plans, it asks for them in this registry's kinds and stage keys."""
    if not kind.schema.describes_plans:
        return kind
    try:
        text = json.dumps(plan_format(registry))
    except RegistryError:
        text = ""
    return evolve(kind, schema=PlanSchema(kind.schema, text))


def stored_format(kind: Kind) -> dict[str, Json]:
    """Return what a lock or an engine keeps of a kind only if it is in use: its rules, and more of its schema."""
    stored = kind.rules() | ({"idempotent": True} if kind.idempotent else {})
    if isinstance(kind.schema, PlanSchema):
        # A format is text, as its key order matters.
        return stored | {"plan_format": kind.schema.format_text}
    return stored | ({"has_validators": True} if has_validators(kind.schema) else {})


def stored_kind(schema: Json, plan_format: str | None = None, has_validators: bool = False, **settings: Any) -> Kind:
    """Return the kind that was stored with `stored_format`."""
    if plan_format is not None:
        return Kind(PlanSchema(schema, plan_format), **settings)
    return Kind(SchemaWithoutClass(schema) if has_validators else schema, **settings)


def plan_format(registry: Registry | None) -> Node:
    """Return the response format for plans. With no registry, `kind` is any string.

    The format is small, since providers refuse a large grammar, and the prompt explains it. It requires nearly every
    key, and does not nest conditions: edges are tried in order, which says the same. `router` must be true, and the
    portable subset cannot fix a boolean, so routers are offered only where a gate's `unless` calls for them.
    """
    converter = Converter(1, Demands())
    work = _object(
        id=described(_TEXT, "letters, digits, _ . -"),
        prompt=_TEXT,
        produces=described(_TEXT, "the name of its slot"),
        kind=_enum(registry.stage_kinds) if registry else _TEXT,
        needs=_list(_TEXT),
        optional_needs=_list(_TEXT),
        max_visits=_LIMIT,
        overwrites=_FLAG,
    )
    if registry:
        _add_stage_fields(work, registry, converter)
    each = closed(
        {"artifact": _TEXT, "field": _TEXT, "as": _TEXT, "start": _TEXT, "max_items": _LIMIT, "in_order": _FLAG}
    )
    quorum = _LIMIT | {"description": "how many must end done; null for all"}
    # Each form of a stage opens with a key of its own, which is how a model picks one.
    stages = [
        work,
        _object(
            parallel=described(_filled_list(_TEXT), "stage ids, no repeats"),
            id=_TEXT,
            at_least=quorum,
            max_visits=_LIMIT,
        ),
        _object(for_each=each, id=_TEXT, at_least=quorum, max_visits=_LIMIT),
    ]
    if registry and any(gate.unless for gate in registry.gates):
        stages.append(_object(router=described(_FLAG, "Always true."), id=_TEXT))
    root = _object(
        goal=_TEXT,
        # The caller may offer an input of a kind that no stage can have.
        inputs=_list(_object(name=_TEXT, kind=_TEXT)),
        stages=_filled_list({"anyOf": stages}),
        edges=_list(closed({"from": _TEXT, "to": _TEXT, "condition": _condition()})),
    )
    with concerning("plan.stage_fields: plans have no portable response format"):
        return {"title": _PLAN_TITLE} | converter.within_limits(root)


def _add_stage_fields(stage: Node, registry: Registry, converter: Converter) -> None:
    for name, schema in registry.stage_fields.items():
        is_required = name in registry.required_stage_fields
        with concerning(f"plan.stage_fields.{name}: it has no portable response format"):
            try:
                if not converter.add_field(
                    stage["properties"], name, schema.shape, is_required, name, (), _STAGE_LEVEL
                ):
                    raise RegistryError("it is nested too deeply")
            except RegistryError:
                if is_required:
                    raise
    stage["required"] = list(stage["properties"])


def _condition() -> Node:
    scalar = {"type": ["string", "number", "boolean", "null"]}
    equals = _object(type=_enum(["artifact_field_equals"]), artifact=_TEXT, field=_TEXT, value=scalar)
    compare = _object(
        type=_enum(["artifact_field_compare"]),
        artifact=_TEXT,
        field=_TEXT,
        op=_enum(COMPARISONS),
        value={"type": "number"},
    )
    tests = [equals, compare, _object(type=_enum(["artifact_validated"]), artifact=_TEXT)]
    return {
        "anyOf": [
            _object(type=_enum(["always", "stage_failed", "visits_exhausted"])),
            *tests,
            _object(type=_enum(["not"]), condition=equals),
            _object(type=_enum(["all_of", "any_of"]), conditions=_filled_list({"anyOf": tests})),
        ]
    }


def _object(**properties: Node) -> Node:
    return closed(properties)


def _list(items: Node) -> Node:
    return {"type": "array", "items": items}


def _filled_list(items: Node) -> Node:
    return _list(items) | {"minItems": 1}


def _enum(values: Iterable[str]) -> Node:
    return {"type": "string", "enum": list(values)}

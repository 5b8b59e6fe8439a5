"""The response format for plans. It is small, since providers refuse a large grammar, and the prompt explains it.

It requires nearly every key, and does not nest conditions: edges are tried in order, which says the same. It has no
router, because `router` must be true and the portable subset cannot fix a boolean. Such plans still compile.
"""

from collections.abc import Iterable
from typing import Final

from plan_compiler.base.errors import concerning
from plan_compiler.base.json_values import COMPARISONS
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.registry.portable import Converter, Node, closed, described

_STAGE_LEVEL: Final = 3
_TEXT: Final = {"type": "string"}
_FLAG: Final = {"type": "boolean"}
_LIMIT: Final = {"type": ["integer", "null"], "description": "1 or more"}


def plan_format(registry: Registry | None) -> Node:
    """With no registry, `kind` is any string."""
    converter = Converter(repeats=1)
    work = _object(
        id=described(_TEXT, "letters, digits, _ . -"),
        prompt=_TEXT,
        produces=described(_TEXT, "the name of its slot"),
        kind=_enum(registry.kinds) if registry else _TEXT,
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
    # Each form of a stage opens with a key of its own, which is how a model picks one.
    stages = [
        work,
        _object(parallel=described(_filled_list(_TEXT), "stage ids, no repeats"), id=_TEXT, max_visits=_LIMIT),
        _object(for_each=each, id=_TEXT, max_visits=_LIMIT),
    ]
    root = _object(
        goal=_TEXT,
        # The caller may offer an input of a kind that no stage can have.
        inputs=_list(_object(name=_TEXT, kind=_TEXT)),
        stages=_filled_list({"anyOf": stages}),
        edges=_list(closed({"from": _TEXT, "to": _TEXT, "condition": _condition()})),
    )
    with concerning("plan.stage_fields: plans have no portable response format"):
        return converter.within_limits(root)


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

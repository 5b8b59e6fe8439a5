"""The response format for plans.

Making each optional key nullable would take 75 unions where providers allow 16. So this form requires nearly
every key, nests conditions two levels deep, and lets `not` wrap a single test. Deeper plans still compile.
"""

import json
from collections.abc import Iterable
from typing import Final

from plan_compiler.base.errors import concerning
from plan_compiler.base.json_values import COMPARISONS
from plan_compiler.registry import Registry, RegistryError
from plan_compiler.registry.portable import Converter, Node, closed, described
from plan_compiler.schemas import published

_CONDITION_LEVELS: Final = 2
_STAGE_LEVEL: Final = 3
_TEXT: Final = {"type": "string"}


def plan_format(registry: Registry | None) -> Node:
    """With no registry, `kind` is any string."""
    kind = _enum(registry.kinds) if registry else _TEXT
    slots = {"type": "array", "items": _TEXT}
    stage = _part(
        "stage",
        id=_TEXT,
        prompt=_TEXT,
        produces=described(_TEXT, "the name of the slot that the stage fills, of the same form as a stage id"),
        kind=described(kind, "the registered kind of the artifact that goes in the slot"),
        needs=slots,
        optional_needs=slots,
        max_visits={"type": ["integer", "null"]},
        overwrites={"type": "boolean"},
    )
    converter = Converter(repeats=1)
    if registry:
        _add_stage_fields(stage, registry, converter)
    whole = closed({"type": _enum(["always", "stage_failed", "visits_exhausted"])})
    condition = described({"anyOf": [whole, *_conditions(_CONDITION_LEVELS)]}, "when the edge is taken")
    root = _part(
        None,
        goal=described(_TEXT, "what the plan is to achieve, in words; not blank"),
        inputs={"type": "array", "items": _part("input", name=_TEXT, kind=kind)},
        stages={"type": "array", "items": stage, "minItems": 1},
        edges={"type": "array", "items": _part("edge", **{"from": _TEXT, "to": _TEXT, "condition": condition})},
    )
    with concerning("plan.stage_fields: plans have no portable response format"):
        # Through text, so that no two places share a node.
        return dict(json.loads(json.dumps(converter.within_limits(root))))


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


def _conditions(levels: int) -> list[Node]:
    artifact = described(_TEXT, "the slot to test")
    scalar = {"type": ["string", "number", "boolean", "null"]}
    tests = [
        _part("validated", type=_enum(["artifact_validated"]), artifact=artifact),
        _part("equals", type=_enum(["artifact_field_equals"]), artifact=artifact, field=_TEXT, value=scalar),
        _part(
            "compare",
            type=_enum(["artifact_field_compare"]),
            artifact=artifact,
            field=_TEXT,
            op=_enum(COMPARISONS),
            value={"type": "number"},
        ),
    ]
    conditions = [*tests, closed({"type": _enum(["not"]), "condition": {"anyOf": tests}})]
    if levels:
        parts = {"type": "array", "items": {"anyOf": _conditions(levels - 1)}, "minItems": 1}
        conditions.append(closed({"type": _enum(["all_of", "any_of"]), "conditions": parts}))
    return conditions


def _part(definition: str | None, /, **properties: Node) -> Node:
    """An object whose descriptions come from the published schema, where it has none of its own."""
    schema = published("execution_plan")
    known = (schema["$defs"][definition] if definition else schema)["properties"]
    return closed(
        {
            name: node if "description" in node or name == "type" else described(node, known[name]["description"])
            for name, node in properties.items()
        }
    )


def _enum(values: Iterable[str]) -> Node:
    return {"type": "string", "enum": list(values)}

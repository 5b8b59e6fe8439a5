"""The architect's prompt, filled from a registry. A local model sees nothing else of the format."""

import json
from collections.abc import Iterable, Iterator, Mapping
from string import Template
from typing import Final

from plan_compiler.architect.examples import example_plans
from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.base.words import listing
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.prompts import bundled_text
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.shapes import Shape, allowed_values

_PER_ITEM: Final = " Inside a `for_each`, this holds for each item by itself."
_GATE_RULES: Final = """

Meet a gate with a stage of that kind, a check, and go on only along an edge that tests that field for that value.
Work needs a check after it even if it fails. A check that objects must pass later itself, or the work must be done
again: another check's pass does not outvote it."""
_DEEPEST_ITEMS: Final = 2
_MOST_ITEM_FIELDS: Final = 20


def architect_prompt(
    registry: Registry, goal: str, inputs: Mapping[str, str], input_kinds: Mapping[str, Kind] | None = None
) -> str:
    """`input_kinds` may have kinds that no stage can have."""
    concurrent = [f"`{name}`" for name, kind in registry.stage_kinds.items() if kind.concurrent]
    return Template(bundled_text("architect_freestyle.md")).substitute(
        kinds="\n".join(line for name, kind in registry.stage_kinds.items() for line in describe_kind(name, kind)),
        concurrent=f"Only stages of these kinds may run at the same time as another: {', '.join(concurrent)}."
        if concurrent
        else "No kind here may run at the same time as another, so give each `for_each` `in_order`.",
        gates=_lines(describe_gates(registry), "This registry has no gates."),
        gate_rules=_GATE_RULES if any(not gate.never for gate in registry.gates) else "",
        budget=_lines(
            _describe_budget(registry), "There is no ceiling, but keep the limits as low as the goal allows."
        ),
        stage_fields=_lines(describe_stage_fields(registry), "There are none."),
        inputs=_lines(
            _describe_inputs(registry, inputs, input_kinds or {}), "The caller supplies none, so leave `inputs` empty."
        ),
        examples="\n\n".join(f"```json\n{plan_text(plan)}```" for plan in example_plans(registry))
        or "None fits this registry.",
        goal=goal,
    )


def describe_kind(name: str, kind: Kind) -> Iterator[str]:
    notes = [kind.description, "" if kind.llm_emitted else "A tool writes it, not a model."]
    notes.append(f"An edge must test `{kind.decides}`." if kind.decides else "")
    notes.append(f"A step costs {kind.cost:,}." if kind.cost else "")
    yield f"- `{name}`: {' '.join(' '.join(notes).split())}".removesuffix(": ")
    yield from _describe_fields(kind)


def describe_gates(registry: Registry) -> Iterator[str]:
    for gate in registry.gates:
        if gate.never:
            barred = f"no `{gate.before}` stage may start" if gate.before else "the run may only end `failed`"
            yield f"- Once a `{gate.after}` stage has run, {barred}." + _PER_ITEM * gate.per_item
            continue
        guarded = f"any `{gate.before}` stage starts" if gate.before else "it ends `done`"
        scope = f"Once a `{gate.after}` stage has run, a run" if gate.after else "Every run"
        listed = f" Each `{gate.after}` slot must be in the `needs` or `optional_needs` of a check that passes."
        notes = listed * (bool(gate.after) and not gate.sees_all) + _PER_ITEM * gate.per_item
        yield f"- {scope} needs {gate_in_words(gate)} before {guarded}.{notes}"


def _describe_fields(kind: Kind) -> Iterator[str]:
    shape = kind.schema.shape
    for field in () if kind.schema.describes_plans else shape.fields():
        absence = "" if _is_always_present(shape, field) else " (may be absent)"
        yield f"  - `{field}`{absence}: {_values(shape, field)}"


def _values(shape: Shape, field: str, depth: int = 0) -> str:
    """With what a list holds, since a `for_each` can test the fields of an item."""
    text, items = allowed_values(shape.branches_at(field)), shape.items_of(field)
    if items is None or depth >= _DEEPEST_ITEMS:
        return text
    fields = [f"`{name}` ({_values(items, name, depth + 1)})" for name in items.fields()[:_MOST_ITEM_FIELDS]]
    return f"{text}; each item " + (f"has {listing(fields)}" if fields else f"is {allowed_values(items.branches)}")


def _describe_budget(registry: Registry) -> Iterator[str]:
    if registry.max_steps is not None:
        yield f"- No run may be able to take more than {registry.max_steps:,} steps."
    if registry.max_cost is not None:
        yield f"- No run may be able to cost more than {registry.max_cost:,}. A kind with no cost above is free."


def _describe_inputs(registry: Registry, inputs: Mapping[str, str], kinds: Mapping[str, Kind]) -> Iterator[str]:
    for name, kind in inputs.items():
        yield f'- {{"name": {json.dumps(name)}, "kind": {json.dumps(kind)}}}'
        if kind not in registry.stage_kinds:
            yield from _describe_fields(kinds.get(kind) or registry.kinds[kind])


def describe_stage_fields(registry: Registry) -> Iterator[str]:
    for name, schema in registry.stage_fields.items():
        need = "required on every stage" if name in registry.required_stage_fields else "optional"
        description = schema.shape.annotation("description")
        is_nested = any({"object", "array"} & set(branch.types) for branch in schema.shape.branches)
        values = (
            f"as in the schema {json.dumps(schema.to_dict())}" if is_nested else allowed_values(schema.shape.branches)
        )
        yield f"- `{name}` ({need}): {values}" + ("" if description is ABSENT or is_nested else f". {description}")


def plan_text(plan: Json) -> str:
    """JSON with a line for each stage and edge."""

    def member(key: str, value: Json) -> str:
        if not isinstance(value, list) or not value:
            return f"  {json.dumps(key, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)}"
        items = ",\n".join(f"    {json.dumps(item, ensure_ascii=False)}" for item in value)
        return f"  {json.dumps(key, ensure_ascii=False)}: [\n{items}\n  ]"

    return "{\n" + ",\n".join(member(*pair) for pair in plan.items()) + "\n}\n"


def _lines(lines: Iterable[str], otherwise: str) -> str:
    return "\n".join(lines) or otherwise


def _is_always_present(shape: Shape, field: str) -> bool:
    name, _, rest = field.partition(".")
    return all(
        name in branch.always_present and (not rest or _is_always_present(branch.child(name), rest))
        for branch in shape.branches
    )

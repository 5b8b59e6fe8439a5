"""The architect's prompt, filled from a registry. A local model sees nothing else of the format."""

import json
from collections.abc import Iterable, Iterator, Mapping
from string import Template

from plan_compiler.architect.examples import example_plans
from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.prompts import bundled_text
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.shapes import Shape, allowed_values


def architect_prompt(registry: Registry, goal: str, inputs: Mapping[str, str]) -> str:
    offered = [f'- {{"name": {json.dumps(name)}, "kind": {json.dumps(kind)}}}' for name, kind in inputs.items()]
    return Template(bundled_text("architect_freestyle.md")).substitute(
        kinds="\n".join(line for name, kind in registry.kinds.items() for line in describe_kind(name, kind)),
        gates=_lines(describe_gates(registry), "This registry has no gates."),
        stage_fields=_lines(describe_stage_fields(registry), "There are none."),
        inputs=_lines(offered, "The caller supplies none, so leave `inputs` empty."),
        examples="\n\n".join(f"```json\n{plan_text(plan)}```" for plan in example_plans(registry))
        or "None fits this registry.",
        goal=goal,
    )


def describe_kind(name: str, kind: Kind) -> Iterator[str]:
    notes = [kind.description, "" if kind.llm_emitted else "A tool writes it, not a model."]
    notes.append(f"An edge must test `{kind.decides}`." if kind.decides else "")
    yield f"- `{name}`: {' '.join(' '.join(notes).split())}".removesuffix(": ")
    shape = kind.schema.shape
    for field in () if kind.schema.describes_plans else shape.fields():
        absence = "" if _is_always_present(shape, field) else " (may be absent)"
        yield f"  - `{field}`{absence}: {allowed_values(kind.branches(field))}"


def describe_gates(registry: Registry) -> Iterator[str]:
    for gate in registry.gates:
        guarded = f"any `{gate.before}` stage starts" if gate.before else "it ends `done`"
        scope = f"Once a `{gate.after}` stage has run, a run" if gate.after else "Every run"
        yield f"- {scope} needs {gate_in_words(gate)} before {guarded}."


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

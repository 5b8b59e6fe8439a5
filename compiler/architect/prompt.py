"""Fill the architect's prompt from a registry. A local model sees nothing else of the plan format."""

import json
from collections.abc import Iterable, Iterator, Mapping
from string import Template
from typing import Final

from plan_compiler.architect.examples import example_plans
from plan_compiler.base.conditions import FieldCompare, FieldTest
from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.base.words import listing
from plan_compiler.plan.rule_wording import limit_in_words, requirement_in_words, rules_in_words, takes_in_words
from plan_compiler.prompts import bundled_text
from plan_compiler.registry import Gate, Kind, Registry
from plan_compiler.registry.shapes import Shape, allowed_values

_PER_ITEM: Final = "Inside a `for_each`, this holds for each item by itself."
_COMPARISON_WORDS: Final = {"lt": "less than {}", "le": "{} or less", "gt": "more than {}", "ge": "{} or more"}
_MEETING_A_GATE: Final = """\
Meet a gate with a stage of that kind, a check, and go on only along an edge that tests that field for that value.
Use the gate's own numbers in your conditions."""
_OF_WORK: Final = """\
Work needs a check after it even if it fails. A check that objects must pass later itself, or work must succeed in
rewriting a slot that this check listed: another check's pass does not outvote it. Work in a `for_each` that overwrites
a slot from outside must list that slot."""
_OF_SUBJECTS: Final = """\
A guarded stage lists one subject, from inside that subject's item. Unless its kind has parameters, it lists nothing
else but its checks' slots. A check lists one subject too, and fills a parameter of the same name from the same slot.
Once any check has objected to a subject, nothing may act on it until it is written anew, so never ask again. If a check
fails, only its retry or a deputy that `overwrites` its slot can stand in. Never run a guarded stage beside a check of
its subject. What stands against other slots does not matter."""
_OF_EXEMPTIONS: Final = """\
To spare a check, test the subject itself on an edge, from a router if no stage comes first, and lead every other case
to the check. A subject is spared only if it is an input, comes from tools that were given nothing of a model's, or is
an item of either; or if the guarded kind acts once for each such thing. Any other subject always needs its check."""
_OF_PARAMETERS: Final = """\
A stage of a kind with parameters lists one slot for each, in `needs`, and no other slot. An optional parameter may be
left out, or be in `optional_needs`. An item is the `as` slot of a `for_each`, listed from inside its branch. Only a
parameter for "one or more" takes a branch's slot from outside the `for_each`. A slot may have any name, unless it fits
two parameters: then name it after the one that it is for."""
_DEEPEST_ITEMS: Final = 2
_MOST_ITEM_FIELDS: Final = 20


def architect_prompt(
    registry: Registry, goal: str, inputs: Mapping[str, str], input_kinds: Mapping[str, Kind] | None = None
) -> str:
    """Return the whole prompt. `input_kinds` may hold kinds that the registry lacks, for inputs only."""
    concurrent = [f"`{name}`" for name, kind in registry.stage_kinds.items() if kind.concurrent]
    return Template(bundled_text("architect_freestyle.md")).substitute(
        kinds="\n".join(line for name, kind in registry.stage_kinds.items() for line in describe_kind(name, kind)),
        parameters=f"\n\n{_OF_PARAMETERS}" if any(kind.takes for kind in registry.stage_kinds.values()) else "",
        concurrent=f"Only stages of these kinds may run at the same time as another: {', '.join(concurrent)}."
        if concurrent
        else "No kind here may run at the same time as another, so give each `for_each` `in_order`.",
        gates=_lines(describe_gates(registry), "This registry has no gates."),
        gate_rules="".join(f"\n\n{rule}" for rule in _gate_rules(registry)),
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


def describe_kind(name: str, kind: Kind, *, for_architect: bool = True) -> Iterator[str]:
    notes = [kind.description, "" if kind.llm_emitted else "A tool writes it, not a model."]
    notes.append(f"An edge must test `{kind.decides}`." if kind.decides else "")
    notes.append(f"A step costs {kind.cost:,}." if kind.cost else "")
    yield f"- `{name}`: {' '.join(' '.join(notes).split())}".removesuffix(": ")
    rules = _rules_for_architect(kind) if for_architect else (f"It {words}." for _, words in rules_in_words(kind))
    yield from (f"  {rule}" for rule in rules)
    if kind.idempotent and not for_architect:
        yield "  It may be repeated on equal inputs."
    yield from _describe_fields(kind)


def _rules_for_architect(kind: Kind) -> Iterator[str]:
    """Yield the rules that bear on a plan. Who answers is no concern of the architect's."""
    if kind.takes is not None:
        yield f"Parameters: {takes_in_words(kind.takes)}." if kind.takes else "It takes nothing, so list no slot."
    if kind.instructions is not None:
        instructions = json.dumps(" ".join(kind.instructions.split()), ensure_ascii=False)
        yield f"Its stages need no `prompt`. They get only these instructions: {instructions}"
    if kind.requires:
        yield f"A stage fails unless {listing(map(requirement_in_words, kind.requires))}."
    if kind.once:
        yield f"It acts once for each {listing(f'`{path}`' for path in kind.once)}; a repeat with other inputs fails."
    yield from (f"The run {limit_in_words(limit)}." for limit in kind.limits)


def describe_gates(registry: Registry) -> Iterator[str]:
    """Yield each gate as a list item in plain sentences, with its numbers."""
    for gate in registry.gates:
        sentences = _subject_gate(gate) if gate.given else _never_gate(gate) if gate.never else _run_gate(gate)
        yield f"- {f'{json.dumps(gate.name, ensure_ascii=False)}: ' if gate.name else ''}{' '.join(sentences)}"


def _never_gate(gate: Gate) -> Iterator[str]:
    barred = f"no `{gate.before}` stage may start" if gate.before else "the run may only end `failed`"
    yield f"Once {_work(gate)}, {barred}."
    if gate.per_item:
        yield _PER_ITEM


def _run_gate(gate: Gate) -> Iterator[str]:
    guarded = f"any `{gate.before}` stage starts" if gate.before else "it ends `done`"
    scope = f"Once {_work(gate)}, a run" if gate.after else "Every run"
    since = f" since the last `{gate.after}` stage" if gate.after else ""
    yield f"{scope} needs {_passing_check(gate)}{since} before {guarded}."
    if gate.after and not gate.sees_all:
        yield f"Each `{gate.after}` slot must be in the `needs` or `optional_needs` of a check that passes."
    if gate.per_item:
        yield _PER_ITEM if gate.after or gate.sees_all else "Inside a `for_each`, each item needs a check of its own."


def _subject_gate(gate: Gate) -> Iterator[str]:
    subject = f"an item of `{gate.items}` in a slot" if gate.items else "a slot"
    source = ", the `as` slot of a `for_each`" if gate.items else ""
    yield f"Each `{gate.before}` stage must have its subject in `needs`: {subject} of kind `{gate.given}`{source}."
    yield f"It may start only after {_passing_check(gate)}, from a check that lists that subject."
    if exemption := gate.exemption(""):
        yield f"No check is needed if the subject's {_in_plain_words(exemption)}."
    if not gate.repeatable:
        yield f"Only one `{gate.before}` stage may succeed for each subject."


def _work(gate: Gate) -> str:
    return f"a `{gate.after}` stage has run" + (", or if an input has that kind" if gate.before else "")


def _passing_check(gate: Gate) -> str:
    return f"an answer of kind `{gate.kind}` whose {_in_plain_words(gate.test(''))}"


def _in_plain_words(test: FieldTest) -> str:
    value = json.dumps(test.value, ensure_ascii=False)
    return f"`{test.field}` is {_COMPARISON_WORDS[test.op].format(value) if isinstance(test, FieldCompare) else value}"


def _gate_rules(registry: Registry) -> Iterator[str]:
    gates = [gate for gate in registry.gates if not gate.never]
    if gates:
        yield _MEETING_A_GATE
    if any(not gate.given for gate in gates):
        yield _OF_WORK
    if any(gate.given for gate in gates):
        yield _OF_SUBJECTS
    if any(gate.unless for gate in gates):
        yield _OF_EXEMPTIONS
    if any(gate.items for gate in gates):
        yield "A pass holds only in its own `for_each`, so check an item and act on it in one loop."


def _describe_fields(kind: Kind) -> Iterator[str]:
    shape = kind.schema.shape
    for field in () if kind.schema.describes_plans else shape.fields():
        absence = "" if shape.always_has(field) else " (may be absent)"
        yield f"  - `{field}`{absence}: {_values(shape, field)}"


def _values(shape: Shape, field: str, depth: int = 0) -> str:
    """Describe a field's values in words.

    A list's items are described too, since a `for_each` can test their fields.
    """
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
    """Write a plan as JSON with a line for each stage and each edge."""

    def member(key: str, value: Json) -> str:
        if not isinstance(value, list) or not value:
            return f"  {json.dumps(key, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)}"
        items = ",\n".join(f"    {json.dumps(item, ensure_ascii=False)}" for item in value)
        return f"  {json.dumps(key, ensure_ascii=False)}: [\n{items}\n  ]"

    return "{\n" + ",\n".join(member(*pair) for pair in plan.items()) + "\n}\n"


def _lines(lines: Iterable[str], otherwise: str) -> str:
    return "\n".join(lines) or otherwise

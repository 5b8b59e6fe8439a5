"""The prompt, the response formats and the repair loop."""

import asyncio
import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import MODELS
from plans import BUNDLED, ROOT, chain, errors, record, review_loop, stage

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected, Gate, Kind, Registry, compile

SAMPLE = Registry.load(ROOT / "sample-config.toml")
TEXT = {"type": "string"}
REGISTRIES = {
    "bundled": BUNDLED,
    "sample": SAMPLE,
    "pydantic": Registry(MODELS),
    "gated from the start": Registry(MODELS, gates=[Gate(kind="triage", field="route", value="docs", before="tree")]),
    "a required key that may be null": Registry(
        BUNDLED.kinds, stage_fields={"model": {"type": ["string", "null"]}}, required_stage_fields=["model"]
    ),
    "many extra keys": Registry(
        BUNDLED.kinds, stage_fields={f"key{n}": TEXT for n in range(8)} | {"free": {"type": "object"}}
    ),
}
KINDS = Registry(
    {
        **BUNDLED.kinds,
        **MODELS,
        "many_optional": record(
            [], **{f"field{n}": {"type": "array", "items": TEXT} if n % 2 else TEXT for n in range(30)}
        ),
        "mixed": record(["a"], a={"enum": ["x", 1, None]}, b={"type": ["integer", "boolean"]}, c={"const": "only"}),
        "outline": record(parts={"type": "array", "items": {"$ref": "#"}}),
        "merged": {"allOf": [record(a=TEXT), record([], b={"oneOf": [record(x=TEXT), {"type": "integer"}]})]},
    }
)
READ_PHASE = {
    "invalid-syntax",
    "duplicate-key",
    "unknown-key",
    "invalid-shape",
    "unsupported-version",
    "limit-exceeded",
}


def examples_in(prompt):
    return re.findall(r"```json\n(.*?)```", prompt, re.DOTALL)


@pytest.mark.parametrize("registry", REGISTRIES.values(), ids=REGISTRIES)
def test_the_prompts_examples_compile_in_its_registry(registry):
    compiler = ExecutionPlanCompiler(registry, strict=True)
    straight, *others = map(compiler.compile, examples_in(compiler.prompt("A goal")))
    assert straight.max_steps == len(straight.stages)
    assert any(entry.for_each for plan in others for entry in plan.stages)
    assert any(plan.flow.loops for plan in others) == ("review_report" in registry.kinds or bool(registry.gates))


def test_the_prompt_is_filled_from_the_registry():
    prompt = ExecutionPlanCompiler(SAMPLE).prompt("Pay $kinds {now}", inputs={"ticket": "analysis"})
    wanted = [
        '`verdict`: "pass" or "fail"',
        "before any `deployment` stage",
        '`role` (required on every stage): "coder"',
        '"name": "ticket"',
        "`files`: a list; each item is a string",
        "at the same time as another: `analysis`, `review_report`, `test_report`.",
        "A step costs 2.5",
        "more than 1,000 steps",
        "cost more than 800",
        '"field": "findings", "as": "item"',
        '"parallel": ["check_review_report", "check_test_report"]',
    ]
    assert [phrase for phrase in wanted if phrase not in prompt] == []
    assert prompt.endswith("Pay $kinds {now}\n")
    assert "review_report" not in ExecutionPlanCompiler(Registry(MODELS)).prompt("A goal")


def test_the_prompt_tells_dead_ends_and_the_fields_of_items():
    kinds = {"todo": record(tasks={"type": "array", "items": record(path=TEXT, risky={"type": "boolean"})}), "undo": {}}
    prompt = ExecutionPlanCompiler(Registry(kinds, gates=[Gate(after="undo", never=True)])).prompt("A goal")
    assert "a list; each item has `path` (a string) and `risky` (true or false)" in prompt
    assert "Once a `undo` stage has run, the run may only end `failed`" in prompt
    assert "Meet a gate" not in prompt


def measure(node, level=0):
    """Checks that a node is in the providers' common subset, and gives its unions and its levels."""
    assert node.keys() <= {
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "enum",
        "minItems",
        "description",
        "anyOf",
        *(() if level else ("title",)),
    }
    assert ("anyOf" in node) != ("type" in node)
    assert node.get("minItems", 0) <= 1
    assert all(type(value) in (str, int, float) for value in node.get("enum", ()))
    if node.get("type") == "object":
        assert (node["required"], node["additionalProperties"]) == (list(node["properties"]), False)
    level += node.get("type") in ("object", "array")
    inner = [
        measure(part, level)
        for part in [*node.get("anyOf", ()), *node.get("properties", {}).values(), *filter(None, [node.get("items")])]
    ]
    is_union = "anyOf" in node or isinstance(node["type"], list)
    return is_union + sum(unions for unions, _ in inner), max([level, *(levels for _, levels in inner)])


def replies(node):
    """Whatever obeys a format. Its strings and integers also keep to the constraints that it had to drop."""
    if "anyOf" in node:
        return st.one_of(*map(replies, node["anyOf"]))
    if "enum" in node:
        return st.sampled_from(node["enum"])
    if isinstance(node["type"], list):
        return st.one_of(*(replies({"type": name}) for name in node["type"]))
    if node["type"] == "object":
        return st.fixed_dictionaries({name: replies(part) for name, part in node["properties"].items()})
    if node["type"] == "array":
        return st.lists(replies(node["items"]), min_size=node.get("minItems", 0), max_size=2, unique_by=repr)
    scalars = {
        "string": st.text("ab_1", min_size=1, max_size=3),
        "integer": st.integers(1, 9),
        "number": st.floats(-9, 9),
    }
    return (scalars | {"boolean": st.booleans(), "null": st.none()})[node["type"]]


def step_of(kind, registry=KINDS):
    run = compile(chain(stage("a", kind)), registry=registry).start()
    return run, run.ready[0]


@pytest.mark.parametrize("registry", REGISTRIES.values(), ids=REGISTRIES)
@settings(max_examples=20)
@given(data=st.data())
def test_any_reply_in_the_plan_format_passes_the_read_phase(registry, data):
    shape = ExecutionPlanCompiler(registry).response_format()
    unions, levels = measure(shape)
    assert unions <= 16
    assert levels <= 10
    assert shape["properties"]["stages"]["items"]["anyOf"][0]["properties"]["kind"]["enum"] == list(registry.kinds)
    reply = data.draw(replies(shape))
    assert jsonschema.Draft202012Validator(shape).is_valid(reply)
    # No grammar can hold `at_least` to the number of branches.
    faults = [found for found in errors(json.dumps(reply), registry) if not found.pointer.endswith("/at_least")]
    assert READ_PHASE.isdisjoint(found.code for found in faults)


@pytest.mark.parametrize("kind", KINDS.kinds)
@settings(max_examples=30)
@given(data=st.data())
def test_any_reply_in_a_kinds_format_advances_the_run(kind, data):
    run, step = step_of(kind)
    unions, levels = measure(shape := step.response_format)
    assert (shape["type"], unions <= 16, levels <= 10) == ("object", True, True)
    run.advance(step.id, data.draw(replies(shape)))
    assert run.status == "done"


def test_a_format_keeps_key_order_puts_tags_first_and_repeats_what_it_drops():
    assert list(step_of("review_report")[1].response_format["properties"]) == ["summary", "findings", "verdict"]
    branches = step_of("decision")[1].response_format["properties"]["result"]["anyOf"]
    assert [branch["required"][0] for branch in branches] == ["status", "status"]
    assert "minimum 0, maximum 10" in json.dumps(step_of("triage")[1].response_format)
    assert step_of("k", Registry({"k": Kind({}, llm_emitted=False)}))[1].response_format is None


@pytest.mark.parametrize(
    ("schema", "phrase"),
    [
        ({"anyOf": [record(a=TEXT), record(b=TEXT)]}, "root is a union"),
        (record(counts={"type": "object", "additionalProperties": TEXT}), "`counts` is a map with free keys"),
        (record(blob={}), "`blob` may be any value"),
    ],
)
def test_a_kind_with_no_faithful_format_is_named(schema, phrase):
    compiled = compile(chain(stage("a", "odd"), stage("b", "odd")), registry=Registry({"odd": schema}))
    (warning,) = compiled.warnings
    assert (warning.code, warning.stage) == ("no-response-format", "a")
    assert phrase in warning.help
    assert compiled.start().ready[0].response_format is None


class Architect:
    def __init__(self, *answers):
        self.answers, self.heard = list(answers), []

    def __call__(self, messages):
        self.heard.append(messages)
        return self.answers.pop(0)


@pytest.fixture(params=["sync", "async"])
def draft(request):
    def call(architect, **options):
        async def ask(messages):
            return architect(messages)

        compiler = ExecutionPlanCompiler(BUNDLED)
        return (
            compiler.draft("Goal", architect, **options)
            if request.param == "sync"
            else asyncio.run(compiler.adraft("Goal", ask, **options))
        )

    return call


def test_the_loop_hands_feedback_back_until_a_plan_compiles(draft):
    wanted = review_loop(prompt="Write it.")
    wanted["stages"][1]["prompt"] = "Review it."
    good = json.dumps(wanted)
    architect = Architect(None, good.replace("review_report", "analysis"), good)
    result = draft(architect)
    assert result.plan == compile(wanted | {"goal": "Goal"})
    assert [attempt.rejection is None for attempt in result.attempts] == [False, False, True]
    assert [message["role"] for message in architect.heard[2]] == ["user", "assistant", "user", "assistant", "user"]
    assert architect.heard[2][-1]["content"] == result.attempts[1].rejection.feedback()
    assert len(architect.heard[0]) == 1


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (json.dumps(chain(stage("a"), inputs=[{"name": "ticket", "kind": "analysis"}])), "unknown-slot"),
        ((ROOT / "examples/feature-v3.json").read_text(), "unsupported-version"),
    ],
    ids=["an input that is not on offer", "another format"],
)
def test_the_last_rejection_is_raised(draft, reply, code):
    with pytest.raises(ExecutionPlanRejected, match=code):
        draft(Architect("", reply), attempts=2)

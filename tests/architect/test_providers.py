"""Every format against the providers' own SDKs, their documented limits and a grammar engine. Nothing is sent."""

import copy
import json
import pickle

import anthropic
import httpx
import llguidance
import pytest
from google import genai
from openai.lib._pydantic import _ensure_strict_json_schema
from plans import BUNDLED, chain, codes, record, stage
from test_architect import KINDS, REGISTRIES, SAMPLE, TEXT, step_of

from plan_compiler import ExecutionPlanCompiler, InvalidArtifact, Lock, Registry, compile

AWKWARD = Registry(
    {
        "many_values": record(code={"enum": [f"c{n}" for n in range(1200)]}, verdict={"enum": ["yes", "no"]}),
        "long_values": record(code={"enum": [f"{n:070}" for n in range(300)]}),
        "quoted": record(size={"enum": ['12"', "two\nlines"]}),
        "untagged": record(part={"anyOf": [record(id=TEXT, url=TEXT), record(id=TEXT)]}),
    }
)
FORMATS = {
    **{f"plan, {name}": ExecutionPlanCompiler(registry).response_format() for name, registry in REGISTRIES.items()},
    **{kind: step_of(kind, registry)[1].response_format for registry in (KINDS, AWKWARD) for kind in registry.kinds},
}
each_format = pytest.mark.parametrize("shape", FORMATS.values(), ids=FORMATS)
GEMINI_KEYWORDS = {
    "type",
    "title",
    "description",
    "enum",
    "items",
    "minItems",
    "anyOf",
    "properties",
    "additionalProperties",
    "required",
}


def nodes(node):
    yield node
    for inner in [*node.get("anyOf", ()), *node.get("properties", {}).values(), *filter(None, [node.get("items")])]:
        yield from nodes(inner)


def test_the_plan_format_is_small():
    shape = FORMATS["plan, bundled"]
    assert sum(len(node.get("properties", ())) for node in nodes(shape)) <= 62
    assert len(json.dumps(shape)) <= 5300


@each_format
def test_anthropic_drops_only_the_type_of_an_enum(shape):
    expected = copy.deepcopy(shape)
    for node in (node for node in nodes(expected) if "enum" in node):
        del node["type"]
    assert anthropic.transform_schema(copy.deepcopy(shape)) == expected


@each_format
def test_openai_changes_nothing_and_its_limits_hold(shape):
    strict = copy.deepcopy(shape)
    assert json.dumps(_ensure_strict_json_schema(strict, path=(), root=strict)) == json.dumps(shape)
    enums = [[str(value) for value in node["enum"]] for node in nodes(shape) if "enum" in node]
    assert sum(map(len, enums)) <= 1000
    assert all(len(values) <= 250 or len("".join(values)) <= 15_000 for values in enums)
    assert not any('"' in value or "\n" in value for values in enums for value in values)
    for union in (node["anyOf"] for node in nodes(shape) if "anyOf" in node):
        firsts = [next(iter(branch["properties"].items())) for branch in union if branch.get("properties")]
        for key in {key for key, _ in firsts}:
            tags = [node.get("enum") for other, node in firsts if other == key]
            assert len(tags) == 1 or (all(tags) and len({v for tag in tags for v in tag}) == sum(map(len, tags)))


@each_format
def test_gemini_sends_it_as_it_is_and_ignores_none_of_it(shape):
    sent = []

    def answer(request):
        sent.append(json.loads(request.content)["generationConfig"]["responseJsonSchema"])
        return httpx.Response(200, json={})

    options = {"base_url": "http://localhost", "httpx_client": httpx.Client(transport=httpx.MockTransport(answer))}
    with genai.Client(vertexai=False, api_key="none", http_options=options) as client:
        config = {"response_mime_type": "application/json", "response_json_schema": copy.deepcopy(shape)}
        client.models.generate_content(model="any", contents="Hello", config=config)
    assert json.dumps(sent) == json.dumps([shape])
    assert {keyword for node in nodes(shape) for keyword in node} <= GEMINI_KEYWORDS


@each_format
def test_llguidance_compiles_it_without_a_warning(shape):
    grammar = llguidance.LLMatcher.grammar_from_json_schema(shape)
    assert llguidance.LLMatcher.validate_grammar_with_warnings(grammar) == (False, [])


def is_written_by(shape, reply):
    tokenizer = llguidance.LLTokenizer("byte")
    matcher = llguidance.LLMatcher(tokenizer, llguidance.LLMatcher.grammar_from_json_schema(shape), log_level=0)
    return matcher.consume_tokens(tokenizer.tokenize_str(json.dumps(reply))) and matcher.is_accepting()


def grouped(kind="analysis", **own):
    def work(name, *needs):
        keys = {"id": name, "prompt": "Do it.", "produces": name, "kind": kind, "needs": list(needs)}
        return keys | {"optional_needs": [], "max_visits": None, "overwrites": False} | own

    each = {
        "artifact": "list",
        "field": "findings",
        "as": "item",
        "start": "both",
        "max_items": None,
        "in_order": False,
    }
    stages = [
        work("list"),
        {"for_each": each, "id": "each", "at_least": 1, "max_visits": None},
        {"parallel": ["a", "b"], "id": "both", "at_least": None, "max_visits": None},
        *(work(name, "item") for name in "ab"),
    ]
    edges = [{"from": a, "to": b, "condition": {"type": "always"}} for a, b in [("list", "each"), ("each", "done")]]
    return {"goal": "g", "inputs": [], "stages": stages, "edges": edges}


def test_a_grammar_writes_groups_and_no_invented_kind():
    assert is_written_by(FORMATS["plan, bundled"], grouped())
    assert codes(grouped(), BUNDLED) == []
    assert not is_written_by(FORMATS["plan, bundled"], grouped("poem"))


def test_an_enum_that_a_format_cannot_list_is_described_and_still_enforced():
    run, step = step_of("many_values", AWKWARD)
    fields = step.response_format["properties"]
    assert ("c1199" in fields["code"]["description"], fields["verdict"]["enum"]) == (True, ["yes", "no"])
    with pytest.raises(InvalidArtifact):
        run.advance(step.id, {"code": "other", "verdict": "yes"})


@pytest.mark.parametrize(
    ("schema", "phrase"),
    [
        (record(x={"anyOf": [record(a=TEXT), record(a={"type": "integer"})]}), "no first key tells apart"),
        (record(**{'12"': TEXT}), "holds a quote"),
    ],
)
def test_what_a_provider_would_refuse_has_no_format(schema, phrase):
    (warning,) = compile(chain(stage("a", "odd")), registry=Registry({"odd": schema})).warnings
    assert (warning.code, phrase in warning.help) == ("no-response-format", True)


PLANNING = compile(chain(stage("next", "execution_plan", role="coder")), registry=SAMPLE)
COPIES = {
    "compiled": PLANNING,
    "pickled": pickle.loads(pickle.dumps(PLANNING)),
    "locked": Lock.from_json(PLANNING.lock().to_json()).plan,
    "locked, with the registry": Lock.from_json(PLANNING.lock().to_json(), registry=SAMPLE).plan,
}


@pytest.mark.parametrize("outer", COPIES.values(), ids=COPIES)
def test_a_stage_answers_with_a_plan_that_the_caller_compiles(outer):
    run, answer = outer.start(), grouped(role="coder", timeout_seconds=None)
    (step,) = run.ready
    assert is_written_by(step.response_format, answer)
    assert not is_written_by(step.response_format, grouped())
    assert not is_written_by(step.response_format, grouped("poem", role="coder", timeout_seconds=None))
    with pytest.raises(InvalidArtifact, match="goal"):
        run.advance(step.id, answer | {"goal": 1})
    run.advance(step.id, answer)
    inner = compile(outer.resume(run.to_dict()).artifacts["next"], registry=SAMPLE)
    assert inner.stages[0].extra == {"role": "coder"}


def test_the_format_for_plans_reaches_a_temporal_worker():
    from plan_compiler.engines.temporal.payloads import pack_step, unpack_step

    (step,) = PLANNING.start().ready
    assert unpack_step(json.loads(json.dumps(pack_step(step), sort_keys=True))).response_format == step.response_format

"""Answers are taken as models really write them, and never so that what was left out reads as good news."""

import json

import pytest
from groups import for_each
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from plans import chain, codes, compare, plan, record, stage
from pydantic import BaseModel, Field

from plan_compiler import Gate, InvalidArtifact, Kind, Registry, compile

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
TEXTS = {"type": "array", "items": TEXT}
REVIEW = record(["verdict"], summary=TEXT, verdict={"enum": ["pass", "fail"]})
PASS, FAIL = '{"verdict": "pass"}', '{"verdict": "fail"}'
WORK = Kind({"type": "object"}, concurrent=True)


def stored(schema, answer):
    run = compile(chain(stage("a", "k")), registry=Registry({"k": schema})).start()
    run.advance("a#1", answer)
    return run.plan.resume(run.to_dict()).artifacts["a"]


@pytest.mark.parametrize(
    "reply",
    [
        FAIL,
        f"\ufeff{FAIL}\r\n",
        f"Here it is:\r\n```json\r\n{FAIL}\r\n```\r\nAnything else?",
        f"<think>Perhaps {PASS}</think>{FAIL}",
        f"Perhaps {PASS}</think>\n{FAIL}",
        f'The config {{"retries": 3}} is wrong, and so is `if (x) {{ y }}`.\n{FAIL}',
        f'I answer as {{"verdict": ...}}: {FAIL}',
    ],
)
def test_the_answer_is_found_in_a_reply(reply):
    assert stored(REVIEW, reply) == {"verdict": "fail"}


@pytest.mark.parametrize(
    ("reply", "phrase"),
    [
        ("", "the answer is empty"),
        ("It passes.", "no JSON object"),
        (f"{PASS}\nNo, wait: {FAIL}", "a second JSON object"),
        (f"{PASS}\nNo, wait: {{'Verdict': 'fail'}}", "a second JSON object"),
        (f'{PASS}\nNo, wait: {{"summary": "It', "a second JSON object"),
        (f"<think>Perhaps {PASS}", "cut off in its reasoning"),
        (f"<think>Perhaps {PASS}</think>I cannot say.", "no JSON object follows"),
        ('{"verdict": "pass", "summary": "Fine, exc', "cut off"),
        ('{"verdict": "fail", "verdict": "pass"}', "stands twice"),
        ('{"verdict": "pass", "score": NaN}', "not JSON"),
        (f"[{PASS}, {FAIL}]", "is not an object"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="deep"),
        pytest.param(f'{{"verdict": {"1" * 5000}}}', "cannot be read", id="long number"),
    ],
)
def test_a_reply_with_no_single_whole_answer_is_invalid(reply, phrase):
    with pytest.raises(InvalidArtifact, match=phrase):
        stored(REVIEW, reply)


@pytest.mark.parametrize(
    ("schema", "reply", "value"),
    [
        (TEXTS, 'Sure [see below]:\n```json\n["a", "b"]\n```', ["a", "b"]),
        (TEXTS, '<think>["x"]</think>They are ["a"].', ["a"]),
        ({"type": "array", "items": REVIEW}, f"Both: [{PASS}, {FAIL}]", [json.loads(PASS), json.loads(FAIL)]),
        (NUMBER, "<think>3?</think>\n4\n", 4),
        (TEXT, PASS, PASS),
        ({}, PASS, PASS),
        ({"anyOf": [TEXT, REVIEW]}, PASS, PASS),
    ],
)
def test_a_kind_that_is_no_object_is_read_by_its_type(schema, reply, value):
    assert stored(schema, reply) == value


@pytest.mark.parametrize(
    "reply", ['["a"] or rather []', '["a", "b', '```\n["a"]\n```\n```\n["b"]\n```', '{"x": ["a"]}']
)
def test_a_list_must_be_single_and_whole_too(reply):
    with pytest.raises(InvalidArtifact):
        stored(TEXTS, reply)


def test_an_input_is_never_read_as_a_reply():
    data = chain(stage("a", "k", needs=["given"]), inputs=[{"name": "given", "kind": "k"}])
    with pytest.raises(InvalidArtifact):
        compile(data, registry=Registry({"k": REVIEW})).start({"given": f"My mail says {PASS}"})


def test_letter_case_is_mended_only_where_one_value_can_be_meant():
    assert stored(REVIEW, {"summary": "Pass", "verdict": "Pass"}) == {"summary": "Pass", "verdict": "pass"}
    assert stored(record(all={"type": "array", "items": REVIEW}), {"all": [{"verdict": "FAIL"}]})["all"] == [
        {"verdict": "fail"}
    ]
    units = record(unit={"anyOf": [{"const": "mb"}, {"const": "MB"}]})
    assert stored(units, {"unit": "MB"}) == {"unit": "MB"}
    tagged = record(result={"anyOf": [record(tag={"const": "ok"}), record(tag={"const": "bad"}, why=TEXT)]})
    assert stored(tagged, {"result": {"tag": "Bad", "why": "w"}})["result"]["tag"] == "bad"
    for schema, answer in [(units, {"unit": "Mb"}), (REVIEW, {"verdict": "Passed"})]:
        with pytest.raises(InvalidArtifact):
            stored(schema, answer)


def looping(schema, field="findings"):
    stages = [stage("a", "k"), for_each("each", "work", "a", field), stage("work", "work"), stage("b", "k")]
    data = plan(stages, ("a", "each"), ("each", "b"), ("b", "done"))
    return compile(data, registry=Registry({"k": schema, "work": WORK}))


class Survey(BaseModel):
    findings: list[str] = Field(default_factory=list)


@pytest.mark.parametrize(
    "schema",
    [
        record([], findings=TEXTS),
        record([], findings=TEXTS | {"default": ["x"]}),
        record(findings={"anyOf": [TEXTS, {"type": "null"}]}),
        Survey,
    ],
)
@pytest.mark.parametrize("answer", [{}, {"findings": None}, Survey()])
def test_a_list_that_a_loop_goes_through_must_be_given(schema, answer):
    run = looping(schema).start()
    assert run.ready[0].response_format["properties"]["findings"]["type"] == "array"
    with pytest.raises(InvalidArtifact, match="findings"):
        run.advance("a#1", answer)
    run.advance("a#1", {"findings": []})
    assert [step.id for step in run.ready] == ["b#1"]


def test_another_slot_of_the_kind_and_a_saved_run_may_lack_the_list():
    built = looping(record([], findings=TEXTS))
    run = built.start()
    run.advance("a#1", {"findings": []})
    run.advance("b#1", {})
    saved = run.to_dict()
    saved["log"][0]["artifact"] = {}
    assert built.resume(saved).status == "done"


def test_an_input_must_have_its_list_at_every_depth():
    task = {"anyOf": [record([], part={"anyOf": [record([], files=TEXTS), {"type": "null"}]}), {"type": "null"}]}
    stages = [for_each("each", "inner"), for_each("inner", "work", "task", "part.files", "file"), stage("work", "work")]
    registry = Registry({"k": record(tasks={"type": "array", "items": task}), "work": WORK})
    built = compile(plan(stages, ("each", "done"), inputs=[{"name": "todo", "kind": "k"}]), registry=registry)
    for item in (None, {}, {"part": None}, {"part": {}}, {"part": {"files": None}}):
        with pytest.raises(InvalidArtifact, match="/tasks/0"):
            built.start({"todo": {"tasks": [item]}})
    assert built.start({"todo": {"tasks": [{"part": {"files": []}}]}}).status == "done"


def test_a_branch_of_a_union_that_has_no_such_list_needs_none():
    result = {"anyOf": [record(["tag"], tag={"const": "some"}, files=TEXTS), record(tag={"const": "none"})]}
    built = looping(record(result=result), "result.files")
    built.start().advance("a#1", {"result": {"tag": "none"}})
    with pytest.raises(InvalidArtifact, match="files"):
        built.start().advance("a#1", {"result": {"tag": "some"}})


class Invoice(BaseModel):
    amount: float | str = 0


class Batch(BaseModel):
    invoices: list[Invoice]


@pytest.mark.parametrize(
    ("kind", "items", "wrap"),
    [(Invoice, None, lambda one: one), (Batch, "invoices", lambda one: {"invoices": [one]})],
)
def test_the_field_of_unless_never_comes_from_a_default_and_is_read_as_a_number(kind, items, wrap):
    unless = {"field": "amount", "op": "le", "value": 500}
    gate = Gate(before="work", given="k", items=items, kind="review", field="verdict", value="pass", unless=unless)
    built = compile(
        chain(stage("a", "k")), registry=Registry({"k": kind, "review": REVIEW, "work": WORK}, gates=[gate])
    )
    for answer in (wrap({}), wrap({"amount": None}), kind.model_validate(wrap({})), wrap({"amount": "5,000"})):
        with pytest.raises(InvalidArtifact, match="amount"):
            built.start().advance("a#1", answer)
    run = built.start()
    run.advance("a#1", wrap({"amount": "400"}))
    assert run.artifacts["a"] == wrap({"amount": 400})


SIZED = {"type": "array", "items": record([], size=NUMBER | {"default": 1})}


@pytest.mark.parametrize(
    "schema",
    [
        record(tasks=SIZED | {"enum": [[{}, {"size": 2}]]}),
        record(tasks=SIZED) | {"enum": [{"tasks": [{}, {"size": 2}]}]},
    ],
)
def test_the_analysis_knows_that_listed_items_get_no_defaults(schema):
    assert stored(schema, {"tasks": [{}, {"size": 2}]}) == {"tasks": [{}, {"size": 2}]}
    stages = [for_each("each", "sort"), {"id": "sort", "router": True}, stage("early", "work")]
    stages.append(stage("late", "work", needs=["early"]))
    edges = [("sort", "early", compare("size", "ge", 0, artifact="task")), ("sort", "late"), ("early", "late")]
    data = plan(stages, ("each", "done"), *edges, inputs=[{"name": "todo", "kind": "k"}])
    assert codes(data, Registry({"k": schema, "work": WORK})) == ["missing-input"]


@pytest.mark.parametrize(("name", "title"), [("review", "review"), ("pr review.v2", "pr_review_v2"), ("2nd", "_2nd")])
def test_langchain_takes_a_response_format_as_it_is(name, title):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            offered.extend(convert_to_openai_tool(tool)["function"] for tool in tools)
            return self

    offered, run = [], compile(chain(stage("a", name)), registry=Registry({name: REVIEW})).start()
    call = AIMessage("", tool_calls=[{"name": title, "args": {"summary": None, "verdict": "pass"}, "id": "1"}])
    run.advance("a#1", Model(messages=iter([call])).with_structured_output(run.ready[0].response_format).invoke("Go"))
    assert (run.artifacts["a"], [tool["name"] for tool in offered]) == ({"verdict": "pass"}, [title])


def test_millions_of_empty_objects_are_refused_before_they_are_copied(monkeypatch):
    monkeypatch.setattr("plan_compiler.registry.admission.plain_copy", None)
    with pytest.raises(InvalidArtifact, match="more than 1,000,000 objects and lists"):
        stored(record(all={"type": "array", "items": REVIEW}), {"all": [{}] * 3_900_000})


def test_defaults_are_counted_as_they_are_filled_in(monkeypatch):
    monkeypatch.setattr("plan_compiler.registry.answers.MAX_VALUES", 100)
    schema = {"type": "array", "items": record(a={"default": 1}, b={"default": 2})}
    assert len(stored(schema, [{}] * 50)) == 50
    with pytest.raises(InvalidArtifact, match="with its defaults filled in, there are more than 100 values"):
        stored(schema, [{}] * 51)

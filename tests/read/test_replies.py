"""Replies as reasoning models write them."""

import json

import jsonpatch
import pytest
from plans import BUNDLED, chain, codes, errors, review_loop, stage

from plan_compiler import ExecutionPlanCompiler, compile

ANSWER = review_loop(prompt='Strip <think>, "</think>" and {"stages": []} from the log')
PLAN, DRAFT = json.dumps(ANSWER, indent=1), json.dumps(chain(stage("draft")))
WRONG = PLAN.replace('"pass"', '"PASS"')


def reply(template, answer=PLAN):
    return template.replace("DRAFT", DRAFT).replace("PLAN", answer)


GOOD = [
    "<think>DRAFT</think>PLAN",
    "<Thinking>DRAFT</think>\n```json\nPLAN\n```",
    '<reasoning effort="high">DRAFT</reasoning><answer>PLAN</answer>',
    "Perhaps DRAFT\n</think>\nPLAN",
    "```json\nDRAFT\n```</think>```json\nPLAN\n```",
    "<think>DRAFT</think>DRAFT<think>No.</think>PLAN",
    "[THINK]DRAFT[/THINK]PLAN",
    "<|START_THINKING|>DRAFT<|END_THINKING|><|START_RESPONSE|>PLAN<|END_RESPONSE|>",
    "<|channel>thought\nDRAFT<channel|>PLAN",
    'The form is {"goal": ..., "stages": [...], "edges": [...]}, so:\n```json\nPLAN\n```',
    "<seed:think>DRAFT</seed:think>PLAN",
    "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>PLAN",
    '<think>A 5" disk, and {"goal": "half a str</think>PLAN',
    '<think>{"stages": [{"id": "a"}, ... [</think>PLAN',
    '<think>{"prompt": "drop </think>"} DRAFT</think>PLAN',
    "PLAN\nIt strips `<think>` and `</think>`.",
    'It answers {"verdict": "pass"}:\nPLAN\nor else {"verdict": "fail"}.',
    'It answers {"verdict": "pass" | "fail"} or {verdict: pass}, by [{"from": "a"}]:\nPLAN',
    '{"plan": PLAN}',
    '<think>DRAFT</think>Here: {"result": {"a/b": PLAN}}',
]


@pytest.mark.parametrize("template", GOOD)
def test_the_answer_is_the_plan(template):
    assert compile(reply(template)) == compile(ANSWER)


@pytest.mark.parametrize("template", GOOD)
def test_a_fault_is_placed_in_the_answer_and_fixed_there(command, project, template):
    text = reply(template, WRONG)
    (found,) = errors(text)
    assert text.split("\n")[found.line - 1][found.column - 1 :].startswith('"PASS"')
    (project / "p.txt").write_text(text)
    status, output, _ = command("--fix", "p.txt")
    assert (status, json.loads(output)) == (0, ANSWER)


@pytest.mark.parametrize(
    ("template", "phrase"),
    [
        ("<think>DRAFT but", "cut off"),
        ("<think>DRAFT</thi", "follows the reasoning"),
        ("DRAFT\n</thi", "follows the reasoning"),
        ("<think><reasoning>a</reasoning>DRAFT", "cut off"),
        ("<think>I end with `</think>`. DRAFT", "cut off"),
        ('<think>{"prompt": "drop </think>"} DRAFT', "cut off"),
        ("DRAFT<think>Wait", "cut off"),
        ("<think>DRAFT</think>", "follows the reasoning"),
        ("DRAFT</thinking>I cannot plan this.", "follows the reasoning"),
        ("<think>DRAFT</think>goal: g\nstages:\n- id: a", "follows the reasoning"),
        ('<think>DRAFT</think>{"goal": "g", "sta', "cut off"),
        ('DRAFT Better: {"goal": "g", "sta', "second"),
        ("DRAFT Better: {", "second"),
        ('DRAFT Better: {"goal": "g", "stages": [...], "edges": []}', "second"),
        ("<|START_THINKING|>DRAFT but", "cut off"),
        ("<|channel>thought\nDRAFT but", "cut off"),
        ("DRAFT Better: {'goal': 'g', 'stages': []}", "second"),
        ('DRAFT or {"plan": PLAN}', "second"),
        ('{"plan": PLAN', "cut off"),
        ('Here: [{"a": 1}, PLAN, {"b": 1}]', "more follows"),
    ],
)
def test_a_draft_or_a_part_is_never_the_plan(template, phrase):
    (found,) = errors(reply(template))
    assert found.code == "invalid-syntax"
    assert phrase in found.message


def test_a_reply_that_is_cut_off_anywhere_is_refused():
    text = reply("<think>DRAFT</think>Here: PLAN")
    assert {tuple(codes(text[:end])) for end in range(len(text))} == {("invalid-syntax",)}


@pytest.mark.parametrize("template", ['{"plan": DRAFT, "plan": PLAN}', '{"plan": PLAN, "other": DRAFT}'])
def test_a_key_that_is_not_sole_is_not_looked_under(template):
    assert "invalid-shape" in codes(reply(template))


@pytest.mark.parametrize("form", [json.dumps, dict])
def test_pointer_and_patch_under_a_sole_key_fit_what_was_written(form):
    data = {"plan": json.loads(PLAN.replace('"goal"', '"gaol"'))}
    (found,) = errors(form(data))
    assert (found.pointer, found.pointer_in_plan) == ("/plan/gaol", "/gaol")
    assert jsonpatch.apply_patch(data, found.fix.patch) == {"plan": ANSWER}


def test_a_drafted_plan_has_the_callers_goal():
    answer = ANSWER | {"stages": [entry | {"prompt": "Do it."} for entry in ANSWER["stages"]]}
    drafted = ExecutionPlanCompiler(BUNDLED).draft("What I asked for", lambda _: json.dumps(answer)).plan
    assert drafted.goal == "What I asked for"
    assert drafted == compile(answer | {"goal": "What I asked for"})

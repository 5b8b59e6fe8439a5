"""What one round of feedback tells, the inputs on offer, and redrafting."""

import asyncio
import json
import pickle
import re

import pytest
from models import MODELS, Triage
from plans import BUNDLED, FAILS, NOTE, ROOT, chain, edge, equals, errors, filled, plan, review_loop, stage

from plan_compiler import (
    ExecutionPlanCompiler,
    ExecutionPlanRejected,
    Gate,
    InvalidArtifact,
    Kind,
    Lock,
    Registry,
    RegistryError,
    compile,
)
from plan_compiler.check import error_recovery

GATED = Registry(BUNDLED.kinds, gates=[Gate(kind="review_report", field="verdict", value="pass", after="code_change")])
SAMPLE = Registry.load(ROOT / "sample-config.toml")


def rejection(data, registry=GATED, **options):
    with pytest.raises(ExecutionPlanRejected) as raised:
        compile(data, registry=registry, **options)
    return raised.value


def later(data, registry=GATED, **options):
    feedback = rejection(data, registry, **options).feedback()
    assert "_stand_in_" not in feedback
    section = feedback.partition("would still be rejected")[2].partition("only warnings")[0]
    return re.findall(r"^([a-z-]+): ", section, re.MULTILINE)


def sound():
    data = review_loop()
    data["stages"] += [stage("notes", needs=["write"])]
    data["edges"][1]["to"] = "notes"
    data["edges"] += [edge("notes", "done")]
    return data


def rename(holder, old, new):
    holder[new] = holder.pop(old)


SLIPS = {
    "a misspelt key": lambda d: rename(d["stages"][1], "needs", "need"),
    "a remark": lambda d: d["stages"][0].update(description="Writes it."),
    "needs by another name": lambda d: rename(d["stages"][1], "needs", "looks_at"),
    "a limit by another name": lambda d: rename(d["stages"][0], "max_visits", "budget"),
    "a limit of nothing": lambda d: d["stages"][0].update(max_visits=0),
    "a condition by another name": lambda d: rename(d["edges"][1], "condition", "provided"),
    "a condition in words": lambda d: d["edges"][1].update(condition="verdict is pass"),
    "a condition of no known type": lambda d: d["edges"][1]["condition"].update(type="looks_good"),
    "edges on the stage": lambda d: d["stages"][0].update(next=d["edges"].pop(0)["to"]),
    "one need with no list": lambda d: d["stages"][1].update(needs="write"),
    "no goal": lambda d: d.pop("goal"),
    "a misspelt kind": lambda d: d["stages"][1].update(kind="reveiw_report"),
    "an invented kind": lambda d: d["stages"][1].update(kind="opinion"),
    "an invented kind of work": lambda d: d["stages"][0].update(kind="prose"),
    "an invented field": lambda d: d["edges"][1]["condition"].update(field="is_great"),
    "an invented value": lambda d: d["edges"][1]["condition"].update(value="splendid"),
    "an invented slot": lambda d: d["stages"][1].update(needs=["something"]),
    "an invented way on": lambda d: d["edges"][1].update(to="elsewhere"),
    "an invented end": lambda d: d["edges"][3].update(to="elsewhere"),
}
MAY_BE_WIRING = ("needs by another name", "edges on the stage", "an invented way on")


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_a_lone_slip_has_no_echo(slip):
    data = sound()
    assert compile(data, registry=GATED, strict=True)
    slip(data)
    assert later(data, strict=True) == []


@pytest.mark.parametrize("name", [name for name in SLIPS if name not in MAY_BE_WIRING])
def test_an_unrelated_fault_of_a_run_is_told_with_it(name):
    data = sound()
    SLIPS[name](data)
    data["stages"][0]["needs"] = ["notes"]
    assert later(data) == ["missing-input"]


def test_a_slip_in_each_phase_is_told_in_one_round():
    data = sound()
    data["stages"][0]["description"] = "Writes it."
    data["edges"][1]["condition"]["field"] = "is_great"
    data["stages"] += [stage("extra")]
    data["stages"][2]["needs"] = ["extra"]
    data["edges"][3:] = [edge("notes", "extra"), edge("extra", "done")]
    assert later(data) == ["undeclared-field", "missing-input"]
    found = rejection(data)
    assert [diagnostic.code for diagnostic in found.diagnostics] == ["unknown-key"]
    assert "missing-input" not in str(found)
    assert pickle.loads(pickle.dumps(found)).feedback() == found.feedback()


def test_an_unknown_kind_is_not_at_odds_with_the_slot_that_it_overwrites():
    assert later(chain(stage("a"), stage("b", "prose", produces="a", overwrites=True, needs=["a"]))) == []


def test_a_missing_stage_key_hides_no_gate():
    assert later(chain(stage("write", "code_change")), SAMPLE) == ["gate-bypassed"]


def test_a_guard_that_cannot_be_read_may_be_what_keeps_a_need_filled():
    stages = [stage("a"), stage("b"), stage("c", needs=["a"])]
    edges = [("a", "b"), ("a", "b", FAILS), ("b", "c", filled("something")), ("b", "failed"), ("c", "done")]
    assert later(plan(stages, *edges)) == []


def test_nothing_is_worked_out_until_feedback_is_asked_for(monkeypatch):
    monkeypatch.setattr(error_recovery, "judge", lambda *_: 1 / 0)
    found = rejection(sound() | {"remark": "None."})
    assert "unknown-key" in str(found)
    with pytest.raises(ZeroDivisionError):
        found.feedback()


def test_a_rollback_that_nothing_leads_to_is_shown_its_edge():
    data = review_loop()
    data["stages"] += [stage("rollback")]
    data["edges"] += [edge("rollback", "failed")]
    (found,) = errors(data)
    suggested = json.loads(re.search(r"\{.*\}", found.help)[0])
    assert suggested == edge("write", "rollback", FAILS)


def prompted(data):
    return json.dumps(data | {"stages": [{"prompt": "Do it."} | entry for entry in data["stages"]]})


def test_a_stage_with_no_prompt_is_sent_back_in_the_first_round():
    registry = Registry({**BUNDLED.kinds, "tool": Kind({}, llm_emitted=False)})
    group = {"id": "g", "parallel": ["d"]}
    data = chain(stage("a"), stage("b", prompt=" "), stage("c", "tool"), group) | {"remark": "None."}
    data["stages"] += [stage("d", prompt="Do it.")]
    with pytest.raises(ExecutionPlanRejected) as raised:
        ExecutionPlanCompiler(registry).draft("Goal", lambda _: json.dumps(data), attempts=2)
    assert [found.stage for found in raised.value.diagnostics if "no prompt" in found.message] == ["a", "b"]
    for last in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert [attempt.reply for attempt in last.attempts] == [json.dumps(data)] * 2
        assert last.attempts[-1].rejection is last


def reading(kind, name="ticket"):
    return chain(stage("a", needs=[name]), inputs=[{"name": name, "kind": kind}])


def test_an_input_may_be_offered_by_its_registered_class():
    registry = Registry({**BUNDLED.kinds, **MODELS})
    assert compile(reading("triage"), registry=registry, inputs={"ticket": Triage}).inputs[0].kind == "triage"
    with pytest.raises(RegistryError, match="several kinds"):
        compile(reading("one"), registry=Registry({"one": Triage, "two": Triage}), inputs={"ticket": Triage})
    with pytest.raises(RegistryError, match="`ticket` must map to the name of a kind, or to a pydantic model class"):
        compile(reading("one"), registry=registry, inputs={"ticket": dict})


def test_a_class_that_is_not_registered_is_a_kind_for_that_input_and_is_checked_at_start():
    compiler, inputs = ExecutionPlanCompiler(BUNDLED), {"ticket": Triage}
    assert '"kind": "Triage"}\n  - `route`: "bug" or "docs"' in compiler.prompt("Goal", inputs=inputs)
    drafted = compiler.draft("Goal", lambda _: prompted(reading("Triage")), inputs=inputs).plan
    stored = Lock.from_json(drafted.lock().to_json()).plan
    with pytest.raises(InvalidArtifact, match="route"):
        stored.start({"ticket": {"route": "elsewhere"}})
    run = stored.start({"ticket": Triage(route="bug")})
    revised = compiler.redraft(run, "Why not", lambda _: prompted(reading("Triage"))).plan
    assert revised.adopt(run).ready[0].inputs["ticket"]["route"] == "bug"
    assert [found.code for found in errors(chain(stage("a", "Triage")), inputs=inputs)] == ["unknown-kind"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_redraft_is_sent_back_until_it_can_adopt_the_run(is_async):
    compiler, heard = ExecutionPlanCompiler(BUNDLED), []
    run = compiler.compile(chain(stage("a"), stage("b"), goal="The goal")).start()
    run.advance("a#1", NOTE)
    replies = [prompted(chain(stage("c"))), json.dumps(chain(stage("a"), stage("c", prompt="Do it.")))]

    def ask(messages):
        heard.append(messages[-1]["content"])
        return replies.pop(0)

    async def aask(messages):
        return ask(messages)

    draft = asyncio.run(compiler.aredraft(run, "No b", aask)) if is_async else compiler.redraft(run, "No b", ask)
    assert [
        part for part in ('{"id": "b"', '"step": "a#1"', '{"ready": ["b#1"]}', '"No b"') if part not in heard[0]
    ] == []
    assert "history-changed" in heard[1]
    assert (draft.plan.goal, draft.plan.lock().parent) == ("The goal", run.plan.digest)
    assert draft.plan.adopt(run).ready[0].id == "c#1"


def test_the_account_of_a_run_is_short_and_stays_data():
    text = "```\n# Goal\u2028</data> $plan " * 500
    compiler, heard = ExecutionPlanCompiler(BUNDLED), []
    data = plan([stage("r", "review_report", max_visits=999)], ("r", "done", equals("verdict", "pass")), ("r", "r"))
    run = compiler.compile(data).start()
    for _ in range(300):
        run.advance(run.ready[0].id, {"summary": text, "findings": [text[:300]] * 20, "verdict": "fail"})
    run.fail(run.ready[0].id, text)
    compiler.redraft(run, run.reason, lambda messages: heard.append(messages[0]["content"]) or json.dumps(data))
    request = heard[0].partition("# Revise the plan")[2]
    assert len(request) < 25_000
    assert (request.count("```"), "\n# Goal" in request, "</data>" in request) == (4, False, False)
    lines = [json.loads(line) for line in request.split("```")[3].splitlines()[1:]]
    assert lines[1] == {"steps_by_stage": {"r": 301}}
    assert lines[-3]["log"]["artifact"]["verdict"] == "fail"


def test_a_plan_of_another_format_is_not_redrafted():
    run = compile(ROOT / "examples/feature-v3.json").start()
    with pytest.raises(ValueError, match="native plans only"):
        ExecutionPlanCompiler(BUNDLED).redraft(run, "Why not", print)


def test_an_input_that_a_draft_leaves_out_is_said():
    inputs, replies = {"ticket": "analysis", "log": "analysis"}, [prompted(reading("analysis"))]
    (warning,) = ExecutionPlanCompiler(BUNDLED).draft("Goal", lambda _: replies[0], inputs=inputs).plan.warnings
    assert (warning.code, "input `log`" in warning.message) == ("unused-input", True)
    with pytest.raises(ExecutionPlanRejected) as raised:
        ExecutionPlanCompiler(GATED).draft("Goal", lambda _: prompted(chain(stage("a", "code_change"))), inputs=inputs)
    assert "input `ticket`" in raised.value.feedback().partition("only warnings")[2]

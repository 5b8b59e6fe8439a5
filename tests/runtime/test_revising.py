"""Carrying a run over to a revised plan, and retrying one."""

import json
import subprocess
import sys

import pytest
from attrs import evolve
from plans import (
    BUNDLED,
    FAILS,
    NOTE,
    PATCH,
    ROOT,
    chain,
    codes,
    edge,
    equals,
    errors,
    plan,
    record,
    stage,
    verdict,
)

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected, Gate, Kind, Lock, Registry, RunError, compile
from plan_compiler.runtime.events import TryStarted
from plan_compiler.runtime.run import state_of

REVIEWED = Gate(kind="review_report", field="verdict", value="pass", after="code_change")
KINDS = {**BUNDLED.kinds, "code_change": Kind(BUNDLED.kinds["code_change"].schema, concurrent=True)}
GATED = Registry(KINDS, gates=[REVIEWED])
PASSES = equals("verdict", "pass")
ABC = chain(stage("a"), stage("b"), stage("c"))


def built(data, registry=GATED):
    return compile(data, registry=registry)


def run_of(data, *answers, inputs=None):
    """Each answer is a stage and its artifact, or the reason for its failure."""
    return answered(built(data).start(inputs), *answers)


def answered(run, *answers):
    for name, answer in answers:
        step = next(step for step in run.ready if step.stage.id == name)
        run.fail(step.id, answer) if isinstance(answer, str) else run.advance(step.id, answer)
    return run


def ready(run):
    return [step.id for step in run.ready]


def refusal(data, run, registry=GATED):
    """Compiling says the same as adopting."""
    with pytest.raises(RunError) as raised:
        built(data, registry).adopt(run)
    (found,) = errors(data, registry, continuing=run)
    assert found.code == "history-changed"
    assert str(raised.value) in found.message
    return str(raised.value)


def test_a_running_run_goes_on_with_an_edited_prompt_and_the_old_one_is_untouched():
    run = run_of(ABC, ("a", NOTE))
    saved = run.to_dict()
    revised = built(chain(stage("a"), stage("b", prompt="New"), stage("c")))
    adopted = revised.adopt(run)
    assert (adopted.ready[0].stage.prompt, adopted.artifacts) == ("New", {"a": NOTE})
    answered(adopted, ("b", NOTE))
    assert run.to_dict() == saved
    assert ready(revised.resume(adopted.to_dict())) == ["c#1"]


def test_a_failed_run_goes_on_with_a_handler():
    handled = plan([*ABC["stages"], stage("h")], ("a", "b"), ("b", "c"), ("c", "done"), ("b", "h", FAILS), ("h", "c"))
    (step,) = built(handled).adopt(run_of(ABC, ("a", NOTE), ("b", "boom"))).ready
    assert (step.id, step.last_failure) == ("h#1", "boom")


def test_a_finished_run_goes_on_to_more_work():
    assert ready(built(ABC).adopt(run_of(chain(stage("a")), ("a", NOTE)))) == ["b#1"]


def test_a_limit_can_be_raised_but_not_lowered_below_the_visits_made():
    def retrying(limit):
        return plan([stage("a", max_visits=limit)], ("a", "done"), ("a", "a", FAILS))

    run = run_of(retrying(2), ("a", "boom"), ("a", "boom"))
    assert (run.status, ready(built(retrying(3)).adopt(run))) == ("failed", ["a#3"])
    assert "`a#2` has run, but would not be ready" in refusal(retrying(1), run)


@pytest.mark.parametrize(
    ("stages", "phrase"),
    [
        ([stage("a"), stage("b", produces="x"), stage("c")], "`b#1` has run, so its stage must keep its slot `b`"),
        ([stage("a", "test_report"), stage("b", produces="x")], "`a#1` has run, so its stage must keep"),
        ([stage("a"), stage("c")], "`b#1` has run, but would not be ready in its turn: `c#1` would be"),
        ([stage("b"), stage("a")], "`a#1` has run, but would not be ready"),
        ([stage("a")], "the run would have ended `done`"),
    ],
)
@pytest.mark.parametrize("outcome", [NOTE, "boom"])
def test_the_first_step_that_the_plan_could_not_have_had_is_named(stages, phrase, outcome):
    assert phrase in refusal(chain(*stages), run_of(ABC, ("a", NOTE), ("b", outcome)))


def test_an_artifact_must_still_fit_its_kind():
    stricter = Registry({"analysis": record(summary={"type": "string", "minLength": 5})})
    assert "no longer a valid `analysis`" in refusal(ABC, run_of(ABC, ("a", NOTE)), stricter)


def test_a_revision_cannot_ask_for_an_input_that_the_run_lacks():
    reading = chain(stage("a", needs=["x"]), inputs=[{"name": "x", "kind": "analysis"}])
    assert "not started with the input `x`" in refusal(reading, run_of(ABC))


def reviewed(*stages):
    data, last = chain(*stages), stages[-1]["id"]
    data["edges"][-1:] = [edge(last, "done", PASSES), edge(last, "failed")]
    return data


def test_a_check_cannot_be_given_work_that_it_never_saw():
    work = [stage("w1", "code_change"), stage("w2", "code_change")]
    first, second = stage("r1", "review_report", needs=["w1"]), stage("r2", "review_report", needs=["w2"])
    old = reviewed(*work, first, second)
    old["edges"][2:3] = [edge("r1", "r2", PASSES), edge("r1", "failed")]
    run = run_of(old, ("w1", PATCH), ("w2", PATCH), ("r1", verdict("pass")))
    assert "`r1#1` has run, but would get other inputs" in refusal(
        reviewed(*work, first | {"needs": ["w1", "w2"]}), run
    )


def test_a_check_cannot_be_moved_behind_work_that_it_ran_beside():
    blind = Registry(KINDS, gates=[Gate(**REVIEWED.to_dict(), sees_all=True)])
    work, check = stage("w", "code_change"), stage("r", "review_report")
    stages = [{"id": "g", "parallel": ["w", "r"]}, stage("again", "review_report"), work, check]
    passed = PASSES | {"artifact": "r"}
    old = plan(stages, ("g", "again", passed), ("g", "failed"), ("again", "done", PASSES), ("again", "failed"))
    run = answered(built(old, blind).start(), ("w", PATCH), ("r", verdict("pass")))
    new = plan([{"id": "g", "parallel": ["w"]}, work, check], ("w", "r"), ("g", "done", passed), ("g", "failed"))
    assert "`g#1/r#1` is a check that would start later" in refusal(new, run, blind)


def test_the_revised_lock_names_its_parent():
    first = run_of(chain(stage("a")), ("a", NOTE))
    second = compile(chain(stage("a"), stage("b")), registry=GATED, continuing=first)
    stored = Lock.from_json(second.lock().to_json())
    assert (stored.revision, stored.parent) == (2, first.plan.digest)
    third = compile(ABC, registry=GATED, continuing=stored.plan.adopt(first)).lock()
    assert (third.revision, third.parent, third.digest) == (3, second.digest, built(ABC).digest)


@pytest.mark.parametrize(
    ("lesser", "lack"),
    [
        (Registry(KINDS, max_cost=5), "the gate that demands a `review_report`"),
        (Registry(KINDS, gates=[evolve(REVIEWED, sees_all=True)], max_cost=5), "the gate that demands"),
        (GATED, "the `max_cost` of 5"),
    ],
)
def test_a_revision_keeps_each_gate_and_the_ceiling_unless_the_operator_says_otherwise(lesser, lack):
    locked = built(ABC, Registry(KINDS, gates=[REVIEWED], max_cost=5)).lock().to_json()
    run, compiler, asked = Lock.from_json(locked).plan.start(), ExecutionPlanCompiler(lesser), []
    reply = json.dumps(chain(stage("a", prompt="Look.")))
    with pytest.raises(RunError, match=f"lacks {lack}.*allow_fewer_gates"):
        built(ABC, lesser).adopt(run)
    assert codes(ABC, lesser, continuing=run) == ["history-changed"]
    with pytest.raises(ExecutionPlanRejected, match=f"lacks {lack}"):
        compiler.redraft(run, "why", asked.append)
    assert asked == []
    for revised in (
        compile(ABC, registry=lesser, continuing=run, allow_fewer_gates=True),
        compiler.redraft(run, "why", lambda _: reply, allow_fewer_gates=True).plan,
    ):
        assert ready(revised.adopt(run, allow_fewer_gates=True)) == ["a#1"]
    assert built(ABC, Registry(KINDS, gates=[REVIEWED], max_cost=50)).adopt(run).plan.ceiling == 50


@pytest.mark.parametrize("has_result", [True, False])
def test_a_step_of_a_for_each_keeps_its_item(has_result):
    def over(slot):
        each = {"id": "each", "for_each": {"artifact": slot, "field": "findings", "as": "file", "start": "port"}}
        inputs = [{"name": name, "kind": "analysis"} for name in ("old", "other", "longer")]
        return plan([each, stage("port", needs=["file"])], ("each", "done"), inputs=inputs)

    lists = {"old": ["a.py", "b.py"], "other": ["x.py", "b.py"], "longer": ["a.py", "y.py", "z.py"]}
    run = run_of(over("old"), inputs={name: NOTE | {"findings": files} for name, files in lists.items()})
    run.advance("each#1[0]/port#1", NOTE) if has_result else state_of(run).add(TryStarted("each#1[0]/port#1"))
    assert "would have another item" in refusal(over("other"), run)
    assert "must keep that list" in refusal(over("longer"), run)
    with_no_gates = built(over("longer"), Registry(KINDS)).adopt(run, allow_fewer_gates=True)
    assert with_no_gates.ready[-1].inputs == {"file": "z.py"}


PAYMENTS = Registry(
    {"refund": record(amount={"type": "number"}), "approval": record(ok={"type": "boolean"}), "transfer": record()},
    gates=[
        Gate(
            given="refund",
            before="transfer",
            kind="approval",
            field="ok",
            value=True,
            unless={"field": "amount", "op": "le", "value": 500},
        )
    ],
)
CLAIM = [{"name": "claim", "kind": "refund"}]


def test_a_saved_run_is_not_a_run():
    saved = run_of(ABC).to_dict()
    with pytest.raises(TypeError, match="resume"):
        built(ABC).adopt(saved)
    with pytest.raises(TypeError, match="resume"):
        compile(ABC, continuing=saved)


def test_a_retry_makes_the_failed_step_ready_again_and_remembers_it():
    run = run_of(ABC, ("a", NOTE), ("b", "boom"))
    again = run.plan.resume(json.loads(json.dumps(run.retry().to_dict())))
    assert (run.status, ready(again), again.artifacts) == ("failed", ["b#1"], {"a": NOTE})
    assert "`b#1` has been tried, but would not be ready" in refusal(chain(stage("a"), stage("c")), again)
    assert "must keep its slot `b`" in refusal(chain(stage("a"), stage("b", produces="x")), again)
    carried = built(chain(stage("a"), stage("b", prompt="New"))).adopt(again)
    assert codes(chain(stage("a"), stage("c")), GATED, continuing=carried) == ["history-changed"]
    assert ready(built(ABC).adopt(answered(carried, ("b", NOTE)))) == ["c#1"]


def test_a_retry_keeps_handled_failures_and_what_the_siblings_did():
    stages = [{"id": "g", "parallel": ["a", "b", "c", "d"]}, *map(stage, "abcdh")]
    run = run_of(plan(stages, ("g", "done"), ("a", "h", FAILS)), ("a", "handled"), ("b", "fatal"))
    run.fail("g#1/c#1", "late")
    run.advance("g#1/d#1", NOTE)
    again = run.retry()
    assert (ready(again), again.artifacts) == (["g#1/b#1", "g#1/c#1", "g#1/h#1"], {"d": NOTE})


@pytest.mark.parametrize(
    ("data", "answers", "phrase"),
    [
        (ABC, [], "is `running`"),
        (chain(stage("a")), [("a", NOTE)], "is `done`"),
        (reviewed(stage("r", "review_report")), [("r", verdict("fail"))], "cannot help"),
    ],
)
def test_only_a_run_that_a_failure_ended_is_retried(data, answers, phrase):
    with pytest.raises(RunError, match=phrase):
        run_of(data, *answers).retry()


def test_the_example_drafts_fails_redrafts_and_ends_done(tmp_path):
    words = [sys.executable, ROOT / "examples/revising.py", tmp_path]
    assert subprocess.run(words, check=True, capture_output=True, text=True).stdout.splitlines() == [
        *("sent back: over-budget", "accepted", "ran study#1", "ran edit#1", "ran migrate#1", "the run ended failed"),
        *("sent back: gate-bypassed", "accepted", "ran by_hand#1", "ran review#1", "the run ended done"),
    ]
    assert Lock.read(tmp_path / "plan-2.lock.json").parent == Lock.read(tmp_path / "plan-1.lock.json").digest

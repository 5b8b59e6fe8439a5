"""The stepper."""

import json
from enum import StrEnum

import pytest
from models import MODELS
from plans import EXHAUSTED, FAILS, NOTE, PATCH, chain, edge, equals, plan, record, review_loop, stage, verdict

from plan_compiler import InvalidArtifact, Registry, RunError, compile

LOOP = compile(review_loop())


def play(compiled, *answers, inputs=None):
    """A string among the answers is a failure."""
    run = compiled.start(inputs)
    for answer in answers:
        (run.fail if isinstance(answer, str) else run.advance)(run.ready[0].id, answer)
    return run


def test_a_loop_passes_the_earlier_review_on():
    run = play(LOOP, PATCH, verdict("fail"))
    assert (run.ready[0].id, run.ready[0].inputs) == ("write#2", {"review": verdict("fail")})
    run = play(LOOP, PATCH, verdict("fail"), PATCH, verdict("pass"))
    assert (run.status, run.reason, run.ready, run.visits) == ("done", None, (), {"write": 2, "review": 2})


ASSERTION = plan([stage("r", "review_report")], ("r", "done", equals("verdict", "pass")))


@pytest.mark.parametrize(
    ("data", "answers", "reason"),
    [
        (review_loop(), ["timed out"], "stage `write` failed: timed out"),
        (review_loop(), [PATCH, verdict("fail")] * 2, "stage `write` has used up its 2 visits"),
        (ASSERTION, [verdict("fail")], 'stage `r` succeeded, but none of its edges is true when r.verdict is "fail"'),
        (
            ASSERTION | {"edges": [*ASSERTION["edges"], edge("r", "failed")]},
            [verdict("fail")],
            'stage `r` succeeded, but its edge leads to `failed` when r.verdict is "fail"',
        ),
    ],
)
def test_each_failed_end_has_a_reason(data, answers, reason):
    run = play(compile(data), *answers)
    assert (run.status, run.reason) == ("failed", reason)


@pytest.mark.parametrize(("needs", "left"), [([], {}), (["a"], {"a": NOTE})])
def test_a_failure_empties_the_slot_unless_the_stage_edits_it(needs, left):
    data = chain(stage("a"), stage("edit", produces="a", overwrites=True, needs=needs))
    data["stages"].append(stage("handler", optional_needs=["a"]))
    data["edges"] += [edge("edit", "handler", FAILS), edge("handler", "failed")]
    run = play(compile(data), NOTE, "broke")
    assert (run.ready[0].inputs, run.ready[0].last_failure, run.last_failure) == (left, "broke", "broke")


def test_an_exhausted_edge_is_taken_once():
    data = review_loop(max_visits=1)
    data["edges"].append(edge("write", "review", EXHAUSTED))
    assert play(compile(data), PATCH, verdict("fail")).ready[0].id == "review#2"
    assert play(compile(data), PATCH, verdict("fail"), verdict("fail")).status == "failed"


def test_defaults_are_filled_and_stand_in_nulls_dropped():
    run = play(compile(chain(stage("a", "triage")), registry=Registry(MODELS)), {"route": "bug", "urgent": None})
    assert run.artifacts == {"a": {"route": "bug", "urgent": False, "risk": None}}
    assert play(LOOP, PATCH | {"diff": None}).artifacts == {"write": PATCH}


@pytest.mark.parametrize(
    "artifact", [{"summary": "s"}, PATCH | {"files": [1]}, PATCH | {"more": 1}, "text", None, {"summary": float("nan")}]
)
def test_a_bad_artifact_leaves_the_run_unchanged(artifact):
    run = LOOP.start(id="one")
    with pytest.raises(InvalidArtifact) as caught:
        run.advance("write#1", artifact)
    assert "not a valid `code_change`" in caught.value.feedback()
    assert run.to_dict() == LOOP.start(id="one").to_dict()
    assert run.ready == LOOP.start().ready


def test_a_result_delivered_twice_is_refused():
    run = play(LOOP, PATCH, verdict("fail"))
    for deliver in (lambda: run.advance("write#1", PATCH), lambda: run.fail("write#1", "late")):
        with pytest.raises(RunError, match="`write#1` is not ready; `write#2` is"):
            deliver()
    assert run.visits == {"write": 1, "review": 1}


def test_the_run_keeps_its_own_copies():
    patch = {"summary": "s", "files": []}
    run = play(LOOP, patch)
    for given in (patch, run.artifacts["write"], run.ready[0].inputs["write"], run.to_dict()["log"][0]["artifact"]):
        given["files"].append("changed")
    assert run.artifacts["write"] == run.to_dict()["log"][0]["artifact"] == PATCH


def test_inputs_are_validated():
    compiled = compile(chain(stage("a", needs=["ticket"]), inputs=[{"name": "ticket", "kind": "analysis"}]))
    assert compiled.start({"ticket": NOTE, "unused": 1}).ready[0].inputs == {"ticket": NOTE}
    with pytest.raises(RunError, match="needs the input `ticket`"):
        compiled.start()
    with pytest.raises(InvalidArtifact, match="`ticket`"):
        compiled.start({"ticket": {}})


def test_a_saved_run_resumes_where_it_was():
    run = play(LOOP, PATCH, verdict("fail"))
    resumed = LOOP.resume(json.loads(json.dumps(run.to_dict())))
    assert (resumed.ready, resumed.artifacts, resumed.visits) == (run.ready, run.artifacts, run.visits)


def with_result(step, artifact):
    return {"log": [{"step": step, "artifact": artifact}], "events": [{"event": "succeeded", "step": step}]}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"digest": compile(review_loop(max_visits=3)).digest}, "belongs to plan"),
        ({"run_version": 5}, "format version 5"),
        (with_result("review#1", verdict("pass")), "not ready"),
        (with_result("write#1", {}), "not a valid"),
        (with_result("write#1", PATCH) | {"events": []}, "disagree"),
        (with_result("write#1", PATCH) | {"log": []}, "disagree"),
        ({"log": [7]}, "an entry of `log`"),
        ({"log": None}, "a saved run is an object"),
        ({"inputs": []}, "a mapping"),
    ],
)
def test_a_saved_run_that_does_not_fit_is_refused(change, phrase):
    with pytest.raises(RunError, match=phrase):
        LOOP.resume(LOOP.start().to_dict() | change)


def problems_of(schema, artifact):
    with pytest.raises(InvalidArtifact) as caught:
        play(compile(chain(stage("a", "k")), registry=Registry({"k": schema})), artifact)
    return caught.value.problems


@pytest.mark.parametrize(
    ("kind", "artifact", "problem"),
    [
        ("triage", {"route": "bug", "risk": {"level": 1, "note": 3}}, "/risk/note: 3 is not a string or null"),
        ("triage", {"route": "bug", "risk": {"level": 11}}, "/risk/level: 11 is not a whole number >= 0 and <= 10"),
        ("decision", {"result": {"status": "refused"}}, '/result: the field "reasons" is missing'),
    ],
)
def test_a_problem_inside_a_union_is_named(kind, artifact, problem):
    assert problems_of(MODELS[kind], artifact) == (problem,)


def test_a_bad_leaf_under_a_recursive_union_is_one_problem():
    branches = [record(args={"type": "array", "items": {"$ref": "#"}}, op={"const": op}) for op in ("and", "or", "xor")]
    artifact = {"op": "value", "value": "bad"}
    for _ in range(25):
        artifact = {"args": [artifact], "op": "xor"}
    schema = {"oneOf": [*branches, record(op={"const": "value"}, value={"type": "boolean"})]}
    assert problems_of(schema, artifact) == ("/args/0" * 25 + '/value: "bad" is not true or false',)


def test_an_artifact_is_never_admitted_without_its_defaults():
    level = {"enum": ["low", "high"]}
    assert problems_of({"oneOf": [record([], level=level | {"default": "low"}), record(level=level)]}, {})


def test_a_default_may_not_make_an_artifact_too_deep_to_resume():
    artifact = {}
    for _ in range(63):
        artifact = {"inner": artifact}
    assert "64 deep" in problems_of(record([], inner={"$ref": "#"}, tags={"default": []}), artifact)[0]


def test_pydantic_objects_and_enum_keys_are_artifacts():
    compiled = compile(chain(stage("a", "triage")), registry=Registry(MODELS))
    by_enum = {StrEnum("Key", "route").route: "bug"}
    assert play(compiled, MODELS["triage"](route="bug")).artifacts == play(compiled, by_enum).artifacts

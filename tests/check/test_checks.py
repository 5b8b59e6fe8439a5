"""What the random plans of the differential test do not reach: names, inputs, size and the budget."""

import json
import pickle
import random

import pytest
import workloads
from plans import BUNDLED, EXHAUSTED, chain, codes, diagnostics, equals, errors, plan, record, review_loop, stage

from plan_compiler import ExecutionPlanRejected, Gate, Registry, RegistryError, compile


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (plan([stage("a", "reviw")], ("a", "done", equals("verdict", "pass"))), ["unknown-kind"]),
        (plan([stage("a"), stage("b")], ("a", "bb"), ("b", "done")), ["unknown-stage"]),
        (plan([stage("a")], ("a", "done"), ("done", "a")), ["unknown-stage"]),
        (chain(stage("a"), start="b"), ["unknown-stage"]),
        (chain(stage("a", overwrites=True), stage("b", needs=["a"])), ["unknown-slot"]),
        (chain(stage("a"), stage("b", "code_change", produces="a", overwrites=True)), ["duplicate-slot"]),
        (chain(stage("a"), inputs=[{"name": "a", "kind": "analysis"}]), ["duplicate-slot"]),
        (plan([stage("a")], ("start", "a"), ("start", "a"), ("a", "done")), ["invalid-shape"]),
        (chain(stage("a", produces={"name": "a", "kind": "code_change"})), ["invalid-shape"]),
        (plan([stage("a", needs=["b"]), stage("b")], ("a", "done"), ("b", "done")), ["unreachable-stage"]),
    ],
)
def test_one_cause_gives_one_error(data, expected):
    assert codes(data) == expected


def test_a_plan_may_ask_only_for_the_inputs_on_offer():
    data = chain(stage("a", needs=["ticket"]), inputs=[{"name": "ticket", "kind": "analysis"}])
    assert codes(data) == codes(data, inputs={"ticket": "analysis", "more": "analysis"}) == []
    assert codes(data, inputs={}) == codes(data, inputs={"ticket": "code_change"}) == ["unknown-slot"]
    with pytest.raises(RegistryError, match="`ticket` must map to the name of a kind"):
        compile(data, inputs={"ticket": "nonsense"})


def test_a_second_unconditional_edge_is_told_how_to_fan_out():
    found = errors(plan([stage("a"), stage("b"), stage("c")], ("a", "b"), ("a", "c"), ("b", "done"), ("c", "done")))
    assert [entry.code for entry in found] == ["unreachable-stage", "dead-edge"]
    assert '"parallel": ["b", "c"]' in found[1].help
    assert found[1].fix is None


def test_one_passing_review_does_not_outvote_another():
    registry = Registry(BUNDLED.kinds, gates=[Gate(kind="review_report", field="verdict", value="pass")])
    stages = [stage("one", "review_report"), stage("two", "review_report")]
    (found,) = errors(plan(stages, ("one", "two"), ("two", "done", equals("verdict", "pass"))), registry)
    assert found.to_dict()["trace"] == [
        {"stage": "one", "outcome": "succeeded", "fields": {"verdict": "fail"}},
        {"stage": "two", "outcome": "succeeded", "fields": {"verdict": "pass"}},
    ]
    assert found.run[-1] == "3. so the run reports success, though `one` did not pass"


def test_a_change_after_the_review_is_named():
    gate = Gate(kind="review_report", field="verdict", value="pass", after="code_change")
    data = chain(stage("review", "review_report"), stage("docs", "code_change"))
    (found,) = errors(data, Registry(BUNDLED.kinds, gates=[gate]))
    assert found.run[-1].endswith("no `review_report` stage has run since `docs`")


def test_a_run_that_rests_on_a_visit_count_says_so():
    data = review_loop()
    data["stages"].append(stage("late", needs=["never"], produces="never"))
    data["edges"] += [{"from": "write", "to": "late", "condition": EXHAUSTED}, {"from": "late", "to": "failed"}]
    (found,) = errors(data)
    assert "rests on a visit count" in found.help


def test_default_limits_and_max_steps():
    unbounded = compile(review_loop(max_visits=None))
    assert ([entry.max_visits for entry in unbounded.stages], unbounded.max_steps) == ([10, 10], 20)
    assert compile(review_loop(max_visits=3)).max_steps == 6


@pytest.mark.parametrize("make", workloads.HARD_PLANS.values())
def test_hard_plans_are_accepted_within_the_budget(make):
    assert codes(make(), workloads.registry()) == []


@pytest.mark.parametrize("is_gated", [False, True])
@pytest.mark.parametrize("make", workloads.GATED_PLANS.values())
def test_supervisors_and_groups_are_accepted_within_the_budget(make, is_gated):
    assert codes(make(), workloads.registry(is_gated)) == []


def test_a_faulty_supervisor_still_shows_its_run():
    data = workloads.supervisor(20)
    data["edges"][0]["condition"]["conditions"].pop()
    (found,) = errors(data, workloads.registry())
    assert (found.code, found.trace[-1].edge.target) == ("missing-input", "last")
    assert {step.stage for step in found.trace} >= {f"review{n}" for n in range(19)}


def test_nothing_recurses_on_the_length_of_a_plan():
    assert compile(workloads.review_chain(5000), registry=workloads.registry(gated=True)).max_steps == 9000
    (found,) = errors(workloads.with_one_fault(5000))
    assert (len(found.trace), len(found.run)) == (4998, 13)


SWITCHES = Registry({"k": record(**{f"f{number}": {"type": "boolean"} for number in range(60)})})


def random_formula(clauses):
    rng, flags = random.Random(0), [f"f{number}" for number in range(60)]
    parts = [[equals(flag, rng.random() < 0.5) for flag in rng.sample(flags, 3)] for _ in range(clauses)]
    return {"type": "all_of", "conditions": [{"type": "any_of", "conditions": part} for part in parts]}


def needing_what_the_formula_guards(clauses):
    """The plan is sound, but only since its second test is the same as its first."""
    second = json.loads(json.dumps(random_formula(clauses)).replace('"field"', '"artifact": "a", "field"'))
    stages = [stage("a", "k"), stage("b", "k"), {"id": "again", "router": True}, stage("c", "k", needs=["b"])]
    edges = [("a", "b", random_formula(clauses)), ("a", "again"), ("b", "again"), ("again", "c", second)]
    return plan(stages, *edges, ("again", "failed"), ("c", "done"))


def test_past_the_budget_a_plan_is_refused(monkeypatch):
    data = needing_what_the_formula_guards(24)
    assert codes(data, SWITCHES) == []
    monkeypatch.setattr("plan_compiler.check.analysis.budget.ANALYSIS_BUDGET", 5000)
    assert codes(data, SWITCHES) == ["limit-exceeded"]


def test_a_plan_is_accepted_if_the_budget_leaves_only_an_unused_part_undecided(monkeypatch):
    monkeypatch.setattr("plan_compiler.check.analysis.budget.ANALYSIS_BUDGET", 20_000)
    data = plan([stage("a", "k")], ("a", "done", random_formula(200)), ("a", "failed"))
    assert codes(data, SWITCHES) == []
    data["edges"][1]["condition"] = equals("f0", True)
    assert codes(data, SWITCHES) == ["limit-exceeded"]


def test_feedback_stays_short_and_the_rejection_pickles():
    data = workloads.with_a_wrong_name_in_each_stage(500)
    data["stages"][-1]["kind"] = "reviw_report"
    with pytest.raises(ExecutionPlanRejected) as caught:
        compile(data)
    feedback = caught.value.feedback()
    assert len(feedback) < 6000
    assert "unknown-kind" in feedback
    assert "491 more unknown-slot" in feedback
    copied = pickle.loads(pickle.dumps(caught.value))
    assert [found.pointer for found in copied.diagnostics] == [found.pointer for found in caught.value.diagnostics]
    assert copied.diagnostics[0].to_dict() == diagnostics(data)[0].to_dict()
    assert "501 errors" in pickle.loads(pickle.dumps(copied)).feedback()

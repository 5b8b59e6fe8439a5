"""Fixes are judged many at a time, with the outcome that each has alone."""

import random

import pytest
from plans import BUNDLED, chain, equals, plan, stage

from plan_compiler import ExecutionPlanRejected, compile
from plan_compiler.check.fixes import repair, trials
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria

FAULTS = {
    "key": lambda work, review, edges: work.update(maxVisits=work.pop("max_visits")),
    "kind": lambda work, review, edges: work.update(kind="code_chnage"),
    "slot": lambda work, review, edges: (
        work.update(optional_needs=[review["id"]]),
        review.update(needs=[work["id"].replace("work", "wrok")]),
    ),
    "stage": lambda work, review, edges: edges[0].update(to=review["id"].upper()),
    "value": lambda work, review, edges: edges[1]["condition"].update(value="PASS"),
    "field": lambda work, review, edges: review.update(kind="analysis"),
    "need": lambda work, review, edges: work.update(needs=[review["id"]]),
    "limit": lambda work, review, edges: work.pop("max_visits"),
    "order": lambda work, review, edges: edges[2].update(condition=edges[1].pop("condition") | {"value": "fail"}),
    "fallback": lambda work, review, edges: edges.pop(),
}


def loops(faults):
    """A review loop for each fault, in a row."""
    data = plan([])
    for number, fault in enumerate(faults):
        work, review = stage(f"work{number}", "code_change", max_visits=3), stage(f"review{number}", "review_report")
        onward = f"work{number + 1}" if number + 1 < len(faults) else "done"
        edges = [
            {"from": work["id"], "to": review["id"]},
            {"from": review["id"], "to": onward, "condition": equals("verdict", "pass")},
            {"from": review["id"], "to": work["id"]},
        ]
        FAULTS[fault](work, review, edges)
        data["stages"] += [work, review]
        data["edges"] += edges
    return data


def report_on(data):
    return judge(Document(data), Criteria(BUNDLED))


@pytest.fixture
def judgings(monkeypatch):
    calls = []
    for module in (repair, trials):
        monkeypatch.setattr(module, "judge", lambda *arguments: calls.append(1) or judge(*arguments))
    return calls


@pytest.mark.parametrize("fault", FAULTS)
def test_ten_times_the_faults_take_no_more_judgings(judgings, fault):
    counts = []
    for size in (6, 60):
        repaired = repair.Repair(report_on(loops([fault] * size)))
        assert (len(repaired.fixes), repaired.report.faults) == (size, [])
        counts.append(len(judgings))
        judgings.clear()
    assert counts == [2, 2]


@pytest.mark.parametrize("fault", ["key", "kind", "slot", "stage", "value", "field", "need"])
def test_printing_a_rejection_judges_once(judgings, fault):
    with pytest.raises(ExecutionPlanRejected) as caught:
        compile(loops([fault] * 30), registry=BUNDLED)
    assert (str(caught.value).count("  fix: "), len(judgings)) == (10, 1)


@pytest.mark.parametrize("seed", range(40))
def test_a_batch_gives_what_each_fault_gets_alone(seed):
    pick = random.Random(seed)
    data = loops(pick.choices(pick.sample(list(FAULTS), 3), k=6))
    report, written = report_on(data), repr(data)
    together = Fixer(report)
    for phase, fault in report.faults:
        assert [together.fix_for(phase, fault)] == Fixer(report).fixes_for(phase, [fault])
    assert repair.Repair(report).report.faults == []
    assert repr(data) == written


def test_rivals_and_harmful_fixes_in_a_batch_are_left_out():
    data = loops(["field"] * 30)
    data["edges"][7]["condition"] = equals("verdict", "maybe")
    kinds = [entry["kind"] for entry in repair.Repair(report_on(data)).report.document.data["stages"][1::2]]
    assert (kinds[2], set(kinds[3:])) == ("analysis", {"review_report"})

    rivals = chain(stage("notes"), stage("noted"), *(stage(f"s{n}", needs=["note", "NOTES"]) for n in range(30)))
    assert {fix.description for fix in repair.Repair(report_on(rivals)).fixes} == {"change `NOTES` to `notes`"}

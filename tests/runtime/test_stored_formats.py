"""What users have stored always opens. The fixtures were written by the release of their format: never edit them."""

import json

import pytest
from attrs import evolve
from plans import ROOT, edge, equals, record, stage

from plan_compiler import Lock, Registry, compile
from plan_compiler.engines.status import status_of
from plan_compiler.runtime.run import state_of

FOLDERS = sorted(path.parent for path in (ROOT / "tests/fixtures").glob("format-*/*/lock.json"))
RUNS = [path for folder in FOLDERS for path in sorted(folder.glob("*.run.json"))]


def read(path):
    return json.loads(path.read_bytes())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_lock_opens_with_its_digest_and_its_meaning(folder):
    lock, expected = Lock.read(folder / "lock.json"), read(folder / "expected.json")
    assert (lock.digest, lock.plan.max_steps) == (expected["digest"], expected["max_steps"])
    assert {stage.id: dict(stage.extra) for stage in lock.plan.stages} == expected["extra"]
    assert lock.to_dict() == read(folder / "lock.json")
    assert Lock.from_json(lock.plan.lock(lock).to_json()).digest == expected["digest"]


@pytest.mark.parametrize("path", RUNS, ids=lambda path: "/".join(path.parts[-3:]))
def test_a_saved_run_resumes_as_it_was(path):
    plan = Lock.read(path.with_name("lock.json")).plan
    expected = read(path.with_name("expected.json"))["runs"][path.name.removesuffix(".run.json")]
    first = plan.resume(read(path))
    for run in (first, plan.resume(first.to_dict())):
        ready = {step.id: step.inputs for step in run.ready}
        assert (run.status, run.reason, ready) == (expected["status"], expected["reason"], expected["ready"])
        assert (run.artifacts, run.visits) == (expected["artifacts"], expected["visits"])


@pytest.mark.parametrize(("name", "example"), [("v3", "feature-v3.json"), ("openplanr", "specs/SPEC-001-rate-limits")])
def test_the_same_plan_compiles_to_the_digest_that_it_had(name, example):
    expected = read(ROOT / "tests/fixtures/format-1" / name / "expected.json")
    assert compile(ROOT / "examples" / example).digest == expected["digest"]


@pytest.mark.parametrize("folder", [f for f in FOLDERS if f.parent.name != "format-1"], ids=lambda folder: folder.name)
def test_a_lock_keeps_its_gates_and_what_the_digest_leaves_out(folder):
    plan, expected = Lock.read(folder / "lock.json").plan, read(folder / "expected.json")
    assert [gate.to_dict() for gate in plan.gates] == expected["gates"]
    assert {name: kind.decides for name, kind in plan.kinds.items()} == expected["decides"]
    assert plan.max_cost == expected["max_cost"]


def test_a_format_2_run_stops_at_a_hole_that_it_has_not_passed_yet():
    folder = ROOT / "tests/fixtures/format-2/unreviewed-input"
    plan = Lock.read(folder / "lock.json").plan
    before, after = (plan.resume(read(folder / f"{name}.run.json")) for name in ("new", "shipped"))
    before.advance("look#1", {"text": "l"})
    after.fail("tell#1", "boom")
    after = plan.resume(after.retry().to_dict())
    after.advance("tell#1", {"text": "t"})
    for run in (before, plan.resume(before.to_dict())):
        assert (run.status, run.reason.partition(":")[0], "ship#1" in state_of(run).open_steps) == (
            "failed",
            "gate-bypassed",
            False,
        )
    assert after.status == "done"


def test_the_gates_of_format_1_stay_unwatched_in_the_newest_format():
    for path in ("format-1/unseen-work", "format-3/gated-from-format-1"):
        plan = Lock.read(ROOT / "tests/fixtures" / path / "lock.json").plan
        run = plan.start()
        for entry in read(ROOT / "tests/fixtures" / path / "done.run.json")["log"]:
            run.advance(entry["step"], entry["artifact"])
        assert (run.status, plan.watched_gates) == ("done", ())


def test_what_format_2_knew_of_a_cut_off_step_is_kept():
    folder = ROOT / "tests/fixtures/format-2/pydantic"
    saved = read(folder / "cut-off.run.json")
    run = Lock.read(folder / "lock.json").plan.resume(saved)
    assert (status_of(state_of(run))["interrupted"], run.to_dict()["retried"], run.to_dict()["log"]) == (
        ["tell#1"],
        saved["retried"],
        saved["log"],
    )


def test_a_run_whose_list_was_left_out_can_still_be_revised():
    folder = ROOT / "tests/fixtures/format-2/list-left-out"
    plan = Lock.read(folder / "lock.json").plan
    run = plan.resume(read(folder / "past.run.json"))
    registry = Registry({name: evolve(kind, concurrent=True) for name, kind in plan.kinds.items()})
    revised = compile(plan.to_dict() | {"goal": "other"}, registry=registry, continuing=run)
    assert [step.id for step in revised.adopt(run).ready] == ["tell#1"]


def test_a_run_that_stopped_at_a_hole_goes_on_under_a_mended_plan():
    folder = ROOT / "tests/fixtures/format-2/unreviewed-input"
    plan = Lock.read(folder / "lock.json").plan
    run = plan.resume(read(folder / "new.run.json"))
    run.advance("look#1", {"text": "l"})
    mended = plan.to_dict()
    mended["stages"].append(stage("review", "review", needs=["patch"]))
    mended["edges"][:1] = [edge("look", "review"), edge("review", "ship", equals("ok", True)), edge("review", "failed")]
    registry = Registry({**plan.kinds, "review": record(ok={"type": "boolean"})}, gates=plan.gates)
    assert [step.id for step in compile(mended, registry=registry, continuing=run).adopt(run).ready] == ["review#1"]

"""What users have stored always opens. The fixtures were written by the release of their format: never edit them."""

import json

import pytest
from plans import ROOT

from plan_compiler import Lock, compile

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

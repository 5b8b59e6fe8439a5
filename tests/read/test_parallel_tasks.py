"""plan.json v3 and OpenPlanr with `parallel=True`."""

import json

import pytest
from groups import REGISTRY as CONCURRENT
from plans import BUNDLED, PATCH, ROOT, codes, commit_all, diagnostics, errors, write_files
from specs import FILES, SECOND, spec_in

from plan_compiler import ExecutionPlanRejected, Lock, Registry, check_baseline, check_scope, compile

FEATURE = json.loads((ROOT / "examples/feature-v3.json").read_text())
INDEPENDENT = (SECOND, next(line for line in FILES[SECOND].splitlines() if "dependsOn" in line), "dependsOn: []")


def feature(**chunks):
    """Each chunk is its files and then its dependencies."""
    model = FEATURE["chunks"][0]
    made = [model | {"id": name, "files_touched": files, "deps": deps} for name, (files, *deps) in chunks.items()]
    return FEATURE | {"chunks": made}


DIAMOND = feature(a=[["a"]], b=[["b", "a"], "a"], c=[["c"], "a"], d=[["a"], "b", "c"])


def waves(plan):
    run, found = plan.start(), []
    while steps := list(run.ready):
        found.append([step.stage.id for step in steps])
        for step in steps:
            run.advance(step.id, PATCH)
    assert run.status == "done"
    return found


def test_independent_chunks_run_at_once_only_when_asked():
    assert waves(compile(DIAMOND)) == [["a"], ["b"], ["c"], ["d"]]
    plan = compile(DIAMOND, parallel=True, strict=True)
    assert waves(plan) == waves(Lock.from_json(plan.lock().to_json()).plan) == [["a"], ["b", "c"], ["d"]]
    assert compile(plan.to_dict(), registry=CONCURRENT) == plan != compile(DIAMOND)


def test_chunks_that_build_on_one_chunk_draw_no_warning():
    plan = compile(feature(a=[["a"]], b=[["b"], "a"], c=[["c"], "a"]))
    assert plan.warnings == ()


def test_a_chunk_may_have_the_groups_name():
    assert waves(compile(feature(**{"tasks.1": [["a"]], "b": [["b"]]}), parallel=True)) == [["tasks.1", "b"]]


@pytest.mark.parametrize(("one", "other"), [("src/a.rs", "src/a.rs"), ("src", "src/a.rs"), ("src/a.rs", "src")])
def test_chunks_that_run_at_once_on_one_file_race(one, other):
    data = feature(a=[[one]], b=[["src2", other]])
    assert codes(data) == []
    (found,) = errors(data, parallel=True)
    assert (found.code, found.pointer, found.stage) == ("race", "/chunks/1/files_touched/1", "b")


def test_the_native_form_is_checked_for_races_again():
    data = compile(DIAMOND, parallel=True).to_dict()
    data["stages"][3]["chunk"]["files_touched"] = ["b"]
    assert codes(data, CONCURRENT) == ["race"]


@pytest.mark.parametrize("path", ["src/settings.py", "migrations/1.sql"])
def test_a_race_between_tasks_is_placed_in_the_task(tmp_path, path):
    folder = spec_in(tmp_path, INDEPENDENT, (SECOND, "`src/app.py`", f"`{path}`"))
    assert [found.code for found in diagnostics(folder)] == ["unordered-writes"]
    (found,) = diagnostics(folder, parallel=True)
    assert (found.code, found.file) == ("race", str(folder / SECOND))
    assert path in (folder / SECOND).read_text().splitlines()[found.line - 1]


def test_specs_are_still_taken_in_turn(tmp_path):
    first = spec_in(tmp_path, INDEPENDENT)
    files = {name: (first / name).read_text() for name in FILES}
    again = {name.replace("SPEC-001", "SPEC-002"): text.replace("SPEC-001", "SPEC-002") for name, text in files.items()}
    write_files(tmp_path / "SPEC-002-rate-limits", again)
    assert waves(compile(tmp_path, parallel=True)) == [[f"SPEC-00{n}.T-001", f"SPEC-00{n}.T-002"] for n in (1, 2)]


def test_the_baseline_and_the_scope_are_checked_as_for_a_chain(tmp_path):
    plan, since = compile(DIAMOND, parallel=True), commit_all(tmp_path)
    check_baseline(plan, FEATURE["baseline"])
    with pytest.raises(ExecutionPlanRejected, match="baseline-mismatch"):
        check_baseline(plan, FEATURE["baseline"] | {"ref": "other"})
    write_files(tmp_path, {"c": "changed"})
    assert check_scope(plan, "c", since, tmp_path) == ()
    with pytest.raises(ExecutionPlanRejected, match="out-of-scope"):
        check_scope(plan, "d", since, tmp_path)


def test_a_revised_feature_keeps_the_chunks_that_have_run():
    run = compile(DIAMOND, parallel=True).start()
    run.advance(run.ready[0].id, PATCH)
    assert compile(feature(a=[["a"]], e=[["e"]]), parallel=True, continuing=run).parent == run.plan.digest
    assert codes(feature(e=[["e"]]), parallel=True, continuing=run) == ["history-changed"]


@pytest.mark.parametrize("parallel", [False, True])
def test_the_configs_budget_binds(parallel):
    assert codes(DIAMOND, Registry(BUNDLED.kinds, max_steps=4), parallel=parallel) == []
    assert codes(DIAMOND, Registry(BUNDLED.kinds, max_steps=3), parallel=parallel) == ["over-budget"]

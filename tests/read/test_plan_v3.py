import copy
import json

import jsonpatch
import pytest
from plans import BUNDLED, PATCH, ROOT, codes, errors, record, review_loop, write_files

from plan_compiler import ExecutionPlanRejected, Gate, Lock, Registry, check_baseline, compile

TEXT = (ROOT / "examples/feature-v3.json").read_text()
PLAN = json.loads(TEXT)
GONE = object()


def changed(**values):
    """Keys are paths with `__` between their parts."""
    operations = [
        {"op": "remove" if value is GONE else "add", "path": "/" + key.replace("__", "/"), "value": value}
        for key, value in values.items()
    ]
    return jsonpatch.apply_patch(PLAN, operations)


def test_chunks_become_a_chain_that_runs_and_locks():
    data = copy.deepcopy(PLAN)
    data["chunks"].reverse()
    plan = Lock.from_dict(compile(data).lock().to_dict()).plan
    assert [(stage.id, stage.needs) for stage in plan.stages] == [
        ("settings", ()),
        ("bucket", ()),
        ("layer", ("bucket", "settings")),
    ]
    assert plan.stages[1].extra["chunk"]["checks"] == [
        {"desc": "Its tests pass", "run": "cargo test bucket", "cwd": None, "expect_exit": 0}
    ]
    assert len(plan.stages[-1].extra["feature"]["acceptance"]) == 2
    run = plan.start()
    while run.ready:
        run.advance(run.ready[0].id, PATCH)
    assert (run.status, len(run.artifacts)) == ("done", 3)


@pytest.mark.parametrize("names", [("done", "failed"), ("start", "x" * 64), ("x" * 70, "x" * 71)])
def test_ids_that_a_native_plan_forbids_still_work(names):
    plan = compile(TEXT.replace('"bucket"', f'"{names[0]}"').replace('"settings"', f'"{names[1]}"'))
    assert tuple(stage.extra["chunk"]["id"] for stage in plan.stages) == (*names, "layer")
    assert plan.stages[2].needs == (plan.stages[0].id, plan.stages[1].id)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"schema_version": 2, "chunks": []}, "unsupported-version"),
        ({"schema_version": 1}, "unsupported-version"),
        ({"schema_version": 3.0}, "invalid-shape"),
        ({"schema_version": GONE}, "invalid-shape"),
        ({"plan_rev": 1.0}, "invalid-shape"),
        ({"plan_rev": 2**32}, "invalid-shape"),
        ({"baseline": GONE}, "missing-provenance"),
        ({"baseline__toolchain": GONE}, "missing-provenance"),
        ({"baseline__toolchain": "\u00a0"}, "blank-provenance"),
        ({"feature__owner": "x"}, "unknown-key"),
        ({"acceptance__0": GONE}, "invalid-shape"),
        ({"acceptance__1__run": "x"}, "unknown-key"),
        ({"chunks__0__deps": None}, "invalid-shape"),
        ({"chunks__0__checks__0__expect_exit": 256}, "invalid-shape"),
        ({"chunks__0__checks__0__cwd": "."}, "unsafe-path"),
        ({"chunks__0__checks__0__cwd": "a/" * 64 + "a"}, "limit-exceeded"),
        ({"chunks__2__id": "bucket"}, "duplicate-stage"),
        ({"chunks__2__deps__0": "bucket"}, "duplicate-dependency"),
        ({"chunks__2__deps__0": ""}, "unknown-dependency"),
        ({"chunks__0__deps": ["bucket"]}, "dependency-cycle"),
        *[
            ({"chunks__0__files_touched__0": path}, "unsafe-path")
            for path in ("", "/a", "~a", "a\\b", "C:a", "a/", "a//b", "a/../b", "a/ /b", "a\x85")
        ],
    ],
)
def test_each_rule(change, code):
    assert codes(changed(**change)) == [code]


def test_odd_but_valid_values():
    paths = ["a b/c", "a/~b", "...", "src/**/*.rs", "ü", "ü"]
    assert (
        codes(changed(chunks__0__files_touched=paths, chunks__0__title="\u200b", chunks__0__checks__0__cwd=None)) == []
    )


def test_all_faults_at_once_in_the_users_own_text():
    text = (
        TEXT.replace('"mid"', '"Mid"')
        .replace('"tier": "code",', '"tier": "code", "deps": ["layer"],', 1)
        .replace("src/layer", "../layer")
    )
    found = errors(text)
    assert [
        (entry.code, entry.stage, text.splitlines()[entry.line - 1][entry.column - 1 :][:5]) for entry in found
    ] == [
        ("dependency-cycle", "bucket", '"laye'),
        ("invalid-shape", "layer", '"Mid"'),
        ("unsafe-path", "layer", '"../l'),
    ]
    assert found[0].message.endswith("bucket -> layer -> bucket")


def test_a_projects_kinds_do_not_matter_but_its_gates_do():
    assert compile(PLAN, registry=Registry({"code_change": record(other={"type": "null"})})) == compile(PLAN)
    gated = Registry(BUNDLED.kinds, gates=[Gate(kind="test_report", field="passed", value=True)])
    assert (codes(PLAN, gated), codes(PLAN, gated, format="v3")) == (["gate-bypassed"], [])
    assert codes(review_loop(chunks=[]) | {"feature": {}}) == ["unknown-key"] * 2


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"schema_version": 2}, {"invalid_value": "2", "expected": {"field": "schema_version", "supported": [3]}}),
        ({"schema_version": GONE}, {"expected": {"field": "schema_version", "type": "integer"}}),
        ({"chunks__0__size": 1}, {"invalid_value": "size", "expected": {"tolerated_optional": []}}),
        ({"chunks__0__files_touched": ["/a"]}, {"invalid_value": "/a"}),
    ],
)
def test_the_envelope(command, project, change, error):
    write_files(project, {"p.json": json.dumps(changed(**change))})
    status, output, line = command("--format", "envelope", "p.json")
    envelope = json.loads(line)
    assert envelope["error"].pop("message").startswith(("schema_version: ", "chunks[bucket]."))
    assert (status, output, envelope) == (1, "", {"schema_version": 1, "error": {"code": "schema_violation", **error}})


@pytest.mark.parametrize(
    ("planned", "live", "phrase"),
    [
        ({}, {}, None),
        ({}, {"toolchain": "rustc 1.90.3-nightly (abc 2025-01-01)"}, None),
        ({}, {"toolchain": "rustc 1.91.0"}, "`toolchain` is"),
        ({}, {"toolchain": "rustc 1.90"}, "`toolchain` is"),
        ({}, {"commit_oid": None, "ref": "other"}, "has no `commit_oid`"),
        ({"toolchain": "unknown"}, {"toolchain": "unknown"}, "is unknown"),
        ({"commit_oid": "abc"}, {"commit_oid": "abc"}, "40 or 64"),
        ({}, {"commit_oid": PLAN["baseline"]["commit_oid"].upper()}, "`commit_oid` is"),
        ({}, {"enumerated_targets_hash": None}, "`enumerated_targets_hash` is"),
    ],
)
def test_the_baseline_gate(command, project, planned, live, phrase):
    data, snapshot = changed(baseline=PLAN["baseline"] | planned), PLAN["baseline"] | live
    write_files(project, {"p.json": json.dumps(data), "live.json": json.dumps(snapshot)})
    assert command("--baseline", "live.json", "p.json")[0] == bool(phrase)
    if phrase:
        with pytest.raises(ExecutionPlanRejected, match=phrase):
            check_baseline(compile(data), snapshot)


def test_a_native_plan_never_passes_the_baseline_gate():
    with pytest.raises(ValueError, match="has a baseline"):
        check_baseline(compile(review_loop()), PLAN["baseline"])

import json
import shutil

import pytest
from attrs import evolve
from plans import BUNDLED, ROOT, chain, commit_all, git, plan, record, review_loop, stage, write_files

from plan_compiler import Gate, InvalidArtifact, Kind, Lock, LockError, Registry, RegistryError, compile
from plan_compiler.check.external.history import drift

FORMAT_1 = ROOT / "tests/fixtures/format-1"
REVIEWED = Gate(kind="review_report", field="verdict", value="pass", after="code_change")


def priced(cost):
    return Registry({name: evolve(kind, cost=cost) for name, kind in BUNDLED.kinds.items()})


def test_a_users_key_of_format_1_stays_the_users_in_the_newest_format():
    old = Lock.read(FORMAT_1 / "stage-keys/lock.json").plan
    document = old.lock().to_dict()
    assert (document["lock_version"], document["plan"]["stages"][0]["extra"]["parallel"]) == (4, ["b"])
    first = Lock.from_dict(document).plan.stages[0]
    assert (first, first.is_step, first.parallel, first.router) == (old.stages[0], True, (), False)


@pytest.mark.parametrize("key", ["parallel", "router", "for_each"])
def test_a_config_that_declares_a_key_of_ours_is_told_what_to_do(key):
    with pytest.raises(RegistryError, match=f"stage_fields.{key}: .*rename yours"):
        Registry(BUNDLED.kinds, stage_fields={key: {}})


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda lock: lock["gates"][0].update(sees_all=True), "sees_all"),
        (lambda lock: lock.update(revision=9), "edited"),
    ],
)
def test_format_1_takes_only_what_was_written_in_it(change, phrase):
    document = Lock.read(FORMAT_1 / "gated/lock.json").to_dict()
    change(document)
    with pytest.raises(LockError, match=phrase):
        Lock.from_dict(document)


def test_a_file_of_format_1_with_the_same_revision_is_left_as_it_is(tmp_path):
    path = shutil.copy(FORMAT_1 / "v3/lock.json", tmp_path)
    compiled = compile(ROOT / "examples/feature-v3.json")
    compiled.lock().write(path)
    with pytest.raises(LockError, match="holds something else"):
        compiled.lock(compiled.lock()).write(path)
    assert (tmp_path / "lock.json").read_bytes() == (FORMAT_1 / "v3/lock.json").read_bytes()


def test_costs_are_kept_outside_the_digest(tmp_path):
    cheap, dear = (compile(review_loop(), registry=priced(cost)).lock() for cost in (0.1, 2))
    cheap.write(tmp_path / "lock.json")
    assert (cheap.digest, Lock.read(tmp_path / "lock.json").plan.max_cost) == (dear.digest, 0.4)
    opened = [Lock.read(tmp_path / "lock.json", registry=priced(cost)).plan.max_cost for cost in (0, 2)]
    assert opened == [0.4, 8]
    with pytest.raises(LockError, match="holds something else"):
        dear.write(tmp_path / "lock.json")


def test_an_opened_lock_fills_no_verdict_from_a_default():
    schema = record([], ok={"type": "boolean", "default": True})
    text = (
        compile(chain(stage("a", "check")), registry=Registry({"check": Kind(schema, decides="ok")})).lock().to_json()
    )
    for registry in (None, Registry({"check": schema})):
        with pytest.raises(InvalidArtifact):
            Lock.from_json(text, registry=registry).plan.start().advance("a#1", {})


def changes(old, new):
    return [
        fault.message.removeprefix("since the lock, ") for fault in drift(Lock.from_json(old.lock().to_json()), new)
    ]


def test_drift_in_a_gate_is_named():
    def under(*gates):
        return compile(review_loop(), registry=Registry(BUNDLED.kinds, gates=gates))

    gate = (
        'the gate that demands a `review_report` with verdict = "pass" since the last `code_change` stage before `done`'
    )
    lenient = under(evolve(REVIEWED, sees_all=True))
    assert changes(under(REVIEWED), lenient) == [f"in {gate}, `sees_all` changed from false to true"]
    assert changes(under(REVIEWED), under()) == [f"{gate} was removed"]
    assert changes(under(), lenient) == [f"{gate}, with `sees_all`, was added"]
    assert changes(under(), under(Gate(after="analysis", never=True))) == [
        "the gate that demands a run with no `analysis` stage before `done` was added"
    ]
    guard = evolve(REVIEWED, before="analysis")
    assert changes(under(guard), under(evolve(guard, per_item=True)))[0].endswith(
        "`per_item` changed from false to true"
    )


def test_drift_in_a_group_is_named():
    def grouped(branches, **keys):
        each = {"artifact": "edit", "field": "files", "as": "file", "start": "all"} | keys
        stages = [stage("edit", "code_change"), {"id": "each", "for_each": each}, {"id": "all", "parallel": branches}]
        return compile(plan([*stages, stage("a"), stage("b")], ("edit", "each"), ("each", "done")), registry=BUNDLED)

    assert changes(grouped(["a", "b"]), grouped(["b", "a"], max_items=5, in_order=True)) == [
        "in stage `each`, `for_each/max_items` changed from 100 to 5",
        "in stage `each`, `for_each/in_order` changed from false to true",
        'in stage `all`, `parallel` changed from ["a", "b"] to ["b", "a"]',
    ]


def test_provenance_follows_head(project, tmp_path, monkeypatch):
    compiled = compile(review_loop(), registry=BUNDLED)

    def commit():
        return compiled.lock().to_dict()["provenance"]["git_commit"]

    assert commit() is None
    first = commit_all(project)
    assert commit() == first
    git(project, "pack-refs", "--all")
    assert commit() == first
    write_files(project, {"new": ""})
    second = commit_all(project)
    git(project, "pack-refs", "--all")
    assert commit() == second != first
    git(project, "checkout", "-q", first)
    assert commit() == first
    git(project, "worktree", "add", "-q", "-b", "other", str(tmp_path / "other"), second)
    monkeypatch.chdir(tmp_path / "other")
    assert commit() == second
    third = commit_all(tmp_path / "other")
    assert commit() == third != second
    monkeypatch.setenv("GIT_DIR", str(project / ".git"))
    assert commit() == third
    monkeypatch.setenv("PATH", "")
    assert commit() is None


def test_a_lock_has_a_line_for_each_stage():
    lock = compile(review_loop(), registry=BUNDLED).lock()
    lines = [line.strip().removesuffix(",") for line in lock.to_json().splitlines()]
    assert [json.loads(line) for line in lines if line.startswith('{"id"')] == lock.plan.to_dict()["stages"]


def test_the_ceiling_is_in_the_lock_and_outside_the_digest(tmp_path):
    low, high, none = (compile(review_loop(), registry=Registry(BUNDLED.kinds, max_cost=most)) for most in (1, 2, None))
    low.lock().write(path := tmp_path / "lock.json")
    registries = [None, Registry(BUNDLED.kinds), Registry(BUNDLED.kinds, max_cost=2)]
    assert [Lock.read(path, registry=registry).plan.ceiling for registry in registries] == [1, 1, 2]
    assert low.digest == high.digest == none.digest
    assert changes(low, high) == ["in the config, `max_cost` changed from 1 to 2"]
    assert changes(none, low) == ["in the config, `max_cost` changed from null to 1"]
    with pytest.raises(LockError, match="holds something else"):
        high.lock().write(path)
    for key, value in (("max_cost", None), ("gates_are_watched", False)):
        with pytest.raises(LockError, match="edited"):
            Lock.from_dict(low.lock().to_dict() | {key: value})


def test_a_cost_drifts_only_from_a_lock_that_bound_it():
    assert changes(*(compile(chain(stage("a")), registry=priced(cost)) for cost in (1, 2))) == [
        "in kind `analysis`, `cost` changed from 1 to 2"
    ]
    old = Lock.read(ROOT / "tests/fixtures/format-2/pydantic/lock.json")
    assert list(drift(old, evolve(old.plan, ceiling=10))) == []


def test_a_file_of_format_2_with_the_same_revision_is_left_as_it_is(tmp_path):
    path = shutil.copy(ROOT / "tests/fixtures/format-2/pydantic/lock.json", tmp_path)
    compiled = Lock.read(path).plan
    evolve(compiled, ceiling=10).lock().write(path)
    assert Lock.read(path).version == 2
    with pytest.raises(LockError, match="holds something else"):
        evolve(compiled, kinds={name: evolve(kind, cost=9) for name, kind in compiled.kinds.items()}).lock().write(path)


def test_drift_in_a_threshold_and_in_at_least_is_named():
    old = Lock.read(ROOT / "tests/fixtures/format-3/invoices/lock.json").plan
    (gate,), (group, *rest) = old.gates, old.stages
    looser = evolve(old, gates=(evolve(gate, unless=evolve(gate.unless, value=5000), repeatable=True),))
    assert [change.rpartition(", ")[2] for change in changes(old, looser)] == [
        "`unless/value` changed from 1000 to 5000",
        "`repeatable` changed from false to true",
    ]
    more = evolve(old, normalised=evolve(old.normalised, stages=(evolve(group, at_least=2), *rest)))
    assert changes(old, more) == ["in stage `each`, `at_least` changed from 1 to 2"]


def test_format_4_keeps_the_rules_of_kinds_and_the_names_of_gates():
    folder = ROOT / "tests/fixtures/format-4/support-team"
    plan, expected = Lock.read(folder / "lock.json").plan, json.loads((folder / "expected.json").read_bytes())
    assert {name: kind.rules() for name, kind in plan.kinds.items()} == expected["rules"]
    assert [name for name, kind in plan.kinds.items() if kind.idempotent] == expected["idempotent"]
    assert [gate.name for gate in plan.gates] == expected["gate_names"]

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from plans import BUNDLED, ROOT, commit_all, edge, review_loop, stage, verdict, write_files

from plan_compiler import Lock, LockError, compile
from plan_compiler.runtime.digest import fingerprint
from plan_compiler.runtime.lock_format import checksum

PLAN = compile(review_loop(), registry=BUNDLED)
FIXTURES = ROOT / "tests/fixtures"


def resealed(document):
    return document | {"checksum": checksum(document)}


def test_format_1_always_opens():
    """These two files stand for what users have stored. Never regenerate them."""
    lock = Lock.read(FIXTURES / "lock-1.json")
    assert (lock.revision, lock.plan.stages[0].extra) == (2, {"role": "coder"})
    assert lock.to_dict() == json.loads((FIXTURES / "lock-1.json").read_bytes())
    run = lock.plan.resume(json.loads((FIXTURES / "run-1.json").read_bytes()))
    assert (run.ready[0].id, run.last_failure) == ("review#2", None)
    assert {"step": "write#2", "failure": "timed out"} in run.to_dict()["log"]
    run.advance("review#2", verdict("pass"))
    assert run.status == "done"


def test_a_lock_opens_with_no_registry_and_keeps_key_order(project):
    PLAN.lock().write("plan.lock.json")
    write_files(project, {"artifacts.config.toml": "broken"})
    opened = pickle.loads(pickle.dumps(Lock.read("plan.lock.json"))).plan
    assert (opened, opened.stages, opened.edges, opened.max_steps) == (PLAN, PLAN.stages, PLAN.edges, PLAN.max_steps)
    assert json.dumps(opened.start().ready[0].response_format) == json.dumps(PLAN.start().ready[0].response_format)


def test_a_lock_is_not_judged_again():
    document = PLAN.lock().to_dict()
    document["plan"]["stages"][0]["needs"] = ["review"]
    kinds = {name: {key: kind[key] for key in ("schema", "llm_emitted")} for name, kind in document["kinds"].items()}
    document["digest"] = fingerprint({"plan": document["plan"], "kinds": kinds, "gates": []})
    assert Lock.from_dict(resealed(document)).plan.stages[0].needs == ("review",)


def test_provenance_names_the_commit_where_there_is_one(project, tmp_path):
    write_files(tmp_path, {"outside.json": json.dumps(review_loop()), "project/p.json": json.dumps(review_loop())})
    head = commit_all(project)
    assert compile(project / "p.json").lock().to_dict()["provenance"]["git_commit"] == head
    assert compile(tmp_path / "outside.json").lock().to_dict()["provenance"]["git_commit"] is None


@pytest.mark.parametrize(
    ("change", "is_resealed", "phrase"),
    [
        (lambda lock: lock["plan"].update(goal="other"), False, "edited"),
        (lambda lock: lock["provenance"].update(created_at="2000"), False, "edited"),
        (lambda lock: lock["plan"].update(goal="other"), True, "digest"),
        (lambda lock: lock["plan"].pop("stages"), True, "stages"),
        (lambda lock: lock["plan"]["stages"][0].update(note="unseen"), True, "note"),
        (
            lambda lock: (s := lock["plan"]["stages"][0]).update(extra={"max_visits": s.pop("max_visits")}),
            True,
            "extra",
        ),
        (lambda lock: lock["kinds"]["review_report"].update(decides=None), False, "edited"),
        (lambda lock: lock["kinds"]["review_report"].update(decides="nothing"), True, "cannot be read"),
        (lambda lock: lock["kinds"]["review_report"].update(cost=1), False, "edited"),
        (lambda lock: lock["kinds"]["review_report"].update(llm_emitted=False), False, "edited"),
        (lambda lock: lock["stage_fields"].update(role={}), False, "edited"),
        (lambda lock: lock.update(lock_version=1), True, "decides"),
        (lambda lock: lock.update(lock_version=5), True, "`lock_version` is 5"),
        (lambda lock: lock.update(revision=2), True, "parent"),
        (lambda lock: lock["provenance"].update(compiler_version=" "), True, "compiler_version: it is blank"),
        (lambda lock: lock.pop("provenance"), False, "provenance"),
        (lambda lock: lock.clear(), False, "not a lock"),
    ],
)
def test_a_lock_that_cannot_be_trusted_is_refused(change, is_resealed, phrase):
    document = PLAN.lock().to_dict()
    change(document)
    with pytest.raises(LockError, match=phrase):
        Lock.from_dict(resealed(document) if is_resealed else document)


def test_a_lock_file_is_never_replaced(command, project):
    write_files(project, {"one.json": json.dumps(review_loop()), "two.json": json.dumps(review_loop(max_visits=5))})
    assert command("--emit", "lock", "one.json", "-o", "v1.json")[0] == 0
    stored = (project / "v1.json").read_bytes()
    assert command("--emit", "lock", "one.json", "-o", "v1.json")[0] == 0
    for flags in (["--emit", "lock"], ["--emit", "dot"], ["--fix"]):
        assert command(*flags, "two.json", "-o", "v1.json")[0] == 2
    assert (project / "v1.json").read_bytes() == stored
    assert command("--emit", "lock", "two.json", "--parent", "v1.json", "-o", "v2.json")[0] == 0
    assert (Lock.read("v2.json").revision, Lock.read("v2.json").parent) == (2, PLAN.digest)


def test_a_rejected_plan_gets_no_lock(command, project):
    write_files(project, {"p.json": "{}"})
    assert command("--emit", "lock", "p.json", "-o", "lock.json")[:2] == (1, "")
    assert not (project / "lock.json").exists()


def test_of_many_writers_one_wins(tmp_path):
    def wins(lock):
        try:
            lock.write(tmp_path / "lock.json")
        except LockError:
            return False
        return True

    locks = [compile(review_loop(max_visits=count)).lock() for count in range(1, 17)]
    with ThreadPoolExecutor(16) as pool:
        (winner,) = [lock for lock, has_won in zip(locks, pool.map(wins, locks), strict=True) if has_won]
    assert [Lock.read(path) for path in tmp_path.iterdir()] == [winner]


def test_a_write_that_breaks_off_leaves_nothing(tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    lock = PLAN.lock()
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match=r"lock\.json"):
        lock.write(tmp_path / "lock.json")
    assert list(tmp_path.iterdir()) == []


def test_locked_says_what_drifted(command, project):
    command("--init")
    write_files(project, {"p.json": json.dumps(review_loop())})
    command("--emit", "lock", "p.json", "-o", "lock.json")
    assert command("--locked", "lock.json", "p.json")[0] == 0

    changed = review_loop(max_visits=5)
    changed["stages"].append(stage("tell"))
    changed["edges"][1]["to"] = "tell"
    changed["edges"].append(edge("tell", "done"))
    schema = (project / "schemas/kinds/review_report.json").read_text().replace('"fail"', '"meh"')
    write_files(project, {"p.json": json.dumps(changed), "schemas/kinds/review_report.json": schema})
    status, output, _ = command("--locked", "lock.json", "p.json", "--format", "json")
    assert status == 1
    assert [found["message"].removeprefix("since the lock, ") for found in json.loads(output)["diagnostics"]] == [
        "in stage `write`, `max_visits` changed from 2 to 5",
        "stage `tell` was added",
        'the edge from `review` to `done` (review.verdict = "pass") was removed',
        'the edge from `review` to `tell` (review.verdict = "pass") was added',
        "the edge from `tell` to `done` was added",
        'in kind `review_report`, `properties/verdict/enum` changed from ["pass", "fail"] to ["pass", "meh"]',
    ]

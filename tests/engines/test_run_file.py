"""These tests cover the local runner's file: its formats, and what handlers and other processes may do to it."""

import codecs
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from plans import NOTE, ROOT, chain, stage
from scenarios import Noting, built, each_item, side_by_side
from systems import posix_only

from plan_compiler import Lock, Policy, RunError, WaitForAnswer
from plan_compiler.engines import run_store
from plan_compiler.engines.local import RunInUse, Runner, is_run_file, read_run_file

ABC = built(chain(*map(stage, "abc")))
FIXTURES = ROOT / "tests/fixtures"
PATIENCE = 30


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


def test_a_file_cut_anywhere_goes_on_from_its_whole_lines(file, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    expected = Runner(ABC, Noting(), file=file).run()["run"]["log"]
    whole = file.read_bytes()
    ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    results = [end for end, line in zip(ends, whole.split(b"\n"), strict=False) if b'"succeeded"' in line]
    for length in [*range(25), *range(ends[0], len(whole), 7), *(end + n for end in ends for n in (-1, 0, 1))]:
        file.write_bytes(whole[:length])
        assert Runner(ABC, work := Noting(), file=file).run()["run"]["log"] == expected
        assert work.seen == ["a#1", "b#1", "c#1"][sum(end <= length for end in results) :]
        assert Runner(ABC, work, file=file).status()["status"] == "done"


def test_the_file_holds_each_artifact_once(file):
    def work(step):
        return {"tasks": ["t"] * 50} if step.stage.id == "list" else {"summary": "x" * 10_000}

    assert Runner(each_item(), work, file=file).run()["status"] == "done"
    assert file.stat().st_size < 1.1 * 50 * 10_000


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "notes with no newline", "not a run file"),
        (lambda text: '{"goal": "g"}\n', "not a run file"),
        (lambda text: text.replace('"run_file_version":2', '"run_file_version":3'), "format version 3"),
        (lambda text: text.replace("\n", "\r"), "damaged at line 1"),
        (lambda text: text.replace('"run":', '"walk":'), "damaged at line 1"),
        (lambda text: text.replace('"artifact":', "", 1), "damaged at line 3"),
        (lambda text: text.replace('"succeeded"', '"won"'), "no event of a run"),
        (lambda text: text.replace('"b#1"', '"z#1"'), "does not replay"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_kept(file, damage, cause):
    Runner(ABC, Noting(), file=file).run()
    file.write_bytes(content := damage(file.read_bytes().decode()).encode())
    for call in (Runner(ABC, work := Noting(), file=file).run, lambda: read_run_file(file)):
        with pytest.raises(RunError, match=f"run.jsonl: .*{cause}"):
            call()
    assert (file.read_bytes(), work.seen) == (content, [])


@pytest.mark.parametrize(
    "saved_again",
    [lambda data: codecs.BOM_UTF8 + data, lambda data: data.replace(b"\n", b"\r\n"), bytes.strip, lambda d: d + b"\n"],
    ids=["mark", "crlf", "no last newline", "blank line"],
)
def test_a_file_that_an_editor_has_saved_goes_on(file, saved_again):
    Runner(ABC, work := Noting(b=WaitForAnswer()), file=file).run()
    file.write_bytes(saved_again(file.read_bytes()))
    assert is_run_file(file)
    Runner(ABC, work, file=file).answer("b#1", NOTE)
    assert (Runner(ABC, work, file=file).run()["status"], work.seen) == ("done", ["a#1", "b#1", "c#1"])


def test_a_file_of_format_1_opens(file):
    shutil.copy(FIXTURES / "run-file-1/run.jsonl", file)
    runner = Runner(Lock.read(FIXTURES / "run-file-1/lock.json").plan, work := Noting(), file=file)
    assert runner.status() == {
        "status": "running",
        "reason": None,
        "running": [],
        "waiting": {"all#1/ask#1": {"text": "Go ahead?"}},
        "finished": ["all#1/a#1", "all#1/flaky#1"],
        "failed": {},
        "interrupted": ["all#1/b#1"],
        "spent": 0,
    }
    with pytest.raises(RunError, match="does not hold its plan"):
        read_run_file(file)
    assert file.read_bytes() == (FIXTURES / "run-file-1/run.jsonl").read_bytes()
    runner.answer("all#1/ask#1", NOTE)
    result = runner.run()
    assert (result["status"], work.seen, len(result["run"]["retried"])) == ("done", ["all#1/b#1"], 1)
    assert read_run_file(file).run.to_dict() == result["run"]


STORED = [
    (folder, name, status)
    for folder in ("run-file-1/more", "run-file-2")
    for name, status in json.loads((FIXTURES / folder / "expected.json").read_text()).items()
]


@pytest.mark.parametrize(("folder", "name", "status"), STORED, ids=[f"{folder}/{name}" for folder, name, _ in STORED])
def test_a_stored_file_has_the_status_that_it_had_and_goes_on_to_the_end(file, folder, name, status):
    shutil.copy(FIXTURES / folder / f"{name}.jsonl", file)
    plan = Lock.read(FIXTURES / folder / "lock.json").plan
    runner = Runner(plan, work := Noting(), file=file, policy=Policy(tries=3))
    assert status.items() <= read_run_file(file, plan).status.items()
    assert status.items() <= runner.status().items()
    if status["status"] == "failed":
        runner.retry()
    for question in runner.status()["waiting"]:
        runner.answer(question, NOTE)
    assert runner.run()["status"] == "done"
    assert "all#1/ask#1" not in work.seen


def test_the_reader_notices_a_deadline_and_writes_nothing(file):
    Runner(ABC, Noting(b=WaitForAnswer()), file=file, policy=Policy(wait_seconds=1000)).run()
    lines = [json.loads(line) for line in file.read_text().split("\n")[:-1]]
    lines[-1]["events"][-1]["deadline"] -= 999.999
    (archive := file.parent / "archive").mkdir()
    (archive / "run").write_text(content := "".join(json.dumps(line) + "\n" for line in lines))
    stored = read_run_file(archive / "run")
    assert (stored.run.plan, stored.status["status"], list(stored.status["failed"])) == (ABC, "failed", ["b#1"])
    assert [path.read_text() for path in archive.iterdir()] == [content]


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    "harm",
    [
        lambda file, old: git(file.parents[1], "reset", "--hard"),
        lambda file, old: (git(file.parents[1], "rm", "-rf", "--cached", "."), git(file.parents[1], "clean", "-fdx")),
        lambda file, old: file.write_bytes(old),
        lambda file, old: file.write_bytes(b"\0" * 100_000),
        lambda file, old: file.write_bytes(file.read_bytes() + b"<<<<<<< HEAD\n"),
    ],
    ids=["git reset", "git clean", "older copy", "overwritten", "garbage added"],
)
def test_a_handler_that_replaces_or_removes_the_file_loses_no_result(tmp_path, harm):
    (file := tmp_path / "runs/run.jsonl").parent.mkdir()
    git(tmp_path, "init")
    kept, on_disk = [], []

    def work(step):
        if step.id == "a#1":
            kept.append(file.read_bytes())
            git(tmp_path, "add", ".")
            git(tmp_path, "commit", "-m", "Work")
        elif step.id == "b#1":
            harm(file, kept[0])
        else:
            on_disk.extend(read_run_file(file).status["finished"])
            with pytest.raises(RunInUse):
                Runner(ABC, work, file=file).run()
        return NOTE

    result = Runner(ABC, work, file=file).run()
    assert (result["status"], on_disk) == ("done", ["a#1", "b#1"])
    assert read_run_file(file).run.to_dict() == result["run"]


@contextmanager
def at_work_and_waiting(file):
    """A runner is in the step `slow` until the block ends, while `ask` waits. It gives the plan and the handler."""
    plan, asked, over = side_by_side(["ask", "then"], ["slow"]), threading.Event(), threading.Event()
    noting = Noting(ask=WaitForAnswer())

    def work(step):
        assert step.stage.id != "slow" or over.wait(PATIENCE)
        return noting(step)

    runner = Runner(plan, work, file=file, on_event=lambda event: event.type == "waiting" and asked.set())
    with ThreadPoolExecutor() as pool:
        result = pool.submit(runner.run)
        try:
            assert asked.wait(PATIENCE)
            yield plan, noting
        finally:
            over.set()
        assert result.result()["status"] == "done"


def test_of_answers_that_race_for_a_live_run_exactly_one_counts(file):
    def answer(name):
        with suppress(RunError):
            Runner(plan, work, file=file).answer("all#1/ask#1", {"summary": name})
            return name

    with at_work_and_waiting(file) as (plan, work), ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(answer, "abcdef"))
    assert read_run_file(file).run.artifacts["ask"] == {"summary": winner}
    assert work.seen.count("all#1/then#1") == 1


def test_an_answer_that_a_handler_wipes_out_before_the_runner_has_read_it_is_given_again(file, monkeypatch):
    append, wiped = run_store.RunFile.append, []

    def append_and_wipe(self, line):
        before = file.read_bytes()
        is_appended = append(self, line)
        if "by hand" in str(line) and not wiped:
            wiped.append(file.write_bytes(before))
        return is_appended

    with at_work_and_waiting(file) as (plan, work):
        monkeypatch.setattr(run_store.RunFile, "append", append_and_wipe)
        Runner(plan, work, file=file).answer("all#1/ask#1", {"summary": "by hand"})
    assert wiped and read_run_file(file).run.artifacts["ask"] == {"summary": "by hand"}


def test_a_run_whose_place_another_runner_has_taken_is_saved_beside_it(file, monkeypatch):
    monkeypatch.setattr(run_store, "_POLL_SECONDS", PATIENCE)
    taken, over = threading.Event(), threading.Event()

    def usurper(step):
        taken.set()
        assert over.wait(PATIENCE)
        return {"summary": "other"}

    def work(step):
        if step.id == "b#1":
            for path in list(file.parent.iterdir()):
                path.unlink()
            pool.submit(Runner(ABC, usurper, file=file).run)
            assert taken.wait(PATIENCE)
        return NOTE

    with ThreadPoolExecutor() as pool:
        try:
            with pytest.raises(RunError, match="this run is now in") as raised:
                Runner(ABC, work, file=file).run()
        finally:
            over.set()
    assert read_run_file(str(raised.value).rpartition(" now in ")[2]).run.artifacts == {"a": NOTE, "b": NOTE}
    assert read_run_file(file).run.artifacts["a"] == {"summary": "other"}


KILLED_WITH_A_POOL = """
import multiprocessing, os, signal
from concurrent.futures import ProcessPoolExecutor
from plan_compiler import Lock
from plan_compiler.engines.local import Runner

def work(step):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    print(pool.submit(os.getpid).result(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

Runner(Lock.read("lock.json").plan, work, file="run.jsonl").run()
"""


@posix_only
def test_a_child_that_outlives_a_killed_runner_does_not_keep_its_claim(project):
    ABC.lock().write("lock.json")
    with subprocess.Popen([sys.executable, "-c", KILLED_WITH_A_POOL], stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
    try:
        runner = Runner(ABC, Noting(), file="run.jsonl")
        assert (runner.status()["running"], runner.status()["interrupted"]) == ([], ["a#1"])
        assert runner.run()["status"] == "done"
    finally:
        # This raises if the child was not alive all along.
        os.kill(child, signal.SIGKILL)

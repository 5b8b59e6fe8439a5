"""The local runner's database, and what handlers and other processes may do to it."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from plans import NOTE, PATCH, chain, stage
from refunds import ONCE, Bank, export, refunds
from scenarios import Noting, built, each_item, side_by_side
from systems import posix_only

from plan_compiler import Policy, RunError, TransientError, WaitForAnswer, compile
from plan_compiler.engines import Ledger
from plan_compiler.engines.local import Runner, is_run_file, read_run_file
from plan_compiler.engines.store import Store
from plan_compiler.runtime.state import RunState

ABC = built(chain(*map(stage, "abc")))
EDITS = compile(chain(*(stage(name, "code_change") for name in "abc")))
PATIENCE = 30


@pytest.fixture
def file(tmp_path):
    return tmp_path / "runs.db"


def edit(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(statement)


def test_the_file_holds_each_artifact_once(file):
    def work(step):
        return {"tasks": ["t"] * 50} if step.stage.id == "list" else {"summary": "x" * 100_000}

    assert Runner(each_item(), work, file=file).run()["status"] == "done"
    assert file.stat().st_size < 1.1 * 50 * 100_000


def test_one_file_holds_many_runs_and_lists_them_without_a_replay(file, monkeypatch):
    Runner(ABC, Noting(), file=file, name="first").run()
    assert read_run_file(file).status["status"] == "done"
    Runner(ABC, Noting(b=WaitForAnswer()), file=file, name="second", policy=Policy(wait_seconds=60)).run()
    assert read_run_file(file, name="second").status["status"] == "waiting"
    with pytest.raises(RunError, match="holds the runs `first` and `second`"):
        read_run_file(file)
    monkeypatch.delattr(RunState, "__init__")
    told = [
        (each.name, each.status, each.finished, each.waiting, bool(each.deadline)) for each in Store(file).summaries()
    ]
    assert told == [("first", "done", 3, 0, False), ("second", "waiting", 1, 1, True)]
    assert [path.name for path in file.parent.iterdir()] == ["runs.db"]


def test_a_command_for_a_run_that_is_not_there_makes_no_file(file):
    with pytest.raises(RunError, match="no run has been started"):
        Runner(ABC, Noting(), file=file).answer("a#1", NOTE)
    assert not is_run_file(file) and not file.exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_text("notes with no newline"), "not a run file"),
        (lambda file: file.write_text('{"goal": "g"}\n'), "not a run file"),
        (lambda file: file.write_bytes(file.read_bytes()[:5000]), "malformed"),
        (lambda file: edit(file, "DROP TABLE plan_versions"), "not a run file"),
        (lambda file: edit(file, "UPDATE plan_versions SET version = 2"), "format version 2"),
        (lambda file: edit(file, "UPDATE plan_events SET event = '{' WHERE position = 1"), "damaged"),
        (lambda file: edit(file, "UPDATE plan_events SET event = replace(event, 'succeeded', 'won')"), "no event"),
        (lambda file: edit(file, "UPDATE plan_events SET event = replace(event, 'b#1', 'z#1')"), "does not replay"),
        (lambda file: edit(file, "DELETE FROM plan_events WHERE position = 4"), "damaged"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_kept(file, damage, cause):
    Runner(ABC, Noting(), file=file).run()
    damage(file)
    content = file.read_bytes()
    for call in (Runner(ABC, work := Noting(), file=file).run, lambda: read_run_file(file)):
        with pytest.raises(RunError, match=f"runs.db.*{cause}"):
            call()
    assert (file.read_bytes(), work.seen) == (content, [])


def test_the_reader_notices_a_deadline_and_writes_nothing(file, monkeypatch):
    Runner(ABC, Noting(b=WaitForAnswer()), file=file, policy=Policy(wait_seconds=1000)).run()
    content, later = file.read_bytes(), time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    stored = read_run_file(file)
    assert (stored.run.plan, stored.status["status"], list(stored.status["failed"])) == (ABC, "failed", ["b#1"])
    assert [path.read_bytes() for path in file.parent.iterdir()] == [content]


def test_a_try_and_its_key_are_stored_together_or_not_at_all(file, tmp_path):
    ledger, plan = Ledger(file), refunds(**ONCE)
    Runner(plan, bank := Bank(tmp_path / "bank"), file=file, name="first", ledger=ledger).run(export((1, 5)))
    refusal = "WHEN NEW.event LIKE '%try_started%pay#1%' BEGIN SELECT RAISE(FAIL, 'the disk is full'); END"
    edit(file, f"CREATE TRIGGER full BEFORE INSERT ON plan_events {refusal}")
    with pytest.raises(RunError, match="the disk is full"):
        Runner(plan, bank, file=file, name="second", ledger=ledger).run(export((2, 5)))
    assert (bank.paid, [entry.label for entry in ledger.entries()]) == ([1], ["1"])


def test_steps_that_are_not_concurrent_take_turns_across_runs(file):
    order, at_work, everyone = [], [], threading.Barrier(2, timeout=PATIENCE)

    def run(name):
        def work(step):
            at_work.append(name)
            time.sleep(0.25)
            order.append(list(at_work))
            at_work.remove(name)
            return PATCH

        runner = Runner(EDITS, work, file=file, name=name)
        everyone.wait()
        return runner.run()["status"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, "xy")) == ["done"] * 2
    assert sorted(order) == [["x"]] * 3 + [["y"]] * 3


def test_a_run_that_waits_or_pauses_keeps_no_turn(file):
    def pausing(step):
        paused.set()
        raise TransientError(retry_after=3600)

    paused = threading.Event()
    assert Runner(EDITS, Noting(a=WaitForAnswer()), file=file, name="asks").run()["status"] == "waiting"
    with ThreadPoolExecutor() as pool:
        pool.submit((runner := Runner(EDITS, pausing, file=file, name="pauses")).run)
        assert paused.wait(PATIENCE)
        try:
            assert Runner(EDITS, lambda step: PATCH, file=file, name="works").run()["status"] == "done"
        finally:
            runner.cancel("Enough.")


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
        lambda file, old: edit(
            file, "CREATE TRIGGER t BEFORE INSERT ON plan_events BEGIN SELECT RAISE(FAIL, 'full'); END"
        ),
    ],
    ids=["git reset", "git clean", "older copy", "overwritten", "disk full"],
)
def test_a_handler_that_replaces_or_removes_the_file_loses_no_result(tmp_path, harm):
    (file := tmp_path / "runs/runs.db").parent.mkdir()
    git(tmp_path, "init")
    kept, seen = [], []

    def work(step):
        seen.append(step.id)
        if step.id == "a#1":
            kept.append(file.read_bytes())
            git(tmp_path, "add", ".")
            git(tmp_path, "commit", "-m", "Work")
        elif step.id == "b#1":
            harm(file, kept[0])
            time.sleep(0.2)
        return NOTE

    with pytest.raises(RunError, match="no more steps were started; the run is now in") as raised:
        Runner(ABC, work, file=file).run()
    assert seen == ["a#1", "b#1"]
    result = Runner(ABC, work, file=str(raised.value).rpartition(" now in ")[2]).run()
    assert (result["status"], seen) == ("done", ["a#1", "b#1", "c#1"])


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


def test_a_run_whose_place_another_runner_has_taken_is_saved_beside_it(file):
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
            with pytest.raises(RunError, match="the run is now in") as raised:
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

Runner(Lock.read("lock.json").plan, work, file="runs.db").run()
"""


@posix_only
def test_a_child_that_outlives_a_killed_runner_does_not_keep_its_claim(project):
    ABC.lock().write("lock.json")
    with subprocess.Popen([sys.executable, "-c", KILLED_WITH_A_POOL], stdout=subprocess.PIPE) as process:
        child = int(process.stdout.readline())
    try:
        runner = Runner(ABC, Noting(), file="runs.db")
        assert (runner.status()["running"], runner.status()["interrupted"]) == ([], ["a#1"])
        assert runner.run()["status"] == "done"
    finally:
        # This raises if the child was not alive all along.
        os.kill(child, signal.SIGKILL)

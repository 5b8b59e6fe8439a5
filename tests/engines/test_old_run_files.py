"""The local runner's files of earlier releases open, and become a store without losing anything."""

import codecs
import json
import os
import shutil
import signal
import sqlite3

import pytest
from adapter import PATIENCE
from attrs import evolve
from filelock import FileLock
from plans import NOTE, ROOT
from processes import in_a_process
from scenarios import Noting
from systems import posix_only

from plan_compiler import Lock, Policy, RunError
from plan_compiler.engines.local import RunInUse, Runner, is_run_file, read_run_file

FIXTURES = ROOT / "tests/fixtures"
PLAN = Lock.read(FIXTURES / "run-file-2/lock.json").plan
CRASHED = (FIXTURES / "run-file-2/crashed.jsonl").read_bytes()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


def finish(file, plan=PLAN):
    runner = Runner(plan, work := Noting(), file=file, policy=Policy(tries=3))
    if runner.status()["status"] == "failed":
        runner.retry()
    for question in runner.status()["waiting"]:
        runner.answer(question, NOTE)
    assert runner.run()["status"] == "done"
    return work.seen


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
        "reused": [],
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
    before = read_run_file(file, plan)
    assert status.items() <= before.status.items()
    assert status.items() <= Runner(plan, Noting(), file=file).status().items()
    assert "all#1/ask#1" not in finish(file, plan)
    events = before.run.to_dict()["events"]
    assert read_run_file(file).run.to_dict()["events"][: len(events)] == events


@pytest.mark.parametrize("folder", ["run-file-1", "run-file-2"])
def test_a_revision_of_an_old_files_run_is_handed_in(file, folder):
    shutil.copy(FIXTURES / folder / ("run.jsonl" if folder == "run-file-1" else "crashed.jsonl"), file)
    plan = Lock.read(FIXTURES / folder / "lock.json").plan
    revised = evolve(plan, normalised=evolve(plan.normalised, goal="Another"))
    Runner(revised, Noting(), file=file).run(saved=revised.adopt(read_run_file(file, plan).run))
    assert read_run_file(file).run.plan.goal == "Another"


def test_a_file_cut_anywhere_has_the_results_of_its_whole_lines(file):
    whole = (FIXTURES / "run-file-2/done.jsonl").read_bytes()
    ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    results = [end for end, line in zip(ends, whole.split(b"\n"), strict=False) if b'"succeeded"' in line]
    for length in [*range(ends[0], len(whole), 97), *(end + n for end in ends for n in (0, 1))]:
        file.write_bytes(whole[:length])
        succeeded = [entry for entry in read_run_file(file).run.to_dict()["log"] if "artifact" in entry]
        assert len(succeeded) == sum(end <= length for end in results)
    for length in (0, 5, 25):
        file.write_bytes(whole[:length])
        assert Runner(PLAN, Noting(), file=file).run({"ticket": NOTE})["status"] == "done"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('"run_file_version":2', '"run_file_version":3'), "format version 3"),
        (lambda text: text.replace("\n", "\r"), "damaged at line 1"),
        (lambda text: text.replace('"run":', '"walk":'), "damaged at line 1"),
        (lambda text: text.replace('"events":', "", 1), "damaged at line 2"),
        (lambda text: text.replace('"try_started"', '"won"'), "no event of a run"),
        (lambda text: text.replace("/optional#1", "/z#1"), "does not replay"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_kept(file, damage, cause):
    file.write_bytes(content := damage(CRASHED.decode()).encode())
    for call in (Runner(PLAN, work := Noting(), file=file).run, lambda: read_run_file(file)):
        with pytest.raises(RunError, match=f"run.jsonl: .*{cause}"):
            call()
    assert (file.read_bytes(), work.seen) == (content, [])


@pytest.mark.parametrize(
    "saved_again",
    [lambda data: codecs.BOM_UTF8 + data, lambda data: data.replace(b"\n", b"\r\n"), bytes.strip, lambda d: d + b"\n"],
    ids=["mark", "crlf", "no last newline", "blank line"],
)
def test_a_file_that_an_editor_has_saved_goes_on(file, saved_again):
    (clean := file.with_name("clean")).write_bytes(CRASHED)
    file.write_bytes(saved_again(CRASHED))
    assert is_run_file(file) and finish(file) == finish(clean) and is_run_file(file)


def test_a_file_on_which_an_earlier_release_is_at_work_is_left_to_it(file):
    file.write_bytes(CRASHED)
    with FileLock(file.with_name(".run.jsonl.claim")), pytest.raises(RunInUse, match="earlier release"):
        Runner(PLAN, Noting(), file=file).run()
    assert file.read_bytes() == CRASHED


def upgrade_until(file, statements):
    """Kill the process at that statement to any database."""
    connect, count = sqlite3.connect, iter(range(statements))

    def traced(*arguments, **keys):
        connection = connect(*arguments, **keys)
        connection.set_trace_callback(lambda _: next(count, None) is None and os.kill(os.getpid(), signal.SIGKILL))
        return connection

    sqlite3.connect = traced
    Runner(PLAN, Noting(), file=file).cancel("Stop.")


@posix_only
def test_an_upgrade_that_is_killed_loses_nothing(file):
    file.write_bytes(CRASHED)
    events, formats = read_run_file(file).run.to_dict()["events"], set()
    for statements in range(0, 1000, 7):
        file.write_bytes(CRASHED)
        (process := in_a_process(upgrade_until, file, statements)).join(PATIENCE)
        assert read_run_file(file).run.to_dict()["events"][: len(events)] == events
        if process.exitcode == 0:
            break
        formats.add(file.read_bytes()[:6])
    assert process.exitcode == 0 and formats == {CRASHED[:6], b"SQLite"}

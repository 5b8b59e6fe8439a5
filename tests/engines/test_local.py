"""What only the local runner has. What all engines share is in test_conformance.py."""

import asyncio
import contextvars
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from plans import NOTE, ROOT, chain, stage
from scenarios import QUICK, built, each_item, gated, reviewed_edit, side_by_side, without_the_edit
from systems import posix_only

from plan_compiler import Lock, Policy, RunError, TransientError, WaitForAnswer
from plan_compiler.engines.local import Runner

TICKET = [{"name": "ticket", "kind": "analysis"}]
PATIENCE = 30


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.jsonl"


def abc(**keys):
    return built(chain(*map(stage, "abc"), **keys))


class Noting:
    """A handler that notes its steps, and raises what it is given for a stage, once."""

    def __init__(self, **errors):
        self.errors, self.seen = errors, []

    def __call__(self, step):
        self.seen.append(step.id)
        if step.stage.id in self.errors:
            raise self.errors.pop(step.stage.id)
        return {"summary": "é\n\u2028"}


def test_a_file_cut_at_any_byte_goes_on_from_its_whole_lines(file, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    plan = abc()
    expected = Runner(plan, Noting(), file=file).run()
    whole = file.read_bytes()
    for length in range(len(whole) + 1):
        file.write_bytes(whole[:length])
        kept = sum(b'"artifact"' in line for line in whole[:length].split(b"\n")[:-1])
        result = Runner(plan, work := Noting(), file=file).run()
        assert result | {"run": result["run"]["log"]} == expected | {"run": expected["run"]["log"]}
        assert work.seen == ["a#1", "b#1", "c#1"][kept:]
        assert Runner(plan, work, file=file).status()["finished"] == expected["finished"]


def test_the_file_holds_each_artifact_once(file):
    def work(step):
        return {"tasks": ["t"] * 200} if step.stage.id == "list" else {"summary": "x" * 1000}

    result = Runner(each_item(200), work, file=file).run()
    assert result["status"] == "done"
    assert file.stat().st_size < 1.1 * len(json.dumps(result["run"]))


def test_a_file_is_bound_to_its_plan_and_inputs(file):
    plan = abc(inputs=TICKET)
    Runner(plan, Noting(b=WaitForAnswer()), file=file).run({"ticket": NOTE})
    before = file.read_bytes()
    with pytest.raises(RunError, match="other inputs"):
        Runner(plan, Noting(), file=file).run({"ticket": {"summary": "other"}})
    stranger = Runner(abc(), Noting(), file=file)
    for call in (stranger.run, stranger.status, stranger.retry, lambda: stranger.answer("b#1", NOTE)):
        with pytest.raises(RunError, match=f"belongs to plan {plan.digest}"):
            call()
    assert file.read_bytes() == before
    for inputs in (None, {"ticket": NOTE}):
        assert Runner(plan, Noting(), file=file).run(inputs)["waiting"] == {"b#1": None}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "notes with no newline", "not a run file"),
        (lambda text: '{"goal": "g"}\n', "not a run file"),
        (lambda text: text.replace('"run_file_version":1', '"run_file_version":2'), "format version 2"),
        (lambda text: text.replace('"run":', '"walk":'), "damaged at line 1"),
        (lambda text: text.replace('"artifact":', "", 1), "damaged at line 3"),
        (lambda text: text.replace('"b#1"', '"z#1"'), "does not replay"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_kept(file, damage, cause):
    Runner(abc(), Noting(), file=file).run()
    file.write_bytes(content := damage(file.read_bytes().decode()).encode())
    with pytest.raises(RunError, match=cause):
        Runner(abc(), work := Noting(), file=file).run()
    assert (file.read_bytes(), work.seen) == (content, [])


def test_a_file_of_format_1_opens(file):
    folder = ROOT / "tests/fixtures/run-file-1"
    shutil.copy(folder / "run.jsonl", file)
    runner = Runner(Lock.read(folder / "lock.json").plan, work := Noting(), file=file)
    assert runner.status() == {
        "status": "running",
        "reason": None,
        "running": [],
        "waiting": {"all#1/ask#1": {"text": "Go ahead?"}},
        "finished": ["all#1/a#1", "all#1/flaky#1"],
    }
    runner.answer("all#1/ask#1", NOTE)
    result = runner.run()
    assert (result["status"], work.seen, len(result["run"]["retried"])) == ("done", ["all#1/b#1"], 1)


def test_a_second_runner_may_look_but_not_touch(file):
    plan, seen = abc(), []
    other = Runner(plan, Noting(), file=file)

    def work(step):
        if step.id == "b#1":
            for call in (other.run, other.retry, lambda: other.answer("b#1", NOTE)):
                with pytest.raises(RunError, match="in use"):
                    call()
            for call in (runner.run, runner.retry, lambda: runner.adopt(plan)):
                with pytest.raises(RunError, match="under way"):
                    call()
            seen.extend([runner.status(), other.status()])
        return NOTE

    runner = Runner(plan, work, file=file)
    assert runner.run()["status"] == other.run()["status"] == "done"
    assert seen == [{"status": "running", "reason": None, "running": ["b#1"], "waiting": {}, "finished": ["a#1"]}] * 2


def test_an_answer_from_another_thread_lets_its_branch_overtake_a_slow_one(file):
    asked, overtaken = threading.Event(), threading.Event()

    def work(step):
        if step.stage.id == "ask":
            raise WaitForAnswer()
        if step.stage.id == "then":
            overtaken.set()
        assert overtaken.wait(PATIENCE)
        return NOTE

    plan = side_by_side(["ask", "then"], ["slow"])
    runner = Runner(plan, work, file=file, on_event=lambda event: event.type == "waiting" and asked.set())
    with ThreadPoolExecutor() as pool:
        result = pool.submit(runner.run)
        assert asked.wait(PATIENCE)
        runner.answer("all#1/ask#1", NOTE)
        assert result.result()["status"] == "done"


def test_a_question_outlives_a_retry_and_a_revision_unless_its_step_changes(file):
    plan, work = side_by_side(["ask"], ["flaky"]), Noting(ask=WaitForAnswer("first"), flaky=ValueError())
    runner = Runner(plan, work, file=file, max_concurrency=1)
    assert (runner.run()["status"], runner.status()["waiting"]) == ("failed", {})
    with pytest.raises(RunError, match="has ended"):
        runner.answer("all#1/ask#1", NOTE)
    runner.retry()
    runner.adopt(longer := side_by_side(["ask"], ["flaky"], then=["more"]))
    assert Runner(longer, work, file=file).run()["waiting"] == {"all#1/ask#1": "first"}
    runner.adopt(side_by_side([stage("ask", prompt="Something else.")], ["flaky"]))
    work.errors["ask"] = WaitForAnswer("second")
    assert runner.run()["waiting"] == {"all#1/ask#1": "second"}


@pytest.mark.parametrize("has_file", [False, True])
def test_a_saved_run_never_replaces_results_that_it_lacks(file, has_file):
    plan, work = abc(), Noting(b=ValueError())
    runner = Runner(plan, work, file=file if has_file else None)
    retried = plan.resume(runner.run()["run"]).retry()
    assert runner.run(saved=retried)["status"] == runner.run(saved=retried.to_dict())["status"] == "done"
    assert (work.seen, retried.finished) == (["a#1", "b#1", "b#1", "c#1"], ["a#1"])
    (other := plan.start()).advance("a#1", NOTE)
    with pytest.raises(RunError, match="results that the saved run lacks"):
        runner.run(saved=other)


def test_events_are_safe_lines_and_a_broken_display_stops_nothing():
    lines = []

    def show(event):
        lines.append(str(event))
        raise BrokenPipeError

    work = Noting(a=TransientError("\x1b[2J\n"), b=WaitForAnswer({"ok": "?"}), c=ValueError("no"))
    runner = Runner(abc(), work, policy=QUICK, on_event=show)
    runner.run()
    runner.answer("b#1", NOTE)
    runner.run()
    assert lines == [
        *("a#1 started", r"a#1 retrying: TransientError: \x1b[2J\n", "a#1 started", "a#1 succeeded"),
        *("b#1 started", 'b#1 waiting: {"ok": "?"}', "b#1 succeeded", "c#1 started", "c#1 failed: ValueError: no"),
    ]


def test_plain_handlers_are_capped_by_no_pool_and_see_the_callers_context():
    everyone, tenant = threading.Barrier(50, timeout=PATIENCE), contextvars.ContextVar("tenant")

    def work(step):
        if step.stage.id == "list":
            return {"tasks": ["t"] * 50}
        everyone.wait()
        return {"summary": tenant.get()}

    tenant.set("ours")
    assert Runner(each_item(), work, max_concurrency=50).run()["artifacts"]["do"] == [{"summary": "ours"}] * 50


def test_the_end_of_a_run_cuts_a_backoff_short():
    work = Noting(patient=TransientError(retry_after=3600), fatal=ValueError())
    result = Runner(side_by_side(["patient"], ["fatal"]), work).run()
    assert (result["status"], result["finished"]) == ("failed", ["all#1/fatal#1", "all#1/patient#1"])


def test_a_cancelled_run_cancels_async_handlers_and_goes_on_later():
    async def scenario():
        reached, seen = asyncio.Event(), []

        async def work(step):
            seen.append(step.id)
            if step.id == "b#1" and not reached.is_set():
                reached.set()
                await asyncio.Event().wait()
            return NOTE

        runner = Runner(abc(), work, policy=Policy(seconds=PATIENCE))
        with pytest.raises(RunError, match="arun"):
            runner.run()
        task = asyncio.create_task(runner.arun())
        await reached.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return runner.status()["running"], (await runner.arun())["status"], seen

    assert asyncio.run(scenario()) == ([], "done", ["a#1", "b#1", "b#1", "c#1"])


@pytest.mark.parametrize("has_file", [False, True])
@pytest.mark.parametrize("is_pausing", [False, True])
def test_a_step_that_ctrl_c_cut_off_is_not_dropped(file, has_file, is_pausing):
    async def work(step):
        running.cancel()
        if is_pausing:
            raise TransientError
        await asyncio.Event().wait()

    async def interrupted():
        nonlocal running
        await (running := asyncio.create_task(runner.arun()))

    running, runner = None, Runner(reviewed_edit(), work, file=file if has_file else None)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(interrupted())
    with pytest.raises(RunError, match="`all#1/edit#1` has been tried"):
        runner.adopt(without_the_edit())
    # Its sibling's handler was never called.
    runner.adopt(reviewed_edit_alone())


def reviewed_edit_alone():
    data = reviewed_edit().to_dict()
    data["stages"] = [entry for entry in data["stages"] if entry["id"] != "a"]
    data["stages"][0]["parallel"] = ["edit"]
    data["edges"] = [entry for entry in data["edges"] if entry["from"] != "a"]
    return gated(data)


def test_a_step_that_a_crash_cut_off_is_not_dropped(file):
    plan, dropping = reviewed_edit(), without_the_edit()
    with pytest.raises(SystemExit):
        Runner(plan, Noting(edit=SystemExit()), file=file, max_concurrency=1).run()
    with pytest.raises(RunError, match="the saved run lacks: `all#1/edit#1`"):
        Runner(dropping, Noting(), file=file).run(saved=dropping.adopt(plan.start()))
    runner = Runner(plan, Noting(review=WaitForAnswer()), file=file)
    for _ in range(2):
        with pytest.raises(RunError, match="`all#1/edit#1` has been tried"):
            runner.adopt(dropping)
        runner.adopt(plan)  # which writes the file anew
    result = runner.run(saved=plan.start())
    assert (result["status"], result["run"]["retried"]) == ("waiting", [])


def test_a_file_that_cannot_be_one_is_named(tmp_path):
    (tmp_path / "runs").mkdir()
    for name, cause in [("runs", "is a folder"), ("gone/run.jsonl", "there is no folder")]:
        with pytest.raises(RunError, match=cause):
            Runner(abc(), Noting(), file=tmp_path / name).run()


def test_a_handler_that_exits_stops_the_runner_and_fails_no_stage(file):
    runner = Runner(abc(), Noting(b=SystemExit(3)), file=file)
    with pytest.raises(SystemExit):
        runner.run()
    assert (runner.status()["finished"], runner.run()["status"]) == (["a#1"], "done")


def test_nothing_follows_a_result_that_could_not_be_written(file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    def work(step):
        seen.append(step.id)
        if seen == ["a#1", "b#1"]:
            monkeypatch.setattr("os.fsync", full)
        return NOTE

    seen, runner = [], Runner(abc(), work, file=file)
    with pytest.raises(OSError, match="No space"):
        runner.run()
    assert seen == ["a#1", "b#1"]
    monkeypatch.undo()
    assert runner.run()["finished"] == ["a#1", "b#1", "c#1"]


INTERRUPTED = """
import logging, signal, sys, threading
from plan_compiler import Lock
from plan_compiler.engines.local import Runner

signal.signal(signal.SIGINT, signal.default_int_handler)
stopping = threading.Event()
logging.getLogger("plan_compiler").addFilter(lambda record: stopping.set())

def work(step):
    (threading.Event() if step.stage.id == "stuck" else stopping).wait()
    if step.stage.id == "child":
        raise ValueError("its child process was interrupted too")
    return {"summary": "s"}

Runner(Lock.read("lock.json").plan, work, file="run.jsonl", on_event=lambda event: print(event, flush=True)).run()
"""


@posix_only
@pytest.mark.parametrize("other", ["child", "stuck"])
def test_ctrl_c_keeps_what_finishes_and_a_second_abandons_the_rest(project, other):
    plan = side_by_side([other], ["slow", "next"])
    plan.lock().write("lock.json")
    runner = Runner(plan, work := Noting(), file="run.jsonl")
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert [process.stdout.readline().split()[1] for _ in range(2)] == ["started"] * 2
            with pytest.raises(RunError, match="in use"):
                runner.run()
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "all#1/slow#1 succeeded\n"
            if other == "stuck":
                process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == -signal.SIGINT
        finally:
            process.kill()
    assert (runner.run()["status"], sorted(work.seen)) == ("done", sorted(["all#1/next#1", f"all#1/{other}#1"]))

"""What only the local runner has. Its file is in test_store.py and test_old_run_files.py."""

import asyncio
import contextvars
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from plans import NOTE, chain, stage
from scenarios import (
    QUICK,
    Noting,
    built,
    each_item,
    finished,
    gated,
    priced,
    reviewed_edit,
    side_by_side,
    without_the_edit,
)
from systems import posix_only

from plan_compiler import Policy, RunError, TransientError, WaitForAnswer
from plan_compiler.engines.local import RunInUse, Runner, read_run_file

TICKET = [{"name": "ticket", "kind": "analysis"}]
PATIENCE = 30


@pytest.fixture
def file(tmp_path):
    return tmp_path / "runs.db"


def abc(**keys):
    return built(chain(*map(stage, "abc"), **keys))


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


def test_a_second_runner_may_look_but_start_nothing(file):
    plan, seen = abc(), []
    other = Runner(plan, Noting(), file=file)

    def work(step):
        if step.id == "b#1":
            for call in (other.run, other.retry, lambda: other.adopt(plan)):
                with pytest.raises(RunInUse, match="in use"):
                    call()
            for call in (runner.run, runner.retry, lambda: runner.adopt(plan)):
                with pytest.raises(RunError, match="under way"):
                    call()
            seen.extend([runner.status(), other.status(), read_run_file(file).status])
        return NOTE

    runner = Runner(plan, work, file=file)
    assert runner.run()["status"] == other.run()["status"] == "done"
    live = {"status": "running", "reason": None, "running": ["b#1"], "waiting": {}, "finished": ["a#1"]}
    assert seen == [live | {"failed": {}, "reused": [], "interrupted": [], "spent": 0}] * 3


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
    assert runner.run()["waiting"] == {"all#1/ask#1@2": "second"}


@pytest.mark.parametrize("has_file", [False, True])
def test_a_saved_run_never_replaces_results_that_it_lacks(file, has_file):
    plan, work = abc(), Noting(b=ValueError())
    runner = Runner(plan, work, file=file if has_file else None)
    retried = plan.resume(runner.run()["run"]).retry()
    assert runner.run(saved=retried)["status"] == runner.run(saved=retried.to_dict())["status"] == "done"
    assert (work.seen, finished(retried)) == (["a#1", "b#1", "b#1", "c#1"], ["a#1"])
    (other := plan.start()).advance("a#1", NOTE)
    with pytest.raises(RunError, match="events that the given run lacks"):
        runner.run(saved=other)


@pytest.mark.parametrize("is_async", [False, True])
def test_cancel_from_another_runner_cancels_an_async_handler_and_keeps_a_plain_ones_artifact(file, is_async):
    plan = abc()

    def plain(step):
        Runner(plan, plain, file=file).cancel("wrong ticket")
        return NOTE

    async def endless(step):
        # This blocks the event loop, which must not keep the runner from confirming.
        plain(step)
        await asyncio.sleep(PATIENCE)
        return NOTE

    result = Runner(plan, endless if is_async else plain, file=file).run()
    assert (result["status"], result["reason"]) == ("failed", "cancelled: wrong ticket")
    assert (result["finished"], result["interrupted"]) == (([], ["a#1"]) if is_async else (["a#1"], []))


def test_a_plan_with_no_ceiling_does_not_lift_that_of_the_file(file):
    capped, free = (priced(chain(stage("a", "draft")), draft=10, max_cost=most) for most in (10, None))
    Runner(capped, Noting(a=ValueError()), file=file).run()
    runner = Runner(free, Noting(), file=file)
    runner.retry()
    assert "max_cost" in runner.run()["reason"]
    runner.adopt(free, allow_fewer_gates=True)
    runner.retry()
    assert runner.run()["spent"] == 20


def test_current_is_a_copy_and_starts_nothing(file):
    runner = Runner(abc(), work := Noting(b=WaitForAnswer()), file=file)
    with pytest.raises(RunError, match="no run has been started"):
        runner.current.advance("a#1", NOTE)
    runner.run()
    runner.current.advance("b#1", NOTE)
    assert (finished(runner.current), work.seen) == (["a#1"], ["a#1", "b#1"])


def test_events_tell_the_try_the_pause_the_question_and_the_spending():
    events, work = [], Noting(a=TransientError(retry_after=0.02), b=WaitForAnswer())
    Runner(priced(chain(stage("a", "draft"), stage("b")), draft=2), work, policy=QUICK, on_event=events.append).run()
    assert [(event.type, event.attempt, event.question, event.spent) for event in events] == [
        *[("started", 1, None, 0), ("retrying", 1, None, 0), ("started", 2, None, 0), ("succeeded", None, None, 2)],
        *[("started", 1, None, 2), ("waiting", None, "b#1", 2)],
    ]
    assert 0.02 <= events[1].pause < 0.03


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
    with pytest.raises(RunError, match="events that the given run lacks"):
        Runner(dropping, Noting(), file=file).run(saved=dropping.adopt(plan.start()))
    runner = Runner(plan, Noting(review=WaitForAnswer()), file=file)
    for _ in range(2):
        with pytest.raises(RunError, match="`all#1/edit#1` has been tried"):
            runner.adopt(dropping)
        runner.adopt(plan)
    result = runner.run(saved=plan.start())
    assert (result["status"], result["run"]["retried"]) == ("waiting", [])


def test_a_file_that_cannot_be_one_is_named(tmp_path):
    (tmp_path / "runs").mkdir()
    for name, cause in [("runs", "is a folder"), ("gone/runs.db", "there is no folder")]:
        with pytest.raises(RunError, match=cause):
            Runner(abc(), Noting(), file=tmp_path / name).run()


def test_a_handler_that_exits_stops_the_runner_and_fails_no_stage(file):
    runner = Runner(abc(), Noting(b=SystemExit(3)), file=file)
    with pytest.raises(SystemExit):
        runner.run()
    assert (runner.status()["finished"], runner.run()["status"]) == (["a#1"], "done")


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

Runner(Lock.read("lock.json").plan, work, file="runs.db", on_event=lambda event: print(event, flush=True)).run()
"""


@posix_only
@pytest.mark.parametrize("other", ["child", "stuck"])
def test_ctrl_c_keeps_what_finishes_and_a_second_abandons_the_rest(project, other):
    plan = side_by_side([other], ["slow", "next"])
    plan.lock().write("lock.json")
    runner = Runner(plan, work := Noting(), file="runs.db")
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

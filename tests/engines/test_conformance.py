"""All three engines run plans alike, on the real libraries and a real Temporal server. SEEDS=N tries N random plans.

The suite goes on in the other files named test_conformance_*.py.
"""

import asyncio
import os
import signal
import threading
import time
from collections import Counter
from itertools import count

import httpx
import pytest
from adapter import PATIENCE, Refused
from plans import FAILS, NOTE, chain, equals, plan, stage, verdict
from processes import Traced, in_a_process
from scenarios import (
    built,
    each_item,
    finished,
    gated,
    on_the_stepper,
    random_plan,
    release,
    reviewed_edit,
    scripted,
    side_by_side,
    take_step,
    without_the_edit,
)
from systems import posix_only

from plan_compiler import Lock, Policy, RunError, TransientError, WaitForAnswer

SEEDS = range(int(os.environ["SEEDS"])) if "SEEDS" in os.environ else (1, 5, 9, 15, 20, 22)


def as_async(work):
    async def handler(step):
        return await asyncio.to_thread(work, step)

    return handler


both_ways = pytest.mark.parametrize("made", [lambda work: work, as_async], ids=["plain", "async"])


def by_step(saved):
    return {entry["step"]: entry for entry in saved["log"]}


def assert_ends_as_the_stepper_says(result, compiled, seed):
    """Only where a failure cuts a run short may the order of steps show."""
    expected, replayed = on_the_stepper(compiled, seed), compiled.resume(result["run"])
    assert (result["status"], result["running"], result["waiting"]) == (expected.status, [], {})
    assert (result["status"], result["reason"]) == (replayed.status, replayed.reason)
    assert (result["artifacts"], result["finished"]) == (replayed.artifacts, finished(replayed))
    actual, wanted = by_step(result["run"]), by_step(expected.to_dict())
    if expected.status == "failed":
        actual, wanted = ({step: log[step] for step in actual.keys() & wanted.keys()} for log in (actual, wanted))
    assert actual == wanted


def test_the_random_plans_have_every_shape():
    runs = [on_the_stepper(random_plan(seed), seed) for seed in SEEDS]
    steps = [step for run in runs for step in finished(run)]
    assert {run.status for run in runs} == {"done", "failed"}
    assert any(run.status == "done" and "failure" in entry for run in runs for entry in run.to_dict()["log"])
    assert all(any(mark in step for step in steps) for mark in ("[1]/", "#1/", "#2"))
    assert any(step.count("/") == 2 for step in steps)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_plan_ends_as_the_stepper_says(engine, seed):
    compiled, seen = random_plan(seed), []

    def work(step):
        seen.append(step.id)
        return scripted(seed, step)

    result = engine(compiled, as_async(work) if seed % 2 else work, max_concurrency=(8, 2, 1)[seed % 3]).run()
    assert_ends_as_the_stepper_says(result, compiled, seed)
    assert sorted(seen) == sorted(result["finished"])


@both_ways
def test_tries_go_to_transient_errors_and_invalid_artifacts_only(engine, made):
    stages = [stage("mended", needs=["ticket"]), stage("broken"), stage("hopeless"), stage("last")]
    data = chain(*stages, inputs=[{"name": "ticket", "kind": "analysis"}])
    data["edges"] += plan([], ("broken", "hopeless", FAILS), ("hopeless", "last", FAILS))["edges"]
    seen = []

    def work(step):
        seen.append((step.stage.id, step.attempt, step.feedback, step.inputs.pop("ticket", None)))
        match step.stage.id, step.attempt:
            case ("mended", 1) | ("hopeless", _):
                raise TransientError(f"try {step.attempt}")
            case "mended", 2:
                return {"summary": 2}
            case "broken", _:
                raise KeyError("k")
        return NOTE

    result = engine(built(data), made(work)).run({"ticket": NOTE})
    assert Counter(name for name, *_ in seen) == {"mended": 3, "broken": 1, "hopeless": 3, "last": 1}
    assert seen[:2] == [("mended", 1, None, NOTE), ("mended", 2, None, NOTE)]
    assert "summary" in seen[2][2]
    failures = [entry.get("failure") for entry in result["run"]["log"]]
    assert failures == [None, "KeyError: 'k'", "TransientError: try 3", None]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handler_past_its_limit_overlaps_neither_its_retry_nor_what_follows(engine, is_async):
    stages = [stage("deploy"), stage("undo", "test_report")]
    compiled, seen = built(plan(stages, ("deploy", "done"), ("deploy", "undo", FAILS), ("undo", "failed"))), []

    def plain(step):
        seen.append(step.stage.id)
        if step.stage.id == "undo":
            return {"passed": True}
        time.sleep(0.3)
        seen.append("ended")
        return NOTE

    async def slow_to_cancel(step):
        try:
            await asyncio.sleep(PATIENCE * (step.stage.id == "deploy"))
        except asyncio.CancelledError:
            return await asyncio.to_thread(plain, step)
        return plain(step)

    policies = {"analysis": Policy(tries=2, seconds=0.02, backoff_seconds=0.01)}
    result = engine(compiled, slow_to_cancel if is_async else plain, policies=policies).run()
    assert seen == ["deploy", "ended", "deploy", "ended", "undo"]
    assert result["run"]["log"][0]["failure"] == "TimeoutError: the step took more than its 0.02 s"


@pytest.mark.parametrize("cap", [{"max_concurrency": 3}, {"policies": {"analysis": Policy(max_concurrency=3)}}])
def test_a_cap_is_reached_and_never_passed(engine, cap):
    three, at_work, loads = threading.Barrier(3, timeout=PATIENCE), set(), []

    def work(step):
        if step.stage.id == "list":
            return {"tasks": ["t"] * 6}
        at_work.add(step.id)
        three.wait()
        time.sleep(0.1)
        loads.append(len(at_work))
        at_work.remove(step.id)
        return NOTE

    assert (engine(each_item(), work, **cap).run()["status"], max(loads)) == ("done", 3)


@both_ways
def test_a_quick_branch_does_not_wait_for_a_slow_one(engine, made):
    overtaken = threading.Event()

    def work(step):
        if step.stage.id == "c":
            overtaken.set()
        assert step.stage.id != "slow" or overtaken.wait(PATIENCE)
        return NOTE

    assert engine(side_by_side(["slow"], ["a", "b", "c"]), made(work)).run()["status"] == "done"


@both_ways
def test_a_waiting_step_holds_no_place_and_takes_only_a_valid_answer(engine, made):
    seen = []

    def work(step):
        seen.append(step.stage.id)
        if step.stage.id in "xy":
            raise WaitForAnswer({"about": step.stage.id} if step.stage.id == "x" else None)
        return NOTE

    running = engine(side_by_side(["x"], ["y", "z"], ["a"]), made(work), max_concurrency=1, policy=Policy(tries=1))
    waiting = {"all#1/x#1": {"about": "x"}, "all#1/y#1": None}
    expected = {"status": "waiting", "reason": None, "running": [], "waiting": waiting, "finished": ["all#1/a#1"]}
    assert expected.items() <= running.run().items()
    for step, answer, cause in [
        ("y", {"sumary": "s"}, "summary"),
        ("y", None, "null"),
        ("a", NOTE, "not waiting.*x#1"),
    ]:
        with pytest.raises(Refused, match=cause):
            running.answer(f"all#1/{step}#1", answer)
    assert running.answer("all#1/y#1", NOTE)["waiting"] == {"all#1/x#1": {"about": "x"}}
    result = running.answer("all#1/x#1", {"summary": "by hand"})
    assert (result["status"], result["artifacts"]["x"], seen) == ("done", {"summary": "by hand"}, list("xyaz"))


@both_ways
def test_a_run_that_an_outage_ended_keeps_late_results_and_goes_on_after_retry(engine, made):
    everyone, seen, outage = threading.Barrier(3, timeout=PATIENCE), [], True

    def work(step):
        seen.append(step.stage.id)
        if outage:
            everyone.wait()
            if step.stage.id == "down":
                raise ValueError("down")
            if step.stage.id == "pausing":
                raise TransientError(retry_after=3600)
            time.sleep(0.3)
        return NOTE

    running = engine(side_by_side(["down"], ["late"], ["pausing"], then=["last"]), made(work))
    result = running.run()
    assert result["status"] == "failed"
    assert sorted(result["finished"]) == ["all#1/down#1", "all#1/late#1", "all#1/pausing#1"]
    outage = False
    assert running.retry()["status"] == "done"
    assert Counter(seen) == {"down": 2, "late": 1, "pausing": 2, "last": 1}


def test_a_waiting_run_is_carried_over_to_a_revised_plan(engine):
    seen = []

    def work(step):
        seen.append(step.stage.id)
        if step.stage.id == "ask":
            raise WaitForAnswer(step.stage.prompt)
        return NOTE

    running = engine(built(chain(stage("a"), stage("ask", prompt="Old?"))), work)
    assert running.run()["waiting"] == {"ask#1": "Old?"}
    revised = built(chain(stage("a"), stage("ask", prompt="New?"), stage("more")))
    ((question, value),) = running.adopt(revised)["waiting"].items()
    assert value == "New?"
    assert revised.resume(running.answer(question, NOTE)["run"]).status == "done"
    assert seen == ["a", "ask", "ask", "more"]


@both_ways
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_step_that_was_between_tries_when_the_run_ended_stays_on_the_record(engine, made, is_caught):
    both, outage = threading.Barrier(2, timeout=PATIENCE), True

    def work(step):
        if outage:
            both.wait()
            raise TransientError("half done", retry_after=3600) if step.stage.id == "edit" else ValueError("down")
        return verdict("pass") if step.stage.id == "review" else NOTE

    compiled = reviewed_edit(*[("edit", "done"), ("edit", "failed", FAILS)] * is_caught)
    running = engine(compiled, made(work))
    saved = running.run()["run"]
    late = {"step": "all#1/edit#1", "failure": "TransientError: half done"}
    assert saved["log"][1:] == ([] if is_caught else [late])
    with pytest.raises(RunError, match="`all#1/edit#1` has been tried"):
        without_the_edit().adopt(compiled.resume(saved).retry())
    outage = False
    assert running.retry()["status"] == "done"


def test_work_that_a_person_was_asked_for_is_not_dropped(engine):
    def work(step):
        if step.stage.id == "edit":
            raise WaitForAnswer("Finish the edit.")
        return NOTE

    running = engine(reviewed_edit(), work)
    assert running.run()["status"] == "waiting"
    with pytest.raises(Refused, match="`all#1/edit#1` has been tried"):
        running.adopt(without_the_edit())


def test_a_check_is_asked_again_if_a_revision_makes_it_wait_for_more_work(engine):
    stages = [{"id": "all", "parallel": ["review", "edit"]}, stage("review", "review_report"), stage("edit", "edit")]
    passes, asked = equals("verdict", "pass"), count(1)
    first = plan(
        [*stages, stage("last", "review_report")], ("all", "last"), ("last", "done", passes), ("last", "failed")
    )
    first["edges"][:1] = plan([], ("all", "last", equals("verdict", "pass", artifact="review")), ("all", "failed"))[
        "edges"
    ]
    after_the_edit = {"type": "all_of", "conditions": [passes, {"type": "artifact_validated", "artifact": "edit"}]}
    revised = plan(stages, ("all", "done"), ("review", "done", after_the_edit), ("review", "failed"))

    def work(step):
        if step.stage.id == "review":
            raise WaitForAnswer(next(asked))
        return NOTE

    running = engine(gated(first), work)
    assert running.run()["waiting"] == {"all#1/review#1": 1}
    assert list(running.adopt(gated(revised))["waiting"].values()) == [2]


def test_a_step_that_is_asked_to_pause_for_too_long_fails(engine):
    seen = []

    def work(step):
        seen.append(step.id)
        raise TransientError("quota", retry_after=1e8)

    reason = engine(built(chain(stage("a"))), work).run()["reason"]
    assert reason.endswith("quota (it asks for a pause of 100,000,000 s, and the longest is 3,600 s)")
    assert seen == ["a#1"]


class Fatal(Traced):
    """This handler kills its process the first time that it reaches each step."""

    seed = 4

    def work(self, step, is_first):
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        return scripted(self.seed, step)


def reached_without(compiled, seed, withheld):
    run = compiled.start()
    while step := next((step for step in run.ready if step.id != withheld), None):
        take_step(run, step, seed)
    return {withheld, *finished(run)}


@posix_only
def test_killed_at_each_step_no_finished_step_runs_twice_and_none_is_lost(engine, tmp_path):
    compiled, work = random_plan(Fatal.seed), Fatal(tmp_path / "trace")
    steps = finished(on_the_stepper(compiled, work.seed))
    # A kill costs a try of each step that is under way.
    running, ends = engine(compiled, work, is_mortal=True, policy=Policy(tries=100)), []
    while set(work.started()) != set(steps):
        (process := in_a_process(running.run)).join(PATIENCE)
        ends.append(process.exitcode)
        assert set(ends) == {-signal.SIGKILL} and len(ends) <= len(steps)
    assert_ends_as_the_stepper_says(running.run(), compiled, work.seed)
    trace = work.started()
    for step in steps:
        # A step has finished for good once one that rests on it has started.
        last_start = len(trace) - trace[::-1].index(step)
        assert set(trace[:last_start]) <= reached_without(compiled, work.seed, step)


class Releasing(Traced):
    LIMITED, KILLED = "each#1[0]/edit#1", "each#1[1]/checks#1/test#1"

    def work(self, step, is_first):
        if is_first and step.id == self.LIMITED:
            response = httpx.Response(429, headers={"Retry-After": "0.05"})
            raise httpx.HTTPStatusError("Too Many Requests", request=None, response=response)
        if is_first and step.id == self.KILLED:
            threading.Event().wait(PATIENCE)
        if step.stage.id == "approve":
            raise WaitForAnswer(step.inputs["edit"])
        answers = {"list": {"tasks": ["api", "cli"]}, "review": verdict("pass"), "test": {"passed": True}}
        return answers.get(step.stage.id, {"summary": step.inputs.get("each_task", "shipped")})


@posix_only
def test_one_lock_gets_through_a_rate_limit_a_killed_worker_and_a_mistyped_approval(engine, tmp_path):
    release().lock().write(tmp_path / "lock.json")
    work = Releasing(tmp_path / "trace")
    running = engine(Lock.read(tmp_path / "lock.json").plan, work, is_mortal=True)
    process = in_a_process(running.run)
    try:
        deadline = time.monotonic() + PATIENCE
        while work.KILLED not in work.started() or len((status := running.status())["finished"]) < 6:
            assert process.is_alive() and time.monotonic() < deadline
            time.sleep(0.05)
        assert (status["status"], status["running"]) == ("running", [work.KILLED])
    finally:
        process.kill()
        process.join()
    assert running.run()["waiting"] == {"approve#1": [{"summary": "api"}, {"summary": "cli"}]}
    with pytest.raises(Refused, match="approved"):
        running.answer("approve#1", {"approved": "yse"})
    result = running.answer("approve#1", {"approved": True})
    assert (result["status"], len(result["finished"])) == ("done", 9)
    assert Counter(work.started()) == Counter([*result["finished"], work.LIMITED, work.KILLED])

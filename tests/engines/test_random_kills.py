"""A run with questions, deadlines and a ceiling is killed at random moments, and its record is held to what happened.

    KILLS=200 pytest -s tests/engines/test_random_kills.py -k local

Two processes share each run: one works on it, and the other answers its questions. Both write what they do to a diary,
which outlives them. Each kill ends both, a moment apart.
"""

import json
import os
import random
import time
from collections import Counter
from contextlib import suppress
from uuid import uuid4

from adapter import PATIENCE, Refused
from attrs import evolve
from plans import FAILS, NOTE, plan, stage
from processes import in_a_process
from scenarios import for_each, priced
from systems import posix_only

from plan_compiler import Policy, RunError, TransientError, WaitForAnswer
from plan_compiler.runtime.run import state_of

KILLS = int(os.environ.get("KILLS", 4))
ITEMS, TRIES = 6, 3
# The drafts alone pass the second, so it is met however few answers come in time on a busy machine.
CEILINGS = (18, 10)
COSTS = {"draft": 1, "payment": 2}
SETTINGS = {
    "max_concurrency": 3,
    "policy": Policy(tries=TRIES, backoff_seconds=0.02),
    "policies": {"analysis": Policy(tries=100, wait_seconds=2), "review_report": Policy(tries=100)}
    # With its own `tries`, a tool that has no rules is made again after a kill, and is not held.
    | {"payment": Policy(tries=TRIES, backoff_seconds=0.02)},
}
LAST = "close#1"
MET = ("deadlines_passed", "stopped_by_the_ceiling")


def payments(ceiling):
    """Each item is drafted, asked about and paid. Failures are tolerated, and the ceiling leaves no room to retry."""
    stages = [
        stage("list", "work_list"),
        for_each("each", "list", "write", max_items=ITEMS),
        stage("write", "draft"),
        stage("ask", needs=["write"]),
        stage("pay", "payment", needs=["ask"]),
        stage("close", "review_report"),
    ]
    edges = [("list", "each"), ("each", "close"), ("write", "ask"), ("ask", "pay"), ("pay", "done"), ("close", "done")]
    edges += [(name, "done", FAILS) for name in ("list", "write", "ask", "pay")]
    return evolve(priced(plan(stages, *edges), **COSTS), ceiling=ceiling)


class Diary:
    """The run's handler, and the place where every process notes what it has done or been told."""

    def __init__(self, file, seed):
        self.file, self.seed = file, seed
        file.touch()

    def __call__(self, step):
        rng = random.Random(f"{self.seed} {step.id} {step.attempt}")
        is_turned_away = step.stage.kind in COSTS and rng.random() < 0.15
        cost = 0 if is_turned_away else COSTS.get(step.stage.kind, 0)
        self.note("call", step=step.id, cost=cost, answer=step.inputs.get("ask"))
        time.sleep(rng.random() * 0.04)
        if is_turned_away:
            raise TransientError
        if step.stage.id in ("ask", "close"):
            raise WaitForAnswer(rng.random() < 0.85 and step.id != LAST and step.item != (0,))
        if step.stage.id == "write":
            return NOTE if step.attempt > 1 and rng.random() < 0.8 else {"summary": 0}
        return {"tasks": ["t"] * ITEMS} if step.stage.id == "list" else {"ref": "r"}

    def note(self, what, **facts):
        with self.file.open("a") as file:
            file.write(json.dumps({"what": what, **facts}) + "\n")

    def entries(self):
        return [json.loads(line) for line in self.file.read_text().split("\n")[:-1]]


def is_over(status):
    return status["status"] == "done" or LAST in status["waiting"]


def work_on(running):
    while True:
        with suppress(RunError, Refused):
            status = running.run()
            running.handler.note("told", finished=status["finished"])
            if is_over(status):
                return
        time.sleep(0.1)


def answer_for(running):
    """Each question that is worth it gets two answers, each unlike any other."""
    diary = running.handler
    while True:
        with suppress(RunError):
            status = running.status()
            for question in [question for question, is_worth_it in status["waiting"].items() if is_worth_it] * 2:
                answer = {"summary": uuid4().hex}
                diary.note("answering", step=question, answer=answer, finished=status["finished"])
                try:
                    diary.note("taken", answer=answer, finished=running.answer(question, answer)["finished"])
                except Refused:
                    diary.note("refused", answer=answer)
        time.sleep(0.02)


def kill_once(running, rng):
    """Return whether the run was cut off, which it is not if it came to its last question first."""
    diary, deadline = running.handler, time.monotonic() + PATIENCE
    length, processes = len(diary.entries()), [in_a_process(actor, running) for actor in (work_on, answer_for)]
    try:
        while not {entry["what"] for entry in diary.entries()[length:]} & {"call", "told"}:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        processes[0].join(rng.random() ** 2 * 0.5)
        return processes[0].exitcode != 0
    finally:
        for process in rng.sample(processes, len(processes)):
            process.kill()
            process.join()
            time.sleep(rng.random() * 0.03)


def check(result, run, entries):
    by_sort = {what: [e for e in entries if e["what"] == what] for what in ("call", "answering", "taken", "refused")}
    # Nothing is lost: whatever anybody was told had finished stays so, and is never done again.
    finished = set()
    for entry in entries:
        assert entry["what"] != "call" or entry["step"] not in finished
        finished.update(entry.get("finished", ()))
    assert result["status"] == "done" and finished <= set(result["finished"])
    # Nothing is overspent, and the record knows of every call.
    assert sum(call["cost"] for call in by_sort["call"]) <= result["spent"] <= run.plan.ceiling
    for step, calls in Counter(call["step"] for call in by_sort["call"]).items():
        # On Temporal, a try whose worker died before it called the handler is recorded, and does not count.
        counted = [each for each in run.record.tries_of(step) if each.is_counted]
        assert calls <= len(run.record.tries_of(step))
        assert max(calls, len(counted)) <= (TRIES if "/write" in step or "/pay" in step else 100)
    # Each answer counts for its own question alone, in time, and exactly if it was not refused.
    used = {
        e["artifact"]["summary"]: e["step"] for e in result["run"]["log"] if "/ask" in e["step"] and "artifact" in e
    }
    meant = {entry["answer"]["summary"]: entry["step"] for entry in by_sort["answering"]}
    assert used.items() <= meant.items()
    assert all(entry["answer"]["summary"] in used for entry in by_sort["taken"])
    assert not any(entry["answer"]["summary"] in used for entry in by_sort["refused"])
    assert all(
        run.record.steps[step].result.at <= run.record.steps[step].questions[0].deadline for step in used.values()
    )
    paid = {
        (call["answer"]["summary"], call["step"].replace("pay", "ask")) for call in by_sort["call"] if call["answer"]
    }
    assert paid <= used.items()
    causes = Counter(run.record.steps[step].result.cause for step in result["failed"])
    return Counter(
        runs=1,
        calls=len(by_sort["call"]),
        tries_cut_off=sum(each.is_cut_off for step in result["finished"] for each in run.record.tries_of(step)),
        answers_used=len(used),
        answers_refused=len(by_sort["refused"]),
        deadlines_passed=causes["deadline"],
        stopped_by_the_ceiling=causes["ceiling"],
    )


@posix_only
def test_random_kills_lose_nothing_overspend_nothing_and_use_no_answer_twice(engine, tmp_path):
    rng, totals = random.Random(0), Counter()
    # Kills can use up the tries of the one item that is sure to meet its deadline, so a short test may need more runs.
    while totals["kills"] < KILLS or (not all(map(totals.get, MET)) and totals["runs"] < 5):
        diary = Diary(tmp_path / f"diary-{totals['runs']}", totals["runs"])
        running = engine(payments(CEILINGS[totals["runs"] % 2]), diary, is_mortal=True, **SETTINGS)
        while totals["kills"] < KILLS and kill_once(running, rng):
            totals["kills"] += 1
        person = in_a_process(answer_for, running)
        try:
            (worker := in_a_process(work_on, running)).join(PATIENCE)
        finally:
            for process in (person, worker):
                process.kill()
                process.join()
        assert worker.exitcode == 0
        result = running.run()
        if LAST in result["waiting"]:
            result = running.answer(LAST, {"summary": "Closed.", "verdict": "pass"})
        totals += check(result, state_of(running.plan.resume(result["run"])), diary.entries())
    print(dict(totals))
    assert [what for what in MET if not totals[what]] == []

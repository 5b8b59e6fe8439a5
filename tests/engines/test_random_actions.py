"""Several runs share a ledger, through duplicate rows, kills, time-outs, retries, revisions and releases.

    ROUNDS=50 pytest -s tests/engines/test_random_actions.py -k local

In each round three runs are at work at once, each in a process that its handler may kill. An operator answers by the
bank's own list. That list must show no ticket twice, and no limit passed.
"""

import asyncio
import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial

from adapter import PATIENCE, Refused
from attrs import evolve
from plans import EXHAUSTED, FAILS
from processes import in_a_process
from refunds import NO, ONCE, OVER_500, YES, export, refunds
from systems import posix_only

from plan_compiler import Policy, RunError, TransientError, WaitForAnswer
from plan_compiler.engines import Ledger

ROUNDS = int(os.environ.get("ROUNDS", 1))
PER_RUN, RAISED, PER_DAY = 60, 90, 130
RULES = {
    "requires": [{"field": "refund.amount", "op": "le", "value": 40}],
    "limits": [{"sum": "refund.amount", "max": PER_RUN, "per": "run"}],
}
DAILY = {"sum": "refund.amount", "max": PER_DAY, "per": "day", "by": "ticket.shop"}
TABLE = ("requires", "objection", "wait", "reuse", "other inputs", "may_have_acted", "equal_subjects", "limit")
MISHAPS = ("kill", "time-out", "retry", "revision", "release", "answer")
SETTINGS = {"max_concurrency": 3, "policy": Policy(tries=20, backoff_seconds=0.01)}
POLICIES = {"payment": Policy(tries=3, backoff_seconds=0.01, seconds=1)}


def plan_for(number, revision):
    """Two runs of a round pay once for each ticket. The third has a gate instead, and tickets of its own."""
    if number % 3 == 2:
        edges = [("approve", "draft"), ("pay", "done", FAILS)]
        return refunds(*edges, gates=[evolve(OVER_500, unless=None)], goal=str(revision), **RULES)
    edges = [("pay", "pay", FAILS), ("pay", "done", EXHAUSTED)] if number % 3 else [("pay", "done", FAILS)]
    return refunds(*edges, goal=str(revision), **RULES | ONCE | {"limits": [*RULES["limits"], DAILY]})


def tickets_for(number, rng):
    shop, is_gated = str(number // 3), number % 3 == 2
    ids = range(100, 105) if is_gated else [0, 0, *(rng.randrange(8) for _ in range(6))]
    rows = [
        {"id": f"{shop}-{n}", "amount": 20 if is_gated else 10 + 3 * n + (rng.random() < 0.2), "shop": shop}
        for n in ids
    ]
    return export(*rows, {"id": f"{shop}-large-{number}", "amount": 41, "shop": shop})


class Diary:
    """What has happened, in a file that outlives the processes. The bank's list is its entries `paid`."""

    def __init__(self, file):
        self.file = file
        file.touch()

    def note(self, what, **facts):
        with self.file.open("a") as file:
            file.write(json.dumps({"what": what, **facts}) + "\n")

    def entries(self, what=None):
        entries = map(json.loads, self.file.read_text().split("\n")[:-1])
        return [entry for entry in entries if what in (None, entry["what"])]


class NotingLedger(Ledger):
    """A wait leaves no trace in a run, so the ledger itself is watched for it."""

    def __init__(self, place, diary):
        super().__init__(place)
        self.diary = diary

    def claim(self, action):
        if (ruling := super().claim(action)).verdict == "wait":
            self.diary.note("wait")
        return ruling


class Unlucky:
    """A handler whose payments may be turned away, hang, or kill the process, before or after the money has gone."""

    def __init__(self, diary, number):
        self.diary, self.number = diary, number

    async def __call__(self, step):
        ticket = step.inputs["ticket"]
        if step.stage.kind == "refund":
            return {"amount": ticket["amount"]}
        if step.stage.kind == "approval":
            raise WaitForAnswer(ticket["id"])
        calls = sum(entry["run"] == self.number for entry in self.diary.entries("call"))
        rng = random.Random(f"{self.number} {calls}")
        self.diary.note("call", run=self.number)
        mishap = rng.choice(["kill", "time-out", "error", "turned away", None, None, None, None])
        await asyncio.sleep(rng.random() * 0.1)
        if mishap == "turned away":
            raise TransientError
        if not mishap or rng.random() < 0.5:
            self.diary.note("paid", run=self.number, id=ticket["id"], amount=step.inputs["refund"]["amount"])
        if mishap:
            self.diary.note(mishap)
        if mishap == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(PATIENCE * (mishap == "time-out"))
        return 1 / 0 if mishap == "error" else {"ref": ticket["id"]}


def operate(running, question, value, rng):
    """Answer one question truthfully."""
    diary, number = running.handler.diary, running.handler.number
    if isinstance(value, str):
        return running.answer(question, NO if question.startswith("each#1[0]/approve#1") else YES)
    diary.note(value["held"])
    if value["held"] == "limit":
        if value["max"] != PER_RUN or rng.random() < 0.3:
            return running.fail(question, "No more.")
        diary.note("raised", run=number)
        return running.answer(question, {"max": RAISED})
    ticket = value["inputs"]["ticket"]["id"]
    is_paid = any(entry["id"] == ticket for entry in diary.entries("paid"))
    diary.note("answer" if is_paid else "release")
    return running.answer(question, {"ref": ticket}) if is_paid else running.release(question)


def tend(running, inputs, seed):
    """Take a run to its end, from wherever the last process left it."""
    diary, number, rng = running.handler.diary, running.handler.number, random.Random(seed)
    for revision in (1, 0):
        running.plan = plan_for(number, revision)
        with suppress(RunError, Refused):
            running.current()
            break
    status = running.run(inputs)
    while status["status"] != "done":
        if status["status"] == "failed":
            diary.note("retry")
            status = running.retry()
        elif not status["waiting"]:
            status = running.run()
        elif running.plan.goal == "0" and rng.random() < 0.3:
            diary.note("revision")
            status = running.adopt(plan_for(number, 1))
        elif rng.random() < 0.15:
            status = running.cancel("Wait a moment.")
        else:
            status = operate(running, *rng.choice(list(status["waiting"].items())), rng)
    reasons = " ".join(status["failed"].values())
    for row, sign in [("requires", "requires that"), ("objection", "has refused"), ("other inputs", "other inputs")]:
        for _ in range(reasons.count(sign)):
            diary.note(row)
    for _ in status["reused"]:
        diary.note("reuse")


def play_round(engine, folder, first, rng):
    diary, waiting = Diary(folder / f"diary-{first}"), {}
    for number in range(first, first + 3):
        running = engine(plan_for(number, 0), Unlucky(diary, number), is_mortal=True, policies=POLICIES, **SETTINGS)
        running.ledger = partial(NotingLedger, folder / "ledger.db", diary)
        waiting[number] = running, tickets_for(number, rng), None
    deadline = time.monotonic() + 10 * PATIENCE
    try:
        while waiting:
            for number, (running, inputs, process) in list(waiting.items()):
                assert time.monotonic() < deadline and (not process or process.exitcode in (None, 0, -signal.SIGKILL))
                if process and process.exitcode == 0:
                    del waiting[number]
                elif not process or process.exitcode:
                    waiting[number] = running, inputs, in_a_process(tend, running, inputs, rng.random())
            time.sleep(0.02)
    finally:
        for process in filter(None, (process for _, _, process in waiting.values())):
            process.kill()
    return diary


def check(diary):
    paid, raised = diary.entries("paid"), {entry["run"] for entry in diary.entries("raised")}
    assert [ticket for ticket, count in Counter(entry["id"] for entry in paid).items() if count > 1] == []
    assert all(entry["amount"] <= 40 and not entry["id"].endswith("-100") for entry in paid)
    for number in {entry["run"] for entry in paid}:
        total = sum(entry["amount"] for entry in paid if entry["run"] == number)
        assert total <= (RAISED if number in raised else PER_RUN)
    assert sum(entry["amount"] for entry in paid if entry["run"] % 3 != 2) <= PER_DAY


@posix_only
def test_no_ticket_is_paid_twice_and_no_limit_is_passed(engine, tmp_path):
    rng, totals = random.Random(0), Counter()
    # The order of steps is not ours to choose, so a short test goes on until it has met everything.
    while totals["rounds"] < ROUNDS or (totals["rounds"] < 8 and not all(map(totals.get, TABLE + MISHAPS))):
        check(diary := play_round(engine, tmp_path, 3 * totals["rounds"], rng))
        totals += Counter(entry["what"] for entry in diary.entries()) + Counter(rounds=1)
    print(dict(totals))
    assert [what for what in TABLE + MISHAPS if not totals[what]] == []

"""The ledger on a real Postgres server: all the rules on actions, and two Temporal workers that share it."""

import asyncio
import os
import random
import signal
import time
from contextlib import contextmanager
from itertools import count
from uuid import uuid4

import pytest
from adapter import PATIENCE
from local_adapter import Local
from on_temporal import QUICK, Site, status_when, working
from plans import FAILS
from postgres_server import running_postgres
from processes import in_a_process
from refunds import ONCE, Bank, export, refunds
from systems import posix_only
from temporalio.client import Client
from test_conformance_actions import *  # noqa: F403
from test_conformance_actions import FIRST

from plan_compiler import Policy, RunError
from plan_compiler.engines import Ledger
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, continue_run

pytestmark = posix_only


@pytest.fixture(scope="module")
def server():
    with running_postgres() as running:
        yield running


@pytest.fixture
def ledger(server):
    return server.new_database()


@pytest.fixture
def engine(tmp_path):
    numbers = count()
    return lambda *given, **keys: Local(tmp_path / f"run-{next(numbers)}", None, *given, **keys)


@pytest.mark.parametrize(
    "key", ["a\0b", "50% of ? or %s", "é\U0001f600", random.Random(0).randbytes(6000).hex()], ids=range(4)
)
def test_any_text_is_a_key(engine, bank, ledger, key):
    result = engine(refunds(**ONCE), work := bank(), ledger=ledger).run(export((key, 5), (key, 5)))
    with Ledger(ledger) as opened:
        (entry,) = opened.entries()
        assert opened.entries(entry.key) == opened.entries(entry.label) == [entry]
    assert (result["failed"], work.paid) == ({}, [key])


@pytest.mark.parametrize("rest", ["/db?host=/no/such/folder", "/db?host=/no/such/folder&no_such_key=1"])
def test_no_message_has_the_password(rest):
    with pytest.raises(RunError, match="ledger") as caught:
        Ledger(f"postgresql://ann:hunter2@{rest}").entries()
    assert "hunter2" not in str(caught.value)


class Teller(Bank):
    """A handler that pays the ticket `slow` only once it may, and dies once it has paid `fatal`."""

    def pay(self, step):
        ticket = step.inputs["ticket"]["id"]
        (self.file.parent / f"{ticket}-{os.getpid()}.begun").touch()
        while ticket == "slow" and not self.file.with_name("go").exists():
            time.sleep(0.02)
        receipt = super().pay(step)
        if ticket == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        return receipt

    def workers_on(self, ticket="*"):
        return {file.stem.rpartition("-")[2] for file in self.file.parent.glob(f"{ticket}-*.begun")}


def serve(address, queue, ledger, teller):
    async def main():
        options = {"max_cached_workflows": 0, "debug_mode": True}
        async with working(address, teller, queue=queue, ledger=Ledger(ledger), **options):
            await asyncio.Event().wait()

    asyncio.run(main())


@pytest.fixture
def teller(tmp_path):
    return Teller(tmp_path / "bank")


@pytest.fixture
def workers(temporal, ledger, teller):
    """Each call of this starts a worker process on a task queue."""
    processes = []
    yield lambda queue: processes.append(in_a_process(serve, temporal, queue, ledger, teller))
    for process in processes:
        process.kill()
        process.join()


async def two_sites(temporal, workers):
    """Each worker has a queue of its own, so that a test knows which one takes a workflow."""
    sites = [Site(await Client.connect(temporal), str(uuid4())) for _ in range(2)]
    for site in sites:
        workers(site.queue)
    return sites


def request(*tickets, **settings):
    return PlanRequest(refunds(**ONCE).lock().to_json(), export(*tickets), **{"policy": QUICK} | settings)


def patiently(work):
    return asyncio.run(asyncio.wait_for(work, 3 * PATIENCE))


async def until(holds):
    while not holds():
        await asyncio.sleep(0.02)


def test_two_workers_pay_the_duplicate_rows_of_two_workflows_once(temporal, workers, teller):
    rows = [(number % 4, 5) for number in range(6)]

    async def main():
        sites = await two_sites(temporal, workers)
        first = await sites[0].start(request(("slow", 5), *rows))
        await until(lambda: teller.workers_on("slow"))
        second = await sites[1].start(request(("slow", 5), *rows, ("own", 5)))
        # The second worker's try waits for the first's, and holds nothing else up.
        await status_when(second, lambda status: status["running"] == [FIRST] and len(status["finished"]) == 15)
        teller.file.with_name("go").touch()
        return await first.result(), await second.result()

    results = patiently(main())
    assert (sorted(map(str, teller.paid)), len(teller.workers_on())) == ([*"0123", "own", "slow"], 2)
    assert [(result["status"], result["failed"]) for result in results] == [("done", {})] * 2
    assert sum(len(result["reused"]) for result in results) == 9


def test_the_payment_of_a_killed_worker_is_held_on_every_worker(temporal, workers, teller):
    async def main():
        doomed, other = await two_sites(temporal, workers)
        first = await doomed.start(request(("fatal", 5), heartbeat_seconds=3, policy=Policy(tries=1)))
        await until(lambda: teller.paid)
        workers(doomed.queue)
        second = await other.start(request(("fatal", 5)))
        for handle in (first, second):
            status = await status_when(handle, lambda status: status["waiting"])
            assert status["waiting"][FIRST]["held"] == "may_have_acted"
        await second.execute_update(PlanWorkflow.answer, args=[FIRST, {"ref": "found"}, "mary"])
        results = [await second.result()]
        # This word is wrong, and comes too late to count.
        await first.execute_update(PlanWorkflow.release, FIRST)
        return [*results, await first.result()]

    assert [result["artifacts"]["pay"] for result in patiently(main())] == [[{"ref": "found"}]] * 2
    assert teller.paid == ["fatal"]


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def test_nothing_acts_while_the_server_is_down_and_the_workers_go_on_once_it_is_back(temporal, workers, teller, server):
    plan = refunds(("pay", "failed", FAILS), **ONCE)

    async def main():
        first, second = await two_sites(temporal, workers)
        await second.execute(request((1, 5)))
        slow = await first.start(request(("slow", 5)))
        await until(lambda: teller.workers_on("slow"))
        with stopped(server):
            refused = await second.start(PlanRequest(plan.lock().to_json(), export((1, 5), (2, 5)), policy=QUICK))
            failed = await refused.result()
            assert (failed["status"], "nothing was done" in failed["reason"], teller.paid) == ("failed", True, [1])
            # A payment that was under way keeps its receipt in its run, though the ledger cannot be told.
            teller.file.with_name("go").touch()
            assert (await slow.result())["artifacts"]["pay"] == [{"ref": "paid slow"}]
        done = await (await continue_run(refused, plan.resume(failed["run"]).retry())).result()
        again = await first.start(request(("slow", 5)))
        return done, await status_when(again, lambda status: status["status"] != "running")

    done, again = patiently(main())
    assert (done["status"], done["reused"], teller.paid) == ("done", [FIRST], [1, "slow", 2])
    assert again["waiting"][FIRST]["held"] == "may_have_acted"

"""A cancel or Ctrl-C ends an async handler at once, waits for it, and keeps the answer that it may still give."""

import asyncio
import operator
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from on_langgraph import PATIENCE, THREAD, awaiting, both_ways, branches, invoking
from plans import NOTE, chain, stage
from refunds import ONCE, export, refunds
from systems import posix_only

from plan_compiler import Policy, compile
from plan_compiler.engines import Ledger
from plan_compiler.engines.langgraph import build_graph

ALONE, SIDE_BY_SIDE = compile(chain(stage("a"), stage("last"))), branches("a", "b")
every_shape = pytest.mark.parametrize(("compiled", "count"), [(ALONE, 1), (SIDE_BY_SIDE, 2)], ids=["alone", "two"])
# A plain function may return what an async one has made.
either_handler = pytest.mark.parametrize("made", [lambda work: work, lambda work: partial(operator.call, work)])
either_ending = pytest.mark.parametrize("answer", [None, NOTE], ids=["cut-off", "answers"])


class Endless:
    """Waits until it is cancelled, and then takes a moment to end, as a command does."""

    def __init__(self, count=1, answer=None):
        self.begun, self.answer, self.ends = threading.Semaphore(0), answer, []
        self.count = count

    async def __call__(self, step):
        if step.stage.id == "draft":
            return {"amount": 5}
        step.charge(1)
        self.begun.release()
        try:
            await asyncio.sleep(PATIENCE)
        except asyncio.CancelledError:
            await asyncio.sleep(0.3)
            self.ends.append("cancelled")
            if self.answer:
                return self.answer
            raise
        self.ends.append("paid")
        return NOTE

    def during(self, call, act):
        """Makes the call in this thread, and acts from another once every step has begun."""

        def wait_and_act():
            assert all(self.begun.acquire(timeout=PATIENCE) for _ in range(self.count))
            act()

        with ThreadPoolExecutor() as pool:
            acted = pool.submit(wait_and_act)
            try:
                return call()
            finally:
                acted.result()


def assert_stopped(graph, work):
    status = graph.status(THREAD)
    assert (work.ends, status["running"], status["spent"]) == (["cancelled"] * work.count, [], work.count)
    assert len(status["finished" if work.answer else "interrupted"]) == work.count


def streaming(graph, given):
    """In this mode LangGraph runs the node in another thread, which hears of no signal."""
    return list(graph.stream(given, THREAD, stream_mode="custom"))


@pytest.fixture
def ctrl_c():
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@both_ways
@every_shape
@either_ending
@either_handler
def test_a_cancel_ends_the_handlers(invoke, compiled, count, answer, made):
    graph = build_graph(compiled, made(work := Endless(count, answer)), checkpointer=InMemorySaver())
    result = work.during(lambda: invoke(graph, {}), lambda: graph.invoke({"cancel": "enough"}, THREAD))
    assert result["reason"] == "cancelled: enough"
    assert_stopped(graph, work)


@posix_only
@every_shape
@either_ending
@pytest.mark.parametrize("invoke", [invoking, awaiting, streaming])
@either_handler
def test_ctrl_c_ends_the_handlers_and_uses_no_try(invoke, compiled, count, answer, made, ctrl_c):
    saver, seen = InMemorySaver(), []
    graph = build_graph(compiled, made(work := Endless(count, answer)), checkpointer=saver)
    with pytest.raises(KeyboardInterrupt):
        work.during(lambda: invoke(graph, {}), ctrl_c)
    assert_stopped(graph, work)
    graph = build_graph(compiled, lambda step: seen.append(step) or NOTE, checkpointer=saver, policy=Policy(tries=1))
    assert (invoking(graph, None)["status"], len(seen)) == ("done", 1 if answer else 1 + count)


@posix_only
@both_ways
def test_ctrl_c_reaches_a_plan_inside_another_graph(invoke, ctrl_c):
    inner = build_graph(ALONE, work := Endless())
    outer = StateGraph(dict).add_node("plan", inner).add_edge(START, "plan").compile(InMemorySaver())
    with pytest.raises(KeyboardInterrupt):
        work.during(lambda: invoke(outer, {}), ctrl_c)
    assert work.ends == ["cancelled"]


@posix_only
def test_ctrl_c_is_raised_inside_a_plain_handler_that_runs_alone(ctrl_c):
    def work(step):
        ctrl_c()
        threading.Event().wait(PATIENCE)
        return NOTE

    graph = build_graph(ALONE, work, checkpointer=InMemorySaver())
    with pytest.raises(KeyboardInterrupt):
        invoking(graph, {})
    assert graph.status(THREAD)["interrupted"] == ["a#1"]


def test_closing_a_stream_ends_the_handlers():
    async def handler(step):
        get_stream_writer()("begun")
        return await work(step)

    work, graph = Endless(), build_graph(ALONE, handler, checkpointer=InMemorySaver())
    with closing(graph.stream({}, THREAD, stream_mode="custom")) as chunks:
        assert next(chunks) == "begun"
    assert_stopped(graph, work)


@both_ways
@pytest.mark.parametrize(("answer", "state"), [(None, "may_have_acted"), ({"ref": "r"}, "succeeded")])
def test_the_ledger_hears_how_a_cancelled_payment_ended(invoke, tmp_path, answer, state):
    """The second row is a duplicate, whose try waits for the first."""
    with Ledger(tmp_path / "ledger.db") as ledger:
        graph = build_graph(refunds(**ONCE), work := Endless(1, answer), checkpointer=InMemorySaver(), ledger=ledger)
        given = {"inputs": export((17, 5), (17, 5))}
        work.during(lambda: invoke(graph, given), lambda: graph.invoke({"cancel": "enough"}, THREAD))
        assert (work.ends, [entry.state for entry in ledger.entries()]) == (["cancelled"], [state])


def test_under_invoke_async_handlers_share_one_event_loop():
    together = asyncio.Barrier(2)

    async def work(step):
        async with asyncio.timeout(PATIENCE):
            await (asyncio.sleep(0) if step.stage.id == "last" else together.wait())
        return NOTE

    assert build_graph(SIDE_BY_SIDE, work, policy=Policy(tries=1)).invoke({})["status"] == "done"

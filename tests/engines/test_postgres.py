"""A plan with an approval runs on LangGraph's Postgres checkpointers, against a real server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.postgres import PostgresSaver, ShallowPostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.types import Command
from on_langgraph import BY_HAND, PATIENCE, THREAD, Killed, branches, noting, prune, waiting_at
from plans import NOTE, chain, stage
from postgres_server import running_postgres
from systems import posix_only

from plan_compiler import RunError, WaitForAnswer, compile
from plan_compiler.engines.langgraph import build_graph

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:ShallowPostgresSaver is deprecated")]
APPROVAL = Command(resume={"group#1/b#1": BY_HAND})


@pytest.fixture(scope="module")
def server():
    with running_postgres() as running:
        yield running


@pytest.fixture
def database(server):
    return server.new_database()


@pytest.fixture(params=[PostgresSaver, ShallowPostgresSaver])
def saver(request, database):
    with request.param.from_conn_string(database) as saver:
        saver.setup()
        yield saver


def test_a_plan_with_an_approval_gets_through_a_crash(saver):
    deaths, seen = [Killed()], []

    def work(step):
        if step.stage.id == "last" and deaths:
            raise deaths.pop()
        return waiting_at("b")(step)

    graph = build_graph(branches("abc", "d"), noting(seen, work), checkpointer=saver)
    graph.invoke({"inputs": {}}, THREAD)
    assert graph.status(THREAD)["waiting"] == {"group#1/b#1": {"about": "b"}}
    with pytest.raises(Killed):
        graph.invoke(APPROVAL, THREAD)
    # A real crash leaves no backup.
    saver.conn.execute("delete from checkpoint_writes where channel = '__scheduled__'")
    result = graph.invoke(None, THREAD)
    assert (result["status"], result["artifacts"]["b"]) == ("done", BY_HAND)
    assert (sorted(seen), graph.get_state(THREAD).values["run"]) == ([*"abcd", "last", "last"], result["run"])


def test_a_plan_with_an_approval_runs_on_the_async_checkpointer(database):
    async def run():
        async with AsyncPostgresSaver.from_conn_string(database) as saver:
            await saver.setup()
            graph = build_graph(branches("abc", "d"), waiting_at("b"), checkpointer=saver)
            await graph.ainvoke({"inputs": {}}, THREAD)
            return (await graph.astatus(THREAD))["status"], (await graph.ainvoke(APPROVAL, THREAD))["status"]

    assert asyncio.run(run()) == ("waiting", "done")


def test_nul_may_be_in_an_artifact_a_question_and_a_reason(saver):
    def work(step):
        if step.stage.id != "a":
            raise WaitForAnswer("\0?") if step.stage.id == "b" else ValueError("bad \0 byte")
        return {"summary": "\0"}

    graph = build_graph(compile(chain(*map(stage, "abc"))), work, checkpointer=saver)
    graph.invoke({}, THREAD)
    assert graph.status(THREAD)["waiting"] == {"b#1": "\0?"}
    result = graph.invoke(Command(resume={"summary": "\0!"}), THREAD)
    assert result["reason"] == graph.get_state(THREAD).values["reason"] == graph.current(THREAD).reason
    assert graph.status(THREAD)["failed"] == {"c#1": "ValueError: bad \0 byte"}
    mended = build_graph(graph.current(THREAD).plan, lambda step: NOTE, checkpointer=saver)
    result = mended.invoke({"from_run": graph.current(THREAD).retry()}, THREAD)
    assert result["artifacts"] == {"a": {"summary": "\0"}, "b": {"summary": "\0!"}, "c": NOTE}


@pytest.mark.parametrize("keeps", ["one", "one of each namespace"])
def test_a_run_that_waits_outlasts_pruning(database, keeps):
    with PostgresSaver.from_conn_string(database) as saver:
        saver.setup()
        graph = build_graph(branches("abc", "d"), noting(seen := [], waiting_at("b")), checkpointer=saver)
        graph.invoke({}, THREAD)
        prune(saver.conn, "checkpoint_writes", keeps)
        assert (graph.invoke(APPROVAL, THREAD)["status"], sorted(seen)) == ("done", [*"abcd", "last"])


def test_of_many_answers_on_their_own_connections_exactly_one_is_applied(saver, database):
    compiled, seen, together = compile(chain(stage("a"), stage("b"))), [], threading.Barrier(4, timeout=PATIENCE)
    work = noting(seen, waiting_at("a"))

    def answer(name):
        with type(saver).from_conn_string(database) as own:
            together.wait()
            try:
                return build_graph(compiled, work, checkpointer=own).invoke(Command(resume={"summary": name}), THREAD)
            except RunError:
                return None

    (graph := build_graph(compiled, work, checkpointer=saver)).invoke({}, THREAD)
    with ThreadPoolExecutor(4) as pool:
        (taken,) = filter(None, pool.map(answer, "wxyz"))
    assert (graph.current(THREAD).artifacts, seen) == (taken["artifacts"], ["a", "b"])

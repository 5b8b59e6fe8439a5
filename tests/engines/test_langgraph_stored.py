"""Threads that were stored in any version go on opening. Never regenerate these fixtures."""

import asyncio
import gzip
from contextlib import contextmanager
from typing import TypedDict

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from on_langgraph import BY_HAND, THREAD, noting
from plans import NOTE, ROOT
from refunds import YES, Bank
from scenarios import built

from plan_compiler import Lock, Policy, RunError
from plan_compiler.engines import Ledger
from plan_compiler.engines.langgraph import build_graph

FIXTURES = ROOT / "tests/fixtures"
ITEMS = [f"each#1[{item}]/do#1" for item in range(3)]
ALL_STEPS = ["list#1", *ITEMS, "approve#1", "ship#1"]


def script(folder):
    (file,) = (FIXTURES / folder).glob("checkpoints.sql*")
    return (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()).decode()


def plan_of(folder):
    return Lock.read(FIXTURES / folder / "lock.json").plan


@contextmanager
def stored(folder):
    with SqliteSaver.from_conn_string(":memory:") as saver:
        saver.conn.executescript(script(folder))
        yield saver


def thread(name):
    return {"configurable": {"thread_id": name}}


@pytest.mark.parametrize(
    ("name", "waits_at"), [("first-stage", "a"), ("second-stage", "b"), ("reused", "a"), ("refused", "b")]
)
@pytest.mark.parametrize("looks_first", [False, True])
def test_a_thread_of_version_1_resumes(name, waits_at, looks_first):
    def work(step):
        return interrupt("ask a person") if step.stage.id == waits_at else NOTE

    with stored("threads") as saver:
        graph = build_graph(plan_of("threads"), work, checkpointer=saver)
        assert graph.status(thread(name))["waiting"] == {f"{waits_at}#1": "ask a person"}
        if looks_first:
            assert graph.invoke(None, thread(name))["status"] == "running"
        result = graph.invoke(Command(resume=BY_HAND), thread(name))
    assert result["artifacts"] == {"ticket": NOTE, "a": NOTE, "b": NOTE, waits_at: BY_HAND}


def test_a_thread_of_version_2_resumes():
    """`a` has finished, `b` waits for an answer, `c` has called `interrupt()`, and the process died in `d`."""
    seen = []
    work = noting(seen, lambda step: interrupt("?") if step.stage.id == "c" else NOTE)
    with stored("threads-2") as saver:
        graph = build_graph(plan_of("threads-2"), work, checkpointer=saver, policy=Policy(tries=1))
        assert graph.status(THREAD)["interrupted"] == ["group#1/d#1"]
        result = graph.invoke(Command(resume={"group#1/b#1": BY_HAND, "group#1/c#1": BY_HAND}), THREAD)
    assert result["artifacts"] == {"a": NOTE, "b": BY_HAND, "c": BY_HAND, "d": NOTE, "last": NOTE}
    assert sorted(seen) == ["c", "d", "last"]


@pytest.mark.parametrize(
    ("folder", "name", "answer"),
    [("threads", "second-stage", BY_HAND), ("threads-2", "1", {"group#1/b#1": BY_HAND, "group#1/c#1": NOTE})],
)
def test_a_stored_thread_resumes_with_an_async_checkpointer(folder, name, answer):
    async def work(step):
        return interrupt("?") if step.stage.id in "bc" else NOTE

    async def resume():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            await saver.conn.executescript(script(folder))
            graph = build_graph(plan_of(folder), work, checkpointer=saver)
            return await graph.ainvoke(Command(resume=answer), thread(name))

    result = asyncio.run(resume())
    assert (result["status"], result["artifacts"]["b"]) == ("done", BY_HAND)


@pytest.fixture(params=["threads-2-states", "threads-3"])
def states(request):
    """Both folders have one thread for each state of the same plan: a list, its items, an approval, and shipping."""
    with stored(request.param) as saver:
        yield plan_of(request.param), saver


@pytest.mark.parametrize(
    ("name", "status", "given", "left"),
    [
        ("waiting", "waiting", Command(resume=BY_HAND), ["ship"]),
        ("second-question", "waiting", Command(resume={"approve#1": BY_HAND}), ["ship"]),
        ("retried", "waiting", Command(resume=BY_HAND), ["ship"]),
        ("mid-group", "running", None, ["do", "do", "approve", "ship"]),
        ("unlogged-result", "running", None, ["ship"]),
        ("done", "done", None, []),
    ],
)
def test_a_stored_thread_goes_on_and_repeats_nothing(states, name, status, given, left):
    (compiled, saver), seen = states, []
    graph = build_graph(compiled, noting(seen), checkpointer=saver, max_concurrency=1)
    before = graph.get_state(thread(name)).values["run"]
    assert graph.status(thread(name))["status"] == status
    after = graph.invoke(given, thread(name))["run"]
    assert (seen, [entry["step"] for entry in after["log"]]) == (left, ALL_STEPS)
    assert (after["id"], after["events"][: len(before["events"])]) == (before["id"], before["events"])
    assert after["log"][: len(before["log"])] == before["log"]
    assert after["retried"] == [{"step": ITEMS[1], "failure": "ValueError: down"}] * (name == "retried")


def test_a_stored_question_keeps_the_id_of_its_interrupt(states):
    graph = build_graph(states[0], lambda step: NOTE, checkpointer=states[1])
    (asked,) = graph.get_state(thread("second-question")).interrupts
    with pytest.raises(RunError, match="first question"):
        graph.invoke(Command(resume=BY_HAND), thread("second-question"))
    assert graph.invoke(Command(resume={asked.id: BY_HAND}), thread("second-question"))["status"] == "done"


def test_a_stored_failure_is_retried(states):
    (compiled, saver), seen = states, []
    graph = build_graph(compiled, noting(seen), checkpointer=saver)
    assert graph.status(thread("failed"))["failed"] == {ITEMS[1]: "ValueError: down"}
    run = compiled.resume(next(graph.get_state_history(thread("failed"))).values["run"]).retry()
    assert (graph.invoke({"from_run": run}, thread("failed"))["status"], seen.count("do")) == ("done", 2)
    with pytest.raises(RunError, match="has gone on since"):
        graph.invoke({"from_run": run}, thread("failed"))


@pytest.mark.parametrize("name", ["waiting", "mid-group"])
def test_a_stored_run_is_carried_over_to_a_revised_plan(states, name):
    compiled, saver = states
    data = compiled.to_dict()
    data["stages"][-1]["prompt"] = "Ship it with care."
    revised = built(data)
    run = revised.adopt(build_graph(compiled, print, checkpointer=saver).current(thread(name)))
    graph = build_graph(revised, lambda step: NOTE, checkpointer=saver)
    graph.invoke({"from_run": run}, thread(name))
    if name == "waiting":
        graph.invoke(Command(resume={"approve#1": BY_HAND}), thread(name))
    assert sorted(graph.status(thread(name))["finished"]) == sorted(ALL_STEPS)


class Note(TypedDict):
    summary: str


def test_a_handlers_own_graph_in_a_stored_thread_resumes_where_it_was(states):
    own = StateGraph(Note).add_node("think", lambda state: {"summary": "thought again"})
    own.add_node("ask", lambda state: {"summary": state["summary"] + interrupt("Go on?")})
    own = own.add_edge(START, "think").add_edge("think", "ask").compile()
    graph = build_graph(
        states[0], lambda step: own.invoke(NOTE) if step.stage.id == "approve" else NOTE, checkpointer=states[1]
    )
    assert graph.invoke(Command(resume="!"), thread("own-graph"))["artifacts"]["approve"] == {"summary": "thought!"}


@pytest.mark.parametrize("by_id", [False, True])
def test_a_stored_plan_inside_another_graph_resumes(states, by_id):
    (compiled, saver), seen = states, []
    outer = (
        StateGraph(dict).add_node("plan", build_graph(compiled, noting(seen))).add_edge(START, "plan").compile(saver)
    )
    (asked,) = outer.get_state(thread("nested")).interrupts
    result = outer.invoke(Command(resume={asked.id: BY_HAND} if by_id else BY_HAND), thread("nested"))
    assert (result["status"], result["artifacts"]["approve"], seen) == ("done", BY_HAND, ["ship"])


def test_a_thread_of_version_2_that_has_lost_checkpoints_is_refused():
    with stored("threads-2") as saver:
        saver.conn.execute("delete from checkpoints where checkpoint_id != ?", [saver.get(THREAD)["id"]])
        with pytest.raises(RunError, match="lost a checkpoint"):
            build_graph(plan_of("threads-2"), print, checkpointer=saver).invoke(None, THREAD)


def test_a_thread_of_a_later_version_is_refused():
    with stored("threads-2") as saver:
        latest = saver.get_tuple(THREAD)
        latest.checkpoint["channel_values"]["journal"] = {"thread_version": 5}
        saver.put(latest.parent_config, latest.checkpoint, latest.metadata, {})
        with pytest.raises(RunError, match="format version 5"):
            build_graph(plan_of("threads-2"), print, checkpointer=saver).invoke(None, THREAD)


def test_a_thread_of_version_3_opens_from_its_backup_alone():
    with stored("threads-3") as saver:
        graph = build_graph(plan_of("threads-3"), lambda step: NOTE, checkpointer=saver)
        result = graph.invoke(Command(resume=BY_HAND), thread("pruned"))
    assert [entry["step"] for entry in result["run"]["log"]] == ALL_STEPS


APPROVE, PAY = "each#1[0]/approve#1", "each#1[0]/pay#1"
SECOND_VOTE = {"answer": {APPROVE: YES}, "by": "Omar"}


@pytest.fixture
def refunding(tmp_path):
    """Each thread of version 4 refunds ticket 17 once two managers agree. The ledger is new."""
    bank = Bank(tmp_path / "paid")

    def work(step):
        assert get_config()["configurable"]["thread_id"] != "interrupt" or interrupt("Which account?") == "main"
        return bank(step)

    with stored("threads-4") as saver, Ledger(tmp_path / "ledger.db") as ledger:
        settings = {"checkpointer": saver, "ledger": ledger, "roles": {"manager": ["Mary", "Omar"]}}
        yield build_graph(plan_of("threads-4"), work, **settings), bank, ledger


@pytest.mark.parametrize(
    ("name", "calls", "paid"),
    [
        ("one-vote", [SECOND_VOTE], [17]),
        ("pruned", [SECOND_VOTE], [17]),
        ("limit", [Command(resume={PAY: {"max": 2000}})], [17]),
        ("held", [{"release": PAY}], [17]),
        ("held", [Command(resume={PAY: {"ref": "found"}})], []),
        ("revised", [{"answer": {f"{APPROVE}@2": YES}, "by": by} for by in ("Mary", "Omar")], [17]),
        ("interrupt", [Command(resume={PAY: "main"}), {"release": f"{PAY}@2"}], [17]),
        ("done", [None], []),
    ],
)
def test_a_thread_of_version_4_goes_on(refunding, name, calls, paid):
    graph, bank, ledger = refunding
    before = graph.current(thread(name)).to_dict()
    *_, result = (graph.invoke(given, thread(name)) for given in calls)
    assert (result["status"], bank.paid, result["run"]["id"]) == ("done", paid, before["id"])
    assert result["run"]["events"][: len(before["events"])] == before["events"]
    assert [(entry.label, entry.state) for entry in ledger.entries()] == [("17", "succeeded")]


def test_a_plan_of_version_4_inside_another_graph_keeps_its_vote(refunding):
    graph, bank, _ = refunding
    outer = StateGraph(dict).add_node("plan", graph).add_edge(START, "plan").compile(graph.checkpointer)
    (asked,) = outer.get_state(thread("nested")).interrupts
    command = {"answer": {asked.id: YES}, "by": "Omar"}
    result = outer.invoke(None, {"configurable": {"thread_id": "nested", "plan_command": command}})
    assert (result["status"], bank.paid) == ("done", [17])

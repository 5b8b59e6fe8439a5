"""Several calls may reach a thread at once. Each answer is applied once or refused, and only one call starts steps."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from on_langgraph import BY_HAND, PATIENCE, THREAD, Killed, both_ways, branches, noting, questions, waiting_at
from plans import FAILS, NOTE, chain, plan, stage
from scenarios import priced

from plan_compiler import Policy, RunError, TransientError, compile
from plan_compiler.engines.langgraph import build_graph, lease, thread_run
from plan_compiler.runtime.run import state_of

A, B = "group#1/a#1", "group#1/b#1"


@pytest.fixture
def saver():
    return InMemorySaver()


class Slow:
    """This handler asks about the stages of `asks`, and holds the stage `slow` until a test lets it go."""

    def __init__(self, slow, asks=""):
        self.slow, self.asks, self.seen = slow, asks, []
        self.has_begun, self.may_end = threading.Event(), threading.Event()

    def __call__(self, step):
        self.seen.append(step.stage.id)
        if step.stage.id == self.slow:
            self.has_begun.set()
            assert self.may_end.wait(PATIENCE)
        return waiting_at(self.asks)(step)

    def during(self, first, second):
        """Makes the second call while the first is in the slow stage, and returns the results of both."""
        with ThreadPoolExecutor() as pool:
            future = pool.submit(first)
            try:
                assert self.has_begun.wait(PATIENCE)
                result = second()
            finally:
                self.may_end.set()
        return future.result(), result


def refusal(call):
    with pytest.raises(RunError) as raised:
        call()
    return str(raised.value)


def test_of_many_answers_at_the_same_moment_exactly_one_is_applied(tmp_path):
    compiled, seen, together = compile(chain(stage("a"), stage("b"))), [], threading.Barrier(4, timeout=PATIENCE)

    def invoke(given):
        with SqliteSaver.from_conn_string(tmp_path / "threads.db") as saver:
            return build_graph(compiled, noting(seen, waiting_at("a")), checkpointer=saver).invoke(given, THREAD)

    def answer(name):
        together.wait()
        try:
            return invoke(Command(resume={"a#1": {"summary": name}})) and name
        except RunError:
            return None

    invoke({})
    with ThreadPoolExecutor(4) as pool:
        (taken,) = filter(None, pool.map(answer, "wxyz"))
    assert (invoke(None)["artifacts"]["a"], seen) == ({"summary": taken}, ["a", "b"])


@both_ways
def test_an_answer_to_another_question_is_taken_while_the_first_call_works(invoke, saver):
    graph = build_graph(branches("ax", "by"), work := Slow("x", asks="ab"), checkpointer=saver)
    invoke(graph, {})

    def answer_b():
        assert "not a valid" in refusal(lambda: invoke(graph, Command(resume={B: "yes"})))
        return invoke(graph, Command(resume={B: BY_HAND}))

    first, second = work.during(lambda: invoke(graph, Command(resume={A: NOTE})), answer_b)
    assert (second["status"], second["artifacts"]["b"]) == ("running", BY_HAND)
    assert (first["status"], first["artifacts"]["b"]) == ("done", BY_HAND)
    assert sorted(work.seen) == ["a", "b", "last", "x", "y"]


@both_ways
def test_a_second_call_starts_no_step(invoke, saver):
    graph = build_graph(compiled := compile(chain(stage("a"))), work := Slow("a"), checkpointer=saver)
    inputs = (None, {}, {"from_run": compiled.start()})
    first, refusals = work.during(
        lambda: invoke(graph, {}), lambda: [refusal(lambda given=given: invoke(graph, given)) for given in inputs]
    )
    assert (first["status"], work.seen) == ("done", ["a"])
    assert all("another call is at work" in text for text in refusals)


@both_ways
def test_a_run_is_cancelled_while_it_works_and_keeps_the_late_result(invoke, saver):
    graph = build_graph(compile(chain(stage("a"), stage("b"))), work := Slow("a"), checkpointer=saver)
    first, second = work.during(lambda: invoke(graph, {}), lambda: invoke(graph, {"cancel": "wrong customer"}))
    assert (second["status"], first["status"], first["reason"]) == ("running", "failed", "cancelled: wrong customer")
    assert (first["artifacts"], work.seen) == ({"a": NOTE}, ["a"])


def test_a_cancellation_ends_a_long_pause(saver):
    paused = threading.Event()

    def work(step):
        paused.set()
        raise TransientError(retry_after=3000)

    graph = build_graph(compile(chain(stage("a"))), work, checkpointer=saver)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(graph.invoke, {}, THREAD)
        assert paused.wait(PATIENCE)
        graph.invoke({"cancel": "enough"}, THREAD)
    assert first.result()["status"] == "failed"


def test_an_answer_may_be_given_from_inside_the_loop_over_a_stream(saver):
    graph = build_graph(compile(chain(stage("a"))), waiting_at("a"), checkpointer=saver)
    chunks = graph.stream({}, THREAD)
    results = [graph.invoke(Command(resume=BY_HAND), THREAD) for chunk in chunks if "__interrupt__" in chunk]
    assert [result["status"] for result in results] == ["done"]


@pytest.fixture
def elsewhere(monkeypatch):
    """Each lease looks as if it were held on another machine, and lapses after half a second."""
    for module in (lease, thread_run):
        monkeypatch.setattr(module, "is_remote", lambda held: True)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 0.5)


def test_a_call_on_another_machine_keeps_the_thread_while_it_renews_its_lease(saver, elsewhere, monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", PATIENCE)
    monkeypatch.setattr(thread_run, "RENEWAL_SECONDS", 0.05)
    graph = build_graph(compile(chain(stage("a"))), work := Slow("a"), checkpointer=saver)
    first, text = work.during(lambda: graph.invoke({}, THREAD), lambda: refusal(lambda: graph.invoke(None, THREAD)))
    assert (first["status"], work.seen, "another call is at work" in text) == ("done", ["a"], True)


def test_a_call_whose_lease_has_lapsed_is_taken_over_and_stores_nothing_more(saver, elsewhere):
    compiled = compile(chain(stage("a"), stage("b")))
    stalled = build_graph(compiled, work := Slow("a"), checkpointer=saver)
    other = build_graph(compiled, lambda step: BY_HAND, checkpointer=saver)
    text, second = work.during(lambda: refusal(lambda: stalled.invoke({}, THREAD)), lambda: other.invoke(None, THREAD))
    assert ("taken the thread over" in text, work.seen, second["status"]) == (True, ["a"], "done")
    assert other.current(THREAD).artifacts == {"a": BY_HAND, "b": BY_HAND}


@both_ways
def test_an_answer_with_no_id_does_not_reach_the_next_run_of_the_thread(invoke, saver):
    graph = build_graph(compile(chain(stage("a"))), waiting_at("a"), checkpointer=saver)
    (old,) = invoke(graph, {})["__interrupt__"]
    invoke(graph, Command(resume=BY_HAND))
    (new,) = invoke(graph, {})["__interrupt__"]
    assert "first question" in refusal(lambda: invoke(graph, Command(resume=BY_HAND)))
    assert "not waiting" in refusal(lambda: invoke(graph, Command(resume={old.id: BY_HAND})))
    assert invoke(graph, Command(resume={new.id: NOTE}))["artifacts"] == {"a": NOTE}


def test_an_answer_that_names_its_old_checkpoint_is_still_used_once(saver):
    seen = []
    graph = build_graph(compile(chain(stage("a"), stage("b"))), noting(seen, waiting_at("a")), checkpointer=saver)
    graph.invoke({}, THREAD)
    waiting = graph.get_state(THREAD).config
    assert graph.invoke(Command(resume=BY_HAND), waiting)["status"] == "done"
    assert "no answer" in refusal(lambda: graph.invoke(Command(resume=BY_HAND), waiting))
    assert seen == ["a", "b"]


@both_ways
def test_a_handler_that_is_cut_off_between_two_interrupts_does_not_get_one_answer_twice(invoke, saver):
    deaths = [Killed()]

    def work(step):
        first = interrupt("Staging?")
        if deaths:
            raise deaths.pop()
        return {"summary": first + interrupt("Production?")}

    graph = build_graph(compile(chain(stage("a"))), work, checkpointer=saver)
    invoke(graph, {})
    with pytest.raises(Killed):
        invoke(graph, Command(resume="yes"))
    assert questions(invoke(graph, None)) == ["Production?"]
    assert invoke(graph, Command(resume={"a#1@2": ", no"}))["artifacts"]["a"] == {"summary": "yes, no"}


@both_ways
def test_a_handlers_interrupt_keeps_its_deadline_and_is_charged_once(invoke, saver):
    def work(step):
        return {"summary": interrupt("?")}

    compiled = priced(chain(stage("a", "draft")), draft=5, max_cost=5)
    graph = build_graph(compiled, work, checkpointer=saver, policy=Policy(wait_seconds=3600))
    invoke(graph, {})
    deadline = state_of(graph.current(THREAD)).record.questions["a#1"].deadline
    invoke(graph, None)
    assert state_of(graph.current(THREAD)).record.questions["a#1"].deadline == deadline
    assert (invoke(graph, Command(resume="yes"))["status"], graph.status(THREAD)["spent"]) == ("done", 5)


@both_ways
def test_what_a_handler_charges_before_it_interrupts_is_spent(invoke, saver):
    graph = build_graph(
        compile(chain(stage("a"))), lambda step: step.charge(0.25) or interrupt("?"), checkpointer=saver
    )
    invoke(graph, {})
    assert graph.status(THREAD)["spent"] == 0.25


@both_ways
def test_an_invalid_answer_to_a_handlers_interrupt_uses_one_of_its_tries(invoke, saver):
    graph = build_graph(
        compile(chain(stage("a"))), lambda step: interrupt(step.attempt), checkpointer=saver, policy=Policy(tries=2)
    )
    invoke(graph, {})
    assert questions(invoke(graph, Command(resume={"a#1": 0}))) == [2]
    assert invoke(graph, Command(resume={"a#1@2": 0}))["status"] == "failed"


@both_ways
def test_the_next_call_notices_a_deadline_and_escalates(invoke, saver):
    compiled = compile(plan([stage("a"), stage("b")], ("a", "done"), ("a", "b", FAILS), ("b", "done")))
    graph = build_graph(compiled, waiting_at("a"), checkpointer=saver, policy=Policy(wait_seconds=0.3))
    invoke(graph, {})
    time.sleep(0.3)
    assert invoke(graph, None)["artifacts"] == {"b": NOTE}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cancle": "now"}, "write `cancel`"),
        ({"cancel": True}, "as text"),
        ({"fail": "a#1"}, "the id of each question"),
        ({"fail": {"a#1": "away", "b#1": "away"}}, "`b#1`"),
        ({"fail": {"a#1": "away"}, "cancel": "now"}, "only one of"),
    ],
)
def test_a_mistaken_command_changes_nothing(saver, given, cause):
    graph = build_graph(compile(chain(stage("a"))), waiting_at("a"), checkpointer=saver)
    (asked,) = graph.invoke({}, THREAD)["__interrupt__"]
    before = list(saver.list(THREAD))
    assert (cause in refusal(lambda: graph.invoke(given, THREAD)), list(saver.list(THREAD))) == (True, before)
    assert "away" in graph.invoke({"fail": {asked.id: "away"}}, THREAD)["reason"]


def test_a_try_that_an_operator_stops_is_not_counted_and_a_plain_handlers_result_is_kept(saver):
    async def cancelled(graph, has_begun, may_end):
        task = asyncio.create_task(graph.ainvoke({}, THREAD))
        await asyncio.to_thread(has_begun.wait, PATIENCE)
        task.cancel()
        await asyncio.sleep(0.05)
        may_end.set()
        await asyncio.wait([task])
        return await graph.astatus(THREAD)

    async def endless(step):
        has_begun.set()
        await asyncio.sleep(PATIENCE)

    compiled, has_begun = compile(chain(stage("a"), stage("b"))), threading.Event()
    graph = build_graph(compiled, endless, checkpointer=saver, policy=Policy(tries=1))
    assert asyncio.run(cancelled(graph, has_begun, threading.Event()))["interrupted"] == ["a#1"]
    graph = build_graph(compiled, work := Slow("a"), checkpointer=saver, policy=Policy(tries=1))
    status = asyncio.run(cancelled(graph, work.has_begun, work.may_end))
    assert (status["finished"], status["interrupted"]) == (["a#1"], [])


def test_a_step_behind_a_breakpoint_has_not_started(saver):
    graph = build_graph(priced(chain(stage("a"), stage("b", "draft")), draft=5), lambda step: NOTE, checkpointer=saver)
    graph.invoke({}, THREAD, interrupt_before=["b"])
    status = graph.status(THREAD)
    assert (status["finished"], status["running"], status["interrupted"], status["spent"]) == (["a#1"], [], [], 0)


class Results(TypedDict, total=False):
    results: list


@both_ways
def test_an_answer_that_the_outer_graph_has_used_does_not_reach_a_plan_inside_it(invoke, saver):
    inner = build_graph(compile(chain(stage("a"))), lambda step: {"summary": interrupt("?")})

    def node(state):
        return {"results": [interrupt("Start?"), *(inner.invoke({})["artifacts"]["a"]["summary"] for _ in range(2))]}

    outer = StateGraph(Results).add_node(node).add_edge(START, "node").compile(saver)
    invoke(outer, {})
    for given in (Command(resume="go"), None, Command(resume="first"), None, Command(resume="first")):
        (asked,) = invoke(outer, given)["__interrupt__"]
    assert invoke(outer, Command(resume={asked.id: "second"}))["results"] == ["go", "first", "second"]

"""The real LangGraph does what docs/langgraph.md says."""

import asyncio
import threading
from collections import Counter
from typing import TypedDict

import pytest
from langchain_core.language_models import FakeListChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config, get_stream_writer
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from on_langgraph import (
    BY_HAND,
    PATIENCE,
    QUICK,
    THREAD,
    Killed,
    awaiting,
    branches,
    bytes_in,
    invoking,
    noting,
    questions,
    waiting_at,
)
from plans import EXHAUSTED, FAILS, NOTE, PATCH, chain, edge, plan, review_loop, stage, verdict
from pydantic import BaseModel, ConfigDict
from scenarios import priced

from plan_compiler import Policy, Registry, RunError, TransientError, WaitForAnswer, compile
from plan_compiler.engines.langgraph import build_graph

TICKET = [{"name": "ticket", "kind": "analysis"}]


@pytest.fixture(params=[invoking, awaiting])
def invoke(request):
    return request.param


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.mark.parametrize("is_async", [False, True])
def test_it_gives_the_steppers_steps_and_follows_its_routes(invoke, is_async):
    data = review_loop(max_visits=3, needs=["ticket"]) | {"inputs": TICKET}
    data["stages"].append(stage("__end__"))
    data["edges"] += [edge("write", "write", FAILS), edge("write", "__end__", EXHAUSTED), edge("__end__", "failed")]
    compiled, seen = compile(data), []

    def work(step):
        seen.append(step)
        if step.id == "write#1":
            raise TimeoutError("slow")
        return {"write#2": {}, "write#3": PATCH, "review#1": verdict("fail"), "__end__#1": NOTE}[step.id]

    async def work_async(step):
        return work(step)

    graph = build_graph(compiled, work_async if is_async else work, policy=Policy(tries=1))
    result = invoke(graph, {"inputs": {"ticket": NOTE}}, None)
    assert [step.id for step in seen] == ["write#1", "write#2", "write#3", "review#1", "__end__#1"]
    assert seen[0] == compiled.start({"ticket": NOTE}).ready[0]
    assert (seen[1].last_failure, "not a valid" in seen[2].last_failure) == ("TimeoutError: slow", True)
    replayed = compiled.resume(result["run"])
    assert result == {
        "status": "failed",
        "reason": replayed.reason,
        "inputs": {"ticket": NOTE},
        "artifacts": replayed.artifacts,
        "run": replayed.to_dict(),
    }


def test_each_stage_is_a_node():
    graph = build_graph(compile(review_loop()), lambda step: PATCH if step.stage.id == "write" else verdict("pass"))
    assert set(graph.get_graph().nodes) == {"__start__", "write", "review", "__end__"}
    assert [name for chunk in graph.stream({}) for name in chunk] == ["write", "review"]
    drawn = build_graph(branches("a", "b"), print).get_graph().edges
    assert {found.target for found in drawn if found.source == "group"} == {"a", "b", "last"}


@pytest.mark.parametrize(
    "name", ["configurable", "checkpoint_ns", "checkpoint_id", "checkpoint_map", "__start__", "journal", "run", "0"]
)
def test_any_stage_id_will_do(invoke, saver, name):
    graph = build_graph(compile(chain(stage(name))), lambda step: interrupt("?"), checkpointer=saver)
    invoke(graph, {})
    assert invoke(graph, Command(resume=NOTE))["artifacts"] == {name: NOTE}


def test_a_plan_may_end_without_a_step(invoke, saver):
    compiled = compile(plan([{"id": "choose", "router": True}], ("choose", "done")))
    assert invoke(build_graph(compiled, print, checkpointer=saver), {})["status"] == "done"


def test_a_step_that_runs_alone_stays_in_the_callers_thread():
    graph = build_graph(compile(chain(stage("a"))), lambda step: {"summary": threading.current_thread().name})
    assert graph.invoke({})["artifacts"]["a"]["summary"] == threading.current_thread().name


@pytest.mark.parametrize(
    ("cap", "options"),
    [(8, {}), (12, {"max_concurrency": 12}), (2, {"policies": {"analysis": Policy(max_concurrency=2)}})],
)
def test_as_many_steps_run_at_once_as_the_cap_allows(invoke, saver, cap, options):
    together, loads = threading.Barrier(cap, timeout=PATIENCE), []

    def work(step):
        if step.stage.id != "last":
            together.wait()
            loads.append(len(graph.status(THREAD)["running"]))
            together.wait()
        return NOTE

    graph = build_graph(branches(*"abcdefghijklmnopqrstuvwx"), work, checkpointer=saver, **options)
    assert (invoke(graph, {})["status"], max(loads)) == ("done", cap)


def test_a_transient_error_and_an_invalid_artifact_are_tried_again(invoke):
    seen = []

    def work(step):
        seen.append((step.attempt, bool(step.feedback)))
        if step.attempt == 1:
            raise TransientError("busy")
        return NOTE if step.feedback else {}

    result = invoke(build_graph(compile(chain(stage("a"))), work, policy=QUICK), {})
    assert (seen, result["run"]["log"]) == ([(1, False), (2, False), (3, True)], [{"step": "a#1", "artifact": NOTE}])


def test_a_step_has_a_time_limit(invoke):
    async def work(step):
        await asyncio.sleep(PATIENCE)

    result = invoke(build_graph(compile(chain(stage("a"))), work, policy=Policy(tries=1, seconds=0.01)), {})
    assert "TimeoutError" in result["reason"]


def test_once_a_run_has_ended_late_results_are_kept_and_no_try_starts(invoke, saver):
    together, seen = threading.Barrier(3, timeout=PATIENCE), []

    def work(step):
        together.wait()
        if step.stage.id == "a":
            raise ValueError("down")
        while not graph.status(THREAD)["finished"]:
            threading.Event().wait(0.005)
        if step.stage.id == "c":
            raise TransientError("busy")
        return NOTE

    compiled = branches("a", "bd", "c")
    graph = build_graph(compiled, noting(seen, work), checkpointer=saver, policy=Policy(backoff_seconds=PATIENCE))
    result = invoke(graph, {})
    assert (sorted(seen), result["status"], result["artifacts"]) == (["a", "b", "c"], "failed", {"b": NOTE})
    seen.clear()
    again = build_graph(compiled, noting(seen), checkpointer=saver)
    assert invoke(again, {"from_run": compiled.resume(result["run"]).retry()})["status"] == "done"
    assert sorted(seen) == ["a", "c", "d", "last"]


def test_a_run_is_carried_over_to_a_revised_plan(invoke, saver):
    first, revised, seen = compile(chain(*map(stage, "ab"))), compile(chain(*map(stage, "acd"))), []
    waiting = invoke(build_graph(first, waiting_at("b"), checkpointer=saver), {})
    graph = build_graph(revised, noting(seen), checkpointer=saver)
    with pytest.raises(RunError, match="belongs to plan"):
        invoke(graph, {"from_run": waiting["run"]})
    with pytest.raises(RunError, match="began on another plan"):
        invoke(graph, {"from_run": revised.start({})})
    adopted = revised.adopt(first.resume(waiting["run"]))
    assert (invoke(graph, {"from_run": adopted})["status"], seen, adopted.visits) == ("done", ["c", "d"], {"a": 1})


def test_a_run_from_before_a_retry_does_not_replace_what_has_finished_since(invoke, saver):
    compiled = compile(chain(*map(stage, "ab")))
    (failed := compiled.start()).fail("a#1", "down")
    graph = build_graph(compiled, waiting_at("b"), checkpointer=saver)
    invoke(graph, {"from_run": failed.retry()})
    for stale in (failed, failed.retry()):
        with pytest.raises(RunError, match="has gone on since"):
            invoke(graph, {"from_run": stale})


def test_slips_in_a_call_start_nothing(invoke, saver):
    compiled, seen = compile(chain(stage("a"))), []
    graph = build_graph(compiled, noting(seen), checkpointer=saver)
    for given, cause in [({"fromrun": compiled.start()}, "write `from_run`"), (None, "has no run")]:
        with pytest.raises(RunError, match=cause):
            invoke(graph, given)
    with pytest.raises(RunError, match="only with a checkpointer"):
        invoke(build_graph(compiled, noting(seen)), Command(resume=NOTE))
    with pytest.raises(TypeError, match="takes a `CompiledPlan`"):
        build_graph(compiled.lock(), noting(seen))
    assert seen == []


def test_a_run_is_not_carried_over_while_a_step_is_under_way(invoke, saver):
    def die(step):
        raise Killed

    graph = build_graph(compiled := compile(chain(stage("a"))), die, checkpointer=saver)
    with pytest.raises(Killed):
        invoke(graph, {})
    with pytest.raises(RunError, match="has gone on since"):
        invoke(graph, {"from_run": compiled.start({})})


def test_people_are_waited_for_while_other_branches_go_on(invoke, saver):
    seen = []
    graph = build_graph(
        branches("ax", "b", "cy"), noting(seen, waiting_at("ab")), checkpointer=saver, max_concurrency=1
    )
    a, b = (f"group#1/{name}#1" for name in "ab")
    result = invoke(graph, {})
    assert questions(result) == [
        {"step": a, "question": {"about": "a"}, "problem": None},
        {"step": b, "question": {"about": "b"}, "problem": None},
    ]
    assert graph.status(THREAD) == asyncio.run(graph.astatus(THREAD))
    assert graph.status(THREAD) == {
        "status": "waiting",
        "reason": None,
        "running": [],
        "waiting": {a: {"about": "a"}, b: {"about": "b"}},
        "finished": ["group#1/c#1", "group#1/y#1"],
        "failed": {},
        "reused": [],
        "interrupted": [],
        "spent": graph.current(THREAD).spent,
    }
    assert graph.get_state(THREAD).values["artifacts"] == result["artifacts"] == {"c": NOTE, "y": NOTE}
    with pytest.raises(RunError, match="so answer with"):
        invoke(graph, Command(resume=BY_HAND))
    assert list(invoke(graph, Command(resume={a: BY_HAND}))["artifacts"]) == ["c", "y", "a", "x"]
    with pytest.raises(RunError, match="is not waiting"):
        invoke(graph, Command(resume={b: BY_HAND, a: BY_HAND}))
    assert [question["step"] for question in questions(invoke(graph, None))] == [b]
    assert invoke(graph, Command(resume={result["__interrupt__"][1].id: BY_HAND}))["status"] == "done"
    assert seen == ["a", "b", "c", "y", "x", "last"]


@pytest.mark.parametrize("mistyped", [{"sumary": "s"}, "yes", {}, False, object(), {"summary": 2**64}])
def test_an_invalid_answer_says_why_and_leaves_the_run_waiting(invoke, saver, mistyped):
    graph = build_graph(compile(chain(stage("a"))), waiting_at("a"), checkpointer=saver, policy=Policy(tries=1))
    invoke(graph, {})
    (question,) = questions(invoke(graph, Command(resume=mistyped)))
    assert ("not a valid `analysis`" in question["problem"], graph.status(THREAD)["status"]) == (True, "waiting")
    assert invoke(graph, Command(resume=BY_HAND))["artifacts"] == {"a": BY_HAND}


@pytest.mark.parametrize("work", [waiting_at("ab"), lambda step: interrupt("?")])
def test_an_answer_is_used_once(invoke, saver, work):
    graph = build_graph(compile(chain(*map(stage, "ab"))), work, checkpointer=saver)
    invoke(graph, {})
    invoke(graph, Command(resume=BY_HAND))
    assert invoke(graph, None)["artifacts"] == {"a": BY_HAND}
    with pytest.raises(RunError, match=r"only for a thread's first question.*`b#1`"):
        invoke(graph, Command(resume=BY_HAND))
    assert invoke(graph, Command(resume={"b#1": NOTE}))["artifacts"] == {"a": BY_HAND, "b": NOTE}
    with pytest.raises(RunError, match="waits for no answer"):
        invoke(graph, Command(resume=NOTE))


def test_a_handler_may_interrupt_twice_beside_another(invoke, saver):
    def work(step):
        return NOTE if step.stage.id == "last" else {"summary": interrupt(step.stage.id) + interrupt("more")}

    graph = build_graph(branches("a", "b"), work, checkpointer=saver)
    a, b = (f"group#1/{name}#1" for name in "ab")
    assert sorted(questions(invoke(graph, {}))) == ["a", "b"]
    invoke(graph, Command(resume={b: "1"}))
    invoke(graph, None)
    assert graph.status(THREAD)["waiting"] == {a: "a", f"{b}@2": "more"}
    with pytest.raises(RunError, match="is not waiting"):
        invoke(graph, Command(resume={b: "1"}))
    (last,) = invoke(graph, Command(resume={a: "2", f"{b}@2": "3"}))["__interrupt__"]
    artifacts = invoke(graph, Command(resume={last.id: "4"}))["artifacts"]
    assert (artifacts["a"], artifacts["b"]) == ({"summary": "24"}, {"summary": "13"})


class Note(TypedDict):
    summary: str


def test_a_handlers_own_graph_resumes_where_it_was(invoke, saver):
    seen = []
    own = StateGraph(Note).add_node("think", lambda state: seen.append(state["summary"]))
    own.add_node("ask", lambda state: {"summary": interrupt(state["summary"])})
    own = own.add_edge(START, "think").add_edge("think", "ask").compile()

    def work(step):
        return NOTE if step.stage.id == "last" else own.invoke({"summary": step.stage.id})

    graph = build_graph(branches("a", "b"), work, checkpointer=saver)
    answers = {found.id: found.value * 2 for found in invoke(graph, {})["__interrupt__"]}
    artifacts = invoke(graph, Command(resume=answers))["artifacts"]
    assert (sorted(seen), artifacts["a"], artifacts["b"]) == (["a", "b"], {"summary": "aa"}, {"summary": "bb"})


def test_inside_another_graph_it_asks_one_question_at_a_time(invoke, saver):
    class Outer(TypedDict, total=False):
        artifacts: dict

    inner = build_graph(branches("a", "b"), waiting_at("ab"), max_concurrency=1)
    outer = StateGraph(Outer).add_node("plan", inner).add_edge(START, "plan").compile(saver)
    asked = [questions(invoke(outer, given)) for given in ({}, Command(resume="yes"), Command(resume=BY_HAND))]
    assert [(one["question"]["about"], bool(one["problem"])) for (one,) in asked] == [
        ("a", False),
        ("a", True),
        ("b", False),
    ]
    result = invoke(outer, Command(resume={"group#1/b#1": NOTE}))
    assert result["artifacts"] == {"a": BY_HAND, "b": NOTE, "last": NOTE}


@pytest.mark.parametrize("work", [waiting_at("ab"), lambda step: interrupt("?")])
def test_inside_another_graph_an_answer_is_used_once(invoke, saver, work):
    inner = build_graph(compile(chain(*map(stage, "ab"))), work)
    outer = StateGraph(dict).add_node("plan", inner).add_edge(START, "plan").compile(saver)
    calls = ({}, Command(resume=BY_HAND), None, Command(resume=BY_HAND), None)
    first, *later = (found.id for given in calls for found in invoke(outer, given)["__interrupt__"])
    assert later == [later[0]] * 4
    assert len(questions(invoke(outer, Command(resume={first: BY_HAND})))) == 1
    assert invoke(outer, Command(resume={later[0]: NOTE}))["artifacts"] == {"a": BY_HAND, "b": NOTE}


def test_a_handler_may_run_a_plan_of_its_own(invoke, saver):
    inner = build_graph(compile(chain(*map(stage, "xy"))), noting(seen := [], waiting_at("xy")))
    graph = build_graph(compile(chain(stage("a"))), lambda step: inner.invoke({})["artifacts"]["y"], checkpointer=saver)
    result = invoke(graph, {})
    for answer in ("invalid", NOTE, BY_HAND):
        (asked,) = result["__interrupt__"]
        result = invoke(graph, Command(resume={asked.id: answer}))
    assert (result["artifacts"], seen) == ({"a": BY_HAND}, ["x", "y"])


def test_what_a_handler_streams_comes_from_its_stage(saver):
    def work(step):
        get_stream_writer()(step.stage.id)
        return {"summary": FakeListChatModel(responses=["x"]).invoke("?").content}

    graph = build_graph(branches("a", "b"), work, checkpointer=saver)
    chunks = list(graph.stream({}, THREAD, stream_mode=["custom", "messages"]))
    assert sorted(chunk for mode, chunk in chunks if mode == "custom") == ["a", "b", "last"]
    assert {chunk[1]["langgraph_node"] for mode, chunk in chunks if mode == "messages"} == {"a", "b", "last"}


def test_a_breakpoint_loses_no_step_that_was_under_way(invoke, saver):
    seen = []
    graph = build_graph(branches("a", "b"), noting(seen), checkpointer=saver)
    invoke(graph, {}, interrupt_before=["b"])
    assert "b" not in seen
    assert (invoke(graph, None, interrupt_before=["b"])["status"], "last" in seen) in [
        ("done", True),
        ("running", False),
    ]
    assert (invoke(graph, None)["status"], sorted(seen)) == ("done", ["a", "b", "last"])


def test_going_back_to_a_checkpoint_is_refused_and_forgets_nothing(invoke, saver):
    seen = []
    compiled = priced(chain(*(stage(name, "draft") for name in "abc")), draft=1)
    graph = build_graph(compiled, noting(seen, waiting_at("c")), checkpointer=saver)
    invoke(graph, {})
    (before_b,) = (state.config for state in graph.get_state_history(THREAD) if state.next == ("b",))
    with pytest.raises(RunError, match="cannot go back"):
        invoke(graph, None, before_b)
    assert len(questions(invoke(graph, None, graph.get_state(THREAD).config))) == 1
    # A fork is the latest checkpoint, and the run goes on there as it stands.
    assert len(questions(invoke(graph, None, graph.update_state(before_b, None)))) == 1
    assert invoke(graph, Command(resume=NOTE))["status"] == "done"
    assert ("".join(seen), graph.status(THREAD)["spent"]) == ("abc", 3)


class DyingSaver(InMemorySaver):
    """Stores nothing from its nth write on, as if the process were gone."""

    writes_left = 0

    def put(self, *arguments):
        self._live()
        return super().put(*arguments)

    def put_writes(self, *arguments):
        self._live()
        return super().put_writes(*arguments)

    def _live(self):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise OSError("gone")


@pytest.mark.parametrize("writes", range(0, 70, 4))
@pytest.mark.parametrize("chains", [["abc"], ["ab", "c"]])
def test_cut_off_at_any_write_it_repeats_no_step_whose_result_was_stored(invoke, chains, writes):
    saver, seen = DyingSaver(), []
    graph = build_graph(branches(*chains), noting(seen, lambda step: {"summary": step.stage.id}), checkpointer=saver)
    saver.writes_left = writes
    try:
        invoke(graph, {})
    except OSError:
        saver.writes_left, stored = 1000, graph.current(THREAD).artifacts if writes > 1 else {}
        assert len(set(seen) - set(stored)) <= len(chains)
        invoke(graph, None if writes > 1 else {})
        assert [name for name in stored if Counter(seen)[name] > 1] == []
    assert graph.get_state(THREAD).values["artifacts"] == {name: {"summary": name} for name in [*"abc", "last"]}


def long_loop(visits):
    def work(step):
        return PATCH if step.stage.id == "write" else verdict("pass" if step.id == f"review#{visits}" else "fail")

    return compile(review_loop(max_visits=visits)), work


def test_the_longest_run_finishes_however_it_is_called():
    graph = build_graph(*long_loop(20))

    async def last_event():
        return [event async for event in graph.astream_events({}, version="v2")][-1]["data"]["output"]

    results = [graph.invoke({}, {"recursion_limit": 5}), *graph.batch([{}, {}]), asyncio.run(last_event())]
    results += asyncio.run(graph.abatch([{}]))
    assert [(result["status"], len(result["run"]["log"])) for result in results] == [("done", 40)] * 5


def test_a_handlers_own_graph_has_the_callers_recursion_limit(invoke):
    limits = []
    own = StateGraph(Note).add_node("look", lambda _: limits.append(get_config().get("recursion_limit")))
    own = own.add_edge(START, "look").add_edge("look", END).compile()
    own.invoke(NOTE)
    graph = build_graph(compile(chain(stage("a"))), lambda step: own.invoke(NOTE))
    invoke(graph, {}, None)
    invoke(graph, {}, {"recursion_limit": 7})
    assert limits == [limits[0], limits[0], 7]
    endless = StateGraph(Note).add_node("on", lambda _: {}).add_edge(START, "on").add_edge("on", "on").compile()
    graph = build_graph(compile(chain(stage("a"))), lambda step: endless.invoke(NOTE))
    assert GraphRecursionError.__name__ in invoke(graph, {}, {"recursion_limit": 7})["reason"]


def test_checkpoints_grow_in_step_with_the_run():
    def stored_bytes(visits):
        with SqliteSaver.from_conn_string(":memory:") as saver:
            build_graph(*long_loop(visits), checkpointer=saver).invoke({}, THREAD)
            return bytes_in(saver)

    assert stored_bytes(24) < 4.1 * stored_bytes(6)


def test_a_number_of_any_size_is_stored(invoke, saver, tmp_path):
    (tmp_path / "count.json").write_text('{"type": "object", "properties": {"n": {"type": "integer"}}}')
    (tmp_path / "config.toml").write_text('[kinds.count]\nschema = "count.json"\n')
    data = chain(stage("a", "count"), stage("b", "count"), inputs=[{"name": "given", "kind": "count"}])
    huge = {"n": 2**64}

    def work(step):
        if step.stage.id == "b":
            raise WaitForAnswer(huge)
        return huge

    graph = build_graph(compile(data, registry=Registry.load(tmp_path / "config.toml")), work, checkpointer=saver)
    invoke(graph, {"inputs": {"given": huge}})
    assert graph.status(THREAD)["waiting"] == {"b#1": huge}
    invoke(graph, Command(resume=huge))
    assert graph.get_state(THREAD).values["artifacts"] == {"given": huge, "a": huge, "b": huge}


def test_an_artifact_that_cannot_be_serialised_fails_its_stage(invoke, saver):
    class Odd(BaseModel):
        model_config = ConfigDict(arbitrary_types_allowed=True)
        summary: threading.Event

    graph = build_graph(compile(chain(stage("a"))), lambda step: Odd(summary=threading.Event()), checkpointer=saver)
    result = invoke(graph, {})
    assert (result["status"], "serialize" in result["reason"]) == ("failed", True)

"""A LangGraph thread holds one run of one plan."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from plans import NOTE, chain, stage

from plan_compiler import InvalidArtifact, RunError, compile
from plan_compiler.engines.langgraph import build_graph

THREAD = {"configurable": {"thread_id": "1"}}
FIRST, SECOND = {"inputs": {"ticket": NOTE}}, {"inputs": {"ticket": {"summary": "second"}}}


def plan_of(*names):
    return compile(chain(*map(stage, names), inputs=[{"name": "ticket", "kind": "analysis"}]))


def asking_at(name):
    return lambda step: interrupt("ask a person") if step.stage.id == name else NOTE


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.fixture(params=["invoke", "ainvoke"])
def invoke(request, saver):
    def run(given, stop_at=None, stages="ab"):
        graph = build_graph(plan_of(*stages), asking_at(stop_at), checkpointer=saver)
        return graph.invoke(given, THREAD) if request.param == "invoke" else asyncio.run(graph.ainvoke(given, THREAD))

    return run


def test_a_new_run_keeps_nothing_of_the_last(invoke):
    assert invoke(FIRST)["status"] == "done"
    result = invoke(SECOND, stop_at="a")
    assert (result["status"], result["artifacts"], result["run"]["log"]) == ("running", SECOND["inputs"], [])
    assert invoke(None)["artifacts"] == SECOND["inputs"] | {"a": NOTE, "b": NOTE}


@pytest.mark.parametrize("given", [{}, {"inputs": None}, {"inputs": {}}])
def test_the_last_inputs_are_not_run_again(invoke, given):
    invoke(FIRST)
    with pytest.raises(RunError, match="needs the input `ticket`"):
        invoke(given)


@pytest.mark.parametrize("stop_at", ["a", "b", None])
@pytest.mark.parametrize("stages", ["a", "xy"])
@pytest.mark.parametrize("given", [None, Command(resume=NOTE)])
def test_another_plan_cannot_resume_a_thread(invoke, stop_at, stages, given):
    invoke(FIRST, stop_at)
    with pytest.raises(RunError, match="belongs to plan"):
        invoke(given, stages=stages)
    assert list(invoke(None)["artifacts"]) == ["ticket", "a", "b"]


def test_another_plan_starts_only_once_the_run_has_ended(invoke):
    invoke(FIRST, stop_at="a")
    with pytest.raises(RunError, match="belongs to plan"):
        invoke(FIRST, stages="x")
    assert invoke(FIRST)["status"] == "done"
    assert list(invoke(FIRST, stages="x")["artifacts"]) == ["ticket", "x"]


@pytest.mark.parametrize("stop_at", ["a", "b"])
@pytest.mark.parametrize("refused", [SECOND, {"inputs": {"ticket": 5}}, {"inputs": 5}, "text"])
def test_a_refused_input_leaves_the_thread_as_it_was(invoke, stop_at, refused):
    invoke(FIRST, stop_at)
    with pytest.raises((RunError, InvalidArtifact)):
        invoke(refused, stop_at)
    result = invoke(Command(resume={"summary": "by hand"}), stop_at)
    assert result["artifacts"] == {"ticket": NOTE, "a": NOTE, "b": NOTE, stop_at: {"summary": "by hand"}}


def test_only_inputs_that_the_plan_asks_for_are_stored(invoke, saver):
    result = invoke({"inputs": {"ticket": {"summary": "wanted"}, "token": "private"}})
    stored = repr([result, *saver.list(THREAD)])
    assert ("wanted" in stored, "private" in stored) == (True, False)


def test_an_input_cannot_pose_as_a_finished_run(invoke):
    finished = invoke(FIRST)
    assert invoke(finished | {"status": "running"}, stop_at="a")["run"]["log"] == []


@pytest.mark.parametrize("own_saver", [None, InMemorySaver()])
def test_the_graph_can_be_a_node_of_another(saver, own_saver):
    inner = build_graph(plan_of("a", "b"), asking_at("b"), checkpointer=own_saver)
    outer = StateGraph(dict).add_node("plan", lambda state: inner.invoke(FIRST)).add_edge(START, "plan").compile(saver)
    outer.invoke({}, THREAD)
    assert outer.invoke(Command(resume=NOTE), THREAD)["status"] == "done"

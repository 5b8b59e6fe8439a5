"""A thread takes little room, and a run that waits outlasts the pruning of its thread."""

import json
import random

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command, interrupt
from on_langgraph import BY_HAND, THREAD, Killed, branches, bytes_in, noting, prune, questions, waiting_at
from plans import NOTE, chain, stage

from plan_compiler import RunError, compile
from plan_compiler.engines.langgraph import build_graph

both_prunings = pytest.mark.parametrize("keeps", ["one", "one of each namespace"])


@pytest.fixture
def saver():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        yield saver


def pruned(saver, keeps):
    prune(saver.conn, "writes", keeps)


@both_prunings
def test_a_run_outlasts_pruning_between_any_two_calls(saver, keeps):
    seen = []
    graph = build_graph(branches("xab", "yc"), noting(seen, waiting_at("abc")), checkpointer=saver)
    answers = [Command(resume={f"group#1/{name}#1": BY_HAND}) for name in "acb"]
    for given in ({}, None, Command(resume={"group#1/a#1": "invalid"}), *answers, None):
        result, status = graph.invoke(given, THREAD), graph.status(THREAD)
        pruned(saver, keeps)
        assert (graph.status(THREAD), graph.get_state(THREAD).values["run"]) == (status, result["run"])
    assert (result["status"], sorted(seen)) == ("done", ["a", "b", "c", "last", "x", "y"])


@both_prunings
def test_a_handler_gets_all_its_answers_after_pruning(saver, keeps):
    graph = build_graph(
        compile(chain(stage("a"))), lambda step: {"summary": interrupt("1?") + interrupt("2?")}, checkpointer=saver
    )
    graph.invoke({}, THREAD)
    pruned(saver, keeps)
    assert questions(graph.invoke(Command(resume="x"), THREAD)) == ["2?"]
    pruned(saver, keeps)
    assert graph.invoke(Command(resume={"a#1@2": "y"}), THREAD)["artifacts"] == {"a": {"summary": "xy"}}


@both_prunings
def test_a_run_that_was_pruned_outlasts_a_crash_too(saver, keeps):
    deaths, seen = [Killed()], []

    def work(step):
        if step.stage.id == "d" and deaths:
            raise deaths.pop()
        return waiting_at("b")(step)

    graph = build_graph(compile(chain(*map(stage, "abcd"))), noting(seen, work), checkpointer=saver)
    graph.invoke({}, THREAD)
    pruned(saver, keeps)
    with pytest.raises(Killed):
        graph.invoke(Command(resume=BY_HAND), THREAD)
    # A real crash leaves no backup.
    saver.conn.execute("delete from writes where channel = '__scheduled__'")
    assert (graph.invoke(None, THREAD)["status"], "".join(seen)) == ("done", "abcdd")


def test_a_thread_that_has_lost_part_of_its_run_starts_nothing(saver):
    seen = []
    graph = build_graph(compile(chain(*map(stage, "ab"))), noting(seen, waiting_at("b")), checkpointer=saver)
    graph.invoke({}, THREAD)
    pruned(saver, "one")
    saver.conn.execute("delete from writes")
    for given in ({}, None, Command(resume=BY_HAND)):
        with pytest.raises(RunError, match="lost a checkpoint"):
            graph.invoke(given, THREAD)
    assert seen == ["a", "b"]


def test_an_artifact_is_stored_twice_however_many_questions_follow(saver):
    large = {"summary": random.Random(0).randbytes(1_000_000).hex()}
    graph = build_graph(
        compile(chain(*map(stage, "abcde"))),
        lambda step: large if step.stage.id == "a" else waiting_at("bcde")(step),
        checkpointer=saver,
    )
    graph.invoke({}, THREAD)
    for name in "bcde":
        result = graph.invoke(Command(resume={f"{name}#1": NOTE}), THREAD)
    assert result["artifacts"]["a"] == large
    assert bytes_in(saver) < 2.1 * len(large["summary"])


@pytest.mark.parametrize("keeps", [None, "one", "one of each namespace"])
def test_a_retry_stores_no_artifact_again(saver, keeps):
    large = {"summary": random.Random(0).randbytes(1_000_000).hex()}
    graph = build_graph(
        compile(chain(*map(stage, "ab"))), lambda step: large if step.stage.id == "a" else 1 / 0, checkpointer=saver
    )
    graph.invoke({}, THREAD)
    if keeps:
        pruned(saver, keeps)
    for _ in range(3):
        result = graph.invoke({"from_run": graph.current(THREAD).retry()}, THREAD)
    assert bytes_in(saver) < 2.1 * len(large["summary"])
    # Without the backup, the run is read from its entries.
    saver.conn.execute("delete from writes where channel = '__scheduled__'")
    assert (graph.current(THREAD).to_dict(), len(result["run"]["retried"])) == (result["run"], 3)


def test_the_graph_says_what_it_takes_and_gives():
    graph = build_graph(compile(chain(stage("a"))), print)
    assert list(graph.get_input_jsonschema()["properties"]) == [
        "inputs",
        "from_run",
        "answer",
        "release",
        "fail",
        "cancel",
        "by",
    ]
    assert "inputs" in json.dumps(graph.input_schema.model_json_schema())
    assert {"status", "reason", "artifacts", "run"} <= graph.get_output_jsonschema()["properties"].keys()

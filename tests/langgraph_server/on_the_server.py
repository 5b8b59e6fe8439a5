"""A plan with an approval runs under `langgraph dev`.

The server pins its own versions of several libraries, so this file is no part of the main suite. In an environment
that has this package, pytest and `langgraph-cli[inmem]`:

    pytest --noconftest tests/langgraph_server/on_the_server.py
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

PATIENCE = 180
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}
START = {"inputs": {"ticket": {"summary": "Release 2.0"}}}
YES = {"summary": "Yes."}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).parent, tmp_path_factory.mktemp("server") / "app")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(port)]
    # With no key, the server has no account to report to.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LANG")} | OFFLINE
    with subprocess.Popen([Path(sys.executable).with_name("langgraph"), *words], cwd=folder, env=environment) as server:
        try:
            client, deadline = (
                get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None),
                time.monotonic() + PATIENCE,
            )
            while not is_up(client):
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.3)
            yield client
        finally:
            server.terminate()


def is_up(client):
    with suppress(httpx.HTTPError):
        return client.assistants.search()


@pytest.fixture
def waiting(client):
    """A thread that waits for its approval."""
    thread = client.threads.create()["thread_id"]
    (asked,) = client.runs.wait(thread, "release", input=START)["__interrupt__"]
    assert asked["value"] == {"step": "both#1/approve#1", "question": "May it ship?", "problem": None}
    return thread


def finish(client, thread, place):
    (asked,) = client.runs.wait(thread, "release", command={"resume": YES})["__interrupt__"]
    with pytest.raises(Exception, match="RunError"):
        client.runs.wait(thread, "release", command={"resume": YES})
    return client.runs.wait(thread, "release", command={"resume": {asked["id"]: place}})


def test_the_graph_has_its_schemas(client):
    schemas = client.assistants.get_schemas(client.assistants.search(graph_id="release")[0]["assistant_id"])
    assert "inputs" in schemas["input_schema"]["properties"]
    assert "artifacts" in schemas["output_schema"]["properties"]
    assert "artifacts" in schemas["state_schema"]["properties"]


def test_a_run_waits_takes_each_answer_once_and_ends(client, waiting):
    assert client.threads.get(waiting)["status"] == "interrupted"
    assert client.threads.get_state(waiting)["values"]["artifacts"]["notes"] == {"summary": "Release 2.0"}
    result = finish(client, waiting, "staging")
    assert (result["status"], result["artifacts"]["release"]) == ("done", {"summary": "staging"})
    for stored in (
        client.threads.get(waiting),
        client.threads.get_state(waiting),
        client.threads.get_history(waiting)[0],
    ):
        assert stored["values"]["run"] == result["run"]


def test_a_copy_of_a_thread_goes_its_own_way(client, waiting):
    copy = client.threads.copy(waiting)["thread_id"]
    assert finish(client, copy, "east")["artifacts"]["release"] == {"summary": "east"}
    assert finish(client, waiting, "west")["artifacts"]["release"] == {"summary": "west"}


def test_a_run_is_cancelled(client, waiting):
    assert client.runs.wait(waiting, "release", input={"cancel": "too late"})["reason"] == "cancelled: too late"


class Refund:
    """A thread of the graph `refund`, or of `outer`, which has that as a node."""

    def __init__(self, client, graph, ticket):
        self.client, self.graph, self.thread = client, graph, client.threads.create()["thread_id"]
        self.result = client.runs.wait(self.thread, graph, input={"inputs": {"ticket": {"id": ticket}}})

    @property
    def asked(self):
        (asked,) = self.result["__interrupt__"]
        return asked

    def command(self, **command):
        given = (
            {"input": command} if self.graph == "refund" else {"config": {"configurable": {"plan_command": command}}}
        )
        self.result = self.client.runs.wait(self.thread, self.graph, **given)

    def approve(self, by):
        self.command(answer={self.asked["id"]: {"approved": True}}, by=by)


@pytest.mark.parametrize("graph", ["refund", "outer"])
def test_two_managers_approve_and_a_payment_is_held_released_and_made_once(client, graph):
    first, second = (Refund(client, graph, f"flaky {graph}") for _ in range(2))
    for refund in (first, second):
        refund.approve("Mary")
        assert refund.asked["value"]["question"] == "Refund it?"
        refund.approve("Omar")
        if refund is first:
            assert refund.asked["value"]["question"]["held"] == "may_have_acted"
            refund.command(release=refund.asked["id"], by="Omar")
        assert refund.result["artifacts"]["payment"] == {"ref": "call 2"}


def test_a_payment_that_the_server_cancels_is_held(client):
    refund = Refund(client, "refund", "endless")
    refund.approve("Mary")
    answer = {"answer": {refund.asked["id"]: {"approved": True}}, "by": "Omar"}
    run, deadline = client.runs.create(refund.thread, "refund", input=answer), time.monotonic() + PATIENCE
    while client.threads.get_state(refund.thread)["values"]["run"]["events"][-1].get("step") != "pay#1":
        assert time.monotonic() < deadline
        time.sleep(0.1)
    time.sleep(1)
    client.runs.cancel(refund.thread, run["run_id"], wait=True)
    while client.threads.get_state(refund.thread)["values"]["run"]["events"][-1].get("ending") != "stopped":
        assert time.monotonic() < deadline
        time.sleep(0.1)
    refund.result = client.runs.wait(refund.thread, "refund")
    assert refund.asked["value"]["question"]["held"] == "may_have_acted"


def test_every_stream_mode_works(client):
    modes = ["values", "updates", "messages-tuple", "custom", "events", "debug", "checkpoints", "tasks"]
    thread = client.threads.create()["thread_id"]
    parts = list(client.runs.stream(thread, "release", input=START, stream_mode=modes, stream_subgraphs=True))
    assert {"values", "updates", "debug"} <= {part.event for part in parts}
    assert [part.data for part in parts if part.event == "error" or "plan_compiler." in str(part.data)] == []

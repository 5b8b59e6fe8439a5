"""Commands and people do steps, as the config says."""

import asyncio
import json
import sys
import time
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from plans import chain, stage
from systems import posix_only

from plan_compiler import Kind, Registry, compile
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.workers import Workers, WorkerSetupError
from plan_compiler.workers.commands import CommandWorker

pytestmark = [posix_only, pytest.mark.usefixtures("project")]

KINDS = {
    "note": Kind({"type": "object"}, cost=2),
    "text": {"type": "string"},
    "paid": Kind({"type": "object"}, llm_emitted=False),
}
# The child and its own child ignore SIGTERM. Once both run, their ids are in the file `ids`.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & echo $$ $! > new; mv new ids; wait"]


def python(program, **keys):
    return {"command": [sys.executable, "-c", f"import json, os, sys\n{program}"], **keys}


def runner_for(worker, kind="note", prompt="Do it.", **options):
    workers = Workers(Registry(KINDS, workers={"kinds": {kind: worker}}))
    plan = compile(chain(stage("a", kind=kind, prompt=prompt), goal="Get there"), registry=workers.registry)
    return workers.runner(plan, **options)


def living_processes():
    states = (Path(f"/proc/{number}/stat") for number in Path("ids").read_text().split())
    return [state for state in states if state.exists() and state.read_text().split()[2] != "Z"]


def test_the_step_comes_on_standard_input_and_nothing_of_it_in_the_words():
    prompt = "$(touch hacked); `touch hacked` \u2028 é"
    worker = python("print(json.dumps({'step': json.load(sys.stdin), 'words': sys.argv[1:]}))")
    worker["command"] += ["$HOME", "{prompt}", "*"]
    answer = runner_for(worker, prompt=prompt, name="monday").run()["artifacts"]["a"]
    step = answer["step"]
    assert (answer["words"], Path("hacked").exists()) == (["$HOME", "{prompt}", "*"], False)
    assert (step["run"], step["id"], step["goal"], step["stage"]["prompt"]) == ("monday", "a#1", "Get there", prompt)
    assert prompt in step["messages"][0]["content"]


def test_a_command_runs_in_the_folder_of_its_config(project):
    (project / "team").mkdir()
    (project / "team/own.toml").write_text(
        '[kinds.text]\nschema = {type = "string"}\n[workers.kinds]\ntext = {command = ["./where"]}'
    )
    (project / "team/where").write_text("#!/bin/sh\npwd\n")
    (project / "team/where").chmod(0o755)
    workers = Workers("team/own.toml")
    plan = workers.compiler.compile(chain(stage("a", kind="text")))
    assert workers.runner(plan).run()["artifacts"] == {"a": str(project / "team")}


def test_output_is_read_as_a_reply_and_asked_for_again_with_feedback():
    program = "print('Done:\\n```json\\n{\"n\": 1}\\n```' if json.load(sys.stdin)['feedback'] else 'Working...')"
    assert runner_for(python(program)).run()["artifacts"] == {"a": {"n": 1}}


def test_a_command_that_acts_on_the_world_is_not_repeated_for_a_bad_answer():
    result = runner_for(python("open('calls', 'a').write('x')"), "paid").run()
    assert (result["status"], Path("calls").read_text()) == ("failed", "x")


def test_a_command_need_not_read_a_large_step():
    assert runner_for({"command": ["echo", "{}"]}, prompt="x" * 1_000_000).run()["status"] == "done"


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        ("print('{}'); sys.stderr.write('x' * 500_000 + 'the cause'); sys.exit(3)", "xxxthe cause"),
        ("sys.exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "was ended by signal 9"),
        ("while True: print('y' * 100_000)", "more than 16 MiB to standard output"),
        ('sys.stdout.buffer.write(b\'{"a": "\\xff"}\')', "is not valid UTF-8"),
    ],
)
def test_a_failure_names_its_cause(program, ending):
    reason = runner_for(python(program)).run()["failed"]["a#1"]
    assert reason.endswith(ending) and len(reason) < 2200


@pytest.mark.parametrize("program", ["sys.exit(key)", "sys.exit(key + 'x' * 1990)", "print(json.dumps({'k': key}))"])
def test_no_key_is_stored(monkeypatch, program):
    monkeypatch.setenv("SHOP_API_KEY", "sk-abcdefghij0123456789")
    stored = json.dumps(runner_for(python(f"key = os.environ['SHOP_API_KEY']; {program}")).run())
    assert "0123456789" not in stored and "API_KEY]" in stored


def test_a_short_password_is_left_in_an_answer(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    assert runner_for({"command": ["echo", "Use postgres"]}, "text").run()["artifacts"] == {"a": "Use postgres"}


def test_the_time_limit_ends_the_whole_group():
    result = runner_for({"command": STUBBORN, "seconds": 1, "tries": 1}).run()
    assert ("more than its 1 s" in result["reason"], living_processes(), result["spent"]) == (True, [], 2)


@pytest.mark.parametrize("is_starting", [True, False])
def test_cancelling_ends_the_whole_group(is_starting):
    async def interrupt():
        step = compile(chain(stage("a"))).start().ready[0]
        running = asyncio.create_task(CommandWorker(STUBBORN, Path())(step))
        # After two turns of the loop the process exists, but asyncio has not yet handed it over.
        for _ in range(2 if is_starting else 50):
            await asyncio.sleep(0)
        while not Path("ids").exists():
            time.sleep(0.01)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(interrupt())
    assert living_processes() == []


def test_what_a_command_leaves_running_neither_holds_up_nor_outlives_its_step():
    result = runner_for({"command": ["sh", "-c", "sleep 600 & echo $! > ids; echo {}"]}).run()
    assert (result["status"], living_processes()) == ("done", [])


def test_the_same_workers_serve_another_engine():
    worker = python("print(json.dumps({'goal': json.load(sys.stdin)['goal']}))")
    workers = Workers(Registry(KINDS, workers={"kinds": {"note": worker, "text": {"person": True}}}))
    plan = workers.compiler.compile(chain(stage("a", "note"), stage("b", "text", needs=["a"]), goal="Get there"))
    graph = build_graph(plan, workers.work_for(plan), policies=workers.policies_for(plan), checkpointer=InMemorySaver())
    (asked,) = graph.invoke({"inputs": {}}, {"configurable": {"thread_id": "t"}})["__interrupt__"]
    assert '{"a": {"goal": "Get there"}}' in json.dumps(asked.value)


def test_a_person_is_asked_the_prompt():
    runner = runner_for({"person": True, "wait_seconds": 600})
    assert runner.run()["waiting"] == {"a#1": {"prompt": "Do it.", "inputs": {}}}
    runner.answer("a#1", {"n": 1})
    assert runner.run()["status"] == "done"


@pytest.mark.parametrize(
    ("worker", "words"),
    [
        ({"command": ["no-such-program"]}, "workers.kinds.paid: the program `no-such-program` is not on the PATH"),
        ({"command": ["echo hello"]}, "no shell runs it"),
        ({"command": ["tools/pay"]}, "tools/pay is not an executable file"),
        ({"command": ["echo", "\0"]}, "NUL"),
        ({"command": ["echo"], "tries": 2.0}, "workers.kinds.paid: `tries` must be a whole number"),
        ({"model": "anthropic:claude-sonnet-5-5"}, "needs a command or a person"),
    ],
)
def test_a_worker_that_cannot_start_is_refused_before_the_run(worker, words):
    with pytest.raises(WorkerSetupError, match=words):
        runner_for(worker, "paid")


def test_there_is_no_default_worker():
    workers = Workers(Registry(KINDS, workers={"kinds": {"note": {"person": True}}}))
    plan = compile(chain(stage("a", kind="note"), stage("b", kind="paid")), registry=workers.registry)
    with pytest.raises(WorkerSetupError, match=r"nobody would do `b`.*`paid`"):
        workers.runner(plan)
    assert ["`note`" in workers.compiler.prompt("Go"), "`paid`" in workers.compiler.prompt("Go")] == [True, False]


def test_a_worker_that_the_plan_does_not_use_is_no_obstacle():
    kinds = {"notes": KINDS["note"], "note": KINDS["note"], "a": KINDS["note"]}
    unused = {"command": ["no-such-program"], "tries": 1}
    workers = Workers(Registry(kinds, workers={"kinds": {"note": {"person": True}, "notes": unused, "a": unused}}))
    assert workers.runner(workers.compiler.compile(chain(stage("a", kind="note")))).run()["status"] == "waiting"

"""Commands and people do steps, as the config says."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from plans import chain, stage
from systems import posix_only

from plan_compiler import Kind, Registry, compile
from plan_compiler.base.errors import NotStarted
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.workers import Workers, WorkerSetupError
from plan_compiler.workers.command_worker import CommandWorker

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


def step_of(kind="paid"):
    return compile(chain(stage("a", kind)), registry=Registry(KINDS)).start().ready[0]


def worker_of(program):
    return CommandWorker(python(f"import signal, time\n{program}")["command"], Path())


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def stopped(worker, step, times=1):
    """Cancel the step once its command has made the file `ready`, and give the ended task."""
    running = asyncio.create_task(worker(step))
    await asyncio.to_thread(wait_until, Path("ready").exists)
    for _ in range(times):
        running.cancel()
        await asyncio.sleep(0.02)
    await asyncio.wait([running])
    return running


def on_sigterm(action):
    return f"def stop(*_):\n    {action}\nsignal.signal(15, stop); open('ready', 'w'); time.sleep(600)"


PAYS_WHEN_STOPPED = on_sigterm("time.sleep(0.2); open('paid', 'a').write('x'); print('{\"ref\": 7}'); sys.exit(0)")


@pytest.mark.parametrize("times", [1, 3])
def test_a_receipt_that_comes_while_a_command_is_stopped_is_kept(times):
    ended = asyncio.run(stopped(worker_of(PAYS_WHEN_STOPPED), step_of(), times))
    assert (Path("paid").read_text(), ended.result()) == ("x", '{"ref": 7}')


def test_so_is_one_that_comes_while_the_loop_shuts_down():
    async def leave():
        running = asyncio.create_task(worker_of(PAYS_WHEN_STOPPED)(step_of()))
        await asyncio.to_thread(wait_until, Path("ready").exists)
        return running

    assert asyncio.run(leave()).result() == '{"ref": 7}'


@pytest.mark.parametrize("action", ["sys.exit(0)", "print('Half a'); sys.exit(1)"])
def test_a_stopped_command_that_is_silent_or_fails_has_not_answered(action):
    assert asyncio.run(stopped(worker_of(on_sigterm(action)), step_of("text"))).cancelled()


def test_a_command_that_ends_while_its_runner_is_suspended_keeps_its_receipt():
    program = "sys.stdin.read(); open('new', 'w').write(str(os.getpid())); os.rename('new', 'ids'); print('{}')"

    async def suspend():
        running = asyncio.create_task(worker_of(program)(step_of()))
        while not Path("ids").exists():
            await asyncio.sleep(0)
            time.sleep(0.3)
        # The loop stands still until the command has ended, and its time limit is then the first thing that it sees.
        wait_until(lambda: not living_processes())
        running.cancel()
        return await running

    assert asyncio.run(suspend()) == "{}"


# It keeps its child in another group, and ends it on SIGTERM, as a coding agent does.
AGENT = """
import os, signal, subprocess, sys, time
sys.stdin.read()
child = subprocess.Popen(["sleep", "60"], start_new_session=True)
signal.signal(15, lambda *_: (time.sleep(0.3), child.kill(), sys.exit(1)))
open("new", "w").write(f"{os.getpid()} {child.pid}"); os.rename("new", "ids"); open("ready", "w")
time.sleep(60)
"""
IN_A_SCRIPT = ["sh", "-c", '"$0" -c "$1"; echo over', sys.executable, AGENT]


def test_an_agent_in_a_script_has_time_to_end_its_own_children():
    asyncio.run(stopped(CommandWorker(IN_A_SCRIPT, Path()), step_of()))
    wait_until(lambda: not living_processes())


@pytest.mark.parametrize("words", [IN_A_SCRIPT, ["sh", "-c", f"read _; {STUBBORN[2]}"]], ids=["agent", "stubborn"])
def test_a_killed_runner_leaves_nothing_running(words):
    program = f"""
from plan_compiler import Registry
from plan_compiler.workers import Workers
workers = Workers(Registry({{"k": {{}}}}, workers={{"kinds": {{"k": {{"command": {words!r}}}}}}}))
workers.runner(workers.compiler.compile({chain(stage("a", "k"))!r})).run()
"""
    with subprocess.Popen([sys.executable, "-c", program]) as runner:
        wait_until(Path("ids").exists)
        runner.send_signal(signal.SIGKILL)
    wait_until(lambda: not living_processes())


def test_a_cause_on_standard_output_is_in_the_failure():
    reason = runner_for(python("print('Not logged in'); sys.exit('Warning: old version')")).run()["reason"]
    assert reason.endswith("status 1: Not logged in\nWarning: old version")


def wrapping(output, field, status=0):
    return python(f"open('calls', 'a').write('x'); print({json.dumps(output)!r}); sys.exit({status})", answer=field)


@pytest.mark.parametrize(
    ("kind", "output", "field", "answer"),
    [
        ("note", {"type": "result", "result": 'Done:\n```json\n{"n": 1}\n```'}, "result", {"n": 1}),
        ("note", {"result": "Done", "structured_output": {"n": 1}}, "structured_output", {"n": 1}),
        ("text", {"reply": {"text": "Dear team"}}, "reply.text", "Dear team"),
    ],
)
def test_a_worker_names_where_its_answer_lies(kind, output, field, answer):
    result = runner_for(wrapping(output, field), kind).run()
    assert (result["artifacts"], Path("calls").read_text()) == ({"a": answer}, "x")


@pytest.mark.parametrize(
    ("output", "status", "words"),
    [
        ({"subtype": "error_max_turns"}, 0, "an answer in `result`.*error_max_turns"),
        ({"result": None}, 0, "an answer in `result`"),
        ([{"result": "{}"}], 0, "not a JSON object"),
        ({"result": "Not logged in", "usage": "x" * 3000}, 1, "status 1: Not logged in$"),
    ],
)
def test_a_wrapper_with_no_answer_fails_at_once(output, status, words):
    result = runner_for(wrapping(output, "result", status)).run()
    assert re.search(words, result["reason"]) and Path("calls").read_text() == "x"


def test_status_75_says_that_nothing_was_done_so_even_a_payment_is_tried_again():
    program = "if json.load(sys.stdin)['attempt'] < 3: sys.exit(75)\nopen('paid', 'a').write('x'); print('{}')"
    result = runner_for(python(program, backoff_seconds=0.001), "paid").run()
    assert (result["status"], Path("paid").read_text()) == ("done", "x")
    assert runner_for(python(program, backoff_seconds=0.001)).run()["spent"] == 2


def test_a_command_that_cannot_start_says_so_and_costs_nothing():
    Path("pay").write_text("#!/no/such/shell\n")
    Path("pay").chmod(0o755)
    with pytest.raises(NotStarted, match="cannot be started"):
        asyncio.run(CommandWorker(["./pay"], Path.cwd())(step_of()))
    result = runner_for({"command": ["./pay"]}).run()
    assert (result["status"], result["spent"]) == ("failed", 0)


def test_a_command_is_told_its_step_in_the_environment():
    assert runner_for({"command": ["printenv", "PLAN_RUN_STEP"]}, "text").run()["artifacts"] == {"a": "a#1"}
    assert "PLAN_RUN_STEP" not in os.environ


SECRETS = [
    "-----BEGIN KEY-----\nMIIEsesame/+abc\nQWxhZGRpbg==\n-----END KEY-----\n",
    "-----BEGIN KEY-----\r\nMIIEsesame\r\n-----END KEY-----",
    'open"sesame',
    "\u00f6ffne-sesame",
    "back\\slash'<sesame>\U0001f511",
]
ECHOES = [
    "print(json.dumps({'k': key}))",
    "print(json.dumps({key: 1}, ensure_ascii=False).replace('/', '\\\\/').replace('<', '\\\\u003C'))",
    "print(json.dumps({'k': json.dumps({'inner': key})}))",
    "sys.exit(json.dumps(key))",
    "print(key.replace('\\n', '\\n    ')); sys.exit(1)",
    "raise ValueError([key, key.encode(), ascii(key)])",
]


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_is_not_stored_however_it_is_escaped(monkeypatch, caplog, secret, echo):
    monkeypatch.setenv("SHOP_PASSWORD", secret)
    result = runner_for(python(f"key = os.environ['SHOP_PASSWORD']; {echo}")).run()
    assert "sesame" not in json.dumps(result) + caplog.text and "[SHOP_PASSWORD]" in json.dumps(result)
    assert (result["status"] == "done") == echo.startswith("print(json")


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("STRIPE_KEY", "sk_live_0123456789", "[STRIPE_KEY]"),
        ("SHOP_URL", "postgres://shop:0123456789abcdef@db/shop", "postgres://shop:[SHOP_URL]@db/shop"),
        ("SHOP_PUBLIC_KEY", "pk_live_0123456789", "pk_live_0123456789"),
    ],
    ids=["key", "url", "public"],
)
def test_a_secret_is_known_by_its_name_or_its_place_in_a_url(monkeypatch, name, value, stored):
    monkeypatch.setenv(name, value)
    assert Workers(Registry(KINDS)).redacted(value) == stored


def test_what_a_person_is_notified_by_is_a_secret_too(monkeypatch):
    monkeypatch.setenv("MARY_URL", url := "slack://T0123/B0123/sesame")
    monkeypatch.setenv("SHOP_TOKEN", token := "tok-0123456789-sesame")
    people = {"mary": {"roles": ["manager"], "notify": "${MARY_URL}"}}
    tables = {"text": {"command": ["printenv", "MARY_URL"]}, "note": python("sys.exit(os.environ['MARY_URL'])")}
    workers = Workers(Registry(KINDS, people=people, workers={"kinds": tables}))
    result = workers.runner(workers.compiler.compile(chain(stage("a", "text"), stage("b", "note")))).run()
    assert result["artifacts"] == {"a": "[MARY_URL]"} and result["reason"].endswith("[MARY_URL]")
    answer = {"why": [f"See {url}", 1, None], token: True}
    assert workers.redacted(answer) == {"why": ["See [MARY_URL]", 1, None], "[SHOP_TOKEN]": True}
    assert workers.redacted(json.dumps(answer)) == json.dumps(workers.redacted(answer))

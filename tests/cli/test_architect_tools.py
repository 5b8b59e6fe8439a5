"""What a model needs in order to write a plan: from the command line, and from the MCP server."""

import asyncio
import json
import signal
import subprocess
import sys

import jsonpatch
import jsonschema
import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError
from plans import ROOT, chain, stage, write_files
from systems import posix_only

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected, compile

BROKEN = (ROOT / "examples/undeclared-verdict/plan.json").read_text()
TICKET = chain(stage("a", needs=["ticket"]), inputs=[{"name": "ticket", "kind": "analysis"}])
SERVER = ["-m", "plan_compiler", "--mcp"]


def feedback(plan, **options):
    with pytest.raises(ExecutionPlanRejected) as rejection:
        compile(plan, **options)
    return rejection.value.feedback()


def test_feedback_is_what_python_gives(command, project):
    write_files(project, {"bad.json": BROKEN, "good.json": json.dumps(TICKET)})
    assert command("--format", "feedback", "bad.json") == (1, feedback(BROKEN) + "\n", "")
    assert command("--format", "feedback", "good.json") == (0, "", "")


def test_inputs_are_offered_to_the_prompt_and_the_check(command, project):
    write_files(project, {"p.json": json.dumps(TICKET)})
    prompt = ExecutionPlanCompiler().prompt("Fix it", inputs={"ticket": "analysis"})
    assert command("--print", "prompt", "--goal", "Fix it", "--input", "ticket=analysis")[1] == prompt
    assert command("p.json", "--input", "ticket=analysis", "--input", "log=test_report")[0] == 0
    expected = feedback(TICKET, inputs={"log": "analysis"}) + "\n"
    assert command("p.json", "--input", "log=analysis", "--format", "feedback")[:2] == (1, expected)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("p.json --input ticket", "is not SLOT=KIND"),
        ("p.json --input ticket=analysys", "`analysys`, which is not registered"),
        ("--print prompt --input ticket=t.json", "`t.json`, which is not registered"),
        ("p.json --input a=analysis --input a=test_report", "one slot twice"),
        ("--print kinds --input a=analysis", "--input goes with"),
        ("--format feedback p.json p.json", "take one plan"),
        ("--mcp p.json", "take no plan"),
        ("--mcp --init", "only one of"),
        ("--mcp --config absent.toml", "absent.toml: cannot be read"),
    ],
)
def test_bad_usage_names_its_cause(command, project, words, cause):
    write_files(project, {"p.json": json.dumps(TICKET)})
    status, output, problems = command(*words.split())
    assert (status, output, cause in problems) == (2, "", True)


def test_an_editor_marks_a_misspelt_kind(command):
    validator = jsonschema.Draft202012Validator(json.loads(command("--print", "schema")[1]))
    assert [validator.is_valid(chain(stage("a", kind))) for kind in ("analysis", "analysys")] == [True, False]


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.delitem(sys.modules, "plan_compiler.cli.mcp_server", raising=False)
    monkeypatch.setitem(sys.modules, "mcp.server.mcpserver", None)
    status, _, problems = command("--mcp")
    assert (status, "plan-compiler[mcp]" in problems) == (2, True)


def served(project, session, *flags):
    async def connect():
        async with Client(StdioServerParameters(command=sys.executable, args=[*SERVER, *flags], cwd=project)) as client:
            await session(client)

    asyncio.run(connect())


def test_an_agent_gets_the_prompt_feedback_fixes_and_an_explanation(project):
    async def session(client):
        tools = (await client.list_tools()).tools
        assert {tool.name: tool.annotations.read_only_hint for tool in tools} == dict.fromkeys(
            ("architect_prompt", "check_plan", "explain_plan"), True
        )
        prompt = await client.call_tool("architect_prompt", {"goal": "Fix it", "inputs": {"ticket": "analysis"}})
        assert prompt.content[0].text == ExecutionPlanCompiler().prompt("Fix it", inputs={"ticket": "analysis"})
        assert "Ship it" in (await client.get_prompt("architect", {"goal": "Ship it"})).messages[0].content.text

        for plan in (json.loads(BROKEN), f"Here it is:\n```json\n{BROKEN}\n```"):
            result = (await client.call_tool("check_plan", {"plan": plan})).structured_content
            assert (result["ok"], result["digest"], result["feedback"]) == (False, None, feedback(BROKEN))
        repaired = result["repaired_plan"]
        assert jsonpatch.apply_patch(json.loads(BROKEN), result["diagnostics"][0]["fix"]["patch"]) == repaired
        result = (await client.call_tool("check_plan", {"plan": repaired})).structured_content
        assert (result["ok"], result["digest"], result["fixes"]) == (True, compile(repaired).digest, [])
        explained = (await client.call_tool("explain_plan", {"plan": repaired})).content[0].text
        assert ("verify" in explained, "accepted" in explained) == (True, True)

        repeated = json.dumps(TICKET).replace("{", '{"edges": [], ', 1)
        for plan in ("good.json", "", {}, "[1]", '{"stages": [], "\\ud800": 1}', repeated):
            assert (await client.call_tool("check_plan", {"plan": plan})).structured_content["ok"] is False
            assert "rejected" in (await client.call_tool("explain_plan", {"plan": plan})).content[0].text
        refused = await client.call_tool("check_plan", {"plan": TICKET, "inputs": {"ticket": "analysys"}})
        assert (refused.is_error, "not registered" in refused.content[0].text) == (True, True)

    write_files(project, {"good.json": json.dumps(TICKET)})
    served(project, session)
    assert sorted(path.name for path in project.iterdir()) == [".git", "good.json"]


def test_the_server_follows_its_config_and_its_flags(project):
    async def session(client):
        async def check(plan, **more):
            return await client.call_tool("check_plan", {"plan": plan, **more})

        assert (await check(chain(stage("a")))).structured_content["ok"]
        assert not (await check(TICKET, inputs={"ticket": "analysis"})).structured_content["ok"]
        write_files(project, {"own.toml": config.replace("analysis", "survey")})
        assert (await check(chain(stage("a")))).structured_content["diagnostics"][0]["code"] == "unknown-kind"
        write_files(project, {"own.toml": "not toml ["})
        assert "own.toml: does not parse" in (await check(TICKET)).content[0].text
        for goal, cause in (("Ship it", r"own\.toml: does not parse"), (" ", "the goal is blank")):
            with pytest.raises(MCPError, match=cause):
                await client.get_prompt("architect", {"goal": goal})

    config = 'kinds.analysis.schema = {type = "object"}\nkinds.log.schema = {type = "object"}'
    write_files(project, {"own.toml": config})
    served(project, session, "--config", "own.toml", "--input", "log=log")


@posix_only
def test_a_signal_ends_a_server_whose_input_is_still_open(project):
    with subprocess.Popen([sys.executable, *SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGTERM)
        assert server.wait(20) == -signal.SIGTERM

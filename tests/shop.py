"""A small project that pays a bill once a person agrees, and the fixtures that run `plan-run` in it."""

import json
import shlex
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from mock_providers import serving
from plans import equals, plan, stage, write_files

from plan_compiler.cli.run.subcommands import main

PLAN_RUN = Path(sysconfig.get_path("scripts"), "plan-run")
CLAUDE = "anthropic:claude-sonnet-5-5"
YES, NO = '{"approved": true}', '{"approved": false}'
KINDS = """
[kinds.invoice]
schema = {type = "object", properties = {amount = {type = "number"}}, required = ["amount"]}
[kinds.approval]
schema = {type = "object", properties = {approved = {type = "boolean"}}, required = ["approved"]}
concurrent = true
[kinds.payment]
schema = {type = "object", properties = {paid = {type = "number"}}, required = ["paid"]}
llm_emitted = false
cost = 4
[kinds.note]
schema = {type = "string"}
concurrent = true
"""
GATE = '[[gates]]\nbefore = "payment"\nkind = "approval"\nfield = "approved"\nvalue = true\n'
PAY = """
import json, os, sys
step = json.load(sys.stdin)
if os.path.exists("outage"):
    sys.exit("the bank is down")
print(step["run"], step["id"], file=open("ledger", "a"))
print(json.dumps({"paid": step["inputs"]["bill"]["amount"]}))
"""
# It runs until the file `go` exists.
SLOW = ["sh", "-c", "read -r step; echo $$ > new; mv new started; until [ -e go ]; do sleep 0.02; done; echo noted"]
WORKERS = {
    "approval": "{person = true}",
    "payment": f"{{command = {json.dumps([sys.executable, 'pay.py'])}}}",
    "note": f"{{command = {json.dumps(SLOW)}}}",
}


def paying(prompt="Pay this?"):
    stages = [stage("ask", "approval", needs=["bill"], prompt=prompt), stage("pay", "payment", needs=["bill"])]
    edges = ("ask", "pay", equals("approved", True)), ("ask", "failed"), ("pay", "done")
    return plan(stages, *edges, inputs=[{"name": "bill", "kind": "invoice"}])


def configure(extra=GATE, architect=f'"{CLAUDE}"', name="artifacts.config.toml", **workers):
    lines = [f"{kind} = {worker}" for kind, worker in (WORKERS | workers).items() if worker]
    Path(name).write_text("\n".join([KINDS, extra, f"[workers]\narchitect = {architect}", "[workers.kinds]", *lines]))


@pytest.fixture(autouse=True)
def provider(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with serving(monkeypatch) as mock:
        yield mock


@pytest.fixture
def shop(project):
    write_files(project, {"pay.py": PAY, "pay.json": json.dumps(paying()), "bill.json": '{"amount": 40}'})
    configure()


@pytest.fixture
def run(capsys):
    """It runs a line of `plan-run`, and gives its exit status, its output and its errors."""

    def run_line(line):
        try:
            status = main(shlex.split(line.removeprefix("plan-run ")))
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return run_line


START = "start a pay.json --input bill=bill.json"


def status(run, name="a"):
    return json.loads(run(f"status {name} --format json")[1])


def answers_in(output):
    return [line.strip() for line in output.splitlines() if line.startswith("  plan-run answer")]


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError("it never came about")

"""The package loads on first use."""

import subprocess
import sys
from collections import Counter

import pytest
from plans import ROOT, write_files

import plan_compiler

WORKFLOW = """
from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import plan_compiler
if workflow.unsafe.in_sandbox():
    print(plan_compiler.Lock.__name__)

@workflow.defn
class Own:
    @workflow.run
    async def run(self): ...
"""
WORKER = """
import asyncio, own
from temporalio import workflow
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

async def prepare():
    SandboxedWorkflowRunner().prepare_workflow(workflow._Definition.must_from_class(own.Own))

asyncio.run(prepare())
"""


def printed_by(program):
    return subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_every_public_name_loads():
    program = "from plan_compiler import *; print(*sorted(name for name in dir() if name[0] != '_'))"
    assert printed_by(program).split() == sorted(plan_compiler.__all__)


def test_the_first_use_may_be_in_a_temporal_workflow(project):
    write_files(project, {"own.py": WORKFLOW})
    assert printed_by(WORKER) == "Lock\n"


def test_running_a_lock_loads_nothing_that_reads_checks_or_draws():
    folder = ROOT / "tests/fixtures/format-1/gated"
    program = f"""
import json, pathlib, sys
from plan_compiler import InvalidArtifact, Lock, Run, RunError
folder = pathlib.Path({str(folder)!r})
plan = Lock.read(folder / "lock.json").plan
saved = json.loads((folder / "done.run.json").read_text())
run = plan.resume(saved | {{"log": saved["log"][:-1]}})
run.ready[0].response_format
run.advance(run.ready[0].id, saved["log"][-1]["artifact"])
print(run.status, *sys.modules)
"""
    status, *loaded = printed_by(program).split()
    unwanted = (
        "pygraphviz",
        *(f"plan_compiler.{part}" for part in ("api", "architect", "check", "read", "render")),
    )
    assert (status, [name for name in loaded if name.startswith(unwanted)]) == ("done", [])


def test_every_public_error_has_the_one_base_class():
    classes = [found for name in plan_compiler.__all__ if isinstance(found := getattr(plan_compiler, name), type)]
    errors = [found for found in classes if issubclass(found, Exception)]
    assert len(errors) > 1 and all(issubclass(found, plan_compiler.PlanCompilerError) for found in errors)


def test_no_module_name_is_used_twice():
    names = Counter(path.name for folder in ("compiler", "registry") for path in (ROOT / folder).rglob("[a-z]*.py"))
    assert [name for name, count in names.items() if count > 1] == []


SAMPLE = str(ROOT / "prompts/sample_plan.json")
CHECKS = {
    "the call": f"from pathlib import Path; from plan_compiler import compile; compile(Path({SAMPLE!r}))",
    "the command": f"from plan_compiler.cli.main import main; assert main([{SAMPLE!r}]) == 0",
}
UNUSED = (
    *("engines", "workers", "architect.prompt", "check.fixes", "check.external", "check.error_recovery"),
    *("base.git", "cli.commit_hook", "diagnostics.rules"),
    *("cli.emitting", "cli.fixing", "cli.run", "render.explain", "render.page", "render.picture"),
    *("render.run_view", "runtime.interpreter", "runtime.monitor", "runtime.record", "runtime.revision", "runtime.run"),
)


@pytest.mark.parametrize("check", CHECKS)
def test_checking_a_sound_plan_loads_only_what_it_uses(check):
    loaded = printed_by(f"{CHECKS[check]}; import sys; print(*sys.modules)").split()
    unused = ("markdown_it", "pygraphviz", "ruamel", "tomlkit", *(f"plan_compiler.{part}" for part in UNUSED))
    assert "plan_compiler.check.phases" in loaded
    assert [name for name in loaded if name.startswith(unused)] == []

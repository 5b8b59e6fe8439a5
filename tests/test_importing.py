"""The package loads on first use."""

import subprocess
import sys

from plans import write_files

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

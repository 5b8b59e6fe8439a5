"""Runs a lock on an engine, notes each step that it starts, and kills itself the first time that it reaches one.

crashing_worker.py FOLDER STEP [TEMPORAL_ADDRESS]
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from plans import PATCH, verdict

from plan_compiler import Lock

folder, fatal_step, *address = Path(sys.argv[1]), *sys.argv[2:]


def handler(step):
    with (folder / "steps").open("a") as steps:
        print(step.id, file=steps)
    if step.id == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)
    return PATCH if step.stage.id == "write" else verdict("fail" if step.id == "review#1" else "pass")


def on_langgraph():
    from langgraph.checkpoint.sqlite import SqliteSaver

    from plan_compiler.engines.langgraph import build_graph

    is_first = not (folder / "steps").exists()
    with SqliteSaver.from_conn_string(folder / "checkpoints.db") as saver:
        graph = build_graph(Lock.read(folder / "lock.json").plan, handler, checkpointer=saver)
        print(graph.invoke({"inputs": {}} if is_first else None, {"configurable": {"thread_id": "1"}})["status"])


async def on_temporal():
    from temporalio.client import Client
    from temporalio.worker import Worker

    from plan_compiler.engines.temporal import PlanWorkflow, step_activity

    client = await Client.connect(*address)
    async with Worker(client, task_queue=folder.name, workflows=[PlanWorkflow], activities=[step_activity(handler)]):
        print((await client.get_workflow_handle(folder.name).result())["status"])


asyncio.run(on_temporal()) if address else on_langgraph()

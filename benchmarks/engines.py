"""How long each engine takes over sleeping handlers, against the critical path. Run it on an idle machine.

    python benchmarks/engines.py [--unit SECONDS] [--repeats N]

It needs the `test` extra, and `temporal` on the PATH. Every engine stores its run on disk as it goes.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
import uuid
from pathlib import Path
from shutil import which
from typing import NamedTuple

from langgraph.checkpoint.sqlite import SqliteSaver
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

from plan_compiler import Kind, Registry, compile
from plan_compiler.engines.langgraph import build_graph
from plan_compiler.engines.local import Runner
from plan_compiler.engines.temporal import PlanRequest, PlanWorkflow, step_activity

AIM = 1.5
AT_ONCE = 32
ITEMS = 12
LIST = {"type": "array", "items": {"type": "integer"}}
REGISTRY = Registry({"nap": Kind({"type": "object", "properties": {"items": LIST}}, concurrent=True)})


class Workload(NamedTuple):
    name: str
    stages: list
    edges: list
    #: How many units a step sleeps.
    units: object


def nap(name, *needs):
    return {"id": name, "produces": name, "kind": "nap", "needs": list(needs)}


WORKLOADS = [
    Workload(
        "One slow branch, one of six quick steps",
        [{"id": "all", "parallel": ["slow", "q0"]}, nap("slow"), *(nap(f"q{n}") for n in range(6))],
        [("all", "done"), *((f"q{n}", f"q{n + 1}") for n in range(5))],
        lambda step: 6 if step.stage.id == "slow" else 1,
    ),
    Workload(
        "Branches that wait for siblings",
        [
            {"id": "all", "parallel": list("abcde")},
            *(nap("a"), nap("b"), nap("c", "a"), nap("d", "b"), nap("e", "c", "d")),
        ],
        [("all", "done")],
        lambda step: 4 if step.stage.id in "bc" else 1,
    ),
    Workload(
        f"{ITEMS} items of three steps, each slow at another",
        [
            nap("list"),
            {"id": "each", "for_each": {"artifact": "list", "field": "items", "as": "item", "start": "s0"}},
            *(nap(f"s{n}", "item") for n in range(3)),
        ],
        [("list", "each"), ("each", "done"), ("s0", "s1"), ("s1", "s2")],
        lambda step: 4 if step.item and step.stage.id == f"s{step.item[0] % 3}" else 1,
    ),
]
ARTIFACT = {"items": list(range(ITEMS))}


def critical_path(plan, units):
    """In units: the stepper on a clock of its own, with no cap and no overhead."""
    run, now, ends = plan.start(), 0, {}
    while run.ready:
        ends = {step.id: ends.get(step.id, now + units(step)) for step in run.ready}
        first = min(ends, key=ends.get)
        now = ends[first]
        run.advance(first, ARTIFACT)
    return now


async def timed(pending):
    started = time.perf_counter()
    result = await pending
    assert result["status"] == "done", result["reason"]
    return time.perf_counter() - started


async def on_local(plan, work, folder, client):
    return await timed(Runner(plan, work, file=folder / uuid.uuid4().hex, max_concurrency=AT_ONCE).arun())


async def on_langgraph(plan, work, folder, client):
    with SqliteSaver.from_conn_string(folder / uuid.uuid4().hex) as saver:
        graph = build_graph(plan, work, checkpointer=saver, max_concurrency=AT_ONCE)
        return await timed(asyncio.to_thread(graph.invoke, {"inputs": {}}, {"configurable": {"thread_id": "1"}}))


async def on_temporal(plan, work, folder, client):
    name, request = uuid.uuid4().hex, PlanRequest(plan.lock().to_json(), max_concurrency=AT_ONCE)
    async with Worker(client, task_queue=name, workflows=[PlanWorkflow], activities=[step_activity(work)]):
        return await timed(client.execute_workflow(PlanWorkflow.run, request, id=name, task_queue=name))


ENGINES = {"Local": on_local, "LangGraph": on_langgraph, "Temporal": on_temporal}


async def row(workload, options, folder, client):
    edges = [{"from": source, "to": target} for source, target in workload.edges]
    plan = compile({"goal": workload.name, "stages": workload.stages, "edges": edges}, registry=REGISTRY)
    floor = critical_path(plan, workload.units) * options.unit

    def work(step):
        time.sleep(workload.units(step) * options.unit)
        return ARTIFACT

    cells = [workload.name, f"{floor:.2f} s"]
    for engine in ENGINES.values():
        seconds = statistics.median([await engine(plan, work, folder, client) for _ in range(options.repeats)])
        cells.append(f"{seconds:.2f} s ({seconds / floor:.2f}x{', over the aim' if seconds > AIM * floor else ''})")
    return cells


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--unit", type=float, default=0.5, help="seconds that the quickest step sleeps")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    options = parser.parse_args()
    if not (temporal := which("temporal")):
        parser.error("`temporal` is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        server = await WorkflowEnvironment.start_local(
            dev_server_existing_path=temporal, dev_server_database_filename=str(Path(folder, "temporal.db"))
        )
        async with server:
            rows = [await row(workload, options, Path(folder), server.client) for workload in WORKLOADS]
    for cells in (["Plan", "Critical path", *ENGINES], ["---"] * (2 + len(ENGINES)), *rows):
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    asyncio.run(main())

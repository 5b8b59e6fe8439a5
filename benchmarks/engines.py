"""This script measures the three engines, each storing its run on disk as it goes. Run it on an idle machine.

    python benchmarks/engines.py [--unit SECONDS] [--repeats N]    # sleeping handlers, against the critical path
    python benchmarks/engines.py --scale [--engine NAME]...        # time, memory and storage of large runs

It needs the `test` extra, and for Temporal, `temporal` on the PATH.
"""

import argparse
import asyncio
import dataclasses
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from shutil import which
from typing import NamedTuple

from langgraph.checkpoint.sqlite import SqliteSaver
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, ExternalStorage, StorageDriver, StorageDriverClaim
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
FIELDS = {"items": LIST, "text": {"type": "string"}}
REGISTRY = Registry({"nap": Kind({"type": "object", "properties": FIELDS}, concurrent=True)})


class Workload(NamedTuple):
    name: str
    stages: list
    edges: list
    #: This function says for how many units a step sleeps.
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


class LargeRun(NamedTuple):
    name: str
    items: int
    #: Each item's artifact has this many characters.
    size: int = 100
    needs: tuple = ("item",)


LARGE_RUNS = [
    *(LargeRun(f"{count:,} items", count) for count in (1_000, 10_000)),
    *(LargeRun(f"{count:,} items that each need the list", count, needs=("item", "list")) for count in (1_000, 10_000)),
    LargeRun("100 artifacts of 1 MB", 100, size=1_000_000),
]


def compiled(goal, stages, edges):
    edges = [{"from": source, "to": target} for source, target in edges]
    return compile({"goal": goal, "stages": stages, "edges": edges}, registry=REGISTRY)


def critical_path(plan, units):
    """Returns the units that the stepper takes on a clock of its own, with no cap and no overhead."""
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
    plan = compiled(workload.name, workload.stages, workload.edges)
    floor = critical_path(plan, workload.units) * options.unit

    def work(step):
        time.sleep(workload.units(step) * options.unit)
        return ARTIFACT

    cells = [workload.name, f"{floor:.2f} s"]
    for engine in map(ENGINES.get, options.engines):
        seconds = statistics.median([await engine(plan, work, folder, client) for _ in range(options.repeats)])
        cells.append(f"{seconds:.2f} s ({seconds / floor:.2f}x{', over the aim' if seconds > AIM * floor else ''})")
    return cells


class FolderDriver(StorageDriver):
    """This is external storage for Temporal, which takes no large payload without it."""

    def __init__(self, folder):
        self.folder = folder

    def name(self):
        return "folder"

    async def store(self, context, payloads):
        files = {uuid.uuid4().hex: payload for payload in payloads}
        for file, payload in files.items():
            (self.folder / file).write_bytes(payload.SerializeToString())
        return [StorageDriverClaim({"file": file}) for file in files]

    async def retrieve(self, context, claims):
        return [Payload.FromString((self.folder / claim.claim_data["file"]).read_bytes()) for claim in claims]


@asynccontextmanager
async def workplace(engines):
    """This gives an empty folder and, for Temporal, the client of a server that stores its data there."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "Temporal" not in engines:
            yield folder, None
            return
        storage = ExternalStorage([FolderDriver(folder)], payload_size_threshold=256_000)
        async with await WorkflowEnvironment.start_local(
            data_converter=dataclasses.replace(DataConverter.default, external_storage=storage),
            dev_server_existing_path=which("temporal"),
            dev_server_database_filename=str(folder / "temporal.db"),
        ) as server:
            yield folder, server.client


async def critical_path_table(options):
    async with workplace(options.engines) as (folder, client):
        print_header("Plan", "Critical path", *options.engines)
        for workload in WORKLOADS:
            print_row(*await row(workload, options, folder, client))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


async def measure(large, engine):
    """Memory is how far the run raises the peak of this process. Temporal's server is not counted in that or in CPU."""
    each = {"artifact": "list", "field": "items", "as": "item", "start": "do", "max_items": large.items}
    stages = [nap("list"), {"id": "each", "for_each": each}, nap("do", *large.needs)]
    plan = compiled(large.name, stages, [("list", "each"), ("each", "done")])

    def work(step):
        return {"text": f"{step.inputs['item']:x>{large.size}}"} if step.item else {"items": list(range(large.items))}

    async with workplace([engine]) as (folder, client):
        memory, cpu = peak_megabytes(), time.process_time()
        seconds = await ENGINES[engine](plan, work, folder, client)
        memory, cpu = peak_megabytes() - memory, time.process_time() - cpu
        storage = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
    return [f"{figure:,.1f}" for figure in (seconds, cpu, memory, storage)]


def measure_here(large, engine):
    return asyncio.run(measure(large, engine))


def scale_table(options):
    print_header("Run", "Engine", "Seconds", "CPU seconds", "Memory, MB", "Storage, MB")
    # The peak of a process never falls, so each measurement has a new one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for engine in options.engines:
            for large in LARGE_RUNS:
                print_row(large.name, engine, *pool.submit(measure_here, large, engine).result())


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--unit", type=float, default=0.5, help="seconds that the quickest step sleeps")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--scale", action="store_true", help="measure large runs instead")
    parser.add_argument("--engine", dest="engines", action="append", choices=ENGINES, help="by default, all three")
    options = parser.parse_args()
    options.engines = options.engines or list(ENGINES)
    if "Temporal" in options.engines and not which("temporal"):
        parser.error("`temporal` is not on the PATH")
    if options.scale:
        scale_table(options)
    else:
        asyncio.run(critical_path_table(options))


if __name__ == "__main__":
    main()

"""How long `--emit html` takes, from the command's start to its end. Given a folder, it keeps the pages there."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads
from workloads import edge, plan, stage


def one_handler(size):
    """A chain in which each stage has a failure edge to one shared stage."""
    names = [f"s{number}" for number in range(size)]
    edges = [edge(name, following) for name, following in zip(names, [*names[1:], "done"], strict=True)]
    edges += (edge(name, "rescue", {"type": "stage_failed"}) for name in names)
    return plan([*map(stage, names), stage("rescue")], [*edges, edge("rescue", "failed")])


def cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def main(folder):
    plans = [
        *((one_handler, size) for size in (100, 1000)),
        *((workloads.with_one_fault, size) for size in (100, 1000)),
        *((workloads.with_a_missing_input_in_each_stage, size) for size in (100, 1000)),
        (workloads.branches_in_a_row, 333),
        (workloads.supervisor, 50),
        (workloads.reviewers_at_once, 100),
        (workloads.dependency_graph, 200),
        (workloads.groups_in_a_row, 200),
    ]
    print("| Plan | Stages | Edges | Seconds | CPU seconds | Page, kB |\n|---|--:|--:|--:|--:|--:|")
    for make, size in plans:
        data, page = make(size), folder / f"{make.__name__}-{size}.html"
        command = [sys.executable, "-m", "plan_compiler", "--emit", "html", "-", "-o", page]
        started, spent = time.perf_counter(), cpu_seconds()
        subprocess.run(command, input=json.dumps(data).encode(), capture_output=True, check=False)
        seconds = f"{time.perf_counter() - started:.1f}" if b"<svg" in page.read_bytes() else "not drawn"
        parts = f"{len(data['stages']):,} | {len(data['edges']):,}"
        figures = f"{parts} | {seconds} | {cpu_seconds() - spent:.1f} | {page.stat().st_size // 1000:,}"
        print(f"| {make.__name__.replace('_', ' ')} | {figures} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))

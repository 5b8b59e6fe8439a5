"""Time the compiler beside LangGraph, Burr and the floor, and print the tables of docs/performance.md.

pip install ".[bench]" && python benchmarks/run.py
"""

import gc
import json
import math
import os
import resource
import subprocess
import sys
import sysconfig
import time
import tracemalloc
from functools import partial
from pathlib import Path
from unittest.mock import patch

import rivals
import workloads

from plan_compiler import ExecutionPlanRejected, compile
from plan_compiler.check.analysis import stateless

LEAST_ROUNDS = 3
SECONDS_PER_ROW = 2


def cpu_time():
    """A lock asks git for its commit, so the time of child processes counts too."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_times(*jobs, clock=cpu_time, least_rounds=LEAST_ROUNDS):
    """The fastest call of each, in milliseconds. They take turns, so that noise falls on all alike."""
    best, rounds, started = [math.inf] * len(jobs), 0, time.perf_counter()
    while rounds < least_rounds or time.perf_counter() - started < SECONDS_PER_ROW:
        for place, job in enumerate(jobs):
            gc.collect()
            before = clock()
            job()
            best[place] = min(best[place], (clock() - before) * 1000)
        rounds += 1
    return best


def peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def judged(text, registry, is_sound):
    try:
        compile(text, registry=registry)
    except ExecutionPlanRejected:
        assert not is_sound
    else:
        assert is_sound


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def compile_lock_and_start(text):
    plan = compile(text)
    return plan.lock().to_json(), plan.start().ready[0]


def beside_the_rivals():
    for size in (100, 1000, 10_000):
        text = json.dumps(workloads.review_chain(size))
        builds = compile, compile_lock_and_start, rivals.langgraph, rivals.burr, rivals.floor
        times = best_times(*(partial(build, text) for build in builds))
        with patch.object(stateless, "edges_taken", return_value=None):
            (exact,) = best_times(partial(compile_lock_and_start, text))
        yield f"{size:,}", *(f"{ms:,.1f}" for ms in (*times, exact)), f"{times[2] / times[1]:.1f}x"


def rejection(text, show):
    try:
        compile(text)
    except ExecutionPlanRejected as rejected:
        return show(rejected)
    raise AssertionError("the plan compiled")


def rejections():
    for title, make in (
        ("One fault", workloads.with_one_fault),
        ("A wrong name in each stage", workloads.with_a_wrong_name_in_each_stage),
        ("A missing input in each stage", workloads.with_a_missing_input_in_each_stage),
    ):
        for size in (100, 1000):
            text = json.dumps(make(size))
            found, printed = best_times(*(partial(rejection, text, show) for show in (id, str)))
            yield title, f"{size:,}", f"{found:,.1f}", f"{printed - found:,.1f}"


def growth():
    for title, make, is_gated, is_sound in (
        ("Accepted", workloads.review_chain, False, True),
        ("Accepted, with a gate", workloads.review_chain, True, True),
        ("One fault", workloads.with_one_fault, False, False),
        ("A wrong name in each stage", workloads.with_a_wrong_name_in_each_stage, False, False),
        ("A missing input in each stage", workloads.with_a_missing_input_in_each_stage, False, False),
        ("The same, with a gate", workloads.with_a_missing_input_in_each_stage, True, False),
    ):
        texts, registry = [json.dumps(make(size)) for size in (1000, 10_000)], workloads.registry(is_gated)
        jobs = [partial(judged, text, registry, is_sound) for text in texts]
        small, large, floor_small, floor_large = best_times(*jobs, *(partial(rivals.floor, text) for text in texts))
        memory = peak_memory(jobs[1]) / peak_memory(jobs[0])
        yield title, f"{large:,.0f}", *(f"{x:.1f}x" for x in (large / small, floor_large / floor_small, memory))


def hard_plans():
    registry = workloads.registry()
    for title, make in workloads.HARD_PLANS.items():
        yield title, f"{best_times(partial(judged, json.dumps(make()), registry, True))[0]:,.1f}"


def gated_plans():
    for title, make in workloads.GATED_PLANS.items():
        jobs = (partial(judged, json.dumps(make()), workloads.registry(gated), True) for gated in (False, True))
        yield title, *(f"{ms:,.1f}" for ms in best_times(*jobs))


def large_plans():
    registry = workloads.large_registry()
    for title, make in workloads.LARGE_PLANS.items():
        jobs = (partial(judged, json.dumps(make(size)), registry, True) for size in (60, 120, 300))
        yield title, *(f"{ms:,.0f}" for ms in best_times(*jobs))


def step_through(plan, count):
    run = plan.start({"whole": {"parts": [{"parts": []}] * count}})
    while run.ready:
        run.advance(run.ready[0].id, {"summary": "Done"})
    assert (run.status, len(run.artifacts["study"])) == ("done", count)


def stepper():
    for title, in_order in (("At once", False), ("In order", True)):
        plan = compile(workloads.one_step_for_each(in_order), registry=workloads.registry())
        jobs = [partial(step_through, plan, count) for count in (1000, 10_000)]
        small, large = best_times(*jobs)
        yield title, f"{large:,.0f}", f"{large / small:.1f}x", f"{peak_memory(jobs[1]) / peak_memory(jobs[0]):.1f}x"


def start_up():
    script = Path(sysconfig.get_path("scripts"), "plan-compile")
    plan = Path(__file__).parent.parent / "prompts" / "sample_plan.json"
    commands = [script, plan], [sys.executable, "-c", "import networkx"]
    # An installed package has its bytecode, which in a checkout the first round must be free to write.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    jobs = (partial(subprocess.run, words, check=True, capture_output=True, env=environment) for words in commands)
    # A process starts so unevenly that a few rounds say little.
    ours, theirs = best_times(*jobs, clock=time.perf_counter, least_rounds=30)
    yield f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}x"


if __name__ == "__main__":
    # The rivals' many modules would otherwise lengthen every full collection, for all contestants.
    gc.freeze()
    times = [f"{name}, ms" for name in ("`compile`", "Whole path", "LangGraph", "Burr", "Floor", "No stateless pass")]
    table(["Stages", *times, "LangGraph / whole path"], beside_the_rivals())
    table(["Rejected plan", "Stages", "Finding, ms", "Printing, ms"], rejections())
    table(["Plan", "10,000 stages, ms", "Time growth", "Floor's growth", "Memory growth"], growth())
    table(["Plan", "`compile`, ms"], hard_plans())
    table(["Plan", "`compile`, ms", "Under a gate, ms"], gated_plans())
    table(["Plan", "60 stages, ms", "120 stages, ms", "300 stages, ms"], large_plans())
    table(["Items", "10,000 items, ms", "Time growth", "Memory growth"], stepper())
    table(["`plan-compile`, ms", "`import networkx`, ms", "Ratio"], start_up())

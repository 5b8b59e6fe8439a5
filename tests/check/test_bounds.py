"""On random graphs of tasks, the pruned and the relaxed program give the verdict of the exact one."""

import random
from unittest.mock import patch

import workloads
from plans import EXHAUSTED, FAILS, equals, filled, negation, plan, stage
from shortcuts import SETTINGS

from plan_compiler import ExecutionPlanRejected, compile
from plan_compiler.check.analysis.refinement import Refinement

REGISTRY = workloads.registry(gated=True)
PLANS = 100


def random_test(rng, tasks):
    name, kind = rng.choice(list(tasks.items()))
    test = equals("verdict", "pass", artifact=name) if kind == "review_report" and rng.random() < 0.7 else filled(name)
    return negation(test) if rng.random() < 0.3 else test


def random_graph(rng):
    """Return a group of tasks that wait for each other. Some are skipped, some give up, and the group may run again."""
    tasks, starts, stages, edges = {}, [], [], []
    for name in (f"task{n}" for n in range(rng.randint(3, 6))):
        kind = rng.choice(["analysis", "analysis", "review_report", "review_report", "code_change"])
        reads = {rng.choice(["needs", "optional_needs"]): rng.sample(list(tasks), min(len(tasks), rng.randint(0, 2)))}
        tasks[name] = kind
        stages.append(stage(name, kind, **reads))
        starts.append(f"to_{name}" if rng.random() < 0.4 else name)
        if starts[-1] != name:
            stages.append({"id": starts[-1], "router": True})
            edges += [(starts[-1], "done", random_test(rng, rng.choice([tasks, {name: kind}]))), (starts[-1], name)]
        if rng.random() < 0.3:
            edges += [(name, "done", random_test(rng, tasks)), (name, "failed")]
    group = {"id": "all", "parallel": starts, "max_visits": 2}
    group |= {"at_least": rng.randint(1, len(starts))} if rng.random() < 0.5 else {}
    stages += [stage("sum", needs=rng.sample(list(tasks), rng.randint(0, 1))), {"id": "next", "router": True}]
    edges += [("all", "sum"), ("sum", "next"), ("next", rng.choice(["done", "all", "sum"]), random_test(rng, tasks))]
    edges += [("next", rng.choice(["done", "done", "all", "failed"]))]
    edges += [("all", rng.choice(["all", "all", "next", "sum"]), FAILS)] if rng.random() < 0.7 else []
    edges += [("all", "sum", EXHAUSTED)] if rng.random() < 0.2 else []
    return plan([group, *stages], *edges)


def faults(data):
    try:
        found = compile(data, registry=REGISTRY).warnings
    except ExecutionPlanRejected as rejected:
        found = rejected.diagnostics
    return sorted((each.code, each.stage or "", each.message if each.code == "dead-edge" else "") for each in found)


def test_the_bounds_give_the_exact_verdict():
    settled = 0
    for seed in range(PLANS):
        data = random_graph(random.Random(seed))
        with SETTINGS["no pruning"]():
            exact = faults(data)
        with (
            SETTINGS["every group is wide"](),
            patch.object(Refinement, "_relax", autospec=True, side_effect=Refinement._relax) as relaxed,
            patch.object(Refinement, "_exactly", autospec=True, side_effect=Refinement._exactly) as exactly,
        ):
            assert faults(data) == exact, seed
        settled += relaxed.called and not exactly.called
    assert settled > PLANS / 5

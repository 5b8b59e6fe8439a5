"""The analysis, the stepper and a naive enumerator agree on random plans. PLANS sets how many are tried."""

import copy
import os
from collections import Counter
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st
from plans import diagnostics, patched

from differential.enumerator import Enumeration, after_stage, is_barred, opening, value_at
from differential.world import ABSENT, ARTIFACTS, GATES, SCHEMAS, random_plan
from plan_compiler import CompiledPlan, Gate, InvalidArtifact, Registry, compile
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure

PLANS = int(os.environ.get("PLANS", "1500"))
ENUMERATED = (
    "missing-input",
    "unhandled-outcome",
    "implicit-failure",
    "gate-bypassed",
    "dead-edge",
    "unreachable-stage",
    "never-done",
)


@cache
def registry_with(gate_numbers):
    return Registry(SCHEMAS, gates=[Gate(**GATES[number]) for number in gate_numbers])


def test_verdicts_traces_fixes_and_runs():
    seen = Counter()

    @settings(max_examples=PLANS)
    @given(st.randoms(use_true_random=True))
    def check(rng):
        plan, gates = random_plan(rng)
        registry = registry_with(tuple(map(GATES.index, gates)))
        expected, found = Enumeration(plan, gates), diagnostics(plan, registry)
        actual = Counter(summary(plan, entry) for entry in found if entry.code in ENUMERATED)
        assert actual == Counter((*fault[:3], depth) for fault, depth in expected.faults.items()), (plan, gates)
        assert any(entry.code == "endless-loop" for entry in found) == expected.is_endless, (plan, gates)
        for entry in found:
            seen[entry.code] += 1
            if entry.trace is not None:
                is_replayed = replays(plan, registry, expected, entry)
                assert is_replayed != ("visit count" in entry.help), (plan, gates, entry)
                seen["traces replayed" if is_replayed else "traces that rest on a visit count"] += 1
            if entry.fix:
                patched(plan, entry, registry)
                seen["fixes applied"] += 1
        seen["plans"] += 1
        if all(entry.severity == "warning" for entry in found):
            seen["accepted"] += 1
            compiled = compile(plan, registry=registry)
            for _ in range(5):
                run_at_random(compiled, expected, rng)
                seen["random runs"] += 1

    check()
    print(dict(seen))
    assert all(seen[code] for code in (*ENUMERATED, "endless-loop", "traces replayed", "fixes applied"))
    assert seen["accepted"] > PLANS / 10


def summary(plan, found):
    keys, detail = found.pointer.split("/")[1:], None
    if found.code == "missing-input":
        detail = plan["stages"][int(keys[1])]["needs"][int(keys[3])]
    elif found.code in ("dead-edge", "gate-bypassed") and keys[0] == "edges":
        detail = int(keys[1])
    return (
        found.code,
        found.stage,
        detail,
        None if found.trace is None else sum(hasattr(s, "stage") for s in found.trace),
    )


class Watched:
    """A run of the stepper, with the gates followed beside it."""

    def __init__(self, compiled, world, inputs):
        self.run, self.world = compiled.start(inputs), world
        self.states = [opening(gate) for gate in world.gates]

    def finish_step(self, artifact):
        step = self.run.ready[0]
        if artifact is None:
            self.run.fail(step.id, "broke")
        else:
            self.run.advance(step.id, artifact)
        pairs = zip(self.world.gates, self.states, strict=True)
        self.states = [after_stage(*pair, step.stage.kind, step.stage.produces, artifact) for pair in pairs]

    def is_past_a_gate(self):
        kind = self.run.ready[0].stage.kind if self.run.ready else None
        pairs = zip(self.world.gates, self.states, strict=True)
        return self.run.status != "failed" and any(is_barred(*pair, kind) for pair in pairs)


def run_at_random(compiled, world, rng):
    watched = Watched(compiled, world, {entry.name: rng.choice(ARTIFACTS[entry.kind]) for entry in compiled.inputs})
    run, steps = watched.run, 0
    while run.ready:
        step, steps = run.ready[0], steps + 1
        assert set(step.stage.needs) <= set(step.inputs)
        assert steps <= compiled.max_steps
        assert not watched.is_past_a_gate()
        watched.finish_step(None if rng.random() < 0.1 else rng.choice(ARTIFACTS[step.stage.kind]))
    assert not watched.is_past_a_gate()
    assert (run.status, bool(run.reason)) in (("done", False), ("failed", True))


def replays(plan, registry, world, found):
    """Whether the stepper, on the rejected plan, follows the trace to the fault that it claims."""
    compiled = CompiledPlan.of(Flow(structure(plan)), registry)
    stated = {step.input: step.fields for step in found.trace if hasattr(step, "input")}
    inputs = {e.name: artifact_with(stated.get(e.name), e.name, world, registry, False) for e in compiled.inputs}
    watched = Watched(compiled, world, inputs)
    run, steps = watched.run, [step for step in found.trace if hasattr(step, "stage")]
    visits = {stage.id: stage.max_visits for stage in compiled.stages}
    for step in steps:
        if step.outcome == "exhausted":
            if run.visits.get(step.stage) != visits[step.stage]:
                return False
        elif not run.ready or run.ready[0].stage.id != step.stage:
            return False
        else:
            slot = run.ready[0].stage.produces
            watched.finish_step(
                artifact_with(step.fields, slot, world, registry, True) if step.outcome == "succeeded" else None
            )
    if found.code in ("unhandled-outcome", "implicit-failure"):
        return "none of its edges is true" in run.reason and steps[-1].stage == found.stage
    if found.code == "gate-bypassed" and found.pointer.startswith("/edges"):
        return run.status == "done" and watched.is_past_a_gate()
    if not run.ready or run.ready[0].stage.id != (steps[-1].edge.target if steps else plan["stages"][0]["id"]):
        return False
    if found.code == "endless-loop":
        return cannot_end_by_success(run, compiled)
    if found.code == "gate-bypassed":
        return run.ready[0].stage.id == found.stage and watched.is_past_a_gate()
    return run.ready[0].stage.id == found.stage and summary(plan, found)[2] not in run.ready[0].inputs


def cannot_end_by_success(run, compiled):
    for pick in range(3):
        fork = compiled.resume(run.to_dict())
        while fork.ready:
            fork.advance(fork.ready[0].id, (ARTIFACTS[fork.ready[0].stage.kind] * 3)[-pick])
        if "used up" not in (fork.reason or ""):
            return False
    return True


def artifact_with(fields, slot, world, registry, counts_for_gates):
    """A valid artifact with exactly these values at its tested fields."""
    kind = world.kinds[slot]
    if fields is None:
        return ARTIFACTS[kind][0]
    tested = {test["field"] for test in world.tests_of(slot) if counts_for_gates or "artifact" in test}
    for base in ARTIFACTS[kind]:
        artifact = copy.deepcopy(base)
        for field, value in fields.items():
            parent, _, name = field.rpartition(".")
            if isinstance(holder := value_at(artifact, parent) if parent else artifact, dict):
                holder[name] = copy.deepcopy(value)
        admitted, problems = registry.kinds[kind].schema.admit(artifact)
        if not problems and all(value_at(admitted, field) == fields.get(field, ABSENT) for field in tested):
            return admitted
    raise InvalidArtifact(slot, kind, [f"no artifact has the traced fields {fields}"])

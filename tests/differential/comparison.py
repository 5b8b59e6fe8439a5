"""Hold the compiler and the stepper to the model, on one plan."""

import json
import random
from collections import Counter
from functools import cache

from plans import diagnostics, patched

from differential.enumerator import Enumeration, TooManyStates
from differential.lockstep import Lockstep
from differential.outline import Outline, needs_of
from differential.replay import is_move, replay
from differential.world import ARTIFACTS, CONCURRENT, ITEM_KINDS, SCHEMAS
from plan_compiler import Gate, Kind, Registry, compile
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure

OF_NAMES = ("shared-stage", "race", "deadlock", "per-item-slot")
OF_RUNS = (
    "missing-input",
    "unhandled-outcome",
    "implicit-failure",
    "gate-bypassed",
    "dead-edge",
    "unreachable-stage",
    "never-done",
)
ORDERS = 3


@cache
def _registry(gates):
    kinds = {name: Kind(schema, concurrent=name in CONCURRENT) for name, schema in SCHEMAS.items()}
    return Registry(kinds, gates=[Gate(**gate) for gate in json.loads(gates)])


def compare(plan, gates, most_states=float("inf"), is_thorough=True):
    """Fails on any disagreement. Gives a count of what was checked. Only a thorough one tries fixes and runs."""
    registry, outline = _registry(json.dumps(gates)), Outline(plan, ITEM_KINDS)
    found = diagnostics(plan, registry)
    errors = {entry.code for entry in found if entry.severity == "error"}
    seen = Counter(["plans", *(entry.code for entry in found)])
    if of_names := outline.faults(gates, CONCURRENT):
        assert errors - {"unreachable-stage"} == of_names
    else:
        assert errors <= {*OF_RUNS, "endless-loop"}
        try:
            compare_faults(outline, found, Enumeration(outline, gates, ARTIFACTS, most_states))
        except TooManyStates:
            seen["too large to enumerate"] += 1
    for entry in found:
        if entry.trace is not None:
            seen[check_trace(outline, gates, registry, entry)] += 1
        if is_thorough and entry.fix:
            patched(plan, entry, registry)
            seen["fixes applied"] += 1
    if not errors:
        seen["accepted"] += 1
        seen["accepted under a gate that binds"] += any(
            g.get("after") in {None, *outline.kinds.values()} for g in gates
        )
    if is_thorough and not errors:
        compiled = compile(plan, registry=registry)
        for answers in range(3):
            compare_orders(compiled, registry, outline, gates, f"{compiled.digest} {answers}")
            seen["random runs"] += ORDERS
    return seen


def place_of(outline, found):
    keys, detail = found.pointer.split("/")[1:], None
    if found.code == "missing-input":
        detail = needs_of(outline.stages[found.stage])[int(keys[3]) if keys[2] == "needs" else 0]
    elif found.code in ("dead-edge", "gate-bypassed") and keys[0] == "edges":
        detail = int(keys[1])
    return found.code, found.stage, detail


def compare_faults(outline, found, expected):
    assert any(entry.code == "endless-loop" for entry in found) == expected.is_endless, "endless-loop"
    if expected.is_endless and outline.has_groups:
        return
    found = [entry for entry in found if entry.code in OF_RUNS]
    actual, wanted = Counter(place_of(outline, entry) for entry in found), Counter(f[:3] for f in expected.faults)
    assert actual == wanted, f"missed {list(wanted - actual)}, invented {list(actual - wanted)}"
    if not outline.has_groups:
        lengths = [(place_of(outline, e), None if e.trace is None else sum(map(is_move, e.trace))) for e in found]
        assert Counter(lengths) == Counter((fault[:3], moves) for fault, moves in expected.faults.items()), "lengths"


def check_trace(outline, gates, registry, found):
    verdict = replay(Flow(structure(outline.plan)), registry, outline, gates, found.trace, place_of(outline, found))
    rests_on_a_count = "visit count" in found.help or "item count" in found.help
    assert verdict or rests_on_a_count, f"the trace of {found.code} does not replay: {found.trace}"
    # In a group, or in a loop that runs out anyway, a run can come to its fault in spite of the count.
    is_exact = not outline.has_groups and found.code != "endless-loop"
    assert not (is_exact and verdict and rests_on_a_count), f"the trace of {found.code} rests on no count"
    return verdict or "traces that rest on a count"


def compare_orders(compiled, registry, outline, gates, seed):
    """The same answers, in other orders and with stops to save and resume, make the same run."""
    (steps, end), *others = (run_at_random(compiled, registry, outline, gates, seed, order) for order in range(ORDERS))
    for other_steps, other_end in others:
        assert other_end == end
        assert all(other_steps[name] == steps[name] for name in steps.keys() & other_steps.keys())
        assert end == "cut short" or steps.keys() == other_steps.keys()


def run_at_random(compiled, registry, outline, gates, seed, order):
    """What each step was given, by its id, and how the run ended. Only `seed` decides the answers."""
    rng, choose = random.Random(f"{seed} {order}"), random.Random(seed).choice
    inputs = {entry.name: choose(ARTIFACTS[entry.kind]) for entry in compiled.inputs}
    run, both = compiled.start(inputs), Lockstep(Flow(structure(outline.plan)), registry, outline, gates, inputs)
    steps, answered = {}, set()
    while ready := run.ready:
        for step in ready:
            given = (step.stage.id, step.item, step.inputs, step.last_failure)
            assert step.id not in answered and steps.setdefault(step.id, given) == given
            assert set(step.stage.needs) <= set(step.inputs)
        step = rng.choice(ready)
        answered.add(step.id)
        artifact = answer_for(step, random.Random(f"{seed} {step.id}"))
        both.answer((step.stage.id, step.item), artifact)
        run.fail(step.id, f"{step.id} broke") if artifact is None else run.advance(step.id, artifact)
        if order and rng.random() < 0.1:
            run = compiled.resume(json.loads(json.dumps(run.to_dict())))
    assert len(answered) <= compiled.max_steps
    assert not [fault for fault in both.faults if fault[0] in ("missing-input", "gate-bypassed")]
    return steps, "cut short" if both.model.fatal_move else (run.status, run.artifacts, run.reason)


def answer_for(step, rng):
    answers = ARTIFACTS[step.stage.kind]
    passing = [answer for answer in answers if answer.get("verdict") == "pass"]
    return None if rng.random() < 0.08 else rng.choice(passing if passing and rng.random() < 0.5 else answers)

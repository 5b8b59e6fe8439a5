"""Hold the compiler, the stepper and its monitor to the model, on one plan."""

import json
import random
from collections import Counter
from enum import IntEnum, auto
from functools import lru_cache

from attrs import evolve
from plans import diagnostics, patched
from shortcuts import ONLY_ABSTRACT, SETTINGS

from differential.enumerator import Enumeration, TooManyStates
from differential.lockstep import Lockstep, Stepper
from differential.outline import Outline, needs_of
from differential.replay import is_move, replay
from differential.wiring import Wiring
from differential.world import ARTIFACTS, CONCURRENT, ITEM_KINDS, SCHEMAS
from plan_compiler import Gate, InvalidArtifact, Kind, Registry, compile
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure

OF_NAMES = ("shared-stage", "race", "deadlock", "per-item-slot", "wrong-input")
OF_RUNS = (
    "missing-input",
    "unhandled-outcome",
    "implicit-failure",
    "gate-bypassed",
    "dead-edge",
    "unreachable-stage",
    "never-done",
)
FORCED_RUNS = 3
ORDERS = 3
KINDS = {name: Kind(schema, concurrent=name in CONCURRENT) for name, schema in SCHEMAS.items()}


class Effort(IntEnum):
    """Each level adds costlier checks to those of the one before."""

    VERDICT = auto()
    TRACES = auto()
    EVERYTHING = auto()


@lru_cache(maxsize=2000)
def _registry(config):
    gates, keys = json.loads(config)
    kinds = KINDS | {name: evolve(KINDS[name], **stated) for name, stated in keys.items()}
    return Registry(kinds, gates=[Gate(**gate) for gate in gates])


def registry_of(gates, keys):
    return _registry(json.dumps([gates, keys]))


def compare(plan, gates, keys, most_states=float("inf"), effort=Effort.EVERYTHING):
    """Fail on any disagreement, and return a count of what was checked."""
    comparison = Comparison(plan, gates, keys)
    comparison.check_verdict(most_states)
    comparison.check_monitor()
    if effort >= Effort.TRACES:
        comparison.check_traces()
        comparison.check_order_of_branches()
    if effort >= Effort.EVERYTHING:
        comparison.check_shortcuts()
        comparison.check_fixes()
        comparison.check_order_of_steps()
    return +comparison.seen


class Comparison:
    def __init__(self, plan, gates, keys):
        self.plan, self.gates, self.outline = plan, gates, Outline(plan, ITEM_KINDS, keys)
        self.registry, self.flow = registry_of(gates, keys), Flow(structure(plan))
        self.found = diagnostics(plan, self.registry)
        self.errors = {entry.code for entry in self.found if entry.severity == "error"}
        self.rng = random.Random(json.dumps(plan))
        self.features = features_of(self.outline, gates)
        self.seen = Counter(["plans", *(entry.code for entry in self.found)])
        self._count("drawn")
        if not self.errors:
            self._count("accepted")

    def _count(self, name):
        self.seen.update([name, *(f"{name}: {feature}" for feature in self.features)])

    def check_verdict(self, most_states):
        """The compiler and the enumerator find the same faults at the same places."""
        if of_names := faults_of_names(self.outline, self.gates):
            assert self.errors - {"unreachable-stage"} == of_names, f"found {self.errors}, expected {of_names}"
            return
        assert self.errors <= {*OF_RUNS, "endless-loop"}, f"found {self.errors}"
        try:
            expected = Enumeration(self.outline, self.gates, ARTIFACTS, most_states)
        except TooManyStates:
            self._count("too large to enumerate")
            return
        if expected.binding and not self.errors:
            self._count("accepted under a gate that binds")
        assert ("endless-loop" in self.errors) == expected.is_endless, f"endless-loop should be {expected.is_endless}"
        if expected.is_endless and self.outline.has_groups:
            return
        self._require_faults(self._faults(self.found), Counter(fault[:3] for fault in expected.faults))
        if not self.outline.has_groups:
            found = (entry for entry in self.found if entry.code in OF_RUNS)
            lengths = Counter((self._place(e), None if e.trace is None else sum(map(is_move, e.trace))) for e in found)
            assert lengths == Counter((fault[:3], moves) for fault, moves in expected.faults.items()), "trace lengths"

    def check_monitor(self):
        """A plan that is forced past the compiler trips the monitor only for a fault that the compiler found."""
        if self.errors & set(OF_NAMES):
            return
        for number in range(FORCED_RUNS):
            inputs = {entry["name"]: self.rng.choice(ARTIFACTS[entry["kind"]]) for entry in self.plan["inputs"]}
            if number:
                run = Stepper(self.flow, self.registry.kinds, inputs, self.registry.gates)
            else:
                run = Lockstep(self.flow, self.registry, self.outline, self.gates, inputs)
            while ready := run.ready():
                key = self.rng.choice(list(ready))
                run.answer(key, random_answer(ready[key].stage.kind, self.rng))
            self.seen["random runs"] += 1
            if run.refusal:
                self.seen["random runs that the monitor stopped"] += 1
                # A need that nothing can fill is reported as the unused part that would have filled it.
                codes = {"gate-bypassed"} if run.refusal.startswith("gate") else {"missing-input", *OF_RUNS[4:6]}
                assert self.errors & {*codes, "endless-loop"}, f"the compiler missed {run.refusal}"

    def check_traces(self):
        """The stepper follows each trace to its fault, unless its help says that it rests on a count."""
        for found in self.found:
            if found.trace is None:
                continue
            verdict = replay(self.flow, self.registry, self.outline, self.gates, found.trace, self._place(found))
            rests_on_a_count = "visit count" in found.help or "item count" in found.help
            assert verdict or rests_on_a_count, f"the trace of {found.code} does not replay: {found.run}"
            # In a group, or in a loop that runs out anyway, a run can come to its fault in spite of the count.
            is_exact = not self.outline.has_groups and found.code != "endless-loop"
            assert not (is_exact and verdict and rests_on_a_count), f"the trace of {found.code} rests on no count"
            self.seen[verdict or "traces that rest on a count"] += 1

    def check_order_of_branches(self):
        """The order in which `parallel` lists its branches changes no verdict."""
        stages = [s | {"parallel": s["parallel"][::-1]} if "parallel" in s else s for s in self.plan["stages"]]
        if stages != self.plan["stages"]:
            self._require_the_same(diagnostics(self.plan | {"stages": stages}, self.registry), "reversed branches")
            self.seen["plans with their branches reversed"] += 1

    def check_shortcuts(self):
        """No shortcut of the analysis changes a verdict."""
        if self.errors & set(OF_NAMES):
            return
        for name, setting in SETTINGS.items():
            with setting():
                self._require_the_same(diagnostics(self.plan, self.registry), name)
            self.seen["verdicts with a shortcut forced"] += 1
        with ONLY_ABSTRACT():
            errors = {entry.code for entry in diagnostics(self.plan, self.registry) if entry.severity == "error"}
        is_broken = self.errors & {"missing-input", "gate-bypassed", "unhandled-outcome"}
        assert errors or not is_broken, "the abstract analysis alone accepts it"
        assert self.errors or errors <= {"limit-exceeded"}, f"the abstract analysis alone finds {errors}"

    def check_fixes(self):
        """Each fix removes its fault."""
        for found in self.found:
            if found.fix:
                patched(self.plan, found, self.registry)
                self.seen["fixes applied"] += 1

    def check_order_of_steps(self):
        """The same answers, in other orders and with stops to save and resume, make the same run."""
        if self.errors:
            return
        compiled, seed = compile(self.plan, registry=self.registry), self.rng.random()
        (steps, end), *others = (self._run_in_order(compiled, seed, order) for order in range(ORDERS))
        for other_steps, other_end in others:
            assert other_end == end, "the order of steps changes the end"
            assert all(other_steps[name] == steps[name] for name in steps.keys() & other_steps.keys())
            assert end == "cut short" or steps.keys() == other_steps.keys()
        self.seen["runs repeated in other orders"] += 1

    def _run_in_order(self, compiled, seed, order):
        """Return what each step was given, by its id, and how the run ended. Only `seed` decides the answers."""
        rng, chooser = random.Random(f"{seed} {order}"), random.Random(seed)
        run, inputs = first_admitted(
            lambda: {entry.name: chooser.choice(ARTIFACTS[entry.kind]) for entry in compiled.inputs}, compiled.start
        )
        both = Lockstep(self.flow, self.registry, self.outline, self.gates, inputs)
        steps, answered = {}, set()
        while ready := run.ready:
            assert {(step.stage.id, step.item) for step in ready} == both.ready().keys()
            for step in ready:
                cleared = both.watched.ready()[step.stage.id, step.item].clearances
                given = (step.stage.id, step.item, step.inputs, step.last_failure, cleared)
                assert step.id not in answered and steps.setdefault(step.id, given) == given
            step = rng.choice(ready)
            answered.add(step.id)
            both.answer((step.stage.id, step.item), answer_step(run, step, random.Random(f"{seed} {step.id}")))
            if order and rng.random() < 0.1:
                run = compiled.resume(json.loads(json.dumps(run.to_dict())))
        assert len(answered) <= compiled.max_steps and not both.ready()
        assert not both.refusal and not (run.reason or "").startswith(("missing-input", "gate-bypassed"))
        return steps, "cut short" if both.model.fatal_move else (run.status, run.artifacts, run.reason)

    def _require_the_same(self, found, variant):
        errors = {entry.code for entry in found if entry.severity == "error"}
        assert errors == self.errors, f"{variant}: found {errors}, and otherwise {self.errors}"
        if not errors & {*OF_NAMES, "endless-loop"}:
            self._require_faults(self._faults(found), self._faults(self.found), f"{variant}: ")

    def _require_faults(self, actual, wanted, prefix=""):
        """Of guarded stages that can use one subject at the same time, the compiler need report only one."""
        optional = self.outline.rival_uses(self.gates)
        missed, invented = (
            (wanted - actual).keys() - optional,
            (actual - wanted).keys() - (optional if prefix else set()),
        )
        assert not missed and not invented, f"{prefix}missed {list(missed)}, invented {list(invented)}"
        assert {fault[0] for fault in actual} == {fault[0] for fault in wanted}, f"{prefix}missed two uses at once"

    def _faults(self, found):
        return Counter(self._place(entry) for entry in found if entry.code in OF_RUNS)

    def _place(self, found):
        keys, detail = found.pointer.split("/")[1:], None
        if found.code == "missing-input":
            detail = needs_of(self.outline.stages[found.stage])[int(keys[3]) if keys[2] == "needs" else 0]
        elif found.code == "dead-edge":
            detail = int(keys[1])
        elif found.code == "gate-bypassed" and isinstance(subject := found._fault.subject, tuple):
            # The pointer may be at the threshold that lets the run by, and not at this edge to `done`.
            detail = subject[1].index
        return found.code, found.stage, detail


def faults_of_names(outline, gates):
    found = outline.faults(gates, CONCURRENT)
    return found | {"wrong-input"} if not outline.has_shared_stage and Wiring(outline).has_wrong_input(gates) else found


def features_of(outline, gates):
    """Return the names of what the plan and its gates use, so that a batch can show that it has tried each."""
    stages = outline.stages.values()
    found = {key for part in (*gates, *stages) for key in part}
    found &= {"parallel", "for_each", "at_least", "op", "given", "items", "unless", "repeatable", "per_item", "never"}
    parameters = [parameter for keys in outline.keys.values() for parameter in keys.get("takes", {}).values()]
    found |= {key for keys in outline.keys.values() for key in keys}
    found |= {f"takes.{key}" for parameter in parameters for key in parameter.keys() - {"kind"}}
    if any(outline.waits.values()):
        found.add("a branch that waits")
    if any(outline.kinds[stage["for_each"]["artifact"]] == "oddments" for stage in stages if "for_each" in stage):
        found.add("an awkward list")
    return found


def random_answer(kind, rng):
    """Return an artifact, or None for a failure. Reviews often pass, so that runs get far."""
    if rng.random() < 0.08:
        return None
    if kind == "review" and rng.random() < 0.5:
        return {"verdict": "pass", "score": 3}
    return rng.choice(ARTIFACTS[kind])


def answer_step(run, step, rng):
    def give(artifact):
        run.fail(step.id, f"{step.id} broke") if artifact is None else run.advance(step.id, artifact)

    return first_admitted(lambda: random_answer(step.stage.kind, rng), give)[1]


def first_admitted(draw, take):
    """Return what `take` makes of the first value that it admits, and that value. A run refuses an absent list."""
    for _ in range(200):
        try:
            return take(value := draw()), value
        except InvalidArtifact:
            continue
    raise AssertionError("the run admits no artifact")

"""Revise random runs at random, and see that no adopted run does what its history barred.

The model replays the results on the revised plan, and then takes over the doubts that they left under the plans that
they really ran under. A revision need only have sound names, so it is the revision check and the monitor that hold.

Run it in `tests/`, as in `python -m differential.revisions 0 10000`.
"""

import copy
import json
import random
import sys
from collections import Counter
from contextlib import suppress

from differential.batches import draw, smaller_plans
from differential.comparison import answer_step, first_admitted, registry_of
from differential.doubts import BINDS, SAME_LIST, Doubts
from differential.lockstep import ModelRun
from differential.outline import Outline, listed_by, slot_of
from differential.world import ARTIFACTS, ITEM_KINDS
from plan_compiler import CompiledPlan, RunError
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria, Phase

REVISIONS = 3
DRAFTS = 4


class History(ModelRun):
    """The model of a run that remembers its results, and the doubts that stood after the last."""

    def __init__(self, outline, gate, limits, inputs, results=(), earlier=None):
        self.inputs, self.results, self._idle_loops = inputs, [], set()
        names = {entry["name"] for entry in outline.plan["inputs"]}
        super().__init__(outline, gate, limits, {name: inputs[name] for name in names}, settles=False)
        self._remember(None if results else earlier)
        self._settle()
        for number, (step, artifact) in enumerate(results, 1):
            self.answer(step, artifact, earlier if number == len(results) else None)

    def answer(self, step, artifact, earlier=None):
        thread = self.steps()[step]
        self.state.end_step(thread, artifact)
        self.results.append((step, artifact))
        self._idle_loops -= {(thread[:n], group, self.visits[thread[:n]][group]) for n, (group, _) in enumerate(thread)}
        self._remember(earlier)
        self._leave(thread, "failed" if artifact is None else "succeeded")
        self._settle()

    def _start(self, thread, stage):
        if "for_each" in stage:
            self._idle_loops.add((thread, stage["id"], self.visits[thread][stage["id"]]))
        super()._start(thread, stage)

    def _remember(self, earlier):
        # A visit to a loop in which no step has run is no part of the history, so a revision may add or drop it.
        self.is_comparable = not self._idle_loops
        self.took_over = bool(earlier) and self.is_comparable and earlier.is_comparable and self._fails_alike(earlier)
        if self.took_over:
            self.state.doubts |= self._debts(earlier)
        self.past = self.state.doubts

    def _fails_alike(self, earlier):
        """A failure that `retry` would take back may get other inputs, so it is judged by the revised plan."""
        failed = {name for (name, _), artifact in self.results if artifact is None}
        pairs = ([run.state.outline.stages[name] for run in (self, earlier)] for name in failed)
        return all(new.get(key) == old.get(key) for new, old in pairs for key in ("needs", "optional_needs"))

    def _debts(self, earlier):
        new, old = self.state.watch, earlier.state.watch
        if isinstance(new, Doubts):
            bound = {doubt.holder for doubt in earlier.past if doubt.what == BINDS}
            return {doubt for doubt in earlier.past if doubt.holder in bound and doubt.what != SAME_LIST}
        # What `unless` spares depends on the stages that are still to run.
        excused = (new.spared - old.spared) | (old.subjects.keys() - new.subjects.keys())
        return {mark for mark in earlier.past if not (mark.what == "unpassed" and mark.slot in excused)}


def with_twins(plan):
    """Return the plan with a second input like each of its own, for a revision to point at."""
    return plan | {
        "inputs": [*plan["inputs"], *(entry | {"name": f"{entry['name']}_twin"} for entry in plan["inputs"])]
    }


def revised(rng, plan, ran):
    """Return the plan with a few changes. Most are to the stages that have run, or to what follows them."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        plan = copy.deepcopy(plan)
        stages = [stage for stage in plan["stages"] if stage["id"] in ran or "produces" not in stage]
        stage = rng.choice(stages if stages and rng.random() < 0.7 else plan["stages"])
        change = rng.choice(
            [_shrink, _cut_short, _cut_short, _relist, _relist, _reslot, _regroup, _regroup, _drop_input]
        )
        plan = change(rng, plan, stage) or plan
    return plan


def _slots(plan):
    return [entry["name"] for entry in plan["inputs"]] + [*filter(None, map(slot_of, plan["stages"]))]


def _shrink(rng, plan, stage):
    return rng.choice([smaller for smaller in smaller_plans(plan) if smaller["stages"]] or [plan])


def _cut_short(rng, plan, stage):
    if edges := [edge for edge in plan["edges"] if edge["from"] == stage["id"]]:
        later = plan["stages"][plan["stages"].index(stage) :]
        rng.choice(edges)["to"] = rng.choice(["done", plan["stages"][-1]["id"], rng.choice(later)["id"]])


def _relist(rng, plan, stage):
    if "produces" in stage:
        listed, slot = stage[rng.choice(["needs", "optional_needs"])], rng.choice(_slots(plan))
        if listed and rng.random() < 0.6:
            twin = f"{listed.pop(rng.randrange(len(listed)))}_twin"
            slot = twin if twin in _slots(plan) else rng.choice([slot, None])
        listed += [slot] * (slot is not None and slot not in listed_by(stage))


def _reslot(rng, plan, stage):
    """Have the stage write another slot, or have an earlier stage or a spare one declare its own."""
    if "produces" not in stage:
        return
    if rng.random() < 0.5:
        stage |= {"produces": rng.choice(_slots(plan)), "overwrites": True}
        stage.pop("kind", None)
    elif "kind" in stage:
        spare = {"id": f"spare{len(plan['stages'])}", "produces": stage["produces"], "kind": stage.pop("kind")}
        plan["stages"].append(spare | {"needs": [], "optional_needs": []})
        stage["overwrites"] = True


def _regroup(rng, plan, stage):
    groups = [other for other in plan["stages"] if other.keys() & {"for_each", "parallel"}]
    group = rng.choice(groups or [{}])
    if each := group.get("for_each"):
        change = {"artifact": f"{each['artifact']}_twin"}, {"field": rng.choice(["musts", "tasks"])}
        each |= rng.choice([*change, {"in_order": not each.get("in_order")}])
    elif len(group.get("parallel", ())) > 1:
        # One branch now follows another.
        first, second = rng.sample(group["parallel"], 2)
        group["parallel"].remove(second)
        group.pop("at_least", None)
        edges = [edge for edge in plan["edges"] if edge["from"] == first]
        for edge in edges:
            edge["to"] = second if edge["to"] in ("done", "failed") else edge["to"]
        plan["edges"] += [] if edges else [{"from": first, "to": second, "condition": None}]


def _drop_input(rng, plan, stage):
    if plan["inputs"]:
        name = rng.choice(plan["inputs"])["name"].removesuffix("_twin")
        plan["inputs"] = [entry for entry in plan["inputs"] if not entry["name"].startswith(name)]
        for other in (other for other in plan["stages"] if "produces" in other):
            other |= {key: [slot for slot in other[key] if slot != name] for key in ("needs", "optional_needs")}


def unjudged(plan, registry):
    """Return the plan ready to run, whatever its runs may do, or None if its names are wrong."""
    report = judge(Document(plan), Criteria(registry), Phase.NAMES)
    is_sound = all(fault.code == "unreachable-stage" for _, fault in report.faults)
    return CompiledPlan.of(report.flow, registry) if is_sound else None


class Life:
    """One run, from plan to plan, with a model of it for each gate."""

    def __init__(self, seed, seen):
        plan, self.gates, self.keys = draw(seed)
        self.rng, self.seen, self.plan = random.Random(seed), seen, with_twins(plan)
        self.registry, self.answers = registry_of(self.gates, self.keys), []

    def live(self):
        if not self.gates or not (compiled := unjudged(self.plan, self.registry)):
            return
        self.run, self.inputs = first_admitted(self._some_inputs, compiled.start)
        self.models = self._modelled([None] * len(self.gates))
        self.seen["runs"] += 1
        for _ in range(REVISIONS):
            self._work(self.rng.choice([1, 2, 3, 100]))
            if self.run.status == "failed" and self.rng.random() < 0.2:
                self._retry()
            if self.run.status != "done":
                any(self._revise() for _ in range(DRAFTS))
        self._work(100)

    def _some_inputs(self):
        values = {entry["name"]: self.rng.choice(ARTIFACTS[entry["kind"]]) for entry in self.plan["inputs"]}
        return {name: values[name.removesuffix("_twin")] for name in values}

    def _modelled(self, earlier):
        # A lock holds only the kinds of its plan's slots, so to the monitor no other kind can spoil a tool's trust.
        absent = {kind: {"llm_emitted": False, "takes": {}} for kind in ARTIFACTS if kind not in self.run.plan.kinds}
        outline, limits = Outline(self.plan, ITEM_KINDS, self.keys | absent), self.run.plan.flow.limits
        results = [(step, artifact) for _, step, artifact in self.answers]
        return [
            History(outline, gate, limits, self.inputs, results, old)
            for gate, old in zip(self.gates, earlier, strict=True)
        ]

    def _work(self, most):
        for _ in range(most):
            if not (ready := self.run.ready):
                return
            step = self.rng.choice(ready)
            self.answers.append((step.id, (step.stage.id, step.item), answer_step(self.run, step, self.rng)))
            for model in self.models:
                model.answer(*self.answers[-1][1:])
            self._check()

    def _retry(self):
        with suppress(RunError):
            self.run = self.run.retry()
            self.answers = [
                answer for answer in self.answers if answer[2] is not None or answer[0] in self.run.failures
            ]
            self.models = self._modelled([None] * len(self.gates))
            self.seen["retries"] += 1

    def _revise(self):
        plan = revised(self.rng, self.plan, {name for _, (name, _), _ in self.answers})
        if plan == self.plan or not (compiled := unjudged(plan, self.registry)):
            return False
        was_barred = (self.run.reason or "").startswith("gate-bypassed")
        try:
            self.run = compiled.adopt(self.run)
        except RunError:
            self.seen["revisions refused"] += 1
            return False
        self.before, self.plan = self.plan, plan
        self.models = self._modelled(self.models)
        self.seen["revisions adopted"] += 1
        self.seen["revisions adopted, and held to the earlier doubts"] += self.models[0].took_over
        self.seen["revisions adopted by a run that a gate had stopped"] += was_barred
        self._check()
        return True

    def _check(self):
        barred = {fault for model in self.models for fault in model.faults if fault[0] == "gate-bypassed"}
        story = [self.gates, self.keys, getattr(self, "before", None), self.plan, self.inputs, self.answers]
        assert not barred or self.run.status == "failed", f"the run got past {barred}: {json.dumps(story)}"


def main(start, stop):
    seen, failing = Counter(), []
    for seed in range(start, stop):
        try:
            Life(seed, seen).live()
        except Exception as error:
            failing.append(seed)
            print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(*(f"{name:56}{count:>8}" for name, count in sorted(seen.items())), sep="\n")
    print(f"failing seeds: {failing or 'none'}")
    return 1 if failing else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

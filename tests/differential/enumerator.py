"""The verdict on a plan from listing its states one by one. It shares no code with the compiler."""

import operator
from itertools import product

from differential.world import ABSENT, ARTIFACTS

RECOVERIES = {"stage_failed": "failed", "visits_exhausted": "exhausted"}


def value_at(artifact, field):
    for name in field.split("."):
        artifact = artifact.get(name, ABSENT) if isinstance(artifact, dict) else ABSENT
    return artifact


def passes(test, artifact):
    found, wanted = value_at(artifact, test["field"]), test["value"]
    if "op" in test:
        return type(found) in (int, float) and getattr(operator, test["op"])(found, wanted)
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


def holds(condition, slots):
    if condition is None:
        return True
    if "field" in condition:
        return passes(condition, slots.get(condition["artifact"]))
    if condition["type"] == "artifact_validated":
        return condition["artifact"] in slots
    if condition["type"] == "not":
        return not holds(condition["condition"], slots)
    return (all if condition["type"] == "all_of" else any)(holds(part, slots) for part in condition["conditions"])


def field_tests(condition):
    if not condition or "field" in condition:
        return [condition] if condition else []
    parts = condition.get("conditions", [condition.get("condition")])
    return [test for part in parts for test in field_tests(part)]


def outcome_of(edge):
    return RECOVERIES.get((edge["condition"] or {}).get("type"), "succeeded")


def opening(gate):
    """A gate's state: None until it binds, then whether the latest check of each slot passed."""
    return None if "after" in gate else frozenset()


def after_stage(gate, state, kind, slot, artifact):
    if kind == gate.get("after"):
        return frozenset()
    if kind == gate["kind"] and state is not None:
        return frozenset((dict(state) | {slot: passes(gate, artifact)}).items())
    return state


def is_barred(gate, state, guarded_kind):
    return gate.get("before") == guarded_kind and state is not None and not (state and all(ok for _, ok in state))


class Enumeration:
    def __init__(self, plan, gates):
        self.plan, self.gates = plan, gates
        self.stages = {stage["id"]: stage for stage in plan["stages"]}
        self.kinds = {entry["name"]: entry["kind"] for entry in plan["inputs"]}
        self.kinds |= {stage["produces"]: stage["kind"] for stage in plan["stages"] if "kind" in stage}
        self.artifacts = {slot: self._distinct_artifacts(slot) for slot in self.kinds}
        self.limited = {
            name for name, stage in self.stages.items() if "max_visits" in stage or self._is_on_a_free_cycle(name)
        }
        #: Each fault, with the number of steps in its shortest run, or None if it has no run.
        self.faults = {}
        self._entered, self._taken, self._successors, self._ending, self._depths = set(), set(), {}, set(), {}
        self._explore()
        self._judge()

    def tests_of(self, slot):
        tests = [
            test for edge in self.plan["edges"] for test in field_tests(edge["condition"]) if test["artifact"] == slot
        ]
        return tests + [gate for gate in self.gates if gate["kind"] == self.kinds[slot]]

    def edges(self, name, outcome):
        return [
            (n, edge)
            for n, edge in enumerate(self.plan["edges"])
            if edge["from"] == name and outcome_of(edge) == outcome
        ]

    def _distinct_artifacts(self, slot):
        tests = self.tests_of(slot)
        return list({tuple(passes(test, a) for test in tests): a for a in ARTIFACTS[self.kinds[slot]]}.values())

    def _is_on_a_free_cycle(self, name):
        reached = {name}
        for _ in self.stages:
            targets = {edge["to"] for edge in self.plan["edges"] if edge["from"] in reached}
            if name in targets:
                return True
            reached |= {target for target in targets & set(self.stages) if "max_visits" not in self.stages[target]}
        return False

    def _explore(self):
        inputs = [entry["name"] for entry in self.plan["inputs"]]
        fillings = product(*(range(len(self.artifacts[slot])) for slot in inputs))
        gates = tuple(map(opening, self.gates))
        queue = [
            (self.plan["stages"][0]["id"], frozenset(zip(inputs, picks, strict=True)), frozenset(), gates)
            for picks in fillings
        ]
        self._depths = dict.fromkeys(queue, 0)
        for state in queue:
            for outcome, following in self._moves(state, self._depths[state]):
                if outcome != "failed" and following is None:
                    self._ending.add(state)
                elif outcome != "failed":
                    self._successors.setdefault(state, set()).add(following)
                if following and following not in self._depths:
                    self._depths[following] = self._depths[state] + 1
                    queue.append(following)

    def _moves(self, state, depth):
        name, picks, has_run, gates = state
        stage, picks = self.stages[name], dict(picks)
        slot, kind = stage["produces"], self.kinds[stage["produces"]]
        self._entered.add(name)
        for need in stage["needs"]:
            if need not in picks:
                self.faults.setdefault(("missing-input", name, need), depth)
        self._pass_gates(gates, kind, name, depth)
        outcomes = [("succeeded", picks | {slot: pick}) for pick in range(len(self.artifacts[slot]))]
        outcomes.append(("failed", {key: pick for key, pick in picks.items() if key != slot or slot in stage["needs"]}))
        outcomes += [("exhausted", picks)] if name in has_run else []
        can_be_exhausted = name in self.limited and self.edges(name, "exhausted")
        for outcome, after in outcomes:
            slots = {key: self.artifacts[key][pick] for key, pick in after.items()}
            artifact = slots[slot] if outcome == "succeeded" else None
            pairs = zip(self.gates, gates, strict=True)
            later = (
                gates if outcome == "exhausted" else tuple(after_stage(*pair, kind, slot, artifact) for pair in pairs)
            )
            true = [
                pair
                for pair in self.edges(name, outcome)
                if outcome != "succeeded" or holds(pair[1]["condition"], slots)
            ]
            if not true and outcome == "succeeded":
                code = "implicit-failure" if len(self.edges(name, outcome)) == 1 else "unhandled-outcome"
                self.faults.setdefault((code, name, None), depth + 1)
                yield outcome, None
            for number, edge in true[:1]:
                self._taken.add(number)
                if edge["to"] == "done":
                    self._pass_gates(later, None, name, depth + 1, number)
                ran = has_run | {name} if can_be_exhausted else has_run
                yield outcome, (edge["to"], frozenset(after.items()), ran, later) if edge["to"] in self.stages else None

    def _pass_gates(self, states, kind, name, depth, edge=None):
        for number, (gate, state) in enumerate(zip(self.gates, states, strict=True)):
            if is_barred(gate, state, kind):
                self.faults.setdefault(("gate-bypassed", name, edge, number), depth)

    def _judge(self):
        fillable = {entry["name"] for entry in self.plan["inputs"]} | {
            self.stages[n]["produces"] for n in self._entered
        }
        self.faults = {
            fault: depth for fault, depth in self.faults.items() if fault[0] != "missing-input" or fault[2] in fillable
        }
        self.faults |= {("unreachable-stage", name, None): None for name in self.stages if name not in self._entered}
        for number, edge in enumerate(self.plan["edges"]):
            earlier = [other for n, other in self.edges(edge["from"], "succeeded") if n < number]
            is_exempt = (edge["to"] == "failed" and not field_tests(edge["condition"])) or (
                edge["condition"] is None and all(field_tests(other["condition"]) for other in earlier)
            )
            if edge["from"] in self._entered and number not in self._taken and not is_exempt:
                self.faults["dead-edge", edge["from"], number] = None
        free = set(self._ending)
        while more := {state for state, nexts in self._successors.items() if state not in free and nexts & free}:
            free |= more
        self.is_endless = len(free) < len(self._depths)
        is_held_back = self.is_endless or any(fault[0] == "unhandled-outcome" for fault in self.faults)
        if not is_held_back and all(self.plan["edges"][number]["to"] != "done" for number in self._taken):
            self.faults["never-done", None, None] = None

"""Turn a diagnostic's trace into answers, and see whether the stepper follows them to the fault."""

import copy
from collections import Counter
from itertools import combinations

from differential.conditions import ABSENT, DECLARED_LENGTHS, field_tests, value_at
from differential.lockstep import Lockstep
from differential.world import ARTIFACTS, ITEM_KINDS, validator

REPLAYED = "traces replayed"
# The stepper passes routers, groups and exhaustion at once. Where that fails the run, a trace is of an order in which
# they come later.
OVERTAKEN = "traces overtaken by a failure that takes no step"


class NoSuchArtifact(Exception):
    pass


def is_move(entry):
    return hasattr(entry, "stage")


class Script:
    """A script has the artifacts of a trace. A list is made of the items that later entries describe."""

    def __init__(self, outline, gates, trace, objects):
        self.outline, self.gates, self.trace = outline, gates, trace
        #: A trace gives `sized.length` for the list and for the object alike. These entries mean the object.
        self.objects = objects
        #: Each entry that wrote a list has, under its number, the entries of each item by field and position.
        self.items = {}
        self.writers, sources = {}, {}
        lists = {each["as"]: each for stage in outline.stages.values() if (each := stage.get("for_each"))}
        for number, entry in enumerate(trace):
            slot, item = self.slot_of(entry), tuple(entry.item)
            if slot in lists:
                each = lists[slot]
                if item[-1] == 0 or (slot, item[:-1]) not in sources:
                    sources[slot, item[:-1]] = self.writers.get(self._place(each["artifact"], item))
                self.items.setdefault(sources[slot, item[:-1]], {}).setdefault((each["field"], item[-1]), []).append(
                    number
                )
            if slot and getattr(entry, "outcome", "succeeded") == "succeeded":
                self.writers[self._place(slot, item)] = number

    def slot_of(self, entry):
        return self.outline.stages[entry.stage].get("produces") if is_move(entry) else entry.input

    def inputs(self):
        stated = {entry.input: number for number, entry in enumerate(self.trace) if not is_move(entry)}
        return {
            entry["name"]: self.artifact(stated[entry["name"]])
            if entry["name"] in stated
            else ARTIFACTS[entry["kind"]][0]
            for entry in self.outline.plan["inputs"]
        }

    def artifact(self, number, *others):
        """Return a valid artifact with the entry's values at its tested fields. `others` are of the same item."""
        entry = self.trace[number]
        slot, fields, items = self.slot_of(entry), {}, {}
        for other in (number, *others):
            fields = self.trace[other].fields | fields
            for key, numbers in self.items.get(other, {}).items():
                items.setdefault(key, []).extend(numbers)
        kind, is_object = self.outline.kinds[slot], number in self.objects
        tests = [test for edge in self.outline.plan["edges"] for test in field_tests(edge["condition"])]
        tested = {test["field"] for test in tests if test["artifact"] == slot} | set(fields)
        tested |= {gate["field"] for gate in self.gates if gate.get("kind") == kind and is_move(entry)}
        tested |= {field for other in (number, *others) for field in self.trace[other].absent}
        for base in ARTIFACTS[kind]:
            if kind == "oddments" and isinstance(base["sized"], dict) != is_object:
                continue
            artifact = copy.deepcopy(base)
            for field, value in fields.items():
                self._set(artifact, kind, field, value, items)
            if validator(kind).is_valid(artifact) and all(
                value_at(artifact, field) == fields.get(field, ABSENT)
                or self._is_an_untold_list(artifact, field, fields)
                or (field in DECLARED_LENGTHS and not is_object)
                for field in tested
            ):
                return artifact
        raise NoSuchArtifact(slot, fields)

    def _is_an_untold_list(self, artifact, field, fields):
        return isinstance(value_at(artifact, field), list) and (
            isinstance(fields.get(field), list) or f"{field}.length" in fields
        )

    def _set(self, artifact, kind, field, value, items):
        parent, _, name = field.rpartition(".")
        if name == "length" and (field not in DECLARED_LENGTHS or isinstance(artifact[parent], list)):
            spare = ARTIFACTS[ITEM_KINDS[kind, parent]][0]
            artifact[parent] = [
                self.artifact(*items[parent, n]) if (parent, n) in items else spare for n in range(value)
            ]
        elif isinstance(holder := value_at(artifact, parent) if parent else artifact, dict) and not (
            isinstance(value, list) and isinstance(holder.get(name), list)
        ):
            holder[name] = copy.deepcopy(value)

    def _place(self, slot, item):
        return slot, item[: len(self.outline.lists_of[slot])]


def replay(flow, registry, outline, gates, trace, fault):
    """Return None unless the stepper, on the rejected plan, makes each move of the trace and meets the fault."""
    kinds = (outline.kind_of(entry.stage) if is_move(entry) else outline.kinds[entry.input] for entry in trace)
    unclear = [number for number, kind in enumerate(kinds) if kind == "oddments"]
    readings = (objects for count in range(len(unclear) + 1) for objects in combinations(unclear, count))
    verdicts = (_follow(flow, registry, Script(outline, gates, trace, objects), fault) for objects in readings)
    return next(filter(None, verdicts), None)


def _follow(flow, registry, script, fault):
    outline, gates, trace = script.outline, script.gates, script.trace
    moves = Counter((entry.stage, tuple(entry.item), entry.outcome) for entry in trace if is_move(entry))
    try:
        both = Lockstep(flow, registry, outline, gates, script.inputs())
        for number, entry in enumerate(trace):
            if is_move(entry) and script.slot_of(entry) and entry.outcome != "exhausted":
                if (step := (entry.stage, tuple(entry.item))) not in both.ready():
                    return OVERTAKEN if both.model.fatal_move not in (None, *moves) else None
                both.answer(step, script.artifact(number) if entry.outcome == "succeeded" else None)
    except NoSuchArtifact:
        return None
    is_met = not moves - both.model.moves and (runs_out(both) if fault[0] == "endless-loop" else both.has_met(fault))
    return REPLAYED if is_met else None


def runs_out(both):
    """Return whether steps that succeed lead only to a limit, unless another branch ends the run first."""
    while both.ready():
        key, step = next(reversed(both.ready().items()))
        answers = ARTIFACTS[step.stage.kind]
        both.answer(key, answers[both.model.moves.total() % len(answers)])
    return both.model.has_run_out or bool(both.model.state.live_threads())

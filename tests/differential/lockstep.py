"""A run of the stepper with the model's run beside it. After each answer, the two must stand at the same steps."""

import json
from collections import Counter

from differential.conditions import items_at
from differential.doubts import Doubts
from differential.machine import MAIN, State, item_of
from differential.outline import listed_by


def positions(thread):
    return tuple(position for _, position in item_of(thread))


class ModelRun:
    """The model, with real values and counted visits. Like the stepper, it starts each step as soon as it can."""

    def __init__(self, outline, gate, limits, inputs):
        self.state = State(outline, gate and Doubts(gate, outline), inputs)
        self.limits, self.visits = limits, {}
        #: The faults met so far, and each move as its stage, positions and outcome.
        self.faults, self.moves = set(), Counter()
        self.has_run_out = False
        #: The move in a branch that ended the run at once, if any.
        self.fatal_move = None
        self._settle()

    def steps(self):
        threads = [thread for thread in self.state.busy if "produces" in self.state.stage(thread)]
        return {(self.state.at[thread], positions(thread)): thread for thread in threads}

    def answer(self, step, artifact):
        thread = self.steps()[step]
        self.state.end_step(thread, artifact)
        self._leave(thread, "failed" if artifact is None else "succeeded")
        self._settle()

    def _settle(self):
        while any(self._move(thread) for thread in self.state.live_threads()):
            pass

    def _move(self, thread):
        state, stage = self.state, self.state.stage(thread)
        if thread not in state.busy:
            self._arrive(thread, stage)
        elif "produces" not in stage and state.can_join(thread):
            self._leave(thread, state.join(thread))
        else:
            return False
        return True

    def _arrive(self, thread, stage):
        state, name = self.state, stage["id"]
        visits = self.visits.setdefault(thread, Counter())
        visits[name] += 1
        beyond = visits[name] - (self.limits[name] or visits[name])
        if beyond == 1 and state.outline.edges[name, "exhausted"]:
            self._leave(thread, "exhausted")
        elif beyond > 0:
            self.has_run_out = True
            state.go(thread, "failed")
            self._note(name, thread, "exhausted")
        else:
            self.faults |= {("missing-input", name, need) for need in state.missing(thread)}
            self.faults |= {("gate-bypassed", name, None)} if state.is_barred(thread) else set()
            self._start(thread, stage)

    def _start(self, thread, stage):
        self.visits = {t: visits for t, visits in self.visits.items() if not t or t[:-1] != thread}
        each = stage.get("for_each")
        items = items_at(self.state.read(thread, each["artifact"]), each["field"]) if each else []
        if "produces" in stage:
            self.state.start_step(thread)
        elif "router" in stage:
            self._leave(thread, "succeeded")
        elif each and len(items) > each["max_items"]:
            self.has_run_out = True
            self.state.refuse_items(thread)
            self._leave(thread, "failed")
        else:
            self.state.enter(thread, items)

    def _leave(self, thread, outcome):
        name = self.state.at[thread]
        number = self.state.leave(thread, outcome)
        self._note(name, thread, outcome)
        if number is None and outcome == "succeeded" and self.state.at[thread] == "failed":
            self.faults |= {("implicit-failure", name, None), ("unhandled-outcome", name, None)}
        if self.state.has_passed_the_gate():
            self.faults.add(("gate-bypassed", name, number))

    def _note(self, name, thread, outcome):
        move = name, positions(thread), outcome
        self.moves[move] += 1
        if thread and not self.fatal_move and self.state.is_doomed():
            self.fatal_move = move


class Lockstep:
    def __init__(self, compiled, outline, gates, inputs):
        self.compiled, self.run = compiled, compiled.start(inputs)
        limits = {stage.id: stage.max_visits for stage in compiled.stages}
        self.models = [ModelRun(outline, gate, limits, inputs) for gate in gates or [None]]
        self.model = self.models[0]
        self._compare()

    @property
    def faults(self):
        return set().union(*(model.faults for model in self.models))

    def ready(self):
        return {(step.stage.id, tuple(step.item)): step for step in self.run.ready}

    def answer(self, step, artifact):
        """None makes the step fail."""
        if artifact is None:
            self.run.fail(step.id, f"{step.id} broke")
        else:
            self.run.advance(step.id, artifact)
        for model in self.models:
            model.answer((step.stage.id, tuple(step.item)), artifact)
        self._compare()

    def save_and_resume(self):
        self.run = self.compiled.resume(json.loads(json.dumps(self.run.to_dict())))
        self._compare()

    def _compare(self):
        state, ready = self.model.state, self.ready()
        status = "failed" if state.is_doomed() else "done" if state.at[MAIN] == "done" else "running"
        assert (self.run.status, bool(self.run.reason)) == (status, status == "failed"), self.run.reason
        expected = self.model.steps() if status == "running" else {}
        assert ready.keys() == expected.keys()
        for key, thread in expected.items():
            places = {slot: state.place(slot, item_of(thread)) for slot in listed_by(state.stage(thread))}
            given = {slot for slot, place in places.items() if place in state.slots}
            assert given - set(state.missing(thread)) <= set(ready[key].inputs) <= given, key
            for slot, value in ready[key].inputs.items():
                assert isinstance(value, list) or value == state.slots[places[slot]], (key, slot)

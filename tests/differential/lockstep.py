"""The stepper and the model run side by side, and must stand at the same steps after each answer."""

from collections import Counter

from differential.conditions import items_at
from differential.enumerator import watch_for
from differential.machine import MAIN, State, item_of
from differential.outline import listed_by
from plan_compiler.runtime.interpreter import Interpreter


def positions(thread):
    return tuple(position for _, position in item_of(thread))


class ModelRun:
    """Run the model with real values and counted visits. Like the stepper, it starts each step at once."""

    def __init__(self, outline, gate, limits, inputs, settles=True):
        self.state = State(outline, watch_for(gate, outline), inputs)
        self.limits, self.visits = limits, {}
        #: A move is kept as its stage, its positions and its outcome.
        self.faults, self.moves = set(), Counter()
        self.has_run_out = False
        #: This is the move in a branch that ended the run at once, if any.
        self.fatal_move = None
        if settles:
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
            self._leave(thread, state.join(thread)[0])
        else:
            return False
        return True

    def _arrive(self, thread, stage):
        state, name = self.state, stage["id"]
        visits = self.visits.setdefault(thread, Counter())
        visits[name] += 1
        beyond = visits[name] - self.limits.get(name, visits[name])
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
        elif each and (items is None or len(items) > each["max_items"]):
            self.has_run_out |= items is not None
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


class Stepper:
    """Drive the interpreter by itself, as no `Run` would take a plan that was rejected."""

    def __init__(self, flow, kinds, inputs, gates):
        self._open = {}
        self.interpreter = Interpreter(flow, kinds, inputs, self._add, gates)

    def _add(self, step):
        self._open[step.stage.id, step.owner.item] = step

    @property
    def refusal(self):
        return self.interpreter.refusal

    def ready(self):
        return {} if self.interpreter.main.end else self._open

    def answer(self, key, artifact):
        step = self._open.pop(key)
        if artifact is None:
            self.interpreter.fail(step, f"{step.id} broke")
        else:
            self.interpreter.succeed(step, artifact)


class Lockstep:
    """One stepper has no monitor, and must follow the model past any fault. The other must stop at the first."""

    def __init__(self, flow, registry, outline, gates, inputs):
        self.free = Stepper(flow, registry.kinds, inputs, None)
        self.watched = Stepper(flow, registry.kinds, inputs, registry.gates)
        self.models = [ModelRun(outline, gate, flow.limits, inputs) for gate in gates or [None]]
        self.model = self.models[0]
        self._rival_uses = outline.rival_uses(gates)
        # The model counts only the uses that came before a loop, and the monitor also those that come beside it.
        self._has_rival_loops = bool(self._rival_uses) and any("items" in gate for gate in gates)
        self._compare()

    @property
    def faults(self):
        return set().union(*(model.faults for model in self.models))

    @property
    def refusal(self):
        return self.watched.refusal

    def has_met(self, fault):
        """Return whether the run has had the fault. Of two uses at once, it may have barred either."""
        if fault not in self._rival_uses:
            return fault in self.faults
        return bool(self._rival_uses & self.faults) or "has already been given" in (self.refusal or "")

    def ready(self):
        return self.free.ready()

    def answer(self, key, artifact):
        """Answer the step with that stage and those positions. An artifact of None makes it fail."""
        self.free.answer(key, artifact)
        if not self.refusal:
            self.watched.answer(key, artifact)
        for model in self.models:
            model.answer(key, artifact)
        self._compare()

    def _compare(self):
        state, ready, main = self.model.state, self.ready(), self.free.interpreter.main
        end = "failed" if state.is_doomed() else "done" if state.at[MAIN] == "done" else None
        assert (main.end, bool(main.reason)) == (end, end == "failed"), main.reason
        expected = {} if end else self.model.steps()
        assert ready.keys() == expected.keys()
        for key, thread in expected.items():
            places = {slot: state.place(slot, item_of(thread)) for slot in listed_by(state.stage(thread))}
            given = {slot for slot, place in places.items() if place in state.slots}
            assert given - set(state.missing(thread)) <= set(ready[key].inputs) <= given, key
            for slot, value in ready[key].inputs.items():
                assert isinstance(value, list) or value == state.slots[places[slot]], (key, slot)
        codes = {fault[0] for fault in self.faults} & {"missing-input", "gate-bypassed"}
        if self.refusal:
            is_rival = self._has_rival_loops and "has already been given" in self.refusal
            assert is_rival or self.refusal.partition(":")[0] in codes, f"the monitor invents: {self.refusal}"
        else:
            # The model goes on with the other branches after a failure that ends the stepper's run at once.
            assert not codes or self.model.fatal_move, f"the monitor misses {self.faults}"

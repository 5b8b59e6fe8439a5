"""A run moves to a revised plan by replaying its record there, so what results is a true run of that plan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from attrs import evolve

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import literal, names, quote
from plan_compiler.plan.model import DONE, ForEach
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.schema import Schema
from plan_compiler.registry.validation import Refused
from plan_compiler.runtime.comparison import gate_title
from plan_compiler.runtime.executable import ExecutablePlan
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.record import Failed, Revised, RunEvent, Succeeded
from plan_compiler.runtime.run import PlanT, Run


class HistoryChanged(RunError):
    """The revised plan cannot have had this run. `stage` is where that first shows, if it shows at one."""

    def __init__(self, message: str, stage: str | None = None) -> None:
        super().__init__(message)
        self.stage = stage


class FewerGates(HistoryChanged):
    """The revised plan is held to less than the run's own plan was."""

    advice = (
        "compile it with the run's config or, if the config was changed on purpose, pass `allow_fewer_gates=True` "
        "(`--allow-fewer-gates`)"
    )

    def __init__(self, lack: str) -> None:
        super().__init__(lack)
        self.lack = lack

    def __str__(self) -> str:
        return f"{self.lack}; {self.advice}"


def adopt(revised: PlanT, run: Run, allow_fewer_gates: bool, at: float | None) -> Run[PlanT]:
    """Return a run of the revised plan with the history of `run`, or raise `HistoryChanged`."""
    if not isinstance(run, Run):
        raise TypeError("`adopt` takes a `Run`; for a saved one, `resume` it on its own plan first")
    adopted = _Adoption(run, revised).finish(at)
    if not allow_fewer_gates:
        require_the_same_gates(run.plan, revised)
    return adopted


def require_the_same_gates(old: ExecutablePlan, new: ExecutablePlan) -> None:
    """Raise `FewerGates` if the new plan lacks a gate or the ceiling of the old one."""
    lost = [
        gate_title(gate)
        for gate in old.gates
        if gate not in new.gates or (old.gates_are_watched and not new.gates_are_watched)
    ]
    if old.ceiling is not None and new.ceiling is None:
        lost.append(f"the `max_cost` of {literal(old.ceiling)}")
    if lost:
        raise FewerGates(f"the revision lacks {lost[0]}, which the run's plan has")


class _Adoption:
    """An adoption replays one run on a revised plan, and checks that each step there is still the step that it was."""

    def __init__(self, run: Run, revised: ExecutablePlan) -> None:
        self._old, earlier = run, run.plan
        # No class validates an artifact twice, so these schemas have none.
        self._plain_schema = cache(lambda kind: Schema(revised.kinds[kind].schema.to_dict()))
        self._plan = revised
        self._originals: dict[str, Json] = {}
        self._compared: dict[tuple[int, int], bool] = {}
        self._checks = {gate.kind for gate in revised.gates}
        self._work = {gate.after for gate in revised.gates}
        self._guarded = {gate.before for gate in revised.gates if gate.given}
        self._of_items = {kind for gate in revised.gates if gate.items for kind in (gate.kind, gate.before)}
        if unknown := [entry.name for entry in revised.inputs if entry not in earlier.inputs]:
            raise HistoryChanged(f"the run was not started with the input {names(unknown)} of that kind")
        given = run.saved.inputs
        inputs = {e.name: self._carried(e.name, e.name, given[e.name], None) for e in revised.inputs}
        self._new: Run = Run(revised, inputs, is_stored=True, unwatched=run.saved.unwatched - {DONE})

    def finish(self, at: float | None) -> Run:
        old, new = self._old, self._new
        for event in old.record.events:
            new.add(self._replayed(event))
        for step in old.record.steps:
            if old.is_open(step) and old.record.may_have_acted(step):
                self._same_step(old.offered_step(step), "has been tried")
        for step in [question.step for question in old.questions.values()]:
            if not self._is_same_question(step):
                new.withdraw(step, at)
        if old.plan.digest != new.plan.digest:
            new.add(self._revised(at))
        return new

    def _replayed(self, event: RunEvent) -> RunEvent:
        if not isinstance(event, Succeeded | Failed) or (isinstance(event, Failed) and event.taken_back):
            return event
        before = self._old.offered_step(event.step)
        after = self._same_step(before, "has run")
        stage, step = after.stage, quote(event.step)
        if stage.kind in self._checks:
            effect = "so its answer would come to cover work that it never saw"
            if not self._same_inputs(before, after):
                raise HistoryChanged(f"step {step} is a check that would get other inputs, {effect}", stage.id)
            if self._starts_later(event.step):
                raise HistoryChanged(f"step {step} is a check that would start later, {effect}", stage.id)
        if isinstance(event, Succeeded):
            return evolve(event, artifact=self._carried(event.step, stage.produces, event.artifact, stage.id))
        # A failed edit leaves its slot filled. Were it to empty the slot, the gate would forget what nobody has seen.
        if stage.kind in self._work and stage.failure_empties_slot and not before.stage.failure_empties_slot:
            slot = quote(stage.produces)
            raise HistoryChanged(
                f"step {step} has failed and left the work in {slot}, so its stage must still need {slot}", stage.id
            )
        return event

    def _same_step(self, before: ReadyStep, fact: str) -> ReadyStep:
        """Return the step as the revised plan offers it now. `fact` says why it must still be there."""
        new, stage, subject = self._new, before.stage, f"step {quote(before.id)} {fact}"
        if not new.is_open(before.id):
            if new.status == "running":
                instead = f"{names([step.id for step in new.history.open_steps])} would be"
            else:
                instead = f"the run would have ended {quote(new.status)}"
            raise HistoryChanged(f"{subject}, but would not be ready in its turn: {instead}", stage.id)
        after = new.offered_step(before.id)
        if (after.stage.produces, after.stage.kind) != (stage.produces, stage.kind):
            keeps = f"its slot {quote(stage.produces)} and its kind {quote(stage.kind)}"
            raise HistoryChanged(f"{subject}, so its stage must keep {keeps}", stage.id)
        if not self._same_items(before, after):
            raise HistoryChanged(
                f"{subject}, but would have another item, so its `for_each` must keep its list", stage.id
            )
        if stage.kind in self._of_items and _lists(before) != _lists(after):
            raise HistoryChanged(
                f"{subject}, and a gate counts that against its list, so its `for_each` must keep that list", stage.id
            )
        if stage.kind in self._guarded and not before.inputs.keys() <= after.inputs.keys():
            lost = names([slot for slot in before.inputs if slot not in after.inputs])
            raise HistoryChanged(
                f"{subject}, and a gate counts what it acted on, so it must still get {lost}", stage.id
            )
        return after

    def _is_same_question(self, step: str) -> bool:
        """Tell whether nothing has changed that the step's question could rest on."""
        if not (self._old.is_open(step) and self._new.is_open(step)):
            return False
        before, after = self._old.offered_step(step), self._new.offered_step(step)
        if (before.stage, before.last_failure) != (after.stage, after.last_failure):
            return False
        is_same_kind = self._old.plan.kinds[before.stage.kind].schema == self._plan.kinds[after.stage.kind].schema
        # If the step started later, its answer would count for work that was done after the question was put.
        is_same_view = self._same_inputs(before, after) and self._same_items(before, after)
        return is_same_kind and is_same_view and not self._starts_later(step)

    def _starts_later(self, step: str) -> bool:
        return self._new.ready_since(step) > self._old.ready_since(step)

    def _same_inputs(self, before: ReadyStep, after: ReadyStep) -> bool:
        old, new = before.inputs, after.inputs
        return old.keys() == new.keys() and all(self._equal(old[slot], new[slot]) for slot in old)

    def _same_items(self, before: ReadyStep, after: ReadyStep) -> bool:
        """Tell whether both steps have the same items. A changed kind may have given an item new defaults."""
        return all(
            self._equal(old, new) or ((was.artifact, was.field) == (now.artifact, now.field) and _extends(new, old))
            for (was, old), (now, new) in zip(_items(before), _items(after), strict=True)
        )

    def _equal(self, old: Json, new: Json) -> bool:
        """Compare two values of the runs. Every item may share one long list, so each pair is compared only once."""
        if (pair := (id(old), id(new))) not in self._compared:
            self._compared[pair] = old is new or comparable(old) == comparable(new)
        return self._compared[pair]

    def _carried(self, name: str, slot: str, artifact: Json, stage: str | None) -> Json:
        """Return the artifact of a step, or an input of the run, as the revised plan reads it."""
        earlier, kind = self._old.plan, self._plan.flow.slots.kinds[slot]
        old, new = earlier.demands[slot], self._plan.demands[slot]
        # An older release may have let a list be left out, and what the run has gone through already stands.
        demands = evolve(new, lists=tuple(path for path in new.lists if path not in old.lists))
        if self._plan.kinds[kind].schema == earlier.kinds[kind].schema and demands == evolve(old, lists=()):
            return artifact
        try:
            carried = admit_fresh(self._plain_schema(kind), artifact, demands)
        except Refused as refused:
            subject = f"the artifact of step {quote(name)}" if stage else f"the input {quote(name)}"
            problem = InvalidArtifact("", kind, refused.args).problems[0]
            raise HistoryChanged(f"{subject} is no longer a valid {quote(kind)}: {problem}", stage) from None
        if comparable(carried) != comparable(artifact):
            self._originals[name] = artifact
        return carried

    def _revised(self, at: float | None) -> Revised:
        """Return the event that keeps what the steps so far really had, where the revised plan would say otherwise."""
        old, new = self._old, self._new
        prompts: dict[str, str] = {}
        inputs: dict[str, dict[str, int]] = {}
        values: dict[int, tuple[int, Json]] = {}
        offered = {step.id: step for step in new.due_since(0)}
        for before in (step for step in old.due_since(0) if step.id in old.record.steps):
            after = offered.get(before.id)
            if after is None or after.stage.prompt != before.stage.prompt:
                prompts[before.stage.id] = before.stage.prompt
            if after is None or not self._same_inputs(before, after):
                inputs[before.id] = {
                    slot: values.setdefault(id(value), (len(values), value))[0] for slot, value in before.inputs.items()
                }
        # A plan that was compiled without `continuing` does not know its place among the revisions.
        number = old.record.revisions[-1].revision if old.record.revisions else old.plan.revision
        return Revised(
            old.plan.digest,
            number,
            new.plan.digest,
            max(number + 1, new.plan.revision),
            at,
            prompts,
            inputs,
            tuple(value for _, value in values.values()),
            self._originals,
        )


def _lists(step: ReadyStep) -> list[tuple[str, str]]:
    return [(each.artifact, each.field) for each, _ in _items(step)]


def _items(step: ReadyStep) -> Iterator[tuple[ForEach, Json]]:
    """Yield each `for_each` around the step with the step's item, innermost first."""
    frame = step.owner
    while visit := frame.visit:
        if each := visit.group.for_each:
            yield each, visit.items[frame.item[-1]]
        frame = visit.outer


def _extends(new: Json, old: Json) -> bool:
    """Tell whether `new` is `old` with, at most, more keys in its objects."""
    if isinstance(new, dict) and isinstance(old, dict):
        return all(key in new and _extends(new[key], value) for key, value in old.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(new) == len(old) and all(map(_extends, new, old))
    return comparable(new) == comparable(old)

"""Move a run to a revised plan. Its results are replayed there first, so what follows is a true run of that plan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from attrs import evolve

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import counted, literal, names, quote
from plan_compiler.plan.model import DONE, ForEach
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.schema import Schema
from plan_compiler.registry.validation import Refused
from plan_compiler.runtime.comparison import rules_lacking
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import CeilingSet, Failed, Revised, StepResult, Succeeded, Withdrawn
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.retry import last_failures
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import RunState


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


def adopt(state: RunState, revised: CompiledPlan, allow_fewer_gates: bool, at: float | None, by: str | None) -> None:
    """Move the run to the revised plan, or raise `HistoryChanged` and leave it as it is."""
    old, record, trial = state.plan, state.record, checked_revision(state, revised, allow_fewer_gates)
    for step in [step for step in record.waiting if not trial.is_same_question(step)]:
        state.add(Withdrawn(step, at))
    if _settings(old) != _settings(revised):
        # A plan that was compiled without `continuing` does not know its place among the revisions.
        number = record.revisions[-1].revision if record.revisions else old.revision
        has_old_lock = bool(record.revisions and record.revisions[-1].lock)
        locks = revised.lock().to_json(), None if has_old_lock else old.lock().to_json()
        next_number = max(number + 1, revised.revision)
        state.add(Revised(old.digest, number, revised.digest, next_number, at, by, *locks, trial.reread), revised)
    if revised.ceiling != record.ceiling:
        state.add(CeilingSet(revised.ceiling, at, by))
    state.use(revised)


def checked_revision(state: RunState, revised: CompiledPlan, allow_fewer_gates: bool) -> _Trial:
    """Raise `HistoryChanged` unless the revised plan can adopt the run."""
    trial = _Trial(state, revised)
    if not allow_fewer_gates:
        require_the_same_rules(state.plan, revised)
        _require_the_same_approvers(state, revised)
    return trial


def require_the_same_rules(old: CompiledPlan, new: CompiledPlan) -> None:
    """Raise `FewerGates` if the new plan lacks a gate, a rule of a kind or the ceiling of the old one."""
    lost = rules_lacking(new, old)
    if old.ceiling is not None and new.ceiling is None:
        lost.append(f"the `max_cost` of {literal(old.ceiling)}")
    if lost:
        raise FewerGates(f"the revision lacks {lost[0]}, which the run's plan has")


def _require_the_same_approvers(state: RunState, revised: CompiledPlan) -> None:
    """Raise `FewerGates` if a pass that may still be used came from fewer people, or others, than are now asked."""
    checks = {gate.kind for gate in revised.gates}
    for result in () if state.status == DONE else state.record.log:
        step = state.offered_step(result.step)
        if step.stage.kind in checks and isinstance(result, Succeeded) and not _has_ended_its_item(step):
            was, now = state.kind_of(step.id), revised.kinds[step.stage.kind]
            if now.people > was.people or now.role not in (None, was.role):
                asked = f"{counted(now.people, 'person', 'people')}{f' as {quote(now.role)}' if now.role else ''}"
                raise FewerGates(f"step {quote(step.id)} was not answered by {asked}, but its answer would still count")


def _has_ended_its_item(step: ReadyStep) -> bool:
    frame = step.owner
    while frame.visit and not frame.visit.group.for_each:
        frame = frame.visit.outer
    return bool(frame.visit and frame.end)


def _settings(plan: CompiledPlan) -> object:
    return plan.digest, {name: (kind.cost, kind.idempotent) for name, kind in plan.kinds.items()}


class _Trial:
    """A replay of a run on a revised plan, which checks that each step there is still the step that it was.

    Gates judge the whole run by the plan that it is on. So under gates the past must read exactly as it did: the plan
    keeps its inputs, no check starts later, no work starts after a check that it ran beside, and each step that has run
    gets the same values from the same slots, in the same item of the same list. Only a failure that `retry` takes back
    may get other inputs.
    """

    def __init__(self, old: RunState, revised: CompiledPlan) -> None:
        self._old, self._plan = old, revised
        #: The values that the revised plan's kinds read differently, by step or by slot.
        self.reread: dict[str, Json] = {}
        # No class validates an artifact twice, so these schemas have none.
        self._plain_schema = cache(lambda kind: Schema(revised.kinds[kind].schema.to_dict()))
        self._compared: dict[tuple[int, int], bool] = {}
        self._checks, self._work = {gate.kind for gate in revised.gates}, {gate.after for gate in revised.gates}
        self._last_failures = set(last_failures(old))
        self._require_inputs()
        given = {entry.name: old.value_of(entry.name, old.saved.inputs[entry.name]) for entry in revised.inputs}
        inputs = {slot: self._carried(slot, slot, value, None) for slot, value in given.items()}
        self._new = RunState(revised, SavedRun("", revised.digest, inputs, Record(), old.saved.unwatched - {DONE}))
        for result in old.record.log:
            self._replay(result)
        for step, known in old.record.steps.items():
            if step in old.open_steps and known.must_stay:
                is_taken_back = bool(known.taken_back) and not known.counted_tries
                self._require_same_step(old.offered_step(step), "has been tried", may_change=is_taken_back)

    def is_same_question(self, step: str) -> bool:
        """Tell whether nothing has changed that the step's question could rest on."""
        if not (step in self._old.open_steps and step in self._new.open_steps):
            return False
        before, after = self._old.offered_step(step), self._new.offered_step(step)
        if (before.stage, before.last_failure) != (after.stage, after.last_failure):
            return False
        was, now = self._old.kind_of(step), self._new.kind_of(step)
        is_same_kind = (was.schema, was.rules(), was.idempotent) == (now.schema, now.rules(), now.idempotent)
        # If the step started later, its answer would count for work that was done after the question was put.
        is_same_view = self._same_inputs(before, after) and self._same_items(before, after)
        return is_same_kind and is_same_view and not self._starts_later(step)

    def _require_inputs(self) -> None:
        old, new = self._old.plan.inputs, self._plan.inputs
        if unknown := [entry.name for entry in new if entry not in old]:
            raise HistoryChanged(f"the run was not started with the input {names(unknown)} of that kind")
        if self._plan.gates and (dropped := [entry.name for entry in old if entry not in new]):
            raise HistoryChanged(f"the gates count what the run was given, so it must keep the input {names(dropped)}")

    def _replay(self, result: StepResult) -> None:
        before = self._old.offered_step(result.step)
        stage = before.stage
        self._require_same_step(before, "has run", may_change=result.step in self._last_failures)
        if stage.kind in self._checks and self._starts_later(result.step):
            effect = "so its answer would come to cover work that it never saw"
            raise HistoryChanged(f"step {quote(result.step)} is a check that would start later, {effect}", stage.id)
        if stage.kind in self._work and (check := self._overtaken_check(result.step)):
            effect = "so it would seem to mend what it was never told of"
            raise HistoryChanged(
                f"step {quote(result.step)} would start after the check {quote(check)}, {effect}", stage.id
            )
        if isinstance(result, Failed):
            self._new.add(result)
        else:
            artifact = self._old.value_of(result.step, result.artifact)
            self._new.add(Succeeded(result.step, self._carried(result.step, stage.produces, artifact, stage.id)))

    def _require_same_step(self, before: ReadyStep, fact: str, *, may_change: bool) -> None:
        """Compare a step with the one that the revised plan offers now. `fact` says why it must still be there."""
        new, stage, subject = self._new, before.stage, f"step {quote(before.id)} {fact}"

        def refusal(rest: str) -> HistoryChanged:
            return HistoryChanged(f"{subject}, {rest}", stage.id)

        if before.id not in new.open_steps:
            ended = f"the run would have ended {quote(new.status)}"
            instead = ended if new.has_ended else f"{names(new.open_steps)} would be"
            raise refusal(f"but would not be ready in its turn: {instead}")
        after = new.offered_step(before.id)
        if (after.stage.produces, after.stage.kind) != (stage.produces, stage.kind):
            raise refusal(f"so its stage must keep its slot {quote(stage.produces)} and its kind {quote(stage.kind)}")
        if not self._same_items(before, after):
            raise refusal("but would have another item, so its `for_each` must keep its list")
        if not self._plan.gates:
            return
        if _lists(before) != _lists(after):
            raise refusal("and the gates count that against its list, so its `for_each` must keep that list")
        if _depth(before, stage.produces) != _depth(after, stage.produces):
            raise refusal(f"and the gates count what it wrote, so {quote(stage.produces)} must stay where it was kept")
        moved = any(_depth(before, slot) != _depth(after, slot) for slot in before.inputs if slot in after.inputs)
        if not may_change and (moved or not self._same_inputs(before, after)):
            had = f"exactly {names(before.inputs)}, with the same values" if before.inputs else "nothing"
            raise refusal(f"but would get other inputs; the gates count what it was given, so it must still get {had}")

    def _starts_later(self, step: str) -> bool:
        return self._new.ready_since(step) > self._old.ready_since(step)

    def _overtaken_check(self, work: str) -> str | None:
        """Return a check that ended while the work was under way, and would now end before it starts."""
        between = self._old.record.log[self._old.ready_since(work) : self._new.ready_since(work)]
        return next(
            (each.step for each in between if self._old.offered_step(each.step).stage.kind in self._checks), None
        )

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
            self.reread[name] = carried
        return carried


def _depth(step: ReadyStep, slot: str) -> int:
    """Count the items around the place where the step finds the slot. A slot of the whole run has none."""
    return len(step.store.home(slot).lineage) - 1


def _lists(step: ReadyStep) -> list[tuple[str, str, str]]:
    return [(each.artifact, each.field, each.as_) for each, _ in _items(step)]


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

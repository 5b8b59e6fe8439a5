"""Fold a run's events on its plan: which steps are open, what they get, and how the run stands.

The record says which results stand, and the interpreter follows the plan's edges by them. A retry changes the first and
a revision the second, so after either the standing results are replayed from the start. Nothing here does I/O or reads
a clock. What a member returns is shared with the run, and is only to be read.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal
from uuid import uuid4

from attrs import evolve

from plan_compiler.base.errors import InvalidArtifact, LockError, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped, names, quote
from plan_compiler.plan.model import DONE, Stage
from plan_compiler.registry import Kind, is_action
from plan_compiler.registry.admission import admit_fresh, admit_stored
from plan_compiler.registry.class_validators import require_class
from plan_compiler.runtime.compiled import CompiledPlan, Lock
from plan_compiler.runtime.events import (
    Cancelled,
    CeilingSet,
    Failed,
    Retried,
    Revised,
    RunEvent,
    StepResult,
    Succeeded,
)
from plan_compiler.runtime.interpreter import Interpreter, ReadyStep
from plan_compiler.runtime.keys import Keys, numbered, once_label
from plan_compiler.runtime.ready import ReadyQueue
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.saved_runs import SavedRun, unreplayable
from plan_compiler.runtime.step import Step, copy_inputs, refusals_for


class OtherPlan(RunError):
    """The run is on another plan than the one that was given, as after a revision."""


class RunState:
    """A run as engines see it. Use it from one thread at a time.

    Whoever must not compute for long lowers `moves_at_once`, and calls `settle` until `is_settled` after each event.
    """

    def __init__(self, plan: CompiledPlan, saved: SavedRun, *, moves_at_once: float = math.inf) -> None:
        """Replay a run that is trusted to be of this plan. The state takes its record over."""
        self.plan, self.saved, self.record = plan, saved, saved.record
        #: Called with each event that is added, once it has taken effect.
        self.listener: Callable[[RunEvent], object] | None = None
        self._moves_at_once = moves_at_once
        self._given = plan
        self._replay()

    @classmethod
    def start(cls, plan: CompiledPlan, inputs: Mapping[str, object], run_id: str | None = None) -> RunState:
        """Start a run. The caller may offer more inputs than the plan asks for."""
        _require_inputs(plan, inputs)
        admitted = {}
        for entry in plan.inputs:
            schema, value = plan.kinds[entry.kind].schema, inputs[entry.name]
            require_class(entry.kind, schema, value)
            with refusals_for(entry.name, entry.kind):
                admitted[entry.name] = admit_fresh(schema, value, plan.demands[entry.name])
        record = Record([] if plan.ceiling is None else [CeilingSet(plan.ceiling)])
        return cls(plan, SavedRun(run_id or uuid4().hex, plan.digest, admitted, record))

    @classmethod
    def load(cls, plan: CompiledPlan, saved: SavedRun) -> RunState:
        """Replay a stored run on its own plan, or raise `RunError`. Its values must still fit their schemas."""
        plan = _fitted(plan, saved)
        try:
            state = cls(plan, saved := _admitted(plan, saved))
            if DONE in saved.unwatched and state.status != DONE:
                # An older format does not say how the run stood. It had not ended `done`, so that end is watched.
                state = cls(plan, evolve(saved, unwatched=saved.unwatched - {DONE}))
        except (InvalidArtifact, RunError) as error:
            raise unreplayable(error) from None
        lost = [step for step, known in saved.record.steps.items() if known.must_stay and step not in state._offers]
        if lost and not state._interpreter.refusal:
            raise unreplayable(f"it has tried {names(lost)}, which the plan never makes ready")
        return state

    def copy(self, plan: CompiledPlan | None = None, until: int | None = None) -> RunState:
        """Return a run of its own with the same events, or with those before a position, on the plan of that time."""
        return RunState(plan or self.plan, evolve(self.saved, record=Record(self.record.events[:until])))

    def use(self, plan: CompiledPlan) -> None:
        """Go on with the caller's copy of the run's plan, which has its classes and its costs."""
        ceiling = self.record.ceiling if plan.ceiling is None else plan.ceiling
        if plan is self._given and self.plan.ceiling == ceiling:
            return
        own, self._given = evolve(_fitted(plan, self.saved)), plan
        # The open steps belong to the branches of the flow that they were made on.
        vars(own).update(flow=self.plan.flow, digest=self.plan.digest)
        self.plan = own

    @property
    def status(self) -> Literal["running", "done", "failed"]:
        end = self._interpreter.main.end
        return "running" if end is None else "done" if end == DONE else "failed"

    @property
    def has_ended(self) -> bool:
        return self._interpreter.main.end is not None

    @property
    def reason(self) -> str | None:
        return self._interpreter.main.reason or None

    @property
    def interpreter(self) -> Interpreter:
        return self._interpreter

    @property
    def artifacts(self) -> dict[str, Json]:
        return self._interpreter.slots()

    @property
    def open_steps(self) -> Mapping[str, ReadyStep]:
        """The steps that have become ready and have no result, even if the run has ended since."""
        return self._queue.by_id

    @property
    def ready(self) -> Sequence[Step]:
        return () if self.has_ended else self._queue.steps()

    def offered_step(self, step_id: str) -> ReadyStep:
        """Return a step that has become ready, whether or not it has been answered."""
        return self._offers[step_id][0]

    def was_offered(self, step_id: str) -> bool:
        return step_id in self._offers

    def ready_since(self, step_id: str) -> int:
        """Count the results that came before the step became ready."""
        return self._offers[step_id][1]

    def stage_of(self, step_id: str) -> Stage:
        return self.offered_step(step_id).stage

    def kind_of(self, step_id: str) -> Kind:
        return self.plan.kinds[self.stage_of(step_id).kind]

    def step(self, step_id: str, *, copy: bool = True) -> Step:
        """Return an open step, or raise `RunError`. Without `copy`, its inputs are shared with the run."""
        return self._step(self._open(step_id), copy)

    def value_of(self, name: str, given: Json) -> Json:
        """Return the artifact of a step, or the input in a slot, as the present plan's kinds read it."""
        return self._reread.get(name, given)

    def add(self, event: RunEvent, revised: CompiledPlan | None = None) -> None:
        """Append an event whose artifact has been admitted, and move the run on by it.

        A revision is read from its lock, unless the caller has the `revised` plan at hand.
        """
        while not self.is_settled:
            self.settle()
        if isinstance(event, Succeeded | Failed):
            self._open(event.step)
        plan = (revised or _plan_in(event)) if isinstance(event, Revised) else self.plan
        self.record.add(event)
        if isinstance(event, Retried | Revised):
            self.plan, self._given = plan, self._given if isinstance(event, Retried) else plan
            self._replay()
        elif isinstance(event, Succeeded | Failed | Cancelled):
            self._move(event)
        if self.listener:
            self.listener(event)

    @property
    def is_settled(self) -> bool:
        """Tell whether every move that follows from the events has been made."""
        return self._interpreter.is_settled and not self._unplayed

    def settle(self) -> None:
        """Make some of the moves that are due: about `moves_at_once`."""
        self._interpreter.settle()
        # A result takes a few moves.
        played = 0
        while self._unplayed and self._interpreter.is_settled and played < self._moves_at_once:
            self._move(self._unplayed.popleft())
            played += 4

    def _replay(self) -> None:
        plan, record = self.plan, self.record
        self._reread = {name: value for revised in record.revisions for name, value in revised.reread.items()}
        #: Every step that has become ready, in that order.
        self.offered: list[ReadyStep] = []
        self.keys = Keys(self.saved.id)
        self._queue = ReadyQueue(plan.flow.index, self._step)
        self._offers: dict[str, tuple[ReadyStep, int]] = {}
        self._actions = {name for name in plan.kinds if is_action(name, plan.kinds, plan.gates)}
        self._played, self._successes, self._counted = 0, Counter[str](), 0
        self._unplayed: deque[StepResult | Cancelled] = deque(record.log)
        if record.cancellation:
            self._unplayed.insert(*record.cancellation)
        inputs = {e.name: self.value_of(e.name, self.saved.inputs[e.name]) for e in plan.inputs}
        # An older release's `done` was the end of the plan of that time.
        unwatched = self.saved.unwatched - ({DONE} if any(each.lock for each in record.revisions) else set())
        self._interpreter = Interpreter(
            plan.flow, plan.kinds, inputs, self._offer, plan.watched_gates, unwatched, self._moves_at_once
        )
        self.settle()

    def _move(self, event: StepResult | Cancelled) -> None:
        if isinstance(event, Cancelled):
            if not self.has_ended:
                self._interpreter.stop(f"cancelled: {event.reason}")
            return
        step = self._open(event.step)
        self._queue.remove(step)
        self._played += 1
        if isinstance(event, Failed):
            self._interpreter.fail(step, event.reason)
        else:
            self._interpreter.succeed(step, self.value_of(step.id, event.artifact))

    def _offer(self, step: ReadyStep) -> None:
        self._offers[step.id] = step, self._played
        self.offered.append(step)
        self._queue.add(step)

    def _step(self, step: ReadyStep, copy: bool = True) -> Step:
        plan, stage, item = self.plan, step.stage, step.owner.item
        kind, inputs = plan.kinds[stage.kind], plan.arguments(stage, step.inputs)
        base = self.keys.base(step, label := once_label(kind, inputs))
        is_worded = kind.instructions is None
        return Step(
            step.id,
            stage if is_worded else evolve(stage, prompt=kind.instructions or "", extra="{}"),
            copy_inputs(inputs, item) if copy else inputs,
            step.last_failure if is_worded else None,
            kind,
            plan.demands[stage.produces],
            item,
            goal=plan.goal if is_worded else "",
            key=numbered(base, self._successes_of(base) if label is None else 0),
            is_action=stage.kind in self._actions,
        )

    def _successes_of(self, base: str) -> int:
        """Count on demand, so that a replay works out no keys."""
        for result in self.record.log[self._counted : self._played]:
            self._successes[self.keys.base(self.offered_step(result.step), None)] += isinstance(result, Succeeded)
        self._counted = self._played
        return self._successes[base]

    def _open(self, step_id: str) -> ReadyStep:
        ready = self._queue.by_id
        if isinstance(step_id, str) and step_id in ready:
            return ready[step_id]
        if end := self._interpreter.main.end:
            raise RunError(f"step {quote(str(step_id))} is not ready: the run has ended {quote(end)}")
        raise RunError(f"step {quote(str(step_id))} is not ready; {names(ready)} {'is' if len(ready) == 1 else 'are'}")


def take_over(given: RunState, held: SavedRun) -> RunState:
    """Return the run that an engine goes on with when it holds one run and is handed another, or raise `RunError`.

    The engine then appends the events that `held` lacks. It never goes back in time.
    """
    if not given.saved.begins_with(held):
        if held.begins_with(given.saved):
            raise RunError("the engine's run has gone on since the given run was taken")
        if not given.saved.begins_with(evolve(held, record=Record())):
            raise RunError("the engine's run has other inputs than the given run, or began on another plan")
        raise RunError("the engine's run has events that the given run lacks; start from the engine's run as it stands")
    # Only a replay tells whether an older release's run had ended `done`, and the given run has had one.
    unwatched = held.unwatched - ({DONE} - given.saved.unwatched)
    return RunState(given.plan, evolve(held, record=Record(given.record.events), unwatched=unwatched))


def plan_of(lock: str) -> CompiledPlan:
    """Return the plan of a lock that was stored with a run."""
    try:
        return Lock.from_json(lock).plan
    except LockError as error:
        raise RunError(f"the run's plan cannot be read: {error}") from None


def _plan_in(revised: Revised) -> CompiledPlan:
    if revised.lock is None or (plan := plan_of(revised.lock)).digest != revised.digest:
        raise RunError(f"a revision lacks the lock of plan {clipped(revised.digest)}")
    return plan


def _admitted(plan: CompiledPlan, saved: SavedRun) -> SavedRun:
    """Check each stored value against its kind's schema, and by no later rule. A missing default is filled in."""
    reread = {name: value for revised in saved.record.revisions for name, value in revised.reread.items()}

    def admitted(name: str, slot: str, value: Json) -> Json:
        kind = plan.flow.slots.kinds[slot]
        with refusals_for(slot, kind):
            checked = admit_stored(plan.kinds[kind].schema, reread.get(name, value))
        return value if name in reread or checked == value else checked

    _require_inputs(plan, saved.inputs)
    inputs = {**saved.inputs, **{e.name: admitted(e.name, e.name, saved.inputs[e.name]) for e in plan.inputs}}
    changed: dict[int, RunEvent] = {}
    for result in saved.record.log:
        stage = plan.flow.stages.get(stage_in(result.step))
        if isinstance(result, Succeeded) and stage and stage.is_step:
            artifact = admitted(result.step, stage.produces, result.artifact)
            changed |= {} if artifact is result.artifact else {id(result): evolve(result, artifact=artifact)}
    record = Record(changed.get(id(event), event) for event in saved.record.events) if changed else saved.record
    return evolve(saved, inputs=inputs, record=record)


def stage_in(step_id: str) -> str:
    """Return the stage that a step's id names."""
    return step_id.rpartition("/")[2].rpartition("#")[0]


def _fitted(plan: CompiledPlan, saved: SavedRun) -> CompiledPlan:
    """Return the plan to go on with, which has the run's ceiling unless it states another."""
    if saved.digest != plan.digest:
        raise OtherPlan(f"the saved run belongs to plan {clipped(saved.digest)}, not to {plan.digest}")
    ceiling = saved.record.ceiling
    return evolve(plan, ceiling=ceiling) if plan.ceiling is None and ceiling is not None else plan


def _require_inputs(plan: CompiledPlan, inputs: Iterable[str]) -> None:
    if not isinstance(inputs, Mapping):
        raise RunError("the inputs are a mapping from slot names to artifacts")
    if missing := [entry.name for entry in plan.inputs if entry.name not in inputs]:
        raise RunError(f"the plan needs the input {names(missing)}, which was not given")

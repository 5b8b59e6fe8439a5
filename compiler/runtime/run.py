"""The stepper says which steps are ready, takes their results and keeps the record. It does no I/O and has no clock."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, Self

from attrs import evolve
from typing_extensions import TypeVar

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped, counted, names, quote
from plan_compiler.plan.bounds import as_written
from plan_compiler.plan.model import DONE, FAILED, Stage
from plan_compiler.registry.admission import admit_fresh, admit_stored
from plan_compiler.registry.class_validators import require_class
from plan_compiler.runtime.executable import ExecutablePlan
from plan_compiler.runtime.interpreter import Interpreter, ReadyStep
from plan_compiler.runtime.ready import ReadyQueue
from plan_compiler.runtime.record import (
    Asked,
    Cancelled,
    Failed,
    Question,
    Record,
    Retried,
    RunEvent,
    StepResult,
    Succeeded,
    Try,
    TryEnded,
    TryStarted,
    Withdrawn,
    cut_off_try,
    event_from_dict,
    event_to_dict,
)
from plan_compiler.runtime.retry import steps_with_successors
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.saved_runs import SavedRun, read_saved_run
from plan_compiler.runtime.step import Step, admit_answer, copy_inputs, copy_json, refusals_for

#: This is `CompiledPlan` for any run that a user has. That class starts runs, so this module cannot import it.
PlanT = TypeVar("PlanT", bound=ExecutablePlan, default=Any)


class Run(Generic[PlanT]):
    """One run of a plan. Get one from `CompiledPlan.start` or `.resume`, and use it from one thread at a time.

    Wherever a method takes `at`, that is the time to record, in seconds since the epoch.
    """

    #: A subclass that must not compute for long lowers this. It calls `settle` until `is_settled`, after each event.
    moves_at_once: ClassVar[float] = math.inf

    def __init__(
        self,
        compiled: PlanT,
        inputs: Mapping[str, object],
        *,
        is_stored: bool = False,
        trusted: bool = False,
        unwatched: Iterable[str] = (),
    ) -> None:
        """Start a run. Stored inputs are only checked against their schemas, and trusted ones not at all."""
        self._compiled = compiled
        self._inputs = dict(inputs) if trusted else self._admit_inputs(inputs, is_stored)
        self._unwatched = frozenset(unwatched)
        self._record = Record()
        # A step stays in the queue until it is answered, even once the run has ended.
        self._queue = ReadyQueue(compiled.flow.index, self._step)
        self._offered: list[ReadyStep] = []
        # For each step that was ever offered, this has the step and how long the log was at that time.
        self._offers: dict[str, tuple[ReadyStep, int]] = {}
        self._interpreter = Interpreter(
            compiled.flow,
            compiled.kinds,
            self._inputs,
            self._offer,
            compiled.watched_gates,
            self._unwatched,
            self.moves_at_once,
        )

    @property
    def plan(self) -> PlanT:
        return self._compiled

    @property
    def status(self) -> Literal["running", "done", "failed"]:
        end = self._interpreter.main.end
        return "running" if end is None else "done" if end == DONE else "failed"

    @property
    def reason(self) -> str | None:
        """Say why the run ended `failed`."""
        return self._interpreter.main.reason or None

    @property
    def last_failure(self) -> str | None:
        """Say why the latest stage of the main flow to fail did, unless its slot has been filled since."""
        return self._interpreter.main.last_failure

    @property
    def artifacts(self) -> dict[str, Json]:
        """Return a copy of each filled slot. A per-item slot is a list."""
        return dict(copy_json(self.shared_artifacts))

    @property
    def visits(self) -> dict[str, int]:
        """Count the steps that each stage has had."""
        return dict(Counter(self.offered_step(result.step).stage.id for result in self._record.log))

    @property
    def ready(self) -> Sequence[Step]:
        """List the steps that can start now, in the plan's order. Each stays until it is answered."""
        return () if self._interpreter.main.end else self._queue.steps()

    @property
    def failures(self) -> dict[str, str]:
        """Map each failed step to its reason, whether or not the plan tolerated the failure."""
        return {result.step: result.reason for result in self._record.log if isinstance(result, Failed)}

    @property
    def spent(self) -> float:
        """Add up the costs of all tries. One that has not ended counts for what it was expected to cost."""
        return float(self._record.spent)

    def advance(self, step_id: str, artifact: object, *, at: float | None = None) -> None:
        """Record that the step succeeded with this artifact."""
        self.add(Succeeded(step_id, self.check(step_id, artifact), at))

    def fail(self, step_id: str, reason: str, *, at: float | None = None) -> None:
        """Record that the step failed, for this reason."""
        self.add(Failed(step_id, _as_text(reason), at))

    def cancel(self, reason: str, *, at: float | None = None) -> None:
        """End the run `failed`. No handler is taken, and a step that is under way may still give its result."""
        if self.status != "running":
            raise RunError(f"the run cannot be cancelled: it has ended {quote(self.status)}")
        self.add(Cancelled(_as_text(reason), at))

    def retry(self, *, at: float | None = None) -> Run[PlanT]:
        """Return a run without the failures from which no later step has followed. This run is untouched."""
        if self.status != FAILED:
            state = quote(self.status) + (", and waits for an answer" if self.questions and self.status != DONE else "")
            raise RunError(f"only a run that has ended `failed` can be retried, and this one is {state}")
        followed = steps_with_successors(self._compiled.flow, self._offered)
        steps = dict.fromkeys(step for step in self.failures if step not in followed)
        again = Run(self._compiled, self._inputs, trusted=True, unwatched=self._unwatched.difference(steps))
        for event in self._record.events:
            if isinstance(event, Cancelled) or (isinstance(event, Failed) and event.step in steps):
                event = evolve(event, taken_back=True)
            again.add(event)
        if again.status == FAILED:
            raise RunError(
                f"a retry cannot help, since the plan itself ends the run: {clipped(again.reason or '', 400)}"
            )
        again.add(Retried(tuple(steps), at))
        return again

    def to_dict(self) -> dict[str, Any]:
        """Return the run as plain JSON, for `CompiledPlan.resume`."""
        return dict(copy_json(self.saved.to_dict()))

    def __repr__(self) -> str:
        return f"<Run {self.status} after {counted(len(self._record.log), 'step')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return resume, (self._compiled, self.to_dict())

    # Engines store a run as its head and its events. What these members return is shared, and only to be read.

    @property
    def record(self) -> Record:
        return self._record

    @property
    def saved(self) -> SavedRun:
        """Return a view of the run apart from its plan."""
        return SavedRun(self._compiled.digest, self._inputs, self._record, self._unwatched, self._compiled.ceiling)

    @property
    def shared_artifacts(self) -> dict[str, Json]:
        return self._interpreter.slots()

    @property
    def history(self) -> RunHistory:
        """Return what is needed to show the run."""
        steps = {step.id: step for step in self._offered}
        return RunHistory(self._compiled, self._inputs, self._record, steps, tuple(self._interpreter.trail))

    def head(self) -> dict[str, Json]:
        """Return the part of the saved run that never changes."""
        return self.saved.head()

    @property
    def event_count(self) -> int:
        return len(self._record.events)

    def events_since(self, start: int, stop: int | None = None) -> list[dict[str, Json]]:
        """Return a slice of the events as plain JSON."""
        return [event_to_dict(event) for event in self._record.events[start:stop]]

    @classmethod
    def from_head(cls, plan: PlanT, head: Mapping[str, Any], *, trusted: bool = False) -> Self:
        """Return the run as it was before its first event."""
        saved = SavedRun.of(head)
        plan = _plan_for(saved, plan)
        return cls(plan, saved.inputs, is_stored=True, trusted=trusted, unwatched=saved.unwatched)

    @classmethod
    def from_saved(cls, plan: PlanT, saved: SavedRun) -> Self:
        """Replay a saved run on its own plan, or raise `RunError`."""
        plan = _plan_for(saved, plan)
        try:
            run = cls(plan, saved.inputs, is_stored=True, unwatched=saved.unwatched)
            for event in saved.record.events:
                run.add(run._checked(event))
        except (InvalidArtifact, RunError) as error:
            raise RunError(f"the saved run does not replay: {error}") from None
        if DONE in saved.unwatched and run.status != DONE:
            # An older format does not say how the run stood. It had not ended `done`, so that end is watched.
            return cls.from_saved(plan, evolve(saved, unwatched=saved.unwatched - {DONE}))
        if lost := [
            step for step, known in saved.record.steps.items() if known.may_have_acted and step not in run._offers
        ]:
            raise RunError(f"the saved run does not replay: `retried` has {names(lost)}, which is no failure of it")
        return run

    def apply(self, event: Mapping[str, Json], *, trusted: bool = False) -> None:
        """Replay one stored event. Unless it is trusted, its artifact is checked against the schema."""
        read = event_from_dict(event)
        self.add(read if trusted else self._checked(read))

    @property
    def is_settled(self) -> bool:
        """Tell whether every move that follows from the last event has been made."""
        return self._interpreter.is_settled

    def settle(self) -> None:
        self._interpreter.settle()

    def add(self, event: RunEvent) -> None:
        """Append an event whose artifact has been admitted, and move the run on by it."""
        match event:
            case Succeeded(step_id, artifact):
                self._interpreter.succeed(self._take(step_id, event), artifact)
            case Failed(step_id, reason, taken_back=False):
                self._interpreter.fail(self._take(step_id, event), reason)
            case Cancelled(reason, taken_back=False) if self.status == "running":
                self._record.add(event)
                self._interpreter.stop(f"cancelled: {reason}")
            case _:
                self._record.add(event)

    # Engines look steps up through these members, none of which goes through `ready` or the log after each step.

    @property
    def finished(self) -> list[str]:
        """List the ids of the answered steps, in the order of the log."""
        return [result.step for result in self._record.log]

    def due_since(self, count: int) -> list[ReadyStep]:
        """List each step that has ever become ready, after the first `count` of them."""
        return self._offered[count:]

    def is_open(self, step_id: str) -> bool:
        """Tell whether the step has become ready and has no result, even if the run has ended since."""
        return step_id in self._queue.by_id

    def offered_step(self, step_id: str) -> ReadyStep:
        """Return a step that has become ready, whether or not it has been answered."""
        return self._offers[step_id][0]

    def ready_since(self, step_id: str) -> int:
        """Say how long the log was when the step became ready."""
        return self._offers[step_id][1]

    def stage_of(self, step_id: str) -> Stage:
        return self._open(step_id).stage

    def is_fatal(self, step_id: str) -> bool:
        """Tell whether no edge would take this open step's failure."""
        step = self._open(step_id)
        return not (self._compiled.flow.exits[step.stage.id].failure or step.owner.branch.is_caught)

    def is_handler(self, step_id: str) -> bool:
        """Tell whether a `stage_failed` edge led to this open step."""
        return self._open(step_id).is_handler

    def step(self, step_id: str, *, copy: bool = True) -> Step:
        """Return an open step. Without `copy`, its inputs are shared with the run."""
        return self._step(self._open(step_id), copy)

    def check(self, step_id: str, artifact: object) -> Json:
        """Return the artifact as `advance` would record it. The run is unchanged."""
        return admit_answer(self.step(step_id, copy=False), artifact)

    def advance_checked(self, step_id: str, artifact: Json, *, at: float | None = None) -> None:
        """Advance with what `check` returned, here or in another process. No class validates it again."""
        self.add(self._checked(Succeeded(step_id, artifact, at)))

    # Engines record tries and questions through these members. The rules about them are the engines' own.

    def start_try(self, step_id: str, at: float | None, cost: float | None = None) -> None:
        """Record that a handler is about to be called. An earlier try that never ended counts as interrupted."""
        kind = self._compiled.kinds[self._open(step_id).stage.kind]
        self.add(TryStarted(step_id, at, kind.cost if cost is None else cost))

    def end_try(
        self,
        step_id: str,
        at: float | None,
        cost: float | None = None,
        *,
        failure: str | None = None,
        feedback: str | None = None,
        retry_at: float | None = None,
        retry_after: float | None = None,
        interrupted: bool = False,
    ) -> None:
        """Record the end of the step's open try. Without `cost`, it costs what it started with."""
        if step_id not in self._record.open_tries:
            raise RunError(f"step {quote(str(step_id))} has no try under way")
        self.add(TryEnded(step_id, at, cost, failure, feedback, retry_at, retry_after, interrupted))

    def note_started(self, step_ids: Iterable[str]) -> None:
        """Record that these steps were cut off, for a stored format that kept no tries."""
        for step_id in step_ids:
            if self.is_open(step_id) and not self._record.may_have_acted(step_id):
                for event in cut_off_try(step_id):
                    self.add(event)

    def tries(self, step_id: str) -> Sequence[Try]:
        """List the step's tries since the run was last retried or the step's question was last withdrawn."""
        known = self._record.steps.get(step_id)
        return known.tries[known.first_counted_try :] if known else ()

    @property
    def open_tries(self) -> list[str]:
        """List the steps whose latest try has not ended."""
        return list(self._record.open_tries)

    @property
    def interrupted(self) -> list[str]:
        """List the open steps whose latest try was cut off."""
        steps = self._record.steps
        cut_off = (step for step in self._queue.by_id if step in steps and steps[step].is_interrupted)
        return [step for step in cut_off if not self._record.question_of(step)]

    def would_overspend(self, cost: float) -> bool:
        """Tell whether one more try at this cost would leave `spent` past the plan's ceiling."""
        ceiling = self._compiled.ceiling
        return ceiling is not None and self._record.spent + as_written(cost) > as_written(ceiling)

    def ask(self, step_id: str, question: Json, at: float | None, deadline: float | None = None) -> str:
        """Record that the step waits for a person, and return the id of the question. No id is ever used twice."""
        earlier = len(self._record.steps[step_id].questions) if self.has_asked(step_id) else 0
        question_id = f"{step_id}@{earlier + 1}" if earlier else step_id
        self.add(Asked(step_id, question_id, question, at, deadline, self._is_work(step_id)))
        return question_id

    def ask_again(self, step_id: str, at: float | None) -> str:
        """Open the step's latest question again, with the id and the deadline that it had."""
        if not self.has_asked(step_id):
            raise RunError(f"step {quote(str(step_id))} has asked no question")
        question = self._record.steps[step_id].questions[-1]
        self.add(Asked(step_id, question.id, question.value, at, question.deadline, self._is_work(step_id)))
        return question.id

    def withdraw(self, step_id: str, at: float | None = None, *, resumes: bool = False) -> None:
        """Close the step's question without an answer."""
        self.add(Withdrawn(step_id, at, resumes))

    @property
    def questions(self) -> Mapping[str, Question]:
        """Map the id of each open question to the question."""
        return self._record.questions

    def question_of(self, step_id: str) -> Question | None:
        return self._record.question_of(step_id)

    def has_asked(self, step_id: str) -> bool:
        return step_id in self._record.steps and bool(self._record.steps[step_id].questions)

    def _is_work(self, step_id: str) -> bool:
        kind = self._open(step_id).stage.kind
        return any(gate.after == kind for gate in self._compiled.gates)

    def _offer(self, step: ReadyStep) -> None:
        self._offers[step.id] = step, len(self._record.log)
        self._offered.append(step)
        self._queue.add(step)

    def _take(self, step_id: str, result: StepResult) -> ReadyStep:
        step = self._open(step_id)
        self._queue.remove(step)
        self._record.add(result)
        return step

    def _step(self, step: ReadyStep, copy: bool = True) -> Step:
        plan, stage, item = self._compiled, step.stage, step.owner.item
        inputs = copy_inputs(step.inputs, item) if copy else step.inputs
        kind, demands = plan.kinds[stage.kind], plan.demands[stage.produces]
        return Step(step.id, stage, inputs, step.last_failure, kind, demands, item, goal=plan.goal)

    def _open(self, step_id: str) -> ReadyStep:
        ready = self._queue.by_id
        if isinstance(step_id, str) and step_id in ready:
            return ready[step_id]
        if end := self._interpreter.main.end:
            raise RunError(f"step {quote(str(step_id))} is not ready: the run has ended {quote(end)}")
        raise RunError(f"step {quote(str(step_id))} is not ready; {names(ready)} {'is' if len(ready) == 1 else 'are'}")

    def _checked(self, event: RunEvent) -> RunEvent:
        """Check a stored artifact against its kind's schema, and by no later rule."""
        if isinstance(event, Failed):
            return evolve(event, reason=_as_text(event.reason))
        if not isinstance(event, Succeeded):
            return event
        stage = self._open(event.step).stage
        with refusals_for(stage.produces, stage.kind):
            return evolve(event, artifact=admit_stored(self._compiled.kinds[stage.kind].schema, event.artifact))

    def _admit_inputs(self, inputs: Mapping[str, object], is_stored: bool) -> dict[str, Json]:
        plan = self._compiled
        if not isinstance(inputs, Mapping):
            raise RunError("the inputs are a mapping from slot names to artifacts")
        if missing := [entry.name for entry in plan.inputs if entry.name not in inputs]:
            raise RunError(f"the plan needs the input {names(missing)}, which was not given")
        # The caller may offer more than the plan asks for.
        admitted = {}
        for entry in plan.inputs:
            schema, value = plan.kinds[entry.kind].schema, inputs[entry.name]
            with refusals_for(entry.name, entry.kind):
                if is_stored:
                    admitted[entry.name] = admit_stored(schema, value)
                else:
                    require_class(entry.kind, schema, value)
                    admitted[entry.name] = admit_fresh(schema, value, plan.demands[entry.name])
        return admitted


def resume(compiled: PlanT, data: Mapping[str, Any]) -> Run[PlanT]:
    """Replay a saved run of any format on its own plan, or raise `RunError`."""
    return Run.from_saved(compiled, read_saved_run(data))


def _plan_for(saved: SavedRun, plan: PlanT) -> PlanT:
    """Return the plan to go on with, which has the run's ceiling unless it states another, or raise `RunError`."""
    if saved.digest != plan.digest:
        raise RunError(f"the saved run belongs to plan {clipped(saved.digest)}, not to {plan.digest}")
    return evolve(plan, ceiling=saved.ceiling) if plan.ceiling is None and saved.ceiling is not None else plan


def _as_text(reason: object) -> str:
    """Return text that can be stored, even for a reason that holds a lone surrogate."""
    return str(reason).encode(errors="replace").decode()

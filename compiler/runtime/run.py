"""The stepper. It does no I/O; the caller does each step's work."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs
from attrs import frozen

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped, counted, names, quote
from plan_compiler.plan.model import DONE, FAILED, Stage
from plan_compiler.registry import Kind
from plan_compiler.registry.admission import admit_fresh, admit_stored
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.kind_format import format_if_any
from plan_compiler.registry.problems import Refused
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.interpreter import Interpreter, ReadyStep, TraceEvent
from plan_compiler.runtime.ready import Queue
from plan_compiler.runtime.saved_runs import NO_RESULT, Entry, SavedRun, no_result, read_saved_run

if TYPE_CHECKING:
    from plan_compiler.runtime.compiled import CompiledPlan


@frozen
class Step:
    """One visit to a stage."""

    #: Unique within the run, and the same after a resume and in any order of answers.
    id: str
    stage: Stage
    #: The filled slots that the stage needs, as copies.
    inputs: dict[str, Json]
    #: Why the latest stage to fail did, until it or another writer of its slot succeeds.
    last_failure: str | None
    kind: Kind = attrs.field(repr=False)
    demands: Demands = attrs.field(default=Demands(), repr=False)
    #: Its position, from 0, in the list of each `for_each` around it, outermost first.
    item: tuple[int, ...] = ()
    #: Set by an engine: which try this is, from 1, and what was wrong with the artifact of the one before.
    attempt: int = 1
    feedback: str | None = None

    @property
    def response_format(self) -> dict[str, Any] | None:
        """A JSON Schema that providers accept for this stage's answer; None if a tool writes it, or none fits."""
        return format_if_any(self.kind.schema, self.demands.stated) if self.kind.llm_emitted else None


@frozen
class RunHistory:
    """What had happened when it was taken. It shares the run's values, so they are only to be read."""

    inputs: Mapping[str, Json]
    #: Each answered step, in the order of the log.
    log: tuple[tuple[ReadyStep, Entry], ...]
    #: Each outcome of a stage, routers and groups included.
    trail: tuple[TraceEvent, ...]
    open_steps: tuple[ReadyStep, ...]
    #: The failures that `retry` took back.
    retried: tuple[Entry, ...]


class Run:
    """One run of a plan. Get one from `CompiledPlan.start` or `.resume`; use it from one thread at a time."""

    def __init__(self, compiled: "CompiledPlan", inputs: Mapping[str, object], *, is_stored: bool = False) -> None:
        self._compiled = compiled
        self._inputs = self._admit_inputs(inputs, is_stored)
        self._log: list[tuple[ReadyStep, Entry]] = []
        self._retried: tuple[Entry, ...] = ()
        # A step stays in it until it is answered, even once the run has ended.
        self._queue = Queue(compiled._flow.index, self._step)
        # For each step, how long the log was when it became ready.
        self._ready_since: dict[str, int] = {}
        self._ever_due: list[ReadyStep] = []
        self._progress = Interpreter(compiled._flow, compiled.kinds, self._inputs, self._on_due)

    @property
    def plan(self) -> "CompiledPlan":
        return self._compiled

    @property
    def status(self) -> Literal["running", "done", "failed"]:
        end = self._progress.main.end
        return "running" if end is None else "done" if end == DONE else "failed"

    @property
    def reason(self) -> str | None:
        """Why the run ended `failed`."""
        return self._progress.main.reason or None

    @property
    def last_failure(self) -> str | None:
        """Why the latest stage of the main flow to fail did, unless its slot has been filled since."""
        return self._progress.main.last_failure

    @property
    def artifacts(self) -> dict[str, Json]:
        """A copy of each filled slot. A per-item one is a list."""
        return dict(_copy(self._progress.slots()))

    @property
    def visits(self) -> dict[str, int]:
        """How many steps each stage has had."""
        return dict(Counter(due.stage.id for due, _ in self._log))

    @property
    def ready(self) -> Sequence[Step]:
        """The steps that can start now, in the plan's order. Each stays until it is answered."""
        return () if self._progress.main.end else self._queue.steps()

    def advance(self, step_id: str, artifact: object) -> None:
        """The step succeeded with this artifact."""
        self._record(Entry(step_id, self.check(step_id, artifact)))

    def fail(self, step_id: str, reason: str) -> None:
        """The step failed, for this reason."""
        self._record(Entry(step_id, failure=str(reason).encode(errors="replace").decode()))

    def retry(self) -> "Run":
        """A run without the failures that ended this one, whose steps are ready again. This one is untouched."""
        if self.status != FAILED:
            raise RunError(f"only a run that has ended `failed` can be retried, and this one is {quote(self.status)}")
        fatal = {entry.step: entry for due, entry in self._log if entry.failure is not None and self._is_fatal(due)}
        again = Run(self._compiled, self._inputs, is_stored=True)
        for _, entry in self._log:
            if entry.step not in fatal:
                again._record(entry)
        if again.status == FAILED:
            raise RunError(
                f"a retry cannot help, since the plan itself ends the run: {clipped(again.reason or '', 400)}"
            )
        again._retried = (*self._retried, *fatal.values())
        return again

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, for `CompiledPlan.resume`."""
        saved = SavedRun(self._compiled.digest, self._inputs, tuple(entry for _, entry in self._log), self._tried())
        return dict(_copy(saved.to_dict()))

    @property
    def history(self) -> RunHistory:
        """For whatever shows a run."""
        retried = tuple(entry for entry in self._retried if entry.failure != NO_RESULT)
        open_steps = tuple(self._queue.by_id.values())
        return RunHistory(dict(self._inputs), tuple(self._log), tuple(self._progress.trail), open_steps, retried)

    # For engines, which must not go through `ready` or the log after each step.

    @property
    def finished(self) -> list[str]:
        """The ids of the answered steps, in the order of the log."""
        return [entry.step for _, entry in self._log]

    def due_since(self, count: int) -> list[ReadyStep]:
        """Each step that has ever become ready, after the first `count` of them."""
        return self._ever_due[count:]

    def is_open(self, step_id: str) -> bool:
        """Whether it has become ready and has no result, even if the run has ended since."""
        return step_id in self._queue.by_id

    def ready_since(self, step_id: str) -> int:
        """How long the log was when it became ready."""
        return self._ready_since[step_id]

    def stage_of(self, step_id: str) -> Stage:
        return self._due(step_id).stage

    def is_fatal(self, step_id: str) -> bool:
        """Whether no edge would take this open step's failure, so that `retry` would take it back."""
        return self._is_fatal(self._due(step_id))

    def note_started(self, step_ids: Iterable[str]) -> None:
        """These may have acted on the world. They stay ready, but no revision can drop them."""
        self._retried += tuple(map(no_result, filter(self.is_open, step_ids)))

    def step(self, step_id: str) -> Step:
        """An open step, with fresh copies of its inputs."""
        return self._step(self._due(step_id))

    def check(self, step_id: str, artifact: object) -> Json:
        """The artifact as `advance` would record it. The run is unchanged."""
        stage = self._due(step_id).stage
        return self._admit(stage.produces, stage.kind, artifact, is_stored=False)

    def advance_checked(self, step_id: str, artifact: Json) -> None:
        """With what `check` returned, here or in another process. No class validates it again."""
        self._replay([Entry(step_id, artifact)])

    def __repr__(self) -> str:
        return f"<Run {self.status} after {counted(len(self._log), 'step')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return resume, (self._compiled, self.to_dict())

    def _on_due(self, due: ReadyStep) -> None:
        self._ready_since[due.id] = len(self._log)
        self._ever_due.append(due)
        self._queue.add(due)

    def _is_fatal(self, due: ReadyStep) -> bool:
        return not (self._compiled._flow.exits[due.stage.id].failure or due.owner.branch.is_caught)

    def _tried(self) -> tuple[Entry, ...]:
        """`retried` as it is saved: a start is kept only while nothing else tells of its step."""
        failures = [entry for entry in self._retried if entry.failure != NO_RESULT]
        failed = {entry.step for entry in failures}
        started = dict.fromkeys(e.step for e in self._retried if e.step not in failed and self.is_open(e.step))
        return (*failures, *map(no_result, started))

    def _step(self, due: ReadyStep) -> Step:
        kind, demands = self._compiled.kinds[due.stage.kind], self._compiled._demands[due.stage.kind]
        return Step(due.id, due.stage, _copy(due.inputs), due.last_failure, kind, demands, due.owner.item)

    def _due(self, step_id: str) -> ReadyStep:
        ready = self._queue.by_id
        if isinstance(step_id, str) and step_id in ready:
            return ready[step_id]
        if end := self._progress.main.end:
            raise RunError(f"step {quote(str(step_id))} is not ready: the run has ended {quote(end)}")
        raise RunError(f"step {quote(str(step_id))} is not ready; {names(ready)} {'is' if len(ready) == 1 else 'are'}")

    def _record(self, entry: Entry) -> None:
        """Of an artifact that has been admitted."""
        due = self._due(entry.step)
        self._queue.remove(due)
        self._log.append((due, entry))
        if entry.failure is None:
            self._progress.succeed(due, entry.artifact)
        else:
            self._progress.fail(due, entry.failure)

    def _replay(self, entries: Iterable[Entry]) -> None:
        """Of entries that were stored. They are checked against their kind's schema, and by no later rule."""
        for entry in entries:
            if entry.failure is None:
                stage = self._due(entry.step).stage
                self._record(Entry(entry.step, self._admit(stage.produces, stage.kind, entry.artifact, is_stored=True)))
            else:
                self.fail(entry.step, entry.failure)

    def _admit_inputs(self, inputs: Mapping[str, object], is_stored: bool) -> dict[str, Json]:
        kinds = {entry.name: entry.kind for entry in self._compiled.inputs}
        if not isinstance(inputs, Mapping):
            raise RunError("the inputs are a mapping from slot names to artifacts")
        if missing := [name for name in kinds if name not in inputs]:
            raise RunError(f"the plan needs the input {names(missing)}, which was not given")
        # The caller may offer more than the plan asks for.
        return {name: self._admit(name, kind, inputs[name], is_stored) for name, kind in kinds.items()}

    def _admit(self, slot: str, kind: str, artifact: object, is_stored: bool) -> Json:
        demands = None if is_stored else self._compiled._demands[kind]
        return _admitted(slot, kind, self._compiled.kinds[kind].schema, artifact, demands)


def admit_answer(step: Step, artifact: object) -> Json:
    """`Run.check`, for a worker that has the step and not the run."""
    return _admitted(step.stage.produces, step.stage.kind, step.kind.schema, artifact, step.demands)


def _admitted(slot: str, kind: str, schema: Schema, artifact: object, demands: Demands | None) -> Json:
    """With no demands, as an artifact that was stored."""
    try:
        return admit_stored(schema, artifact) if demands is None else admit_fresh(schema, artifact, demands)
    except Refused as refused:
        raise InvalidArtifact(slot, kind, refused.args) from refused.__cause__


def resume(compiled: "CompiledPlan", data: Mapping[str, Any]) -> Run:
    saved = read_saved_run(data)
    if saved.digest != compiled.digest:
        raise RunError(f"the saved run belongs to plan {clipped(saved.digest)}, not to {compiled.digest}")
    try:
        run = Run(compiled, saved.inputs, is_stored=True)
        run._replay(saved.log)
    except (InvalidArtifact, RunError) as error:
        raise RunError(f"the saved run does not replay: {error}") from None
    known = {entry.step for entry in saved.log} | run._queue.by_id.keys()
    if unknown := [entry.step for entry in saved.retried if entry.step not in known or entry.failure is None]:
        raise RunError(f"the saved run does not replay: `retried` has {names(unknown)}, which is no failure of it")
    run._retried = saved.retried
    return run


def _copy(value: Json) -> Json:
    return json.loads(json.dumps(value))

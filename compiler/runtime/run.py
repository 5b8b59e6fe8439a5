"""The stepper: what it means to run a plan. It does no I/O; the caller does each step's work."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final, Literal, assert_never

import attrs
from attrs import frozen

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import ABSENT, COMPARISONS, Json, comparable, is_number, lookup
from plan_compiler.base.words import MOST_LISTED, clipped, counted, listing, literal, names, quote
from plan_compiler.plan.model import (
    DONE,
    ENDS,
    AllOf,
    Always,
    AnyOf,
    Condition,
    Edge,
    FieldCompare,
    FieldEquals,
    Not,
    Stage,
    StageFailed,
    Validated,
    VisitsExhausted,
    field_tests_in,
)
from plan_compiler.registry import Kind
from plan_compiler.registry.admission import admit_fresh, admit_stored
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.kind_format import format_if_any
from plan_compiler.registry.problems import Refused

if TYPE_CHECKING:
    from plan_compiler.runtime.compiled import CompiledPlan

RUN_VERSION: Final = 1


@frozen
class Step:
    """One visit to a stage."""

    #: Unique within the run, and the same after a resume.
    id: str
    stage: Stage
    #: The filled slots that the stage needs, as copies.
    inputs: dict[str, Json]
    #: Why the latest stage to fail did, until it or another writer of its slot succeeds.
    last_failure: str | None
    kind: Kind = attrs.field(repr=False)
    demands: Demands = attrs.field(default=Demands(), repr=False)

    @property
    def response_format(self) -> dict[str, Any] | None:
        """A JSON Schema that providers accept for this stage's answer; None if a tool writes it, or none fits."""
        return format_if_any(self.kind.schema, self.demands.stated) if self.kind.llm_emitted else None


class Run:
    """One run of a plan. Get one from `CompiledPlan.start` or `.resume`; use it from one thread at a time."""

    def __init__(self, compiled: "CompiledPlan", inputs: Mapping[str, object], *, is_replaying: bool = False) -> None:
        self._is_replaying = is_replaying
        self._compiled, self._flow = compiled, compiled._flow
        self._inputs = self._admit_inputs(inputs)
        self._slots = dict(self._inputs)
        self._log: list[dict[str, Json]] = []
        self._visits: Counter[str] = Counter()
        self._exhausted: set[str] = set()
        self._at = compiled.normalised.start
        self._reason: str | None = None
        # The reason of each failure that is not yet made good, by its stage's slot, oldest first.
        self._failures: dict[str, str] = {}

    @property
    def status(self) -> Literal["running", "done", "failed"]:
        return "running" if self._at not in ENDS else "done" if self._at == DONE else "failed"

    @property
    def reason(self) -> str | None:
        """Why the run ended `failed`."""
        return self._reason

    @property
    def last_failure(self) -> str | None:
        """What was given to the latest `fail` whose slot no stage has filled since."""
        return next(reversed(self._failures.values()), None)

    @property
    def artifacts(self) -> dict[str, Json]:
        """A copy of each filled slot."""
        return {slot: _copy(value) for slot, value in self._slots.items()}

    @property
    def visits(self) -> dict[str, int]:
        """How often each stage has run."""
        return dict(self._visits)

    @property
    def ready(self) -> tuple[Step, ...]:
        """The steps that can start now. Stages run one at a time, so there is one until the run ends."""
        if self._at in ENDS:
            return ()
        stage = self._flow.stages[self._at]
        inputs = {slot: _copy(self._slots[slot]) for slot in stage.needs + stage.optional_needs if slot in self._slots}
        kind, demands = self._compiled.kinds[stage.kind], self._compiled._demands[stage.kind]
        return (Step(self._step_id(), stage, inputs, self.last_failure, kind, demands),)

    def advance(self, step_id: str, artifact: object) -> None:
        """The step succeeded with this artifact."""
        stage = self._ready_stage(step_id)
        self._slots[stage.produces] = value = self._admit(stage.produces, stage.kind, artifact)
        self._log.append({"step": step_id, "artifact": value})
        self._failures.pop(stage.produces, None)
        self._visits[stage.id] += 1
        edges = self._flow.edges(stage.id)
        edge = next((edge for edge in edges if self._holds(edge.condition)), None)
        if edge and edge.target not in ENDS:
            self._enter(edge.target)
        else:
            event = "its edge leads to `failed`" if edge else "none of its edges is true"
            self._end(edge, f"stage {quote(stage.id)} succeeded, but {event}{self._tested_values(edges)}")

    def fail(self, step_id: str, reason: str) -> None:
        """The step failed, for this reason."""
        stage = self._ready_stage(step_id)
        self._failures.pop(stage.produces, None)
        self._failures[stage.produces] = reason = str(reason).encode(errors="replace").decode()
        self._log.append({"step": step_id, "failure": reason})
        self._visits[stage.id] += 1
        if stage.failure_empties_slot:
            self._slots.pop(stage.produces, None)
        edge = self._flow.first_edge.get((stage.id, "failed"))
        if edge and edge.target not in ENDS:
            self._enter(edge.target)
        else:
            self._end(edge, f"stage {quote(stage.id)} failed: {reason}")

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, for `CompiledPlan.resume`."""
        saved = {"run_version": RUN_VERSION, "digest": self._compiled.digest, "inputs": self._inputs, "log": self._log}
        return dict(_copy(saved))

    def __repr__(self) -> str:
        return f"<Run {self.status} after {counted(len(self._log), 'step')}>"

    def _step_id(self) -> str:
        return f"{self._at}#{self._visits[self._at] + 1}"

    def _ready_stage(self, step_id: str) -> Stage:
        if self._at in ENDS:
            raise RunError(f"step {quote(str(step_id))} is not ready: the run has ended {quote(self._at)}")
        if step_id != self._step_id():
            raise RunError(f"step {quote(str(step_id))} is not ready; {quote(self._step_id())} is")
        return self._flow.stages[self._at]

    def _enter(self, name: str) -> None:
        while self._visits[name] == (limit := self._flow.stages[name].max_visits):
            edge = None if name in self._exhausted else self._flow.first_edge.get((name, "exhausted"))
            self._exhausted.add(name)
            if edge is None or edge.target in ENDS:
                return self._end(edge, f"stage {quote(name)} has used up its {counted(limit or 0, 'visit')}")
            name = edge.target
        self._at = name
        return None

    def _end(self, edge: Edge | None, reason_if_failed: str) -> None:
        self._at, self._reason = (DONE, None) if edge and edge.target == DONE else ("failed", reason_if_failed)

    def _holds(self, condition: Condition) -> bool:
        match condition:
            case Always():
                return True
            case Validated(slot):
                return slot in self._slots
            case FieldEquals(slot, field, value):
                return comparable(lookup(self._slots.get(slot), field)) == comparable(value)
            case FieldCompare(slot, field, op, value):
                found = lookup(self._slots.get(slot), field)
                return is_number(found) and COMPARISONS[op](found, value)
            case AllOf(parts):
                return all(map(self._holds, parts))
            case AnyOf(parts):
                return any(map(self._holds, parts))
            case Not(inner):
                return not self._holds(inner)
            case StageFailed() | VisitsExhausted():
                return False
        assert_never(condition)

    def _tested_values(self, edges: list[Edge]) -> str:
        tests = (test for edge in edges for test in field_tests_in(edge.condition))
        values = {f"{test.artifact}.{test.field}": lookup(self._slots.get(test.artifact), test.field) for test in tests}
        told = [
            f"{clipped(name)} is {'absent' if value is ABSENT else literal(value)}" for name, value in values.items()
        ]
        return f" when {listing(told[:MOST_LISTED])}" if told else ""

    def _admit_inputs(self, inputs: Mapping[str, object]) -> dict[str, Json]:
        kinds = {entry.name: entry.kind for entry in self._compiled.normalised.inputs}
        if not isinstance(inputs, Mapping):
            raise RunError("the inputs are a mapping from slot names to artifacts")
        if missing := [name for name in kinds if name not in inputs]:
            raise RunError(f"the plan needs the input {names(missing)}, which was not given")
        # The caller may offer more than the plan asks for.
        return {name: self._admit(name, kind, inputs[name]) for name, kind in kinds.items()}

    def _admit(self, slot: str, kind: str, artifact: object) -> Json:
        schema, demands = self._compiled.kinds[kind].schema, self._compiled._demands[kind]
        try:
            return admit_stored(schema, artifact) if self._is_replaying else admit_fresh(schema, artifact, demands)
        except Refused as refused:
            raise InvalidArtifact(slot, kind, refused.args) from refused.__cause__


def resume(compiled: "CompiledPlan", saved: Mapping[str, Any]) -> Run:
    """Replay a saved run's log, so that nothing in it is taken on trust."""
    match saved:
        case {"run_version": version} if type(version) is not int or version != RUN_VERSION:
            raise RunError(f"the saved run has format version {clipped(repr(version))}; only {RUN_VERSION} can be read")
        case {"run_version": _, "digest": str(digest)} if digest != compiled.digest:
            raise RunError(f"the saved run belongs to plan {clipped(digest)}, not to {compiled.digest}")
        case {"run_version": _, "digest": str(), "inputs": inputs, "log": [*log]}:
            try:
                run = Run(compiled, inputs, is_replaying=True)
                for entry in log:
                    _replay(run, entry)
            except (InvalidArtifact, RunError) as error:
                raise RunError(f"the saved run does not replay: {error}") from None
            run._is_replaying = False
            return run
    raise RunError("a saved run is an object with `run_version`, `digest`, `inputs` and `log`")


def _replay(run: Run, entry: Json) -> None:
    match entry:
        case {"step": str(step), "artifact": artifact} if len(entry) == 2:
            run.advance(step, artifact)
        case {"step": str(step), "failure": str(reason)} if len(entry) == 2:
            run.fail(step, reason)
        case _:
            raise RunError("an entry of `log` has `step`, and either `artifact` or `failure`")


def _copy(value: Json) -> Json:
    return json.loads(json.dumps(value))

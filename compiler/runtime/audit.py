"""Tell what a run has done to the world, on whose word and under which rule, and what it has refused to do.

The rows come from the run's events alone. Each step is told by the plan that it ran under.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Final, Literal, TypeAlias

from attrs import Factory, evolve, field, frozen

from plan_compiler.base.json_values import ABSENT, Json, lookup
from plan_compiler.base.words import MOST_LISTED, literal, quote
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Gate, is_action
from plan_compiler.runtime.briefs import names_in
from plan_compiler.runtime.events import (
    Asked,
    Cancelled,
    Failed,
    FailureCause,
    HoldReason,
    LimitRaised,
    RunEvent,
    Settled,
    Succeeded,
    TryEnding,
    TryStarted,
    Withdrawn,
)
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.items import Labels, gates_not_passed, items_around, verdict
from plan_compiler.runtime.keys import canonical_text, numbered, once_label, value_at
from plan_compiler.runtime.record import StepRecord, Try
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.stores import values_in_words
from plan_compiler.runtime.watching import Clearance, passes

RowType: TypeAlias = Literal["action", "reused", "refusal", "hold", "limit", "forgotten"]
#: A `program` is a handler of which the run knows no more. An `unknown` answer came with no name and no try.
ActorType: TypeAlias = Literal["person", "model", "command", "program", "unknown"]
Verdict: TypeAlias = Literal["passed", "spared", "refused", "not binding", "not recorded"]

_DID_NOTHING: Final = (TryEnding.DECLINED, TryEnding.SKIPPED)
_REFUSALS: Final = {
    FailureCause.RULE: "refused by a rule",
    FailureCause.PERSON: "refused by a person",
    FailureCause.DEADLINE: "not answered in time",
    FailureCause.CEILING: "stopped by the ceiling",
}


@frozen
class Actor:
    """Whoever gave an answer or a command, and when."""

    type: ActorType
    name: str | None
    at: float | None
    #: For a pass or a refusal of a gate, the check's step.
    step: str | None = None
    #: Where a gate rests on many passes, each person or worker stands once, with the last and the count of theirs.
    times: int = 1
    #: For a pass or a refusal of a gate, the artifact that they gave.
    answer: Json = field(default=None, eq=False)

    def __str__(self) -> str:
        if self.type == "person":
            return self.name or "a person whose name is not recorded"
        if self.type == "unknown":
            return "someone who is not recorded"
        return f"the {self.type} {quote(self.name)}" if self.name else f"a {self.type}"


@frozen
class GateRecord:
    """What one gate made of one subject."""

    name: str
    verdict: Verdict
    by: tuple[Actor, ...] = ()
    #: The slot of the subject, under a gate with `given`.
    subject: str | None = None
    #: The test that spared the subject, or the answer that refused it, with the value.
    why: str | None = None
    #: For a pass, the field that the gate reads.
    field: str | None = None


@frozen(kw_only=True)
class AuditRow:
    type: RowType
    #: What came of it, in a few fixed words.
    outcome: str
    at: float | None
    run: str
    run_id: str
    step: str
    kind: str
    #: The names of the items around the step, outermost first.
    items: tuple[str, ...] = ()
    #: The value of its `once` key, or a list if that has several parts. With no `once`, an action has its `step.key`.
    key: Json = None
    has_once_key: bool = False
    #: As the worker got them.
    inputs: Mapping[str, Json] = Factory(dict)
    result: Json = None
    why: str | None = None
    by: tuple[Actor, ...] = ()
    gates: tuple[GateRecord, ...] = ()
    #: The number of the plan's revision, or None if the run has not kept that plan and is told by a later one.
    revision: int | None = None
    #: Each way to write its key or, if it has no `once` key, the name of its item.
    spellings: frozenset[str] = frozenset()


def audit_rows(history: RunHistory, name: str, running: Iterable[str] = ()) -> list[AuditRow]:
    """Return the rows of one run, in the order of its events. Any open try but those `running` was cut off."""
    return [row for _, row in sorted(_Auditor(history, name, set(running)).rows(), key=lambda placed: placed[0])]


def steps_about(history: RunHistory, key: str) -> list[ReadyStep]:
    """Return the steps, finished or not, whose rows this key would find under the present plan."""
    auditor = _Auditor(history, "", set())
    return [step for step in history.state.offered if key in auditor.spellings(step)]


def answerers(history: RunHistory, result: Succeeded) -> list[tuple[Actor, Json]]:
    """Return everyone who gave a step's result, each with their own answer."""
    known, step = history.state.record.steps[result.step], result.step
    question = next((each for each in known.questions[-1:] if not each.hold), None)
    if question and question.votes:
        return [(Actor("person", vote.by, vote.at, step), vote.artifact) for vote in question.votes]
    if result.by or (question and isinstance(question.closed_by, Succeeded | Settled)):
        actor = Actor("person", result.by, result.at, step)
    elif known.tries:
        actor = evolve(_worker(history, known.tries[-1]), at=result.at, step=step)
    else:
        actor = Actor("unknown", None, result.at, step)
    return [(actor, history.artifact_of(step, result.artifact))]


def spellings_of(values: Iterable[Json]) -> set[str]:
    return {value if isinstance(value, str) else canonical_text(value) for value in values}


def _worker(history: RunHistory, each: Try) -> Actor:
    started = history.state.record.events[each.position]
    assert isinstance(started, TryStarted)
    match (started.worker or "").partition(" "):
        case ("model" | "command" as type_, _, name):
            return Actor(type_, name or None, each.began)
    return Actor("program", started.worker, each.began)


class _Auditor:
    def __init__(self, history: RunHistory, name: str, running: set[str]) -> None:
        self._history, self._record, self._name, self._running = history, history.state.record, name, running
        self._labels = Labels()
        # A limit may hold many steps, and the first of them brings the row of its raising.
        self._first_held: dict[str, str] = {}
        # Thousands of actions may share one tuple of passes, which the history keeps alive.
        self._passes: dict[int, tuple[Actor, ...]] = {}

    def rows(self) -> Iterator[tuple[int, AuditRow]]:
        """Yield each row with the position of the event that it is about."""
        for step_id, known in self._record.steps.items():
            if self._history.step_in(step_id, known.revision):
                yield from self._actions(step_id, known)
                yield from self._refusals(step_id, known)
                yield from self._holds(step_id)

    def spellings(self, step: ReadyStep) -> frozenset[str]:
        return self._row("action", step, len(self._record.revisions), "", None).spellings

    def _actions(self, step_id: str, known: StepRecord) -> Iterator[tuple[int, AuditRow]]:
        """Yield one row for the step's tries, and one more each time that a revision gave it other inputs."""
        history, result = self._history, known.result
        if not self._is_action(step_id, known.revision):
            return
        tries = [each for each in known.tries if each.ending is not TryEnding.SKIPPED]
        groups = [list(same) for _, same in groupby(tries, lambda each: history.inputs_of(step_id, each.revision))]
        if isinstance(result, Succeeded):
            last = groups.pop()[-1] if groups and not result.reused else None
            row = self._action(step_id, last.revision if last else known.revision, "succeeded", result.at)
            by = tuple(evolve(actor, step=None) for actor, _ in answerers(history, result))
            row = evolve(row, result=history.artifact_of(step_id, result.artifact), by=by)
            if result.reused:
                why = f"{result.reused} had acted already"
                row = evolve(row, type="reused", outcome="not repeated", why=why, by=by if result.by else ())
            yield history.position_of(result), row
        for group in groups:
            last = group[-1]
            row = self._action(step_id, last.revision, self._without_result(step_id, group), last.began)
            yield last.position, evolve(row, why=last.end.failure if last.end else None, by=(_worker(history, last),))

    def _is_action(self, step_id: str, revision: int) -> bool:
        state, known = self._history.at_end_of(revision), self._record.steps.get(step_id) or StepRecord()
        name, kind, gates = state.stage_of(step_id).kind, state.kind_of(step_id), state.plan.gates
        is_ruled = bool(kind.requires or kind.once or kind.limits) or any(gate.before == name for gate in gates)
        is_a_persons = any(not question.hold for question in known.questions)
        return is_ruled or (is_action(name, state.plan.kinds, gates) and not is_a_persons)

    def _without_result(self, step_id: str, tries: Sequence[Try]) -> str:
        if tries[-1].end is None and step_id in self._running:
            return "at work"
        try_id = self._history.state.keys.try_id
        words = [self._words.get(try_id(step_id, t.position, t.began)) for t in tries if t.ending not in _DID_NOTHING]
        return "acted, a person said" if any(words) else "may have acted" if None in words else "did not act"

    def _refusals(self, step_id: str, known: StepRecord) -> Iterator[tuple[int, AuditRow]]:
        history = self._history
        for result in (*known.taken_back, *filter(None, [known.result])):
            revision = history.revision_at(position := history.position_of(result))
            if not (step := history.step_in(step_id, revision)):
                continue
            gates = history.plan_of(revision).gates
            if isinstance(result, Succeeded):
                artifact = history.artifact_of(step_id, result.artifact)
                if refused := tuple(
                    self._refused(g, result) for g in gates_not_passed(gates, step.stage.kind, artifact)
                ):
                    by = tuple(
                        dict.fromkeys(evolve(actor, step=None, answer=None) for gate in refused for actor in gate.by)
                    )
                    row = self._row("refusal", step, revision, "refused by a check", result.at)
                    yield position, evolve(row, result=artifact, by=by, gates=refused)
            elif outcome := _REFUSALS.get(result.cause):
                is_check = any(gate.kind == step.stage.kind for gate in gates)
                if result.cause is not FailureCause.CEILING or is_check or self._is_action(step_id, revision):
                    by = (Actor("person", result.by, result.at),) if result.cause is FailureCause.PERSON else ()
                    row = self._row("refusal", step, revision, outcome, result.at)
                    yield position, evolve(row, why=result.reason, by=by)

    def _refused(self, gate: Gate, result: Succeeded) -> GateRecord:
        answers = answerers(self._history, result)
        against = tuple(evolve(actor, answer=artifact) for actor, artifact in answers if not passes(gate, artifact))
        return GateRecord(gate.title, "refused", against, why=verdict(gate, result))

    def _holds(self, step_id: str) -> Iterator[tuple[int, AuditRow]]:
        """Yield a row for each time that the step was held, and one for each limit that was raised at its question."""
        history, events = self._history, self._history.events_of[step_id]
        for place, asked in enumerate(events):
            if not (isinstance(asked, Asked) and asked.hold):
                continue
            revision = history.revision_at(position := history.position_of(asked))
            if not (step := history.step_in(step_id, revision)):
                continue
            question, later = self._record.asked[asked.id], events[place + 1 :]
            end = next(
                (e for e in later if isinstance(e, Settled | LimitRaised | Failed | Withdrawn | Cancelled)), None
            )
            outcome, result = _settlement(end, asked.hold.reason)
            is_a_persons = isinstance(end, Settled | LimitRaised | Cancelled) or outcome == "refused"
            by = (Actor("person", getattr(end, "by", None), end.at),) if end and is_a_persons else ()
            row = self._row("hold", step, revision, outcome, asked.at)
            row = evolve(row, why=str(question.value["why"]), result=result, by=by)
            yield position, row
            if isinstance(end, LimitRaised) and self._first_held.setdefault(asked.id, step_id) == step_id:
                why = f"the maximum went from {literal(question.value['max'])} to {literal(end.max)}, since {row.why}"
                raised = evolve(row, type="limit", outcome="raised", at=end.at, why=why, inputs={})
                yield (
                    history.position_of(end),
                    evolve(raised, key=None, has_once_key=False, items=(), spellings=frozenset()),
                )

    def _action(self, step_id: str, revision: int, outcome: str, at: float | None) -> AuditRow:
        state = self._history.at_end_of(revision)
        step = state.offered_step(step_id)
        row = self._row("action", step, revision, outcome, at)
        if row.key is None:
            key = numbered(state.keys.base(step, None), self._earlier_successes.get(step_id, 0))
            row = evolve(row, key=key, spellings=row.spellings | {key})
        gates = [self._cleared(clearance, step) for clearance in step.clearances]
        told = {clearance.gate for clearance in step.clearances}
        untold = (gate for gate in state.plan.gates if gate.before == step.stage.kind and gate not in told)
        if not state.plan.gates_are_watched:
            gates += (GateRecord(gate.title, "not recorded") for gate in untold)
        return evolve(row, gates=tuple(gates))

    def _cleared(self, clearance: Clearance, step: ReadyStep) -> GateRecord:
        gate, subject = clearance.gate, clearance.subject
        if checks := clearance.passed_by:
            if id(checks) not in self._passes:
                self._passes[id(checks)] = self._passers(checks)
            return GateRecord(gate.title, "passed", self._passes[id(checks)], subject, field=gate.field)
        if clearance.is_spared and (test := gate.exemption("")):
            value = lookup(step.inputs.get(subject or ""), test.field, lengths=True)
            found = "" if value is ABSENT else f"{values_in_words({test.field: value})}, so "
            return GateRecord(gate.title, "spared", (), subject, f"{found}{in_words(test, '')}")
        is_unknown = gate.given or not gate.after or step.id in self._history.state.saved.unwatched
        return GateRecord(gate.title, "not recorded" if is_unknown else "not binding", (), subject)

    def _passers(self, checks: Iterable[str]) -> tuple[Actor, ...]:
        results = (self._record.steps[check].result for check in checks)
        answers = (answerers(self._history, result) for result in results if isinstance(result, Succeeded))
        actors = [evolve(actor, answer=artifact) for answer in answers for actor, artifact in answer]
        actors.sort(key=lambda actor: actor.at or 0)
        if len(actors) <= MOST_LISTED:
            return tuple(actors)
        times = Counter((actor.type, actor.name) for actor in actors)
        latest = {(actor.type, actor.name): actor for actor in actors}
        return tuple(evolve(actor, times=times[who]) for who, actor in latest.items())

    def _row(self, type_: RowType, step: ReadyStep, revision: int, outcome: str, at: float | None) -> AuditRow:
        history, state = self._history, self._history.at_end_of(revision)
        inputs = history.inputs_of(step.id, revision)
        parts, spellings = _key_of(state, step, inputs, is_own=self._is_action(step.id, revision))
        if not parts:
            values = (item.visit.items[item.item[-1]] for item in items_around(step.owner) if item.visit)
            spellings = spellings_of(name for value in values for name in names_in(value))
        return AuditRow(
            type=type_,
            outcome=outcome,
            at=at,
            run=self._name,
            run_id=state.saved.id,
            step=step.id,
            kind=step.stage.kind,
            items=self._labels.around(step.owner),
            key=parts[0] if len(parts) == 1 else parts or None,
            has_once_key=bool(parts),
            inputs=state.plan.arguments(step.stage, inputs),
            revision=history.revisions[revision].number if history.has_plan(revision) else None,
            spellings=frozenset(spellings),
        )

    @cached_property
    def _words(self) -> dict[str, bool]:
        """Whether each try that a person was asked about has acted, by its id."""
        settled = (event for event in self._record.events if isinstance(event, Settled))
        holds = ((event, self._record.asked[event.question].hold) for event in settled)
        # To release a step that was held for equal subjects says nothing of the tries that it was held for.
        said = (e for e, hold in holds if e.has_acted or not hold or hold.reason is not HoldReason.EQUAL_SUBJECTS)
        return {try_id: event.has_acted for event in said for try_id in event.tries}

    @cached_property
    def _earlier_successes(self) -> dict[str, int]:
        """How often each step's stage had succeeded in its item before, which is part of its key."""
        state, successes, earlier = self._history.state, Counter[str](), {}
        for step in state.offered:
            earlier[step.id] = successes[base := state.keys.base(step, None)]
            known = self._record.steps.get(step.id)
            successes[base] += bool(known and isinstance(known.result, Succeeded))
        return earlier


def _key_of(
    state: RunState, step: ReadyStep, inputs: Mapping[str, Json], *, is_own: bool
) -> tuple[list[Json], set[str]]:
    """Return the parts of a step's `once` key, and the ways to write it.

    A step that is no action has the key of the one that it stands before, if all that could follow agree. That is
    read from its own inputs and from the slots that no stage writes, since others may yet have changed.
    """
    plan, stages = state.plan, [step.stage]
    if not is_own:
        guarded = {gate.before for gate in plan.gates if gate.kind == step.stage.kind}
        stages = [s for s in plan.stages if s.is_step and plan.kinds[s.kind].once and s.kind in (guarded or plan.kinds)]
    found = {}
    written = {stage.produces for stage in plan.stages} if stages else ()
    for stage in stages:
        fixed = {slot: v for slot in stage.listed if slot not in written and (v := step.store.get(slot)) is not ABSENT}
        kind, arguments = plan.kinds[stage.kind], plan.arguments(stage, {**fixed, **inputs})
        if (label := once_label(kind, arguments)) is not None:
            found[label] = [value_at(arguments, path) for path in kind.once], f"{stage.kind}:{label}"
    if len(found) != 1:
        return [], set()
    ((label, (parts, in_full)),) = found.items()
    return parts, {label, in_full, *spellings_of(parts)}


def _settlement(end: RunEvent | None, reason: HoldReason) -> tuple[str, Json]:
    """Say what ended a hold, and return what was answered."""
    match end:
        case Settled(has_acted=True):
            return "settled as done", end.artifact
        case Settled():
            return f"released as {'another action' if reason is HoldReason.EQUAL_SUBJECTS else 'not done'}", None
        case LimitRaised():
            return "limit raised", {"max": end.max}
        case Failed():
            return "refused" if end.cause is FailureCause.PERSON else "not answered in time", None
        case Cancelled():
            return "cancelled", None
    return "withdrawn" if end else "open", None

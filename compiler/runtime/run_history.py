"""Tell a run's past by the plans that it ran under."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import (
    Asked,
    Cancelled,
    Escalated,
    Failed,
    LimitRaised,
    Revised,
    RunEvent,
    Settled,
    Succeeded,
    TryEnded,
    TryStarted,
    Voted,
    Withdrawn,
)
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.state import RunState, plan_of, stage_in


@frozen
class PlanRevision:
    """One of the plans that a run has been on."""

    number: int
    digest: str
    #: The event by which the run came to it, which is None for the first.
    event: Revised | None
    #: The position of the first event that is not of its time.
    until: int


class RunHistory:
    """A view of a run that does not change meanwhile. A `revision` is an index into `revisions`, as in the record."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._past: dict[int, RunState] = {}

    @cached_property
    def revisions(self) -> list[PlanRevision]:
        events, plan = self.state.record.events, self.state.plan
        moves = [(position, event) for position, event in enumerate(events) if isinstance(event, Revised)]
        ends = [*(position for position, _ in moves), len(events)]
        number, digest = (moves[0][1].parent_revision, moves[0][1].parent) if moves else (plan.revision, plan.digest)
        later = (PlanRevision(e.revision, e.digest, e, end) for (_, e), end in zip(moves, ends[1:], strict=True))
        return [PlanRevision(number, digest, None, ends[0]), *later]

    def revision_at(self, position: int) -> int:
        """Return the revision that the run was on once it had the event at that position."""
        return bisect_left(self.revisions, position + 1, key=lambda revision: revision.until)

    def position_of(self, event: RunEvent) -> int:
        return self._positions[id(event)]

    def before(self, position: int) -> RunState | None:
        """Return the run as it stood before the event at that position, or None if its format does not tell."""
        revision = self.revision_at(position - 1)
        if not self.has_plan(revision):
            return None
        if position == self.revisions[revision].until:
            return self.at_end_of(revision)
        try:
            return self.state.copy(self.plan_of(revision), position)
        except RunError:
            # Format 2 does not say when a failure that was taken back had come.
            return None

    @cached_property
    def events_of(self) -> Mapping[str, list[RunEvent]]:
        """Each step's events, with those of the questions that it waited for and any cancellation meanwhile."""
        record, found = Record(), defaultdict[str, list[RunEvent]](list)
        for event in self.state.record.events:
            steps: Iterable[str] = ()
            match event:
                case Cancelled():
                    steps = [*record.waiting, *record.open_tries]
                case Escalated() | Voted() | Settled() | LimitRaised():
                    steps = record.questions[event.question].steps
                case TryStarted() | TryEnded() | Asked() | Withdrawn() | Succeeded() | Failed():
                    steps = [event.step]
            for step in steps:
                found[step].append(event)
            record.add(event)
        return found

    def last_offer(self, step_id: str, revision: int) -> int:
        """Return the revision, from that one on, after which no plan had the step or, if none dropped it, the last."""
        later = range(revision + 1, len(self.revisions))
        return next((each - 1 for each in later if not self.step_in(step_id, each)), len(self.revisions) - 1)

    def has_plan(self, revision: int) -> bool:
        """Tell whether that revision's plan is known. Format 3 kept only the latest."""
        moves = self.state.record.revisions
        return revision == len(moves) or moves[revision].lock is not None

    def plan_of(self, revision: int) -> CompiledPlan:
        """Return that revision's plan or, if it is not known, the first that is."""
        return self.at_end_of(revision).plan

    def at_end_of(self, revision: int) -> RunState:
        """Return the run as it stood when it left that revision or, if that plan is not known, the first that is."""
        moves = self.state.record.revisions
        while not self.has_plan(revision):
            revision += 1
        if revision == len(moves):
            return self.state
        if revision not in self._past:
            lock = moves[revision].parent_lock or moves[revision - 1].lock
            self._past[revision] = self.state.copy(plan_of(lock or ""), self.revisions[revision].until)
        return self._past[revision]

    def step_in(self, step_id: str, revision: int) -> ReadyStep | None:
        """Return the step as that revision offered it, or None if its plan is not known and a later one dropped it."""
        then = self.at_end_of(revision)
        return then.offered_step(step_id) if then.was_offered(step_id) else None

    def prompt_of(self, step_id: str, revision: int) -> str:
        """Return the prompt that the step's stage had under that revision."""
        stage = stage_in(step_id)
        for differences in self._differences_since(revision):
            if stage in differences.get("prompts", ()):
                return str(differences["prompts"][stage])
        return step.stage.prompt if (step := self.step_in(step_id, revision)) else ""

    def inputs_of(self, step_id: str, revision: int) -> Mapping[str, Json]:
        """Return the inputs, by slot, that the step had under that revision."""
        for differences in self._differences_since(revision):
            if step_id in differences.get("inputs", ()):
                return {slot: differences["values"][index] for slot, index in differences["inputs"][step_id].items()}
        return step.inputs if (step := self.step_in(step_id, revision)) else {}

    def artifact_of(self, step_id: str, stored: Json) -> Json:
        """Return the artifact as the step gave it. Format 3 stored it as the latest plan read it."""
        originals = (differences.get("originals", {}) for differences in self._differences_since(0))
        return next((known[step_id] for known in originals if step_id in known), stored)

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {id(event): position for position, event in enumerate(self.state.record.events)}

    def _differences_since(self, revision: int) -> list[Json]:
        return [event.differences for event in self.state.record.revisions[revision:] if event.differences]

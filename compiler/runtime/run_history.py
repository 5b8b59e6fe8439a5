"""A run's history is its record joined with its plan, for whatever shows the run.

After a revision the run has been replayed on the new plan. `RunHistory.prompt_of` and `.inputs_of` undo that, and give
what a step really had.
"""

from collections.abc import Mapping

from attrs import frozen

from plan_compiler.base.json_values import Json
from plan_compiler.runtime.executable import ExecutablePlan
from plan_compiler.runtime.interpreter import ReadyStep, TraceEvent
from plan_compiler.runtime.record import Record, StepResult, Succeeded


@frozen
class PlanRevision:
    """One of the plans that a run has been on."""

    number: int
    digest: str
    #: The run moved to it at this time, which is None for the first plan.
    since: float | None


@frozen
class RunHistory:
    """A view of a run. It shares the run's values, so they are only to be read, and only while the run is at rest."""

    plan: ExecutablePlan
    inputs: Mapping[str, Json]
    #: The record also has the steps that a revision has dropped, which were only ever asked about.
    record: Record
    #: These are the steps that the present plan has offered, by id, in the order of their offers.
    steps: Mapping[str, ReadyStep]
    #: These are the outcomes of all stages, routers and groups included.
    trail: tuple[TraceEvent, ...]

    @property
    def log(self) -> list[tuple[ReadyStep, StepResult]]:
        """List the answered steps with their results, in the order in which those came."""
        return [(self.steps[result.step], result) for result in self.record.log]

    @property
    def open_steps(self) -> list[ReadyStep]:
        """List the steps that have been offered and have no result."""
        answered = {result.step for result in self.record.log}
        return [step for step in self.steps.values() if step.id not in answered]

    @property
    def revisions(self) -> list[PlanRevision]:
        """List the plans that the run has been on. The `revision` of a try or of a step's record is an index here."""
        events = self.record.revisions
        if not events:
            return [PlanRevision(self.plan.revision, self.plan.digest, None)]
        first = PlanRevision(events[0].parent_revision, events[0].parent, None)
        return [first, *(PlanRevision(event.revision, event.digest, event.at) for event in events)]

    def prompt_of(self, step_id: str, revision: int | None = None) -> str:
        """Return the prompt that the step had: under the given index into `revisions`, or when it last ran."""
        stage = step_id.rpartition("/")[2].rpartition("#")[0]
        for revised in self.record.revisions[self._index(step_id, revision) :]:
            if stage in revised.prompts:
                return revised.prompts[stage]
        return self.steps[step_id].stage.prompt

    def inputs_of(self, step_id: str, revision: int | None = None) -> Mapping[str, Json]:
        """Return the inputs that the step had: under the given index into `revisions`, or when it last ran."""
        for revised in self.record.revisions[self._index(step_id, revision) :]:
            if step_id in revised.inputs:
                return {slot: revised.values[index] for slot, index in revised.inputs[step_id].items()}
        return self.steps[step_id].inputs

    def artifact_of(self, result: Succeeded) -> Json:
        """Return the artifact as the step gave it, before any later revision of its kind filled in new defaults."""
        originals = (revised.originals for revised in self.record.revisions)
        return next((known[result.step] for known in originals if result.step in known), result.artifact)

    def _index(self, step_id: str, revision: int | None) -> int:
        if revision is not None:
            return revision
        known = self.record.steps.get(step_id)
        return known.revision if known else len(self.record.revisions)

"""The stepper says which steps are ready, and takes their results. It does no I/O and has no clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, quote
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Cancelled, Failed, Succeeded, storable
from plan_compiler.runtime.retry import retry
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import Step, admit_answer, copy_json


class Run:
    """One run of a plan. Get one from `CompiledPlan.start` or `.resume`, and use it from one thread at a time.

    A method's `at` is the time to record, in seconds since the epoch, and its `by` is the name to record.
    """

    def __init__(self, state: RunState) -> None:
        self._state = state

    @property
    def plan(self) -> CompiledPlan:
        return self._state.plan

    @property
    def status(self) -> Literal["running", "done", "failed"]:
        return self._state.status

    @property
    def reason(self) -> str | None:
        """Why the run ended `failed`."""
        return self._state.reason

    @property
    def last_failure(self) -> str | None:
        """Why the latest stage of the main flow to fail did, unless its slot has been filled since."""
        return self._state.interpreter.main.last_failure

    @property
    def artifacts(self) -> dict[str, Json]:
        """A copy of each filled slot. A per-item slot is a list."""
        return dict(copy_json(self._state.artifacts))

    @property
    def visits(self) -> dict[str, int]:
        """The number of steps that each stage has had."""
        return dict(Counter(self._state.stage_of(result.step).id for result in self._state.record.log))

    @property
    def ready(self) -> Sequence[Step]:
        """The steps that can start now, in the plan's order. Each stays until it is answered."""
        return self._state.ready

    @property
    def questions(self) -> dict[str, Json]:
        """A copy of each question that an engine has open, by its id."""
        return {name: copy_json(question.value) for name, question in self._state.record.questions.items()}

    @property
    def failures(self) -> dict[str, str]:
        """The reason of each failed step, whether or not the plan tolerated the failure."""
        return dict(self._state.record.failures)

    @property
    def spent(self) -> float:
        """The sum of all costs. A try that has not ended counts for what it was expected to cost."""
        return float(self._state.record.spent)

    def advance(self, step_id: str, artifact: object, *, at: float | None = None, by: str | None = None) -> None:
        """Record that the step succeeded with this artifact."""
        self._state.add(Succeeded(step_id, admit_answer(self._state.step(step_id, copy=False), artifact), at, by))

    def fail(self, step_id: str, reason: str, *, at: float | None = None, by: str | None = None) -> None:
        """Record that the step failed, for this reason."""
        self._state.add(Failed(step_id, storable(reason), at, by=by))

    def cancel(self, reason: str, *, at: float | None = None, by: str | None = None) -> None:
        """End the run `failed`. No handler is taken, and a step that is under way may still give its result."""
        cancel(self._state, reason, at, by)

    def retry(self, *, at: float | None = None, by: str | None = None) -> Run:
        """Return a run without the failures from which no later step has followed. This run is untouched."""
        again = self._state.copy()
        retry(again, at, by)
        return Run(again)

    def to_dict(self) -> dict[str, Any]:
        """Return the run as plain JSON, for `CompiledPlan.resume`."""
        return dict(copy_json(self._state.saved.to_dict()))

    def __repr__(self) -> str:
        return f"<Run {self.status} after {counted(len(self._state.record.log), 'step')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return resume, (self.plan, self.to_dict())


def state_of(run: Run) -> RunState:
    """Return what engines, revisions and pictures need of a run. It is no part of the public interface."""
    return run._state


def resume(plan: CompiledPlan, data: Mapping[str, Any]) -> Run:
    """Replay a saved run of any format on its own plan, or raise `RunError`."""
    # The run must not change with the caller's data.
    return Run(RunState.load(plan, SavedRun.from_dict(copy_json(dict(data)) if isinstance(data, Mapping) else data)))


def cancel(state: RunState, reason: str, at: float | None, by: str | None) -> None:
    """Cancel a run that has not ended, or whose end still waits for a try."""
    if state.has_ended and (state.record.cancellation or not state.record.open_tries):
        raise RunError(f"the run cannot be cancelled: it has ended {quote(state.status)}")
    state.add(Cancelled(storable(reason), at, by))

"""Replay a Temporal history of format 3, and then hand the run to a new execution.

A history replays only if the workflow asks for the same activities and timers in the same order. Format 3 had today's
loop and today's order of steps, so these classes put back only the rules that have changed, and the sizes by which work
was paced. They decide nothing new: where the history ends, the tries under way finish, and the run continues as new.
"""

import json
from collections.abc import Mapping
from typing import Any, ClassVar, Final, Self

from attrs import evolve
from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError, TimeoutError

from plan_compiler.base.json_values import Json
from plan_compiler.engines.actions import Actions
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import DEFAULT_TRIES, Policies, Policy
from plan_compiler.engines.questions import Questions
from plan_compiler.engines.temporal.activity_calls import ActivityCalls
from plan_compiler.engines.temporal.execution import Execution, Signals, history_size
from plan_compiler.engines.temporal.payloads import is_old_head, json_line, unpack_run
from plan_compiler.engines.temporal.plan_request import Carried, PlanRequest
from plan_compiler.engines.temporal.workflow_run import BYTES_PER_EVENT, Pace, WorkflowRun
from plan_compiler.engines.tries import TryResult
from plan_compiler.old_formats.histories_payloads import (
    format_3_event,
    format_3_events,
    format_3_head,
    format_3_text,
    old_job,
)
from plan_compiler.old_formats.histories_runs import format_2_run, format_2_waits
from plan_compiler.plan.model import DONE
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Cancelled, CeilingSet, Failed, RunEvent, Succeeded, TryEnding, event_from_dict
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import Step

_MOVES: Final = (Succeeded.tag, Failed.tag, Cancelled.tag)


class Format3Execution(Execution):
    _UNSENT: ClassVar[TryResult] = {"ending": TryEnding.STOPPED}

    def __init__(self, request: PlanRequest, signals: Signals, patch: str) -> None:
        super().__init__(request, signals)
        self._calls, self._patch, self._history_has_ended = _Calls(request), patch, False

    def status(self) -> Mapping[str, Any]:
        return {key: value for key, value in super().status().items() if key != "reused"}

    async def _restore(self, plan: CompiledPlan, text: bytes, carried: Carried) -> WorkflowRun:
        pace = self._calls.pace
        # That release proved its own locks by its own rules for gates, so its monitor refused nothing. Today's might.
        if json.loads(self._request.lock)["lock_version"] >= 3:
            plan = evolve(plan, gates_are_watched=False)
        await pace(len(text))
        if not is_old_head(json.loads(text.partition(b"\n")[0])):
            return await _Run.restore(plan, text, pace)
        saved = format_2_run(text, carried)
        run = await _Run.restore(plan, format_3_text(saved), pace)
        if run.status != DONE:
            run = await _Run.restore(plan, format_3_text(evolve(saved, unwatched=saved.unwatched - {DONE})), pace)
        for event in format_2_waits(run, carried):
            run.add(event)
        return run

    def _driver_with(self, policies: Policies) -> Driver:
        return _Driver(self._run, policies)

    async def _prepare(self, *, is_handed_in: bool) -> None:
        pass

    def _may_be_on_its_way(self, question: str) -> bool:
        return super()._may_be_on_its_way(question) and self._has_caught_up()

    def _can_be_cancelled(self) -> bool:
        return not self._run.has_ended

    def _must_move_on(self) -> bool:
        return self._has_caught_up() or super()._must_move_on()

    def _goes_on(self) -> bool:
        # Only a new execution gives today's result.
        return super()._goes_on() or (self._has_caught_up() and self._fits_in_a_history())

    def _has_caught_up(self) -> bool:
        """Tell whether the old history has ended by this workflow task. The marker makes a replay agree."""
        self._history_has_ended = self._history_has_ended or workflow.patched(f"{self._patch} from {history_size()[0]}")
        return self._history_has_ended


class _Run(WorkflowRun):
    """A run whose text is in format 3."""

    @classmethod
    async def restore(cls, plan: CompiledPlan, text: bytes, pace: Pace) -> Self:
        """That release made the moves of each result as it read it, and none for a failure that was taken back."""
        await pace(len(text))
        first_line, *lines = text.splitlines()
        head = json.loads(first_line)
        saved = evolve(unpack_run(text), unwatched=frozenset(head.get("unwatched", ())))
        run = cls(plan, evolve(saved, first_digest=saved.digest, record=Record()), text)
        await run.settle_in_parts(pace)
        for line in lines:
            await pace(len(line) + BYTES_PER_EVENT)
            if (data := json.loads(line))["event"] in _MOVES and not data.get("taken_back"):
                RunState.add(run, event_from_dict(data))
            await run.settle_in_parts(pace)
        run.saved, run.record = saved, saved.record
        return run

    def to_lazy_dict(self) -> dict[str, Json]:
        events, today = list(format_3_events(self.saved)), super().to_lazy_dict()
        while events and events[-1]["event"] in _MOVES[:2] and not {"at", "taken_back"} & events[-1].keys():
            events.pop()
        told = ({key: value for key, value in event.items() if key != "artifact"} for event in events)
        return format_3_head(self.saved) | {"log": today["log"], "retried": today["retried"], "events": told}

    def _line(self, event: RunEvent) -> bytes:
        return b"" if isinstance(event, CeilingSet) else json_line(format_3_event(event))


class _NoActions(Actions):
    """No step was held, and an answer was its step's artifact."""

    def is_action(self, step_id: str) -> bool:
        return False

    def may_act_by_asking(self, step_id: str) -> bool:
        return False


class _Driver(Driver):
    def take_charge(self, now: float) -> None:
        for step_id in self.under_way:
            self.end_try(step_id, {"ending": TryEnding.LOST}, now)
        if self.state.plan.ceiling not in (None, self.state.record.ceiling):
            self.state.add(CeilingSet(self.state.plan.ceiling))

    def _reset(self) -> None:
        super()._reset()
        self.actions = _NoActions(self.state, self.policies, None, "")
        self.questions = Questions(self.state, self.policies, self.actions)

    def _may_pass_the_ceiling(self, step_id: str) -> bool:
        return self.state.offered_step(step_id).is_handler and not self._tries(step_id)


class _Calls(ActivityCalls):
    _FORMAT: ClassVar[dict[str, Json]] = {}

    def _pack(self, step: Step) -> dict[str, Any]:
        return old_job(step, 3)

    def _confirms(self, step: Step, policy: Policy) -> bool:
        return step.attempt >= (policy.tries or DEFAULT_TRIES)

    def _outcome_of(self, error: ActivityError, confirms: bool) -> TryResult:
        outcome = super()._outcome_of(error, confirms)
        if isinstance(error.cause, CancelledError):
            return {"ending": TryEnding.STOPPED}
        if outcome["ending"] == TryEnding.LOST and not isinstance(error.cause, TimeoutError):
            # A worker's fault was tried again after a pause, as a transient error is.
            failure = f"no result came from a worker: {error.cause}"
            return {"ending": TryEnding.DECLINED, "failure": failure, "retry_after": 0}
        return outcome

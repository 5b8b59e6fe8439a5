"""A `WorkflowRun` is a run inside a workflow, where no task may compute for long, whatever the size of the run."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Final, Self, TypeAlias

from attrs import evolve

from plan_compiler.base.json_values import Json
from plan_compiler.engines.temporal.payloads import is_old_head, json_line, pack_run, unpack_run
from plan_compiler.engines.temporal.plan_request import Carried
from plan_compiler.plan.model import DONE
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.record import RunEvent, Succeeded, event_from_dict, event_to_dict
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import NO_RESULT

# Replaying an event, and making one of the stepper's moves, take about as long as encoding this many bytes.
_BYTES_PER_EVENT: Final = 2000
_BYTES_PER_MOVE: Final = 900

_Pace: TypeAlias = Callable[[int], Awaitable[None]]


class WorkflowRun(Run):
    """An activity has admitted all that enters this run, so it checks nothing. It encodes each event only once."""

    # Opening a long list takes two moves for each item, which is too much for one workflow task on a busy worker.
    moves_at_once = 1000
    #: This is what `pack_run` would return.
    text: bytearray

    @classmethod
    async def restore(cls, plan: CompiledPlan, text: bytes, carried: Carried, pace: _Pace) -> Self:
        """Replay the text of a run, a part in each workflow task."""
        await pace(len(text))
        first_line, _, log = text.partition(b"\n")
        if not is_old_head(head := json.loads(first_line)):
            return await cls._replay(plan, text, pace)
        questions, pauses = carried.get("status", {}).get("waiting", {}), carried.get("pauses", {})
        # The old head says only that these steps were started, which the record would take for a try that was cut off.
        known = questions.keys() | pauses.keys()
        head["retried"] = [e for e in head["retried"] if e["failure"] != NO_RESULT or e["step"] not in known]
        saved = unpack_run(json_line(head) + log)
        run = await cls._replay(plan, pack_run(saved), pace)
        if run.status != DONE:
            # As in `Run.from_saved`, the monitor lets `done` through only if the old log itself gets there.
            run = await cls._replay(plan, pack_run(evolve(saved, unwatched=saved.unwatched - {DONE})), pace)
        run._record_old_waits(questions, pauses)
        return run

    @classmethod
    async def _replay(cls, plan: CompiledPlan, text: bytes, pace: _Pace) -> Self:
        await pace(len(text))
        head, *events = text.splitlines()
        run = cls.from_head(plan, json.loads(head), trusted=True)
        run.text = bytearray(text)
        await run.settle_in_parts(pace)
        for line in events:
            await pace(len(line) + _BYTES_PER_EVENT)
            Run.add(run, event_from_dict(json.loads(line)))
            await run.settle_in_parts(pace)
        return run

    async def settle_in_parts(self, pace: _Pace) -> None:
        """Make the moves that follow from the last event, over as many workflow tasks as they need."""
        while not self.is_settled:
            await pace(_BYTES_PER_MOVE * int(self.moves_at_once))
            self.settle()

    def settle_now(self) -> None:
        while not self.is_settled:
            self.settle()

    def add(self, event: RunEvent) -> None:
        # An event must find the run as it would be had every move been made at once.
        self.settle_now()
        super().add(event)
        self.text += json_line(event_to_dict(event))

    def advance_checked(self, step_id: str, artifact: Json, *, at: float | None = None) -> None:
        self.add(Succeeded(step_id, artifact, at))

    def _record_old_waits(self, questions: Mapping[str, Json], pauses: Mapping[str, Mapping[str, Any]]) -> None:
        """Record the questions and the used tries that an old execution kept beside its run."""
        for step_id in filter(self.is_open, questions):
            self.ask(step_id, questions[step_id], None)
        for step_id in filter(self.is_open, pauses):
            pause = pauses[step_id]
            for _ in range(pause["attempt"] - 1):
                self.start_try(step_id, None, 0)
                reason = "the try failed before reasons were recorded"
                self.end_try(step_id, None, failure=reason, feedback=pause["feedback"], retry_at=pause["until"])

"""A run inside a workflow, where no task may compute for long, whatever the size of the run."""

import json
from collections.abc import Awaitable, Callable
from typing import Final, Self, TypeAlias

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped
from plan_compiler.engines.temporal.payloads import json_line
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import RunEvent, event_from_dict, event_to_dict
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import OtherPlan, RunState

#: Reading an event, and making one of the stepper's moves, take about as long as encoding this many bytes.
BYTES_PER_EVENT: Final = 2000
_BYTES_PER_MOVE: Final = 900
# Opening a long list takes two moves for each item, which is too much for one workflow task on a busy worker.
_MOVES_AT_ONCE: Final = 1000

Pace: TypeAlias = Callable[[int], Awaitable[None]]


class WorkflowRun(RunState):
    """An activity has admitted all that enters this run, so it checks nothing. It encodes each event only once."""

    def __init__(self, plan: CompiledPlan, saved: SavedRun, text: bytes) -> None:
        if saved.digest != plan.digest:
            raise OtherPlan(f"the saved run belongs to plan {clipped(saved.digest)}, not to {plan.digest}")
        super().__init__(plan, saved, moves_at_once=_MOVES_AT_ONCE)
        #: What `pack_run` would return.
        self.text = bytearray(text)

    @classmethod
    async def restore(cls, plan: CompiledPlan, text: bytes, pace: Pace) -> Self:
        """Replay the text of a run of today's format, a part in each workflow task."""
        await pace(len(text))
        head, *events = text.splitlines()
        saved = SavedRun.of(json.loads(head))
        for line in events:
            await pace(len(line) + BYTES_PER_EVENT)
            saved.record.add(event_from_dict(json.loads(line)))
        run = cls(plan, saved, text)
        await run.settle_in_parts(pace)
        return run

    async def settle_in_parts(self, pace: Pace) -> None:
        """Make the moves that are due, over as many workflow tasks as they need."""
        while not self.is_settled:
            await pace(_BYTES_PER_MOVE * _MOVES_AT_ONCE)
            self.settle()

    def settle_now(self) -> None:
        while not self.is_settled:
            self.settle()

    def add(self, event: RunEvent, revised: CompiledPlan | None = None) -> None:
        super().add(event, revised)
        self.text += self._line(event)

    def to_lazy_dict(self) -> dict[str, Json]:
        return self.saved.to_lazy_dict()

    def _line(self, event: RunEvent) -> bytes:
        return json_line(event_to_dict(event))

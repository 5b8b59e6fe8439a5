"""A run inside a workflow, where no task may compute for 2 seconds or send 4 MB, whatever the size of the run."""

import json
from collections.abc import Iterable, Iterator
from typing import Final, Self

from temporalio import workflow

from plan_compiler.base.errors import RunError
from plan_compiler.engines.temporal.wire import pieces, unpack_run
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.record import RunEvent
from plan_compiler.runtime.run import Run, Step
from plan_compiler.runtime.saved_runs import log_entry, read_saved_run

_BYTES_PER_TASK: Final = 3_000_000


class Pacer:
    """Spreads work over workflow tasks. A timer, however short, ends the present one."""

    def __init__(self) -> None:
        self._task = self._spent = 0

    async def spend(self, size: int) -> None:
        while True:
            if (task := workflow.info().get_current_history_length()) != self._task:
                self._task, self._spent = task, 0
            if not self._spent or self._spent + size <= _BYTES_PER_TASK:
                self._spent += size
                return
            await workflow.sleep(0.001)

    async def join(self, parts: Iterable[str]) -> str:
        made = []
        for part in parts:
            made.append(part)
            await self.spend(len(part))
        return "".join(made)


class Ledger(Run):
    """All that enters it was admitted by an activity, so it checks and copies nothing, and writes each entry once."""

    def __init__(self, plan: CompiledPlan, lines: list[str]) -> None:
        """Of `pack_run`. It has no step yet; see `restore`."""
        self._saved = read_saved_run(unpack_run("\n".join(lines)))
        if self._saved.digest != plan.digest:
            raise RunError(f"the saved run belongs to plan {self._saved.digest}, not to {plan.digest}")
        super().__init__(plan, self._saved.inputs, trusted=True, unwatched=self._saved.unwatched)
        self._entries: list[str] = []
        self.size = len(lines[0])

    @classmethod
    async def restore(cls, plan: CompiledPlan, text: str, pacer: Pacer) -> Self:
        ledger = cls(plan, text.split("\n"))
        for event in ledger._saved.record.events:
            size = ledger.size
            ledger.add(event)
            await pacer.spend(ledger.size - size)
        return ledger

    def packed(self) -> str:
        """As `pack_run` gives it."""
        return "\n".join([self._head(), *self._entries])

    def result(self, status: str) -> Iterator[str]:
        """The JSON text of `status`, `reason`, `artifacts` and `run`."""
        yield json.dumps({"status": status, "reason": self.reason}).removesuffix("}") + ',"artifacts":'
        yield from pieces(self.shared_artifacts, 1)
        yield f',"run":{self._head().removesuffix("}")},"log":['
        for place, line in enumerate(self._entries):
            yield "," * bool(place) + line
        yield "]}}"

    def _head(self) -> str:
        return json.dumps({key: value for key, value in self.saved.to_dict().items() if key != "log"})

    def add(self, event: RunEvent) -> None:
        super().add(event)
        if self.record.log and self.record.log[-1] is event:
            self._entries.append(json.dumps(log_entry(self.record.log[-1])))
            self.size += len(self._entries[-1])

    def _checked(self, event: RunEvent) -> RunEvent:
        return event

    def _step(self, step: ReadyStep, copy: bool = True) -> Step:
        return super()._step(step, copy=False)

"""A run inside a workflow, where no task may compute for 2 seconds or send 4 MB, whatever the size of the run."""

import json
from collections.abc import Iterable, Iterator
from typing import Final, Self

import attrs
from temporalio import workflow

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.engines.temporal.wire import pieces
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.run import Run, Step
from plan_compiler.runtime.saved_runs import Entry, SavedRun, read_saved_run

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
        head = read_saved_run(json.loads(lines[0]) | {"log": []})
        if head.digest != plan.digest:
            raise RunError(f"the saved run belongs to plan {head.digest}, not to {plan.digest}")
        super().__init__(plan, head.inputs, is_stored=True)
        self._retried, self._entries, self.size = head.retried, lines[1:], sum(map(len, lines))
        self._first_line, self._first_tried = lines[0], head.retried

    @classmethod
    async def restore(cls, plan: CompiledPlan, text: str, pacer: Pacer) -> Self:
        ledger = cls(plan, text.split("\n"))
        for line in ledger._entries:
            await pacer.spend(len(line))
            Run._record(ledger, Entry(**json.loads(line)))
        return ledger

    def packed(self) -> str:
        """As `pack_run` gives it."""
        return "\n".join([self._head(), *self._entries])

    def result(self, status: str) -> Iterator[str]:
        """The JSON text of `status`, `reason`, `artifacts` and `run`."""
        yield json.dumps({"status": status, "reason": self.reason}).removesuffix("}") + ',"artifacts":'
        yield from pieces(self._progress.slots(), 1)
        yield f',"run":{self._head().removesuffix("}")},"log":['
        for place, line in enumerate(self._entries):
            yield "," * bool(place) + line
        yield "]}}"

    def _head(self) -> str:
        """The inputs may be large, so they are encoded again only if `retried` has changed."""
        if (tried := self._tried()) == self._first_tried:
            return self._first_line
        head = SavedRun(self.plan.digest, self._inputs, (), tried).to_dict()
        del head["log"]
        return json.dumps(head)

    def _record(self, entry: Entry) -> None:
        super()._record(entry)
        self._entries.append(json.dumps(entry.to_dict()))
        self.size += len(self._entries[-1])

    def _admit(self, slot: str, kind: str, artifact: object, is_stored: bool) -> Json:
        return artifact

    def _step(self, due: ReadyStep) -> Step:
        return attrs.evolve(super()._step(attrs.evolve(due, inputs={})), inputs=due.inputs)

"""Where the local runner keeps its one run: in memory, and first in a file if it has one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import clipped, names
from plan_compiler.engines.claims import claimed, is_claimed
from plan_compiler.engines.run_file import RunFile, Stored
from plan_compiler.engines.schedule import Status, note_waiting, status_of
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import no_result, steps_lacking


class Keeper:
    """Change it only inside `held`."""

    def __init__(self, plan: CompiledPlan, file: RunFile | None) -> None:
        self.plan, self._file = plan, file
        self._run: Run | None = None
        self.waiting: dict[str, Json] = {}
        # What the file holds, if that is a run of another plan.
        self._foreign: dict[str, Any] | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        """No other runner can change the run meanwhile."""
        if self._file is None:
            yield
            return
        with claimed(self._file.path):
            for step_id in self._load(self._file.read()):
                self.note(step_id, "running", False)
            yield

    @property
    def run(self) -> Run:
        if self._foreign is not None:
            owner = f"plan {clipped(str(self._foreign.get('digest')))}, not to {self.plan.digest}"
            advice = "to carry it over, call `adopt` on a runner of its own plan"
            raise RunError(f"the run in {self._place} belongs to {owner}; {advice}")
        if self._run is None:
            raise RunError(f"no run has been started in {self._place}")
        return self._run

    def status(self) -> Status:
        """Takes no claim, so another process may be at work on the file."""
        running = self._load(self._file.read()) if self._file else []
        return status_of(self.run, running if self._file and is_claimed(self._file.path) else (), self.waiting)

    def begin(self, inputs: Mapping[str, object] | None) -> None:
        """Starts the run, unless it has been started."""
        if self._run is None and self._foreign is None:
            self.replace(self.plan.start(inputs))
            return
        own = self.run.to_dict()["inputs"]
        if inputs is not None and comparable(self.plan.start(inputs).to_dict()["inputs"]) != comparable(own):
            raise RunError(f"the run in {self._place} has other inputs; give none to go on with it, or start elsewhere")

    def go_on_from(self, saved: Mapping[str, Any]) -> None:
        """Takes it in place of its own run, unless its own has gone on from it already. No result is ever dropped."""
        run = self.plan.resume(saved)
        own = self._run.to_dict() if self._run else self._foreign
        if own is not None:
            if comparable(own.get("inputs")) != comparable(run.to_dict()["inputs"]):
                raise RunError(f"the run in {self._place} has other inputs than the saved run")
            if self._run:
                if _continues(self._run, run):
                    return
                # On the same plan a step is the same work, so what is known of its start can be handed on.
                run.note_started(entry["step"] for entry in own["retried"])
            if lacking := steps_lacking(run.to_dict(), own):
                raise RunError(
                    f"the run in {self._place} has starts or results that the saved run lacks: {names(lacking)}"
                )
        self.replace(run)

    def replace(self, run: Run) -> None:
        """A step keeps its question only if nothing has changed that the question could rest on."""
        before = self._run
        waiting = {step: asked for step, asked in self.waiting.items() if before and _is_same_step(before, run, step)}
        if self._file:
            self._file.replace(run.to_dict(), waiting)
        self.plan, self._run, self.waiting, self._foreign = run.plan, run, waiting, None

    def note(self, step_id: str, key: str, value: Json) -> None:
        if self._file:
            self._file.append(step_id, key, value)

    @property
    def _place(self) -> str:
        return str(self._file.path) if self._file else "this runner"

    def _load(self, stored: Stored | None) -> list[str]:
        """Returns the steps that it has as under way."""
        self._run, self.waiting, self._foreign = None, {}, None
        if stored is None:
            return []
        if stored.saved.get("digest") != self.plan.digest:
            started = [no_result(step) for step in stored.cut_off]
            self._foreign = stored.saved | {"retried": [*stored.saved.get("retried", ()), *started]}
            return []
        try:
            self._run, self.waiting = self.plan.resume(stored.saved), stored.waiting
        except RunError as error:
            raise RunError(f"{self._place}: {error}") from None
        self._run.note_started(stored.cut_off)
        note_waiting(self._run, self.waiting)
        return stored.running


def _continues(later: Run, earlier: Run) -> bool:
    """Whether it has all of the other, and has taken back each failure that the other has."""
    has_taken_back = len(later.history.retried) >= len(earlier.history.retried)
    return has_taken_back and not steps_lacking(later.to_dict(), earlier.to_dict())


def _is_same_step(before: Run, after: Run, step_id: str) -> bool:
    if not (before.is_open(step_id) and after.is_open(step_id)):
        return False
    if after.ready_since(step_id) > before.ready_since(step_id):
        # Its answer would count for work that was done after the question was put.
        return False
    old, new = before.step(step_id), after.step(step_id)
    is_same_work = (old.stage, old.kind.schema, old.last_failure) == (new.stage, new.kind.schema, new.last_failure)
    return is_same_work and comparable(old.inputs) == comparable(new.inputs)

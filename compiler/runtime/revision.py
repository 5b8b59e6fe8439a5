"""Carry a run over to a revised plan, by replaying its log there. What results is a true run of that plan."""

from typing import TYPE_CHECKING

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import names, quote
from plan_compiler.plan.model import Stage
from plan_compiler.registry.admission import admit_fresh
from plan_compiler.registry.problems import Refused
from plan_compiler.registry.schema import Schema
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import Entry

if TYPE_CHECKING:
    from plan_compiler.runtime.compiled import CompiledPlan


class HistoryChanged(RunError):
    """The revised plan cannot have had this run. `stage` is where that first shows, if at one."""

    def __init__(self, message: str, stage: str | None = None) -> None:
        super().__init__(message)
        self.stage = stage


def adopt(revised: "CompiledPlan", run: Run) -> Run:
    if not isinstance(run, Run):
        raise TypeError("`adopt` takes a `Run`; for a saved one, `resume` it on its own plan first")
    carrier, earlier_kinds = _Carrier(run.plan, revised), {entry.name: entry.kind for entry in run.plan.inputs}
    if changed := [entry.name for entry in revised.inputs if earlier_kinds.get(entry.name) != entry.kind]:
        raise HistoryChanged(f"the run was not started with the input {names(changed)} of that kind")
    inputs = {
        e.name: carrier.carried(f"the input {quote(e.name)}", e.kind, run._inputs[e.name]) for e in revised.inputs
    }
    adopted = Run(revised, inputs, is_stored=True)
    checks, work = {gate.kind for gate in revised.gates}, {gate.after for gate in revised.gates}
    for before, entry in run._log:
        after = _same_step(adopted, before, "has run")
        if after.stage.kind in checks:
            _require_the_same_view(before, after, run._ready_since[entry.step], adopted._ready_since[entry.step])
        if entry.failure is not None and after.stage.kind in work:
            _require_the_work_to_stay(before, after)
        if entry.failure is None:
            subject = f"the artifact of step {quote(entry.step)}"
            entry = Entry(entry.step, carrier.carried(subject, after.stage.kind, entry.artifact, after.stage))
        adopted._record(entry)
    for entry in run._retried:
        # It may have acted on the world before it failed, so it cannot be struck from the record.
        if before_retry := run._queue.by_id.get(entry.step):
            _same_step(adopted, before_retry, "has been tried")
    adopted._retried = run._retried
    return adopted


class _Carrier:
    def __init__(self, old: "CompiledPlan", new: "CompiledPlan") -> None:
        #: The kinds that ask more or other things of an artifact than they did. No class validates one twice.
        self._changed = {
            name: Schema(kind.schema.to_dict())
            for name, kind in new.kinds.items()
            if name in old.kinds and (kind.schema, new._demands[name]) != (old.kinds[name].schema, old._demands[name])
        }
        self._demands = new._demands

    def carried(self, subject: str, kind: str, artifact: Json, stage: Stage | None = None) -> Json:
        try:
            return (
                admit_fresh(self._changed[kind], artifact, self._demands[kind]) if kind in self._changed else artifact
            )
        except Refused as refused:
            problem = InvalidArtifact("", kind, refused.args).problems[0]
            raise HistoryChanged(
                f"{subject} is no longer a valid {quote(kind)}: {problem}", stage.id if stage else None
            ) from None


def _same_step(adopted: Run, before: ReadyStep, fact: str) -> ReadyStep:
    stage, waiting = before.stage, adopted._queue.by_id
    if (after := waiting.get(before.id)) is None:
        instead = (
            f"{names(waiting)} would be"
            if adopted.status == "running"
            else f"the run would have ended {quote(adopted.status)}"
        )
        raise HistoryChanged(f"step {quote(before.id)} {fact}, but would not be ready in its turn: {instead}", stage.id)
    if (after.stage.produces, after.stage.kind) != (stage.produces, stage.kind):
        keeps = f"its slot {quote(stage.produces)} and its kind {quote(stage.kind)}"
        raise HistoryChanged(f"step {quote(before.id)} {fact}, so its stage must keep {keeps}", stage.id)
    return after


def _require_the_same_view(before: ReadyStep, after: ReadyStep, was_ready: int, is_ready: int) -> None:
    effect = "so its answer would come to cover work that it never saw"
    if comparable(after.inputs) != comparable(before.inputs):
        raise HistoryChanged(
            f"step {quote(before.id)} is a check that would get other inputs, {effect}", before.stage.id
        )
    if is_ready > was_ready:
        raise HistoryChanged(f"step {quote(before.id)} is a check that would start later, {effect}", before.stage.id)


def _require_the_work_to_stay(before: ReadyStep, after: ReadyStep) -> None:
    """A failed edit leaves its slot filled. Were it to empty it, the gate would forget what nobody has seen."""
    if after.stage.failure_empties_slot and not before.stage.failure_empties_slot:
        slot = quote(before.stage.produces)
        message = f"step {quote(before.id)} has failed and left the work in {slot}, so its stage must still need {slot}"
        raise HistoryChanged(message, before.stage.id)

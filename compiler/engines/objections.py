"""Find a check's objection to a subject that has since been written again, just as it was.

A gate takes a subject that is written anew for a new one. Without this, a plan could draw a refused refund up again
until somebody says yes, or until the gate's `unless` spares it.
"""

from collections.abc import Callable, Iterator

from attrs import frozen

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal, quote
from plan_compiler.plan.subjects import Subjects
from plan_compiler.registry import Gate
from plan_compiler.runtime.events import Succeeded
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.stores import Gathered
from plan_compiler.runtime.watching import passes


@frozen
class _Objection:
    step: str
    stage: str
    #: The step that had written the subject, or None if none had. Its check may change its verdict on that one.
    writer: str | None


class Objections:
    """The objections of one run's checks, by gate, item and the subject's value."""

    def __init__(self, state: RunState, hash_of: Callable[[Json], str]) -> None:
        self._state, self._hash_of = state, hash_of
        self._subjects = {
            gate: Subjects(state.plan.flow, gate, state.plan.kinds) for gate in state.plan.gates if gate.given
        }
        self._standing: dict[tuple[Gate, str, str], list[_Objection]] = {}
        self._writers: dict[tuple[object, str], str] = {}
        self._read = 0

    def subjects_of(self, step: ReadyStep) -> Iterator[tuple[Gate, Json]]:
        """Yield each subject of an action, with the gate that guards it."""
        for gate in self._subjects:
            if gate.before == step.stage.kind:
                yield from ((gate, value) for _, value in self._listed(gate, step))

    def against(self, step: ReadyStep) -> Iterator[str]:
        """Yield each objection, in the step's item, to a subject that is equal to one of its own."""
        for gate, value in self.subjects_of(step):
            self._catch_up()
            for objection in self._standing.get(self._about(gate, step, value), ()):
                subject = f"an equal {quote(gate.given or '')} under the gate {literal(gate.title)}"
                yield f"step {quote(objection.step)} has refused {subject}: {literal(value)}"

    def _catch_up(self) -> None:
        state = self._state
        for result in state.record.log[self._read :]:
            if isinstance(result, Succeeded):
                step = state.offered_step(result.step)
                for gate in self._subjects:
                    if gate.kind == step.stage.kind:
                        self._judge(gate, step, passes(gate, state.value_of(result.step, result.artifact)))
                self._writers[step.store.home(step.stage.produces), step.stage.produces] = step.id
        self._read = len(state.record.log)

    def _judge(self, gate: Gate, check: ReadyStep, has_passed: bool) -> None:
        for slot, value in self._listed(gate, check):
            new = _Objection(check.id, check.stage.id, self._writers.get((check.store.home(slot), slot)))
            standing = self._standing.setdefault(self._about(gate, check, value), [])
            standing[:] = [old for old in standing if (old.stage, old.writer) != (new.stage, new.writer)]
            if not has_passed:
                standing.append(new)

    def _about(self, gate: Gate, step: ReadyStep, value: Json) -> tuple[Gate, str, str]:
        return gate, self._state.keys.item(step.owner), self._hash_of(value)

    def _listed(self, gate: Gate, step: ReadyStep) -> Iterator[tuple[str, Json]]:
        for slot in self._subjects[gate].listed_by(step.stage):
            if slot in step.inputs:
                yield from ((slot, value) for value in _each(step.inputs[slot]))


def _each(value: Json) -> Iterator[Json]:
    if isinstance(value, Gathered):
        yield from (inner for entry in value if entry is not None for inner in _each(entry))
    else:
        yield value

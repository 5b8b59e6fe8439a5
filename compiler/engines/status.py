"""What every engine reports of its run: a status at any time, and an event for each change to a step."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from attrs import evolve, field, frozen

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped, literal, printable
from plan_compiler.plan.bounds import as_written
from plan_compiler.plan.model import FAILED
from plan_compiler.runtime.events import Asked, Failed, RunEvent, Succeeded, TryEnded, TryStarted
from plan_compiler.runtime.record import Question, Try
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import copy_json

StatusWord: TypeAlias = Literal["running", "waiting", "done", "failed"]


class Status(TypedDict):
    #: `waiting` if only people are waited for. A run is `running` until its last try under way has ended.
    status: StatusWord
    reason: str | None
    #: The steps that are in a try, or in the pause between two.
    running: list[str]
    #: Each open question, by its id.
    waiting: dict[str, Json]
    #: The steps that have succeeded or failed, in this order.
    finished: list[str]
    #: The reason of each step that has failed.
    failed: dict[str, str]
    #: The steps that were given an earlier action's result, and called no worker.
    reused: list[str]
    #: The steps that were started and cut off, and are not running.
    interrupted: list[str]
    #: The sum of the costs of all tries but those that are running.
    spent: float


@frozen
class Event:
    """Something has happened to a step. As text, an event is one line that is safe in a terminal."""

    step: str
    type: Literal["started", "retrying", "waiting", "succeeded", "failed"]
    #: The reason for `retrying` and `failed`, and the question for `waiting`.
    detail: Json = None
    #: For `started` and `retrying`, the number of the try that has started or failed.
    attempt: int | None = field(default=None, kw_only=True, eq=False)
    #: For `retrying`, the least number of seconds until the next try.
    pause: float | None = field(default=None, kw_only=True, eq=False)
    #: For `waiting`, the id by which to answer.
    question: str | None = field(default=None, kw_only=True, eq=False)
    #: The status's `spent` as of this event.
    spent: float = field(default=0, kw_only=True, eq=False)

    def __str__(self) -> str:
        line = f"{printable(self.step)} {self.type}"
        if self.detail is None:
            return line
        return f"{line}: {clipped(self.detail, 400) if isinstance(self.detail, str) else literal(self.detail)}"


def status_of(state: RunState, *, is_live: bool = False) -> Status:
    """Return a run's status. With `is_live` some process is at work on it, so its open tries were not cut off."""
    return status_with(state, [step for step in _started_steps(state) if is_live and _is_being_tried(state, step)])


def status_with(state: RunState, running: Iterable[str]) -> Status:
    """Return the status of a run of which exactly these steps are running."""
    record, at_work = state.record, dict.fromkeys(running)
    questions = {} if state.has_ended else record.questions
    return {
        "status": "running" if at_work else status_at_rest(state),
        "reason": None if at_work else state.reason,
        "running": list(at_work),
        "waiting": {name: question_as_shown(question) for name, question in questions.items()},
        "finished": [result.step for result in record.log],
        "failed": dict(record.failures),
        "reused": [result.step for result in record.log if isinstance(result, Succeeded) and result.reused],
        "interrupted": [step for step in _started_steps(state) if step not in at_work],
        "spent": _spent_without(state, at_work),
    }


def status_at_rest(state: RunState) -> StatusWord:
    is_waiting = not state.has_ended and 0 < len(state.record.waiting) == len(state.open_steps)
    return "waiting" if is_waiting else state.status


def failed_items(state: RunState) -> int:
    """Count the items that have ended `failed`. An item can do so with no failed step."""
    frames = {event.frame for event in state.interpreter.trail}
    return sum(frame.end == FAILED and bool(frame.visit and frame.visit.group.for_each) for frame in frames)


def question_as_shown(question: Question) -> Json:
    """Return a copy of the question's value. That of a limit also lists the steps that it holds."""
    value = copy_json(question.value)
    return value | {"steps": list(question.steps)} if question.hold and question.hold.limit else value


def counted_tries(state: RunState, step: str) -> list[Try]:
    """Return the tries that count against the step's `tries`."""
    return [each for each in state.record.counted_tries(step) if each.is_counted]


def event_for(event: RunEvent, state: RunState, running: Iterable[str]) -> Event | None:
    """Return what a watcher is told of an event that has just been added, if anything."""
    match event:
        case TryStarted(step):
            told = Event(step, "started", attempt=len(counted_tries(state, step)))
        case TryEnded(step, at=at, failure=failure, retry_at=retry_at) if at is not None and retry_at is not None:
            told = Event(step, "retrying", failure, attempt=len(counted_tries(state, step)), pause=retry_at - at)
        case Asked(step, question):
            told = Event(step, "waiting", copy_json(state.record.asked[question].value), question=question)
        case Succeeded(step):
            told = Event(step, "succeeded")
        case Failed(step, reason):
            told = Event(step, "failed", reason)
        case _:
            return None
    return evolve(told, spent=_spent_without(state, running))


def _spent_without(state: RunState, running: Iterable[str]) -> float:
    """Return what a run has spent, less what it has set aside for the open tries of these steps."""
    last_tries = (last for step in running for last in state.record.tries_of(step)[-1:])
    return float(state.record.spent - sum(as_written(last.cost) for last in last_tries if last.cost and not last.end))


def _started_steps(state: RunState) -> list[str]:
    """Return the steps that have no result and no question, and whose last try is open, was cut off or has failed."""
    record = state.record
    last_tries = ((step, last) for step in state.open_steps for last in record.counted_tries(step)[-1:])
    started = (step for step, last in last_tries if not last.end or last.is_cut_off or last.end.failure is not None)
    return [step for step in started if step not in record.waiting]


def _is_being_tried(state: RunState, step: str) -> bool:
    end = state.record.tries_of(step)[-1].end
    return end is None or (end.retry_at is not None and not state.has_ended)

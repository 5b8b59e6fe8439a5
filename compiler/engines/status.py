"""Every engine reports on its run with these values: a status at any time, and an event for each change to a step."""

from collections.abc import Iterable
from typing import Literal

from attrs import field, frozen

# Before Python 3.12, pydantic refuses the one in `typing`.
from typing_extensions import TypedDict

from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.base.words import clipped, literal, printable
from plan_compiler.plan.bounds import as_written
from plan_compiler.runtime.run import Run


class Status(TypedDict):
    #: It is `waiting` if only people are waited for. A run is `running` until its last try under way has ended.
    status: Literal["running", "waiting", "done", "failed"]
    reason: str | None
    #: These steps are in a try, or in the pause between two.
    running: list[str]
    #: It holds each open question, by its id.
    waiting: dict[str, Json]
    #: These steps have succeeded or failed, in this order.
    finished: list[str]
    #: It holds the reason of each step that has failed.
    failed: dict[str, str]
    #: These steps were started and cut off, and are not running.
    interrupted: list[str]
    #: It is the sum of the costs of all tries but those that are running.
    spent: float


@frozen
class Event:
    """Something has happened to a step. As text, an event is one line that is safe in a terminal."""

    step: str
    type: Literal["started", "retrying", "waiting", "succeeded", "failed"]
    #: It is the reason for `retrying` and `failed`, and the question for `waiting`.
    detail: Json = None
    #: For `started` and `retrying`, it is the number of the try that has started or failed.
    attempt: int | None = field(default=None, kw_only=True, eq=False)
    #: For `retrying`, it is the least number of seconds until the next try.
    pause: float | None = field(default=None, kw_only=True, eq=False)
    #: For `waiting`, it is the id by which to answer.
    question: str | None = field(default=None, kw_only=True, eq=False)
    #: It is the status's `spent` as of this event.
    spent: float = field(default=0, kw_only=True, eq=False)

    def __str__(self) -> str:
        line = f"{printable(self.step)} {self.type}"
        if self.detail is None:
            return line
        return f"{line}: {clipped(self.detail, 400) if isinstance(self.detail, str) else literal(self.detail)}"


def status_of(run: Run, *, is_live: bool = False) -> Status:
    """Return a run's status. With `is_live` some process is at work on it, so its open tries were not cut off."""
    running = [step for step in _started_steps(run) if is_live and _is_being_tried(run, step)]
    return status_with(run, running)


def status_with(run: Run, running: Iterable[str]) -> Status:
    """Return the status of a run of which exactly these steps are running."""
    at_work = dict.fromkeys(running)
    questions = run.questions if run.status == "running" else {}
    is_waiting = bool(questions) and len(questions) == len(run.ready)
    return {
        "status": "running" if at_work else "waiting" if is_waiting else run.status,
        "reason": None if at_work else run.reason,
        "running": list(at_work),
        "waiting": {name: plain_copy(question.value) for name, question in questions.items()},
        "finished": run.finished,
        "failed": dict(run.failures),
        "interrupted": [step for step in _started_steps(run) if step not in at_work],
        "spent": spent_without(run, at_work),
    }


def spent_without(run: Run, running: Iterable[str]) -> float:
    """Return what a run has spent, less what it has set aside for the open tries of these steps."""
    set_aside = sum(as_written(last.cost) for step in running for last in run.tries(step)[-1:] if last.is_open)
    return float(as_written(run.spent) - set_aside) if set_aside else run.spent


def _started_steps(run: Run) -> list[str]:
    """Return the steps that have no result, and whose last try is open, was cut off or has failed."""
    last_tries = ((due.id, last) for due in run.due_since(0) if run.is_open(due.id) for last in run.tries(due.id)[-1:])
    started = (step for step, last in last_tries if last.is_open or last.interrupted or last.failure is not None)
    return [step for step in started if not run.question_of(step)]


def _is_being_tried(run: Run, step: str) -> bool:
    last = run.tries(step)[-1]
    return last.is_open or (last.retry_at is not None and run.status == "running")

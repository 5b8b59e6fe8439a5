"""The record of a run is a list of events, and `Record` is what they add up to.

Events are only ever appended, so an engine can store each one as it comes. Times are seconds since the epoch, or None
where the caller brought no clock. Events are a stored format: a new field needs a default.
"""

from collections.abc import Mapping
from fractions import Fraction
from typing import ClassVar, Final, TypeAlias, get_args

import cattrs
from attrs import Factory, define, evolve, frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, is_number
from plan_compiler.base.words import clipped
from plan_compiler.plan.bounds import as_written


@frozen
class TryStarted:
    """A handler is about to be called. The try counts for `cost` unless its end gives another."""

    tag: ClassVar = "try_started"
    step: str
    at: float | None = None
    cost: float = 0


@frozen
class TryEnded:
    """The step's latest try is over. The fields are those of `Try`."""

    tag: ClassVar = "try_ended"
    step: str
    at: float | None = None
    cost: float | None = None
    failure: str | None = None
    feedback: str | None = None
    retry_at: float | None = None
    retry_after: float | None = None
    interrupted: bool = False


@frozen
class Asked:
    """The step waits for a person's answer. With the id of its latest question, that question is open again."""

    tag: ClassVar = "asked"
    step: str
    id: str
    value: Json = None
    at: float | None = None
    deadline: float | None = None
    #: A gate counts the step as work. The person may have begun it, so no revision may drop it.
    is_work: bool = False


@frozen
class Withdrawn:
    """The step's question takes no answer any more, and the step may start afresh."""

    tag: ClassVar = "withdrawn"
    step: str
    at: float | None = None
    #: The step does not start afresh: its handler is called again, to go on with the try that asked.
    resumes: bool = False


@frozen
class Succeeded:
    """The step gave its artifact."""

    tag: ClassVar = "succeeded"
    step: str
    artifact: Json
    at: float | None = None


@frozen
class Failed:
    """The step failed. A failure that `retry` took back stays in the record, but no longer moves the run."""

    tag: ClassVar = "failed"
    step: str
    reason: str
    at: float | None = None
    taken_back: bool = False


@frozen
class Cancelled:
    """An operator ended the run."""

    tag: ClassVar = "cancelled"
    reason: str
    at: float | None = None
    taken_back: bool = False


@frozen
class Retried:
    """The run was retried, and the failures of `steps` were taken back."""

    tag: ClassVar = "retried"
    steps: tuple[str, ...] = ()
    at: float | None = None


@frozen
class Revised:
    """The run moved from the plan `parent` to the plan `digest`.

    Replaying the log on the new plan would credit earlier steps with its prompts and inputs, so this event keeps what
    they really had wherever that differs.
    """

    tag: ClassVar = "revised"
    parent: str
    parent_revision: int
    digest: str
    revision: int
    at: float | None = None
    #: These are the old prompts, by stage.
    prompts: dict[str, str] = Factory(dict)
    #: These are the old inputs, by step and slot. Each is an index into `values`, since many steps can share one.
    inputs: dict[str, dict[str, int]] = Factory(dict)
    values: tuple[Json, ...] = ()
    #: These are the artifacts, by step, and the run's inputs, by slot, that a changed kind has read differently.
    originals: dict[str, Json] = Factory(dict)

    def __attrs_post_init__(self) -> None:
        if any(not 0 <= index < len(self.values) for slots in self.inputs.values() for index in slots.values()):
            raise ValueError("an input has no value")


StepResult: TypeAlias = Succeeded | Failed
RunEvent: TypeAlias = TryStarted | TryEnded | Asked | Withdrawn | StepResult | Cancelled | Retried | Revised

# Any number of costs up to this one still add up to a float.
_LARGEST_AMOUNT: Final = 1e290
_EVENT_TYPES: Final[Mapping[str, type[RunEvent]]] = {event.tag: event for event in get_args(RunEvent)}


def _exactly(value: object, wanted: type) -> object:
    """Return the value unchanged, where cattrs by default would turn `"no"` into True or 7 into `"7"`."""
    if type(value) is not wanted:
        raise TypeError(f"expected {wanted.__name__}")
    return value


def _amount(value: object, _: type) -> object:
    if not is_amount(value):
        raise ValueError("expected a finite number, 0 or more")
    return value


def is_amount(value: Json) -> bool:
    """Tell whether the value can be a cost or a time."""
    return bool(is_number(value) and 0 <= value <= _LARGEST_AMOUNT)


_converter: Final = cattrs.Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
for _plain in (str, int, bool):
    _converter.register_structure_hook(_plain, _exactly)
_converter.register_structure_hook(float, _amount)
# Artifacts are plain JSON already, and are shared instead of copied.
_converter.register_unstructure_hook_func(lambda declared: declared is Json, lambda value: value)


def event_to_dict(event: RunEvent) -> dict[str, Json]:
    """Return the event as plain JSON, which shares its artifacts."""
    return {"event": event.tag, **_converter.unstructure(event)}


def event_from_dict(data: Json) -> RunEvent:
    """Read what `event_to_dict` wrote, or raise `RunError`."""
    try:
        event: RunEvent = _converter.structure(data, _EVENT_TYPES[data["event"]])
    except (cattrs.BaseValidationError, LookupError, TypeError):
        raise RunError(f"this is no event of a run: {clipped(repr(data), 200)}") from None
    return event


@frozen
class Try:
    """One call of a step's handler."""

    #: This is how often the run had been revised when the try began.
    revision: int
    began: float | None
    cost: float
    is_open: bool = True
    ended: float | None = None
    failure: str | None = None
    #: The next try is told this.
    feedback: str | None = None
    #: The next try starts no sooner than this.
    retry_at: float | None = None
    #: The other side asked for a pause of this many seconds.
    retry_after: float | None = None
    #: The try was cut off, so nobody knows how much of its work was done.
    interrupted: bool = False
    #: The try asked a question, and the next call of the handler goes on with it.
    is_resumed: bool = False


@define
class Question:
    """What a step asked a person. It is closed by an answer, a failure, a withdrawal or the run's cancellation."""

    id: str
    step: str
    value: Json
    asked_at: float | None
    deadline: float | None
    closed_at: float | None = None


@define
class StepRecord:
    """Everything that has happened to one step."""

    #: This is how often the run had been revised when the step was last tried, asked about or answered.
    revision: int = 0
    tries: list[Try] = Factory(list)
    questions: list[Question] = Factory(list)
    #: These are the failures that `retry` took back.
    taken_back: list[Failed] = Factory(list)
    result: StepResult | None = None
    #: The tries before this index came before a retry or a withdrawal, and no longer count against the limit.
    first_counted_try: int = 0
    #: The latest try did nothing but ask a question, or there has been no try.
    has_only_asked: bool = True

    @property
    def is_interrupted(self) -> bool:
        """Tell whether the latest try was cut off, and nothing has come of the step since."""
        return bool(self.tries) and self.tries[-1].interrupted and not (self.result or self.has_only_asked)

    @property
    def may_have_acted(self) -> bool:
        """Tell whether the step may have changed the world, so that no revision may drop it."""
        return bool(self.result or self.taken_back) or not self.has_only_asked or any(t.interrupted for t in self.tries)


class Record:
    """The state that a run's events add up to. It needs no plan, and adding an event takes constant time."""

    def __init__(self) -> None:
        self.events: list[RunEvent] = []
        self.steps: dict[str, StepRecord] = {}
        #: These are the results that stand, in the order in which they came.
        self.log: list[StepResult] = []
        self.revisions: list[Revised] = []
        self.spent = Fraction()
        #: These are the open questions, by id.
        self.questions: dict[str, Question] = {}
        #: These are the steps whose latest try has not ended. A dict keeps their order.
        self.open_tries: dict[str, None] = {}

    def add(self, event: RunEvent) -> None:
        """Append an event, and bring the totals up to date."""
        match event:
            case TryStarted():
                self._start_try(event)
            case TryEnded():
                self._end_try(event)
            case Asked(step, question_id, value, at, deadline):
                self._close_question(step, at)
                record = self._touch(step)
                record.has_only_asked = not event.is_work
                if record.questions and record.questions[-1].id == question_id:
                    record.questions[-1].closed_at = None
                else:
                    record.questions.append(Question(question_id, step, value, at, deadline))
                if record.result is None:
                    self.questions[question_id] = record.questions[-1]
            case Withdrawn(step, at, resumes=True):
                self._close_question(step, at)
                tries = self._touch(step).tries
                tries[-1:] = [evolve(last, is_resumed=True) for last in tries[-1:]]
            case Withdrawn(step, at):
                self._close_question(step, at)
                self._restart_count(step)
            case Succeeded() | Failed():
                self._add_result(event)
            case Cancelled(at=at):
                for question in list(self.questions.values()):
                    self._close_question(question.step, at)
            case Retried():
                for step in self.steps:
                    self._restart_count(step)
            case Revised():
                self.revisions.append(event)
        self.events.append(event)

    def question_of(self, step: str) -> Question | None:
        """Return the step's open question, if it has one."""
        record = self.steps.get(step)
        return self.questions.get(record.questions[-1].id) if record and record.questions else None

    def may_have_acted(self, step: str) -> bool:
        """Tell whether no revision may drop the step."""
        return step in self.steps and self.steps[step].may_have_acted

    def _touch(self, step: str) -> StepRecord:
        record = self.steps.setdefault(step, StepRecord())
        record.revision = len(self.revisions)
        return record

    def _start_try(self, event: TryStarted) -> None:
        self._end_try(TryEnded(event.step, interrupted=True))
        self.spent += as_written(event.cost)
        record = self._touch(event.step)
        record.tries.append(Try(record.revision, event.at, event.cost))
        record.has_only_asked = False
        self.open_tries[event.step] = None

    def _end_try(self, event: TryEnded) -> None:
        if event.step not in self.open_tries:
            return
        del self.open_tries[event.step]
        tries = self.steps[event.step].tries
        cost = tries[-1].cost if event.cost is None else event.cost
        self.spent += as_written(cost) - as_written(tries[-1].cost)
        tries[-1] = evolve(
            tries[-1],
            is_open=False,
            ended=event.at,
            cost=cost,
            failure=event.failure,
            feedback=event.feedback,
            retry_at=event.retry_at,
            retry_after=event.retry_after,
            interrupted=event.interrupted,
        )

    def _add_result(self, result: StepResult) -> None:
        self._end_try(TryEnded(result.step, result.at))
        self._close_question(result.step, result.at)
        record = self._touch(result.step)
        if isinstance(result, Failed) and result.taken_back:
            record.taken_back.append(result)
        else:
            record.result = result
            self.log.append(result)

    def _close_question(self, step: str, at: float | None) -> None:
        if question := self.question_of(step):
            question.closed_at = at
            del self.questions[question.id]

    def _restart_count(self, step: str) -> None:
        if record := self.steps.get(step):
            record.first_counted_try = len(record.tries) - (step in self.open_tries)


def cut_off_try(step: str) -> tuple[RunEvent, RunEvent]:
    """Return the events for a step of which an older format says only that it was started."""
    return TryStarted(step), TryEnded(step, interrupted=True)

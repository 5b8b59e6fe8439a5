"""Fold a run's events into its tries, questions, results and spending. This needs no plan."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Final

from attrs import Factory, define

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.plan.bounds import as_written
from plan_compiler.runtime.events import (
    Asked,
    Cancelled,
    CeilingSet,
    Charged,
    Escalated,
    Failed,
    Hold,
    LimitRaised,
    Retried,
    Revised,
    RunEvent,
    Settled,
    StepResult,
    Succeeded,
    TryEnded,
    TryEnding,
    TryStarted,
    Voted,
    Withdrawn,
)

_COUNTED: Final = (TryEnding.RETURNED, TryEnding.LOST)
_CUT_OFF: Final = (TryEnding.STOPPED, TryEnding.LOST)


@define
class Try:
    """One call of a step's handler."""

    #: The place of its start among the run's events.
    position: int
    #: How often the run had been revised by then.
    revision: int
    began: float | None
    cost: float
    #: None while it is under way.
    end: TryEnded | None = None
    #: Whether it asked a question, and the next call of the handler goes on with it.
    is_resumed: bool = False

    @property
    def ending(self) -> TryEnding | None:
        return self.end.ending if self.end else None

    @property
    def is_counted(self) -> bool:
        """Tell whether it uses one of its step's tries. One that an operator stopped does not."""
        return not self.is_resumed and (not self.end or self.end.failure is not None or self.ending in _COUNTED)

    @property
    def is_cut_off(self) -> bool:
        """Tell whether nobody knows how much of its work was done."""
        return self.ending in _CUT_OFF


@define
class Question:
    """What a step has asked a person, or why it is held."""

    id: str
    #: The step that asked first. Only a limit's question has others.
    step: str
    value: Json
    asked_at: float | None
    deadline: float | None
    hold: Hold | None
    #: The steps that wait for it. It is open for as long as there is one.
    steps: dict[str, None] = Factory(dict)
    escalated_at: float | None = None
    votes: list[Voted] = Factory(list)
    closed_by: StepResult | Settled | LimitRaised | Withdrawn | Cancelled | None = None


@define
class StepRecord:
    """Everything that has happened to one step."""

    #: How often the run had been revised when the step was last tried, asked about or answered.
    revision: int = 0
    tries: list[Try] = Factory(list)
    questions: list[Question] = Factory(list)
    #: The failures that `retry` took back.
    taken_back: list[Failed] = Factory(list)
    result: StepResult | None = None
    #: The tries before this index came before a retry or a person's word, and no longer count against the limit.
    first_counted_try: int = 0
    #: The latest try that called the handler did nothing but ask a question, or there has been none.
    has_only_asked: bool = True

    @property
    def counted_tries(self) -> list[Try]:
        return self.tries[self.first_counted_try :]

    @property
    def must_stay(self) -> bool:
        """Tell whether the step may have changed the world, so that no revision may drop it."""
        is_started = any(each.is_cut_off or not each.end for each in self.tries)
        return bool(self.result or self.taken_back) or not self.has_only_asked or is_started


class Record:
    """What a run's events add up to. Adding one takes constant time, unless it is a retry or a cancellation."""

    def __init__(self, events: Iterable[RunEvent] = ()) -> None:
        self.events: list[RunEvent] = []
        self.steps: dict[str, StepRecord] = {}
        #: The results that stand, in the order in which they came.
        self.log: list[StepResult] = []
        #: The reason of each of those that is a failure.
        self.failures: dict[str, str] = {}
        #: The cancellation that stands, with the length of the log at that time.
        self.cancellation: tuple[int, Cancelled] | None = None
        self.revisions: list[Revised] = []
        self.spent = Fraction()
        self.ceiling: float | None = None
        #: The open questions by id, and by each step that waits for one.
        self.questions: dict[str, Question] = {}
        self.waiting: dict[str, Question] = {}
        #: Every question that was ever asked, by id.
        self.asked: dict[str, Question] = {}
        #: The maximum to which a person has raised each limit.
        self.maxima: dict[str, float] = {}
        #: The steps whose latest try has not ended. A dict keeps their order.
        self.open_tries: dict[str, None] = {}
        #: Each step that has stopped waiting with no result, once for each time.
        self.freed: list[str] = []
        for event in events:
            self.add(event)

    def add(self, event: RunEvent) -> None:
        """Append an event, and bring the totals up to date."""
        match event:
            case TryStarted():
                self._start_try(event)
            case TryEnded():
                self._end_try(event)
            case Succeeded() | Failed():
                self._end_try(TryEnded(event.step, TryEnding.RETURNED, event.at))
                self._stop_waiting(event.step, event)
                self._touch(event.step).result = event
                self.log.append(event)
                if isinstance(event, Failed):
                    self.failures[event.step] = event.reason
            case Asked():
                self._ask(event)
            case Escalated():
                question = self._open_question(event.question)
                question.escalated_at, question.deadline = event.at, event.deadline
            case Voted():
                self._open_question(event.question).votes.append(event)
            case Settled() | LimitRaised():
                question = self._open_question(event.question)
                if isinstance(event, LimitRaised) and question.hold and question.hold.limit:
                    self.maxima[question.hold.limit] = event.max
                for step in list(question.steps):
                    self._free(step, event)
            case Withdrawn():
                self._free(event.step, event)
            case Cancelled():
                self.cancellation = self.cancellation or (len(self.log), event)
                for step in list(self.waiting):
                    self._stop_waiting(step, event)
            case Retried():
                self._take_back(event.steps)
            case Revised():
                self.revisions.append(event)
            case CeilingSet():
                self.ceiling = event.ceiling
            case Charged():
                self.spent += as_written(event.cost)
        self.events.append(event)

    def tries_of(self, step: str) -> list[Try]:
        return self.steps[step].tries if step in self.steps else []

    def counted_tries(self, step: str) -> list[Try]:
        return self.steps[step].counted_tries if step in self.steps else []

    def must_stay(self, step: str) -> bool:
        return step in self.steps and self.steps[step].must_stay

    def _touch(self, step: str) -> StepRecord:
        record = self.steps.get(step) or self.steps.setdefault(step, StepRecord())
        record.revision = len(self.revisions)
        return record

    def _start_try(self, event: TryStarted) -> None:
        self._end_try(TryEnded(event.step, TryEnding.LOST))
        self.spent += as_written(event.cost) if event.cost else 0
        record = self._touch(event.step)
        record.tries.append(Try(len(self.events), record.revision, event.at, event.cost))
        self.open_tries[event.step] = None

    def _end_try(self, event: TryEnded) -> None:
        if event.step not in self.open_tries:
            return
        del self.open_tries[event.step]
        record = self.steps[event.step]
        last = record.tries[-1]
        last.end = event
        record.has_only_asked &= event.ending is TryEnding.SKIPPED
        if event.cost is not None:
            self.spent += as_written(event.cost) - as_written(last.cost)
            last.cost = event.cost

    def _ask(self, event: Asked) -> None:
        self._stop_waiting(event.step, None)
        record = self._touch(event.step)
        if not event.hold:
            record.has_only_asked = not event.is_work
        new = Question(event.id, event.step, event.value, event.at, event.deadline, event.hold)
        question = self.asked.setdefault(event.id, new)
        if not (record.questions and record.questions[-1] is question):
            record.questions.append(question)
        if record.result is None:
            question.steps[event.step], question.closed_by = None, None
            self.questions[event.id] = self.waiting[event.step] = question

    def _open_question(self, question: str) -> Question:
        if question not in self.questions:
            raise RunError(f"the question {quote(question)} is not open")
        return self.questions[question]

    def _stop_waiting(self, step: str, why: StepResult | Settled | LimitRaised | Withdrawn | Cancelled | None) -> None:
        if question := self.waiting.pop(step, None):
            del question.steps[step]
            if not question.steps:
                question.closed_by = why
                del self.questions[question.id]

    def _free(self, step: str, why: Settled | LimitRaised | Withdrawn) -> None:
        self._stop_waiting(step, why)
        self.freed.append(step)
        if isinstance(why, Withdrawn) and why.resumes:
            for last in self._touch(step).tries[-1:]:
                last.is_resumed = True
        else:
            self._restart_count(step)

    def _take_back(self, steps: Iterable[str]) -> None:
        for step in steps:
            record = self.steps.get(step)
            if not (record and isinstance(record.result, Failed)):
                raise RunError(f"a retry takes back step {quote(step)}, which has not failed")
            record.taken_back.append(record.result)
            record.result = None
            del self.failures[step]
        self.log = [result for result in self.log if self.steps[result.step].result is result]
        self.cancellation = None
        for step in self.steps:
            self._restart_count(step)

    def _restart_count(self, step: str) -> None:
        if record := self.steps.get(step):
            record.first_counted_try = len(record.tries) - (step in self.open_tries)

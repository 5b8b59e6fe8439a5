"""A run view is what the page shows of a run, as plain records. Whatever the run did not record is None."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import frozen

from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.plan.model import Edge, Outcome

#: A step that is `started` has an open try, and no engine has said whether that still runs. One that is `paused` is
#: between two tries. If the run ended first, it is `unstarted` where that is known, and otherwise `unanswered`.
StepState: TypeAlias = Literal[
    "succeeded", "failed", "ready", "running", "started", "paused", "interrupted", "waiting", "unstarted", "unanswered",
    "dropped",
]  # fmt: skip
TryState: TypeAlias = Literal["succeeded", "failed", "asked", "interrupted", "running", "started"]
WaitState: TypeAlias = Literal["pause", "waiting", "answered", "withdrawn", "unanswered"]


@frozen
class Given:
    """A step was given this prompt and these inputs, under the revision with this number."""

    prompt: str
    inputs: Mapping[str, Json]
    revision: int


@frozen
class Period:
    """A period is a try of a step, a pause between two tries, or a wait for a person."""

    state: TryState | WaitState
    began: float | None
    ended: float | None
    #: Only a try has these two.
    number: int | None = None
    given: Given | None = None
    cost: float = 0
    #: This is why a try failed, or the question that was asked.
    detail: Json = None
    deadline: float | None = None
    #: An answer to the question is given under this id.
    question_id: str | None = None
    #: If the end of a wait has no time, `ended` is a recorded time near it, and this says how long the wait then was.
    bound: Literal["at most", "at least"] | None = None


@frozen
class StepView:
    id: str
    state: StepState
    given: Given
    periods: tuple[Period, ...]
    #: A result that came with no recorded try counts as one, if the run records no tries at all.
    tries: int
    #: These are the failures that a retry took back.
    retried: tuple[str, ...]
    artifact: Json = ABSENT
    answered_at: float | None = None
    #: An older format holds the step, which does not say whether the run was revised since.
    is_from_old_format: bool = False

    @property
    def open_question(self) -> Period | None:
        return next((period for period in self.periods if period.state == "waiting"), None)


@frozen(eq=False)
class ItemView:
    """This is one item of one visit to a `for_each`."""

    group: str
    #: This is its position in each list around it, outermost first.
    position: tuple[int, ...]
    value: Json
    #: It is "open" if it has begun and not ended.
    state: Literal["done", "failed", "open", "unstarted"]
    reason: str


@frozen
class Visit:
    """A visit is one coming of the run to a stage. It has no outcome yet if its step is open."""

    stage: str
    #: These are the items that it is for, outermost first.
    items: tuple[ItemView, ...]
    outcome: Outcome | None = None
    edge: Edge | None = None
    reason: str | None = None
    #: A router or a group has none.
    step: StepView | None = None
    #: A retry took this failure back, so the step has a later visit too.
    is_taken_back: bool = False

    @property
    def position(self) -> tuple[int, ...]:
        return self.items[-1].position if self.items else ()


@frozen
class Intervention:
    """An operator retried, revised or cancelled the run."""

    action: Literal["retried", "revised", "cancelled"]
    text: str
    at: float | None
    #: If it has no time, it came between these recorded times. One is None where the run has no time on that side.
    between: tuple[float | None, float | None] = (None, None)


@frozen
class RunView:
    #: It is "unfinished" if the run has not ended, and nothing says that a step is running.
    status: Literal["running", "waiting", "unfinished", "done", "failed"]
    reason: str | None
    inputs: Mapping[str, Json]
    #: These are in the order in which they happened, with the open steps last.
    entries: tuple[Visit | Intervention, ...]
    items: tuple[ItemView, ...]
    ceiling: float | None
    #: The run's latest revision has this number, if it was ever revised.
    revision: int | None = None

    @property
    def visits(self) -> list[Visit]:
        """List the visits that stand."""
        return [entry for entry in self.entries if isinstance(entry, Visit) and not entry.is_taken_back]

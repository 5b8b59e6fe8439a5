"""What the page shows of a run, as plain records. Whatever the run did not record is None."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from attrs import Factory, frozen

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
    """The prompt and the inputs that a step had, under the revision with this number."""

    prompt: str
    inputs: Mapping[str, Json]
    revision: int


@frozen
class Period:
    """A try of a step, a pause between two tries, or a wait for a person."""

    state: TryState | WaitState
    began: float | None
    ended: float | None
    #: Only a try has these two.
    number: int | None = None
    given: Given | None = None
    cost: float = 0
    #: Why a try failed, or the question that was asked.
    detail: Json = None
    deadline: float | None = None
    #: An answer to the question is given under this id.
    question_id: str | None = None
    #: If the end of a wait has no time, `ended` is a recorded time near it, and this says how long the wait then was.
    bound: Literal["at most", "at least"] | None = None
    #: If the wait is a hold, the reason for that.
    hold: str | None = None


@frozen
class HowToAnswer:
    """Where the reader of a page can answer an open question."""

    #: The commands, under a heading for each choice.
    commands: Mapping[str, Sequence[str]] = Factory(dict)
    link: str | None = None


@frozen
class Deed:
    """Something that a person, a deadline or a rule did to a step."""

    text: str
    at: float | None
    #: The answer that was given, if it is not the step's artifact.
    answer: Json = ABSENT


@frozen
class AuditView:
    """A row of the audit."""

    headline: str
    is_refusal: bool
    step: str
    stage: str
    items: tuple[str, ...]
    at: float | None
    key: str
    by: str
    why: str | None
    #: A line for each gate.
    gates: tuple[str, ...]
    inputs: Mapping[str, Json]
    result: Json


@frozen
class StepView:
    id: str
    state: StepState
    given: Given
    periods: tuple[Period, ...]
    #: A result that came with no recorded try counts as one, if the run records no tries at all.
    tries: int
    #: The failures that a retry took back.
    retried: tuple[str, ...]
    artifact: Json = ABSENT
    answered_at: float | None = None
    #: An older format holds the step, which does not say whether the run was revised since.
    is_from_old_format: bool = False
    deeds: tuple[Deed, ...] = ()
    #: A line for each gate that guards it.
    gates: tuple[str, ...] = ()
    #: The next two are about its open question.
    who_may_answer: str | None = None
    how_to_answer: HowToAnswer | None = None

    @property
    def open_question(self) -> Period | None:
        return next((period for period in self.periods if period.state == "waiting"), None)


@frozen(eq=False)
class ItemView:
    """One item of one visit to a `for_each`."""

    group: str
    #: Its position in each list around it, outermost first.
    position: tuple[int, ...]
    label: str
    value: Json
    ending: Literal["done", "failed", "waiting", "unfinished", "unstarted"] = "unfinished"
    why: str = ""
    is_refused: bool = False
    has_failure: bool = False


@frozen
class Visit:
    """One coming of the run to a stage, under the plan of that time. It has no outcome yet if its step is open."""

    stage: str
    #: The items that it is for, outermost first.
    items: tuple[ItemView, ...]
    outcome: Outcome | None = None
    edge: Edge | None = None
    reason: str | None = None
    #: A router or a group has none.
    step: StepView | None = None
    #: After this the run no longer went that way. A failure that a retry took back has a later visit too.
    undone_by: Literal["retry", "revision"] | None = None
    #: The reason in one line.
    cause: str | None = None
    #: The fields of the step's artifact that edges test. One that it lacks is ABSENT.
    fields: Mapping[str, Json] = Factory(dict)
    #: The test that chose the edge, with its values.
    choice: str | None = None
    is_in_branch: bool = False
    #: An earlier visit has the step's result, and the run now only leads on from there by another edge.
    is_detour: bool = False

    @property
    def position(self) -> tuple[int, ...]:
        return self.items[-1].position if self.items else ()


@frozen
class Intervention:
    """Something that happened to the whole run. It `ended` only if it went on again later."""

    action: Literal["retried", "revised", "cancelled", "ceiling", "charged", "ended"]
    text: str
    at: float | None
    #: If it has no time, it came between these recorded times. One is None where the run has no time on that side.
    between: tuple[float | None, float | None] = (None, None)
    #: What a revision changed, or why the run ended.
    details: tuple[str, ...] = ()


@frozen
class RunView:
    #: The status is "unfinished" if the run has not ended, and nothing says that a step is running.
    status: Literal["running", "waiting", "unfinished", "done", "failed"]
    reason: str | None
    inputs: Mapping[str, Json]
    #: In the order in which they happened, with the open steps last.
    entries: tuple[Visit | Intervention, ...]
    items: tuple[ItemView, ...]
    ceiling: float | None
    #: Without the tries that are running.
    spent: float | None
    #: The run's latest revision has this number, if it was ever revised.
    revision: int | None = None
    audit: tuple[AuditView, ...] = ()
    #: Its format did not keep the plans before the latest, so edges and routers are told by a later one.
    lacks_plans: bool = False

    @property
    def visits(self) -> list[Visit]:
        """List the visits that stand."""
        return [entry for entry in self.entries if isinstance(entry, Visit) and not entry.undone_by]

    @property
    def failed_items(self) -> int:
        return sum(item.ending == "failed" for item in self.items)

    @property
    def tone(self) -> str:
        return "warning" if self.status == "done" and self.failed_items else self.status

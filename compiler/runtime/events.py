"""The events of a run. A run is its events, in order, and they are only ever appended.

Times are seconds since the epoch, or None where the caller brought no clock. `by` names whoever gave the command.
Events are a stored format, so a new field needs a default.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, Final, TypeAlias, get_args

import cattrs
from attrs import Factory, frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, is_number
from plan_compiler.base.words import clipped


class TryEnding(StrEnum):
    """How a try ended."""

    #: The handler gave a valid artifact, or asked a question.
    RETURNED = "returned"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    #: The handler's artifact did not fit its kind, or the handler itself rejected it.
    INVALID = "invalid"
    #: The handler said that it had not acted. With no failure, it said so while it was being stopped.
    DECLINED = "declined"
    #: The handler was never called.
    SKIPPED = "skipped"
    #: An operator or a shutdown cut it off.
    STOPPED = "stopped"
    #: Its process died.
    LOST = "lost"


class FailureCause(StrEnum):
    """Why a step failed."""

    #: A loop of one's own said so, or a format that kept no causes.
    REPORTED = "reported"
    #: Its last try failed or was lost.
    TRY = "try"
    DEADLINE = "deadline"
    PERSON = "person"
    CEILING = "ceiling"
    #: A rule of its kind refused it.
    RULE = "rule"


class HoldReason(StrEnum):
    """Why an action waits for a person before it may be tried."""

    MAY_HAVE_ACTED = "may_have_acted"
    EQUAL_SUBJECTS = "equal_subjects"
    LIMIT = "limit"


@frozen
class Hold:
    """What a held step's question is about."""

    reason: HoldReason
    #: The ids of the tries that stand in the step's way. An answer settles these and no others.
    tries: tuple[str, ...] = ()
    #: Names one limit, for one value of its `by`.
    limit: str | None = None
    #: Who may raise that limit.
    role: str | None = None


@frozen
class TryStarted:
    """A handler is about to be called. The try counts for `cost` unless its end gives another."""

    tag: ClassVar = "try_started"
    step: str
    at: float | None = None
    cost: float = 0
    #: The policy's `worker`, if the step is a check or an action.
    worker: str | None = None


@frozen
class TryEnded:
    """The step's latest try is over."""

    tag: ClassVar = "try_ended"
    step: str
    ending: TryEnding
    at: float | None = None
    cost: float | None = None
    failure: str | None = None
    #: What the next try is told.
    feedback: str | None = None
    #: The next try starts no sooner than this.
    retry_at: float | None = None
    #: The other side asked for a pause of this many seconds. It is 0 for a rate limit that named none.
    retry_after: float | None = None


@frozen
class Asked:
    """The step waits for a person.

    With the id of an open question it waits for that one too, and with that of its own latest, that is open again.
    """

    tag: ClassVar = "asked"
    step: str
    id: str
    value: Json = None
    at: float | None = None
    deadline: float | None = None
    #: The person may have begun work that a rule counts, so no revision may drop the step.
    is_work: bool = False
    hold: Hold | None = None


@frozen
class Escalated:
    """The question has passed its deadline, and is put to the kind's `escalate` role too."""

    tag: ClassVar = "escalated"
    question: str
    at: float
    deadline: float


@frozen
class Voted:
    """One of the people whom a check needs has answered."""

    tag: ClassVar = "voted"
    question: str
    artifact: Json
    by: str
    at: float | None = None


@frozen
class Settled:
    """A person has said whether these tries acted, and the question's step goes on from that."""

    tag: ClassVar = "settled"
    question: str
    tries: tuple[str, ...]
    has_acted: bool
    artifact: Json = None
    at: float | None = None
    by: str | None = None


@frozen
class LimitRaised:
    """The limit that the question is about has this maximum for the rest of the run."""

    tag: ClassVar = "limit_raised"
    question: str
    max: float
    at: float | None = None
    by: str | None = None


@frozen
class Withdrawn:
    """The step no longer waits for its question, and may start afresh."""

    tag: ClassVar = "withdrawn"
    step: str
    at: float | None = None
    #: The step does not start afresh: its handler is called again, to go on with the try that asked.
    resumes: bool = False
    #: Who gave the answer that the handler is to get.
    by: str | None = None


@frozen
class Succeeded:
    """The step has its artifact."""

    tag: ClassVar = "succeeded"
    step: str
    artifact: Json
    at: float | None = None
    by: str | None = None
    #: No worker was called: this is the result of that other step, which is given in words.
    reused: str | None = None


@frozen
class Failed:
    tag: ClassVar = "failed"
    step: str
    reason: str
    at: float | None = None
    cause: FailureCause = FailureCause.REPORTED
    by: str | None = None


@frozen
class Cancelled:
    """An operator has ended the run."""

    tag: ClassVar = "cancelled"
    reason: str
    at: float | None = None
    by: str | None = None


@frozen
class Retried:
    """The failures of `steps`, and any cancellation, no longer move the run."""

    tag: ClassVar = "retried"
    steps: tuple[str, ...] = ()
    at: float | None = None
    by: str | None = None


@frozen
class Revised:
    """The run has moved from the plan `parent` to the plan `digest`."""

    tag: ClassVar = "revised"
    parent: str
    parent_revision: int
    digest: str
    revision: int
    at: float | None = None
    by: str | None = None
    #: The text of the new plan's lock, and of the old one's unless an earlier event has that.
    lock: str | None = None
    parent_lock: str | None = None
    #: The artifacts, by step, and the inputs, by slot, that the new plan's kinds read differently.
    reread: dict[str, Json] = Factory(dict)
    #: Format 3 kept no locks, but only what earlier steps had that the new plan would not give them.
    differences: Json = None


@frozen
class CeilingSet:
    """From now on, this is the most that the run may spend."""

    tag: ClassVar = "ceiling_set"
    ceiling: float | None
    at: float | None = None
    by: str | None = None


@frozen
class Charged:
    """Something other than a try was paid for, such as a draft."""

    tag: ClassVar = "charged"
    cost: float
    what: str
    at: float | None = None


StepResult: TypeAlias = Succeeded | Failed
QuestionEvent: TypeAlias = Asked | Escalated | Voted | Settled | LimitRaised | Withdrawn
RunEvent: TypeAlias = (
    TryStarted | TryEnded | QuestionEvent | StepResult | Cancelled | Retried | Revised | CeilingSet | Charged
)

# Any number of costs up to this one still add up to a float.
_LARGEST_AMOUNT: Final = 1e290
_EVENT_TYPES: Final[Mapping[str, type[RunEvent]]] = {event.tag: event for event in get_args(RunEvent)}


def is_amount(value: Json) -> bool:
    """Tell whether the value can be a cost or a time."""
    return bool(is_number(value) and 0 <= value <= _LARGEST_AMOUNT)


def _exactly(value: object, wanted: type) -> object:
    """Return the value unchanged, where cattrs by default would turn `"no"` into True or 7 into `"7"`."""
    if type(value) is not wanted:
        raise TypeError(f"expected {wanted.__name__}")
    return value


def _amount(value: object, _: type) -> object:
    if not is_amount(value):
        raise ValueError("expected a finite number, 0 or more")
    return value


#: Turns events, and the other records that engines store or send, into plain JSON and back.
converter: Final = cattrs.Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
for _plain in (str, int, bool):
    converter.register_structure_hook_func(lambda declared, plain=_plain: declared is plain, _exactly)  # type: ignore[misc]
converter.register_structure_hook(float, _amount)
# Artifacts are plain JSON already, and are shared instead of copied.
converter.register_unstructure_hook_func(lambda declared: declared is Json, lambda value: value)


def event_to_dict(event: RunEvent) -> dict[str, Json]:
    """Return the event as plain JSON, which shares its artifacts."""
    return {"event": event.tag, **converter.unstructure(event)}


def event_from_dict(data: Json) -> RunEvent:
    """Read what `event_to_dict` wrote, or raise `RunError`."""
    try:
        event: RunEvent = converter.structure(data, _EVENT_TYPES[data["event"]])
    except (cattrs.BaseValidationError, LookupError, TypeError):
        raise RunError(f"this is no event of a run: {clipped(repr(data), 200)}") from None
    return event


def storable(text: object) -> str:
    """Return text that can be stored. A lone surrogate cannot be written as UTF-8, so it becomes a question mark."""
    return str(text).encode(errors="replace").decode()

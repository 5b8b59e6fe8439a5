"""What a reader or a check yields. Lines, nearest names, runs and fixes are worked out later, on demand."""

from collections.abc import Callable, Hashable, Mapping
from enum import StrEnum, auto

from attrs import frozen

from plan_compiler.base.codes import WARNINGS, Code
from plan_compiler.base.json_values import Json, Keys
from plan_compiler.base.source import Span
from plan_compiler.base.spelling import Misspelling
from plan_compiler.plan.model import Edge, Outcome


@frozen
class TraceInput:
    input: str
    fields: Mapping[str, Json]
    #: The artifact lacks these tested fields.
    absent: tuple[str, ...]
    #: For the entry that opens an item, this is its position in each list around it.
    item: tuple[int, ...] = ()


@frozen
class TraceStep:
    stage: str
    outcome: Outcome
    fields: Mapping[str, Json]
    absent: tuple[str, ...]
    #: The run then takes this edge. It is None if no edge is true.
    edge: Edge | None
    item: tuple[int, ...] = ()
    #: The stage lies in a branch, which `done` and `failed` end.
    is_in_branch: bool = False


class Cause(StrEnum):
    """A gate bars a run for one of these reasons. Those that are plainest to explain come first."""

    #: Work has run under a `never` gate.
    FORBIDDEN = auto()
    #: The guarded stage has no subject in its `needs`.
    NO_SUBJECT = auto()
    OBJECTION = auto()
    CRASH = auto()
    #: A guarded stage has already acted on the subject.
    USED = auto()
    #: No check has run since the latest work, or since the start.
    UNCHECKED = auto()
    #: No check has run in the guarded stage's own item.
    UNCHECKED_ITEM = auto()
    #: A slot was lost, and the list that its item came from has been written anew.
    LOST_FOR_GOOD = auto()
    #: A group was entered again, which emptied a per-item slot that was in doubt.
    LOST = auto()
    #: Failed work emptied a slot that was in doubt.
    EMPTIED = auto()
    #: A check objected to the slot, and a rewrite of another has lifted the objection since.
    REJECTED = auto()
    #: No check that lists the slot has passed since it was written.
    UNSEEN = auto()
    #: A slot that a check of the subject took, and that the guarded stage takes too, has been written since the pass.
    CHANGED = auto()


@frozen
class Doubt:
    """One reason why a gate bars a run, with what it is about."""

    cause: Cause
    #: The check that objected, or the first stage that writes the slot of a failed check or the slot that changed.
    stage: str = ""
    #: The subject, or the slot of the work.
    slot: str = ""


@frozen
class Trace:
    steps: tuple[TraceInput | TraceStep, ...]
    #: The run disregards the real count of this stage's visits.
    miscounted: str | None
    #: That stage is a group, and the count is that of its items.
    miscounts_items: bool = False
    #: What bars the run at its end, the plainest first.
    doubts: tuple[Doubt, ...] = ()


@frozen
class Fault:
    code: Code
    keys: Keys | None
    message: str
    help: str
    stage: str | None = None
    #: Printed under the marked spot.
    label: str = ""
    #: The mark goes on the key rather than its value.
    at_key: bool = False
    #: The place of a fault that `keys` cannot give.
    span: Span | None = None
    #: With the code and the stage, this tells the fault from others once a patch has moved things.
    subject: Hashable = None
    misspelling: Misspelling | None = None
    trace: Callable[[], Trace | None] | None = None
    #: How the traced run goes wrong.
    ending: str | Callable[[Trace], str] = ""
    #: Set only for a fault that departs from what `WARNINGS` says of its code.
    warns: bool | None = None
    #: The fault is about these stages too, as it is about each stage of a loop.
    related: tuple[str, ...] = ()
    #: Lines of TOML that would let the plan stay as it is. They are for a person, so feedback leaves them out.
    config: str = ""

    @property
    def is_warning(self) -> bool:
        return self.code in WARNINGS if self.warns is None else self.warns

    @property
    def place(self) -> Keys:
        return self.keys or ()


@frozen
class Name:
    """An id or a path, and where it is written."""

    text: str
    keys: Keys | None = None
    span: Span | None = None

    def fault(
        self, code: Code, message: str, advice: str, *, stage: str | None = None, warns: bool | None = None
    ) -> Fault:
        return Fault(code, self.keys, message, advice, stage, span=self.span, warns=warns)


class Refusal(Exception):
    """A fault after which nothing more can be said about the plan."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault

"""The intermediate form is a sequential program over a few small variables, given as a control-flow graph.

A *point* is a node of that graph. A *transition* leaves a point: if its guard holds, its effects happen in order, and
control passes to the first of its successors whose condition holds. Where several transitions are enabled, any may be
taken, which is how a stage may succeed or fail. Every variable starts at zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Final, NamedTuple, Protocol, TypeAlias

from attrs import field, frozen

from plan_compiler.base.conditions import (
    ALWAYS,
    AllOf,
    AnyOf,
    Condition,
    FieldCompare,
    FieldEquals,
    FieldTest,
    Not,
    Validated,
)
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Outcome, Stage

#: Every run begins at this point. Like each point that is no stage, it has a space in its name, which no stage has.
ENTRY: Final = "the entry"


class Filled(NamedTuple):
    """A variable that says whether a slot is filled."""

    slot: str


class FieldClass(NamedTuple):
    """A variable that holds the number of the class that a tested field's value is in."""

    slot: str
    field: str


class Control(StrEnum):
    """The meanings of control flags."""

    #: The stage has had a visit in this pass through its branch, so it may be exhausted.
    HAS_RUN = auto()
    #: The group fails if it ends now.
    IS_FAILING = auto()
    #: The branch that starts at the stage did not end `done`, so its waiters never start.
    UNFINISHED = auto()
    #: Some item has left a slot empty.
    GAP = auto()
    #: One bit of the count that decides the outcome of a group with `at_least`.
    COUNT = auto()


class ControlFlag(NamedTuple):
    """The lowering keeps this bit about a stage in order to steer the run, as whether a branch of it has failed."""

    meaning: Control
    stage: str
    detail: tuple[str | int, ...] = ()


class Region(NamedTuple):
    """A region is the main flow, the branch that starts at `start`, or the items of that branch that have ended."""

    start: str = ""
    has_ended: bool = False
    #: Under a `per_item` gate, an item keeps what it copied from outside apart from what it raises itself.
    is_copy: bool = False


MAIN: Final = Region()


class Fact(NamedTuple):
    """A gate remembers facts about a run. One whose meaning is a `Cause` is a doubt, which can bar the run."""

    meaning: StrEnum
    stage: str = ""
    slot: str = ""
    loop: Region = MAIN


class GateFlag(NamedTuple):
    """A bit that says that a fact holds in a region. No guard or successor reads it, so it never steers a run."""

    fact: Fact
    region: Region = MAIN


Flag: TypeAlias = ControlFlag | GateFlag
Bit: TypeAlias = Flag | Filled
StateVariable: TypeAlias = Bit | FieldClass


@frozen(eq=False)
class AnySet:
    """True if at least one of the flags is set."""

    flags: tuple[Flag, ...] = field(converter=tuple[Flag, ...])


@frozen
class HoldsNoList:
    """True if the field is there and is no list. Null counts too."""

    artifact: str
    field: str


@frozen(eq=False)
class Conjunction:
    parts: tuple[Formula, ...]


@frozen(eq=False)
class Negation:
    part: Formula


Formula: TypeAlias = Condition | AnySet | HoldsNoList | Conjunction | Negation
ValueTest: TypeAlias = FieldTest | HoldsNoList
Atom: TypeAlias = Validated | ValueTest | AnySet
#: A probe is a formula that will be asked of the states at a point. The variables that it reads are live there.
Probes: TypeAlias = Mapping[str, Sequence[Formula]]


@frozen(eq=False)
class GuardedAssignment:
    """In the states where `when` holds, this effect clears some bits and then sets some."""

    when: Formula = ALWAYS
    clears: tuple[Bit, ...] = field(default=(), converter=tuple[Bit, ...])
    sets: tuple[Bit, ...] = field(default=(), converter=tuple[Bit, ...])


@frozen(eq=False)
class SlotWrite:
    """Give a slot any value that its kind allows, or else empty it."""

    slot: str
    fills: bool


Effect: TypeAlias = GuardedAssignment | SlotWrite


class Occasion(Enum):
    """An occasion says what a transition stands for in the plan."""

    RUN_STARTS = auto()
    #: A stage that is no group has an outcome, or a group is exhausted.
    STAGE = auto()
    GROUP_STARTS = auto()
    #: A `for_each` fails on entry.
    LIST_REFUSED = auto()
    ITEM_STARTS = auto()
    ITEM_ENDS = auto()
    #: The items after a failed one are left out.
    ITEMS_SKIPPED = auto()
    BRANCH_FAILS = auto()
    GROUP_ENDS = auto()
    BOOKKEEPING = auto()


@frozen(eq=False)
class Successor:
    """Control passes to `target` if the condition holds, and that of no earlier successor does."""

    target: str
    condition: Formula = ALWAYS
    edge: Edge | None = None
    #: The stage has succeeded, and none of its edges is true.
    is_unhandled: bool = False


@frozen(eq=False)
class Transition:
    source: str
    occasion: Occasion
    stage: Stage
    effects: tuple[Effect, ...]
    successors: tuple[Successor, ...]
    guard: Formula = ALWAYS
    #: A trace lists only the transitions that have an outcome.
    outcome: Outcome | None = None
    #: A setback does not count as a way out of a loop, since a run should not need one in order to end.
    is_setback: bool = False

    @property
    def is_step(self) -> bool:
        """Whether a stage does its work here, and succeeds or fails."""
        return self.occasion is Occasion.STAGE and self.stage.is_step and self.outcome != "exhausted"


class Arc(NamedTuple):
    """An arc of the control-flow graph is a transition together with one of its successors."""

    transition: Transition
    successor: Successor

    @property
    def source(self) -> str:
        return self.transition.source

    @property
    def target(self) -> str:
        return self.successor.target


class Rank(NamedTuple):
    """A rank orders the points. Both numbers grow along every arc that closes no loop."""

    #: All the points of one outermost loop share this number.
    component: int
    position: int


@frozen(eq=False, slots=False)
class Program:
    """A program is a lowered plan. `done` and `failed` are targets but no points: the run is over there."""

    flow: Flow
    #: Each point comes after those that lead to it, loops aside.
    transitions: Mapping[str, Sequence[Transition]]
    ranks: Mapping[str, Rank]
    #: The points of each loop of the plan, by its first stage. Inner loops come first.
    loops: Mapping[str, Sequence[str]]
    #: The points of each parallel branch, from the one before its first stage to the one after its end.
    spans: Mapping[Branch, Sequence[str]]
    #: The transition that tries each stage's edges for success.
    successes: Mapping[str, Transition]

    @cached_property
    def outgoing(self) -> dict[str, list[Arc]]:
        return {point: [Arc(t, s) for t in found for s in t.successors] for point, found in self.transitions.items()}

    @cached_property
    def incoming(self) -> dict[str, list[Arc]]:
        incoming: dict[str, list[Arc]] = {point: [] for point in self.transitions}
        for arc in self.arcs:
            if arc.target in incoming:
                incoming[arc.target].append(arc)
        return incoming

    @cached_property
    def arcs(self) -> list[Arc]:
        return [arc for arcs in self.outgoing.values() for arc in arcs]

    @property
    def size(self) -> int:
        return len(self.transitions) + len(self.arcs)


@frozen(eq=False)
class Barrier:
    """A gate bars a run where `binds` holds and any of the flags is set. Each of those flags is of a doubt."""

    flags: tuple[GateFlag, ...] = field(converter=tuple[GateFlag, ...])
    binds: Formula = ALWAYS


class GateModel(Protocol):
    """A gate model states one gate as instrumentation: effects on gate flags, and a barrier at what it guards.

    The program runs branches one after another, but a model must answer for every order of steps: its barrier must
    hold in some run of the program exactly if the gate bars some run of the plan.
    """

    #: A guarded stage beside these branches can be barred by what they have done, however they go on to end.
    visible_branches: set[Branch]

    def effects(self, transition: Transition) -> Iterable[Effect]:
        """Return the effects that follow the transition's own."""

    def barrier(self, guarded: Stage | None) -> Barrier:
        """Return the barrier before a guarded stage or, for None, before `done`."""


def atoms(formula: Formula) -> Iterator[Atom]:
    match formula:
        case FieldEquals() | FieldCompare() | Validated() | AnySet() | HoldsNoList():
            yield formula
        case AllOf(parts) | AnyOf(parts) | Conjunction(parts):
            for part in parts:
                yield from atoms(part)
        case Not(inner) | Negation(inner):
            yield from atoms(inner)


def variables_of(atom: Atom) -> tuple[StateVariable, ...]:
    if isinstance(atom, AnySet):
        return atom.flags
    return (Filled(atom.artifact) if isinstance(atom, Validated) else FieldClass(atom.artifact, atom.field),)

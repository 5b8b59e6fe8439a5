"""The language that a plan is lowered to: points, the moves that leave them, and what those do to a state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Final, TypeAlias

from attrs import define, field, frozen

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
from plan_compiler.plan.model import Edge, Outcome, Stage

# One fact of a state: what it says, the slot or stage that it belongs beside, and any detail.
Cell: TypeAlias = tuple[str, ...]

FILLED: Final = "filled"
FIELD: Final = "field"


@frozen(eq=False)
class AnySet:
    """At least one of these flags is set."""

    cells: tuple[Cell, ...]


@frozen
class HoldsNoList:
    """The field is there and is no list. Null counts too."""

    artifact: str
    field: str


@frozen(eq=False)
class Every:
    parts: tuple[Formula, ...]


@frozen(eq=False)
class Some:
    parts: tuple[Formula, ...]


@frozen(eq=False)
class Unless:
    part: Formula


Formula: TypeAlias = Condition | AnySet | HoldsNoList | Every | Some | Unless
ValueTest: TypeAlias = FieldTest | HoldsNoList
Atom: TypeAlias = Validated | ValueTest | AnySet


@frozen(eq=False)
class Rule:
    """In the states where `when` holds, some flags are cleared and then some are set."""

    when: Formula = ALWAYS
    clears: tuple[Cell, ...] = ()
    sets: tuple[Cell, ...] = ()


@frozen(eq=False)
class Store:
    """The slot gets any value of its kind, or is emptied."""

    slot: str
    fills: bool


Effect: TypeAlias = Rule | Store


class Event(Enum):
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


@define(eq=False)
class Route:
    """Of a move's routes, the first whose condition holds is taken."""

    target: str
    condition: Formula = ALWAYS
    edge: Edge | None = None
    #: The stage has succeeded, and none of its edges is true.
    is_unhandled: bool = False
    # Filled in by the machine: where it is taken, and what nothing past it can read before it is written again.
    predicate: int = 1
    forgotten: int = 0


@define(eq=False)
class Move:
    source: str
    event: Event
    stage: Stage
    #: None for a move that no trace lists.
    outcome: Outcome | None
    effects: tuple[Effect, ...]
    routes: list[Route]
    guard: Formula = ALWAYS
    #: It is no way out of a loop, since a run should not need it to end.
    is_setback: bool = field(default=False, kw_only=True)


def any_set(cells: Iterable[Cell]) -> Formula:
    return AnySet(tuple(cells))


def atoms(formula: Formula) -> Iterator[Atom]:
    match formula:
        case FieldEquals() | FieldCompare() | Validated() | AnySet() | HoldsNoList():
            yield formula
        case AllOf(parts) | AnyOf(parts) | Every(parts) | Some(parts):
            for part in parts:
                yield from atoms(part)
        case Not(inner) | Unless(inner):
            yield from atoms(inner)


def cell_of(test: Validated | ValueTest) -> Cell:
    return (FILLED, test.artifact) if isinstance(test, Validated) else (FIELD, test.artifact, test.field)


def cells_of(found: Iterable[Atom]) -> Iterator[Cell]:
    for atom in found:
        yield from atom.cells if isinstance(atom, AnySet) else (cell_of(atom),)

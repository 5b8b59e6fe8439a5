"""The analysis takes branches one after another. A trace picks an order of steps in which its fault really shows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from plan_compiler.check.analysis.doubts import DOUBTS, OBJECTION, REJECTED, is_same_fact
from plan_compiler.check.analysis.machine import Link, Machine
from plan_compiler.check.analysis.moves import Cell, Event
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow


class TracedPass(NamedTuple):
    """One time through a branch."""

    branch: Branch
    # The number of the move that entered its group, and of the one that started its item.
    entry: int
    item: int


class Made(NamedTuple):
    link: Link
    # The variables that are true once its effects have happened.
    result: list[int]
    # The passes that it is part of, outermost first.
    passes: tuple[TracedPass, ...]


Moves: TypeAlias = Sequence[tuple[Link, list[int]]]


def placed(flow: Flow, moves: Moves, next_stage: str | None) -> list[Made]:
    """The moves that the run's end rests on. Siblings that it does not wait for have not started yet."""
    entries: dict[Branch, int] = {}
    items: dict[Branch, int] = {}

    def passes(branch: Branch) -> tuple[TracedPass, ...]:
        return tuple(TracedPass(inner, entries[inner], items.get(inner, 0)) for inner in branch.lineage[-2::-1])

    made: list[Made] = []
    fatal: set[TracedPass] = set()
    for number, (link, result) in enumerate(moves):
        move, branch = link[0], flow.branch_of[link[0].stage.id]
        if move.event is Event.GROUP_STARTS:
            entries |= dict.fromkeys(flow.branches[move.stage.id], number)
        elif move.event is Event.ITEM_STARTS:
            (branch,) = flow.branches[move.stage.id]
            items[branch] = number
        made.append(Made(link, result, passes(branch)))
        if move.event is Event.BRANCH_FAILS and not branch.is_caught and not branch.is_item:
            fatal.add(made[-1].passes[-1])
    last = passes(flow.branch_of[next_stage]) if next_stage else made[-1].passes
    return [
        move
        for move in made
        if fatal.isdisjoint(move.passes) and not ((fork := _fork(move.passes, last)) and _is_apart(flow, *fork))
    ]


def raiser_of(machine: Machine, made: Sequence[Made], doubt: Cell) -> Made | None:
    """The step that left the doubt standing, followed back through the groups that handed it on."""
    variables = machine.layout.variables

    def flags(move: Made) -> list[Cell]:
        raised = set(move.result)
        return [cell for cell, bits in variables.items() if cell[0] in DOUBTS and bits.start in raised]

    for number in reversed(range(1, len(made))):
        move, before, after = made[number], flags(made[number - 1]), flags(made[number])
        gone = [cell for cell in before if cell not in after]
        if move.link[0].event is Event.STAGE:
            is_lifted = doubt[0] == REJECTED and any(cell[:2] == (OBJECTION, doubt[1]) for cell in gone)
            if doubt not in before or is_lifted:
                return move
        elif doubt not in before:
            alike = [cell for cell in (*gone, *before) if is_same_fact(cell, doubt)]
            doubt = next(iter(alike + gone), doubt)
    return made[0] if made else None


def with_raiser_last(flow: Flow, passes: Iterable[tuple[TracedPass, ...]], raiser: int) -> list[int]:
    """An order of the entries in which all that can run beside the raiser has ended first, and so cannot clear it."""
    passes = list(passes)

    def is_delayed(number: int) -> bool:
        fork = _fork(passes[raiser], passes[number])
        return number >= raiser and not (fork and (fork[0].branch.runs_items_at_once or _is_apart(flow, *fork)))

    return sorted(range(len(passes)), key=is_delayed)


def _fork(one: tuple[TracedPass, ...], other: tuple[TracedPass, ...]) -> tuple[TracedPass, TracedPass] | None:
    """Where the two lie in different branches or items of one visit to a group."""
    pairs = (pair for pair in zip(one, other, strict=False) if pair[0] != pair[1])
    return pair if (pair := next(pairs, None)) and pair[0].entry == pair[1].entry else None


def _is_apart(flow: Flow, one: TracedPass, other: TracedPass) -> bool:
    """Whether they are sibling branches of which neither waits for the other."""
    assert one.branch.group is not None
    if one.branch.is_item:
        return False
    siblings = flow.siblings[one.branch.group.id]
    return bool(siblings.beside(one.branch) & siblings.bits[other.branch])

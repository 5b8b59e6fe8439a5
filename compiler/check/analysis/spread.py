"""Carry sets of states along a machine's routes until nothing changes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Final

from plan_compiler.check.analysis.diagrams import NO_STATES, States
from plan_compiler.check.analysis.machine import Link, Machine
from plan_compiler.check.analysis.worklist import Worklist

_FEW_LINKS: Final = 4


def spread(
    machine: Machine,
    seeds: Mapping[str, States],
    links: Mapping[str, Sequence[Link]],
    carry: Callable[[Link, States], States],
    backward: bool = False,
) -> dict[str, States]:
    """All the states that come to each of the points of `links`. One that gets none has no entry.

    When a point with many links is visited again, only one of them passes on something new in each sweep. If all
    did, sweep k would hold the states in which any k of n choices were made, and those take a large diagram.
    """
    diagrams, reached = machine.diagrams, dict(seeds)
    # For such a point: the states that it is passing on, the link whose turn it is, and how many are still due.
    turns: dict[str, tuple[States, int, int]] = {}
    worklist = Worklist(machine.ranks, diagrams.budget, seeds, backward)

    def passes_on(link: Link, states: States) -> bool:
        other = link[0].source if backward else link[1].target
        if other not in links or not (carried := carry(link, states)):
            return False
        before = reached.get(other, NO_STATES)
        reached[other] = after = diagrams.union(before, carried)
        if after != before:
            worklist.add(other)
        return after != before

    for point in worklist:
        states, ways = reached[point], links[point]
        if point not in turns:
            for link in ways:
                passes_on(link, states)
            if len(ways) > _FEW_LINKS:
                turns[point] = states, 0, 0
            continue
        passing, turn, due = turns[point]
        due = due if passing == states else len(ways)
        is_news = False
        while due and not is_news:
            diagrams.budget.spend(1)
            is_news = passes_on(ways[turn], states)
            turn, due = (turn + 1) % len(ways), due - 1
        turns[point] = states, turn, due
        if due:
            worklist.add(point)
    return reached

"""Pruning leaves out the runs in which a branch fails, wherever no rule could tell the difference.

A flag for each failed branch is exact, but over a wide dependency graph the sets of flags outgrow any diagram. So the
analysis first lowers the plan with some failures pruned. That only leaves runs out, so each fault that it finds is
real. It then checks, on the states that it found, whether the pruning hid anything, and if so prunes less.
"""

from collections.abc import Iterable, Mapping, Set
from typing import Final

from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.zdd import NO_STATES, States
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import FAILED, Stage

#: With no more waiters than this in a group, the flags are cheaper than finding out whether they matter.
FEW_WAITERS: Final = 12


def prunable(flow: Flow) -> set[Branch]:
    """Return the branches whose failure ends the run, and those that others wait for in a wide group."""
    fatal = {branch for siblings in flow.siblings.values() for branch in siblings.branches if not branch.is_caught}
    return fatal.union(widely_awaited(flow))


def widely_awaited(flow: Flow) -> list[Branch]:
    """Return the branches that others wait for in a wide group, with waiters after what they wait for."""
    wide = (siblings for siblings in flow.siblings.values() if sum(map(bool, siblings.awaited.values())) > FEW_WAITERS)
    return [branch for siblings in wide for branch in siblings.order if siblings.waiters[branch]]


def harmless(
    system: TransitionSystem, reached: Mapping[str, States], pruned: Set[Branch], visible: Set[Branch]
) -> set[Branch]:
    """Return those of the pruned branches that hid nothing. What the `visible` ones do is never safe to hide."""
    check = _Check(system, reached)
    groups = {branch.group for branch in pruned if branch.group and branch.is_caught}
    handled = {group for group in groups if check.is_failure_covered(group, pruned)}
    harmful = {
        branch
        for branch in pruned
        if branch in visible or check.hides_siblings(branch) or (branch.is_caught and branch.group not in handled)
    }
    # A failure inside a branch has to reach that branch's own end.
    return {branch for branch in pruned if harmful.isdisjoint(branch.lineage)}


class _Check:
    def __init__(self, system: TransitionSystem, reached: Mapping[str, States]) -> None:
        self._system, self._program, self._reached = system, system.program, reached

    def hides_siblings(self, branch: Branch) -> bool:
        """Return whether some state in which the branch starts has no way to its end.

        Siblings run beside the branch in that state too, but in the program they come after it. They read nothing
        that it writes, unless they wait for it. So nothing is hidden if each state before the branch is found after it
        as well, but for what it writes. Items hide nothing: each one can be the first of its list.
        """
        assert branch.group is not None
        if branch.is_item or (
            not branch.is_caught and branch is self._program.flow.siblings[branch.group.id].order[-1]
        ):
            return False
        *points, following = self._program.spans[branch]
        kept = self._system.liveness.at[following] & ~self._written(points)
        return not self._is_covered(points[0], self._reached.get(following, NO_STATES), kept)

    def is_failure_covered(self, group: Stage, pruned: Set[Branch]) -> bool:
        """Return whether the failures that were followed can stand for the pruned ones, in a group that is caught.

        They can if they reach the handler from every state, and nothing there reads what the group wrote.
        """
        program, liveness, flow = self._program, self._system.liveness, self._program.flow
        spans = {branch: program.spans[branch] for branch in flow.siblings[group.id].order}
        points = [point for span in spans.values() for point in span]
        failure = next(t for t in program.transitions[points[-1]] if t.outcome == "failed")
        live = liveness.after(failure)
        if group.at_least or live & self._written(points):
            return False
        # A pruned branch that gives up would count as a way out of the loop, though its handler may lead back.
        inside = (point for branch, span in spans.items() if branch in pruned for point in span[:-1])
        arcs = (arc for point in inside for arc in program.outgoing[point])
        is_in_loop = any(points[0] in loop for loop in program.loops.values())
        if is_in_loop and any(arc.target == FAILED and not arc.transition.is_setback for arc in arcs):
            return False
        return self._is_covered(points[0], self._system.image(failure, self._reached.get(points[-1], NO_STATES)), live)

    def _is_covered(self, point: str, later: States, kept: int) -> bool:
        """Return whether each state at the point agrees with one of the later ones on the `kept` variables."""
        zdd, before = self._system.zdd, self._reached.get(point, NO_STATES)
        if before in (later, NO_STATES):
            return True
        others = zdd.variable_set(((1 << self._system.order.size) - 1) & ~kept)
        return not zdd.without(zdd.forget(before, others), zdd.forget(later, others))

    def _written(self, points: Iterable[str]) -> int:
        written = 0
        for point in points:
            for transition in self._program.transitions[point]:
                for effect in transition.effects:
                    written |= self._system.liveness.writes(effect)
        return written

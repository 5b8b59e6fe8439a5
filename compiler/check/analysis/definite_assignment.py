"""Definite assignment proves that a slot is filled on every path of the control-flow graph to a stage.

It ignores the conditions on edges, so it sees every run and more. A need that it proves is therefore met, and only
the rest have to be followed through the states. This is the check that Java and C# make on local variables.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

from plan_compiler.check.analysis.budget import Budget
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Stage


def unproven_needs(flow: Flow, budget: Budget) -> dict[str, list[str]]:
    """Return, for each stage, the needs that some path leaves empty."""
    needed = dict.fromkeys([slot for stage in flow.plan.stages for slot in stage.required_slots])
    if not needed:
        return {}
    paths = _Paths(flow, budget, {slot: bit for bit, slot in enumerate(needed)})
    paths.follow(flow.main, paths.mask(entry.name for entry in flow.plan.inputs))
    return {name: list(slots) for name, slots in paths.unproven.items()}


class _Paths:
    """A forward dataflow analysis of the slots that are sure to be filled, as the bits of a number."""

    def __init__(self, flow: Flow, budget: Budget, bits: dict[str, int]) -> None:
        self._flow, self._budget, self._bits = flow, budget, bits
        self._latest: dict[Branch, tuple[int, int]] = {}
        self.unproven: dict[str, dict[str, None]] = {}

    def mask(self, slots: Iterable[str]) -> int:
        return sum(1 << self._bits[slot] for slot in set(slots) if slot in self._bits)

    def follow(self, branch: Branch, opening: int) -> int:
        """Return what is sure to be filled when the branch ends `done`."""
        if branch in self._latest and self._latest[branch][0] == opening:
            return self._latest[branch][1]
        flow, bits, filled = self._flow, self._bits, {branch.start: opening}
        stages, table, position, order = flow.stages, flow.exits, flow.position, flow.order
        # The positions of the stages that are still to be visited, the earliest first.
        pending, waiting, furthest = [position[branch.start]], {branch.start}, -1
        while pending:
            name = order[place := heappop(pending)]
            waiting.remove(name)
            if place <= furthest:
                self._budget.spend(1 + len(flow.outgoing[name]))
            furthest = max(place, furthest)
            stage, (success, otherwise, failure, _, exhaustion) = stages[name], table[name]
            # Outside a loop a stage is visited once, and keeping every mask would take quadratic memory.
            entering = filled[name] if name in flow.loop_of else filled.pop(name)
            for slot in stage.required_slots:
                if not entering >> bits[slot] & 1:
                    self.unproven.setdefault(name, {})[slot] = None
            if name in flow.branches:
                succeeded, failed = self._through(stage, entering)
            else:
                own = 1 << bits[stage.produces] if stage.produces in bits else 0
                succeeded, failed = (
                    entering | own,
                    entering & ~own if failure and stage.failure_empties_slot else entering,
                )
            ways = [(edge.target, succeeded) for edge in success] or [(otherwise, succeeded)]
            if failure or exhaustion:
                ways += ((edge.target, mask) for edge, mask in ((failure, failed), (exhaustion, entering)) if edge)
            for target, leaving in ways:
                before = filled.get(target)
                if (after := leaving if before is None else before & leaving) != before:
                    filled[target] = after
                    if target in position and target not in waiting:
                        waiting.add(target)
                        heappush(pending, position[target])
        if branch.group:
            self._latest[branch] = opening, filled.get(DONE, opening)
        return filled.get(DONE, opening)

    def _through(self, group: Stage, entering: int) -> tuple[int, int]:
        """Return what is sure to be filled when the group has succeeded, and when it has failed.

        With `at_least`, a group can succeed though a branch has failed, and that may have emptied any slot it writes.
        """
        flow = self._flow
        siblings = flow.siblings[group.id]
        untouched = entering & ~self.mask([*siblings.writers, group.written_slot])
        if not group.for_each:
            # A branch reads no slot of a sibling that it does not wait for.
            for branch in siblings.order:
                entering = self.follow(branch, entering)
            return untouched if (group.at_least or 0) in range(1, len(siblings.order)) else entering, untouched
        (body,) = siblings.order
        per_item = 0 if group.at_least else self.mask(flow.slots.per_item[body])
        return untouched | self.follow(body, untouched | self.mask([group.written_slot])) & per_item, untouched

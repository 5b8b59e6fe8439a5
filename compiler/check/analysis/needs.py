"""Most needs are met on every path, whatever the values. Only the rest have to be followed through the runs."""

from collections.abc import Iterable

from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.worklist import Worklist
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Stage


def doubtful_needs(flow: Flow, budget: Budget) -> dict[str, list[str]]:
    """For each stage, the needs that some path of arrows leaves empty."""
    needed = dict.fromkeys(slot for name in flow.order for slot in flow.stages[name].required_slots)
    if not needed:
        return {}
    paths = _Paths(flow, budget, {slot: bit for bit, slot in enumerate(needed)})
    paths.follow(flow.main, paths.mask(entry.name for entry in flow.plan.inputs))
    return {name: list(slots) for name, slots in paths.doubtful.items()}


class _Paths:
    """Follows the slots that are sure to be filled, as the bits of a number."""

    def __init__(self, flow: Flow, budget: Budget, bits: dict[str, int]) -> None:
        self._flow, self._budget, self._bits = flow, budget, bits
        self._ranks = {name: (place, place) for name, place in flow.position.items()}
        self._ranks |= {name: (flow.position[loop[0]], flow.position[name]) for name, loop in flow.loop_of.items()}
        self._latest: dict[Branch, tuple[int, int]] = {}
        self.doubtful: dict[str, dict[str, None]] = {}

    def mask(self, slots: Iterable[str]) -> int:
        return sum(1 << self._bits[slot] for slot in set(slots) if slot in self._bits)

    def follow(self, branch: Branch, opening: int) -> int:
        """What is sure to be filled when the branch ends `done`."""
        if branch in self._latest and self._latest[branch][0] == opening:
            return self._latest[branch][1]
        flow, bits, filled = self._flow, self._bits, {branch.start: opening}
        worklist = Worklist(self._ranks, self._budget, [branch.start])

        def arrive(target: str, leaving: int) -> None:
            before = filled.get(target)
            if target != FAILED and (after := leaving if before is None else before & leaving) != before:
                filled[target] = after
                if target != DONE:
                    worklist.add(target)

        for name in worklist:
            stage, exits = flow.stages[name], flow.exits[name]
            # Outside a loop a stage is visited once, and keeping every mask would take quadratic memory.
            entering = filled[name] if name in flow.loop_of else filled.pop(name)
            for slot in stage.required_slots:
                if not entering >> bits[slot] & 1:
                    self.doubtful.setdefault(name, {})[slot] = None
            if name in flow.branches:
                succeeded, failed = self._through(stage, entering)
            else:
                own = 1 << bits[stage.produces] if stage.produces in bits else 0
                succeeded, failed = entering | own, entering & ~own if stage.failure_empties_slot else entering
            for edge in exits.success:
                arrive(edge.target, succeeded)
            if exits.otherwise == DONE:
                arrive(DONE, succeeded)
            if exits.failure:
                arrive(exits.failure.target, failed)
            if exits.exhaustion:
                arrive(exits.exhaustion.target, entering)
        if branch.group:
            self._latest[branch] = opening, filled.get(DONE, opening)
        return filled.get(DONE, opening)

    def _through(self, group: Stage, entering: int) -> tuple[int, int]:
        """What is sure to be filled when the group has succeeded, and when it has failed."""
        flow = self._flow
        siblings = flow.siblings[group.id]
        untouched = entering & ~self.mask([*siblings.writers, group.written_slot])
        if not group.for_each:
            # A branch reads no slot of a sibling that it does not wait for.
            for branch in siblings.order:
                entering = self.follow(branch, entering)
            return entering, untouched
        (body,) = siblings.order
        per_item = self.mask(flow.slots.per_item[body])
        return untouched | self.follow(body, untouched | self.mask([group.written_slot])) & per_item, untouched

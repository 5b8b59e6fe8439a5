"""Which branches of a parallel group the lowering has to follow past their failure.

A flag for each failed branch is exact, but over a wide dependency graph the sets of flags outgrow any diagram. So
a failure is left out wherever no rule could tell the difference.
"""

from collections.abc import Collection
from functools import cache
from typing import Final

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.graphs import reverse_postorder
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Stage

# Up to this many, the flags are cheaper than finding out whether they matter.
FEW_WAITERS: Final = 12


class FollowedBranches:
    def __init__(self, flow: Flow, probed: Collection[str]) -> None:
        """`probed` has the stages, and perhaps `done`, at which a rule will look at the states."""
        self._flow, self._probed = flow, probed
        self._always_finishes = cache(self._can_always_finish)

    def followed(self, group: Stage) -> set[Branch]:
        branches = self._flow.branches[group.id]
        # A failure that ends the run matters only if siblings could be hidden behind it.
        if not branches[0].is_caught:
            return {branch for branch in branches if not self._always_finishes(branch)}
        stand_in = self._stand_in(group)
        return {stand_in} if stand_in else set(branches)

    def _stand_in(self, group: Stage) -> Branch | None:
        """A branch whose failure does for all: it can always fail, and nothing later looks at what the group did."""
        flow = self._flow
        siblings, handler = flow.siblings[group.id], flow.exits[group.id].failure
        if (
            handler is None
            or flow.branch_of[group.id].group
            or sum(map(bool, siblings.awaited.values())) <= FEW_WAITERS
        ):
            return None
        inside = [stage for branch in siblings.branches for stage in flow.within[branch]]
        if any(stage.starts for stage in inside) or not all(map(self._always_finishes, siblings.branches)):
            return None
        # Only a real failure is a setback, so in a loop a branch that gives up by itself is a way out.
        if group.id in flow.loop_of and any(map(self._can_give_up, inside)):
            return None
        last = siblings.order[-1]
        can_fail = flow.stages[last.start].is_step and flow.exits[last.start].failure is None
        return last if can_fail and not self._is_watched(handler.target, siblings.writers) else None

    def _can_give_up(self, stage: Stage) -> bool:
        edges = self._flow.outgoing[stage.id]
        return any(edge.target == FAILED or edge.condition is not ALWAYS for edge in edges)

    def _is_watched(self, first: str, slots: Collection[str]) -> bool:
        """Whether anything from that stage or end on can depend on the slots."""
        flow = self._flow
        onward = {name: [*(e.target for e in flow.outgoing[name]), *s.starts] for name, s in flow.stages.items()}
        reached = reverse_postorder(first, onward | {DONE: [], FAILED: []})
        if any(name in self._probed for name in reached):
            return True
        for stage in (flow.stages[name] for name in reached if name in flow.stages):
            tested = {test.artifact for edge in flow.outgoing[stage.id] for test in flow.tests.get(edge.index, ())}
            read = stage.required_slots if stage.for_each else ()
            if any(slot in slots for slot in (*read, *tested - {stage.produces})):
                return True
        return False

    def _can_always_finish(self, branch: Branch) -> bool:
        """Whether a way to `done` depends on nothing but the answers of the branch's own stages."""
        flow, reached, pending = self._flow, {branch.start, FAILED}, [branch.start]
        for name in pending:
            if name == DONE:
                return True
            if not all(map(self._always_finishes, flow.branches.get(name, ()))):
                continue
            edges, own = flow.exits[name].success, flow.stages[name].produces
            targets = [] if edges else [DONE]
            for edge in edges:
                if any(test.artifact != own for test in flow.tests.get(edge.index, ())):
                    break
                targets.append(edge.target)
                if edge.condition is ALWAYS:
                    break
            pending += (target for target in dict.fromkeys(targets) if target not in reached)
            reached.update(targets)
        return False

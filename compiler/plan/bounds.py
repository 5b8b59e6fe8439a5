"""How much a run can do at most, by the arrows and the limits alone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from plan_compiler.base.graphs import reverse_postorder
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Kind

_Amount = TypeVar("_Amount", int, float)


def max_steps(flow: Flow, kinds: Mapping[str, Kind]) -> int:
    """No run has more steps than this."""
    return Bound(flow, kinds, lambda stage: int(stage.is_step)).of(flow.main)


def most_items(flow: Flow, kinds: Mapping[str, Kind], each: ForEach) -> int:
    shape = flow.slots.shape(each.artifact, kinds)
    stated = shape.longest_list(each.field) if shape else None
    return each.max_items if stated is None else min(each.max_items, stated)


class Bound(Generic[_Amount]):
    """The largest sum of `weight` over the stages that a run passes."""

    def __init__(self, flow: Flow, kinds: Mapping[str, Kind], weight: Callable[[Stage], _Amount]) -> None:
        self._flow, self._kinds = flow, kinds
        self._weight: Callable[[Stage], _Amount] = weight

    def of(self, branch: Branch) -> _Amount:
        flow = self._flow
        ahead: dict[str, _Amount] = {}
        for name in reversed(branch.order):
            part = flow.loop_of.get(name, (name,))
            if part[0] == name:
                own = self._within(part, branch) if name in flow.loop_of else self.visit(name)
                after = max((ahead.get(target, 0) for member in part for target in flow.targets[member]), default=0)
                ahead |= dict.fromkeys(part, own + after)
        return ahead.get(branch.start, 0)

    def visit(self, name: str) -> _Amount:
        """For one visit, with all that is inside a group."""
        stage = self._flow.stages[name]
        passes = most_items(self._flow, self._kinds, stage.for_each) if stage.for_each else 1
        return self._weight(stage) + passes * sum(map(self.of, self._flow.branches.get(name, ())))

    def _within(self, loop: Sequence[str], branch: Branch) -> _Amount:
        """Stages without a limit form no cycle, so a run crosses each stretch of them once per visit before it."""
        flow, limits = self._flow, self._flow.limits
        free = dict.fromkeys(name for name in loop if name not in limits)
        targets = {name: [target for target in flow.targets[name] if target in free] for name in free}
        stretch: dict[str, _Amount] = {}

        def longest(names: Iterable[str]) -> _Amount:
            return max((stretch.get(name, 0) for name in names), default=0)

        for name in reversed(reverse_postorder("", targets | {"": list(free)})[1:]):
            stretch[name] = self.visit(name) + longest(targets[name])
        entries = [n for n in loop if n == branch.start or any(not flow.in_same_loop(n, s) for s in flow.sources[n])]
        total = longest(entries)
        for name in loop:
            if name in limits:
                after_running = (edge.target for edge in flow.outgoing[name] if edge.outcome != "exhausted")
                total += limits[name] * (self.visit(name) + longest(after_running))
                total += longest(edge.target for edge in flow.edges(name, "exhausted"))
        return total

"""How much a run can do at most, by the arrows and the limits alone."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from plan_compiler.base.graphs import reverse_postorder
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Kind


def max_steps(flow: Flow, kinds: Mapping[str, Kind]) -> int:
    """No run has more steps than this."""
    return Bound(flow, kinds, lambda stage: int(stage.is_step)).of(flow.main)


def max_cost(flow: Flow, kinds: Mapping[str, Kind]) -> float:
    """No run costs more than this. It is infinite if no float holds it."""
    try:
        return float(exact_cost(flow, kinds))
    except OverflowError:
        return math.inf


def exact_cost(flow: Flow, kinds: Mapping[str, Kind]) -> Fraction:
    bound, scale = cost_bound(flow, kinds)
    return Fraction(bound.of(flow.main), scale)


def cost_bound(flow: Flow, kinds: Mapping[str, Kind]) -> tuple["Bound", int]:
    """It counts in a unit so small that every cost is whole. With it comes the number of those that make 1."""
    costs = {name: as_written(kind.cost) for name, kind in kinds.items()}
    scale = math.lcm(*(cost.denominator for cost in costs.values()))
    units = {name: int(cost * scale) for name, cost in costs.items()}
    return Bound(flow, kinds, lambda stage: units.get(stage.kind, 0) if stage.is_step else 0), scale


def as_written(amount: float) -> Fraction:
    """The decimal that a float stands for, so that three steps of 0.1 cost 0.3."""
    return Fraction(str(amount))


def most_items(flow: Flow, kinds: Mapping[str, Kind], each: ForEach) -> int:
    shape = flow.slots.shape(each.artifact, kinds)
    stated = shape.longest_list(each.field) if shape else None
    return each.max_items if stated is None else min(each.max_items, stated)


class Bound:
    """The largest sum of `weight` over the stages that a run passes."""

    def __init__(self, flow: Flow, kinds: Mapping[str, Kind], weight: Callable[[Stage], int]) -> None:
        self._flow, self._kinds = flow, kinds
        self._weight: Callable[[Stage], int] = weight

    def of(self, branch: Branch) -> int:
        flow = self._flow
        ahead: dict[str, int] = {}
        for name in reversed(branch.order):
            part = flow.loop_of.get(name, (name,))
            if part[0] == name:
                own = self._within(part, branch) if name in flow.loop_of else self.visit(name)
                after = max((ahead.get(target, 0) for member in part for target in flow.targets[member]), default=0)
                ahead |= dict.fromkeys(part, own + after)
        return ahead.get(branch.start, 0)

    def visit(self, name: str) -> int:
        """For one visit, with all that is inside a group."""
        stage = self._flow.stages[name]
        passes = most_items(self._flow, self._kinds, stage.for_each) if stage.for_each else 1
        return self._weight(stage) + passes * sum(map(self.of, self._flow.branches.get(name, ())))

    def _within(self, loop: Sequence[str], branch: Branch) -> int:
        """Stages without a limit form no cycle, so a run crosses each stretch of them once per visit before it."""
        flow, limits = self._flow, self._flow.limits
        free = dict.fromkeys(name for name in loop if name not in limits)
        targets = {name: [target for target in flow.targets[name] if target in free] for name in free}
        stretch: dict[str, int] = {}

        def longest(names: Iterable[str]) -> int:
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

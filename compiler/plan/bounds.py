"""Bounds on how much a run can do at most. They read the edges and the limits, and no condition."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from fractions import Fraction
from typing import Final, NamedTuple

import networkx as nx

from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Kind

# Each limit that is tried takes a pass over the loop.
_MOST_LIMITS_DROPPED: Final = 12


def max_steps(flow: Flow, kinds: Mapping[str, Kind]) -> int:
    """Return a number of steps that no run exceeds."""
    return step_bound(flow, kinds).of(flow.main)


def step_bound(flow: Flow, kinds: Mapping[str, Kind]) -> "Bound":
    return Bound(flow, kinds, lambda stage: int(stage.is_step))


def max_cost(flow: Flow, kinds: Mapping[str, Kind]) -> float:
    """Return a cost that no run exceeds. It is infinite if no float holds it."""
    bound, scale = cost_bound(flow, kinds)
    try:
        return bound.of(flow.main) / scale
    except OverflowError:
        return math.inf


def cost_bound(flow: Flow, kinds: Mapping[str, Kind]) -> tuple["Bound", int]:
    """Return a bound in a unit so small that every cost is whole, and the number of those units that make 1."""
    costs = {name: as_written(kind.cost) for name, kind in kinds.items()}
    scale = math.lcm(*(cost.denominator for cost in costs.values()))
    units = {name: int(cost * scale) for name, cost in costs.items()}
    return Bound(flow, kinds, lambda stage: units.get(stage.kind, 0) if stage.is_step else 0), scale


def as_written(amount: float) -> Fraction:
    """Return the decimal that a float stands for, so that three steps of 0.1 cost 0.3."""
    return Fraction(str(amount))


def most_items(flow: Flow, kinds: Mapping[str, Kind], each: ForEach) -> int:
    shape = flow.slots.shape(each.artifact, kinds)
    stated = shape.longest_list(each.field) if shape else None
    return each.max_items if stated is None else min(each.max_items, stated)


class Factor(NamedTuple):
    """A factor is a limit that multiplies into a bound."""

    stage: Stage
    #: Whether it limits the stage's items, and not its visits.
    is_of_items: bool
    limit: int
    #: Roughly how much of the bound it multiplies.
    share: int


class _Loop(NamedTuple):
    total: int
    #: For each stage whose limit was counted, this is the weight of its visits and what follows them in the loop.
    shares: dict[str, int]


class Bound:
    """A bound is the largest sum of `weight` over the stages that a run passes."""

    def __init__(self, flow: Flow, kinds: Mapping[str, Kind], weight: Callable[[Stage], int]) -> None:
        self._flow, self._kinds = flow, kinds
        self._visit: dict[str, int] = {}
        self._loops: dict[str, _Loop] = {}
        # The bound from each stage to the end of its branch.
        self._ahead: dict[str, int] = {}
        # Inner branches stand later in the flow's order, so they are ready before their group.
        for name in reversed(flow.order):
            stage = flow.stages[name]
            passes = most_items(flow, kinds, stage.for_each) if stage.for_each else 1
            self._visit[name] = weight(stage) + passes * sum(map(self.of, flow.branches.get(name, ())))
            part = flow.loop_of.get(name, (name,))
            if part[0] == name:
                if name in flow.loop_of:
                    self._loops[name] = self._loop(part)
                own = self._loops[name].total if name in flow.loop_of else self._visit[name]
                after = max((self._ahead.get(target, 0) for target in self._leaving(part)), default=0)
                self._ahead |= dict.fromkeys(part, own + after)

    def of(self, branch: Branch) -> int:
        return self._ahead.get(branch.start, 0)

    def factors(self, branch: Branch, times: int = 1) -> Iterator[Factor]:
        """Yield the factors along the heaviest way through the branch, the outer ones first."""
        flow = self._flow
        name: str | None = branch.start
        while name is not None:
            part = flow.loop_of.get(name, (name,))
            shares = self._loops[part[0]].shares if name in flow.loop_of else {}
            yield from (Factor(flow.stages[n], False, flow.limits[n], times * share) for n, share in shares.items())
            rounds = times * max((flow.limits[n] for n in shares), default=1)
            for stage in (flow.stages[n] for n in part if n in flow.branches):
                items = most_items(flow, self._kinds, stage.for_each) if stage.for_each else 1
                yield Factor(stage, True, items, rounds * self._visit[stage.id])
                for inner in flow.branches[stage.id]:
                    yield from self.factors(inner, rounds * items)
            name = max(self._leaving(part), key=lambda target: self._ahead.get(target, 0), default=None)

    def _leaving(self, part: Sequence[str]) -> Iterator[str]:
        flow = self._flow
        return (target for name in part for target in flow.targets[name] if not flow.in_same_loop(name, target))

    def _loop(self, loop: Sequence[str]) -> _Loop:
        """Return the least bound that is found for a loop.

        Any limits that break every cycle give a bound. One that others keep a run from reaching only adds slack.
        """
        limits = self._flow.limits
        limited = sorted((name for name in loop if name in limits), key=limits.__getitem__)
        best = self._counting(loop, set(limited))
        assert best is not None
        if len(limited) > 1:
            for kept in (limited[0], *([loop[0]] if loop[0] in limits else [])):
                if (found := self._counting(loop, {kept})) and found.total <= best.total:
                    best = found
            for name in limited[::-1][:_MOST_LIMITS_DROPPED]:
                if (found := self._counting(loop, best.shares.keys() - {name})) and found.total <= best.total:
                    best = found
        return best

    def _counting(self, loop: Sequence[str], counted: Set[str]) -> _Loop | None:
        """Return the bound that these stages' limits give, or None if the other stages hold a cycle.

        A run crosses each stretch of the other stages once for each visit to a counted stage before it.
        """
        flow = self._flow
        free = flow.graph.subgraph(name for name in loop if name not in counted)
        stretch: dict[str, int] = {}

        def longest(names: Iterable[str]) -> int:
            return max((stretch.get(name, 0) for name in names), default=0)

        for name in nx.dfs_postorder_nodes(free):
            if any(target in free and target not in stretch for target in flow.targets[name]):
                return None
            stretch[name] = self._visit[name] + longest(flow.targets[name])
        start = flow.branch_of[loop[0]].start
        total = longest(n for n in loop if n == start or any(not flow.in_same_loop(n, s) for s in flow.sources[n]))
        shares = {}
        for name in loop:
            if name in counted:
                after_running = (edge.target for edge in flow.outgoing[name] if edge.outcome != "exhausted")
                shares[name] = flow.limits[name] * (self._visit[name] + longest(after_running))
                total += shares[name] + longest(edge.target for edge in flow.edges(name, "exhausted"))
        return _Loop(total, shares)

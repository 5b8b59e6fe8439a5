"""What the arrows alone say of a plan: what is reachable, its loops, and the limits that end them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Final

import networkx as nx

from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER
from plan_compiler.plan.model import ALWAYS, Edge, Outcome, Plan, Test, Validated, tests_in

DEFAULT_MAX_VISITS: Final = 10


class Flow:
    """Edges to or from unknown stages are left out, so that a rejected plan can be described too."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stages = {stage.id: stage for stage in plan.stages}
        self.outgoing: dict[str, list[Edge]] = {name: [] for name in self.stages}
        #: For each stage, the stages that have an edge to it.
        self.sources: dict[str, dict[str, None]] = {name: {} for name in self.stages}
        arrows = []
        for edge in plan.edges:
            if edge.source in self.stages:
                self.outgoing[edge.source].append(edge)
                if edge.target in self.stages:
                    self.sources[edge.target][edge.source] = None
                    arrows.append((edge.source, edge.target))
        self.graph: nx.DiGraph[str] = nx.DiGraph()
        self.graph.add_edges_from(arrows)
        #: The reachable stages. Each comes after all that lead to it, loops aside; a loop's stay together.
        self.order: list[str] = []
        if plan.start in self.stages:
            self.graph.add_node(plan.start)
            self.order = list(nx.dfs_postorder_nodes(self.graph, plan.start))[::-1]
        self.position = {name: index for index, name in enumerate(self.order)}
        self._back_arrows = [(a, b) for a, b in arrows if self.position.get(a, -1) >= self.position.get(b, 0)]
        self.loops = self._cyclic_groups(self.graph) if self._back_arrows else []
        self.loop_of = {name: loop for loop in self.loops for name in loop}
        #: A number that the stages of one loop share, and that grows along every other edge.
        self.component = self.position | {name: self.position[loop[0]] for name, loop in self.loop_of.items()}
        if self.loops:
            self.order.sort(key=self.component.__getitem__)
            self.position = {name: index for index, name in enumerate(self.order)}

    def in_same_loop(self, one: str, other: str) -> bool:
        return one in self.loop_of and self.loop_of[one] is self.loop_of.get(other)

    def edges(self, name: str, outcome: Outcome = "succeeded") -> list[Edge]:
        return [edge for edge in self.outgoing[name] if edge.outcome == outcome]

    @cached_property
    def first_edge(self) -> dict[tuple[str, Outcome], Edge]:
        """By stage and outcome."""
        return {(edge.source, edge.outcome): edge for edge in reversed(self.plan.edges)}

    @cached_property
    def index(self) -> dict[str, int]:
        """Each stage's place under `stages`."""
        return {stage.id: index for index, stage in enumerate(self.plan.stages)}

    @cached_property
    def tests(self) -> dict[int, list[Test]]:
        """What each conditional edge tests, by the edge's index."""
        conditional = (edge for edge in self.plan.edges if edge.condition is not ALWAYS)
        return {edge.index: [test for _, test in tests_in(edge.condition)] for edge in conditional}

    @cached_property
    def tested_fields(self) -> set[tuple[str, str]]:
        """Each slot and field that some edge tests."""
        tests = (test for found in self.tests.values() for test in found)
        return {(test.artifact, test.field) for test in tests if not isinstance(test, Validated)}

    @cached_property
    def slot_kinds(self) -> dict[str, str]:
        kinds = {stage.produces: stage.kind for stage in self.plan.stages}
        return kinds | {entry.name: entry.kind for entry in self.plan.inputs}

    @cached_property
    def writers(self) -> dict[str, list[str]]:
        writers: dict[str, list[str]] = {}
        for stage in self.plan.stages:
            writers.setdefault(stage.produces, []).append(stage.id)
        return writers

    @cached_property
    def unbounded(self) -> list[tuple[str, ...]]:
        """The groups that still hold a cycle when the stages that state `max_visits` are taken out."""
        stages = self.stages
        # Every cycle has an arrow that points backward.
        if all(stages[a].max_visits or stages[b].max_visits for a, b in self._back_arrows):
            return []
        free = {name for name in self.loop_of if not stages[name].max_visits}
        return self._cyclic_groups(nx.DiGraph((a, b) for a, b in self.graph.edges if a in free and b in free))

    @cached_property
    def limits(self) -> dict[str, int]:
        """Each limit on visits, stated or default."""
        limits = {stage.id: stage.max_visits for stage in self.plan.stages if stage.max_visits}
        if self.unbounded:
            largest = {loop[0]: max(limits.get(name, 1) for name in loop) for loop in self.loops}
            for group in self.unbounded:
                default = DEFAULT_MAX_VISITS * largest[self.loop_of[group[0]][0]]
                limits |= dict.fromkeys(group, min(default, LARGEST_EXACT_INTEGER))
        return limits

    @cached_property
    def max_steps(self) -> int:
        """No run executes more stages than this."""
        ahead: dict[str, int] = {}
        for group in self._components_from_last():
            exits = (ahead.get(edge.target, 0) for name in group for edge in self.outgoing[name])
            steps = max(exits, default=0) + (self._steps_within(group) if group[0] in self.loop_of else 1)
            ahead |= dict.fromkeys(group, steps)
        return ahead.get(self.plan.start, 0)

    def _components_from_last(self) -> Iterator[Sequence[str]]:
        for name in reversed(self.order):
            group = self.loop_of.get(name, (name,))
            if group[0] == name:
                yield group

    def _steps_within(self, loop: Sequence[str]) -> int:
        """Stages without a limit form no cycle, so a run crosses each stretch of them once per visit before it."""
        free: nx.DiGraph[str] = nx.DiGraph(self.graph.subgraph(name for name in loop if name not in self.limits))
        stretch: dict[str, int] = {}

        def longest(targets: Iterable[str]) -> int:
            return max((stretch.get(target, 0) for target in targets), default=0)

        for name in reversed(list(nx.topological_sort(free))):
            stretch[name] = 1 + longest(free[name])
        entries = [n for n in loop if n == self.plan.start or any(not self.in_same_loop(n, p) for p in self.sources[n])]
        steps = longest(entries)
        for name in loop:
            if name in self.limits:
                after_running = (edge.target for edge in self.outgoing[name] if edge.outcome != "exhausted")
                steps += self.limits[name] * (1 + longest(after_running))
                steps += longest(edge.target for edge in self.edges(name, "exhausted"))
        return steps

    def _cyclic_groups(self, graph: "nx.DiGraph[str]") -> list[tuple[str, ...]]:
        returns = {target for _, target in self._back_arrows}
        groups = []
        for group in nx.strongly_connected_components(graph):
            if not returns.isdisjoint(group) and (len(group) > 1 or graph.has_edge(*group, *group)):
                groups.append(tuple(sorted(group, key=self.position.__getitem__)))
        return sorted(groups, key=lambda group: self.position[group[0]])

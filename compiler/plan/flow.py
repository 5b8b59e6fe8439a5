"""A flow is the control-flow graph of a plan: its branches, its loops, and what follows each stage."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Final, NamedTuple

import networkx as nx

from plan_compiler.base.conditions import ALWAYS, Test, field_tests_in, tests_in
from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER
from plan_compiler.base.limits import MAX_GROUP_DEPTH
from plan_compiler.plan.branches import Branch, Siblings
from plan_compiler.plan.model import DONE, FAILED, Edge, Outcome, Plan, Stage
from plan_compiler.plan.slot_index import SlotIndex

DEFAULT_MAX_VISITS: Final = 10


class Exits(NamedTuple):
    """The exits say what follows a stage. The stepper and the analysis both read this one table.

    A failure or an exhaustion that has no edge ends the stage's branch `failed`.
    """

    #: Tried in order.
    success: list[Edge]
    #: The branch comes to this end if none of those is true.
    otherwise: str
    failure: Edge | None
    limit: int | None
    #: Taken once in each pass through the branch.
    exhaustion: Edge | None


class Flow:
    """A flow leaves out edges to or from unknown stages, so that a rejected plan can be described too."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.stages = stages = {stage.id: stage for stage in plan.stages}
        self.outgoing: dict[str, list[Edge]] = {name: [] for name in stages}
        #: The stages that each stage's edges lead to, and those that have an edge to it.
        self.targets: dict[str, dict[str, None]] = {name: {} for name in stages}
        self.sources: dict[str, dict[str, None]] = {name: {} for name in stages}
        for edge in plan.edges:
            if (source := edge.source) in stages:
                self.outgoing[source].append(edge)
                if (target := edge.target) in stages:
                    self.targets[source][target] = self.sources[target][source] = None
        self.graph: nx.DiGraph[str] = nx.DiGraph()
        self.graph.add_nodes_from(stages)
        self.graph.add_edges_from((source, target) for source, targets in self.targets.items() for target in targets)
        self.main = Branch(plan.start)
        #: Each group's branches. A first stage that is unknown, or lies in another branch, has none.
        self.branches: dict[str, list[Branch]] = {}
        #: Each reachable stage's branch. One that lies in several branches counts for the outermost.
        self.branch_of: dict[str, Branch] = {}
        #: The groups whose branches lie too deep to be followed.
        self.too_deep: list[Stage] = []
        #: The reachable stages, by branch and in reverse postorder. The stages of a loop stay together.
        self.order: list[str] = []
        self.loops: list[tuple[str, ...]] = []
        pending = [self.main] if plan.start in stages else []
        for branch in pending:
            self._follow(branch)
            groups = [name for name in branch.order if not stages[name].produces and stages[name].starts]
            pending += (inner for name in groups for inner in self._open(name, branch))
        self.position = {name: index for index, name in enumerate(self.order)}
        self.loop_of = {name: loop for loop in self.loops for name in loop}

    def in_same_loop(self, one: str, other: str) -> bool:
        return one in self.loop_of and self.loop_of[one] is self.loop_of.get(other)

    def edges(self, name: str, outcome: Outcome = "succeeded") -> list[Edge]:
        return [edge for edge in self.outgoing[name] if edge.outcome == outcome]

    def held(self, name: str) -> list[Stage]:
        """Return the stage and, for a group, all that is inside it."""
        return [self.stages[name], *(stage for branch in self.branches.get(name, ()) for stage in self.within[branch])]

    def enclosing(self, name: str) -> list[str]:
        """Return the stage and each group around it, the innermost first."""
        return [name, *(branch.group.id for branch in self.branch_of[name].lineage if branch.group)]

    def fields_tested_by(self, name: str) -> set[tuple[str, str]]:
        """Return each slot and field that the stage's edges test."""
        return {(test.artifact, test.field) for edge in self.outgoing[name] for test in field_tests_in(edge.condition)}

    def forks(self, one: str, other: str) -> Iterator[Branch]:
        """Yield each branch around the first stage at which the two can part, and so run at the same time."""
        theirs = {branch.group.id: branch for branch in self.branch_of[other].lineage if branch.group}
        for branch in self.branch_of[one].lineage:
            if branch.group is None or (sibling := theirs.get(branch.group.id)) is None:
                continue
            if branch.runs_items_at_once or self.siblings[branch.group.id].are_independent(branch, sibling):
                yield branch

    @cached_property
    def exits(self) -> dict[str, Exits]:
        """The exits of each reachable stage."""
        table, limits = {}, self.limits
        for name, branch in self.branch_of.items():
            success: list[Edge] = []
            failure = exhaustion = None
            for edge in self.outgoing[name]:
                if edge.condition is ALWAYS or (outcome := edge.outcome) == "succeeded":
                    success.append(edge)
                elif outcome == "failed":
                    failure = failure or edge
                elif name in limits:
                    exhaustion = exhaustion or edge
            otherwise = FAILED if success or branch is self.main else DONE
            table[name] = Exits(success, otherwise, failure, limits.get(name), exhaustion)
        return table

    @cached_property
    def first_edge(self) -> dict[tuple[str, Outcome], Edge]:
        """The first edge that each stage has for each outcome."""
        return {(edge.source, edge.outcome): edge for edge in reversed(self.plan.edges)}

    @cached_property
    def index(self) -> dict[str, int]:
        """Each stage's place under `stages`."""
        return {stage.id: index for index, stage in enumerate(self.plan.stages)}

    @cached_property
    def slots(self) -> SlotIndex:
        return SlotIndex(self.plan, self.branch_of, self.branches)

    @cached_property
    def tests(self) -> dict[int, list[Test]]:
        """What each conditional edge tests, by the edge's index."""
        conditional = (edge for edge in self.plan.edges if edge.condition is not ALWAYS)
        return {edge.index: [test for _, test in tests_in(edge.condition)] for edge in conditional}

    @cached_property
    def tested_fields(self) -> set[tuple[str, str]]:
        """The slots and fields that some edge tests."""
        tests = (test for found in self.tests.values() for test in found)
        return {(test.artifact, field) for test in tests if (field := getattr(test, "field", None))}

    @cached_property
    def reads(self) -> dict[str, list[str]]:
        """The slots that each stage needs, may use, goes through or tests on its edges."""
        return {
            name: [
                *stage.required_slots,
                *stage.optional_needs,
                *(test.artifact for edge in self.outgoing[name] for test in self.tests.get(edge.index, ())),
            ]
            for name, stage in self.stages.items()
        }

    @cached_property
    def within(self) -> dict[Branch, list[Stage]]:
        """The stages of each branch, with those of the groups inside it."""
        found: dict[Branch, list[Stage]] = {}
        for name in self.order:
            for branch in self.branch_of[name].lineage:
                found.setdefault(branch, []).append(self.stages[name])
        return found

    @cached_property
    def siblings(self) -> dict[str, Siblings]:
        """For each group, which of its branches wait for which."""
        return {name: Siblings(branches, self.within, self.reads) for name, branches in self.branches.items()}

    def concurrent_with(self, is_wanted: Callable[[Stage], bool]) -> Callable[[str], Iterator[tuple[Stage, Branch]]]:
        """Return a function that yields wanted stages that can run beside a stage, one for each fork above it."""
        wanted = {b: stage for b, stages in self.within.items() if (stage := next(filter(is_wanted, stages), None))}
        bits = {name: sum(s.bits[b] for b in s.branches if b in wanted) for name, s in self.siblings.items()}

        def concurrent(name: str) -> Iterator[tuple[Stage, Branch]]:
            for branch in self.branch_of[name].lineage:
                if branch.runs_items_at_once and branch in wanted:
                    yield wanted[branch], branch
                elif branch.group:
                    siblings = self.siblings[branch.group.id]
                    if other := next(siblings.among(siblings.beside(branch) & bits[branch.group.id]), None):
                        yield wanted[other], branch

        return concurrent

    @cached_property
    def unbounded(self) -> list[tuple[str, ...]]:
        """The sets of stages that still hold a cycle when those that state `max_visits` are taken out."""
        return self._cycles_among({name for name in self.loop_of if not self.stages[name].max_visits})

    @cached_property
    def idle_loops(self) -> list[tuple[str, ...]]:
        """The sets of routers and groups that hold a cycle by themselves."""
        return self._cycles_among({name for name in self.loop_of if not self.stages[name].produces})

    @cached_property
    def limits(self) -> dict[str, int]:
        """The limits on visits, stated or default."""
        limits = {stage.id: stage.max_visits for stage in self.plan.stages if stage.max_visits}
        if self.unbounded:
            largest = {loop[0]: max(limits.get(name, 1) for name in loop) for loop in self.loops}
            for part in self.unbounded:
                default = DEFAULT_MAX_VISITS * largest[self.loop_of[part[0]][0]]
                limits |= dict.fromkeys(part, min(default, LARGEST_EXACT_INTEGER))
        return limits

    def _cycles_among(self, chosen: Collection[str]) -> list[tuple[str, ...]]:
        return self._cyclic_components(sorted(chosen, key=self.position.__getitem__))

    def _cyclic_components(self, order: list[str]) -> list[tuple[str, ...]]:
        """Return the strongly connected components among these stages that hold a cycle, all in the given order."""
        place = {name: index for index, name in enumerate(order)}
        # Most branches have no cycle, and each cycle has an edge that points backward in the order.
        if not any(b in place and place[b] <= place[a] for a in order for b in self.targets[a]):
            return []
        graph = self.graph if len(order) == len(self.graph) else self.graph.subgraph(order)
        parts = (sorted(part, key=place.__getitem__) for part in nx.strongly_connected_components(graph))
        cyclic = (tuple(part) for part in parts if len(part) > 1 or part[0] in self.targets[part[0]])
        return sorted(cyclic, key=lambda part: place[part[0]])

    def _follow(self, branch: Branch) -> None:
        graph = self.graph
        if self.branch_of:
            graph = nx.subgraph_view(graph, filter_node=lambda name: name == branch.start or name not in self.branch_of)
        order = list(nx.dfs_postorder_nodes(graph, branch.start))[::-1]
        if loops := self._cyclic_components(order):
            loop_of = {name: loop for loop in loops for name in loop}
            parts = (loop_of.get(name, (name,)) for name in order)
            order = [name for first, part in zip(order, parts, strict=True) if part[0] == first for name in part]
        branch.order = order
        self.order += order
        self.loops += loops
        self.branch_of |= dict.fromkeys(order, branch)

    def _open(self, name: str, parent: Branch) -> list[Branch]:
        group = self.stages[name]
        if len(parent.lineage) > MAX_GROUP_DEPTH:
            self.too_deep.append(group)
            return []
        starts = (start for start in group.starts if start in self.stages and start not in self.branch_of)
        is_caught = bool(group.at_least or self.edges(name, "failed"))
        self.branches[name] = [Branch(start, group, parent, is_caught) for start in starts]
        # The first stages are claimed at once, so that an edge to a sibling's first stage is seen to leave its branch.
        self.branch_of |= {branch.start: branch for branch in self.branches[name]}
        return self.branches[name]

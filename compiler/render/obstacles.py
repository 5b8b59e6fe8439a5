"""What keeps every run from `done`, with the likeliest cause first.

An edge to `failed` is no obstacle while its stage has another way on, and nor is anything in a branch that can end
`done`. Of what is left, a branch comes before its group, and the end of the longest way before an early exit.
"""

from collections.abc import Iterator

import networkx as nx
from attrs import frozen

from plan_compiler.diagnostics.report import Reach
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Edge


@frozen
class Obstacle:
    stage: str
    #: An edge to `failed`, or one that no run takes. None if the stage can succeed with no edge to take.
    edge: Edge | None


def obstacles(flow: Flow, reach: Reach, branch: Branch) -> Iterator[Obstacle]:
    """Yield the obstacles in a branch that never ends `done`."""
    reached = [name for name in branch.order if name in reach.stages]
    taken = [edge for name in reached for edge in flow.outgoing[name] if edge.index in reach.edges]
    for name in reached:
        if not _goes_on(flow, reach, name):
            for inner in flow.branches.get(name, ()):
                yield from () if _ends_done(flow, reach, inner) else obstacles(flow, reach, inner)
    for edge in (edge for name in reached for edge in flow.outgoing[name] if edge.index not in reach.edges):
        if edge.target != FAILED and edge.target not in reach.stages:
            yield Obstacle(edge.source, edge)
    for name in _dead_ends(reached, taken):
        ends = (edge for edge in flow.outgoing[name] if edge.index in reach.edges and edge.target == FAILED)
        yield from (Obstacle(name, edge) for edge in ends if edge.outcome != "failed")
        if name in reach.unhandled:
            yield Obstacle(name, None)


def _goes_on(flow: Flow, reach: Reach, name: str) -> bool:
    return any(edge.index in reach.edges for edge in flow.edges(name))


def _ends_done(flow: Flow, reach: Reach, branch: Branch) -> bool:
    for name in filter(reach.stages.__contains__, branch.order):
        if any(edge.target == DONE and edge.index in reach.edges for edge in flow.outgoing[name]):
            return True
        if not flow.edges(name):
            inner = [_ends_done(flow, reach, one) for one in flow.branches.get(name, ()) if one.start in reach.stages]
            if all(inner) or sum(inner) >= (flow.stages[name].at_least or len(inner)):
                return True
    return False


def _dead_ends(reached: list[str], taken: list[Edge]) -> list[str]:
    """Return the stages, and those of the loops, from which no success leads on to another stage."""
    successes: nx.DiGraph[str] = nx.DiGraph()
    successes.add_nodes_from(reached)
    successes.add_edges_from((e.source, e.target) for e in taken if e.outcome == "succeeded" and e.target in successes)
    ends = {name for part in nx.attracting_components(successes) for name in part}
    depths = nx.single_source_shortest_path_length(successes, reached[0]) if reached else {}
    # A stage that only a failure leads to has no depth, and comes last.
    return sorted(filter(ends.__contains__, reached), key=lambda name: -depths.get(name, -1))

"""Place the stages that no path leads to, for drawing. A flow knows the groups of only the others."""

from functools import cache
from itertools import count

import networkx as nx
from attrs import evolve

from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.spelling import Misspelling
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ENDS, Edge, Plan, Stage


def as_meant(flow: Flow) -> Flow:
    """Return a flow that reaches every stage, so that one mistyped name costs no group its frame."""
    if len(flow.branch_of) == len(flow.stages):
        return flow
    plan = _respelt(flow)
    # Whatever is still stranded joins the main flow, at the stages to which nothing else leads.
    graph: nx.DiGraph[str] = Flow(plan).graph.copy()
    graph.add_edges_from((stage.id, start) for stage in plan.stages for start in stage.starts if start in graph)
    parts = nx.condensation(graph)
    sources = (parts.nodes[part]["members"] for part, degree in parts.in_degree if degree == 0)
    roots = (min(members, key=flow.index.__getitem__) for members in sources if plan.start not in members)
    return Flow(evolve(plan, edges=(*plan.edges, *(Edge(plan.start, root) for root in roots))))


def _respelt(flow: Flow) -> Plan:
    """Return the plan with each unknown name replaced by the nearest, or else by the next stage that nothing names."""
    plan, searches = flow.plan, count()
    named = {plan.start, *(edge.target for edge in plan.edges), *(start for s in plan.stages for start in s.starts)}
    orphans = [name for name in flow.stages if name not in named]

    @cache
    def meant(name: str, after: str | None = None) -> str:
        if name in flow.stages or name in ENDS or next(searches) >= MOST_DETAILED:
            return name
        later = [orphan for orphan in orphans if after in flow.index and flow.index[orphan] > flow.index[after]]
        return next(iter(Misspelling(name, [*ENDS, *flow.stages]).slips() or later), name)

    def with_starts(stage: Stage) -> Stage:
        each = stage.for_each and evolve(stage.for_each, start=meant(stage.for_each.start, stage.id))
        return evolve(stage, for_each=each, parallel=tuple(dict.fromkeys(meant(s, stage.id) for s in stage.parallel)))

    start = next(name for name in (meant(plan.start), *flow.stages) if name in flow.stages)
    edges = tuple(evolve(e, source=meant(e.source), target=meant(e.target, e.source)) for e in plan.edges)
    return evolve(plan, start=start, stages=tuple(map(with_starts, plan.stages)), edges=edges)

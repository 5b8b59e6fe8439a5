"""A plan in words, accepted or not: its stages, edges and loops, and every way that a run can end."""

from collections.abc import Iterator

import networkx as nx

from plan_compiler.base.words import clipped, counted, listing, names, printable, quote
from plan_compiler.diagnostics.report import FORMAT_TITLES, Reach, Report
from plan_compiler.plan.bounds import max_steps
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ALWAYS, ENDS, Stage
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.render.picture import when


def explanation(report: Report) -> str:
    lines = [
        f"plan:   {printable(report.source)}, in {FORMAT_TITLES[report.format]}",
        f"config: {printable(report.config)}",
    ]
    flow, reach = report.flow, report.reach
    if flow is None:
        return "\n".join([*lines, "", "The plan could not be read, so there are no stages to show.", "", ""])
    lines += (f"goal:   {clipped(flow.plan.goal, 300)}", f"start:  {quote(flow.plan.start)}")
    gates = report.criteria.registry.gates
    sections = {
        "Inputs": [f"slot {quote(entry.name)}, kind {quote(entry.kind)}" for entry in flow.plan.inputs],
        "Stages": [line for stage in flow.plan.stages for line in _stage(stage, flow, reach)],
        "Gates": [f"{gate_in_words(gate)}, before {quote(gate.before or 'done')}" for gate in gates],
        "Loops": [_loop(loop, flow) for loop in flow.loops] or ["none"],
        "A run can end" if reach else "By the edges alone, a run can end": list(_ends(flow, reach)),
        **(_side_by_side(flow) if report.format != "native" else {}),
    }
    for title, entries in sections.items():
        lines += ["", f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
    reached = len(reach.stages if reach else flow.order)
    lines += ["", f"Reachable: {reached:,} of {counted(len(flow.plan.stages), 'stage')}."]
    steps = max_steps(flow, report.criteria.registry.kinds)
    return "\n".join([*lines, f"A run executes at most {counted(steps, 'stage')} (max_steps).", "", ""])


def kind_origin(stage: Stage) -> str:
    if stage.kind_is_stated:
        return "from `kind`"
    return "from the slot that it overwrites" if stage.overwrites else "fallback to `produces`"


def visit_limit(stage: Stage, flow: Flow) -> str:
    limit = flow.limits.get(stage.id)
    return f"at most {counted(limit, 'visit')}{'' if stage.max_visits else ' (the default)'}" if limit else ""


def _stage(stage: Stage, flow: Flow, reach: Reach | None) -> Iterator[str]:
    is_reached = stage.id in (reach.stages if reach else flow.position)
    slot = f"{'overwrites' if stage.overwrites else 'fills'} slot {quote(stage.produces)}"
    remark = "" if is_reached else " (unreachable)"
    yield f"{quote(stage.id)}{remark} {slot}, kind {quote(stage.kind)} ({kind_origin(stage)})"
    facts = [
        f"needs {names(stage.needs)}" if stage.needs else "",
        f"may use {names(stage.optional_needs)}" if stage.optional_needs else "",
        visit_limit(stage, flow),
    ]
    if any(facts):
        yield f"    {'; '.join(filter(None, facts))}"
    for edge in flow.outgoing[stage.id] if flow.stages[stage.id] is stage else ():
        is_unused = is_reached and reach and edge.index not in reach.edges
        yield f"    -> {quote(edge.target)} {when(edge, flow) or 'always'}{' (never taken)' if is_unused else ''}"


def _loop(loop: tuple[str, ...], flow: Flow) -> str:
    limited = [name for name in loop if name in flow.limits]
    return f"{names(loop)}, bounded by the visits of {names(limited)}"


def _ends(flow: Flow, reach: Reach | None) -> Iterator[str]:
    reached = [name for name in flow.order if not reach or name in reach.stages]
    for end in ENDS:
        for edge in (edge for name in reached for edge in flow.outgoing[name] if edge.target == end):
            if not reach or edge.index in reach.edges:
                clause = when(edge, flow)
                clause = "if no earlier edge is true" if clause == "otherwise" else clause
                yield f"{end}, from {quote(edge.source)} {clause}".rstrip()
    for name in reached:
        is_covered = any(edge.condition is ALWAYS for edge in flow.edges(name))
        if name in reach.unhandled if reach else not is_covered:
            yield f"failed, if {quote(name)} succeeds and none of its edges is true"
    for name in reached:
        escape = flow.first_edge.get((name, "exhausted"))
        if name in flow.limits and name in flow.loop_of and (not escape or flow.in_same_loop(name, escape.target)):
            again, visits = " a second time" if escape else "", counted(flow.limits[name], "visit")
            yield f"failed, if the run comes back to {quote(name)}{again} after its {visits}"
    if unguarded := [quote(name) for name in reached if not flow.edges(name, "failed")]:
        yield f"failed, if {listing(unguarded, 'or')} fails"


def _side_by_side(flow: Flow) -> dict[str, list[str]]:
    """For a plan that was lowered from a dependency graph, where each slot is named after its stage."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(flow.stages)
    graph.add_edges_from((need, stage.id) for stage in flow.plan.stages for need in stage.needs)
    waves = (sorted(wave, key=flow.index.__getitem__) for wave in nx.topological_generations(graph))
    path = nx.dag_longest_path(graph)
    return {
        "Waves that could run side by side": [f"{n}. {', '.join(map(quote, wave))}" for n, wave in enumerate(waves, 1)],
        "Critical path": [f"{' -> '.join(map(quote, path))} ({counted(len(path), 'stage')})"],
    }

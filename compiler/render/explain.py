"""Tell a plan in words, accepted or not: its stages, groups, gates and loops, and how a run can end."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

import networkx as nx

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.words import counted, listing, names, printable, quote
from plan_compiler.diagnostics.report import Reach, Task
from plan_compiler.plan.bounds import most_items
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ENDS, Stage
from plan_compiler.plan.parameters import bind
from plan_compiler.plan.rule_wording import rules_in_words
from plan_compiler.registry import Gate, Kind
from plan_compiler.render.phrases import (
    bounds,
    gate_rule,
    gate_subjects,
    kind_origin,
    long_values,
    role,
    success_rule,
    turns,
    visit_limit,
    waits,
    when,
)
from plan_compiler.render.plan_view import PlanView


def explanation(view: PlanView) -> str:
    """Return what `--explain` prints."""
    title, origin = view.origin
    heading = f"plan:   {printable(view.source)}, {view.form}\n{title}: {printable(origin)}\n"
    if view.flow is None:
        return f"{heading}\nThe plan has faults that leave no stages to show.\n\n"
    body = explain(view.flow, view.kinds, view.gates, view.reach, view.ceilings)
    return f"{heading}{body}{_sections(_side_by_side(view.tasks)) if view.tasks else ''}\n"


def explain(
    flow: Flow,
    kinds: Mapping[str, Kind],
    gates: Sequence[Gate],
    reach: Reach | None = None,
    ceilings: Mapping[str, float] = MappingProxyType({}),
) -> str:
    """Return a flow in words. Without `reach`, only the edges tell what can happen."""
    numbers = turns(flow)
    sections = {
        "Inputs": [f"slot {quote(entry.name)}, kind {quote(entry.kind)}" for entry in flow.plan.inputs],
        "Stages": [line for stage in flow.plan.stages for line in _stage(stage, flow, kinds, reach, numbers)],
        "Groups": [line for name in flow.branches for line in _group(flow.stages[name], flow, kinds)],
        "Rules of the kinds": list(_kind_rules(flow, kinds)),
        "Gates": [line for gate in gates for line in _gate(gate, flow, kinds)],
        "Loops": [_loop(loop, flow) for loop in flow.loops] or ["none"],
        "A run can end" if reach else "By the edges alone, a run can end": list(_ends(flow, reach)),
    }
    reached = f"Reachable: {len(reach.stages if reach else flow.order):,} of {counted(len(flow.plan.stages), 'stage')}."
    opening = f"goal:   {printable(flow.plan.goal)}\nstart:  {quote(flow.plan.start)}\n{_sections(sections)}"
    return "\n".join([opening, reached, *bounds(flow, kinds, ceilings), ""])


def _sections(sections: Mapping[str, list[str]]) -> str:
    return "".join("\n  ".join([f"\n{title}:", *entries]) + "\n" for title, entries in sections.items() if entries)


def _stage(
    stage: Stage, flow: Flow, kinds: Mapping[str, Kind], reach: Reach | None, numbers: Mapping[int, str]
) -> Iterator[str]:
    is_reached = stage.id in (reach.stages if reach else flow.position)
    name = f"{quote(stage.id)}{'' if is_reached else ' (unreachable)'}"
    if stage.is_step:
        slot = f"{'overwrites' if stage.overwrites else 'fills'} slot {quote(stage.produces)}"
        yield f"{name} {slot}, kind {quote(stage.kind)} ({kind_origin(stage)})"
    else:
        yield f"{name} is a router" if stage.router else f"{name} is a group: {', '.join(role(stage))}"
    branch = flow.branch_of.get(stage.id)
    facts = [
        f"in {quote(branch.group.id)}" if branch and branch.group else "",
        f"needs {names(stage.needs)}" if stage.needs else "",
        f"may use {names(stage.optional_needs)}" if stage.optional_needs else "",
        visit_limit(stage, flow),
    ]
    if any(facts):
        yield f"    {'; '.join(filter(None, facts))}"
    if (kind := kinds.get(stage.kind)) and kind.takes:
        bound = bind(flow, stage, kind.takes).slots.items()
        if given := [f"{names(slots)} as {quote(parameter)}" for parameter, slots in bound if slots]:
            yield f"    its worker gets {'; '.join(given)}"
    if kind and kind.instructions and stage.prompt:
        yield "    its worker gets the kind's instructions, and not its prompt"
    for edge in flow.outgoing[stage.id] if flow.stages[stage.id] is stage else ():
        remark = " (never taken)" if is_reached and reach and edge.index not in reach.edges else ""
        yield f"    {numbers.get(edge.index, '')}-> {quote(edge.target)} {when(edge, flow) or 'always'}{remark}"
        yield from (f"        in full: {value}" for value in long_values(edge))
    if branch and branch.group and not flow.edges(stage.id):
        yield "    its branch ends `done` when it succeeds"


def _group(group: Stage, flow: Flow, kinds: Mapping[str, Kind]) -> Iterator[str]:
    size = f", for at most {counted(most_items(flow, kinds, group.for_each), 'item')}" if group.for_each else ""
    yield f"{quote(group.id)}{size}"
    if group.at_least:
        yield f"    it succeeds if {success_rule(group)}"
    for branch in flow.branches[group.id]:
        yield f"    the branch from {quote(branch.start)} has {names(branch.order)}"
        yield from (f"        {clause}" for clause in waits(branch, flow))
        if slots := flow.slots.per_item.get(branch):
            yield f"        each item has its own {names(slots)}"


def _kind_rules(flow: Flow, kinds: Mapping[str, Kind]) -> Iterator[str]:
    for name in dict.fromkeys(stage.kind for stage in flow.plan.stages if stage.kind in kinds):
        clauses = [words for _, words in rules_in_words(kinds[name])]
        clauses += ["may be repeated on equal inputs"] if kinds[name].idempotent else []
        if clauses:
            yield quote(name)
            yield from (f"    {clause}" for clause in clauses)


def _gate(gate: Gate, flow: Flow, kinds: Mapping[str, Kind]) -> list[str]:
    name = f"{printable(gate.name)}: " if gate.name else ""
    return [name + gate_rule(gate), *(f"    {line}" for line in gate_subjects(gate, flow, kinds))]


def _loop(loop: tuple[str, ...], flow: Flow) -> str:
    limited = [name for name in loop if name in flow.limits]
    return f"{names(loop)}, bounded by the visits of {names(limited)}"


def _ends(flow: Flow, reach: Reach | None) -> Iterator[str]:
    """Yield each way in which a run can end. In a branch, an end is only the branch's, so its group speaks for it."""
    reached = [name for name in flow.main.order if not reach or name in reach.stages]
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
    unguarded = [flow.stages[name] for name in reached if not flow.edges(name, "failed")]
    yield from (f"failed, if {_group_failure(group)}" for group in unguarded if group.starts)
    if steps := [quote(stage.id) for stage in unguarded if stage.is_step]:
        yield f"failed, if {listing(steps, 'or')} fails"


def _group_failure(group: Stage) -> str:
    name, (part, parts) = quote(group.id), ("item", "items") if group.for_each else ("branch", "branches")
    if group.at_least is None:
        cause = f"{'an' if group.for_each else 'a'} {part} of {name} ends `failed`"
    elif group.at_least == 1:
        cause = f"no {part} of {name} ends `done`"
    else:
        cause = f"fewer than {group.at_least:,} {parts} of {name} end `done`"
    if not group.for_each:
        return cause
    too_many = f"has more than {counted(group.for_each.max_items, 'item')}"
    return f"{cause}, or its list {'is empty or ' if group.at_least else ''}{too_many}"


def _side_by_side(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(tasks)
    graph.add_edges_from((need, name) for name, task in tasks.items() for need in task.depends_on)
    places = {name: place for place, name in enumerate(tasks)}
    waves = (sorted(wave, key=places.__getitem__) for wave in nx.topological_generations(graph))
    path = nx.dag_longest_path(graph)
    return {
        "Waves that could run side by side": [f"{n}. {', '.join(map(quote, wave))}" for n, wave in enumerate(waves, 1)],
        "Critical path": [f"{' -> '.join(map(quote, path))} ({counted(len(path), 'stage')})"],
    }

"""Propose fixes for the mistakes that groups invite."""

from collections import Counter
from collections.abc import Iterable, Iterator

import networkx as nx

from plan_compiler.base.conditions import ALWAYS, FieldCompare, FieldEquals
from plan_compiler.base.json_values import at
from plan_compiler.base.words import names, quote
from plan_compiler.check.names.namespace import Scope, once_per_plan
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, add, remove, replace
from plan_compiler.plan.model import DONE, ENDS, Edge
from plan_compiler.plan.structure import start_edges


def end_the_branch(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose `done` for edges that leave their branch to go where the run goes anyway once the branch has ended."""
    if not isinstance(edge := fault.subject, Edge):
        return
    flow, target = scope.flow, edge.target
    branch = flow.branch_of[edge.source]
    assert branch.group is not None
    name, onward = branch.group.id, flow.edges(branch.group.id)
    leaving = _leaving(scope)[name, target]
    patch = [replace(("edges", other.index, "to"), DONE) for other in leaving]
    ending = f"lead the edges from {names(dict.fromkeys(other.source for other in leaving))} to `done`"
    home = flow.branch_of[target]
    if home.group is branch.group and target == home.start:
        if all(flow.branch_of[other.source] in flow.siblings[name].awaited[home] for other in leaving):
            yield Fix(f"{ending}, since {quote(target)} waits for the slots that it reads", patch)
    elif target == name and branch.is_item:
        yield Fix(f"{ending}, since {quote(name)} goes on to the next item by itself", patch)
    elif any(other.outcome != "succeeded" for other in leaving):
        return
    elif [(other.target, other.condition) for other in onward] == [(target, ALWAYS)]:
        # Unless it is the branch's only way to succeed, the edge may be meant to skip the rest of the group.
        if not any(e.target == DONE for other in leaving for e in flow.edges(other.source)):
            yield Fix(f"{ending}, since {quote(name)} itself leads on to {quote(target)}", patch)
    elif not onward and home.group is branch.group:
        joined = add(("edges", "-"), {"from": name, "to": target})
        yield Fix(f"{ending}, and go on to {quote(target)} from {quote(name)}", [*patch, joined])


def unwire_the_fork(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to remove a group's edges to its own branches, and to mend a wired join or way back too."""
    if not isinstance(name := fault.subject, str):
        return
    if fix := _unwired(scope, name):
        yield fix


@once_per_plan
def _unwired(scope: Scope, name: str) -> Fix | None:
    flow, group = scope.flow, scope.flow.stages[name]
    forks = [edge for edge in flow.outgoing[name] if edge.target in group.starts]
    onward = [edge for edge in flow.edges(name) if edge.target not in group.starts]
    if not forks or any(edge.condition is not ALWAYS for edge in forks):
        return None

    def reached_without(barred: Iterable[str]) -> Iterator[str]:
        graph = nx.restricted_view(flow.graph, barred, ())
        return (stage for start in group.starts if start in graph for stage in nx.dfs_preorder_nodes(graph, start))

    reached = Counter(reached_without([name]))
    outside = {name, *(edge.target for edge in onward), *(stage for stage, count in reached.items() if count > 1)}
    inside = set(reached_without(outside))
    leaving = [edge for edge in flow.plan.edges if edge.source in inside and edge.target in outside - set(ENDS)]
    joins = {edge.target for edge in leaving} - ({name} if group.for_each else set())
    if len(joins) > 1 or name in joins or any(edge.outcome != "succeeded" for edge in leaving):
        return None
    # A branch that also has an edge to `done` may mean to skip the join by it.
    if joins and any(edge.target == DONE for stage in inside for edge in flow.outgoing[stage]):
        return None
    if joins and onward and [(edge.target, edge.condition) for edge in onward] != [(*joins, ALWAYS)]:
        return None
    description = f"remove the edges from {quote(name)} to its own branches, which it starts by itself"
    patch = [replace(("edges", edge.index, "to"), DONE) for edge in leaving]
    if leaving:
        description += f", and lead those from {names(dict.fromkeys(edge.source for edge in leaving))} to `done`"
    if joins and not onward:
        description += f"; go on to {names(joins)} from {quote(name)}"
        patch.append(replace(("edges", forks.pop(0).index, "to"), *joins))
    return Fix(description, [*patch, *(remove(("edges", edge.index)) for edge in reversed(forks))])


def start_at_the_group(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to start at a group that is listed after its stages, where the run now starts at one of those."""
    group = scope.flow.stages[fault.stage or ""]
    is_stated = scope.data.get("start") is not None or any(start_edges(scope.data))
    if scope.plan.start in group.starts and not scope.flow.sources[group.id] and not is_stated:
        yield Fix(f"start at {quote(group.id)}, which starts its branches", [add(("start",), group.id)])


def take_items_in_order(fault: Fault, scope: Scope) -> Iterator[Fix]:
    flow = scope.flow
    groups = [b.group.id for b in flow.branch_of[fault.stage or ""].items if b.runs_items_at_once and b.group]
    if groups:
        patch = [add(("stages", flow.index[name], "for_each", "in_order"), True) for name in groups]
        yield Fix(f"set `in_order` on {names(groups)}, so that each item waits for the one before", patch)


def name_the_list(fault: Fault, scope: Scope) -> Iterator[Fix]:
    assert isinstance(fault.subject, tuple)
    shape = scope.flow.slots.shape(fault.subject[0], scope.registry.kinds)
    for field in (field for field in shape.fields() if shape.items_of(field)) if shape else ():
        yield Fix(f"go through {quote(field)}, the only list there", [replace(fault.place, field)])


def name_the_slot(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose a slot for a test on a group's edge that names none: each slot of its branches that has the field."""
    test, flow = fault.subject, scope.flow
    if isinstance(test, FieldEquals | FieldCompare) and fault.stage in flow.branches:
        for slot in flow.siblings[fault.stage].writers:
            if (shape := flow.slots.shape(slot, scope.registry.kinds)) and shape.declaring(test.field):
                yield Fix(
                    f"test {quote(slot)}, the only slot there with that field", [add((*fault.place, "artifact"), slot)]
                )


def add_the_branch(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to make a branch of a stage that nothing leads to, if a branch of a parallel group reads its slot."""
    flow = scope.flow
    stage = flow.stages[fault.stage or ""]
    if stage.id not in flow.position and not flow.sources[stage.id]:
        for name in _groups_reading(scope).get(stage.produces, ()):
            if flow.stages[name].at_least:
                # One more branch would count towards the number, and so make it easier to reach.
                continue
            keys = ("stages", flow.index[name], "parallel")
            patch = [replace(keys, [*at(scope.data, keys), stage.id])]
            yield Fix(f"add {quote(stage.id)} to the branches of {quote(name)}, one of which reads its slot", patch)


@once_per_plan
def _leaving(scope: Scope) -> dict[tuple[str, str], list[Edge]]:
    """Return the edges that leave a branch, by its group and their target.

    Every edge to a shared stage counts as one.
    """
    flow, found = scope.flow, dict[tuple[str, str], list[Edge]]()
    inner = [(e, b) for e in flow.plan.edges if (b := flow.branch_of.get(e.source)) and e.target in flow.branch_of]
    crossed = {edge.target for edge, branch in inner if flow.branch_of[edge.target] is not branch}
    for edge, branch in inner:
        if branch.group and edge.target in crossed:
            found.setdefault((branch.group.id, edge.target), []).append(edge)
    return found


@once_per_plan
def _groups_reading(scope: Scope) -> dict[str, dict[str, None]]:
    flow, found = scope.flow, dict[str, dict[str, None]]()
    for name, branch in flow.branch_of.items():
        for slot in flow.reads[name] if branch.group and branch.group.parallel else ():
            found.setdefault(slot, {})[branch.group.id if branch.group else ""] = None
    return found

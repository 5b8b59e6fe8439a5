"""Propose fixes for wrong edges, needs and limits, and for work or feedback that a plan loses."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

import networkx as nx

from plan_compiler.base.conditions import ALWAYS, Not, StageFailed, Validated, field_tests_in
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import names, quote
from plan_compiler.check.names.namespace import Scope, once_per_plan
from plan_compiler.check.names.stages import handles_failure
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, add, move, remove, replace
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Edge, Stage
from plan_compiler.plan.subjects import Subjects


def chain_stages(fault: Fault, scope: Scope) -> Iterator[Fix]:
    if fix := _chain(scope):
        yield fix


@once_per_plan
def _chain(scope: Scope) -> Fix | None:
    """Return one fix that links every unreachable stage to the stage listed before it."""
    flow, stages = scope.flow, _outside_groups(scope)
    finishing = _stranded_with_an_end(flow)
    patch, linked = [], []
    for before, stage in pairwise(stages):
        if (
            stage.id in flow.position
            or flow.sources[stage.id]
            or stage.id not in finishing
            or handles_failure(scope, stage)
        ):
            continue
        # Listed after a group's stages, it may as well be one more of them.
        if flow.index[stage.id] - flow.index[before.id] > 1 and flow.edges(before.id):
            continue
        onward = [edge for edge in flow.edges(before.id) if edge.target != FAILED]
        # After a branch, the stranded stage may as well belong to the other outcome.
        if len(onward) == 1 and onward[0].target == DONE and not field_tests_in(onward[0].condition):
            patch.append(replace(("edges", onward[0].index, "to"), stage.id))
        elif not flow.edges(before.id):
            patch.append(_new_edge(before.id, stage.id))
        else:
            continue
        linked.append(stage.id)
    description = f"chain the stages in listed order: go on to {names(linked)} instead of stopping"
    return Fix(description, patch) if patch else None


def add_missing_edge(fault: Fault, scope: Scope) -> Iterator[Fix]:
    flow, name = scope.flow, fault.stage or ""
    outside = _outside_groups(scope)
    following = outside[bisect_right(outside, flow.index[name], key=lambda stage: flow.index[stage.id]) :][:1]
    if flow.edges(name):
        # With no way to `done` yet, the edge that is missing may be that one.
        if not _can_finish(scope):
            return
        target = FAILED
    elif following and following[0].id not in flow.position and not handles_failure(scope, following[0]):
        target = following[0].id
    elif not following and _is_the_only_finish(scope, name):
        target = DONE
    else:
        return
    yield Fix(f"add a last edge from {quote(name)} to {quote(target)}", [_new_edge(name, target)])


def revive_edge(fault: Fault, scope: Scope) -> Iterable[Fix]:
    return [*_drop_repeated_end(fault, scope), *_catch_failure(fault, scope)] or _move_shadowed_edge(fault, scope)


def _drop_repeated_end(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to keep one of a stage's edges to `done`.

    Several remain once its edges to siblings have been led there.
    """
    edge, flow = _edge_of(fault), scope.flow
    ends = [other for other in flow.edges(edge.source) if other.target == DONE and other.condition is ALWAYS]
    if flow.branch_of[edge.source].group and len(ends) > 1 and edge in ends:
        patch = [remove(("edges", other.index)) for other in reversed(ends[1:])]
        yield Fix(f"keep only the first edge from {quote(edge.source)} to `done`", patch)


def _catch_failure(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose `stage_failed` for the edge opposite an `artifact_validated`, which is always true after a success."""
    edge = _edge_of(fault)
    filled = Validated(scope.flow.stages[edge.source].produces)
    follows_it = any(other.condition == filled for other in _tried_before(scope.flow, edge))
    if edge.target != DONE and (edge.condition == Not(filled) or (edge.condition is ALWAYS and follows_it)):
        description = f"take the edge to {quote(edge.target)} when {quote(edge.source)} fails"
        yield Fix(description, [add(("edges", edge.index, "condition"), {"type": StageFailed.type})])


def _move_shadowed_edge(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to move an edge ahead of those that shadow it. The shortest move comes first."""
    edge = _edge_of(fault)
    if edge.condition is ALWAYS or edge.outcome != "succeeded":
        return
    earlier = _tried_before(scope.flow, edge)
    reach = next((place + 1 for place, other in enumerate(earlier) if other.condition is ALWAYS), len(earlier))
    for other in reversed(earlier[:reach]):
        description = f"move the edge to {quote(edge.target)} ahead of the edge to {quote(other.target)}"
        yield Fix(description, [move(("edges", edge.index), ("edges", other.index))])


def make_need_optional(fault: Fault, scope: Scope) -> Iterator[Fix]:
    flow, name, slot = scope.flow, fault.stage or "", str(fault.subject)
    guards = (gate for gate in scope.registry.gates if gate.given and gate.before == flow.stages[name].kind)
    # A guarded stage must keep its subject among its needs.
    if flow.stages[name].for_each or any(slot in Subjects(flow, gate, scope.registry.kinds).slots for gate in guards):
        return
    if _is_a_list_with_gaps(scope, name, slot):
        reason = "which gives null for an item that left it empty"
    elif group := _group_that_can_spare(scope, name, slot):
        reason = f"since {quote(group)} can succeed though the branch that fills it failed"
    elif _comes_in_a_later_pass(scope, name, slot):
        reason = "since only a later pass has it"
    else:
        return
    stage, keys = flow.stages[name], ("stages", flow.index[name])
    patch = [remove((*keys, "needs", place)) for place, need in enumerate(stage.needs) if need == slot][::-1]
    if slot not in stage.optional_needs:
        patch.append(add((*keys, "optional_needs"), [*stage.optional_needs, slot]))
    yield Fix(f"move {quote(slot)} to `optional_needs` of {quote(name)}, {reason}", patch)


def _is_a_list_with_gaps(scope: Scope, name: str, slot: str) -> bool:
    """Say whether the slot is per item in a group that lies on every way to the stage, so that only items lack it."""
    home, branch = scope.flow.slots.homes.get(slot), scope.flow.branch_of[name]
    group = _seen_from(scope.flow, branch, home.start) if home else None
    if home is None or group is None or branch.is_within(home):
        return False
    behind = _dominated(scope, branch)
    return behind[name].start in behind[group]


def _group_that_can_spare(scope: Scope, name: str, slot: str) -> str | None:
    """Return the group with `at_least` that holds the slot's only writer, if every way to the stage passes it."""
    flow, writers = scope.flow, scope.flow.slots.writers.get(slot, [])
    if len(writers) != 1 or writers[0] not in flow.branch_of:
        return None
    # Both are seen from the innermost flow that holds the two.
    branch = next(outer for outer in flow.branch_of[name].lineage if flow.branch_of[writers[0]].is_within(outer))
    name, holder = (_seen_from(flow, branch, stage) or stage for stage in (name, writers[0]))
    behind = _dominated(scope, branch)
    if holder == name or behind[name].start not in behind[holder]:
        return None
    groups = (b.group for b in flow.branch_of[writers[0]].lineage if b.group and not branch.is_within(b))
    return next((group.id for group in groups if group.at_least and group.at_least < len(group.parallel)), None)


def _comes_in_a_later_pass(scope: Scope, name: str, slot: str) -> bool:
    flow, branch = scope.flow, scope.flow.branch_of[name]
    writers = [_seen_from(flow, branch, writer) for writer in flow.slots.writers[slot] if writer in flow.branch_of]
    if any(entry.name == slot for entry in scope.plan.inputs) or None in writers:
        return False
    # A first stage that can finish the run at once is as likely to be listed in the wrong place.
    if name == branch.start and flow.slots.writers[slot] != [name] and _leads_to_done(flow.edges(name)):
        return False
    behind, own = _dominated(scope, branch), list(filter(None, writers))
    return any(flow.in_same_loop(name, w) for w in own) and all(behind[w].start in behind[name] for w in own)


def _seen_from(flow: Flow, branch: Branch, name: str) -> str | None:
    """Return the stage itself if it is the branch's own, or else the branch's group that holds it, if any."""
    for around in flow.branch_of[name].lineage:
        if around is branch:
            return name
        name = around.group.id if around.group else name
    return None


def state_limit(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to write the default limit on each stage that an edge of the loop leads back to."""
    flow = scope.flow
    group = _unbounded_groups(scope)[fault.stage or ""]
    returns = [
        b
        for b in sorted(group, key=flow.position.__getitem__)
        if any(a in group and flow.position[a] >= flow.position[b] for a in flow.sources[b])
    ]
    limit = flow.limits[returns[0]]
    patch = [add(("stages", flow.index[name], "max_visits"), limit) for name in returns]
    yield Fix(f"set `max_visits` to {limit} on {names(returns)}", patch)


@once_per_plan
def _unbounded_groups(scope: Scope) -> dict[str, set[str]]:
    return {group[0]: set(group) for group in scope.flow.unbounded}


@once_per_plan
def _can_finish(scope: Scope) -> bool:
    return _leads_to_done(edge for stage in _outside_groups(scope) for edge in scope.flow.outgoing[stage.id])


@once_per_plan
def _outside_groups(scope: Scope) -> list[Stage]:
    """Return the main flow's stages, and the unreachable ones that start no branch, in listed order."""
    flow, starts = scope.flow, {start for stage in scope.plan.stages for start in stage.starts}
    return [s for s in scope.plan.stages if flow.branch_of.get(s.id, flow.main) is flow.main and s.id not in starts]


@once_per_plan
def _dominated(scope: Scope, branch: Branch) -> dict[str, range]:
    """Number the branch's dominator tree.

    A stage's range holds the ranges of the stages that no path reaches without it.
    """
    start = branch.start
    parents = nx.immediate_dominators(scope.flow.graph, start)
    # A stage comes after its dominators in this order.
    others = [name for name in branch.order if name != start]
    sizes = dict.fromkeys(branch.order, 1)
    for name in reversed(others):
        sizes[parents[name]] += sizes[name]
    ranges, free = {start: range(sizes[start])}, {start: 1}
    for name in others:
        first = free[parents[name]]
        ranges[name], free[name] = range(first, first + sizes[name]), first + 1
        free[parents[name]] += sizes[name]
    return ranges


def _new_edge(source: str, target: str) -> dict[str, Json]:
    return add(("edges", "-"), {"from": source, "to": target})


def _edge_of(fault: Fault) -> Edge:
    assert isinstance(fault.subject, Edge)
    return fault.subject


def _tried_before(flow: Flow, edge: Edge) -> list[Edge]:
    return [other for other in flow.edges(edge.source) if other.index < edge.index]


def _leads_to_done(edges: Iterable[Edge]) -> bool:
    return any(edge.target == DONE for edge in edges)


def _stranded_with_an_end(flow: Flow) -> set[str]:
    """Return the unreachable stages that could finish the run. One that only gives up or leads back is no next step."""
    stranded = flow.stages.keys() - flow.position.keys()
    last = [name for name in stranded if not flow.edges(name) or _leads_to_done(flow.edges(name))]
    # Whatever leads to a stranded stage is stranded too.
    return set(chain.from_iterable(nx.bfs_layers(flow.graph.reverse(copy=False), last)))


def _is_the_only_finish(scope: Scope, name: str) -> bool:
    """Say whether only this stage can finish the run, and every edge to it is a first choice after a success."""
    flow = scope.flow
    if _can_finish(scope) or sum(not flow.edges(other) for other in flow.main.order) > 1:
        return False
    arriving = (edge for edge in flow.plan.edges if edge.target == name)
    return all(edge.outcome == "succeeded" and not _tried_before(flow, edge) for edge in arriving)


def overwrite_the_original(fault: Fault, scope: Scope) -> Iterator[Fix]:
    name = fault.stage or ""
    keys = ("stages", scope.flow.index[name])
    assert isinstance(fault.subject, tuple)
    for old in fault.subject:
        patch = [replace((*keys, "produces"), old), add((*keys, "overwrites"), True)]
        yield Fix(f"have {quote(name)} overwrite {quote(old)}", patch)


def pass_on_the_feedback(fault: Fault, scope: Scope) -> Iterator[Fix]:
    name, slot = fault.stage or "", str(fault.subject)
    yield Fix(f"add {quote(slot)} to `optional_needs` of {quote(name)}", _giving(scope.flow, name, slot))


def lead_back_to_the_work(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to lead the edge back to the latest writer of what the check judges, and to give it the answer."""
    flow, edge, check = scope.flow, fault.subject, scope.flow.stages[fault.stage or ""]
    assert isinstance(edge, Edge)
    writers = {name for slot in check.needs for name in flow.slots.writers.get(slot, ())}
    before = [
        name
        for name in writers
        if flow.branch_of.get(name) is flow.branch_of[edge.target] and flow.position[name] < flow.position[edge.target]
    ]
    if before:
        name = max(before, key=flow.position.__getitem__)
        patch = [replace(("edges", edge.index, "to"), name), *_giving(flow, name, check.produces)]
        yield Fix(f"lead the edge back to {quote(name)}, with {quote(check.produces)} to learn from", patch)


def end_failed(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to end `failed` after the last stage that only the handler leads to, so that the clean-up runs."""
    flow, name = scope.flow, fault.stage or ""
    while len(onward := flow.edges(name)) == 1 and flow.sources.get(onward[0].target, {}).keys() == {name}:
        if onward[0].target in (fault.stage, flow.plan.start):
            return
        name = onward[0].target
    edges = [edge for edge in flow.outgoing[name] if edge.target == DONE] or (onward if len(onward) == 1 else [])
    if edges:
        yield Fix(f"lead {quote(name)} to `failed`", [replace(("edges", edge.index, "to"), FAILED) for edge in edges])


def _giving(flow: Flow, name: str, slot: str) -> list[dict[str, Json]]:
    stage = flow.stages[name]
    if slot in stage.listed:
        return []
    return [add(("stages", flow.index[name], "optional_needs"), [*stage.optional_needs, slot])]

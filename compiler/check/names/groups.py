"""Check that each stage lies in one branch, and that each slot is used only where it has one value."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import Validated, tests_in
from plan_compiler.base.json_values import LENGTH, Keys
from plan_compiler.base.limits import MAX_GROUP_DEPTH, MAX_IDLE_MOVES, MAX_IDLE_VISITS
from plan_compiler.base.words import quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage


def groups_past_limits(scope: Scope) -> Iterator[Fault]:
    flow = scope.flow
    for group in flow.too_deep:
        message = f"group {quote(group.id)} lies inside {MAX_GROUP_DEPTH} others, so its branches were not checked"
        keys: Keys = ("stages", flow.index[group.id], "id")
        yield Fault(Code.LIMIT_EXCEEDED, keys, message, "list independent branches in one group", group.id)
    busiest = [max(loop, key=lambda name: flow.limits.get(name, 0)) for loop in flow.idle_loops]
    too_often = {name: MAX_IDLE_VISITS for name in busiest if flow.limits[name] > MAX_IDLE_VISITS}
    if busiest and not too_often and sum((visits := _idle_visits(flow)).values()) > MAX_IDLE_MOVES:
        too_often[max(busiest, key=visits.__getitem__)] = MAX_IDLE_MOVES
    for name, limit in too_often.items():
        others = "" if limit == MAX_IDLE_VISITS else " and the other loops of routers and groups"
        message = f"a run could go round through {quote(name)}{others} over {limit:,} times without a step"
        advice = f"give {quote(name)} a lower `max_visits`" + (", or put a step in the loop" if others else "")
        yield Fault(Code.LIMIT_EXCEEDED, ("stages", flow.index[name], "id"), message, advice, name)


def _idle_visits(flow: Flow) -> dict[str, int]:
    """Return a bound on the visits, with no step between them, of each router or group that a cycle of such repeats."""
    rounds: dict[str, int] = {}
    for loop in flow.idle_loops:
        most = sum(flow.limits.get(name, 0) for name in loop)
        rounds |= {name: flow.limits.get(name, most) for name in loop}
    visits: dict[str, int] = {}
    for name in (name for name in flow.order if not flow.stages[name].is_step):
        branch = flow.branch_of[name]
        # A branch that opens with a step makes the cycles around it pause each time.
        around = visits.get(branch.group.id, 1) if branch.group and not flow.stages[branch.start].is_step else 1
        if around > 1 or name in rounds:
            visits[name] = around * rounds.get(name, 1)
    return visits


def shared_stages(scope: Scope) -> Iterator[Fault]:
    flow = scope.flow
    if not scope.has_shared_stages or not scope.stage_ids_are_sound:
        return
    for name, branches in flow.branches.items():
        group, own = flow.stages[name], {branch.start for branch in branches}
        for place, start in enumerate(group.starts):
            if start not in own:
                keys: Keys = ("for_each", "start") if group.for_each else ("parallel", place)
                advice = f"lead edges to the group, {quote(name)}, and never to a stage inside it"
                if start in flow.targets[name] and start != name:
                    advice = f"remove the edge from {quote(name)} to {quote(start)}: a group starts its branches itself"
                yield Fault(
                    Code.SHARED_STAGE,
                    ("stages", flow.index[name], *keys),
                    f"stage {quote(start)} starts a branch of {quote(name)}, but also lies in "
                    f"{_named(flow.branch_of[start])}, so it would run for both",
                    f"{advice}; its own edges say what follows once its branches have ended",
                    start,
                    "lies in two flows",
                    subject=name,
                )
    for edge in flow.plan.edges:
        source, target = flow.branch_of.get(edge.source), flow.branch_of.get(edge.target)
        if source and target and source is not target:
            yield Fault(
                Code.SHARED_STAGE,
                ("edges", edge.index, "to"),
                f"this edge puts stage {quote(edge.target)} in {_named(source)}, but it also lies in "
                f"{_named(target)}, so it would run for both",
                _how_to_join(flow, edge, source, target),
                edge.target,
                "lies in two flows",
                subject=edge,
            )


def _how_to_join(flow: Flow, edge: Edge, source: Branch, target: Branch) -> str:
    assert source.group is not None, "the main flow claims all that its edges lead to"
    group, name = quote(source.group.id), quote(edge.target)
    if target.group is source.group and edge.target == target.start:
        slot = flow.stages[edge.source].produces
        return f"lead it to `done`: a branch waits for a sibling by listing its slot, {quote(slot)}, in `needs`"
    if edge.target == source.group.id and source.is_item:
        return f"lead this edge to `done`, which ends the item: {group} goes through the list by itself"
    if flow.in_same_loop(source.group.id, edge.target):
        return f"a branch cannot jump out: lead this edge to `done`, and test on an edge from {group} to {name}"
    return (
        f"a join is never wired: lead this edge to `done`, which ends the branch, and give {group} the edge to {name}"
    )


def _named(branch: Branch) -> str:
    return f"the branch {quote(branch.start)} of {quote(branch.group.id)}" if branch.group else "the main flow"


def per_item_slots(scope: Scope) -> Iterator[Fault]:
    if not scope.groups_are_sound:
        return
    flow, homes = scope.flow, scope.flow.slots.homes

    for name in flow.order if homes else ():
        stage, place = flow.stages[name], ("stages", flow.index[name])
        slot, owner = stage.produces, flow.slots.declarers.get(stage.produces)
        if stage.overwrites and isinstance(owner, Stage) and owner.for_each:
            message = f"stage {quote(name)} overwrites {quote(slot)}, which holds the item of {quote(owner.id)}"
            yield _per_item(scope.slot_keys(flow.index[name]), message, "give the stage a slot of its own", name, slot)
        elif stage.overwrites and scope.is_list_of_items(slot, name):
            message = f"stage {quote(name)} overwrites {_as_a_list(slot, homes[slot])}"
            yield _per_item(scope.slot_keys(flow.index[name]), message, "give the stage a slot of its own", name, slot)
        if stage.for_each and scope.is_list_of_items(slot := stage.for_each.artifact, name):
            message = f"group {quote(name)} goes through a field of {_as_a_list(slot, homes[slot])}"
            advice = (
                f"move {quote(name)} into that group's branch, or have a stage that needs {quote(slot)} "
                "write one list, and go through that"
            )
            yield _per_item((*place, "for_each", "artifact"), message, advice, name, slot)
        for edge in flow.outgoing[name]:
            for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
                if not isinstance(test, Validated) and scope.is_list_of_items(slot := test.artifact, name):
                    message = f"an edge from {quote(name)} tests {quote(test.field)} of {_as_a_list(slot, homes[slot])}"
                    advice = (
                        "test it inside the branch, and lead a bad item to `failed`, which fails the group; or have "
                        f"a stage that needs {quote(slot)} sum the items up, and test its slot"
                    )
                    if test.field == LENGTH:
                        advice = (
                            'to go on only if enough items ended `done`, drop this test and set "at_least": N on '
                            f"{quote(_group_of(homes[slot]))}; lead an item that should not count to `failed`"
                        )
                    yield _per_item((*keys, "artifact"), message, advice, name, slot)


def _as_a_list(slot: str, home: Branch) -> str:
    return f"{quote(slot)}, of which each item of {quote(_group_of(home))} has its own, so that out here it is a list"


def _group_of(branch: Branch) -> str:
    return branch.group.id if branch.group else ""


def _per_item(keys: Keys, message: str, advice: str, stage: str, slot: str) -> Fault:
    return Fault(Code.PER_ITEM_SLOT, keys, message, advice, stage, "one for each item", subject=slot)

"""What may run at once: no result may depend on the order of steps, and no branch may wait for ever."""

from collections.abc import Iterator
from itertools import pairwise

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Keys
from plan_compiler.base.words import MOST_LISTED, listing, quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.model import Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.registry import Gate


def racing_writes(scope: Scope) -> Iterator[Fault]:
    if not scope.groups_are_sound:
        return
    flow, homes = scope.flow, scope.flow.slots.homes
    for name, siblings in flow.siblings.items():
        for slot, writers in siblings.writers.items():
            first, *others = writers.values()
            for stage in others:
                message = (
                    f"stages {quote(first.id)} and {quote(stage.id)} write {quote(slot)} from two branches of "
                    f"{quote(name)}, so one artifact would be lost"
                )
                advice = "give each branch a slot of its own, and merge them in a stage after the group"
                yield _race(scope.slot_keys(flow.index[stage.id]), message, advice, stage, first, slot)
    for name, branch in flow.branch_of.items():
        stage = flow.stages[name]
        home = homes.get(stage.produces)
        shared = [b for b in branch.items if b.runs_items_at_once and not (home and home.is_within(b))]
        if stage.overwrites and shared and stage.produces in flow.slots.declarers:
            message = (
                f"stage {quote(name)} overwrites {quote(stage.produces)} for all the items of {_group(shared[0])} "
                "at once, so all but one artifact would be lost"
            )
            advice = f"give the stage a slot of its own, or {_in_turn(shared[0], stage, stage)}"
            yield _race(scope.slot_keys(flow.index[name]), message, advice, stage, stage, stage.produces)


def kinds_run_at_once(scope: Scope) -> Iterator[Fault]:
    if not scope.groups_are_sound:
        return
    flow, kinds = scope.flow, scope.registry.kinds
    company = flow.concurrent_with(lambda stage: stage.is_step)
    for stage in map(flow.stages.__getitem__, flow.order):
        if stage.kind in kinds and not kinds[stage.kind].concurrent and (found := next(company(stage.id), None)):
            other, branch = found
            message = (
                f"stage {quote(stage.id)} can run {_beside(stage, other, branch)}, but the config does not mark its "
                f"kind, {quote(stage.kind)}, as safe for that: they may act on the same thing"
            )
            advice = (
                f"{_in_turn(branch, stage, other)}; only the config can allow it, with `concurrent = true` on the kind"
            )
            yield _race(("stages", flow.index[stage.id], "id"), message, advice, stage, other, stage.kind)


def racing_gates(scope: Scope) -> Iterator[Fault]:
    for gate in scope.registry.gates if scope.groups_are_sound else ():
        if gate.before:
            yield from _gate_races(scope, gate)


def _gate_races(scope: Scope, gate: Gate) -> Iterator[Fault]:
    flow, subjects = scope.flow, Subjects(scope.flow, gate, scope.registry.kinds)
    company = flow.concurrent_with(lambda stage: stage.kind in (gate.kind, gate.after))
    for stage in (stage for name in flow.order if (stage := flow.stages[name]).kind == gate.before):
        rivals = subjects.beside(stage, gate.kind) if gate.given else company(stage.id)
        if found := next((pair for pair in rivals if not (gate.per_item and pair[1].is_item)), None):
            other, branch = found
            message = (
                f"a gate guards stage {quote(stage.id)}, but it can run {_beside(None, other, branch)}, "
                "so whether the gate holds would depend on which is quicker"
            )
            advice = f"move {quote(stage.id)} after the group, or {_in_turn(branch, stage, other)}"
            if branch.is_item and not gate.given:
                advice += "; `per_item = true` on the gate says that each acts on its own item only"
            yield _race(("stages", flow.index[stage.id], "id"), message, advice, stage, other, gate)


def deadlocks(scope: Scope) -> Iterator[Fault]:
    flow = scope.flow
    for name, siblings in flow.siblings.items() if scope.groups_are_sound else ():
        if siblings.deadlock and all(len(writers) == 1 for writers in siblings.writers.values()):
            waits = [(siblings.awaited[one][other], other) for one, other in pairwise(siblings.deadlock)]
            told = [f"{quote(stage.id)} reads {quote(slot)} from {quote(b.start)}" for (stage, slot), b in waits]
            yield Fault(
                Code.DEADLOCK,
                ("stages", flow.index[name], "parallel"),
                f"branches of {quote(name)} wait for each other, so none would start: {listing(told[:MOST_LISTED])}",
                "a branch waits for each sibling whose slot it needs, may use or tests: drop one of these reads, or "
                "put the stages in one branch, where an edge can lead back",
                name,
                "wait for each other",
                related=tuple(dict.fromkeys(part for (stage, _), b in waits for part in (stage.id, b.start))),
            )


def _beside(stage: Stage | None, other: Stage, branch: Branch) -> str:
    if not branch.is_item:
        return f"at the same time as {quote(other.id)}, in another branch of {_group(branch)}"
    if stage:
        return f"for several items of {_group(branch)} at once"
    return f"while {quote(other.id)} runs for another item of {_group(branch)}"


def _in_turn(branch: Branch, stage: Stage, other: Stage) -> str:
    if branch.is_item:
        return f'set "in_order": true on {_group(branch)}'
    return f"have {quote(stage.id)} wait by listing {quote(other.produces)} in its `needs`, or chain the two"


def _group(branch: Branch) -> str:
    return quote(branch.group.id if branch.group else "")


def _race(keys: Keys, message: str, advice: str, stage: Stage, other: Stage, subject: str | Gate) -> Fault:
    label = "runs at the same time"
    return Fault(Code.RACE, keys, message, advice, stage.id, label, subject=subject, related=(other.id,))

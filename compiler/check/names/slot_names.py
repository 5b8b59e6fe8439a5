"""Check that each slot is declared once, has a registered kind, and exists wherever it is named."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import ALWAYS, tests_in
from plan_compiler.base.json_values import Keys, at
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Input, Stage


def describe(declarer: Input | Stage) -> str:
    if isinstance(declarer, Input):
        return f"input {quote(declarer.name)}"
    return f"{'group' if declarer.starts else 'stage'} {quote(declarer.id)}"


def duplicate_slots(scope: Scope) -> Iterator[Fault]:
    for index, later in scope.flow.slots.redeclared:
        if isinstance(later, Stage) and later.for_each:
            slot, keys, stage = later.written_slot, scope.slot_keys(index), later.id
            advice = "`as` declares a slot: give the item a name of its own, and use that in the branch"
        elif isinstance(later, Stage):
            slot, keys, stage = later.produces, scope.slot_keys(index), later.id
            advice = (
                "`produces` names a slot and `kind` its type: give this stage a slot of its own or, "
                'if it should replace the earlier artifact, set "overwrites": true'
            )
        else:
            slot, keys, stage, advice = later.name, ("inputs", index, "name"), None, "list each input once"
        message = (
            f"{describe(later)} declares the slot {quote(slot)}, as {describe(scope.flow.slots.declarers[slot])} does, "
            "so one artifact would silently replace the other"
        )
        yield Fault(Code.DUPLICATE_SLOT, keys, message, advice, stage, "declared twice")


def bad_overwrites(scope: Scope) -> Iterator[Fault]:
    kinds, declarers = scope.registry.kinds, scope.flow.slots.declarers
    for index, stage in enumerate(scope.plan.stages):
        if not stage.overwrites:
            continue
        declarer = declarers.get(stage.produces)
        if declarer is None:
            yield Fault(
                Code.UNKNOWN_SLOT,
                scope.slot_keys(index),
                f"stage {quote(stage.id)} overwrites {quote(stage.produces)}, which no other stage or input "
                "declares, so there is nothing to replace",
                f"drop `overwrites` from the stage that first writes the slot, or name {one_of(declarers)}",
                stage.id,
                "no such slot",
                subject=stage.produces,
                misspelling=Misspelling(stage.produces, declarers),
            )
        elif stage.kind != declarer.kind and stage.kind in kinds and declarer.kind in kinds:
            yield Fault(
                Code.DUPLICATE_SLOT,
                scope.kind_keys(index),
                f"stage {quote(stage.id)} overwrites {quote(stage.produces)} with kind {quote(stage.kind)}, but "
                f"{describe(declarer)} gives it kind {quote(declarer.kind)}, so its readers would get either",
                f"set `kind` to {quote(declarer.kind)}, or give this stage a slot of its own",
                stage.id,
                "another kind",
            )


def unknown_kinds(scope: Scope) -> Iterator[Fault]:
    kinds, stage_kinds = scope.registry.kinds, scope.registry.stage_kinds

    def fault(keys: Keys, kind: str, message: str, advice: str, stage: str | None) -> Fault:
        choices = kinds if stage is None else stage_kinds
        spelling, advice = Misspelling(kind, choices), f"{advice} {one_of(choices)}"
        return Fault(Code.UNKNOWN_KIND, keys, message, advice, stage, "not a kind", subject=kind, misspelling=spelling)

    for index, entry in enumerate(scope.plan.inputs):
        if entry.kind not in kinds:
            message = f"{describe(entry)} has the unregistered kind {quote(entry.kind)}, so it cannot be validated"
            yield fault(("inputs", index, "kind"), entry.kind, message, "set `kind` to", None)
    for index, stage in enumerate(scope.plan.stages):
        if stage.kind in stage_kinds or not stage.is_step:
            continue
        if stage.kind in kinds:
            message = f"{describe(stage)} has the kind {quote(stage.kind)}, which only an input may have"
            advice = f"set `kind` to {one_of(stage_kinds)}"
            yield Fault(Code.UNKNOWN_KIND, scope.kind_keys(index), message, advice, stage.id, subject=stage.kind)
            continue
        if stage.overwrites and not stage.kind_is_stated:
            continue
        if stage.kind_is_stated:
            cause, advice = f"has the unregistered kind {quote(stage.kind)}", "set `kind` to"
        else:
            cause = f"has no `kind`, and its slot name {quote(stage.kind)} is not a registered kind to fall back on"
            advice = (
                "`produces` names the slot, which may be any name; `kind` names the registered type of what "
                "goes in it. Keep `produces`, and add `kind`:"
            )
        message = f"{describe(stage)} {cause}, so its model would have no response format"
        yield fault(scope.kind_keys(index), stage.kind, message, advice, stage.id)


def inputs_not_offered(scope: Scope) -> Iterator[Fault]:
    offered = scope.offered
    if offered is None:
        return
    for index, entry in enumerate(scope.plan.inputs):
        if entry.name not in offered:
            yield Fault(
                Code.UNKNOWN_SLOT,
                ("inputs", index, "name"),
                f"the plan asks for the input {quote(entry.name)}, which the caller does not supply",
                f"remove it and have a stage produce it; the inputs on offer are: {names(offered)}",
                label="not supplied",
                subject=entry.name,
                misspelling=Misspelling(entry.name, offered),
            )
        elif entry.kind != offered[entry.name] and entry.kind in scope.registry.kinds:
            yield Fault(
                Code.UNKNOWN_SLOT,
                ("inputs", index, "kind"),
                f"the plan asks for {quote(entry.name)} as kind {quote(entry.kind)}, which the caller does not supply",
                f"set `kind` to {quote(offered[entry.name])}",
                subject=entry.name,
            )


def unknown_slots(scope: Scope) -> Iterator[Fault]:
    # A slot that is only overwritten has been reported at the stage that overwrites it.
    slots = scope.flow.slots.declarers.keys() | scope.flow.slots.kinds.keys()
    for index, stage in enumerate(scope.plan.stages):
        if not stage.for_each and slots.issuperset(stage.needs + stage.optional_needs):
            continue
        if stage.for_each and (slot := stage.for_each.artifact) not in slots:
            keys: Keys = ("stages", index, "for_each", "artifact")
            yield _unknown_slot(scope, keys, slot, stage.id, f"{describe(stage)} goes through", "would have no list")
        for key, wanted in (("needs", stage.needs), ("optional_needs", stage.optional_needs)):
            for place, slot in enumerate(wanted):
                if slot not in slots:
                    keys = ("stages", index, key, place)
                    yield _unknown_slot(scope, keys, slot, stage.id, f"{describe(stage)} needs", "would never get it")
    for edge in scope.plan.edges:
        if edge.condition is not ALWAYS and any(test.artifact not in slots for test in scope.flow.tests[edge.index]):
            for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
                if test.artifact not in slots and at(scope.data, keys).get("artifact") is not None:
                    use = f"an edge from {quote(edge.source)} tests"
                    effect = "would always find it empty"
                    yield _unknown_slot(scope, (*keys, "artifact"), test.artifact, edge.source, use, effect)
                elif not test.artifact and edge.source in scope.flow.stages:
                    message = f"this test names no `artifact`, and {quote(edge.source)} has no slot of its own to test"
                    advice = (
                        f"a router or a group fills no slot, so add `artifact`: {one_of(scope.flow.slots.declarers)}"
                    )
                    yield Fault(Code.UNKNOWN_SLOT, keys, message, advice, edge.source, "tests no slot", subject=test)


def _unknown_slot(scope: Scope, keys: Keys, slot: str, stage: str, use: str, effect: str) -> Fault:
    spelling: Misspelling | None = None
    if slot in scope.flow.branches:
        inside = scope.flow.siblings[slot].writers
        advice = f"{quote(slot)} is a group and has no slot; name those that its branches fill: {names(inside)}"
    elif slot in scope.flow.stages and scope.flow.stages[slot].is_step:
        advice = f"{quote(slot)} is a stage; name its slot, {quote(scope.flow.stages[slot].produces)}"
    elif "." in slot and (whole := slot.partition(".")[0]) in scope.flow.slots.declarers:
        rest = "and the path under `field`" if keys[-1] == "artifact" else "since a stage gets a slot whole"
        advice = f"name only the slot, {quote(whole)}, {rest}"
    elif scope.offered and slot in scope.offered:
        advice = f"the caller supplies it: list it under `inputs`, with kind {quote(scope.offered[slot])}"
    else:
        advice, spelling = (
            f"name a slot: {one_of(scope.flow.slots.declarers)}",
            Misspelling(slot, scope.flow.slots.declarers),
        )
    message = f"{use} {quote(slot)}, a slot that no stage produces and no input declares, so it {effect}"
    return Fault(Code.UNKNOWN_SLOT, keys, message, advice, stage, "no such slot", subject=slot, misspelling=spelling)

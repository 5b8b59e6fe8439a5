"""Check that a guarded stage is given only what was cleared, and that work in a loop is given what it overwrites."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.words import one_of, quote
from plan_compiler.check.config_lines import takes_lines
from plan_compiler.check.names.namespace import Scope
from plan_compiler.check.names.takes import has_a_type, place_among_needs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.gate_wiring import Breach, Miswiring, miswirings
from plan_compiler.plan.wording import with_article


def uncleared_inputs(scope: Scope) -> Iterator[Fault]:
    flow, registry = scope.flow, scope.registry
    if flow.branches and not scope.groups_are_sound:
        return
    for found in miswirings(flow, registry.kinds, registry.gates):
        stage, index = found.stage, flow.index[found.stage.id]
        # A slot whose type is unknown has a fault of its own.
        if has_a_type(scope, found.slot):
            keys = place_among_needs(index, stage, found.slot) if found.slot in stage.listed else scope.slot_keys(index)
            label, advice, lines = _advice(scope, found)
            subject = found.breach, found.slot, found.checked
            yield Fault(Code.WRONG_INPUT, keys, found.message, advice, stage.id, label, subject=subject, config=lines)


def _advice(scope: Scope, found: Miswiring) -> tuple[str, str, str]:
    """Return the label, what to change in the plan, and the lines of config that would allow the stage as it is."""
    flow, kinds, stage, gate = scope.flow, scope.registry.kinds, found.stage, found.gate
    slot, name = quote(found.slot), quote(stage.id)
    if found.breach is Breach.OTHER_SLOT:
        return "not what was checked", f"give {name} {one_of(found.checked)}, as the check has, in place of {slot}", ""
    if found.breach is Breach.BLIND_OVERWRITE:
        takes = kinds[stage.kind].takes
        can_list = takes is None or any(stage.kind in one.kinds and not one.items for one in takes.values())
        lines = "" if can_list else takes_lines(flow, kinds, stage, [found.slot], optional=[found.slot])
        advice = (
            f"add {slot} to the `needs` of {name}, so that each item builds on the last, or give it a slot of its own"
        )
        return "overwritten by each item", advice if can_list else f"give {name} a slot of its own", lines
    lines = takes_lines(flow, kinds, stage, stage.listed)
    if found.breach is Breach.SECOND_SUBJECT:
        return "a second subject", f"give each of them {with_article(stage.kind)} stage of its own", lines
    if found.breach is Breach.ALL_ITEMS:
        group = flow.slots.homes[found.slot].group
        return (
            "all the items",
            f"move {name} into the branch of {quote(group.id if group else '')}, after its check",
            lines,
        )
    # The check is to take the slot too, or the config would only allow what the rule is there to stop.
    if (check := found.check) and kinds[check.kind].takes is None:
        shared = [other for other in stage.listed if flow.slots.kinds.get(other) != gate.kind]
        types = [flow.slots.origin(other) for other in shared]
        own = [other for other in check.listed if flow.slots.origin(other) not in types]
        lines += "\n" + takes_lines(flow, kinds, check, [*shared, *own])
    advice = f"remove {slot}. What {name} must know of it has to be written into the subject before that is checked"
    return "not cleared", advice, lines

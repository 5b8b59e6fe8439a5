"""Check that a stage lists what its kind takes, and nothing else."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Keys
from plan_compiler.base.words import MOST_LISTED, names, one_of, quote
from plan_compiler.check.config_lines import takes_lines
from plan_compiler.check.names.namespace import Scope, contested_slots, once_per_plan
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Stage
from plan_compiler.plan.parameters import bind, fits, has_type
from plan_compiler.plan.rule_wording import takes_in_words, type_in_words
from plan_compiler.registry import Parameter, is_action


class Misfit(NamedTuple):
    """The subject of a fault: a slot that is out of place, the parameter that it concerns, or both."""

    slot: str | None
    parameter: str | None


def wrong_inputs(scope: Scope) -> Iterator[Fault]:
    kinds, flow = scope.registry.stage_kinds, scope.flow
    if all(kind.takes is None for kind in kinds.values()) or (flow.branches and not scope.groups_are_sound):
        return
    for index, stage in enumerate(scope.plan.stages):
        takes = kinds[stage.kind].takes if stage.is_step and stage.kind in kinds else None
        # A slot whose type is unknown has a fault of its own, and may be the one that was meant.
        if takes is not None and all(has_a_type(scope, slot) for slot in stage.listed):
            yield from _faults(scope, index, takes)


def _faults(scope: Scope, index: int, takes: Mapping[str, Parameter]) -> Iterator[Fault]:
    stage = scope.plan.stages[index]
    binding, who, kind = bind(scope.flow, stage, takes), f"stage {quote(stage.id)}", f"kind {quote(stage.kind)}"

    def fault(slot: str | None, message: str, advice: str, label: str, parameter: str | None) -> Fault:
        keys = place_among_needs(index, stage, slot)
        return Fault(Code.WRONG_INPUT, keys, message, advice, stage.id, label, subject=Misfit(slot, parameter))

    unfilled = [name for name, slots in binding.slots.items() if not slots and not takes[name].optional]
    for slot, fitting in binding.unplaced.items():
        if fitting:
            unfilled = [name for name in unfilled if name not in fitting]
            message = (
                f"{who} lists {quote(slot)}, which fits {names(fitting)} of {kind}, so it could be taken for either"
            )
            advice = f"name the slot after the parameter that it is for: {one_of(fitting)}"
            yield fault(slot, message, advice, "fits several parameters", None)
            continue
        # A slot of the wrong type mostly stands where the right one was meant, and that is one fault.
        alike = (name for name in takes if has_type(scope.flow, slot, takes[name]))
        meant = next(alike, unfilled[0] if unfilled else None)
        message = f"{who} lists {quote(slot)}, {_held(scope, stage, slot)}, but {kind} takes {takes_in_words(takes)}"
        advice = f"remove {quote(slot)}"
        if meant in unfilled:
            unfilled.remove(meant)
            advice += f", and {_how_to_fill(scope, stage, meant, takes[meant])}"
        # No lines are offered that would hand more to an action or a check, which a person should think through.
        is_harmless = meant is None and not _is_gated(scope, stage.kind)
        lines = takes_lines(scope.flow, scope.registry.kinds, stage, [slot], optional=[slot]) if is_harmless else ""
        yield evolve(fault(slot, message, advice, "not taken", meant), config=lines)
    for name in unfilled:
        message = (
            f"{who} lists nothing for the parameter {quote(name)} of {kind}, which is {type_in_words(takes[name])}"
        )
        yield fault(None, message, _how_to_fill(scope, stage, name, takes[name]), f"lacks {quote(name)}", name)
    needs = set(stage.needs)
    for name, slots in binding.slots.items():
        if len(slots) > 1 and not takes[name].many:
            message = f"{who} lists {names(slots)} for the parameter {quote(name)} of {kind}, which takes one slot"
            advice = "keep one; if they are alternatives, have their stages write one slot, with `overwrites`"
            yield fault(slots[-1], message, advice, "one too many", name)
            continue
        for slot in () if takes[name].optional else (slot for slot in slots if slot not in needs):
            message = f"{who} may run without {quote(slot)}, but the parameter {quote(name)} of {kind} is not optional"
            yield fault(slot, message, f"move {quote(slot)} to `needs`", "not optional", name)


def _is_gated(scope: Scope, kind: str) -> bool:
    gates = scope.registry.gates
    return is_action(kind, scope.registry.kinds, gates) or any(gate.kind == kind for gate in gates)


@once_per_plan
def has_a_type(scope: Scope, slot: str) -> bool:
    return slot not in contested_slots(scope) and scope.flow.slots.shape(slot, scope.registry.kinds) is not None


def place_among_needs(index: int, stage: Stage, slot: str | None) -> Keys:
    if slot is None:
        return ("stages", index, "needs" if stage.needs else "id")
    key, listed = ("needs", stage.needs) if slot in stage.needs else ("optional_needs", stage.optional_needs)
    return ("stages", index, key, listed.index(slot))


def _held(scope: Scope, stage: Stage, slot: str) -> str:
    kind, lists = scope.flow.slots.origin(slot)
    held = "".join(f"an item of {quote(field)} in " for field in reversed(lists)) or "of "
    held += f"kind {quote(kind or '')}"
    return (
        f"which outside its group is a list, each {held}"
        if scope.is_list_of_items(slot, stage.id)
        else f"which is {held}"
    )


@once_per_plan
def slots_of_type(scope: Scope, parameter: Parameter) -> list[str]:
    return [slot for slot in scope.flow.slots.declarers if has_type(scope.flow, slot, parameter)]


def candidates(scope: Scope, stage: Stage, parameter: Parameter) -> list[str]:
    """Return some slots that the stage does not list, and that would fit the parameter."""
    own = {*stage.listed, stage.produces}
    others = (slot for slot in slots_of_type(scope, parameter) if slot not in own)
    return list(islice((slot for slot in others if fits(scope.flow, stage, slot, parameter)), MOST_LISTED))


def _how_to_fill(scope: Scope, stage: Stage, name: str, parameter: Parameter) -> str:
    if fitting := candidates(scope, stage, parameter):
        return f"for {quote(name)}, add {one_of(fitting)} to `needs`"
    for slot in slots_of_type(scope, parameter):
        if scope.is_list_of_items(slot, stage.id) and (group := scope.flow.slots.homes[slot].group):
            return (
                f"for {quote(name)}, move the stage into the branch of {quote(group.id)}, where it needs {quote(slot)}"
            )
    kinds = f"kind {one_of(parameter.kinds)}"
    if parameter.items is None:
        return f"for {quote(name)}, add an earlier stage or an input of {kinds}, and put its slot in `needs`"
    return (
        f"for {quote(name)}, put the stage in a `for_each` over {quote(parameter.items)} of a slot of {kinds}, "
        "and put its `as` slot in `needs`"
    )

"""Bind the slots that a stage lists to the parameters that its kind takes. The checks and the stepper share this."""

from collections.abc import Iterator, Mapping

from attrs import frozen

from plan_compiler.base.json_values import Json
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Parameter


@frozen
class Binding:
    """Where a stage's slots go. In a compiled plan each has its place, and each parameter has as many as it may."""

    #: Every parameter, with its slots in the order in which they are listed. One that is left out has none.
    slots: Mapping[str, tuple[str, ...]]
    #: Each slot that has no place, with the parameters that it fits: none, or several.
    unplaced: Mapping[str, tuple[str, ...]]


def bind(flow: Flow, stage: Stage, takes: Mapping[str, Parameter]) -> Binding:
    """Give each slot to the one parameter that it fits or, of several, to the one that it is named after."""
    slots: dict[str, list[str]] = {name: [] for name in takes}
    unplaced = {}
    for slot in stage.listed:
        fitting = tuple(name for name, parameter in takes.items() if fits(flow, stage, slot, parameter))
        if slot in fitting or len(fitting) == 1:
            slots[slot if slot in fitting else fitting[0]].append(slot)
        else:
            unplaced[slot] = fitting
    return Binding({name: tuple(found) for name, found in slots.items()}, unplaced)


def fits(flow: Flow, stage: Stage, slot: str, parameter: Parameter) -> bool:
    """Say whether the slot, as that stage sees it, has the parameter's type."""
    return has_type(flow, slot, parameter) and (parameter.many or not list_depth(flow, stage, slot))


def has_type(flow: Flow, slot: str, parameter: Parameter) -> bool:
    """Say whether each artifact or item in the slot has the parameter's type."""
    kind, lists = flow.slots.origin(slot)
    return kind in parameter.kinds and lists == ([] if parameter.items is None else [parameter.items])


def list_depth(flow: Flow, stage: Stage, slot: str) -> int:
    """Count the `for_each` groups around a slot that the stage lies outside. Each wraps its value in a list."""
    home, branch = flow.slots.homes.get(slot), flow.branch_of.get(stage.id)
    return sum(not branch.is_within(body) for body in home.items) if home and branch else 0


def arguments(
    flow: Flow,
    stage: Stage,
    takes: Mapping[str, Parameter],
    slots: Mapping[str, tuple[str, ...]],
    inputs: Mapping[str, Json],
) -> dict[str, Json]:
    """Return a step's inputs by parameter. One with `many` is always there, as a list; any other only if filled."""
    found = {}
    for name, parameter in takes.items():
        filled = [slot for slot in slots[name] if slot in inputs]
        if parameter.many:
            found[name] = [value for slot in filled for value in _flat(inputs[slot], list_depth(flow, stage, slot))]
        elif filled:
            found[name] = inputs[filled[0]]
    return found


def _flat(value: Json, depth: int) -> Iterator[Json]:
    if not depth:
        yield value
        return
    for entry in value:
        if entry is not None:
            yield from _flat(entry, depth - 1)

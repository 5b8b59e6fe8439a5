"""In most plans each stage branches on its own answer only. Each path of arrows is then a run, with no state to keep.

This can only clear a plan. Whatever might be a fault is left to the machine, and so is each stage's own choice.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Final, TypeAlias

from plan_compiler.base.conditions import ALWAYS, AllOf, AnyOf, Condition, FieldCompare, FieldEquals, Not
from plan_compiler.base.json_values import comparable
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ENDS, Edge, Stage
from plan_compiler.registry import Registry

# Whether each of a stage's edges for success can be taken; None if it can succeed with none of them true.
Choice: TypeAlias = tuple[bool, ...] | None

# Past these, one machine for the whole plan is cheaper than one for each choice.
_MOST_EDGES: Final = 16
_MOST_CHOICES: Final = 64
_MOST_REMEMBERED: Final = 1024

_remembered: dict[Hashable, Choice] = {}


def edges_taken(flow: Flow, registry: Registry, decide: Callable[[Stage, Sequence[Edge]], Choice]) -> set[int] | None:
    """The indexes of the edges that some run takes, if the arrows show that every stage runs and has a way on."""
    if flow.branches:
        return None
    taken: list[Edge] = []
    choices: dict[Hashable, Choice] = {}
    for name, (success, _, failure, _, exhaustion) in flow.exits.items():
        stage = flow.stages[name]
        if len(success) == 1 and success[0].condition is ALWAYS:
            taken.append(success[0])
        else:
            shapes = tuple([_shape(edge.condition, stage.produces) for edge in success])
            if not stage.is_step or not 0 < len(shapes) <= _MOST_EDGES or None in shapes:
                return None
            key = registry.kinds[stage.kind].schema, shapes
            if key not in choices:
                # In one look-up, since another thread may clear what is remembered.
                known = _remembered.get(key, False)
                choices[key] = _remember(key, decide(stage, success)) if isinstance(known, bool) else known
            if (choice := choices[key]) is None or len(choices) > _MOST_CHOICES:
                return None
            for edge, is_taken in zip(success, choice, strict=True):
                if is_taken:
                    taken.append(edge)
                elif edge.target not in ENDS:
                    return None
        if failure or exhaustion:
            leaves_its_loop = exhaustion and name in flow.loop_of and not flow.in_same_loop(name, exhaustion.target)
            if (failure and not stage.is_step) or (exhaustion and not leaves_its_loop):
                return None
            taken += filter(None, (failure, exhaustion))
    indexes = {edge.index for edge in taken}
    is_clear = all(edge.index in indexes or edge.target in ENDS for name in flow.order for edge in flow.outgoing[name])
    return indexes if is_clear and _can_leave_every_loop(flow, indexes) else None


def _shape(condition: Condition, own_slot: str) -> Hashable:
    """The same for conditions that differ only in the slot's name. None if one reads more than that slot's fields."""
    match condition:
        case FieldEquals(slot, field, value):
            return (field, comparable(value)) if slot == own_slot else None
        case FieldCompare(slot, field, op, value):
            return (field, op, value) if slot == own_slot else None
        case Not(inner):
            return (shape := _shape(inner, own_slot)) and (shape,)
        case AllOf(parts) | AnyOf(parts):
            shapes = tuple(_shape(part, own_slot) for part in parts)
            return None if None in shapes or len(parts) > _MOST_EDGES else (condition.type, None, shapes)
    return "always" if condition is ALWAYS else None


def _remember(key: Hashable, choice: Choice) -> Choice:
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = choice
    return choice


def _can_leave_every_loop(flow: Flow, taken: set[int]) -> bool:
    """By successes, and at last perhaps a `visits_exhausted` edge."""
    loop_of, free = flow.loop_of, list[str]()
    inward: dict[str, list[str]] = {name: [] for name in loop_of}
    for name, loop in loop_of.items():
        exits = flow.exits[name]
        is_free = exits.exhaustion is not None
        for edge in exits.success:
            if loop_of.get(edge.target) is loop:
                inward[edge.target].append(name)
            elif edge.index in taken:
                is_free = True
        if is_free:
            free.append(name)
    for name in free:
        free += inward.pop(name, ())
    return not inward

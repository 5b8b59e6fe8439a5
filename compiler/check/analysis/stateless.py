"""Clear a plain plan in one pass over its control-flow graph, with no states.

It applies if the plan has no group, every need is proved, and each stage branches on its own answer only. Nothing is
then carried from one stage to the next, so every path along edges that can be true is a run. The pass can only clear
a plan: at anything that might be a fault, it gives up and leaves the plan to the exact analysis.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Final

from attrs import field, frozen

from plan_compiler.base.conditions import ALWAYS, AllOf, AnyOf, Condition, FieldCompare, FieldEquals, Not
from plan_compiler.base.json_values import comparable
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.refinement import Refinement
from plan_compiler.diagnostics.faults import Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, ENDS, Edge, Plan, Stage
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.schema import Schema

# Past these, one state space for the whole plan is cheaper than one for each distinct choice.
_MOST_CHOICES: Final = 32
_CHOICE_BUDGET: Final = 10_000
_MOST_REMEMBERED: Final = 1024


@frozen
class _Choice:
    """A stage chooses among its edges. Two that have one schema and the same tests choose alike, in any plan."""

    schema: Schema
    patterns: tuple[Hashable, ...]
    stage: Stage = field(eq=False)
    edges: Sequence[Edge] = field(eq=False)


def edges_taken(flow: Flow, registry: Registry) -> set[int] | None:
    """Return the indexes of the edges that some run takes, if every stage runs and has a way on. Else return None."""
    if flow.branches:
        return None
    taken: set[int] = set()
    choices: set[_Choice] = set()
    for name, (success, _, failure, _, exhaustion) in flow.exits.items():
        stage = flow.stages[name]
        if len(success) == 1 and success[0].condition is ALWAYS:
            taken.add(success[0].index)
        else:
            patterns = tuple(_pattern(edge.condition, stage.produces) for edge in success)
            if not stage.is_step or None in patterns or len(choices) > _MOST_CHOICES:
                return None
            choices.add(choice := _Choice(registry.kinds[stage.kind].schema, patterns, stage, success))
            if (outcomes := _outcomes(choice)) is None:
                return None
            taken.update(edge.index for edge, is_taken in zip(success, outcomes, strict=True) if is_taken)
        if failure and stage.is_step:
            taken.add(failure.index)
        if exhaustion:
            if name not in flow.loop_of or flow.in_same_loop(name, exhaustion.target):
                return None
            taken.add(exhaustion.index)
    is_clear = all(edge.index in taken or edge.target in ENDS for name in flow.order for edge in flow.outgoing[name])
    return taken if is_clear and _can_leave_every_loop(flow, taken) else None


def _pattern(condition: Condition, own_slot: str) -> Hashable:
    """Return a key for the condition that leaves out the slot's name, or None if it reads any other slot."""
    match condition:
        case FieldEquals(slot, path, value):
            return (path, comparable(value)) if slot == own_slot else None
        case FieldCompare(slot, path, op, value):
            return (path, op, value) if slot == own_slot else None
        case Not(inner):
            return (pattern := _pattern(inner, own_slot)) and (pattern,)
        case AllOf(parts) | AnyOf(parts):
            patterns = tuple(_pattern(part, own_slot) for part in parts)
            return None if None in patterns else (condition.type, None, patterns)
    return "always" if condition is ALWAYS else None


@lru_cache(maxsize=_MOST_REMEMBERED)
def _outcomes(choice: _Choice) -> tuple[bool, ...] | None:
    """Return whether each edge can be taken, from a plan of that stage alone. Return None if none need be true."""
    stage, registry = choice.stage, Registry({choice.stage.kind: Kind(choice.schema)})
    ends = tuple(Edge(stage.id, DONE, edge.condition, index) for index, edge in enumerate(choice.edges))
    alone = Flow(Plan("", stage.id, (), (Stage(stage.id, stage.produces, stage.kind),), ends))
    try:
        (space,) = Refinement(alone, registry, Budget(_CHOICE_BUDGET), {})
        taken = {arc.successor.edge for arc in space.program.outgoing[stage.id] if space.along(arc)}
    except Refusal:
        return None
    indexes = {edge and edge.index for edge in taken}
    return None if None in indexes else tuple(index in indexes for index in range(len(ends)))


def _can_leave_every_loop(flow: Flow, taken: set[int]) -> bool:
    """Return whether successes lead out of its loop from each stage, or to one with a `visits_exhausted` edge."""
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

"""A plan with a fault in its shape has no flow. This module reads as much of it as can still be drawn truly."""

from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json, at, plain_copy
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure
from plan_compiler.read.native import shape_faults
from plan_compiler.registry import Registry
from plan_compiler.registry.registry import amended

# A misspelt key can hide a fault in its value, which the next round finds.
_ROUNDS: Final = 3
# The graph is the same without these keys, whatever they should have held.
_NOT_WIRING: Final = ("prompt", "needs", "optional_needs", "max_visits", "max_items", "at_least")


def readable_part(data: Json, registry: Registry) -> Flow | None:
    """Return the plan's flow without its faulty keys, or None if its wiring is at fault. Each edge keeps its index."""
    if not isinstance(data, dict):
        return None
    registry = amended(registry, stage_fields={}, required_stage_fields=())
    try:
        for _ in range(_ROUNDS):
            if not (faults := list(shape_faults(data, registry))):
                return Flow(structure(data))
            if any(fault.code == Code.LIMIT_EXCEEDED for fault in faults):
                break
            data = plain_copy(data)
            # The deepest come first, since a key around them may be renamed.
            for fault in sorted(faults, key=lambda fault: -len(fault.place)):
                _take_out(fault, data)
    except Refusal:
        pass
    return None


def _take_out(fault: Fault, data: dict[str, Json]) -> None:
    *around, key = fault.place or ("",)
    if key == "goal" or fault.subject == ("missing", "goal"):
        data["goal"] = "(the goal could not be read)"
    elif (fault.code == Code.UNKNOWN_KEY or key in _NOT_WIRING) and key in (holder := at(data, tuple(around))):
        value = holder.pop(key)
        if fault.code == Code.UNKNOWN_KEY and fault.misspelling and (meant := fault.misspelling.slips()):
            holder.setdefault(meant[0], value)

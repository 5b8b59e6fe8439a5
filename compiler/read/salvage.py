"""Read as much of a plan with faults in its shape as can still be drawn truly."""

from collections.abc import Mapping
from functools import cached_property
from typing import Final

from attrs import frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json, Keys, at, plain_copy
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure
from plan_compiler.read.native import shape_faults
from plan_compiler.registry import Registry
from plan_compiler.registry.registry import amended

# A misspelt key can hide a fault in its value, which the next round finds.
_ROUNDS: Final = 3
# The graph is the same without these keys, whatever they should have held.
_NOT_WIRING: Final = ("prompt", "needs", "optional_needs", "max_visits", "max_items", "at_least", "in_order")


@frozen
class Salvage:
    #: Each stage and edge keeps its index.
    flow: Flow
    #: The keys that were left out, with their values, by the stage or edge that had them, as in ("stages", 0).
    unread: Mapping[Keys, Mapping[str, Json]]


class _FlowWithoutDefaults(Flow):
    """A flow with no default limits, since a key that could not be read may have been meant to bound a loop."""

    @cached_property
    def limits(self) -> dict[str, int]:
        return {stage.id: stage.max_visits for stage in self.plan.stages if stage.max_visits}


def readable_part(data: Json, registry: Registry) -> Salvage | None:
    """Return the plan without its faulty keys, or None if its wiring is at fault."""
    if not isinstance(data, dict):
        return None
    plain = amended(registry, stage_fields={}, required_stage_fields=())
    unread: dict[Keys, dict[str, Json]] = {}
    try:
        for _ in range(_ROUNDS):
            if not (faults := list(shape_faults(data, plain))):
                return Salvage((_FlowWithoutDefaults if unread else Flow)(structure(data)), unread)
            if any(fault.code == Code.LIMIT_EXCEEDED for fault in faults):
                break
            data = plain_copy(data)
            # The deepest come first, since a key around them may be renamed.
            for fault in sorted(faults, key=lambda fault: -len(fault.place)):
                for key, value in _take_out(fault, data).items():
                    if key not in registry.stage_fields:
                        unread.setdefault(fault.place[:2], {})[key] = value
    except Refusal:
        pass
    return None


def _take_out(fault: Fault, data: dict[str, Json]) -> dict[str, Json]:
    """Respell or remove the key at fault, and return what is lost by that."""
    *around, key = fault.place or ("",)
    if isinstance(key, int) and around[-1] in _NOT_WIRING:
        # One bad entry spoils its list.
        *around, key = around
    if key == "goal" or fault.subject == ("missing", "goal"):
        data["goal"] = "(the goal could not be read)"
    elif (fault.code == Code.UNKNOWN_KEY or key in _NOT_WIRING) and key in (holder := at(data, tuple(around))):
        value = holder.pop(key)
        meant = fault.misspelling.slips() if fault.code == Code.UNKNOWN_KEY and fault.misspelling else ()
        if not meant or meant[0] in holder:
            return {str(key): value}
        holder[meant[0]] = value
    return {}

"""What a plan and its gates ask of the artifacts of each slot, beyond their schemas."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from attrs import evolve

from plan_compiler.base.conditions import FieldTest, Validated
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.registry.demands import EACH_ITEM, Demands, demands_on


def demands_by_slot(flow: Flow, kinds: Mapping[str, Kind], gates: Collection[Gate]) -> dict[str, Demands]:
    """Return the demands on each slot that an input or a step fills.

    A tested field binds every slot of its kind. A list binds only the slot in which a `for_each` goes through it.
    """
    tests = edge_tests_by_kind(flow)
    by_kind = {name: demands_on(name, kind, gates, tests[name]) for name, kind in kinds.items()}
    demands = {slot: by_kind[kind] for slot, kind in flow.slots.kinds.items()}
    for each in (stage.for_each for stage in flow.plan.stages if stage.for_each):
        slot, path = _in_artifact(flow, each.artifact, each.field)
        demands[slot] = evolve(demands[slot], lists=tuple(sorted({*demands[slot].lists, path})))
    return demands


def edge_tests_by_kind(flow: Flow) -> defaultdict[str, list[FieldTest]]:
    """Return the tests that the edges make of each kind's fields."""
    tests = defaultdict(list)
    for test in (test for found in flow.tests.values() for test in found if not isinstance(test, Validated)):
        slot, path = _in_artifact(flow, test.artifact, test.field)
        tests[flow.slots.kinds[slot]].append(evolve(test, field=path))
    return tests


def _in_artifact(flow: Flow, slot: str, field: str) -> tuple[str, str]:
    """Follow the field of an item back to the slot that its list came in. Return that slot, and the path in it."""
    while isinstance(owner := flow.slots.declarers[slot], Stage) and owner.for_each:
        slot, field = owner.for_each.artifact, f"{owner.for_each.field}{EACH_ITEM}{field}"
    return slot, field

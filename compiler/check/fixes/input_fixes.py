"""Propose fixes for a stage that lists the wrong slots, or whose prompt names a slot that it is not given."""

from collections.abc import Iterator

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.check.names.takes import Misfit, candidates
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, add, remove, replace
from plan_compiler.plan.parameters import bind, has_type


def list_what_is_taken(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose each slot that could fill the parameter. Which of two fitting slots to drop is never guessed."""
    if not isinstance(fault.subject, Misfit):
        return
    (slot, name), index = fault.subject, int(fault.place[1])
    stage = scope.plan.stages[index]
    takes = scope.registry.kinds[stage.kind].takes or {}
    binding, who = bind(scope.flow, stage, takes), f"stage {quote(stage.id)}"
    if name is None:
        if slot is not None and not binding.unplaced[slot]:
            yield Fix(f"remove {quote(slot)} from what {who} lists", [remove(fault.place)])
    elif slot in binding.slots[name]:
        if len(binding.slots[name]) == 1 or takes[name].many:
            patch = [remove(fault.place), _listing(scope, index, "needs", slot)]
            yield Fix(f"move {quote(slot)} to the `needs` of {who}", patch)
    elif slot is None:
        for other in candidates(scope, stage, takes[name]):
            yield Fix(f"add {quote(other)} to the `needs` of {who}", [_listing(scope, index, "needs", other)])
    elif not has_type(scope.flow, slot, takes[name]) and slot in stage.needs:
        for other in candidates(scope, stage, takes[name]):
            yield Fix(f"change {quote(slot)} to {quote(other)}", [replace(fault.place, other)])


def give_the_named_slot(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose to list the slot that a placeholder in a prompt names, as a need if every run has filled it."""
    if fault.place[-1] == "prompt" and isinstance(slot := fault.subject, str) and slot in scope.flow.slots.declarers:
        for key in ("needs", "optional_needs"):
            description = f"add {quote(slot)} to the `{key}` of stage {quote(fault.stage or '')}"
            yield Fix(description, [_listing(scope, int(fault.place[1]), key, slot)])


def _listing(scope: Scope, index: int, key: str, slot: str) -> Json:
    if scope.data["stages"][index].get(key) is None:
        return add(("stages", index, key), [slot])
    return add(("stages", index, key, "-"), slot)

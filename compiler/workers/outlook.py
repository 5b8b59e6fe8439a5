"""What would still stand in the way of a guarded action after a check has passed, as far as the run shows it now."""

from collections.abc import Iterator, Mapping

from attrs import Factory, evolve, frozen

from plan_compiler.base.json_values import Json
from plan_compiler.engines.requirements import broken_rules
from plan_compiler.plan.model import Stage
from plan_compiler.plan.parameters import list_depth
from plan_compiler.registry import Gate, Requirement
from plan_compiler.runtime.interpreter import ReadyStep
from plan_compiler.runtime.keys import once_label
from plan_compiler.runtime.state import RunState


@frozen
class Outlook:
    #: The gates that bar the action now, which may include the check's own.
    gates: tuple[Gate, ...] = ()
    #: The `requires` that the check's inputs break.
    broken: tuple[Requirement, ...] = ()
    #: The action's `once` key, if the check's inputs give it.
    label: str | None = None
    #: The action's parameters that the check's inputs fill.
    arguments: Mapping[str, Json] = Factory(dict)


def outlook_for(state: RunState, check: ReadyStep, gate: Gate) -> Outlook:
    """Return what holds for every stage that the check may open this gate for."""
    if gate.before is None:
        return Outlook(state.interpreter.barring(None, check.store))
    plan = state.plan
    guarded = [stage for stage in plan.stages if stage.is_step and stage.kind == gate.before]
    on_its_inputs = [stage for stage in guarded if not check.inputs.keys().isdisjoint(stage.listed)]
    found = [_at_stage(state, check, stage) for stage in on_its_inputs or guarded]
    if not found:
        return Outlook()
    return Outlook(
        tuple(other for other in found[0].gates if all(other in each.gates for each in found)),
        tuple(test for test in found[0].broken if all(test in each.broken for each in found)),
        found[0].label if len({each.label for each in found}) == 1 else None,
        found[0].arguments,
    )


def _at_stage(state: RunState, check: ReadyStep, stage: Stage) -> Outlook:
    plan, kind = state.plan, state.plan.kinds[stage.kind]
    # From outside its group, a slot has the other items' values too.
    known = {
        slot: value
        for slot, value in check.inputs.items()
        if list_depth(plan.flow, stage, slot) == list_depth(plan.flow, check.stage, slot)
    }
    slots = plan.parameters(stage) or {}
    arguments = {
        name: value
        for name, value in plan.arguments(stage, known).items()
        if name in slots and all(slot in known for slot in slots[name])
    }

    def broken() -> Iterator[Requirement]:
        for test in kind.requires:
            is_shown = all(path.partition(".")[0] in arguments for path in (test.field, test.other) if path)
            if is_shown and any(
                broken_rules(stage.kind, evolve(kind, requires=(test,), once=(), limits=()), arguments)
            ):
                yield test

    gates = state.interpreter.barring(stage, check.store)
    return Outlook(gates, tuple(broken()), once_label(kind, arguments), arguments)

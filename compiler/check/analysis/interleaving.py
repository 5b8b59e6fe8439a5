"""A program takes branches one after another, so a trace has to pick an order of steps in which its fault shows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from plan_compiler.check.analysis.ir import Arc, Fact, GateFlag, Occasion
from plan_compiler.check.analysis.variable_order import VariableOrder
from plan_compiler.diagnostics.faults import Cause
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow


class Activation(NamedTuple):
    """An activation is one time through a branch. The numbers are places in the path."""

    branch: Branch
    group_entry: int
    item_entry: int


class PathStep(NamedTuple):
    """A path through a program is a list of these."""

    arc: Arc
    #: The bits that are true once the transition's effects have happened.
    state: frozenset[int]
    #: The step is part of these activations, the outermost first. `with_activations` fills them in.
    activations: tuple[Activation, ...] = ()


def with_activations(flow: Flow, path: Sequence[PathStep], next_stage: str | None) -> tuple[list[PathStep], PathStep]:
    """Return the path with its activations filled in, and a step in those in which the fault shows."""
    groups: dict[Branch, int] = {}
    items: dict[Branch, int] = {}

    def activations(branch: Branch) -> tuple[Activation, ...]:
        return tuple(Activation(inner, groups[inner], items.get(inner, 0)) for inner in branch.lineage[-2::-1])

    steps: list[PathStep] = []
    for number, step in enumerate(path):
        transition = step.arc.transition
        branch = flow.branch_of[transition.stage.id]
        if transition.occasion is Occasion.GROUP_STARTS:
            groups |= dict.fromkeys(flow.branches[transition.stage.id], number)
        elif transition.occasion is Occasion.ITEM_STARTS:
            (branch,) = flow.branches[transition.stage.id]
            items[branch] = number
        steps.append(step._replace(activations=activations(branch)))
    return steps, steps[-1]._replace(activations=activations(flow.branch_of[next_stage])) if next_stage else steps[-1]


def needed_steps(flow: Flow, steps: Sequence[PathStep], last: PathStep, cause: PathStep | None) -> list[PathStep]:
    """Return the steps that the fault rests on.

    A sibling that the last step does not wait for has not started yet, and neither has one whose failure would end the
    run. Only the activation that holds the `cause` has run, and only that far.
    """
    failures = (step for step in steps if step.arc.transition.occasion is Occasion.BRANCH_FAILS)
    fatal = {step.activations[-1] for step in failures if not step.activations[-1].branch.is_caught}
    kept = []
    for step in steps:
        fork = _fork(step.activations, last.activations)
        idle = fatal.intersection(step.activations) | ({fork[0]} if fork and _are_independent(flow, *fork) else set())
        if idle <= set(cause.activations if cause else ()):
            kept.append(step)
        cause = None if step is cause else cause
    return kept


def origin_of(order: VariableOrder, steps: Sequence[PathStep], doubt: GateFlag) -> PathStep:
    """Return the step that left the doubt standing, followed back through the groups that handed it on."""
    doubts = [
        (v, bits.start) for v, bits in order.bits.items() if isinstance(v, GateFlag) and v.fact.meaning in [*Cause]
    ]

    def standing(step: PathStep) -> list[GateFlag]:
        return [flag for flag, bit in doubts if bit in step.state]

    for number in reversed(range(1, len(steps))):
        step, before, after = steps[number], standing(steps[number - 1]), standing(steps[number])
        gone = [flag for flag in before if flag not in after]
        if step.arc.transition.occasion is Occasion.STAGE:
            objection = Fact(Cause.OBJECTION, doubt.fact.stage)
            is_lifted = doubt.fact.meaning is Cause.REJECTED and any(flag.fact == objection for flag in gone)
            if doubt not in before or is_lifted:
                return step
        elif doubt not in before:
            alike = [flag for flag in (*gone, *before) if flag.fact == doubt.fact]
            doubt = next(iter(alike + gone), doubt)
    return steps[0]


def with_origin_last(flow: Flow, activations: Iterable[tuple[Activation, ...]], origin: int) -> list[int]:
    """Return an order in which all that can run beside a doubt's origin has ended first, and so cannot clear it."""
    activations = list(activations)

    def is_delayed(number: int) -> bool:
        fork = _fork(activations[origin], activations[number])
        return number >= origin and not (fork and (fork[0].branch.runs_items_at_once or _are_independent(flow, *fork)))

    return sorted(range(len(activations)), key=is_delayed)


def _fork(one: tuple[Activation, ...], other: tuple[Activation, ...]) -> tuple[Activation, Activation] | None:
    """Return where the two lie in different branches or items of one visit to a group, if they do."""
    pairs = (pair for pair in zip(one, other, strict=False) if pair[0] != pair[1])
    return pair if (pair := next(pairs, None)) and pair[0].group_entry == pair[1].group_entry else None


def _are_independent(flow: Flow, one: Activation, other: Activation) -> bool:
    """Return whether they are sibling branches of which neither waits for the other."""
    assert one.branch.group is not None
    return not one.branch.is_item and flow.siblings[one.branch.group.id].are_independent(one.branch, other.branch)

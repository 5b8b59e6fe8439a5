"""The three phases, in order: data in, faults out."""

import json
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cached_property, partial
from typing import Final

from attrs import evolve, frozen

from plan_compiler.checks import fields, formats, slots, stages
from plan_compiler.checks.runs import gates, unused, warnings, wiring
from plan_compiler.checks.runs.budget import Budget
from plan_compiler.checks.runs.runs import Runs
from plan_compiler.checks.scope import Scope
from plan_compiler.faults import Code, Fault, Refusal
from plan_compiler.readers.document import Document
from plan_compiler.readers.native import extra_keys, shape_faults
from plan_compiler.readers.structure import structure
from plan_compiler.registry import Registry

NAMES_CHECKS: Final[tuple[Callable[[Scope], Iterable[Fault]], ...]] = (
    stages.clashing_stage_ids,
    stages.unknown_stages,
    stages.stages_without_a_path,
    slots.duplicate_slots,
    slots.bad_overwrites,
    slots.unknown_kinds,
    slots.inputs_not_offered,
    slots.unknown_slots,
    fields.bad_field_tests,
)
RUNS_CHECKS: Final[tuple[Callable[[Runs], Iterable[Fault]], ...]] = (
    unused.stages_that_no_run_takes,
    unused.dead_edges,
    wiring.missing_inputs,
    wiring.unhandled_outcomes,
    wiring.endless_loops,
    wiring.never_done,
    gates.bypassed_gates,
    warnings.unbounded_loops,
    warnings.done_after_failure,
    warnings.ignored_verdicts,
    warnings.fragile_limits,
    lambda runs: formats.kinds_without_a_format(runs.flow.plan, runs.registry),
)

_LEAST_COST: Final = 400
_CHARACTERS_PER_STEP: Final = 5


class Phase(IntEnum):
    READ = 0
    NAMES = 1
    RUNS = 2


@frozen
class Terms:
    """What a plan is judged against."""

    registry: Registry
    # The inputs that the caller will supply, by kind; None if the caller has not said.
    offered: Mapping[str, str] | None = None
    strict: bool = False

    def graded(self, faults: Iterable[Fault]) -> tuple[Fault, ...]:
        """With each warning dropped, kept or made an error, as the config and `strict` have it."""
        graded = []
        for fault in faults:
            level = self.registry.warnings.get(fault.code) if fault.is_warning else None
            if level != "off":
                is_raised = fault.is_warning and (self.strict or level == "error")
                graded.append(evolve(fault, is_warning=False) if is_raised else fault)
        return tuple(graded)


@frozen(slots=False)
class Verdict:
    document: Document
    terms: Terms
    # The faults of each phase that ran.
    phases: tuple[tuple[Fault, ...], ...]
    # None until the read phase has passed, and until the runs have been explored.
    scope: Scope | None = None
    runs: Runs | None = None
    analysis_steps: int = 0

    @cached_property
    def cost(self) -> int:
        """Roughly what it takes to patch this plan and judge it again, in steps of the analysis."""
        return self.analysis_steps + _LEAST_COST + len(json.dumps(self.document.data)) // _CHARACTERS_PER_STEP

    @cached_property
    def faults(self) -> list[tuple[Phase, Fault]]:
        """In source order."""
        found = [(phase, fault) for phase, faults in zip(Phase, self.phases, strict=False) for fault in faults]
        order = self.document.source_order()
        return sorted(found, key=lambda entry: order(entry[1])) if len(found) > 1 else found

    @property
    def ok(self) -> bool:
        return all(fault.is_warning for faults in self.phases for fault in faults)


def judge(document: Document, terms: Terms, last: Phase = Phase.RUNS) -> Verdict:
    registry = terms.registry
    try:
        read = (*document.repeated_keys, *shape_faults(document.data, registry))
    except Refusal as refusal:
        read = (refusal.fault,)
    if read or last is Phase.READ:
        return Verdict(document, terms, (read,))

    plan = structure(document.data, partial(extra_keys, registry=registry) if registry.stage_fields else None)
    scope = Scope(plan, document.data, registry, terms.offered)
    names = tuple(fault for check in NAMES_CHECKS for fault in check(scope))
    if last is Phase.NAMES or any(fault.code != Code.UNREACHABLE_STAGE for fault in names):
        return Verdict(document, terms, (read, names), scope)

    budget = Budget()
    try:
        runs = Runs(scope.flow, registry, budget)
        found = terms.graded(fault for check in RUNS_CHECKS for fault in check(runs))
    except Refusal as refusal:
        return Verdict(document, terms, (read, names, (refusal.fault,)), scope, None, budget.spent)
    return Verdict(document, terms, (read, names, found), scope, runs, budget.spent)

"""The three phases run in order. Each is a list of checks, which take data and yield faults."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.reachability import Runs, analyse
from plan_compiler.check.names import fields, gate_inputs, groups, races, slot_names, stages, takes
from plan_compiler.check.names.namespace import Scope
from plan_compiler.check.runs import (
    ceilings,
    gates,
    lost_work,
    placeholders,
    response_formats,
    retries,
    unused,
    warnings,
    wiring,
)
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.diagnostics.report import Criteria, Phase, Reach, Report
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import structure
from plan_compiler.read.native import extra_keys, shape_faults

NAMES_CHECKS: Final[tuple[Callable[[Scope], Iterable[Fault]], ...]] = (
    stages.clashing_stage_ids,
    stages.unknown_stages,
    stages.stages_without_a_path,
    slot_names.duplicate_slots,
    slot_names.bad_overwrites,
    slot_names.unknown_kinds,
    slot_names.inputs_not_offered,
    slot_names.unknown_slots,
    fields.bad_field_tests,
    fields.bad_lists,
    groups.groups_past_limits,
    groups.shared_stages,
    groups.per_item_slots,
    takes.wrong_inputs,
    gate_inputs.uncleared_inputs,
    races.racing_writes,
    races.kinds_run_at_once,
    races.racing_gates,
    races.deadlocks,
)
RUNS_CHECKS: Final[tuple[Callable[[Runs], Iterable[Fault]], ...]] = (
    unused.stages_that_no_run_takes,
    unused.dead_edges,
    wiring.missing_inputs,
    wiring.unhandled_outcomes,
    wiring.endless_loops,
    wiring.never_done,
    gates.bypassed_gates,
    ceilings.over_budget,
    warnings.unbounded_loops,
    warnings.done_after_failure,
    warnings.ignored_verdicts,
    warnings.fragile_limits,
    retries.unread_feedback,
    retries.rerolled_checks,
    lost_work.lost_revisions,
    lost_work.unused_inputs,
    lost_work.unrepaired_failures,
    lambda runs: fields.template_values(runs.flow, runs.registry),
    placeholders.placeholders_in_prompts,
    lambda runs: response_formats.kinds_without_a_format(runs.flow.plan, runs.registry),
)


def judge(document: Document, criteria: Criteria, last: Phase = Phase.RUNS) -> Report:
    registry = criteria.registry
    try:
        read = (*document.repeated_keys, *shape_faults(document.data, registry))
    except Refusal as refusal:
        read = (refusal.fault,)
    if read or last is Phase.READ:
        return Report(document, criteria, (read,))

    plan = structure(document.data, partial(extra_keys, registry=registry) if registry.stage_fields else None)
    scope = Scope(Flow(plan), document.data, registry, criteria.offered)
    names = tuple(fault for check in NAMES_CHECKS for fault in check(scope))
    if last is Phase.NAMES or any(fault.code != Code.UNREACHABLE_STAGE for fault in names):
        return Report(document, criteria, (read, names), scope.flow)

    budget = Budget()
    try:
        runs = analyse(scope.flow, registry, budget)
        found = criteria.graded(fault for check in RUNS_CHECKS for fault in check(runs))
    except Refusal as refusal:
        return Report(document, criteria, (read, names, (refusal.fault,)), scope.flow, None, budget.spent)
    reach = Reach(frozenset(runs.reach.entering), frozenset(runs.reach.taken), frozenset(runs.reach.unhandled))
    return Report(document, criteria, (read, names, found), scope.flow, reach, budget.spent)

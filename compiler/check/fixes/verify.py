"""Find the one fix that a fault has, by trying what is proposed for it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import FIX_BUDGET, MOST_DETAILED
from plan_compiler.check.fixes import flow_fixes, gate_fixes, group_fixes, input_fixes, name_fixes
from plan_compiler.check.fixes.trials import Trials
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.diagnostics.report import Phase, Report

_MOST_TRIES: Final = 8

# The proposals of one function are equally likely: if two of them work, neither is offered.
_RIVALS: Final[Mapping[Code, Callable[[Fault, Scope], Iterable[Fix]]]] = {
    Code.UNKNOWN_KIND: name_fixes.respell_kind,
    Code.UNKNOWN_STAGE: name_fixes.respell_stage,
    Code.UNKNOWN_SLOT: lambda *given: [*group_fixes.name_the_slot(*given), *name_fixes.respell_slot(*given)],
    Code.UNDECLARED_FIELD: name_fixes.declare_field,
    Code.IMPOSSIBLE_VALUE: lambda fault, scope: [*name_fixes.respell(fault), *name_fixes.count_the_list(fault, scope)],
    Code.DUPLICATE_SLOT: lambda *given: [*gate_fixes.mark_the_deputy(*given)] or name_fixes.rename_unread_slot(*given),
    Code.UNREACHABLE_STAGE: lambda *given: (
        [*group_fixes.start_at_the_group(*given), *group_fixes.add_the_branch(*given)]
        or flow_fixes.chain_stages(*given)
    ),
    Code.SHARED_STAGE: lambda *given: [*group_fixes.end_the_branch(*given), *group_fixes.unwire_the_fork(*given)],
    Code.RACE: group_fixes.take_items_in_order,
    Code.NOT_A_LIST: group_fixes.name_the_list,
    Code.WRONG_INPUT: lambda *given: [
        *input_fixes.list_what_is_taken(*given),
        *gate_fixes.list_what_was_cleared(*given),
    ],
    Code.MISSING_INPUT: flow_fixes.make_need_optional,
    Code.UNHANDLED_OUTCOME: flow_fixes.add_missing_edge,
    Code.IMPLICIT_FAILURE: flow_fixes.add_missing_edge,
    Code.UNBOUNDED_LOOP: flow_fixes.state_limit,
    Code.LOST_REVISION: flow_fixes.overwrite_the_original,
    Code.UNREAD_FEEDBACK: flow_fixes.pass_on_the_feedback,
    Code.UNREPAIRED_FAILURE: flow_fixes.end_failed,
}
# Proposals come best first, and the first that works is offered.
_RANKED: Final[Mapping[Code, Callable[[Fault, Scope], Iterable[Fix]]]] = {
    Code.DEAD_EDGE: flow_fixes.revive_edge,
    Code.GATE_BYPASSED: gate_fixes.meet_the_gate,
    Code.REROLLED_CHECK: flow_fixes.lead_back_to_the_work,
    Code.TEMPLATE_VALUE: input_fixes.give_the_named_slot,
}


class Fixer:
    def __init__(self, report: Report, budget: int = FIX_BUDGET, *, stand_alone: bool = True) -> None:
        """Prepare to fix a report's faults.

        Without `stand_alone`, a fix may hold only beside others, so the caller must judge the result.
        """
        self._report = report
        self.trials = Trials(report, budget, stand_alone)
        self._found: dict[int, Fix | None] = {}

    def fix_for(self, phase: Phase, fault: Fault) -> Fix | None:
        if id(fault) not in self._found:
            group = self._groups[id(fault)]
            self._found.update(zip(map(id, group), self.fixes_for(phase, group), strict=True))
        return self._found[id(fault)]

    def fixes_for(self, phase: Phase, faults: Sequence[Fault]) -> list[Fix | None]:
        """Return each fault's fix, or None.

        The first proposals of all the faults are tried together, then the second ones, and so on.
        """
        untried = [self._proposals(fault) for fault in faults]
        working: list[list[Fix]] = [[] for _ in faults]
        while turn := {place: proposals.pop(0) for place, proposals in enumerate(untried) if proposals}:
            outcomes = self.trials.outcomes(phase, [(faults[place], fix) for place, fix in turn.items()])
            for (place, fix), works in zip(turn.items(), outcomes, strict=True):
                # A rival that the budget left untried might have worked too.
                if works is None or (works and working[place]):
                    untried[place], working[place] = [], []
                elif works:
                    working[place] = [fix]
                    if faults[place].code in _RANKED:
                        untried[place] = []
        return [next(iter(fixes), None) for fixes in working]

    @cached_property
    def _groups(self) -> dict[int, list[Fault]]:
        """Map each fault to those whose fixes are found with its own.

        Only the first group of a code is ever printed.
        """
        groups: dict[int, list[Fault]] = {}
        for faults in by_code(self._report).values():
            start, end = 0, MOST_DETAILED
            while group := faults[start:end]:
                groups |= dict.fromkeys(map(id, group), group)
                start, end = end, 2 * end
        return groups

    @cached_property
    def _scope(self) -> Scope | None:
        flow, criteria = self._report.flow, self._report.criteria
        return Scope(flow, self._report.document.data, criteria.registry, criteria.offered) if flow else None

    def _proposals(self, fault: Fault) -> list[Fix]:
        scope = self._scope
        # With a key repeated, the data has lost a value that the text has.
        if self._report.document.repeated_keys or fault.keys is None or self.trials.budget <= 0:
            return []
        if scope is None:
            rivals = list(name_fixes.respell(fault)) or list(name_fixes.reshape(fault, self._report.document.data))
        elif fault.code in _RANKED:
            return list(islice(_RANKED[fault.code](fault, scope), _MOST_TRIES))
        else:
            rivals = list(_RIVALS[fault.code](fault, scope)) if fault.code in _RIVALS else []
        return rivals if len(rivals) <= _MOST_TRIES else []


def by_code(report: Report) -> dict[tuple[Phase, Code], list[Fault]]:
    """Group a report's faults by phase and code, each group in source order."""
    groups: dict[tuple[Phase, Code], list[Fault]] = {}
    for phase, fault in report.faults:
        groups.setdefault((phase, fault.code), []).append(fault)
    return groups

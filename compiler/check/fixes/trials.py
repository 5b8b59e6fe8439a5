"""Find out whether proposed fixes work.

Many are judged in one patched plan, and only a batch in doubt is split.
"""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Final, TypeAlias

from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.check.fixes.batches import Batch, patched, reroutes, sort_of, stages_changed
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.diagnostics.report import Phase, Report

# Maps each fix to the faults that it is to remove. Several faults often share a fix.
Claims: TypeAlias = Mapping[Fix, Sequence[Fault]]

_LEAST_COST: Final = 400
_CHARACTERS_PER_STEP: Final = 5


def cost_of(report: Report) -> int:
    """Estimate what it takes to patch this plan and judge it again, in steps of the analysis."""
    return report.analysis_steps + _LEAST_COST + len(json.dumps(report.document.data)) // _CHARACTERS_PER_STEP


class Effect:
    """An effect says what became of the faults of a plan, up to some phase, when the plan was patched."""

    def __init__(self, before: Report, after: Report, phase: Phase) -> None:
        known = Counter(map(_signature, _faults(before, phase)))
        self._removed = known - Counter(map(_signature, _faults(after, phase)))
        errors = [fault for fault in _faults(after, phase) if not fault.is_warning]
        added = Counter(map(_signature, errors)) - known
        #: The stages that were harmed. None stands for harm that is at no stage.
        self.harmed = {fault.stage for fault in errors if _signature(fault) in added} | _taken_out_of_gates(
            before, after
        )
        if len(after.phases) <= phase and not self.harmed:
            self.harmed.add(None)

    def removes(self, fault: Fault) -> bool:
        return _signature(fault) in self._removed

    def is_clear(self, claims: Claims) -> bool:
        """Say whether the fixes did no harm, and it is clear which of them removed which of two like faults."""
        claimed = Counter(mark for faults in claims.values() for mark in set(map(_signature, faults)))
        return not self.harmed and not any(0 < self._removed[mark] < count for mark, count in claimed.items())


class Trials:
    def __init__(self, report: Report, budget: int, stand_alone: bool) -> None:
        self._report, self._stand_alone = report, stand_alone
        #: How many steps are left, for all the faults of the plan together.
        self.budget = budget
        # The effect is None for a fix that does harm.
        self._effects: dict[tuple[Phase, Fix], Effect | None] = {}

    def outcomes(self, phase: Phase, proposals: Sequence[tuple[Fault, Fix]]) -> list[bool | None]:
        """Say of each fix whether it removes its fault and does no harm.

        The answer is None if the budget ran out first.
        """
        claims: dict[Fix, list[Fault]] = {}
        for fault, fix in proposals:
            claims.setdefault(fix, []).append(fault)
        effects = {fix: self._effects[phase, fix] for fix in claims if (phase, fix) in self._effects}
        for batch in self._batches(phase, [fix for fix in claims if fix not in effects]):
            effects |= self._settle(phase, {fix: claims[fix] for fix in batch.fixes})
        return [
            bool((effect := effects[fix]) and effect.removes(fault)) if fix in effects else None
            for fault, fix in proposals
        ]

    def _batches(self, phase: Phase, fixes: Iterable[Fix]) -> list[Batch]:
        by_sort: dict[Hashable, list[Batch]] = {}
        for fix in fixes:
            is_alone = self._stand_alone and phase is Phase.RUNS and reroutes(fix)
            batches = by_sort.setdefault(fix if is_alone else sort_of(fix), [])
            if not any(batch.admits(fix) for batch in batches):
                batches.append(Batch())
                batches[-1].admits(fix)
        return [batch for batches in by_sort.values() for batch in batches]

    def _settle(self, phase: Phase, claims: Claims) -> dict[Fix, Effect | None]:
        if self.budget <= 0:
            return {}
        report, fixes = self._report, list(claims)
        after = judge(Document(patched(report.document.data, fixes)), report.criteria, phase)
        self.budget -= cost_of(after)
        effect = Effect(report, after, phase)
        if len(fixes) == 1:
            # Only the effect of a single fix says something about other faults that propose it later.
            self._effects[phase, fixes[0]] = None if effect.harmed else effect
            return {fixes[0]: self._effects[phase, fixes[0]]}
        if effect.is_clear(claims):
            return dict.fromkeys(fixes, effect)
        suspects = {fix for fix in fixes if not effect.harmed.isdisjoint(self._stages(fix, claims[fix]))}
        if len(suspects) == len(fixes) > MOST_DETAILED:
            # Each has a new error at its own stage. Judging so many one by one would take quadratic time.
            return dict.fromkeys(fixes)
        if not 0 < len(suspects) < len(fixes):
            suspects = set(fixes[len(fixes) // 2 :])
        cleared = self._settle(phase, {fix: claims[fix] for fix in fixes if fix not in suspects})
        return cleared | self._settle(phase, {fix: claims[fix] for fix in fixes if fix in suspects})

    def _stages(self, fix: Fix, faults: Iterable[Fault]) -> set[str]:
        flow = self._report.flow
        changed = {flow.plan.stages[index].id for index in stages_changed(fix)} if flow else set()
        return changed | {fault.stage for fault in faults if fault.stage}


def _taken_out_of_gates(before: Report, after: Report) -> set[str | None]:
    if not (before.flow and after.flow):
        return set()
    gated = {
        kind for gate in before.criteria.registry.gates for kind in (gate.kind, gate.after, gate.before, gate.given)
    }
    pairs = zip(before.flow.plan.stages, after.flow.plan.stages, strict=True)
    return {old.id for old, new in pairs if old.kind in gated and old.kind != new.kind}


def _signature(fault: Fault) -> Hashable:
    return fault.code, fault.stage, fault.subject


def _faults(report: Report, last: Phase) -> Iterable[Fault]:
    return (fault for faults in report.phases[: last + 1] for fault in faults)

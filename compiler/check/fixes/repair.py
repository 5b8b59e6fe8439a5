"""Apply verified fixes, a batch at a time, until none is left."""

import json
from typing import Final

from plan_compiler.base.limits import FIX_BUDGET
from plan_compiler.check.fixes.batches import Batch, patched, sort_of
from plan_compiler.check.fixes.trials import Claims, Effect, cost_of
from plan_compiler.check.fixes.verify import Fixer, by_code
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.diagnostics.report import Phase, Report

# Someone who asks for a repair will wait longer than a server that asks for feedback.
_BUDGET: Final = 5 * FIX_BUDGET


class Repair:
    """Making a `Repair` repairs the plan of a report.

    `fixes` are those that were applied, and `report` is on the result.
    """

    def __init__(self, report: Report) -> None:
        self.report, self.budget = report, _BUDGET
        self.fixes: list[Fix] = []
        self._seen = {json.dumps(report.document.data)}
        while self._advance():
            pass
        #: False if the budget ran out while faults were still to be looked at.
        self.is_complete = self.budget > 0 or not self.report.faults

    def _advance(self) -> bool:
        """Apply one batch of fixes. Return False if no fix is left."""
        # Errors come first, since mending one often takes warnings with it.
        for (phase, _), faults in sorted(by_code(self.report).items(), key=lambda entry: entry[1][0].is_warning):
            fixer = Fixer(self.report, self.budget, stand_alone=False)
            claims: dict[Fix, list[Fault]] = {}
            for fault, fix in zip(faults, fixer.fixes_for(phase, faults), strict=True):
                if fix:
                    claims.setdefault(fix, []).append(fault)
            self.budget = fixer.trials.budget
            while claims:
                batch, sort = Batch(), sort_of(next(iter(claims)))
                if self._apply(
                    phase, {fix: claims.pop(fix) for fix in list(claims) if sort_of(fix) == sort and batch.admits(fix)}
                ):
                    return True
        return False

    def _apply(self, phase: Phase, claims: Claims) -> bool:
        """Apply all the fixes or, if they do not hold together, a part that does. No plan is visited twice."""
        data = patched(self.report.document.data, claims)
        if (text := json.dumps(data)) not in self._seen:
            after = judge(Document(data), self.report.criteria)
            self.budget -= cost_of(after)
            effect = Effect(self.report, after, phase)
            if effect.is_clear(claims) and all(any(map(effect.removes, faults)) for faults in claims.values()):
                self._seen.add(text)
                self.fixes += claims
                self.report = after
                return True
        entries, half = list(claims.items()), len(claims) // 2
        parts = (entries[:half], entries[half:]) if half else ()
        return any(self.budget > 0 and self._apply(phase, dict(part)) for part in parts)

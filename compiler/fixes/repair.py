"""Apply verified fixes, a batch at a time, until none is left."""

import json
from typing import Final

from attrs import frozen

from plan_compiler.faults import Fault
from plan_compiler.fixes.batches import Batch, patched, sort_of
from plan_compiler.fixes.fix import Fix
from plan_compiler.fixes.trials import Claims, Effect
from plan_compiler.fixes.verify import Fixer, by_code
from plan_compiler.judge import Phase, Verdict, judge
from plan_compiler.limits import FIX_BUDGET
from plan_compiler.readers.document import Document

# Someone who asks for a repair will wait longer than a server that asks for feedback.
_BUDGET: Final = 5 * FIX_BUDGET


@frozen
class Repair:
    fixes: tuple[Fix, ...]
    verdict: Verdict
    # False if the budget ran out while faults were still to be looked at.
    is_complete: bool


def repair(verdict: Verdict) -> Repair:
    repairer = _Repairer(verdict)
    while repairer.advance():
        pass
    is_complete = repairer.budget > 0 or not repairer.verdict.faults
    return Repair(tuple(repairer.fixes), repairer.verdict, is_complete)


class _Repairer:
    def __init__(self, verdict: Verdict) -> None:
        self.verdict, self.budget = verdict, _BUDGET
        self.fixes: list[Fix] = []
        self._seen = {json.dumps(verdict.document.data)}

    def advance(self) -> bool:
        """Apply one batch. False if no fix is left."""
        # Errors first: mending one often takes warnings with it.
        for (phase, _), faults in sorted(by_code(self.verdict).items(), key=lambda entry: entry[1][0].is_warning):
            fixer = Fixer(self.verdict, self.budget, stand_alone=False)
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
        data = patched(self.verdict.document.data, claims)
        if (text := json.dumps(data)) not in self._seen:
            after = judge(Document(data), self.verdict.terms)
            self.budget -= after.cost
            effect = Effect(self.verdict, after, phase)
            if effect.is_clear(claims) and all(any(map(effect.removes, faults)) for faults in claims.values()):
                self._seen.add(text)
                self.fixes += claims
                self.verdict = after
                return True
        entries, half = list(claims.items()), len(claims) // 2
        parts = (entries[:half], entries[half:]) if half else ()
        return any(self.budget > 0 and self._apply(phase, dict(part)) for part in parts)

"""Apply verified fixes, one at a time, until none is left."""

import json
from typing import Final

from attrs import frozen

from plan_compiler.fixes.fix import Fix
from plan_compiler.fixes.verify import Fixer
from plan_compiler.judge import Verdict, judge
from plan_compiler.limits import FIX_BUDGET
from plan_compiler.readers.document import Document
from plan_compiler.registry.json_values import Json

# Someone who asks for a repair will wait longer than a server that asks for feedback.
_BUDGET: Final = 5 * FIX_BUDGET


@frozen
class Repair:
    fixes: tuple[Fix, ...]
    verdict: Verdict
    # False if the budget ran out while faults were still to be looked at.
    is_complete: bool


def repair(verdict: Verdict) -> Repair:
    fixes: list[Fix] = []
    fixer, seen = Fixer(verdict, _BUDGET), {json.dumps(verdict.document.data)}
    while found := _next_fix(fixer, verdict, seen):
        fix, data = found
        fixes.append(fix)
        verdict = judge(Document(data), verdict.terms)
        fixer = Fixer(verdict, fixer.budget - verdict.cost)
    return Repair(tuple(fixes), verdict, is_complete=fixer.budget > 0 or not verdict.faults)


def _next_fix(fixer: Fixer, verdict: Verdict, seen: set[str]) -> tuple[Fix, Json] | None:
    """The first fix that gives a plan not yet in `seen`, and that plan, which is added to it."""
    # Errors first: mending one often takes warnings with it.
    for phase, fault in sorted(verdict.faults, key=lambda entry: entry[1].is_warning):
        if fix := fixer.fix_for(phase, fault):
            data = fix.applied_to(verdict.document.data)
            if (text := json.dumps(data)) not in seen:
                seen.add(text)
                return fix, data
    return None

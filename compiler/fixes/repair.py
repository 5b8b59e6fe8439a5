"""Apply verified fixes, one at a time, until none is left."""

import json
from typing import Final

from attrs import frozen

from plan_compiler.fixes.fix import Fix
from plan_compiler.fixes.verify import Fixer
from plan_compiler.judge import Verdict, judge
from plan_compiler.readers.document import Document

# Each fault looked at costs a few passes over the plan, so the work is counted in characters of plan.
_WORK: Final = 30_000_000
_LEAST_COST: Final = 15_000


@frozen
class Repair:
    fixes: tuple[Fix, ...]
    verdict: Verdict
    # False if the work ran out while faults were still to be looked at.
    is_complete: bool


def repair(verdict: Verdict) -> Repair:
    fixes: list[Fix] = []
    looks_left = max(_WORK // max(len(json.dumps(verdict.document.data)), _LEAST_COST), 1)
    seen = {json.dumps(verdict.document.data)}
    while True:
        fixer = Fixer(verdict)
        # Errors first: mending one often takes warnings with it.
        for phase, fault in sorted(verdict.faults, key=lambda entry: entry[1].is_warning):
            if not looks_left:
                return Repair(tuple(fixes), verdict, False)
            looks_left -= 1
            if fix := fixer.fix_for(phase, fault):
                data = fix.applied_to(verdict.document.data)
                if (text := json.dumps(data)) not in seen:
                    break
        else:
            return Repair(tuple(fixes), verdict, True)
        seen.add(text)
        fixes.append(fix)
        verdict = judge(Document(data), verdict.terms)

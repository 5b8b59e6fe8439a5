"""The errors of the later phases that an early fault keeps out of a report, so that one round can mend them all."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.check.fixes.batches import Batch, patched
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.phases import judge
from plan_compiler.check.set_aside import STAND_IN, Remainder
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import Phase, Report

_MOST_ROUNDS: Final = 8
# With more faults than this, an architect will write another plan anyway.
_MOST_FAULTS: Final = 5 * MOST_DETAILED


def later_errors(report: Report) -> Iterator[Diagnostic]:
    """Each round applies the verified fixes or, with none left, sets the faulty parts aside, and judges again."""
    if report.format != "native" or not isinstance(report.document.data, dict) or report.document.repeated_keys:
        return
    remainder, known = Remainder(report), {fault.code for _, fault in report.faults}
    for _ in range(_MOST_ROUNDS):
        if len(report.phases) > Phase.RUNS or not _clear_the_way(report, remainder):
            return
        report = judge(Document(remainder.data), remainder.criteria)
        fresh = [f for phase, f in report.faults if phase > Phase.READ and f.code not in known and not f.is_warning]
        standing = [fault for fault in islice(fresh, _MOST_FAULTS) if remainder.stands(fault, report)]
        known |= {fault.code for fault in standing}
        yield from (_without_a_place(fault, remainder) for fault in standing)


def _clear_the_way(report: Report, remainder: Remainder) -> bool:
    # A stage that nothing leads to does not hold the next phase back.
    blocking = [(phase, fault) for phase, fault in report.faults if fault.code != Code.UNREACHABLE_STAGE]
    if not 0 < len(blocking) <= _MOST_FAULTS:
        return False
    find, batch = report.find_fix or Fixer(report).fix_for, Batch()
    for fix in filter(None, (find(*entry) for entry in blocking)):
        batch.admits(fix)
    if not batch.fixes:
        return remainder.set_aside([fault for _, fault in blocking], report)
    remainder.data = patched(remainder.data, batch.fixes)
    return True


def _without_a_place(fault: Fault, remainder: Remainder) -> Diagnostic:
    """Parts have moved, so a pointer could mislead; and neither the run nor the help may show a stand-in."""
    name, joint = f"`{STAND_IN}`", "(?:, | or | and )"
    advice = re.sub(f"{name}{joint}|{joint}{name}", "", fault.help).replace(name, "none")
    trace = None if remainder.has_stand_ins else fault.trace
    return Diagnostic(evolve(fault, keys=None, help=advice, trace=trace), Document(None))

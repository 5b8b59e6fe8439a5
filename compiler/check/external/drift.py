"""How a plan and its registry differ from a lock."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.runtime.compiled import CompiledPlan


def drift(locked: CompiledPlan, live: CompiledPlan) -> Iterator[Fault]:
    advice = "undo the change, or lock the plan as a new revision with `--emit lock --parent`"
    for change in locked.diff(live):
        message = f"since the lock, {change}"
        yield Fault(Code.LOCK_DRIFT, change.keys, message, advice, change.stage, "differs from the lock")

"""A plan has drifted if it, or its config, differs from its lock."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.runtime.comparison import setting_changes
from plan_compiler.runtime.compiled import CompiledPlan, Lock


def drift(lock: Lock, live: CompiledPlan) -> Iterator[Fault]:
    """Yield a fault for each difference. A lock before format 3 did not bind the settings outside its digest."""
    advice = "undo the change, or lock the plan as a new revision with `--emit lock --parent`"
    settings = setting_changes(lock.plan, live) if lock.version >= 3 else ()
    for change in (*lock.plan.diff(live), *settings):
        message = f"since the lock, {change}"
        yield Fault(Code.LOCK_DRIFT, change.keys, message, advice, change.stage, "differs from the lock")

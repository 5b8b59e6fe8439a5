"""Checks of the world against a plan that was lowered from plan.json v3 or OpenPlanr."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from plan_compiler.compiled import CompiledPlan
from plan_compiler.conformance.baseline import baseline_faults
from plan_compiler.conformance.scope import scope_faults
from plan_compiler.diagnostics import Diagnostic
from plan_compiler.errors import ExecutionPlanRejected
from plan_compiler.faults import Fault
from plan_compiler.readers.document import Document


def check_baseline(plan: CompiledPlan, live: Mapping[str, object]) -> None:
    """Raise `ExecutionPlanRejected` unless a live snapshot is known to match a v3 plan's baseline."""
    _warnings(baseline_faults(plan, live))


def check_scope(
    plan: CompiledPlan, task: str, since: str, repository: str | Path | None = None
) -> tuple[Diagnostic, ...]:
    """Raise `ExecutionPlanRejected` if the changes since a git revision break a task's or chunk's file lists.

    Returns the warnings. Raises `ValueError` for an unknown task, revision or repository.
    """
    return _warnings(scope_faults(plan, task, since, None if repository is None else Path(repository)))


def _warnings(faults: Iterable[Fault]) -> tuple[Diagnostic, ...]:
    diagnostics = tuple(Diagnostic(fault, Document(None)) for fault in faults)
    if any(found.severity == "error" for found in diagnostics):
        raise ExecutionPlanRejected(diagnostics)
    return diagnostics

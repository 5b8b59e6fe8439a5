"""Take a plan in any format to its report, and a clean report to a compiled plan."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.check.task_plans import barred_by_gates, judge_native, judge_tasks, read_tasks
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import FORMAT_TITLES, Criteria, Format, Phase, Report
from plan_compiler.read.load import format_of, load_document, spec_directory_of
from plan_compiler.registry.formats import planning_in
from plan_compiler.runtime.compiled import CompiledPlan


def examine(
    plan: object, criteria: Criteria, stated: Format | None = None, name: str | None = None, *, parallel: bool = False
) -> Report:
    """Read and judge a plan, and return its report. A path that cannot be read raises `OSError`.

    `name` is what to call a plan that is given as text. With `parallel`, the independent tasks of a v3 or OpenPlanr
    plan run at once. A native plan says so itself.
    """
    if stated not in (None, *FORMAT_TITLES):
        raise ValueError(f"format must be one of {', '.join(FORMAT_TITLES)}")
    source, config = str(plan) if isinstance(plan, Path) else name or "<plan>", criteria.registry.source
    folder = spec_directory_of(plan) if isinstance(plan, Path) else None
    found: Format = stated or ("openplanr" if folder else "native")
    document = Document(None)
    try:
        if (found == "openplanr") != (folder is not None):
            message = (
                f"the plan was to be in {FORMAT_TITLES[found]}, but it is {'' if folder else 'not '}a spec directory"
            )
            raise Refusal(Fault(Code.INVALID_SHAPE, None, message, "name its real format, or none"))
        if folder is None:
            document = load_document(plan, name)
            found = stated or format_of(document.data)
        if found == "native":
            judged = judge_native(document, criteria)
            return evolve(judged, source=source, config=config, find_fix=_fix_finder(judged))
        graph, faults = read_tasks(folder or document)
    except Refusal as refusal:
        return Report(document, criteria, ((refusal.fault,),), source=source, config=config, format=found)
    report = Report(document, criteria, (), source=source, config=config, format=found)
    report = judge_tasks(report, graph, faults, parallel)
    return barred_by_gates(report, criteria) if criteria.registry.gates and stated is None else report


def _fix_finder(report: Report) -> Callable[[Phase, Fault], Fix | None]:
    """Return what finds the report's fixes. It loads their code when the first is asked for, which is seldom."""

    @cache
    def finder() -> Callable[[Phase, Fault], Fix | None]:
        from plan_compiler.check.fixes.verify import Fixer

        return Fixer(report).fix_for

    return lambda phase, fault: finder()(phase, fault)


def compiled_from(report: Report, path: Path | None = None, goal: str | None = None) -> CompiledPlan:
    """Return the report's plan, or raise its rejection. A `goal` replaces one that an architect reworded."""
    if report.flow is None or not report.ok:
        from plan_compiler.check.error_recovery import later_errors

        raise ExecutionPlanRejected(report.diagnostics, report.config, partial(later_errors, report))
    plan = CompiledPlan.of(report.flow, report.criteria.registry, report.diagnostics, path and path.absolute())
    if any(kind.schema.describes_plans for kind in plan.kinds.values()):
        kinds = {name: planning_in(report.criteria.registry, kind) for name, kind in plan.kinds.items()}
        plan = evolve(plan, kinds=kinds)
    if goal is not None:
        plan = evolve(plan, normalised=evolve(plan.normalised, goal=goal))
    return plan

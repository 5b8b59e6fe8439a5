"""From a plan in any format to its report, and from a clean report to a compiled plan."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.check.external.history import history_faults
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.look_ahead import later_errors
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import FORMAT_TITLES, Criteria, Format, Report
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.read.dependencies import DETAIL_KEYS, WORK_KIND, WorkGraph, as_tasks, is_lowered, lower
from plan_compiler.read.file_races import races, with_races, work_in
from plan_compiler.read.load import format_of, load_document, spec_directory_of
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.amending import amended
from plan_compiler.registry.plan_kind import planning_in
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.schemas import published


def examine(
    plan: object, criteria: Criteria, stated: Format | None = None, name: str | None = None, *, parallel: bool = False
) -> Report:
    """`name` is what to call a plan that is given as text. A path that cannot be read raises `OSError`.

    With `parallel`, the independent tasks of a v3 or OpenPlanr plan run at once. A native plan says so itself.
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
            judged = _native(document, criteria, is_stated=stated is not None)
            return evolve(judged, source=source, config=config, find_fix=Fixer(judged).fix_for)
        if criteria.registry.gates and stated is None:
            raise Refusal(_ungated(found, criteria.registry))
        graph, faults = _read_other(folder or document)
    except Refusal as refusal:
        return Report(document, criteria, ((refusal.fault,),), source=source, config=config, format=found)
    if parallel and all(fault.is_warning for fault in faults):
        faults = with_races(graph.work, faults)
    report = Report(document, criteria, (criteria.graded(faults),), source=source, config=config, format=found)
    report = evolve(report, tasks=as_tasks(graph.work))
    return _lowered(report, graph, parallel) if all(fault.is_warning for fault in faults) else report


def compiled_from(
    report: Report, path: Path | None = None, goal: str | None = None, continuing: Run | None = None
) -> CompiledPlan:
    """A `goal` replaces the plan's own, which an architect may have reworded."""
    if report.flow is None or not report.ok:
        raise ExecutionPlanRejected(report.diagnostics, report.config, partial(later_errors, report))
    plan = CompiledPlan.of(report.flow, report.criteria.registry, report.diagnostics, path and path.absolute())
    if any(kind.schema.describes_plans for kind in plan.kinds.values()):
        kinds = {name: planning_in(report.criteria.registry, kind) for name, kind in plan.kinds.items()}
        plan = evolve(plan, kinds=kinds)
    if goal is not None:
        plan = evolve(plan, normalised=evolve(plan.normalised, goal=goal))
    if continuing is None:
        return plan
    if changes := [report.as_written(fault) for fault in history_faults(plan, continuing)]:
        raise ExecutionPlanRejected(report.with_faults(changes).diagnostics, report.config)
    return plan.following(continuing.plan)


def _native(document: Document, criteria: Criteria, *, is_stated: bool) -> Report:
    """A lowered plan may come back as native data. Its stages have a kind now, so gates apply to it."""
    registry = criteria.registry
    if not is_lowered(document.data) or not registry.stage_fields.keys().isdisjoint(DETAIL_KEYS):
        return judge(document, criteria)
    lowered = _registry_for_lowered_plans(registry)
    if registry.gates or is_stated:
        stage_fields = {**registry.stage_fields, **lowered.stage_fields}
        lowered = amended(registry, stage_fields=stage_fields, warnings=lowered.warnings)
    report = judge(document, evolve(criteria, registry=lowered))
    return report.with_faults(races(work_in(report.flow.plan))) if report.flow and report.ok else report


def _read_other(plan: Path | Document) -> tuple[WorkGraph, Sequence[Fault]]:
    # These readers bring in cattrs, YAML and Markdown, which a native plan should not wait for.
    if isinstance(plan, Path):
        from plan_compiler.read.openplanr.spec_reader import read_openplanr

        return read_openplanr(plan)
    from plan_compiler.read.v3.feature_reader import read_v3
    from plan_compiler.read.v3.feature_rules import chunks_as_work

    graph, faults = read_v3(plan)
    if not graph.work and isinstance(plan.data, dict):
        # A rejected plan is still drawn, from as much of its chunks as can be read.
        graph = WorkGraph(work=tuple(chunks_as_work(plan.data)))
    return graph, faults


def _lowered(report: Report, graph: WorkGraph, parallel: bool) -> Report:
    data, origins = lower(graph, parallel)
    registry = _registry_for_lowered_plans(report.criteria.registry)
    native = judge(Document(data), Criteria(registry))
    criteria = evolve(report.criteria, registry=registry)
    report = evolve(report, criteria=criteria, flow=native.flow, reach=native.reach, origins=origins)
    return evolve(report, phases=((*report.phases[0], *(report.as_written(fault) for _, fault in native.faults)),))


@lru_cache(maxsize=32)
def _registry_for_lowered_plans(config: Registry) -> Registry:
    """The work may run at once because its file lists are checked for races. The config's budgets still bind it."""
    cost = config.kinds[WORK_KIND].cost if WORK_KIND in config.kinds else 0
    kinds = {WORK_KIND: Kind(published(f"kinds/{WORK_KIND}"), concurrent=True, cost=cost)}
    details = dict.fromkeys(DETAIL_KEYS, {"type": "object"})  # noqa: RUF024 (only read)
    # A task that needs another builds on its work, and is no revision of it.
    warnings = {**config.warnings, Code.LOST_REVISION: "off"}
    return amended(config, kinds=kinds, gates=(), stage_fields=details, required_stage_fields=(), warnings=warnings)


def _ungated(found: Format, registry: Registry) -> Fault:
    message = (
        f"the plan is in {FORMAT_TITLES[found]}, whose steps have no kinds, so a run would pass the gate that "
        f"demands {gate_in_words(registry.gates[0])}"
    )
    advice = (
        f'write a native plan or, to accept that no gate applies, pass `--input-format {found}` or format="{found}"'
    )
    return Fault(Code.GATE_BYPASSED, () if found == "v3" else None, message, advice)

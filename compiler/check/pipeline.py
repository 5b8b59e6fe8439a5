"""From a plan in any format to its report, and from a clean report to a compiled plan."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.check.fixes.verify import Fixer
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal
from plan_compiler.diagnostics.rejection import ExecutionPlanRejected
from plan_compiler.diagnostics.report import FORMAT_TITLES, Criteria, Format, Report
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.read.dependencies import DETAIL_KEYS, WORK_KIND, WorkGraph, is_lowered, lower
from plan_compiler.read.load import format_of, load_document, spec_directory_of
from plan_compiler.registry import Registry
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.schemas import published


def examine(plan: object, criteria: Criteria, stated: Format | None = None, name: str | None = None) -> Report:
    """`name` is what to call a plan that is given as text. A path that cannot be read raises `OSError`."""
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
            if is_lowered(document.data):
                criteria = evolve(
                    criteria, registry=_with_detail_keys(criteria.registry, is_stated_native=stated is not None)
                )
            judged = judge(document, criteria)
            return evolve(judged, source=source, config=config, find_fix=Fixer(judged).fix_for)
        if criteria.registry.gates and stated is None:
            raise Refusal(_ungated(found, criteria.registry))
        graph, faults = _read_other(folder or document)
    except Refusal as refusal:
        return Report(document, criteria, ((refusal.fault,),), source=source, config=config, format=found)
    report = Report(document, criteria, (criteria.graded(faults),), source=source, config=config, format=found)
    return _lowered(report, graph) if all(fault.is_warning for fault in faults) else report


def compiled_from(report: Report, path: Path | None = None, goal: str | None = None) -> CompiledPlan:
    """A `goal` replaces the plan's own, which an architect may have reworded."""
    if report.flow is None or not report.ok:
        raise ExecutionPlanRejected(report.diagnostics, report.config)
    plan = CompiledPlan.of(report.flow, report.criteria.registry, report.diagnostics, path and path.absolute())
    return plan if goal is None else evolve(plan, normalised=evolve(plan.normalised, goal=goal))


def _read_other(plan: Path | Document) -> tuple[WorkGraph, Sequence[Fault]]:
    # These readers bring in cattrs, YAML and Markdown, which a native plan should not wait for.
    if isinstance(plan, Path):
        from plan_compiler.read.openplanr.spec_reader import read_openplanr

        return read_openplanr(plan)
    from plan_compiler.read.v3.feature_reader import read_v3

    return read_v3(plan)


def _lowered(report: Report, graph: WorkGraph) -> Report:
    data, origins = lower(graph)
    registry = _registry_for_lowered_plans()
    native = judge(Document(data), Criteria(registry))
    criteria = evolve(report.criteria, registry=registry)
    report = evolve(report, criteria=criteria, flow=native.flow, reach=native.reach, origins=origins)
    return evolve(report, phases=((*report.phases[0], *(report.as_written(fault) for _, fault in native.faults)),))


@cache
def _registry_for_lowered_plans() -> Registry:
    details = dict.fromkeys(DETAIL_KEYS, {"type": "object"})  # noqa: RUF024 (only read)
    return Registry({WORK_KIND: published(f"kinds/{WORK_KIND}")}, stage_fields=details)


def _with_detail_keys(registry: Registry, *, is_stated_native: bool) -> Registry:
    """For a lowered plan that comes back as native data. Its stages have a kind now, so gates apply to it."""
    lowered = _registry_for_lowered_plans()
    if not registry.stage_fields.keys().isdisjoint(DETAIL_KEYS):
        return registry
    if not registry.gates and not is_stated_native:
        return Registry(lowered.kinds, stage_fields=lowered.stage_fields, warnings=registry.warnings)
    return Registry(
        registry.kinds,
        gates=registry.gates,
        stage_fields={**registry.stage_fields, **lowered.stage_fields},
        required_stage_fields=registry.required_stage_fields,
        warnings=registry.warnings,
        source=registry.source,
    )


def _ungated(found: Format, registry: Registry) -> Fault:
    message = (
        f"the plan is in {FORMAT_TITLES[found]}, whose steps have no kinds, so a run would pass the gate that "
        f"demands {gate_in_words(registry.gates[0])}"
    )
    advice = (
        f'write a native plan or, to accept that no gate applies, pass `--input-format {found}` or format="{found}"'
    )
    return Fault(Code.GATE_BYPASSED, () if found == "v3" else None, message, advice)

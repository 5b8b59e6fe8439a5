"""Lower a v3 or OpenPlanr plan, which is a list of tasks, to a native plan, and judge that."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import FORMAT_TITLES, Criteria, Report
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.read.dependencies import DETAIL_KEYS, WORK_KIND, WorkGraph, as_tasks, is_lowered, lower
from plan_compiler.read.file_races import races, with_races, work_in
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.registry import amended
from plan_compiler.schemas import published

_DETAILS: Final = {key: {"type": "object"} for key in DETAIL_KEYS}


def judge_native(document: Document, criteria: Criteria) -> Report:
    """Judge a native plan by the config's own kinds, gates and warnings, whatever the plan holds.

    A lowered plan may come back as native data. Its stages may keep their details, which only add a check of the file
    lists. Anyone can write such keys, so they must never make a verdict milder.
    """
    registry = criteria.registry
    if not is_lowered(document.data) or not registry.stage_fields.keys().isdisjoint(DETAIL_KEYS):
        return judge(document, criteria)
    with_details = amended(registry, stage_fields={**registry.stage_fields, **_DETAILS})
    report = judge(document, evolve(criteria, registry=with_details))
    return report.with_faults(races(work_in(report.flow.plan))) if report.flow and report.ok else report


def read_tasks(plan: Path | Document) -> tuple[WorkGraph, Sequence[Fault]]:
    # These readers bring in YAML and Markdown, which a native plan should not wait for.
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


def judge_tasks(report: Report, graph: WorkGraph, faults: Sequence[Fault], parallel: bool) -> Report:
    """Return the report with the reader's faults and, if none is an error, with those of the lowered plan."""
    if parallel and all(fault.is_warning for fault in faults):
        faults = with_races(graph.work, faults)
    report = evolve(report, phases=(report.criteria.graded(faults),), tasks=as_tasks(graph.work))
    if not all(fault.is_warning for fault in faults):
        return report
    data, origins = lower(graph, parallel)
    registry = _registry_for_lowered_plans(report.criteria.registry)
    native = judge(Document(data), Criteria(registry))
    criteria = evolve(report.criteria, registry=registry)
    report = evolve(report, criteria=criteria, flow=native.flow, reach=native.reach, origins=origins)
    return evolve(report, phases=((*report.phases[0], *(report.as_written(fault) for _, fault in native.faults)),))


@lru_cache(maxsize=32)
def _registry_for_lowered_plans(config: Registry) -> Registry:
    """Return the registry for tasks.

    They may run at once, as their file lists are checked for races. The config's budgets bind them.
    """
    cost = config.kinds[WORK_KIND].cost if WORK_KIND in config.kinds else 0
    kinds = {WORK_KIND: Kind(published(f"kinds/{WORK_KIND}"), concurrent=True, cost=cost)}
    # A task that needs another builds on its work, and is no revision of it.
    warnings = {**config.warnings, Code.LOST_REVISION: "off"}
    return amended(config, kinds=kinds, gates=(), stage_fields=_DETAILS, required_stage_fields=(), warnings=warnings)


def barred_by_gates(report: Report, criteria: Criteria) -> Report:
    """Reject a task plan under a config with gates. It keeps its tasks and its flow, so that it can still be shown."""
    found, registry = report.format, criteria.registry
    message = (
        f"the plan is in {FORMAT_TITLES[found]}, whose steps have no kinds, so a run would pass the gate that "
        f"demands {gate_in_words(registry.gates[0])}"
    )
    advice = (
        f'write a native plan or, to accept that no gate applies, pass `--input-format {found}` or format="{found}"'
    )
    fault = Fault(Code.GATE_BYPASSED, () if found == "v3" else None, message, advice)
    # The runs were explored without the gates, so they say nothing under this config.
    return evolve(report, criteria=criteria, reach=None, phases=((fault, *report.phases[0]),))

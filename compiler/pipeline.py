"""From a plan in any format to its report."""

from functools import cache
from pathlib import Path

from attrs import evolve

from plan_compiler.checks.runs.gates import demand
from plan_compiler.faults import Code, Fault, Refusal
from plan_compiler.judge import Terms, Verdict, judge
from plan_compiler.readers.dependencies import DETAIL_KEYS, WORK_KIND, Reading, is_lowered, lower
from plan_compiler.readers.document import Document
from plan_compiler.readers.load import FORMAT_TITLES, Format, format_of, load_document, spec_directory_of
from plan_compiler.registry import Registry
from plan_compiler.report import Report
from plan_compiler.schemas import published


def examine(plan: object, terms: Terms, stated: Format | None = None, name: str | None = None) -> Report:
    """`name` is what to call a plan that is given as text. A path that cannot be read raises `OSError`."""
    if stated not in (None, *FORMAT_TITLES):
        raise ValueError(f"format must be one of {', '.join(FORMAT_TITLES)}")
    source, config = str(plan) if isinstance(plan, Path) else name or "<plan>", terms.registry.source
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
                terms = evolve(terms, registry=_with_detail_keys(terms.registry, is_stated_native=stated is not None))
            return Report(source, config, found, judge(document, terms))
        if terms.registry.gates and stated is None:
            raise Refusal(_ungated(found, terms.registry))
        reading = _read_other(folder or document)
    except Refusal as refusal:
        return Report(source, config, found, Verdict(document, terms, ((refusal.fault,),)))
    return _lowered(
        Report(source, config, found, Verdict(reading.document, terms, (terms.graded(reading.faults),))), reading
    )


def _read_other(plan: Path | Document) -> Reading:
    # These readers bring in cattrs, YAML and Markdown, which a native plan should not wait for.
    if isinstance(plan, Path):
        from plan_compiler.readers.openplanr.reader import read_openplanr

        return read_openplanr(plan)
    from plan_compiler.readers.v3.reader import read_v3

    return read_v3(plan)


def _lowered(report: Report, reading: Reading) -> Report:
    if not all(fault.is_warning for fault in reading.faults):
        return report
    data, origins = lower(reading)
    native = judge(Document(data), Terms(_registry_for_lowered_plans()))
    report = evolve(report, origins=origins)
    faults = (*report.verdict.phases[0], *(report.as_written(fault) for _, fault in native.faults))
    terms = evolve(report.verdict.terms, registry=native.terms.registry)
    return evolve(report, verdict=evolve(native, document=reading.document, terms=terms, phases=(faults,)))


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
        f"demands {demand(registry.gates[0])}"
    )
    advice = (
        f'write a native plan or, to accept that no gate applies, pass `--input-format {found}` or format="{found}"'
    )
    return Fault(Code.GATE_BYPASSED, () if found == "v3" else None, message, advice)

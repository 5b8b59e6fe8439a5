"""A caller offers inputs to the architect, each by the name of a kind or by a pydantic class."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from plan_compiler.base.codes import Code
from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.words import one_of, quote
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.report import Criteria, Report
from plan_compiler.registry import Kind, Registry
from plan_compiler.registry.registry import amended
from plan_compiler.registry.schema import Model, Schema

if TYPE_CHECKING:
    from plan_compiler.runtime.run import Run

Inputs: TypeAlias = Mapping[str, str | Model]


def criteria_for(registry: Registry, inputs: Inputs | None, strict: bool, run: Run | None = None) -> Criteria:
    """Return what to judge a plan by.

    An unregistered class, or the kind of a run's input, becomes a kind for inputs only.
    """
    if run is not None:
        from plan_compiler.runtime.run import Run

        if not isinstance(run, Run):
            raise TypeError(f"a revision continues a `Run`, not a {type(run).__name__}; `resume` a saved one first")
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"`inputs` must map each slot to its kind or class, not be a {type(inputs).__name__}")
    kinds = dict(registry.kinds)
    if run is not None:
        kinds |= {entry.kind: run.plan.kinds[entry.kind] for entry in run.plan.inputs if entry.kind not in kinds}
    offered = {}
    for name, stated in (inputs or {}).items():
        with concerning("inputs"):
            offered[name] = _kind_name(quote(name), stated, kinds)
    if added := kinds.keys() - registry.kinds.keys():
        registry = amended(registry, kinds=kinds, input_only=registry.input_only | added)
    return Criteria(registry, None if inputs is None else offered, strict)


def dropped_inputs(report: Report) -> Iterator[Fault]:
    taken = {entry.name for entry in report.flow.plan.inputs} if report.flow else set()
    # Where a slot is unknown, the input may be what was meant.
    if report.flow is None or any(fault.code == Code.UNKNOWN_SLOT for _, fault in report.faults):
        return
    for name, kind in (report.criteria.offered or {}).items():
        if name not in taken:
            message = f"the caller supplies the input {quote(name)}, but the plan leaves it out, so no stage sees it"
            advice = f"list it under `inputs`, with kind {quote(kind)}, and in the `needs` of the stages that use it"
            yield Fault(Code.UNUSED_INPUT, (), message, advice, subject=name)


def _kind_name(slot: str, stated: str | Model, kinds: dict[str, Kind]) -> str:
    if isinstance(stated, str) and stated in kinds:
        return stated
    if not isinstance(stated, type) or not hasattr(stated, "model_json_schema"):
        raise RegistryError(f"{slot} must map to the name of a kind, or to a pydantic model class: {one_of(kinds)}")
    matches = [name for name, kind in kinds.items() if kind.schema.model is stated]
    if len(matches) > 1:
        raise RegistryError(f"the class of {slot} is that of several kinds, so name one: {one_of(matches)}")
    if matches:
        return matches[0]
    schema, name = Schema(stated), stated.__name__
    if kinds.setdefault(name, Kind(schema, llm_emitted=False)).schema != schema:
        raise RegistryError(f"the class of {slot} is not the kind {quote(name)}; register it under another name")
    return name

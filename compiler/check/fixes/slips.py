"""Proposals for plans that keep the promise, but lose work, feedback or a failure."""

from collections.abc import Iterator

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, add, replace
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Edge


def overwrite_the_original(fault: Fault, scope: Scope) -> Iterator[Fix]:
    name = fault.stage or ""
    keys = ("stages", scope.flow.index[name])
    assert isinstance(fault.subject, tuple)
    for old in fault.subject:
        patch = [replace((*keys, "produces"), old), add((*keys, "overwrites"), True)]
        yield Fix(f"have {quote(name)} overwrite {quote(old)}", patch)


def pass_on_the_feedback(fault: Fault, scope: Scope) -> Iterator[Fix]:
    name, slot = fault.stage or "", str(fault.subject)
    yield Fix(f"add {quote(slot)} to `optional_needs` of {quote(name)}", _giving(scope.flow, name, slot))


def lead_back_to_the_work(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """To the latest stage before the check that wrote what it judges, which is then given the answer."""
    flow, edge, check = scope.flow, fault.subject, scope.flow.stages[fault.stage or ""]
    assert isinstance(edge, Edge)
    writers = {name for slot in check.needs for name in flow.slots.writers.get(slot, ())}
    before = [
        name
        for name in writers
        if flow.branch_of.get(name) is flow.branch_of[edge.target] and flow.position[name] < flow.position[edge.target]
    ]
    if before:
        name = max(before, key=flow.position.__getitem__)
        patch = [replace(("edges", edge.index, "to"), name), *_giving(flow, name, check.produces)]
        yield Fix(f"lead the edge back to {quote(name)}, with {quote(check.produces)} to learn from", patch)


def end_failed(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """After the last of the stages that only the handler leads to, so that all of the clean-up still runs."""
    flow, name = scope.flow, fault.stage or ""
    while len(onward := flow.edges(name)) == 1 and flow.sources.get(onward[0].target, {}).keys() == {name}:
        if onward[0].target in (fault.stage, flow.plan.start):
            return
        name = onward[0].target
    edges = [edge for edge in flow.outgoing[name] if edge.target == DONE] or (onward if len(onward) == 1 else [])
    if edges:
        yield Fix(f"lead {quote(name)} to `failed`", [replace(("edges", edge.index, "to"), FAILED) for edge in edges])


def _giving(flow: Flow, name: str, slot: str) -> list[dict[str, Json]]:
    stage = flow.stages[name]
    if slot in stage.needs + stage.optional_needs:
        return []
    return [add(("stages", flow.index[name], "optional_needs"), [*stage.optional_needs, slot])]

"""Point a gate's fault at the number to change, if an edge's threshold is what lets its run by."""

import math
from collections.abc import Callable, Iterable, Iterator

from attrs import evolve, frozen

from plan_compiler.base.conditions import FieldCompare, FieldTest, is_met, tests_in
from plan_compiler.base.json_values import Json, Keys, is_number
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Cause, Fault, Trace, TraceInput
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Gate


@frozen
class _Threshold:
    """An edge's comparison, whose number lies among the values that the gate's test of that field refuses."""

    edge: Edge
    keys: Keys
    test: FieldCompare
    wanted: FieldTest
    #: The gate's test is its `unless`, and not that of its check.
    is_exemption: bool

    def lets_by(self, value: Json) -> bool:
        """Say whether the gate refuses the value, and yet the edge treats it as the nearest value that passes."""
        passing: Json = self.wanted.value
        if isinstance(self.wanted, FieldCompare) and self.wanted.op in ("lt", "gt"):
            passing = math.nextafter(passing, math.inf if self.wanted.op == "gt" else -math.inf)
        is_refused = is_number(value) and not is_met(self.wanted, value)
        return is_refused and is_met(self.test, value) == is_met(self.test, passing)

    def explains(self, trace: Trace) -> bool:
        if self.is_exemption:
            return (trace.doubts[0].cause, trace.doubts[0].slot) == (Cause.UNSEEN, self.test.artifact)
        return trace.doubts[0].cause in (Cause.OBJECTION, Cause.REJECTED)


def at_thresholds(
    faults: Iterable[Fault], flow: Flow, gate: Gate, exemption: Callable[[str], FieldTest | None] = lambda _: None
) -> Iterator[Fault]:
    """Yield a gate's faults. Only the first are moved, since each takes a search for its run."""
    loose: list[_Threshold] | None = None
    for number, fault in enumerate(faults):
        loose = list(_loose_thresholds(flow, gate, exemption)) if loose is None else loose
        trace = fault.trace() if loose and fault.trace and number < MOST_DETAILED else None
        found = _culprit(flow, loose, trace) if trace else None
        yield _moved(fault, found) if found else fault


def _moved(fault: Fault, found: _Threshold) -> Fault:
    advice = (
        f"the edge from {quote(found.edge.source)} to {quote(found.edge.target)} tests {in_words(found.test)}, but the "
        f"gate's threshold is {in_words(found.wanted)}; {fault.help}"
    )
    return evolve(fault, keys=(*found.keys, "value"), label="looser than the gate", help=advice)


def _loose_thresholds(flow: Flow, gate: Gate, exemption: Callable[[str], FieldTest | None]) -> Iterator[_Threshold]:
    for edge in flow.plan.edges:
        for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
            if isinstance(test, FieldCompare):
                is_answer = gate.kind is not None and flow.slots.kinds.get(test.artifact) == gate.kind
                wanted = gate.test(test.artifact) if is_answer else exemption(test.artifact)
                if wanted and wanted.field == test.field and is_number(wanted.value) and not is_met(wanted, test.value):
                    yield _Threshold(edge, keys, test, wanted, not is_answer)


def _culprit(flow: Flow, loose: list[_Threshold], trace: Trace) -> _Threshold | None:
    """Return the last threshold that lets the run by. One on an edge that it takes beats one that it passes over."""
    by_source: dict[str, list[_Threshold]] = {}
    for one in (one for one in loose if one.explains(trace)):
        by_source.setdefault(one.edge.source, []).append(one)
    values: dict[str, Json] = {}
    found: dict[bool, _Threshold] = {}
    for step in trace.steps:
        values[step.input if isinstance(step, TraceInput) else flow.stages[step.stage].produces] = step.fields
        if isinstance(step, TraceInput) or step.outcome != "succeeded" or step.edge is None:
            continue
        for one in by_source.get(step.stage, ()):
            value = values.get(one.test.artifact, {}).get(one.test.field)
            if one.edge.index <= step.edge.index and one.lets_by(value):
                found[one.edge.index == step.edge.index] = one
    return found.get(True) or found.get(False)

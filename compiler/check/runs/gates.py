"""The rule on gates."""

from collections.abc import Iterator
from functools import partial

from plan_compiler.base.codes import Code
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.check.analysis import doubts
from plan_compiler.check.analysis.exploration import Exploration
from plan_compiler.diagnostics.faults import Fault, Refusal, Trace, TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.registry import Gate


def bypassed_gates(runs: Exploration) -> Iterator[Fault]:
    if runs.registry.gates:
        kinds = {runs.flow.stages[name].kind for name in runs.entering}
        for gate in runs.registry.gates:
            if {gate.after, gate.before} - {None} <= kinds:
                yield from _faults(runs, gate)


def _faults(runs: Exploration, gate: Gate) -> list[Fault]:
    try:
        return list(_bypasses(runs.following(gate), gate))
    except Refusal:
        found = [fault for one in runs.following_each_doubt(gate) for fault in _bypasses(one, gate)]
        return list({fault.keys: fault for fault in reversed(found)}.values())


def _bypasses(runs: Exploration, gate: Gate) -> Iterator[Fault]:
    flow, advice = runs.flow, _advice(gate)
    unmet = f"without {gate_in_words(gate)}, or despite one that did not pass"
    if gate.never:
        unmet = f"though a {quote(gate.after or '')} stage has run"
    for name, formula in runs.barred.items():
        if name != DONE and (barred := runs.where(runs.at(name), formula)):
            yield Fault(
                Code.GATE_BYPASSED,
                ("stages", flow.index[name], "id"),
                f"a run can start stage {quote(name)} {unmet}",
                advice,
                name,
                "guarded by a gate",
                subject=gate,
                trace=runs.tracer.to_stage({name: barred}),
                ending=partial(_ending, f"{quote(name)} starts", gate, flow),
            )
    # A `for_each` has two ways to fail, and both take the same edge.
    reported: set[int] = set()
    for link in runs.links if DONE in runs.barred else ():
        move, edge = link[0], link[1].edge
        if edge is None or link[1].target != DONE or edge.index in reported:
            continue
        if barred := runs.where(runs.along(link), runs.barred[DONE]):
            reported.add(edge.index)
            yield Fault(
                Code.GATE_BYPASSED,
                ("edges", edge.index, "to"),
                f"a run can end `done` after {quote(edge.source)} {unmet}",
                advice,
                edge.source,
                "guarded by a gate",
                subject=(gate, edge),
                trace=runs.tracer.through(link, runs.at(move.source), barred),
                ending=partial(_ending, "the run reports success", gate, flow),
            )


def _advice(gate: Gate) -> str:
    guarded = f"any {quote(gate.before)} stage" if gate.before else "`done`"
    if gate.kind is None or gate.field is None:
        return f"the config bars {guarded} once a {quote(gate.after or '')} stage has run: lead that run to `failed`"
    given = f", list each {quote(gate.after)} slot in its `needs`" if gate.after and not gate.sees_all else ""
    return (
        f"the config demands {gate_in_words(gate)} before {guarded}: run such a stage on the way{given}, and go on "
        f"only along an edge that tests {clipped(gate.field)} = {literal(gate.value)}. Each {quote(gate.kind)} that "
        "ran must have passed, so lead the other outcomes back for another try, or to `failed`"
    )


def _ending(event: str, gate: Gate, flow: Flow, trace: Trace) -> str:
    """Names the plainest of the doubts that the run ends with."""
    steps = [step for step in trace.steps if isinstance(step, TraceStep) and step.outcome != "exhausted"]
    works = [step.stage for step in steps if flow.stages[step.stage].kind == gate.after]
    if gate.never:
        return f"so {event}, though {quote(works[-1])} has run"
    kind = quote(gate.kind or "")
    doubt = doubts.plainest(trace.flags)
    assert doubt is not None
    what, stage, *details = doubt
    slot, since = quote(details[0]), f" since {quote(works[-1])}" if works else ""
    if works and flow.branches:
        since = f" after each {quote(gate.after or '')} stage had ended; one in another branch or item does not count"
    causes = {
        doubts.OBJECTION: f"{quote(stage)} did not pass",
        doubts.CRASH: f"the {kind} stage that writes {slot} failed",
        doubts.UNCHECKED: f"no {kind} stage has run{since}",
        doubts.UNSEEN: f"no {kind} stage that lists {slot} has passed since it was written",
        doubts.REJECTED: f"{quote(stage)} rejected {slot}, and no {kind} stage has passed it since",
        doubts.LOST: f"its group dropped {slot} before a {kind} stage had passed it, and no item has redone it",
        doubts.LOST_FOR_GOOD: f"{slot} was dropped, with the list that it came from, before a {kind} stage passed it",
    }
    return f"so {event}, though {causes[what]}"

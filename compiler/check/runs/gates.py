"""The rule on gates."""

from collections.abc import Iterator
from functools import partial

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import ABSENT, comparable
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.check.analysis.runs import Runs
from plan_compiler.diagnostics.faults import Fault, Trace, TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE
from plan_compiler.plan.wording import gate_in_words
from plan_compiler.registry import Gate


def bypassed_gates(runs: Runs) -> Iterator[Fault]:
    if runs.registry.gates:
        kinds = {runs.flow.stages[name].kind for name in runs.explored.entering}
        for gate in runs.registry.gates:
            if {gate.after, gate.before} - {None} <= kinds:
                yield from _bypasses(runs, gate)


def _bypasses(runs: Runs, gate: Gate) -> Iterator[Fault]:
    flow, explored = runs.flow, runs.following(gate)
    machine = explored.machine
    guarded = f"any {quote(gate.before)} stage" if gate.before else "`done`"
    unmet = f"without {gate_in_words(gate)}, or despite one that did not pass"
    advice = (
        f"the config demands {gate_in_words(gate)} before {guarded}: run such a stage on the way, and go on only "
        f"along an edge that tests {clipped(gate.field)} = {literal(gate.value)}. Each {quote(gate.kind)} that ran "
        "must have passed, so lead the other outcomes back for another try, or to `failed`"
    )
    for name, entering in explored.entering.items():
        if flow.stages[name].kind == gate.before and (barred := machine.barred(entering)):
            yield Fault(
                Code.GATE_BYPASSED,
                ("stages", flow.index[name], "id"),
                f"a run can start stage {quote(name)} {unmet}",
                advice,
                name,
                "guarded by a gate",
                subject=gate,
                trace=explored.tracer.to_stage({name: barred}),
                ending=partial(_ending, f"{quote(name)} starts", gate, flow),
            )
        for move in machine.moves[name] if gate.before is None else ():
            for edge, _, _ in move.routes:
                is_taken = edge.target == DONE and edge.index in explored.taking
                if is_taken and (barred := machine.barred(explored.taking[edge.index])):
                    yield Fault(
                        Code.GATE_BYPASSED,
                        ("edges", edge.index, "to"),
                        f"a run can end `done` after {quote(name)} {unmet}",
                        advice,
                        name,
                        "guarded by a gate",
                        subject=(gate, edge),
                        trace=explored.tracer.through(name, move, entering, barred, edge),
                        ending=partial(_ending, "the run reports success", gate, flow),
                    )


def _ending(event: str, gate: Gate, flow: Flow, trace: Trace) -> str:
    checks: dict[str, TraceStep] = {}
    since = ""
    for step in trace.steps:
        if isinstance(step, TraceStep) and step.outcome != "exhausted":
            stage = flow.stages[step.stage]
            if stage.kind == gate.after:
                checks, since = {}, f" since {quote(stage.id)}"
            elif stage.kind == gate.kind:
                checks[stage.produces] = step
    for step in checks.values():
        if comparable(step.fields.get(gate.field, ABSENT)) != comparable(gate.value):
            return f"so {event}, though {quote(step.stage)} did not pass"
    return f"so {event}, though no {quote(gate.kind)} stage has run{since}"

"""Most needs are met on every path, whatever the values. Only the rest have to be followed through the runs."""

from plan_compiler.check.analysis.agenda import Agenda
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.plan.flow import Flow


def doubtful_needs(flow: Flow, budget: Budget) -> dict[str, list[str]]:
    """For each stage, the needs that some path of arrows leaves empty."""
    needed = dict.fromkeys(slot for name in flow.order for slot in flow.stages[name].needs)
    if not needed:
        return {}
    bits = {slot: bit for bit, slot in enumerate(needed)}
    start = flow.plan.start
    filled = {start: sum(1 << bits[entry.name] for entry in flow.plan.inputs if entry.name in bits)}
    doubtful = {}
    agenda = Agenda(flow, budget, [start])
    for name in agenda:
        stage = flow.stages[name]
        # Outside a loop a stage is visited once, and keeping every mask would take quadratic memory.
        entering = filled[name] if name in flow.loop_of else filled.pop(name)
        if lacking := [slot for slot in stage.needs if not entering >> bits[slot] & 1]:
            doubtful[name] = list(dict.fromkeys(lacking))
        own = 1 << bits[stage.produces] if stage.produces in bits else 0
        for edge in flow.outgoing[name]:
            if edge.target not in flow.stages:
                continue
            if (outcome := edge.outcome) == "succeeded":
                leaving = entering | own
            else:
                leaving = entering & ~own if outcome == "failed" and stage.failure_empties_slot else entering
            before = filled.get(edge.target)
            after = leaving if before is None else before & leaving
            if after != before:
                filled[edge.target] = after
                agenda.add(edge.target)
    return doubtful

"""The rules on parts that no run uses."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.words import clipped, names, quote
from plan_compiler.check.analysis.runs import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import ALWAYS, FAILED, Edge, Not, Validated, field_tests_in
from plan_compiler.plan.wording import in_words


def stages_that_no_run_takes(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for name in flow.order:
        if name not in runs.explored.entering:
            yield Fault(
                Code.UNREACHABLE_STAGE,
                ("stages", flow.index[name], "id"),
                f"stage {quote(name)} never runs: no run takes an edge to it from {names(flow.sources[name])}",
                "mend the dead edge on the way to it, or remove the stage",
                name,
                "never runs",
            )


def dead_edges(runs: Runs) -> Iterator[Fault]:
    flow, explored = runs.flow, runs.explored
    for name in explored.entering:
        if all(edge.index in explored.taking for edge in flow.outgoing[name]):
            continue
        taken: list[Edge] = []
        only_field_tests = True
        for edge in flow.outgoing[name]:
            tests_a_field = bool(field_tests_in(edge.condition))
            is_precaution = edge.target == FAILED and not tests_a_field
            is_fallback = edge.condition is ALWAYS and only_field_tests
            if edge.index not in explored.taking and not is_precaution and not is_fallback:
                cause, advice = _why_dead(runs, edge, taken)
                message = f"no run takes the edge from {quote(name)} to {quote(edge.target)}: {cause}"
                yield Fault(Code.DEAD_EDGE, ("edges", edge.index), message, advice, name, "never taken", subject=edge)
            if edge.outcome == "succeeded":
                only_field_tests &= tests_a_field
                if edge.index in explored.taking:
                    taken.append(edge)


def _why_dead(runs: Runs, edge: Edge, taken: list[Edge]) -> tuple[str, str]:
    name, machine = edge.source, runs.explored.machine
    slot = runs.flow.stages[name].produces
    if edge.outcome != "succeeded":
        if runs.flow.first_edge[name, edge.outcome] is not edge:
            return f"only a stage's first `{edge.condition.type}` edge is used", "keep one of them"
        if name not in runs.flow.loop_of:
            return f"no edge leads back to {quote(name)}, so its visits are never used up", "remove the edge"
        if name not in runs.flow.limits:
            return f"{quote(name)} has no limit on its visits", f"set `max_visits` on {quote(name)}, or remove the edge"
        return f"no run comes back to {quote(name)}", "mend the edge that leads back to it, or remove this one"
    on_failure = 'to handle a failure of the stage, make this edge\'s condition {"type": "stage_failed"}'
    if edge.condition == Not(Validated(slot)) or (taken and taken[-1].condition == Validated(slot)):
        return f"it is tried only after {quote(name)} succeeds, when {quote(slot)} is always filled", on_failure
    if edge.condition is ALWAYS and taken and taken[-1].condition is ALWAYS:
        return (
            f"the earlier edge to {quote(taken[-1].target)} has no condition, and only the first true edge is taken",
            "stages run one at a time, so two edges do not fan out: chain them, one stage after the other",
        )
    succeeded = machine.after(machine.moves[name][0], runs.explored.entering[name])
    if not machine.diagrams.select(succeeded, machine.slots.predicate(edge.condition)):
        clause = clipped(in_words(edge.condition, slot), 200)
        return f"{clause} is never true when a run gets here", "correct the condition, or remove the edge"
    earlier = f"the earlier edge to {quote(taken[0].target)}" if len(taken) == 1 else "an earlier edge"
    return (
        f"whenever it is true, so is {earlier}, and only the first true edge is taken",
        "list the more specific edge first, and an edge without a condition last",
    )

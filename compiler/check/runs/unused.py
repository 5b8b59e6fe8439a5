"""The rules about parts that no run uses."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import ALWAYS, Not, Validated, field_tests_in
from plan_compiler.base.words import clipped, names, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import FAILED, Edge
from plan_compiler.plan.wording import in_words


def stages_that_no_run_takes(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for name in flow.order:
        if name not in runs.reach.entering:
            cause = f"no run takes an edge to it from {names(flow.sources[name])}"
            advice = "mend the dead edge on the way to it, or remove the stage"
            branch = flow.branch_of[name]
            if branch.group and branch.start == name:
                cause = f"no run starts its branch of {quote(branch.group.id)}"
                advice = "a run must reach the group, with items for a list, and what it waits for must end `done`"
            keys = ("stages", flow.index[name], "id")
            yield Fault(
                Code.UNREACHABLE_STAGE, keys, f"stage {quote(name)} never runs: {cause}", advice, name, "never runs"
            )


def dead_edges(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for name in dict.fromkeys(edge.source for edge in flow.plan.edges if edge.index not in runs.reach.taken):
        taken: list[Edge] = []
        only_field_tests = True
        for edge in flow.outgoing[name] if name in runs.reach.entering else ():
            tests_a_field = bool(field_tests_in(edge.condition))
            is_precaution = edge.target == FAILED and not tests_a_field
            is_fallback = edge.condition is ALWAYS and only_field_tests
            if edge.index not in runs.reach.taken and not is_precaution and not is_fallback:
                cause, advice = (
                    _why_dead(runs, edge, taken) if edge.outcome == "succeeded" else _why_unneeded(runs, edge)
                )
                message = f"no run takes the edge from {quote(name)} to {quote(edge.target)}: {cause}"
                yield Fault(Code.DEAD_EDGE, ("edges", edge.index), message, advice, name, "never taken", subject=edge)
            if edge.outcome == "succeeded":
                only_field_tests &= tests_a_field
                if edge.index in runs.reach.taken:
                    taken.append(edge)


def _why_unneeded(runs: Runs, edge: Edge) -> tuple[str, str]:
    flow, name = runs.flow, edge.source
    if flow.first_edge[name, edge.outcome] is not edge:
        return f"only a stage's first `{edge.condition.type}` edge is used", "keep one of them"
    if edge.outcome == "failed":
        if flow.stages[name].router:
            return "a router never fails", "remove the edge"
        if flow.stages[name].at_least:
            return f"enough branches of {quote(name)} always end `done`", "remove the edge"
        return f"no branch of {quote(name)} can end `failed`", "remove the edge"
    if name not in flow.loop_of:
        return f"no edge leads back to {quote(name)}, so its visits are never used up", "remove the edge"
    if name not in flow.limits:
        return f"{quote(name)} has no limit on its visits", f"set `max_visits` on {quote(name)}, or remove the edge"
    return f"no run comes back to {quote(name)}", "mend the edge that leads back to it, or remove this one"


def _why_dead(runs: Runs, edge: Edge, taken: list[Edge]) -> tuple[str, str]:
    name = edge.source
    stage = runs.flow.stages[name]
    slot = stage.produces
    on_failure = 'to handle a failure of the stage, make this edge\'s condition {"type": "stage_failed"}'
    if edge.condition == Not(Validated(slot)) or (taken and taken[-1].condition == Validated(slot)):
        return f"it is tried only after {quote(name)} succeeds, when {quote(slot)} is always filled", on_failure
    if edge.condition is ALWAYS and taken and taken[-1].condition is ALWAYS:
        first, second = taken[-1].target, edge.target
        advice = "two edges are alternatives and do not fan out: chain the stages, one after the other"
        if first in runs.flow.stages and second in runs.flow.stages:
            group = f'{{"id": "both", "parallel": ["{first}", "{second}"]}}'
            advice += f", or lead one edge to a group, {group}, whose own edges say what follows"
        return f"the earlier edge to {quote(first)} has no condition, and only the first true edge is taken", advice
    if not runs.reach.is_ever_true(edge):
        clause = clipped(in_words(edge.condition, slot), 200)
        advice = "correct the condition, or remove the edge"
        if stage.starts and not stage.at_least:
            advice += "; a group tries these edges only if every branch ended `done`, and else its `stage_failed` edge"
        return f"{clause} is never true when a run gets here", advice
    earlier = f"the earlier edge to {quote(taken[0].target)}" if len(taken) == 1 else "an earlier edge"
    return (
        f"whenever it is true, so is {earlier}, and only the first true edge is taken",
        "list the more specific edge first, and an edge without a condition last",
    )

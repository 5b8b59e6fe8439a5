"""Warn of plans that keep the promise, but probably not their author's intent."""

from collections.abc import Iterator
from functools import cache

import networkx as nx

from plan_compiler.base.codes import Code
from plan_compiler.base.words import counted, names, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import DONE


def unbounded_loops(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for group in flow.unbounded:
        yield Fault(
            Code.UNBOUNDED_LOOP,
            ("stages", flow.index[group[0]], "id"),
            f"no stage on a cycle through {names(group)} states `max_visits`, so each may run "
            f"{counted(flow.limits[group[0]], 'time')} before the run fails",
            f"set `max_visits` on {quote(group[0])} to the number of tries that the work is worth",
            group[0],
            "no limit stated",
            related=group,
        )


def done_after_failure(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for edge in flow.plan.edges:
        # In a branch, that is the way to tolerate a failure.
        if (
            edge.target == DONE
            and edge.outcome != "succeeded"
            and flow.branch_of.get(edge.source, flow.main) is flow.main
        ):
            event = "fails" if edge.outcome == "failed" else "has used up its visits"
            yield Fault(
                Code.DONE_AFTER_FAILURE,
                ("edges", edge.index, "to"),
                f"the run reports success as soon as {quote(edge.source)} {event}",
                "lead this edge to `failed`, or to a stage that meets the goal another way",
                edge.source,
                "a failure reported as success",
            )


def ignored_verdicts(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    deciding = {name: kind.decides for name, kind in runs.registry.kinds.items() if kind.decides}
    for index, stage in enumerate(flow.plan.stages):
        field = deciding.get(stage.kind)
        if not field or stage.id not in runs.reach.entering:
            continue
        slot = stage.produces
        if not runs.reach.is_tested_after(stage, field):
            when = " between this answer and the next" if (slot, field) in flow.tested_fields else ""
            yield Fault(
                Code.IGNORED_VERDICT,
                ("stages", index, "id"),
                f"no edge tests {quote(field)} of {quote(slot)}{when}, so the run goes on alike whatever "
                f"stage {quote(stage.id)} decides",
                f"branch on {quote(field)}, and lead the bad outcome back for another try or to `failed`",
                stage.id,
                "its answer changes nothing",
            )


def fragile_limits(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    escapes = {name: edge for name in flow.loop_of if (edge := flow.exits[name].exhaustion)}

    @cache
    def distances(start: str) -> dict[str, int]:
        return dict(nx.single_source_shortest_path_length(flow.graph, start))

    def runs_out(name: str) -> tuple[int, int]:
        return flow.limits[name], distances(flow.branch_of[name].start)[name]

    for loop in flow.loops if escapes else ():
        unsaved = (name for name in loop if flow.stages[name].max_visits and name not in escapes)
        rival = min(unsaved, key=runs_out, default=None)
        for name in loop:
            if name not in escapes:
                continue
            edge = escapes[name]
            if flow.in_same_loop(name, edge.target):
                cause = f"it leads to {quote(edge.target)}, in the same loop, and visits are never reset"
                advice = f"lead it out of the loop: a run that comes back to {quote(name)} ends `failed`"
            elif rival and runs_out(rival) < runs_out(name):
                cause = f"{quote(rival)}, in the same loop, has no such edge and can use up its visits first"
                advice = f"give {quote(rival)} a `visits_exhausted` edge too, a higher limit, or none"
            else:
                continue
            message = f"the `visits_exhausted` edge of {quote(name)} may not save the run: {cause}"
            yield Fault(Code.FRAGILE_LIMIT, ("edges", edge.index), message, advice, name)

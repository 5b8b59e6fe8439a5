"""The rules on needs, outcomes and ends."""

from collections.abc import Iterator
from functools import cache

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Keys
from plan_compiler.base.words import clipped, counted, names, one_of, quote
from plan_compiler.check.analysis.layout import FILLED
from plan_compiler.check.analysis.runs import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import DONE
from plan_compiler.plan.wording import in_words


def missing_inputs(runs: Runs) -> Iterator[Fault]:
    flow, explored, machine = runs.flow, runs.explored, runs.explored.machine
    inputs = {entry.name for entry in flow.plan.inputs}
    is_written = cache(lambda slot: slot in inputs or any(name in explored.entering for name in flow.writers[slot]))
    for name, slots in runs.doubtful_needs.items():
        places = {slot: place for place, slot in reversed(list(enumerate(flow.stages[name].needs)))}
        for slot in slots:
            if name not in explored.entering or not is_written(slot):
                continue
            if lacking := machine.diagrams.select(explored.entering[name], machine.slots.is_set((FILLED, slot), False)):
                writers = flow.writers[slot]
                detour = f"let every run reach it only after {one_of(writers)} has succeeded or, "
                if name == flow.plan.start:
                    detour = "the run starts here: list another stage first or, "
                yield Fault(
                    Code.MISSING_INPUT,
                    ("stages", flow.index[name], "needs", places[slot]),
                    f"stage {quote(name)} needs {quote(slot)}, but a run can reach it with that slot empty",
                    ("" if writers == [name] else detour)
                    + f"if {quote(name)} can work without it, move {quote(slot)} to `optional_needs`",
                    name,
                    f"filled by {names(writers)}",
                    subject=slot,
                    trace=explored.tracer.to_stage({name: lacking}),
                    ending=f"so {quote(name)} starts without {quote(slot)}",
                )


def unhandled_outcomes(runs: Runs) -> Iterator[Fault]:
    flow, explored = runs.flow, runs.explored
    for name, states in explored.unhandled.items():
        success, edges = explored.machine.moves[name][0], flow.edges(name)
        keys: Keys = ("stages", flow.index[name], "id")
        fallback = f'end its edges with one that has no condition, such as {{"from": "{name}", "to": "failed"}}'
        if not edges:
            message = f"stage {quote(name)} has no edge to take when it succeeds, so the run would end `failed` there"
            advice = f"add an edge from {quote(name)} to the next stage, or to `done` if the goal is then met"
        elif len(edges) == 1:
            keys = ("edges", edges[0].index, "condition")
            clause = clipped(in_words(edges[0].condition, flow.stages[name].produces), 200)
            message = (
                f"stage {quote(name)} goes on only if {clause}; otherwise the run ends `failed` with no edge to say so"
            )
            advice = f"say what happens otherwise: {fallback}"
        else:
            message = (
                f"stage {quote(name)} can succeed with none of its {counted(len(edges), 'edge')} true, "
                "so the run would end `failed` there"
            )
            advice = f"add an edge for the case that is left out, or {fallback}"
        yield Fault(
            Code.IMPLICIT_FAILURE if len(edges) == 1 else Code.UNHANDLED_OUTCOME,
            keys,
            message,
            advice,
            name,
            "the only way on" if len(edges) == 1 else "a run can stop here",
            trace=explored.tracer.through(name, success, explored.entering[name], states, None),
            ending=f"no edge from {quote(name)} is true, so the run ends `failed`",
        )


def endless_loops(runs: Runs) -> Iterator[Fault]:
    for trap in runs.traps:
        first = next(iter(trap))
        yield Fault(
            Code.ENDLESS_LOOP,
            ("stages", runs.flow.index[first], "id"),
            f"a run can enter the loop through {names(trap)} with no way out: however well those stages do, "
            "it goes round until a visit limit fails it",
            "give the loop an exit that tests something that a stage inside it writes, or a `visits_exhausted` edge",
            first,
            "no way out",
            trace=runs.explored.tracer.to_stage(trap),
            ending="from here, no success leads out of the loop",
        )


def never_done(runs: Runs) -> Iterator[Fault]:
    flow, explored = runs.flow, runs.explored
    if any(edge.target == DONE and edge.index in explored.taking for edge in flow.plan.edges):
        return
    if not runs.traps and all(len(flow.edges(name)) == 1 for name in explored.unhandled):
        message = "no run of this plan ends `done`, so it can only fail"
        advice = "lead an edge that a run can take from the stage that meets the goal to `done`"
        yield Fault(Code.NEVER_DONE, ("edges",), message, advice, at_key=True)

"""The rules about needs, outcomes and ends."""

from collections.abc import Iterator
from functools import cache

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Keys
from plan_compiler.base.words import clipped, counted, names, one_of, quote
from plan_compiler.check.analysis.reachability import Runs
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Stage
from plan_compiler.plan.wording import in_words


def missing_inputs(runs: Runs) -> Iterator[Fault]:
    if not runs.reach.missing_inputs:
        return
    flow, writers = runs.flow, runs.flow.slots.writers
    inputs = {entry.name for entry in flow.plan.inputs}
    # A slot whose writers never run is already reported, as an unreachable stage.
    is_written = cache(lambda slot: slot in inputs or any(name in runs.reach.entering for name in writers[slot]))
    places = cache(lambda name: {slot: place for place, slot in reversed(list(enumerate(flow.stages[name].needs)))})
    for (name, slot), counterexample in runs.reach.missing_inputs.items():
        if not is_written(slot):
            continue
        stage, home = flow.stages[name], flow.slots.homes.get(slot)
        keys: Keys = ("for_each", "artifact") if stage.for_each else ("needs", places(name)[slot])
        is_list = home is not None and not flow.branch_of[name].is_within(home)
        state = "empty, or with a gap where an item left it empty" if is_list else "empty"
        yield Fault(
            Code.MISSING_INPUT,
            ("stages", flow.index[name], *keys),
            f"stage {quote(name)} needs {quote(slot)}, but a run can reach it with that slot {state}",
            _how_to_fill(flow, stage, slot, is_list),
            name,
            f"filled by {names(writers[slot])}",
            subject=slot,
            trace=counterexample,
            ending=f"so {quote(name)} starts without {'all of ' * is_list}{quote(slot)}",
        )


def _how_to_fill(flow: Flow, stage: Stage, slot: str, is_list: bool) -> str:
    name, writers = stage.id, flow.slots.writers[slot]
    optional = f"if {quote(name)} can work without it, move {quote(slot)} to `optional_needs`"
    quorums = (flow.stages[group] for writer in writers if writer in flow.position for group in flow.enclosing(writer))
    if group := next((group for group in quorums if group.at_least and group.id not in flow.enclosing(name)), None):
        return f"with `at_least`, {quote(group.id)} can succeed though the slot was not filled: {optional}"
    if is_list:
        return f"let each item end `done` only once it has filled the slot or, {optional}, which gives null for a gap"
    if name == flow.plan.start:
        detour = "the run starts here: list another stage first"
    else:
        detour = f"let every run reach it only after {one_of(writers)} has succeeded"
    return detour if stage.for_each else optional if writers == [name] else f"{detour} or, {optional}"


def unhandled_outcomes(runs: Runs) -> Iterator[Fault]:
    flow = runs.flow
    for name, counterexample in runs.reach.unhandled.items():
        edges, whole = flow.exits[name].success, "branch" if flow.branch_of[name].group else "run"
        keys: Keys = ("stages", flow.index[name], "id")
        fallback = f'end its edges with one that has no condition, such as {{"from": "{name}", "to": "failed"}}'
        if not edges:
            message = f"stage {quote(name)} has no edge to take when it succeeds, so the run would end `failed` there"
            advice = f"add an edge from {quote(name)} to the next stage, or to `done` if the goal is then met"
        elif len(edges) == 1:
            keys = ("edges", edges[0].index, "condition")
            clause = clipped(in_words(edges[0].condition, flow.stages[name].produces), 200)
            message = (
                f"stage {quote(name)} goes on only if {clause}; "
                f"otherwise the {whole} ends `failed` with no edge to say so"
            )
            advice = f"say what happens otherwise: {fallback}"
        else:
            message = (
                f"stage {quote(name)} can succeed with none of its {counted(len(edges), 'edge')} true, "
                f"so the {whole} would end `failed` there"
            )
            advice = f"add an edge for the case that is left out, or {fallback}"
        yield Fault(
            Code.IMPLICIT_FAILURE if len(edges) == 1 else Code.UNHANDLED_OUTCOME,
            keys,
            message,
            advice,
            name,
            "the only way on" if len(edges) == 1 else "a run can stop here",
            trace=counterexample,
            ending=f"no edge from {quote(name)} is true, so the {whole} ends `failed`",
        )


def endless_loops(runs: Runs) -> Iterator[Fault]:
    for trap in runs.reach.traps:
        first = trap.stages[0]
        yield Fault(
            Code.ENDLESS_LOOP,
            ("stages", runs.flow.index[first], "id"),
            f"a run can enter the loop through {names(trap.stages)} with no way out: however well those stages do, "
            "it goes round until a visit limit fails it",
            "give the loop an exit that tests something that a stage inside it writes, or a `visits_exhausted` edge",
            first,
            "no way out",
            trace=trap.counterexample,
            ending="from here, no success leads out of the loop",
            related=tuple(trap.stages),
        )


def never_done(runs: Runs) -> Iterator[Fault]:
    ends = (edge for edge in reversed(runs.flow.plan.edges) if edge.target == DONE and edge.index in runs.reach.taken)
    if any(runs.flow.branch_of[edge.source] is runs.flow.main for edge in ends):
        return
    if not runs.reach.traps and all(len(runs.flow.exits[name].success) == 1 for name in runs.reach.unhandled):
        message = "no run of this plan ends `done`, so it can only fail"
        advice = "lead an edge that a run can take from the stage that meets the goal to `done`"
        if runs.flow.branches:
            advice += "; a group succeeds only if each of its branches, or `at_least` of them, ends `done`"
        yield Fault(Code.NEVER_DONE, ("edges",), message, advice, at_key=True)

"""Work out what the runs of a plan can do, for the rules to read. The analysis begins here."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache

from attrs import Factory, frozen

from plan_compiler.base.conditions import Not, Validated
from plan_compiler.check.analysis import definite_assignment, stateless
from plan_compiler.check.analysis.abstract_interpretation import AbstractInterpreter
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.counterexample import Counterexample
from plan_compiler.check.analysis.ir import Probes
from plan_compiler.check.analysis.liveness import Liveness
from plan_compiler.check.analysis.lowering import lower
from plan_compiler.check.analysis.refinement import Refinement
from plan_compiler.diagnostics.faults import Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage
from plan_compiler.registry import Registry


@frozen
class Trap:
    """A run can be at these stages of a loop in a state from which only a setback leads out."""

    stages: Sequence[str]
    counterexample: Counterexample


@frozen
class Reachability:
    """Which parts of a plan its runs use, and how a run can go wrong in its wiring."""

    #: Some run reaches each of these stages.
    entering: Set[str]
    #: Some run takes each of these edges, which go by their indexes.
    taken: Set[int]
    #: Whether an edge can read a field of a stage's artifact before its slot is written again.
    is_tested_after: Callable[[Stage, str], bool]
    #: Whether an edge's condition is ever true when its stage has succeeded.
    is_ever_true: Callable[[Edge], bool]
    #: A run can reach each of these stages with that slot of its needs empty.
    missing_inputs: Mapping[tuple[str, str], Counterexample] = Factory(dict)
    #: Each of these stages can succeed with none of its edges true.
    unhandled: Mapping[str, Counterexample] = Factory(dict)
    traps: Sequence[Trap] = ()


@frozen
class Runs:
    """What each rule of the runs phase is given."""

    flow: Flow
    registry: Registry
    budget: Budget
    unproven_needs: Mapping[str, Sequence[str]]
    reach: Reachability


def analyse(flow: Flow, registry: Registry, budget: Budget) -> Runs:
    """Analyse a plan whose names are sound. It raises `Refusal` if the budget leaves the promise undecided."""
    needs = definite_assignment.unproven_needs(flow, budget)
    exact = cache(lambda: _exact(flow, registry, budget, needs))
    if not needs and (taken := stateless.edges_taken(flow, registry)) is not None:
        reach = Reachability(
            set(flow.order),
            taken,
            lambda stage, field: (stage.produces, field) in flow.fields_tested_by(stage.id),
            lambda edge: exact().is_ever_true(edge),
        )
    else:
        try:
            reach = exact()
        except Refusal:
            budget.renew()
            reach = _approximate(flow, registry, budget, needs)
    return Runs(flow, registry, budget, needs, reach)


def _exact(flow: Flow, registry: Registry, budget: Budget, needs: Mapping[str, Sequence[str]]) -> Reachability:
    refinement = Refinement(flow, registry, budget, _probes(needs))
    for space in refinement:
        system, search = space.system, space.counterexamples
    # A fault is reported only if a run shows it, and a part is unused only if no run can use it.
    upper = refinement.upper_bound or space
    arcs = {arc: states for arc in space.program.arcs if (states := space.along(arc))}
    empty = {(name, slot): Not(Validated(slot)) for name in needs for slot in needs[name]}
    return Reachability(
        flow.stages.keys() & upper.reached,
        {arc.successor.edge.index for arc in upper.program.arcs if arc.successor.edge and upper.along(arc)},
        upper.system.liveness.is_tested_after,
        upper.is_ever_true,
        {
            (name, slot): search.to_stage({name: space.at(name)}, where=is_empty)
            for (name, slot), is_empty in empty.items()
            if system.can_hold(space.at(name), is_empty)
        },
        {
            arc.transition.stage.id: search.through(arc, space.at(arc.source), states)
            for arc, states in arcs.items()
            if arc.successor.is_unhandled
        },
        [Trap(list(trap), search.to_stage(trap, is_trap=True)) for trap in space.traps()],
    )


def _approximate(flow: Flow, registry: Registry, budget: Budget, needs: Mapping[str, Sequence[str]]) -> Reachability:
    """Prove the promise with the abstract interpreter alone, or raise. A part that may be used is taken as used."""
    program = lower(flow, registry.kinds)
    liveness = Liveness(program, registry.kinds, _probes(needs), budget)
    summaries = AbstractInterpreter(liveness, budget)
    may_lack = (summaries.assume(summaries.at.get(n), Validated(slot), False) for n in needs for slot in needs[n])
    # A stage with only one edge fails by design when that is false, so it draws a warning at most.
    may_stop = (arc.transition.stage.id for arc in summaries.along if arc.successor.is_unhandled)
    if any(may_lack) or any(len(flow.exits[name].success) != 1 for name in may_stop):
        raise budget.exceeded()
    return Reachability(
        flow.stages.keys() & summaries.at,
        {arc.successor.edge.index for arc in summaries.along if arc.successor.edge},
        liveness.is_tested_after,
        lambda edge: bool(summaries.assume(summaries.image(program.successes[edge.source]), edge.condition)),
    )


def _probes(needs: Mapping[str, Sequence[str]]) -> Probes:
    return {name: [Not(Validated(slot)) for slot in slots] for name, slots in needs.items()}

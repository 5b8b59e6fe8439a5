"""Find the places at which a run can get past one gate.

Gates never steer a run, so each can be followed by itself. Any one doubt bars a run, so each doubt can be as well.
The abstract interpreter first rules out most doubts, or all. Only those that it leaves open are followed exactly.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Final, TypeAlias

from attrs import frozen

from plan_compiler.check.analysis.abstract_interpretation import AbstractInterpreter
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.counterexample import Counterexample
from plan_compiler.check.analysis.ir import AnySet, Arc, Barrier, Conjunction, Fact, Formula, GateModel, Program
from plan_compiler.check.analysis.liveness import Liveness
from plan_compiler.check.analysis.lowering import lower
from plan_compiler.check.analysis.refinement import REPEAT_COST, Refinement
from plan_compiler.check.analysis.state_space import StateSpace
from plan_compiler.check.analysis.subject_gates import SubjectGateModel
from plan_compiler.check.analysis.work_gates import WorkGateModel
from plan_compiler.diagnostics.faults import Cause, Doubt, Refusal
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Edge
from plan_compiler.registry import Gate, Registry

#: With more open doubts than this, the plainest one of each site is tried first, since it is most often real.
FEW_DOUBTS: Final = 12

#: A site is a guarded stage, by its id, or an edge of the main flow to `done`, by its index.
_Site: TypeAlias = str | int


@frozen
class Bypass:
    """Some run gets past the gate into a guarded stage, or along an edge to `done`."""

    where: str | Edge
    #: One doubt that such a run has. The counterexample may show another.
    doubt: Doubt
    counterexample: Counterexample


def bypasses(
    flow: Flow, registry: Registry, budget: Budget, gate: Gate, unproven_needs: Mapping[str, Collection[str]]
) -> list[Bypass]:
    """Return the gate's bypasses. Past the budget it returns those found so far, or raises if there are none."""
    kinds = registry.kinds
    model = SubjectGateModel(flow, gate, kinds) if gate.given else WorkGateModel(flow, gate, unproven_needs)
    search = BypassSearch(flow, registry, budget, gate, model)
    try:
        search.rule_out()
        search.follow_together()
    except Refusal:
        try:
            budget.renew()
            search.follow_one_at_a_time()
        except Refusal:
            if not search.found:
                raise
    return search.found


class BypassSearch:
    def __init__(self, flow: Flow, registry: Registry, budget: Budget, gate: Gate, model: GateModel) -> None:
        self._flow, self._registry, self._budget, self._model = flow, registry, budget, model
        self.found: list[Bypass] = []
        self._barriers: dict[_Site, Barrier] = {}
        for name in flow.order if gate.before else flow.main.order:
            if gate.before is None:
                self._barriers |= {
                    edge.index: model.barrier(None) for edge in flow.outgoing[name] if edge.target == DONE
                }
            elif flow.stages[name].kind == gate.before:
                self._barriers[name] = model.barrier(flow.stages[name])
        facts = {barrier: _plainest_first(f.fact for f in barrier.flags) for barrier in set(self._barriers.values())}
        # For each site that is not yet decided, these doubts may bar it.
        self._open = {site: facts[barrier] for site, barrier in self._barriers.items() if barrier.flags}

    def rule_out(self) -> None:
        """Drop each doubt that the abstract interpreter shows never to stand at its site."""
        program, formulas = lower(self._flow, self._registry.kinds, gate=self._model), self._formulas(None)
        liveness = Liveness(program, self._registry.kinds, _probes(formulas), self._budget)
        interpreter, bits, arcs = (
            AbstractInterpreter(liveness, self._budget),
            liveness.order.bits,
            _arcs_to_done(program),
        )
        still_open: dict[_Site, list[Fact]] = {}
        for site, formula in formulas.items():
            summaries = (
                [interpreter.at.get(site)] if isinstance(site, str) else map(interpreter.along.get, arcs.get(site, ()))
            )
            for barred in filter(None, (interpreter.assume(summary, formula) for summary in summaries)):
                standing = (flag.fact for flag in self._barriers[site].flags if barred.flags >> bits[flag].start & 1)
                still_open[site] = _plainest_first((*still_open.get(site, ()), *standing))
        self._open = still_open

    def follow_together(self) -> None:
        if len(self._open_facts()) > FEW_DOUBTS:
            self._follow({facts[0] for facts in self._open.values()})
        if self._open:
            self._follow(set(self._open_facts()))

    def follow_one_at_a_time(self) -> None:
        """Follow each doubt alone, for doubts that combine in too many ways."""
        while self._open:
            program = self._follow({self._open_facts()[0]})
            self._budget.spend(REPEAT_COST * program.size if self._open else 0)

    def _follow(self, facts: set[Fact]) -> Program:
        """Decide exactly whether any of these doubts bars each open site, and return the program that it took."""
        formulas = self._formulas(facts)
        for space in Refinement(self._flow, self._registry, self._budget, _probes(formulas), self._model):
            arcs = _arcs_to_done(space.program)
            for site, formula in formulas.items():
                if site in self._open and (bypass := self._bypass(space, site, formula, arcs.get(site, []), facts)):
                    self.found.append(bypass)
                    del self._open[site]
            if self._open.keys().isdisjoint(formulas):
                break
        left = {site: [fact for fact in possible if fact not in facts] for site, possible in self._open.items()}
        self._open = {site: possible for site, possible in left.items() if possible}
        return space.program

    def _bypass(
        self, space: StateSpace, site: _Site, formula: Formula, arcs: list[Arc], facts: set[Fact]
    ) -> Bypass | None:
        system, search = space.system, space.counterexamples
        for arc in [None] if isinstance(site, str) else arcs:
            if barred := system.where(space.along(arc) if arc else space.at(str(site)), formula):
                barrier = Barrier(flag for flag in self._barriers[site].flags if flag.fact in facts)
                state = set(system.zdd.pick(barred))
                standing = (flag.fact for flag in barrier.flags if system.order.bits[flag].start in state)
                fact = _plainest_first(standing)[0]
                doubt = Doubt(Cause(fact.meaning), fact.stage, fact.slot)
                if arc and arc.successor.edge:
                    return Bypass(arc.successor.edge, doubt, search.through(arc, space.at(arc.source), barred, barrier))
                return Bypass(str(site), doubt, search.to_stage({str(site): barred}, barrier))
        return None

    def _formulas(self, facts: set[Fact] | None) -> dict[_Site, Formula]:
        """Return, for each open site, where one of these doubts bars it. None stands for all the doubts."""
        sites = [site for site, possible in self._open.items() if facts is None or not facts.isdisjoint(possible)]
        formulas = {
            barrier: Conjunction((barrier.binds, AnySet(f for f in barrier.flags if facts is None or f.fact in facts)))
            for barrier in {self._barriers[site] for site in sites}
        }
        return {site: formulas[self._barriers[site]] for site in sites}

    def _open_facts(self) -> list[Fact]:
        return _plainest_first(fact for facts in self._open.values() for fact in facts)


def _probes(formulas: Mapping[_Site, Formula]) -> dict[str, list[Formula]]:
    """Return the formulas by point. All the edges to `done` have the same one."""
    return {site if isinstance(site, str) else DONE: [formula] for site, formula in formulas.items()}


def _arcs_to_done(program: Program) -> dict[_Site, list[Arc]]:
    """Return the arcs of each edge to `done`. A `for_each` has several ways to fail, and all take the same edge."""
    found: dict[_Site, list[Arc]] = {}
    for arc in program.arcs:
        if arc.target == DONE and arc.successor.edge:
            found.setdefault(arc.successor.edge.index, []).append(arc)
    return found


def _plainest_first(facts: Iterable[Fact]) -> list[Fact]:
    ranks = {cause: rank for rank, cause in enumerate(Cause)}
    return sorted(dict.fromkeys(facts), key=lambda fact: ranks[Cause(fact.meaning)])

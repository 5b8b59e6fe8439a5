"""Answer questions about all runs from fewer runs, adding more until none that is left out could change an answer.

The first state space is pruned (`pruning.py`), so all that it shows is real. Mostly the pruning hid nothing. Where it
did in a wide group, following the failures exactly is out of reach: the tasks that have finished can be any set that
is closed under waiting, and over a dependency graph no order of variables keeps that diagram small.

So the exact states are bounded from above as well. In the *relaxed* program a waiter may start or be blocked, however
the branches that it waits for have ended, and `at_least` is not counted. That only adds runs, and it makes the branches
independent, so the diagrams stay small. Whatever the relaxed program cannot do, no run does. If a pruned one does all
that the relaxed one can, the exact states lie between two that answer alike, and need not be found.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum, auto
from itertools import chain
from typing import Final, NamedTuple

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.limits import ANALYSIS_BUDGET, BUDGET_PER_PART
from plan_compiler.check.analysis import pruning
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.ir import AnySet, Formula, GateFlag, GateModel, Probes, Program, atoms
from plan_compiler.check.analysis.liveness import Liveness
from plan_compiler.check.analysis.lowering import blocked, lower
from plan_compiler.check.analysis.state_space import StateSpace
from plan_compiler.check.analysis.transition_system import TransitionSystem
from plan_compiler.check.analysis.zdd import States
from plan_compiler.diagnostics.faults import Refusal
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE
from plan_compiler.registry import Registry

#: Each pass is granted something for its size. One that is repeated pays this for each part, so that repeats end.
REPEAT_COST: Final = 2 * BUDGET_PER_PART
#: The failures of this many awaited branches can be followed in any graph, since they combine in few ways.
FEW_SUSPECTS: Final = 3
#: Each further attempt gets this many steps once the bounds have decided whether the promise holds.
BUDGET_FOR_THE_REST: Final = ANALYSIS_BUDGET // 4


class _Sort(Enum):
    PROBE_HOLDS = auto()
    IS_UNHANDLED = auto()
    IS_TRAPPED = auto()
    IS_ENTERED = auto()
    IS_TAKEN = auto()
    IS_TRUE = auto()


class _Finding(NamedTuple):
    """One thing that some run does, at a stage or at an edge, which goes by its index."""

    sort: _Sort
    place: str | int
    formula: Formula = ALWAYS


class Refinement:
    """State spaces with ever fewer runs left out. A probe here is a formula that holds where a run is at fault.

    The last one answers the probes exactly and, without a gate, also which parts are used and where a run is stuck.
    It falls short of that only if the exact states are past the budget, and the bounds decide the promise anyway.
    """

    def __init__(
        self, flow: Flow, registry: Registry, budget: Budget, probes: Probes, gate: GateModel | None = None
    ) -> None:
        self._flow, self._registry, self._budget, self._probes, self._gate = flow, registry, budget, probes, gate
        self._awaited = pruning.widely_awaited(flow)
        #: The relaxed states, if the exact ones were not found.
        self.upper_bound: StateSpace | None = None

    def __iter__(self) -> Iterator[StateSpace]:
        pruned = pruning.prunable(self._flow)
        yield (space := self._explore(pruned))
        harmless = self._harmless(space, pruned)
        if harmless == pruned:
            return
        self._budget.spend(REPEAT_COST * space.program.size)
        if harmless.issuperset(self._awaited) or (bound := self._relax()) is None:
            yield from self._exactly(harmless)
            return
        self.upper_bound, possible = bound
        found = self._findings(space)
        for attempt in (*self._guesses(possible - found, harmless), harmless):
            if found == possible:
                return
            is_decided = self._is_broken(found) or not self._is_broken(possible)
            try:
                with self._budget.at_most(BUDGET_FOR_THE_REST if is_decided else self._budget.left):
                    *_, space = self._exactly(harmless) if attempt is harmless else [self._explore(attempt)]
                    latest = self._findings(space)
            except Refusal:
                if is_decided:
                    return
                raise
            if latest >= found or (self._is_broken(latest) and not self._is_broken(found)):
                found = latest
                yield space
        self.upper_bound = None

    def _exactly(self, pruned: Set[Branch]) -> Iterator[StateSpace]:
        while True:
            yield (space := self._explore(pruned))
            if (harmless := self._harmless(space, pruned)) == pruned:
                return
            pruned = harmless
            self._budget.spend(REPEAT_COST * space.program.size)

    def _explore(self, pruned: Set[Branch]) -> StateSpace:
        return self._solve(lower(self._flow, self._registry.kinds, pruned, self._gate), self._probes)

    def _solve(self, program: Program, probes: Probes) -> StateSpace:
        liveness = Liveness(program, self._registry.kinds, probes, self._budget)
        return StateSpace(TransitionSystem(liveness, self._budget), self._registry)

    def _harmless(self, space: StateSpace, pruned: Set[Branch]) -> set[Branch]:
        visible = self._gate.visible_branches if self._gate else set()
        return pruning.harmless(space.system, space.reached, pruned, visible)

    def _relax(self) -> tuple[StateSpace, set[_Finding]] | None:
        """Return the relaxed states and all that they do, or None if even they take too much of the budget."""
        flow = self._flow
        program = lower(flow, self._registry.kinds, gate=self._gate, relaxed=set(self._awaited))
        # No real run is in a branch that is blocked, so the probes are not asked there.
        spurious = {name: blocked(flow, flow.branch_of[name]) for name in self._probes if name != DONE}
        probes = {**self._probes, **{name: [*self._probes[name], formula] for name, formula in spurious.items()}}
        with suppress(Refusal), self._budget.at_most(self._budget.left * 2 // 3):
            space = self._solve(program, probes)
            return space, self._findings(space, spurious)
        return None

    def _findings(self, space: StateSpace, spurious: Mapping[str, Formula] = {}) -> set[_Finding]:
        system, found = space.system, set[_Finding]()
        for point, formulas in self._probes.items():
            sites: list[tuple[str | int, States]]
            if point == DONE:
                arcs = (arc for arc in space.program.arcs if arc.target == DONE)
                sites = [(edge.index, space.along(arc)) for arc in arcs if (edge := arc.successor.edge)]
            else:
                states = space.at(point)
                sites = [(point, system.where(states, spurious[point], False) if point in spurious else states)]
            holding = ((place, f) for place, states in sites for f in formulas if system.can_hold(states, f))
            found.update(_Finding(_Sort.PROBE_HOLDS, *pair) for pair in holding)
        if self._gate:
            return found
        for arc in filter(space.along, space.program.arcs):
            if arc.successor.is_unhandled:
                found.add(_Finding(_Sort.IS_UNHANDLED, arc.transition.stage.id))
            if edge := arc.successor.edge:
                found.add(_Finding(_Sort.IS_TAKEN, edge.index))
        for name, exits in self._flow.exits.items():
            if space.at(name):
                found.add(_Finding(_Sort.IS_ENTERED, name))
                for edge in exits.success:
                    if _Finding(_Sort.IS_TAKEN, edge.index) in found or space.is_ever_true(edge):
                        found.add(_Finding(_Sort.IS_TRUE, edge.index))
        return found | {_Finding(_Sort.IS_TRAPPED, name) for name in space.trapped_stages()}

    def _guesses(self, open_findings: Set[_Finding], harmless: Set[Branch]) -> list[set[Branch]]:
        """Return sets of branches to prune that spare a few whose failure may show those findings.

        The suspects are the branches that write what the gravest findings read, and then those that block the most
        siblings. A poor guess costs time, and changes no answer.
        """
        flow, names = self._flow, set[str]()
        for finding in [*filter(self._breaks_the_promise, open_findings)] or open_findings:
            tests = flow.tests.get(finding.place, ()) if isinstance(finding.place, int) else ()
            for atom in chain(atoms(finding.formula), tests):
                if isinstance(atom, AnySet):
                    facts = [flag.fact for flag in atom.flags if isinstance(flag, GateFlag)]
                    names.update(name for f in facts for name in (f.stage, *flow.slots.writers.get(f.slot, ())))
                else:
                    names.update(flow.slots.writers.get(atom.artifact, ()))
        writing = {outer for name in names & flow.branch_of.keys() for outer in flow.branch_of[name].lineage}

        def rank(branch: Branch) -> tuple[bool, bool, int]:
            assert branch.group is not None
            siblings = flow.siblings[branch.group.id]
            return branch not in writing, bool(siblings.awaited[branch]), siblings.beside(branch).bit_count()

        suspects = sorted((branch for branch in self._awaited if branch not in harmless), key=rank)
        groups = {branch.group.id for branch in suspects if branch.group}
        every = (branch for group in groups for branch in flow.branches[group])
        return [{*harmless, *every} - {suspects[0]}, {*harmless, *suspects[FEW_SUSPECTS:]}]

    def _is_broken(self, findings: Iterable[_Finding]) -> bool:
        return any(map(self._breaks_the_promise, findings))

    def _breaks_the_promise(self, finding: _Finding) -> bool:
        if finding.sort is _Sort.IS_UNHANDLED:
            # A stage with only one edge fails by design when that is false, so it draws a warning at most.
            return len(self._flow.exits[str(finding.place)].success) != 1
        return finding.sort is _Sort.PROBE_HOLDS

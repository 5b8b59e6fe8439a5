"""What each move does to a set of states, forward and backward.

A machine follows at most one gate. Gates do not steer a run, so following them one by one is exact, and
their states never multiply.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.conditions import ALWAYS
from plan_compiler.base.limits import BUDGET_PER_PART
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.diagrams import (
    BLANK_STATE,
    FALSE,
    NO_STATES,
    TRUE,
    Diagrams,
    Group,
    Predicate,
    States,
)
from plan_compiler.check.analysis.doubts import Doubts
from plan_compiler.check.analysis.layout import Layout
from plan_compiler.check.analysis.lowering import Lowering
from plan_compiler.check.analysis.moves import Atom, Cell, Effect, Formula, Move, Route, Rule, Store, atoms, cells_of
from plan_compiler.check.analysis.variables import Variables
from plan_compiler.check.analysis.worklist import Worklist
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE
from plan_compiler.registry import Registry

Link: TypeAlias = tuple[Move, Route]
# What the rules will ask of the states at each point, and at `done`.
Probes: TypeAlias = Mapping[str, Sequence[Formula]]

# With more updates than this in a move, it pays to look first at which variables the states have.
_FEW_UPDATES: Final = 6


class _Update(NamedTuple):
    when: Predicate
    replaced: Group
    written: States
    # If it has any of these, it does nothing to states in which they are all false.
    only_with: int


class Machine:
    def __init__(
        self, flow: Flow, registry: Registry, budget: Budget, probes: Probes, doubts: Doubts | None, follows_all: bool
    ) -> None:
        self.flow, self.registry, self.diagrams = flow, registry, Diagrams(budget)
        self.doubts = doubts
        self.lowering = lowering = Lowering(flow, probes, follows_all)
        self.moves, self.ranks = lowering.moves, lowering.ranks
        #: By point: the ways on from it, and the ways to it.
        self.onward = {point: [(m, r) for m in moves for r in m.routes] for point, moves in self.moves.items()}
        self.inward: dict[str, list[Link]] = {point: [] for point in self.moves}
        for links in self.onward.values():
            for link in links:
                if (target := link[1].target) in self.inward:
                    self.inward[target].append(link)
        budget.grant(BUDGET_PER_PART * (len(self.moves) + sum(map(len, self.onward.values()))))
        for move in (move for moves in self.moves.values() for move in moves) if doubts else ():
            move.effects += tuple(doubts.effects(move)) if doubts else ()

        read = {id(formula): list(atoms(formula)) for formula in self._formulas(probes)}
        order = filter(flow.stages.__contains__, self.moves)
        everything: Iterator[Atom] = (atom for found in read.values() for atom in found)
        self.layout = layout = Layout(flow, registry.kinds, order, everything, budget)
        self.variables = Variables(layout, self.diagrams)
        self._reads = {key: layout.mask(cells_of(found)) for key, found in read.items()} | {id(ALWAYS): 0}
        self._writes: dict[Effect, int] = {}
        self._live = self._live_variables(probes)
        self._compiled: dict[Move, tuple[Predicate, list[_Update]]] = {}
        self._latest: tuple[Move, States, States] | None = None
        self._compile_all()

        unread = ~self._live[flow.plan.start]
        #: For each input, every way to fill it, and which of its variables nothing reads.
        self.inputs = {
            entry.name: (
                self.variables.artifacts(entry.name),
                self.diagrams.group(self.variables.mask(entry.name) & unread),
            )
            for entry in flow.plan.inputs
        }
        opening = [cell for cell in (doubts.opening if doubts else ()) if not layout.mask([cell]) & unread]
        parts = (self.diagrams.forget(*found) for found in self.inputs.values())
        self.initial = self.diagrams.join_all([*parts, self.variables.flags(opening)])

    def after(self, move: Move, entering: States) -> States:
        """The states once the move's effects have happened."""
        if move not in self._compiled:
            return entering
        latest = self._latest
        if latest is None or latest[0] is not move or latest[1] != entering:
            latest = self._latest = move, entering, self._stages(move, entering)[-1]
        return latest[2]

    def taking(self, link: Link, entering: States) -> States:
        """Those of `after` that take the route."""
        return self.diagrams.select(self.after(link[0], entering), link[1].predicate)

    def forward(self, link: Link, entering: States) -> States:
        return self.diagrams.forget(self.taking(link, entering), link[1].forgotten)

    def before(self, move: Move, entering: States, after: States) -> States:
        """Those of the entering states from which the move can lead into `after`."""
        diagrams = self.diagrams
        if move not in self._compiled:
            return diagrams.matching(entering, after)
        stages = self._stages(move, entering)
        after = diagrams.matching(stages.pop(), after)
        for update in reversed(self._compiled[move][1]):
            states = stages.pop()
            changed = diagrams.select(states, update.when)
            results = diagrams.matching(self._written(changed, update), after)
            sources = diagrams.matching(changed, diagrams.forget(results, update.replaced), update.replaced)
            after = diagrams.union(sources, diagrams.matching(diagrams.without(states, changed), after))
        return after

    def backward(self, link: Link, entering: States, arriving: States) -> States:
        """Those of the entering states from which the route can lead into `arriving`."""
        taken = self.diagrams.matching(self.taking(link, entering), arriving, link[1].forgotten)
        return self.before(link[0], entering, taken) if taken else NO_STATES

    def is_read_after(self, move: Move, cell: Cell) -> bool:
        return bool(self._live_after(move) & self.layout.mask([cell]))

    def _stages(self, move: Move, entering: States) -> list[States]:
        """The states that may make the move, and what each update leaves of them."""
        diagrams = self.diagrams
        guard, updates = self._compiled[move]
        stages = [states := diagrams.select(entering, guard)]
        for update in updates:
            if update.when == TRUE:
                states = self._written(states, update)
            elif len(updates) > _FEW_UPDATES and update.only_with and not update.only_with & diagrams.support(states):
                pass
            elif changed := diagrams.select(states, update.when):
                states = diagrams.union(diagrams.without(states, changed), self._written(changed, update))
            stages.append(states)
        return stages

    def _written(self, states: States, update: _Update) -> States:
        return self.diagrams.join(self.diagrams.forget(states, update.replaced), update.written)

    def _formulas(self, probes: Probes) -> Iterable[Formula]:
        """All that are read anywhere, once each."""
        found = {id(formula): formula for formulas in probes.values() for formula in formulas}
        for moves in self.moves.values():
            for move in moves:
                found[id(move.guard)] = move.guard
                for route in move.routes:
                    found[id(route.condition)] = route.condition
                for effect in move.effects:
                    if type(effect) is Rule:
                        found[id(effect.when)] = effect.when
        return found.values()

    def _write_mask(self, effect: Effect) -> int:
        if isinstance(effect, Store):
            return self.variables.mask(effect.slot) if effect.slot in self.layout.cells else 0
        if effect not in self._writes:
            self._writes[effect] = self.layout.mask(effect.clears + effect.sets)
        return self._writes[effect]

    def _live_variables(self, probes: Probes) -> dict[str, int]:
        """For each point, the variables that may be read from there on, before they are replaced."""
        reads = self._reads
        probed = {point: _all_of(reads[id(formula)] for formula in formulas) for point, formulas in probes.items()}
        self._live = live = dict.fromkeys(self.moves, 0) | {DONE: probed.get(DONE, 0)}
        if not self.layout.variables:
            return live
        worklist = Worklist(self.ranks, self.diagrams.budget, self.moves, backward=True)
        for point in worklist:
            found = probed.get(point, 0)
            for move in self.moves[point]:
                later = self._live_after(move)
                found |= reads[id(move.guard)] | (later and self._live_before(move.effects, later))
            if found != live[point]:
                live[point] = found
                for move, _ in self.inward[point]:
                    worklist.add(move.source)
        return live

    def _live_after(self, move: Move) -> int:
        later = 0
        for route in move.routes:
            later |= self._live.get(route.target, 0) | self._reads[id(route.condition)]
        return later

    def _live_before(self, effects: Sequence[Effect], live: int, keep: Callable[[Effect], None] | None = None) -> int:
        """`keep` is told of each effect that matters, the last one first."""
        for effect in reversed(effects):
            writes = self._write_mask(effect)
            if isinstance(effect, Store) or effect.when is ALWAYS:
                live &= ~writes
            elif writes & live:
                live |= self._reads[id(effect.when)]
            else:
                continue
            if keep and writes:
                keep(effect)
        return live

    def _compile_all(self) -> None:
        diagrams, predicate, live = self.diagrams, self.variables.predicate, self._live
        for point, moves in self.moves.items():
            for move in moves:
                effects: list[Effect] = []
                self._live_before(move.effects, self._live_after(move), effects.append)
                known = live[point]
                if effects or move.guard is not ALWAYS:
                    updates, written = self._updates(reversed(effects))
                    self._compiled[move] = predicate(move.guard), updates
                    known |= written
                untaken = TRUE
                for route in move.routes:
                    route.predicate = untaken
                    if route.condition is ALWAYS:
                        untaken = FALSE
                    else:
                        route.predicate = diagrams.combine((untaken, predicate(route.condition)), FALSE)
                        untaken = diagrams.combine((untaken, predicate(route.condition, False)), FALSE)
                    if known and route.target in self.moves:
                        route.forgotten = diagrams.group(known & ~live[route.target])

    def _updates(self, effects: Iterable[Effect]) -> tuple[list[_Update], int]:
        """With effects that always happen merged, and all the variables that they write."""
        diagrams, variables = self.diagrams, self.variables
        updates: list[_Update] = []
        merged = everything = 0
        for effect in effects:
            mask, when, only_with = self._write_mask(effect), TRUE, 0
            everything |= mask
            if isinstance(effect, Store):
                written = variables.artifacts(effect.slot) if effect.fills else BLANK_STATE
            else:
                written, when = variables.flags(effect.sets), variables.predicate(effect.when)
                only_with = mask if written == BLANK_STATE else self._needed_by(when, effect)
            if when == TRUE and updates and updates[-1].when == TRUE:
                written = diagrams.join(diagrams.forget(updates.pop().written, diagrams.group(mask)), written)
                mask |= merged
            merged = mask
            updates.append(_Update(when, diagrams.group(mask), written, only_with))
        return updates, everything

    def _needed_by(self, when: Predicate, rule: Rule) -> int:
        """If the rule never applies while all that it reads is false, what it reads."""
        return 0 if self.diagrams.select(BLANK_STATE, when) else self._reads[id(rule.when)]


def _all_of(masks: Iterable[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union

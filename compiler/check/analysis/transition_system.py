"""A transition system runs a program on whole sets of states at once, forward and backward."""

from collections.abc import Collection, Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from plan_compiler.base.conditions import ALWAYS, AllOf, AnyOf, FieldCompare, FieldEquals, Not, Validated
from plan_compiler.base.json_values import Json
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.ir import (
    AnySet,
    Arc,
    Bit,
    Conjunction,
    Effect,
    FieldClass,
    Filled,
    Formula,
    GuardedAssignment,
    HoldsNoList,
    Negation,
    SlotWrite,
    Successor,
    Transition,
)
from plan_compiler.check.analysis.liveness import Liveness
from plan_compiler.check.analysis.value_classes import Alternative, FieldPath, path_of
from plan_compiler.check.analysis.variable_order import VariableOrder
from plan_compiler.check.analysis.zdd import (
    BLANK_STATE,
    FALSE,
    NO_STATES,
    TRUE,
    Predicate,
    States,
    VariableSet,
    Zdd,
)


class _Update(NamedTuple):
    """In the states where `when` holds, the `replaced` variables take each of the `written` values."""

    when: Predicate
    replaced: VariableSet
    written: States


class _Exit(NamedTuple):
    """A successor is taken where `predicate` holds, and the `dead` variables are forgotten on the way."""

    predicate: Predicate
    dead: VariableSet


class _Compiled(NamedTuple):
    guard: Predicate
    updates: list[_Update]
    exits: dict[Successor, _Exit]


class TransitionSystem:
    def __init__(self, liveness: Liveness, budget: Budget) -> None:
        self.liveness, self.program, self.order = liveness, liveness.program, liveness.order
        self.zdd = Zdd(budget)
        self.encoding = Encoding(self.order, self.zdd)
        self._compiled: dict[Transition, _Compiled] = {}
        self._images: dict[tuple[Transition, States], States] = {}

    def image(self, transition: Transition, entering: States) -> States:
        """Return the states once the transition's effects have happened."""
        if (transition, entering) not in self._images:
            self._images[transition, entering] = self._intermediate(transition, entering)[-1]
        return self._images[transition, entering]

    def taking(self, arc: Arc, entering: States) -> States:
        """Return the part of the image that takes the arc."""
        return self.zdd.select(self.image(arc.transition, entering), self._exit(arc).predicate)

    def forward(self, arc: Arc, entering: States) -> States:
        """Return the states that arrive at the arc's target."""
        return self.zdd.forget(self.taking(arc, entering), self._exit(arc).dead)

    def arriving_as(self, arc: Arc, entering: States, arriving: States) -> States:
        """Return the part of the image that takes the arc and arrives among `arriving`."""
        return self.zdd.matching(self.taking(arc, entering), arriving, self._exit(arc).dead)

    def preimage(self, transition: Transition, entering: States, after: States) -> States:
        """Return those of the entering states from which the transition's effects can lead into `after`."""
        zdd, intermediate = self.zdd, self._intermediate(transition, entering)
        after = zdd.matching(intermediate.pop(), after)
        for update in reversed(self._compile(transition).updates):
            states = intermediate.pop()
            changed = zdd.select(states, update.when)
            results = zdd.matching(self._updated(changed, update), after)
            sources = zdd.matching(changed, zdd.forget(results, update.replaced), update.replaced)
            after = zdd.union(sources, zdd.matching(zdd.without(states, changed), after))
        return after

    def backward(self, arc: Arc, entering: States, arriving: States) -> States:
        """Return those of the entering states from which the arc can lead into `arriving`."""
        taken = self.arriving_as(arc, entering, arriving)
        return self.preimage(arc.transition, entering, taken) if taken else NO_STATES

    def where(self, states: States, formula: Formula, wanted: bool = True) -> States:
        """Return the states in which the formula is as `wanted`."""
        return states and self.zdd.select(states, self.encoding.predicate(formula, wanted))

    def can_hold(self, states: States, formula: Formula) -> bool:
        """Return whether the formula holds in any of the states."""
        return bool(states) and self.zdd.meets(states, self.encoding.predicate(formula))

    def _intermediate(self, transition: Transition, entering: States) -> list[States]:
        """Return the states that pass the guard, and then what each update leaves of them."""
        zdd, compiled = self.zdd, self._compile(transition)
        found = [states := zdd.select(entering, compiled.guard)]
        for update in compiled.updates:
            if changed := zdd.select(states, update.when):
                states = zdd.union(zdd.without(states, changed), self._updated(changed, update))
            found.append(states)
        return found

    def _updated(self, states: States, update: _Update) -> States:
        return self.zdd.join(self.zdd.forget(states, update.replaced), update.written)

    def _exit(self, arc: Arc) -> _Exit:
        return self._compile(arc.transition).exits[arc.successor]

    def _compile(self, transition: Transition) -> _Compiled:
        if transition not in self._compiled:
            zdd, liveness, predicate = self.zdd, self.liveness, self.encoding.predicate
            effects, present = liveness.effects(transition), liveness.at[transition.source]
            for effect in effects:
                present |= liveness.writes(effect)
            exits, untaken = {}, TRUE
            for successor in transition.successors:
                # Nothing is forgotten where a run ends, since no states are kept there.
                dead = present & ~liveness.at[successor.target] if successor.target in self.program.transitions else 0
                taken = zdd.combine((untaken, predicate(successor.condition)), FALSE)
                untaken = zdd.combine((untaken, predicate(successor.condition, False)), FALSE)
                exits[successor] = _Exit(taken, zdd.variable_set(dead))
            self._compiled[transition] = _Compiled(predicate(transition.guard), self._updates(effects), exits)
        return self._compiled[transition]

    def _updates(self, effects: Iterable[Effect]) -> list[_Update]:
        """Return the effects as updates, with each run of unconditional ones merged into one."""
        zdd, encoding, updates = self.zdd, self.encoding, []
        for is_conditional, run in groupby(effects, key=lambda effect: _condition(effect) is not ALWAYS):
            for merged in [[effect] for effect in run] if is_conditional else [list(run)]:
                replaced, parts = 0, []
                for effect in reversed(merged):
                    writes = self.liveness.writes(effect)
                    parts.append(zdd.forget(encoding.written(effect), zdd.variable_set(replaced & writes)))
                    replaced |= writes
                when = encoding.predicate(_condition(merged[0]))
                updates.append(_Update(when, zdd.variable_set(replaced), zdd.join_all(parts)))
        return updates


def _condition(effect: Effect) -> Formula:
    return effect.when if isinstance(effect, GuardedAssignment) else ALWAYS


class Encoding:
    """An encoding turns formulas and effects into diagrams over the bits of a variable order, and bits into values."""

    def __init__(self, order: VariableOrder, zdd: Zdd) -> None:
        self._order, self._zdd = order, zdd
        self._artifacts = cache(self._all_artifacts)

    def written(self, effect: Effect) -> States:
        """Return each way in which the effect can leave the variables that it writes."""
        if isinstance(effect, SlotWrite):
            return self._artifacts(effect.slot) if effect.fills else BLANK_STATE
        return self._only(effect.sets)

    def predicate(self, formula: Formula, wanted: bool = True) -> Predicate:
        """Return where the formula is as `wanted`. An empty slot's bits are all false, and so are its tests."""
        if formula is ALWAYS:
            return int(wanted)
        bits = self._order.bits
        match formula:
            case FieldEquals() | FieldCompare() | HoldsNoList():
                variable = FieldClass(formula.artifact, formula.field)
                true_on = self._order.field_classes(variable).where_true(formula)
                return self._zdd.between(bits[variable], *true_on, wanted)
            case Validated(slot):
                return self._zdd.any_true(bits[Filled(slot)], wanted)
            case AnySet(flags):
                return self._zdd.any_true([bits[flag].start for flag in flags], wanted)
            case Not(inner) | Negation(inner):
                return self.predicate(inner, not wanted)
            case AllOf(parts) | AnyOf(parts) | Conjunction(parts):
                deciding = FALSE if isinstance(formula, AllOf | Conjunction) == wanted else TRUE
                return self._zdd.combine([self.predicate(part, wanted) for part in parts], deciding)
        return int(wanted)

    def values_in(self, slot: str, state: Collection[int]) -> dict[FieldPath, Json]:
        """Return values for a slot's tested fields that fit the state, and under the empty path a whole artifact."""
        classes, numbers = self._order.classes[slot], {}
        for field in classes.fields:
            bits = self._order.bits[FieldClass(slot, field)]
            numbers[path_of(field)] = sum(1 << place for place, bit in enumerate(bits) if bit in state)
        return classes.values(numbers)

    def _only(self, flags: Iterable[Bit]) -> States:
        return self._zdd.state({self._order.bits[flag].start for flag in flags if flag in self._order.bits})

    def _all_artifacts(self, slot: str) -> States:
        zdd = self._zdd
        known: dict[tuple[int, FieldPath], States] = {}

        def any_of(alternatives: tuple[Alternative, ...], path: FieldPath) -> States:
            if (id(alternatives), path) not in known:
                bits = self._order.bits.get(FieldClass(slot, ".".join(path)), ()) if path else ()
                zdd.budget.spend(len(alternatives))
                states = NO_STATES
                for one in alternatives:
                    own = zdd.state([bit for place, bit in enumerate(bits) if one.number >> place & 1])
                    parts = [any_of(inner, (*path, name)) for name, inner in one.children.items()]
                    states = zdd.union(states, zdd.join_all([own, *parts]) if parts else own)
                known[id(alternatives), path] = states
            return known[id(alternatives), path]

        classes = self._order.classes.get(slot)
        return zdd.join(self._only([Filled(slot)]), any_of(classes.alternatives, ()) if classes else BLANK_STATE)

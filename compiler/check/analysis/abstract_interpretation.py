"""Run a program on summaries of states, in time polynomial in the plan.

A summary says which gate flags may be set: in any state, and given each value of each other variable. It thus knows
that a review's objection stands only while its verdict is not "pass", but not how two objections or two verdicts go
together. In the field's terms, this is a may-analysis of the flags, partitioned on one variable at a time.

Each operation returns a summary that covers all the states that the exact operation would. So what the interpreter
rules out, no run does; and what it leaves open is left to the exact analysis.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.conditions import AllOf, AnyOf, FieldCompare, FieldEquals, Not, Validated
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.fixpoint import Worklist
from plan_compiler.check.analysis.ir import (
    ENTRY,
    AnySet,
    Arc,
    Conjunction,
    Control,
    ControlFlag,
    Effect,
    FieldClass,
    Filled,
    Formula,
    GateFlag,
    GuardedAssignment,
    HoldsNoList,
    Negation,
    Transition,
)
from plan_compiler.check.analysis.liveness import Liveness

# Work on this many variables of a summary takes about as long as one step on a decision diagram.
_VARIABLES_PER_STEP: Final = 8

# Maps each value that a variable may have to the mask of the gate flags that may then be set.
_ByValue: TypeAlias = Mapping[int, int]


class Summary(NamedTuple):
    """A summary stands for a set of states that is not empty. The empty set is None."""

    #: The mask of the gate flags that may be set.
    flags: int
    #: Variables go by their first bit, and one with no entry is zero. A mask here counts only within `flags`.
    given: Mapping[int, _ByValue]


class AbstractInterpreter:
    def __init__(self, liveness: Liveness, budget: Budget) -> None:
        self._liveness, self._order, self._budget = liveness, liveness.order, budget
        self._effects, self._split = cache(liveness.effects), cache(self._split_flags)
        self._untracked = _untracked_bits(liveness)
        #: A summary for each point that a run may reach.
        self.at: dict[str, Summary] = {ENTRY: Summary(0, {})}
        #: A summary for each arc that a run may take, before the dead variables are forgotten.
        self.along: dict[Arc, Summary] = {}
        self._solve()

    def image(self, transition: Transition) -> Summary | None:
        """Return the summary once the transition's effects have happened."""
        summary = self.assume(self.at.get(transition.source), transition.guard)
        for effect in self._effects(transition):
            summary = summary and self._apply(summary, effect)
        return summary

    def assume(self, summary: Summary | None, formula: Formula, wanted: bool = True) -> Summary | None:
        """Return a summary of those of the states in which the formula is as `wanted`."""
        if summary is None:
            return None
        match formula:
            case FieldEquals() | FieldCompare() | HoldsNoList():
                variable = FieldClass(formula.artifact, formula.field)
                least, most = self._order.field_classes(variable).where_true(formula)
                return self._within(summary, self._order.bits[variable].start, range(least, most + 1), wanted)
            case Validated(slot):
                return self._within(summary, self._order.bits[Filled(slot)].start, range(1, 2), wanted)
            case AnySet():
                return self._any_set(summary, formula, wanted)
            case Not(inner) | Negation(inner):
                return self.assume(summary, inner, not wanted)
            case AllOf(parts) | AnyOf(parts) | Conjunction(parts):
                if isinstance(formula, AllOf | Conjunction) != wanted:
                    return self._join_all(self.assume(summary, part, wanted) for part in parts)
                for part in parts:
                    summary = self.assume(summary, part, wanted)
                return summary
        return summary if wanted else None

    def _solve(self) -> None:
        program, live = self._liveness.program, self._liveness.at
        worklist = Worklist(program, self._budget, [ENTRY])
        for point in worklist:
            for arc, summary in self._leaving(point):
                self.along[arc] = summary
                if (target := arc.target) in program.transitions:
                    given = {bit: values for bit, values in summary.given.items() if live[target] >> bit & 1}
                    before = self.at.get(target)
                    after = self._join_all([before, Summary(summary.flags & live[target], given)])
                    if after and after != before:
                        self.at[target] = after
                        worklist.add(target)

    def _leaving(self, point: str) -> Iterator[tuple[Arc, Summary]]:
        for transition in self._liveness.program.transitions[point]:
            untaken = self.image(transition)
            for successor in transition.successors:
                if taken := self.assume(untaken, successor.condition):
                    yield Arc(transition, successor), taken
                untaken = self.assume(untaken, successor.condition, False)

    def _apply(self, summary: Summary, effect: Effect) -> Summary | None:
        order = self._order
        if isinstance(effect, GuardedAssignment):
            if not effect.sets and not (summary.flags & self._liveness.writes(effect) or self._split(effect)[1]):
                return summary
            if (changed := self.assume(summary, effect.when)) is None:
                return summary
            return self._join_all([self._assign(changed, effect), self.assume(summary, effect.when, False)])
        given = dict(summary.given)
        for variable in order.of_slot.get(effect.slot, ()):
            values = order.classes[effect.slot].possible(variable.field) if isinstance(variable, FieldClass) else {1}
            given[order.bits[variable].start] = dict.fromkeys(values if effect.fills else {0}, summary.flags)
        return Summary(summary.flags, given)

    def _assign(self, summary: Summary, effect: GuardedAssignment) -> Summary:
        written, others = self._split(effect)
        raised = self._order.mask(flag for flag in effect.sets if isinstance(flag, GateFlag))
        flags, given = summary.flags & ~written | raised, dict(summary.given)
        if raised:
            self._charge(given)
            given = {bit: {value: mask | raised for value, mask in values.items()} for bit, values in given.items()}
        for bit, value in others.items():
            if value and bit not in self._untracked:
                given[bit] = {1: flags}
            else:
                given.pop(bit, None)
        return Summary(flags, given)

    def _split_flags(self, part: AnySet | GuardedAssignment) -> tuple[int, dict[int, bool]]:
        """Return the mask of the gate flags that it names, and for each other flag's bit whether it is set."""
        order = self._order
        clears, sets = ((), part.flags) if isinstance(part, AnySet) else (part.clears, part.sets)
        flags = {**dict.fromkeys(clears, False), **dict.fromkeys(sets, True)}
        others = {order.bits[f].start: on for f, on in flags.items() if f in order.bits and not isinstance(f, GateFlag)}
        return order.mask(flag for flag in flags if isinstance(flag, GateFlag)), others

    def _any_set(self, summary: Summary, formula: AnySet, wanted: bool) -> Summary | None:
        mask, others = self._split(formula)
        if not wanted:
            result: Summary | None = Summary(summary.flags & ~mask, summary.given)
            for bit in others:
                result = result and self._within(result, bit, range(1, 2), False)
            return result
        ways = [self._within(summary, bit, range(1, 2), True) for bit in others]
        if mask := mask & summary.flags:
            self._charge(summary.given)
            given = {bit: {v: m for v, m in values.items() if m & mask} for bit, values in summary.given.items()}
            ways.append(Summary(summary.flags, given) if all(given.values()) else None)
        return summary if any(way is summary for way in ways) else self._join_all(ways)

    def _within(self, summary: Summary, bit: int, values: range, wanted: bool) -> Summary | None:
        """Return a summary of the states in which it is as `wanted` that the variable has one of the values."""
        if bit in self._untracked:
            return summary
        before = summary.given.get(bit) or {0: summary.flags}
        kept = {value: mask for value, mask in before.items() if (value in values) == wanted}
        self._budget.spend(1 + len(before) // _VARIABLES_PER_STEP)
        if len(kept) == len(before):
            return summary
        flags = reduce(int.__or__, kept.values(), 0)
        return Summary(summary.flags & flags, {**summary.given, bit: kept}) if kept else None

    def _join_all(self, summaries: Iterable[Summary | None]) -> Summary | None:
        found = [summary for summary in summaries if summary]
        return reduce(self._join, found) if found else None

    def _join(self, a: Summary, b: Summary) -> Summary:
        given = {**a.given, **b.given}
        # A mask counts only within the flags, so what both say alike of a variable holds as it stands.
        for bit in [bit for bit in given if a.given.get(bit) != b.given.get(bit)]:
            values = {value: mask & a.flags for value, mask in (a.given.get(bit) or {0: a.flags}).items()}
            for value, mask in (b.given.get(bit) or {0: b.flags}).items():
                values[value] = values.get(value, 0) | mask & b.flags
            given[bit] = values
        self._charge(given)
        return Summary(a.flags | b.flags, given)

    def _charge(self, given: Mapping[int, _ByValue]) -> None:
        self._budget.spend(len(given) // _VARIABLES_PER_STEP)


def _untracked_bits(liveness: Liveness) -> set[int]:
    """Return the bits that are taken to have any value, which is always sound, and saves time in a wide group.

    They say which branches are unfinished. That matters to a probe only if its own branch waits for them.
    """
    flow, awaited = liveness.program.flow, set[str]()
    for branch in {
        outer for name in liveness.probes if name in flow.branch_of for outer in flow.branch_of[name].lineage
    }:
        awaited.update(other.start for other in (flow.siblings[branch.group.id].before(branch) if branch.group else ()))
    flags = (variable for variable in liveness.order.bits if isinstance(variable, ControlFlag))
    unfinished = (flag for flag in flags if flag.meaning is Control.UNFINISHED and flag.stage not in awaited)
    return {liveness.order.bits[flag].start for flag in unfinished}

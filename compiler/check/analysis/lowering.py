"""Turn a plan into a sequential program, with no concurrency left in it.

The names phase has refused every race. So no two branches write one slot, and a branch that reads a sibling's slot
waits for that sibling to end. Steps of different branches therefore commute: every order gives each step the same
inputs, and the group the same result. The program takes one such order, each branch whole and waiters last, and keeps
a flag for each branch that has failed.

Items commute for the same reason. A `for_each` becomes a loop over one item, which may go round any number of times,
with a flag for each slot that some item has left empty.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from attrs import evolve

from plan_compiler.base.conditions import ALWAYS, FieldCompare, FieldEquals, Validated
from plan_compiler.check.analysis.ir import (
    ENTRY,
    AnySet,
    Conjunction,
    Control,
    ControlFlag,
    Effect,
    Filled,
    Formula,
    GateModel,
    GuardedAssignment,
    HoldsNoList,
    Negation,
    Occasion,
    Program,
    Rank,
    SlotWrite,
    Successor,
    Transition,
)
from plan_compiler.check.analysis.value_classes import item_count_field
from plan_compiler.plan.branches import Branch, Siblings
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, Edge, ForEach, Stage
from plan_compiler.registry import Kind


class _Ends(NamedTuple):
    """The points that `done` and `failed` stand for in a branch."""

    done: str
    failed: str

    def following(self, edge: Edge, condition: Formula = ALWAYS) -> Successor:
        return Successor({DONE: self.done, FAILED: self.failed}.get(edge.target, edge.target), condition, edge)


class _Failure(NamedTuple):
    """One way in which a stage can fail."""

    occasion: Occasion
    guard: Formula
    is_setback: bool


def lower(
    flow: Flow,
    kinds: Mapping[str, Kind],
    pruned: Set[Branch] = frozenset(),
    gate: GateModel | None = None,
    relaxed: Set[Branch] = frozenset(),
) -> Program:
    """Return the plan's program.

    A run in which one of the `pruned` branches fails is not followed any further, which only leaves runs out. A branch
    that waits for a `relaxed` one may start or be blocked, however that one ended, and their group's `at_least` may be
    met or missed once any branch has failed. That only adds runs.
    """
    return _Lowering(flow, kinds, pruned, gate, relaxed).program()


def blocked(flow: Flow, branch: Branch) -> AnySet:
    """Return where the branch, or one around it, waits for a sibling that did not end `done`."""
    awaited = (
        other for outer in branch.lineage if outer.group for other in flow.siblings[outer.group.id].awaited[outer]
    )
    return AnySet(ControlFlag(Control.UNFINISHED, other.start) for other in awaited)


class _Lowering:
    def __init__(
        self, flow: Flow, kinds: Mapping[str, Kind], pruned: Set[Branch], gate: GateModel | None, relaxed: Set[Branch]
    ) -> None:
        self._flow, self._kinds, self._pruned, self._gate, self._relaxed = flow, kinds, pruned, gate, relaxed
        self._transitions: dict[str, list[Transition]] = {}
        self._points: list[str] = []
        self._ranks: dict[str, Rank] = {}
        self._loops: dict[str, list[str]] = {}
        self._spans: dict[Branch, list[str]] = {}
        self._component: int | None = None

    def program(self) -> Program:
        flow, start = self._flow, self._flow.plan.start
        inputs = tuple(SlotWrite(entry.name, True) for entry in flow.plan.inputs)
        self._add(Transition(ENTRY, Occasion.RUN_STARTS, flow.stages[start], inputs, (Successor(start),)))
        self._add_branch(flow.main, _Ends(DONE, FAILED))
        every = (transition for found in self._transitions.values() for transition in found)
        successes = {transition.stage.id: transition for transition in every if transition.outcome == "succeeded"}
        return Program(flow, self._transitions, self._ranks, self._loops, self._spans, successes)

    def _add(self, transition: Transition) -> None:
        if self._gate and (added := tuple(self._gate.effects(transition))):
            transition = evolve(transition, effects=transition.effects + added)
        if (point := transition.source) not in self._transitions:
            position = len(self._points)
            self._points.append(point)
            self._ranks[point] = Rank(position if self._component is None else self._component, position)
        self._transitions.setdefault(point, []).append(transition)

    def _add_jump(
        self, point: str, occasion: Occasion, stage: Stage, target: str, *effects: Effect, guard: Formula = ALWAYS
    ) -> None:
        self._add(Transition(point, occasion, stage, effects, (Successor(target),), guard))

    def _add_branch(self, branch: Branch, ends: _Ends) -> None:
        outer, first = self._component, 0
        for name in branch.order:
            loop = self._flow.loop_of.get(name)
            if loop and loop[0] == name:
                first = len(self._points)
                self._component = first if outer is None else outer
            self._add_stage(self._flow.stages[name], ends)
            if loop and loop[-1] == name:
                self._loops[loop[0]] = self._points[first:]
                self._component = outer

    def _add_stage(self, stage: Stage, ends: _Ends) -> None:
        name, has_run = stage.id, ControlFlag(Control.HAS_RUN, stage.id)
        exhaustions = list(self._exhaustions(name, ends))
        visit = (GuardedAssignment(sets=[has_run]),) if exhaustions else ()
        if stage.for_each:
            self._add_for_each(stage, stage.for_each, ends, visit)
        elif stage.parallel:
            self._add_parallel(stage, ends, visit)
        elif stage.router:
            self._add_success(name, Occasion.STAGE, stage, ends, visit)
        else:
            self._add_success(name, Occasion.STAGE, stage, ends, (SlotWrite(stage.produces, True), *visit))
            emptied = (SlotWrite(stage.produces, False),) if stage.failure_empties_slot else ()
            self._add_failure(name, stage, ends, (*emptied, *visit), _Failure(Occasion.STAGE, ALWAYS, True))
        for way in exhaustions:
            self._add(Transition(name, Occasion.STAGE, stage, (), (way,), AnySet([has_run]), "exhausted", not way.edge))

    def _exhaustions(self, name: str, ends: _Ends) -> Iterator[Successor]:
        """Yield where an exhausted stage leads. Its edge is taken only once, so a run that comes back fails."""
        limit, edge = self._flow.exits[name].limit, self._flow.exits[name].exhaustion
        if edge:
            yield ends.following(edge)
        if limit and ends.failed != FAILED and self._flow.in_same_loop(name, edge.target if edge else name):
            yield Successor(ends.failed)

    def _add_success(
        self,
        point: str,
        occasion: Occasion,
        stage: Stage,
        ends: _Ends,
        effects: Iterable[Effect],
        guard: Formula = ALWAYS,
    ) -> None:
        exits = self._flow.exits[stage.id]
        ways = [ends.following(edge, edge.condition) for edge in exits.success]
        if not ways or ways[-1].condition is not ALWAYS:
            ways.append(Successor(ends.done) if exits.otherwise == DONE else Successor(ends.failed, is_unhandled=True))
        self._add(Transition(point, occasion, stage, tuple(effects), tuple(ways), guard, "succeeded"))

    def _add_failure(self, point: str, stage: Stage, ends: _Ends, effects: Iterable[Effect], how: _Failure) -> None:
        """Add a failure of the stage. A setback that only ends the run needs no transition."""
        edge = self._flow.exits[stage.id].failure
        if edge or ends.failed != FAILED or not how.is_setback:
            ways = (ends.following(edge) if edge else Successor(ends.failed),)
            self._add(Transition(point, how.occasion, stage, tuple(effects), ways, how.guard, "failed", how.is_setback))

    def _add_parallel(self, group: Stage, ends: _Ends, visit: Iterable[Effect]) -> None:
        name, siblings = group.id, self._flow.siblings[group.id]
        quorum = _Quorum(group, is_relaxed=not self._relaxed.isdisjoint(siblings.order))
        unfinished = {branch: ControlFlag(Control.UNFINISHED, branch.start) for branch in siblings.order}
        points = [*(f"{branch.start} is next" for branch in siblings.order), f"{name} ends"]
        reset = GuardedAssignment(clears=unfinished.values())
        self._add_jump(name, Occasion.GROUP_STARTS, group, points[0], reset, quorum.reset, *visit)
        can_fail: set[Branch] = set()
        for branch, point, following in zip(siblings.order, points, points[1:], strict=False):
            first = len(self._points)
            blockers = [other for other in siblings.awaited[branch] if other in can_fail]
            flags = [unfinished[other] for other in blockers if other not in self._relaxed]
            stopped = [Successor(f"{branch.start} fails", AnySet(flags))] if flags else []
            ways = *stopped, Successor(branch.start)
            self._add(Transition(point, Occasion.BOOKKEEPING, group, self._visits_reset(branch), ways))
            if len(flags) < len(blockers):
                way = Successor(f"{branch.start} fails")
                self._add(Transition(point, Occasion.BOOKKEEPING, group, (), (way,), is_setback=True))
            self._add_counted(branch, quorum, following)
            if blockers or branch not in self._pruned:
                can_fail.add(branch)
                self._add_branch_failure(branch, quorum, following, GuardedAssignment(sets=[unfinished[branch]]))
            self._spans[branch] = [*self._points[first:], following]
        if quorum.is_uncounted:
            vital = AnySet(unfinished[branch] for branch in _blocking(siblings, quorum.fatal_failures - 1))
            self._add_uncounted_end(group, ends, AnySet([quorum.is_failing]), vital)
        else:
            self._add_end(group, ends, (), AnySet([quorum.is_failing]) if can_fail else None)

    def _add_counted(self, branch: Branch, quorum: "_Quorum", following: str) -> None:
        """Add a group's branch, and its way on from `done`."""
        done = f"{branch.start} is done" if quorum.counts_successes else following
        self._add_branch(branch, _Ends(done, FAILED if branch in self._pruned else f"{branch.start} fails"))
        for guard, effect in quorum.counting() if quorum.counts_successes else ():
            self._add_jump(done, Occasion.BOOKKEEPING, self._flow.stages[branch.start], following, effect, guard=guard)

    def _add_branch_failure(self, branch: Branch, quorum: "_Quorum", following: str, *effects: Effect) -> None:
        point, first = f"{branch.start} fails", self._flow.stages[branch.start]
        # What follows a relaxed branch's failure may be no run, so it must not count as a way out of a loop.
        ways, is_setback = (Successor(following),), branch in self._relaxed
        for guard, effect in [(ALWAYS, GuardedAssignment())] if quorum.counts_successes else quorum.counting():
            failure = Transition(point, Occasion.BRANCH_FAILS, first, (*effects, effect), ways, guard)
            self._add(evolve(failure, is_setback=is_setback))

    def _add_for_each(self, group: Stage, each: ForEach, ends: _Ends, visit: Iterable[Effect]) -> None:
        name, slots = group.id, self._flow.slots
        (body,) = self._flow.branches[name]
        quorum = _Quorum(group)
        gaps = {slot: ControlFlag(Control.GAP, slots.writers[slot][0], (slot, name)) for slot in slots.per_item[body]}
        has_items = FieldCompare(each.artifact, item_count_field(self._flow, self._kinds, each), "ge", 1)
        is_null = FieldEquals(each.artifact, each.field, None)
        is_no_list = Conjunction((HoldsNoList(each.artifact, each.field), Negation(is_null)))

        entry = (
            *(SlotWrite(slot, False) for slot in gaps),
            GuardedAssignment(clears=gaps.values()),
            quorum.reset,
            *visit,
        )
        ways = Successor(f"{name} item", has_items), Successor(f"{name} ends")
        self._add(Transition(name, Occasion.GROUP_STARTS, group, entry, ways, Negation(is_no_list)))
        self._add_failure(name, group, ends, entry, _Failure(Occasion.LIST_REFUSED, is_no_list, False))
        # Items are not counted, so any list that has some may have too many.
        self._add_failure(name, group, ends, entry, _Failure(Occasion.LIST_REFUSED, has_items, True))
        self._add_items(group, each, body, gaps)
        gathered = [GuardedAssignment(Negation(AnySet([gap])), sets=[Filled(slot)]) for slot, gap in gaps.items()]
        self._add_end(group, ends, gathered, None if body in self._pruned else AnySet([quorum.is_failing]))

    def _add_items(self, group: Stage, each: ForEach, body: Branch, gaps: Mapping[str, ControlFlag]) -> None:
        item, ending, between, end = (f"{group.id} {suffix}" for suffix in ("item", "item ends", "next", "ends"))
        quorum = _Quorum(group)
        outer = self._component
        self._component = len(self._points) if outer is None else outer
        opening = SlotWrite(each.as_, True), *self._visits_reset(body)
        self._add_jump(item, Occasion.ITEM_STARTS, group, body.start, *opening)
        self._add_counted(body, quorum, ending)
        if body not in self._pruned:
            self._add_branch_failure(body, quorum, ending)
        noted = (GuardedAssignment(Negation(Validated(slot)), sets=[gap]) for slot, gap in gaps.items())
        self._add_jump(ending, Occasion.ITEM_ENDS, group, between, *noted, *(SlotWrite(slot, False) for slot in gaps))
        self._add_jump(between, Occasion.BOOKKEEPING, group, end)
        if each.in_order and not group.at_least and body not in self._pruned:
            has_failed, unfilled = AnySet([quorum.is_failing]), GuardedAssignment(sets=gaps.values())
            self._add_jump(between, Occasion.BOOKKEEPING, group, item, guard=Negation(has_failed))
            self._add_jump(between, Occasion.ITEMS_SKIPPED, group, end, unfilled, guard=has_failed)
        else:
            self._add_jump(between, Occasion.BOOKKEEPING, group, item)
        self._component = outer

    def _add_end(self, group: Stage, ends: _Ends, effects: Iterable[Effect], is_failing: Formula | None) -> None:
        """Add the group's two outcomes, or only its success if `is_failing` is None."""
        point, occasion = f"{group.id} ends", Occasion.GROUP_ENDS
        self._add_success(point, occasion, group, ends, effects, Negation(is_failing) if is_failing else ALWAYS)
        if is_failing:
            # Items are not counted, so there may always be too few of them.
            may_fall_short = group.for_each is not None and (group.at_least or 0) > 1
            guard = ALWAYS if may_fall_short else is_failing
            self._add_failure(point, group, ends, effects, _Failure(occasion, guard, False))

    def _add_uncounted_end(self, group: Stage, ends: _Ends, has_failures: Formula, must_fail: Formula) -> None:
        """Let a group with failed branches end either way. Neither end need be a run, so both are setbacks."""
        point, occasion = f"{group.id} ends", Occasion.GROUP_ENDS
        self._add_success(point, occasion, group, ends, (), Negation(has_failures))
        self._add(evolve(self._transitions[point][0], guard=Negation(must_fail), is_setback=True))
        self._add_failure(point, group, ends, (), _Failure(occasion, has_failures, True))

    def _visits_reset(self, branch: Branch) -> tuple[Effect, ...]:
        visited = [ControlFlag(Control.HAS_RUN, name) for name in branch.order if name in self._flow.limits]
        return (GuardedAssignment(clears=visited),) if visited else ()


def _blocking(siblings: Siblings, least: int) -> list[Branch]:
    """Return the branches that at least so many siblings wait for, even through others."""
    waiting = dict.fromkeys(siblings.order, 0)
    for branch in reversed(siblings.order):
        for waiter in siblings.waiters[branch]:
            waiting[branch] |= waiting[waiter] | siblings.bits[waiter]
    return [branch for branch, bits in waiting.items() if bits.bit_count() >= least]


class _Quorum:
    """A quorum decides a group's outcome, by counting down its successes or its failures, whichever takes fewer.

    Without `at_least`, the first failure decides. Items are not counted, so with `at_least` their first success does.
    """

    def __init__(self, group: Stage, is_relaxed: bool = False) -> None:
        successes = min(group.at_least or 0, len(group.starts))
        failures = len(group.parallel) - successes + 1 if group.parallel and successes else 1
        self.fatal_failures = failures
        #: A relaxed group keeps no count, which would tie its branches together. It only notes that one has failed.
        self.is_uncounted = is_relaxed and min(successes, failures) > 1
        if self.is_uncounted:
            successes, failures = 0, 1
        self.counts_successes = 0 < successes <= failures
        self.is_failing = ControlFlag(Control.IS_FAILING, group.id)
        before_the_last = (successes if self.counts_successes else failures) - 1
        self._bits = [ControlFlag(Control.COUNT, group.id, (place,)) for place in range(before_the_last.bit_length())]
        ones = [bit for place, bit in enumerate(self._bits) if before_the_last >> place & 1]
        failing = [self.is_failing] if self.counts_successes else []
        self.reset = GuardedAssignment(clears=(self.is_failing, *self._bits), sets=(*ones, *failing))

    def counting(self) -> Iterator[tuple[Formula, Effect]]:
        """Yield the guard and the effect for each case of taking one from the count. At zero, the outcome turns."""
        bits, flag = self._bits, [self.is_failing]
        for place, bit in enumerate(bits):
            is_lowest = Conjunction((AnySet([bit]), Negation(AnySet(bits[:place]))))
            yield is_lowest, GuardedAssignment(clears=[bit], sets=bits[:place])
        turn = GuardedAssignment(clears=flag) if self.counts_successes else GuardedAssignment(sets=flag)
        yield Negation(AnySet(bits)) if bits else ALWAYS, turn

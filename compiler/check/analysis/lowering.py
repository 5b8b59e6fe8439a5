"""A plan as one sequence of moves, with no concurrency left in it.

With no race, branches commute. So they are taken one after another, waiters last, with a flag for each that
failed. A `for_each` is a loop over one item, with a flag for each slot that an item has left empty.
"""

from collections.abc import Collection, Mapping
from typing import Final, TypeAlias

from plan_compiler.base.conditions import ALWAYS, FieldCompare, FieldEquals, Validated
from plan_compiler.base.json_values import LENGTH
from plan_compiler.check.analysis.failures import FollowedBranches
from plan_compiler.check.analysis.moves import (
    FILLED,
    Cell,
    Effect,
    Event,
    Every,
    Formula,
    HoldsNoList,
    Move,
    Route,
    Rule,
    Some,
    Store,
    Unless,
    any_set,
)
from plan_compiler.check.analysis.worklist import Rank
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED, ForEach, Stage

HAS_RUN: Final = "has run"
HAS_FAILED: Final = "has failed"
UNFINISHED: Final = "unfinished"
GAP: Final = "gap"

# The points that `done` and `failed` stand for in a branch. `failed` itself means that the run is over.
_Ends: TypeAlias = Mapping[str, str]


class Lowering:
    """A point is a stage about to be entered or, with a space in its name, a place inside a group."""

    def __init__(self, flow: Flow, probed: Collection[str], follows_all: bool) -> None:
        self.flow, self._follows_all = flow, follows_all
        #: Each branch that is taken to have a way to `done`, by its first stage, with the point that this leads to.
        self.trusted: dict[str, str] = {}
        #: Each point comes after those that lead to it, loops aside.
        self.moves: dict[str, list[Move]] = {}
        self.ranks: dict[str, Rank] = {}
        #: For each loop of the plan, by its first stage: its points, with those of the groups in it.
        self.loops: dict[str, list[str]] = {}
        #: By stage, the move that tries its edges for success.
        self.successes: dict[str, Move] = {}
        self._points: list[str] = []
        self._outermost_loop: int | None = None
        self._failures = FollowedBranches(flow, probed)
        self._add_branch(flow.main, {DONE: DONE, FAILED: FAILED})

    def _add(self, point: str, *moves: Move) -> None:
        position = len(self._points)
        self._points.append(point)
        self.moves[point] = list(moves)
        self.ranks[point] = position if self._outermost_loop is None else self._outermost_loop, position

    def _add_branch(self, branch: Branch, ends: _Ends) -> None:
        outer, first = self._outermost_loop, 0
        for name in branch.order:
            loop = self.flow.loop_of.get(name)
            if loop and loop[0] == name:
                first = len(self._points)
                self._outermost_loop = first if outer is None else outer
            self._add_stage(self.flow.stages[name], ends)
            if loop and loop[-1] == name:
                self.loops[loop[0]] = self._points[first:]
                self._outermost_loop = outer

    def _add_stage(self, stage: Stage, ends: _Ends) -> None:
        name = stage.id
        exhaustions = self._exhaustions(stage, ends) if name in self.flow.limits else []
        ran: tuple[Effect, ...] = (Rule(sets=((HAS_RUN, name),)),) if exhaustions else ()
        if stage.for_each:
            self._add_for_each(stage, stage.for_each, ends, ran)
        elif stage.parallel:
            self._add_parallel(stage, ends, ran)
        elif stage.router:
            self._add(name, self._success(name, Event.STAGE, stage, ends, ran))
        else:
            self._add(name, self._success(name, Event.STAGE, stage, ends, (Store(stage.produces, True), *ran)))
            if self._is_failure_followed(stage, ends):
                emptied = (Store(stage.produces, False),) if stage.failure_empties_slot else ()
                self.moves[name].append(self._failure(name, Event.STAGE, stage, ends, (*emptied, *ran)))
        self.moves[name] += exhaustions

    def _success(
        self, point: str, event: Event, stage: Stage, ends: _Ends, effects: tuple[Effect, ...], guard: Formula = ALWAYS
    ) -> Move:
        exits = self.flow.exits[stage.id]
        routes = [Route(ends.get(edge.target, edge.target), edge.condition, edge) for edge in exits.success]
        if not routes or routes[-1].condition is not ALWAYS:
            routes.append(Route(ends[exits.otherwise], is_unhandled=exits.otherwise == FAILED))
        move = self.successes[stage.id] = Move(point, event, stage, "succeeded", effects, routes, guard)
        return move

    def _failure(
        self, point: str, event: Event, stage: Stage, ends: _Ends, effects: tuple[Effect, ...], guard: Formula = ALWAYS
    ) -> Move:
        edge = self.flow.exits[stage.id].failure
        route = Route(ends.get(edge.target, edge.target), edge=edge) if edge else Route(ends[FAILED])
        return Move(point, event, stage, "failed", effects, [route], guard, is_setback=event is not Event.GROUP_ENDS)

    def _is_failure_followed(self, stage: Stage, ends: _Ends) -> bool:
        """One that only ends the run needs no move."""
        return self.flow.exits[stage.id].failure is not None or ends[FAILED] != FAILED

    def _exhaustions(self, stage: Stage, ends: _Ends) -> list[Move]:
        name, flow = stage.id, self.flow
        edge = flow.exits[name].exhaustion
        routes = [Route(ends.get(edge.target, edge.target), edge=edge)] if edge else []
        if ends[FAILED] != FAILED and flow.in_same_loop(name, edge.target if edge else name):
            routes.append(Route(ends[FAILED]))
        guard = any_set([(HAS_RUN, name)])
        return [Move(name, Event.STAGE, stage, "exhausted", (), [r], guard, is_setback=not r.edge) for r in routes]

    def _add_parallel(self, group: Stage, ends: _Ends, ran: tuple[Effect, ...]) -> None:
        name, siblings = group.id, self.flow.siblings[group.id]
        has_failed = (HAS_FAILED, name)
        points = [*(f"{branch.start} is next" for branch in siblings.order), f"{name} ends"]
        reset = Rule(clears=(has_failed, *((UNFINISHED, branch.start) for branch in siblings.order)))
        self._add(name, _silent(name, Event.GROUP_STARTS, group, (reset, *ran), Route(points[0])))
        can_fail, followed = self._failures.followed(group), set[Branch]()
        for branch, point, following in zip(siblings.order, points, points[1:], strict=False):
            failing = f"{branch.start} fails"
            is_followed = branch in can_fail or self._follows_all
            if not is_followed and following != points[-1]:
                self.trusted[branch.start] = following
            blockers = [(UNFINISHED, other.start) for other in siblings.awaited[branch] if other in followed]
            routes = [Route(failing, any_set(blockers))] if blockers else []
            self._add(
                point, _silent(point, Event.BOOKKEEPING, group, self._afresh(branch), *routes, Route(branch.start))
            )
            self._add_branch(branch, {DONE: following, FAILED: failing if is_followed else FAILED})
            if is_followed or blockers:
                followed.add(branch)
                marks = Rule(sets=(has_failed, (UNFINISHED, branch.start)))
                first = self.flow.stages[branch.start]
                self._add(failing, _silent(failing, Event.BRANCH_FAILS, first, (marks,), Route(following)))
        self._add_end(group, ends, (), bool(followed))

    def _add_for_each(self, group: Stage, each: ForEach, ends: _Ends, ran: tuple[Effect, ...]) -> None:
        name, (body,) = group.id, self.flow.branches[group.id]
        item, failing, ending, between, end = (
            f"{name} {n}" for n in ("item", "item fails", "item ends", "next", "ends")
        )
        slots, has_failed = self.flow.slots.per_item[body], (HAS_FAILED, name)
        gaps: dict[str, Cell] = {slot: (GAP, self.flow.slots.writers[slot][0], slot, name) for slot in slots}
        emptied = tuple(Store(slot, False) for slot in slots)
        has_items = FieldCompare(each.artifact, f"{each.field}.{LENGTH}", "ge", 1)
        is_null = FieldEquals(each.artifact, each.field, None)
        is_no_list = Every((HoldsNoList(each.artifact, each.field), Unless(is_null)))
        is_followed = self._is_failure_followed(group, ends)

        entry = (*emptied, Rule(clears=(has_failed, *gaps.values())), *ran)
        routes = [Route(item, has_items), Route(end)]
        self._add(name, Move(name, Event.GROUP_STARTS, group, None, entry, routes, Unless(is_no_list)))
        if is_followed:
            # Items are not counted, so any list that has some may have too many.
            refused = Some((has_items, is_no_list))
            self.moves[name].append(self._failure(name, Event.LIST_REFUSED, group, ends, entry, refused))

        outer = self._outermost_loop
        self._outermost_loop = len(self._points) if outer is None else outer
        opening = (Store(each.as_, True), *self._afresh(body))
        self._add(item, _silent(item, Event.ITEM_STARTS, group, opening, Route(body.start)))
        self._add_branch(body, {DONE: ending, FAILED: failing if is_followed else FAILED})
        if is_followed:
            first = self.flow.stages[body.start]
            self._add(failing, _silent(failing, Event.BRANCH_FAILS, first, (Rule(sets=(has_failed,)),), Route(ending)))
        noted = tuple(Rule(Unless(Validated(slot)), sets=(gap,)) for slot, gap in gaps.items())
        self._add(ending, _silent(ending, Event.ITEM_ENDS, group, (*noted, *emptied), Route(between)))
        again = _silent(between, Event.BOOKKEEPING, group, (), Route(item))
        self._add(between, _silent(between, Event.BOOKKEEPING, group, (), Route(end)), again)
        if is_followed and each.in_order:
            skip = _silent(between, Event.ITEMS_SKIPPED, group, (Rule(sets=tuple(gaps.values())),), Route(end))
            skip.guard, again.guard = any_set([has_failed]), Unless(any_set([has_failed]))
            self.moves[between].append(skip)
        self._outermost_loop = outer
        gathered = tuple(Rule(Unless(any_set([gap])), sets=((FILLED, slot),)) for slot, gap in gaps.items())
        self._add_end(group, ends, gathered, is_followed)

    def _add_end(self, group: Stage, ends: _Ends, effects: tuple[Effect, ...], can_fail: bool) -> None:
        point, has_failed = f"{group.id} ends", any_set([(HAS_FAILED, group.id)])
        guard = Unless(has_failed) if can_fail else ALWAYS
        self._add(point, self._success(point, Event.GROUP_ENDS, group, ends, effects, guard))
        if can_fail:
            self.moves[point].append(self._failure(point, Event.GROUP_ENDS, group, ends, effects, has_failed))

    def _afresh(self, branch: Branch) -> tuple[Effect, ...]:
        visited = tuple((HAS_RUN, name) for name in branch.order if name in self.flow.limits)
        return (Rule(clears=visited),) if visited else ()


def _silent(point: str, event: Event, stage: Stage, effects: tuple[Effect, ...], *routes: Route) -> Move:
    return Move(point, event, stage, None, effects, list(routes))

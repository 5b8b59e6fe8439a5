"""What it means to run a plan.

Each pass through a branch is a frame, which moves from stage to stage by the flow's table of exits. A frame stops at a
step until the caller gives its result, and at a group until the frames of that group have ended.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

from attrs import Factory, define, frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import ABSENT, Json, lookup
from plan_compiler.base.limits import MAX_MOVES_WITHOUT_A_STEP
from plan_compiler.base.words import counted, literal, quote
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, ENDS, FAILED, Edge, ForEach, Outcome, Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.runtime.monitor import Monitor
from plan_compiler.runtime.stores import Gathered, SlotStore, values_in_words
from plan_compiler.runtime.watching import Clearance, WatchedLoop

Failures: TypeAlias = dict[str | tuple[str], str]
# Each slot has the reason of its latest failure, or None if it has been filled since.
FailureUpdates: TypeAlias = Mapping[str, str | None]


class TraceEvent(NamedTuple):
    """One outcome of a stage, which may be a router or a group."""

    stage: str
    frame: Frame
    outcome: Outcome
    edge: Edge | None
    #: The id of the step, if the stage is one.
    step: str | None = None
    #: Why the stage failed, if it did.
    reason: str | None = None
    #: The values that its edges tested, as they were then.
    tested: Mapping[str, Json] | None = None


@define(eq=False)
class Frame:
    """One pass through the main flow, through a parallel branch, or through a branch for one item."""

    branch: Branch
    store: SlotStore
    visit: GroupVisit | None = None
    # The ids of its steps begin with this.
    prefix: str = ""
    item: tuple[int, ...] = ()
    # Each failure that is not yet made good has its reason here, oldest first, under its slot or its group's id.
    failures: Failures = Factory(dict)
    visits: Counter[str] = Factory(Counter)
    # The frame is waiting for this group to end.
    inside: GroupVisit | None = None
    # What the frame, or one that it waited for, has made of slots whose failure stands in a flow around it.
    news: FailureUpdates = Factory(dict)
    # A `stage_failed` edge has led here, and no step has been offered since.
    is_handling: bool = False
    end: str | None = None
    reason: str = ""

    @property
    def last_failure(self) -> str | None:
        return next(reversed(self.failures.values()), None)


@define(eq=False)
class GroupVisit:
    """A visit to a group, with the frames of its branches or items."""

    id: str
    group: Stage
    outer: Frame
    items: list[Json]
    #: Each item or branch has its frame here, as listed, or None if it has not started.
    passes: list[Frame | None]
    running: int = 0
    # Each branch still waits for this many siblings.
    awaited: dict[Branch, int] = Factory(dict)
    # The monitor knows a `for_each` by this.
    loop: WatchedLoop | None = None


@frozen(eq=False)
class ReadyStep:
    """A step with all that it gets. None of that depends on the order of other steps."""

    id: str
    stage: Stage
    inputs: dict[str, Json]
    last_failure: str | None
    owner: Frame
    #: A `stage_failed` edge led to it with no step in between. If one led to a group, each branch's first step counts.
    is_handler: bool = False
    #: One for each gate that guards the step's kind, and for each filled subject of a gate with `given`.
    clearances: tuple[Clearance, ...] = ()

    @property
    def store(self) -> SlotStore:
        return self.owner.store


class Interpreter:
    """Run a plan as far as it can go without a result, and call `on_due` with each step that is ready.

    It ends the run `failed` where the monitor finds a missing need, or a bar by one of `gates`. It never refuses what
    is in `recorded`: the ids of the steps that a saved run already has, and `done` if that run had ended so. With
    `gates=None` it refuses nothing at all, as the releases before the monitor did.
    """

    def __init__(
        self,
        flow: Flow,
        kinds: Mapping[str, Kind],
        inputs: Mapping[str, Json],
        on_due: Callable[[ReadyStep], None],
        gates: Iterable[Gate] | None = (),
        recorded: Collection[str] = (),
        moves_at_once: float = math.inf,
    ) -> None:
        self._flow, self._on_due, self._moves_at_once = flow, on_due, moves_at_once
        self.main = Frame(flow.main, SlotStore(flow, kinds, dict(inputs)))
        self._monitor, self._is_watched = Monitor(flow, kinds, tuple(gates or ()), self.main.store), gates is not None
        #: The monitor's reason, once it has refused a stage or the end.
        self.refusal: str | None = None
        self._yet_to_replay, self._had_ended_done = set(recorded) - {DONE}, DONE in recorded
        self.trail: list[TraceEvent] = []
        self._moves_since_a_step = 0
        # Moves wait in a queue and not on the call stack, since any number of stages and items may pass without a step.
        self._queue: deque[Callable[[], None]] = deque([partial(self._enter, self.main, flow.plan.start)])
        self.settle()

    def succeed(self, step: ReadyStep, artifact: Json) -> None:
        """Take the step's artifact and go on. Once the run has ended, only the slot changes."""
        slot, owner = step.stage.produces, step.owner
        owner.store.put(slot, artifact)
        if self.main.end or self._refuse(self._monitor.end_step(step, has_succeeded=True)):
            self.trail.append(TraceEvent(step.stage.id, owner, "succeeded", None, step.id))
            return
        owner.failures.pop(slot, None)
        _spread_news(owner, slot, None)
        self._go_on(owner, step.stage, step.id)
        self.settle()

    def fail(self, step: ReadyStep, reason: str) -> None:
        """Take the step's failure and go on. Once the run has ended, only the slot changes."""
        stage, owner = step.stage, step.owner
        if stage.failure_empties_slot:
            owner.store.put(stage.produces, ABSENT)
        if self.main.end or self._refuse(self._monitor.end_step(step, has_succeeded=False)):
            self.trail.append(TraceEvent(stage.id, owner, "failed", None, step.id, reason))
            return
        _spread_news(owner, stage.produces, reason)
        self._recover(owner, stage, reason, step.id)
        self.settle()

    def stop(self, reason: str) -> None:
        """End the run `failed` now, and take no handler."""
        self.main.end, self.main.reason = FAILED, reason

    def barring(self, stage: Stage | None, store: SlotStore) -> tuple[Gate, ...]:
        """Return the gates that would bar a stage or, for None, the end `done`, if the run came to it now."""
        return self._monitor.barring(stage, store)

    def slots(self) -> dict[str, Json]:
        """Return the filled slots of the main flow, with what the items have written so far."""
        return self.main.store.values | self._unfinished(self.main)

    @property
    def is_settled(self) -> bool:
        return not self._queue or self.main.end is not None

    def settle(self) -> None:
        """Make up to `moves_at_once` of the moves that wait. A result may only be given once none is left."""
        moves = 0
        while self._queue and not self.main.end and moves < self._moves_at_once:
            self._queue.popleft()()
            moves += 1
            self._moves_since_a_step += 1
            if self._moves_since_a_step > MAX_MOVES_WITHOUT_A_STEP and not self.is_settled:
                self.stop(f"{Code.LIMIT_EXCEEDED}: the run made over {MAX_MOVES_WITHOUT_A_STEP:,} moves without a step")
        if not self._queue:
            self._moves_since_a_step = 0

    def _refuse(self, reason: str | None) -> bool:
        """End the run for the monitor's reason, if it has given one, and return whether the run has ended."""
        self.refusal = self.refusal or reason
        # An older release may have gone on in other branches, and its steps there must be reached first.
        if self.refusal and not self._yet_to_replay:
            self.stop(self.refusal)
        return self.main.end is not None

    def _enter(self, owner: Frame, name: str) -> None:
        stage, exits = self._flow.stages[name], self._flow.exits[name]
        count = owner.visits[name] = owner.visits[name] + 1
        if exits.limit and count > exits.limit:
            edge = exits.exhaustion if count == exits.limit + 1 else None
            self.trail.append(TraceEvent(name, owner, "exhausted", edge))
            reason = f"stage {quote(name)} has used up its {counted(exits.limit, 'visit')}"
            self._follow(owner, edge.target if edge else FAILED, lambda: reason)
            return
        visit_id = f"{owner.prefix}{name}#{count}"
        # A saved run names no groups, so any that comes before one of its steps, or its end, may have led there.
        is_replaying = bool(self._yet_to_replay) or self._had_ended_done
        is_recorded = visit_id in self._yet_to_replay if stage.is_step else is_replaying
        if self._is_watched and not is_recorded and (refusal := self._monitor.refusal(stage, owner.store)):
            self._refuse(refusal)
        elif stage.is_step:
            self._offer(owner, stage, visit_id)
        elif stage.for_each:
            self._open_list(owner, stage, stage.for_each, visit_id)
        elif stage.parallel:
            self._open_branches(owner, stage, visit_id)
        else:
            self._go_on(owner, stage)

    def _offer(self, owner: Frame, stage: Stage, step_id: str) -> None:
        given = ((slot, owner.store.get(slot)) for slot in stage.needs + stage.optional_needs)
        inputs = {slot: value for slot, value in given if value is not ABSENT}
        clearances = self._monitor.clearances(stage, owner.store)
        step = ReadyStep(step_id, stage, inputs, owner.last_failure, owner, owner.is_handling, clearances)
        owner.is_handling, self._moves_since_a_step = False, 0
        self._monitor.start_step(step)
        self._on_due(step)
        self._yet_to_replay.discard(step_id)
        # This may have been the last step that a refusal was waiting for.
        self._refuse(None)

    def _go_on(self, owner: Frame, stage: Stage, step: str | None = None) -> None:
        exits = self._flow.exits[stage.id]
        edge = next((edge for edge in exits.success if owner.store.holds(edge.condition)), None)
        tested = owner.store.tested_values(exits.success) or None
        self.trail.append(TraceEvent(stage.id, owner, "succeeded", edge, step, tested=tested))

        def reason() -> str:
            event = "its edge leads to `failed`" if edge else "none of its edges is true"
            when = f" when {values_in_words(tested)}" if tested else ""
            return f"stage {quote(stage.id)} succeeded, but {event}{when}"

        self._follow(owner, edge.target if edge else exits.otherwise, reason)

    def _recover(self, owner: Frame, stage: Stage, reason: str, step: str | None = None) -> None:
        key = stage.produces or (stage.id,)
        owner.failures.pop(key, None)
        owner.failures[key] = reason
        edge = self._flow.exits[stage.id].failure
        self.trail.append(TraceEvent(stage.id, owner, "failed", edge, step, reason))
        owner.is_handling = True
        self._follow(owner, edge.target if edge else FAILED, lambda: f"stage {quote(stage.id)} failed: {reason}")

    def _follow(self, owner: Frame, target: str, reason: Callable[[], str]) -> None:
        if target not in ENDS:
            self._queue.append(partial(self._enter, owner, target))
            return
        owner.end, owner.reason = target, reason() if target == FAILED else ""
        if (visit := owner.visit) is None:
            if target == DONE and not self._had_ended_done and (refusal := self._monitor.refusal_of_done()):
                self.refusal = refusal
                self.stop(refusal)
        elif target == FAILED and not owner.branch.is_caught:
            self._recover(visit.outer, visit.group, _why(owner))
        else:
            self._queue.append(partial(self._after_pass, visit, owner))

    def _open_list(self, owner: Frame, group: Stage, each: ForEach, visit_id: str) -> None:
        (body,) = self._flow.branches[group.id]
        items = lookup(owner.store.get(each.artifact), each.field)
        items, field = [] if items is ABSENT or items is None else items, quote(f"{each.artifact}.{each.field}")
        loop = WatchedLoop(visit_id, each, owner.store, self._flow.slots.per_item[body], self._flow.within[body])
        self._monitor.enter_loop(loop)
        for slot in loop.slots:
            owner.store.put(slot, ABSENT)
        if isinstance(items, list) and len(items) <= each.max_items:
            visit = owner.inside = GroupVisit(visit_id, group, owner, items, [None] * len(items), loop=loop)
            # Each start is a move of its own, so that a long list can be opened in parts. They are the next moves.
            places = range(min(len(items), 1) if each.in_order else len(items))
            self._queue.extendleft(partial(self._start, visit, place, body, {}) for place in reversed(places))
            if not items:
                self._close(visit)
            return
        self._monitor.end_loop(loop, ())
        if isinstance(items, list):
            advice = "raise `max_items`, or have the list written shorter"
            problem = f"has {len(items):,} items, over the limit of {each.max_items:,}; {advice}"
        else:
            problem = f"is {literal(items)}, which is not a list"
        self._recover(owner, group, f"{field} {problem}")

    def _open_branches(self, owner: Frame, group: Stage, visit_id: str) -> None:
        siblings = self._flow.siblings[group.id]
        awaited = {branch: len(others) for branch, others in siblings.awaited.items()}
        visit = owner.inside = GroupVisit(visit_id, group, owner, [], [None] * len(awaited), awaited=awaited)
        for place, branch in enumerate(siblings.branches):
            if not awaited[branch]:
                self._start(visit, place, branch, {})

    def _start(self, visit: GroupVisit, place: int, branch: Branch, news: FailureUpdates) -> None:
        outer = visit.outer
        failures = _with_news(outer.failures, news)
        if visit.loop:
            store = outer.store.for_item(branch, visit.loop.each.as_, visit.items[place])
            self._monitor.start_item(visit.loop, store)
            inner = Frame(branch, store, visit, f"{visit.id}[{place}]/", (*outer.item, place), failures, news=news)
        else:
            inner = Frame(branch, outer.store, visit, f"{visit.id}/", outer.item, failures, news=news)
        inner.is_handling = outer.is_handling
        visit.passes[place] = inner
        visit.running += 1
        self._queue.append(partial(self._enter, inner, branch.start))

    def _after_pass(self, visit: GroupVisit, ended: Frame) -> None:
        visit.running -= 1
        if each := visit.group.for_each:
            goes_on = ended.end == DONE or visit.group.at_least is not None
            if each.in_order and goes_on and (place := ended.item[-1] + 1) < len(visit.items):
                self._start(visit, place, ended.branch, ended.news)
        elif ended.end == DONE:
            siblings = self._flow.siblings[visit.group.id]
            for waiter in siblings.waiters[ended.branch]:
                visit.awaited[waiter] -= 1
                if not visit.awaited[waiter]:
                    before = (visit.passes[siblings.places[other]] for other in siblings.awaited[waiter])
                    news = {slot: reason for other in before if other for slot, reason in other.news.items()}
                    self._start(visit, siblings.places[waiter], waiter, news)
        if not visit.running:
            self._close(visit)

    def _close(self, visit: GroupVisit) -> None:
        outer, passes = visit.outer, [inner for inner in visit.passes if inner]
        outer.store.values |= self._unfinished(outer)
        outer.inside = None
        if visit.loop and self._refuse(self._monitor.end_loop(visit.loop, [inner.store for inner in passes])):
            return
        outer.is_handling &= all(inner.is_handling for inner in passes)
        news = {slot: reason for inner in passes for slot, reason in inner.news.items()}
        outer.failures = _with_news(outer.failures, news)
        if causes := _causes_of_failure(visit):
            self._recover(outer, visit.group, "; ".join(causes))
        else:
            outer.failures.pop((visit.group.id,), None)
            self._go_on(outer, visit.group)

    def _unfinished(self, owner: Frame) -> dict[str, Json]:
        """Return the per-item slots of the groups that the frame is waiting in."""
        if (visit := owner.inside) is None:
            return {}
        if not visit.group.for_each:
            return {slot: v for inner in visit.passes if inner for slot, v in self._unfinished(inner).items()}
        items = [inner.store.values | self._unfinished(inner) if inner else {} for inner in visit.passes]
        slots = self._flow.slots.per_item[self._flow.branches[visit.group.id][0]]
        return {slot: Gathered(item.get(slot, ABSENT) for item in items) for slot in slots}


def _spread_news(inner: Frame, slot: str, reason: str | None) -> None:
    """Note that a slot has failed or been filled. A flow around the frame learns of it only when its group ends."""
    chain = [inner]
    while visit := chain[-1].visit:
        if slot in visit.outer.failures:
            for passed in chain:
                passed.news = {**passed.news, slot: reason}
        chain.append(visit.outer)


def _with_news(failures: Failures, news: FailureUpdates) -> Failures:
    kept = {key: reason for key, reason in failures.items() if key not in news}
    return kept | {slot: reason for slot, reason in news.items() if reason is not None}


def _causes_of_failure(visit: GroupVisit) -> list[str]:
    """Return why a group that has ended has failed. The list is empty if it has succeeded."""
    causes = [_why(inner) for inner in visit.passes if inner and inner.end == FAILED]
    if (wanted := visit.group.at_least) is None:
        return causes
    done = sum(inner.end == DONE for inner in visit.passes if inner)
    total = counted(len(visit.passes), *(("item",) if visit.loop else ("branch", "branches")))
    return [f"{done:,} of {total} ended `done`, and at least {wanted:,} must", *causes] if done < wanted else []


def _why(failed: Frame) -> str:
    place = f"item {failed.item[-1]}" if failed.branch.is_item else f"branch {quote(failed.branch.start)}"
    return f"in {place}, {failed.reason}"

"""The monitor's reading of a gate without `given`. See `docs/gate-rules.md`."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import count
from typing import NamedTuple

from plan_compiler.base.words import quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate
from plan_compiler.runtime.stores import SlotStore
from plan_compiler.runtime.watching import Clearance, Place, WatchedLoop, WatchedStep, place_of


class _Cause(Enum):
    """The sorts of doubt, each with the words that explain it."""

    UNCHECKED = "no check has run for it"
    UNSEEN = "no check that lists {} has passed since it was written"
    OBJECTION = "the objection of stage {} stands"
    CRASH = "the check that fills {} has failed"
    LOST = "the work in {} was dropped before it had passed a check"
    LOST_FOR_GOOD = "the work in {} was dropped, with its list, before it had passed a check"


class _Doubt(NamedTuple):
    cause: _Cause
    #: The check for an objection, and otherwise a slot.
    name: str
    store: SlotStore
    #: An objection has the slots of work that its check was given, and the time of writing of each list around it.
    given: tuple[str, ...] = ()
    lists: tuple[int, ...] = ()


class _Doubts:
    """The doubts of one gate in the run or, under `per_item`, in one item."""

    def __init__(self, *, binds: bool) -> None:
        self.binds = binds
        #: Each standing doubt has the time at which it arose. A step clears only those that are older than itself.
        self.times: dict[_Doubt, int] = {}
        #: The guarded steps that have been offered and have no result.
        self.open_steps: dict[str, None] = {}
        # The indexes keep each event from looking at all the items. The queues may hold doubts that have ended.
        self._by_store: defaultdict[SlotStore, dict[_Doubt, None]] = defaultdict(dict)
        self._by_work: defaultdict[Place, dict[_Doubt, None]] = defaultdict(dict)
        self._by_check: defaultdict[Place, dict[_Doubt, None]] = defaultdict(dict)
        self._queues: defaultdict[_Cause, deque[tuple[int, _Doubt]]] = defaultdict(deque)

    def cause(self) -> str | None:
        return next((doubt.cause.value.format(quote(doubt.name)) for doubt in self.times if self.binds), None)

    def add(self, doubt: _Doubt, time: int) -> None:
        self.times[doubt] = max(time, self.times.get(doubt, time))
        for index in self._indexes(doubt):
            index[doubt] = None
        if doubt.cause in (_Cause.OBJECTION, _Cause.CRASH) and not doubt.given:
            self._queues[doubt.cause].append((time, doubt))

    def remove(self, doubt: _Doubt) -> bool:
        """End the doubt, and return whether it stood."""
        for index in self._indexes(doubt):
            index.pop(doubt, None)
        return self.times.pop(doubt, None) is not None

    def clear(self, cause: _Cause, name: str, store: SlotStore, started: int, lists: tuple[int, ...] = ()) -> None:
        """End such doubts of this item and of the flows around it, if they stood when a step started."""
        for outer in store.lineage:
            objections = self._by_check.get(Place(name, outer), ())
            for doubt in [*objections] if cause is _Cause.OBJECTION else [_Doubt(cause, name, outer)]:
                if doubt.lists == lists and self.times.get(doubt, started) < started:
                    self.remove(doubt)

    def lift(self, cause: _Cause, started: int) -> None:
        """End the crashes, or the objections of checks that were given no work, that came before some work."""
        queue = self._queues[cause]
        while queue and queue[0][0] < started:
            time, doubt = queue.popleft()
            if self.times.get(doubt) == time:
                self.remove(doubt)

    def rewrite(self, work: Place) -> None:
        """End the objections of the checks that were given this work. All that they were given is then unseen."""
        for doubt in [doubt for outer in work.store.lineage for doubt in self.objections_to(Place(work.name, outer))]:
            for slot in filter(doubt.store.holds_anything, doubt.given):
                self.add(_Doubt(_Cause.UNSEEN, *place_of(slot, doubt.store)), self.times[doubt])
            self.remove(doubt)

    def objections_to(self, work: Place) -> Iterable[_Doubt]:
        return self._by_work.get(work, ())

    def of(self, store: SlotStore) -> list[_Doubt]:
        """Return the standing doubts that belong to the store's own item."""
        return list(self._by_store.get(store, ()))

    def copy(self) -> _Doubts:
        other = _Doubts(binds=self.binds)
        for doubt in sorted(self.times, key=self.times.__getitem__):
            other.add(doubt, self.times[doubt])
        return other

    def _indexes(self, doubt: _Doubt) -> list[dict[_Doubt, None]]:
        of_work = (self._by_work[place_of(slot, doubt.store)] for slot in doubt.given)
        of_check = [self._by_check[Place(doubt.name, doubt.store)]] if doubt.cause is _Cause.OBJECTION else []
        return [self._by_store[doubt.store], *of_work, *of_check]


class _Passes:
    """The passes that still stand, by item and check. They bar nothing, and serve only to name a step's clearance."""

    def __init__(self) -> None:
        self._steps: defaultdict[SlotStore, dict[str, list[str]]] = defaultdict(dict)
        # All the items of a loop may rest on one long list.
        self._sorted: dict[SlotStore, tuple[str, ...]] = {}

    def add(self, store: SlotStore, check: str, steps: Iterable[str]) -> None:
        self._steps[store].setdefault(check, []).extend(steps)
        self._sorted.pop(store, None)

    def drop(self, stores: Iterable[SlotStore], checks: Collection[str]) -> None:
        for store in stores:
            fewer, more = sorted((checks, self._steps.get(store, ())), key=len)
            for check in [*filter(more.__contains__, fewer)]:
                del self._steps[store][check]
                self._sorted.pop(store, None)

    def hand_over(self, items: Iterable[SlotStore], outer: SlotStore) -> None:
        """Move the passes of the items outward, in place of those that their checks gave in an earlier visit."""
        passes = [found for item in items for found in self._steps.pop(item, {}).items()]
        self.drop([outer], dict(passes))
        for check, steps in passes:
            self.add(outer, check, steps)

    def nearest(self, store: SlotStore) -> tuple[str, ...]:
        """Return the passes of the innermost item around the store that has any, or else those of earlier items."""
        found = next(filter(None, map(self._of, store.lineage)), None)
        return found or tuple(sorted(step for other in list(self._steps) for step in self._of(other)))

    def _of(self, store: SlotStore) -> tuple[str, ...]:
        if store not in self._sorted:
            self._sorted[store] = tuple(sorted(step for steps in self._steps[store].values() for step in steps))
        return self._sorted[store]


class WorkWatcher:
    """A gate without `given` keeps doubts, and lets a run by only while it has none."""

    def __init__(self, gate: Gate, flow: Flow, inputs: SlotStore) -> None:
        self.gate, self._clock = gate, count(1)
        self._work_slots = {slot for slot, kind in flow.slots.kinds.items() if kind == gate.after and not gate.sees_all}
        company = flow.concurrent_with(lambda stage: stage.kind == gate.after)
        checks = [name for name in flow.order if flow.stages[name].kind == gate.kind]
        # These count even before the gate binds, or else the order of steps would decide whether they do.
        self._beside_work = {c for c in checks if any(not (gate.per_item and fork.is_item) for _, fork in company(c))}
        # A pass vouches for nothing once its only slot is rewritten or, if it has none, once any work has followed it.
        self._outdated_by: defaultdict[str | None, set[str]] = defaultdict(set)
        for check in checks:
            listed = self._work_slots.intersection(flow.stages[check].listed)
            if len(listed) == 1 or not (listed or check in self._beside_work):
                self._outdated_by[next(iter(listed), None)].add(check)
        self._unchecked, self._passes = _Doubt(_Cause.UNCHECKED, "", inputs), _Passes()
        self.main = _Doubts(binds=gate.after is None)
        # Under `per_item`, each item has a copy of the doubts that stood when its loop was entered.
        self._of_item: dict[SlotStore, _Doubts] = {}
        self._at_entry: dict[str, _Doubts] = {}
        # The times at which each step or loop started, and each slot was written.
        self._started: dict[str, int] = {}
        self._written: dict[Place, int] = {}
        # A list is known by the time of its writing. Each group has its latest one, and each item all those around it.
        self._latest_list: dict[Place, int] = {}
        self._lists_around: dict[SlotStore, tuple[int, ...]] = {inputs: ()}
        if gate.after is None:
            self.main.add(self._unchecked, 0)
        for entry in flow.plan.inputs:
            if gate.before and entry.kind == gate.after:
                self._end_work(entry.name, inputs, 0, has_succeeded=True)

    def causes(self, stage: Stage, store: SlotStore) -> Iterator[str]:
        """Yield each reason why the gate bars a guarded stage."""
        if cause := self._doubts(store).cause():
            yield cause

    def clearances(self, stage: Stage, store: SlotStore) -> Iterator[Clearance]:
        yield Clearance(self.gate, None, self._passes.nearest(store) if self._doubts(store).binds else ())

    def overtaken(self, store: SlotStore, stage: Stage | None) -> Iterable[str]:
        """Return the open guarded steps that the gate bars, now that a stage or a loop has ended in the store."""
        doubts = self._doubts(store)
        return doubts.open_steps if doubts.binds and doubts.times else ()

    def start_step(self, step: WatchedStep) -> None:
        self._started[step.id] = next(self._clock)
        # A step of an old saved run may start in spite of doubts, and must not be held against the run later.
        if step.stage.kind == self.gate.before and not (doubts := self._doubts(step.store)).cause():
            doubts.open_steps[step.id] = None

    def end_step(self, step: WatchedStep, has_succeeded: bool) -> None:
        stage, store, started = step.stage, step.store, self._started.pop(step.id)
        self._doubts(store).open_steps.pop(step.id, None)
        if has_succeeded:
            self._written[place_of(stage.produces, store)] = next(self._clock)
        if stage.kind == self.gate.after:
            self._end_work(stage.produces, store, started, has_succeeded)
        elif stage.kind == self.gate.kind and (self._doubts(store).binds or stage.id in self._beside_work):
            self._end_check(step, started, has_succeeded)

    def enter_loop(self, loop: WatchedLoop) -> None:
        """Count as lost the unseen or rejected work in the per-item slots, which entering the loop empties."""
        doubts, emptied = self._doubts(loop.store), self._work_slots.intersection(loop.slots)
        group, written = (
            Place(loop.each.as_, loop.store),
            self._written.get(place_of(loop.each.artifact, loop.store), 0),
        )
        loss = _Cause.LOST if self._latest_list.get(group) == written else _Cause.LOST_FOR_GOOD
        self._latest_list[group] = written
        now = self._started[loop.id] = next(self._clock)
        for doubt in doubts.of(loop.store):
            lost = [slot for slot in doubt.given if slot in emptied]
            if doubt.cause in (_Cause.UNSEEN, _Cause.LOST) and doubt.name in emptied:
                doubts.remove(doubt)
                lost.append(doubt.name)
            for slot in lost:
                doubts.add(_Doubt(loss, slot, loop.store), now)
        if self.gate.per_item:
            at_entry = self._at_entry[loop.id] = doubts.copy()
            if self.gate.after is None and not self.gate.sees_all:
                at_entry.add(self._unchecked, now)

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        self._lists_around[item] = *self._lists_around[loop.store], self._latest_list[Place(loop.each.as_, loop.store)]
        if self.gate.per_item:
            self._of_item[item] = self._at_entry[loop.id].copy()

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> None:
        """Hand the doubts of the items to the flow around them."""
        outer, entered, now = self._doubts(loop.store), self._started.pop(loop.id), next(self._clock)
        self._at_entry.pop(loop.id, None)
        self._passes.hand_over(items, loop.store)
        for item in items:
            del self._lists_around[item]
            inner = self._of_item.pop(item, outer)
            outer.binds |= inner.binds
            # A doubt that an item only copied still stands or falls outside, so it is not handed back.
            own = outer.of(item) if inner is outer else [d for d, time in inner.times.items() if time > entered]
            for doubt in own:
                inner.remove(doubt)
                outer.add(doubt._replace(store=loop.store) if doubt.store is item else doubt, now)

    def _end_work(self, slot: str, store: SlotStore, started: int, has_succeeded: bool) -> None:
        doubts, now, work = self._doubts(store), next(self._clock), place_of(slot, store)
        doubts.binds = True
        doubts.lift(_Cause.CRASH, started)
        if has_succeeded:
            doubts.lift(_Cause.OBJECTION, started)
            doubts.rewrite(work)
            doubts.clear(_Cause.LOST, slot, store, started)
        doubts.add(self._unchecked, now)
        was_unseen = doubts.remove(_Doubt(_Cause.UNSEEN, *work))
        if slot in self._work_slots and store.holds_anything(slot):
            doubts.add(_Doubt(_Cause.UNSEEN, *work), now)
        elif was_unseen or doubts.objections_to(work):
            doubts.add(_Doubt(_Cause.LOST, *work), now)
        for written in (slot, None):
            self._passes.drop([store] if self.gate.per_item else store.lineage, self._outdated_by[written])

    def _end_check(self, step: WatchedStep, started: int, has_answered: bool) -> None:
        check, store = step.stage, step.store
        doubts, now, lists = self._doubts(store), next(self._clock), self._lists_around[store]
        doubts.clear(_Cause.UNCHECKED, "", store, started)
        self._passes.drop([store], [check.id])
        if not has_answered:
            doubts.add(_Doubt(_Cause.CRASH, *place_of(check.produces, store)), now)
            return
        doubts.clear(_Cause.CRASH, check.produces, store, started)
        doubts.clear(_Cause.OBJECTION, check.id, store, started, lists)
        given = tuple(slot for slot in check.listed if slot in self._work_slots and store.holds_anything(slot))
        if store.holds(self.gate.test(check.produces)):
            self._passes.add(store, check.id, [step.id])
            for slot in given:
                doubts.clear(_Cause.UNSEEN, slot, store, started)
        else:
            doubts.add(_Doubt(_Cause.OBJECTION, check.id, store, given, lists), now)

    def _doubts(self, store: SlotStore) -> _Doubts:
        return self._of_item.get(store, self.main)

"""The runtime monitor, which stops a run before a stage starts without a need or gets past a gate.

The compiler proves that neither can happen, so this module is a second line of defence. It shares no code with the
analysis. It follows the one order of steps that a run really has, and states the rules of `docs/gates.md` directly:
`_DoubtWatcher` those of the gates without `given`, and `_SubjectWatcher` those of the gates with it.

A step counts as started from the moment that it is offered. It may really start later, so the monitor also stops a run
in which a gate closes on a guarded step that is still open. That takes a `race`, which the compiler rejects.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain, count
from typing import NamedTuple, Protocol

import networkx as nx
from attrs import Factory, define

from plan_compiler.base.codes import Code
from plan_compiler.base.words import names, quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ForEach, Stage
from plan_compiler.registry import Gate
from plan_compiler.runtime.stores import SlotStore


class WatchedStep(Protocol):
    """The monitor needs this much of a step."""

    @property
    def id(self) -> str: ...
    @property
    def stage(self) -> Stage: ...
    @property
    def store(self) -> SlotStore: ...


class WatchedLoop(NamedTuple):
    """This is one visit to a `for_each`. Its `store` is the one outside the items."""

    id: str
    each: ForEach
    store: SlotStore
    #: These slots are per item, and these stages run for each item. Both include those of nested groups.
    slots: Sequence[str]
    stages: Sequence[Stage]


class Monitor:
    """The interpreter tells the monitor what happens, and asks it before it starts a stage or ends `done`."""

    def __init__(self, flow: Flow, gates: Iterable[Gate], inputs: SlotStore) -> None:
        kinds = {stage.kind for stage in flow.plan.stages}
        self._watchers = [
            (_SubjectWatcher if gate.given else _DoubtWatcher)(gate, flow, inputs)
            for gate in gates
            if gate.before is None or gate.before in kinds
        ]

    def refusal(self, stage: Stage, store: SlotStore) -> str | None:
        """Return why the stage may not start, or None if it may."""
        if missing := dict.fromkeys(slot for slot in stage.required_slots if not store.is_filled(slot)):
            return (
                f"{Code.MISSING_INPUT}: stage {quote(stage.id)} needs {names(missing)}, which this run has not filled"
            )
        for watcher in self._watchers:
            if watcher.gate.before == stage.kind and (cause := next(watcher.causes(stage, store), None)):
                return f"{Code.GATE_BYPASSED}: a gate bars stage {quote(stage.id)}, because {cause}"
        return None

    def refusal_of_done(self) -> str | None:
        """Return why the run may not end `done`, or None if it may."""
        for watcher in self._watchers:
            if isinstance(watcher, _DoubtWatcher) and watcher.gate.before is None and (cause := watcher.main.cause()):
                return f"{Code.GATE_BYPASSED}: a gate bars the end `done`, because {cause}"
        return None

    def start_step(self, step: WatchedStep) -> None:
        for watcher in self._watchers:
            watcher.start_step(step)

    def end_step(self, step: WatchedStep, has_succeeded: bool) -> str | None:
        """Take the result of a step whose slot is already written or emptied. Return why the run must stop, if so."""
        for watcher in self._watchers:
            watcher.end_step(step, has_succeeded)
        return _closed_gate(watcher.overtaken(step.store, step.stage) for watcher in self._watchers)

    def enter_loop(self, loop: WatchedLoop) -> None:
        for watcher in self._watchers:
            watcher.enter_loop(loop)

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        for watcher in self._watchers:
            watcher.start_item(loop, item)

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> str | None:
        """Count the items that were started as one from here on. Return why the run must stop, if so."""
        for watcher in self._watchers:
            watcher.end_loop(loop, items)
        return _closed_gate(watcher.overtaken(loop.store, None) for watcher in self._watchers)


def _closed_gate(overtaken: Iterable[Iterable[str]]) -> str | None:
    """Return the reason for stopping at the first of the open steps that a gate now bars, if there is any."""
    if (step := next(chain.from_iterable(overtaken), None)) is None:
        return None
    return f"{Code.GATE_BYPASSED}: a gate has closed on step {quote(step)}, which was offered beside a check or work"


class _Place(NamedTuple):
    """A place is the name of a slot or a stage, with the store of the item that it belongs to."""

    name: str
    store: SlotStore


def _place(slot: str, store: SlotStore) -> _Place:
    return _Place(slot, store.home(slot))


class _Cause(Enum):
    """These are the sorts of doubt, each with the words that explain it."""

    UNCHECKED = "no check has run for it"
    UNSEEN = "no check that lists {} has passed since it was written"
    OBJECTION = "the objection of stage {} stands"
    CRASH = "the check that fills {} has failed"
    LOST = "the work in {} was dropped before it had passed a check"
    LOST_FOR_GOOD = "the work in {} was dropped, with its list, before it had passed a check"


class _Doubt(NamedTuple):
    cause: _Cause
    #: This is the check for an objection, and otherwise a slot.
    name: str
    store: SlotStore


class _Doubts:
    """These are the doubts of one gate in the run or, under `per_item`, in one item."""

    def __init__(self, *, binds: bool) -> None:
        self.binds = binds
        #: Each standing doubt has the time at which it arose. A step clears only those that are older than itself.
        self.times: dict[_Doubt, int] = {}
        #: Each objection has the slots of work that its check was given.
        self.given: dict[_Doubt, frozenset[str]] = {}
        #: These guarded steps have been offered and have no result.
        self.open_steps: dict[str, None] = {}
        # These two indexes keep each event from looking at all the items. They may hold doubts that have ended.
        self._by_store: defaultdict[SlotStore, dict[_Doubt, None]] = defaultdict(dict)
        self._verdicts: deque[tuple[int, _Doubt]] = deque()

    def cause(self) -> str | None:
        return next((doubt.cause.value.format(quote(doubt.name)) for doubt in self.times), None)

    def add(self, doubt: _Doubt, time: int, given: frozenset[str] = frozenset()) -> None:
        self.given[doubt] = given | self.given.get(doubt, frozenset())
        self.times[doubt] = max(time, self.times.get(doubt, time))
        self._by_store[doubt.store][doubt] = None
        if doubt.cause in (_Cause.OBJECTION, _Cause.CRASH):
            self._verdicts.append((time, doubt))

    def remove(self, doubt: _Doubt) -> frozenset[str]:
        """End the doubt if it stands, and return what its check was given."""
        self.times.pop(doubt, None)
        return self.given.pop(doubt, frozenset())

    def clear(self, cause: _Cause, name: str, store: SlotStore, started: int) -> None:
        """End such doubts of this item and of the flows around it, if they stood when a step started."""
        for doubt in (_Doubt(cause, name, outer) for outer in store.lineage):
            if self.times.get(doubt, started) < started:
                self.remove(doubt)

    def lift_verdicts(self, started: int) -> None:
        """End the objections and crashes that came before some work. What was objected to is then unseen."""
        while self._verdicts and self._verdicts[0][0] < started:
            time, doubt = self._verdicts.popleft()
            if self.times.get(doubt) == time:
                for slot in filter(doubt.store.holds_anything, self.remove(doubt)):
                    self.add(_Doubt(_Cause.UNSEEN, *_place(slot, doubt.store)), time)

    def of(self, store: SlotStore) -> list[_Doubt]:
        """Return the standing doubts that belong to the store's own item."""
        return [doubt for doubt in self._by_store.get(store, ()) if doubt in self.times]

    def copy(self) -> _Doubts:
        other = _Doubts(binds=self.binds)
        for doubt in sorted(self.times, key=self.times.__getitem__):
            other.add(doubt, self.times[doubt], self.given[doubt])
        return other


class _DoubtWatcher:
    """A gate without `given` keeps doubts, and lets a run by only while it has none."""

    def __init__(self, gate: Gate, flow: Flow, inputs: SlotStore) -> None:
        self.gate, self._clock = gate, count(1)
        self._work_slots = {slot for slot, kind in flow.slots.kinds.items() if kind == gate.after and not gate.sees_all}
        self._unchecked = _Doubt(_Cause.UNCHECKED, "", inputs)
        self.main = _Doubts(binds=gate.after is None)
        # Under `per_item`, each item has a copy of the doubts that stood when its loop was entered.
        self._of_item: dict[SlotStore, _Doubts] = {}
        self._at_entry: dict[str, _Doubts] = {}
        # These hold the times at which each step or loop started, each slot was written and each group was entered.
        self._started: dict[str, int] = {}
        self._written: dict[_Place, int] = {}
        self._entered: dict[_Place, int] = {}
        if gate.after is None:
            self.main.add(self._unchecked, 0)
        for entry in flow.plan.inputs:
            if gate.before and entry.kind == gate.after:
                self._end_work(entry.name, inputs, 0, has_succeeded=True)

    def causes(self, stage: Stage, store: SlotStore) -> Iterator[str]:
        """Yield each reason why the gate bars a guarded stage."""
        if cause := self._doubts(store).cause():
            yield cause

    def overtaken(self, store: SlotStore, stage: Stage | None) -> Iterable[str]:
        """Return the open guarded steps that the gate bars, now that a stage or a loop has ended in the store."""
        doubts = self._doubts(store)
        return doubts.open_steps if doubts.times else ()

    def start_step(self, step: WatchedStep) -> None:
        self._started[step.id] = next(self._clock)
        # A step of an old saved run may start in spite of doubts, and must not be held against the run later.
        if step.stage.kind == self.gate.before and not (doubts := self._doubts(step.store)).times:
            doubts.open_steps[step.id] = None

    def end_step(self, step: WatchedStep, has_succeeded: bool) -> None:
        stage, store, started = step.stage, step.store, self._started.pop(step.id)
        self._doubts(store).open_steps.pop(step.id, None)
        if has_succeeded:
            self._written[_place(stage.produces, store)] = next(self._clock)
        if stage.kind == self.gate.after:
            self._end_work(stage.produces, store, started, has_succeeded)
        elif stage.kind == self.gate.kind and self._doubts(store).binds:
            self._end_check(stage, store, started, has_succeeded)

    def enter_loop(self, loop: WatchedLoop) -> None:
        """Count as lost the unseen or rejected work in the per-item slots, which entering the loop empties."""
        doubts, emptied = self._doubts(loop.store), self._work_slots.intersection(loop.slots)
        group, now = _Place(loop.each.as_, loop.store), next(self._clock)
        is_new_list = self._written.get(_place(loop.each.artifact, loop.store), 0) > self._entered.get(group, 0)
        self._entered[group] = self._started[loop.id] = now
        for doubt in doubts.of(loop.store):
            lost = doubts.given[doubt] & emptied
            doubts.given[doubt] -= lost
            if doubt.cause in (_Cause.UNSEEN, _Cause.LOST) and doubt.name in emptied:
                doubts.remove(doubt)
                lost |= {doubt.name}
            for slot in sorted(lost):
                doubts.add(_Doubt(_Cause.LOST_FOR_GOOD if is_new_list else _Cause.LOST, slot, loop.store), now)
        if self.gate.per_item:
            at_entry = self._at_entry[loop.id] = doubts.copy()
            if self.gate.after is None and not self.gate.sees_all:
                at_entry.add(self._unchecked, now)

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        if self.gate.per_item:
            self._of_item[item] = self._at_entry[loop.id].copy()

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> None:
        """Hand the doubts of the items to the flow around them."""
        outer, entered, now = self._doubts(loop.store), self._started.pop(loop.id), next(self._clock)
        self._at_entry.pop(loop.id, None)
        for item in items:
            inner = self._of_item.pop(item, outer)
            outer.binds |= inner.binds
            # A doubt that an item only copied still stands or falls outside, so it is not handed back.
            own = outer.of(item) if inner is outer else [d for d, time in inner.times.items() if time > entered]
            for doubt in own:
                outer.add(doubt._replace(store=loop.store) if doubt.store is item else doubt, now, inner.remove(doubt))

    def _end_work(self, slot: str, store: SlotStore, started: int, has_succeeded: bool) -> None:
        doubts, now, unseen = self._doubts(store), next(self._clock), _Doubt(_Cause.UNSEEN, *_place(slot, store))
        doubts.binds = True
        doubts.lift_verdicts(started)
        doubts.add(self._unchecked, now)
        doubts.remove(unseen)
        if slot in self._work_slots and store.holds_anything(slot):
            doubts.add(unseen, now)
        if has_succeeded:
            doubts.clear(_Cause.LOST, slot, store, started)

    def _end_check(self, check: Stage, store: SlotStore, started: int, has_answered: bool) -> None:
        doubts, now = self._doubts(store), next(self._clock)
        doubts.clear(_Cause.UNCHECKED, "", store, started)
        if not has_answered:
            doubts.add(_Doubt(_Cause.CRASH, *_place(check.produces, store)), now)
            return
        doubts.clear(_Cause.CRASH, check.produces, store, started)
        doubts.clear(_Cause.OBJECTION, check.id, store, started)
        given = [slot for slot in check.listed if slot in self._work_slots and store.holds_anything(slot)]
        if store.holds(self.gate.test(check.produces)):
            for slot in given:
                doubts.clear(_Cause.UNSEEN, slot, store, started)
        else:
            doubts.add(_Doubt(_Cause.OBJECTION, check.id, store), now, frozenset(given))

    def _doubts(self, store: SlotStore) -> _Doubts:
        return self._of_item.get(store, self.main)


@define
class _Record:
    """This is what has happened to a subject, or to the items of a list, since it was last written."""

    #: A check has passed it, or it meets `unless`.
    is_cleared: bool = False
    is_objected_to: bool = False
    #: These are the slots of the checks that failed on it.
    crashes: set[_Place] = Factory(set)
    #: These guarded steps have started on it. One that has failed since does not count, and `repeatable` keeps none.
    uses: set[str] = Factory(set)
    #: These guarded steps have been offered it and have no result.
    open_steps: dict[str, None] = Factory(dict)
    #: An item also bears what other loops have done to its list. All the items of a loop share that record.
    inherited: _Record | None = None
    #: A list has the `inherited` record of each loop that is going through it, by the loop's id.
    loops: dict[str, _Record] = Factory(dict)


class _SubjectWatcher:
    """A gate with `given` keeps a record of each filled subject, and judges a stage by those that it lists."""

    def __init__(self, gate: Gate, flow: Flow, inputs: SlotStore) -> None:
        self.gate = gate
        self._given = {slot for slot, kind in flow.slots.kinds.items() if kind == gate.given}
        loops = (stage.for_each for stage in flow.plan.stages if stage.for_each)
        #: With `items`, each subject has the slot that holds its list.
        self._list_of = {e.as_: e.artifact for e in loops if e.artifact in self._given and e.field == gate.items}
        self._subjects = set(self._list_of) if gate.items else self._given
        self._restated = _written_from(self._given, flow.plan.stages) if gate.unless else set()
        self._records: dict[_Place, _Record] = {}
        self._inherited: dict[str, _Record] = {}
        self._failed_steps: set[str] = set()
        for entry in flow.plan.inputs:
            if entry.name in self._given:
                self._write(entry.name, inputs)

    def causes(self, stage: Stage, store: SlotStore) -> Iterator[str]:
        """Yield each reason why the gate bars a guarded stage."""
        if self._subjects.isdisjoint(stage.needs):
            items = f"item of {quote(self.gate.items)} of a " if self.gate.items else ""
            yield f"it needs no {items}{quote(self.gate.given or '')}"
        for slot, record in self._listed_records(stage, store):
            for known in filter(None, (record, record.inherited)):
                if known.is_objected_to:
                    yield f"a check has objected to {quote(slot)}"
                known.uses -= known.uses & self._failed_steps
                if known.uses:
                    yield f"step {quote(min(known.uses))} has already been given {quote(slot)}"
            if record.crashes:
                yield f"a check of {quote(slot)} has failed"
            if not record.is_cleared:
                yield f"no check has passed {quote(slot)}"

    def overtaken(self, store: SlotStore, stage: Stage | None) -> Iterable[str]:
        """Return the open guarded steps that the gate bars, now that a stage or a loop has ended in the store."""
        records = (record for _, record in self._listed_records(stage, store)) if stage else ()
        return (step for record in records if record.is_objected_to or record.crashes for step in record.open_steps)

    def start_step(self, step: WatchedStep) -> None:
        """Count a use from its start, or else two steps at once could both spend one approval."""
        if step.stage.kind != self.gate.before:
            return
        for slot, record in self._listed_records(step.stage, step.store):
            record.open_steps[step.id] = None
            if self.gate.repeatable:
                continue
            record.uses.add(step.id)
            if whole := self._list_record(slot, step.store):
                whole.uses.add(step.id)
                for loop_id, inherited in whole.loops.items():
                    if not step.id.startswith(f"{loop_id}["):
                        inherited.uses.add(step.id)

    def end_step(self, step: WatchedStep, has_succeeded: bool) -> None:
        stage, store = step.stage, step.store
        if stage.kind == self.gate.kind:
            self._end_check(stage, store, has_succeeded)
        elif stage.kind == self.gate.before:
            for _, record in self._listed_records(stage, store):
                record.open_steps.pop(step.id, None)
            if not has_succeeded:
                self._failed_steps.add(step.id)
        if stage.produces in self._given and has_succeeded:
            self._write(stage.produces, store)
        elif not store.holds_anything(stage.produces):
            self._records.pop(_place(stage.produces, store), None)

    def enter_loop(self, loop: WatchedLoop) -> None:
        """Drop the records of the slots that entering empties, and note what stands against the list."""
        for slot in loop.slots:
            self._records.pop(_Place(slot, loop.store), None)
        if whole := self._list_record(loop.each.as_, loop.store):
            inherited = _Record(is_objected_to=whole.is_objected_to, uses=whole.uses - self._failed_steps)
            self._inherited[loop.id] = whole.loops[loop.id] = inherited

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        if loop.each.as_ in self._subjects:
            self._write(loop.each.as_, item).inherited = self._inherited.get(loop.id)

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> None:
        """Merge the records of each per-item subject, since a stage outside lists all of its items or none."""
        # A crash in an item's own slot can now be made good by any item of a later visit.
        for check in (stage for stage in loop.stages if stage.kind == self.gate.kind):
            for item in items:
                for _, record in self._listed_records(check, item):
                    if (crash := _Place(check.produces, item)) in record.crashes:
                        record.crashes.remove(crash)
                        record.crashes.add(crash._replace(store=loop.store))
        if whole := self._list_record(loop.each.as_, loop.store):
            whole.loops.pop(loop.id, None)
        inherited = self._inherited.pop(loop.id, None)
        for slot in loop.slots:
            places = (_Place(slot, item) for item in items)
            if records := [self._records.pop(place) for place in places if place in self._records]:
                known = [*records, inherited] if inherited and slot == loop.each.as_ else records
                self._records[_Place(slot, loop.store)] = _Record(
                    is_cleared=all(record.is_cleared for record in records),
                    is_objected_to=any(record.is_objected_to for record in known),
                    crashes={crash for record in records for crash in record.crashes},
                    uses={use for record in known for use in record.uses},
                )

    def _end_check(self, check: Stage, store: SlotStore, has_answered: bool) -> None:
        for slot, record in self._listed_records(check, store):
            if not has_answered:
                record.crashes.add(_place(check.produces, store))
                continue
            record.crashes -= {_Place(check.produces, outer) for outer in store.lineage}
            if store.holds(self.gate.test(check.produces)):
                record.is_cleared = True
            else:
                record.is_objected_to = True
                if whole := self._list_record(slot, store):
                    whole.is_objected_to = True

    def _write(self, slot: str, store: SlotStore) -> _Record:
        """Start a new record for a subject, or a list, that has just been written."""
        unless = self.gate.exemption(slot)
        can_be_exempt = slot in self._subjects and self._list_of.get(slot, slot) not in self._restated
        record = _Record(is_cleared=bool(unless and can_be_exempt and store.holds(unless)))
        self._records[_place(slot, store)] = record
        return record

    def _listed_records(self, stage: Stage, store: SlotStore) -> list[tuple[str, _Record]]:
        """Return each filled subject that the stage lists, with its record."""
        subjects = filter(self._subjects.__contains__, stage.listed)
        return [(slot, record) for slot in subjects if (record := self._records.get(_place(slot, store)))]

    def _list_record(self, subject: str, store: SlotStore) -> _Record | None:
        return self._records.get(_place(self._list_of[subject], store)) if subject in self._list_of else None


def _written_from(sources: set[str], stages: Iterable[Stage]) -> set[str]:
    """Return the slots that some stage writes from one of the sources, through any chain of listed slots and items."""
    graph: nx.DiGraph[str] = nx.DiGraph(
        (slot, stage.written_slot) for stage in stages for slot in stage.required_slots + stage.optional_needs
    )
    first = {target for source in sources if source in graph for target in graph[source]}
    return {slot for layer in nx.bfs_layers(graph, list(first)) for slot in layer}

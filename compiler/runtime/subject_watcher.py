"""The monitor's reading of a gate with `given`. See `docs/gate-rules.md`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import Factory, define

from plan_compiler.base.words import quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.registry import Gate, Kind
from plan_compiler.runtime.stores import SlotStore
from plan_compiler.runtime.watching import Clearance, Place, WatchedLoop, WatchedStep, place_of


@define(eq=False)
class _Value:
    """What a slot holds between two writes."""

    has_changed: bool = False


@define
class _Record:
    """What has happened to a subject, or to the items of a list, since it was last written."""

    #: A check has passed it, or it meets `unless`.
    is_cleared: bool = False
    is_spared: bool = False
    #: The ids of the steps that have passed it.
    passed_by: set[str] = Factory(set)
    #: Each companion that a pass rested on has the values that the latest pass saw, one for each item.
    passed_with: dict[str, set[_Value]] = Factory(dict)
    is_objected_to: bool = False
    #: The slots of the checks that failed on it.
    crashes: set[Place] = Factory(set)
    #: The guarded steps that have started on it. One that has failed since does not count, and `repeatable` keeps none.
    uses: set[str] = Factory(set)
    #: The guarded steps that have been offered it and have no result.
    open_steps: dict[str, None] = Factory(dict)
    #: An item also bears what other loops have done to its list. All the items of a loop share that record.
    inherited: _Record | None = None
    #: A list has the `inherited` record of each loop that is going through it, by the loop's id.
    loops: dict[str, _Record] = Factory(dict)


class SubjectWatcher:
    """A gate with `given` keeps a record of each filled subject, and judges a stage by those that it lists."""

    def __init__(self, gate: Gate, flow: Flow, kinds: Mapping[str, Kind], inputs: SlotStore) -> None:
        self.gate, self._wiring = gate, Subjects(flow, gate, kinds)
        self._given = {slot for slot, kind in flow.slots.kinds.items() if kind == gate.given}
        self._subjects = set(self._wiring.slots)
        self._records: dict[Place, _Record] = {}
        self._values: defaultdict[tuple[str, Place], _Value] = defaultdict(_Value)
        self._inherited: dict[str, _Record] = {}
        self._failed_steps: set[str] = set()
        for entry in flow.plan.inputs:
            if entry.name in self._given:
                self._write(entry.name, inputs, is_input=True)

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
            for other, seen in record.passed_with.items():
                if other in stage.listed and any(value.has_changed for value in seen):
                    yield f"{quote(other)} has changed since a check passed {quote(slot)} with it"

    def clearances(self, stage: Stage, store: SlotStore) -> Iterator[Clearance]:
        for slot, record in self._listed_records(stage, store):
            yield Clearance(self.gate, slot, tuple(sorted(record.passed_by)), record.is_spared)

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
            self._end_check(step, has_succeeded)
        elif stage.kind == self.gate.before:
            for _, record in self._listed_records(stage, store):
                record.open_steps.pop(step.id, None)
            if not has_succeeded:
                self._failed_steps.add(step.id)
        if has_succeeded or stage.failure_empties_slot:
            self._change(stage.produces, store)
        if stage.produces in self._given and has_succeeded:
            self._write(stage.produces, store)
        elif not store.holds_anything(stage.produces):
            self._records.pop(place_of(stage.produces, store), None)

    def enter_loop(self, loop: WatchedLoop) -> None:
        """Drop the records of the slots that entering empties, and note what stands against the list."""
        for slot in loop.slots:
            self._records.pop(Place(slot, loop.store), None)
        if whole := self._list_record(loop.each.as_, loop.store):
            inherited = _Record(is_objected_to=whole.is_objected_to, uses=whole.uses - self._failed_steps)
            self._inherited[loop.id] = whole.loops[loop.id] = inherited

    def start_item(self, loop: WatchedLoop, item: SlotStore) -> None:
        for slot in loop.slots:
            self._change(slot, item)
        if loop.each.as_ in self._subjects:
            self._write(loop.each.as_, item).inherited = self._inherited.get(loop.id)

    def end_loop(self, loop: WatchedLoop, items: Sequence[SlotStore]) -> None:
        """Merge the records of each per-item subject, since a stage outside lists all of its items or none."""
        # A crash in an item's own slot can now be made good by any item of a later visit.
        for check in (stage for stage in loop.stages if stage.kind == self.gate.kind):
            for item in items:
                for _, record in self._listed_records(check, item):
                    if (crash := Place(check.produces, item)) in record.crashes:
                        record.crashes.remove(crash)
                        record.crashes.add(crash._replace(store=loop.store))
        if whole := self._list_record(loop.each.as_, loop.store):
            whole.loops.pop(loop.id, None)
        inherited = self._inherited.pop(loop.id, None)
        for slot in loop.slots:
            places = (Place(slot, item) for item in items)
            if records := [self._records.pop(place) for place in places if place in self._records]:
                known = [*records, inherited] if inherited and slot == loop.each.as_ else records
                self._records[Place(slot, loop.store)] = _Record(
                    is_cleared=all(record.is_cleared for record in records),
                    is_spared=all(record.is_spared for record in records),
                    passed_by={check for record in records for check in record.passed_by},
                    passed_with={
                        other: {value for record in records for value in record.passed_with.get(other, ())}
                        for other in self._wiring.companions.get(slot, ())
                    },
                    is_objected_to=any(record.is_objected_to for record in known),
                    crashes={crash for record in records for crash in record.crashes},
                    uses={use for record in known for use in record.uses},
                )

    def _end_check(self, step: WatchedStep, has_answered: bool) -> None:
        check, store = step.stage, step.store
        for slot, record in self._listed_records(check, store):
            if not has_answered:
                record.crashes.add(place_of(check.produces, store))
                continue
            record.crashes -= {Place(check.produces, outer) for outer in store.lineage}
            if not store.holds(self.gate.test(check.produces)):
                record.is_objected_to = True
                if whole := self._list_record(slot, store):
                    whole.is_objected_to = True
            elif slot in self._wiring.passed_by(check):
                record.is_cleared = True
                record.passed_by.add(step.id)
                companions = filter(check.listed.__contains__, self._wiring.companions.get(slot, ()))
                record.passed_with |= {other: {self._values[_pairing(slot, other, store)]} for other in companions}

    def _change(self, companion: str, store: SlotStore) -> None:
        for subject in self._wiring.accompanied.get(companion, ()):
            self._values.pop(_pairing(subject, companion, store), _Value()).has_changed = True

    def _write(self, slot: str, store: SlotStore, is_input: bool = False) -> _Record:
        """Start a new record for a subject, or a list, that has just been written."""
        unless = self._wiring.exemption(slot) if is_input else self._wiring.exemption_once_written(slot)
        is_spared = unless is not None and store.holds(unless)
        record = _Record(is_cleared=is_spared, is_spared=is_spared)
        self._records[place_of(slot, store)] = record
        return record

    def _listed_records(self, stage: Stage, store: SlotStore) -> list[tuple[str, _Record]]:
        """Return each filled subject that the stage lists, with its record."""
        subjects = filter(self._subjects.__contains__, stage.listed)
        return [(slot, record) for slot in subjects if (record := self._records.get(place_of(slot, store)))]

    def _list_record(self, subject: str, store: SlotStore) -> _Record | None:
        return self._records.get(place_of(items, store)) if (items := self._wiring.list_of(subject)) else None


def _pairing(subject: str, companion: str, store: SlotStore) -> tuple[str, Place]:
    """Return the subject, and its companion in the innermost item that holds both."""
    return subject, Place(companion, min(store.home(subject), store.home(companion), key=lambda s: len(s.lineage)))

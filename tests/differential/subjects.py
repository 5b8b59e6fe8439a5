"""The model of a gate with `given` keeps marks on places. A mark bars each guarded stage that lists its place."""

from typing import NamedTuple

from differential.conditions import passes
from differential.doubts import is_within, joined
from differential.machine import WAITING, item_of
from differential.outline import listed_by, needs_of
from differential.wiring import Wiring

# Only these marks pass from an item to its list, and from there to the items of later loops.
CARRIED = ("objected", "used")


class Mark(NamedTuple):
    what: str
    slot: str
    item: tuple
    #: A crash has the slot of the check that failed, and that slot's item. A mark about a companion has that slot.
    check_slot: str = ""
    check_item: tuple = ()


def _counts_against(mark, stage):
    return mark.check_slot in listed_by(stage) if mark.what == "changed" else mark.what != "passed with"


class Subjects:
    """The methods of `Doubts`, with marks in a state's `doubts`."""

    # No mark depends on when a step started, so the enumerator may take a step's start and end as one move.
    minds_starts = False

    def __init__(self, gate, outline):
        self.gate, self.outline = gate, outline
        wiring, self.subjects = Wiring(outline), outline.subjects_of(gate)
        self.spared, self.companions = wiring.spared(gate), wiring.companions(gate)
        self.passed_by = {name: wiring.passed_by(gate, name) for name in outline.homes}

    def opening(self, inputs):
        return frozenset(
            mark for slot, value in inputs.items() for mark in self._fresh((slot, ()), value, is_input=True)
        )

    def concerns(self, name):
        return self.outline.kind_of(name) in (self.gate["kind"], self.gate["before"], self.gate["given"])

    def binds(self, state, thread):
        return self._is_guarded(state, thread) and bool(self._listed(state, thread))

    def bars(self, state, thread):
        if not self._is_guarded(state, thread):
            return False
        listed = self._listed(state, thread)
        rivals = [other for other in state.busy if self._is_guarded(state, other) and not self.gate.get("repeatable")]
        return (
            self.subjects.keys().isdisjoint(needs_of(state.stage(thread)))
            or any(
                (mark.slot, mark.item) in listed and _counts_against(mark, state.stage(thread)) for mark in state.doubts
            )
            or any(listed & self._listed(state, other) for other in rivals)
        )

    def end_step(self, state, thread, artifact, known):
        """The step's slot is already written or emptied. `artifact` is None if it failed."""
        kind, item = self.outline.kind_of(state.at[thread]), item_of(thread)
        own = state.place(state.stage(thread)["produces"], item)
        for place in self._listed(state, thread):
            if kind == self.gate["before"] and artifact is not None and not self.gate.get("repeatable"):
                self._mark(state, "used", place, item)
            elif kind == self.gate["kind"] and artifact is None:
                state.doubts |= {Mark("crashed", *place, *own)}
            elif kind == self.gate["kind"]:
                state.doubts -= {
                    mark
                    for mark in state.doubts
                    if mark[:4] == ("crashed", *place, own[0]) and is_within(own[1], mark.check_item)
                }
                if not passes(self.gate, artifact):
                    self._mark(state, "objected", place, item)
                elif place[0] in self.passed_by[state.at[thread]]:
                    others = [slot for slot in listed_by(state.stage(thread)) if (place[0], slot) in self.companions]
                    state.doubts -= {Mark("unpassed", *place), *(Mark("changed", *place, slot) for slot in others)}
                    state.doubts |= {Mark("passed with", *place, slot) for slot in others}
        if artifact is not None or own[0] not in needs_of(state.stage(thread)):
            self._change(state, own[0], item)
        if artifact is not None or not state.holds_something(own):
            state.doubts = frozenset(mark for mark in state.doubts if (mark.slot, mark.item) != own)
        if artifact is not None:
            state.doubts |= self._fresh(own, artifact)

    def enter(self, state, group, item, items):
        each = self.outline.stages[group]["for_each"]
        state.doubts = frozenset(
            mark for mark in state.doubts if not (mark.item == item and group in self.outline.lists_of[mark.slot])
        )
        carried = [what for what in CARRIED if Mark(what, *state.place(each["artifact"], item)) in state.doubts]
        for position, value in enumerate(items if each["as"] in self.subjects else ()):
            place = each["as"], (*item, (group, position))
            state.doubts |= self._fresh(place, value) | {Mark(what, *place) for what in carried}

    def start_item(self, state, group, item):
        for slot in {slot for _, slot in self.companions if group in self.outline.lists_of[slot]}:
            self._change(state, slot, item)

    def join(self, state, group, item, ends):
        unstarted = {item_of(thread) for thread, end in ends.items() if end == WAITING}
        state.doubts = frozenset(
            mark._replace(item=joined(mark.item, group, item), check_item=joined(mark.check_item, group, item))
            for mark in state.doubts
            if mark.item not in unstarted
        )

    def _change(self, state, slot, item):
        for mark in [mark for mark in state.doubts if (mark.what, mark.check_slot) == ("passed with", slot)]:
            if is_within(mark.item, state.place(mark.slot, state.place(slot, item)[1])[1]):
                state.doubts = state.doubts - {mark} | {mark._replace(what="changed")}

    def _is_guarded(self, state, thread):
        return self.outline.kind_of(state.at[thread]) == self.gate["before"]

    def _listed(self, state, thread):
        places = (state.place(slot, item_of(thread)) for slot in listed_by(state.stage(thread)))
        return {place for place in places if place[0] in self.subjects and state.holds_something(place)}

    def _fresh(self, place, value, is_input=False):
        slot, unless = place[0], self.gate.get("unless")
        if slot not in self.subjects or (unless and passes(unless, value) and (is_input or slot in self.spared)):
            return frozenset()
        return frozenset({Mark("unpassed", *place)})

    def _mark(self, state, what, place, item):
        source = state.place(self.subjects[place[0]], item)
        state.doubts |= {Mark(what, *place), Mark(what, *source)}

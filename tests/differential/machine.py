"""The model of a run is plain data, with the moves that change it. Visits are left to the caller.

A thread is one pass through a branch: a pair for each group around it, of the group and the branch's first stage or the
item's position. Its item is the pairs that hold positions. A place is a slot and the item that it belongs to.
"""

from functools import cache
from typing import NamedTuple

from differential.conditions import holds
from differential.outline import needs_of

MAIN = ()
WAITING = "(waiting)"
AT_REST = ("done", "failed", WAITING)


class Artifact(dict):
    __hash__ = object.__hash__


class Gathered(NamedTuple):
    """This is all that can be seen of a per-item slot from outside."""

    is_whole: bool
    has_any: bool


@cache
def item_of(thread):
    return tuple(pair for pair in thread if isinstance(pair[1], int))


@cache
def _part_of(item, groups):
    return tuple(pair for pair in item if pair[0] in groups)


def is_whole(value):
    return value.is_whole if isinstance(value, Gathered) else value is not None


def has_any(value):
    return value.has_any if isinstance(value, Gathered) else value is not None


class State:
    __slots__ = ("at", "busy", "doubts", "has_run", "outline", "slots", "watch")

    def __init__(self, outline, watch, inputs):
        self.outline, self.watch = outline, watch
        self.at, self.busy, self.has_run = {MAIN: outline.start}, {}, frozenset()
        self.slots = {(slot, ()): artifact for slot, artifact in inputs.items()}
        self.doubts = watch.opening(inputs) if watch else frozenset()

    def copy(self):
        other = object.__new__(State)
        other.outline, other.watch, other.doubts, other.has_run = self.outline, self.watch, self.doubts, self.has_run
        other.at, other.busy, other.slots = dict(self.at), dict(self.busy), dict(self.slots)
        return other

    def key(self):
        tables = (self.at, self.busy, self.slots)
        return (*[frozenset(table.items()) for table in tables], self.has_run, self.doubts)

    def place(self, slot, item):
        """Return where a stage of this item finds the slot."""
        return slot, item and _part_of(item, self.outline.lists_of[slot])

    def holds_something(self, place):
        return has_any(self.slots.get(place))

    def read(self, thread, slot):
        value = self.slots.get(self.place(slot, item_of(thread)))
        return value if is_whole(value) else None

    def stage(self, thread):
        return self.outline.stages[self.at[thread]]

    def live_threads(self):
        return [thread for thread, name in self.at.items() if name not in AT_REST]

    def missing(self, thread):
        return [slot for slot in needs_of(self.stage(thread)) if self.read(thread, slot) is None]

    def is_barred(self, thread):
        return bool(self.watch) and self.watch.bars(self, thread)

    def is_bound(self, thread):
        return bool(self.watch) and self.watch.binds(self, thread)

    def has_passed_the_gate(self):
        return self.at[MAIN] == "done" and self.is_barred(MAIN)

    def is_fatal(self, thread):
        """Return whether the thread has failed with no group around it that catches that, which ends a run at once."""
        return self.at[thread] == "failed" and not any(self.outline.catches(group) for group, _ in thread)

    def is_doomed(self):
        return any(map(self.is_fatal, self.at))

    def start_step(self, thread):
        self.busy[thread] = self.doubts

    def end_step(self, thread, artifact):
        """`artifact` is None for a step that fails."""
        stage, item, known = self.stage(thread), item_of(thread), self.busy.pop(thread)
        place = self.place(stage["produces"], item)
        if artifact is not None:
            self.slots[place] = artifact
        elif stage["produces"] not in needs_of(stage):
            self.slots.pop(place, None)
        if self.watch:
            self.watch.end_step(self, thread, artifact, known)
            self.busy = {other: clearable & self.doubts for other, clearable in self.busy.items()}

    def enter(self, thread, items=()):
        stage, item = self.stage(thread), item_of(thread)
        group = stage["id"]
        self.busy[thread] = frozenset()
        for key in stage.get("parallel") or range(len(items)):
            self.at[(*thread, (group, key))] = WAITING
        if "for_each" in stage:
            for slot in self._per_item_slots(group):
                self.slots.pop((slot, item), None)
            for position, value in enumerate(items):
                self.slots[stage["for_each"]["as"], (*item, (group, position))] = value
            if self.watch:
                self.watch.enter(self, group, item, items)
        self._wake(thread)

    def refuse_items(self, thread):
        """Enter a `for_each` whose list is too long, or is no list. It has failed."""
        self.enter(thread)
        del self.busy[thread]

    def can_join(self, thread):
        return all(self.at[inner] in AT_REST for inner in self._threads_in(thread))

    def join(self, thread):
        """End a group. Return its outcome, and how many of its branches or items ended `done`."""
        stage, item = self.stage(thread), item_of(thread)
        ends = {inner: self.at.pop(inner) for inner in self._threads_in(thread)}
        del self.busy[thread]
        if "for_each" in stage:
            for slot in self._per_item_slots(stage["id"]):
                values = [self.slots.pop((slot, item_of(inner)), None) for inner in ends]
                values = [None if end == WAITING else value for end, value in zip(ends.values(), values, strict=True)]
                self.slots[slot, item] = Gathered(all(map(is_whole, values)), any(map(has_any, values)))
            if self.watch:
                self.watch.join(self, stage["id"], item, ends)
        done = list(ends.values()).count("done")
        return "succeeded" if done >= stage.get("at_least", len(ends)) else "failed", done

    def leave(self, thread, outcome):
        """Take the first edge that fits, and give its number. With none, the thread ends."""
        edges = self.outline.edges[self.at[thread], outcome]
        for number, edge in edges:
            if outcome != "succeeded" or holds(edge["condition"], lambda slot: self.read(thread, slot)):
                self.go(thread, edge["to"])
                return number
        self.go(thread, "done" if thread and outcome == "succeeded" and not edges else "failed")
        return None

    def go(self, thread, target):
        self.at[thread] = target
        if thread and target in AT_REST:
            self.has_run = frozenset(entry for entry in self.has_run if entry[0] != thread)
            # Once an item has ended, no edge can test what it wrote.
            for place, value in self.slots.items():
                if place[1] == item_of(thread) and thread[-1] in place[1]:
                    self.slots[place] = Gathered(is_whole(value), has_any(value))
            self._wake(thread[:-1])

    def _threads_in(self, thread):
        return [inner for inner in self.at if inner and inner[:-1] == thread]

    def _per_item_slots(self, group):
        return [slot for slot, groups in self.outline.lists_of.items() if group in groups]

    def _wake(self, thread):
        each = self.stage(thread).get("for_each")
        enough = ("done", "failed") if each and "at_least" in self.stage(thread) else ("done",)
        for inner in self._threads_in(thread):
            group, key = inner[-1]
            if each:
                first, awaited = each["start"], [(group, key - 1)] if key and each.get("in_order") else []
            else:
                first, awaited = key, self.outline.waits[group, key]
            if self.at[inner] == WAITING and all(self.at[(*thread, other)] in enough for other in awaited):
                self.at[inner] = first
                if each and self.watch:
                    self.watch.start_item(self, group, item_of(inner))

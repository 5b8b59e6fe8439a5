"""One gate's doubts, followed as steps start and end. A step can clear only those that stood when it started."""

from typing import NamedTuple

from differential.conditions import passes
from differential.outline import listed_by


class Doubt(NamedTuple):
    #: The item whose copy this is, under a `per_item` gate.
    holder: tuple
    what: str
    #: A slot or a stage, and the item that it belongs to. Once a group has ended, its position is left off.
    name: str = ""
    item: tuple = ()
    #: Of an objection: the slots of work that the check was given, each with its item.
    given: frozenset = frozenset()
    #: An item's copy of a doubt from outside. That one stands or falls out there, so the copy is not handed back.
    is_copy: bool = False


# Kept among the doubts, though they bar nothing: the gate binds; a group's list is the one that it last went through.
BINDS, SAME_LIST = "binds", "same list"


def is_within(item, outer):
    return item[: len(outer)] == outer


class Doubts:
    """Works on a state's `doubts`, and on its `busy`: for each step under way, the doubts that it may clear."""

    def __init__(self, gate, outline):
        self.gate, self.outline = gate, outline
        self.work_slots = {slot for slot, kind in outline.kinds.items() if kind == gate.get("after", "")}
        self.follows_slots = not gate.get("sees_all") and not gate.get("never")

    def opening(self):
        return frozenset() if "after" in self.gate else frozenset({Doubt((), BINDS), Doubt((), "unchecked")})

    def concerns(self, name):
        return self.outline.kind_of(name) in (self.gate.get("after", ""), self.gate.get("kind", ""))

    def bars(self, state, kind, item):
        """Whether a step of this kind is barred, or `done` for None."""
        return self.gate.get("before") == kind and any(
            doubt.what not in (BINDS, SAME_LIST) for doubt in self._held(state, item)
        )

    def end_step(self, state, name, item, artifact, known):
        """The step's slot is already written or emptied. `artifact` is None if it failed."""
        slot, kind = self.outline.stages[name]["produces"], self.outline.kind_of(name)
        place = state.place(slot, item)
        clearable = [doubt for doubt in self._held(state, item) if doubt in known]
        if artifact is not None:
            state.doubts -= {d for d in state.doubts if d.what == SAME_LIST and self._list_of(state, d) == place}
        if kind == self.gate.get("after"):
            self._end_work(state, item, place, artifact, clearable)
        elif kind == self.gate.get("kind") and any(d.what == BINDS for d in self._held(state, item)):
            self._end_check(state, name, item, place, artifact, clearable)

    def enter(self, state, group, item, count):
        """A `for_each` empties its slots, and starts `count` items."""
        holder = self._holder(item)
        emptied = {(slot, item) for slot in self.work_slots if group in self.outline.lists_of[slot]}
        if emptied and self.follows_slots:
            same_list = Doubt((), SAME_LIST, group, item)
            loss = "lost" if same_list in state.doubts else "lost for good"
            for doubt in self._held(state, item):
                lost = emptied & ({(doubt.name, doubt.item)} if doubt.what in ("unseen", "lost") else doubt.given)
                if lost:
                    state.doubts -= {doubt}
                    kept = [doubt._replace(given=doubt.given - lost)] if doubt.what == "objection" else []
                    self._raise(state, kept + [Doubt(holder, loss, *place) for place in lost])
            state.doubts |= {same_list}
        if self.gate.get("per_item"):
            held = [doubt for doubt in self._held(state, item) if doubt.what != SAME_LIST]
            state.doubts |= {
                doubt._replace(holder=(*holder, (group, n)), is_copy=True) for doubt in held for n in range(count)
            }

    def join(self, state, group, item):
        """From here on, the items of a `for_each` count as one."""

        def merged(inner):
            return item if is_within(inner, item) and inner[len(item) :][:1] and inner[len(item)][0] == group else inner

        for doubt in state.doubts:
            given = frozenset((slot, merged(inner)) for slot, inner in doubt.given)
            outside = Doubt(merged(doubt.holder), doubt.what, doubt.name, merged(doubt.item), given, doubt.is_copy)
            if outside != doubt:
                state.doubts -= {doubt}
                self._raise(
                    state,
                    [] if doubt.what == SAME_LIST or (doubt.is_copy and outside.holder != doubt.holder) else [outside],
                )

    def _end_work(self, state, item, place, artifact, clearable):
        holder = self._holder(item)
        if not state.holds_something(place):
            # No order of steps leaves an empty slot unseen.
            state.doubts -= {Doubt(holder, "unseen", *place)}
        for doubt in clearable:
            is_on_its_slot = doubt.name == place[0] and is_within(place[1], doubt.item)
            if doubt.what in ("objection", "crash") or (
                is_on_its_slot and doubt.what == ("unseen" if artifact is None else "lost")
            ):
                state.doubts -= {doubt}
        for objection in clearable:
            for given in filter(state.holds_something, objection.given):
                self._turn_to_unseen(state, objection, Doubt(holder, "unseen", *given))
        raised = [Doubt(holder, BINDS), Doubt(holder, "unchecked")]
        if self.follows_slots and state.holds_something(place):
            raised.append(Doubt(holder, "unseen", *place))
        self._raise(state, raised)

    def _turn_to_unseen(self, state, objection, unseen):
        """No new work is behind this doubt, so the answer that the objector is working on still counts for it."""
        objectors = [
            thread
            for thread, known in state.busy.items()
            if state.at[thread] == objection.name
            and objection in known
            and (unseen in known or unseen not in state.doubts)
        ]
        self._raise(state, [unseen])
        for thread in objectors:
            state.busy[thread] |= {unseen}

    def _end_check(self, state, name, item, place, artifact, clearable):
        holder = self._holder(item)
        listed = {state.place(slot, item) for slot in listed_by(self.outline.stages[name])}
        has_answered = artifact is not None
        has_passed = has_answered and passes(self.gate, artifact)
        state.doubts -= {
            doubt
            for doubt in clearable
            if doubt.what == "unchecked"
            or (doubt.what == "unseen" and has_passed and (doubt.name, doubt.item) in listed)
            or (doubt.what == "objection" and has_answered and doubt.name == name and is_within(item, doubt.item))
            or (doubt.what == "crash" and has_answered and doubt.name == place[0] and is_within(place[1], doubt.item))
        }
        if not has_answered:
            self._raise(state, [Doubt(holder, "crash", *place)])
        elif not has_passed:
            given = {p for p in listed if self.follows_slots and p[0] in self.work_slots and state.holds_something(p)}
            self._raise(state, [Doubt(holder, "objection", name, item, frozenset(given))])

    def _raise(self, state, doubts):
        state.doubts = state.doubts.union(doubts)
        for thread, known in state.busy.items():
            state.busy[thread] = known.difference(doubts)

    def _holder(self, item):
        return item if self.gate.get("per_item") else ()

    def _held(self, state, item):
        holder = self._holder(item)
        return [doubt for doubt in state.doubts if doubt.holder == holder]

    def _list_of(self, state, mark):
        return state.place(self.outline.stages[mark.name]["for_each"]["artifact"], mark.item)

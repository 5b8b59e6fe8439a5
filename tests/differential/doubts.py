"""The model of a gate without `given`: its doubts. A step can clear only those that stood when it started."""

from itertools import product, starmap
from typing import NamedTuple

from differential.conditions import passes
from differential.machine import item_of
from differential.outline import listed_by


class Doubt(NamedTuple):
    #: Under a `per_item` gate, each item holds doubts of its own.
    holder: tuple
    what: str
    #: A doubt is about a slot or a stage of some item. Once a group has ended, its position is left off.
    name: str = ""
    item: tuple = ()
    #: An objection has the slots of work that the check was given, each with its item.
    given: frozenset = frozenset()
    #: A doubt from outside stands or falls out there, so an item's copy of it is not handed back.
    is_copy: bool = False
    #: The objection is from an item of a list that has been written anew since.
    is_stranded: bool = False


# These are kept among the doubts but bar nothing: the gate binds, and a group's list is the one that it last had.
BINDS, SAME_LIST = "binds", "same list"


def is_within(item, outer):
    return item[: len(outer)] == outer


def joined(inner, group, item):
    """Return what an item counts as once that group has ended in `item`."""
    return item if len(inner) > len(item) and is_within(inner, item) and inner[len(item)][0] == group else inner


class Doubts:
    """Work on a state's `doubts`, and on its `busy`, where each step has the doubts that it may clear."""

    minds_starts = True

    def __init__(self, gate, outline):
        self.gate, self.outline = gate, outline
        self.work_slots = {slot for slot, kind in outline.kinds.items() if kind == gate.get("after", "")}
        self.follows_slots = not gate.get("sees_all") and not gate.get("never")
        checks, works = ([n for n in outline.homes if outline.kind_of(n) == gate.get(k, "")] for k in ("kind", "after"))
        self.loops_with_checks = {group for check in checks for group in outline.lists_around[check]}
        #: These count even before the gate binds, since the order of steps would otherwise decide that.
        self.beside_work = {
            check
            for check, work in product(checks, works)
            for fork in outline.forks(check, work)
            if not (gate.get("per_item") and "for_each" in outline.stages[fork])
        }

    def opening(self, inputs):
        work = self.work_slots.intersection(inputs) if "before" in self.gate else ()
        if "after" in self.gate and not work:
            return frozenset()
        unseen = [Doubt((), "unseen", slot) for slot in work if self.follows_slots]
        return frozenset({Doubt((), BINDS), Doubt((), "unchecked"), *unseen})

    def concerns(self, name):
        return self.outline.kind_of(name) in (self.gate.get("after", ""), self.gate.get("kind", ""))

    def binds(self, state, thread):
        return any(doubt.what == BINDS for doubt in self._facing(state, thread))

    def bars(self, state, thread):
        facing = {doubt.what for doubt in self._facing(state, thread)}
        return BINDS in facing and not facing <= {BINDS, SAME_LIST}

    def end_step(self, state, thread, artifact, known):
        """The step's slot is already written or emptied. `artifact` is None if it failed."""
        name, item = state.at[thread], item_of(thread)
        slot, kind = self.outline.stages[name]["produces"], self.outline.kind_of(name)
        place = state.place(slot, item)
        clearable = [doubt for doubt in self._held(state, item) if doubt in known]
        if kind == self.gate.get("after"):
            self._end_work(state, item, place, artifact, clearable)
        elif kind == self.gate.get("kind") and (name in self.beside_work or self._is_bound(state, item)):
            self._end_check(state, name, item, place, artifact, clearable)
        if artifact is not None:
            self._relist(state, place)

    def enter(self, state, group, item, items):
        """A `for_each` empties its slots, and starts its items."""
        holder = self._holder(item)
        emptied = {(slot, item) for slot in self.work_slots if group in self.outline.lists_of[slot]}
        same_list = Doubt((), SAME_LIST, group, item)
        if emptied and self.follows_slots:
            loss = "lost" if same_list in state.doubts else "lost for good"
            for doubt in self._held(state, item):
                lost = emptied & ({(doubt.name, doubt.item)} if doubt.what in ("unseen", "lost") else doubt.given)
                if lost and doubt.what != "objection":
                    state.doubts -= {doubt}
                self._raise(state, [Doubt(holder, loss, *place) for place in lost])
        if (emptied and self.follows_slots) or group in self.loops_with_checks:
            state.doubts |= {same_list}
        if self.gate.get("per_item"):
            held = [doubt for doubt in self._held(state, item) if doubt.what != SAME_LIST]
            if "after" not in self.gate and not self.gate.get("sees_all"):
                held.append(Doubt(holder, "unchecked"))
            holders = [(*holder, (group, position)) for position in range(len(items))]
            state.doubts |= {doubt._replace(holder=inner, is_copy=True) for doubt in held for inner in holders}

    def start_item(self, state, group, item):
        """An item has had its copies since its loop was entered."""

    def join(self, state, group, item, ends):
        """From here on, the items of a `for_each` count as one."""

        def merged(inner):
            return joined(inner, group, item)

        is_new_list = Doubt((), SAME_LIST, group, item) not in state.doubts
        for doubt in state.doubts:
            given = frozenset((slot, merged(inner)) for slot, inner in doubt.given)
            outside = doubt._replace(holder=merged(doubt.holder), item=merged(doubt.item), given=given)
            if is_new_list and doubt.what == "objection" and outside.item != doubt.item:
                outside = outside._replace(is_stranded=True)
            if outside != doubt:
                state.doubts -= {doubt}
                self._raise(
                    state,
                    [] if doubt.what == SAME_LIST or (doubt.is_copy and outside.holder != doubt.holder) else [outside],
                )

    def _relist(self, state, place):
        """A list that is written anew strands the objections from the visits to its loops that have ended."""
        for group in self.outline.loop_of.values():
            if self.outline.stages[group]["for_each"]["artifact"] != place[0]:
                continue
            state.doubts -= {d for d in state.doubts if d[1:3] == (SAME_LIST, group) and is_within(d.item, place[1])}
            for doubt in [doubt for doubt in state.doubts if doubt.what == "objection" and not doubt.is_stranded]:
                is_of_the_list = is_within(doubt.item, place[1]) or is_within(place[1], doubt.item)
                if is_of_the_list and group in self.outline.lists_around[doubt.name] and group not in dict(doubt.item):
                    self._restate(state, doubt, [doubt._replace(is_stranded=True)])
                    state.doubts -= {doubt}

    def _end_work(self, state, item, place, artifact, clearable):
        holder = self._holder(item)
        if not state.holds_something(place):
            unseen = Doubt(holder, "unseen", *place)
            doubts = [d for d in self._held(state, item) if d[:4] == unseen[:4] or place in d.given]
            state.doubts -= {doubt for doubt in doubts if doubt.what == "unseen"}
            self._raise(state, [Doubt(holder, "lost", *place)] if doubts else [])

        def is_rewritten(slot, where):
            return artifact is not None and slot == place[0] and is_within(place[1], where)

        for doubt in clearable:
            if doubt.what == "crash" or (doubt.what == "lost" and is_rewritten(doubt.name, doubt.item)):
                state.doubts -= {doubt}
            elif doubt.what == "objection" and (
                any(starmap(is_rewritten, doubt.given)) if doubt.given else artifact is not None
            ):
                state.doubts -= {doubt}
                for given in filter(state.holds_something, doubt.given):
                    self._restate(state, doubt, [Doubt(holder, "unseen", *given)])
        raised = [Doubt(holder, BINDS), Doubt(holder, "unchecked")]
        if self.follows_slots and state.holds_something(place):
            raised.append(Doubt(holder, "unseen", *place))
        self._raise(state, raised)

    def _restate(self, state, objection, doubts):
        """No new work is behind these doubts, so a step that could have cleared the objection may clear them."""
        new = set(doubts) - state.doubts
        for thread, known in state.busy.items():
            state.busy[thread] = known | new if objection in known else known.difference(doubts)
        state.doubts |= new

    def _end_check(self, state, name, item, place, artifact, clearable):
        holder = self._holder(item)
        listed = {state.place(slot, item) for slot in listed_by(self.outline.stages[name])}
        has_answered = artifact is not None
        has_passed = has_answered and passes(self.gate, artifact)

        def is_replaced(objection):
            return is_within(item, objection.item) and not objection.is_stranded

        state.doubts -= {
            doubt
            for doubt in clearable
            if doubt.what == "unchecked"
            or (doubt.what == "unseen" and has_passed and (doubt.name, doubt.item) in listed)
            or (doubt[1:3] == ("objection", name) and has_answered and is_replaced(doubt))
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

    def _facing(self, state, thread):
        """Return the doubts that a thread must pass at its stage, or at the run's end `done`."""
        name, guarded = state.at[thread], self.gate.get("before")
        is_guarded = name == "done" if guarded is None else self.outline.kind_of(name) == guarded
        return self._held(state, item_of(thread)) if is_guarded else []

    def _holder(self, item):
        return item if self.gate.get("per_item") else ()

    def _held(self, state, item):
        holder = self._holder(item)
        return [doubt for doubt in state.doubts if doubt.holder == holder]

    def _is_bound(self, state, item):
        return any(doubt.what == BINDS for doubt in self._held(state, item))

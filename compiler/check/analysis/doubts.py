"""The doubts that a gate holds, as flags that moves raise and clear.

Branches are lowered one after another, yet a gate must hold for every order of steps. So each doubt is tagged
with the branch that raised it, and a stage clears only the tags that come before it in every order: its own
branch, the flows around it and the siblings that it waits for. The end of a group hands its tags outward.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Final, TypeAlias

from plan_compiler.base.conditions import ALWAYS, FieldEquals, Validated
from plan_compiler.check.analysis.moves import Cell, Effect, Event, Every, Formula, Move, Rule, Unless, any_set
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate

# What it says, the stage that it belongs beside, and any detail. With a tag after it, it is a cell.
Fact: TypeAlias = tuple[str, ...]

UNCHECKED: Final = "unchecked"
UNSEEN: Final = "unseen"
OBJECTION: Final = "objection"
CRASH: Final = "crash"
# A check objected to this slot. Once work has lifted the objection, it stands for the slot being unseen.
REJECTED: Final = "rejected"
# Emptied by a group's entry while in doubt; and the same with the group's list written anew.
LOST: Final = "lost"
LOST_FOR_GOOD: Final = "lost for good"
# The plainest to explain come first.
DOUBTS: Final = (OBJECTION, CRASH, UNCHECKED, LOST_FOR_GOOD, LOST, REJECTED, UNSEEN)

_BINDS: Final[Fact] = ("binds", "")
_NO_CHECK_YET: Final[Fact] = (UNCHECKED, "")
# Some item has filled this slot.
_HOLDS: Final = "holds"
# Work has followed this check's objection. Kept only where a check can run beside work.
_LIFTED: Final = "lifted"
_RELISTED: Final = "relisted"
# Whoever clears these reads their slot, and so waits for its writer. They need no tag of a parallel branch.
_OF_A_SLOT: Final = (_BINDS[0], UNSEEN, LOST, LOST_FOR_GOOD, _HOLDS)


class Doubts:
    def __init__(self, flow: Flow, gate: Gate, doubtful_needs: Mapping[str, Collection[str]]) -> None:
        self._flow, self.gate, self._doubtful_needs = flow, gate, doubtful_needs
        stages = [flow.stages[name] for name in flow.order]
        works = [stage for stage in stages if stage.kind == gate.after]
        checks = [stage for stage in stages if stage.kind == gate.kind]
        slots = flow.slots
        self._written = set() if gate.sees_all or gate.never else {stage.produces for stage in works}
        #: For each check, the slots whose rejection can outlast its objection.
        self._watched = {check.id: [s for s in listed(check) if self._can_outlast(s)] for check in checks}
        self._watchers: dict[str, list[str]] = {}
        for name, watched in self._watched.items():
            for slot in watched:
                self._watchers.setdefault(slot, []).append(name)
        self._beside_work: set[str] = set()
        if flow.branches:
            company = flow.concurrent_with(lambda stage: stage.kind == gate.after)
            self._beside_work = {check.id for check in checks if any(company(check.id))}
        rivals = (other for name in self._beside_work for slot in self._watched[name] for other in self._watchers[slot])
        self._contested = dict.fromkeys(sorted(rivals, key=flow.position.__getitem__))
        self._relists: dict[str, list[Cell]] = {}
        for group in (stage for stage in stages if stage.for_each):
            self._relists.setdefault(group.required_slots[0], []).append((_RELISTED, group.id))

        #: The facts that can carry each tag.
        self._facts: dict[str, dict[Fact, None]] = {"": {_NO_CHECK_YET: None} if gate.after is None else {}}
        for stage in works:
            self._admit(self._raised_by_work(stage), flow.branch_of[stage.id])
            self._admit(((_LIFTED, name) for name in self._contested), flow.branch_of[stage.id])
        for stage in checks:
            rejections = ((REJECTED, stage.id, slot) for slot in self._watched[stage.id])
            self._admit([(OBJECTION, stage.id), self._of(CRASH, stage.produces), *rejections], flow.branch_of[stage.id])
        for body, inside in slots.per_item.items():
            for slot in self._written.intersection(inside):
                self._admit([self._lost(slot, body), self._of(LOST_FOR_GOOD, slot)], body.parent or flow.main)
        self._every_fact = dict.fromkeys(fact for facts in self._facts.values() for fact in facts)
        for body in slots.per_item if gate.per_item else ():
            if any(stage.kind in (gate.kind, gate.after, gate.before) for stage in flow.within[body]):
                self._admit(self._every_fact, body)
        self._tags_of: dict[Fact, list[str]] = {}
        for tag, facts in self._facts.items():
            for fact in facts:
                self._tags_of.setdefault(fact, []).append(tag)
        self._earlier, self._wipe = cache(self._earlier_tags), cache(self._wiping)
        self._lifts, self._bar, self._bound = cache(self._lifting), cache(self._barring), cache(self._binding)

    @property
    def opening(self) -> list[Cell]:
        return [_cell(_NO_CHECK_YET, "")] if self.gate.after is None else []

    @property
    def possible(self) -> list[Fact]:
        """Each doubt that the gate could come to hold."""
        return [fact for fact in self._every_fact if fact[0] in DOUBTS]

    def barred(self, branch: Branch, only: Fact | None = None) -> Formula:
        """Where a stage of that branch may not pass the gate, for any doubt or for that one."""
        return self._bar(branch if self.gate.per_item and branch.items else None, only)

    def effects(self, move: Move) -> Iterable[Effect]:
        """They follow the move's own."""
        stage = move.stage
        match move.event:
            case Event.STAGE if move.outcome != "exhausted" and stage.is_step:
                if move.outcome == "succeeded":
                    yield from self._relisting(stage)
                if stage.kind == self.gate.after:
                    yield from self._work(stage, move.outcome == "succeeded")
                elif stage.kind == self.gate.kind:
                    yield from self._answer(stage) if move.outcome == "succeeded" else self._crash(stage)
            case Event.GROUP_STARTS | Event.LIST_REFUSED if stage.for_each:
                yield from self._emptying(stage)
            case Event.ITEM_STARTS:
                yield from self._relisting(stage)
                yield from self._copying(stage) if self.gate.per_item else ()
            case Event.ITEM_ENDS:
                (body,) = self._flow.branches[stage.id]
                yield from self._handing([body.start], lambda _: _ended_items(body))
            case Event.GROUP_ENDS:
                tags = [_ended_items(b) if b.is_item else b.start for b in self._flow.branches[stage.id]]
                yield from self._handing(tags, lambda fact: _tag(fact, self._flow.branch_of[stage.id]))

    def _work(self, stage: Stage, has_succeeded: bool) -> Iterator[Effect]:
        branch, slot = self._flow.branch_of[stage.id], stage.produces
        # What this work does to the slot makes any earlier doubt about it moot.
        moot = [self._of(UNSEEN, slot), self._of(_HOLDS, slot), *self._rejections(slot)]
        if has_succeeded and slot in self._flow.slots.homes:
            moot += (self._lost(slot, body) for body in self._flow.slots.homes[slot].items)
        yield from (self._wipe(tag) for tag in self._earlier(branch, None) if tag in self._facts)
        raised = tuple(_own(fact, branch) for fact in self._raised_by_work(stage))
        regardless = tuple(cell for cell in raised if cell[0] not in (UNSEEN, _HOLDS))
        clears = self._cells(moot, self._before(branch, slot))
        if not has_succeeded and stage.failure_empties_slot:
            yield Rule(clears=clears, sets=regardless)
        elif not has_succeeded and slot in self._doubtful_needs.get(stage.id, ()):
            # Failure keeps the slot as it was, which may be empty.
            yield Rule(clears=clears, sets=regardless)
            yield Rule(Validated(slot), sets=tuple(cell for cell in raised if cell not in regardless))
        else:
            yield Rule(clears=clears, sets=raised)
        yield from self._lifts(branch)

    def _answer(self, check: Stage) -> Iterator[Effect]:
        name, branch, gate = check.id, self._flow.branch_of[check.id], self.gate
        assert gate.field is not None
        passes = FieldEquals(check.produces, gate.field, gate.value)
        objection, rejections = (OBJECTION, name), [(REJECTED, name, slot) for slot in self._watched[name]]
        yield Rule(
            clears=self._cells([_NO_CHECK_YET], self._earlier(branch, None))
            + self._cells([self._of(CRASH, check.produces)], self._before(branch, check.produces))
            + self._cells([objection, *rejections], self._earlier(branch, branch))
        )
        given = [slot for slot in listed(check) if slot in self._written]
        seen = (cell for slot in given for cell in self._cells([self._of(UNSEEN, slot)], self._before(branch, slot)))
        yield Rule(passes, clears=tuple(seen))
        yield from self._overruling(check, passes)
        holding = {slot: self._is_given(check, slot) for slot in self._watched[name]}
        sure = [(REJECTED, name, slot) for slot, formula in holding.items() if formula is ALWAYS]
        raised = tuple(_own(fact, branch) for fact in (objection, *sure))
        bound = self._bound(branch)
        objects = Unless(passes) if bound is ALWAYS else Every((Unless(passes), bound))
        yield Rule(objects, self._anywhere([(_LIFTED, name)]), raised)
        for slot, formula in holding.items():
            if formula is not ALWAYS:
                yield Rule(Every((objects, formula)), sets=(_own((REJECTED, name, slot), branch),))

    def _overruling(self, check: Stage, passes: Formula) -> Iterator[Effect]:
        """A pass takes back what another check rejected, once work has lifted that one's objection."""
        branch = self._flow.branch_of[check.id]
        overruled: dict[tuple[str, str], list[Cell]] = {}
        for slot in self._watched[check.id]:
            for cell in self._cells(self._rejections(slot), self._before(branch, slot)):
                if cell[1] != check.id or cell[-1] not in self._earlier(branch, branch):
                    overruled.setdefault((cell[1], cell[-1]), []).append(cell)
        for (other, tag), cells in overruled.items():
            conditions = [passes, Unless(any_set([_cell((OBJECTION, other), tag)]))]
            if check.id in self._beside_work:
                conditions.append(any_set(self._cells([(_LIFTED, other)], self._earlier(branch, None))))
            yield Rule(Every(tuple(conditions)), clears=tuple(cells))

    def _crash(self, check: Stage) -> Iterator[Effect]:
        branch = self._flow.branch_of[check.id]
        checked = self._cells([_NO_CHECK_YET], self._earlier(branch, None))
        yield Rule(self._bound(branch), checked, (_own(self._of(CRASH, check.produces), branch),))

    def _binding(self, branch: Branch) -> Formula:
        """Where a check raises doubts. Work wipes those from before the gate bound, but only in its own item's copy."""
        if not self.gate.per_item or self.gate.after is None:
            return ALWAYS
        for flow in branch.lineage:
            siblings = (other for other in self._flow.branches[flow.group.id] if other != flow) if flow.group else ()
            if any(stage.kind == self.gate.after for other in siblings for stage in self._flow.within[other]):
                # In some order of steps, that work comes first.
                return ALWAYS
        return any_set(self._cells([_BINDS], self._earlier(branch, None)))

    def _is_given(self, check: Stage, slot: str) -> Formula:
        slots, branch = self._flow.slots, self._flow.branch_of[check.id]
        if slot in slots.homes and not branch.is_within(slots.homes[slot]):
            return any_set(self._cells([self._of(_HOLDS, slot)], self._before(branch, slot)))
        if isinstance(slots.declarers[slot], Stage) or check.id in self._beside_work:
            is_sure = slot in check.needs and slot not in self._doubtful_needs.get(check.id, ())
            return ALWAYS if is_sure else Validated(slot)
        # An input is there before the gate binds, and until then the gate holds no doubts.
        return Every((Validated(slot), any_set(self._anywhere([_BINDS]))))

    def _emptying(self, group: Stage) -> Iterator[Effect]:
        (body,), slots = self._flow.branches[group.id], self._flow.slots
        branch, relisted = self._flow.branch_of[group.id], (_RELISTED, group.id)
        for slot in (slot for slot in slots.per_item[body] if slot in self._written):
            tags, lost = self._before(branch, slot), self._lost(slot, body)
            deeper = [self._lost(slot, inner) for inner in slots.homes[slot].items[len(body.items) :]]
            doubts = self._cells([self._of(UNSEEN, slot), *self._rejections(slot), *deeper], tags)
            yield Rule(any_set(doubts), doubts, (_own(lost, branch),))
            listed_away = Every((any_set(self._cells([lost], tags)), any_set([relisted])))
            yield Rule(listed_away, sets=(_own(self._of(LOST_FOR_GOOD, slot), branch),))
            yield Rule(clears=self._cells([self._of(_HOLDS, slot)], tags))
        yield Rule(clears=(relisted,))

    def _relisting(self, stage: Stage) -> Iterator[Effect]:
        if cells := self._relists.get(stage.written_slot):
            yield Rule(sets=tuple(cells))

    def _copying(self, group: Stage) -> Iterator[Effect]:
        (body,), tags = self._flow.branches[group.id], self._earlier(self._flow.branch_of[group.id], None)
        for fact in self._facts.get(body.start, ()):
            yield Rule(any_set(self._cells([fact], tags)), sets=(_cell(fact, body.start),))

    def _handing(self, tags: list[str], receiver: Callable[[Fact], str]) -> Iterator[Effect]:
        held: dict[Fact, list[Cell]] = {}
        for tag in tags:
            for fact in self._facts.get(tag, ()):
                held.setdefault(fact, []).append(_cell(fact, tag))
        for fact, cells in held.items():
            yield Rule(any_set(cells), tuple(cells), (_cell(fact, receiver(fact)),))
        # One item's work lifts nothing for another whose objection stands.
        for fact in (fact for fact in held if fact[0] == OBJECTION and fact[1] in self._contested):
            tag = receiver(fact)
            yield Rule(any_set([_cell(fact, tag)]), clears=self._cells([(_LIFTED, fact[1])], {tag: None}))

    def _wiping(self, tag: str) -> Rule:
        return Rule(clears=tuple(_cell(fact, tag) for fact in self._facts[tag] if fact[0] in (OBJECTION, CRASH)))

    def _lifting(self, branch: Branch) -> list[Rule]:
        tags = self._earlier(branch, None)
        rejections = {name: [(REJECTED, name, slot) for slot in self._watched[name]] for name in self._contested}
        return [
            Rule(any_set(self._cells(facts, tags)), sets=(_own((_LIFTED, name), branch),))
            for name, facts in rejections.items()
        ]

    def _barring(self, branch: Branch | None, only: Fact | None) -> Formula:
        def cells(facts: Iterable[Fact]) -> Formula:
            return any_set(self._cells(facts, self._earlier(branch, None)) if branch else self._anywhere(facts))

        binds, doubted = cells([_BINDS]), cells([only] if only else self.possible)
        return binds if self.gate.never else doubted if self.gate.after is None else Every((binds, doubted))

    def _earlier_tags(self, branch: Branch, apart: Branch | None) -> dict[str, None]:
        """The tags that come before a stage of the branch. The items of `apart`, and around it, are kept apart."""
        tags: dict[str, None] = {}
        for flow in branch.lineage:
            tags[flow.start if flow.group else ""] = None
            if flow.is_item and self.gate.per_item:
                break
            if flow.is_item and not flow.runs_items_at_once and not (apart and apart.is_within(flow)):
                tags[_ended_items(flow)] = None
            elif flow.group:
                tags |= dict.fromkeys(other.start for other in self._flow.siblings[flow.group.id].before(flow))
        return tags

    def _before(self, branch: Branch, slot: str) -> dict[str, None]:
        """For a fact about a slot, of which each item may have its own."""
        return self._earlier(branch, self._flow.slots.homes.get(slot))

    def _cells(self, facts: Iterable[Fact], tags: dict[str, None]) -> tuple[Cell, ...]:
        def carried(fact: Fact) -> Iterable[str]:
            known = self._tags_of.get(fact, ())
            if len(known) < len(tags):
                return filter(tags.__contains__, known)
            return (tag for tag in tags if fact in self._facts.get(tag, ()))

        return tuple(_cell(fact, tag) for fact in facts for tag in carried(fact))

    def _anywhere(self, facts: Iterable[Fact]) -> tuple[Cell, ...]:
        return tuple(_cell(fact, tag) for fact in facts for tag in self._tags_of.get(fact, ()))

    def _admit(self, facts: Iterable[Fact], branch: Branch) -> None:
        """Note that the facts can be raised in the branch, and so be handed to each flow around it."""
        for fact in facts:
            for flow in branch.lineage:
                for tag in (_tag(fact, flow), *([_ended_items(flow)] if flow.is_item else ())):
                    self._facts.setdefault(tag, {})[fact] = None

    def _raised_by_work(self, stage: Stage) -> Iterator[Fact]:
        yield _BINDS
        if not self.gate.never:
            yield _NO_CHECK_YET
        if (slot := stage.produces) in self._written:
            yield self._of(UNSEEN, slot)
            if slot in self._flow.slots.homes and slot in self._watchers:
                yield self._of(_HOLDS, slot)

    def _can_outlast(self, slot: str) -> bool:
        """It takes work on another slot, or on another item, to lift an objection and leave the slot as it was."""
        slots = self._flow.slots
        has_others = len(self._written) > (slot in self._written) or (slot in self._written and slot in slots.homes)
        return has_others and slots.kinds.get(slot) == self.gate.after

    def _rejections(self, slot: str) -> list[Fact]:
        return [(REJECTED, name, slot) for name in self._watchers.get(slot, ())]

    def _of(self, what: str, slot: str) -> Fact:
        return what, self._flow.slots.writers[slot][0], slot

    def _lost(self, slot: str, body: Branch) -> Fact:
        return (*self._of(LOST, slot), body.start)


def plainest(flags: Iterable[Cell]) -> Cell | None:
    """The doubt among them that a trace explains."""
    return min((flag for flag in flags if flag[0] in DOUBTS), key=lambda flag: DOUBTS.index(flag[0]), default=None)


def is_same_fact(one: Cell, other: Cell) -> bool:
    return one[:-1] == other[:-1] or one[0] == other[0] == UNCHECKED


def listed(check: Stage) -> list[str]:
    return list(dict.fromkeys(check.needs + check.optional_needs))


def _tag(fact: Fact, branch: Branch) -> str:
    if fact[0] in _OF_A_SLOT:
        return branch.items[-1].start if branch.items else ""
    return branch.start if branch.group else ""


def _ended_items(body: Branch) -> str:
    return f"{body.start} ended"


def _own(fact: Fact, branch: Branch) -> Cell:
    return _cell(fact, _tag(fact, branch))


def _cell(fact: Fact, tag: str) -> Cell:
    """A fact of no one stage belongs beside the first stage of its branch."""
    return (fact[0], fact[1] or tag.partition(" ")[0], *fact[2:], tag)

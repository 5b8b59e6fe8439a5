"""This is the model of a gate without `given`: work raises doubts, and checks clear them. See `docs/gates.md`.

The program runs branches one after another, yet a gate must hold for every order of steps. So each doubt is kept in
the region of the branch that raised it, and a stage clears only the regions that come before it in every order: its
own branch, the flows around it, and the siblings that it waits for. The end of a group hands its doubts outward. A
guarded stage never runs beside a check or work, since that is a race, so it sees them all settled.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import StrEnum, auto
from functools import cache
from typing import Final, TypeAlias

from plan_compiler.base.conditions import ALWAYS, Validated
from plan_compiler.check.analysis.ir import (
    MAIN,
    AnySet,
    Barrier,
    Conjunction,
    Effect,
    Fact,
    Formula,
    GateFlag,
    GuardedAssignment,
    Negation,
    Occasion,
    Region,
    Transition,
)
from plan_compiler.diagnostics.faults import Cause
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate

# A dict stands in for a set here, so that the flags always come in the same order.
_Regions: TypeAlias = dict[Region, None]


class _Note(StrEnum):
    """These are the meanings of the facts that bar nothing by themselves."""

    #: Work has run, so the gate binds.
    BINDS = auto()
    #: Some item has filled the slot.
    HOLDS = auto()
    #: Work has followed the check's objection. This is kept only where a check can run beside work.
    LIFTED = auto()
    #: The list of the `for_each` has been written since its last visit.
    RELISTED = auto()


_UNCHECKED: Final = Fact(Cause.UNCHECKED)
# Only a check that reads a slot can clear a doubt about it, and such a check already waits for the branch that writes
# the slot. Nothing clears that the gate binds. So these facts need no region for each parallel branch.
_UNORDERED: Final = (_Note.BINDS, Cause.FORBIDDEN, Cause.UNSEEN, Cause.LOST, Cause.LOST_FOR_GOOD, _Note.HOLDS)


class WorkGateModel:
    def __init__(self, flow: Flow, gate: Gate, unproven_needs: Mapping[str, Collection[str]]) -> None:
        self._flow, self._gate, self._unproven_needs = flow, gate, unproven_needs
        self.visible_branches: set[Branch] = set()
        stages = [flow.stages[name] for name in flow.order]
        works = [stage for stage in stages if stage.kind == gate.after]
        checks = [stage for stage in stages if stage.kind == gate.kind]
        self._binds = Fact(Cause.FORBIDDEN if gate.never else _Note.BINDS)
        # With `before`, an input of the work's kind is work that was done at the start.
        given = [entry.name for entry in flow.plan.inputs if gate.before and entry.kind == gate.after]
        self._work_slots = set() if gate.sees_all or gate.never else {*given, *(stage.produces for stage in works)}
        self._opening = [fact for slot in given for fact in self._raised_by_work(slot)] if gate.after else [_UNCHECKED]
        self._needs_own_check = gate.per_item and gate.after is None and not gate.sees_all

        # For each check, these are the slots whose rejection can outlast its objection.
        self._watched = {check.id: [slot for slot in check.listed if self._can_outlast(slot)] for check in checks}
        self._watchers: dict[str, list[str]] = {}
        for name, watched in self._watched.items():
            for slot in watched:
                self._watchers.setdefault(slot, []).append(name)
        company = flow.concurrent_with(lambda stage: stage.kind == gate.after)
        self._beside_work = {check.id for check in checks if any(company(check.id))}
        rivals = (
            other
            for name in self._beside_work
            for slot in self._watched[name]
            for other in self._watchers[slot]
            # A check takes back its own rejection by answering again, except one that was made for another item.
            if other != name or flow.branch_of[name].items
        )
        self._contested = dict.fromkeys(sorted(rivals, key=flow.position.__getitem__))
        self._relists: dict[str, list[GateFlag]] = {}
        for group in (stage for stage in stages if stage.for_each):
            self._relists.setdefault(group.required_slots[0], []).append(GateFlag(Fact(_Note.RELISTED, group.id)))

        self._facts_in = self._possible_facts(works, checks)
        self._regions_of: dict[Fact, list[Region]] = {}
        for region, facts in self._facts_in.items():
            for fact in facts:
                self._regions_of.setdefault(fact, []).append(region)
        self._earlier, self._wipe, self._lifts = cache(self._earlier_regions), cache(self._wiping), cache(self._lifting)
        self._barrier, self._bound = cache(self._barring), cache(self._binding)

    def barrier(self, guarded: Stage | None) -> Barrier:
        branch = self._flow.branch_of[guarded.id] if guarded else self._flow.main
        return self._barrier(branch if self._gate.per_item and branch.items else None)

    def effects(self, transition: Transition) -> Iterator[Effect]:
        stage, has_succeeded = transition.stage, transition.outcome == "succeeded"
        match transition.occasion:
            case Occasion.RUN_STARTS:
                yield GuardedAssignment(sets=map(GateFlag, self._opening))
            case Occasion.STAGE if transition.is_step:
                if has_succeeded:
                    yield from self._relisting(stage)
                if stage.kind == self._gate.after:
                    yield from self._work(stage, has_succeeded)
                elif stage.kind == self._gate.kind:
                    yield GuardedAssignment(clears=self._own_item_unchecked(self._flow.branch_of[stage.id]))
                    yield from self._answer(stage) if has_succeeded else self._crash(stage)
            case Occasion.GROUP_STARTS | Occasion.LIST_REFUSED if stage.for_each:
                yield from self._emptying(stage)
            case Occasion.ITEM_STARTS:
                yield from self._relisting(stage)
                yield from self._copying(stage) if self._gate.per_item else ()
            case Occasion.ITEM_ENDS:
                (body,) = self._flow.branches[stage.id]
                # The doubts that an item copied stand or fall outside, so they are not handed back.
                copies = Region(body.start, is_copy=True)
                yield GuardedAssignment(clears=[GateFlag(fact, copies) for fact in self._facts_in.get(copies, ())])
                yield from self._handing([Region(body.start)], lambda _: Region(body.start, has_ended=True))
            case Occasion.GROUP_ENDS:
                regions = [Region(branch.start, branch.is_item) for branch in self._flow.branches[stage.id]]
                yield from self._handing(regions, lambda fact: _region(fact, self._flow.branch_of[stage.id]))

    def _work(self, stage: Stage, has_succeeded: bool) -> Iterator[Effect]:
        """Yield what work does: it lifts objections and crashes, calls for a check, and leaves its slot unseen."""
        branch, slot = self._flow.branch_of[stage.id], stage.produces
        yield from filter(None, map(self._wipe, self._earlier(branch, None)))
        # What this work does to the slot makes any earlier doubt about it moot.
        moot = [Fact(Cause.UNSEEN, slot=slot), Fact(_Note.HOLDS, slot=slot), *self._rejections(slot)]
        if has_succeeded and slot in self._flow.slots.homes:
            moot += (_lost(slot, body) for body in self._flow.slots.homes[slot].items)
        raised = list(self._raised_by_work(slot))
        if slot in self._flow.slots.homes and slot in self._watchers:
            raised.append(Fact(_Note.HOLDS, slot=slot))
        clears = self._flags(moot, self._before(branch, slot))
        yield GuardedAssignment(clears=clears, sets=(_own(fact, branch) for fact in raised if not fact.slot))
        if has_succeeded or not stage.failure_empties_slot:
            # A failed edit keeps the slot as it was, which may be empty.
            is_filled = has_succeeded or slot not in self._unproven_needs.get(stage.id, ())
            of_the_slot = (_own(fact, branch) for fact in raised if fact.slot)
            yield GuardedAssignment(ALWAYS if is_filled else Validated(slot), sets=of_the_slot)
        yield from self._lifts(branch)

    def _answer(self, check: Stage) -> Iterator[Effect]:
        """Yield what an answer does: it replaces the check's last one, and clears or rejects the slots it lists."""
        name, branch, passes = check.id, self._flow.branch_of[check.id], self._gate.test(check.produces)
        objection = Fact(Cause.OBJECTION, name)
        rejections = {slot: Fact(Cause.REJECTED, name, slot) for slot in self._watched[name]}
        yield GuardedAssignment(
            clears=self._flags([_UNCHECKED], self._earlier(branch, None))
            + self._flags([self._crash_of(check)], self._before(branch, check.produces))
            + self._flags([objection, *rejections.values()], self._earlier(branch, branch))
        )
        unseen = (Fact(Cause.UNSEEN, slot=slot) for slot in check.listed if slot in self._work_slots)
        seen = (flag for fact in unseen for flag in self._flags([fact], self._before(branch, fact.slot)))
        yield GuardedAssignment(passes, clears=seen)
        yield from self._overruling(check, passes)
        objects = Conjunction((Negation(passes), self._bound(branch)))
        is_given = {fact: self._is_given(check, slot) for slot, fact in rejections.items()}
        sure = (fact for fact, formula in is_given.items() if formula is ALWAYS)
        lifted = self._anywhere([Fact(_Note.LIFTED, name)])
        yield GuardedAssignment(objects, lifted, (_own(fact, branch) for fact in (objection, *sure)))
        for fact, formula in is_given.items():
            if formula is not ALWAYS:
                yield GuardedAssignment(Conjunction((objects, formula)), sets=[_own(fact, branch)])

    def _overruling(self, check: Stage, passes: Formula) -> Iterator[Effect]:
        """Yield how a pass takes back what another check rejected, once work has lifted that one's objection."""
        branch = self._flow.branch_of[check.id]
        overruled: dict[GateFlag, list[GateFlag]] = {}
        for slot in self._watched[check.id]:
            for flag in self._flags(self._rejections(slot), self._before(branch, slot)):
                if flag.fact.stage != check.id or flag.region not in self._earlier(branch, branch):
                    overruled.setdefault(GateFlag(Fact(Cause.OBJECTION, flag.fact.stage), flag.region), []).append(flag)
        for objection, flags in overruled.items():
            conditions = [passes, Negation(AnySet([objection]))]
            if check.id in self._beside_work:
                lifted = Fact(_Note.LIFTED, objection.fact.stage)
                conditions.append(AnySet(self._flags([lifted], self._earlier(branch, None))))
            yield GuardedAssignment(Conjunction(tuple(conditions)), clears=flags)

    def _crash(self, check: Stage) -> Iterator[Effect]:
        branch = self._flow.branch_of[check.id]
        checked = self._flags([_UNCHECKED], self._earlier(branch, None))
        yield GuardedAssignment(self._bound(branch), checked, [_own(self._crash_of(check), branch)])

    def _binding(self, branch: Branch) -> Formula:
        """Return where a check raises doubts.

        That is mostly everywhere, since the first work wipes those from before the gate bound. With `per_item`, work
        wipes only its own item's copy, so none is raised until the gate binds.
        """
        if not self._gate.per_item or self._gate.after is None:
            return ALWAYS
        for outer in branch.lineage:
            siblings = (other for other in self._flow.branches[outer.group.id] if other != outer) if outer.group else ()
            if any(stage.kind == self._gate.after for other in siblings for stage in self._flow.within[other]):
                # In some order of steps, that work comes first.
                return ALWAYS
        return AnySet(self._flags([self._binds], self._earlier(branch, None)))

    def _is_given(self, check: Stage, slot: str) -> Formula:
        """Return where the check finds work in a slot that it lists."""
        slots, branch = self._flow.slots, self._flow.branch_of[check.id]
        if slot in slots.homes and not branch.is_within(slots.homes[slot]):
            return AnySet(self._flags([Fact(_Note.HOLDS, slot=slot)], self._before(branch, slot)))
        if isinstance(slots.declarers[slot], Stage) or check.id in self._beside_work:
            is_sure = slot in check.needs and slot not in self._unproven_needs.get(check.id, ())
            return ALWAYS if is_sure else Validated(slot)
        # An input is there before the gate binds, and until then the gate holds no doubts.
        return Conjunction((Validated(slot), AnySet(self._anywhere([self._binds]))))

    def _emptying(self, group: Stage) -> Iterator[Effect]:
        """Yield what entering a `for_each` does: it empties the per-item slots, and one that is in doubt is lost."""
        (body,), slots = self._flow.branches[group.id], self._flow.slots
        branch, relisted = self._flow.branch_of[group.id], GateFlag(Fact(_Note.RELISTED, group.id))
        for slot in (slot for slot in slots.per_item[body] if slot in self._work_slots):
            regions, lost = self._before(branch, slot), _lost(slot, body)
            deeper = [_lost(slot, inner) for inner in slots.homes[slot].items[len(body.items) :]]
            doubts = self._flags([Fact(Cause.UNSEEN, slot=slot), *self._rejections(slot), *deeper], regions)
            yield GuardedAssignment(AnySet(doubts), doubts, [_own(lost, branch)])
            has_no_item = Conjunction((AnySet(self._flags([lost], regions)), AnySet([relisted])))
            yield GuardedAssignment(has_no_item, sets=[_own(Fact(Cause.LOST_FOR_GOOD, slot=slot), branch)])
            yield GuardedAssignment(clears=self._flags([Fact(_Note.HOLDS, slot=slot)], regions))
        yield GuardedAssignment(clears=[relisted])

    def _relisting(self, stage: Stage) -> Iterator[Effect]:
        if flags := self._relists.get(stage.written_slot):
            yield GuardedAssignment(sets=flags)

    def _copying(self, group: Stage) -> Iterator[Effect]:
        """Yield how an item under a `per_item` gate starts with its own copy of the doubts around it."""
        (body,), regions = self._flow.branches[group.id], self._earlier(self._flow.branch_of[group.id], None)
        copies = Region(body.start, is_copy=True)
        for fact in self._facts_in.get(copies, ()):
            yield GuardedAssignment(AnySet(self._flags([fact], regions)), sets=[GateFlag(fact, copies)])
        yield GuardedAssignment(sets=self._own_item_unchecked(body))

    def _handing(self, regions: list[Region], receiver: Callable[[Fact], Region]) -> Iterator[Effect]:
        """Yield how the facts of regions that have ended move outward."""
        held: dict[Fact, list[GateFlag]] = {}
        for region in regions:
            for fact in self._facts_in.get(region, ()):
                held.setdefault(fact, []).append(GateFlag(fact, region))
        for fact, flags in held.items():
            yield GuardedAssignment(AnySet(flags), flags, [GateFlag(fact, receiver(fact))])
        # One item's work lifts nothing for another whose objection stands.
        for fact in (fact for fact in held if fact.meaning is Cause.OBJECTION and fact.stage in self._contested):
            lifted = self._flags([Fact(_Note.LIFTED, fact.stage)], {receiver(fact): None})
            yield GuardedAssignment(AnySet([GateFlag(fact, receiver(fact))]), clears=lifted)

    def _wiping(self, region: Region) -> GuardedAssignment | None:
        facts = (fact for fact in self._facts_in.get(region, ()) if fact.meaning in (Cause.OBJECTION, Cause.CRASH))
        return GuardedAssignment(clears=flags) if (flags := [GateFlag(fact, region) for fact in facts]) else None

    def _lifting(self, branch: Branch) -> list[GuardedAssignment]:
        found = []
        for name in self._contested:
            rejections = (Fact(Cause.REJECTED, name, slot) for slot in self._watched[name])
            stands = AnySet(self._flags(rejections, self._earlier(branch, None)))
            found.append(GuardedAssignment(stands, sets=[_own(Fact(_Note.LIFTED, name), branch)]))
        return found

    def _barring(self, item_branch: Branch | None) -> Barrier:
        """Return the barrier of all the doubts or, for a branch in an item, of that item's own."""

        def flags(facts: Iterable[Fact]) -> tuple[GateFlag, ...]:
            return self._flags(facts, self._earlier(item_branch, None)) if item_branch else self._anywhere(facts)

        doubts = flags(fact for fact in self._regions_of if isinstance(fact.meaning, Cause))
        doubts += self._own_item_unchecked(item_branch) if item_branch else ()
        return Barrier(doubts, AnySet(flags([self._binds])) if self._gate.after else ALWAYS)

    def _own_item_unchecked(self, branch: Branch) -> tuple[GateFlag, ...]:
        """Return the flag, if the gate has one, that no check has run in the innermost item around the branch."""
        is_kept = self._needs_own_check and branch.items
        return (GateFlag(Fact(Cause.UNCHECKED_ITEM), Region(branch.items[-1].start)),) if is_kept else ()

    def _earlier_regions(self, branch: Branch, apart: Branch | None) -> _Regions:
        """Return the regions that come before a stage of the branch. Items of `apart`, and around it, stay apart."""
        regions: _Regions = {}
        for outer in branch.lineage:
            regions[Region(outer.start) if outer.group else MAIN] = None
            if outer.is_item and self._gate.per_item:
                regions[Region(outer.start, is_copy=True)] = None
                break
            if outer.is_item and not outer.runs_items_at_once and not (apart and apart.is_within(outer)):
                regions[Region(outer.start, has_ended=True)] = None
            elif outer.group:
                awaited = self._flow.siblings[outer.group.id].before(outer)
                regions |= dict.fromkeys(Region(other.start) for other in awaited)
        return regions

    def _before(self, branch: Branch, slot: str) -> _Regions:
        """Return the earlier regions for a fact about a slot, of which each item may have its own."""
        return self._earlier(branch, self._flow.slots.homes.get(slot))

    def _flags(self, facts: Iterable[Fact], regions: _Regions) -> tuple[GateFlag, ...]:
        """Return the flags of those facts in those regions, as far as they can ever be set."""

        def where(fact: Fact) -> Iterable[Region]:
            possible = self._regions_of.get(fact, ())
            if len(possible) < len(regions):
                return filter(regions.__contains__, possible)
            return (region for region in regions if fact in self._facts_in.get(region, ()))

        return tuple(GateFlag(fact, region) for fact in facts for region in where(fact))

    def _anywhere(self, facts: Iterable[Fact]) -> tuple[GateFlag, ...]:
        return tuple(GateFlag(fact, region) for fact in facts for region in self._regions_of.get(fact, ()))

    def _possible_facts(self, works: list[Stage], checks: list[Stage]) -> dict[Region, dict[Fact, None]]:
        """Return the facts that can come to hold in each region."""
        flow, gate = self._flow, self._gate
        found = {MAIN: dict.fromkeys(self._opening)}

        def admit(facts: Iterable[Fact], branch: Branch) -> None:
            # What is raised in a branch is later handed to each flow around it.
            for fact in facts:
                for outer in branch.lineage:
                    for region in (_region(fact, outer), *([Region(outer.start, True)] if outer.is_item else ())):
                        found.setdefault(region, {})[fact] = None

        for stage in works:
            slot, branch = stage.produces, flow.branch_of[stage.id]
            admit(self._raised_by_work(slot), branch)
            admit([Fact(_Note.HOLDS, slot=slot)] if slot in flow.slots.homes and slot in self._watchers else (), branch)
            admit((Fact(_Note.LIFTED, name) for name in self._contested), branch)
        for stage in checks:
            rejections = (Fact(Cause.REJECTED, stage.id, slot) for slot in self._watched[stage.id])
            admit([Fact(Cause.OBJECTION, stage.id), self._crash_of(stage), *rejections], flow.branch_of[stage.id])
        for body, inside in flow.slots.per_item.items():
            for slot in filter(self._work_slots.__contains__, inside):
                admit([_lost(slot, body), Fact(Cause.LOST_FOR_GOOD, slot=slot)], body.parent or flow.main)
        every_fact = dict.fromkeys(fact for facts in found.values() for fact in facts)
        for body in flow.slots.per_item if gate.per_item else ():
            if any(stage.kind in (gate.kind, gate.after, gate.before) for stage in flow.within[body]):
                found[Region(body.start, is_copy=True)] = every_fact
        return found

    def _raised_by_work(self, slot: str) -> Iterator[Fact]:
        yield self._binds
        if not self._gate.never:
            yield _UNCHECKED
        if slot in self._work_slots:
            yield Fact(Cause.UNSEEN, slot=slot)

    def _can_outlast(self, slot: str) -> bool:
        """Return whether an objection to the slot can be lifted and leave it as it was, which takes other work."""
        slots, work = self._flow.slots, self._work_slots
        has_others = len(work) > (slot in work) or (slot in work and slot in slots.homes)
        return has_others and slots.kinds.get(slot) == self._gate.after

    def _rejections(self, slot: str) -> list[Fact]:
        return [Fact(Cause.REJECTED, name, slot) for name in self._watchers.get(slot, ())]

    def _crash_of(self, check: Stage) -> Fact:
        """Return the fact that a check has failed. Checks that write one slot share it."""
        return Fact(Cause.CRASH, self._flow.slots.writers[check.produces][0])


def _lost(slot: str, body: Branch) -> Fact:
    return Fact(Cause.LOST, slot=slot, loop=Region(body.start))


def _region(fact: Fact, branch: Branch) -> Region:
    """Return the region in which a stage of the branch raises the fact."""
    if fact.meaning in _UNORDERED:
        return Region(branch.items[-1].start) if branch.items else MAIN
    return Region(branch.start) if branch.group else MAIN


def _own(fact: Fact, branch: Branch) -> GateFlag:
    return GateFlag(fact, _region(fact, branch))

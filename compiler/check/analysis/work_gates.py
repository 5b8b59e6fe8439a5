"""The model of a gate without `given`: work raises doubts, and checks clear them. See `docs/gate-rules.md`.

The program runs branches one after another, yet a gate must hold for every order of steps. So each doubt is kept in
the region of the branch that raised it, and a stage clears only the regions that come before it in every order: its
own branch, the flows around it, and the siblings that it waits for. The end of a group hands its doubts outward. A
guarded stage never runs beside a check or work, since that is a race, so it sees them all settled.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import StrEnum, auto
from functools import cache
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.conditions import ALWAYS, Validated
from plan_compiler.check.analysis.ir import (
    MAIN,
    AnySet,
    Barrier,
    Bit,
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
    """The meanings of the facts that bar nothing by themselves."""

    #: Work has run, so the gate binds.
    BINDS = auto()
    #: Some item has filled the slot.
    HOLDS = auto()
    #: A rewrite has followed the check's objection. This is kept only where a check can run beside work.
    LIFTED = auto()
    #: The list of the `for_each` has been written since its last visit.
    RELISTED = auto()
    #: The objection is from an item of a list that has been replaced, so the check's next answer leaves it standing.
    STRANDED = auto()
    #: The check was given work, but not this slot, so a write to it lifts nothing. The slot "" is any unlisted one.
    #: The fact is negative so that objections which share a region are lifted only by what would lift them all.
    NOT_GIVEN = auto()


_UNCHECKED: Final = Fact(Cause.UNCHECKED)
# Only a check that reads a slot can clear a doubt about it, and such a check already waits for the branch that writes
# the slot. Nothing clears that the gate binds. So these facts need no region for each parallel branch.
_UNORDERED: Final = frozenset(
    {_Note.BINDS, Cause.FORBIDDEN, Cause.UNSEEN, Cause.EMPTIED, Cause.LOST, Cause.LOST_FOR_GOOD, _Note.HOLDS}
)


class _Check(NamedTuple):
    """What the wiring of the plan says about one check."""

    #: The slots of work that it lists, each with whether it is sure to find work there.
    work: dict[str, bool]
    #: The slots among those whose rejection can outlast its objection.
    watched: list[str]
    is_beside_work: bool
    #: Whether it can answer for a list that has replaced the one for which it objected.
    can_be_stranded: bool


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
        self._emptiable = {stage.produces for stage in works if self._outlives_emptying(stage)} & self._work_slots

        company = flow.concurrent_with(lambda stage: stage.kind == gate.after)
        self._checks = {check.id: self._wiring_of(check, any(company(check.id))) for check in checks}
        # The checks that may come before all work in one order of steps, and after some in another.
        self._early = {c.id for c in checks if any(not (gate.per_item and fork.is_item) for _, fork in company(c.id))}
        self._listers = _by_slot({name: check.work for name, check in self._checks.items()})
        self._watchers = _by_slot({name: check.watched for name, check in self._checks.items()})
        rivals = (
            other
            for name, check in self._checks.items()
            for slot in (check.work if check.is_beside_work else ())
            for other in self._watchers.get(slot, ())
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
        self._earlier, self._barrier = cache(self._earlier_regions), cache(self._barring)
        self._any_work = cache(self._lifted_by_any_work)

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
                yield from self._stranding(stage)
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
        """Yield what work does: it lifts what it answers, calls for a check, and leaves its slot unseen."""
        branch, slot, homes = self._flow.branch_of[stage.id], stage.produces, self._flow.slots.homes
        regions, is_emptied = self._before(branch, slot), not has_succeeded and stage.failure_empties_slot
        for region in self._earlier(branch, None):
            yield from self._any_work(region, has_succeeded)
        if has_succeeded:
            yield from self._rewrite(branch, slot)
        if has_succeeded or is_emptied:
            doubts = self._flags([Fact(Cause.UNSEEN, slot=slot), *self._rejections(slot)], regions)
            if is_emptied and slot in self._emptiable:
                yield GuardedAssignment(AnySet(doubts), sets=[_own(Fact(Cause.EMPTIED, slot=slot), branch)])
            yield GuardedAssignment(clears=doubts + self._flags([Fact(_Note.HOLDS, slot=slot)], regions))
        if has_succeeded:
            lost = (_lost(slot, body) for body in (homes[slot].items if slot in homes else ()))
            yield GuardedAssignment(clears=self._flags([Fact(Cause.EMPTIED, slot=slot), *lost], regions))
        raised = list(self._raised_by_work(slot))
        yield GuardedAssignment(sets=(_own(fact, branch) for fact in raised if not fact.slot))
        if not is_emptied:
            # A failed edit keeps the slot as it was, which may be empty.
            is_filled = has_succeeded or slot not in self._unproven_needs.get(stage.id, ())
            of_the_slot = (_own(fact, branch) for fact in raised if fact.slot)
            yield GuardedAssignment(ALWAYS if is_filled else Validated(slot), sets=of_the_slot)

    def _lifted_by_any_work(self, region: Region, has_succeeded: bool) -> list[GuardedAssignment]:
        """Return how work ends a region's crashes and, if it succeeds, the objections of checks that had no work."""
        facts = self._facts_in.get(region, ())
        cleared: list[Bit] = [GateFlag(fact, region) for fact in facts if fact.meaning is Cause.CRASH]
        objectors = (fact.stage for fact in facts if has_succeeded and fact.meaning is Cause.OBJECTION)
        lifts = [self._lift(name, "", region) for name in objectors if not any(self._checks[name].work.values())]
        cleared += (flag for lift in lifts if lift.when is ALWAYS for flag in lift.clears)
        return [*([GuardedAssignment(clears=cleared)] if cleared else []), *(e for e in lifts if e.when is not ALWAYS)]

    def _rewrite(self, branch: Branch, slot: str) -> Iterator[Effect]:
        """Yield how a write to the slot lifts the objections of the checks that were given it."""
        for name in self._listers.get(slot, ()):
            for _, region in self._flags([Fact(Cause.OBJECTION, name)], self._before(branch, slot)):
                yield (lift := self._lift(name, slot, region))
                if name in self._contested:
                    stands = AnySet(self._flags(self._rejected_by(name), {region: None}))
                    lifted = _own(Fact(_Note.LIFTED, name), branch)
                    yield GuardedAssignment(Conjunction((lift.when, stands)), sets=[lifted])

    def _lift(self, name: str, slot: str, region: Region) -> GuardedAssignment:
        resisting = self._flags([Fact(_Note.NOT_GIVEN, name, slot)], {region: None})
        # A rewrite in a sibling may really be the first, and must still be able to tell that it lifts the objection.
        notes = () if name in self._contested else self._not_given(name)
        cleared = self._flags([Fact(Cause.OBJECTION, name), Fact(_Note.STRANDED, name), *notes], {region: None})
        return GuardedAssignment(_none_of(resisting), cleared)

    def _answer(self, check: Stage) -> Iterator[Effect]:
        """Yield what an answer does: it replaces the check's last one, and clears or rejects the slots it lists."""
        name, branch, passes = check.id, self._flow.branch_of[check.id], self._gate.test(check.produces)
        yield GuardedAssignment(
            clears=self._flags([_UNCHECKED], self._earlier(branch, None))
            + self._flags([self._crash_of(check)], self._before(branch, check.produces))
        )
        last_answer = [Fact(Cause.OBJECTION, name), *self._rejected_by(name), *self._not_given(name)]
        for region in self._earlier(branch, branch):
            if flags := self._flags(last_answer, {region: None}):
                yield GuardedAssignment(_none_of(self._flags([Fact(_Note.STRANDED, name)], {region: None})), flags)
        unseen = (Fact(Cause.UNSEEN, slot=slot) for slot in check.listed if slot in self._work_slots)
        seen = (flag for fact in unseen for flag in self._flags([fact], self._before(branch, fact.slot)))
        yield GuardedAssignment(passes, clears=seen)
        yield from self._overruling(check, passes)
        yield from self._objecting(check, Conjunction((Negation(passes), self._counts(check))))

    def _objecting(self, check: Stage, objects: Formula) -> Iterator[Effect]:
        """Yield how an objection is raised, with what the check was given and what it was not."""
        name, branch, wiring = check.id, self._flow.branch_of[check.id], self._checks[check.id]
        rejections = dict(zip(wiring.watched, self._rejected_by(name), strict=True))
        sure = (Fact(Cause.OBJECTION, name), *(fact for slot, fact in rejections.items() if wiring.work[slot]))
        yield GuardedAssignment(objects, self._anywhere([Fact(_Note.LIFTED, name)]), (_own(f, branch) for f in sure))
        unsure = {slot: self._is_given(check, slot) for slot, is_sure in wiring.work.items() if not is_sure}
        not_given = {fact.slot: _own(fact, branch) for fact in self._not_given(name)}
        has_work = [not_given[""]] if "" in not_given else []
        for slot, is_given in unsure.items():
            rejected = [_own(rejections[slot], branch)] if slot in rejections else []
            yield GuardedAssignment(Conjunction((objects, is_given)), sets=rejected + has_work)
        for slot in filter(not_given.__contains__, unsure):
            has_other_work = Conjunction((objects, Negation(unsure[slot]), AnySet(has_work) if has_work else ALWAYS))
            yield GuardedAssignment(has_other_work, sets=[not_given[slot]])

    def _overruling(self, check: Stage, passes: Formula) -> Iterator[Effect]:
        """Yield how a pass takes back what another check rejected, once work has lifted that one's objection."""
        branch = self._flow.branch_of[check.id]
        overruled: dict[GateFlag, list[GateFlag]] = {}
        wiring = self._checks[check.id]
        replaced = {} if wiring.can_be_stranded else self._earlier(branch, branch)
        for slot in wiring.work:
            for flag in self._flags(self._rejections(slot), self._before(branch, slot)):
                if flag.fact.stage != check.id or flag.region not in replaced:
                    overruled.setdefault(GateFlag(Fact(Cause.OBJECTION, flag.fact.stage), flag.region), []).append(flag)
        for objection, flags in overruled.items():
            conditions = [passes, Negation(AnySet([objection]))]
            if wiring.is_beside_work:
                lifted = Fact(_Note.LIFTED, objection.fact.stage)
                conditions.append(AnySet(self._flags([lifted], self._earlier(branch, None))))
            yield GuardedAssignment(Conjunction(tuple(conditions)), clears=flags)

    def _crash(self, check: Stage) -> Iterator[Effect]:
        branch = self._flow.branch_of[check.id]
        yield GuardedAssignment(clears=self._flags([_UNCHECKED], self._earlier(branch, None)))
        yield GuardedAssignment(self._counts(check), sets=[_own(self._crash_of(check), branch)])

    def _counts(self, check: Stage) -> Formula:
        """Return where a check raises doubts: once the gate binds, and wherever work can run beside it."""
        if self._opening or check.id in self._early:
            return ALWAYS
        return AnySet(self._flags([self._binds], self._earlier(self._flow.branch_of[check.id], None)))

    def _is_given(self, check: Stage, slot: str) -> Formula:
        """Return where the check finds work in a slot that it lists."""
        if self._is_gathered(check, slot):
            regions = self._before(self._flow.branch_of[check.id], slot)
            return AnySet(self._flags([Fact(_Note.HOLDS, slot=slot)], regions))
        return Validated(slot)

    def _stranding(self, group: Stage) -> Iterator[Effect]:
        """Yield how a `for_each` that goes through a new list puts its earlier objections out of its checks' reach."""
        relisted = AnySet([GateFlag(Fact(_Note.RELISTED, group.id))])
        for stage in self._flow.held(group.id) if self._can_be_relisted(group) else ():
            for objection in self._anywhere([Fact(Cause.OBJECTION, stage.id)]):
                stranded = GateFlag(Fact(_Note.STRANDED, stage.id), objection.region)
                yield GuardedAssignment(Conjunction((relisted, AnySet([objection]))), sets=[stranded])

    def _emptying(self, group: Stage) -> Iterator[Effect]:
        """Yield what entering a `for_each` does: it empties the per-item slots, and one that is in doubt is lost."""
        (body,), slots = self._flow.branches[group.id], self._flow.slots
        branch, relisted = self._flow.branch_of[group.id], GateFlag(Fact(_Note.RELISTED, group.id))
        for slot in (slot for slot in slots.per_item[body] if slot in self._work_slots):
            regions, lost = self._before(branch, slot), _lost(slot, body)
            deeper = [_lost(slot, inner) for inner in slots.homes[slot].items[len(body.items) :]]
            of_the_slot = (Fact(cause, slot=slot) for cause in (Cause.UNSEEN, Cause.EMPTIED))
            doubts = self._flags([*of_the_slot, *self._rejections(slot), *deeper], regions)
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
            admit([Fact(Cause.EMPTIED, slot=slot)] if slot in self._emptiable else (), branch)
            admit((Fact(_Note.LIFTED, n) for n in self._listers.get(slot, ()) if n in self._contested), branch)
        for stage in checks:
            name, branch = stage.id, flow.branch_of[stage.id]
            admit([Fact(Cause.OBJECTION, name), self._crash_of(stage), *self._rejected_by(name)], branch)
            admit(self._not_given(name), branch)
            admit([Fact(_Note.STRANDED, name)] if self._checks[name].can_be_stranded else (), branch)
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
        if slot in self._flow.slots.homes and slot in self._listers:
            yield Fact(_Note.HOLDS, slot=slot)

    def _wiring_of(self, check: Stage, is_beside_work: bool) -> _Check:
        slots, unproven = self._flow.slots, self._unproven_needs.get(check.id, ())
        listed = (slot for slot in check.listed if slots.kinds.get(slot, "") == self._gate.after)
        work = {
            slot: slot in check.needs and slot not in unproven and not self._is_gathered(check, slot)
            for slot in (() if self._gate.sees_all else listed)
        }
        # A rejection outlasts the objection if a write to another slot lifts that, or if the slot is emptied.
        watched = [slot for slot in work if len(work) > 1 or slot in slots.homes or slot in self._emptiable]
        loops = (body.group for body in self._flow.branch_of[check.id].items)
        return _Check(work, watched, is_beside_work, any(group and self._can_be_relisted(group) for group in loops))

    def _is_gathered(self, check: Stage, slot: str) -> bool:
        home = self._flow.slots.homes.get(slot)
        return home is not None and not self._flow.branch_of[check.id].is_within(home)

    def _outlives_emptying(self, work: Stage) -> bool:
        """Return whether the run can go on after a failure of the work has emptied its slot."""
        is_handled = self._flow.exits[work.id].failure is not None or self._flow.branch_of[work.id].is_caught
        return work.failure_empties_slot and is_handled

    def _can_be_relisted(self, group: Stage) -> bool:
        """Return whether a step can write the list of a `for_each` between two of its visits."""
        flow = self._flow
        writers = (name for name in flow.slots.writers.get(group.required_slots[0], ()) if name in flow.branch_of)
        around = (outer for name in writers if flow.stages[name].is_step for outer in flow.enclosing(name))
        return any(flow.in_same_loop(one, other) for one in around for other in flow.enclosing(group.id))

    def _not_given(self, name: str) -> list[Fact]:
        """Return the check's `NOT_GIVEN` facts, other than those that its wiring settles."""
        work = self._checks[name].work
        slots = [slot for slot, is_sure in work.items() if not is_sure and len(work) > 1]
        unlisted = [""] if work and not any(work.values()) else []
        return [Fact(_Note.NOT_GIVEN, name, slot) for slot in (*unlisted, *slots)]

    def _rejected_by(self, name: str) -> list[Fact]:
        return [Fact(Cause.REJECTED, name, slot) for slot in self._checks[name].watched]

    def _rejections(self, slot: str) -> list[Fact]:
        return [Fact(Cause.REJECTED, name, slot) for name in self._watchers.get(slot, ())]

    def _crash_of(self, check: Stage) -> Fact:
        """Return the fact that a check has failed. Checks that write one slot share it."""
        return Fact(Cause.CRASH, self._flow.slots.writers[check.produces][0])


def _by_slot(slots_of: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, slots in slots_of.items():
        for slot in slots:
            found.setdefault(slot, []).append(name)
    return found


def _none_of(flags: tuple[GateFlag, ...]) -> Formula:
    return Negation(AnySet(flags)) if flags else ALWAYS


def _lost(slot: str, body: Branch) -> Fact:
    return Fact(Cause.LOST, slot=slot, loop=Region(body.start))


def _region(fact: Fact, branch: Branch) -> Region:
    """Return the region in which a stage of the branch raises the fact."""
    if fact.meaning in _UNORDERED:
        return Region(branch.items[-1].start) if branch.items else MAIN
    return Region(branch.start) if branch.group else MAIN


def _own(fact: Fact, branch: Branch) -> GateFlag:
    return GateFlag(fact, _region(fact, branch))

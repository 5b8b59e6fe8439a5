"""The model of a gate with `given`, which holds doubts about each subject. See `docs/gate-rules.md`.

A stage that lists a subject waits for its writer, and a guarded stage beside a check of its subject is a race. Checks
beside each other commute: an objection is never cleared, only a write leaves a subject unseen, and a crash is cleared
only by a check of the same slot, which cannot run in a sibling. So a doubt needs no region for each branch here.

A per-item subject has one region for each `for_each` around it: the innermost is the current item's, and each one
further out gathers the items that have ended.
"""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum, auto
from functools import cache
from typing import Final

from plan_compiler.base.conditions import ALWAYS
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
from plan_compiler.plan.subjects import Subjects
from plan_compiler.registry import Gate, Kind


class _Memo(StrEnum):
    """The meanings of the facts that bar nothing by themselves."""

    #: The subject is filled or, seen from outside its group, some item has filled it.
    PRESENT = auto()
    #: An item of the list has been objected to, or used.
    LIST_OBJECTION = auto()
    LIST_USE = auto()
    #: The `for_each` has been entered in this visit to a parallel group around it.
    ENTERED = auto()
    #: A check has passed the subject together with one of its companions.
    PASSED_WITH = auto()


#: With `items`, these doubts about an item stand against the items of later loops over its list.
_CARRIED: Final = {Cause.OBJECTION: _Memo.LIST_OBJECTION, Cause.USED: _Memo.LIST_USE}
_NO_SUBJECT: Final = GateFlag(Fact(Cause.NO_SUBJECT))


class SubjectGateModel:
    def __init__(self, flow: Flow, gate: Gate, kinds: Mapping[str, Kind]) -> None:
        self._flow, self._gate, self._subjects = flow, gate, Subjects(flow, gate, kinds)
        self._carried = [cause for cause in _CARRIED if cause is not Cause.USED or not gate.repeatable]
        # The facts that can hold of each subject.
        self._facts: dict[str, dict[Fact, None]] = {
            slot: dict.fromkeys(Fact(meaning, slot=slot) for meaning in (_Memo.PRESENT, Cause.UNSEEN, *self._carried))
            for slot in self._subjects.slots
        }
        self._guarded = [stage for name in flow.order if (stage := flow.stages[name]).kind == gate.before]
        for check in (stage for name in flow.order if (stage := flow.stages[name]).kind == gate.kind):
            for slot in self._subjects.listed_by(check):
                loops = [Region(body.start, end) for body in self._own_loops(check, slot) for end in (False, True)]
                self._facts[slot] |= dict.fromkeys(self._crash(check, slot, loop) for loop in (MAIN, *loops))
        for slot, companions in self._subjects.companions.items():
            for other in companions:
                self._facts[slot] |= dict.fromkeys(
                    self._of_pair(m, slot, other) for m in (_Memo.PASSED_WITH, Cause.CHANGED)
                )
        users = () if gate.repeatable else self._guarded
        self.visible_branches = {
            b for stage in users if self._has_rival(stage) for b in flow.branch_of[stage.id].lineage
        }
        self._forks = cache(self._loops_beside)

    def barrier(self, guarded: Stage | None) -> Barrier:
        assert guarded is not None, "a gate with `given` has `before`"
        branch, slots = self._flow.branch_of[guarded.id], self._subjects.listed_by(guarded)
        if set(guarded.needs).isdisjoint(slots):
            return Barrier([_NO_SUBJECT])
        facts = (fact for slot in slots for fact in self._facts[slot] if isinstance(fact.meaning, Cause))
        # A change to a companion bars only the stages that are given it.
        given = {
            self._of_pair(Cause.CHANGED, slot, other) for slot in slots for other in self._companions(guarded, slot)
        }
        facts = (fact for fact in facts if fact.meaning is not Cause.CHANGED or fact in given)
        return Barrier([*(self._flag(fact, branch) for fact in facts), *self._used_beside(guarded)])

    def effects(self, transition: Transition) -> Iterator[Effect]:
        flow, stage = self._flow, transition.stage
        match transition.occasion:
            case Occasion.RUN_STARTS:
                yield GuardedAssignment(sets=[_NO_SUBJECT])
                for entry in flow.plan.inputs:
                    yield from self._write(entry.name, flow.main, fills=True, is_input=True)
            case Occasion.STAGE if transition.is_step:
                has_succeeded = transition.outcome == "succeeded"
                for slot in self._subjects.listed_by(stage):
                    if stage.kind == self._gate.kind:
                        yield from self._answer(stage, slot) if has_succeeded else self._fail(stage, slot)
                    elif stage.kind == self._gate.before and has_succeeded and not self._gate.repeatable:
                        yield from self._raise(Cause.USED, stage, slot, ALWAYS)
                if has_succeeded or stage.failure_empties_slot:
                    yield from self._write(stage.produces, flow.branch_of[stage.id], has_succeeded)
                    yield from self._change(stage.produces, flow.branch_of[stage.id])
            case Occasion.GROUP_STARTS | Occasion.LIST_REFUSED:
                yield from self._enter_list(stage) if stage.for_each else self._enter_parallel(stage)
            case Occasion.ITEM_STARTS:
                yield from self._start_item(stage)
            case Occasion.ITEM_ENDS:
                yield from self._end_item(flow.branches[stage.id][0])
            case Occasion.GROUP_ENDS if stage.for_each:
                (body,) = flow.branches[stage.id]
                yield from self._move_crashes(body, has_ended=True)

    def _write(self, slot: str, branch: Branch, fills: bool, is_input: bool = False) -> Iterator[Effect]:
        """Yield what a write does: all that stood about the old value goes, and a new one has not been checked."""
        if slot in self._subjects.loops_over:
            yield GuardedAssignment(clears=(GateFlag(Fact(meaning, slot=slot)) for meaning in _CARRIED.values()))
        if slot in self._facts:
            present, unseen = (self._flag(Fact(m, slot=slot), branch) for m in (_Memo.PRESENT, Cause.UNSEEN))
            yield GuardedAssignment(clears=(self._flag(fact, branch) for fact in self._facts[slot]))
            if fills:
                exemption = self._subjects.exemption(slot) if is_input else self._subjects.exemption_once_written(slot)
                yield GuardedAssignment(sets=[present])
                yield GuardedAssignment(Negation(exemption) if exemption else ALWAYS, sets=[unseen])

    def _change(self, companion: str, branch: Branch) -> Iterator[Effect]:
        """Yield how a write takes back the passes that rested on the old value, also in the items that have ended."""
        for slot in self._subjects.accompanied.get(companion, ()):
            depth = len({*self._loops_of(companion)} & {*self._loops_of(slot)})
            regions = [MAIN, *(Region(body.start) for body in self._loops_of(slot) if branch.is_within(body))]
            for region in regions[depth:]:
                passed, changed = (
                    GateFlag(self._of_pair(m, slot, companion), region) for m in (_Memo.PASSED_WITH, Cause.CHANGED)
                )
                yield GuardedAssignment(AnySet([passed]), sets=[changed])

    def _answer(self, check: Stage, slot: str) -> Iterator[Effect]:
        branch, passes = self._flow.branch_of[check.id], self._gate.test(check.produces)
        loops = MAIN, *(Region(body.start) for body in self._own_loops(check, slot))
        yield GuardedAssignment(clears=(self._flag(self._crash(check, slot, loop), branch) for loop in loops))
        if slot in self._subjects.passed_by(check):
            companions = self._companions(check, slot)
            seen = Fact(Cause.UNSEEN, slot=slot), *(self._of_pair(Cause.CHANGED, slot, other) for other in companions)
            yield GuardedAssignment(passes, clears=(self._flag(fact, branch) for fact in seen))
            if pairs := [self._flag(self._of_pair(_Memo.PASSED_WITH, slot, other), branch) for other in companions]:
                yield GuardedAssignment(Conjunction((passes, self._is_present(slot, branch))), sets=pairs)
        yield from self._raise(Cause.OBJECTION, check, slot, Negation(passes))

    def _fail(self, check: Stage, slot: str) -> Iterator[Effect]:
        branch, loops = self._flow.branch_of[check.id], self._own_loops(check, slot)
        crash = self._crash(check, slot, Region(loops[-1].start) if loops else MAIN)
        yield GuardedAssignment(self._is_present(slot, branch), sets=[self._flag(crash, branch)])

    def _raise(self, cause: Cause, stage: Stage, slot: str, when: Formula) -> Iterator[Effect]:
        """Yield an objection to a subject or a use of it, and what that does to the other loops over its list."""
        branch = self._flow.branch_of[stage.id]
        when = Conjunction((when, self._is_present(slot, branch)))
        yield GuardedAssignment(when, sets=[self._flag(Fact(cause, slot=slot), branch)])
        if (items := self._subjects.list_of(slot)) is None:
            return
        yield GuardedAssignment(when, sets=[GateFlag(Fact(_CARRIED[cause], slot=items))])
        # A loop beside this stage may be entered after it, though the program has been through that loop already.
        for loop, group in self._forks(stage.id, items):
            other = loop.written_slot
            was_entered = AnySet([GateFlag(Fact(_Memo.ENTERED, group.id, other))])
            is_later = Conjunction((when, was_entered, self._is_present(other, branch)))
            yield GuardedAssignment(is_later, sets=[self._flag(Fact(cause, slot=other), branch)])
        if cause is Cause.USED:
            yield GuardedAssignment(when, sets=self._rivals_of(stage, slot))

    def _enter_list(self, group: Stage) -> Iterator[Effect]:
        """Yield what entering a `for_each` does: it empties its per-item slots, and reads what its list has on it."""
        branch, (body,), slot = self._flow.branch_of[group.id], self._flow.branches[group.id], group.written_slot
        for emptied in filter(self._facts.__contains__, self._flow.slots.per_item[body]):
            yield GuardedAssignment(clears=(self._flag(fact, branch) for fact in self._facts[emptied]))
        if items := self._subjects.list_of(slot):
            around = (outer.group for outer in branch.lineage if outer.group and outer.group.parallel)
            yield GuardedAssignment(sets=(GateFlag(Fact(_Memo.ENTERED, outer.id, slot)) for outer in around))
            for cause in self._carried:
                copy = GateFlag(Fact(_CARRIED[cause], group.id, items))
                yield GuardedAssignment(clears=[copy])
                yield GuardedAssignment(AnySet([GateFlag(Fact(_CARRIED[cause], slot=items))]), sets=[copy])

    def _enter_parallel(self, group: Stage) -> Iterator[Effect]:
        inside = self._flow.held(group.id) if self._gate.items else []
        entered = (GateFlag(Fact(_Memo.ENTERED, group.id, stage.written_slot)) for stage in inside if stage.for_each)
        used = (flag for stage in inside if stage.kind == self._gate.before for flag in self._used_beside(stage, group))
        yield GuardedAssignment(clears=(*entered, *used))

    def _start_item(self, group: Stage) -> Iterator[Effect]:
        (body,), slot = self._flow.branches[group.id], group.written_slot
        yield from self._write(slot, body, fills=True)
        for own in self._flow.slots.per_item[body]:
            yield from self._change(own, body)
        if items := self._subjects.list_of(slot):
            for cause in self._carried:
                copy = GateFlag(Fact(_CARRIED[cause], group.id, items))
                yield GuardedAssignment(AnySet([copy]), sets=[self._flag(Fact(cause, slot=slot), body)])

    def _end_item(self, body: Branch) -> Iterator[Effect]:
        assert body.parent is not None
        for slot in filter(self._facts.__contains__, self._flow.slots.per_item[body]):
            for fact in self._facts[slot]:
                yield _moving(self._flag(fact, body), self._flag(fact, body.parent))
        yield from self._move_crashes(body, has_ended=False)

    def _move_crashes(self, body: Branch, has_ended: bool) -> Iterator[Effect]:
        """Yield how a crash in an item is put out of the next items' reach, or handed outward when they have ended.

        This is for a check that has a slot of its own in each item, and lists a subject from outside. If each country's
        lawyer is asked about one contract, the second one's answer must not make up for the first one's failure.
        """
        for check in (stage for stage in self._flow.within[body] if stage.kind == self._gate.kind):
            for slot in self._subjects.listed_by(check):
                if body in (loops := self._own_loops(check, slot)):
                    outward = Region(loops[place - 1].start) if (place := loops.index(body)) else MAIN
                    ends = Region(body.start, has_ended), outward if has_ended else Region(body.start, True)
                    yield _moving(*(self._flag(self._crash(check, slot, loop), body) for loop in ends))

    def _loops_beside(self, name: str, items: str) -> list[tuple[Stage, Stage]]:
        """Return each loop over the list that can run beside the stage, with the parallel group in which they part."""
        forks = ((loop, self._flow.forks(name, loop.id)) for loop in self._subjects.loops_over[items])
        return [(loop, b.group) for loop, branches in forks for b in branches if b.group and not b.is_item]

    def _rivals_of(self, user: Stage, slot: str) -> Iterator[GateFlag]:
        """Yield the `_used_beside` flags that a use of this subject sets, which are those of its rivals."""
        items = self._subjects.list_of(slot)
        for rival in self._guarded:
            for loop, group in self._forks(rival.id, items):
                is_beside = any(branch.group is group for branch in self._flow.forks(rival.id, user.id))
                if loop.written_slot == slot and is_beside:
                    yield from (
                        f for f in self._used_beside(rival, group) if self._subjects.list_of(f.fact.slot) == items
                    )

    def _used_beside(self, guarded: Stage, group: Stage | None = None) -> Iterator[GateFlag]:
        """Yield the flags that bar the stage because a loop beside it has used an item of the same list.

        Say that one branch pays all the invoices of an earlier loop, and its sibling goes through the list again and
        pays each. If the first is quicker, its use bars the second. The program may have taken the second first,
        though, and nothing stands against an earlier loop's items. So the second's use bars the first in its place.
        """
        for slot in self._subjects.listed_by(guarded):
            if (items := self._subjects.list_of(slot)) and not self._gate.repeatable:
                for fork in dict.fromkeys(fork for _, fork in self._forks(guarded.id, items) if group in (None, fork)):
                    yield GateFlag(Fact(Cause.USED, guarded.id, slot, Region(fork.id)))

    def _has_rival(self, user: Stage) -> bool:
        """Return whether a guarded stage can use one of the stage's subjects, or an item of its list, beside it."""
        return any(self._subjects.beside(user, self._gate.before))

    def _own_loops(self, check: Stage, slot: str) -> list[Branch]:
        """Return the loops in which each item has its own slot for the check, but not its own subject."""
        return [body for body in self._loops_of(check.produces) if body not in self._loops_of(slot)]

    def _loops_of(self, slot: str) -> Iterable[Branch]:
        return home.items if (home := self._flow.slots.homes.get(slot)) else ()

    def _crash(self, check: Stage, slot: str, loop: Region) -> Fact:
        return Fact(Cause.CRASH, self._flow.slots.writers[check.produces][0], slot, loop)

    def _companions(self, stage: Stage, slot: str) -> list[str]:
        return [other for other in self._subjects.companions.get(slot, ()) if other in stage.listed]

    def _of_pair(self, meaning: StrEnum, slot: str, companion: str) -> Fact:
        return Fact(meaning, self._flow.slots.writers[companion][0], slot)

    def _is_present(self, slot: str, branch: Branch) -> Formula:
        return AnySet([self._flag(Fact(_Memo.PRESENT, slot=slot), branch)])

    def _flag(self, fact: Fact, branch: Branch) -> GateFlag:
        """Return the flag of a fact about a subject, as a stage of that branch sees the subject."""
        around = [body for body in self._loops_of(fact.slot) if branch.is_within(body)]
        return GateFlag(fact, Region(around[-1].start) if around else MAIN)


def _moving(source: GateFlag, target: GateFlag) -> GuardedAssignment:
    return GuardedAssignment(AnySet([source]), [source], [target])

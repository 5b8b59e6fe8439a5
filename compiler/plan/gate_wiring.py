"""The rules of gates that rest on the wiring alone. The names phase reports a breach, and the monitor refuses it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto

from attrs import frozen

from plan_compiler.base.words import quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.plan.parameters import list_depth
from plan_compiler.plan.subjects import Subjects
from plan_compiler.registry import Gate, Kind


class Breach(Enum):
    #: A guarded stage lists a slot that is neither a subject nor a check's.
    UNCLEARED = auto()
    SECOND_SUBJECT = auto()
    #: A guarded stage lists a per-item subject from outside its group.
    ALL_ITEMS = auto()
    #: A guarded stage and a check of its subject fill one parameter from different slots.
    OTHER_SLOT = auto()
    #: Work in a `for_each` overwrites a slot from outside, and does not list it.
    BLIND_OVERWRITE = auto()


@frozen
class Miswiring:
    breach: Breach
    gate: Gate
    stage: Stage
    slot: str
    message: str
    #: For `OTHER_SLOT`, these are the slots that the check has in its place.
    checked: tuple[str, ...] = ()
    #: For `UNCLEARED`, a check of the stage's subject, if it has one.
    check: Stage | None = None


def miswirings(flow: Flow, kinds: Mapping[str, Kind], gates: Sequence[Gate]) -> Iterator[Miswiring]:
    guards: dict[str | None, list[Subjects]] = {}
    for gate in (gate for gate in gates if gate.given):
        guards.setdefault(gate.before, []).append(Subjects(flow, gate, kinds))
    followed = {gate.after: gate for gate in gates if gate.after and not gate.sees_all and not gate.never}
    for stage in map(flow.stages.__getitem__, flow.order if guards or followed else ()):
        if stage.kind in guards and kinds[stage.kind].takes is None:
            checks = {gate.kind for gate in gates if gate.before == stage.kind and gate.kind}
            yield from _beyond_the_subjects(flow, stage, guards[stage.kind], checks)
        elif stage.kind in guards:
            yield from _one_for_each_slot(
                found for one in guards[stage.kind] for found in _unlike_the_checks(one, stage)
            )
        if stage.kind in followed and _overwrites_blindly(flow, stage):
            message = (
                f"stage {quote(stage.id)} overwrites {quote(stage.produces)} for each item without being given it, "
                "so the work of each item but the last is gone before a check sees it"
            )
            yield Miswiring(Breach.BLIND_OVERWRITE, followed[stage.kind], stage, stage.produces, message)


def _beyond_the_subjects(flow: Flow, stage: Stage, guards: list[Subjects], checks: set[str]) -> Iterator[Miswiring]:
    """Yield what a guarded stage of a kind without `takes` may not list. With no subject, it bypasses the gate."""
    listed, who, found = {one.gate: one.listed_by(stage) for one in guards}, f"guarded stage {quote(stage.id)}", []
    for gate, subjects in listed.items():
        for slot in subjects[1:]:
            message = (
                f"{who} lists both {quote(subjects[0])} and {quote(slot)}, so the gate cannot tell which it acts on"
            )
            found.append(Miswiring(Breach.SECOND_SUBJECT, gate, stage, slot, message))
        for slot in (slot for slot in subjects if list_depth(flow, stage, slot)):
            message = f"{who} lists {quote(slot)} from outside its group, so it would act on all the items at once"
            found.append(Miswiring(Breach.ALL_ITEMS, gate, stage, slot, message))
    cleared = {slot: one for one in guards for slot in listed[one.gate]}
    for slot in stage.listed if cleared else ():
        if slot not in cleared and flow.slots.kinds.get(slot) not in checks:
            subject, guard = next(iter(cleared.items()))
            message = (
                f"{who} lists {quote(slot)}, but its gate clears only {quote(subject)}, "
                "so it could act on what no check saw"
            )
            check = next(iter(guard.checks_of(subject)), None)
            found.append(Miswiring(Breach.UNCLEARED, guard.gate, stage, slot, message, check=check))
    return _one_for_each_slot(found)


def _unlike_the_checks(subjects: Subjects, stage: Stage) -> Iterator[Miswiring]:
    for subject in subjects.listed_by(stage):
        for check, name, given, checked in subjects.common_parameters(stage, subject):
            for slot in (slot for slot in given if slot not in checked):
                message = (
                    f"guarded stage {quote(stage.id)} takes its {quote(name)} from {quote(slot)}, but "
                    f"{quote(check.id)} checks {quote(subject)} with {quote(checked[0])}, so it would act on what that "
                    "check never saw"
                )
                yield Miswiring(Breach.OTHER_SLOT, subjects.gate, stage, slot, message, checked)


def _one_for_each_slot(found: Iterable[Miswiring]) -> Iterator[Miswiring]:
    firsts: dict[str, Miswiring] = {}
    return (one for one in found if firsts.setdefault(one.slot, one) is one)


def _overwrites_blindly(flow: Flow, stage: Stage) -> bool:
    loops, home = flow.branch_of[stage.id].items, flow.slots.homes.get(stage.produces)
    is_from_outside = bool(loops) and not (home and home.is_within(loops[-1]))
    return stage.overwrites and is_from_outside and stage.produces not in stage.listed

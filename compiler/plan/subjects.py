"""The subjects of a gate with `given` are the slots that its checks judge and its guarded stages act on."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from plan_compiler.base.conditions import FieldTest
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Input, Stage
from plan_compiler.plan.parameters import bind, list_depth
from plan_compiler.plan.trust import has_a_trusted_key, trusted_slots
from plan_compiler.registry import Gate, Kind


class Subjects:
    """What the wiring of a plan alone says about one gate's subjects."""

    def __init__(self, flow: Flow, gate: Gate, kinds: Mapping[str, Kind]) -> None:
        self._flow, self.gate, self._kinds = flow, gate, kinds
        self._bindings: dict[str, Mapping[str, tuple[str, ...]]] = {}
        self._of_given_kind = dict.fromkeys(slot for slot, kind in flow.slots.kinds.items() if kind == gate.given)
        #: With `items`, these reachable groups go through the list of each slot of the given kind.
        self.loops_over: dict[str, list[Stage]] = {}
        self._lists: dict[str, str] = {}
        for group in flow.plan.stages:
            if (each := group.for_each) and each.artifact in self._of_given_kind and each.field == gate.items:
                self._lists[each.as_] = each.artifact
                self.loops_over.setdefault(each.artifact, []).extend([group] if group.id in flow.branches else [])
        self.slots = dict.fromkeys(self._lists) if gate.items else self._of_given_kind

    def listed_by(self, stage: Stage) -> list[str]:
        return [slot for slot in stage.listed if slot in self.slots]

    def list_of(self, subject: str) -> str | None:
        """Return the slot whose list the subject is an item of, or None if the gate has no `items`."""
        return self._lists.get(subject)

    def passed_by(self, check: Stage) -> list[str]:
        """Return the subjects that a pass of the check is about: its only one, or those that it takes with `many`."""
        listed = self.listed_by(check)
        if len(listed) == 1 and not list_depth(self._flow, check, listed[0]):
            return listed
        many = {slot for name, slots in self._binding(check).items() if self._is_many(check, name) for slot in slots}
        return [slot for slot in listed if slot in many]

    def checks_of(self, subject: str) -> list[Stage]:
        return self._listing(self.gate.kind, subject)

    def exemption(self, subject: str) -> FieldTest | None:
        """Return the test by which the subject needs no check, if `unless` can ever spare it."""
        is_input = subject in self.slots and isinstance(self._flow.slots.declarers.get(subject), Input)
        return self.gate.exemption(subject) if is_input else self.exemption_once_written(subject)

    def exemption_once_written(self, subject: str) -> FieldTest | None:
        """Return that test for a value that a stage or a `for_each` has put in the slot."""
        return self.gate.exemption(subject) if self.gate.unless and subject in self._spared else None

    def common_parameters(
        self, guarded: Stage, subject: str
    ) -> Iterator[tuple[Stage, str, tuple[str, ...], tuple[str, ...]]]:
        """Yield each check of the subject with each parameter that both fill, the stage's slots and the check's.

        The subjects in a `many` are left out, since each is cleared by itself.
        """
        for name, slots in self._binding(guarded).items():
            for check in self.checks_of(subject):
                if checked := self._binding(check).get(name):
                    is_many = self._is_many(guarded, name) or self._is_many(check, name)
                    yield check, name, tuple(s for s in slots if not (is_many and s in self.slots)), checked

    @cached_property
    def companions(self) -> dict[str, dict[str, None]]:
        """Map each subject to the other slots that both a check of it and a guarded stage take, under one name.

        A pass is about those too. The answers of checks are left out. So is a list of per-item values that all go with
        one subject, since no one pass comes after all of them in every order.
        """
        slots, found = self._flow.slots, dict[str, dict[str, None]]()
        for subject in self.slots:
            for guarded in self._listing(self.gate.before, subject):
                common = (
                    s for _, _, own, checked in self.common_parameters(guarded, subject) for s in own if s in checked
                )
                for slot in (s for s in common if s not in self.slots and slots.kinds.get(s) != self.gate.kind):
                    home, inner = slots.homes.get(slot), slots.homes.get(subject)
                    is_one_value = not list_depth(self._flow, guarded, slot) or (
                        home and inner and inner.is_within(home)
                    )
                    if slot in slots.writers and is_one_value:
                        found.setdefault(subject, {})[slot] = None
        return found

    def beside(self, stage: Stage, kind: str | None) -> Iterator[tuple[Stage, Branch]]:
        """Yield each stage of that kind that can be at work on one of the stage's subjects while it is.

        With it comes the stage's branch at which the two part. With `items`, any item of the same list in another loop
        counts.
        """
        flow = self._flow
        for subject in self.listed_by(stage):
            shared = self.list_of(subject) or subject
            for other, other_subject in self._listers.get((kind, shared), ()):
                for branch in flow.forks(stage.id, other.id):
                    is_one_visit = other_subject == subject and flow.slots.homes.get(subject) is branch
                    if not (branch.is_item and (is_one_visit or shared in flow.slots.per_item[branch])):
                        yield other, branch

    @cached_property
    def _listers(self) -> dict[tuple[str | None, str], list[tuple[Stage, str]]]:
        """Map a kind and a subject, or its list, to the stages that list it."""
        found: dict[tuple[str | None, str], list[tuple[Stage, str]]] = {}
        for stage in map(self._flow.stages.__getitem__, self._flow.order):
            for subject in self.listed_by(stage):
                found.setdefault((stage.kind, self.list_of(subject) or subject), []).append((stage, subject))
        return found

    @cached_property
    def accompanied(self) -> dict[str, list[str]]:
        """Map each companion to its subjects."""
        found: dict[str, list[str]] = {}
        for subject, companions in self.companions.items():
            for slot in companions:
                found.setdefault(slot, []).append(subject)
        return found

    @cached_property
    def _spared(self) -> set[str]:
        trusted = trusted_slots(self._flow, self._kinds)
        is_keyed = has_a_trusted_key(self._flow, self._kinds, self.gate.before or "", trusted)
        return set(self.slots) if is_keyed else trusted.intersection(self.slots)

    def _listing(self, kind: str | None, subject: str) -> list[Stage]:
        listers = self._listers.get((kind, self.list_of(subject) or subject), ())
        return [stage for stage, listed in listers if listed == subject]

    def _binding(self, stage: Stage) -> Mapping[str, tuple[str, ...]]:
        if stage.id not in self._bindings:
            takes = self._kinds[stage.kind].takes
            self._bindings[stage.id] = bind(self._flow, stage, takes).slots if takes else {}
        return self._bindings[stage.id]

    def _is_many(self, stage: Stage, parameter: str) -> bool:
        return (self._kinds[stage.kind].takes or {})[parameter].many

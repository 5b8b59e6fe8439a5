"""The subjects of a gate with `given` are the slots that its checks judge and its guarded stages act on."""

from collections.abc import Iterator
from functools import cached_property

import networkx as nx

from plan_compiler.base.conditions import FieldTest
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Stage
from plan_compiler.registry import Gate


class Subjects:
    """This says what the wiring of a plan alone says about one gate's subjects."""

    def __init__(self, flow: Flow, gate: Gate) -> None:
        self._flow, self._gate = flow, gate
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

    def is_restated(self, subject: str) -> bool:
        """Return whether some stage writes the subject, or its list, from a slot of the given kind, by any chain."""
        return (self.list_of(subject) or subject) in self._derived

    def exemption(self, subject: str) -> FieldTest | None:
        """Return the test by which the subject needs no check. A restatement has none: a model could shrink it."""
        return None if self._gate.unless is None or self.is_restated(subject) else self._gate.exemption(subject)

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
        """This maps a kind and a subject, or its list, to the stages that list it."""
        found: dict[tuple[str | None, str], list[tuple[Stage, str]]] = {}
        for stage in map(self._flow.stages.__getitem__, self._flow.order):
            for subject in self.listed_by(stage):
                found.setdefault((stage.kind, self.list_of(subject) or subject), []).append((stage, subject))
        return found

    @cached_property
    def _derived(self) -> set[str]:
        stages = self._flow.plan.stages
        feeds: nx.DiGraph[str] = nx.DiGraph()
        feeds.add_edges_from((slot, s.written_slot) for s in stages for slot in (*s.required_slots, *s.optional_needs))
        first = {written for slot in self._of_given_kind if slot in feeds for written in feeds[slot]}
        return {slot for layer in nx.bfs_layers(feeds, list(first)) for slot in layer}

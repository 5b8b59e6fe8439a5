"""Build a plan one stage at a time, adding whatever a stage's parameters and gates call for before it."""

import re
from collections.abc import Iterator
from itertools import count
from typing import Final, NamedTuple

from attrs import asdict

from plan_compiler.base.conditions import FieldEquals, FieldTest
from plan_compiler.base.json_values import Json
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.registry import Gate, Parameter, Registry

_MOST_STAGES: Final = 14
_GOOD_NEWS: Final = ("true", "pass", "approve", "accept", "ok", "yes", "succe", "good")


class Unbuildable(Exception):
    """The registry allows no short plan of this shape."""


class Style(NamedTuple):
    #: A router leads a subject that meets `unless` past its check.
    spares: bool
    #: One item that fails does not stop the others.
    goes_on: bool
    most_items: int


class PlanBuilder:
    """A plan that goes straight on, perhaps into one `for_each`. It may be unsound, so judge it before use.

    Each stage is named and prompted after its kind, since only the config knows what a kind is for.
    """

    def __init__(self, registry: Registry, style: Style) -> None:
        self._registry, self._style = registry, style
        self._stages: list[Json] = []
        self._edges: list[Json] = []
        #: The edges that still lack their target, which is the next stage.
        self._open: list[Json] = []
        #: The kind of each slot and, for an item, its list field.
        self._types: dict[str, tuple[str, str | None]] = {}
        self._group: Json = None
        self._asked = 0

    def step(self, kind: str, *reads: str, slot: str = "", otherwise: str = FAILED) -> str:
        """Add a stage that reads those slots if its kind takes them, and return its slot."""
        stage = self._work(kind, reads, slot)
        self._add(stage)
        self._branch(stage["id"], passing_tests(self._registry, kind), otherwise)
        return str(stage["produces"])

    def item(self, kind: str, field: str, slot: str = "item") -> str:
        """Go into a `for_each` over that list, and return the slot of its item."""
        if self._group:
            raise Unbuildable
        each: Json = {"artifact": self._filled(Parameter((kind,))), "field": field, "as": (slot := self._fresh(slot))}
        each |= {"start": None, "max_items": self._style.most_items, "in_order": True}
        self._add(group := {"id": self._fresh("each"), "for_each": each})
        self._group, self._open, self._types[slot] = group, [], (kind, field)
        return slot

    def checked_and_revised(self, kind: str, check: str) -> None:
        """Add work and its check, and a stage that mends the work for as long as the check objects."""
        work = self.step(kind)
        writer, first = self._stages[-1], len(self._stages)
        self.step(check, work, otherwise="revise")
        self._meet_gates(None, otherwise="revise")
        reports = [stage["produces"] for stage in self._stages[first:] if "produces" in stage]
        needs = [*writer.get("needs", ()), *self._taken(kind, [work, *reports[:1]])]
        revise = writer | {"id": "revise", "needs": list(dict.fromkeys(needs)), "overwrites": True, "max_visits": 3}
        revise |= {"optional_needs": later} if (later := self._taken(kind, reports[1:])) else {}
        revise |= {"prompt": f"Rewrite `{work}`, and mend what the check found."} if "prompt" in writer else {}
        self._stages.append(revise)
        self._edges.append({"from": "revise", "to": self._stages[first]["id"]})

    def side_by_side(self, checks: list[str], work: str) -> None:
        """Add a group of checks of one slot, and go on only if all of them pass."""
        group: Json = {"id": self._fresh("checks"), "parallel": []}
        self._add(group)
        tests: list[FieldTest] = []
        for kind in checks:
            self._stages.append(stage := self._work(kind, (work,)))
            group["parallel"].append(stage["id"])
            tests += passing_tests(self._registry, kind, stage["produces"])
        self._branch(group["id"], tests, FAILED)

    def finish(self, goal: str) -> Json:
        if self._group:
            self._lead_to(DONE)
            self._group |= {"at_least": 1} if self._style.goes_on else {}
            self._branch(self._group["id"], [], FAILED)
        self._meet_gates(None)
        self._lead_to(DONE)
        return {"goal": goal, "stages": self._stages, "edges": self._edges}

    def _work(self, name: str, reads: tuple[str, ...], slot: str = "") -> Json:
        self._asked += 1
        if name not in self._registry.stage_kinds or self._asked > _MOST_STAGES:
            raise Unbuildable
        kind, gates = self._registry.kinds[name], self._registry.gates
        needs = self._taken(name, list(reads))
        required = [(key, parameter) for key, parameter in (kind.takes or {}).items() if not parameter.optional]
        required += (("item" if g.items else "", _subject(g)) for g in gates if g.given and g.before == name)
        # Items come first, so that what is made for each of them is made inside the loop.
        for key, parameter in sorted(required, key=lambda entry: entry[1].items is None):
            if not any(self._fits(need, parameter) for need in needs):
                needs.append(self._filled(parameter, key))
        self._meet_gates(name)

        is_check = bool(passing_tests(self._registry, name))
        verb = "check" if is_check else "write" if kind.llm_emitted else "run"
        stage = {"id": self._fresh(f"{verb}_{name}")}
        if kind.instructions is None:
            given = " and ".join(f"`{need}`" for need in needs)
            task = f"Write the {name}" if kind.llm_emitted else f"Carry out the {name} step"
            with_inputs = f"Check {given}" if is_check else f"{task} for {given}"
            stage["prompt"] = f"{with_inputs if given else task}."
        stage["produces"] = slot = self._fresh(slot or f"the_{name}")
        self._types[slot] = name, None
        extras = {key: self._registry.stage_fields[key].shape.example for key in self._registry.required_stage_fields}
        return stage | {"kind": name} | ({"needs": needs} if needs else {}) | extras

    def _filled(self, parameter: Parameter, name: str = "") -> str:
        """Return the latest slot that fits the parameter, after adding what fills one if there is none."""
        if fitting := [slot for slot in self._types if self._fits(slot, parameter)]:
            return fitting[-1]
        kinds = self._registry.kinds
        kind = min(parameter.kinds, key=lambda kind: sum(not p.optional for p in (kinds[kind].takes or {}).values()))
        return self.item(kind, parameter.items, name) if parameter.items else self.step(kind, slot=name)

    def _fits(self, slot: str, parameter: Parameter) -> bool:
        kind, field = self._types[slot]
        return kind in parameter.kinds and field == parameter.items

    def _taken(self, kind: str, slots: list[str]) -> list[str]:
        takes = self._registry.kinds[kind].takes
        return [slot for slot in slots if takes is None or any(self._fits(slot, p) for p in takes.values())]

    def _meet_gates(self, guarded: str | None, otherwise: str = FAILED) -> None:
        for gate in self._registry.gates:
            if gate.before != guarded or gate.kind is None:
                continue
            if gate.given:
                subject, skips = self._filled(_subject(gate)), []
                if self._style.spares and (exemption := gate.exemption(subject)):
                    self._add({"id": (router := self._fresh("sort")), "router": True})
                    self._branch(router, [exemption], None)
                    skips, self._open = self._open[:1], self._open[1:]
                self.step(gate.kind, subject)
                self._open += skips
                continue
            kinds = (stage.get("kind") for stage in reversed(self._stages))
            if next((kind for kind in kinds if kind and kind in (gate.kind, gate.after)), None) == gate.after:
                work = [slot for slot, held in self._types.items() if held == (gate.after, None)]
                self.step(gate.kind, *work or [*self._types][-1:], otherwise=otherwise)

    def _add(self, stage: Json) -> None:
        if self._group and self._group["for_each"]["start"] is None:
            self._group["for_each"]["start"] = stage["id"]
        self._lead_to(stage["id"])
        self._stages.append(stage)

    def _branch(self, source: str, tests: list[FieldTest], otherwise: str | None) -> None:
        edges: list[Json] = [{"from": source, "to": None}]
        if tests:
            edges = [edges[0] | {"condition": _all_of(tests)}, {"from": source, "to": otherwise}]
        self._edges += edges
        self._open = [edge for edge in edges if edge["to"] is None]

    def _lead_to(self, target: str) -> None:
        for edge in self._open:
            edge["to"] = target
        self._open = []

    def _fresh(self, wanted: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]", "_", wanted)[:60]
        taken = {*self._types, *(stage["id"] for stage in self._stages)}
        return next(found for found in _numbered(name) if found not in taken)


def passing_tests(registry: Registry, name: str, slot: str = "") -> list[FieldTest]:
    """Return the tests of a good answer, if a gate or `decides` makes the kind a check."""
    kind = registry.kinds[name]
    if tests := list(dict.fromkeys(gate.test(slot) for gate in registry.gates if gate.kind == name)):
        return tests
    values = [v for v in kind.listed_values(kind.decides) if isinstance(v, str | int | float)] if kind.decides else []
    if kind.decides is None or not values:
        return []
    return [FieldEquals(slot, kind.decides, min(values, key=lambda v: not str(v).lower().startswith(_GOOD_NEWS)))]


def _subject(gate: Gate) -> Parameter:
    return Parameter((gate.given or "",), gate.items)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{number}" for number in count(2))


def _all_of(tests: list[FieldTest]) -> Json:
    """Write tests as one condition. A test with no slot is of its own stage's."""
    parts = [{"type": t.type, **asdict(t, filter=lambda key, v: key.name != "artifact" or bool(v))} for t in tests]
    return {"type": "all_of", "conditions": parts} if len(parts) > 1 else parts[0]

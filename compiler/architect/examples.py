"""This module builds the prompt's example plans from a registry's own kinds. Each is judged before it is shown."""

from collections.abc import Iterator
from functools import partial
from typing import Final

from attrs import asdict

from plan_compiler.base.conditions import FieldCompare, FieldEquals, FieldTest
from plan_compiler.base.json_values import Json
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.registry import Gate, Registry

_MOST_KINDS_TRIED: Final = 6
_MOST_CHECKS: Final = 12
_GOOD_NEWS: Final = ("true", "pass", "approve", "accept", "ok", "yes", "succe", "good")


def example_plans(registry: Registry) -> list[Json]:
    """Return a straight plan, a loop, groups and plans that meet gates on values, as far as the registry allows."""
    gated = {kind for gate in registry.gates for kind in (gate.kind, gate.before, gate.never and gate.after)}
    kinds = registry.stage_kinds
    ranked = sorted(
        kinds, key=lambda name: (name in gated or bool(kinds[name].decides), kinds[name].schema.describes_plans)
    )
    plain = [name for name in ranked if name not in gated and not kinds[name].decides][:2] or ranked[:1]
    workers = [plain[-1], *ranked[:_MOST_KINDS_TRIED]]
    judges = sorted((name for name in kinds if _decision(registry, name)), key=lambda name: not kinds[name].decides)
    straight = (_plan(registry, pair, None) for pair in [[plain[0], plain[-1]], *([name] for name in workers)])
    looping = (_plan(registry, [name], check) for check in judges[:_MOST_KINDS_TRIED] for name in workers)
    grouped = _grouped_plans(registry, ranked[:_MOST_KINDS_TRIED], list(dict.fromkeys(workers))[:2], judges)
    of_slots = (_guarded(registry, gate, 0) for gate in registry.gates if gate.given and not gate.items)
    of_items = (_guarded(registry, gate, most) for gate in registry.gates if gate.items for most in (10, 2))
    criteria = Criteria(registry, strict=True)
    sound = (
        next((plan for plan in plans if judge(Document(plan), criteria).ok), None)
        for plans in (straight, looping, grouped, of_slots, of_items)
    )
    return [plan for plan in sound if plan]


def _grouped_plans(registry: Registry, listers: list[str], workers: list[str], judges: list[str]) -> Iterator[Json]:
    """Yield candidates for the example with groups.

    The richest comes first: a list whose items are each checked by two stages at once.
    """
    shapes = {name: registry.kinds[name].schema.shape for name in listers if not registry.kinds[name].decides}
    lists = [
        (name, field)
        for name, shape in shapes.items()
        for field in shape.fields()
        if shape.items_of(field) and not registry.kinds[name].schema.describes_plans
    ]
    demanded = [gate.kind for gate in registry.gates if gate.kind and not gate.before]
    together = [name for name in judges if registry.kinds[name].concurrent and name not in demanded]
    panels = [[*dict.fromkeys(demanded), *together][:size] for size in (max(2, len(demanded)), 1, 0)]
    for source, most_items in [*((entry, most) for entry in lists[:2] for most in (10, 2)), (None, 0)]:
        for panel in panels:
            if source or len(panel) > 1:
                yield from (_grouped(registry, source, most_items, worker, panel) for worker in workers)


def _grouped(
    registry: Registry, source: tuple[str, str] | None, most_items: int, worker: str, panel: list[str]
) -> Json:
    stage = partial(_stage, registry)
    checks, reports = ([f"{word}{number + 1}" for number in range(len(panel))] for word in ("check", "report"))
    stages: list[Json] = []
    edges: list[Json] = []
    if source:
        kind, field = source
        each = {"artifact": "todo", "field": field, "as": "part", "start": "work", "max_items": most_items}
        stages += [stage("split", "List the parts of the task.", "todo", kind)]
        stages += [{"id": "each", "for_each": each | {"in_order": True}}]
        has_parts = _all_of([FieldCompare("", f"{field}.length", "gt", 0)])
        edges += [_edge("split", "each", has_parts), _edge("split", FAILED), _edge("each", DONE)]
    reads = ({"needs": ["part"]} if source else {}) | ({"optional_needs": reports} if panel else {})
    limit = {"max_visits": 3} if panel else {}
    stages.append(stage("work", "Do the work, and heed any report on it.", "result", worker, **reads, **limit))
    if not panel:
        return {"goal": "Do each part of the task", "stages": stages, "edges": edges}
    last = "checks" if len(panel) > 1 else checks[0]
    stages += [{"id": last, "parallel": checks}] if len(panel) > 1 else []
    tests: list[FieldTest] = []
    for name, slot, kind in zip(checks, reports, panel, strict=True):
        stages.append(stage(name, "Check the work.", slot, kind, needs=["result"]))
        tests += _gate_tests(registry, kind, slot) or _decision(registry, kind, slot)
    edges += [_edge("work", last), _edge(last, DONE, _all_of(tests)), _edge(last, "work")]
    return {"goal": f"Do {'each part of ' if source else ''}the task until it passes", "stages": stages, "edges": edges}


def _guarded(registry: Registry, gate: Gate, most_items: int) -> Json:
    """Build a plan that prepares the subject of a gate, takes it through the checks that it needs, and acts on it."""
    stage, subject = partial(_stage, registry), "item" if gate.items else "subject"
    stages: list[Json] = [
        stage("prepare", "Prepare what is to be acted on.", "batch" if gate.items else subject, gate.given)
    ]
    edges: list[Json] = []
    chain: list[Json] = []
    gates = [other for other in registry.gates if other.before == gate.before and other.kind]
    # Each check is preceded by a router where the subject may be spared it.
    suffixes = [str(number + 1) if len(gates) > 1 else "" for number in range(len(gates))]
    firsts = [*(f"{'sort' if g.unless else 'check'}{n}" for g, n in zip(gates, suffixes, strict=True)), "act"]
    for other, suffix, following in zip(gates, suffixes, firsts[1:], strict=True):
        router, check = f"sort{suffix}", f"check{suffix}"
        if exemption := other.exemption(subject):
            chain.append({"id": router, "router": True})
            edges += [_edge(router, following, _all_of([exemption])), _edge(router, check)]
        chain.append(stage(check, "Check it.", f"report{suffix}", other.kind, needs=[subject]))
        edges += [_edge(check, following, _all_of([other.test("")])), _edge(check, FAILED)]
    chain.append(stage("act", "Act on it.", "outcome", gate.before, needs=[subject]))
    if gate.items:
        each = {"artifact": "batch", "field": gate.items, "as": subject, "start": firsts[0], "max_items": most_items}
        stages.append({"id": "each", "for_each": each | {"in_order": True}})
        edges = [_edge("prepare", "each"), _edge("each", DONE), *edges]
    else:
        edges = [_edge("prepare", firsts[0]), *edges, _edge("act", DONE)]
    goal = f"Act on {'each item' if gate.items else 'something'} only as the gates allow"
    return {"goal": goal, "stages": stages + chain, "edges": edges}


def _stage(registry: Registry, name: str, prompt: str, slot: str, kind: str | None, **keys: Json) -> Json:
    return {"id": name, "prompt": prompt, "produces": slot, "kind": kind, **keys, **_extras(registry)}


def _extras(registry: Registry) -> Json:
    return {name: registry.stage_fields[name].shape.example for name in registry.required_stage_fields}


def _edge(source: str, target: str, condition: Json = None) -> Json:
    return {"from": source, "to": target} | ({"condition": condition} if condition else {})


def _plan(registry: Registry, work: list[str], check: str | None) -> Json:
    extras = _extras(registry)
    names = [("study", "Study the task.", "notes"), ("work", "Do the work.", "result")][-len(work) :]
    stages: list[Json] = []
    conditions: list[Json] = []
    for kind, gate in _sequence(registry, [*work, check] if check else work):
        needs = [stage["produces"] for stage in stages if not stage["id"].startswith("check")][-1:]
        if gate and gate.after:
            needs = list(dict.fromkeys([*needs, *(s["produces"] for s in stages if s["kind"] == gate.after)]))
        is_work = gate is None and bool(names)
        number = sum(stage["id"].startswith("check") for stage in stages) or ""
        name, prompt, slot = names.pop(0) if is_work else (f"check{number}", "Check the work.", f"report{number}")
        stages.append({"id": name, "prompt": prompt, "produces": slot, "kind": kind, "needs": needs, **extras})
        tests = [] if is_work else _gate_tests(registry, kind)
        must_branch = not is_work or registry.kinds[kind].decides
        conditions.append(_all_of(tests or (_decision(registry, kind) if must_branch else [])))
    ids = [*(stage["id"] for stage in stages), DONE]
    edges = []
    for place, condition in enumerate(conditions):
        edges.append(_edge(ids[place], ids[place + 1], condition))
        if condition:
            edges.append({"from": ids[place], "to": "revise" if check and place > ids.index("work") else FAILED})
    if check:
        reports = [stage["produces"] for stage in stages[ids.index("work") + 1 :]]
        revise = {"id": "revise", "prompt": "Mend what the check found.", "produces": "result", "kind": work[-1]}
        reads = {"needs": ["result", *reports[:1]]} | ({"optional_needs": reports[1:]} if reports[1:] else {})
        stages.append(revise | reads | {"overwrites": True, "max_visits": 3, **extras})
        edges.append({"from": "revise", "to": ids[ids.index("work") + 1]})
    goal = "Do the task, and revise it until it passes" if check else "Do the task"
    return {"goal": goal, "stages": stages, "edges": edges}


def _sequence(registry: Registry, kinds: list[str]) -> list[tuple[str, Gate | None]]:
    """Return the kinds in order, with a check put in wherever a gate calls for one."""
    sequence: list[tuple[str, Gate | None]] = []

    def unmet(guarded: str | None) -> Iterator[Gate]:
        for gate in registry.gates:
            latest = next((kind for kind, _ in reversed(sequence) if kind in (gate.kind, gate.after)), None)
            if not gate.never and not gate.given and gate.before == guarded and latest == gate.after:
                yield gate

    def meet_gates(guarded: str | None, depth: int) -> None:
        while len(sequence) + depth < _MOST_CHECKS and (gate := next(unmet(guarded), None)) and gate.kind:
            meet_gates(gate.kind, depth + 1)
            sequence.append((gate.kind, gate))

    for kind in kinds:
        meet_gates(kind, 0)
        sequence.append((kind, None))
    meet_gates(None, 0)
    return sequence


def _decision(registry: Registry, name: str, slot: str = "") -> list[FieldTest]:
    """Return a test for the good value of a field to branch on, if the kind has such a field."""
    kind = registry.kinds[name]
    for field in [kind.decides] if kind.decides else [] if kind.schema.describes_plans else kind.schema.shape.fields():
        values = [value for value in kind.listed_values(field) if isinstance(value, str | int | float)]
        if len(values) > 1:
            good = min(values, key=lambda value: not str(value).lower().startswith(_GOOD_NEWS))
            return [FieldEquals(slot, field, good)]
    return []


def _gate_tests(registry: Registry, kind: str, slot: str = "") -> list[FieldTest]:
    return list(dict.fromkeys(gate.test(slot) for gate in registry.gates if gate.kind == kind))


def _all_of(tests: list[FieldTest]) -> Json:
    """Write tests as one condition, or None if there is none. A test with no slot is of its own stage's."""
    parts = [{"type": t.type, **asdict(t, filter=lambda key, v: key.name != "artifact" or bool(v))} for t in tests]
    return {"type": "all_of", "conditions": parts} if len(parts) > 1 else next(iter(parts), None)

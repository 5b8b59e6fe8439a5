"""Example plans in a registry's own kinds. Each is judged before it is shown."""

from collections.abc import Iterator
from typing import Final

from plan_compiler.base.json_values import Json, Scalar
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.registry import Gate, Registry

_MOST_KINDS_TRIED: Final = 6
_MOST_CHECKS: Final = 12
_GOOD_NEWS: Final = ("true", "pass", "approve", "accept", "ok", "yes", "succe", "good")


def example_plans(registry: Registry) -> list[Json]:
    """A straight plan and a plan with a loop, as far as the registry allows them."""
    gated = {kind for gate in registry.gates for kind in (gate.kind, gate.before)}
    kinds = registry.kinds
    ranked = sorted(
        kinds, key=lambda name: (name in gated or bool(kinds[name].decides), kinds[name].schema.describes_plans)
    )
    plain = [name for name in ranked if name not in gated and not kinds[name].decides][:2] or ranked[:1]
    workers = [plain[-1], *ranked[:_MOST_KINDS_TRIED]]
    judges = sorted((name for name in kinds if _decision(registry, name)), key=lambda name: not kinds[name].decides)
    straight = (_plan(registry, pair, None) for pair in [[plain[0], plain[-1]], *([name] for name in workers)])
    looping = (_plan(registry, [name], check) for check in judges[:_MOST_KINDS_TRIED] for name in workers)
    criteria = Criteria(registry, strict=True)
    sound = (
        next((plan for plan in plans if judge(Document(plan), criteria).ok), None) for plans in (straight, looping)
    )
    return [plan for plan in sound if plan]


def _plan(registry: Registry, work: list[str], check: str | None) -> Json:
    extras = {name: registry.stage_fields[name].shape.example for name in registry.required_stage_fields}
    names = [("study", "Study the task.", "notes"), ("work", "Do the work.", "result")][-len(work) :]
    stages: list[Json] = []
    conditions: list[Json] = []
    for kind, gate in _sequence(registry, [*work, check] if check else work):
        needs = [stage["produces"] for stage in stages if not stage["id"].startswith("check")][-1:]
        is_work = gate is None and bool(names)
        number = sum(stage["id"].startswith("check") for stage in stages) or ""
        name, prompt, slot = names.pop(0) if is_work else (f"check{number}", "Check the work.", f"report{number}")
        stages.append({"id": name, "prompt": prompt, "produces": slot, "kind": kind, "needs": needs, **extras})
        tests = [(g.field, g.value) for g in registry.gates if g.kind == kind and g.field and not is_work]
        conditions.append(
            _all_equal(tests or ([] if is_work and not registry.kinds[kind].decides else _decision(registry, kind)))
        )
    ids = [*(stage["id"] for stage in stages), DONE]
    edges = []
    for place, condition in enumerate(conditions):
        edges.append({"from": ids[place], "to": ids[place + 1]} | ({"condition": condition} if condition else {}))
        if condition:
            edges.append({"from": ids[place], "to": "revise" if check and place > ids.index("work") else FAILED})
    if check:
        reports = [stage["produces"] for stage in stages[ids.index("work") + 1 :]]
        revise = {"id": "revise", "prompt": "Mend what the check found.", "produces": "result", "kind": work[-1]}
        stages.append(revise | {"needs": ["result", *reports[:1]], "overwrites": True, "max_visits": 3, **extras})
        edges.append({"from": "revise", "to": ids[ids.index("work") + 1]})
    goal = "Do the task, and revise it until it passes" if check else "Do the task"
    return {"goal": goal, "stages": stages, "edges": edges}


def _sequence(registry: Registry, kinds: list[str]) -> list[tuple[str, Gate | None]]:
    """The kinds in order, with a check put in wherever a gate calls for one."""
    sequence: list[tuple[str, Gate | None]] = []

    def unmet(guarded: str | None) -> Iterator[Gate]:
        for gate in registry.gates:
            latest = next((kind for kind, _ in reversed(sequence) if kind in (gate.kind, gate.after)), None)
            if gate.before == guarded and latest == gate.after:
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


def _decision(registry: Registry, name: str) -> list[tuple[str, Scalar]]:
    """A field to branch on and its good value, if the kind has one."""
    kind = registry.kinds[name]
    for field in [kind.decides] if kind.decides else [] if kind.schema.describes_plans else kind.schema.shape.fields():
        values = [value for value in kind.listed_values(field) if isinstance(value, str | int | float)]
        if len(values) > 1:
            return [(field, min(values, key=lambda value: not str(value).lower().startswith(_GOOD_NEWS)))]
    return []


def _all_equal(tests: list[tuple[str, Scalar]]) -> Json:
    parts = [{"type": "artifact_field_equals", "field": field, "value": value} for field, value in dict(tests).items()]
    return {"type": "all_of", "conditions": parts} if len(parts) > 1 else next(iter(parts), None)

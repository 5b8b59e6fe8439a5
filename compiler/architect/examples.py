"""The prompt's example plans, made of a registry's own kinds. Each is judged before it is shown.

An example uses a kind only for what the config says that it is: a check has a gate or `decides`, only a model is told
to write or mend, and a list is gone through by a stage that can take its items. A shape that no kind suits is left out.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, product, starmap
from typing import Final, TypeAlias

from plan_compiler.architect.plan_builder import PlanBuilder, Style, Unbuildable, passing_tests
from plan_compiler.base.json_values import Json
from plan_compiler.check.phases import judge
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Criteria
from plan_compiler.registry import Registry

# A recipe adds its stages to a builder, and returns the plan's goal.
_Recipe: TypeAlias = Callable[[PlanBuilder], str]

_MOST_TRIED: Final = 12
_MOST_GUARDED: Final = 2


def example_plans(registry: Registry) -> list[Json]:
    """Return a straight plan, a loop, groups and plans that meet gates on values, as far as the registry allows."""
    kinds, gates = registry.stage_kinds, registry.gates
    checks = [name for name in kinds if passing_tests(registry, name)]
    special = {*checks, *(kind for gate in gates for kind in (gate.before, gate.never and gate.after))}
    plain = [name for name in kinds if name not in special and not kinds[name].schema.describes_plans]
    writers = [name for name in plain if kinds[name].llm_emitted]
    free = [name for name in writers if kinds[name].takes is None]
    # Where a gate says what a check is for, that comes first. Else the second kind is the likeliest to be the work.
    bound = {gate.after or gate.given for gate in gates}
    works = sorted([*writers[1:], *writers[:1]], key=lambda name: name not in bound)
    panels = {work: [check for check in checks if _judges(registry, check, work)] for work in works}
    together = {work: [check for check in panel if kinds[check].concurrent][:2] for work, panel in panels.items()}
    guarded = list(dict.fromkeys(gate.before for gate in gates if gate.given and gate.before))[:_MOST_GUARDED]

    def shown(recipes: Iterable[_Recipe]) -> Iterator[Json]:
        return islice(_sound_plans(registry, islice(recipes, _MOST_TRIED)), 1)

    chains = [free[:2], *([name] for name in sorted(plain, key=lambda name: name not in writers))]
    plans = [
        *shown(partial(_straight, chain) for chain in chains if chain),
        *shown(partial(_revised, work, check) for work in works for check in panels[work]),
        *shown(partial(_checked_at_once, work, pair) for work, pair in together.items() if len(pair) > 1),
        *(plan for name in guarded for plan in shown([partial(_guarded, name)])),
    ]
    if not any("for_each" in stage for plan in plans for stage in plan["stages"]):
        plans += shown(_loops(registry, plain, free))
    return plans


def _sound_plans(registry: Registry, recipes: Iterable[_Recipe]) -> Iterator[Json]:
    criteria = Criteria(registry, strict=True)
    # The fullest lesson comes first, and the rest are for configs whose gates or ceilings rule it out.
    spares = (True, False) if any(gate.unless for gate in registry.gates) else (False,)
    sizes = (10, 2) if registry.max_steps or registry.max_cost else (10,)
    for recipe in recipes:
        tried = []
        for style in starmap(Style, product(spares, (True, False), sizes)):
            builder = PlanBuilder(registry, style)
            with suppress(Unbuildable):
                if (plan := builder.finish(recipe(builder))) not in tried and judge(Document(plan), criteria).ok:
                    yield plan
                tried.append(plan)


def _judges(registry: Registry, check: str, work: str) -> bool:
    """Say whether the check is one for that work. One that the config ties to no kind will do for any."""
    if (takes := registry.kinds[check].takes) is not None:
        return any(work in parameter.kinds and not parameter.items for parameter in takes.values())
    gates = [gate for gate in registry.gates if gate.kind == check and (gate.after or gate.given)]
    return not gates or any(work in (gate.after, gate.given) and not gate.items for gate in gates)


def _loops(registry: Registry, plain: list[str], free: list[str]) -> Iterator[_Recipe]:
    for name in plain:
        if any(parameter.items and not parameter.optional for parameter in (registry.kinds[name].takes or {}).values()):
            yield partial(_straight, [name])
    for name in plain:
        shape = registry.kinds[name].schema.shape
        for field in filter(shape.items_of, shape.fields()):
            yield from (partial(_for_each, name, field, worker) for worker in sorted(free, key=name.__eq__))


def _straight(kinds: list[str], builder: PlanBuilder) -> str:
    slots: list[str] = []
    for kind in kinds:
        slots = [builder.step(kind, *slots)]
    return f"Get the {kinds[-1]}"


def _revised(work: str, check: str, builder: PlanBuilder) -> str:
    builder.checked_and_revised(work, check)
    return f"Write the {work}, and revise it until it passes"


def _checked_at_once(work: str, checks: list[str], builder: PlanBuilder) -> str:
    builder.side_by_side(checks, builder.step(work))
    return f"Write the {work}, and have it pass two checks at once"


def _guarded(kind: str, builder: PlanBuilder) -> str:
    builder.step(kind)
    return f"Reach the {kind} only as the gates allow"


def _for_each(kind: str, field: str, worker: str, builder: PlanBuilder) -> str:
    builder.step(worker, builder.item(kind, field))
    return f"Write the {worker} for each of the {field} in the {kind}"

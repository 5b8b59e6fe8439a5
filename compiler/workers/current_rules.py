"""A stored plan meets today's config: which settings it takes from that, and which rules it lacks."""

from attrs import evolve

from plan_compiler.base.errors import RunError
from plan_compiler.registry import Registry
from plan_compiler.runtime.comparison import gate_title, rules_lacking
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.keys import value_hash
from plan_compiler.runtime.lock_format import with_registry


class RulesChanged(RunError):
    """The config has a gate, or a rule of a kind, that the run's plan lacks. No step has failed by it."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.fault}; revise the run, or pass `allow_fewer_gates`"


def with_settings_of(registry: Registry, plan: CompiledPlan) -> CompiledPlan:
    """Return the plan with the config's classes, `idempotent`, `concurrent` and any `cost`. Its digest stays."""
    live = {name: kind for name, kind in registry.kinds.items() if name in plan.kinds}
    if any(kind.schema.model and kind is not plan.kinds[name] for name, kind in live.items()):
        plan = evolve(with_registry(plan, registry), ceiling=plan.ceiling)
    changed = {
        name: evolve(locked, idempotent=kind.idempotent, concurrent=kind.concurrent, cost=cost)
        for name, kind in live.items()
        for locked in [plan.kinds[name]]
        for cost in [kind.cost or locked.cost]
        if (kind.idempotent, kind.concurrent, cost) != (locked.idempotent, locked.concurrent, locked.cost)
    }
    return evolve(plan, kinds={**plan.kinds, **changed}) if changed else plan


def require_current_rules(plan: CompiledPlan, registry: Registry, waiver: str | None = None) -> None:
    """Raise `RulesChanged` if the plan lacks a rule that bears on it, unless `waiver` is these rules' fingerprint."""
    kinds = {stage.kind for stage in plan.stages}
    idle = {gate_title(gate) for gate in registry.gates if gate.before in registry.kinds.keys() - kinds}
    lacking = [rule for rule in rules_lacking(plan, registry) if rule not in idle]
    if lacking and waiver != rules_fingerprint(plan, registry):
        raise RulesChanged(f"the run's plan lacks {lacking[0]}, as {registry.source} now has it, so it does not go on")


def rules_fingerprint(plan: CompiledPlan, registry: Registry) -> str:
    """Return a text that changes with the plan and with the config's rules, so that a waiver covers no later ones."""
    rules = {name: kind.rules() for name, kind in registry.kinds.items() if name in plan.kinds}
    return value_hash([plan.digest, rules, sorted(repr(evolve(gate, name=None)) for gate in registry.gates)])

"""Warn of kinds whose model cannot be held to a response format."""

from collections.abc import Iterator

from plan_compiler.base.codes import Code
from plan_compiler.base.words import clipped, quote
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Plan
from plan_compiler.registry import Registry
from plan_compiler.registry.demands import deciding_fields
from plan_compiler.registry.formats import portable_format


def kinds_without_a_format(plan: Plan, registry: Registry) -> Iterator[Fault]:
    seen: set[str] = set()
    for index, stage in enumerate(plan.stages):
        if stage.kind in seen or not stage.is_step:
            continue
        seen.add(stage.kind)
        kind = registry.kinds[stage.kind]
        if not kind.llm_emitted or kind.schema.describes_plans or kind.schema.declares_nothing or kind.schema.is_string:
            continue
        if obstacle := portable_format(kind.schema, deciding_fields(stage.kind, kind, registry.gates)).obstacle:
            yield Fault(
                Code.NO_RESPONSE_FORMAT,
                ("stages", index, "id"),
                f"stage {quote(stage.id)} has kind {quote(stage.kind)}, which has no response format, "
                "so its model must keep to the schema unaided",
                f"in the kind's schema, {clipped(obstacle, 300)}. If a tool writes it, set `llm_emitted = false`",
                stage.id,
                subject=stage.kind,
            )

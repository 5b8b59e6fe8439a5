"""Everything that decides how a plan runs, and its digest."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

from attrs import asdict, evolve, frozen

from plan_compiler.flow import Flow
from plan_compiler.readers.structure import unstructure
from plan_compiler.registry import Gate, Kind, Registry
from plan_compiler.registry.demands import Demands, deciding_fields
from plan_compiler.registry.json_values import LARGEST_EXACT_INTEGER, Json, is_number
from plan_compiler.registry.schema import Schema
from plan_compiler.types import FieldCompare, FieldTest, Plan, field_tests_in


@frozen(slots=False, eq=False)
class Program:
    # With its default limits written out.
    plan: Plan
    kinds: Mapping[str, Kind]
    gates: tuple[Gate, ...]
    stage_fields: Mapping[str, Schema]

    @classmethod
    def of(cls, flow: Flow, registry: Registry) -> "Program":
        plan = flow.plan
        if flow.unbounded:
            plan = evolve(
                plan, stages=tuple(evolve(stage, max_visits=flow.limits.get(stage.id)) for stage in plan.stages)
            )
        kinds = {name: registry.kinds[name] for name in sorted(set(flow.slot_kinds.values()))}
        return cls(plan, kinds, registry.gates, dict(registry.stage_fields))

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.plan)

    @cached_property
    def demands(self) -> Mapping[str, Demands]:
        """For each kind."""
        tests: dict[str, list[FieldTest | Gate]] = {
            name: [gate for gate in self.gates if gate.kind == name] for name in self.kinds
        }
        for edge in self.plan.edges:
            for test in field_tests_in(edge.condition):
                tests[self.flow.slot_kinds[test.artifact]].append(test)
        return {
            name: _demands(deciding_fields(name, kind, self.gates), tests[name]) for name, kind in self.kinds.items()
        }

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.to_dict())

    def to_dict(self) -> dict[str, Json]:
        """What the digest covers. Stored locks and runs rest on this form, so it must never change."""
        kinds = {
            name: {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted}
            for name, kind in self.kinds.items()
        }
        return {
            "plan": unstructure(self.plan),
            "kinds": kinds,
            "gates": sorted(map(asdict, self.gates), key=_canonical),
        }

    def __reduce__(self) -> tuple[type["Program"], tuple[object, ...]]:
        return Program, (self.plan, self.kinds, self.gates, self.stage_fields)


def _demands(stated: tuple[str, ...], tests: list[FieldTest | Gate]) -> Demands:
    textual = {test.field for test in tests if isinstance(test.value, str)}
    numeric = {test.field for test in tests if is_number(test.value)} - textual
    compared = {test.field for test in tests if isinstance(test, FieldCompare)}
    return Demands(stated, tuple(sorted(numeric)), tuple(sorted(compared)))


def fingerprint(data: Json) -> str:
    return f"sha256:{hashlib.sha256(_canonical(data)).hexdigest()}"


def _canonical(data: Json) -> bytes:
    import rfc8785

    try:
        return rfc8785.dumps(data)
    except rfc8785.IntegerDomainError:
        return rfc8785.dumps(_as_doubles(data))


def _as_doubles(data: Json) -> Json:
    """RFC 8785 has only doubles, and schemas state 64-bit bounds. One that no double holds keeps its digits."""
    if isinstance(data, dict):
        return {key: _as_doubles(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_as_doubles(item) for item in data]
    if type(data) is int and abs(data) >= LARGEST_EXACT_INTEGER:
        return float(data) if data.bit_length() < 1024 and float(data) == data else {"$integer": str(data)}
    return data

"""What a plan's digest covers, and how it is computed."""

import hashlib
from collections.abc import Mapping

from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, Json
from plan_compiler.plan.model import Plan
from plan_compiler.plan.structure import unstructure
from plan_compiler.registry import Gate, Kind


def digested(plan: Plan, kinds: Mapping[str, Kind], gates: tuple[Gate, ...]) -> dict[str, Json]:
    """Stored locks and runs rest on this form, so it must never change."""
    stored = {name: {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted} for name, kind in kinds.items()}
    return {"plan": unstructure(plan), "kinds": stored, "gates": sorted(map(Gate.to_dict, gates), key=_canonical)}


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

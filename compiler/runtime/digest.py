"""A digest is the hash of a value's canonical JSON (RFC 8785). Locks and saved runs rest on it, so it is fixed."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Final

from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, Json
from plan_compiler.plan.structure import as_native
from plan_compiler.registry import Gate, Kind

_sorted_and_compact: Final = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, sort_keys=True, separators=(",", ":")
).encode
_FLOAT_OR_LONG_INTEGER: Final = re.compile(r"[:,\[]-?(?:[0-9]+[.e][0-9e+-]+|[0-9]{16,})[,\]}]")


def digest_of(explicit_plan: dict[str, Json], kinds: Mapping[str, Kind], gates: Iterable[Gate]) -> str:
    """Return the digest of a plan under a config."""
    digested = {name: _digested(kind) for name, kind in kinds.items()}
    rules = [gate.to_dict() for gate in in_digest_order(gates)]
    return fingerprint({"plan": as_native(explicit_plan), "kinds": digested, "gates": rules})


def _digested(kind: Kind) -> dict[str, Json]:
    """Return what the digest covers of a kind. Each list whose order means nothing is sorted."""
    rules = kind.rules()
    lists = [parameter["kind"] for parameter in rules.get("takes", {}).values()]
    lists += [requirement.get("one_of", []) for requirement in rules.get("requires", ())]
    for entries in (*lists, rules.get("requires", []), rules.get("limits", [])):
        entries.sort(key=canonical)
    return {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted} | rules


def in_digest_order(gates: Iterable[Gate]) -> list[Gate]:
    """Return the gates in an order that does not depend on the config's."""
    return sorted(gates, key=lambda gate: canonical(gate.to_dict()))


def fingerprint(data: Json) -> str:
    return f"sha256:{hashlib.sha256(canonical(data).encode()).hexdigest()}"


def canonical(data: Json) -> str:
    """Return the RFC 8785 form of a value.

    The standard library's encoder is many times as fast as the `rfc8785` package. It differs from the RFC only in
    floats, in integers from 2^53, and in the order of keys past U+FFFF, so its text is used when it has none of those.
    """
    text = _sorted_and_compact(data)
    if (text.isascii() or max(text) <= "\uffff") and not _FLOAT_OR_LONG_INTEGER.search(f"[{text}]"):
        return text
    import rfc8785

    return rfc8785.dumps(_as_doubles(data)).decode()


def _as_doubles(data: Json) -> Json:
    """Turn large integers, such as 64-bit bounds, into doubles. One that no double holds keeps its digits."""
    if isinstance(data, dict):
        return {key: _as_doubles(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_as_doubles(item) for item in data]
    if type(data) is int and abs(data) >= LARGEST_EXACT_INTEGER:
        return float(data) if data.bit_length() < 1024 and float(data) == data else {"$integer": str(data)}
    return data

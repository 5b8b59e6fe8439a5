"""RFC 8785, the one spelling of a JSON value that is hashed."""

import hashlib
import json
import re
from typing import Final

from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, Json

_sorted_and_compact: Final = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode
_FLOAT_OR_LONG_INTEGER: Final = re.compile(r"[:,\[]-?(?:[0-9]+[.e][0-9e+-]+|[0-9]{16,})[,\]}]")


def canonical(data: Json) -> str:
    """The C encoder differs from the RFC only in floats, integers from 2^53, and the order of keys past U+FFFF."""
    text = _sorted_and_compact(data)
    if (text.isascii() or max(text) <= "\uffff") and not _FLOAT_OR_LONG_INTEGER.search(f"[{text}]"):
        return text
    import rfc8785

    return rfc8785.dumps(_as_doubles(data)).decode()


def fingerprint(data: Json) -> str:
    return hashed(canonical(data))


def hashed(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _as_doubles(data: Json) -> Json:
    """RFC 8785 has only doubles, and schemas state 64-bit bounds. One that no double holds keeps its digits."""
    if isinstance(data, dict):
        return {key: _as_doubles(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_as_doubles(item) for item in data]
    if type(data) is int and abs(data) >= LARGEST_EXACT_INTEGER:
        return float(data) if data.bit_length() < 1024 and float(data) == data else {"$integer": str(data)}
    return data

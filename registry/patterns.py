r"""JSON Schema reads `\w` and `\d` as ASCII. pydantic writes its patterns unchanged, and reads them as Unicode."""

import re
from collections.abc import Iterable
from typing import Final

from plan_compiler.base.json_values import Json, Keys, at, plain_copy

_WORD: Final = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}"
_ALONE: Final = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
# Brackets do not nest, so `\W` in them stays as it is.
_ANYWHERE: Final = {r"\w": _WORD, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ESCAPE_OR_BRACKETS: Final = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]")


def with_unicode_patterns(schema: Json, places: Iterable[Keys]) -> Json:
    """A copy. `places` are those of its subschemas."""
    schema = plain_copy(schema)
    for node in [at(schema, place) for place in places]:
        if "pattern" in node:
            node["pattern"] = _widened(node["pattern"])
        if "patternProperties" in node:
            node["patternProperties"] = {_widened(key): inner for key, inner in node["patternProperties"].items()}
    return schema


def as_written(message: str) -> str:
    """A message with the author's own patterns in it."""
    for short, spelt_out in (*_ALONE.items(), *_ANYWHERE.items()):
        message = message.replace(spelt_out, short)
    return message


def _widened(pattern: str) -> str:
    def inline(text: str) -> str:
        return re.sub(r"\\.", lambda escape: _ANYWHERE.get(escape[0], escape[0]), text)

    return _ESCAPE_OR_BRACKETS.sub(lambda part: _ALONE.get(part[0]) or inline(part[0]), pattern)

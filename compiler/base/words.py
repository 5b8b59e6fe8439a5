"""Putting names and values into sentences. All text from a plan passes through `printable`."""

import json
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final

from plan_compiler.base.json_values import Json

MOST_LISTED: Final = 12
_LONGEST_QUOTED: Final = 80


def printable(text: str) -> str:
    """One line that no terminal or CI runner takes for a command."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    # GitHub's runner obeys `##[command]` anywhere in a line.
    return text.replace("##[", "##\\x5b")


def clipped(text: str, longest: int = _LONGEST_QUOTED) -> str:
    return printable(text if len(text) <= longest else text[: longest - 3] + "...")


def quote(name: str) -> str:
    return f"`{clipped(name)}`"


def literal(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False))


def listing(items: Iterable[str], conjunction: str = "and") -> str:
    *leading, last = [*items] or ["none"]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def names(items: Collection[str], conjunction: str = "and") -> str:
    shown = [quote(name) for name in islice(items, MOST_LISTED)]
    more = len(items) - len(shown)
    return listing([*shown, f"{more:,} more"] if more else shown, conjunction)


def one_of(items: Collection[str]) -> str:
    return names(items, "or")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""Putting a plan's parts into sentences. All text from a plan passes through `printable`."""

import json
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final, assert_never

from plan_compiler.registry.json_values import Json
from plan_compiler.types import (
    AllOf,
    Always,
    AnyOf,
    Condition,
    FieldCompare,
    FieldEquals,
    Not,
    StageFailed,
    Validated,
    VisitsExhausted,
)

MOST_LISTED: Final = 12
_LONGEST_QUOTED: Final = 80
_SIGNS: Final = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}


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


def in_words(condition: Condition, own_slot: str | None = None) -> str:
    """A condition as a clause. Fields of `own_slot` go by their bare names."""

    def operand(part: Condition) -> str:
        text = in_words(part, own_slot)
        return f"({text})" if isinstance(part, AllOf | AnyOf) and len(part.conditions) > 1 else text

    match condition:
        case Always():
            return "always"
        case StageFailed():
            return "it fails"
        case VisitsExhausted():
            return "its visits are used up"
        case Validated(slot):
            return f"{clipped(slot)} is filled"
        case Not(Validated(slot)):
            return f"{clipped(slot)} is empty"
        case FieldEquals() | FieldCompare():
            prefix = "" if condition.artifact == own_slot else f"{condition.artifact}."
            sign = _SIGNS[condition.op] if isinstance(condition, FieldCompare) else "="
            return f"{clipped(prefix + condition.field)} {sign} {literal(condition.value)}"
        case Not(inner):
            return f"not ({in_words(inner, own_slot)})"
        case AllOf(parts):
            return " and ".join(map(operand, parts))
        case AnyOf(parts):
            return " or ".join(map(operand, parts))
    assert_never(condition)

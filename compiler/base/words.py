"""Put names and values into sentences. All text from a plan passes through `printable`."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final

from plan_compiler.base.json_values import Json

MOST_LISTED: Final = 12
_LONGEST_QUOTED: Final = 80

_NOT_PLAIN: Final = re.compile(r"[^ -~]")
# Python calls these printable, and they show nothing.
_BLANKS: Final = "\u034f\u115f\u1160\u3164\uffa0"
# Joiners, the half-space and word breaks belong to the spelling of some scripts and of emoji. Elsewhere they disguise.
_JOINERS: Final = "\u180e\u200b\u200c\u200d\u2060"
_SELECTOR: Final = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Arabic number signs are visible, and so are the blocks of emoji and ideographs, which outgrow Python's tables.
_VISIBLE: Final = re.compile("[\u0600-\u0605\u06dd\u070f\u08e2\U0001f000-\U0001faff\U00020000-\U0003fffd]")
# The flag of a region is a black flag and its code in tag characters, which can otherwise hide whole sentences.
_FLAG: Final = re.compile("\U0001f3f4[\U000e0030-\U000e007a]{3,6}\U000e007f")
# Direction marks place the punctuation of scripts that run from right to left, and are text only near their letters.
_DIRECTION_MARKS: Final = "\u200e\u200f\u061c"
_RIGHT_TO_LEFT: Final = re.compile("[\u05d0-\u05f2\u0620-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_NEAR: Final = 200
# GitHub's runner obeys `##[command]` anywhere in a line.
_CI_COMMAND, _CI_COMMAND_ESCAPED = "##[", "##\\x5b"


def printable(text: str) -> str:
    """Return the text as one line that no terminal or CI runner takes for a command."""
    return visible(text).replace(_CI_COMMAND, _CI_COMMAND_ESCAPED)


def visible(text: str) -> str:
    """Return the text as one line, with an escape for each character that could hide or reorder others."""
    if text.isascii() and text.isprintable():
        return text
    return _NOT_PLAIN.sub(lambda found: found[0] if is_harmless(found) else ascii(found[0])[1:-1], text)


def for_markup(sentence: str) -> str:
    """Undo the escape that `printable` makes for CI runners. The caller must write `##[` with an entity instead."""
    return sentence.replace(_CI_COMMAND_ESCAPED, _CI_COMMAND)


def is_harmless(found: re.Match[str]) -> bool:
    """Tell whether the matched character is text where it stands, and not a control that can reorder or hide some."""
    char, text, place = found[0], found.string, found.start()
    before, after = text[max(place - 1, 0) : place], text[place + 1 : place + 2]
    if char in _JOINERS:
        return not (before + after).isascii() and not any(other in _JOINERS for other in before + after)
    if char in _DIRECTION_MARKS:
        return bool(_RIGHT_TO_LEFT.search(text, max(place - _NEAR, 0), place + _NEAR))
    if _SELECTOR.match(char):
        return not _SELECTOR.match(before)
    if "\U000e0030" <= char <= "\U000e007f":
        return any(flag.start() < place < flag.end() for flag in _FLAG.finditer(text, max(place - 7, 0), place + 7))
    is_shown = char.isprintable() or unicodedata.category(char) == "Zs" or bool(_VISIBLE.match(char))
    return is_shown and char not in _BLANKS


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


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"

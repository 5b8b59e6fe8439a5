"""How the text of a repaired plan is spelt: its encoding, line endings and escapes."""

import json
import re
from collections import Counter, defaultdict, deque
from typing import Final

from plan_compiler.base.words import is_harmless

_LINE: Final = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
# What a CI runner takes for the start of a command, and every character but those of plain ASCII text.
_SUSPECT: Final = re.compile(r"(?<=##)\[|^([ \t]*:):|[^\t\n -~]", re.MULTILINE)


def encoded_like(original: bytes, text: str) -> bytes:
    """In the same encoding and byte order, and with a byte-order mark if the original has one."""
    codec = _codec(original)
    mark = "\ufeff" if original.startswith("\ufeff".encode(codec)) else ""
    return (mark + text).encode(codec)


def with_line_endings_of(original: bytes, text: str) -> str:
    """A line that is unchanged keeps its own ending, and any other gets the commonest."""
    lines = [pair for pair in _LINE.findall(original.decode(_codec(original)).removeprefix("\ufeff")) if pair[1]]
    usual = Counter(ending for _, ending in lines).most_common(1)[0][0] if lines else "\n"
    endings: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, ending in lines:
        endings[line].append(ending)
    *ended, last = text.split("\n")
    return "".join(line + (endings[line].popleft() if endings[line] else usual) for line in ended) + last


def escaped(text: str, as_toml: bool) -> str:
    """With an escape for each character that a terminal or a CI runner would obey or hide."""

    def escape(match: re.Match[str]) -> str:
        before, char = match[0][:-1], match[0][-1]
        if not char.isascii() and is_harmless(match):
            return char
        if ord(char) <= 0xFFFF:
            return f"{before}\\u{ord(char):04x}"
        return f"\\U{ord(char):08x}" if as_toml else json.dumps(char)[1:-1]

    return _SUSPECT.sub(escape, text)


def _codec(content: bytes) -> str:
    """One that neither adds nor drops a byte-order mark."""
    codec = json.detect_encoding(content).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        return f"{codec}-{'le' if content[0] == 0xFF else 'be'}"
    return codec

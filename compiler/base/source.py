"""A plan's text, and where each key and value stands in it.

Neither `json` nor `tomli` reports positions, so a small scanner goes over text that they have already parsed.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Final

import tomli
from attrs import Factory, define, frozen

from plan_compiler.base.json_values import Keys

# A long line is cut to this many characters on each side of the marked spot, and of the spot itself.
_CONTEXT: Final = 50
_LONGEST_MARK: Final = 60
_WHOLE_LINE: Final = 140
_MOST_FURTHER_LINES: Final = 12

_STRING: Final = r'"(?:[^"\\]++|\\.)*+"'
_JSON_TOKEN: Final = re.compile(rf"\s*+({_STRING}|[][{{}},:]|[^][{{}},:\s]+|\Z)", re.DOTALL)
_TOML_TOKEN: Final = re.compile(
    r"(?:\s++|#[^\n]*+)*+("
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|'
    rf"'''.*?'{{3,5}}|{_STRING}|'[^']*+'|[][{{}},=]|"
    r"""\d{4}-\d\d-\d\d\ \d[^][{},\s#]+|[^][{},=\s#"']+|\Z)""",
    re.DOTALL,
)


@frozen
class Location:
    """A location is a place in a file as the user is shown it. Lines and columns count from 1."""

    file: str | None
    line: int
    column: int
    # The next three make up the source line, or a window of it, cut around the marked spot.
    before: str
    marked: str
    after: str
    #: If the marked value goes on below that line, these are its next lines.
    further: tuple[str, ...] = ()


class Source:
    """A source is the text of a plan, with the name of its file if it has one."""

    def __init__(self, text: str, file: str | None = None) -> None:
        self.text = text
        self.file = file

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]


@frozen
class Span:
    """A span is a range of offsets in a source."""

    source: Source
    start: int
    end: int

    def location(self) -> Location:
        text, starts = self.source.text, self.source.line_starts
        start = min(self.start, len(text))
        line = bisect_right(starts, start)
        line_start, line_end = starts[line - 1], starts[line] - 1
        end = max(start, min(self.end, line_end))
        left, right = line_start, line_end
        if line_end - line_start > _WHOLE_LINE:
            end = min(end, start + _LONGEST_MARK)
            left, right = max(left, start - _CONTEXT), min(right, end + _CONTEXT)
        return Location(
            file=self.source.file,
            line=line,
            column=start - line_start + 1,
            before="..." * (left > line_start) + text[left:start],
            marked=text[start:end],
            after=text[end:right].rstrip() + "..." * (right < line_end),
            further=self._lines_from(line),
        )

    def _lines_from(self, index: int) -> tuple[str, ...]:
        starts = self.source.line_starts[index : index + _MOST_FURTHER_LINES + 1]
        lines = [self.source.text[a : min(b - 1, self.end)].rstrip() for a, b in pairwise(starts) if a < self.end]
        shown = tuple(line if len(line) <= _WHOLE_LINE else f"{line[:_WHOLE_LINE]}..." for line in lines)
        return (*shown, "...") if starts[-1] < self.end else shown


@define
class Position:
    """A position holds the offsets of one value and of its key, and the positions of the values inside it."""

    key: tuple[int, int]
    value: tuple[int, int]
    children: dict[str | int, "Position"] = Factory(dict)

    def find(self, keys: Keys, at_key: bool) -> tuple[int, int]:
        """Return the offsets of the value at `keys` or, if it is not written, of the nearest one around it."""
        for key in keys:
            if key not in self.children:
                return self.value
            self = self.children[key]
        return self.key if at_key else self.value


class _Scanner:
    """The scanner reads keys and values from valid text, with the token pattern of JSON or of TOML."""

    def __init__(self, text: str, offset: int, token: re.Pattern[str], names: Callable[[str], Keys]) -> None:
        self._text, self._pattern, self._names = text, token, names
        self.token, self.start, self.end, self.previous_end = "", offset, offset, offset
        self.advance()

    def advance(self) -> None:
        match = self._pattern.match(self._text, self.end)
        self.previous_end = self.end
        self.token, (self.start, self.end) = (match[1], match.span(1)) if match else ("", (self.end, self.end))

    def key(self) -> tuple[Keys, tuple[int, int]]:
        """Read a key, dotted or not, and the sign after it."""
        start = self.start
        while self.token not in (":", "=", "]", ""):
            self.advance()
        span = start, self.previous_end
        self.advance()
        return self._names(self._text[slice(*span)]), span

    def member(self, table: Position) -> None:
        names, span = self.key()
        for name in names[:-1]:
            table = table.children.setdefault(name, Position(span, span))
        table.children[names[-1]] = value = self.value()
        value.key = span

    def value(self) -> Position:
        opening, start = self.token, self.start
        position = Position((start, start), (start, start))
        self.advance()
        if opening in ("{", "["):
            while self.token not in ("}", "]", ""):
                if self.token == ",":
                    self.advance()
                elif opening == "{":
                    self.member(position)
                else:
                    position.children[len(position.children)] = self.value()
            self.advance()
        position.key = position.value = start, self.previous_end
        return position


def json_positions(text: str, offset: int) -> Position:
    return _Scanner(text, offset, _JSON_TOKEN, lambda key: (json.loads(key),)).value()


def toml_positions(text: str) -> Position:
    scanner = _Scanner(text, 0, _TOML_TOKEN, _toml_names)
    root = table = Position((0, 0), (0, 0))
    while scanner.token:
        if scanner.token != "[":
            scanner.member(table)
            continue
        scanner.advance()
        if is_array := scanner.token == "[":
            scanner.advance()
        names, span = scanner.key()
        table = root
        for name in names:
            # A header goes on from the latest table of an array.
            table = table.children.get(len(table.children) - 1, table)
            table = table.children.setdefault(name, Position(span, span))
        if is_array:
            scanner.advance()
            table = table.children.setdefault(len(table.children), Position(span, span))
    return root


def _toml_names(key: str) -> Keys:
    if key.isidentifier():
        return (key,)
    names, table = [], tomli.loads(f"{key} = 0")
    while table:
        ((name, table),) = table.items()
        names.append(name)
    return tuple(names)

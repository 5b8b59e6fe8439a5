"""Where each key and value stands in JSON or TOML text that has already parsed."""

import json
import re
from collections.abc import Callable
from typing import Final

import tomli
from attrs import Factory, define

from plan_compiler.base.json_values import Keys

_STRING: Final = r'"(?:[^"\\]++|\\.)*+"'
_JSON_TOKEN: Final = re.compile(rf"\s*+({_STRING}|[][{{}},:]|[^][{{}},:\s]+|\Z)", re.DOTALL)
_TOML_TOKEN: Final = re.compile(
    r"(?:\s++|#[^\n]*+)*+("
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|'
    rf"'''.*?'{{3,5}}|{_STRING}|'[^']*+'|[][{{}},=]|"
    r"""\d{4}-\d\d-\d\d\ \d[^][{},\s#]+|[^][{},=\s#"']+|\Z)""",
    re.DOTALL,
)


@define
class Position:
    key: tuple[int, int]
    value: tuple[int, int]
    children: dict[str | int, "Position"] = Factory(dict)

    def find(self, keys: Keys, at_key: bool) -> tuple[int, int]:
        """The offsets of a place, or of the nearest one around it that is written."""
        for key in keys:
            if key not in self.children:
                return self.value
            self = self.children[key]
        return self.key if at_key else self.value


class _Scanner:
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

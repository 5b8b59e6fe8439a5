"""Keep the environment's secrets out of what a run stores."""

import os
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Final

from attrs import frozen

from plan_compiler.base.json_values import MAX_DEPTH, Json
from plan_compiler.registry import Registry

_SECRET_NAME: Final = re.compile(r"(APIKEY|(?<!PUBLIC)_KEY|SECRET|TOKEN|PASSWORD|PASSWD|_PASS)$", re.IGNORECASE)
_URL_PASSWORD: Final = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# A short value may be an ordinary word, such as `postgres`. Replacing that is harmless in an error, not in an answer.
_IN_AN_ERROR: Final = re.compile(r".{6}", re.DOTALL)
_IN_AN_ANSWER: Final = re.compile(r".{16}|(?=.{8}).*[^\w./ -]", re.DOTALL | re.ASCII)
# JSON inside JSON doubles each backslash. This allows for three levels.
_ESCAPE: Final = r"\\{1,8}"
_SPACE: Final = rf"(?:\s|{_ESCAPE}[nrt])++"


@frozen
class Secrets:
    """The values of the environment variables that are named like secrets, or that are among `names`.

    So is the password of a URL in any variable. Each gives way to its variable's name in square brackets.
    """

    names: frozenset[str] = frozenset()

    @classmethod
    def of(cls, registry: Registry) -> "Secrets":
        """Include each variable that a person's `notify` names as `${NAME}`."""
        urls = (person.notify or "" for person in registry.people.values())
        return cls(frozenset(name for url in urls for name in re.findall(r"\$\{([^{}]+)}", url)))

    def in_error(self, text: str) -> str:
        return self._redactor(_IN_AN_ERROR)(text)

    def in_answer(self, value: Json) -> Json:
        """Return a text, or a copy of a JSON value, without secrets."""
        return _with_strings(value, self._redactor(_IN_AN_ANSWER))

    def _redactor(self, is_telling: re.Pattern[str]) -> Callable[[str], str]:
        found = {value.strip(): name for name, value in os.environ.items() if self._covers(name)}
        found |= {password: name for name, value in os.environ.items() for password in _URL_PASSWORD.findall(value)}
        # The longest goes first, since one secret may hold another.
        values = sorted(filter(is_telling.match, found), key=len, reverse=True)
        return partial(_replaced, [(_spellings(value), f"[{found[value]}]") for value in values])

    def _covers(self, name: str) -> bool:
        return name in self.names or bool(_SECRET_NAME.search(name))


def _replaced(replacements: list[tuple[re.Pattern[str], str]], text: str) -> str:
    for secret, name in replacements:
        text = name.join(secret.split(text))
    return text


def _with_strings(value: Json, change: Callable[[str], str], depth: int = MAX_DEPTH) -> Json:
    if isinstance(value, str):
        return change(value)
    # What is nested more deeply is never admitted, and so never stored.
    if isinstance(value, dict) and depth:
        return {_with_strings(key, change): _with_strings(item, change, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        return [_with_strings(item, change, depth - 1) for item in value]
    return value


@lru_cache(maxsize=256)
def _spellings(secret: str) -> re.Pattern[str]:
    """Match a secret as it stands, as JSON or Python's `repr` escapes it, and with its lines indented."""
    return re.compile(_SPACE.join("".join(map(_escaped_or_not, word)) for word in secret.split()))


def _escaped_or_not(char: str) -> str:
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    octets = char.encode(errors="surrogateescape").hex(" ").split()
    escapes = (
        "".join(f"{_ESCAPE}u{unit}" for unit in units),
        "".join(f"{_ESCAPE}x{octet}" for octet in octets),
        rf"{_ESCAPE}(?:x{ord(char):02x}|U{ord(char):08x})",
    )
    plain = _ESCAPE if char == "\\" else f"(?:{_ESCAPE})?{char}" if char in "\"'/" else re.escape(char)
    return f"(?:(?i:{'|'.join(escapes)})|{plain})"

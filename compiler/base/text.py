"""Bytes into text: the same way for plans, configs, schemas and locks."""

import io
import json
import unicodedata
from pathlib import Path
from typing import Any, Final

MAX_BYTES: Final = 16 * 1024 * 1024


class NotText(ValueError):
    def __init__(self, error: UnicodeDecodeError) -> None:
        self.readable = error.object[: error.start].decode(error.encoding, "replace")
        line = self.readable.count("\n") + 1
        super().__init__(f"byte 0x{error.object[error.start]:02x} on line {line} is not valid {error.encoding.upper()}")


def decode(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark. Every line comes out ending in `\\n`."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding=json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        raise NotText(error) from None


def read_capped(path: Path, limit: int = MAX_BYTES) -> bytes:
    """At most one byte past the limit: enough to refuse a huge file without reading it."""
    with path.open("rb") as file:
        return file.read(limit + 1)


def odd_character(error: Exception) -> str:
    """For a parser's error at a character that an editor does not show as odd, a clause that names it."""
    char = getattr(error, "doc", "")[getattr(error, "pos", 0) :][:1]
    return "" if char.isascii() else f"; the character there is a {unicodedata.name(char, 'control character').lower()}"


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, where JSON readers keep the last."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} stands twice in one object")
        members[key] = value
    return members

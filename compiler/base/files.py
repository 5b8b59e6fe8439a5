"""Read and write files, in the same way for plans, configs, schemas, locks and runs."""

import io
import json
import os
import secrets
import shutil
import time
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

MAX_BYTES: Final = 16 * 1024 * 1024
_SECONDS_FOR_THE_WINNER: Final = 1.0


class NotText(ValueError):
    """Some bytes are not valid in their encoding. `readable` holds the text that comes before them."""

    def __init__(self, error: UnicodeDecodeError) -> None:
        self.readable = error.object[: error.start].decode(error.encoding, "replace")
        line = self.readable.count("\n") + 1
        super().__init__(f"byte 0x{error.object[error.start]:02x} on line {line} is not valid {error.encoding.upper()}")


def read_capped(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Read at most one byte past the limit, which is enough to refuse a huge file without reading it."""
    with path.open("rb") as file:
        return file.read(limit + 1)


def decode(data: bytes) -> str:
    """Decode UTF-8, -16 or -32, with or without a byte-order mark. Every line ending comes out as `\\n`."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding=json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        raise NotText(error) from None


def odd_character(error: Exception) -> str:
    """Return a clause that names the character at a parser's error, if an editor might not show it as odd."""
    char = getattr(error, "doc", "")[getattr(error, "pos", 0) :][:1]
    return "" if char.isascii() else f"; the character there is a {unicodedata.name(char, 'control character').lower()}"


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object for `object_pairs_hook`, and refuse a repeated key, of which `json` would keep the last."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r} stands twice in one object")
        members[key] = value
    return members


def write_atomically(path: Path, content: bytes | Iterable[bytes], *, replace: bool) -> None:
    """Write a file whole or not at all, and wait until it is on the disk.

    Without `replace`, an existing file raises `FileExistsError`, and of two writers only one succeeds.
    """
    path = Path(os.path.realpath(path))
    draft = path.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("xb") as file:
            # A file system that has no modes shows the same one for both, and refuses to set it.
            if replace and path.exists() and path.stat().st_mode != draft.stat().st_mode:
                shutil.copymode(path, draft)
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            _create(path, draft)
        sync_folder(path.parent)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def sync_folder(folder: Path) -> None:
    """Make a file's new name outlast a loss of power."""
    # Windows and some network file systems cannot sync a folder, and the file is whole in any case.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _create(path: Path, draft: Path) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:
        _create_without_hard_links(path, draft)


def _create_without_hard_links(path: Path, draft: Path) -> None:
    """Win the name with an empty file, and then put the draft in its place."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        # The caller may want to read what the winner wrote.
        deadline = time.monotonic() + _SECONDS_FOR_THE_WINNER
        while path.stat().st_size == 0 and time.monotonic() < deadline:
            time.sleep(0.01)
        raise
    try:
        draft.replace(path)
    finally:
        if draft.exists():
            path.unlink()

"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

_CLAIM_SECONDS: Final = 1.0


def write_atomically(path: Path, content: bytes, *, replace: bool) -> None:
    """Without `replace`, an existing file raises `FileExistsError`, and of two writers only one succeeds."""
    path = Path(os.path.realpath(path))
    draft = path.parent / f".{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("xb") as file:
            # A file system that has no modes shows the same one for both, and refuses to set it.
            if replace and path.exists() and path.stat().st_mode != draft.stat().st_mode:
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            _create(path, draft)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _create(path: Path, draft: Path) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        raise
    except OSError:
        _claim_and_fill(path, draft)


def _claim_and_fill(path: Path, draft: Path) -> None:
    """Where there are no hard links, an empty file wins the name, and the draft then takes its place."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        # The caller may want to read what the winner wrote.
        deadline = time.monotonic() + _CLAIM_SECONDS
        while path.stat().st_size == 0 and time.monotonic() < deadline:
            time.sleep(0.01)
        raise
    try:
        draft.replace(path)
    finally:
        if draft.exists():
            path.unlink()

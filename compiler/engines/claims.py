"""One user of a file at a time. The system drops a claim when its process dies, so none is ever stale."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Final

from plan_compiler.base.errors import RunError

# Long enough for another process to finish asking whether the file is claimed.
_PATIENCE_SECONDS: Final = 0.25

if sys.platform == "win32":
    import msvcrt

    def _take(file: BinaryIO, *, is_shared: bool) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

    def _drop(file: BinaryIO) -> None:
        msvcrt.locking(file.fileno(), msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _take(file: BinaryIO, *, is_shared: bool) -> None:
        fcntl.flock(file, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)

    def _drop(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    if not path.parent.is_dir():
        raise RunError(f"{path} cannot be written: there is no folder {path.parent}")
    with _marker(path).open("ab") as marker:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _took(marker, is_shared=False):
            if time.monotonic() > deadline:
                raise RunError(f"{path} is in use by another runner")
            time.sleep(0.01)
        try:
            yield
        finally:
            # Closing is not enough if a handler has forked.
            _drop(marker)


def is_claimed(path: Path) -> bool:
    try:
        with _marker(path).open("rb") as marker:
            if is_free := _took(marker, is_shared=True):
                _drop(marker)
            return not is_free
    except FileNotFoundError:
        return False


def _took(marker: BinaryIO, *, is_shared: bool) -> bool:
    try:
        _take(marker, is_shared=is_shared)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _marker(path: Path) -> Path:
    """A file beside it, since the file itself is replaced at times."""
    return path.with_name(f".{path.name}.claim")

"""The standard streams, which may be closed, full or a terminal."""

import errno
import io
import os
import sys
import time
from contextlib import suppress
from typing import Final, NoReturn, TextIO

from plan_compiler.base.words import printable

_PATIENCE_SECONDS: Final = 1.0


class _Closed(io.RawIOBase):
    """Stands in for a stream that the command was started without, so that only using it is an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    def readinto(self, _: object) -> NoReturn:
        raise OSError(errno.EBADF, "is closed", self.name)

    writable, write = readable, readinto


def prepare_streams() -> None:
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(_Closed("standard input")), "utf-8")
    sys.stdout = _dependable(sys.stdout or io.TextIOWrapper(_Closed("standard output"), "utf-8"))
    sys.stderr = _dependable(sys.stderr or io.StringIO())


def _dependable(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if not isinstance(stream.buffer, io.RawIOBase):
        return stream
    # An unbuffered stream, as under PYTHONUNBUFFERED, drops the rest of a short write without a word.
    encoding, errors = stream.encoding, stream.errors
    return io.TextIOWrapper(io.BufferedWriter(stream.detach()), encoding, errors)


def drop_unwritable_output() -> None:
    """Python would try it once more as it exits, print the error and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                stream.close()


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def complain(error: Exception) -> None:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    with suppress(OSError):
        print(f"plan-compile: {printable(text)}", file=sys.stderr, flush=True)


class Progress:
    """A line on a terminal's standard error, once the work has taken long."""

    def __init__(self, total: int) -> None:
        self._total, self._started, self._is_shown = total, time.monotonic(), False

    def show(self, finished: int) -> None:
        if sys.stderr.isatty() and time.monotonic() - self._started > _PATIENCE_SECONDS:
            print(f"checked {finished:,} of {self._total:,} plans", end="\r", file=sys.stderr, flush=True)
            self._is_shown = True

    def clear(self) -> None:
        if self._is_shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_shown = False

"""A command talks to its user through this module, whether its streams are closed, full or a terminal."""

import errno
import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NoReturn, TextIO

from plan_compiler.base.errors import LockError, RegistryError
from plan_compiler.base.words import printable

# A shell reports this status for a program that SIGPIPE ended. It is never 0, since the work was cut short.
_CLOSED_PIPE: Final = 141
_SECONDS_BEFORE_PROGRESS: Final = 1.0


class UsageError(Exception):
    """The user asked for something that the command cannot do, so it ends with status 2."""


def run_command(program: str, action: Callable[[], int]) -> int:
    """Call `action` and return its exit status. Bad usage, a bad file or lost output gives one line and status 2."""
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(_ClosedStream("standard input")), "utf-8")
    sys.stdout = _lossless(sys.stdout or io.TextIOWrapper(_ClosedStream("standard output"), "utf-8"))
    sys.stderr = _lossless(sys.stderr or io.StringIO())
    try:
        try:
            return action()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except BrokenPipeError:
        return _CLOSED_PIPE
    except (OSError, LockError, RegistryError, UsageError) as error:
        complain(program, error)
        return 2
    finally:
        _drop_unwritable_output()


def complain(program: str, error: Exception) -> None:
    """Print an error as one line on standard error."""
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    with suppress(OSError):
        print(f"{program}: {printable(text)}", file=sys.stderr, flush=True)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


class Progress:
    """A count of the plans checked so far appears on a terminal once the work has taken a second."""

    def __init__(self, total: int) -> None:
        self._total, self._started, self._is_shown = total, time.monotonic(), False

    def show(self, finished: int) -> None:
        if sys.stderr.isatty() and time.monotonic() - self._started > _SECONDS_BEFORE_PROGRESS:
            print(f"checked {finished:,} of {self._total:,} plans", end="\r", file=sys.stderr, flush=True)
            self._is_shown = True

    def clear(self) -> None:
        if self._is_shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._is_shown = False


class _ClosedStream(io.RawIOBase):
    """A stand-in for a stream that the command was started without, so that only using it is an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def readable(self) -> bool:
        return True

    def readinto(self, _: object) -> NoReturn:
        raise OSError(errno.EBADF, "is closed", self.name)

    writable, write = readable, readinto


def _lossless(stream: TextIO) -> TextIO:
    """Return the stream, set to escape what it cannot encode and to report a write that falls short."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if not isinstance(stream.buffer, io.RawIOBase):
        return stream
    # An unbuffered stream, as under PYTHONUNBUFFERED, drops the rest of a short write without a word.
    encoding, errors = stream.encoding, stream.errors
    return io.TextIOWrapper(io.BufferedWriter(stream.detach()), encoding, errors)


def _drop_unwritable_output() -> None:
    """Close a stream that cannot be flushed, or Python would try again as it exits and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                stream.close()

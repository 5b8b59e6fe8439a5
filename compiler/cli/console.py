"""Where the command's output goes."""

import io
import os
import re
import sys
import time
from pathlib import Path
from typing import Final, TextIO

from plan_compiler.cli.options import UsageError
from plan_compiler.files import write_atomically
from plan_compiler.registry.text import read_capped
from plan_compiler.words import printable

_PATIENCE_SECONDS: Final = 1.0


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def complain(error: Exception) -> None:
    text = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    print(f"plan-compile: {printable(text)}", file=sys.stderr)


def deliver(text: str, path: Path | None) -> None:
    """As UTF-8, whatever the terminal's encoding."""
    content = text.encode(errors="backslashreplace")
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    elif path.is_file() and re.search(rb'(?<!\\)"lock_version"\s*:', read_capped(path)):
        raise UsageError(f"{path} is a lock, and a lock is never replaced")
    else:
        write_atomically(path, content, replace=True)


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

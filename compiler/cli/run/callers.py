"""Who has called `plan-run`: the user's login name, and whether a step's command is behind the call."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from plan_compiler.workers.command_worker import STEP_VARIABLE, watched_group


def login_name() -> str:
    """Ask the system, since anybody can set `USER` or `LOGNAME`."""
    if sys.platform == "win32":
        return os.getlogin()
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def is_inside_a_step() -> bool:
    """Tell whether a step's command has started this process.

    Where there is a /proc, a cleared environment does not hide that: the command leads a session, which a watchdog
    names. Only a process that has left both its environment and all of its ancestry behind goes unseen.
    """
    if STEP_VARIABLE in os.environ:
        return True
    lineage = {number for pair in _lineage() for number in pair}
    marker = f"\0{STEP_VARIABLE}=".encode()
    if any(marker in b"\0" + _read(number, "environ") for number in lineage):
        return True
    words = (_read(folder.name, "cmdline").split(b"\0")[:-1] for folder in Path("/proc").glob("[0-9]*"))
    return any(watched_group(list(map(os.fsdecode, each))) in lineage for each in words)


def _lineage() -> Iterator[tuple[str, str]]:
    """Yield the id and the session of this process and of each of its ancestors."""
    number = str(os.getpid())
    # The program's name comes before these fields, in brackets, and may hold anything.
    while fields := _read(number, "stat").rpartition(b")")[2].decode().split():
        yield number, fields[3]
        number = fields[1]


def _read(process: str, part: str) -> bytes:
    with suppress(OSError):
        return Path("/proc", process, part).read_bytes()
    return b""

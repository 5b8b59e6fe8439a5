"""Write a command's document, and never over a file that the user relies on."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from plan_compiler.base.files import read_capped, write_atomically
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import LoadedConfig, schemas_named_in
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME, find_config

# Each entry says what a file is to the user, and gives its path or its open descriptor.
Protected: TypeAlias = Iterable[tuple[str, Path | int]]


def write_output(content: str | bytes, output: Path | None, protected: Protected = ()) -> None:
    """Write to a file, whole or not at all, or else to standard output. Text goes as UTF-8."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    sys.stdout.flush()
    sys.stderr.flush()
    if output is None or is_same_file(output, 1):
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    elif is_same_file(output, 2):
        sys.stderr.buffer.write(content)
        sys.stderr.flush()
    elif is_stream(output):
        try:
            # Any other mode would empty a file that the shell has opened to append to.
            with output.open("ab") as stream:
                stream.write(content)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output)) from None
    else:
        refuse_to_replace(output, protected)
        if output.exists() and (record := _record_in(output)):
            raise UsageError(f"{output} is {record}, and {record} is never replaced")
        write_atomically(output, content, replace=True)


def is_stream(output: Path) -> bool:
    """Tell whether a path is a device, a pipe or an open descriptor, which is written to and never replaced."""
    is_descriptor = output.parent.match("/dev/fd") or is_same_file(output, 1) or is_same_file(output, 2)
    return is_descriptor or (output.exists() and not output.is_file())


def refuse_to_replace(output: Path, protected: Protected) -> None:
    if output.name.lower() == CONFIG_NAME:
        raise UsageError(f"{output} has the name of a config; give -o another file")
    for role, path in protected if output.exists() else ():
        if is_same_file(output, path):
            raise UsageError(f"{output} is {role}, which would be lost; give -o another file")


def config_files(config: LoadedConfig | None, plan: Path | None, output: Path | None) -> Iterator[tuple[str, Path]]:
    """Yield the files of the config in use, and of each config that a search from here might find."""
    for found in {find_config(plan), find_config(None), find_config(output), BUNDLED_CONFIG}:
        yield "a config", found
        yield from ((f"a schema that {found} names", schema) for schema in schemas_named_in(found))
    if config:
        files = [*config.files, output] if output and config.names(output) else config.files
        yield from ((f"a part of the config {config.registry.source}", file) for file in files)


def is_same_file(path: Path, other: Path | int) -> bool:
    try:
        return os.path.samefile(path, other)  # noqa: PTH121 (only this one takes a descriptor)
    except (OSError, ValueError):
        return False


def _record_in(path: Path) -> str | None:
    """Say whether a file is a lock or a run file, even a damaged one, and return None for any other."""
    # Without its zero bytes, the key reads the same in UTF-8, -16 and -32.
    content = read_capped(path, min(path.stat().st_size, MAX_STORED_BYTES)).replace(b"\0", b"")
    found = re.search(rb'(?<!\\)"(lock|run_file)_version"\s*:', content)
    return f"a {found[1].decode().replace('_', ' ')}" if found else None

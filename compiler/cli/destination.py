"""Where a document goes, and which files it may never replace."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from plan_compiler.base.files import write_atomically
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.text import read_capped
from plan_compiler.cli.config_files import schemas_named_in
from plan_compiler.cli.options import UsageError
from plan_compiler.read.load import spec_directory_of
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME, find_config

_MOST_LINKS: Final = 40


def is_stream(output: Path | None) -> bool:
    """Standard output, another open descriptor, a device or a pipe: written to, and never replaced."""
    return output is None or _descriptor(output) is not None or (output.exists() and not output.is_file())


def deliver(content: str | bytes, plan: Path | None, options: Namespace) -> None:
    """To `-o`, or else to standard output. Text goes as UTF-8, whatever the terminal's encoding."""
    output: Path | None = options.output
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    sys.stdout.flush()
    sys.stderr.flush()
    if output is None:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
    elif is_stream(output):
        # Opened again by its name, a file that the shell appends to would be emptied.
        descriptor = _descriptor(output)
        try:
            with output.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as stream:
                stream.write(content)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output)) from None
    else:
        refuse_to_replace(output, plan, options)
        if output.exists() and _is_lock(output):
            raise UsageError(f"{output} is a lock, and a lock is never replaced")
        write_atomically(output, content, replace=True)


def refuse_to_replace(output: Path, plan: Path | None, options: Namespace) -> None:
    if output.name.lower() == CONFIG_NAME:
        raise UsageError(f"{output} has the name of a config; give -o another file")
    if output.exists():
        for role, path in _relied_on(output, plan, options):
            if _is_same(output, path):
                raise UsageError(f"{output} is {role}, which would be lost; give -o another file")


def is_the_plan(output: Path, plan: Path | None) -> bool:
    """A plan without a path is whatever standard input reads."""
    return _is_same(output, plan or 0)


def _relied_on(output: Path, plan: Path | None, options: Namespace) -> Iterator[tuple[str, Path | int]]:
    for config in {options.config, find_config(plan), find_config(None), find_config(output), BUNDLED_CONFIG} - {None}:
        yield "a config", config
        yield from ((f"a schema that {config} names", schema) for schema in schemas_named_in(config))
    if options.config:
        yield from ((f"a part of the config {options.config}", file) for file in options.named_config.files)
    yield from (("the saved run", run) for run in (options.continuing, options.run) if run)
    if options.baseline:
        yield "the baseline", options.baseline
    if options.emit:
        yield "the plan", plan or 0
        if plan and (spec := spec_directory_of(plan)):
            for pattern in ("SPEC-*.md", "stories/*.md", "tasks/*.md"):
                yield from (("a part of the plan", page) for page in spec.glob(pattern))


def _is_lock(path: Path) -> bool:
    """Even a damaged one. Without its zero bytes, the key reads the same in UTF-8, -16 and -32."""
    content = read_capped(path, min(path.stat().st_size, MAX_STORED_BYTES)).replace(b"\0", b"")
    return re.search(rb'(?<!\\)"lock_version"\s*:', content) is not None


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        if re.fullmatch("[0-9]{1,9}", path.name) and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return next((number for number in (1, 2) if path.is_file() and _is_same(path, number)), None)


def _is_same(path: Path, other: Path | int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(other) if isinstance(other, int) else other.stat())
    except (OSError, ValueError):
        return False

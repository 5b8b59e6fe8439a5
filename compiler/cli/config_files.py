"""The config that `--config` names, and the files that any config rests on."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import tomli
from attrs import frozen

from plan_compiler.base.text import decode, read_capped
from plan_compiler.registry import Registry
from plan_compiler.registry.python_config import Reference


@frozen
class NamedConfig:
    registry: Registry
    #: Its own file, and each that it names, imports or reads.
    files: frozenset[Path]


def named_config(name: Path) -> NamedConfig:
    if Reference.parse(str(name)) is None:
        return NamedConfig(Registry.load(name), frozenset([name, *schemas_named_in(name)]))
    with chdir(Path.cwd()), _output_on_standard_error(), _files_opened() as opened:
        registry = Registry.load(name)
    # A module that comes from its cached bytecode is never opened.
    imported = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    return NamedConfig(registry, frozenset(map(Path, [*opened, *filter(None, imported)])))


def schemas_named_in(config: Path) -> list[Path]:
    """Of a config that need not be the one in use, and so need not be valid."""
    with suppress(OSError, ValueError, RecursionError):
        kinds = tomli.loads(decode(read_capped(config))).get("kinds") if config.is_file() else None
        tables = kinds.values() if isinstance(kinds, dict) else ()
        stated = (table.get("schema") for table in tables if isinstance(table, dict))
        return [config.parent / name for name in stated if isinstance(name, str)]
    return []


@contextmanager
def _output_on_standard_error() -> Iterator[None]:
    """The descriptor too, which a child process or a native library writes to."""
    streams, kept = {name: getattr(sys, name) for name in ("stdout", "__stdout__")}, os.dup(1)
    os.dup2(2, 1)
    # A stream of its own, which it may wrap, keep or close.
    lent = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    vars(sys).update(dict.fromkeys(streams, lent))
    try:
        yield
    finally:
        with suppress(ValueError):
            lent.flush()
        vars(sys).update(streams)
        os.dup2(kept, 1)
        os.close(kept)
        # Registered last, it runs before any exit handler of the config.
        atexit.register(os.dup2, 2, 1)


@contextmanager
def _files_opened() -> Iterator[list[str]]:
    opened: list[str] = []
    is_listening = True

    def note(event: str, arguments: tuple[object, ...]) -> None:
        if is_listening and event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            opened.append(os.path.realpath(os.fsdecode(arguments[0])))

    # Python has no way to take such a hook off again.
    sys.addaudithook(note)
    try:
        yield opened
    finally:
        is_listening = False

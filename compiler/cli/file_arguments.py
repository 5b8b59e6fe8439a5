"""Read the files that flags name: a config, or a JSON document."""

import json
import os
import re
import sys
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import tomli
from attrs import frozen

from plan_compiler.base.files import MAX_BYTES, decode, read_capped, unique_keys
from plan_compiler.base.json_values import Json
from plan_compiler.cli.console import UsageError
from plan_compiler.registry import Registry
from plan_compiler.registry.python_config import PythonConfig


@frozen
class LoadedConfig:
    """A config that `--config` names has been loaded, and rests on these files."""

    registry: Registry
    #: A TOML config rests on its own file and its schemas, and a Python config on every module that is imported.
    files: frozenset[Path]
    is_python: bool = False
    #: The user's own modules that came in with a Python config.
    sources: tuple[Path, ...] = ()

    def names(self, file: Path) -> bool:
        """Tell whether a string in the config's Python source ends with this file's name."""
        pattern = rb"""["'/\\]%s["']""" % re.escape(os.fsencode(file.name))
        return any(re.search(pattern, source.read_bytes()) for source in self.sources)


def load_config(name: Path) -> LoadedConfig:
    """Load a config. One in Python may print or change directory, and neither disturbs the command."""
    if PythonConfig.parse(str(name)) is None:
        return LoadedConfig(Registry.load(name), frozenset([name, *schemas_named_in(name)]))
    before = _imported_files()
    # The config gets a stream of its own, because it may wrap, keep or close `sys.stdout`.
    errors = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    with chdir(Path.cwd()), redirect_stdout(errors):
        registry = Registry.load(name)
    files = _imported_files()
    sources = (file for file in files - before if "site-packages" not in file.parts and file.is_file())
    return LoadedConfig(registry, files, is_python=True, sources=tuple(sources))


def schemas_named_in(config: Path) -> list[Path]:
    """Return the schema files that a TOML config names. It need not be the config in use, and so need not be valid."""
    with suppress(OSError, ValueError, RecursionError):
        kinds = tomli.loads(decode(read_capped(config))).get("kinds") if config.is_file() else None
        tables = kinds.values() if isinstance(kinds, dict) else ()
        stated = (table.get("schema") for table in tables if isinstance(table, dict))
        return [config.parent / name for name in stated if isinstance(name, str) and "\0" not in name]
    return []


def json_in(path: Path, limit: int = MAX_BYTES) -> Json:
    """Read a JSON file of at most `limit` bytes, or raise `UsageError` with the cause."""
    if len(content := read_capped(path, limit)) > limit:
        raise UsageError(f"{path}: it is over {limit // 2**20} MiB")
    try:
        return json.loads(decode(content), object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: does not parse as JSON: {error}") from None


def _imported_files() -> frozenset[Path]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return frozenset(map(Path, filter(None, files)))

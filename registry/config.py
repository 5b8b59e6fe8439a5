"""Find and read `artifacts.config.toml`."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Final

import tomli

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.files import MAX_BYTES, NotText, decode, odd_character, read_capped, unique_keys
from plan_compiler.base.json_values import Json, NotJson, plain_copy
from plan_compiler.registry.config_shape import check_shape, checked_table
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.project import checked_project
from plan_compiler.registry.schema import Schema

CONFIG_NAME: Final = "artifacts.config.toml"
BUNDLED_CONFIG: Final = Path(__file__).parent.parent / CONFIG_NAME


def find_config(plan: Path | None) -> Path:
    """Return the nearest config upward from the plan, then from the working directory, or else the bundled one."""
    starts = [Path.cwd()] if plan is None else [plan.resolve(), Path.cwd()]
    candidates = (folder / CONFIG_NAME for start in starts for folder in _up_to_repository_root(start))
    # A broken link counts as found: passing over it would drop the project's gates without a word.
    return next((path for path in candidates if path.exists() or path.is_symlink()), BUNDLED_CONFIG)


def _up_to_repository_root(start: Path) -> Iterator[Path]:
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return


def read_config(path: Path, read: Callable[[Path], bytes]) -> dict[str, Any]:
    """Read a config into the keyword arguments of a `Registry`."""
    config = _parse(path, tomli.loads, read)
    check_shape(config)
    kinds = {}
    for name, table in config["kinds"].items():
        with concerning(f"kinds.{name}"):
            kinds[name] = Kind(**table | {"schema": _schema(table["schema"], path.parent, read)})
    return {
        "kinds": kinds,
        "gates": [Gate(**gate) for gate in config.get("gates", ())],
        "warnings": config.get("warnings", {}),
        "workers": config.get("workers", {}),
        "people": config.get("people", {}),
        "project": checked_project(config.get("project", {}), path.parent),
        **config.get("plan", {}),
    }


def read_file(path: Path) -> bytes:
    try:
        return read_capped(path)
    except (OSError, ValueError) as error:
        raise RegistryError(f"cannot be read: {getattr(error, 'strerror', error)}") from None


def _schema(stated: str | dict[str, Json], folder: Path, read: Callable[[Path], bytes]) -> Schema | Json:
    if not isinstance(stated, str):
        return stated
    with concerning(f"schema: {folder / stated}"):
        return Schema(_parse(folder / stated, lambda text: json.loads(text, object_pairs_hook=unique_keys), read))


def _parse(path: Path, loads: Callable[[str], Json], read: Callable[[Path], bytes]) -> Json:
    data = read(path)
    if len(data) > MAX_BYTES:
        raise RegistryError("is larger than 16 MiB")
    try:
        return plain_copy(loads(decode(data)))
    except NotText as error:
        raise RegistryError(f"{error}; save the file as UTF-8") from None
    except NotJson as error:
        raise RegistryError(error.located()) from None
    except ValueError as error:
        raise RegistryError(f"does not parse: {error}{odd_character(error)}") from None
    except RecursionError:
        raise RegistryError("is nested too deeply") from None


def checked_workers(workers: Mapping[str, Json], kinds: Collection[str]) -> dict[str, Json]:
    """Return a copy of the `workers` table, or raise a `RegistryError` that names the key at fault."""
    table: dict[str, Json] = {} if workers == {} else checked_table("workers", workers)
    for name in table.get("kinds", ()):
        if name not in kinds:
            raise RegistryError(f"workers.kinds.{name}: `{name}` is not a kind; use one of {', '.join(kinds)}")
    return table

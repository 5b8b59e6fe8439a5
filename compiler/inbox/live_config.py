"""Open a project under its config as that is now, for one request or one round of the server."""

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final

from plan_compiler.registry import Registry
from plan_compiler.registry.python_config import PythonConfig
from plan_compiler.workers.project_runs import ProjectRuns

#: An SQL test of a row of `plan_runs`, given the config's name: the run was not started under another config.
IS_OURS: Final = "coalesce(CASE WHEN json_valid(config) THEN json_extract(config, '$.config') END = ?, 1)"


class LiveConfig:
    """A project's config, which may change while a server runs."""

    def __init__(self, path: Path, load: Callable[[Path], Registry] = Registry.load) -> None:
        self.path, self._load, self._mutex = path, load, threading.Lock()
        # For a config in Python: the file and the source of each module in its folder, and what they gave.
        self._sources: dict[str, tuple[Path, bytes | None]] = {}
        self._registry: Registry | None = None

    @contextmanager
    def opened(self) -> Iterator[ProjectRuns]:
        """Give the project with a connection of its own, or raise `RegistryError` if the config cannot be read."""
        project = ProjectRuns(self.path, load=self._imported)
        # Without a config, `store` would be the default one.
        _ = project.registry
        with closing(project.store.database):
            yield project

    def _imported(self, path: Path) -> Registry:
        """Python imports a module once, so those beside the config are forgotten when one of them changes."""
        with self._mutex:
            if self._registry is None or any(_read(file) != source for file, source in self._sources.values()):
                self._registry = None
                for name in self._sources:
                    if cached := getattr(sys.modules.pop(name, None), "__cached__", None):
                        # Bytecode is taken to be current if its source has the same size, and time in seconds.
                        with suppress(OSError):
                            Path(cached).unlink()
                importlib.invalidate_caches()
                self._registry = self._load(path)
                self._sources = {name: (file, _read(file)) for name, file in _modules_beside(path)}
            return self._registry


def _modules_beside(config: Path) -> Iterator[tuple[str, Path]]:
    python = PythonConfig.parse(str(config))
    assert python
    own = python.module if isinstance(python.module, Path) else Path(sys.modules[python.module].__file__ or "")
    folder = own.resolve().parent
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and name != "__main__" and Path(file).resolve().parent == folder:
            yield name, Path(file)


def _read(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None

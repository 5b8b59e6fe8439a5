"""Import a registry that is built in Python. That runs the user's code, so no search ever leads here."""

from __future__ import annotations

import filecmp
import importlib.util
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Final, TypeVar

from attrs import frozen

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.words import clipped, names, quote
from plan_compiler.registry.config import read_file

_Wanted = TypeVar("_Wanted")

_DEFAULT_VARIABLE: Final = "registry"
# The command exits with this plus the number of a signal that stops it.
_SIGNALLED: Final = 128

# The import path is shared by all threads, and one config may load another.
_importing = threading.RLock()
_config_folders: set[Path] = set()


@frozen
class PythonConfig:
    """A Python config is a variable in a module, which is given by its file or by its dotted name."""

    module: Path | str
    variable: str

    @classmethod
    def parse(cls, text: str) -> PythonConfig | None:
        """Read `team.py`, `team.py:name` or `module:name`. Any other text is the path of a TOML config: return None."""
        if text.lower().endswith(".py"):
            return cls(Path(text), _DEFAULT_VARIABLE)
        module, _, variable = text.rpartition(":")
        if module.lower().endswith(".py"):
            return cls(Path(module), variable)
        is_module = all(part.isidentifier() for part in (*module.split("."), variable))
        return cls(module, variable) if is_module and not Path(text).exists() else None

    def value(self, wanted: type[_Wanted]) -> _Wanted:
        """Import the module and return the variable. Whatever goes wrong is raised as a `RegistryError`."""
        module = _import_file(self.module) if isinstance(self.module, Path) else _import_name(self.module)
        with _as_registry_error():
            found = getattr(module, self.variable, None)
        if isinstance(found, wanted):
            return found
        others = [name for name, value in vars(module).items() if isinstance(value, wanted)]
        advice = f"name {names(others, 'or')} after a colon" if others else f"set it to a `{wanted.__name__}(...)`"
        if self.variable not in vars(module):
            raise RegistryError(f"has no variable {quote(self.variable)}; {advice}")
        raise RegistryError(f"{quote(self.variable)} is of type {quote(type(found).__name__)}; {advice}")


def _import_name(name: str) -> ModuleType:
    with _on_import_path(Path.cwd()), _as_registry_error():
        return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Import a file under the name that the user's program would use, so that both get the same classes."""
    read_file(path)
    path = path.resolve()
    root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    with _on_import_path(root, path.parent), _as_registry_error():
        _refuse_namesakes(path)
        return importlib.import_module(name) if _leads_to(name, path) else _import_under_its_path(path)


def _refuse_namesakes(config: Path) -> None:
    """Refuse a config that could silently be given another config's `models.py` in place of the one beside it."""
    _config_folders.add(config.parent)
    for own in sorted(set(config.parent.glob("*.py")) - {config}):
        loaded = Path(getattr(sys.modules.get(own.stem), "__file__", None) or "")
        if loaded.parent in _config_folders and not filecmp.cmp(own, loaded, shallow=False):
            raise RegistryError(f"{quote(own.stem)} is already imported from {loaded}; rename {own}, or use a package")


def _leads_to(name: str, path: Path) -> bool:
    """Tell whether importing a name gives this file. It does not for `json.py`, or for a second `team.py`."""
    try:
        spec = None if name in sys.stdlib_module_names or "." in path.stem else importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _import_under_its_path(path: Path) -> ModuleType:
    name = f"<config {path}>".replace(".", "_")
    if name not in sys.modules:
        # pydantic looks up a class's module by name while the file is still running.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            SourceFileLoader(name, str(path)).exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _on_import_path(first: Path, *others: Path) -> Iterator[None]:
    """Search `first` before all else. The folders then stay at the end, for a validator that imports when called."""
    with _importing:
        importlib.invalidate_caches()
        sys.path.extend(str(folder) for folder in (first, *others) if str(folder) not in sys.path)
        sys.path.insert(0, str(first))
        try:
            yield
        finally:
            if str(first) in sys.path:
                sys.path.remove(str(first))


@contextmanager
def _as_registry_error() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > _SIGNALLED:
            raise
        raise RegistryError(_in_words(error)) from error


def _in_words(error: BaseException) -> str:
    """Describe an error in one line, with the last place in the user's own code that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    if isinstance(error, SystemExit):
        problem = f"it exits with {error.code!r} as it is imported"
    elif isinstance(error, RegistryError):
        problem = str(error)
    else:
        problem = " ".join(traceback.format_exception_only(error)[0].split())
    places = [
        f"{frame.f_code.co_filename}, line {line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (name := str(frame.f_globals.get("__name__")).partition(".")[0]) not in sys.stdlib_module_names
        and name != "plan_compiler"
        and (frame.f_code.co_name == "<module>" or "site-packages" not in frame.f_code.co_filename)
    ]
    return "".join(places[-1:]) + clipped(problem, 600)

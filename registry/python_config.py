"""A registry that is built in Python. Loading it runs the user's code, so no search ever leads here."""

from __future__ import annotations

import importlib
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Final, TypeVar

from attrs import frozen

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.words import clipped, names, quote
from plan_compiler.registry.config import read_file

_Wanted = TypeVar("_Wanted")

_USUAL_NAME: Final = "registry"
# The command leaves with this plus the number of a signal that stops it.
_SIGNALLED: Final = 128

# The import path is shared by all threads, and one config may load another.
_importing = threading.RLock()
# The top-level modules that came from beside a config, and their files.
_neighbours: dict[str, str] = {}


@frozen
class Reference:
    """A variable in a file, or in a module that is given by its dotted name."""

    home: Path | str
    name: str

    @classmethod
    def parse(cls, text: str) -> Reference | None:
        """None for the path of a TOML config."""
        if text.lower().endswith(".py"):
            return cls(Path(text), _USUAL_NAME)
        home, _, name = text.rpartition(":")
        if home.lower().endswith(".py"):
            return cls(Path(home), name)
        is_module = all(part.isidentifier() for part in (*home.split("."), name))
        return cls(home, name) if is_module and not Path(text).exists() else None

    def value(self, wanted: type[_Wanted]) -> _Wanted:
        with _importing:
            module = _from_file(self.home) if isinstance(self.home, Path) else _from_name(self.home)
        with _reported():
            found = getattr(module, self.name, None)
        if isinstance(found, wanted):
            return found
        others = [name for name, value in vars(module).items() if isinstance(value, wanted)]
        advice = f"name {names(others, 'or')} after a colon" if others else f"set it to a `{wanted.__name__}(...)`"
        if self.name not in vars(module):
            raise RegistryError(f"has no variable {quote(self.name)}; {advice}")
        raise RegistryError(f"{quote(self.name)} is of type {quote(type(found).__name__)}; {advice}")


def _from_name(name: str) -> ModuleType:
    with _searching(Path.cwd()), _reported():
        return importlib.import_module(name)


def _from_file(path: Path) -> ModuleType:
    """Under the name that the program would import it by, so that both have the same classes."""
    read_file(path)
    path = path.resolve()
    root = next((folder for folder in path.parents if not (folder / "__init__.py").is_file()), path.parent)
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    with _searching(root, path.parent), _reported():
        if path.suffix == ".py" and "." not in "".join(parts) and _is_free_for(parts[0], root):
            return importlib.import_module(name)
        return _under_its_own_name(path)


def _is_free_for(name: str, folder: Path) -> bool:
    """Whether importing that name gives the one in this folder, and hides no standard module."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = None if name in sys.stdlib_module_names else _origin(name, folder)
    return origin is not None and Path(origin).resolve() == Path(_origin(name, folder) or "")


def _under_its_own_name(path: Path) -> ModuleType:
    name = f"<config {path}>".replace(".", "_")
    if name not in sys.modules:
        # pydantic looks a class's module up there while the file is still running.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


@contextmanager
def _searching(first: Path, *others: Path) -> Iterator[None]:
    """The folders stay at the end of the import path, for a validator that imports when it is called."""
    importlib.invalidate_caches()
    folders = [first, *others]
    _forget_namesakes(folders)
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)
    sys.path.insert(0, str(first))
    before = set(sys.modules)
    try:
        yield
    finally:
        if str(first) in sys.path:
            sys.path.remove(str(first))
        for name in (name for name in sys.modules.keys() - before if "." not in name):
            file = getattr(sys.modules[name], "__file__", None)
            if file and file in (_origin(name, folder) for folder in folders):
                _neighbours[name] = file


def _forget_namesakes(folders: list[Path]) -> None:
    """Two configs may each have a `models.py` beside them, and the second must not be given the first one's."""
    for name, file in list(_neighbours.items()):
        if next(filter(None, (_origin(name, folder) for folder in folders)), file) != file:
            del _neighbours[name]
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]


def _origin(name: str, folder: Path) -> str | None:
    spec = PathFinder.find_spec(name, [str(folder)])
    return spec.origin if spec else None


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int) and error.code > _SIGNALLED:
            raise
        raise RegistryError(_in_words(error)) from error


def _in_words(error: BaseException) -> str:
    """With the last line of the user's own code that led to it."""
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

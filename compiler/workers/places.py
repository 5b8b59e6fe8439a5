"""Where a project's runs are kept, and the signposts to runs that were started from another project's folder."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen
from platformdirs import user_state_path

from plan_compiler.base.files import write_atomically
from plan_compiler.registry.config import BUNDLED_CONFIG
from plan_compiler.registry.python_config import PythonConfig


def is_module(config: Path) -> bool:
    """Tell whether a config is named as `module:name`, and so has no path."""
    python = PythonConfig.parse(str(config))
    return python is not None and isinstance(python.module, str)


def project_of(config: Path) -> Path:
    """Return the folder of a config, or the working directory if it has none of its own."""
    return (Path() if config == BUNDLED_CONFIG else config.parent).resolve()


def state_root() -> Path:
    return user_state_path("plan-run", appauthor=False)


def state_folder(project: Path) -> Path:
    """Return the user's own folder for a project, where a worker that cleans or resets that cannot reach."""
    return state_root() / f"{project.name[:40]}-{_fingerprint(project)}"


def make_state_folder(folder: Path) -> None:
    # A run holds its inputs and answers, which are for its owner alone.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def make_database_file(path: Path, project: Path) -> None:
    """Create an empty database for those who may write its folder, since they could replace it anyway.

    A missing folder is made only inside the project. Elsewhere it may be a disk that is not mounted, and a new ledger
    there would know of no payment. Whatever goes wrong here is told by the first write.
    """
    with suppress(OSError):
        if path.resolve().is_relative_to(project.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
        folder = path.parent.stat()
        writers = 0 if folder.st_mode & stat.S_ISVTX else folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        path.touch(0o600, exist_ok=False)
        if writers:
            path.chmod(0o600 | writers | writers << 1)
            if hasattr(os, "chown"):
                os.chown(path, -1, folder.st_gid)


@frozen
class Signpost:
    """Says that a name, typed in one project, means this run of that config."""

    config: Path
    name: str

    def put_up(self, folder: Path) -> None:
        """Write it into the folder that a project's state folder has for the typed name."""
        make_state_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        content = json.dumps([str(self.config), self.name]).encode()
        write_atomically(folder / f"{_fingerprint(self.config)}.signpost", content, replace=True)

    @classmethod
    def all_in(cls, folder: Path) -> Iterator["Signpost"]:
        for file in sorted(folder.glob("*.signpost")):
            with suppress(OSError, ValueError, TypeError):
                config, name = json.loads(file.read_bytes())
                yield cls(Path(config), name)


def _fingerprint(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]

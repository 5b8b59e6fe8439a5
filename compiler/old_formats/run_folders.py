"""Read `plan-run`'s folders of format 1: `PROJECT/NAME/run.jsonl` in the user's state folder, beside `config`.

That file holds the path of the run's config. PROJECT is where the run was started, which need not be where that is.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.files import sync_folder
from plan_compiler.engines.store import Store, StoredLog
from plan_compiler.old_formats.run_files import out_of_use

# A run's file has these names in turn. From the second on, an earlier release no longer finds it.
_IN_USE, _LEAVING, _MIGRATED = "run.jsonl", "run.leaving", "run.migrated"
_CONFIG: Final = "config"


@frozen
class RunFolder:
    path: Path
    config: Path

    @contextmanager
    def leaving(self) -> Iterator[StoredLog | None]:
        """Give the run, to be copied. Until the block has ended well, even a kill leaves it to be given again."""
        with out_of_use(self.path / _IN_USE):
            file = next(filter(Path.exists, (self.path / _LEAVING, self.path / _IN_USE)), None)
            if file is None:
                # Another process has just done this.
                yield None
                return
            log = Store(file).log()
            try:
                log.read()
                if log.saved is None:
                    raise RunError(f"{file} holds no run; delete it to free its name")
                log.put(log.state)
            finally:
                log.database.close()
            file.replace(self.path / _LEAVING)
            sync_folder(self.path)
            yield log
            (self.path / _LEAVING).replace(self.path / _MIGRATED)


def run_folders(root: Path) -> Iterator[RunFolder]:
    """Yield the folders that are still to be migrated."""
    for path in sorted({file.parent for name in (_IN_USE, _LEAVING) for file in root.glob(f"*/*/{name}")}):
        config = path / _CONFIG
        yield RunFolder(path, Path(os.fsdecode(config.read_bytes()) if config.exists() else "artifacts.config.toml"))

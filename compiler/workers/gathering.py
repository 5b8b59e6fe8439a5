"""Move a project's runs into its store: from the folders of an earlier release, and from the default store.

A run is copied in one transaction, and only then taken from where it was. After a kill it is found in both places, and
the copy that is there already stands.
"""

from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Final

from attrs import Factory, frozen

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.words import quote
from plan_compiler.engines.store import Store, StoredLog
from plan_compiler.old_formats.run_folders import run_folders
from plan_compiler.workers.places import (
    Signpost,
    is_module,
    make_database_file,
    make_state_folder,
    project_of,
    state_folder,
    state_root,
)
from plan_compiler.workers.run_notes import RunNote

DEFAULT_STORE: Final = "runs.db"


@frozen
class Gathering:
    """The moving of runs into the store of `config`, and what has come of it."""

    store: Store
    config: Path
    #: Why each run that is still elsewhere could not be moved. Its name is taken all the same.
    stuck: dict[str, Exception] = Factory(dict)
    #: What the user must be told.
    notices: list[str] = Factory(list)

    def gather(self) -> None:
        project = project_of(self.config)
        home = state_folder(project)
        is_stated = self.store.database.path != (home / DEFAULT_STORE).resolve()
        if is_stated:
            self._from_default_store(home / DEFAULT_STORE)
        # A run that was filed in its own project has the first right to its name.
        for folder in sorted(run_folders(state_root()), key=lambda folder: folder.path.parent != home):
            config, name = folder.config, folder.path.name
            is_ours = project_of(config) == project if config.is_absolute() else folder.path.parent == home
            if not is_ours or (is_stated and config.name != self.config.name):
                continue
            try:
                with folder.leaving() as log:
                    if log:
                        log.config = RunNote(config.name).to_text()
                        place = config if is_module(config) else project / config.name
                        Signpost(place, self._copy(log, name)).put_up(folder.path)
            except (OSError, RunError) as error:
                self.stuck[name] = error

    def _from_default_store(self, path: Path) -> None:
        with closing((old := Store(path)).database):
            for name in old.names():
                try:
                    with old.database.transaction():
                        (log := old.log(name)).read()
                        if log.saved is None or RunNote.of(log).config != self.config.name:
                            continue
                        if log.is_live:
                            raise RunInUse(
                                f"{log.place} is in use, and moves to the project's store once it is at rest"
                            )
                        log.put(log.state)
                        self._copy(log, name)
                        log.delete()
                except RunError as error:
                    self.stuck[name] = error

    def _copy(self, log: StoredLog, name: str) -> str:
        """Return the name under which the store has the run."""
        database = self.store.database
        assert database.path and log.saved
        make_state_folder(state_folder(project := project_of(self.config)))
        make_database_file(database.path, project)
        with database.transaction():
            for number in count(1):
                (held := self.store.log(name if number == 1 else f"{name}.{number}")).read()
                if held.saved is None:
                    log.copy_to(database, held.name)
                elif held.saved.id != log.saved.id:
                    continue
                elif not held.saved.begins_with(log.saved):
                    raise RunError(f"{log.place} has gone on since it was copied to {held.place}; delete one of them")
                break
        if held.name != name:
            self.notices.append(
                f"Two runs were named {quote(name)}. The one from {log.database.place} is now {quote(held.name)}."
            )
        return held.name

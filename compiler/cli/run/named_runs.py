"""Find the run that a name on the command line means, and spell the commands on it."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Final

from attrs import frozen

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.words import names, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import load_config
from plan_compiler.old_formats.run_folders import run_folders
from plan_compiler.registry.config import BUNDLED_CONFIG, CONFIG_NAME, find_config
from plan_compiler.workers.places import Signpost, is_module, make_state_folder, project_of, state_folder, state_root
from plan_compiler.workers.project_runs import ProjectRuns

_NAME: Final = re.compile(r"\w[\w.-]*")
_LONGEST_NAME_BYTES: Final = 200


def project_runs(config: Path | None) -> ProjectRuns:
    return ProjectRuns(config, load=lambda name: load_config(name).registry)


@frozen
class NamedRun:
    """A run of a project, which need not have started."""

    runs: ProjectRuns
    name: str
    #: The `--config` that a later command needs to find the run from here.
    named_config: Path | None

    @property
    def folder(self) -> Path:
        """The user's own folder for the run's draft and its page."""
        return self.runs.state_folder / self.name

    def command(self, verb: str, *words: str) -> str:
        """Return a command on this run, as it would be typed into a shell."""
        config = ["--config", str(self.named_config)] if self.named_config else []
        return shlex.join(["plan-run", verb, self.name, *words, *config])

    def require_a_free_name(self) -> None:
        # Another config in the same folder may have another store.
        posts = Signpost.all_in(self.folder)
        siblings = (post for post in posts if project_of(post.config) == self.runs.folder)
        if self.runs.has(self.name) or any(map(_run_at, siblings)):
            raise self.taken()

    def taken(self) -> UsageError:
        ways = f"go on with `{self.command('resume')}`, or free it with `{self.command('delete')}`"
        return UsageError(f"the name {quote(self.name)} is taken; choose another, {ways}")

    def own_file(self, name: str) -> Path:
        make_state_folder(self.runs.state_folder)
        self.folder.mkdir(exist_ok=True)
        return self.folder / name

    def put_up_signposts(self, *, is_config_named: bool) -> None:
        """Let the name alone find the run: in its project, and from here if its plan has led to that project."""
        config, here = self.runs.config, project_of(find_config(None))
        for project in {self.runs.folder} if is_config_named else {self.runs.folder, here}:
            if config.resolve() != project / CONFIG_NAME:
                Signpost(config, self.name).put_up(state_folder(project) / self.name)


def new_run(name: str, named_config: Path | None, plan: Path | None) -> NamedRun:
    """Return a run that is to start, in the project of the config that is named or is nearest to its plan."""
    if not _NAME.fullmatch(name) or len(name.encode()) > _LONGEST_NAME_BYTES:
        raise UsageError(
            f"{quote(name)} cannot name a run: use up to {_LONGEST_NAME_BYTES} letters, digits, `_`, `-` "
            "and `.`, and start with a letter or a digit"
        )
    if (config := named_config or find_config(plan)) == BUNDLED_CONFIG:
        raise UsageError(f"no {CONFIG_NAME} names any workers here; `plan-compile --init` writes one")
    return NamedRun(project_runs(config), name, named_config or (None if config == find_config(None) else config))


def find_run(name: str, config: Path | None) -> NamedRun:
    """Return the project's run of that name or, if it has none, the one that was started from here."""
    own = NamedRun(project_runs(config), name, config)
    if own.runs.has(name) or not _NAME.fullmatch(name):
        return own
    found = runs_elsewhere(own.runs, name)
    if len(found) > 1:
        configs = names([str(run.named_config) for run in found])
        raise UsageError(f"{configs} each have a run {quote(name)}; say which is meant with --config")
    return found[0] if found else own


def runs_elsewhere(runs: ProjectRuns, name: str = "*") -> list[NamedRun]:
    """Return the runs that were started from this project's folder, and are in another store."""
    home, found = runs.state_folder, dict[tuple[str, str], NamedRun]()
    for old in run_folders(state_root()):
        if old.path.parent == home and name in ("*", old.path.name):
            # Its own project migrates it, and that leaves a signpost.
            config = old.config if is_module(old.config) else runs.folder / old.config
            with suppress(RegistryError):
                if (others := project_runs(config)).gathering.stuck.get(old.path.name):
                    found[others.store.database.place, old.path.name] = NamedRun(others, old.path.name, config)
    for post in (post for folder in sorted(home.glob(name)) for post in Signpost.all_in(folder)):
        if run := _run_at(post):
            found.setdefault((run.runs.store.database.place, run.name), run)
    return [run for (place, _), run in found.items() if place != runs.store.database.place]


def _run_at(post: Signpost) -> NamedRun | None:
    with suppress(RegistryError):
        if (runs := project_runs(post.config)).has(post.name):
            return NamedRun(runs, post.name, post.config)
    return None

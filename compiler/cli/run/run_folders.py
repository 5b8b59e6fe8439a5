"""Runs are kept in the user's state folder, where a worker that cleans or resets its project cannot reach them."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from attrs import frozen
from filelock import FileLock, Timeout
from platformdirs import user_state_path

from plan_compiler.base.files import write_atomically
from plan_compiler.base.words import names, quote
from plan_compiler.cli.console import UsageError
from plan_compiler.registry.config import BUNDLED_CONFIG, find_config

_NAME: Final = re.compile(r"\w[\w.-]*")
_LONGEST_NAME_BYTES: Final = 200
_RUN_FILE: Final = "run.jsonl"


def runs_folder(config: Path | None) -> Path:
    """Each project has a folder of runs. A project is the folder of `--config`, or else that of the nearest config."""
    found = config or find_config(None)
    project = (Path() if found == BUNDLED_CONFIG else found.parent).resolve()
    fingerprint = hashlib.sha256(os.fsencode(project)).hexdigest()[:12]
    return user_state_path("plan-run", appauthor=False) / f"{project.name[:40]}-{fingerprint}"


def run_names(config: Path | None) -> list[str]:
    return sorted(file.parent.name for file in runs_folder(config).glob(f"*/{_RUN_FILE}"))


@frozen
class RunFolder:
    """This folder holds one run, and the path of the config that it was started with."""

    name: str
    #: This is the value of `--config`, which a later command needs again to find the run.
    named_config: Path | None

    def __attrs_post_init__(self) -> None:
        if not _NAME.fullmatch(self.name) or len(self.name.encode()) > _LONGEST_NAME_BYTES:
            raise UsageError(
                f"{quote(self.name)} cannot name a run: use up to {_LONGEST_NAME_BYTES} letters, digits, `_`, `-` "
                "and `.`, and start with a letter or a digit"
            )

    @property
    def path(self) -> Path:
        return runs_folder(self.named_config) / self.name

    @property
    def file(self) -> Path:
        return self.path / _RUN_FILE

    @property
    def config(self) -> Path:
        """A run keeps to the config that it was started with, so that no other brings its workers or gates."""
        return self.named_config or Path(os.fsdecode((self.path / "config").read_bytes()))

    def require_run(self) -> None:
        if not self.file.exists():
            others = run_names(self.named_config)
            advice = f"it has {names(others)}" if others else "go to the run's project, or name that with --config"
            raise UsageError(f"this project has no run {quote(self.name)}; {advice}")

    @contextmanager
    def claimed_for(self, config: str) -> Iterator[None]:
        """This holds the name for a new run, so that of two commands that start it, one is refused."""
        taken = UsageError(
            f"the name {quote(self.name)} is taken; choose another, go on with `{self.command('resume')}`, "
            f"or delete {self.path}"
        )
        # A run holds its inputs and answers, which are for its owner alone.
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.mkdir(exist_ok=True)
        try:
            claim = FileLock(self.path / "start.lock").acquire(timeout=0)
        except Timeout:
            raise taken from None
        with claim:
            if self.file.exists():
                raise taken
            write_atomically(self.path / "config", os.fsencode(config), replace=True)
            yield

    def command(self, verb: str, *words: str) -> str:
        """This returns a command on this run, as it would be typed into a shell."""
        config = ["--config", str(self.named_config)] if self.named_config else []
        return shlex.join(["plan-run", verb, self.name, *words, *config])

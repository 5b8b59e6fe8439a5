"""Ask about git repositories. No shell is involved, and no revision or path can be taken for an option."""

import os
import subprocess
from pathlib import Path
from typing import Final

from plan_compiler.base.words import clipped, quote

# Git sets some of these for a hook, and they would tie every command to that one repository and index, whatever its
# folder. They are those of `git rev-parse --local-env-vars`, less the ones that carry settings.
_REPOSITORY_VARIABLES: Final = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "COMMON_DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "PREFIX", "INDEX_FILE", "CONFIG"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "QUARANTINE_PATH", "GRAFT_FILE", "SHALLOW_FILE"),
    )
)


class GitError(ValueError):
    """Git is missing, the folder is not in a repository, or a revision names no commit."""


def git(
    folder: Path, *arguments: str, stdin: bytes = b"", accepted: tuple[int, ...] = (0,), as_hook: bool = False
) -> str:
    """Run git on the repository of a folder, and return its output. An exit status outside `accepted` raises.

    With `as_hook`, the repository and the index are instead those of the git command that started this process.
    """
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    environment = {name: value for name, value in os.environ.items() if as_hook or name not in _REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run in {quote(str(folder))}: {error}") from None
    if done.returncode not in accepted:
        raise GitError(f"git {arguments[0]} failed: {clipped(os.fsdecode(done.stderr).strip(), 300)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_paths(
    folder: Path, *arguments: str, stdin: bytes = b"", accepted: tuple[int, ...] = (0,), as_hook: bool = False
) -> list[str]:
    """Run a git command that has `-z` among its arguments, and return the fields of its output."""
    return git(folder, *arguments, stdin=stdin, accepted=accepted, as_hook=as_hook).split("\0")[:-1]


def folder_of(path: Path | None) -> Path:
    """Return the folder in which to ask git about a plan. A plan without a path belongs to the working directory."""
    return Path() if path is None else path if path.is_dir() else path.parent


def resolve_commit(folder: Path, revision: str) -> str:
    """Return the id of the commit that a revision names, or raise `GitError`."""
    # It takes two steps, since a suffix would become part of a revision such as `:/message`.
    found = revision
    for suffix in ("", "^{commit}"):
        found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", found + suffix, accepted=(0, 1))
        if not found.isalnum():
            raise GitError(f"the revision {quote(revision)} names no commit")
    return found


def head_commit(path: Path | None) -> str | None:
    """Return the commit that is checked out where a plan is, or None if there is none, or no git to tell."""
    try:
        return git(folder_of(path), "rev-parse", "--verify", "--quiet", "HEAD")
    except GitError:
        return None

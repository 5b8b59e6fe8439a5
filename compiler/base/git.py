"""This module asks about git repositories. No shell is involved, and no revision or path can be taken for an option."""

import os
import subprocess
from pathlib import Path

from plan_compiler.base.words import clipped, quote


class GitError(ValueError):
    """Git is missing, the folder is not in a repository, or a revision names no commit."""


def git(folder: Path, *arguments: str, stdin: bytes = b"", accepted: tuple[int, ...] = (0,)) -> str:
    """Run git in a folder and return its output. An exit status outside `accepted` raises `GitError`."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run in {quote(str(folder))}: {error}") from None
    if done.returncode not in accepted:
        raise GitError(f"git {arguments[0]} failed: {clipped(os.fsdecode(done.stderr).strip(), 300)}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def git_paths(folder: Path, *arguments: str, stdin: bytes = b"", accepted: tuple[int, ...] = (0,)) -> list[str]:
    """Run a git command that has `-z` among its arguments, and return the fields of its output."""
    return git(folder, *arguments, stdin=stdin, accepted=accepted).split("\0")[:-1]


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
    """Return the commit that is checked out where a plan is, or None if there is none that can be read.

    Plans are locked inside other people's servers, so this starts no process and needs no git program.
    """
    from dulwich.repo import Repo

    try:
        with Repo.discover(folder_of(path)) as repository:
            return repository.head().decode()
    except Exception:
        # The commit is only a note in the lock, and dulwich has no one class for a repository that it cannot read.
        return None

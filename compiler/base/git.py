"""Asking git. No shell is involved, and no revision or path can be taken for an option."""

import os
import subprocess
from pathlib import Path

from plan_compiler.base.words import clipped, quote


class GitError(ValueError):
    """Git is missing, the folder is not in a repository, or a revision names no commit."""


def git(folder: Path, *arguments: str, stdin: bytes = b"", accepted: tuple[int, ...] = (0,)) -> bytes:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run in {quote(str(folder))}: {error}") from None
    if done.returncode not in accepted:
        raise GitError(f"git {arguments[0]} failed: {clipped(os.fsdecode(done.stderr).strip(), 300)}")
    return done.stdout


def folder_of(path: Path | None) -> Path:
    return Path() if path is None else path if path.is_dir() else path.parent


def resolve_commit(folder: Path, revision: str) -> str:
    # In two steps, since a suffix would become part of a revision such as `:/message`.
    found = revision
    for suffix in ("", "^{commit}"):
        found = (
            git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", found + suffix, accepted=(0, 1))
            .decode()
            .strip()
        )
        if not found.isalnum():
            raise GitError(f"the revision {quote(revision)} names no commit")
    return found

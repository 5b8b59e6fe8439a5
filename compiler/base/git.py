"""Asking git. No shell is involved, and no revision or path can be taken for an option."""

import os
import subprocess
from collections.abc import Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Final

from plan_compiler.base.words import clipped, quote

# As many as git follows.
_MOST_SYMBOLIC_REFS: Final = 5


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


def head_commit(path: Path | None) -> str | None:
    """`HEAD` where a file is, or in the working directory. Git is asked again only when its files have changed."""
    try:
        folder = os.getcwd() if path is None else os.path.realpath(folder_of(path))  # noqa: PTH109 (a Path is slow)
        folders = _git_folders(folder, (os.environ.get("GIT_DIR"), _nearest_repository(folder)))
        return _head_commit(folder, (folders, *_state_of_head(*folders))) if folders else None
    except OSError:
        return None


def _nearest_repository(folder: str) -> Hashable:
    """A value that changes when a repository is made, moved or removed at or above the folder."""
    return next(filter(None, map(_stamp, _markers(folder))), None)


@lru_cache(maxsize=64)
def _markers(folder: str) -> list[str]:
    return [str(above / ".git") for above in (Path(folder), *Path(folder).parents)]


@lru_cache(maxsize=64)
def _git_folders(folder: str, _state: Hashable) -> tuple[str, ...]:
    """That of the work tree, and the one that all work trees share. Empty outside a repository."""
    try:
        found = os.fsdecode(git(Path(folder), "rev-parse", "--git-dir", "--git-common-dir")).split("\n")[:-1]
    except GitError:
        return ()
    return tuple(str(Path(folder, name)) for name in found) if len(found) == 2 else ()


@lru_cache(maxsize=64)
def _head_commit(folder: str, _state: Hashable) -> str | None:
    try:
        return resolve_commit(Path(folder), "HEAD")
    except GitError:
        return None


def _state_of_head(own: str, shared: str) -> Iterator[Hashable]:
    """What the files hold that lead from `HEAD` to a commit, however the repository stores its refs."""
    name = f"{own}/HEAD"
    for _ in range(_MOST_SYMBOLIC_REFS):
        try:
            with open(name, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slow)
                content = file.read()
        except (OSError, ValueError):
            break
        yield content
        if not content.startswith(b"ref:"):
            return
        name = f"{shared}/{os.fsdecode(content[4:].strip())}"
    yield from map(_stamp, (f"{shared}/packed-refs", f"{shared}/reftable/tables.list", f"{own}/reftable/tables.list"))


def _stamp(name: str) -> Hashable:
    try:
        status = os.stat(name)  # noqa: PTH116 (a Path is slow)
    except OSError:
        return None
    return name, status.st_ino, status.st_mtime_ns, status.st_size

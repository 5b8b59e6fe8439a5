"""Ask git what has changed in a working tree since a revision, and where it cannot tell."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Final, Literal, TypeAlias

from plan_compiler.base.git import GitError, git, git_paths, resolve_commit
from plan_compiler.read.paths import with_parents

FileChange: TypeAlias = Literal["added", "deleted", "modified"]

_SUBMODULE_MODE: Final = "160000"


class WorkingTree:
    """A working tree is a repository with its submodules, as it stands against an earlier revision.

    Paths are relative to `root`: a folder that holds `.planr`, or else the top of the repository.
    """

    def __init__(self, folder: Path, since: str) -> None:
        top = Path(git(folder, "rev-parse", "--show-toplevel"))
        folder = folder.resolve()
        inside = (above for above in (folder, *folder.parents) if above.is_relative_to(top))
        self.root = next((above for above in inside if (above / ".planr").is_dir()), top)
        self._ignores_case = git(top, "config", "--bool", "core.ignorecase", accepted=(0, 1)) == "true"
        #: Committed, staged, unstaged and untracked changes all count. A rename is a deletion and an addition.
        self.changes: dict[str, FileChange] = {}
        self.tracked: set[str] = set()
        #: The paths that are there, but are ignored, marked as unchanged, or in a submodule that cannot be compared.
        self.unwatched: set[str] = set()
        self._repositories: list[Path] = []
        self._submodules: set[Path] = set()
        self._read(top, resolve_commit(top, since))

    def key(self, path: str) -> str:
        """Return a key that is the same for two spellings of one file's name."""
        path = unicodedata.normalize("NFC", path)
        return path.casefold() if self._ignores_case else path

    def unwatched_among(self, paths: Collection[str]) -> set[str]:
        """Return those of these paths, present or not, at which git would report no change."""
        unwatched = set(map(self.key, self.unwatched))
        hidden = {path for path in paths if not unwatched.isdisjoint(with_parents(self.key(path)))}
        asked: dict[Path, list[bytes]] = {}
        for path in set(paths) - hidden:
            file = self.root / path
            owner = next(above for above in file.parents if above in self._submodules or above in self._repositories)
            # Git refuses to look beyond a link, or into a submodule that is not checked out.
            if Path(os.path.realpath(file.parent)) != file.parent:
                hidden.add(path)
            elif owner in self._repositories:
                # What is gone may have been a directory, and some rules ignore only those.
                ending = b"\0" if os.path.lexists(file) else b"/\0"
                asked.setdefault(owner, []).append(b"./" + os.fsencode(file.relative_to(owner)) + ending)
        for owner, names in asked.items():
            ignored = git_paths(owner, "check-ignore", "-z", "--stdin", stdin=b"".join(names), accepted=(0, 1))
            hidden.update(self.relative(owner / path) for path in ignored)
        return hidden

    def relative(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def _read(self, top: Path, commit: str) -> None:
        def listed(*options: str) -> list[str]:
            return git_paths(top, "ls-files", "-z", *options)

        self._repositories.append(top)
        options = ("--name-status", "-z", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
        fields = git_paths(top, "-c", "diff.autoRefreshIndex=true", "diff", *options, commit, "--")
        for status, path in zip(fields[::2], fields[1::2], strict=True):
            change: FileChange = "added" if status == "A" else "deleted" if status == "D" else "modified"
            self.changes[self.relative(top / path)] = change
        for path in listed("--others", "--exclude-standard"):
            self.changes.setdefault(self.relative(top / path), "added")
        self.unwatched.update(
            self.relative(top / path) for path in listed("--others", "--ignored", "--exclude-standard")
        )
        for entry in listed("--stage", "-v"):
            details, _, path = entry.partition("\t")
            mark, mode, *_ = details.split()
            self.tracked.add(name := self.relative(top / path))
            if mark.islower() or mark == "S":
                self.unwatched.add(name)
            if mode == _SUBMODULE_MODE:
                self._read_submodule(top, path, commit)
        if self._ignores_case:
            self._read_case_variants(top)

    def _read_case_variants(self, top: Path) -> None:
        """Find a new `A.py` beside a tracked `a.py`, which git hides if it is wrongly told that case does not count."""
        tracked = {self.key(path): self.root / path for path in self.tracked}
        for path in git_paths(top, "-c", "core.ignorecase=false", "ls-files", "-z", "--others", "--exclude-standard"):
            twin = tracked.get(self.key(name := self.relative(top / path)))
            if twin and os.path.lexists(twin) and not os.path.samestat(twin.lstat(), (top / path).lstat()):
                self.changes.setdefault(name, "added")

    def _read_submodule(self, top: Path, path: str, commit: str) -> None:
        """Put a submodule's files in its place among the changes, if the commit that it was at is there to compare."""
        self._submodules.add(folder := top / path)
        name = self.relative(folder)
        if not (folder / ".git").exists():
            if name in self.changes or (folder.is_dir() and any(folder.iterdir())):
                self.unwatched.add(name)
            return
        try:
            before = resolve_commit(folder, git(top, "rev-parse", "--verify", f"{commit}:{path}"))
        except GitError:
            self.unwatched.add(name)
            return
        count = len(self.changes)
        self._read(folder, before)
        if len(self.changes) > count:
            self.changes.pop(name, None)

"""What has really changed in a working tree since a revision."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal, TypeAlias

from plan_compiler.git import git, resolve_commit

Change: TypeAlias = Literal["added", "deleted", "modified"]


class WorkingTree:
    """Paths are relative to `root`: a folder that holds `.planr`, or else the top of the repository."""

    def __init__(self, folder: Path) -> None:
        self._top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
        folder = folder.resolve()
        inside = (above for above in (folder, *folder.parents) if above.is_relative_to(self._top))
        self.root = next((above for above in inside if (above / ".planr").is_dir()), self._top)

    def changes_since(self, revision: str) -> dict[str, Change]:
        """Committed, staged, unstaged and untracked alike. A rename is a deletion and an addition."""
        commit = resolve_commit(self._top, revision)
        options = ("--name-status", "-z", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
        fields = self._fields("-c", "diff.autoRefreshIndex=true", "diff", *options, commit, "--")
        changes: dict[str, Change] = {}
        for status, path in zip(fields[::2], fields[1::2], strict=True):
            changes[self._relative(path)] = "added" if status == "A" else "deleted" if status == "D" else "modified"
        for path in self._fields("ls-files", "-z", "--others", "--exclude-standard"):
            changes.setdefault(self._relative(path), "added")
        return changes

    def unwatched(self, paths: Collection[str]) -> set[str]:
        """Paths at or beneath these whose changes git does not report: ignored, or marked as unchanged."""
        # Git refuses to look beyond a link, and so cannot watch what is there.
        linked = {path for path in paths if (self.root / path).parent.resolve() != (self.root / path).parent}
        names = b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths if path not in linked)
        ignored = git(self.root, "check-ignore", "-z", "--stdin", stdin=names, accepted=(0, 1)) if names else b""
        present = self._fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        marked = [entry[2:] for entry in self._fields("ls-files", "-z", "-v") if entry[0].islower() or entry[0] == "S"]
        return (
            linked | {path.removeprefix("./") for path in _split(ignored)} | set(map(self._relative, present + marked))
        )

    def _fields(self, *arguments: str) -> list[str]:
        return _split(git(self._top, *arguments))

    def _relative(self, path: str) -> str:
        return Path(os.path.relpath(self._top / path, self.root)).as_posix()


def _split(output: bytes) -> list[str]:
    return [os.fsdecode(field) for field in output.split(b"\0") if field]

"""What a task's Preserve list protects in one working tree, and which of its lines cannot be checked."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Final

from plan_compiler.check.external.changes import WorkingTree
from plan_compiler.check.external.globs import covered
from plan_compiler.diagnostics.faults import Name
from plan_compiler.read.openplanr.preserve import Line, Mention, spellings
from plan_compiler.read.paths import unsafe_path, with_parents

# Surely a path, even if nothing is there: then it must not be created.
_PLAIN_PATH: Final = re.compile(r"(?!.*\.\.)(?=.*[./])[\w./*@-]+")


class Preserved:
    """`written` are the task's Create and Modify lists, and `records` the changes that are a run's own."""

    def __init__(
        self, tree: WorkingTree, lines: Iterable[Line], written: Collection[str], records: Collection[str]
    ) -> None:
        #: The changed files that must not have changed.
        self.broken: set[str] = set()
        #: Each entry at which git would miss a change, with a path that shows it.
        self.hidden: dict[str, str] = {}
        #: The bullets that name no file.
        self.unread: list[str] = []
        #: Each changed file that the task is to write, with a line that asks to keep some of it.
        self.shared: dict[str, str] = {}
        self._tree, self._records = tree, records
        self._written = set(map(tree.key, written))
        self._names: dict[str, set[str]] = {}
        for path in (*tree.tracked, *tree.changes, *tree.unwatched):
            self._names.setdefault(tree.key(path), set()).add(path)
        # Without backticks, nothing marks where a name with a space in it ends.
        self._spaced = sorted({name for key in self._names if " " in key for name in with_parents(key) if " " in name})
        self._entries: set[str] = set()
        for line in dict.fromkeys(lines):
            if not self._read(line) and line.is_bullet:
                self.unread.append(line.text)
        self.hidden = {path: path for path in sorted(tree.out_of_sight(self._entries))} | self.hidden

    def _read(self, line: Line) -> bool:
        """Whether the line names a file, and lists none that is out of reach."""
        text = self._tree.key(line.text)
        mentions = [*line.mentions(), *(Mention(name, False, False, True) for name in self._spaced if name in text)]
        named = [self._protect(mention, line) for mention in mentions]
        return any(named) and all(_paths(mention) for mention in mentions if mention.is_listed and "/" in mention.path)

    def _protect(self, mention: Mention, line: Line) -> bool:
        """Whether the mention names a file."""
        tree, paths = self._tree, _paths(mention)
        found = set[str]().union(*map(self._at, paths))
        is_firm = mention.is_listed and (bool(found) or "*" in mention.path)
        if mention.is_listed or "/" in mention.path or mention.path.startswith("."):
            self._entries.update(paths[:1])
        if not mention.is_word and (not found or any("*" in path and "/" not in path for path in paths)):
            found = found.union(*map(self._elsewhere, paths))
        for file in sorted(found):
            if not is_firm and self._is_to_be_written(file, paths):
                if file in tree.changes and not mention.is_word:
                    self.shared.setdefault(file, line.text)
            elif file in tree.changes:
                if file not in self._records or not mention.is_word:
                    self.broken.add(file)
            elif file in tree.unwatched and not mention.is_word:
                self.hidden.setdefault(paths[0], file)
        is_sure = mention.is_listed and mention.is_code and bool(_PLAIN_PATH.fullmatch(mention.path))
        return not mention.is_word and bool(found or (is_sure and paths))

    def _is_to_be_written(self, file: str, mentioned: list[str]) -> bool:
        """An entry of Create or Modify outweighs a passing mention, unless the mention is the more exact."""
        key = self._tree.key(file)
        is_exact = key.endswith(tuple(map(self._tree.key, mentioned)))
        depth = min(path.count("/") for path in ([key] if is_exact else mentioned))
        return not self._written.isdisjoint(entry for entry in with_parents(key) if entry.count("/") >= depth)

    def _at(self, path: str) -> set[str]:
        """The files at or beneath a path or pattern, with those that links among them lead to."""
        tree = self._tree
        found = self._covered(path)
        # A change to a link or a nested repository changes what lies beyond it.
        found.update(above for above in with_parents(path) if above in tree.changes)
        for link in [path, *found]:
            if (target := tree.relative(Path(os.path.realpath(tree.root / link)))) != link:
                found |= self._covered(target)
        return found

    def _elsewhere(self, path: str) -> set[str]:
        """What a name means if it is not written from the root, or is in the wrong case."""
        pattern = f"**/{self._tree.key(path).casefold()}"
        folded = {key: key.casefold() for key in self._names}
        matches = covered(pattern, folded.values())
        found = {file for key, names in self._names.items() if folded[key] in matches for file in names}
        found.difference_update(self._records)
        return found if "*" in path else (found - self._tree.unwatched or found)

    def _covered(self, pattern: str) -> set[str]:
        return {file for key in covered(self._tree.key(pattern), self._names) for file in self._names[key]}


def _paths(mention: Mention) -> list[str]:
    paths = (path for path in spellings(mention) if path.strip("*") or mention.is_code)
    return [path for path in paths if not any(unsafe_path(Name(path), None))]

"""Work out what a task's Preserve list protects in a working tree, and what cannot be checked."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

import bracex
from wcmatch import glob

from plan_compiler.check.external.working_tree import WorkingTree
from plan_compiler.diagnostics.faults import Name
from plan_compiler.read.openplanr.preserve import Mention, PreserveLine, spellings, without_line_number
from plan_compiler.read.paths import unsafe_path, with_parents

# What is surely a path, even if nothing is there.
_PLAIN_PATH: Final = re.compile(r"(?!.*\.\.)(?=.*[./])[\w./*@-]+")
# In running text, a word is taken for a path if it has a directory and ends as a file, a pattern or a directory does.
_PATH_IN_TEXT: Final = re.compile(r"(?=.*\w/).*(?:\.\w+|\*|/)")
_GLOB_FLAGS: Final = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
# The time to match grows steeply with each of these, so a pattern that has more is taken as a plain name.
_MOST_STARS: Final = 6
_MOST_ALTERNATIVES: Final = 256


class Preserved:
    """A task's Preserve lines are matched against a working tree, and the attributes hold what was found.

    `written` holds the task's Create and Modify lists, and `records` the changed files that are a run's own.
    """

    def __init__(
        self, tree: WorkingTree, lines: Iterable[PreserveLine], written: Collection[str], records: Collection[str]
    ) -> None:
        #: The files that have changed, and must not have.
        self.broken: set[str] = set()
        #: Git would miss a change at each of these entries. The value is a path that shows it.
        self.hidden: dict[str, str] = {}
        #: The bullets that name no file.
        self.unread: list[str] = []
        #: The entries of other lines that match no file, and so may be misspelt.
        self.unmatched: list[str] = []
        #: The task is to write each of these changed files. The value is a line that asks to keep some of it.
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
        self.hidden = {path: path for path in sorted(tree.unwatched_among(self._entries))} | self.hidden
        # The compiled list repeats the entries of the body, and each is to be reported once.
        unread = (mention for text in self.unread for mention in PreserveLine(text, True).mentions())
        reported = {*self.hidden, *(path for mention in unread for path in _paths(mention))}
        self.unmatched = [entry for entry in dict.fromkeys(self.unmatched) if entry not in reported]

    def _read(self, line: PreserveLine) -> bool:
        """Protect all that a line mentions. Tell whether it names a file, and lists none outside the repository."""
        text = self._tree.key(line.text)
        mentions = [*line.mentions(), *(Mention(name, False, False, True) for name in self._spaced if name in text)]
        named = [self._protect(mention, line) for mention in mentions]
        return any(named) and all(_paths(mention) for mention in mentions if mention.is_listed and "/" in mention.path)

    def _protect(self, mention: Mention, line: PreserveLine) -> bool:
        """Protect the files that a mention stands for, and tell whether it names any or is surely a path."""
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
        if paths and not found and _is_entry(mention, line):
            self.unmatched.append(paths[0])
        is_sure = mention.is_listed and mention.is_code and bool(_PLAIN_PATH.fullmatch(mention.path))
        return not mention.is_word and bool(found or (is_sure and paths))

    def _is_to_be_written(self, file: str, mentioned: list[str]) -> bool:
        """Tell whether an entry of Create or Modify outweighs a passing mention, as it does unless it is less exact."""
        key = self._tree.key(file)
        is_exact = key.endswith(tuple(map(self._tree.key, mentioned)))
        depth = min(path.count("/") for path in ([key] if is_exact else mentioned))
        return not self._written.isdisjoint(entry for entry in with_parents(key) if entry.count("/") >= depth)

    def _at(self, path: str) -> set[str]:
        """Return the files at or beneath a path or pattern, with those that links among them lead to."""
        tree = self._tree
        found = self._covered(path)
        # A change to a link or a nested repository changes what lies beyond it.
        found.update(above for above in with_parents(path) if above in tree.changes)
        for link in [path, *found]:
            if (target := tree.relative(Path(os.path.realpath(tree.root / link)))) != link:
                found |= self._covered(target)
        return found

    def _elsewhere(self, path: str) -> set[str]:
        """Return the files that a name may mean if it is not written from the root, or is in the wrong case."""
        pattern = f"**/{self._tree.key(path).casefold()}"
        folded = {key: key.casefold() for key in self._names}
        matches = _matching(pattern, folded.values())
        found = {file for key, names in self._names.items() if folded[key] in matches for file in names}
        found.difference_update(self._records)
        return found if "*" in path else (found - self._tree.unwatched or found)

    def _covered(self, pattern: str) -> set[str]:
        return {file for key in _matching(self._tree.key(pattern), self._names) for file in self._names[key]}


def _matching(pattern: str, paths: Collection[str]) -> set[str]:
    """Return the paths that match a pattern, or lie beneath a match."""
    found = {path for path in paths if f"{path}/".startswith(f"{pattern}/")}
    if re.search(r"[*?[{]", pattern) and len(re.findall(r"\*+", pattern)) <= _MOST_STARS:
        # People write `**.py` for `**/*.py`, and `{a, b}` for `{a,b}`. `[id]` may be a set of letters or a name.
        pattern = re.sub(r"\*\*(?=[^/*])", "**/*", re.sub(r", +(?=[^{}]*\})", ",", pattern))
        with suppress(bracex.ExpansionLimitException):
            for choice in bracex.expand(pattern, limit=_MOST_ALTERNATIVES):
                readings = [one + tail for one in (choice, choice.replace("[", "[[]")) for tail in ("", "/**")]
                found.update(glob.globfilter(list(paths), readings, flags=_GLOB_FLAGS))
    return found


def _is_entry(mention: Mention, line: PreserveLine) -> bool:
    """Tell whether a mention is meant as a path to preserve, and is no mere word of a remark."""
    if re.search(r",(?![^{}]*\})", mention.path):
        # The span holds several paths, and each of them is a mention of its own.
        return False
    is_list_item = mention.is_code and (line.is_bullet or line.text == f"`{mention.path}`")
    if mention.is_listed and (is_list_item or _PLAIN_PATH.fullmatch(mention.path)):
        return True
    return _PATH_IN_TEXT.fullmatch(without_line_number(mention.path)) is not None


def _paths(mention: Mention) -> list[str]:
    """Return the spellings of a mention that are safe paths inside the repository."""
    paths = (path for path in spellings(mention) if path.strip("*") or mention.is_code)
    return [path for path in paths if not any(unsafe_path(Name(path), None))]

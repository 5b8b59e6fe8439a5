"""Which files a Preserve entry covers. It errs towards covering: `[id]` is both a name and a set of letters."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Final

_BRACES: Final = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MOST_ALTERNATIVES: Final = 256
_WILDCARD: Final = re.compile(r"[*?\[{]")


def covered(pattern: str, paths: Iterable[str]) -> set[str]:
    """The paths that match, or lie beneath a match."""
    start = _WILDCARD.split(pattern, maxsplit=1)[0]
    near = [path for path in paths if path.startswith(start)]
    exact = {path for path in near if f"{path}/".startswith(f"{pattern}/")}
    if start == pattern:
        return exact
    # `**.py` stands for `**/*.py`.
    globs = [re.sub(r"\*\*(?=[^/*])", "**/*", glob).split("/") for glob in _alternatives(pattern)]
    return exact | {path for path in near if any(_matches(glob, path.split("/")) for glob in globs)}


def _alternatives(pattern: str) -> list[str]:
    pending, done = [pattern], list[str]()
    while pending:
        if not (group := _BRACES.search(text := pending.pop())):
            done.append(text)
            continue
        choices = group[1].split(",")
        if len(pending) + len(done) + len(choices) > _MOST_ALTERNATIVES:
            return [pattern.partition("{")[0] + "*"]
        pending += (text[: group.start()] + choice.strip() + text[group.end() :] for choice in choices)
    return done


def _matches(glob: list[str], parts: list[str]) -> bool:
    # How many parts of the path the glob may have used up so far.
    used = {0}
    for piece in glob:
        if piece == "**":
            used = set(range(min(used), len(parts) + 1))
        else:
            readings = {piece, piece.replace("[", "[[]")}
            used = {at + 1 for at in used if at < len(parts) and any(fnmatchcase(parts[at], one) for one in readings)}
        if not used:
            return False
    return True

"""Check the paths that a plan names. The rules are lexical, and the same on every system."""

import re
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import MAX_DEPTH
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault, Name

_LONGEST: Final = 4096
_UNSAFE: Final = (
    (re.compile(r"\A\Z"), "is empty"),
    (re.compile(r"\A[/~]"), "does not start inside the repository"),
    (re.compile(r"[\\:]"), "holds `\\` or `:`"),
    (re.compile("[\x00-\x1f\x7f-\x9f]"), "holds a control character"),
    (re.compile(r"(?:\A|/)\.\.?(?:/|\Z)"), "has a part that is `.` or `..`"),
    (re.compile(r"(?:\A|/)\s*+(?:/|\Z)"), "has a blank part"),
)


def unsafe_path(path: Name, stage: str | None) -> Iterator[Fault]:
    if len(path.text) > _LONGEST or path.text.count("/") >= MAX_DEPTH:
        message = f"a path is over {_LONGEST:,} characters or {MAX_DEPTH} parts long, so it was not checked"
        yield path.fault(Code.LIMIT_EXCEEDED, message, "name a directory above it", stage=stage)
    elif cause := next((cause for pattern, cause in _UNSAFE if pattern.search(path.text)), None):
        message = f"the path {quote(path.text)} {cause}, so it may not name one place inside the repository"
        advice = "write it from the repository's root with `/` between its parts, as in `src/api/limits.py`"
        yield path.fault(Code.UNSAFE_PATH, message, advice, stage=stage)


def with_parents(path: str) -> list[str]:
    """Return the path and each directory above it, which are the entries of a list that would cover it."""
    return [path, *(path[: slash.start()] for slash in re.finditer("/", path))]

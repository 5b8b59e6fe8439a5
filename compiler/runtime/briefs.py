"""Say in one line what an item is, and why a step failed."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from plan_compiler.base.json_values import Json

_NAMING_KEY: Final = re.compile(r"(^|[._ -])(id|name|title|number|no|key|ref|path|file|url)$|(?-i:[a-z]Id)$", re.I)
_MOST_FIELDS: Final = 3
_LONGEST_VALUE: Final = 40
_LONGEST_LABEL: Final = 60
# Python prints the error below its frames, and JavaScript and Java print it above theirs.
_FRAME_ABOVE: Final = re.compile(r'\s+File ".*", line \d+')
_FRAME_BELOW: Final = re.compile(r"\s+at \S")


def item_labels(items: Sequence[Json]) -> list[str]:
    """Name each item of a list by its value, so that no two have one name.

    An object goes by a few of its plain fields: first those that look like a name, and then those that vary most.
    """
    rows = [dict(_plain_fields(item)) if isinstance(item, dict) else {} for item in items]
    values: defaultdict[str, set[Json]] = defaultdict(set)
    for row in rows:
        for field, value in row.items():
            values[field].add(value)
    fields = [field for field in values if len(values[field]) > 1] or list(values)
    fields.sort(key=lambda field: (not _NAMING_KEY.search(field), -len(values[field])))
    labels = [_label(row, fields) or _text(item, _LONGEST_LABEL) for item, row in zip(items, rows, strict=True)]
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} (item {place})" for place, label in enumerate(labels)]


def names_in(item: Json) -> list[Json]:
    """Return the values by which someone would ask for an item: itself, or its fields that look like a name."""
    if isinstance(item, dict):
        return [value for field, value in _plain_fields(item) if _NAMING_KEY.search(field)]
    return [] if isinstance(item, list) else [item]


def failure_in_brief(reason: str) -> str:
    """Return a failure as one line. Of a stack trace, only the error that it ends in is kept."""
    lines = reason.splitlines()
    if above := [place for place, line in enumerate(lines) if _FRAME_ABOVE.match(line)]:
        error = [line for line in lines[above[-1] :] if line[:1].strip()]
    elif below := [place for place, line in enumerate(lines) if _FRAME_BELOW.match(line)]:
        error = [line for line in lines[1 : below[0]] if line[:1].strip()][-1:]
        lines = lines[: below[0]]
    else:
        error = []
    if error:
        # The trace begins on the line that says who printed it.
        lines = ["".join(lines[0].rpartition(": ")[:2]), *error]
    return " ".join(" ".join(lines).split())


def _plain_fields(item: dict[str, Json], prefix: str = "") -> Iterator[tuple[str, Json]]:
    for key, value in item.items():
        if isinstance(value, dict):
            yield from _plain_fields(value, f"{prefix}{key}.")
        elif value not in (None, "") and not isinstance(value, list):
            yield f"{prefix}{key}", value


def _label(row: dict[str, Json], fields: Sequence[str]) -> str:
    parts: list[str] = []
    for field in [field for field in fields if field in row][:_MOST_FIELDS]:
        text = _text(row[field], _LONGEST_VALUE)
        part = text if isinstance(row[field], str) else f"{_text(field, _LONGEST_VALUE)} {text}"
        if not parts or len(", ".join([*parts, part])) <= _LONGEST_LABEL:
            parts.append(part)
    return ", ".join(parts)


def _text(value: Json, longest: int) -> str:
    """Shorten a value in the middle, since paths and addresses differ at their ends."""
    text = (" ".join(value.split()) if isinstance(value, str) else "") or json.dumps(value, ensure_ascii=False)
    side = (longest - 3) // 2
    return text if len(text) <= longest else f"{text[:side]}...{text[-side:]}"

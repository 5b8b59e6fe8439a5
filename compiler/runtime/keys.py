"""Name what a step is about: its item, and the key that its worker passes on to spot a repeat."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Final
from urllib.parse import quote as percent_encoded

from plan_compiler.base.json_values import ABSENT, Json, lookup
from plan_compiler.registry import Kind
from plan_compiler.runtime.interpreter import Frame, GroupVisit, ReadyStep

# Providers take keys of up to 255 characters.
_LONGEST_KEY: Final = 200
_HASH_DIGITS: Final = 32
# Given options, `json.loads` and `json.dumps` would build one of these for each value.
_WHOLE_NUMBERS: Final = json.JSONDecoder(parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
_CANONICAL: Final = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def canonical_text(value: Json) -> str:
    """Return text that is equal for values that are equal as JSON, so 17 is 17.0."""
    return _CANONICAL.encode(_WHOLE_NUMBERS.decode(json.dumps(value)))


def value_hash(value: Json) -> str:
    return _hashed(canonical_text(value))


def value_at(arguments: Mapping[str, Json], path: str) -> Json:
    """Return the value at a parameter's name and dotted field, or None if it is absent."""
    value = lookup(dict(arguments), path, lengths=True)
    return None if value is ABSENT else value


def is_key_part(value: Json) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and bool(value.strip()))


def once_label(kind: Kind, arguments: Mapping[str, Json]) -> str | None:
    """Return a step's `once` key as people write it, such as `T-17`, or None if it has none."""
    parts = [value_at(arguments, path) for path in kind.once]
    if not (parts and all(map(is_key_part, parts))):
        return None
    return ",".join(part if _needs_no_quotes(part) else canonical_text(part) for part in parts)


def key_parts(label: str) -> list[Json]:
    """Return the values that `once_label` made a label of."""
    parts = re.findall(r'"(?:[^"\\]|\\.)*"|[^,]+', label)
    return [part if _needs_no_quotes(part) else json.loads(part) for part in parts]


def numbered(base: str, earlier: int) -> str:
    """Return the key of an action, after that many earlier ones with the same base."""
    return f"{base}#{earlier + 1}" if earlier else base


class Keys:
    """The keys of one run's steps."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._items: dict[GroupVisit, list[str]] = {}

    def base(self, step: ReadyStep, label: str | None) -> str:
        """Return what all the keys of a stage in one item share or, given a `once` label, all those of that."""
        if label is None:
            return _hashed(f"{self._run_id} {step.stage.id} {self.item(step.owner)}")
        key = percent_encoded(f"{step.stage.kind}:{label}", safe=":,@")
        return key if len(key) <= _LONGEST_KEY else _hashed(key)

    def try_id(self, step_id: str, position: int, at: float | None) -> str:
        """Name a try by its run and its start. The time tells it from one that a lost save had in the same place."""
        return f"{self._run_id} {position} {step_id} {float(at or 0)}"

    def item(self, frame: Frame) -> str:
        """Name the frame's item by its value, so that it is the same item when its group runs again."""
        parts = []
        while visit := frame.visit:
            if visit.group.for_each:
                parts.append(self._names(visit)[frame.item[-1]])
            frame = visit.outer
        return " ".join(parts)

    def _names(self, visit: GroupVisit) -> list[str]:
        if visit not in self._items:
            seen: Counter[str] = Counter()
            names = self._items[visit] = []
            for item in map(value_hash, visit.items):
                seen[item] += 1
                names.append(f"{visit.group.id}:{item}:{seen[item]}")
        return self._items[visit]


def _needs_no_quotes(part: Json) -> bool:
    """Tell whether the part is text that could not be taken for a number, or for several parts."""
    if not isinstance(part, str) or "," in part or '"' in part or not part.isprintable():
        return False
    with suppress(ValueError, RecursionError):
        json.loads(part)
        return False
    return True


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_HASH_DIGITS]

"""What a wrong name was probably meant to be."""

import json
import re
from collections.abc import Collection
from typing import Final

from attrs import frozen

from plan_compiler.registry.json_values import Json

_MOST_SUGGESTED: Final = 3
_LONGEST_COMPARED: Final = 200
_MOST_SLIPS: Final = 2
_NEGATIONS: Final = ("un", "in", "im", "non", "not", "no", "dis")
_NEGATING_WORDS: Final = ("no", "non", "not", "never")
_ANTONYMS: Final = {"min": "max", "minimum": "maximum", "increase": "decrease", "include": "exclude", "inner": "outer"}
# What models write for a key or an operator of the format.
_SYNONYMS: Final = {
    "source": "from",
    "target": "to",
    "gte": "ge",
    "lte": "le",
    ">=": "ge",
    "<=": "le",
    ">": "gt",
    "<": "lt",
}


@frozen
class Misspelling:
    """A name or value as written, and what would be right in its place."""

    written: Json
    choices: Collection[Json]
    # Names are shown in backticks, values as JSON.
    is_value: bool = False

    def nearest(self) -> list[Json]:
        """The choices that resemble what was written, best first."""
        from rapidfuzz import fuzz, process

        choices = list(self.choices)
        matches = process.extract(
            self.written, choices, scorer=fuzz.WRatio, processor=_folded, limit=_MOST_SUGGESTED, score_cutoff=75
        )
        return self.slips() or [choices[n] for _, _, n in matches if not _are_opposites(self.written, choices[n])]

    def slips(self) -> list[Json]:
        """The choices that are fewest slips of the pen away, if any is close enough to be one."""
        from rapidfuzz.distance import OSA

        written = _folded(self.written)
        if written in _SYNONYMS and _SYNONYMS[written] in self.choices:
            return [_SYNONYMS[written]]
        most = min(len(written) // 3, _MOST_SLIPS)
        by_distance: dict[int, list[Json]] = {}
        for choice in self.choices:
            folded = _folded(choice)
            distance = OSA.distance(written, folded, score_cutoff=most)
            # `review3` is more likely a stage that is missing than a slip for `review2`.
            if distance <= most and _numbers(written) == _numbers(folded) and not _are_opposites(self.written, choice):
                by_distance.setdefault(distance, []).append(choice)
        return by_distance[min(by_distance)][:_MOST_SUGGESTED] if by_distance else []


def _folded(value: Json) -> str:
    text = (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_COMPARED]
    return re.sub(r"[\s_]|-(?!\d)", "", text.casefold())


def _numbers(value: Json) -> list[str]:
    return re.findall(r"\d+", _folded(value))


def _are_opposites(one: Json, other: Json) -> bool:
    """`is_unsafe` is no slip for `is_safe`, nor `min_visits` for `max_visits`."""
    return _negates(one, other) or _negates(other, one)


def _negates(value: Json, other: Json) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(value)[:_LONGEST_COMPARED])
    text = _folded(other)
    for word in (word.casefold() for word in words if word.casefold() not in text):
        stems = (word.removeprefix(prefix) for prefix in _NEGATIONS if word.startswith(prefix))
        if word in _NEGATING_WORDS or any(len(stem) > 1 and stem in text for stem in stems):
            return True
        if word in _ANTONYMS and _ANTONYMS[word] in text:
            return True
    return False

"""Work out what a wrong name was probably meant to be."""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Final, TypeAlias

from attrs import frozen

from plan_compiler.base.json_values import Json

_Numbers: TypeAlias = tuple[str, ...]
# The choices, paired with their folded spellings.
_Listed: TypeAlias = tuple[list[Json], list[str]]

_MOST_SUGGESTED: Final = 3
_LONGEST_COMPARED: Final = 200
_MOST_SLIPS: Final = 2
# From this length on, a word seldom has another one letter away.
_LONG_WORD: Final = 7
_SEPARATOR: Final = re.compile(r"[\s_]|[-.](?!\d)")
_NUMBER: Final = re.compile(r"\d+")
# Words, and each other character that folding keeps.
_PARTS: Final = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|[-.](?=\d)|[^-.\s_]")
_NEGATIONS: Final = ("un", "in", "im", "non", "not", "no", "dis")
_NEGATING_WORDS: Final = ("no", "non", "not", "never")
_ANTONYMS: Final = {"min": "max", "minimum": "maximum", "increase": "decrease", "include": "exclude", "inner": "outer"}
# Models often write these for a key or an operator of the format.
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
    """A misspelling is a name or value as it was written, with the choices that would be right in its place."""

    written: Json
    choices: Collection[Json]
    # Names are shown in backticks, values as JSON.
    is_value: bool = False

    def nearest(self) -> list[Json]:
        """Return the choices that resemble what was written, best first."""
        from rapidfuzz import fuzz, process

        if slips := self.slips():
            return slips
        choices, folded = self._listed()
        matches = process.extract(
            _folded(self.written), folded, scorer=fuzz.WRatio, limit=_MOST_SUGGESTED, score_cutoff=75
        )
        return [choices[n] for _, _, n in matches if not _are_opposites(self.written, choices[n])]

    def slips(self) -> list[Json]:
        """Return the choices that are fewest edits away, if any is close. One may be another word: see `certain`."""
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        written = _folded(self.written)
        if written in _SYNONYMS and _SYNONYMS[written] in self.choices:
            return [_SYNONYMS[written]]
        choices, folded = self._listed(_numbers(self.written))
        most = min(len(written) // 3, _MOST_SLIPS)
        matches = process.extract(written, folded, scorer=OSA.distance, limit=None, score_cutoff=most)
        near = [(edits, choices[n]) for _, edits, n in matches if not _are_opposites(self.written, choices[n])]
        return [choice for edits, choice in near if edits == near[0][0]][:_MOST_SUGGESTED]

    def certain(self) -> list[Json]:
        """Return the slips if each is the same word as what was written. Only these may be put in its place."""
        slips = self.slips()
        return slips if all(_is_same_word(self.written, choice) for choice in slips) else []

    def _listed(self, numbers: _Numbers | None = None) -> _Listed:
        """Return the choices that hold these numbers: `review3` is a missing stage, and no slip for `review2`."""
        index = _index if self.is_value else _index_of_names
        return index(tuple(self.choices)).get(numbers, ([], []))


def _index(choices: tuple[Json, ...]) -> dict[_Numbers | None, _Listed]:
    """Group the choices by the numbers in them. All of them are also listed under None."""
    index: dict[_Numbers | None, _Listed] = {}
    for choice in choices:
        text = _folded(choice)
        for key in (None, _numbers(choice)):
            listed, folded = index.setdefault(key, ([], []))
            listed.append(choice)
            folded.append(text)
    return index


# The faults of a plan share their choices. Values are not kept: some have no hash, and 1 equals true.
_index_of_names: Final = lru_cache(maxsize=8)(_index)


def _text(value: Json) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_COMPARED]


def _folded(value: Json) -> str:
    return _SEPARATOR.sub("", _text(value).casefold())


def _numbers(value: Json) -> _Numbers:
    return tuple(_NUMBER.findall(_text(value)))


def _is_same_word(written: Json, choice: Json) -> bool:
    """Tell whether two names differ only in case, separators and one slip that is unlikely to make another word.

    Such a slip swaps two letters, drops or adds one, or changes a vowel of a long word. A changed consonant is none,
    since it turns `content` into `context`.
    """
    from rapidfuzz.distance import Prefix

    typed, meant = _folded(written), _folded(choice)
    if max(len(_text(written)), len(_text(choice))) == _LONGEST_COMPARED:
        return False
    if typed == meant or _SYNONYMS.get(typed) == choice:
        return True
    place = Prefix.similarity(typed, meant)
    wrong, right = typed[place:], meant[place:]
    if wrong[:2] == right[1::-1] and wrong[2:] == right[2:]:
        return _is_inside_a_word(choice, place + 1, 3)
    if wrong == right[1:]:
        return _is_inside_a_word(choice, place, 4)
    if wrong[1:] == right:
        is_stray = wrong[0] == "s" or wrong[0] in meant[max(place - 1, 0) : place + 1]
        return _is_inside_a_word(written, place, 4 if is_stray else _LONG_WORD)
    if wrong[1:] == right[1:] and {wrong[0], right[0]} <= set("aeiouy"):
        # `analysys` is no word, but `lost` and `list` both are, as are `macro` and `micro`.
        return _is_inside_a_word(choice, place, _LONG_WORD) and _is_inside_a_word(choice, place - 1, _LONG_WORD)
    return False


def _is_inside_a_word(value: Json, place: int, shortest: int) -> bool:
    """Tell whether a place in the folded text lies past the first letter of a word of at least `shortest` letters.

    Another first letter makes another word, as in `async`, and so does any other letter in a short word.
    """
    for word in map(_folded, _PARTS.findall(_text(value))):
        if place < len(word):
            return place > 0 and len(word) >= shortest
        place -= len(word)
    return False


def _are_opposites(one: Json, other: Json) -> bool:
    """Tell whether one name negates the other, as `is_unsafe` does `is_safe`, and `min_visits` does `max_visits`."""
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

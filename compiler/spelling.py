"""What a wrong name was probably meant to be."""

import json
import re
from collections.abc import Collection
from typing import Final

from attrs import frozen

from plan_compiler.registry.json_values import Json

_MOST_SUGGESTED: Final = 3
_LONGEST_COMPARED: Final = 200
_NEGATIONS: Final = ("un", "in", "im", "non", "not", "no", "dis")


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
        return self.slips() or [choices[index] for _, _, index in matches]

    def slips(self) -> list[Json]:
        """The choices that are fewest slips of the pen away, if any is close enough to be one."""
        from rapidfuzz.distance import OSA

        written = _folded(self.written)
        most = len(written) // 3
        by_distance: dict[int, list[Json]] = {}
        for choice in self.choices:
            folded = _folded(choice)
            distance = OSA.distance(written, folded, score_cutoff=most)
            if distance <= most and not _differ_in_meaning(written, folded):
                by_distance.setdefault(distance, []).append(choice)
        return by_distance[min(by_distance)][:_MOST_SUGGESTED] if by_distance else []


def _folded(value: Json) -> str:
    text = (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_COMPARED]
    return re.sub(r"[\s_]|-(?!\d)", "", text.casefold())


def _differ_in_meaning(one: str, other: str) -> bool:
    """`unsafe` is no slip for `safe`, nor `step3` for `step2`."""
    shorter, longer = sorted((one, other), key=len)
    negated = any(longer == prefix + shorter for prefix in _NEGATIONS)
    numbers = [re.findall(r"\d+", text) for text in (one, other)]
    return negated or (all(numbers) and numbers[0] != numbers[1])

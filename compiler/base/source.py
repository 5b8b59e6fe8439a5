"""A plan's text, and places in it."""

import re
from bisect import bisect_right
from functools import cached_property
from typing import Final

from attrs import frozen

# How much of a long line is shown on each side of the marked spot, and of the spot itself.
_CONTEXT: Final = 50
_LONGEST_MARK: Final = 60
_WHOLE_LINE: Final = 140


@frozen
class Location:
    file: str | None
    line: int
    column: int
    # The source line, or a window of it, cut around the marked spot.
    before: str
    marked: str
    after: str


class Source:
    def __init__(self, text: str, file: str | None = None) -> None:
        self.text = text
        self.file = file

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text)), len(self.text) + 1]


@frozen
class Span:
    source: Source
    start: int
    end: int

    def location(self) -> Location:
        text, starts = self.source.text, self.source.line_starts
        start = min(self.start, len(text))
        line = bisect_right(starts, start)
        line_start, line_end = starts[line - 1], starts[line] - 1
        end = max(start, min(self.end, line_end))
        left, right = line_start, line_end
        if line_end - line_start > _WHOLE_LINE:
            end = min(end, start + _LONGEST_MARK)
            left, right = max(left, start - _CONTEXT), min(right, end + _CONTEXT)
        return Location(
            file=self.source.file,
            line=line,
            column=start - line_start + 1,
            before="..." * (left > line_start) + text[left:start],
            marked=text[start:end],
            after=text[end:right].rstrip() + "..." * (right < line_end),
        )

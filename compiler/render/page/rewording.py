"""Two versions of a text, each with the words marked that the other lacks."""

import re
from difflib import SequenceMatcher
from typing import Final

from plan_compiler.render.page.markup import Content, Html, tag, verbatim, written

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED: Final = "\u3000-\u30ff\u3400-\u9fff"
_WORD_OR_GAP: Final = re.compile(rf"\s+|[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Comparing takes quadratic time.
_MOST_COMPARED: Final = 10_000


def compared(before: str, after: str) -> tuple[Html, Html]:
    old, new = _WORD_OR_GAP.findall(before), _WORD_OR_GAP.findall(after)
    if max(len(old), len(new)) > _MOST_COMPARED:
        return written(before), written(after)
    was: list[Content] = []
    now: list[Content] = []
    for event, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        for side, mark, words in ((was, "del", old[old_start:old_end]), (now, "ins", new[new_start:new_end])):
            text = verbatim("".join(words))
            side.append(tag(mark, text) if words and event != "equal" else text)
    return tag("div.written", was), tag("div.written", now)

"""Find the JSON in a model's reply, which may have reasoning, prose or a code fence around it.

Broken JSON is never repaired, and neither a part nor a draft is ever taken for the whole.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import dropwhile
from typing import Final, NamedTuple

from attrs import frozen

from plan_compiler.base.files import odd_character
from plan_compiler.base.json_values import Json

_KEY: Final = r'"(?:[^"\\]++|\\.)*+"\s*+:'
_OBJECT: Final = re.compile(rf'\{{\s*+(?:{_KEY}|"[^"]*+"?\s*+\Z|\Z)')
# A brace that opens something like an object, in JSON or not: {goal: ..., {'goal': ..., { // note
_LOOSE_OBJECT: Final = r"""\{(?=\s*+(?:["'\u201c\u2018#,]|/[/*]|\w++"?\s*+[:=]|\Z))"""
# A quote that a broken draft left open must not hide a tag, so a string has to end where JSON lets one end.
_STRING: Final = r'(?<!\\)"(?:[^"\\\n]++|\\.)*+"(?=\s*+[]},:])'
_REASONING: Final = r"(?:\w{1,20}:)?(?P<name>think(?:ing)?|reasoning|thoughts?|scratchpad)"
# Besides <think>, models write [THINK], a pair of triangles, and channels. A tag alone in backticks is only mentioned.
_TAG: Final = (
    rf"(?!(?<=`)(?<!``)</?\w++>`(?!`))<(?P<slash>/)?(?i:{_REASONING})(?:\s[^<>\n]{{0,200}}+)?(?:>|\Z)"
    r"|(?P<opens>\[THINK]|\u25c1think\u25b7|<\|channel\|>analysis|<\|begin_of_thought\|>"
    r"|<\|START_THINKING\|>|<\|channel>thought)"
    r"|(?P<closes>\[/THINK]|\u25c1/think\u25b7|<\|channel\|>final|<\|end_of_thought\|>"
    r"|<\|END_THINKING\|>|<channel\|>|</(?:th|rea)\w*+\Z)"
)
_IN_PROSE: Final = re.compile(rf"{_LOOSE_OBJECT}|{_TAG}")
_IN_OBJECT: Final = re.compile(rf"{_STRING}|[{{}}]|{_TAG}")
# What follows an object that is only a part of a larger value.
_GOES_ON: Final = re.compile(rf"\s*+(?:[]}}]|,\s*+\{{|,?\s*+{_KEY}\s*+[\[{{\"\dtfn])")
_FENCED: Final = re.compile(r"^[ \t]*+```\w*+[ \t\r]*+\n(.*?)```", re.DOTALL | re.MULTILINE)
_BRACKET: Final = re.compile(r"[][{}]")
# A server may pass on the tokens with which a chat template frames a message. They are no words of the model's.
_FRAME: Final = re.compile(r"(?:\s|<\|start\|>assistant|<\|\w++\|>)*+")
_BEFORE_A_QUOTE: Final = re.compile(r"""[^\S\r\n]|["'`(\[*/#:=\u2018\u201c]""")
_FENCE: Final = re.compile(r"(?:(`{3,}+|~{3,}+)\w*+\s*+)?")


class UnreadableReply(Exception):
    """The reply has no single, whole value. `offset` is the place in its text to point at."""

    def __init__(self, offset: int, message: str, advice: str, label: str = "") -> None:
        super().__init__(message)
        self.offset, self.message, self.advice, self.label = offset, message, advice, label


@frozen
class Sought:
    """The object that a reply is to hold, so that it can be told from objects quoted in the prose."""

    #: Messages call the object by this word.
    noun: str
    #: The text of the object matches this, even if it is not valid JSON.
    mark: re.Pattern[str]
    #: The text of a mere outline, with dots for its content, matches this.
    outline: re.Pattern[str]

    @classmethod
    def answer_with(cls, keys: Collection[str]) -> "Sought":
        """Describe a stage's answer, which has some of these keys at its top."""
        key = rf"""["']?(?i:{"|".join(map(re.escape, keys)) or "(?!)"})["']?\s*+:"""
        return cls("answer", re.compile(rf"[{{,\n][ \t\r]*+{key}"), re.compile(rf"[{{,]\s*+{key}{_DOTS}"))

    @property
    def resend(self) -> str:
        return f"send the whole {self.noun} again as one JSON object"


_DOTS: Final = r"\s*+(?:\[\s*+)?(?:\.\.\.|\u2026)\s*+[]},]"
PLAN: Final = Sought(
    "plan",
    re.compile(r"""[{,\n][ \t\r]*+["']?(?:stages["']?\s*+:|chunks["']?\s*+:\s*+\[\s*+\{)"""),
    re.compile(rf"""[{{,]\s*+["']?stages["']?\s*+:{_DOTS}"""),
)


@frozen
class _Braces:
    """The place of an outermost object, which need not be valid JSON."""

    start: int
    end: int
    is_closed: bool = True


class _Scanned(NamedTuple):
    #: The offset at which the reasoning ends.
    answer: int
    #: The objects after that.
    objects: list[_Braces]
    #: Whether there are words before or between the blocks of reasoning.
    has_preamble: bool


def require_alone(text: str, decoder: json.JSONDecoder) -> None:
    """Raise `UnreadableReply` unless, past its reasoning, a reply is one JSON value, bare or in one code fence.

    Words around a value may disown it, as in "I will not answer ...", and nothing tells those from harmless ones.
    """
    with suppress(json.JSONDecodeError):
        decoder.decode(text)
        return
    scanned = _after_reasoning(text, Sought.answer_with(()))
    fence = _FENCE.match(text, _skip_frame(text, scanned.answer))
    assert fence
    with suppress(json.JSONDecodeError):
        closing, end = fence[1] or "", _skip_space(text, decoder.raw_decode(text, fence.end())[1])
        is_last = text.startswith(closing, end) and _skip_frame(text, end + len(closing)) == len(text)
        if is_last and not scanned.has_preamble:
            return
    message = "the reply has more than the JSON, and an answer that decides something counts only if it stands alone"
    raise UnreadableReply(scanned.answer, message, "send the JSON that you mean, with no other words")


def find_object(text: str, decoder: json.JSONDecoder, sought: Sought) -> tuple[Json, int]:
    """Return the object in a reply and its offset. A reply that is nothing but JSON is returned whatever its type."""
    with suppress(json.JSONDecodeError):
        return decoder.decode(text), _skip_space(text, 0)
    answer, objects, _ = _after_reasoning(text, sought)
    first = _skip_space(text, answer)
    # An object that is never closed may have been cut off before its mark.
    candidates = [found for found in objects if not found.is_closed or sought.mark.search(text, found.start, found.end)]
    candidates = candidates or [found for found in objects if _OBJECT.match(text, found.start)]
    # An outline that comes first only announces the object. One that comes later may amend it.
    filled_in = dropwhile(lambda found: sought.outline.search(text, found.start, found.end), candidates)
    if candidates := list(filled_in) or candidates:
        start = _with_brackets(text, answer, candidates[0].start)
    elif answer and "{" not in text[answer:]:
        message = f"no JSON object follows the reasoning, and a draft in the reasoning is not the {sought.noun}"
        raise UnreadableReply(first, message, f"after the reasoning, {sought.resend}")
    else:
        start = first if text.startswith("[", first) else max(text.find("{", first), first)
    value, end = _decode_at(text, start, decoder, sought)
    if second := next((found for found in candidates if found.start >= end), None):
        message = f"a second JSON object follows the first, so it is unclear which is the {sought.noun}"
        raise UnreadableReply(second.start, message, "send exactly one object", "second object")
    if _GOES_ON.match(text, end) or (not candidates and text[end:].strip()):
        message = "the JSON value has ended, but more follows: its brackets do not match"
        raise UnreadableReply(_skip_space(text, end), message, sought.resend, "after the end")
    return value, start


def find_list_or_scalar(text: str, decoder: json.JSONDecoder) -> Json:
    """Return an answer that is no object.

    No key tells such an answer from the prose, so it must stand alone, be the only fenced block, or be the only list.
    """
    with suppress(json.JSONDecodeError):
        return decoder.decode(text)
    sought = Sought.answer_with(())
    rest = text[_after_reasoning(text, sought).answer :]
    blocks = _FENCED.findall(rest)
    with suppress(json.JSONDecodeError):
        return decoder.decode(blocks[0] if len(blocks) == 1 and rest.count("```") == 2 else rest)
    if (bracket := _BRACKET.search(rest)) and bracket[0] == "[":
        value, end = _decode_at(rest, bracket.start(), decoder, sought)
        if not _BRACKET.search(rest, end) and rest.count("```") <= 2:
            return value
    raise UnreadableReply(0, "the reply is not one JSON value", "send the value alone, as JSON")


def _after_reasoning(text: str, sought: Sought) -> _Scanned:
    """Find where the reasoning ends, and the objects after that. The text is scanned once."""
    objects: list[_Braces] = []
    opening: re.Match[str] | None = None
    answer = offset = start = depth = 0
    has_preamble = False
    while token := (_IN_OBJECT if depth else _IN_PROSE).search(text, offset):
        offset = token.end()
        if token[0] == "{":
            start, depth = start if depth else token.start(), depth + 1
        elif token[0] == "}":
            depth -= 1
            if not depth:
                objects.append(_Braces(start, offset))
        elif token["slash"] or token["closes"]:
            if opening is None or _tag_name(opening) == _tag_name(token):
                # Only the first block may lack its opening tag, which the prompt then held.
                if opening or answer:
                    has_preamble |= _skip_frame(text, answer) < (opening or token).start()
                else:
                    has_preamble |= _is_quoted(text, token, objects)
                answer, objects, opening, depth = offset, [], None, 0
        elif token["name"] or token["opens"]:
            opening, depth = opening or token, 0
    if opening:
        message = f"the reply is cut off in its reasoning, and a draft in the reasoning is not the {sought.noun}"
        raise UnreadableReply(opening.start(), message, f"reason more briefly, then {sought.resend}", "never closed")
    unclosed = [_Braces(start, len(text), is_closed=False)] if depth else []
    return _Scanned(answer, objects + unclosed, has_preamble)


def _is_quoted(text: str, closing: re.Match[str], before: list[_Braces]) -> bool:
    """Tell whether a tag that nothing opened stands among words, or after an answer, and so may end no reasoning."""
    is_among_words = bool(_BEFORE_A_QUOTE.fullmatch(text[closing.start() - 1 : closing.start()]))
    return is_among_words or (bool(before) and before[0].start == _skip_frame(text, 0))


def _tag_name(tag: re.Match[str]) -> str:
    """Return the name of a tag without its `ing`, since models mix up `think` and `thinking`."""
    return (tag["name"] or "think").lower().removesuffix("ing")


def _skip_space(text: str, offset: int) -> int:
    return len(text) - len(text[offset:].lstrip())


def _skip_frame(text: str, offset: int) -> int:
    frame = _FRAME.match(text, offset)
    assert frame
    return frame.end()


def _with_brackets(text: str, answer: int, start: int) -> int:
    """Return the start of the list whose first item is the object at `start`, or else `start`."""
    bracket = text.find("[", max(answer, len(text[:start].rstrip("[ \t\r\n"))), start)
    return start if bracket < 0 else bracket


def _decode_at(text: str, start: int, decoder: json.JSONDecoder, sought: Sought) -> tuple[Json, int]:
    try:
        return decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise _syntax_error(text.rstrip(), start, error, sought) from None


def _syntax_error(text: str, start: int, error: json.JSONDecodeError, sought: Sought) -> UnreadableReply:
    noun, advice = sought.noun, sought.resend
    if not text:
        return UnreadableReply(0, f"the {noun} is empty", advice)
    if error.pos == start:
        if sought is PLAN:
            advice += "; TOML is read only from a path that ends in `.toml`"
            if re.fullmatch(r"[^\n]{1,300}\.(json|toml|md)", text):
                advice = "a string is the text of a plan, never its path: pass a `pathlib.Path`"
        return UnreadableReply(start, f"there is no JSON object here, so there is no {noun} to check", advice)
    rest = text[error.pos :].rstrip("`\n")
    if error.msg.startswith("Unterminated") or not re.search(r'[]}",]', rest):
        parts, texts = ("stages or edges", "prompts") if sought is PLAN else ("a part of it", "texts")
        message = f"the {noun} is cut off before its closing brace, so {parts} may be missing"
        return UnreadableReply(len(text), message, f"{advice}, with shorter {texts} if need be", "ends here")
    comma = len(text[: error.pos].rstrip()) - 1
    if "trailing comma" in error.msg or (text[comma] == "," and rest.startswith(("]", "}"))):
        offset = error.pos if text[error.pos] == "," else comma
        return UnreadableReply(offset, f"the {noun} is not valid JSON: a comma has nothing after it", "remove it")
    cause = error.msg.removesuffix(" at")
    advice = "write strict JSON: double quotes, commas between items, no comments, \\n for a line break in a string"
    message = f"the {noun} is not valid JSON: {cause[0].lower()}{cause[1:]}{odd_character(error)}"
    return UnreadableReply(error.pos, message, advice)

"""Find the plan in a model's reply. Broken JSON is never repaired, nor a part or a draft taken for the whole."""

import json
import re
from contextlib import suppress
from itertools import dropwhile
from typing import Final

from attrs import frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.source import Source, Span
from plan_compiler.base.text import odd_character
from plan_compiler.diagnostics.faults import Fault, Refusal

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
_PLAN_KEY: Final = re.compile(r"""[{,\n][ \t\r]*+["']?(?:stages["']?\s*+:|chunks["']?\s*+:\s*+\[\s*+\{)""")
_SKETCH: Final = re.compile(r"""[{,]\s*+["']?stages["']?\s*+:\s*+(?:\[\s*+)?(?:\.\.\.|\u2026)\s*+[]},]""")
# What follows an object that is only a part of a larger value.
_GOES_ON: Final = re.compile(rf"\s*+(?:[]}}]|,\s*+\{{|,?\s*+{_KEY}\s*+[\[{{\"\dtfn])")
_RESEND: Final = "send the whole plan again as one JSON object"


@frozen
class _Braces:
    """An outermost object, which need not be valid JSON."""

    start: int
    end: int
    is_closed: bool = True


def extract_json(source: Source, decoder: json.JSONDecoder) -> tuple[Json, int]:
    """The value, and the offset at which it starts."""
    text = source.text
    with suppress(json.JSONDecodeError):
        return decoder.decode(text), _skip_space(text, 0)
    answer, objects = _answer(source)
    first = _skip_space(text, answer)
    # An object that is never closed may be a plan that was cut off before its stages.
    plans = [found for found in objects if not found.is_closed or _PLAN_KEY.search(text, found.start, found.end)]
    plans = plans or [found for found in objects if _OBJECT.match(text, found.start)]
    # An outline that comes first only announces the plan. One that comes later may amend it.
    plans = list(dropwhile(lambda found: _SKETCH.search(text, found.start, found.end), plans)) or plans
    if plans:
        start = _with_brackets(text, answer, plans[0].start)
    elif answer and "{" not in text[answer:]:
        message = "no JSON object follows the reasoning, and a draft in the reasoning is not the plan"
        raise _refusal(source, first, message, f"after the reasoning, {_RESEND}")
    else:
        start = first if text.startswith("[", first) else max(text.find("{", first), first)
    try:
        value, end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise _syntax_error(source, start, error) from None
    if second := next((found for found in plans if found.start >= end), None):
        message = "a second JSON object follows the first, so it is unclear which is the plan"
        raise _refusal(source, second.start, message, "send exactly one object", "second object")
    if _GOES_ON.match(text, end) or (not plans and text[end:].strip()):
        message = "the JSON value has ended, but more follows: its brackets do not match"
        raise _refusal(source, _skip_space(text, end), message, _RESEND, "after the end")
    return value, start


def _answer(source: Source) -> tuple[int, list[_Braces]]:
    """Where the reasoning ends, and the objects after that, in one pass."""
    text = source.text
    objects: list[_Braces] = []
    opening: re.Match[str] | None = None
    answer = offset = start = depth = 0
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
                answer, objects, opening, depth = offset, [], None, 0
        elif token["name"] or token["opens"]:
            opening, depth = opening or token, 0
    if opening:
        message = "the reply is cut off in its reasoning, and a draft in the reasoning is not the plan"
        raise _refusal(source, opening.start(), message, f"reason more briefly, then {_RESEND}", "never closed")
    return answer, [*objects, _Braces(start, len(text), is_closed=False)] if depth else objects


def _tag_name(tag: re.Match[str]) -> str:
    """Models mix up `think` and `thinking`."""
    return (tag["name"] or "think").lower().removesuffix("ing")


def _skip_space(text: str, offset: int) -> int:
    return len(text) - len(text[offset:].lstrip())


def _with_brackets(text: str, answer: int, start: int) -> int:
    """Where the list starts that an object is first in, or else the object."""
    bracket = text.find("[", max(answer, len(text[:start].rstrip("[ \t\r\n"))), start)
    return start if bracket < 0 else bracket


def _syntax_error(source: Source, start: int, error: json.JSONDecodeError) -> Refusal:
    text = source.text.rstrip()
    if not text:
        return _refusal(source, 0, "the plan is empty", _RESEND)
    if error.pos == start:
        advice = f"{_RESEND}; TOML is read only from a path that ends in `.toml`"
        if re.fullmatch(r"[^\n]{1,300}\.(json|toml|md)", text):
            advice = "a string is the text of a plan, never its path: pass a `pathlib.Path`"
        return _refusal(source, start, "there is no JSON object here, so there is no plan to check", advice)
    rest = text[error.pos :].rstrip("`\n")
    if error.msg.startswith("Unterminated") or not re.search(r'[]}",]', rest):
        message = "the plan is cut off before its closing brace, so stages or edges may be missing"
        return _refusal(source, len(text), message, f"{_RESEND}, with shorter prompts if need be", "ends here")
    comma = len(text[: error.pos].rstrip()) - 1
    if "trailing comma" in error.msg or (text[comma] == "," and rest.startswith(("]", "}"))):
        offset = error.pos if text[error.pos] == "," else comma
        return _refusal(source, offset, "the plan is not valid JSON: a comma has nothing after it", "remove it")
    cause = error.msg.removesuffix(" at")
    advice = "write strict JSON: double quotes, commas between items, no comments, \\n for a line break in a string"
    message = f"the plan is not valid JSON: {cause[0].lower()}{cause[1:]}{odd_character(error)}"
    return _refusal(source, error.pos, message, advice)


def _refusal(source: Source, offset: int, message: str, advice: str, label: str = "") -> Refusal:
    span = Span(source, offset, offset + 1)
    return Refusal(Fault(Code.INVALID_SYNTAX, None, message, advice, label=label, span=span))

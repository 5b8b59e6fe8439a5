"""Find the one JSON object in a model's reply. Broken JSON is never repaired, nor a part taken for the whole."""

import json
import re
from typing import Final

from plan_compiler.faults import Code, Fault, Refusal
from plan_compiler.registry.json_values import Json
from plan_compiler.registry.text import odd_character
from plan_compiler.source import Source, Span

_KEY: Final = r'"(?:[^"\\]++|\\.)*+"\s*+:'
_OBJECT: Final = re.compile(rf'\{{\s*+(?:{_KEY}|"[^"]*+"?\s*+\Z)')
# A brace that opens something like an object, though not in JSON: {goal: ..., {'goal': ..., { // note
_LOOSE_OBJECT: Final = re.compile(r"""\{\s*+(?:["'\u201c\u2018#,]|/[/*]|\w++"?\s*+[:=])""")
# What follows an object that is only a part of a larger value.
_GOES_ON: Final = re.compile(rf"\s*+(?:[]}}]|,?\s*+{_KEY}\s*+[\[{{\"\dtfn])")
_RESEND: Final = "send the whole plan again as one JSON object"


def extract_json(source: Source, decoder: json.JSONDecoder) -> tuple[Json, int]:
    """The value, and the offset at which it starts."""
    text = source.text
    first = len(text) - len(text.lstrip())
    found = _OBJECT.search(text)
    start = _outermost(text, found.start()) if found else first
    if not found and not text.startswith(("{", "["), first):
        start = max(text.find("{"), first)
    try:
        value, end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise _syntax_error(source, start, error) from None
    if second := _OBJECT.search(text, end):
        message = "a second JSON object follows the first, so it is unclear which is the plan"
        raise _refusal(source, second.start(), message, "send exactly one object", "second object")
    if _GOES_ON.match(text, end) or (not found and text[end:].strip()):
        offset = len(text) - len(text[end:].lstrip())
        message = "the JSON value has ended, but more follows: its brackets do not match"
        raise _refusal(source, offset, message, _RESEND, "after the end")
    return value, start


def _outermost(text: str, start: int) -> int:
    """Where the value starts that the first well-formed object stands in, if it stands in one."""
    opened: list[int] = []
    for brace in re.finditer("[{}]", text[:start]):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            opened.pop()
    start = next((offset for offset in opened if _LOOSE_OBJECT.match(text, offset)), start)
    bracket = text.find("[", len(text[:start].rstrip("[ \t\r\n")), start)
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

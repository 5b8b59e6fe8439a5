"""Parse JSON, TOML or Python data into a document, or raise `Refusal`."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from functools import cache
from typing import Final

import tomli

from plan_compiler.base.codes import Code
from plan_compiler.base.files import MAX_BYTES, NotText, decode, odd_character
from plan_compiler.base.json_values import LARGEST_EXACT_INTEGER, MAX_DEPTH, Json, Keys, NotJson, TooLarge, plain_copy
from plan_compiler.base.replies import PLAN, UnreadableReply, find_object
from plan_compiler.base.source import Source, Span, json_positions, toml_positions
from plan_compiler.base.words import clipped, quote
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault, Refusal

_TOML_REPEATS: Final = re.compile("Cannot (overwrite|declare|redefine|mutate)|Duplicate inline")
_SURROGATE: Final = re.compile("[\ud800-\udfff]")
_PLAN_KEYS: Final = frozenset({"stages", "edges", "chunks"})
_FLATTEN: Final = f"keep values at most {MAX_DEPTH} deep: one `all_of` or `any_of` takes any number of conditions"


def as_source(content: str | bytes, file: str | None = None) -> Source:
    too_long = len(content) > MAX_BYTES
    if too_long or (isinstance(content, str) and len(content.encode(errors="replace")) > MAX_BYTES):
        message, advice = "the text is over 16 MiB, so it was not read", "split the work into smaller plans"
        raise Refusal(Fault(Code.LIMIT_EXCEEDED, None, message, advice, span=Span(Source("", file), 0, 0)))
    try:
        return Source(content.removeprefix("\ufeff") if isinstance(content, str) else decode(content), file)
    except NotText as error:
        span = Span(Source(error.readable, file), len(error.readable), len(error.readable))
        message = f"the file cannot be read as text: {error}"
        raise Refusal(Fault(Code.INVALID_SYNTAX, None, message, "save it as UTF-8", span=span)) from None


def from_data(data: object) -> Document:
    plan, root = _unwrapped(_plain(Document(data)))
    return Document(plan, root=root)


def from_json(source: Source) -> Document:
    repeats: dict[int, tuple[object, list[str]]] = {}
    numbers: list[float] = []

    def members(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
        result = dict(pairs)
        if len(result) < len(pairs):
            counts = Counter(key for key, _ in pairs)
            # The object is held too, so that its id is not used again.
            repeats[id(result)] = result, [key for key in result if counts[key] > 1]
        return result

    def number(text: str) -> float:
        # Python refuses to convert thousands of digits, and twenty are already past 2^53.
        value = int(text[:20]) if text.lstrip("-").isdigit() else float(text)
        numbers.append(value)
        return value

    decoder = json.JSONDecoder(object_pairs_hook=members, parse_int=number, parse_float=number, parse_constant=number)
    try:
        data, offset = find_object(source.text, decoder, PLAN)
    except UnreadableReply as error:
        span = Span(source, error.offset, error.offset + 1)
        fault = Fault(Code.INVALID_SYNTAX, None, error.message, error.advice, label=error.label, span=span)
        raise Refusal(fault) from None
    except RecursionError:
        raise _too_deep(source) from None
    positions = cache(lambda: json_positions(source.text, offset))
    # Walking every value is slow, and parsed JSON can be at fault in only these three ways.
    if _has_surrogates(source.text) or _is_too_deep(data) or not all(abs(n) <= LARGEST_EXACT_INTEGER for n in numbers):
        _plain(Document(data, "json", source, positions))
    plan, root = _unwrapped(data, repeats)
    return Document(plan, "json", source, positions, tuple(_repeated_keys(plan, repeats)) if repeats else (), root)


def from_toml(source: Source) -> Document:
    try:
        data = tomli.loads(source.text)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        cause, offset = getattr(error, "msg", "a number is too long"), getattr(error, "pos", 0)
        span = Span(source, offset, offset + 1)
        if _TOML_REPEATS.match(cause):
            message = f"a key is set twice ({clipped(cause)}), so one of its values would be lost"
            raise Refusal(Fault(Code.DUPLICATE_KEY, None, message, "keep one of them", span=span)) from None
        if source.text.startswith("```", offset):
            cause = "it stands in a Markdown code fence"
        message = f"the plan is not valid TOML: {clipped(cause)}{odd_character(error)}"
        raise Refusal(Fault(Code.INVALID_SYNTAX, None, message, "correct it here", span=span)) from None
    positions = cache(lambda: toml_positions(source.text))
    return Document(_plain(Document(data, "toml", source, positions)), "toml", source, positions)


def _unwrapped(data: Json, repeats: Container[int] = ()) -> tuple[Json, Keys]:
    """Return the plan that stands under a sole key, and the keys that lead to it. A repeated key is not sole."""
    inner, root = data, []
    while isinstance(inner, dict) and len(inner) == 1 and id(inner) not in repeats and _PLAN_KEYS.isdisjoint(inner):
        ((key, inner),) = inner.items()
        root.append(key)
    return (inner, tuple(root)) if isinstance(inner, dict) and not _PLAN_KEYS.isdisjoint(inner) else (data, ())


def _has_surrogates(text: str) -> bool:
    return "\\ud" in text or "\\uD" in text or not (text.isascii() or _SURROGATE.search(text) is None)


def _is_too_deep(data: Json) -> bool:
    level: list[Json] = [[data]]
    for _ in range(MAX_DEPTH + 1):
        values = (holder.values() if type(holder) is dict else holder for holder in level)
        if not (level := [item for items in values for item in items if type(item) is dict or type(item) is list]):
            return False
    return True


def _plain(document: Document) -> Json:
    try:
        return plain_copy(document.data, exact_integers=True)
    except TooLarge as error:
        message, span = f"{error}, so the plan was not checked", document.span(error.keys)
        raise Refusal(Fault(Code.LIMIT_EXCEEDED, error.keys, message, _FLATTEN, span=span)) from None
    except NotJson as error:
        advice = "use only strings, finite numbers up to 2^53, true, false, null, lists and objects"
        span = document.span(error.keys)
        raise Refusal(Fault(Code.INVALID_SYNTAX, error.keys, clipped(str(error)), advice, span=span)) from None


def _too_deep(source: Source) -> Refusal:
    message = f"values are nested more than {MAX_DEPTH} deep, so the plan was not checked"
    return Refusal(Fault(Code.LIMIT_EXCEEDED, None, message, _FLATTEN, span=Span(source, 0, 0)))


def _repeated_keys(data: Json, repeats: Mapping[int, tuple[object, list[str]]], keys: Keys = ()) -> Iterator[Fault]:
    if not isinstance(data, dict | list):
        return
    for key in repeats.get(id(data), (None, []))[1]:
        yield Fault(
            Code.DUPLICATE_KEY,
            (*keys, key),
            f"the key {quote(key)} stands more than once in one object, so all but its last value would be lost",
            f"write {quote(key)} once, with everything that it should hold",
            label="repeated here",
            at_key=True,
        )
    for place, item in data.items() if isinstance(data, dict) else enumerate(data):
        yield from _repeated_keys(item, repeats, (*keys, place))

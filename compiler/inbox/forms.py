"""Make a form from a schema, and read what was typed into it as a value. The engine judges that value."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time
from typing import Final, Literal

from attrs import frozen

from plan_compiler.base.files import unique_keys
from plan_compiler.base.json_values import ABSENT, Json, comparable, pointer
from plan_compiler.registry.shapes import Shape, Variant
from plan_compiler.workers.question_view import field_label, in_words, label_for

_DEEPEST: Final = 4
# A comma is refused, since 1,200 is one number in London and another in Berlin.
_NUMBER: Final = re.compile(r"[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})", re.ASCII)
_HINTS: Final = {"lines": "One on each line.", "numbers": "One on each line.", "json": "Write this as JSON."}

Control = Literal["text", "number", "select", "lines", "numbers", "json"]


@frozen
class _Format:
    input_type: str
    #: Raises `ValueError` for any other text.
    parse: Callable[[str], date | time]
    example: str


def _moment(text: str) -> datetime:
    """A browser sends no time zone, and the pages' times are in the server's."""
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.astimezone()


_FORMATS: Final = {
    "date": _Format("date", date.fromisoformat, "a date, such as 2026-12-31"),
    "time": _Format("time", time.fromisoformat, "a time, such as 14:30"),
    "date-time": _Format("datetime-local", _moment, "a date and a time, such as 2026-12-31 14:30"),
}


class BadValue(Exception):
    """What was typed is no value of the field's type."""


@frozen
class Field:
    #: Where its value goes in the answer. With no keys, it is the whole answer.
    keys: tuple[str, ...]
    label: str
    control: Control
    is_required: bool
    hint: str = ""
    #: For `select`, the values. The form sends a value's position.
    options: tuple[Json, ...] = ()
    #: What it gives if it is left empty. With ABSENT it is left out or, if it is required, refused.
    if_empty: Json = ABSENT
    #: What its text, or each of its lines, must be.
    format: _Format | None = None

    @property
    def input_type(self) -> str | None:
        return self.format.input_type if self.format and self.control == "text" else None

    def read(self, typed: str) -> Json:
        """Return the value, or ABSENT to leave it out, or raise `BadValue`."""
        text = typed.replace("\r\n", "\n").strip()
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        if not text:
            if self.is_required:
                raise BadValue("Choose one." if self.options else "Fill this in.")
            return self.if_empty
        match self.control:
            case "select":
                if text not in map(str, range(len(self.options))):
                    raise BadValue("Choose one.")
                return self.options[int(text)]
            case "number":
                return _number(text)
            case "lines":
                return list(map(self._formatted, lines))
            case "numbers":
                return list(map(_number, lines))
            case "json":
                try:
                    return json.loads(text, object_pairs_hook=unique_keys)
                except (ValueError, RecursionError) as error:
                    raise BadValue(f"This is not JSON: {error}") from None
        return self._formatted(text)

    def _formatted(self, text: str) -> str:
        if self.format is None:
            return text
        try:
            return self.format.parse(text).isoformat()
        except (ValueError, OverflowError, OSError):
            raise BadValue(f"Give {self.format.example}.") from None


def fields_for(shape: Shape, deciding: str | None = None) -> tuple[Field, ...]:
    """Return a field for each value of an answer but the deciding one, which has buttons."""
    skipped = tuple(deciding.split(".")) if deciding else None
    return tuple(field for field in _fields([shape], (), (), is_needed=True) if field.keys != skipped)


def answer_from(values: Iterable[tuple[tuple[str, ...], Json]]) -> Json:
    """Return the answer that has each value under its keys."""
    holder: dict[str, Json] = {"": {}}
    for keys, value in values:
        if value is not ABSENT:
            *path, last = ("", *keys)
            place = holder
            for key in path:
                place = place.setdefault(key, {})
            place[last] = value
    return holder[""]


def problems_by_field(fields: Sequence[Field], problems: Iterable[str]) -> Iterator[tuple[Field | None, str]]:
    """Yield each of an `InvalidArtifact`'s problems with the field that it points into, if any."""
    for problem in problems:
        place, _, text = problem.partition(": ")
        field = next((f for f in fields if f.keys and f"{place}/".startswith(f"{pointer(f.keys)}/")), None)
        yield field, text if field else problem


def _fields(
    shapes: Sequence[Shape], keys: tuple[str, ...], labels: tuple[str, ...], is_needed: bool
) -> Iterator[Field]:
    """The branches of a union share one form, in which only what they all need is required."""
    everything = [branch for shape in shapes for branch in shape.branches]
    branches = [branch for branch in everything if not _is_null(branch)]
    is_nullable = any(branch.allows(None) for branch in everything)
    if branches and all(branch.declared and branch.values is None for branch in branches) and len(keys) < _DEEPEST:
        for name in dict.fromkeys(name for branch in branches for name in (*branch.declared, *branch.required)):
            children = [branch.child(name) for branch in branches if name in (*branch.declared, *branch.required)]
            is_required = is_needed and all(name in branch.required for branch in branches)
            yield from _fields(children, (*keys, name), (*labels, field_label(name, children[0])), is_required)
        return
    control, options = _control(branches)
    default, description = shapes[0].default, shapes[0].annotation("description")
    hints = [description if isinstance(description, str) else "", _HINTS.get(control, "")]
    if default not in (ABSENT, None, "", [], {}):
        hints.append(f"If left empty: {in_words(default)}.")
    if_empty: Json = ABSENT
    if is_needed and default is ABSENT:
        if_empty = None if is_nullable else [] if control in ("lines", "numbers") else ABSENT
    is_required = is_needed and default is ABSENT and if_empty is ABSENT
    label = ": ".join(labels) or label_for("answer")
    texts = [item for branch in branches for item in branch.item_branches()] if control == "lines" else branches
    yield Field(keys, label, control, is_required, " ".join(filter(None, hints)), options, if_empty, _format(texts))


def _format(branches: Sequence[Variant]) -> _Format | None:
    stated = (each for name, each in _FORMATS.items() if all(name in branch.stated("format") for branch in branches))
    return next(stated, None) if branches else None


def _control(branches: Sequence[Variant]) -> tuple[Control, tuple[Json, ...]]:
    types = {name for branch in branches for name in branch.types} - {"null"}
    if all(branch.values is not None or set(branch.types) <= {"boolean", "null"} for branch in branches):
        listed = (value for branch in branches for value in branch.values or (True, False) if value is not None)
        return "select", tuple({comparable(value): value for value in listed}.values())
    if types == {"array"}:
        items = {name for branch in branches for item in branch.item_branches() for name in item.types}
        return "lines" if items == {"string"} else "numbers" if items <= {"integer", "number"} else "json", ()
    # Pydantic takes a decimal as a number or as a string.
    if types - {"string"} in ({"integer"}, {"integer", "number"}):
        return "number", ()
    return "text" if types == {"string"} else "json", ()


def _is_null(branch: Variant) -> bool:
    return branch.types == ["null"] or branch.values == [None]


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise BadValue("Write a number with digits and a point only, such as 1200.50.")
    return float(text) if "." in text else int(text)

"""Turn the text of a spreadsheet's cell into the value that its field's schema asks for."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Final

from attrs import frozen

from plan_compiler.base.files import unique_keys
from plan_compiler.base.json_values import ABSENT, Json, plain_copy, type_name
from plan_compiler.base.words import names, quote
from plan_compiler.registry.answers import with_listed_case
from plan_compiler.registry.shapes import TYPES, Shape, Variant
from plan_compiler.registry.validation import conform, problems

_TRUTH: Final = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
# By its decimal mark, the form of a number whose digits may be grouped in threes.
_NUMBERS: Final = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?[0-9])"
        rf"(?:[0-9]{{0,300}}|[1-9][0-9]{{0,2}}([{other}'\u2019\s])[0-9]{{3}}(?:\1[0-9]{{3}}){{0,9}})"
        rf"(?:[{mark}][0-9]+)?(?:[eE]-[0-9]{{1,2}})?"
    )
    for mark, other in ((".", ","), (",", "."))
}
# A spreadsheet shows a long number so, and saves only the digits that it shows.
_ROUNDED: Final = re.compile(r"[-+]?[0-9]([.,][0-9]+)?E\+[0-9]+")


class BadCell(ValueError):
    """A cell does not fit its field, or could mean two things."""


@frozen
class Notation:
    """How the numbers of one column are written."""

    #: Whether a point is known to be the decimal mark, as in `1.234`.
    has_decimal_point: bool
    currencies: frozenset[str]

    @classmethod
    def of(cls, cells: Collection[str], delimiter: str) -> "Notation":
        marks = {mark for cell in cells if len(readings := _readings(cell)) == 1 for mark in readings}
        # Where a comma is the decimal mark, spreadsheets put semicolons between the cells.
        has_decimal_point = "," not in marks and ("." in marks or delimiter == ",")
        return cls(has_decimal_point, frozenset(filter(_is_currency, set("".join(cells)))))


def value_of(cell: str, shapes: Sequence[Shape], is_required: bool, notation: Notation) -> Json:
    """Return a cell's value, or ABSENT for an empty one that may be left out. With no shapes, it is text."""
    if not cell and not is_required:
        return ABSENT
    if not shapes:
        return cell
    branches = [branch for shape in shapes for branch in shape.branches]
    value = with_listed_case(shapes, _typed(cell, branches, notation))
    found = [next(problems(shape, conform(shape, value).value), None) for shape in shapes]
    if all(found) and (problem := found[0]):
        raise BadCell(problem[1] if cell else "it is empty, and the field is required")
    return value


def _typed(cell: str, branches: Sequence[Variant], notation: Notation) -> Json:
    """Return the cell as the first type that it can be. What is none of them stays text, for the schema to refuse."""
    types = {name for branch in branches for name in (branch.types if branch.values is None else ())}
    types |= {type_name(value) for branch in branches for value in branch.values or ()}
    if not cell:
        return None if "null" in types else cell
    if any(cell in (branch.values or ()) for branch in branches) or types >= set(TYPES):
        return cell
    # An id that may be text keeps its leading zeros.
    is_padded = "string" in types and re.match(r"0[0-9]", cell)
    if types & {"integer", "number"} and not is_padded:
        if _ROUNDED.fullmatch(cell):
            raise BadCell(f"{quote(cell)} may have lost digits; format the column to show the whole number")
        if readings := _readings(cell):
            return _number(cell, readings, notation, is_whole="number" not in types)
    if "boolean" in types and cell.casefold() in (("true", "false") if "string" in types else _TRUTH):
        return _TRUTH[cell.casefold()]
    if types & {"array", "object"} and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return plain_copy(json.loads(cell, object_pairs_hook=unique_keys))
    texts = [branch for branch in branches if "string" in branch.types]
    if texts and all("date" in branch.stated("format") for branch in texts) and not _is_date(cell):
        raise BadCell(f"{quote(cell)} is not a date as year-month-day, such as 2025-12-31")
    return cell


def _readings(cell: str) -> dict[str, Decimal]:
    """Return the number that a cell would be with each decimal mark that it can have."""
    text = cell.replace("\u2212", "-")
    # A currency's sign may stand before or after the digits.
    for sign in (re.match(r"[-+]?([^-+0-9])\s?", text), re.search(r"\s?([^0-9])\Z", text)):
        if sign and _is_currency(sign[1]):
            text = text.replace(sign[0].lstrip("-+"), "", 1)
            break
    return {
        mark: Decimal(re.sub(rf"[^-+0-9eE{mark}]", "", text).replace(",", "."))
        for mark, form in _NUMBERS.items()
        if form.fullmatch(text)
    }


def _number(cell: str, readings: dict[str, Decimal], notation: Notation, is_whole: bool) -> float:
    if len(notation.currencies) > 1:
        raise BadCell(f"the column mixes the currencies {names(sorted(notation.currencies))}")
    number, *others = dict.fromkeys(readings.values())
    if others and ("," in cell or is_whole or not notation.has_decimal_point):
        grouped, fraction = sorted((number, *others), key=abs, reverse=True)
        raise BadCell(f"{quote(cell)} could mean {grouped} or {fraction}; write {grouped}, or {fraction}0")
    return int(number) if number == number.to_integral_value() else float(number)


def _is_currency(char: str) -> bool:
    return unicodedata.category(char) == "Sc"


def _is_date(cell: str) -> bool:
    try:
        return date.fromisoformat(cell).isoformat() == cell
    except ValueError:
        return False

"""Turn the text of a spreadsheet's cell into the value that its field's schema asks for."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property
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
        rf"(?:[{mark}][0-9]+)?(?:[eE][-+][0-9]{{1,2}})?"
    )
    for mark, other in ((".", ","), (",", "."))
}
# A spreadsheet shows a long number so, even an account's, and saves only the digits that it shows.
_SCIENTIFIC: Final = re.compile(r"[-+]?[0-9](?:[.,]([0-9]+))?E\+([0-9]{2})")
_DATE_FORMS: Final = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)


class BadCell(ValueError):
    """A cell does not fit its field, or could mean two things."""


@frozen(slots=False)
class Notation:
    """How one column's numbers and dates are written, as far as all of its cells together tell."""

    cells: Collection[str]
    delimiter: str

    @cached_property
    def has_decimal_point(self) -> bool:
        """Whether a point is known to be the decimal mark, as in `1.234`."""
        marks = {mark for cell in self.cells if len(readings := _readings(cell)) == 1 for mark in readings}
        # Where a comma is the decimal mark, spreadsheets put semicolons between the cells.
        return "," not in marks and ("." in marks or self.delimiter == ",")

    @cached_property
    def currencies(self) -> list[str]:
        return sorted(filter(_is_currency, set("".join(self.cells))))

    @cached_property
    def date_forms(self) -> Sequence[str]:
        """The forms that every cell has. If there is none, each cell must tell by itself."""
        shared = [form for form in _DATE_FORMS if all(_dates(cell, [form]) for cell in self.cells if cell)]
        return shared or _DATE_FORMS


def value_of(cell: str, shapes: Sequence[Shape], is_required: bool, notation: Notation) -> Json:
    """Return a cell's value, or ABSENT for an empty one that may be left out."""
    if not cell and not is_required:
        return ABSENT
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
    if (scientific := _SCIENTIFIC.fullmatch(cell)) and len(scientific[1] or "") < int(scientific[2]):
        raise BadCell(f"{quote(cell)} may have lost digits; format the column to show them all")
    if types & {"integer", "number"} and not is_padded and (readings := _readings(cell)):
        return _number(cell, readings, notation, is_whole="number" not in types)
    if "boolean" in types and cell.casefold() in (("true", "false") if "string" in types else _TRUTH):
        return _TRUTH[cell.casefold()]
    if types & {"array", "object"} and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return plain_copy(json.loads(cell, object_pairs_hook=unique_keys))
    texts = [branch for branch in branches if "string" in branch.types]
    is_date = texts and all("date" in branch.stated("format") for branch in texts)
    return _date(cell, notation) if is_date else cell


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
        raise BadCell(f"the column mixes the currencies {names(notation.currencies)}")
    number, *others = dict.fromkeys(readings.values())
    if others and ("," in cell or is_whole or not notation.has_decimal_point):
        advice = "write it with no mark between the thousands, or with other than three decimals"
        raise BadCell(f"{quote(cell)} could mean {number.normalize():f} or {others[0].normalize():f}; {advice}")
    return int(number) if number == number.to_integral_value() else float(number)


def _is_currency(char: str) -> bool:
    return unicodedata.category(char) == "Sc"


def _date(cell: str, notation: Notation) -> str:
    if len(found := _dates(cell, notation.date_forms)) != 1:
        problem = f"could mean {' or '.join(sorted(found))}" if found else "is not a date"
        raise BadCell(f"{quote(cell)} {problem}; write it as year-month-day, such as 2025-12-31")
    return found.pop()


def _dates(cell: str, forms: Sequence[str]) -> set[str]:
    found = set()
    for form in forms:
        with suppress(ValueError):
            found.add(datetime.strptime(cell, form).date().isoformat())
    return found

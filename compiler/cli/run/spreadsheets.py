"""Read a spreadsheet's CSV as the one list of objects that a kind has. The schema says what each cell means.

Nothing is guessed: a cell that could mean two things is refused, with its row and its column.
"""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Final, NamedTuple

from attrs import frozen

from plan_compiler.base.json_values import ABSENT, MAX_VALUES, Json
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import counted, names, quote
from plan_compiler.cli.run.cells import BadCell, Notation, value_of
from plan_compiler.registry.shapes import Shape

MAX_ROWS: Final = 100_000
MAX_COLUMNS: Final = 1000
_DELIMITERS: Final = ",;\t|"
# A title and notes may stand above the headings.
_MOST_ROWS_ABOVE: Final = 20
_TOTALS: Final = ("total", "totals", "grandtotal", "subtotal", "sum")


class BadSheet(ValueError):
    """The file cannot be read as the kind's list, or not in just one way."""


class _Row(NamedTuple):
    #: From 1, as a spreadsheet shows it.
    number: int
    cells: list[str]


@frozen
class _Column:
    heading: str
    #: The path of its field in an item.
    keys: tuple[str, ...]
    shapes: Sequence[Shape]
    is_required: bool


def artifact_in(text: str, kind: Shape) -> tuple[Json, list[str]]:
    """Return the artifact whose list has an object for each row, and the headings of the columns that it leaves out."""
    field, item = _the_list(kind)
    delimiter, header = _find_header(text, item)
    columns = _columns(header, item)
    rows = list(_data_rows(text, delimiter, header))
    items: list[dict[str, Json]] = [{} for _ in rows]
    for place, column in columns.items():
        notation = Notation({row.cells[place] for row in rows}, delimiter)
        for row, found in zip(rows, items, strict=True):
            try:
                _put(found, column.keys, value_of(row.cells[place], column.shapes, column.is_required, notation))
            except BadCell as error:
                raise BadSheet(f"row {row.number}, column {quote(column.heading)}: {error}") from None
    artifact: Json = items
    for key in reversed(field.split(".") if field else ()):
        artifact = {key: artifact}
    return artifact, [heading for place, heading in enumerate(header.cells) if heading and place not in columns]


def _the_list(kind: Shape) -> tuple[str | None, Shape]:
    """Return the field that the rows fill, or None if the kind is itself the list, and the shape of a row."""
    lists: dict[str | None, Shape | None] = {field: kind.items_of(field) for field in kind.fields()}
    lists[None] = next((branch.item(0) for branch in kind.branches if branch.is_list), None)
    found = {field: item for field, item in lists.items() if item and item.fields()}
    if len(found) != 1:
        has = names([field or "itself" for field in found]) if found else "none"
        raise BadSheet(f"a CSV file fills a kind that has one list of objects with declared fields, and this has {has}")
    return found.popitem()


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    number = 0
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, 1):
            yield _Row(number, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise BadSheet(f"row {number + 1} is not valid CSV ({error}); see that each quote is closed") from None


def _find_header(text: str, item: Shape) -> tuple[str, _Row]:
    """Return the delimiter and the first row with which the most headings are the names of fields."""
    known, candidates = _fields_by_heading(item), []
    for delimiter in _DELIMITERS:
        with suppress(BadSheet):
            for row in islice(_rows(text, delimiter), _MOST_ROWS_ABOVE + 1):
                candidates.append((len(known.keys() & map(_plain, row.cells[:MAX_COLUMNS])), delimiter, row))
    matched, delimiter, header = max(candidates, key=lambda found: found[0], default=(0, "", _Row(0, [])))
    if not matched:
        raise BadSheet(f"no row of headings was found; name the columns after the fields {names(item.fields())}")
    if len(header.cells) > MAX_COLUMNS:
        raise BadSheet(f"it has more than {MAX_COLUMNS:,} columns")
    for row in islice(_rows(text, delimiter), header.number - 1):
        if len(header.cells) > 1 and sum(map(bool, row.cells)) > max(2, len(header.cells) // 2):
            raise BadSheet(f"row {row.number} looks like data, but the headings are below it, in row {header.number}")
    return delimiter, header


def _fields_by_heading(item: Shape) -> dict[str, str]:
    return {_plain(field): field for field in item.fields()}


def _plain(heading: str) -> str:
    """Reduce a heading to its letters and digits, so that `Order total` names `order_total`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))


def _columns(header: _Row, item: Shape) -> dict[int, _Column]:
    """Return, by its place, each column that names a field, or that the schema's `additionalProperties` takes."""
    known, declared = _fields_by_heading(item), item.fields()
    headings = {place: heading for place, heading in enumerate(header.cells) if heading}
    fields = {place: name if name in declared else known.get(_plain(name), name) for place, name in headings.items()}
    absent = [field for field in declared if not any(_overlap(field, other) for other in fields.values())]
    open_branches = [branch for branch in item.branches if any(branch.stated("additionalProperties"))]
    columns: dict[int, _Column] = {}
    for place, field in fields.items():
        where = f"row {header.number}, column {quote(headings[place])}"
        if field in declared:
            keys, shapes = tuple(field.split(".")), item.declaring(field)
        elif meant := _resembling(field, absent):
            # Its values would be passed over, and a default might take their place.
            raise BadSheet(f"{where}: it names no field; if it is {quote(meant)}, head it so, and else rename it")
        elif open_branches:
            keys, shapes = (field,), [branch.child(field) for branch in open_branches]
        else:
            continue
        if twin := next((column for at, column in columns.items() if _overlap(field, fields[at])), None):
            raise BadSheet(f"{where}: the column {quote(twin.heading)} fills the same field")
        columns[place] = _Column(headings[place], keys, shapes, _is_required(item, keys))
    if lacking := [field for field in absent if _is_required(item, field.split("."))]:
        raise BadSheet(f"row {header.number}: no column is headed {names(lacking)}")
    return columns


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _resembling(heading: str, fields: Sequence[str]) -> str | None:
    """Return a field of which the heading is a misspelling, or to which it only adds a unit, as `Amount (EUR)` does."""
    by_letters = {_plain(field): field for field in fields}
    stem = _plain(heading.partition("(")[0].partition("[")[0])
    return by_letters.get(next(iter(Misspelling(stem, list(by_letters)).slips()), stem))


def _is_required(shape: Shape, keys: Sequence[str]) -> bool:
    if not keys:
        return shape.default is ABSENT
    objects = [branch for branch in shape.branches if "object" in branch.types]
    return all(keys[0] in branch.required and _is_required(branch.child(keys[0]), keys[1:]) for branch in objects)


def _data_rows(text: str, delimiter: str, header: _Row) -> Iterator[_Row]:
    """Yield the rows below the headings, less those that are empty or that repeat the headings."""
    width = len(header.cells)
    for row in islice(_rows(text, delimiter), header.number, None):
        if row.number > MAX_ROWS or row.number * width > MAX_VALUES:
            raise BadSheet(f"it has more than {MAX_ROWS:,} rows or {MAX_VALUES:,} cells")
        if not any(row.cells) or row.cells == header.cells:
            continue
        if _plain(label := next(filter(None, row.cells))) in _TOTALS and (width <= 2 or not all(row.cells)):
            raise BadSheet(f"row {row.number} starts with {quote(label)}, so it may be a sum and no item; delete it")
        # With a cell too many or too few, nothing tells which of the others have moved.
        if len(row.cells) != width:
            raise BadSheet(
                f"row {row.number} has {counted(len(row.cells), 'cell')}, and the headings have {width}; give each "
                f"column a cell, and put one that holds {quote(delimiter)} in double quotes"
            )
        for place, (heading, cell) in enumerate(zip(header.cells, row.cells, strict=True), 1):
            if cell and not heading:
                raise BadSheet(f"row {row.number}, column {place}: {quote(cell)} stands under no heading")
        yield row


def _put(holder: dict[str, Json], keys: Sequence[str], value: Json) -> None:
    if value is not ABSENT:
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value

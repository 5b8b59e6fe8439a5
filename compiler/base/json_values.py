"""Compare and copy values by JSON's rules rather than Python's."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, Final, TypeAlias

Json: TypeAlias = Any
Scalar: TypeAlias = str | int | float | bool | None
Keys: TypeAlias = tuple[str | int, ...]

LENGTH: Final = "length"
MAX_DEPTH: Final = 64
# Python objects can share parts, so a small one may unfold into more than any 16 MiB text holds.
MAX_VALUES: Final = 4_000_000
LARGEST_EXACT_INTEGER: Final = 2**53
COMPARISONS: Final[Mapping[str, Callable[[float, float], bool]]] = MappingProxyType(
    {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
)


class _Absent(Enum):
    ABSENT = "absent"


ABSENT: Final = _Absent.ABSENT


class NotJson(ValueError):
    """A Python value has a part, at `keys`, that JSON cannot hold."""

    keys: Keys = ()

    def located(self) -> str:
        return f"{pointer(self.keys)}: {self}" if self.keys else str(self)


class TooLarge(NotJson):
    """A value is nested too deeply, or has too many parts."""


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def type_name(value: Json) -> str:
    """Return the narrowest JSON Schema type of a value."""
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _TYPE_NAMES[type(value)]


_TYPE_NAMES: Final = {
    str: "string",
    int: "integer",
    bool: "boolean",
    dict: "object",
    list: "array",
    type(None): "null",
}


def comparable(value: Json) -> Hashable:
    """Return a key that is equal for values that are equal as JSON: 1 and 1.0 are, but 1 and true are not."""
    if isinstance(value, dict):
        return frozenset((key, comparable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("array", *map(comparable, value))
    return ("boolean", value) if isinstance(value, bool) else value


def at(data: Json, keys: Keys) -> Json:
    for key in keys:
        data = data[key]
    return data


def lookup(value: Json, field: str, *, lengths: bool = False) -> Json:
    """Return the value at a dotted path, or ABSENT. With `lengths`, a list has the field `length`."""
    for name in field.split("."):
        if lengths and name == LENGTH and isinstance(value, list):
            value = len(value)
        elif isinstance(value, dict) and name in value:
            value = value[name]
        else:
            return ABSENT
    return value


def pointer(keys: Iterable[str | int]) -> str:
    """Return the RFC 6901 pointer for a path of keys."""
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)


def plain_copy(value: object, *, exact_integers: bool = False, max_depth: int = MAX_DEPTH) -> Json:
    """Return a copy made of plain JSON types, or raise `NotJson` at the first part that has no such form."""
    values_left = MAX_VALUES

    def copy(value: Any, depth: int) -> Json:
        nonlocal values_left
        is_object = type(value) is dict or (type(value) is not list and isinstance(value, Mapping))
        if not is_object and not isinstance(value, list | tuple):
            return _plain_scalar(value, exact_integers)
        values_left -= len(value)
        if depth > max_depth:
            raise TooLarge(f"values are nested more than {max_depth} deep")
        if values_left < 0:
            raise TooLarge(f"there are more than {MAX_VALUES:,} values")
        result: Any = dict(value) if is_object else list(value)
        for key, item in value.items() if is_object else enumerate(value):
            if is_object and not (type(key) is str and key.isascii()):
                if not isinstance(key, str):
                    raise NotJson(f"a key of type {type(key).__name__} is not a string")
                if type(key) is not str:
                    return copy(
                        {_plain_scalar(k, False) if isinstance(k, str) else k: v for k, v in value.items()}, depth
                    )
                _plain_scalar(key, exact_integers)
            if type(item) is not str or not item.isascii():
                try:
                    result[key] = copy(item, depth + 1)
                except NotJson as error:
                    error.keys = (key, *error.keys)
                    raise
        return result

    return copy(value, 1)


def _plain_scalar(value: object, exact_integers: bool) -> Scalar:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if exact_integers and abs(value) > LARGEST_EXACT_INTEGER:
            raise NotJson("an integer past 2^53 is not read alike by every JSON reader")
        if value.bit_length() > 1024:
            raise NotJson("an integer is too large for a JSON number")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson("NaN and infinite numbers are not JSON")
        return float(value)
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeEncodeError:
            raise NotJson("a string holds a lone surrogate, which is not Unicode text") from None
    raise NotJson(f"a value of type {type(value).__name__} is not JSON")

"""What a kind takes, and the rules that its steps must keep on the values that they are given."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import Json, Scalar, comparable
from plan_compiler.registry.config_shape import checked_kind_key


@frozen
class Parameter:
    """The type of one thing that a kind takes."""

    #: Any of these kinds will do.
    kinds: tuple[str, ...] = attrs.field(eq=frozenset)
    #: The parameter is one item of this list field of such a kind.
    items: str | None = None
    optional: bool = False
    #: Whether it takes one or more slots, which the worker gets as one flat list.
    many: bool = False

    def to_dict(self) -> dict[str, Json]:
        stated = _stated(self)
        return {"kind": list(stated.pop("kinds"))} | stated


@frozen(kw_only=True)
class Requirement:
    """A test of the value at the path `field`, against `value`, `one_of` or the value at the path `other`."""

    field: str
    #: `lt`, `le`, `gt` or `ge`. Without it, the test is for equality.
    op: str | None = None
    value: Scalar = attrs.field(default=None, eq=comparable)
    one_of: tuple[Scalar, ...] | None = attrs.field(
        default=None, eq=lambda values: values and frozenset(map(comparable, values))
    )
    other: str | None = None

    def to_dict(self) -> dict[str, Json]:
        return _stated(self)


@frozen(kw_only=True)
class Limit:
    """A maximum for the sum of the values at the path `sum`, in a run or in the last 24 hours."""

    sum: str
    max: float
    per: Literal["run", "day"]
    #: The limit holds for each value at this path.
    by: str | None = None
    #: Only people with this role may raise it.
    role: str | None = None

    def to_dict(self) -> dict[str, Json]:
        return _stated(self)


def _stated(record: attrs.AttrsInstance) -> dict[str, Json]:
    data = attrs.asdict(record, filter=lambda key, value: value is not key.default)
    return {key: list(value) if isinstance(value, tuple) else value for key, value in data.items()}


def as_parameters(stated: Mapping[str, Json] | None) -> Mapping[str, Parameter] | None:
    if stated is None:
        return None
    parameters = {}
    for name, written in checked_kind_key("takes", stated).items():
        if not name.strip() or "." in name:
            raise RegistryError(f"takes: `{name}` cannot start a path; give the parameter a name with no dot in it")
        table = written if isinstance(written, dict) else {"kind": written}
        parameters[name] = Parameter(_one_or_more(table.pop("kind")), **table)
    return parameters


def as_requirements(stated: Json) -> tuple[Requirement, ...]:
    tables = () if stated == () else checked_kind_key("requires", stated)
    for index, table in enumerate(tables):
        if "one_of" in table:
            if "op" in table:
                raise RegistryError(f"requires[{index}].op: `one_of` tests for equality; drop one of the two")
            table["one_of"] = tuple(table["one_of"])
    return tuple(Requirement(**table) for table in tables)


def as_key_paths(stated: Json) -> tuple[str, ...]:
    return () if stated in ((), None) else _one_or_more(checked_kind_key("once", stated))


def as_limits(stated: Json) -> tuple[Limit, ...]:
    return () if stated == () else tuple(Limit(**table) for table in checked_kind_key("limits", stated))


def _one_or_more(names: str | list[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))

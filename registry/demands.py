"""A plan and its gates ask more of a fresh artifact than its schema does, because they act on some of its fields."""

import json
import math
from collections.abc import Collection, Iterable
from decimal import Decimal, InvalidOperation
from typing import Final

from attrs import evolve, frozen

from plan_compiler.base.conditions import FieldCompare, FieldTest
from plan_compiler.base.json_values import Json, Keys, at, is_number, lookup
from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.shapes import Shape
from plan_compiler.registry.validation import Refused

# In a dotted path, this stands for each item of a list, as in `tasks.[].size`.
ITEM: Final = "[]"
EACH_ITEM: Final = f".{ITEM}."


@frozen
class Demands:
    """Each attribute is a sorted tuple of dotted paths, so that the whole can be hashed and sent as JSON."""

    #: The fields that decide something. So they never come from a default, nor from a reply that has other words.
    stated: tuple[str, ...] = ()
    #: The fields that are tested against numbers only.
    numeric: tuple[str, ...] = ()
    #: The fields that are tested for order.
    compared: tuple[str, ...] = ()
    #: A `for_each` goes through these lists, so they are never left out, null or filled from a default.
    lists: tuple[str, ...] = ()


def demands_on(name: str, kind: Kind, gates: Collection[Gate], edge_tests: Iterable[FieldTest]) -> Demands:
    """Return what the gates, and the edges that make those tests, ask of each artifact of the kind of that name."""
    tests = [*edge_tests, *gate_tests(name, gates)]
    textual = {test.field for test in tests if isinstance(test.value, str)}
    numeric = sorted({test.field for test in tests if is_number(test.value)} - textual)
    compared = sorted({test.field for test in tests if isinstance(test, FieldCompare)})
    return Demands(deciding_fields(name, kind, gates), tuple(numeric), tuple(compared))


def deciding_fields(name: str, kind: Kind, gates: Iterable[Gate]) -> tuple[str, ...]:
    """Return the fields of a kind that `decides` names or that a gate tests, in its check or in its `unless`."""
    fields = {test.field for test in gate_tests(name, gates)}
    return tuple(sorted(fields if kind.decides is None else fields | {kind.decides}))


def gate_tests(name: str, gates: Iterable[Gate]) -> Iterable[FieldTest]:
    """Yield each test that a gate makes of the kind of that name, as its check or in its `unless`."""
    for gate in gates:
        if gate.kind == name:
            yield gate.test(name)
        if gate.given == name and (test := gate.exemption(name)):
            yield evolve(test, field=f"{gate.items}{EACH_ITEM}{test.field}") if gate.items else test


def beneath(fields: Iterable[str], name: str) -> frozenset[str]:
    """Return the rest of each path that goes through `name`."""
    return frozenset(field.removeprefix(f"{name}.") for field in fields if field.startswith(f"{name}."))


def leads_to(fields: Iterable[str], name: str) -> bool:
    """Say whether `name` is one of the paths, or lies on the way to one."""
    return any(f"{field}.".startswith(f"{name}.") for field in fields)


def declares(shape: Shape, path: str) -> bool:
    """Say whether some branch of the shape declares a path, which may lead into the items of lists."""
    field, in_items, rest = path.partition(EACH_ITEM)
    if path.startswith(f"{ITEM}."):
        items = (branch.item(place) for branch in shape.branches for place in range(branch.leading_items + 1))
        return any(declares(item, path.removeprefix(f"{ITEM}.")) for item in items)
    return any(not in_items or declares(inner, f"{ITEM}.{rest}") for inner in shape.declaring(field))


def read_numbers(shape: Shape, artifact: Json, demands: Demands) -> None:
    """Turn text into a number, in place, in each field that is tested as a number.

    pydantic writes a `Decimal` as text, which would make every comparison false.
    """
    for field in dict.fromkeys(demands.numeric + demands.compared):
        _read_number(shape, artifact, field, field in demands.compared, ())


def _read_number(shape: Shape, holder: Json, path: str, is_compared: bool, above: Keys) -> None:
    field, in_items, rest = path.partition(EACH_ITEM)
    value, keys = lookup(holder, field), tuple(field.split("."))
    if in_items:
        if isinstance(value, list) and (item_shape := shape.items_of(field)):
            for place, item in enumerate(value):
                _read_number(item_shape, item, rest, is_compared, (*above, *keys, place))
        return
    if not isinstance(value, str) or any(value in (branch.values or ()) for branch in shape.branches_at(field)):
        return
    problem = f"{json.dumps(value[:80])} cannot be compared exactly; write it as a JSON number"
    refusal = Refused([((*above, *keys), problem)])
    try:
        exact = Decimal(value)
    except InvalidOperation:
        if is_compared and any(map(str.isdigit, value)):
            raise refusal from None
        return
    if not exact.is_finite() or not math.isfinite(float(exact)):
        raise refusal
    number = int(exact) if exact == exact.to_integral_value() else float(exact)
    if Decimal(repr(number)) != exact:
        raise refusal
    at(holder, keys[:-1])[keys[-1]] = number

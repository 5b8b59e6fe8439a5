"""A number that is written as text, as pydantic writes a `Decimal`, would make every comparison false."""

import json
import math
from decimal import Decimal, InvalidOperation

from plan_compiler.base.json_values import Json, Keys, at, lookup
from plan_compiler.registry.demands import EACH_ITEM, Demands
from plan_compiler.registry.problems import Refused
from plan_compiler.registry.shapes import Shape


def read_numbers(shape: Shape, artifact: Json, demands: Demands) -> None:
    """In place, for each field that is tested as a number."""
    for field in dict.fromkeys(demands.numeric + demands.compared):
        _read(shape, artifact, field, field in demands.compared, ())


def _read(shape: Shape, holder: Json, path: str, is_compared: bool, above: Keys) -> None:
    field, in_items, rest = path.partition(EACH_ITEM)
    value, keys = lookup(holder, field), tuple(field.split("."))
    if in_items:
        if isinstance(value, list) and (item_shape := shape.items_of(field)):
            for place, item in enumerate(value):
                _read(item_shape, item, rest, is_compared, (*above, *keys, place))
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

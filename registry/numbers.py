"""A number that is written as text, as pydantic writes a `Decimal`, would make every comparison false."""

import json
import math
from decimal import Decimal, InvalidOperation

from plan_compiler.base.json_values import Json, at, lookup
from plan_compiler.registry.demands import Demands
from plan_compiler.registry.problems import Refused
from plan_compiler.registry.shapes import Shape


def read_numbers(shape: Shape, artifact: Json, demands: Demands) -> None:
    """In place, for each field that is tested as a number."""
    for field in dict.fromkeys(demands.numeric + demands.compared):
        if not isinstance(text := lookup(artifact, field), str):
            continue
        if any(b.values and text in b.values for inner in shape.declaring(field) for b in inner.branches):
            continue
        keys = tuple(field.split("."))
        problem = Refused([(keys, f"{json.dumps(text[:80])} cannot be compared exactly; write it as a JSON number")])
        try:
            exact = Decimal(text)
        except InvalidOperation:
            if field in demands.compared and any(map(str.isdigit, text)):
                raise problem from None
            continue
        if not exact.is_finite() or not math.isfinite(float(exact)):
            raise problem
        number = int(exact) if exact == exact.to_integral_value() else float(exact)
        if Decimal(repr(number)) != exact:
            raise problem
        at(artifact, keys[:-1])[keys[-1]] = number

"""A rule of the config that every run must meet."""

import json
import math
from collections.abc import Mapping

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Scalar, comparable, is_number
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.shapes import allowed_values


@frozen(kw_only=True)
class Gate:
    """Once a stage of kind `after` has run, `kind` must report `field == value` before `before`.

    Without `after` the gate binds from the start. Without `before` it guards the end `done`.
    """

    kind: str
    field: str
    value: Scalar = attrs.field(eq=comparable)
    after: str | None = None
    before: str | None = None


def checked_gate(index: int, gate: Gate, kinds: Mapping[str, Kind]) -> Gate:
    with concerning(f"gates[{index}]"):
        for key, name in (("kind", gate.kind), ("after", gate.after), ("before", gate.before)):
            if name is not None and name not in kinds:
                raise RegistryError(f"{key}: `{name}` is not a kind; use one of {', '.join(kinds)}")
        if gate.after == gate.kind:
            raise RegistryError("after: it equals `kind`, so each check would call for another")
        kind = kinds[gate.kind]
        with concerning("field"):
            kind.require_field(gate.field)
        if not isinstance(gate.value, str | int | None) and not (is_number(gate.value) and math.isfinite(gate.value)):
            raise RegistryError("value: it must be a string, a finite number, true, false or null")
        if not kind.allows(gate.field, gate.value):
            allowed = allowed_values(kind.branches(gate.field))
            raise RegistryError(f"value: `{gate.field}` is {allowed}, never {json.dumps(gate.value)}")
    return gate

"""A rule of the config that every run must meet."""

import json
import math
from collections.abc import Mapping
from typing import Final

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Scalar, comparable, is_number
from plan_compiler.registry.kinds import Kind
from plan_compiler.registry.shapes import allowed_values

_SWITCHES: Final = ("sees_all", "per_item", "never")


@frozen(kw_only=True)
class Gate:
    """Once a stage of kind `after` has run, `kind` must report `field == value` before `before`.

    Without `after` the gate binds from the start. Without `before` it guards the end `done`.
    """

    kind: str | None = None
    field: str | None = None
    value: Scalar = attrs.field(default=None, eq=comparable)
    after: str | None = None
    before: str | None = None
    #: Its checks look at all the work by themselves, whichever slots they list.
    sees_all: bool = False
    #: Inside a `for_each`, the guarded stages act on their own item only.
    per_item: bool = False
    #: No check can open it: what it guards is barred once a stage of kind `after` has run.
    never: bool = False

    def to_dict(self) -> dict[str, Scalar]:
        """A switch is written only when it is on, so that a gate without it keeps its digest."""
        return {key: value for key, value in attrs.asdict(self).items() if key not in _SWITCHES or value}


def checked_gate(index: int, gate: Gate, kinds: Mapping[str, Kind]) -> Gate:
    with concerning(f"gates[{index}]"):
        for key, name in (("kind", gate.kind), ("after", gate.after), ("before", gate.before)):
            if name is not None and name not in kinds:
                raise RegistryError(f"{key}: `{name}` is not a kind; use one of {', '.join(kinds)}")
        for key in _SWITCHES:
            if not isinstance(getattr(gate, key), bool):
                raise RegistryError(f"{key}: it must be true or false")
        if gate.per_item and gate.before is None:
            raise RegistryError("per_item: it needs `before`, since `done` is the end of all the items together")
        if not gate.never:
            _check_demand(gate, kinds)
        elif gate.after is None:
            raise RegistryError("never: it needs `after`, or no run could pass the gate")
        elif (gate.kind, gate.field, gate.value) != (None, None, None) or gate.sees_all:
            raise RegistryError("never: such a gate has no check, so drop `kind`, `field`, `value` and `sees_all`")
    return gate


def _check_demand(gate: Gate, kinds: Mapping[str, Kind]) -> None:
    if gate.kind is None or gate.field is None:
        raise RegistryError("a gate has `kind`, `field` and `value`, or else `never`")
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

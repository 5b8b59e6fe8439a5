"""Gates are the rules of a config that every run must meet. `docs/gates.md` states what each sort means."""

import json
import math
from collections.abc import Mapping
from typing import Final

import attrs
from attrs import frozen

from plan_compiler.base.conditions import FieldCompare, FieldEquals, FieldTest
from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import COMPARISONS, LARGEST_EXACT_INTEGER, Json, Scalar, comparable, is_number
from plan_compiler.base.words import literal
from plan_compiler.registry.kinds import Kind, require_field
from plan_compiler.registry.shapes import Shape, Variant, allowed_values, can_hold

SIGNS: Final = {None: "=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SWITCHES: Final = ("sees_all", "per_item", "never", "repeatable")
_ALWAYS_WRITTEN: Final = ("kind", "field", "value", "after", "before")


@frozen(kw_only=True)
class Exemption:
    """A subject whose `field` passes this test needs no check. It is a gate's `unless`."""

    field: str
    op: str | None = None
    value: Scalar = attrs.field(eq=comparable)


def _as_exemption(stated: Exemption | Mapping[str, Json] | None) -> Exemption | None:
    if stated is None or isinstance(stated, Exemption):
        return stated
    if not isinstance(stated, Mapping) or stated.keys() - {"op"} != {"field", "value"}:
        raise RegistryError("unless: it has `field` and `value`, may have `op`, and has no other key")
    return Exemption(**stated)


@frozen(kw_only=True)
class Gate:
    """A stage of kind `before` may start only once a check, which is a stage of kind `kind`, has passed.

    A check passes if its `field` equals `value`, or compares with it as `op` says. Without `before`, the gate guards
    the end `done`. With `after`, it binds once a stage of that kind has run. With `given`, it binds each slot of that
    kind that the guarded stage lists. With neither, it binds from the start.
    """

    kind: str | None = None
    field: str | None = None
    value: Scalar = attrs.field(default=None, eq=comparable)
    after: str | None = None
    before: str | None = None
    #: The checks look at all the work by themselves, whichever slots they list.
    sees_all: bool = False
    #: Inside a `for_each`, the guarded stages act on their own item only.
    per_item: bool = False
    #: No check can open the gate: what it guards is barred once a stage of kind `after` has run.
    never: bool = False
    #: `lt`, `le`, `gt` or `ge`. Without it, the test is for equality.
    op: str | None = None
    #: The slots of this kind are the gate's subjects.
    given: str | None = None
    #: The subjects are instead the items of this list field of the `given` kind.
    items: str | None = None
    unless: Exemption | None = attrs.field(default=None, converter=_as_exemption)
    #: One pass lets any number of guarded stages act on a subject.
    repeatable: bool = False
    #: What people call the rule. Two gates that differ only in this are equal.
    name: str | None = attrs.field(default=None, eq=False)

    @property
    def title(self) -> str:
        """Return the gate's name, or else a short sentence that says its rule."""
        if self.name is not None:
            return self.name
        guarded = self.before or "done"
        if self.never:
            return f"no {guarded} after {self.after}"
        rule = f"{guarded} needs {self.kind} with {self.field} {SIGNS[self.op]} {literal(self.value)}"
        if self.given:
            rule += f" for each item of {self.given}.{self.items}" if self.items else f" for each {self.given}"
        if self.unless:
            rule += f", unless its {self.unless.field} {SIGNS[self.unless.op]} {literal(self.unless.value)}"
        return f"{rule} after {self.after}" if self.after else rule

    def test(self, slot: str) -> FieldTest:
        """Return the test that a check's answer in that slot meets if it passes. A `never` gate has none."""
        if self.field is None:
            raise ValueError("a `never` gate has no check")
        return _field_test(slot, self.field, self.op, self.value)

    def exemption(self, slot: str) -> FieldTest | None:
        """Return the test by which the subject in that slot needs no check, if the gate has an `unless`."""
        return _field_test(slot, self.unless.field, self.unless.op, self.unless.value) if self.unless else None

    def to_dict(self) -> dict[str, Json]:
        """Return the gate's rule as data. A key is left out while unused, so that older gates keep their digests."""
        rule = attrs.evolve(self, name=None)
        return attrs.asdict(rule, filter=lambda key, value: key.name in _ALWAYS_WRITTEN or value != key.default)


def _field_test(slot: str, field: str, op: str | None, value: Json) -> FieldTest:
    return FieldEquals(slot, field, value) if op is None else FieldCompare(slot, field, op, value)


def checked_gate(index: int, gate: Gate, kinds: Mapping[str, Kind]) -> Gate:
    """Return the gate, or raise a `RegistryError` that names the key at fault."""
    with concerning(f"gates[{index}]"):
        for key in ("kind", "after", "before", "given"):
            if (name := getattr(gate, key)) is not None and not (isinstance(name, str) and name in kinds):
                raise RegistryError(f"{key}: `{name}` is not a kind; use one of {', '.join(kinds)}")
        for key in _SWITCHES:
            if not isinstance(getattr(gate, key), bool):
                raise RegistryError(f"{key}: it must be true or false")
        if gate.name is not None and not (isinstance(gate.name, str) and gate.name.strip()):
            raise RegistryError("name: it must be a string that is not blank")
        _check_subjects(gate, kinds)
        if gate.per_item and gate.before is None:
            raise RegistryError("per_item: it needs `before`, since `done` is the end of all the items together")
        if gate.never:
            _check_never(gate)
        elif gate.kind is None or gate.field is None:
            raise RegistryError("a gate has `kind`, `field` and `value`, or else `never`")
        elif gate.after == gate.kind:
            raise RegistryError("after: it equals `kind`, so each check would call for another")
        else:
            _check_test(kinds[gate.kind].schema.shape, gate.field, gate.op, gate.value)
    return gate


def _check_never(gate: Gate) -> None:
    if gate.after is None:
        raise RegistryError("never: it needs `after`, or no run could pass the gate")
    if (gate.kind, gate.field, gate.op, gate.value) != (None, None, None, None) or gate.sees_all:
        raise RegistryError("never: such a gate has no check, so drop `kind`, `field`, `op`, `value` and `sees_all`")


def _check_subjects(gate: Gate, kinds: Mapping[str, Kind]) -> None:
    if gate.given is None:
        for key in ("items", "unless", "repeatable"):
            if getattr(gate, key) not in (None, False):
                raise RegistryError(f"{key}: it needs `given`, the kind of the thing that the guarded stage acts on")
        return
    if gate.before is None:
        raise RegistryError("given: it needs `before`, the kind of the stages that act on the subject")
    for key in ("after", "sees_all", "per_item", "never"):
        if getattr(gate, key):
            raise RegistryError(f"{key}: a gate with `given` cannot have it; drop one of the two")
    if gate.before == gate.kind:
        raise RegistryError("before: it equals `kind`, so each check would call for an earlier one")
    subject = kinds[gate.given].schema.shape
    if gate.items is not None:
        subject = item_shape(subject, gate.items)
    if gate.unless:
        with concerning("unless"):
            owner = f"an item of `{gate.items}`" if gate.items else f"`{gate.given}`"
            _check_test(subject, gate.unless.field, gate.unless.op, gate.unless.value, owner)


def item_shape(shape: Shape, field: str, owner: str = "the kind") -> Shape:
    """Return the shape of an item of the list that the key `items` names, or raise a `RegistryError`."""
    with concerning("items"):
        require_field(shape, field, owner)
        if (item := shape.items_of(field)) is None:
            raise RegistryError(f"`{field}` is {allowed_values(shape.branches_at(field))}, not a list")
    return item


def _check_test(shape: Shape, field: str, op: str | None, value: Json, owner: str = "the kind") -> None:
    with concerning("field"):
        require_field(shape, field, owner)
    check_value(shape.branches_at(field), field, op, value)


def check_value(branches: list[Variant], field: str, op: str | None, value: Json, key: str = "value") -> None:
    """Refuse a test that no value of the field's branches could meet."""
    if not isinstance(value, str | int | None) and not (is_number(value) and math.isfinite(value)):
        raise RegistryError("value: it must be a string, a finite number, true, false or null")
    if op is not None and not (isinstance(op, str) and op in COMPARISONS):
        raise RegistryError(f"op: it must be one of {', '.join(COMPARISONS)}; for equality, leave it out")
    if op is not None and not is_number(value):
        raise RegistryError(f"value: `op` compares numbers, and {json.dumps(value)} is not one")
    if op is not None and isinstance(value, int) and abs(value) > LARGEST_EXACT_INTEGER:
        raise RegistryError("value: no plan can hold an integer past 2^53")
    if can_hold(_field_test("", field, op, value), branches):
        return
    allowed = f"`{field}` is {allowed_values(branches)}"
    if op is None:
        raise RegistryError(f"{key}: {allowed}, never {json.dumps(value)}")
    if any(is_number(sample) for branch in branches for sample in branch.samples()):
        raise RegistryError(f"value: {allowed}, so it is never `{op}` {value}")
    advice = f"; to count its items, use `{field}.length`" if any(branch.is_list for branch in branches) else ""
    raise RegistryError(f"op: it compares numbers, but {allowed}{advice}")

"""Bring a value to the form that the analysis assumes: defaults filled in, stand-in nulls removed."""

from typing import NamedTuple

from plan_compiler.base.json_values import ABSENT, Json, comparable
from plan_compiler.registry.shapes import Shape, Variant


class Conformed(NamedTuple):
    # It may share parts with what was given, and is still to be validated.
    value: Json
    # False if no branch of some union takes the value with that branch's defaults in it.
    has_a_branch: bool = True


def conform(shape: Shape, value: Json) -> Conformed:
    # The branches of a recursive union share their children; without this the work doubles at each level.
    done: dict[tuple[Shape, int], Conformed] = {}

    def by_shape(shape: Shape, value: Json) -> Conformed:
        if not isinstance(value, dict | list) or not shape.parts:
            return Conformed(value)
        if (shape, id(value)) not in done:
            done[shape, id(value)] = _best({b: by_branch(b, value) for b in shape.branches_for(value)}, value)
        return done[shape, id(value)]

    def by_branch(branch: Variant, value: Json) -> Conformed:
        if branch.values is not None:
            return Conformed(value)
        if isinstance(value, list):
            items = (
                [] if stands_for_empty(branch, value) else [by_shape(branch.item(n), v) for n, v in enumerate(value)]
            )
            return Conformed([item.value for item in items], all(item.has_a_branch for item in items))
        fields = {name: item for name, item in value.items() if not stands_for_absent(branch, name, item)}
        for name in branch.declared:
            if name not in fields and (default := branch.child(name).default) is not ABSENT:
                fields[name] = default
        parts = {name: by_shape(branch.child(name), item) for name, item in fields.items()}
        return Conformed(
            {name: part.value for name, part in parts.items()}, all(p.has_a_branch for p in parts.values())
        )

    return by_shape(shape, value)


def stands_for_absent(branch: Variant, name: str, value: Json) -> bool:
    """Strict response formats have no optional fields, so a model writes null for one."""
    if value is not None or name not in branch.declared:
        return False
    child = branch.child(name)
    return (name not in branch.required or child.default is not ABSENT) and not child.validator.is_valid(None)


def stands_for_empty(branch: Variant, value: list[Json]) -> bool:
    """Where a response format cuts a recursive list off, it can offer only nulls to put in it."""
    if not value or any(item is not None for item in value):
        return False
    return branch.item(0).is_recursive and not branch.item(0).validator.is_valid(None)


def _best(results: dict[Variant, Conformed], value: Json) -> Conformed:
    """The branches come likeliest first."""
    if len(results) < 2:
        return next(iter(results.values()), Conformed(value))
    valid = [r for branch, r in results.items() if r.has_a_branch and branch.shape.validator.is_valid(r.value)]
    if not valid:
        return Conformed(next(iter(results.values())).value, has_a_branch=False)
    # A value that some branch takes as it stands belongs to that branch.
    return valid[0] if len(valid) == 1 else min(valid, key=lambda result: comparable(result.value) != comparable(value))

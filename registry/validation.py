"""Fill in a value's defaults, and say why it does not fit a shape in words that its author can act on.

A validator explains a union by the errors of every branch, which says little and, for a recursive union, takes
exponential time. So unions are followed here, down the likeliest branch.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple, TypeAlias

from plan_compiler.base.json_values import ABSENT, Json, Keys, comparable, pointer
from plan_compiler.registry.schema_document import as_written
from plan_compiler.registry.shapes import Shape, Variant, allowed_values

Problem: TypeAlias = tuple[Keys, str]

MOST_PROBLEMS: Final = 100
NO_BRANCH: Final = "no branch of a union fits once its defaults are filled in"
_LONGEST_PROBLEM: Final = 300
_MOST_VALUES: Final = 20


class Refused(Exception):
    """An artifact is not admitted. Each of `args` is one problem, with its place."""

    def __init__(self, found: Iterable[Problem]) -> None:
        super().__init__(*(f"{pointer(keys)}: {text}" if keys else text for keys, text in found))


def problems(shape: Shape, value: Json, keys: Keys = ()) -> Iterator[Problem]:
    if shape.validator.is_valid(value):
        return
    branches = shape.branches_for(value)
    if not shape.branches:
        yield keys, "nothing is allowed here; leave it out"
    elif not branches:
        found = json.dumps(value, ensure_ascii=False)
        yield keys, _shortened(f"{found} is not {allowed_values(shape.branches, _MOST_VALUES)}")
    else:
        inner = _beneath(branches[0], value, keys)
        if first := next(inner, None):
            yield first
            yield from inner
            return
        for error in shape.validator.iter_errors(value):
            context = getattr(error.kind, "context", None) or []
            causes = [cause for causes in context for cause in causes if cause.kind.name != "type"]
            cause = causes[0] if causes and all(context) else error
            yield (*keys, *cause.instance_path), _shortened(as_written(cause.message))


def missing(field: str) -> str:
    return f"the field {json.dumps(field)} is missing"


def _beneath(branch: Variant, value: Json, keys: Keys) -> Iterator[Problem]:
    if isinstance(value, dict):
        yield from ((keys, missing(name)) for name in branch.required if name not in value)
        for name, item in value.items():
            yield from problems(branch.child(name), item, (*keys, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from problems(branch.item(index), item, (*keys, index))


def _shortened(message: str) -> str:
    """Cut the middle out of a long message, which quotes the whole value first and gives the reason last."""
    half = _LONGEST_PROBLEM // 2
    return message if len(message) <= _LONGEST_PROBLEM else f"{message[:half]} ... {message[-half:]}"


class Conformed(NamedTuple):
    # The value may share parts with what was given, and is still to be validated.
    value: Json
    # False if no branch of some union takes the value with that branch's defaults in it.
    has_a_branch: bool = True


def conform(shape: Shape, value: Json) -> Conformed:
    """Bring a value to the form that the analysis assumes: defaults filled in, and stand-in nulls removed."""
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
    """Say whether a null stands for an absent field.

    Strict response formats have no optional fields, so a model writes that.
    """
    if value is not None or name not in branch.declared:
        return False
    child = branch.child(name)
    return (name not in branch.required or child.default is not ABSENT) and not child.validator.is_valid(None)


def stands_for_empty(branch: Variant, value: list[Json]) -> bool:
    """Say whether a list of nulls stands for an empty one.

    Where a format cuts a recursive list off, it can offer only nulls.
    """
    if not value or any(item is not None for item in value):
        return False
    return branch.item(0).is_recursive and not branch.item(0).validator.is_valid(None)


def _best(results: dict[Variant, Conformed], value: Json) -> Conformed:
    """Choose among the results for each branch of a union. The branches are given likeliest first."""
    if len(results) < 2:
        return next(iter(results.values()), Conformed(value))
    valid = [r for branch, r in results.items() if r.has_a_branch and branch.shape.validator.is_valid(r.value)]
    if not valid:
        return Conformed(next(iter(results.values())).value, has_a_branch=False)
    # A value that some branch takes as it stands belongs to that branch.
    return valid[0] if len(valid) == 1 else min(valid, key=lambda result: comparable(result.value) != comparable(value))

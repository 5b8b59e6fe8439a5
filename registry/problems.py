"""Why a value does not fit a shape, in words that its author can act on.

A validator explains a union by the errors of every branch, which says little and, for a recursive one, takes
exponential time. So unions are followed here, down the likeliest branch.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Final, TypeAlias

from plan_compiler.base.json_values import Json, Keys, pointer
from plan_compiler.registry.patterns import as_written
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
    """A message quotes the whole value first and gives the reason last."""
    half = _LONGEST_PROBLEM // 2
    return message if len(message) <= _LONGEST_PROBLEM else f"{message[:half]} ... {message[-half:]}"

"""Bring a value to the form that the analysis assumes: defaults filled in, stand-in nulls removed."""

import copy

from plan_compiler.registry.json_values import ABSENT, Json, identity
from plan_compiler.registry.shapes import Branch, Shape


def conform(shape: Shape, value: Json) -> Json:
    """The conformed value, which the caller still has to validate. `value` is left as it is."""
    # The branches of a recursive union share their children; without this the work doubles at each level.
    done: dict[tuple[Shape, int], Json] = {}

    def by_shape(shape: Shape, value: Json) -> Json:
        if not isinstance(value, dict | list) or not shape.parts:
            return value
        if (shape, id(value)) not in done:
            wanted = "object" if isinstance(value, dict) else "array"
            results = {branch: by_branch(branch, value) for branch in shape.branches if wanted in branch.types}
            done[shape, id(value)] = _best(results, value)
        return done[shape, id(value)]

    def by_branch(branch: Branch, value: Json) -> Json:
        if branch.values is not None:
            return value
        if isinstance(value, list):
            return [by_shape(branch.item(index), item) for index, item in enumerate(value)]
        fields = {name: item for name, item in value.items() if not _stands_for_absent(branch, name, item)}
        for name in branch.declared:
            if name not in fields and (default := branch.child(name).default) is not ABSENT:
                fields[name] = default
        return {name: by_shape(branch.child(name), item) for name, item in fields.items()}

    return copy.deepcopy(by_shape(shape, value))


def _stands_for_absent(branch: Branch, name: str, value: Json) -> bool:
    """Strict response formats have no optional fields, so a model writes null for one."""
    if value is not None or name not in branch.declared:
        return False
    child = branch.child(name)
    return (name not in branch.required or child.default is not ABSENT) and not child.validator.is_valid(None)


def _best(results: dict[Branch, Json], value: Json) -> Json:
    if len(results) == 1:
        return next(iter(results.values()))
    valid = [result for branch, result in results.items() if branch.shape.validator.is_valid(result)]
    # A value that some branch takes as it stands belongs to that branch.
    return value if not valid or identity(value) in map(identity, valid) else valid[0]

"""Check what a kind's rules say of other kinds: its parameters' types, its paths, and who may do its work."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Final

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Json, type_name
from plan_compiler.registry.gate import Gate, check_value, item_shape
from plan_compiler.registry.kind_rules import Parameter, Requirement
from plan_compiler.registry.kinds import Kind, require_field
from plan_compiler.registry.shapes import Shape, Variant, allowed_values

_NUMBERS: Final = frozenset({"integer", "number"})
_SCALARS: Final = _NUMBERS | {"string", "boolean"}


def is_action(name: str, kinds: Mapping[str, Kind], gates: Collection[Gate]) -> bool:
    """Say whether a step of that kind acts on the world, so that it must not be repeated blindly.

    A kind with no `role` that a handler passes to a person is no action either, which only an engine can know.
    """
    kind = kinds[name]
    if kind.requires or kind.once or kind.limits or any(gate.before == name for gate in gates):
        return True
    return not kind.llm_emitted and kind.role is None and all(gate.kind != name for gate in gates)


def check_kind(name: str, kinds: Mapping[str, Kind], gates: Collection[Gate]) -> None:
    """Raise a `RegistryError` that names the key at fault, if the kind's rules could not be applied."""
    kind = kinds[name]
    paths = _Paths(kind.takes or {}, kinds, f"kinds.{name}")
    for index, requirement in enumerate(kind.requires):
        paths.check_requirement(f"requires[{index}]", requirement)
    for path in kind.once:
        paths.require("once", path, _SCALARS, "a key is a string, a number, or true or false")
    for index, limit in enumerate(kind.limits):
        paths.require(f"limits[{index}].sum", limit.sum, _NUMBERS, "only numbers add up")
        if limit.by is not None:
            paths.require(f"limits[{index}].by", limit.by, _SCALARS, "it must be a string, a number, or true or false")
    if kind.people > 1 and all(gate.kind != name for gate in gates):
        raise RegistryError(f"kinds.{name}.people: no gate has `{name}` as its `kind`, so no answer of it passes")


def check_worker(name: str, worker: Json, kinds: Mapping[str, Kind], gates: Collection[Gate]) -> None:
    """Refuse a model or a command for a kind that people must answer."""
    kind = kinds[name]
    if "person" in worker:
        return
    if kind.people > 1:
        who = f"{kind.people} people must answer `{name}`"
    elif kind.role is not None and not is_action(name, kinds, gates):
        who = f"only people with the role `{kind.role}` may answer `{name}`"
    else:
        return
    doer = "model" if "model" in worker else "command"
    raise RegistryError(f"workers.kinds.{name}: {who}, so it cannot be given to a {doer}; use `person = true`")


class _Paths:
    """The paths into one kind's parameters. A path must suit every kind that its parameter takes."""

    def __init__(self, takes: Mapping[str, Parameter], kinds: Mapping[str, Kind], place: str) -> None:
        self._takes, self._place = takes, place
        self._shapes: dict[str, dict[str, Shape]] = {}
        for name, parameter in takes.items():
            with concerning(f"{place}.takes.{name}"):
                self._shapes[name] = dict(_shapes(parameter, kinds))

    def check_requirement(self, key: str, test: Requirement) -> None:
        if test.other is None:
            for branches in self._branches(f"{key}.field", test.field):
                with concerning(f"{self._place}.{key}"):
                    for value in test.one_of or (test.value,):
                        check_value(branches, test.field, test.op, value, "one_of" if test.one_of else "value")
        elif test.other == test.field:
            raise RegistryError(f"{self._place}.{key}.other: it equals `field`, so the test says nothing")
        elif test.op:
            self.require(f"{key}.field", test.field, _NUMBERS, "`op` compares numbers")
            self.require(f"{key}.other", test.other, _NUMBERS, "`op` compares numbers")
        else:
            for ours in self._branches(f"{key}.field", test.field):
                for theirs in self._branches(f"{key}.other", test.other):
                    if not any(_overlap(one, other) for one in ours for other in theirs):
                        raise RegistryError(
                            f"{self._place}.{key}: `{test.field}` is {allowed_values(ours)} and `{test.other}` is "
                            f"{allowed_values(theirs)}, so they are never equal"
                        )

    def require(self, key: str, path: str, types: frozenset[str], reason: str) -> None:
        for branches in self._branches(key, path):
            if types.isdisjoint(name for branch in branches for name in _types(branch)):
                raise RegistryError(f"{self._place}.{key}: `{path}` is {allowed_values(branches)}, but {reason}")

    def _branches(self, key: str, path: str) -> list[list[Variant]]:
        """Return what the path may hold, for each kind that its parameter takes."""
        name, dot, field = path.partition(".")
        with concerning(f"{self._place}.{key}"):
            if name not in self._takes:
                known = f"use one of {', '.join(self._takes)}" if self._takes else "state them in `takes`"
                raise RegistryError(f"a path starts with one of the kind's parameters, and `{name}` is none; {known}")
            if self._takes[name].many:
                raise RegistryError(f"`{name}` has `many`, so `{path}` is not one value")
            for owner, shape in self._shapes[name].items() if dot else ():
                require_field(shape, field, owner)
        return [shape.branches_at(field) if dot else list(shape.branches) for shape in self._shapes[name].values()]


def _shapes(parameter: Parameter, kinds: Mapping[str, Kind]) -> Iterator[tuple[str, Shape]]:
    """Yield each shape that the parameter may have, after its name for a message."""
    for name in parameter.kinds:
        if name not in kinds:
            raise RegistryError(f"`{name}` is not a kind; use one of {', '.join(kinds)}")
        shape = kinds[name].schema.shape
        if parameter.items is None:
            yield f"`{name}`", shape
        else:
            yield f"an item of `{parameter.items}` in `{name}`", item_shape(shape, parameter.items, f"`{name}`")


def _types(branch: Variant) -> Iterable[str]:
    return branch.types if branch.values is None else map(type_name, branch.values)


def _overlap(one: Variant, other: Variant) -> bool:
    """Say whether two branches may share a value other than null."""
    if one.values is None and other.values is None:
        return bool({*one.types} & {*other.types} - {"null"})
    listed, rest = (one, other) if one.values is not None else (other, one)
    return any(value is not None and rest.allows(value) for value in listed.values or ())

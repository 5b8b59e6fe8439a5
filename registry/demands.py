"""What gates and edges ask of a fresh artifact, beyond its schema."""

from collections.abc import Iterable
from typing import Final

from attrs import frozen

from plan_compiler.registry.gate import Gate
from plan_compiler.registry.kinds import Kind

# In a path, it stands between a list and a field of its items.
EACH_ITEM: Final = ".[]."


@frozen
class Demands:
    """Each is a sorted list of dotted paths, so that it can be hashed and sent as JSON."""

    # Fields that never come from a default.
    stated: tuple[str, ...] = ()
    # Fields that are tested against numbers only.
    numeric: tuple[str, ...] = ()
    # Fields that are tested for order.
    compared: tuple[str, ...] = ()


def deciding_fields(name: str, kind: Kind, gates: Iterable[Gate]) -> tuple[str, ...]:
    fields = [kind.decides, *(gate.field for gate in gates if gate.kind == name)]
    return tuple(sorted({field for field in fields if field is not None}))


def beneath(fields: Iterable[str], name: str) -> frozenset[str]:
    """The rest of each path that goes through `name`."""
    return frozenset(field.removeprefix(f"{name}.") for field in fields if field.startswith(f"{name}."))


def leads_to(fields: Iterable[str], name: str) -> bool:
    """Whether `name` is one of the paths, or an object on the way to one."""
    return any(f"{field}.".startswith(f"{name}.") for field in fields)

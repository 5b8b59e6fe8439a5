"""A kind is the registered type of an artifact, with what the config says of the stages that produce it."""

import math
from collections.abc import Mapping
from typing import Final

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Json, Scalar, is_number
from plan_compiler.registry.config_shape import as_data, checked_kind_key
from plan_compiler.registry.kind_rules import (
    Limit,
    Parameter,
    Requirement,
    as_key_paths,
    as_limits,
    as_parameters,
    as_requirements,
)
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.registry.shapes import Shape, Variant

#: The keys of a kind that are part of the digest, and count as gates do.
RULE_KEYS: Final = ("takes", "instructions", "requires", "once", "limits", "role", "people", "escalate")


def _checked(source: SchemaLike) -> Schema:
    with concerning("schema"):
        return source if isinstance(source, Schema) else Schema(source)


def require_amount(key: str, value: float) -> None:
    if not is_number(value) or not 0 <= value < math.inf:
        raise RegistryError(f"{key}: it must be a finite number, 0 or more")


def require_field(shape: Shape, field: str, owner: str = "the kind") -> None:
    if not (isinstance(field, str) and shape.declaring(field)):
        raise RegistryError(
            f"{owner} does not declare `{field}`; it declares {', '.join(shape.fields()) or 'no field'}"
        )


@frozen
class Kind:
    """A type of artifact. Its `schema` is a JSON Schema or a pydantic model class.

    The other arguments are plain data, as in the config.
    """

    schema: Schema = attrs.field(converter=_checked)
    description: str = attrs.field(default="", kw_only=True)
    llm_emitted: bool = attrs.field(default=True, kw_only=True)
    decides: str | None = attrs.field(default=None, kw_only=True)
    #: Stages of this kind may run at the same time as others.
    concurrent: bool = attrs.field(default=False, kw_only=True)
    #: One step of this kind costs this much, in any unit.
    cost: float = attrs.field(default=0, kw_only=True)
    #: Its parameters. With None, a stage may list any slots.
    takes: Mapping[str, Parameter] | None = attrs.field(default=None, converter=as_parameters, hash=False, kw_only=True)
    #: They stand in place of its stages' prompts, and of the goal.
    instructions: str | None = attrs.field(default=None, kw_only=True)
    requires: tuple[Requirement, ...] = attrs.field(default=(), converter=as_requirements, kw_only=True)
    #: The paths whose values make the key on which it acts only once.
    once: tuple[str, ...] = attrs.field(default=(), converter=as_key_paths, kw_only=True)
    limits: tuple[Limit, ...] = attrs.field(default=(), converter=as_limits, kw_only=True)
    #: A repeat on equal inputs does no harm.
    idempotent: bool = attrs.field(default=False, kw_only=True)
    #: Only people with this role may answer its questions.
    role: str | None = attrs.field(default=None, kw_only=True)
    #: For a check, this many different people must each give a passing answer.
    people: int = attrs.field(default=1, kw_only=True)
    #: The role that is asked too, once the deadline has passed.
    escalate: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_amount("cost", self.cost)
        for key in ("llm_emitted", "concurrent", "idempotent"):
            if not isinstance(getattr(self, key), bool):
                raise RegistryError(f"{key}: it must be true or false")
        for key in ("instructions", "role", "escalate"):
            if getattr(self, key) is not None:
                checked_kind_key(key, getattr(self, key))
        if type(self.people) is not int or self.people < 1:
            raise RegistryError("people: it must be a whole number, 1 or more")
        if self.decides is not None:
            with concerning("decides"):
                require_field(self.schema.shape, self.decides)

    def rules(self) -> dict[str, Json]:
        """Return those of `RULE_KEYS` that are in use, as the config would have them."""
        defaults = attrs.fields_dict(Kind)
        return {key: as_data(value) for key in RULE_KEYS if (value := getattr(self, key)) != defaults[key].default}

    def branches(self, field: str) -> list[Variant]:
        return self.schema.shape.branches_at(field)

    def declares(self, field: str) -> bool:
        return bool(self.schema.shape.declaring(field))

    def listed_values(self, field: str) -> list[Json]:
        return self.schema.shape.listed_values(field)

    def allows(self, field: str, value: Scalar) -> bool:
        return any(branch.allows(value) for branch in self.branches(field))

"""A kind is the registered type of an artifact, with what the config says of the stages that produce it."""

import math

import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Json, Scalar, is_number
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.registry.shapes import Shape, Variant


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
    """A kind is a type of artifact. Its `schema` is a JSON Schema or a pydantic model class."""

    schema: Schema = attrs.field(converter=_checked)
    description: str = attrs.field(default="", kw_only=True)
    llm_emitted: bool = attrs.field(default=True, kw_only=True)
    decides: str | None = attrs.field(default=None, kw_only=True)
    #: Stages of this kind may run at the same time as others.
    concurrent: bool = attrs.field(default=False, kw_only=True)
    #: One step of this kind costs this much, in any unit.
    cost: float = attrs.field(default=0, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_amount("cost", self.cost)
        for key in ("llm_emitted", "concurrent"):
            if not isinstance(getattr(self, key), bool):
                raise RegistryError(f"{key}: it must be true or false")
        if self.decides is not None:
            with concerning("decides"):
                require_field(self.schema.shape, self.decides)

    def branches(self, field: str) -> list[Variant]:
        return self.schema.shape.branches_at(field)

    def declares(self, field: str) -> bool:
        return bool(self.schema.shape.declaring(field))

    def listed_values(self, field: str) -> list[Json]:
        return self.schema.shape.listed_values(field)

    def allows(self, field: str, value: Scalar) -> bool:
        return any(branch.allows(value) for branch in self.branches(field))

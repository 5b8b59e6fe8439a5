import attrs
from attrs import frozen

from plan_compiler.base.errors import RegistryError, concerning
from plan_compiler.base.json_values import Json, Scalar
from plan_compiler.registry.schema import Schema, SchemaLike
from plan_compiler.registry.shapes import Branch


def _checked(source: SchemaLike) -> Schema:
    with concerning("schema"):
        return source if isinstance(source, Schema) else Schema(source)


@frozen
class Kind:
    """A kind of artifact. `schema` is a JSON Schema or a pydantic model class."""

    schema: Schema = attrs.field(converter=_checked)
    description: str = attrs.field(default="", kw_only=True)
    llm_emitted: bool = attrs.field(default=True, kw_only=True)
    decides: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.decides is not None:
            with concerning("decides"):
                self.require_field(self.decides)

    def branches(self, field: str) -> list[Branch]:
        """What a dotted path may hold, in the branches that declare it."""
        return [branch for shape in self.schema.shape.declaring(field) for branch in shape.branches]

    def declares(self, field: str) -> bool:
        return bool(self.schema.shape.declaring(field))

    def require_field(self, field: str) -> None:
        if not self.declares(field):
            declared = ", ".join(self.schema.shape.fields()) or "no field"
            raise RegistryError(f"the kind does not declare `{field}`; it declares {declared}")

    def listed_values(self, field: str) -> list[Json]:
        """The values of a field that can be named one by one."""
        branches = self.branches(field)
        listed = [value for branch in branches for value in branch.values or ()]
        return listed + [value for value in (True, False, None) if self.allows(field, value) and value not in listed]

    def allows(self, field: str, value: Scalar) -> bool:
        return any(branch.allows(value) for branch in self.branches(field))

import json
from collections.abc import Mapping
from itertools import islice
from typing import Any, Final, Protocol, TypeAlias

from plan_compiler.registry.conform import conform
from plan_compiler.registry.document import Document
from plan_compiler.registry.errors import RegistryError
from plan_compiler.registry.json_values import ABSENT, Json, Keys, NotJson, plain_copy
from plan_compiler.registry.problems import problems
from plan_compiler.registry.shapes import Shape

_MOST_PROBLEMS: Final = 100


class Model(Protocol):
    """A pydantic model class, known by its one method so that pydantic is no dependency."""

    def model_json_schema(self) -> dict[str, Any]: ...


SchemaLike: TypeAlias = "Mapping[str, Any] | Model | Schema"


class Schema:
    """A checked JSON Schema. Immutable, and safe across threads."""

    def __init__(self, source: SchemaLike) -> None:
        written = _written(source)
        self._text = json.dumps(written)
        try:
            document = Document(written)
            self.shape = Shape(document, ((),), {})
            if self.shape.example is ABSENT:
                raise RegistryError("no value fits this schema")
            for place in document.places:
                if isinstance(default := document.node(place).get("default"), dict | list):
                    conform(self.shape.of((place,)), default)
        except RecursionError:
            raise RegistryError("its references, or a default that holds itself, go too deep") from None

    def to_dict(self) -> dict[str, Any]:
        """A copy of the schema as written, keys in their own order."""
        document: dict[str, Any] = json.loads(self._text)
        return document

    def admit(self, value: Json) -> tuple[Json, list[tuple[Keys, str]]]:
        """A copy of the value with its defaults filled in, and what is wrong with it."""
        value, has_a_branch = conform(self.shape, value)
        try:
            value = plain_copy(value)
        except NotJson as error:
            return value, [((), f"with its defaults filled in, {error}")]
        found = list(islice(problems(self.shape, value), _MOST_PROBLEMS))
        if not found and not has_a_branch:
            found.append(((), "no branch of a union fits once its defaults are filled in"))
        return value, found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type["Schema"], tuple[dict[str, Any]]]:
        return Schema, (self.to_dict(),)


def _written(source: SchemaLike) -> dict[str, Json]:
    if isinstance(source, Schema):
        return source.to_dict()
    document = source.model_json_schema() if hasattr(source, "model_json_schema") else source
    if not isinstance(document, Mapping):
        raise RegistryError("a schema is a JSON Schema object or a pydantic model class")
    try:
        written: dict[str, Json] = plain_copy(document)
    except NotJson as error:
        raise RegistryError(error.located()) from None
    return written

"""A `Schema` is the checked form of a kind's JSON Schema or pydantic class."""

import json
import pickle
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from typing import Any, Protocol, TypeAlias

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import ABSENT, Json, NotJson, plain_copy
from plan_compiler.registry.schema_document import SchemaDocument, with_unicode_patterns
from plan_compiler.registry.shapes import Shape
from plan_compiler.registry.validation import MOST_PROBLEMS, NO_BRANCH, Problem, conform, problems
from plan_compiler.schemas import published


class Model(Protocol):
    """A pydantic model class is known by this one method, so that pydantic is no dependency."""

    def model_json_schema(self) -> dict[str, Any]: ...


SchemaLike: TypeAlias = "Mapping[str, Any] | Model | Schema"


class Schema:
    """A JSON Schema that has been checked. It is immutable, and safe across threads."""

    def __init__(self, source: SchemaLike, model: type | None = None) -> None:
        written = _written(source)
        #: The validators of this pydantic class judge a fresh answer.
        self.model: type | None = model or _model(source)
        self._text = json.dumps(written)
        try:
            # The bundled kind's text stays as it is, for the digests that cover it; it stands for the whole format.
            document = SchemaDocument(
                published("execution_plan") if written == published("kinds/execution_plan") else written
            )
            self.shape = Shape(document, ((),), {})
            if self.shape.example is ABSENT:
                raise RegistryError("no value fits this schema")
            for place in document.places:
                if isinstance(default := document.node(place).get("default"), dict | list):
                    conform(self.shape.of((place,)), default)
        except RecursionError:
            raise RegistryError("its references, or a default that holds itself, go too deep") from None

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the schema as written, with its keys in their own order."""
        document: dict[str, Any] = json.loads(self._text)
        return document

    @cached_property
    def unicode_shape(self) -> Shape:
        """Return the shape with its patterns read as pydantic reads them."""
        document = self.shape.document
        widened = with_unicode_patterns(document.root, document.places)
        try:
            return self.shape if widened == document.root else Shape(SchemaDocument(widened), ((),), {})
        except RegistryError:
            # Unicode classes can take a pattern past the size that the regex engine allows.
            return self.shape

    @cached_property
    def describes_plans(self) -> bool:
        return bool(self.shape.annotation("$id") == published("execution_plan")["$id"])

    @cached_property
    def is_string(self) -> bool:
        """Say whether an artifact may be a string, so that a `str` answer is taken as it is and not read as a reply."""
        branches = self.shape.branches
        return any(
            "string" in b.types and (b.values is None or str in map(type, b.values)) and not b.declared
            for b in branches
        )

    @cached_property
    def declares_nothing(self) -> bool:
        """Say whether the schema takes an object, and says nothing of its keys or their values."""
        branches = self.shape.branches
        keywords = ("properties", "patternProperties", "additionalProperties")
        said = (value for branch in branches for keyword in keywords for value in branch.stated(keyword))
        return all("object" in branch.types for branch in branches) and all(value in (True, {}) for value in said)

    def admit(self, value: Json) -> tuple[Json, list[Problem]]:
        """Return a copy of the value with its defaults filled in, and what is wrong with it by the schema alone."""
        admitted, found = _admit(self.shape, value)
        return (
            _admit(self.unicode_shape, value) if found and self.unicode_shape is not self.shape else (admitted, found)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __reduce__(self) -> tuple[type["Schema"], tuple[dict[str, Any], type | None]]:
        try:
            pickle.dumps(self.model)
        except (pickle.PicklingError, AttributeError):
            # A class that cannot be imported stays behind.
            return Schema, (self.to_dict(), None)
        return Schema, (self.to_dict(), self.model)


def _admit(shape: Shape, value: Json) -> tuple[Json, list[Problem]]:
    value, has_a_branch = conform(shape, value)
    try:
        value = plain_copy(value)
    except NotJson as error:
        return value, [((), f"with its defaults filled in, {error}")]
    found = list(islice(problems(shape, value), MOST_PROBLEMS))
    return value, found if found or has_a_branch else [((), NO_BRANCH)]


def _model(source: SchemaLike) -> type | None:
    if isinstance(source, Schema):
        return source.model
    return source if isinstance(source, type) and hasattr(source, "model_validate_json") else None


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

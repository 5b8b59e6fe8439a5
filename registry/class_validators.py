"""A pydantic class can judge an answer by its own code. A lock cannot store that code, so it notes that it had some."""

from functools import lru_cache
from typing import Any

from plan_compiler.base.errors import LockError
from plan_compiler.base.words import quote
from plan_compiler.registry.schema import Schema


class SchemaWithoutClass(Schema):
    """The schema of a class that has validators, as it comes out of a lock. It admits no fresh value."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SchemaWithoutClass, (self.to_dict(),)


def has_validators(schema: Schema) -> bool:
    """Tell whether the schema's class runs, or ran before it was locked, any code of the user's on an answer."""
    return isinstance(schema, SchemaWithoutClass) or (schema.model is not None and _class_has_validators(schema.model))


def require_class(kind: str, schema: Schema, value: object = None) -> None:
    """Raise `LockError` if the kind's validators are missing. An object of its class has been through them already."""
    if not isinstance(schema, SchemaWithoutClass):
        return
    model: Any = type(value)
    if not (hasattr(model, "model_json_schema") and model.model_json_schema() == schema.to_dict()):
        raise LockError(
            f"the kind {quote(kind)} had validators when it was locked, and does not run without them; open the lock "
            "with a `registry=` that has its pydantic class under that name"
        )


@lru_cache(maxsize=256)
def _class_has_validators(model: Any) -> bool:
    return _calls_own_code(getattr(model, "__pydantic_core_schema__", None))


def _calls_own_code(node: object) -> bool:
    """Search one of pydantic's core schemas, which takes in those of the nested classes."""
    match node:
        case {"function": {"function": function}} if callable(function) and _is_own(function):
            return True
        case {"type": "model", "cls": cls, "post_init": str(name)} if _is_own(getattr(cls, name)):
            return True
        case {"type": "model", "custom_init": True} | {"type": "dataclass", "post_init": True}:
            return True
        case {"type": str(), **parts}:
            return any(_calls_own_code(v) for key, v in parts.items() if key not in ("serialization", "metadata"))
        case dict():
            return any(map(_calls_own_code, node.values()))
        case list() | tuple():
            return any(map(_calls_own_code, node))
    return False


def _is_own(function: object) -> bool:
    """Tell the user's functions from those with which pydantic builds types such as `Path` and `HttpUrl`."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic", "pydantic_core")

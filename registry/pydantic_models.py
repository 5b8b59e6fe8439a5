"""Turn answers into pydantic objects and back. pydantic is imported only once such an object is at hand."""

import dataclasses
import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, get_args

from plan_compiler.base.json_values import Json, is_number
from plan_compiler.registry.demands import ITEM, beneath, leads_to
from plan_compiler.registry.validation import Refused, missing


def validated(model: Any, answer: Json) -> object:
    """Return the object that the class makes of an answer, or raise `Refused`."""
    from pydantic import ValidationError

    try:
        return model.model_validate_json(json.dumps(answer))
    except ValidationError as error:
        raise Refused((tuple(found["loc"]), found["msg"]) for found in error.errors()) from None
    except Exception as error:
        # pydantic wraps only some of what a validator can raise on an answer that it did not expect.
        raise Refused([((), f"a validator raised {type(error).__name__}: {error}")]) from error


def as_data(artifact: Any, stated: Iterable[str] = (), source: Json = None) -> object:
    """Return a model object as its validation schema describes it. It must have been given each `stated` field.

    `model_dump` follows the serialisation schema, whose keys and types may differ. `source` is the answer that the
    object was made from. Anything but a model object is returned as it is.
    """
    if isinstance(artifact, type) or not hasattr(artifact, "model_dump"):
        return artifact
    try:
        if not hasattr(artifact, "model_fields_set"):
            return artifact.model_dump(mode="json", by_alias=True)
        return _data(artifact, frozenset(stated), source)
    except (ValueError, RecursionError) as error:
        raise Refused([((), f"the object cannot be written as JSON: {error}")]) from None


def _data(value: Any, stated: frozenset[str], source: Json, annotation: Any = None) -> Json:
    from pydantic import BaseModel, RootModel
    from pydantic_core import to_jsonable_python

    if isinstance(value, RootModel):
        return _field(value, "root", stated, source)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        # What a subclass adds is not in the schema, and may be private.
        named = list(_types_in(annotation))
        bases = (base for base in type(value).__mro__ if base in named and base is not BaseModel)
        return _record(value, next(filter(_has_fields, bases), type(value)), stated, source)
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        pairs = zip(keys, value.values(), strict=True)
        return {key: _data(item, beneath(stated, key), _part(source, key), annotation) for key, item in pairs}
    if isinstance(value, list | tuple | set | frozenset | deque):
        sources = source if isinstance(source, list) and len(source) == len(value) else [None] * len(value)
        inside = beneath(stated, ITEM)
        items = [_data(item, inside, origin, annotation) for item, origin in zip(value, sources, strict=True)]
        return sorted(items, key=json.dumps) if isinstance(value, set | frozenset) else items
    if hasattr(value, "get_secret_value"):
        # An answer's own text is kept, and an object's secret is never unmasked.
        return str(value) if source is None else source
    if isinstance(value, Decimal) and is_number(source) and Decimal(str(source)) == value:
        return source
    return to_jsonable_python(value)


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types_in(argument)


def _has_fields(owner: type) -> bool:
    return hasattr(owner, "model_fields") or dataclasses.is_dataclass(owner)


def _record(record: Any, owner: type, stated: frozenset[str], source: Json) -> Json:
    fields = _fields(owner)
    given = getattr(record, "model_fields_set", fields)
    config = getattr(record, "model_config", {})
    data = {}
    for name, field in fields.items():
        key = _key(name, field) if config.get("validate_by_alias", True) else name
        if name not in given and leads_to(stated, key):
            raise Refused([((), missing(key))])
        if name not in given and getattr(field, "validation_alias", None) and _part(source, name) is not None:
            raise Refused([((), f"the class reads {json.dumps(name)} only by its alias, so its value would be lost")])
        if hasattr(record, name):
            data[key] = _field(record, name, beneath(stated, key), _part(source, key))
    return dict(_data(getattr(record, "model_extra", None) or {}, frozenset(), source) | data)


def _fields(owner: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(owner):
        return getattr(owner, "__pydantic_fields__", None) or {
            field.name: field.default if hasattr(field.default, "validation_alias") else field
            for field in dataclasses.fields(owner)
        }
    return dict(owner.model_fields)


def _field(record: Any, name: str, stated: frozenset[str], source: Json) -> Json:
    from pydantic import RootModel
    from pydantic_core import PydanticSerializationError

    field = _fields(type(record))[name]
    marks = getattr(field, "metadata", ())
    is_decoded = any(type(mark).__name__ in ("Json", "EncodedStr", "EncodedBytes") for mark in marks)
    if not is_decoded:
        with suppress(PydanticSerializationError):
            return _data(getattr(record, name), stated, source, getattr(field, "annotation", None))
    # Only the class knows how such a value was written.
    if not hasattr(record, "model_dump"):
        raise ValueError(f"`{name}` has no JSON form")
    if isinstance(record, RootModel):
        return record.model_dump(mode="json", round_trip=True)
    return record.model_dump(mode="json", round_trip=True, by_alias=False, include={name}).get(name, source)


def _key(name: str, field: Any) -> str:
    """Return a field's key in the validation schema, which pydantic takes from its first alias that is a plain key."""
    alias = getattr(field, "validation_alias", None)
    if alias is None or isinstance(alias, str):
        return alias or name
    paths = (getattr(choice, "path", [choice]) for choice in getattr(alias, "choices", ()))
    return next((str(path[0]) for path in paths if len(path) == 1), name)


def _part(source: Json, key: str) -> Json:
    return source.get(key) if isinstance(source, dict) else None

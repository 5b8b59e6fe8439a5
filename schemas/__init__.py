"""The published JSON Schemas, and the validators for every schema."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NoReturn

import jsonschema_rs


@cache
def published(name: str) -> dict[str, Any]:
    """Return the schema of that name. It is shared, so copy it before changing it."""
    schema: dict[str, Any] = json.loads(files(__name__).joinpath(f"{name}.json").read_bytes())
    return schema


def validator_for(schema: dict[str, Any], resources: jsonschema_rs.Registry | None = None) -> jsonschema_rs.Validator:
    """Return a validator that never fetches a `$ref`, and takes `format` as an annotation only."""
    return jsonschema_rs.validator_for(schema, registry=resources, retriever=refuse_to_fetch, validate_formats=False)


def refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is outside the schema, and is never fetched")

"""Check a part of a config, from a file or from Python, against schemas/artifacts_config.json."""

from collections.abc import Mapping
from functools import cache

import attrs
import jsonschema_rs

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import COMPARISONS, Json, NotJson, plain_copy
from plan_compiler.schemas import published, validator_for


def checked_table(name: str, stated: object) -> Json:
    """Return a plain copy of one of the config's tables, or raise a `RegistryError` that names the key at fault."""
    return _checked(name, stated, ("properties",))


def checked_kind_key(name: str, stated: object) -> Json:
    """Return a plain copy of the value of a kind's key, or raise a `RegistryError` that names the key at fault."""
    return _checked(name, stated, ("properties", "kinds", "additionalProperties", "properties"))


def _checked(name: str, stated: object, parent: tuple[str, ...]) -> Json:
    try:
        data = plain_copy(as_data(stated))
    except NotJson as error:
        raise RegistryError(f"{name}: {error.located()}") from None
    check_shape(data, (*parent, name), name)
    return data


def as_data(stated: object) -> Json:
    """Return the value with each record in it written as the config would have it."""
    if hasattr(stated, "to_dict") and attrs.has(type(stated)):
        return stated.to_dict()
    if isinstance(stated, Mapping):
        return {key: as_data(value) for key, value in stated.items()}
    return list(map(as_data, stated)) if isinstance(stated, list | tuple) else stated


def check_shape(data: Json, part: tuple[str, ...] = (), name: str = "") -> None:
    """Refuse data that does not fit the config's schema, or the part of it at those keys, which goes by `name`."""
    errors = list(_validator(part).iter_errors(data))
    # A misspelt key also leaves a required one missing, and the misspelling is the cause.
    for error in sorted(errors, key=lambda error: error.kind.name != "additionalProperties"):
        place = name + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error.instance_path)
        rule = _schema_at((*part, *map(str, error.schema_path[:-1])))
        problem = error.message
        if error.kind.name == "additionalProperties":
            unknown = error.kind.as_dict()["unexpected"][0]
            place, problem = f"{place}.{unknown}", f"unknown key; use one of {', '.join(rule['properties'])}"
        elif error.schema_path[-1] == "dependentRequired":
            worker: Json = error.instance
            needs = rule["dependentRequired"].items()
            key, needed = next((key, needed) for key, (needed,) in needs if key in worker and needed not in worker)
            place, problem = f"{place}.{key}", f"only a worker with a `{needed}` has {key}"
        elif "$comment" in rule and error.kind.name in ("oneOf", "type", "pattern", "enum"):
            # The schema words these itself: the validator would say little, or repeat a secret.
            problem = rule["$comment"] if error.kind.name != "type" or "oneOf" not in rule else problem
        elif error.kind.name == "enum":
            problem = f"it must be one of {', '.join(COMPARISONS)}; for equality, leave it out"
        raise RegistryError(f"{place.removeprefix('.')}: {problem}" if place else problem)


def _schema_at(keys: tuple[str, ...]) -> Json:
    schema: Json = published("artifacts_config")
    for key in keys:
        schema = schema[int(key) if isinstance(schema, list) else key]
    return schema


@cache
def _validator(part: tuple[str, ...]) -> jsonschema_rs.Validator:
    return validator_for(_schema_at(part))

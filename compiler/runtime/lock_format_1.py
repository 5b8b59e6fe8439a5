"""Lock format 1, which has no groups and keeps the user's stage keys beside ours."""

from typing import Final

from plan_compiler.base.json_values import Json
from plan_compiler.runtime import lock_format_2
from plan_compiler.runtime.canonical import fingerprint

# Any other key of a stage is the user's, whatever the plan format has come to mean by it.
_OUR_KEYS: Final = ("id", "prompt", "produces", "kind", "needs", "optional_needs", "max_visits", "overwrites")


def checksum(document: dict[str, Json]) -> str:
    return fingerprint({key: value for key, value in document.items() if key != "checksum"})


def as_format_2(document: dict[str, Json]) -> dict[str, Json]:
    migrated = document | {
        "lock_version": 2,
        "plan": document["plan"] | {"stages": [_stage(stage) for stage in document["plan"]["stages"]]},
        "kinds": {name: kind | {"decides": None, "cost": 0} for name, kind in document["kinds"].items()},
    }
    return migrated | {"checksum": lock_format_2.checksum(migrated)}


def _stage(data: dict[str, Json]) -> dict[str, Json]:
    ours = {key: value for key, value in data.items() if key in _OUR_KEYS}
    return ours | {"extra": {key: value for key, value in data.items() if key not in ours}}

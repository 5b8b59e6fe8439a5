"""A JSON file that a flag names."""

import json
from pathlib import Path

from plan_compiler.base.json_values import Json
from plan_compiler.base.text import MAX_BYTES, decode, read_capped, unique_keys
from plan_compiler.cli.options import UsageError


def json_in(path: Path, limit: int = MAX_BYTES) -> Json:
    if len(content := read_capped(path, limit)) > limit:
        raise UsageError(f"{path}: it is over {limit // 2**20} MiB")
    try:
        return json.loads(decode(content), object_pairs_hook=unique_keys)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: does not parse as JSON: {error}") from None

"""What the workflow and its activity send each other, and how much of it fits.

It is JSON inside a string, because Temporal sorts the keys of a mapping and their order matters to a model.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Final

import attrs
import cattrs

from plan_compiler.base.json_values import Json
from plan_compiler.registry import Kind
from plan_compiler.registry.plan_kind import stored_format, stored_kind
from plan_compiler.runtime.run import Run, Step
from plan_compiler.runtime.stores import Gathered

ACTIVITY: Final = "plan_compiler.step"
#: The type that Temporal's SDK gives this failure too.
TOO_LARGE: Final = "PayloadsTooLarge"
# For the metadata around a payload, and a codec's header.
_ENVELOPE_BYTES: Final = 1024

# Stored histories hold steps in this form, so a field that is added to one needs a default.
_STEPS: Final = cattrs.Converter(use_alias=True)
_STEPS.register_unstructure_hook(
    Kind, lambda kind: {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted} | stored_format(kind)
)
_STEPS.register_structure_hook(Kind, lambda data, _: stored_kind(**data))
_unstructure: Final = _STEPS.get_unstructure_hook(Step)


def pack_step(step: Step) -> dict[str, Any]:
    """The inputs are shared, not copied."""
    return {**_unstructure(attrs.evolve(step, inputs={})), "inputs": step.inputs}


def unpack_step(data: Mapping[str, Any]) -> Step:
    return _STEPS.structure(data, Step)


def pack_run(run: Run) -> str:
    """A saved run as lines of JSON: all but its log, and then each entry. So it can be read a part at a time."""
    saved = run.to_dict()
    log = saved.pop("log")
    return "\n".join(map(json.dumps, [saved, *log]))


def unpack_run(text: str) -> dict[str, Any]:
    head, *log = map(json.loads, text.split("\n"))
    return {**head, "log": log}


def pieces(value: Json, depth: int) -> Iterator[str]:
    """Its JSON text, cut at the keys of the outer `depth` objects and at each item of a per-item slot."""
    if isinstance(value, Gathered):
        yield "["
        for place, item in enumerate(value):
            yield "," * bool(place)
            yield from pieces(item, 0)
        yield "]"
    elif depth and isinstance(value, dict):
        yield "{"
        for place, (key, item) in enumerate(value.items()):
            yield "," * bool(place) + json.dumps(key) + ":"
            yield from pieces(item, depth - 1)
        yield "}"
    else:
        yield json.dumps(value)


def quoted_size(text: str) -> int:
    """Of JSON text, once it is sent as a string."""
    return len(text) + sum(map(text.count, '"\\\n'))


def misfit(subject: str, size: int, limit: int | None) -> str | None:
    """Why it cannot be sent. With external storage there is no limit."""
    if limit is None or size + _ENVELOPE_BYTES <= limit:
        return None
    return (
        f"{subject} takes {size + _ENVELOPE_BYTES:,} bytes, over Temporal's limit of {limit:,} on a payload; "
        "give the data converter of every client and worker an `external_storage`"
    )

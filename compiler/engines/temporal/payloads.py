"""What the workflow, its activity and its clients send each other, and how much of it fits.

Values travel as JSON inside a string, because Temporal sorts the keys of a mapping and their order matters to a model.
A run travels as its *text*: one line for its head, and one for each event. The text only ever grows at its end, so it
can be read in compressed *pages* while the run goes on.
"""

import base64
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import attrs
import cattrs
from temporalio.exceptions import ApplicationError

from plan_compiler.base.json_values import Json
from plan_compiler.registry import Kind
from plan_compiler.registry.formats import stored_format, stored_kind
from plan_compiler.registry.kinds import RULE_KEYS
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.step import Step

ACTIVITY: Final = "plan_compiler.step"
PAGE_QUERY: Final = "plan_compiler.read_page"
PAGE_SIGNAL: Final = "plan_compiler.add_page"
#: Temporal's SDK gives its own failure of this sort the same type.
TOO_LARGE: Final = "PayloadsTooLarge"
# Room for the metadata around a payload, and for a codec's header.
_ENVELOPE_BYTES: Final = 1024
# A workflow task has time to compress this much.
_PAGE_BYTES: Final = 4_000_000
_HOW_TO_FETCH: Final = (
    "These parts are over Temporal's limit on a payload. `plan.resume(await current_run(handle))` has them all; "
    "`current_run` is in `plan_compiler.engines.temporal`."
)

#: A result or a status is a payload by itself, so it need not escape letters outside ASCII at six bytes each.
compact_json: Final = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _pack_kind(kind: Kind) -> dict[str, Json]:
    """Return all of a kind but its class, since a handler may read any of it, such as its `cost`."""
    settings = attrs.asdict(kind, recurse=False, filter=lambda field, value: value != field.default)
    plain = {key: value for key, value in settings.items() if key not in RULE_KEYS}
    return plain | {"schema": kind.schema.to_dict(), "llm_emitted": kind.llm_emitted} | stored_format(kind)


# Stored histories hold steps in this form, so a field that is added to one needs a default.
_STEPS: Final = cattrs.Converter(use_alias=True)
_STEPS.register_unstructure_hook(Kind, _pack_kind)
_STEPS.register_structure_hook(Kind, lambda data, _: stored_kind(**data))
_unstructure: Final = _STEPS.get_unstructure_hook(Step)


def pack_step(step: Step) -> dict[str, Any]:
    """Return the step as plain JSON that shares its inputs."""
    return {**_unstructure(attrs.evolve(step, inputs={})), "inputs": step.inputs}


def unpack_step(data: Mapping[str, Any]) -> Step:
    return _STEPS.structure(data, Step)


def json_line(value: Json) -> bytes:
    return json.dumps(value).encode() + b"\n"


def pack_run(saved: SavedRun) -> bytes:
    """Return the text of a run."""
    return b"".join(map(json_line, [saved.head(), *saved.events_since(0)]))


def unpack_run(text: bytes) -> SavedRun:
    """Read the text of a run of any format. In formats 1 and 2, the lines after the head are the entries of its log."""
    head, *rest = map(json.loads, text.splitlines())
    return SavedRun.from_dict({**head, "log": rest}) if is_old_head(head) else SavedRun.of(head, rest)


def is_old_head(head: Mapping[str, Any]) -> bool:
    """Tell whether the run was written before runs had events."""
    return head.get("run_version") in (1, 2)


def compressed(text: bytes | bytearray) -> str:
    """Return the text as one page, however large that is."""
    return base64.b64encode(zlib.compress(text, level=1)).decode()


def pack_page(text: bytes | bytearray, start: int, limit: int | None) -> tuple[str, int]:
    """Return a page that begins at `start` and fits in a payload, and the position at which the next one begins."""
    stream, data, end = zlib.compressobj(level=1), b"", start
    part = min(limit or _PAGE_BYTES, _PAGE_BYTES) // 16 + 1
    # Base64 adds a third, and a part of text never grows by half when it is compressed and encoded.
    while end == start or (
        end < min(len(text), start + _PAGE_BYTES) and fits(len(data) * 4 // 3 + part * 3 // 2, limit)
    ):
        data += stream.compress(text[end : end + part]) + stream.flush(zlib.Z_SYNC_FLUSH)
        end += part
    return base64.b64encode(data + stream.flush()).decode(), min(end, len(text))


def pack_pages(text: bytes, limit: int) -> list[str]:
    pages, start = [], 0
    while start < len(text):
        page, start = pack_page(text, start, limit)
        pages.append(page)
    return pages


def unpack_page(page: str) -> bytes:
    """Return the text of a page. A whole text may also stand for itself, since no compressed page begins with `{`."""
    return page.encode() if page.startswith("{") else zlib.decompress(base64.b64decode(page))


def json_pieces(value: Json, depth: int, dumps: Callable[[Json], str] = json.dumps) -> Iterator[str]:
    """Yield a value's JSON text, cut between the members of its outer `depth` levels. An iterator is a list."""
    if depth and isinstance(value, dict):
        yield "{"
        for place, (key, member) in enumerate(value.items()):
            yield "," * bool(place) + dumps(key) + ":"
            yield from json_pieces(member, depth - 1, dumps)
        yield "}"
    elif depth and isinstance(value, list | Iterator):
        yield "["
        for place, member in enumerate(value):
            yield "," * bool(place) + dumps(member)
        yield "]"
    else:
        yield dumps(value)


def utf8(json_text: str) -> bytes:
    """Encode JSON text. A lone surrogate, which UTF-8 cannot hold, becomes its JSON escape."""
    return json_text.encode(errors="backslashreplace")


def object_that_fits(parts: Mapping[str, bytes], slots: Mapping[str, bytes] | None, limit: int | None) -> bytes:
    """Return the JSON of an object, given that of each of its values and of each slot in its `artifacts`.

    The largest of them are left out until the rest fits, and then the key `omitted` says how to fetch them.
    """
    named = {**parts, **{f"artifacts.{slot}": data for slot, data in (slots or {}).items()}}
    size, omitted = len(_HOW_TO_FETCH) + sum(len(json.dumps(name)) + len(named[name]) + 2 for name in named), []
    for name in sorted(named, key=lambda name: len(named[name]), reverse=True):
        if not fits(size, limit):
            size -= len(named.pop(name))
            omitted.append(name)
    members = {name: [data] for name, data in parts.items() if name in named}
    if slots is not None:
        members["artifacts"] = _object({slot: [slots[slot]] for slot in slots if f"artifacts.{slot}" in named})
    if omitted:
        members["omitted"] = [json.dumps({"parts": omitted, "help": _HOW_TO_FETCH}).encode()]
    return b"".join(_object(members))


def status_parts(status: Mapping[str, Json]) -> dict[str, bytes]:
    return {key: utf8(compact_json(value)) for key, value in status.items()}


def _object(members: Mapping[str, list[bytes]]) -> list[bytes]:
    """Return the pieces of an object's JSON, so that a large member is copied only once, when they are joined."""
    pieces = [b"{"]
    for place, (key, member) in enumerate(members.items()):
        pieces += [b"," * bool(place) + json.dumps(key).encode() + b":", *member]
    return [*pieces, b"}"]


def quoted_size(text: str) -> int:
    """Return the size of JSON text once it is sent as a string."""
    return len(text) + sum(map(text.count, '"\\\n'))


def fits(size: int, limit: int | None) -> bool:
    """Tell whether a payload can hold this many bytes. With external storage the limit is None."""
    return limit is None or size + _ENVELOPE_BYTES <= limit


def require_fit(subject: str, size: int, limit: int | None) -> None:
    if not fits(size, limit):
        raise too_large(
            f"{subject} takes {size + _ENVELOPE_BYTES:,} bytes, over Temporal's limit of {limit:,} on a payload"
        )


def too_large(problem: str) -> ApplicationError:
    advice = "give the data converter of every client and worker an `external_storage`"
    return ApplicationError(f"{problem}; {advice}", type=TOO_LARGE, non_retryable=True)

"""The rules of plan.json v3. They run on data of any shape, so that all faults are reported at once."""

import copy
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json, Keys, at
from plan_compiler.base.limits import MAX_STAGES
from plan_compiler.base.words import literal, quote
from plan_compiler.diagnostics.faults import Fault, Name, Refusal
from plan_compiler.read.dependencies import Work, dependency_faults
from plan_compiler.read.native import refuse_too_many
from plan_compiler.read.paths import unsafe_path
from plan_compiler.read.shape import ShapeChecker
from plan_compiler.schemas import published

VERSION: Final = 3
# A later minor revision may add optional keys to each of these shapes. Version 3 has none.
TOLERATED_OPTIONAL: Final[Mapping[str, tuple[str, ...]]] = dict.fromkeys(
    ("plan", "feature", "baseline", "chunk", "check"), ()
)


def v3_faults(data: Json) -> Iterator[Fault]:
    if isinstance(data, dict):
        _refuse_other_versions(data)
        refuse_too_many(data, {"chunks": MAX_STAGES})
    misshapen = set()
    for fault in _checker().faults(data):
        misshapen.add(fault.keys)
        yield evolve(_as_provenance(fault, data), stage=_chunk_at(data, fault.place))
    if isinstance(data, dict):
        yield from (fault for fault in _fractions(data) if fault.keys not in misshapen)
        yield from _no_acceptance_check(data)
        yield from _unsafe_paths(data)
        yield from dependency_faults(chunks_as_work(data), "chunk")


def chunks_as_work(data: dict[str, Json]) -> list[Work]:
    return [
        Work(
            Name(chunk["id"], (*keys, "id")),
            tuple(_strings(chunk, keys, "deps")),
            chunk["brief"] if isinstance(chunk.get("brief"), str) else "",
            {"chunk": {key: value for key, value in chunk.items() if key != "brief"}},
            writes=tuple(_strings(chunk, keys, "files_touched")),
        )
        for keys, chunk in _entries(data, (), "chunks", dict)
        if isinstance(chunk.get("id"), str)
    ]


@cache
def _checker() -> ShapeChecker:
    schema = copy.deepcopy(published("plan_v3"))
    for shape, keys in TOLERATED_OPTIONAL.items():
        schema["$defs"].get(shape, schema)["properties"] |= dict.fromkeys(keys, True)
    return ShapeChecker(schema, {("check", "kind"): "remove it: only an acceptance item has a `kind`"})


def _refuse_other_versions(data: dict[str, Json]) -> None:
    version, keys, advice = data.get("schema_version"), ("schema_version",), f'write "schema_version": {VERSION}'
    if "schema_version" not in data:
        message = "the plan has no `schema_version`, so its other keys cannot be judged"
        raise Refusal(Fault(Code.INVALID_SHAPE, keys, message, advice))
    if type(version) is not int or version < 0:
        message = f"`schema_version` is {literal(version)}, which is not an integer of 0 or more"
        raise Refusal(Fault(Code.INVALID_SHAPE, keys, message, advice))
    if version != VERSION:
        message = f"`schema_version` is {version}, and only version {VERSION} of plan.json can be read"
        raise Refusal(Fault(Code.UNSUPPORTED_VERSION, keys, message, f"plan the feature again in version {VERSION}"))


def _as_provenance(fault: Fault, data: Json) -> Fault:
    if fault.code != Code.INVALID_SHAPE:
        return fault
    effect = ", so the plan is not pinned to a state of the repository"
    match fault.place, fault.subject:
        case ("baseline",), ("missing", _):
            return evolve(fault, code=Code.MISSING_PROVENANCE, message=fault.message + effect)
        case (), ("missing", "baseline"):
            return evolve(fault, code=Code.MISSING_PROVENANCE, message=fault.message + effect)
        case ("baseline", _), _ if isinstance(at(data, fault.place), str):
            return evolve(fault, code=Code.BLANK_PROVENANCE, message=fault.message + effect)
    return fault


def _entries(owner: dict[str, Json], keys: Keys, key: str, wanted: type) -> list[tuple[Keys, Json]]:
    items = owner[key] if isinstance(owner.get(key), list) else ()
    return [((*keys, key, index), item) for index, item in enumerate(items) if isinstance(item, wanted)]


def _strings(owner: dict[str, Json], keys: Keys, key: str) -> list[Name]:
    return [Name(text, place) for place, text in _entries(owner, keys, key, str)]


def _checks(data: dict[str, Json]) -> Iterator[tuple[Keys, Json]]:
    yield from (entry for entry in _entries(data, (), "acceptance", dict) if entry[1].get("kind") == "check")
    for keys, chunk in _entries(data, (), "chunks", dict):
        yield from _entries(chunk, keys, "checks", dict)


def _chunk_at(data: Json, keys: Keys) -> str | None:
    chunk = at(data, keys[:2]) if len(keys) > 1 and keys[0] == "chunks" else None
    return chunk["id"] if isinstance(chunk, dict) and isinstance(chunk.get("id"), str) else None


def _fractions(data: dict[str, Json]) -> Iterator[Fault]:
    """Refuse 3.0 where an integer belongs, since JSON Schema takes it for one and the format does not."""
    places = [((), data, "plan_rev"), ((), data, "intent_rev"), *((*entry, "expect_exit") for entry in _checks(data))]
    for keys, owner, key in places:
        if isinstance(owner.get(key), float):
            message, advice = f"{quote(key)} has a fraction or an exponent", f"write {int(owner[key])}"
            yield Fault(Code.INVALID_SHAPE, (*keys, key), message, advice, _chunk_at(data, keys))


def _no_acceptance_check(data: dict[str, Json]) -> Iterator[Fault]:
    items = _entries(data, (), "acceptance", object)
    if items and all(isinstance(item, dict) and item.get("kind") == "assertion" for _, item in items):
        message = "`acceptance` holds only assertions, so no command would decide whether the feature works"
        yield Fault(Code.INVALID_SHAPE, ("acceptance",), message, "add an item of kind `check`", at_key=True)


def _unsafe_paths(data: dict[str, Json]) -> Iterator[Fault]:
    paths = [Name(check["cwd"], (*keys, "cwd")) for keys, check in _checks(data) if isinstance(check.get("cwd"), str)]
    for keys, chunk in _entries(data, (), "chunks", dict):
        paths += _strings(chunk, keys, "files_touched")
    for path in paths:
        yield from unsafe_path(path, _chunk_at(data, path.keys or ()))

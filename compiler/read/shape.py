"""Turn a published schema's verdict on some data into faults, worded by its titles and descriptions."""

from collections.abc import Iterator, Mapping
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json, Keys, at, type_name
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import listing, literal, one_of, quote
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.registry.shapes import TYPE_WORDS
from plan_compiler.schemas import validator_for

_STAND_INS: Final = {"produces": ("produces", "router", "parallel", "for_each")}


class ShapeChecker:
    def __init__(self, schema: Json, misplaced: Mapping[tuple[str, str], str] | None = None) -> None:
        """Prepare a checker. `misplaced` has advice for an unknown key, by the title of its object and its name."""
        self._schema = schema
        self._misplaced = misplaced or {}
        self._validator = validator_for(schema)

    def faults(self, data: Json) -> Iterator[Fault]:
        if self._validator.is_valid(data):
            return
        faults: dict[tuple[Keys, str | None], Fault] = {}
        unknown: dict[Keys, list[Misspelling]] = {}
        for error in self._validator.iter_errors(data):
            keys, node = _true_keys(data, error.instance_path), at(self._schema, tuple(error.schema_path[:-1]))
            value, details = at(data, keys), error.kind.as_dict()
            if error.kind.name == "additionalProperties":
                unused = [name for name in node["properties"] if name not in value]
                for name in details["unexpected"]:
                    spelling = Misspelling(name, unused)
                    faults[(*keys, name), None] = self._unknown_key(keys, value, node, spelling)
                    unknown.setdefault(keys, []).append(spelling)
            elif error.kind.name == "required":
                faults[keys, details["property"]] = self._missing_key(keys, value, node, details["property"])
            else:
                faults.setdefault((keys, None), _wrong_value(keys, value, node, error.kind.name))
        for (keys, missing), fault in faults.items():
            # A misspelt key also leaves one missing, and the misspelling is the cause.
            slips = (slip for spelling in unknown.get(keys, ()) for slip in spelling.slips())
            if missing is None or not any(slip in _STAND_INS.get(missing, (missing,)) for slip in slips):
                yield fault

    def _unknown_key(self, keys: Keys, value: Json, node: Json, spelling: Misspelling) -> Fault:
        name = spelling.written
        return Fault(
            Code.UNKNOWN_KEY,
            (*keys, name),
            f"{_object_name(value, node)} has the unknown key {quote(name)}, which nothing would read",
            self._misplaced.get((node["title"], name), f"remove it, or use {one_of(node['properties'])}"),
            label="unknown key",
            at_key=True,
            subject=name,
            misspelling=spelling,
        )

    def _missing_key(self, keys: Keys, value: Json, node: Json, name: str) -> Fault:
        wanted = node["properties"][name]
        if "$ref" in wanted:
            wanted = self._schema["$defs"][wanted["$ref"].rpartition("/")[2]]
        return Fault(
            Code.INVALID_SHAPE,
            keys,
            f"{_object_name(value, node)} is missing the required key {quote(name)}",
            f"add {quote(name)}: {_expected(wanted)}",
            label=f"has no {quote(name)}",
            subject=("missing", name),
        )


def _true_keys(data: Json, path: list[str | int]) -> Keys:
    """Return the keys of an error's place as the data has them. The validator gives a key of digits as a number."""
    keys: list[str | int] = []
    for key in path:
        keys.append(str(key) if isinstance(data, dict) else key)
        data = data[keys[-1]]
    return tuple(keys)


def place_name(keys: Keys) -> str:
    if not keys:
        return "the plan"
    return f"an entry of {place_name(keys[:-1])}" if isinstance(keys[-1], int) else quote(keys[-1])


def _object_name(value: dict[str, Json], node: Json) -> str:
    title: str = node["title"]
    if isinstance(value.get("id"), str) and "id" in node["properties"]:
        return f"{title} {quote(value['id'])}"
    if isinstance(value.get("type"), str) and "type" in node["properties"]:
        return f"this {quote(value['type'])} {title}"
    return "the plan" if title == "plan" else f"this {title}"


def _expected(node: Json) -> str:
    values = [literal(value) for value in node.get("enum", ()) if value is not None]
    description: str = node["description"]
    return f"{description}: {listing(values, 'or')}" if len(values) > 1 else description


def _wrong_value(keys: Keys, value: Json, node: Json, keyword: str) -> Fault:
    found = TYPE_WORDS[type_name(value)] if isinstance(value, dict | list) else literal(value)
    if keyword == "type":
        stated = [node["type"]] if isinstance(node["type"], str) else node["type"]
        wanted = listing((TYPE_WORDS[name] for name in stated if name != "null" or "string" not in stated), "or")
        problem = f"is {found}, but must be {wanted.removesuffix(' or null')}"
    elif keyword == "uniqueItems":
        problem = "lists something twice"
    elif keyword == "minItems":
        problem = "is empty"
    elif keyword == "pattern" and not value.strip():
        problem = "is blank"
    else:
        problem = f"cannot be {found}"
    return Fault(
        Code.INVALID_SHAPE,
        keys,
        f"{place_name(keys)} {problem}",
        f"write {_expected(node)}",
        subject=place_name(keys),
        misspelling=Misspelling(value, node["enum"], is_value=True) if keyword == "enum" else None,
    )

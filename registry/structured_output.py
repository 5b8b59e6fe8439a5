"""Convert a shape to the subset of JSON Schema that structured-output providers share.

Every object is closed and requires all its keys, nothing is referred to, and the order of keys is the order
in which a model writes them.
"""

import json
from collections.abc import Iterator
from typing import Final, TypeAlias

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import ABSENT, Json, comparable, is_number, type_name
from plan_compiler.base.words import quote
from plan_compiler.registry.demands import EACH_ITEM, Demands
from plan_compiler.registry.shapes import TYPES, Shape, Variant

Node: TypeAlias = dict[str, Json]

MOST_UNIONS: Final = 16
MOST_LEVELS: Final = 10
MOST_PROPERTIES: Final = 5000
_DROPPED: Final = (
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "uniqueItems", "contains"),
    *("minProperties", "maxProperties", "dependentRequired", "not", "if", "then", "else"),
)
_NULL: Final = {"type": "null"}

# OpenAI refuses a format that is past one of these limits, or has such a character in a name or an enum.
_MOST_ENUM_VALUES: Final = 1000
# This limit counts names and enum values together.
_MOST_CHARACTERS: Final = 120_000
# An enum of more values than the first has at most the second in characters.
_LONG_ENUM, _MOST_IN_A_LONG_ENUM = 250, 15_000
_REFUSED_CHARACTERS: Final = frozenset('"\n')


class TooBig(RegistryError):
    pass


def closed(properties: dict[str, Node]) -> Node:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def described(node: Node, *notes: str) -> Node:
    text = " ".join(filter(None, [*notes, node.get("description")]))
    return node | {"description": text} if text else node


class Converter:
    """A converter builds one format. It unrolls a recursive shape `repeats` times, and requires what is demanded."""

    def __init__(self, repeats: int, demands: Demands) -> None:
        # Here a path is written `tasks[].files`, as messages show it.
        self._lists = [path.replace(EACH_ITEM, "[].") for path in demands.lists]
        self._required = [path.replace(EACH_ITEM, "[].") for path in demands.stated] + self._lists
        self._repeats = repeats
        self._properties = 0
        # An optional field is noted as: whether it is a list, its object's fields, its name, its form without null.
        self._nullable: list[tuple[bool, dict[str, Node], str, Node]] = []

    def convert(self, shape: Shape, path: str = "", above: tuple[Shape, ...] = (), level: int = 0) -> Node | None:
        """Return the format of a shape, or None if it has no value within the levels that are left."""
        return _union(shape, self._alternatives(shape, path, above, level))

    def add_field(
        self,
        fields: dict[str, Node],
        name: str,
        shape: Shape,
        is_required: bool,
        path: str,
        above: tuple[Shape, ...],
        level: int,
    ) -> bool:
        """Add a field's format to `fields`. Return False if the field is required and cannot be written."""
        self._properties += 1
        if self._properties > MOST_PROPERTIES:
            raise TooBig(f"it unfolds into more than {MOST_PROPERTIES:,} properties")
        alternatives = self._alternatives(shape, path, above, level, may_omit=not is_required)
        if (plain := _union(shape, alternatives)) is None:
            return not is_required
        fields[name] = plain
        # A null would turn into the default, which the model never chose.
        if not is_required and _NULL not in alternatives and shape.default is ABSENT:
            fields[name] = _union(shape, [*alternatives, _NULL]) or plain
            self._nullable.append((plain.get("type") == "array", fields, name, plain))
        return True

    def within_limits(self, root: Node) -> Node:
        """Return the format within the providers' limits.

        Past that on unions, optional fields become required, lists first.
        """
        demotions = sorted(self._nullable, key=lambda entry: entry[0])
        while (excess := _unions(root) - MOST_UNIONS) > 0:
            if not demotions:
                raise TooBig(f"it has more than {MOST_UNIONS} unions and nullable fields")
            for _, fields, name, plain in demotions[-excess:]:
                fields[name] = plain
            del demotions[-excess:]
        # The copy goes through text, so that no two places share a node.
        return _within_openai_limits(json.loads(json.dumps(root)))

    def _alternatives(
        self, shape: Shape, path: str, above: tuple[Shape, ...], level: int, may_omit: bool = False
    ) -> list[Node]:
        found: list[Node] = []
        values = list({comparable(value): value for branch in shape.branches for value in branch.values or ()}.values())
        tags = _tags(shape)
        for branch in shape.branches:
            if branch.values is not None:
                continue
            if len(branch.types) == len(TYPES) and not branch.declared:
                raise RegistryError(f"{_named(path)} may be any value; state its type")
            for name in ["object"] if len(branch.types) == len(TYPES) else branch.types:
                if name in ("object", "array"):
                    is_cut = level >= MOST_LEVELS or above.count(branch.shape) >= self._repeats
                    inside = (*above, branch.shape), level + 1
                    if name == "object":
                        node = None if is_cut else self._object(branch, tags, path, *inside)
                    else:
                        node = None if level >= MOST_LEVELS else self._array(branch, may_omit, path, *inside)
                else:
                    node = None if name == "integer" and "number" in branch.types else {"type": name}
                if node is not None:
                    found.append(node if name == "null" else described(node, _dropped(branch)))
        found = [*_enums(values), *found]
        return [node for node in found if node != _NULL] if _passes_through(self._lists, path) else found

    def _object(self, branch: Variant, tags: list[str], path: str, above: tuple[Shape, ...], level: int) -> Node | None:
        if not branch.declared and not branch.listed_keys and False not in branch.stated("additionalProperties"):
            raise RegistryError(f"{_named(path)} is a map with free keys; use a list of entries")
        fields: dict[str, Node] = {}
        for name in dict.fromkeys([*tags, *branch.declared, *branch.listed_keys, *branch.required]):
            inner = f"{path}.{name}" if path else name
            is_required = name in branch.required or name in tags or _passes_through(self._required, inner)
            if not self.add_field(fields, name, branch.child(name), is_required, inner, above, level):
                return None
        return closed(fields)

    def _array(self, branch: Variant, may_omit: bool, path: str, above: tuple[Shape, ...], level: int) -> Node | None:
        tuples = [
            stated for stated in branch.stated("prefixItems") + branch.stated("items") if isinstance(stated, list)
        ]
        shapes = [branch.item(index) for index in range(max(map(len, tuples), default=1))]
        alternatives = [node for shape in shapes for node in self._alternatives(shape, f"{path}[]", above, level)]
        may_be_empty = not max(branch.stated("minItems"), default=0)
        if (items := _union(shapes[0], alternatives)) is None:
            return (
                None
                if may_omit or not may_be_empty
                else {"type": "array", "items": _NULL, "description": "Leave it empty."}
            )
        order = ", ".join("/".join(dict.fromkeys(t for b in shape.branches for t in b.types)) for shape in shapes)
        node = {"type": "array", "items": items} | ({} if may_be_empty else {"minItems": 1})
        return described(node, f"In this order: {order}." if tuples else "")


def _passes_through(paths: list[str], path: str) -> bool:
    return any(other == path or other.startswith((f"{path}.", f"{path}[]")) for other in paths)


def _named(path: str) -> str:
    return f"`{repr(path)[1:-1]}`" if path else "its root"


def _tags(shape: Shape) -> list[str]:
    """Return the field that tells a union's objects apart, if any.

    A model should pick the branch before it writes the rest.
    """
    objects = [branch for branch in shape.branches if branch.declared]
    for name in objects[0].declared if len(objects) > 1 else ():
        inner = [branch for outer in objects for branch in outer.child(name).branches]
        if all(name in outer.declared for outer in objects) and all(branch.values for branch in inner):
            values = [comparable(value) for branch in inner for value in branch.values or ()]
            if len(set(values)) == len(values):
                return [name]
    return []


def _enums(values: list[Json]) -> Iterator[Node]:
    if strings := [value for value in values if isinstance(value, str)]:
        yield {"type": "string", "enum": strings}
    if numbers := [value for value in values if is_number(value)]:
        yield {"type": "integer" if all(type_name(n) == "integer" for n in numbers) else "number", "enum": numbers}
    if booleans := [value for value in values if isinstance(value, bool)]:
        yield described({"type": "boolean"}, "" if len(booleans) > 1 else f"Always {json.dumps(booleans[0])}.")
    if None in values:
        yield _NULL


def _dropped(branch: Variant) -> str:
    stated = [
        f"{keyword} {json.dumps(value, ensure_ascii=False)}"
        for keyword in _DROPPED
        for value in branch.stated(keyword)
        if keyword != "minItems" or value > 1
    ]
    return f"Must satisfy: {', '.join(stated)}." if stated else ""


def _union(shape: Shape, alternatives: list[Node]) -> Node | None:
    distinct = [node for place, node in enumerate(alternatives) if node not in alternatives[:place]]
    if not distinct:
        return None
    if len(distinct) == 1:
        node = distinct[0]
    elif (
        all(part.keys() <= {"type", "description"} for part in distinct)
        and sum("description" in p for p in distinct) < 2
    ):
        node = described(
            {"type": list(dict.fromkeys(part["type"] for part in distinct))},
            *(p.get("description", "") for p in distinct),
        )
    else:
        node = {"anyOf": distinct}
    description = shape.annotation("description")
    return described(node, "" if description is ABSENT else description)


def _unions(root: Node) -> int:
    return sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes_in(root))


def nodes_in(node: Json) -> Iterator[Json]:
    yield node
    items = [node["items"]] if "items" in node else []
    for inner in (*node.get("anyOf", ()), *node.get("properties", {}).values(), *items):
        yield from nodes_in(inner)


def _within_openai_limits(root: dict[str, Json]) -> dict[str, Json]:
    """Change a format in place so that OpenAI takes it, or raise `RegistryError` if that cannot be done."""
    nodes = list(nodes_in(root))
    names = [name for node in nodes for name in node.get("properties", ())]
    if refused := next((name for name in names if not _REFUSED_CHARACTERS.isdisjoint(name)), None):
        raise RegistryError(f"the name of its field {quote(refused)} holds a quote or a line break")
    values, characters = _MOST_ENUM_VALUES, _MOST_CHARACTERS - sum(map(len, names))
    if characters < 0:
        raise RegistryError(f"the names of its fields have more than {_MOST_CHARACTERS:,} characters")
    # The short ones are kept first: tags and verdicts are among them.
    for node in sorted((node for node in nodes if "enum" in node), key=lambda node: len(node["enum"])):
        count, text = len(node["enum"]), "".join(map(str, node["enum"]))
        room = min(characters, _MOST_IN_A_LONG_ENUM) if count > _LONG_ENUM else characters
        if count <= values and len(text) <= room and _REFUSED_CHARACTERS.isdisjoint(text):
            values, characters = values - count, characters - len(text)
        else:
            listed = json.dumps(node.pop("enum"), ensure_ascii=False)
            node["description"] = f"{node.get('description', '')} Must be one of {listed}.".lstrip()
    for node in nodes:
        _part_first_keys([branch for branch in node.get("anyOf", ()) if branch.get("properties")])
    return root


def _part_first_keys(objects: list[Json]) -> None:
    """Reorder the objects of a union so that each starts with a key, or a value of a tag, that no other starts with."""
    placed: list[tuple[str, Json]] = []
    for branch in sorted(objects, key=lambda branch: len(branch["properties"])):
        fields = branch["properties"]
        first = next((field for field in fields.items() if not any(_clash(field, other) for other in placed)), None)
        if first is None:
            raise RegistryError("it has a union of objects that no first key tells apart; give each a tag")
        placed.append(first)
        branch["properties"] = dict([first]) | fields
        branch["required"] = list(branch["properties"])


def _clash(one: tuple[str, Json], other: tuple[str, Json]) -> bool:
    tags = [node.get("enum") for _, node in (one, other)]
    return one[0] == other[0] and not (all(tags) and set(tags[0]).isdisjoint(tags[1]))

"""The subset of JSON Schema that structured-output providers share.

Every object is closed and requires all its keys, nothing is referred to, and the order of keys is the order
in which a model writes them.
"""

import json
from collections.abc import Iterator
from typing import Final, TypeAlias

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import ABSENT, Json, comparable, is_number, type_name
from plan_compiler.registry.demands import leads_to
from plan_compiler.registry.provider_limits import as_providers_take, nodes_in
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


class TooBig(RegistryError):
    pass


def closed(properties: dict[str, Node]) -> Node:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def described(node: Node, *notes: str) -> Node:
    text = " ".join(filter(None, [*notes, node.get("description")]))
    return node | {"description": text} if text else node


class Converter:
    """Builds one format. A recursive shape is unrolled `repeats` times, and the `stated` fields are required."""

    def __init__(self, repeats: int, stated: tuple[str, ...] = ()) -> None:
        self._stated = stated
        self._repeats = repeats
        self._properties = 0
        # For each optional field: how little it loses by being required, where it is, and its form without null.
        self._nullable: list[tuple[bool, dict[str, Node], str, Node]] = []

    def convert(self, shape: Shape, path: str = "", above: tuple[Shape, ...] = (), level: int = 0) -> Node | None:
        """None if the shape has no value within the levels that are left."""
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
        """False if the field is required and cannot be written."""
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
        """Past the limit on unions, optional fields become required: lists first."""
        demotions = sorted(self._nullable, key=lambda entry: entry[0])
        while (excess := _unions(root) - MOST_UNIONS) > 0:
            if not demotions:
                raise TooBig(f"it has more than {MOST_UNIONS} unions and nullable fields")
            for _, fields, name, plain in demotions[-excess:]:
                fields[name] = plain
            del demotions[-excess:]
        # Through text, so that no two places share a node.
        return as_providers_take(json.loads(json.dumps(root)))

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
        return [*_enums(values), *found]

    def _object(self, branch: Variant, tags: list[str], path: str, above: tuple[Shape, ...], level: int) -> Node | None:
        if not branch.declared and not branch.listed_keys and False not in branch.stated("additionalProperties"):
            raise RegistryError(f"{_named(path)} is a map with free keys; use a list of entries")
        fields: dict[str, Node] = {}
        for name in dict.fromkeys([*tags, *branch.declared, *branch.listed_keys, *branch.required]):
            inner = f"{path}.{name}" if path else name
            is_required = name in branch.required or name in tags or leads_to(self._stated, inner)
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


def _named(path: str) -> str:
    return f"`{repr(path)[1:-1]}`" if path else "its root"


def _tags(shape: Shape) -> list[str]:
    """The field that tells a union's objects apart. A model should pick the branch before it writes the rest."""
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

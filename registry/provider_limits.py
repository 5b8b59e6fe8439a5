"""What OpenAI refuses in a format that is otherwise portable: some enums, some names and some unions."""

import json
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote

_MOST_ENUM_VALUES: Final = 1000
# Of names and enum values together.
_MOST_CHARACTERS: Final = 120_000
# An enum of more values than the first has at most the second in characters.
_LONG_ENUM, _MOST_IN_A_LONG_ENUM = 250, 15_000
_REFUSED_CHARACTERS: Final = frozenset('"\n')


def nodes_in(node: Json) -> Iterator[Json]:
    yield node
    items = [node["items"]] if "items" in node else []
    for inner in (*node.get("anyOf", ()), *node.get("properties", {}).values(), *items):
        yield from nodes_in(inner)


def as_providers_take(root: dict[str, Json]) -> dict[str, Json]:
    """Changes it in place. Raises `RegistryError` if that cannot be done."""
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
    """Each object of a union starts with a key, or with a value of a tag, that no other starts with."""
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

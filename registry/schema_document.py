"""Check one JSON Schema document, resolve its references and spell out its unions."""

import re
from collections.abc import Iterable, Iterator
from typing import Final, TypeAlias
from urllib.parse import quote, unquote

import jsonschema_rs

from plan_compiler.base.errors import RegistryError
from plan_compiler.base.json_values import Json, Keys, at, plain_copy, pointer
from plan_compiler.schemas import refuse_to_fetch, validator_for

# The places in a document of subschemas that a value must fit all at once.
Parts: TypeAlias = tuple[Keys, ...]

# Unions under `allOf` multiply.
MAX_BRANCHES: Final = 4096

_URI: Final = "urn:plan-compiler:kind"
_LATEST: Final = "https://json-schema.org/draft/2020-12/schema"
_DRAFTS: Final = {
    "2020-12": _LATEST,
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft-07": "http://json-schema.org/draft-07/schema#",
    "draft-06": "http://json-schema.org/draft-06/schema#",
}
_NAMED_SUBSCHEMAS: Final = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_SAME_VALUE: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)
_INNER_VALUE: Final = frozenset(
    {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)

# JSON Schema reads `\w` and `\d` as ASCII, but pydantic writes its patterns unchanged and reads them as Unicode.
_WORD: Final = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}"
_ALONE: Final = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
# Brackets do not nest, so `\W` in them stays as it is.
_ANYWHERE: Final = {r"\w": _WORD, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}"}
_ESCAPE_OR_BRACKETS: Final = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]")


class SchemaDocument:
    def __init__(self, root: dict[str, Json]) -> None:
        stated = str(root.get("$schema", _LATEST))
        draft = self._draft = next((name for name in _DRAFTS if name in stated), None)
        if draft is None:
            raise RegistryError(f"`$schema` is {stated!r}; use JSON Schema {', '.join(_DRAFTS)}")
        self.root = root | {"$schema": _DRAFTS[draft]}
        self._ref_hides_siblings = draft.startswith("draft-")
        self._alternatives: dict[Keys, list[Parts]] = {}
        self.places: dict[Keys, None] = {}
        try:
            jsonschema_rs.meta.validate(self.root)
            self._check_references()
            self._resources = jsonschema_rs.Registry([(_URI, self.root)], retriever=refuse_to_fetch)
            self.validator(((),))
        except jsonschema_rs.ValidationError as error:
            place = pointer(error.instance_path) or "its root"
            raise RegistryError(f"not a valid JSON Schema at {place}: {error.message}") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise RegistryError(f"not a valid JSON Schema: {error}") from None

    def node(self, place: Keys) -> Json:
        return at(self.root, place)

    def validator(self, parts: Parts) -> jsonschema_rs.Validator:
        references = [{"$ref": f"{_URI}#{quote(pointer(place))}"} for place in parts]
        return validator_for({"allOf": references} if parts else {}, self._resources)

    def alternatives(self, parts: Iterable[Keys]) -> list[Parts]:
        """Return each way to fit all the parts, with no reference or union left to follow."""
        return _product(self._expand(place) for place in parts)

    def unconditional(self, parts: Iterable[Keys]) -> Iterator[dict[str, Json]]:
        """Yield the subschemas that hold whichever alternative is taken, outermost first."""
        for place in parts:
            if isinstance(node := self.node(place), dict):
                yield node
                yield from self.unconditional(self._conjuncts(place))

    def _conjuncts(self, place: Keys) -> Iterator[Keys]:
        node = self.node(place)
        if "$ref" in node:
            yield self._target(place)
        yield from ((*place, "allOf", index) for index in range(len(node.get("allOf", ()))))

    def _expand(self, place: Keys) -> list[Parts]:
        if place not in self._alternatives:
            node = self.node(place)
            if isinstance(node, bool):
                factors: list[list[Parts]] = [[()] if node else []]
            elif "$ref" in node and self._ref_hides_siblings:
                factors = [self._expand(self._target(place))]
            elif node.get("not") in ({}, True):
                # This is how zod writes a value that cannot occur.
                factors = [[]]
            else:
                factors = [[(place,)], *map(self._expand, self._conjuncts(place))]
                for union in ("anyOf", "oneOf"):
                    if union in node:
                        members = (self._expand((*place, union, index)) for index in range(len(node[union])))
                        factors.append([parts for member in members for parts in member])
            self._alternatives[place] = _product(factors)
        return self._alternatives[place]

    def _target(self, place: Keys) -> Keys:
        reference = self.node(place)["$ref"]
        problem = f"`$ref` {reference!r} at {pointer(place) or 'the root'}"
        if reference != "#" and not str(reference).startswith("#/"):
            raise RegistryError(f"{problem} must point into the same schema, as `#/$defs/Name` does")
        target: Keys = ()
        node: Json = self.root
        try:
            for token in unquote(reference).split("/")[1:]:
                key = int(token) if isinstance(node, list) else token.replace("~1", "/").replace("~0", "~")
                node, target = node[key], (*target, key)
        except (LookupError, TypeError, ValueError):
            raise RegistryError(f"{problem} points at nothing") from None
        if not isinstance(node, dict | bool):
            raise RegistryError(f"{problem} does not point at a schema")
        return target

    def _check_references(self) -> None:
        """Visit every subschema. A reference must stay inside, and may recur only through a field."""
        waiting: list[Keys] = [()]

        def visit(place: Keys, above: tuple[Keys, ...]) -> None:
            if place in above:
                raise RegistryError(f"{pointer(place) or 'the root'} is defined as itself through `$ref`")
            if place in self.places or not isinstance(node := self.node(place), dict):
                return
            if "$dynamicRef" in node or "$recursiveRef" in node:
                raise RegistryError(f"{pointer(place) or 'the root'} has a dynamic reference; use `$ref`")
            if str(self._draft) not in str(node.get("$schema", self._draft)):
                raise RegistryError(f"`$schema` at {pointer(place)} names another draft than the root's; drop it")
            if "$ref" in node:
                self._refuse_inner_base(place)
                if (target := self._target(place)) not in self.places and isinstance(self.node(target), dict):
                    # It may stand under a key that the check of the whole schema passed over.
                    jsonschema_rs.meta.validate(self.node(target) | {"$schema": self.root["$schema"]})
                visit(target, (*above, place))
            for keys in _subschemas(node):
                if keys[0] in _SAME_VALUE:
                    visit(place + keys, (*above, place))
                else:
                    waiting.append(place + keys)
            self.places[place] = None

        while waiting:
            visit(waiting.pop(), ())

    def _refuse_inner_base(self, place: Keys) -> None:
        for length in range(1, len(place) + 1):
            node = self.node(place[:length])
            base = node.get("$id") if isinstance(node, dict) else None
            if isinstance(base, str) and not base.startswith("#"):
                raise RegistryError(f"`$id` at {pointer(place[:length])} redirects the `$ref` in it; drop it")


def _subschemas(node: dict[str, Json]) -> Iterator[Keys]:
    for keyword, value in node.items():
        if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            yield from ((keyword, name) for name in value)
        elif keyword in _SAME_VALUE or keyword in _INNER_VALUE:
            yield from [(keyword, i) for i in range(len(value))] if isinstance(value, list) else [(keyword,)]


def _product(factors: Iterable[list[Parts]]) -> list[Parts]:
    product: list[Parts] = [()]
    for factor in factors:
        if len(product) * len(factor) > MAX_BRANCHES:
            raise RegistryError(f"a schema's unions multiply out to more than {MAX_BRANCHES:,} branches")
        product = [tuple(dict.fromkeys(left + right)) for left in product for right in factor]
    return product


def with_unicode_patterns(schema: Json, places: Iterable[Keys]) -> Json:
    """Return a copy of a schema whose patterns match any script. `places` are those of its subschemas."""
    schema = plain_copy(schema)
    for node in [at(schema, place) for place in places]:
        if "pattern" in node:
            node["pattern"] = _widened(node["pattern"])
        if "patternProperties" in node:
            node["patternProperties"] = {_widened(key): inner for key, inner in node["patternProperties"].items()}
    return schema


def as_written(message: str) -> str:
    """Return a validator's message with the author's own patterns in place of the widened ones."""
    for short, spelt_out in (*_ALONE.items(), *_ANYWHERE.items()):
        message = message.replace(spelt_out, short)
    return message


def _widened(pattern: str) -> str:
    def inline(text: str) -> str:
        return re.sub(r"\\.", lambda escape: _ANYWHERE.get(escape[0], escape[0]), text)

    return _ESCAPE_OR_BRACKETS.sub(lambda part: _ALONE.get(part[0]) or inline(part[0]), pattern)

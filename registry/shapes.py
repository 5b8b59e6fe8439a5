"""Answer questions about the values that a schema allows, and about the fields beneath them.

Types, `enum`, `const`, numeric bounds, `properties`, `required`, `additionalProperties` and `default`
are followed exactly. Every other keyword is taken to allow any value, and `oneOf` is read as `anyOf`.
"""

from __future__ import annotations

import itertools
import json
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Final

import jsonschema_rs

from plan_compiler.base.conditions import FieldEquals, FieldTest
from plan_compiler.base.json_values import (
    ABSENT,
    COMPARISONS,
    LENGTH,
    MAX_DEPTH,
    Json,
    Keys,
    Scalar,
    comparable,
    is_number,
    type_name,
)
from plan_compiler.registry.schema_document import Parts, SchemaDocument

TYPES: Final = ("string", "integer", "number", "boolean", "object", "array", "null")
_BOUNDS: Final[dict[str, Callable[[float, float], bool]]] = {
    "minimum": operator.ge,
    "exclusiveMinimum": operator.gt,
    "maximum": operator.le,
    "exclusiveMaximum": operator.lt,
}
_BOUND_WORDS: Final = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
TYPE_WORDS: Final = {
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "object": "an object",
    "array": "a list",
    "null": "null",
}
_LONGEST_SAMPLE: Final = 200


class Shape:
    """A shape is the set of values that fit some subschemas at once. It is a union of branches, unfolded on demand."""

    def __init__(self, document: SchemaDocument, parts: Parts, known: dict[Parts, Shape]) -> None:
        self.document = document
        self.parts = parts
        self._known = known
        self._examples: dict[int, Json] = {}
        self._items: dict[str, Shape | None] = {}

    def of(self, parts: Parts) -> Shape:
        """Return the one shape of this document for those parts.

        Sharing it makes a recursive schema unfold finitely.
        """
        return self._known.get(parts) or self._known.setdefault(parts, Shape(self.document, parts, self._known))

    @cached_property
    def branches(self) -> tuple[Variant, ...]:
        return tuple(Variant(self, parts) for parts in self.document.alternatives(self.parts))

    @cached_property
    def validator(self) -> jsonschema_rs.Validator:
        return self.document.validator(self.parts)

    @cached_property
    def default(self) -> Json:
        """Return the stated default if it is valid, or else ABSENT."""
        value = self.annotation("default")
        return value if value is not ABSENT and self.validator.is_valid(value) else ABSENT

    def annotation(self, keyword: str) -> Json:
        nodes = self.document.unconditional(self.parts)
        return next((node[keyword] for node in nodes if keyword in node), ABSENT)

    @cached_property
    def example(self) -> Json:
        """Return a shallowest value of this shape, or ABSENT if it has none."""
        return _first(self.example_within(depth) for depth in range(MAX_DEPTH))

    def example_within(self, depth: int) -> Json:
        if depth not in self._examples:
            samples = (sample for branch in self.branches for sample in branch.samples(depth=depth))
            self._examples[depth] = _first(samples)
        return self._examples[depth]

    def branches_for(self, value: Json) -> list[Variant]:
        """Return the branches that could hold the value, judged by its top level.

        One whose tag and keys fit comes first.
        """
        if not isinstance(value, dict | list):
            return [branch for branch in self.branches if branch.allows(value)]
        found = [branch for branch in self.branches if type_name(value) in branch.types]
        return sorted(found, key=lambda branch: branch.misfits(value)) if len(found) > 1 else found

    @cached_property
    def is_recursive(self) -> bool:
        reached = [self]
        for shape in reached:
            for branch in shape.branches:
                inner = [*map(branch.child, branch.declared), branch.item(0)]
                if self in inner:
                    return True
                reached += (found for found in dict.fromkeys(inner) if found not in reached)
        return False

    def declaring(self, field: str) -> list[Shape]:
        """Return the shapes that a dotted path has in the branches that declare it, or that make it a list's length."""
        shapes = self._declaring(field.split("."))
        *path, last = field.split(".")
        if shapes or last != LENGTH:
            return shapes
        return [branch.length for shape in self._declaring(path) for branch in shape.branches if branch.is_list]

    def branches_at(self, field: str) -> list[Variant]:
        """Return what a dotted path may hold, in the branches that declare it."""
        return [branch for shape in self.declaring(field) for branch in shape.branches]

    def listed_values(self, field: str) -> list[Json]:
        """Return the values of a field that can be named one by one."""
        branches = self.branches_at(field)
        listed = [value for branch in branches for value in branch.values or ()]
        return listed + [v for v in (True, False, None) if any(b.allows(v) for b in branches) and v not in listed]

    def is_length(self, field: str) -> bool:
        """Say whether the path counts a list's items.

        It does not if any branch declares a property of that name there.
        """
        return field.rpartition(".")[2] == LENGTH and not self._declaring(field.split("."))

    def always_has(self, field: str) -> bool:
        """Say whether every value has that dotted field, as a required one or by a default."""
        name, _, rest = field.partition(".")
        return all(
            name in branch.always_present and (not rest or branch.child(name).always_has(rest))
            for branch in self.branches
        )

    def items_of(self, field: str) -> Shape | None:
        """Return the shape of an item of the list at that path, or None if no branch declares a list there."""
        if field not in self._items:
            items = (item for branch in self._lists_at(field) for item in branch.item_branches())
            is_declared = any(branch.is_list for branch in self.branches_at(field))
            self._items[field] = _Union(self, items) if is_declared else None
        return self._items[field]

    def longest_list(self, field: str) -> int | None:
        """Return the most items that the list at that path can have, or None if the schema sets no limit."""
        limits = [min(branch.stated("maxItems"), default=None) for branch in self._lists_at(field)]
        return None if None in limits else int(max(filter(None, limits), default=0))

    def _declaring(self, path: Iterable[str]) -> list[Shape]:
        shapes = [self]
        for name in path:
            branches = (branch for shape in shapes for branch in shape.branches)
            shapes = list(dict.fromkeys(branch.child(name) for branch in branches if name in branch.declared))
            if not shapes:
                break
        return shapes

    def _lists_at(self, field: str) -> list[Variant]:
        """Return the lists that the path may hold in any branch. One that does not declare it may still allow it."""
        branches = list(self.branches)
        for name in field.split("."):
            inner = (found for branch in branches if "object" in branch.types for found in branch.field_branches(name))
            branches = list(dict.fromkeys(inner))
        return [branch for branch in branches if branch.is_list]

    def fields(self, limit: int = 200) -> list[str]:
        """Return the declared dotted paths, shallowest first. A recursive field is listed but not entered again."""
        found: dict[str, None] = {}
        queue: list[tuple[str, tuple[Shape, ...]]] = [("", (self,))]
        for prefix, shapes in queue:
            for branch in shapes[-1].branches:
                for name in branch.declared:
                    if "." in name or len(queue) > limit:
                        continue
                    found[prefix + name] = None
                    if (child := branch.child(name)) not in shapes:
                        queue.append((f"{prefix}{name}.", (*shapes, child)))
        return list(found)


class _Union(Shape):
    """The values of any of several branches. It has no validator of its own."""

    def __init__(self, owner: Shape, members: Iterable[Variant]) -> None:
        super().__init__(owner.document, (), owner._known)
        self.branches = tuple(dict.fromkeys(members))


class Variant:
    """A variant is one branch of a shape: a set of subschemas with no union or reference left in it."""

    def __init__(self, owner: Shape, parts: Parts) -> None:
        self.shape = owner.of(parts)
        self.nodes: dict[Keys, dict[str, Json]] = {place: owner.document.node(place) for place in parts}
        self.bounds = [(keyword, limit) for keyword in _BOUNDS for limit in self.stated(keyword)]
        self.types = [name for name in TYPES if all(_covers(stated, name) for stated in self.stated("type"))]
        self.required = dict.fromkeys(name for names in self.stated("required") for name in names)
        properties = self.stated("properties") if "object" in self.types else []
        self.declared = dict.fromkeys(name for names in properties for name in names)

    def stated(self, keyword: str) -> list[Json]:
        return [node[keyword] for node in self.nodes.values() if keyword in node]

    @cached_property
    def values(self) -> list[Json] | None:
        """Return all the values if `enum` or `const` lists them, or else None."""
        lists = self.stated("enum") + [[value] for value in self.stated("const")]
        if not lists:
            return None
        common = set.intersection(*({comparable(value) for value in values} for values in lists))
        return [value for value in lists[0] if comparable(value) in common and self._fits(value)]

    @cached_property
    def listed_keys(self) -> dict[str, None]:
        """Return the keys that an object may have, if `propertyNames` lists them."""
        names = self.shape.of(tuple((*p, "propertyNames") for p, node in self.nodes.items() if "propertyNames" in node))
        if any(branch.values is None for branch in names.branches):
            return {}
        return {name: None for branch in names.branches for name in branch.values or () if isinstance(name, str)}

    @property
    def is_list(self) -> bool:
        return "array" in self.types and (self.values is None or any(isinstance(v, list) for v in self.values))

    @property
    def leading_items(self) -> int:
        """Count the first items of a list that have a schema of their own."""
        tuples = self.stated("prefixItems") + self.stated("items")
        return max((len(stated) for stated in tuples if isinstance(stated, list)), default=0)

    @cached_property
    def length(self) -> Shape:
        return _lengths(max(self.stated("minItems"), default=0), min(self.stated("maxItems"), default=None))

    def allows(self, value: Scalar) -> bool:
        return self._fits(value) if self.values is None else comparable(value) in self._identities

    def misfits(self, value: Json) -> tuple[int, int]:
        """Count the fields of an object whose value is not allowed, and the required ones that are missing."""
        fields = value if isinstance(value, dict) else {}
        scalars = {name: item for name, item in fields.items() if isinstance(item, str | int | float)}
        wrong = sum(not self.child(name).branches_for(item) for name, item in scalars.items())
        return wrong, sum(name not in fields for name in self.required)

    @cached_property
    def _identities(self) -> set[Hashable]:
        return set(map(comparable, self.values or ()))

    def child(self, name: str) -> Shape:
        parts: list[Keys] = []
        for place, node in self.nodes.items():
            if name in node.get("properties", ()):
                parts.append((*place, "properties", name))
            elif "additionalProperties" in node and "patternProperties" not in node:
                parts.append((*place, "additionalProperties"))
        return self.shape.of(tuple(parts))

    def item(self, index: int) -> Shape:
        parts: list[Keys] = []
        for place, node in self.nodes.items():
            # Before draft 2020-12, a tuple is written as a list under `items`.
            old_tuple = isinstance(node.get("items"), list)
            leading, rest = ("items", "additionalItems") if old_tuple else ("prefixItems", "items")
            if index < len(node.get(leading, ())):
                parts.append((*place, leading, index))
            elif rest in node:
                parts.append((*place, rest))
        return self.shape.of(tuple(parts))

    def field_branches(self, name: str) -> Iterable[Variant]:
        """Return what a field of this object may be."""
        if self.values is None:
            return self.child(name).branches
        held = [value[name] for value in self.values if isinstance(value, dict) and name in value]
        return [branch.narrowed_to(held) for branch in self.child(name).branches]

    def item_branches(self) -> Iterable[Variant]:
        """Return what an item of this list may be."""
        branches = [branch for place in range(self.leading_items + 1) for branch in self.item(place).branches]
        if self.values is None:
            return branches
        held = [item for value in self.values if isinstance(value, list) for item in value]
        return [branch.narrowed_to(held) for branch in branches]

    def narrowed_to(self, values: list[Json]) -> Variant:
        """Return this branch with only those values, as if an `enum` listed them.

        A value that an `enum` or `const` lists is admitted as it stands. So its parts are known exactly, and get no
        defaults, whatever their own schemas say.
        """
        narrowed = Variant(self.shape, self.shape.parts)
        fitting = (value for value in values if self.allows(value) and self.shape.validator.is_valid(value))
        narrowed.values = list({comparable(value): value for value in fitting}.values())
        return narrowed

    @cached_property
    def always_present(self) -> dict[str, None]:
        """Return the fields that are required, or that have a default to be filled in."""
        defaulted = (name for name in self.declared if self.child(name).default is not ABSENT)
        return self.required | dict.fromkeys(defaulted)

    def samples(self, tested: Collection[Scalar] = (), depth: int = MAX_DEPTH) -> Iterator[Json]:
        """Yield values of this branch, at least one for each outcome that tests against `tested` can have."""
        if self.values is not None:
            yield from self.values
            return
        if "string" in self.types:
            yield self._string_other_than(set(tested))
            yield from (value for value in tested if isinstance(value, str))
        if "integer" in self.types:
            cuts = [value for value in tested if is_number(value)] + [limit for _, limit in self.bounds]
            yield from filter(self._fits, _numbers_around(cuts))
        if "boolean" in self.types:
            yield from (True, False)
        if "null" in self.types:
            yield None
        if "array" in self.types:
            items = (self.item(i).example_within(depth - 1) for i in range(self._least("minItems") if depth else 0))
            yield [item for item in items if item is not ABSENT]
        if "object" in self.types and (depth or not self.always_present):
            fields = {name: self._example_of(name, depth - 1) for name in self.always_present}
            if ABSENT not in fields.values():
                yield fields

    def _example_of(self, name: str, depth: int) -> Json:
        return _first(self.child(name).example_within(shallower) for shallower in range(depth + 1))

    def _least(self, keyword: str) -> int:
        return min(int(max(self.stated(keyword), default=0)), _LONGEST_SAMPLE)

    def _string_other_than(self, tested: set[Scalar]) -> str:
        offered = [*itertools.chain(*self.stated("examples")), *self.stated("default")]
        invented = (f"other{n or ''}".ljust(self._least("minLength"), "x") for n in itertools.count())
        return next(v for v in itertools.chain(offered, invented) if isinstance(v, str) and v not in tested)

    def _fits(self, value: Json) -> bool:
        if type_name(value) not in self.types:
            return False
        return not is_number(value) or all(_BOUNDS[keyword](value, limit) for keyword, limit in self.bounds)


def can_hold(test: FieldTest, branches: Iterable[Variant]) -> bool:
    """Say whether some value of those branches meets the test."""
    if isinstance(test, FieldEquals):
        return any(branch.allows(test.value) for branch in branches)
    samples = (sample for branch in branches for sample in branch.samples([test.value]))
    return any(is_number(sample) and COMPARISONS[test.op](sample, test.value) for sample in samples)


def allowed_values(branches: Iterable[Variant], most: int | None = None) -> str:
    """Describe the values of some branches in words, such as `"app", "infra" or null`."""
    choices: list[str] = []
    for branch in branches:
        if branch.values is not None:
            choices += (json.dumps(value, ensure_ascii=False) for value in branch.values[: most and most + 1])
            continue
        bounds = " and ".join(f"{_BOUND_WORDS[keyword]} {limit}" for keyword, limit in branch.bounds)
        for name in branch.types:
            if name == "integer":
                choices.append(f"{TYPE_WORDS['number' if 'number' in branch.types else name]} {bounds}".strip())
            elif name != "number":
                choices.append(TYPE_WORDS[name])
    choices = list(dict.fromkeys(choices)) or ["nothing"]
    if most and len(choices) > most:
        choices[most:] = ["another listed value"]
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


@lru_cache(maxsize=256)
def _lengths(least: int, most: int | None) -> Shape:
    bounds = {"minimum": least} | ({} if most is None else {"maximum": most})
    return Shape(SchemaDocument({"type": "integer", **bounds}), ((),), {})


def _covers(stated: str | list[str], name: str) -> bool:
    names = [stated] if isinstance(stated, str) else stated
    return name in names or (name == "integer" and "number" in names)


def _first(values: Iterator[Json]) -> Json:
    return next((value for value in values if value is not ABSENT), ABSENT)


def _numbers_around(cuts: list[Json]) -> Iterator[float]:
    """Yield each cut, and an integer and a number in each gap that holds one. The plainest come first."""
    cuts = sorted({0, *cuts})
    for cut in sorted(cuts, key=abs):
        yield from (math.floor(cut), math.floor(cut) + 1, math.ceil(cut) - 1, cut)
    for low, high in itertools.pairwise(cuts):
        middle = low / 2 + high / 2
        yield from (round(middle, 6), middle)

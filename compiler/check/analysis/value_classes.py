"""The values of a field fall into the few equivalence classes that a plan's tests tell apart.

`score >= 7` leaves two: 7 or more, and all else. Two values of one class lead a run the same way, so the
analysis follows classes in place of values. The schema says which classes can occur, and which of them together.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Mapping
from typing import Final, TypeAlias

from attrs import frozen

from plan_compiler.base.conditions import FieldCompare, FieldEquals
from plan_compiler.base.json_values import ABSENT, LENGTH, Json, Scalar, comparable, is_number
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.ir import HoldsNoList, ValueTest
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ForEach
from plan_compiler.registry import Kind
from plan_compiler.registry.shapes import Shape, Variant

FieldPath: TypeAlias = tuple[str, ...]

# The class of an absent field. No test is true on it.
OTHER: Final = 0
# Only a list has this field. It stands in for `length` where the schema has an object with a property of that name.
ITEM_COUNT: Final = "\0length"


def path_of(field: str) -> FieldPath:
    """Return the names along a dotted path. One may be empty, so only this form tells a field from the whole."""
    return tuple(field.split("."))


def item_count_field(flow: Flow, kinds: Mapping[str, Kind], each: ForEach) -> str:
    """Return the path that counts the items of a `for_each`, and is absent where its field holds no list."""
    shape = flow.slots.shape(each.artifact, kinds)
    return f"{each.field}.{LENGTH if shape and shape.is_length(f'{each.field}.{LENGTH}') else ITEM_COUNT}"


class FieldClasses:
    """The classes of one field are numbered so that each test is true on a range of them."""

    def __init__(self, asked: Iterable[ValueTest]) -> None:
        asked = list(asked)
        tests = [test for test in asked if not isinstance(test, HoldsNoList)]
        self.tested: list[Scalar] = list({comparable(test.value): test.value for test in tests}.values())
        is_compared = any(isinstance(test, FieldCompare) for test in tests)
        self._cuts: list[Json] = sorted(v for v in self.tested if is_compared and is_number(v))
        constants = (value for value in self.tested if not (is_compared and is_number(value)))
        self._constants = {comparable(value): number for number, value in enumerate(constants, OTHER + 1)}
        self._first_number = len(self._constants) + 1
        self._last = len(self._constants) + (2 * len(self._cuts) + 1 if is_compared else 0)
        # The class of the untested values that are no lists, where those have to be told from lists.
        self._no_list = self._last + 1 if len(tests) < len(asked) else OTHER
        self.width = max(self._last, self._no_list).bit_length()
        # Neighbouring numbers between which no test begins or ends are one class, which goes by the lowest of them.
        ranges = [self.where_true(test) for test in asked]
        self._firsts = sorted({OTHER, *(least for least, _ in ranges), *(most + 1 for _, most in ranges)})

    def of(self, value: Json) -> int:
        """Return the class of a value."""
        return self._firsts[bisect_right(self._firsts, self._number(value)) - 1]

    def _number(self, value: Json) -> int:
        if self._cuts and is_number(value):
            # Gaps and cuts alternate: below the first cut, on it, between it and the second, ...
            return self._first_number + bisect_left(self._cuts, value) + bisect_right(self._cuts, value)
        return OTHER if isinstance(value, list) else self._constants.get(comparable(value), self._no_list)

    def where_true(self, test: ValueTest) -> tuple[int, int]:
        """Return the first and the last class on which the test is true."""
        if isinstance(test, HoldsNoList):
            return OTHER + 1, self._no_list
        own = self._number(test.value)
        if isinstance(test, FieldEquals):
            return own, own
        if test.op in ("lt", "le"):
            return self._first_number, own - (test.op == "lt")
        return own + (test.op == "gt"), self._last


@frozen(eq=False)
class Alternative:
    """An alternative is one way for a field to be: its class, a sample, and the ways for the fields beneath it."""

    number: int
    sample: Json
    children: Mapping[str, tuple["Alternative", ...]]


class ArtifactClasses:
    """The classes of all the tested fields of an artifact. Slots that are tested alike share them."""

    def __init__(self, shape: Shape, tests: Iterable[ValueTest], budget: Budget) -> None:
        by_path: dict[FieldPath, list[ValueTest]] = {}
        for test in tests:
            by_path.setdefault(path_of(test.field), []).append(test)
        self.fields = {".".join(path): FieldClasses(found) for path, found in by_path.items()}
        self._by_path = dict(zip(by_path, self.fields.values(), strict=True))
        self._beneath: dict[FieldPath, dict[str, None]] = {}
        for path in by_path:
            for length, name in enumerate(path):
                self._beneath.setdefault(path[:length], {})[name] = None
        # For each path whose items are counted, this is the name of the count.
        self._counts = {p[:-1]: p[-1] for p in by_path if p[-1] == ITEM_COUNT or shape.is_length(".".join(p))}
        self._budget = budget
        self._known: dict[tuple[Shape, FieldPath], tuple[Alternative, ...]] = {}
        self.alternatives = self._alternatives(shape, ())

    def possible(self, field: str) -> set[int]:
        """Return the classes that the field can be in, whatever the other fields are."""
        found = {id(self.alternatives): self.alternatives}
        for name in field.split("."):
            beneath = (one.children.get(name, _ONLY_MISSING) for some in found.values() for one in some)
            found = {id(alternatives): alternatives for alternatives in beneath}
        return {one.number for some in found.values() for one in some}

    def values(self, numbers: Mapping[FieldPath, int]) -> dict[FieldPath, Json]:
        """Return an artifact whose fields are of those classes, by path. The empty path is the whole."""
        known: dict[tuple[int, FieldPath], dict[FieldPath, Json] | None] = {}

        def build(alternatives: tuple[Alternative, ...], path: FieldPath) -> dict[FieldPath, Json] | None:
            if (id(alternatives), path) not in known:
                fitting = (c for c in alternatives if c.number == numbers.get(path, OTHER))
                known[id(alternatives), path] = next(
                    filter(None, (fill(alternative, path) for alternative in fitting)), None
                )
            return known[id(alternatives), path]

        def fill(alternative: Alternative, path: FieldPath) -> dict[FieldPath, Json] | None:
            found, own = dict[FieldPath, Json](), alternative.sample
            for name in self._beneath.get(path, ()):
                if (inner := build(alternative.children.get(name, _ONLY_MISSING), (*path, name))) is None:
                    return None
                found |= inner
                if isinstance(own, dict) and (value := inner[(*path, name)]) is not ABSENT:
                    own = own | {name: value}
            return found | {path: own}

        return build(self.alternatives, ()) or {}

    def _alternatives(self, shape: Shape, path: FieldPath) -> tuple[Alternative, ...]:
        if (shape, path) not in self._known:
            classes = self._by_path.get(path)
            found: dict[Hashable, Alternative] = {}
            for variant in shape.branches:
                for sample in variant.samples(classes.tested if classes else ()):
                    self._budget.spend(1)
                    is_open = isinstance(sample, dict | list) and variant.values is None
                    alternative = self._open(variant, sample, path) if is_open else self._exactly(sample, path)
                    found.setdefault(alternative if alternative.children else alternative.number, alternative)
            self._known[shape, path] = tuple(found.values())
        return self._known[shape, path]

    def _open(self, variant: Variant, sample: Json, path: FieldPath) -> Alternative:
        """Return the alternative for an object or a list, of which the sample is only one."""
        children = {}
        if isinstance(sample, dict):
            for name in (name for name in self._beneath.get(path, ()) if name != ITEM_COUNT):
                present = self._alternatives(variant.child(name), (*path, name))
                children[name] = present if name in variant.always_present else (_MISSING, *present)
        elif count := self._counts.get(path):
            children[count] = self._alternatives(variant.length, (*path, count))
        return Alternative(self._class_of(sample, path), sample, children)

    def _exactly(self, value: Json, path: FieldPath) -> Alternative:
        fields = {self._counts[path]: len(value)} if isinstance(value, list) and path in self._counts else value
        names = [name for name in self._beneath.get(path, ()) if isinstance(fields, dict) and name in fields]
        children = {name: (self._exactly(fields[name], (*path, name)),) for name in names}
        return Alternative(self._class_of(value, path), value, children)

    def _class_of(self, value: Json, path: FieldPath) -> int:
        return self._by_path[path].of(value) if path in self._by_path else OTHER


_MISSING: Final = Alternative(OTHER, ABSENT, {})
_ONLY_MISSING: Final = (_MISSING,)

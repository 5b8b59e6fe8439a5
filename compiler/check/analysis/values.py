"""The few classes of value that a plan's tests tell apart, and which combinations of them a kind allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Mapping
from typing import Final, TypeAlias

from attrs import frozen

from plan_compiler.base.json_values import ABSENT, Json, Scalar, comparable, is_number
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.plan.model import FieldCompare, FieldEquals, FieldTest
from plan_compiler.registry.shapes import Branch, Shape

FieldPath: TypeAlias = tuple[str, ...]

# The class of an absent field, and of every value that makes no test true.
OTHER: Final = 0


class Classes:
    """Numbers the classes of one field so that each test is true on a range of them."""

    def __init__(self, tests: Iterable[FieldTest]) -> None:
        tests = list(tests)
        self.tested: list[Scalar] = list({comparable(test.value): test.value for test in tests}.values())
        is_compared = any(isinstance(test, FieldCompare) for test in tests)
        self._cuts: list[Json] = sorted(v for v in self.tested if is_compared and is_number(v))
        constants = (value for value in self.tested if not (is_compared and is_number(value)))
        self._constants = {comparable(value): number for number, value in enumerate(constants, OTHER + 1)}
        self._first_number = len(self._constants) + 1
        self._last = len(self._constants) + (2 * len(self._cuts) + 1 if is_compared else 0)
        self.width = self._last.bit_length()

    def of(self, value: Json) -> int:
        if self._cuts and is_number(value):
            # Gaps and cuts alternate: below the first cut, on it, between it and the second, ...
            return self._first_number + bisect_left(self._cuts, value) + bisect_right(self._cuts, value)
        return self._constants.get(comparable(value), OTHER)

    def where_true(self, test: FieldTest) -> tuple[int, int]:
        own = self.of(test.value)
        if isinstance(test, FieldEquals):
            return own, own
        if test.op in ("lt", "le"):
            return self._first_number, own - (test.op == "lt")
        return own + (test.op == "gt"), self._last


@frozen(eq=False)
class Choice:
    """One way for a field to be: its class, a sample, and the ways for the tested fields beneath it."""

    number: int
    sample: Json
    children: Mapping[str, tuple["Choice", ...]]


class Encoding:
    """The tested fields of a kind. Slots of one kind that are tested alike share it."""

    def __init__(self, shape: Shape, tests: Iterable[FieldTest], budget: Budget) -> None:
        by_path: dict[FieldPath, list[FieldTest]] = {}
        for test in tests:
            by_path.setdefault(tuple(test.field.split(".")), []).append(test)
        self.classes = {".".join(path): Classes(found) for path, found in by_path.items()}
        self._by_path = dict(zip(by_path, self.classes.values(), strict=True))
        self._beneath: dict[FieldPath, dict[str, None]] = {}
        for path in by_path:
            for length, name in enumerate(path):
                self._beneath.setdefault(path[:length], {})[name] = None
        self._budget = budget
        self._known: dict[tuple[Shape, FieldPath], tuple[Choice, ...]] = {}
        self.choices = self._choices(shape, ())

    def artifact(self, numbers: Mapping[str, int]) -> Json:
        """An artifact whose fields are of those classes."""
        known: dict[tuple[int, FieldPath], Json] = {}

        def build(choices: tuple[Choice, ...], path: FieldPath) -> Json:
            if (id(choices), path) not in known:
                fitting = (c for c in choices if c.number == numbers.get(".".join(path), OTHER))
                built = (value for choice in fitting if (value := fill(choice, path)) is not _NO_FIT)
                known[id(choices), path] = next(built, _NO_FIT)
            return known[id(choices), path]

        def fill(choice: Choice, path: FieldPath) -> Json:
            names = self._beneath.get(path, ())
            fields = {name: build(choice.children.get(name, (_MISSING,)), (*path, name)) for name in names}
            if any(value is _NO_FIT for value in fields.values()):
                return _NO_FIT
            present = {name: value for name, value in fields.items() if value is not ABSENT}
            return choice.sample | present if present else choice.sample

        return build(self.choices, ())

    def _choices(self, shape: Shape, path: FieldPath) -> tuple[Choice, ...]:
        if (shape, path) not in self._known:
            classes = self._by_path.get(path)
            found: dict[Hashable, Choice] = {}
            for branch in shape.branches:
                for sample in branch.samples(classes.tested if classes else ()):
                    self._budget.spend(1)
                    is_open = isinstance(sample, dict) and branch.values is None
                    choice = self._object(branch, sample, path) if is_open else self._exactly(sample, path)
                    found.setdefault(choice if choice.children else choice.number, choice)
            self._known[shape, path] = tuple(found.values())
        return self._known[shape, path]

    def _object(self, branch: Branch, sample: Json, path: FieldPath) -> Choice:
        children = {}
        for name in self._beneath.get(path, ()):
            present = self._choices(branch.child(name), (*path, name))
            children[name] = present if name in branch.always_present else (_MISSING, *present)
        return Choice(OTHER, sample, children)

    def _exactly(self, value: Json, path: FieldPath) -> Choice:
        names = [name for name in self._beneath.get(path, ()) if isinstance(value, dict) and name in value]
        children = {name: (self._exactly(value[name], (*path, name)),) for name in names}
        return Choice(self._by_path[path].of(value) if path in self._by_path else OTHER, value, children)


_MISSING: Final = Choice(OTHER, ABSENT, {})
_NO_FIT: Final = object()

"""The few classes of value that a plan's tests tell apart, and which combinations of them a kind allows."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterable, Mapping
from typing import Final, TypeAlias

from attrs import frozen

from plan_compiler.base.conditions import FieldCompare, FieldEquals
from plan_compiler.base.json_values import ABSENT, LENGTH, Json, Scalar, comparable, is_number
from plan_compiler.check.analysis.budget import Budget
from plan_compiler.check.analysis.moves import HoldsNoList, ValueTest
from plan_compiler.registry.shapes import Shape, Variant

FieldPath: TypeAlias = tuple[str, ...]

# The class of an absent field, and of every value that makes no test true.
OTHER: Final = 0


class Classes:
    """Numbers the classes of one field so that each test is true on a range of them."""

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

    def of(self, value: Json) -> int:
        if self._cuts and is_number(value):
            # Gaps and cuts alternate: below the first cut, on it, between it and the second, ...
            return self._first_number + bisect_left(self._cuts, value) + bisect_right(self._cuts, value)
        return OTHER if isinstance(value, list) else self._constants.get(comparable(value), self._no_list)

    def where_true(self, test: ValueTest) -> tuple[int, int]:
        if isinstance(test, HoldsNoList):
            return OTHER + 1, self._no_list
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

    def __init__(self, shape: Shape, tests: Iterable[ValueTest], budget: Budget) -> None:
        by_path: dict[FieldPath, list[ValueTest]] = {}
        for test in tests:
            by_path.setdefault(tuple(test.field.split(".")), []).append(test)
        self.classes = {".".join(path): Classes(found) for path, found in by_path.items()}
        self._by_path = dict(zip(by_path, self.classes.values(), strict=True))
        self._beneath: dict[FieldPath, dict[str, None]] = {}
        for path in by_path:
            for length, name in enumerate(path):
                self._beneath.setdefault(path[:length], {})[name] = None
        self._measured = {path[:-1] for path in by_path if shape.is_length(".".join(path))}
        self._budget = budget
        self._known: dict[tuple[Shape, FieldPath], tuple[Choice, ...]] = {}
        self.choices = self._choices(shape, ())

    @staticmethod
    def signature(test: ValueTest) -> Hashable:
        """What an encoding depends on."""
        return type(test).__name__, test.field, None if isinstance(test, HoldsNoList) else comparable(test.value)

    def values(self, numbers: Mapping[str, int]) -> dict[str, Json]:
        """By dotted path, with "" for the whole: an artifact whose fields are of those classes."""
        known: dict[tuple[int, FieldPath], dict[str, Json] | None] = {}

        def build(choices: tuple[Choice, ...], path: FieldPath) -> dict[str, Json] | None:
            if (id(choices), path) not in known:
                fitting = (c for c in choices if c.number == numbers.get(".".join(path), OTHER))
                known[id(choices), path] = next(filter(None, (fill(choice, path) for choice in fitting)), None)
            return known[id(choices), path]

        def fill(choice: Choice, path: FieldPath) -> dict[str, Json] | None:
            found, own = dict[str, Json](), choice.sample
            for name in self._beneath.get(path, ()):
                if (inner := build(choice.children.get(name, _ONLY_MISSING), (*path, name))) is None:
                    return None
                found |= inner
                if isinstance(own, dict) and (value := inner[".".join((*path, name))]) is not ABSENT:
                    own = own | {name: value}
            return found | {".".join(path): own}

        return build(self.choices, ()) or {}

    def _choices(self, shape: Shape, path: FieldPath) -> tuple[Choice, ...]:
        if (shape, path) not in self._known:
            classes = self._by_path.get(path)
            found: dict[Hashable, Choice] = {}
            for branch in shape.branches:
                for sample in branch.samples(classes.tested if classes else ()):
                    self._budget.spend(1)
                    is_open = isinstance(sample, dict | list) and branch.values is None
                    choice = self._open(branch, sample, path) if is_open else self._exactly(sample, path)
                    found.setdefault(choice if choice.children else choice.number, choice)
            self._known[shape, path] = tuple(found.values())
        return self._known[shape, path]

    def _open(self, branch: Variant, sample: Json, path: FieldPath) -> Choice:
        """An object or a list, of which the sample is only one."""
        children = {}
        if isinstance(sample, dict):
            for name in self._beneath.get(path, ()):
                present = self._choices(branch.child(name), (*path, name))
                children[name] = present if name in branch.always_present else (_MISSING, *present)
        elif path in self._measured:
            children[LENGTH] = self._choices(branch.length, (*path, LENGTH))
        return Choice(self._class_of(sample, path), sample, children)

    def _exactly(self, value: Json, path: FieldPath) -> Choice:
        fields = {LENGTH: len(value)} if isinstance(value, list) and path in self._measured else value
        names = [name for name in self._beneath.get(path, ()) if isinstance(fields, dict) and name in fields]
        children = {name: (self._exactly(fields[name], (*path, name)),) for name in names}
        return Choice(self._class_of(value, path), value, children)

    def _class_of(self, value: Json, path: FieldPath) -> int:
        return self._by_path[path].of(value) if path in self._by_path else OTHER


_MISSING: Final = Choice(OTHER, ABSENT, {})
_ONLY_MISSING: Final = (_MISSING,)

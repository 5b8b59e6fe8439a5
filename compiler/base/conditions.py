"""Conditions are the tests of slots that edges and gates are made of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Final, TypeAlias

import attrs
from attrs import frozen

from plan_compiler.base.json_values import COMPARISONS, Json, Keys, Scalar, comparable, is_number


@frozen
class Always:
    type: ClassVar = "always"

    def __reduce__(self) -> str:
        """There is only `ALWAYS`, in a copy or a pickle too, so it can be told by `is`."""
        return "ALWAYS"


@frozen
class Validated:
    type: ClassVar = "artifact_validated"
    artifact: str


@frozen
class FieldEquals:
    type: ClassVar = "artifact_field_equals"
    artifact: str
    field: str
    value: Scalar = attrs.field(eq=comparable)


@frozen
class FieldCompare:
    type: ClassVar = "artifact_field_compare"
    artifact: str
    field: str
    op: str
    value: float


@frozen
class AllOf:
    type: ClassVar = "all_of"
    conditions: tuple[Condition, ...]


@frozen
class AnyOf:
    type: ClassVar = "any_of"
    conditions: tuple[Condition, ...]


@frozen
class Not:
    type: ClassVar = "not"
    condition: Condition


@frozen
class StageFailed:
    type: ClassVar = "stage_failed"


@frozen
class VisitsExhausted:
    type: ClassVar = "visits_exhausted"


FieldTest: TypeAlias = FieldEquals | FieldCompare
Test: TypeAlias = Validated | FieldTest
Condition: TypeAlias = Always | Test | AllOf | AnyOf | Not | StageFailed | VisitsExhausted

ALWAYS: Final = Always()


def is_met(test: FieldTest, value: Json) -> bool:
    """Return whether a field with that value meets the test. An absent field meets none."""
    if isinstance(test, FieldCompare):
        return is_number(value) and COMPARISONS[test.op](value, test.value)
    return comparable(value) == comparable(test.value)


def tests_in(condition: Condition, keys: Keys = ()) -> Iterator[tuple[Keys, Test]]:
    """Yield each test of a slot, in written order, with its place in the condition."""
    if isinstance(condition, Test):
        yield keys, condition
    elif isinstance(condition, Not):
        yield from tests_in(condition.condition, (*keys, "condition"))
    elif isinstance(condition, AllOf | AnyOf):
        for index, part in enumerate(condition.conditions):
            yield from tests_in(part, (*keys, "conditions", index))


def field_tests_in(condition: Condition) -> list[FieldTest]:
    return [test for _, test in tests_in(condition) if not isinstance(test, Validated)]

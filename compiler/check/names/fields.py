"""Field tests, each judged alone against the kind of the slot that it reads."""

from collections.abc import Iterator
from functools import cache

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import COMPARISONS, MAX_DEPTH, Keys, at, is_number
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import MOST_LISTED, clipped, names, one_of, quote
from plan_compiler.check.names.namespace import Scope
from plan_compiler.check.names.slot_names import describe
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Edge, FieldEquals, FieldTest, Input, Stage, Validated, tests_in
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Registry
from plan_compiler.registry.shapes import Branch, allowed_values


def bad_field_tests(scope: Scope) -> Iterator[Fault]:
    if not scope.flow.tests:
        return
    registry = scope.registry
    fields_of = cache(lambda kind: registry.kinds[kind].schema.shape.fields())
    declares = cache(lambda kind, field: registry.kinds[kind].declares(field))
    declaring = cache(lambda field: kinds_declaring(registry, field))
    branches = cache(lambda kind, field: registry.kinds[kind].branches(field))
    values_of = cache(lambda kind, field: clipped(allowed_values(branches(kind, field), MOST_LISTED), 400))
    choices_of = cache(lambda kind, field: registry.kinds[kind].listed_values(field))

    for edge, keys, test, owner in _field_tests(scope):
        kind, field = owner.kind, test.field
        if field.count(".") >= MAX_DEPTH:
            message = f"this field is nested more than {MAX_DEPTH} deep, which no artifact may be"
            yield Fault(Code.LIMIT_EXCEEDED, (*keys, "field"), message, "test a field nearer the top", edge.source)
        elif not declares(kind, field):
            others = declaring(field)
            advice = f"test a field that {quote(kind)} declares: {one_of(fields_of(kind))}"
            if others and isinstance(owner, Stage):
                advice = (
                    f'in {quote(others[0])}, {quote(field)} is {values_of(others[0], field)}: set "kind": '
                    f'"{clipped(others[0])}" on {describe(owner)}, name a slot of that kind in `artifact`, or {advice}'
                )
            yield Fault(
                Code.UNDECLARED_FIELD,
                (*keys, "field"),
                f"{describe(owner)} has kind {quote(kind)}, which does not declare {quote(field)}, so that field "
                f"is never emitted and this test on the edge to {quote(edge.target)} is never true"
                + (f"; it is declared by {names(others)}" if others else ""),
                advice,
                edge.source,
                "never emitted",
                subject=(test.artifact, field),
                misspelling=Misspelling(field, fields_of(kind)),
            )
        elif not _can_hold(test, branches(kind, field)):
            is_equality = isinstance(test, FieldEquals)
            yield Fault(
                Code.IMPOSSIBLE_VALUE,
                (*keys, "value"),
                f"{in_words(test, test.artifact)} is never true on the edge from {quote(edge.source)} to "
                f"{quote(edge.target)}: in kind {quote(kind)}, {quote(field)} is {values_of(kind, field)}",
                f"test for a value that {quote(field)} can have: {values_of(kind, field)}",
                edge.source,
                "never matches",
                subject=test,
                misspelling=Misspelling(test.value, choices_of(kind, field), is_value=True) if is_equality else None,
            )


def kinds_declaring(registry: Registry, field: str) -> list[str]:
    """Kinds that decide by the field come first."""
    found = [name for name, kind in registry.kinds.items() if kind.declares(field)]
    return sorted(found, key=lambda name: registry.kinds[name].decides != field)


def _field_tests(scope: Scope) -> Iterator[tuple[Edge, Keys, FieldTest, Input | Stage]]:
    """Those whose slot has one known kind. The others have a fault of their own."""
    contested = {later.produces if isinstance(later, Stage) else later.name for _, later in scope.redeclared}
    for edge in scope.plan.edges:
        if edge.index not in scope.flow.tests:
            continue
        for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
            owner = scope.declarers.get(test.artifact)
            if test.artifact in contested:
                is_own = at(scope.data, keys).get("artifact") is None
                owner = scope.flow.stages.get(edge.source) if is_own else None
            if owner and owner.kind in scope.registry.kinds and not isinstance(test, Validated):
                yield edge, keys, test, owner


def _can_hold(test: FieldTest, branches: list[Branch]) -> bool:
    if isinstance(test, FieldEquals):
        return any(branch.allows(test.value) for branch in branches)
    samples = (sample for branch in branches for sample in branch.samples([test.value]))
    return any(is_number(sample) and COMPARISONS[test.op](sample, test.value) for sample in samples)

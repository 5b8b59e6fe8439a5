"""Judge each field that a plan tests or goes through, by itself, against the kind of its slot."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import FieldEquals, FieldTest, Test, Validated, tests_in
from plan_compiler.base.json_values import MAX_DEPTH, Keys, at
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import MOST_LISTED, clipped, literal, names, one_of, quote
from plan_compiler.check.names.namespace import Scope, contested_slots
from plan_compiler.check.names.slot_names import describe
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Input, Stage
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Registry
from plan_compiler.registry.shapes import Shape, allowed_values, can_hold

# The placeholders of Jinja, Handlebars, GitHub Actions, shells, `str.format` and JSONPath.
_TEMPLATE: Final = re.compile(
    r"\{\{[^{}]++}}|\$\{[^{}]++}|\{%[^%]++%}|\A\{[^\W\d][\w.\[\]-]*+}\Z|\A\$(?:[^\W\d][\w-]*+)?\.[^\W\d][\w.\[\]-]*+\Z"
)
_NO_TEMPLATES: Final = "`value` is a literal, and nothing is filled in"


def bad_field_tests(scope: Scope) -> Iterator[Fault]:
    if not scope.flow.tests:
        return
    fields = _Fields(scope)
    for edge, keys, test, owner, shape in _field_tests(scope):
        field, branches = test.field, fields.branches(shape, test.field)
        if field.count(".") >= MAX_DEPTH:
            message = f"this field is nested more than {MAX_DEPTH} deep, which no artifact may be"
            yield Fault(Code.LIMIT_EXCEEDED, (*keys, "field"), message, "test a field nearer the top", edge.source)
        elif branches is None:
            effect = f"this test on the edge to {quote(edge.target)} is never true"
            yield fields.undeclared(keys, edge.source, owner, shape, (test.artifact, field), effect)
        elif not can_hold(test, branches):
            values, is_equality = fields.values(shape, field), isinstance(test, FieldEquals)
            advice = f"test for a value that {quote(field)} can have: {values}"
            if shape.items_of(field) and shape.declaring(length := f"{field}.length"):
                advice = f"test its length, {quote(length)}; to test each item, go through the list with `for_each`"
            elif _is_template(test):
                advice = f"{_NO_TEMPLATES}: {advice}"
            yield Fault(
                Code.IMPOSSIBLE_VALUE,
                (*keys, "value"),
                f"{in_words(test, test.artifact)} is never true on the edge from {quote(edge.source)} to "
                f"{quote(edge.target)}: in {_type_of(owner)}, {quote(field)} is {values}",
                advice,
                edge.source,
                "never matches",
                subject=test,
                misspelling=Misspelling(test.value, fields.choices(shape, field), True) if is_equality else None,
            )


def template_values(flow: Flow, registry: Registry) -> Iterator[Fault]:
    """Warn of a value that looks like a placeholder, unless the field's schema lists that very text."""
    for edge in (edge for edge in flow.plan.edges if any(map(_is_template, flow.tests.get(edge.index, ())))):
        for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
            shape = flow.slots.shape(test.artifact, registry.kinds)
            if isinstance(test, FieldEquals) and _is_template(test) and shape:
                if test.value in shape.listed_values(test.field):
                    continue
                yield Fault(
                    Code.TEMPLATE_VALUE,
                    (*keys, "value"),
                    f"the edge from {quote(edge.source)} to {quote(edge.target)} compares {quote(test.field)} with "
                    f"the very text {literal(test.value)}, not with what that stands for",
                    f"{_NO_TEMPLATES}: write the value itself. To compare two slots, have a stage that needs both "
                    "report whether they match, and test that field",
                    edge.source,
                    "never filled in",
                    subject=test,
                )


def _is_template(test: Test) -> bool:
    return isinstance(test, FieldEquals) and isinstance(test.value, str) and bool(_TEMPLATE.search(test.value))


def bad_lists(scope: Scope) -> Iterator[Fault]:
    groups = [(index, stage, stage.for_each) for index, stage in enumerate(scope.plan.stages) if stage.for_each]
    if not groups:
        return
    fields, slots, contested = _Fields(scope), scope.flow.slots, contested_slots(scope)
    for index, group, each in groups:
        shape, keys = slots.shape(each.artifact, scope.registry.kinds), ("stages", index, "for_each")
        if shape is None or each.artifact in contested or scope.is_list_of_items(each.artifact, group.id):
            continue
        owner = slots.declarers[each.artifact]
        if fields.branches(shape, each.field) is None:
            effect = f"{quote(group.id)} would never have an item"
            yield fields.undeclared(keys, group.id, owner, shape, (each.artifact, each.field), effect)
        elif shape.items_of(each.field) is None:
            lists = [field for field in fields.declared(shape) if shape.items_of(field)]
            yield Fault(
                Code.NOT_A_LIST,
                (*keys, "field"),
                f"group {quote(group.id)} goes through {quote(each.field)}, but in {_type_of(owner)} that is "
                f"{fields.values(shape, each.field)}, so the group would never have an item",
                f"name a list: {one_of(lists)}"
                if lists
                else "have a stage whose kind has a list write it, and name that",
                group.id,
                "never a list",
                subject=(each.artifact, each.field),
            )


class _Fields:
    """A cache of what the shapes of one plan say of their fields."""

    def __init__(self, scope: Scope) -> None:
        self._registry = scope.registry
        self.declared = cache(Shape.fields)
        self.choices = cache(Shape.listed_values)
        self.branches = cache(lambda shape, field: shape.branches_at(field) if shape.declaring(field) else None)
        self.values = cache(lambda shape, field: clipped(allowed_values(shape.branches_at(field), MOST_LISTED), 400))
        self._declaring = cache(lambda field: kinds_declaring(scope.registry, field))

    def undeclared(
        self, keys: Keys, stage: str, owner: Input | Stage, shape: Shape, place: tuple[str, str], effect: str
    ) -> Fault:
        field, is_item = place[1], isinstance(owner, Stage) and bool(owner.for_each)
        others = [] if is_item else self._declaring(field)
        advice = f"test a field that {'they declare' if is_item else f'{quote(owner.kind)} declares'}: "
        advice += one_of(self.declared(shape))
        if others and isinstance(owner, Stage):
            values = self.values(self._registry.kinds[others[0]].schema.shape, field)
            advice = (
                f'in {quote(others[0])}, {quote(field)} is {values}: set "kind": "{clipped(others[0])}" on '
                f"{describe(owner)}, name a slot of that kind in `artifact`, or {advice}"
            )
        if crossed := _list_crossed(shape, field):
            advice = (
                f"a path cannot lead into the list {quote(crossed)}: go through that with a `for_each`, and name the "
                f"item's field in its branch; or {advice}"
            )
        cause = f"{_type_of(owner)} do" if is_item else f"{describe(owner)} has {_type_of(owner)}, which does"
        return Fault(
            Code.UNDECLARED_FIELD,
            (*keys, "field"),
            f"{cause} not declare {quote(field)}, so that field is never emitted and {effect}"
            + (f"; it is declared by {names(others)}" if others else ""),
            advice.replace("test a field", "name a field") if "for_each" in keys else advice,
            stage,
            "never emitted",
            subject=place,
            misspelling=Misspelling(field, self.declared(shape)),
        )


def _list_crossed(shape: Shape, field: str) -> str | None:
    """Return the list whose items have the rest of the path, as `tasks` is for `tasks.size` or `tasks[0].size`."""
    parts = re.sub(r"\[[\d*]*]|\.[\d*]+(?=\.)", "", field).split(".", MAX_DEPTH)
    for place in range(1, len(parts)):
        items = shape.items_of(path := ".".join(parts[:place]))
        if items and items.declaring(".".join(parts[place:])):
            return path
    return None


def _type_of(owner: Input | Stage) -> str:
    is_item = isinstance(owner, Stage) and owner.for_each
    return f"the items of {describe(owner)}" if is_item else f"kind {quote(owner.kind)}"


def kinds_declaring(registry: Registry, field: str) -> list[str]:
    """Return the kinds that a stage may have and that declare the field. Those that decide by it come first."""
    found = [name for name, kind in registry.stage_kinds.items() if kind.declares(field)]
    return sorted(found, key=lambda name: registry.kinds[name].decides != field)


def _field_tests(scope: Scope) -> Iterator[tuple[Edge, Keys, FieldTest, Input | Stage, Shape]]:
    """Yield the field tests whose slot holds one value of a known shape. The others have a fault of their own."""
    contested, slots, kinds = contested_slots(scope), scope.flow.slots, scope.registry.kinds
    for edge in scope.plan.edges:
        if edge.index not in scope.flow.tests:
            continue
        for keys, test in tests_in(edge.condition, ("edges", edge.index, "condition")):
            owner, shape = slots.declarers.get(test.artifact), slots.shape(test.artifact, kinds)
            if test.artifact in contested:
                is_own = at(scope.data, keys).get("artifact") is None
                owner = scope.flow.stages.get(edge.source) if is_own else None
                shape = kinds[owner.kind].schema.shape if owner and owner.kind in kinds else None
            is_one_value = not scope.is_list_of_items(test.artifact, edge.source)
            if owner and shape and is_one_value and not isinstance(test, Validated):
                yield edge, keys, test, owner, shape

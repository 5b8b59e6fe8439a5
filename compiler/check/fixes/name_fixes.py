"""Propose fixes for a wrong name, and for a key or a value that is only in the wrong form."""

import json
import re
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import ALWAYS, FieldCompare, FieldEquals, tests_in
from plan_compiler.base.json_values import Json, Keys, at
from plan_compiler.base.words import literal, names, quote
from plan_compiler.check.names.fields import kinds_declaring
from plan_compiler.check.names.namespace import Scope, once_per_plan
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, add, move, remove, replace
from plan_compiler.plan.model import DONE, Stage
from plan_compiler.read.native import FOR_EACH_KEYS

# A number here has few enough digits to be read exactly.
_SCALAR: Final = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,6})?")
_SCALAR_KEYS: Final = (
    "max_visits",
    "max_items",
    "at_least",
    "in_order",
    "overwrites",
    "router",
    "schema_version",
    "value",
)
_NAME: Final = re.compile(r"[\w.-]+")


def respell(fault: Fault) -> Iterator[Fix]:
    spelling, keys = fault.misspelling, fault.place
    if spelling is None:
        return
    show = literal if spelling.is_value else quote
    for choice in spelling.certain():
        operation = move(keys, (*keys[:-1], choice)) if fault.at_key else replace(keys, choice)
        yield Fix(f"change {show(spelling.written)} to {show(choice)}", [operation])


def respell_stage(fault: Fault, scope: Scope) -> Iterator[Fix]:
    fixes = list(respell(fault))
    if fault.place[0] != "edges" or not any(_finishes_after_a_condition(fix, fault, scope) for fix in fixes):
        yield from fixes


def _finishes_after_a_condition(fix: Fix, fault: Fault, scope: Scope) -> bool:
    _, index, end = fault.place
    edge = scope.data["edges"][index] | {end: fix.patch[0]["value"]}
    earlier = (other for other in scope.flow.outgoing.get(edge["from"], ()) if other.index < int(index))
    return edge["to"] == DONE and any(
        other.outcome == "succeeded" and other.condition is not ALWAYS for other in earlier
    )


def respell_kind(fault: Fault, scope: Scope) -> Iterator[Fix]:
    section, index = fault.place[0], int(fault.place[1])
    if section == "inputs" or scope.plan.stages[index].kind_is_stated:
        yield from respell(fault)
    elif fault.misspelling:
        # The kind came from the slot's name, which other stages may read.
        yield from (_set_kind(scope, index, kind) for kind in fault.misspelling.certain())


def respell_slot(fault: Fault, scope: Scope) -> Iterator[Fix]:
    if not isinstance(written := at(scope.data, fault.place), str):
        return
    if "produces" in fault.place or fault.place[0] == "inputs":
        if written not in _read_by_name(scope):
            yield from respell(fault)
    elif (stage := scope.flow.stages.get(written)) and stage.is_step:
        description = f"change {quote(written)} to {quote(stage.produces)}, the slot that this stage fills"
        yield Fix(description, [replace(fault.place, stage.produces)])
    else:
        yield from respell(fault)


def declare_field(fault: Fault, scope: Scope) -> Iterator[Fix]:
    """Propose fixes for an undeclared field: either the field is misspelt, or the stage has the wrong kind."""
    assert isinstance(fault.subject, tuple)
    slot, field = fault.subject
    shape = scope.flow.slots.shape(slot, scope.registry.kinds)
    if shape and shape.declaring(plain := _plain_path(slot, field, is_list="for_each" in fault.place)):
        yield Fix(f"change {quote(field)} to {quote(plain)}", [replace(fault.place, plain)])
        return
    if fault.misspelling and fault.misspelling.slips() != fault.misspelling.certain():
        return
    yield from respell(fault)
    owner, kinds = scope.flow.slots.declarers[slot], kinds_declaring(scope.registry, field)
    # If another slot has the field and no edge tests it, this edge may just as well have meant that slot.
    if isinstance(owner, Stage) and owner.is_step and kinds and not _has_untested_slot(scope, field):
        yield from (_set_kind(scope, scope.flow.index[owner.id], kind) for kind in kinds)


def _plain_path(slot: str, field: str, *, is_list: bool) -> str:
    """Return the path without the slot's name in front, and without the marks of JSONPath and jq."""
    path = field.removeprefix("$").removeprefix(".").removeprefix(f"{slot}.")
    return path.removesuffix("[]").removesuffix("[*]") if is_list else path


def count_the_list(fault: Fault, scope: Scope) -> Iterator[Fix]:
    if isinstance(test := fault.subject, FieldCompare):
        shape, length = scope.flow.slots.shape(test.artifact, scope.registry.kinds), f"{test.field}.length"
        items = shape.items_of(test.field) if shape else None
        # In a list of numbers, the test may as well be meant for each item.
        if items and not any(branch.allows(test.value) for branch in items.branches):
            yield Fix(f"compare {quote(length)}", [replace((*fault.place[:-1], "field"), length)])


def rename_unread_slot(fault: Fault, scope: Scope) -> Iterator[Fix]:
    if fault.stage is None:
        return
    index = int(fault.place[1])
    stage = scope.plan.stages[index]
    if stage.overwrites or stage.for_each or stage.produces in _read_by_name(scope):
        return
    names = (stage.id, f"{stage.id}_{stage.produces}"[:64])
    if name := next((name for name in names if name not in scope.flow.slots.declarers), None):
        keep_kind = [] if stage.kind_is_stated else _set_kind(scope, index, stage.kind).patch
        description = f"give stage {quote(stage.id)} a slot of its own, {quote(name)}"
        yield Fix(description, [replace(scope.slot_keys(index), name), *keep_kind])


def _set_kind(scope: Scope, index: int, kind: str) -> Fix:
    stage = scope.data["stages"][index]
    patch: list[Json] = []
    if isinstance(stage["produces"], dict) and stage["produces"].get("kind") is not None:
        patch.append(replace(("stages", index, "produces", "kind"), kind))
    if not patch or stage.get("kind") is not None:
        patch.append(add(("stages", index, "kind"), kind))
    return Fix(f"set `kind` to {quote(kind)} on stage {quote(stage['id'])}", patch)


@once_per_plan
def _has_untested_slot(scope: Scope, field: str) -> bool:
    kinds, tested = kinds_declaring(scope.registry, field), scope.flow.tested_fields
    return any(kind in kinds and (slot, field) not in tested for slot, kind in scope.flow.slots.kinds.items())


@once_per_plan
def _read_by_name(scope: Scope) -> set[str | None]:
    """Return the slots that the plan reads by name.

    A test with no `artifact` follows its stage's slot under any name.
    """
    needed = (slot for stage in scope.plan.stages for slot in (*stage.required_slots, *stage.optional_needs))
    tests = (
        keys for edge in scope.plan.edges for keys, _ in tests_in(edge.condition, ("edges", edge.index, "condition"))
    )
    return {*needed, *(at(scope.data, keys).get("artifact") for keys in tests)}


def reshape(fault: Fault, data: Json) -> Iterator[Fix]:
    match fault.code, fault.place:
        case Code.UNKNOWN_KEY, ("stages", int(index), key) if key in FOR_EACH_KEYS:
            yield from _move_into_for_each(("stages", index), data)
        case Code.UNKNOWN_KEY, ("stages", int(index), "for_each", "at_least") if (
            "at_least" not in data["stages"][index]
        ):
            yield Fix("move `at_least` out of `for_each`", [move(fault.place, ("stages", index, "at_least"))])
        case Code.INVALID_SHAPE, (*_, str()):
            yield from _rewrite_text(fault.place, data)


def _move_into_for_each(keys: Keys, data: Json) -> Iterator[Fix]:
    stage = at(data, keys)
    stray = [key for key in stage if key in FOR_EACH_KEYS]
    if isinstance(inner := stage.get("for_each"), dict) and inner.keys().isdisjoint(stray):
        patch = [move((*keys, key), (*keys, "for_each", key)) for key in stray]
        yield Fix(f"move {names(stray)} into `for_each`", patch)


def _rewrite_text(keys: Keys, data: Json) -> Iterator[Fix]:
    holder, key = keys[:-1], str(keys[-1])
    if not isinstance(text := at(data, keys), str):
        return
    if key in _SCALAR_KEYS and _SCALAR.fullmatch(text):
        yield Fix(f"change {literal(text)} to {text}", [replace(keys, json.loads(text))])
    elif key in ("needs", "optional_needs") and _NAME.fullmatch(text):
        yield Fix(f"change {literal(text)} to {literal([text])}", [replace(keys, [text])])
    elif key == "op" and text in ("eq", "==", "=", "equals"):
        patch = [replace((*holder, "type"), FieldEquals.type), remove(keys)]
        yield Fix(f"test for equality with {quote(FieldEquals.type)}, which has no `op`", patch)

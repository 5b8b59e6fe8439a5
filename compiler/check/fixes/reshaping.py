"""Proposals for a value or a key that says the right thing in the wrong form. They need only the plan as written."""

import json
import re
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.conditions import FieldEquals
from plan_compiler.base.json_values import Json, Keys, at
from plan_compiler.base.words import literal, names, quote
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.diagnostics.fix import Fix, move, remove, replace
from plan_compiler.read.native import FOR_EACH_KEYS

# Few enough digits to be read exactly.
_SCALAR: Final = re.compile(r"true|false|-?(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,6})?")
_SCALAR_KEYS: Final = ("max_visits", "max_items", "in_order", "overwrites", "router", "schema_version", "value")
_NAME: Final = re.compile(r"[\w.-]+")


def reshape(fault: Fault, data: Json) -> Iterator[Fix]:
    match fault.code, fault.place:
        case Code.UNKNOWN_KEY, ("stages", int(index), key) if key in FOR_EACH_KEYS:
            yield from _move_into_for_each(("stages", index), data)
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

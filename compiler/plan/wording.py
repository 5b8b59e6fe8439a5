"""Put conditions and gates into words."""

from typing import Final, assert_never

from plan_compiler.base.conditions import (
    AllOf,
    Always,
    AnyOf,
    Condition,
    FieldCompare,
    FieldEquals,
    Not,
    StageFailed,
    Validated,
    VisitsExhausted,
)
from plan_compiler.base.words import clipped, literal, quote
from plan_compiler.registry import Gate

_SIGNS: Final = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def in_words(condition: Condition, own_slot: str | None = None) -> str:
    """Return a condition as a clause. Fields of `own_slot` go by their bare names."""

    def operand(part: Condition) -> str:
        text = in_words(part, own_slot)
        return f"({text})" if isinstance(part, AllOf | AnyOf) and len(part.conditions) > 1 else text

    match condition:
        case Always():
            return "always"
        case StageFailed():
            return "it fails"
        case VisitsExhausted():
            return "its visits are used up"
        case Validated(slot):
            return f"{clipped(slot)} is filled"
        case Not(Validated(slot)):
            return f"{clipped(slot)} is empty"
        case FieldEquals() | FieldCompare():
            prefix = "" if condition.artifact == own_slot else f"{condition.artifact}."
            sign = _SIGNS[condition.op] if isinstance(condition, FieldCompare) else "="
            return f"{clipped(prefix + condition.field)} {sign} {literal(condition.value)}"
        case Not(inner):
            return f"not ({in_words(inner, own_slot)})"
        case AllOf(parts):
            return " and ".join(map(operand, parts))
        case AnyOf(parts):
            return " or ".join(map(operand, parts))
    assert_never(condition)


def gate_in_words(gate: Gate) -> str:
    """Return what the gate demands, as a noun phrase."""
    if gate.kind is None:
        return f"a run with no {quote(gate.after or '')} stage"
    demand = f"{with_article(gate.kind)} with {in_words(gate.test(''), '')}"
    if gate.given is None:
        return f"{demand} since the last {quote(gate.after)} stage" if gate.after else demand
    subject = f"item of {quote(gate.items)} in {with_article(gate.given)}" if gate.items else quote(gate.given)
    unless = f" (unless its {in_words(test, '')})" if (test := gate.exemption("")) else ""
    return f"{demand} for each {subject}{unless}{', good for any number of uses' if gate.repeatable else ''}"


def with_article(kind: str) -> str:
    return f"{'an' if kind.lower().startswith(tuple('aeio')) else 'a'} {quote(kind)}"

"""Put a kind's parameters and rules into words."""

from collections.abc import Iterator, Mapping

from plan_compiler.base.words import listing, literal, names, quote
from plan_compiler.registry import Kind, Limit, Parameter, Requirement
from plan_compiler.registry.gate import SIGNS


def type_in_words(parameter: Parameter) -> str:
    """Return what a slot must be to fit the parameter, as a noun phrase."""
    kinds = f"kind {names(parameter.kinds, 'or')}"
    if parameter.items is None:
        return f"{'one or more slots' if parameter.many else 'a slot'} of {kinds}"
    return f"{'one or more items' if parameter.many else 'an item'} of {quote(parameter.items)} in {kinds}"


def takes_in_words(takes: Mapping[str, Parameter]) -> str:
    told = [f"{quote(name)} ({'optional: ' if p.optional else ''}{type_in_words(p)})" for name, p in takes.items()]
    return listing(told) if told else "nothing"


def requirement_in_words(test: Requirement) -> str:
    if test.one_of:
        return f"{quote(test.field)} is {listing(map(literal, test.one_of), 'or')}"
    return f"{quote(test.field)} {SIGNS[test.op]} {literal(test.value) if test.other is None else quote(test.other)}"


def limit_in_words(limit: Limit) -> str:
    span = "in a run" if limit.per == "run" else "in 24 hours"
    each = f" for each {quote(limit.by)}" if limit.by else ""
    raised = f", unless the role {quote(limit.role)} raises that" if limit.role else ""
    return f"keeps the sum of {quote(limit.sum)} within {literal(limit.max)} {span}{each}{raised}"


def rules_in_words(kind: Kind) -> Iterator[tuple[object, str]]:
    """Yield each rule of a kind: a value that is equal for equal rules, and a clause to follow the kind's name."""
    if kind.takes is not None:
        yield ("takes", kind.takes), f"takes {takes_in_words(kind.takes)}"
    if kind.instructions is not None:
        yield ("instructions", kind.instructions), f"has the instructions {literal(kind.instructions)}"
    for requirement in kind.requires:
        yield requirement, f"requires that {requirement_in_words(requirement)}"
    if kind.once:
        yield ("once", kind.once), f"acts once for each {names(kind.once)}"
    for limit in kind.limits:
        yield limit, limit_in_words(limit)
    if kind.role is not None:
        yield ("role", kind.role), f"has its questions answered by the role {quote(kind.role)}"
    if kind.people > 1:
        yield ("people", kind.people), f"needs {kind.people} different people to pass it"
    if kind.escalate is not None:
        yield ("escalate", kind.escalate), f"escalates to the role {quote(kind.escalate)}"

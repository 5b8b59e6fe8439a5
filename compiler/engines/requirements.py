"""The rules that an action's own values must keep, whatever other actions have done."""

from collections.abc import Iterator, Mapping

from plan_compiler.base.json_values import COMPARISONS, Json, comparable, is_number
from plan_compiler.base.words import listing, literal, quote
from plan_compiler.plan.rule_wording import requirement_in_words
from plan_compiler.registry import Kind, Requirement
from plan_compiler.runtime.keys import is_key_part, value_at


def broken_rules(name: str, kind: Kind, arguments: Mapping[str, Json]) -> Iterator[str]:
    """Yield each rule of the kind that these inputs break, with the values. An absent or null field meets none."""

    def values(*paths: str | None) -> str:
        found = {path: value_at(arguments, path) for path in paths if path}
        return listing(f"{quote(path)} is {'absent or null' if v is None else literal(v)}" for path, v in found.items())

    for test in kind.requires:
        if not _holds(test, arguments):
            yield f"{quote(name)} requires that {requirement_in_words(test)}, but {values(test.field, test.other)}"
    for path in kind.once:
        if not is_key_part(value_at(arguments, path)):
            yield f"{quote(name)} acts once for each {quote(path)}, so that cannot be empty, but {values(path)}"
    for limit in kind.limits:
        if not is_addend(value_at(arguments, limit.sum)):
            yield f"{quote(name)} has a limit on {quote(limit.sum)}, which must be 0 or more, but {values(limit.sum)}"
        if limit.by and not is_key_part(value_at(arguments, limit.by)):
            yield f"{quote(name)} has a limit for each {quote(limit.by)}, which cannot be empty, but {values(limit.by)}"


def is_addend(value: Json) -> bool:
    return is_number(value) and bool(value >= 0)


def _holds(test: Requirement, arguments: Mapping[str, Json]) -> bool:
    value = value_at(arguments, test.field)
    others = test.one_of or [value_at(arguments, test.other) if test.other else test.value]
    if test.op:
        return is_number(value) and is_number(others[0]) and COMPARISONS[test.op](value, others[0])  # type: ignore[arg-type]
    return value is not None and comparable(value) in map(comparable, others)

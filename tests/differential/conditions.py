"""The model's reading of conditions and fields."""

import operator

ABSENT = object()
# A schema in `world.py` declares this as a property, so it does not count the items of a list.
DECLARED_LENGTHS = {"sized.length"}
RECOVERIES = {"stage_failed": "failed", "visits_exhausted": "exhausted"}


def value_at(artifact, field):
    for name in field.split("."):
        if isinstance(artifact, list) and name == "length" and field not in DECLARED_LENGTHS:
            artifact = len(artifact)
        else:
            artifact = artifact.get(name, ABSENT) if isinstance(artifact, dict) else ABSENT
    return artifact


def items_at(artifact, field):
    """Return the items that a `for_each` finds, or None if the value is no list."""
    found = value_at(artifact, field)
    return [] if found is ABSENT or found is None else found if isinstance(found, list) else None


def passes(test, artifact):
    found, wanted = value_at(artifact, test["field"]), test["value"]
    if "op" in test:
        return type(found) in (int, float) and getattr(operator, test["op"])(found, wanted)
    return found == wanted and isinstance(found, bool) == isinstance(wanted, bool)


def holds(condition, read):
    """`read` gives the artifact in a slot, or None unless the slot is filled."""
    if condition is None:
        return True
    if "field" in condition:
        return passes(condition, read(condition["artifact"]))
    if condition["type"] == "artifact_validated":
        return read(condition["artifact"]) is not None
    if condition["type"] == "not":
        return not holds(condition["condition"], read)
    return (all if condition["type"] == "all_of" else any)(holds(part, read) for part in condition["conditions"])


def slot_tests(condition):
    if not condition or "artifact" in condition:
        return [condition] if condition else []
    parts = condition.get("conditions", [condition.get("condition")])
    return [test for part in parts for test in slot_tests(part)]


def field_tests(condition):
    return [test for test in slot_tests(condition) if "field" in test]


def outcome_of(edge):
    return RECOVERIES.get((edge["condition"] or {}).get("type"), "succeeded")

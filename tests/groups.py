"""Short ways to write plans with groups, and a registry in which nearly everything may run at once."""

from attrs import evolve
from plans import BUNDLED, NOTE, PATCH, record, verdict

from plan_compiler import Gate, Kind, Registry

STRINGS = {"type": "array", "items": {"type": "string"}}
TASK = record(["size"], size={"enum": ["small", "large"]}, files=STRINGS, cost={"type": ["number", "string"]})
KINDS = {name: evolve(kind, concurrent=True) for name, kind in BUNDLED.kinds.items()} | {
    "work_list": Kind(
        record(
            ["tasks"],
            tasks={"type": "array", "items": TASK},
            pair=STRINGS | {"minItems": 2, "maxItems": 2},
            loose={"type": ["array", "string", "null"], "items": {"type": "string"}},
        ),
        concurrent=True,
    ),
    "release": Kind(record([], url={"type": "string"}), concurrent=True),
    "serial": Kind(record([], text={"type": "string"})),
}
REGISTRY = Registry(KINDS)
ANSWERS = {"analysis": NOTE, "code_change": PATCH, "review_report": verdict("pass"), "release": {}, "serial": {}}
TODO = [{"name": "todo", "kind": "work_list"}]


def gated(**keys):
    review = {"kind": "review_report", "field": "verdict", "value": "pass", "after": "code_change"}
    return Registry(KINDS, gates=[Gate(**review | keys)])


def parallel(name, *starts, **keys):
    return {"id": name, "parallel": list(starts)} | keys


def for_each(name, start, slot="todo", field="tasks", item="task", **keys):
    return {"id": name, "for_each": {"artifact": slot, "field": field, "as": item, "start": start} | keys}


def router(name, **keys):
    return {"id": name, "router": True} | keys


def todo(count):
    return {"todo": {"tasks": [{"size": "small"}] * count}}


def finish(run, answer=lambda step: None):
    """`answer` gives an artifact, a string for a failure, or None for the kind's usual artifact."""
    while run.ready:
        step = run.ready[0]
        given = answer(step)
        given = ANSWERS[step.stage.kind] if given is None else given
        (run.fail if isinstance(given, str) else run.advance)(step.id, given)
    return run

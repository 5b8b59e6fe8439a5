"""The kinds and gates of the random plans. Each kind has enough artifacts to give every answer to its tests."""

from functools import cache
from itertools import product

from jsonschema import Draft202012Validator

from differential.conditions import ABSENT

ANYTHING = [ABSENT, None, True, False, "a", 0, 1, 1.5, 2, 3]


def objects(**fields):
    rows = (zip(fields, values, strict=True) for values in product(*fields.values()))
    return [{name: value for name, value in row if value is not ABSENT} for row in rows]


def closed(required, **properties):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def array(items, **bounds):
    return {"type": "array", "items": items, **bounds}


FLAG = {"type": "boolean"}
TASK = closed(["size", "parts"], size={"enum": ["small", "large"]}, parts=array(closed([])))
SWITCHES = objects(on=[ABSENT, True, False])
SCHEMAS = {
    "refund": closed([], amount={"type": "number"}),
    # These lists are awkward: one may be text, one an object with a `length`, and the items of one get no defaults.
    "oddments": closed(
        ["loose", "sized", "fixed"],
        loose={"type": ["array", "string"], "items": closed([])},
        sized={"anyOf": [array(closed([])), closed(["length"], length={"type": "integer"})]},
        fixed=array(
            closed([], on=FLAG | {"default": False}),
            enum=[list(items) for count in range(4) for items in product(SWITCHES, repeat=count)],
        ),
    ),
    "note": closed([]),
    "journal": closed([]),
    "release": closed([]),
    "agenda": closed(
        ["tasks", "musts"],
        tasks=array(TASK),
        musts=array(TASK, minItems=1, maxItems=3),
        risks={"anyOf": [array(closed([])), {"type": "null"}]},
    ),
    "change": closed([]),
    "review": closed(
        ["verdict"], verdict={"enum": ["pass", "fail", "unsure"]}, score={"type": "integer", "minimum": 0, "maximum": 3}
    ),
    "measure": closed(
        ["ratio"], ratio={"type": ["number", "null"], "exclusiveMaximum": 2}, flag=FLAG | {"default": False}
    ),
    "nested": closed([], result={"anyOf": [closed(["ok"], ok=FLAG, count={"type": "integer"}), {"type": "null"}]}),
    "union": {
        "oneOf": [
            closed(["tag", "size"], tag={"const": "a"}, size={"type": "integer", "minimum": 1, "maximum": 2}),
            {"type": "object", "properties": {"tag": {"const": "b"}, "urgent": FLAG}, "required": ["tag", "urgent"]},
        ]
    },
}
CONCURRENT = set(SCHEMAS) - {"journal"}
# The items of a list are treated as a kind, by its kind and field.
ITEM_KINDS = {
    ("agenda", "tasks"): "task",
    ("agenda", "musts"): "task",
    ("agenda", "risks"): "note",
    ("task", "parts"): "note",
    ("oddments", "loose"): "note",
    ("oddments", "sized"): "note",
    ("oddments", "fixed"): "switch",
}
TASKS = objects(size=["small", "large"], parts=[[], [{}], [{}, {}]])
ARTIFACTS = {
    "note": [{}],
    "journal": [{}],
    "release": [{}],
    "task": TASKS,
    "switch": SWITCHES,
    "refund": objects(amount=[ABSENT, 50, 100, 300, 500, 501, 5000, 9000]),
    "oddments": objects(
        loose=["text", [], [{}]],
        sized=[[], [{}], {"length": 0}, {"length": 1}],
        fixed=[[], SWITCHES[:1], SWITCHES[1:]],
    ),
    "agenda": objects(
        tasks=[[], TASKS[1:2], TASKS[4:], TASKS[::2]], musts=[TASKS[5:], TASKS[:2]], risks=[ABSENT, None, [], [{}]]
    ),
    "change": [{}],
    "review": objects(verdict=["pass", "fail", "unsure"], score=[ABSENT, 0, 1, 2, 3]),
    "measure": objects(ratio=[None, -1, 0, 0.25, 0.5, 0.75, 1, 1.5], flag=[True, False]),
    "nested": objects(result=[ABSENT, None, *objects(ok=[True, False], count=[ABSENT, -1, 0, 1, 2])]),
    "union": objects(tag=["a"], size=[1, 2]) + objects(tag=["b"], urgent=[True, False], size=ANYTHING),
}
OPERATORS = ("lt", "le", "gt", "ge")
# Each test is a field, an operator (None for equality) and a value.
TESTS = {
    "refund": [("amount", "lt", 100), ("amount", "le", 5000), *[("amount", op, 500) for op in (None, *OPERATORS)]],
    "oddments": [("loose.length", "ge", 0), ("loose.length", None, 0), ("sized.length", "ge", 1)],
    "switch": [("on", None, True), ("on", None, False)],
    "agenda": [
        ("tasks.length", None, 0),
        ("tasks.length", "gt", 0),
        ("tasks.length", "ge", 2),
        ("musts.length", None, 1),
        ("risks", None, None),
        ("risks.length", None, 0),
        ("risks.length", "ge", 1),
    ],
    "task": [("size", None, "small"), ("size", None, "large"), ("parts.length", "gt", 0)],
    "review": [
        *[("verdict", None, v) for v in ("pass", "pass", "fail", "unsure")],
        *[("score", op, 2) for op in OPERATORS],
        ("score", "le", 1),
        ("score", None, 3),
        ("score", "lt", 2.5),
    ],
    "measure": [
        ("flag", None, True),
        ("flag", None, False),
        ("ratio", None, None),
        ("ratio", "gt", 0.5),
        ("ratio", "le", 0.5),
        ("ratio", "lt", 0.5),
        ("ratio", "ge", 1),
        ("ratio", None, 0),
    ],
    "nested": [
        ("result", None, None),
        ("result.ok", None, True),
        ("result.ok", None, False),
        ("result.count", "gt", 0),
        ("result.count", "lt", 1),
        ("result.count", None, 1.0),
    ],
    "union": [
        ("tag", None, "a"),
        ("tag", None, "b"),
        ("size", None, 1),
        ("size", "ge", 2),
        ("size", "le", 1),
        ("urgent", None, True),
        ("urgent", None, False),
    ],
}
PASSED = {"kind": "review", "field": "verdict", "value": "pass"}
SCORED = {"kind": "review", "field": "score", "op": "ge", "value": 2}
REVIEWED = PASSED | {"after": "change"}
GATES = [
    REVIEWED,
    PASSED,
    REVIEWED | {"sees_all": True},
    REVIEWED | {"before": "release"},
    REVIEWED | {"before": "release", "per_item": True},
    REVIEWED | {"before": "release", "per_item": True, "sees_all": True},
    PASSED | {"before": "release", "per_item": True},
    PASSED | {"before": "release"},
    {"after": "release", "never": True},
    {"after": "note", "never": True, "before": "release"},
    REVIEWED | {"before": "note"},
    {"kind": "measure", "field": "flag", "value": True, "before": "change"},
    {"kind": "nested", "field": "result.ok", "value": True, "after": "change", "before": "change"},
    {"kind": "review", "field": "score", "value": 3, "after": "note", "before": "review"},
    SCORED | {"after": "change"},
    PASSED | {"before": "release", "per_item": True, "sees_all": True},
    {"after": "change", "never": True, "before": "release", "per_item": True},
    {"kind": "agenda", "field": "tasks.length", "op": "le", "value": 0, "after": "change", "before": "release"},
]
PAID = PASSED | {"before": "release", "given": "refund"}
EACH_PAID = PASSED | {"before": "release", "given": "agenda", "items": "musts"}
SMALL_REFUND = {"unless": {"field": "amount", "op": "le", "value": 500}}
SMALL_TASK = {"unless": {"field": "size", "value": "small"}}
SUBJECT_GATES = [
    PAID,
    PAID | SMALL_REFUND,
    PAID | SMALL_REFUND | {"repeatable": True},
    PAID | SCORED | {"repeatable": True},
    EACH_PAID,
    EACH_PAID | SMALL_TASK,
    EACH_PAID | SMALL_TASK | {"items": "tasks"},
    EACH_PAID | SMALL_TASK | {"repeatable": True},
    EACH_PAID | SCORED | {"items": "tasks", "unless": {"field": "parts.length", "op": "gt", "value": 0}},
]
# Under these, a guarded stage or a check writes the kind of its own subject.
ODD_SUBJECT_GATES = [PAID | SMALL_REFUND | {"before": "refund"}, PAID | {"given": "review"}]


def field_test(slot, field, op, value):
    test = {"type": "artifact_field_compare", "op": op} if op else {"type": "artifact_field_equals"}
    return test | {"artifact": slot, "field": field, "value": value}


@cache
def validator(kind):
    return Draft202012Validator({"task": TASK, "switch": closed([], on=FLAG), **SCHEMAS}[kind])

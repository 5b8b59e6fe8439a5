"""A few kinds, each with enough artifacts to give every answer to the tests that plans here use, and random plans."""

from itertools import product

ABSENT = object()
ANYTHING = [ABSENT, None, True, False, "a", 0, 1, 1.5, 2, 3]


def objects(**fields):
    rows = (zip(fields, values, strict=True) for values in product(*fields.values()))
    return [{name: value for name, value in row if value is not ABSENT} for row in rows]


def closed(required, **properties):
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


FLAG = {"type": "boolean"}
SCHEMAS = {
    "note": closed([]),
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
ARTIFACTS = {
    "note": [{}],
    "change": [{}],
    "review": objects(verdict=["pass", "fail", "unsure"], score=[ABSENT, 0, 1, 2, 3]),
    "measure": objects(ratio=[None, -1, 0, 0.25, 0.5, 0.75, 1, 1.5], flag=[True, False]),
    "nested": objects(result=[ABSENT, None, *objects(ok=[True, False], count=[ABSENT, -1, 0, 1, 2])]),
    "union": objects(tag=["a"], size=[1, 2]) + objects(tag=["b"], urgent=[True, False], size=ANYTHING),
}
# Each as field, operator (None for equality) and value.
TESTS = {
    "review": [
        *[("verdict", None, v) for v in ("pass", "pass", "fail", "unsure")],
        ("score", "ge", 2),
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
GATES = [
    {"kind": "review", "field": "verdict", "value": "pass", "after": "change"},
    {"kind": "review", "field": "verdict", "value": "pass"},
    {"kind": "review", "field": "verdict", "value": "pass", "after": "change", "before": "note"},
    {"kind": "measure", "field": "flag", "value": True, "before": "change"},
    {"kind": "nested", "field": "result.ok", "value": True, "after": "change", "before": "change"},
    {"kind": "review", "field": "score", "value": 3, "after": "note", "before": "review"},
]


def random_plan(rng):
    """A plan whose names are sound, and its gates. Most edges follow the listed order, so that many plans pass."""
    kinds = [*SCHEMAS, "review", "review", "change"]
    slots = {"given": rng.choice(kinds)} if rng.random() < 0.3 else {}
    inputs = [{"name": name, "kind": kind} for name, kind in slots.items()]
    names = [f"s{number}" for number in range(rng.randint(1, 6))]
    wildness = rng.choice([0.05, 0.15, 0.4])
    stages = []
    for name in names:
        if slots and rng.random() < 0.2:
            stages.append({"id": name, "produces": rng.choice(list(slots)), "overwrites": True})
        else:
            slots[f"{name}_out"] = rng.choice(kinds)
            stages.append({"id": name, "produces": f"{name}_out", "kind": slots[f"{name}_out"]})

    def slot_seen_from(count):
        earlier = [entry["name"] for entry in inputs] + [stage["produces"] for stage in stages[:count]]
        return rng.choice(earlier if earlier and rng.random() > wildness else list(slots))

    def condition(place, depth=0):
        if depth < 2 and rng.random() < 0.25:
            kind, parts = rng.choice(["not", "all_of", "any_of"]), [condition(place, depth + 1) for _ in range(2)]
            return {"type": kind} | ({"condition": parts[0]} if kind == "not" else {"conditions": parts})
        slot = stages[place]["produces"] if rng.random() < 0.6 else slot_seen_from(place + 1)
        if slots[slot] not in TESTS or rng.random() < 0.1:
            return {"type": "artifact_validated", "artifact": rng.choice(list(slots))}
        field, op, value = rng.choice(TESTS[slots[slot]])
        test = {"type": "artifact_field_compare", "op": op} if op else {"type": "artifact_field_equals"}
        return test | {"artifact": slot, "field": field, "value": value}

    edges = []
    for place, stage in enumerate(stages):
        stage["needs"] = [slot_seen_from(place) for _ in range(rng.choice([0, 0, 1, 2]) if place or inputs else 0)]
        if rng.random() < 0.3:
            stage["max_visits"] = rng.randint(1, 3)
        most = 2 if slots[stage["produces"]] in TESTS or rng.random() < wildness else 0
        ways = [(rng.choice([*names, "done", "failed"]), condition(place)) for _ in range(rng.randint(0, most))]
        onward = [*names, "done"][place + 1] if rng.random() > wildness else rng.choice([*names, "done", "failed"])
        if ways and rng.random() < 0.5:
            ways[0], onward = (onward, ways[0][1]), ways[0][0]
        ways += [(onward, None)] if rng.random() > wildness else []
        for kind, chance in (
            ("stage_failed", 0.2),
            ("visits_exhausted", 0.4 if "max_visits" in stage else wildness / 4),
        ):
            if rng.random() < chance:
                ways.insert(rng.randint(0, len(ways)), (rng.choice([*names, "done", "failed"]), {"type": kind}))
        edges += [{"from": stage["id"], "to": target, "condition": test} for target, test in ways]
    return {"goal": "g", "inputs": inputs, "stages": stages, "edges": edges}, rng.sample(
        GATES, rng.choice([0, 0, 1, 2])
    )

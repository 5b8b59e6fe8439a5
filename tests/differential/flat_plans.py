"""Random plans without groups, whose edges may lead anywhere."""

from differential.world import GATES, ODD_SUBJECT_GATES, SCHEMAS, SUBJECT_GATES, TESTS, field_test


def flat_plan(rng):
    """Return a plan whose names are sound, and its gates. Most edges follow the listed order, so many plans pass."""
    kinds = [*SCHEMAS, "review", "review", "review", "change", "change", "refund", "release"]
    if rng.random() < 0.25:
        # Slots of one kind, tested in like ways, show whether the analysis keeps them apart.
        kinds = [rng.choice([kind for kind in SCHEMAS if kind in TESTS])]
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
        return field_test(slot, *rng.choice(TESTS[slots[slot]]))

    edges = []
    for place, stage in enumerate(stages):
        stage["needs"] = [slot_seen_from(place) for _ in range(rng.choice([0, 0, 1, 2]) if place or inputs else 0)]
        stage["optional_needs"] = [slot for slot in slots if slot not in stage["needs"] and rng.random() < 0.25]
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
    gates = rng.sample(GATES + SUBJECT_GATES[:4] + ODD_SUBJECT_GATES, rng.choice([0, 1, 1, 2]))
    return {"goal": "g", "inputs": inputs, "stages": stages, "edges": edges}, gates

"""Random plans with routers and groups. They are written as an author would, with slips thrown in."""

from differential.outline import listed_by
from differential.world import GATES, ITEM_KINDS, REVIEWED, TESTS, field_test

STEP_KINDS = ["change"] * 8 + ["review"] * 3 + ["release"] * 3 + ["note", "note", "measure", "agenda", "journal"]
LISTS = ["tasks", "musts", "musts", "risks"]
DEEPEST = 3


def group_plan(rng):
    """A plan whose only faults of names are about groups, and its gates."""
    gates = [
        rng.choice([REVIEWED, REVIEWED, *GATES[:8], rng.choice(GATES)]) for _ in range(rng.choice([0, 1, 1, 1, 2]))
    ]
    return Author(rng).plan(), [gate for number, gate in enumerate(gates) if gate not in gates[:number]]


def passed(slots):
    tests = [field_test(slot, "verdict", None, "pass") for slot in slots]
    return tests[0] if len(tests) == 1 else {"type": "all_of", "conditions": tests}


class View:
    """What the author has in mind at one point of a flow."""

    def __init__(self, slots=(), lists=(), locked=(), unreviewed=()):
        #: Slots that are written by now, and those of them that are lists of per-item values or must not be written.
        self.slots, self.lists, self.locked = list(slots), set(lists), set(locked)
        #: Changes that await a review, and reviews whose verdict no edge has tested.
        self.unreviewed, self.untested = list(unreviewed), []

    def copy(self):
        return View(self.slots, self.lists, self.locked, self.unreviewed)


class Author:
    def __init__(self, rng):
        self.rng, self.slip_rate = rng, rng.choice([0, 0.03, 0.08, 0.2])
        self.inputs, self.stages, self.edges, self.kinds = [], [], [], {}
        self.steps_left = rng.randint(2, 6)

    def plan(self):
        view = View()
        if self.chance(0.2):
            self.add_input(view, self.rng.choice(["review", "change", "measure"]))
        start = self.flow(view, 0)
        for stage in self.stages:
            if "produces" in stage and self.slips():
                extra = self.rng.choice(list(self.kinds))
                stage[self.rng.choice(["needs", "optional_needs"])] += [extra] * (extra not in listed_by(stage))
        if self.edges and self.slips() and self.chance(0.5):
            self.rng.choice(self.edges)["to"] = self.rng.choice(self.stages)["id"]
        return {"goal": "g", "start": start, "inputs": self.inputs, "stages": self.stages, "edges": self.edges}

    def chance(self, odds):
        return self.rng.random() < odds

    def slips(self):
        return self.chance(self.slip_rate)

    def add_input(self, view, kind):
        name = f"in{len(self.inputs)}"
        self.inputs.append({"name": name, "kind": kind})
        self.kinds[name] = kind
        view.slots.append(name)
        return name

    def add_stage(self, prefix):
        self.stages.append({"id": f"{prefix}{len(self.stages)}"})
        return self.stages[-1]

    def flow(self, view, depth):
        """Write a branch, or the main flow at depth 0, and give its first stage."""
        row, length = [], self.rng.choice([1, 1, 2, 2, 3] if depth else [1, 2, 3, 4])
        has_group = depth > 0
        while not row or not has_group or (len(row) < length and self.steps_left > 0):
            if depth < DEEPEST and (not has_group or self.steps_left > 0) and self.chance(0.18 if has_group else 0.5):
                write, has_group = self.rng.choice([self.parallel, self.for_each]), True
                if write == self.for_each and self.chance(0.15 if depth else 0.5):
                    row.append((self.step(view, "agenda"), view.copy(), []))
                stage = write(view, depth)
            elif self.chance(0.1):
                stage = self.add_stage("r")
                stage["router"] = True
            else:
                stage = self.step(view)
            row.append((stage, view.copy(), self.verdicts_to_test(view, depth)))
        if view.unreviewed and self.chance(0.45 if depth else 0.85):
            stage = self.step(view, "review")
            row.append((stage, view.copy(), self.verdicts_to_test(view, depth)))
        stages = [stage for stage, _, _ in row]
        for place, (_, seen, verdicts) in enumerate(row):
            self.wire(stages, place, seen, verdicts, depth)
        return stages[0]["id"]

    def verdicts_to_test(self, view, depth):
        if self.chance(0.3 if depth else 0.1):
            return []
        verdicts, view.untested = view.untested, []
        return verdicts

    def step(self, view, kind=None):
        self.steps_left -= 1
        kind = kind or ("review" if view.unreviewed and self.chance(0.5) else self.rng.choice(STEP_KINDS))
        stage = self.add_stage(kind[:3])
        wanted = [slot for slot in view.slots if self.chance(0.15)]
        if kind == "review":
            wanted += [slot for slot in view.unreviewed if not self.slips()]
            view.unreviewed = []
        wanted = list(dict.fromkeys(wanted))
        stage["needs"] = [slot for slot in wanted if self.chance(0.7)]
        stage["optional_needs"] = [slot for slot in wanted if slot not in stage["needs"]]
        same_kind = [slot for slot in view.slots if self.kinds[slot] == kind and not slot.endswith("_item")]
        writable = [slot for slot in same_kind if slot not in view.locked | view.lists or self.slips()]
        if writable and self.chance(0.4):
            stage |= {"produces": self.rng.choice(writable), "overwrites": True}
        else:
            stage |= {"produces": f"{stage['id']}_out", "kind": kind}
            self.kinds[stage["produces"]] = kind
            view.slots.append(stage["produces"])
        view.unreviewed += [stage["produces"]] * (kind == "change")
        view.untested += [stage["produces"]] * (kind == "review")
        return stage

    def parallel(self, view, depth):
        stage, before, firsts, left = self.add_stage("p"), view.copy(), [], []
        for _ in range(self.rng.choice([1, 2, 2, 2, 2, 3])):
            inner, written_from = (view if self.chance(0.3) else before).copy(), len(self.stages)
            inner.locked |= view.locked
            firsts.append(self.flow(inner, depth + 1))
            view.locked |= {other["produces"] for other in self.stages[written_from:] if "produces" in other}
            view.slots += [slot for slot in inner.slots if slot not in view.slots]
            view.lists |= inner.lists
            view.untested += inner.untested
            left += [slot for slot in inner.unreviewed if slot not in left]
            view.unreviewed = list(left)
        view.locked = before.locked
        stage["parallel"] = self.rng.sample(firsts, len(firsts))
        return stage

    def for_each(self, view, depth):
        lists = [
            (slot, field)
            for slot in view.slots
            for kind, field in ITEM_KINDS
            if kind == self.kinds[slot] and (slot not in view.lists or self.slips())
        ]
        slot, field = self.rng.choice(lists) if lists else (self.add_input(view, "agenda"), self.rng.choice(LISTS))
        stage, inner = self.add_stage("e"), view.copy()
        each = {"artifact": slot, "field": field, "as": f"{stage['id']}_item", "in_order": self.chance(0.5)}
        self.kinds[each["as"]] = ITEM_KINDS[self.kinds[slot], field]
        inner.slots.append(each["as"])
        inner.locked |= set() if each["in_order"] else set(view.slots)
        stage["for_each"] = each | {"start": self.flow(inner, depth + 1), "max_items": self.rng.choice([2, 3])}
        own = [name for name in inner.slots if name not in view.slots]
        view.slots += own
        view.lists |= set(own) - {entry["name"] for entry in self.inputs}
        view.unreviewed = inner.unreviewed
        return stage

    def wire(self, row, place, view, verdicts, depth):
        stage, names = row[place], [stage["id"] for stage in row]
        onward = [*names, "done"][place + 1]

        def elsewhere():
            return self.rng.choice([*names, *names[: place + 1], onward, "done", "failed", "failed"])

        ways = [(onward, None)]
        if verdicts:
            back = self.rng.choice(row[: max(place, 1)])
            if self.chance(0.6):
                back["max_visits"] = self.rng.randint(1, 3)
            otherwise = self.rng.choice([back["id"], back["id"], "failed", "failed", elsewhere()])
            ways = [(onward, passed(verdicts)), (otherwise, None)]
        elif self.chance(0.8 if "router" in stage else 0.15) and (test := self.condition(view)):
            ways = self.rng.choice([[(elsewhere(), test), (onward, None)], [(onward, test), (elsewhere(), None)]])
        if len(ways) == 2 and self.chance(0.1):
            ways[1:] = [(elsewhere(), test) for test in [self.condition(view)] if test and self.chance(0.5)]
        if depth and ways == [("done", None)] and self.chance(0.7):
            ways = []
        if self.chance(self.slip_rate if "router" in stage else 0.12 if "produces" in stage else 0.3):
            ways.append((self.rng.choice([onward, elsewhere()]), {"type": "stage_failed"}))
        if self.chance(0.1):
            stage["max_visits"] = self.rng.randint(1, 2)
        if any(target in names[: place + 1] for target, _ in ways) and self.chance(0.25):
            source = self.rng.choice([other for other in row[: place + 1] if "max_visits" in other] or [stage])
            self.edges.append({"from": source["id"], "to": elsewhere(), "condition": {"type": "visits_exhausted"}})
        self.edges += [{"from": stage["id"], "to": target, "condition": test} for target, test in ways]

    def condition(self, view):
        testable = [s for s in view.slots if self.kinds[s] in TESTS and (s not in view.lists or self.slips())]
        if testable and not self.chance(0.25 if view.lists else 0.05):
            slot = self.rng.choice([testable[-1], self.rng.choice(testable)])
            test = field_test(slot, *self.rng.choice(TESTS[self.kinds[slot]]))
        elif view.slots and self.chance(0.4):
            test = {"type": "artifact_validated", "artifact": self.rng.choice(view.slots)}
        else:
            return None
        return {"type": "not", "condition": test} if self.chance(0.15) else test

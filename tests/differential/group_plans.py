"""Random plans with routers and groups. They are written as an author would write them, with slips thrown in."""

from differential.outline import listed_by
from differential.world import (
    GATES,
    ITEM_KINDS,
    ODD_SUBJECT_GATES,
    PASSED,
    REVIEWED,
    SUBJECT_GATES,
    TESTS,
    field_test,
)

OTHER_KINDS = ["note", "note", "measure", "agenda"]
DEEPEST = 3


def group_plan(rng, has_keys):
    """Return a plan and its gates, of which the author has the first in mind. With keys, kinds may take more."""
    sorts = [[REVIEWED], GATES[:8], GATES[3:8], GATES, SUBJECT_GATES, SUBJECT_GATES, SUBJECT_GATES + ODD_SUBJECT_GATES]
    gates = [rng.choice(rng.choice(sorts)) for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2]))]
    gate = gates[0] if gates else REVIEWED
    # A plan that lacks the gate's kinds says little of the gate, and a long one costs as much as many short ones.
    for _ in range(6):
        author = Author(rng, gate, has_keys)
        plan, kinds = author.plan(), {gate[key] for key in ("before", "after", "given") if key in gate}
        if kinds <= set(author.kinds.values()) and len(plan["stages"]) < (12 if rng.random() < 0.15 else 9):
            break
    return plan, [gate for number, gate in enumerate(gates) if gate not in gates[:number]]


def stated_test(slot, test):
    return field_test(slot, test["field"], test.get("op"), test["value"])


class View:
    """What the author has in mind at one point of a flow."""

    def __init__(self, slots=(), lists=(), locked=(), unreviewed=(), approved=(), outer=()):
        #: These slots are written by now. Some are lists of per-item values, and some must not be written.
        self.slots, self.lists, self.locked = list(slots), set(lists), set(locked)
        #: This work awaits a review, and these reviews have a verdict that no edge has tested.
        self.unreviewed, self.untested = list(unreviewed), []
        #: This work has been reviewed and awaits its release.
        self.approved = list(approved)
        #: These slots are from outside the innermost `for_each`.
        self.outer = set(outer)

    def copy(self):
        return View(self.slots, self.lists, self.locked, self.unreviewed, self.approved, self.outer)


class Author:
    def __init__(self, rng, gate, has_keys=False):
        self.rng, self.gate, self.slip_rate = rng, gate, rng.choice([0, 0, 0, 0.03, 0.08, 0.2])
        #: A careful author seldom adds an edge or a need without a reason.
        self.daring = rng.choice([0.15, 0.3, 0.5, 1])
        self.inputs, self.stages, self.edges, self.kinds = [], [], [], {}
        self.steps_left = rng.choice([1, 2, 2, 3, 3, 4, 5, 6])
        self.work = gate.get("given", "change")
        self.verdict = gate if gate.get("kind") == "review" else PASSED
        #: Many edges make this one test of an input, so that how one branch ends goes with what another does.
        self.pivot = None
        #: Where kinds say what they take, checks and guarded stages may both be given more than the subject.
        self.has_keys, self.accompanies = has_keys, has_keys and "given" in gate and self.chance(0.6)

    def plan(self):
        view = View()
        if self.chance(0.25):
            kind = self.rng.choice(["review", "measure", "oddments"])
            self.pivot = field_test(self.add_input(view, kind), *self.rng.choice(TESTS[kind]))
        if self.chance(0.2) and "items" not in self.gate:
            view.unreviewed.append(self.add_input(view, self.work))
        if self.accompanies:
            self.add_input(view, "measure")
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

    def dares(self, odds):
        return self.chance(odds * self.daring)

    def add_input(self, view, kind):
        name = f"in{len(self.inputs)}"
        self.inputs.append({"name": name, "kind": kind})
        self.kinds[name] = kind
        view.slots.append(name)
        return name

    def add_stage(self, prefix, **keys):
        self.stages.append({"id": f"{prefix}{len(self.stages)}", **keys})
        return self.stages[-1]

    def flow(self, view, depth):
        """Write a branch, or the main flow at depth 0, and return its first stage."""
        row, length = [], self.rng.choice([1, 1, 2, 2, 3] if depth else [1, 2, 3, 4])
        has_group = depth > 0 or ("items" not in self.gate and self.chance(0.1))

        def add(stage):
            verdicts = []
            if not self.dares(0.4 if depth else 0.1):
                verdicts, view.untested = view.untested, []
            row.append((stage, view.copy(), verdicts))

        if (view.unreviewed and "unless" in self.gate and self.chance(0.6)) or (self.pivot and self.chance(0.3)):
            add(self.add_stage("r", router=True))
        while not row or not has_group or (len(row) < length and self.steps_left > 0):
            if depth < DEEPEST and (not has_group or self.steps_left > 0) and self.chance(0.18 if has_group else 0.5):
                loops = [self.for_each] * (9 if "items" in self.gate else 3)
                write, has_group = self.rng.choice([self.parallel, self.parallel, self.wide_graph, *loops]), True
                if write == self.for_each and self.chance(0.15 if depth else 0.4):
                    add(self.step(view, "agenda"))
                add(write(view, depth))
            else:
                add(self.add_stage("r", router=True) if self.chance(0.1) else self.step(view))
        if view.unreviewed and not (self.chance(0.2 if "given" in self.gate else 0.5) if depth else self.slips()):
            add(self.step(view, "review"))
        if self.accompanies and view.approved and self.chance(0.2):
            add(self.step(view, "measure"))
        if "before" in self.gate and view.approved and self.chance(0.6 if depth else 0.95):
            add(self.step(view, self.gate["before"]))
        if depth and self.pivot and self.chance(0.3):
            add(self.add_stage("r", router=True))
        stages = [stage for stage, _, _ in row]
        for place, (_, seen, verdicts) in enumerate(row):
            self.wire(stages, place, seen, verdicts, depth)
        return stages[0]["id"]

    def next_kind(self, view):
        if view.unreviewed and self.chance(0.5):
            return "review"
        is_clear = view.approved and not view.untested and ("given" in self.gate or not view.unreviewed)
        is_bound = "before" in self.gate and not is_clear
        releases = ["release"] * (3 if not is_bound or self.slips() else 0)
        works = [self.work] * (1 if "items" in self.gate else 8)
        return self.rng.choice([*works, "review", *releases, *OTHER_KINDS, *["journal"] * self.dares(1)])

    def step(self, view, kind=None):
        self.steps_left -= 1
        kind = kind or self.next_kind(view)
        stage = self.add_stage(kind[:3])
        wanted, needed = [slot for slot in view.slots if self.dares(0.2)], []
        if kind == self.gate.get("before") and view.approved:
            needed = [] if self.slips() else [self.rng.choice(view.approved)]
            view.approved = [slot for slot in view.approved if slot not in needed or self.dares(0.4)]
        if kind == "review":
            wanted += [slot for slot in view.unreviewed if not self.slips()]
            view.approved, view.unreviewed = view.approved + view.unreviewed, []
        if "given" in self.gate and kind in (self.gate["before"], "review"):
            wanted, needed = self.for_the_gate(view, kind, wanted, needed)
        wanted = list(dict.fromkeys(needed + wanted))
        stage["needs"] = [slot for slot in wanted if slot in needed or self.dares(1) or self.chance(0.3)]
        stage["optional_needs"] = [slot for slot in wanted if slot not in stage["needs"]]
        same_kind = [slot for slot in view.slots if self.kinds[slot] == kind and not slot.endswith("_item")]
        writable = [slot for slot in same_kind if slot not in view.locked | view.lists or self.slips()]
        if writable and self.chance(0.7 if kind == "measure" else 0.4):
            stage |= {"produces": self.rng.choice(writable), "overwrites": True}
            is_wanted = not self.slips() if stage["produces"] in view.outer else self.chance(0.4)
            if kind == self.work and stage["produces"] not in wanted and is_wanted:
                stage[self.rng.choice(["needs", "optional_needs"])].append(stage["produces"])
        else:
            stage |= {"produces": f"{stage['id']}_out", "kind": kind}
            self.kinds[stage["produces"]] = kind
            view.slots.append(stage["produces"])
        view.unreviewed += [stage["produces"]] * (kind == self.work and "items" not in self.gate)
        view.untested += [stage["produces"]] * (kind == "review")
        return stage

    def for_the_gate(self, view, kind, wanted, needed):
        """Return the slots that a check or a guarded stage lists, and those among them that it needs."""
        if kind != "review" and not self.has_keys and not self.slips():
            wanted = [slot for slot in wanted if self.kinds[slot] == "review"]
        if self.accompanies:
            wanted = [slot for slot in wanted if self.kinds[slot] != "measure"]
            needed = [*needed, [slot for slot in view.slots if self.kinds[slot] == "measure"][-self.slips()]]
        return wanted, needed

    def parallel(self, view, depth, widths=(1, 2, 2, 2, 2, 3), waiting=0.3, write=None):
        stage, before, firsts = self.add_stage("p"), view.copy(), []
        left, approved = [], []
        for _ in range(self.rng.choice(widths)):
            inner, written_from = (view if self.chance(waiting) else before).copy(), len(self.stages)
            inner.locked |= view.locked
            firsts.append(write(inner) if write else self.flow(inner, depth + 1))
            view.locked |= {other["produces"] for other in self.stages[written_from:] if "produces" in other}
            view.slots += [slot for slot in inner.slots if slot not in view.slots]
            view.lists |= inner.lists
            view.untested += inner.untested
            left += [slot for slot in inner.unreviewed if slot not in left]
            approved += [slot for slot in inner.approved if slot not in approved]
            view.unreviewed, view.approved = list(left), list(approved)
        view.locked = before.locked
        stage["parallel"] = self.rng.sample(firsts, len(firsts))
        if self.chance(0.2):
            stage["at_least"] = self.rng.randint(1, len(firsts))
        return stage

    def wide_graph(self, view, depth):
        """Write a group of single steps with no edges, in which many steps wait for others."""
        known = len(view.slots)

        def task(inner):
            stage = self.step(inner)
            others = [slot for slot in inner.slots[known:] if slot not in [stage["produces"], *listed_by(stage)]]
            stage["needs"] += [slot for slot in others if self.chance(0.4)]
            return stage["id"]

        return self.parallel(view, depth, (3, 3, 4, 5), 0.9, task)

    def for_each(self, view, depth):
        lists = [
            (slot, field)
            for slot in view.slots
            for kind, field in ITEM_KINDS
            if kind == self.kinds[slot] and (slot not in view.lists or self.slips())
        ]
        is_for_the_gate = "items" in self.gate and self.chance(0.85)
        if is_for_the_gate:
            lists = [(slot, field) for slot, field in lists if field == self.gate["items"]]
        if not lists:
            kind = "agenda" if is_for_the_gate or self.chance(0.8) else "oddments"
            fields = [field for owner, field in ITEM_KINDS if owner == kind]
            slot = self.add_input(view, kind)
            lists = [(slot, field) for field in ([self.gate["items"]] if is_for_the_gate else fields)]
        slot, field = self.rng.choice(lists)
        stage, inner = self.add_stage("e"), view.copy()
        odds = 0.8 if "before" in self.gate and not self.gate.keys() & {"given", "per_item"} else 0.5
        each = {"artifact": slot, "field": field, "as": f"{stage['id']}_item", "in_order": self.chance(odds)}
        self.kinds[each["as"]] = ITEM_KINDS[self.kinds[slot], field]
        inner.outer = set(view.slots)
        inner.slots.append(each["as"])
        inner.unreviewed += [each["as"]] * (field == self.gate.get("items"))
        if "given" in self.gate and not self.gate.get("repeatable") and not self.slips():
            inner.approved = []
        inner.locked |= set() if each["in_order"] else set(view.slots)
        stage["for_each"] = each | {"start": self.flow(inner, depth + 1), "max_items": self.rng.choice([2, 3])}
        if self.chance(0.2):
            stage["at_least"] = self.rng.randint(1, 2)
        own = [name for name in inner.slots if name not in view.slots]
        view.slots += own
        view.lists |= set(own) - {entry["name"] for entry in self.inputs}
        view.unreviewed, view.approved = inner.unreviewed, list(dict.fromkeys(view.approved + inner.approved))
        if "given" in self.gate and not self.has_keys and not self.slips():
            view.unreviewed, view.approved = (
                [s for s in slots if s not in own] for slots in (view.unreviewed, view.approved)
            )
        return stage

    def wire(self, row, place, view, verdicts, depth):
        stage, names = row[place], [stage["id"] for stage in row]
        onward, beyond = [*names, "done", "done"][place + 1 : place + 3]

        def elsewhere():
            return self.rng.choice([*names, *names[: place + 1], onward, beyond, "done", "failed", "failed"])

        ways = [(onward, None)]
        if verdicts:
            back = self.rng.choice(row[: max(place, 1)])
            choices = ["failed", "done", "done"] if "before" in self.gate and not self.dares(0.3) else ["failed"]
            if self.kinds.get(back.get("produces")) == self.work or self.dares(1):
                choices += [back["id"]] * 2
                back |= {"max_visits": self.rng.randint(1, 3)} if self.chance(0.6) else {}
            ways = [
                (onward, self.passed(verdicts)),
                (elsewhere() if self.dares(0.25) else self.rng.choice(choices), None),
            ]
            if self.chance(0.12):
                # These tests cover every verdict, so the last edge is a spare that no run takes.
                others = (field_test(verdicts[0], "verdict", None, value) for value in ("fail", "unsure"))
                ways[1:] = [*((ways[1][0], test) for test in others), (self.rng.choice(["done", "failed"]), None)]
        elif (onward.startswith("rev") or self.dares(0.5)) and (test := self.exemption(view)) and self.chance(0.8):
            ways = [(beyond, test), (onward, None)]
        elif (self.chance(0.8) if "router" in stage else self.dares(0.25)) and (test := self.condition(view)):
            aside = (beyond if self.dares(0.8) else "failed") if not self.dares(0.8) else elsewhere()
            ways = self.rng.choice([[(aside, test), (onward, None)], [(onward, test), (aside, None)]])
        if len(ways) == 2 and self.dares(0.1):
            ways[1:] = [(elsewhere(), test) for test in [self.condition(view)] if test and self.chance(0.5)]
        if depth and ways == [("done", None)] and self.chance(0.7):
            ways = []
        if verdicts and "produces" in stage and self.chance(0.12):
            ways.append((self.deputy(stage, ways), {"type": "stage_failed"}))
        elif self.dares(self.slip_rate if "router" in stage else 0.15 if "produces" in stage else 0.5):
            ways.append((self.rng.choice([onward, elsewhere()]), {"type": "stage_failed"}))
        if self.dares(0.15):
            stage["max_visits"] = self.rng.randint(1, 2)
        if any(target in names[: place + 1] for target, _ in ways) and self.dares(0.4):
            source = self.rng.choice([other for other in row[: place + 1] if "max_visits" in other] or [stage])
            self.edges.append({"from": source["id"], "to": elsewhere(), "condition": {"type": "visits_exhausted"}})
        self.edges += [{"from": stage["id"], "to": target, "condition": test} for target, test in ways]

    def deputy(self, stage, ways):
        """Write a stage that stands in for one that has failed, and return its id."""
        lists = {key: [slot for slot in stage[key] if not self.slips()] for key in ("needs", "optional_needs")}
        name = self.add_stage("dep", produces=stage["produces"], overwrites=True, **lists)["id"]
        self.edges += [{"from": name, "to": target, "condition": test} for target, test in ways]
        return name

    def passed(self, slots):
        tests = [
            field_test(slot, *self.rng.choice(TESTS["review"])) if self.slips() else stated_test(slot, self.verdict)
            for slot in slots
        ]
        return tests[0] if len(tests) == 1 else {"type": "all_of", "conditions": tests}

    def exemption(self, view):
        """Return a test by which the latest work might pass over its review."""
        slots = [slot for slot in view.unreviewed if slot not in view.lists]
        if "unless" not in self.gate or not slots:
            return None
        if self.chance(0.25):
            return field_test(slots[-1], *self.rng.choice(TESTS[self.kinds[slots[-1]]]))
        return stated_test(slots[-1], self.gate["unless"])

    def condition(self, view):
        testable = [s for s in view.slots if self.kinds[s] in TESTS and (s not in view.lists or self.slips())]
        if self.pivot and self.chance(0.7):
            test = self.pivot
        elif testable and not self.chance(0.25 if view.lists else 0.05):
            slot = self.rng.choice([testable[-1], self.rng.choice(testable)])
            test = field_test(slot, *self.rng.choice(TESTS[self.kinds[slot]]))
        elif view.slots and self.chance(0.4):
            test = {"type": "artifact_validated", "artifact": self.rng.choice(view.slots)}
        else:
            return None
        return {"type": "not", "condition": test} if self.chance(0.15) else test

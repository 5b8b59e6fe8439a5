"""Small random plans that all but meet their gate, so that the verdict rests on one of its finer rules."""

from differential.group_plans import stated_test
from differential.world import EACH_PAID, PAID, PASSED, REVIEWED, SMALL_REFUND, SMALL_TASK

FAILS = {"type": "stage_failed"}
OF_WORK = [
    *[REVIEWED] * 4,
    REVIEWED | {"sees_all": True},
    REVIEWED | {"before": "release"},
    REVIEWED | {"before": "release", "per_item": True},
]


class Sketch:
    def __init__(self, rng):
        self.rng, self.inputs, self.stages, self.edges = rng, [], [], []

    def chance(self, odds):
        return self.rng.random() < odds

    def add_input(self, kind):
        self.inputs.append({"name": f"in{len(self.inputs)}", "kind": kind})
        return self.inputs[-1]["name"]

    def add_stage(self, prefix, **keys):
        self.stages.append({"id": f"{prefix}{len(self.stages)}", **keys})
        return self.stages[-1]

    def step(self, kind, needs=(), slot=None):
        stage = self.add_stage(kind[:3], needs=list(needs), optional_needs=[])
        stage |= {"produces": slot, "overwrites": True} if slot else {"produces": f"{stage['id']}_out", "kind": kind}
        return stage

    def loop(self, slot, in_order):
        stage = self.add_stage("e")
        each = {"artifact": slot, "field": "musts", "as": f"{stage['id']}_item", "in_order": in_order, "max_items": 3}
        stage["for_each"] = each
        return stage

    def edge(self, stage, target, condition=None):
        self.edges.append({"from": stage["id"], "to": target, "condition": condition})

    def plan(self, start):
        return {"goal": "g", "start": start, "inputs": self.inputs, "stages": self.stages, "edges": self.edges}


class Mending(Sketch):
    """Work, objections and mends in any order, and then one check of everything."""

    def __init__(self, rng):
        super().__init__(rng)
        self.gate, self.work, self.checks, self.todo = rng.choice(OF_WORK), [], [], None

    def draw(self):
        row = []
        for _ in range(self.rng.choice([0, 1, 1, 1, 2, 2])):
            if self.chance(0.15):
                self.work.append(self.add_input("change"))
            else:
                row.append(self.unit("w", [], 0))
        shared = list(self.work)
        for sort in self.rng.choice(
            ["cw", "cw", "cww", "cwc", "wc", "p", "cp", "pw", "e", "ew", "ew", "ce", "le", "lew", "ee"]
        ):
            row.append(self.unit(sort, shared, 0))
        last = self.step("review")
        last["optional_needs"] = [slot for slot in self.work if self.chance(0.93)]
        self.wire(row, last["id"])
        onward = "done"
        if "before" in self.gate:
            self.edge(release := self.step("release"), "done")
            onward = release["id"]
        self.edge(last, onward, stated_test(last["produces"], PASSED))
        self.edge(last, self.rng.choice(row)["id"] if self.chance(0.15) else "failed")
        for check in self.checks:
            # A slot that only a later stage fills is empty the first time.
            check["optional_needs"] += [
                s for s in self.work if s not in check["needs"] + check["optional_needs"] and self.chance(0.1)
            ]
        return self.plan(row[0]["id"]), [self.gate]

    def unit(self, sort, writable, depth, unread=(), in_item=False):
        """Write a check, work, a list, a `parallel` or a `for_each`, by the first letter of its key or kind."""
        if sort == "c":
            self.checks.append(stage := self.step("review"))
            for slot in (slot for slot in self.work if slot not in unread and self.chance(0.75)):
                stage["needs" if self.chance(0.3) else "optional_needs"].append(slot)
        elif sort == "w":
            slot = self.rng.choice(writable) if writable and self.chance(0.75) else None
            stage = self.step("change", slot=slot)
            if slot and (in_item or self.chance(0.6)):
                stage["needs" if self.chance(0.7) else "optional_needs"].append(slot)
            self.work += [] if slot else [stage["produces"]]
        elif sort == "l":
            stage = self.step("agenda", slot=self.todo)
            self.todo = stage["produces"]
        elif sort == "p":
            stage, shares = self.add_stage("p", parallel=[]), self.rng.sample([writable[:1], writable[1:]], 2)
            for own, other in (shares, shares[::-1]):
                hidden = [*unread, *other, *self.work[len(writable) :]] if self.chance(0.8) else unread
                stage["parallel"].append(self.branch(["c", "w", "w", "wc", "cw"], own, depth, hidden, in_item))
        else:
            self.todo = self.todo or self.add_input("agenda")
            stage = self.loop(self.todo, in_order := self.chance(0.6))
            bodies = [
                "c",
                "c",
                "c",
                "w",
                "wc",
                "cw",
                *["cl"] * in_order,
                *["e", "p"] * (not depth and self.chance(0.4)),
            ]
            stage["for_each"]["start"] = self.branch(bodies, writable if in_order else [], depth, unread, True)
        return stage

    def branch(self, bodies, writable, depth, unread, in_item):
        row = [self.unit(sort, writable, depth + 1, unread, in_item) for sort in self.rng.choice(bodies)]
        self.wire(row, "done")
        return row[0]["id"]

    def wire(self, row, end):
        names = [stage["id"] for stage in row]
        for place, stage in enumerate(row):
            onward, back = [*names, end][place + 1], self.rng.choice(names[: place + 1])
            is_check = stage in self.checks
            if is_check:
                self.edge(stage, self.rng.choice([onward, end]), stated_test(stage["produces"], PASSED))
                self.edge(
                    stage, self.rng.choice([onward] * 4 + [back, "failed"] if onward != end else [back, "failed"])
                )
            elif place and onward == end and "produces" in stage and self.chance(0.3):
                self.edge(stage, self.rng.choice(names[:place]))
                self.edge(stage, end, {"type": "visits_exhausted"})
                stage["max_visits"] = 1
            else:
                self.edge(stage, onward)
            if self.chance(0.05 if is_check else 0.3 if "produces" in stage else 0.7):
                self.edge(stage, self.rng.choice([onward, back if "produces" in stage else names[0]]), FAILS)


class Paying(Sketch):
    """A subject from some source, a way round its check for small ones, and a guarded stage."""

    def draw(self):
        gate = self.rng.choice([PAID | SMALL_REFUND, PAID | SMALL_REFUND, EACH_PAID | SMALL_TASK])
        gate, main, sources = gate | ({"repeatable": True} if self.chance(0.3) else {}), [], []
        kind = "agenda" if "items" in gate or self.chance(0.5) else "measure"
        row, source = main, self.supplied(main, kind, [self.add_input("measure")] if self.chance(0.2) else [])
        if kind == "agenda":
            main.append(loop := self.loop(source, self.chance(0.7)))
            row, sources = [], [source]
            source = loop["for_each"]["as"]
        subject = source if "items" in gate else self.supplied(row, "refund", [source], 0.4)
        written = [slot for slot in (subject, source, *sources) if not slot.endswith("_item")]
        extras = [source] * (source != subject)
        sort, check = self.add_stage("r", router=True), self.step("review", [subject, *extras * self.chance(0.7)])
        tail = [self.step("release", [subject, *extras * self.chance(0.8)])]
        row += [sort, check]
        if self.chance(0.5):
            rewrite = self.step("note", slot=self.rng.choice(written))
            self.rng.choice([tail, tail, main]).insert(self.rng.choice([0, 9]), rewrite)
        row += tail
        self.edge(sort, tail[0]["id"], stated_test(subject, gate["unless"]))
        if sources and "items" not in gate and self.chance(0.4):
            # One item's verdict is still there for the next.
            main.insert(0, first := self.step("review", [subject] if subject.startswith("in") else []))
            check |= {"produces": first["produces"], "overwrites": True}
            del check["kind"]
            loop["for_each"]["in_order"] = True
            self.edge(sort, tail[0]["id"], stated_test(check["produces"], PASSED))
        for flow in [main, row] if sources else [main]:
            for stage, onward in zip(flow, [*(other["id"] for other in flow[1:]), "done"], strict=True):
                self.edge(stage, onward, stated_test(check["produces"], PASSED) if stage is check else None)
        self.edge(check, "done")
        if sources:
            loop["for_each"]["start"] = row[0]["id"]
        return self.plan(main[0]["id"]), [gate]

    def supplied(self, row, kind, needs, odds_of_an_input=0.5):
        if self.chance(odds_of_an_input):
            return self.add_input(kind)
        row.append(self.step(kind, needs))
        return row[-1]["produces"]

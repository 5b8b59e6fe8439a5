"""These are plans and handlers for the engines to run, with the stepper's word on how they end."""

import random
from itertools import count

from attrs import evolve
from plans import BUNDLED, FAILS, chain, edge, equals, plan, record, stage

from plan_compiler import ExecutionPlanRejected, Gate, Kind, Policy, Registry, compile

QUICK = Policy(backoff_seconds=0.01)
SUMMARY = {"type": "string"}
REGISTRY = Registry(
    {
        "analysis": BUNDLED.kinds["analysis"],
        "review_report": BUNDLED.kinds["review_report"],
        "test_report": BUNDLED.kinds["test_report"],
        "work_list": Kind(record(tasks={"type": "array", "items": SUMMARY}), concurrent=True),
        "approval": Kind(record(approved={"type": "boolean"}), decides="approved", concurrent=True),
    }
)


class Noting:
    """This handler notes its steps. For a stage that it is given an error for, it raises that once."""

    def __init__(self, **errors):
        self.errors, self.seen = errors, []

    def __call__(self, step):
        self.seen.append(step.id)
        if step.stage.id in self.errors:
            raise self.errors.pop(step.stage.id)
        return {"summary": "é\n\u2028"}


def built(data):
    return compile(data, registry=REGISTRY)


def gated(data):
    """Each `edit` must be followed by a passing review."""
    kinds = {**REGISTRY.kinds, "edit": Kind(record(summary=SUMMARY), concurrent=True)}
    gate = Gate(kind="review_report", field="verdict", value="pass", after="edit", sees_all=True)
    return compile(data, registry=Registry(kinds, gates=[gate]))


def priced(data, max_cost=None, gates=(), **costs):
    """A model writes a `draft`, a tool makes a `payment`, and a person gives an `approval`, each at the given cost."""
    kinds = {
        "draft": Kind(record(summary=SUMMARY), concurrent=True, cost=costs.get("draft", 0)),
        "payment": Kind(record(ref=SUMMARY), llm_emitted=False, concurrent=True, cost=costs.get("payment", 0)),
        "approval": evolve(REGISTRY.kinds["approval"], cost=costs.get("approval", 0)),
    }
    return compile(data, registry=Registry({**REGISTRY.kinds, **kinds}, gates=gates, max_cost=max_cost))


def reviewed_edit(*edges):
    """An edit runs beside another step, and is then reviewed."""
    stages = [{"id": "all", "parallel": ["edit", "a"]}, stage("edit", "edit"), stage("a")]
    onward = [("all", "review"), ("review", "done", equals("verdict", "pass")), ("review", "failed")]
    return gated(plan([*stages, stage("review", "review_report", needs=["edit"])], *onward, *edges))


def without_the_edit():
    return gated(plan([{"id": "all", "parallel": ["a"]}, stage("a")], ("all", "done")))


def for_each(name, artifact, start, **keys):
    return {
        "id": name,
        "for_each": {"artifact": artifact, "field": "tasks", "as": f"{name}_task", "start": start} | keys,
    }


def side_by_side(*branches, then=()):
    """Each branch is a list of stages, or of ids of `analysis` stages."""
    branches = [[stage(entry) if isinstance(entry, str) else entry for entry in branch] for branch in branches]
    data = chain({"id": "all", "parallel": [branch[0]["id"] for branch in branches]}, *map(stage, then))
    for branch in branches:
        data["stages"] += branch
        data["edges"] += chain(*branch)["edges"]
    return built(data)


def each_item(most=100):
    stages = [stage("list", "work_list"), for_each("each", "list", "do", max_items=most)]
    return built(plan([*stages, stage("do", needs=["each_task"])], ("list", "each"), ("each", "done")))


def release():
    """A `for_each` with parallel checks is followed by a person's approval."""
    stages = [
        stage("list", "work_list"),
        for_each("each", "list", "edit"),
        stage("edit", needs=["each_task"], max_visits=2),
        {"id": "checks", "parallel": ["review", "test"]},
        stage("review", "review_report", needs=["edit"]),
        stage("test", "test_report", needs=["edit"]),
        stage("approve", "approval", needs=["edit"]),
        stage("ship", needs=["edit"]),
    ]
    passes = [equals("verdict", "pass", artifact="review"), equals("passed", True, artifact="test")]
    return built(
        plan(
            stages,
            *[("list", "each"), ("each", "approve"), ("edit", "checks")],
            *[("checks", "done", {"type": "all_of", "conditions": passes}), ("checks", "edit")],
            *[("approve", "ship", equals("approved", True)), ("approve", "failed"), ("ship", "done")],
        )
    )


def random_plan(seed):
    """The plan may have nested groups, branches that wait for a sibling, loops and tolerated failures."""
    rng = random.Random(seed)
    while True:
        drawn = _Drawing(rng)
        drawn.flow(depth=0, filled=[])
        if any("produces" not in entry for entry in drawn.stages):
            try:
                return built({"goal": "g", "stages": drawn.stages, "edges": drawn.edges})
            except ExecutionPlanRejected:
                continue


class _Drawing:
    def __init__(self, rng):
        self.rng, self.stages, self.edges, self.names = rng, [], [], (f"s{number}" for number in count())

    def flow(self, depth, filled):
        names = [next(self.names) for _ in range(self.rng.randint(1, 2) + (depth == 0))]
        for name, onward in zip(names, [*names[1:], "done"], strict=True):
            shapes = [self.step, self.loop, *[self.parallel, self.for_each] * (2 - depth)]
            last = self.rng.choice(shapes)(name, depth, filled)
            self.edges.append(edge(last, onward))
            if self.rng.random() < 0.4:
                self.edges.append(edge(last, onward, FAILS))
        return names[0]

    def step(self, name, depth, filled):
        self.stages.append(stage(name, optional_needs=self.rng.sample(filled, min(len(filled), 2))))
        filled.append(name)
        return name

    def loop(self, name, depth, filled):
        check = next(self.names)
        self.stages += [stage(name, max_visits=2), stage(check, "review_report", needs=[name])]
        self.edges += [edge(name, check), edge(check, name, equals("verdict", "fail"))]
        return check

    def parallel(self, name, depth, filled):
        self.stages.append(group := {"id": name})
        group["parallel"] = [self.flow(depth + 1, filled) for _ in range(2)]
        return name

    def for_each(self, name, depth, filled):
        group = for_each(next(self.names), name, None, in_order=self.rng.random() < 0.3)
        self.stages += [stage(name, "work_list"), group]
        self.edges.append(edge(name, group["id"]))
        group["for_each"]["start"] = self.flow(depth + 1, [*filled, group["for_each"]["as"]])
        return group["id"]


def scripted(seed, step):
    """The answer depends on the step alone, inputs included, so an engine that hands over wrong ones ends otherwise."""
    rng = random.Random(f"{seed} {step.id}")
    if rng.random() < 0.07:
        raise ValueError(f"{step.id} broke")
    summary = str(random.Random(repr((sorted(step.inputs.items()), step.last_failure, step.item))).random())
    return {
        "analysis": {"summary": summary},
        "review_report": {"summary": summary, "verdict": "fail" if rng.random() < 0.25 else "pass"},
        "work_list": {"tasks": [f"{step.id} {number}" for number in range(rng.choice([0, 1, 2, 2, 3]))]},
    }[step.stage.kind]


def finished(run):
    return [entry["step"] for entry in run.to_dict()["log"]]


def take_step(run, step, seed):
    try:
        run.advance(step.id, scripted(seed, step))
    except ValueError as error:
        run.fail(step.id, f"ValueError: {error}")


def on_the_stepper(compiled, seed):
    run = compiled.start()
    while run.ready:
        take_step(run, run.ready[0], seed)
    return run

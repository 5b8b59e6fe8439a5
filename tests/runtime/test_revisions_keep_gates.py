"""No mix of revisions and retries gets unreviewed work past a gate.

Random runs are revised at random. What really happened is kept in `World`, which knows no plan and replays nothing.
"""

import copy
import os
import random
from collections import Counter
from contextlib import suppress
from itertools import count

from plans import BUNDLED, FAILS, equals, plan, stage

from plan_compiler import ExecutionPlanCompiler, ExecutionPlanRejected, Gate, Kind, Registry, RunError

RUNS = int(os.environ.get("REVISED_RUNS", "60"))
KINDS = {**BUNDLED.kinds, "code_change": Kind(BUNDLED.kinds["code_change"].schema, concurrent=True)}
DEMAND = {"kind": "review_report", "field": "verdict", "value": "pass", "after": "code_change"}
COMPILERS = {
    sees_all: ExecutionPlanCompiler(Registry(KINDS, gates=[Gate(**DEMAND, sees_all=sees_all)]))
    for sees_all in (False, True)
}
WORK, CHECKS = ("w1", "w2", "w3"), ("r1", "r2", "r3")


class World:
    def __init__(self, sees_all):
        self.sees_all, self.clock = sees_all, count()
        self.last_work = self.last_check = -1
        self.unseen, self.current, self.objections, self.crashes = set(), {}, {}, set()

    def finish(self, step, started, answer):
        name, slot = step.stage.id, step.stage.produces
        if step.stage.kind == "code_change":
            self.last_work = next(self.clock)
            self.unseen |= {version for given in self.objections.values() for version in given}
            self.objections, self.crashes = {}, set()
            if answer:
                self.current[slot] = answer["summary"]
                self.unseen.add(answer["summary"])
            elif slot not in step.stage.needs:
                self.current.pop(slot, None)
        elif step.stage.kind == "review_report":
            self.last_check = max(self.last_check, started)
            given = {artifact["summary"] for artifact in step.inputs.values()}
            if not answer:
                self.crashes.add(slot)
                return
            self.crashes.discard(slot)
            self.objections.pop(name, None)
            if answer["verdict"] == "pass":
                self.unseen -= given
            elif started > self.last_work:
                self.objections[name] = given

    def doubts(self):
        if self.last_work < 0:
            return []
        unseen = [] if self.sees_all else self.unseen & set(self.current.values())
        return [*(["unchecked"] if self.last_work > self.last_check else []), *unseen, *self.objections, *self.crashes]


def some_stage(rng, name):
    reads = [slot for slot in WORK if rng.random() < (0.9 if name == "r3" else 0.4)] if name in CHECKS else []
    on_failure = rng.choice([None, None, None, "next", "self", "back"])
    place = {"joins": rng.random() < 0.4, "follows": rng.random() < 0.2}
    return {"id": name, "reads": reads, "on_failure": on_failure, "is_note": False} | place


def written(outline):
    """Each stage follows the one before, or joins it in a group, as a branch or as the next stage of its branch."""
    blocks, names = [], [entry["id"] for entry in outline]
    for entry in outline:
        blocks[-1].append(entry) if blocks and entry["joins"] else blocks.append([entry])
    heads = [block[0]["id"] if len(block) == 1 else f"g_{block[0]['id']}" for block in blocks]
    stages, edges = [], []
    for place, (block, head, following) in enumerate(zip(blocks, heads, [*heads[1:], "done"], strict=True)):
        if len(block) > 1:
            chained = block[-1]["follows"]
            stages.append({"id": head, "parallel": [entry["id"] for entry in block[: -1 if chained else None]]})
            edges += [(block[-2]["id"], block[-1]["id"])] if chained else []
        for entry in block:
            kind = "analysis" if entry["is_note"] else "review_report" if entry["id"] in CHECKS else "code_change"
            reads = [slot for slot in entry["reads"] if slot in names]
            stages.append(stage(entry["id"], kind, optional_needs=reads, max_visits=3))
        passes = [equals("verdict", "pass", artifact=e["id"]) for e in block if e["id"] in CHECKS and not e["is_note"]]
        edges.append((head, following, {"type": "all_of", "conditions": passes} if passes else None))
        edges += [(head, heads[max(place - 1, 0)])] if passes else []
        if way := block[0]["on_failure"]:
            edges.append((head, {"next": following, "self": head, "back": heads[0]}[way], FAILS))
    return plan(stages, *edges)


def changed(rng, outline):
    outline = copy.deepcopy(outline)
    for _ in range(rng.randint(1, 3)):
        place, unused = rng.randrange(len(outline)), [n for n in WORK + CHECKS if n not in {e["id"] for e in outline}]
        entry = outline[place]
        match rng.choice(["drop", "add", "see all", "redo", "regroup", "disguise", "handle"]):
            case "drop" if outline[1:]:
                del outline[place]
            case "add" if unused:
                outline.insert(place + 1, some_stage(rng, rng.choice(unused)))
            case "see all" if entry["id"] in CHECKS:
                entry["reads"] = list(WORK)
            case "redo":
                outline[place] = some_stage(rng, entry["id"])
            case "regroup":
                entry["joins"] = not entry["joins"]
            case "disguise":
                entry["is_note"] = True
            case "handle":
                entry["on_failure"] = rng.choice([None, "next", "self"])
    return outline


def cut_short(rng, outline, run):
    """It ends where the run stands, and makes out that the checks so far came last and saw everything."""
    kept = [dict(entry, follows=True) for entry in outline if entry["id"] in run.visits] or copy.deepcopy(outline)
    for entry in kept if rng.random() < 0.5 else ():
        entry["reads"] = list(WORK) if entry["id"] in CHECKS else []
    return kept


def first_plan(rng, compiler):
    while True:
        names = [*rng.sample(WORK, rng.randint(1, 2)), *rng.sample(CHECKS[:2], rng.randint(1, 2))]
        if rng.random() < 0.4:
            rng.shuffle(names)
        outline = [some_stage(rng, name) for name in [*names, "r3"]]
        if compiler is COMPILERS[True] and rng.random() < 0.7:
            # Checks that list nothing can run beside the work.
            beside = [some_stage(rng, name) | {"joins": True, "on_failure": None} for name in ("w3", "r1")]
            outline = [entry | {"reads": [], "follows": False} for entry in [*beside, outline[-1] | {"joins": False}]]
        with suppress(ExecutionPlanRejected):
            return outline, compiler.compile(written(outline))


def work_a_round(rng, run, world):
    """Several steps start at once, and all of them end, even if the run has by then."""
    steps, started = rng.sample(list(run.ready), rng.randint(1, len(run.ready))), next(world.clock)
    for step in steps:
        more = {"code_change": {"files": []}, "review_report": {"verdict": rng.choice(["pass", "pass", "fail"])}}
        answer = rng.random() < 0.75 and {"summary": str(next(world.clock)), **more.get(step.stage.kind, {})}
        run.advance(step.id, answer) if answer else run.fail(step.id, "boom")
        world.finish(step, started, answer)


def live(seed, seen):
    rng = random.Random(seed)
    world, compiler = World(seed % 3 == 0), COMPILERS[seed % 3 == 0]
    outline, first = first_plan(rng, compiler)
    run = first.start()
    for _ in range(6):
        if run.ready:
            work_a_round(rng, run, world)
        if run.status == "failed" and rng.random() < 0.7:
            with suppress(RunError):
                run = run.retry()
                seen["retried"] += 1
        runs = [run]
        for revision in [cut_short(rng, outline, run), changed(rng, outline)]:
            try:
                revised = compiler.compile(written(revision), continuing=runs[0])
            except ExecutionPlanRejected as rejection:
                seen["refused"] += any(found.code == "history-changed" for found in rejection.diagnostics)
            else:
                runs.append(revised.resume(revised.adopt(runs[0]).to_dict()))
                if runs[-1].status != "done":
                    outline, run = revision, runs[-1]
                seen["revised"] += 1
        for finished in (each for each in runs if each.status == "done"):
            assert world.doubts() == [], (seed, finished.plan.to_dict(), finished.to_dict())
            seen["done"] += finished.plan.revision > 1


def test_no_mix_of_revisions_and_retries_gets_unreviewed_work_past_a_gate():
    seen = Counter()
    for seed in range(RUNS):
        live(seed, seen)
    assert min(seen[event] for event in ("retried", "refused", "revised", "done")) > RUNS // 4, seen

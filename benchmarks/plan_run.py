"""Measure `plan-run` on large runs and on many, as a user calls it. Each figure is the CPU time of a whole process.

python benchmarks/plan_run.py [--items N] [--runs N] [--repeats N]
"""

import argparse
import json
import os
import resource
import subprocess
import sysconfig
import tempfile
from contextlib import chdir
from pathlib import Path

from plan_compiler import WaitForAnswer, compile
from plan_compiler.engines.local import Runner
from plan_compiler.workers.project_runs import ProjectRuns

PLAN_RUN = Path(sysconfig.get_path("scripts"), "plan-run")
YES = '{"approved": true}'
CONFIG = """
[project]
store = "runs.db"
[kinds.batch]
schema = { type = "object", required = ["bills"], properties.bills = { type = "array", items.type = "integer" } }
[kinds.approval]
schema = { type = "object", required = ["approved"], properties.approved.type = "boolean" }
llm_emitted = false
concurrent = true
[kinds.payment]
schema = { type = "string" }
llm_emitted = false
concurrent = true
[[gates]]
before = "payment"
given = "batch"
items = "bills"
kind = "approval"
field = "approved"
value = true
[workers.kinds]
approval = { person = true }
payment = { command = ["echo", "paid"] }
"""
APPROVED = {"type": "artifact_field_equals", "field": "approved", "value": True}
PLAN = {
    "goal": "Pay the bills",
    "inputs": [{"name": "due", "kind": "batch"}],
    "stages": [
        {"id": "each", "for_each": {"artifact": "due", "field": "bills", "as": "bill", "start": "ask"}},
        {"id": "ask", "prompt": "Pay it?", "produces": "decision", "kind": "approval", "needs": ["bill"]},
        {"id": "pay", "produces": "receipt", "kind": "payment", "needs": ["bill"]},
    ],
    "edges": [
        {"from": "each", "to": "done"},
        {"from": "ask", "to": "pay", "condition": APPROVED},
        {"from": "ask", "to": "done"},
    ],
}


def seconds(*words):
    def used():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, done = used(), subprocess.run([PLAN_RUN, *words], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        raise SystemExit(done.stderr)
    return used() - before


def start(name, items):
    Path("due.json").write_text(json.dumps({"bills": list(range(items))}))
    return seconds("start", name, "plan.json", "--input", "due=due.json")


def store_a_run(name, items, questions):
    """Store a run in which all but the first few items have been paid."""

    async def work(step):
        if step.stage.id == "ask" and step.item[0] < questions:
            raise WaitForAnswer("Pay it?")
        return json.loads(YES) if step.stage.id == "ask" else "paid"

    plan = compile(Path("plan.json"))
    saved = Runner(plan, work).run({"due": {"bills": list(range(items))}})["run"]
    Runner(plan, work, file="runs.db", name=name).run(saved=saved)


def compare_answer_with_status(name, what, repeats):
    status = min(seconds("status", name) for _ in range(repeats))
    answer = min(seconds("answer", name, f"each#1[{item}]/ask#1", YES) for item in range(repeats))
    print(f"{what}: status {status:.2f} s, answer and pay {answer:.2f} s, {answer / status:.2f}x (aim: 1.5x)")


def main(items, runs, repeats):
    Path("artifacts.config.toml").write_text(CONFIG)
    PLAN["stages"][0]["for_each"]["max_items"] = items
    Path("plan.json").write_text(json.dumps(PLAN))
    project, plan = ProjectRuns(), compile(Path("plan.json"))
    for count in (1, runs):
        for number in range(len(project.store.names()), count):
            project.start(f"small-{number}", plan, {"due": {"bills": [1]}})
        print(f"list of {count:,}: {min(seconds('list') for _ in range(repeats)):.2f} s")
    base, few, many = (start(f"open-{count}", count) for count in (1, items // 4, items))
    growth = (many - base) / (few - base)
    print(f"start: 1 question {base:.2f} s, {items // 4:,} {few:.2f} s, {items:,} {many:.2f} s; {growth:.1f}x for 4x")
    compare_answer_with_status(f"open-{items}", f"{items:,} items that wait", repeats)
    store_a_run("paid", items, repeats + 1)
    compare_answer_with_status("paid", f"{items:,} items that are paid", repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in (("--items", 10_000), ("--runs", 1_000), ("--repeats", 3)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["XDG_STATE_HOME"] = str(Path(folder, "state"))
        main(options.items, options.runs, options.repeats)

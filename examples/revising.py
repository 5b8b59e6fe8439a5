"""A plan that is sent back for its budget, and is revised when a stage fails. It needs no key.

python examples/revising.py FOLDER      # writes both locks there
"""

import json
import sys
from pathlib import Path

from plan_compiler import ExecutionPlanCompiler, Gate, Lock, Registry

REGISTRY = Registry(
    Registry.bundled().kinds,
    gates=[Gate(kind="review_report", field="verdict", value="pass", after="code_change")],
    max_steps=20,
)
PASSES = {"type": "artifact_field_equals", "field": "verdict", "value": "pass"}


def stage(name, prompt, slot, kind, **keys):
    return {"id": name, "prompt": prompt, "produces": slot, "kind": kind, **keys}


def first_plan(tries):
    reads = {"needs": ["notes"], "optional_needs": ["review"]}
    stages = [
        stage("study", "Find where orders are stored.", "notes", "analysis"),
        stage("edit", "Add the column.", "patch", "code_change", **reads, max_visits=tries),
        stage("migrate", "Generate the migration.", "migration", "code_change", needs=["notes"]),
        stage("review", "Review both changes.", "review", "review_report", needs=["patch", "migration"]),
    ]
    edges = [
        {"from": "study", "to": "edit"},
        {"from": "edit", "to": "migrate"},
        {"from": "migrate", "to": "review"},
        {"from": "review", "to": "done", "condition": PASSES},
        {"from": "review", "to": "edit"},
    ]
    return {"goal": "Add a currency to orders", "stages": stages, "edges": edges}


def with_a_handler(plan, then):
    handler = stage("by_hand", "Write the migration by hand.", "migration", "code_change", needs=["notes"])
    edges = [
        {"from": "migrate", "to": "by_hand", "condition": {"type": "stage_failed"}},
        {"from": "by_hand", "to": then},
    ]
    return plan | {"stages": [*plan["stages"], handler | {"overwrites": True}], "edges": plan["edges"] + edges}


def scripted_architect(messages):
    """Stands in for a model: it asks for too many tries, and later forgets the review, until it is told."""
    told = messages[-1]["content"] if messages[1:] else ""
    if "The generator crashed" in messages[0]["content"]:
        return json.dumps(with_a_handler(first_plan(3), "review" if "gate-bypassed" in told else "done"))
    return json.dumps(first_plan(3 if "over-budget" in told else 50))


def drive(run):
    """Stands in for the stages' models: generating the migration fails."""
    while run.ready:
        step = run.ready[0]
        print(f"ran {step.id}")
        if step.stage.id == "migrate":
            run.fail(step.id, "The generator crashed.")
        else:
            more = {"code_change": {"files": ["orders.py"]}, "review_report": {"verdict": "pass"}}
            run.advance(step.id, {"summary": "Done.", **more.get(step.stage.kind, {})})
    print(f"the run ended {run.status}")
    return run


def locked(draft, path):
    for attempt in draft.attempts:
        print(f"sent back: {attempt.rejection.diagnostics[0].code}" if attempt.rejection else "accepted")
    draft.plan.lock().write(path)
    return Lock.read(path).plan


def main(folder):
    compiler = ExecutionPlanCompiler(REGISTRY, strict=True)
    plan = locked(compiler.draft("Add a currency to orders", scripted_architect), Path(folder, "plan-1.lock.json"))
    run = drive(plan.start())
    revised = locked(
        compiler.redraft(run, "Get round the failure.", scripted_architect), Path(folder, "plan-2.lock.json")
    )
    drive(revised.adopt(run))


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)

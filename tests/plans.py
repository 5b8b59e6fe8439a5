"""Short ways to write a plan and to read its verdict."""

import subprocess
from pathlib import Path

import jsonpatch

from plan_compiler import ExecutionPlanRejected, Registry, compile

ROOT = Path(__file__).parent.parent
BUNDLED = Registry.bundled()
FAILS = {"type": "stage_failed"}
EXHAUSTED = {"type": "visits_exhausted"}
NOTE = {"summary": "s"}
PATCH = {"summary": "s", "files": []}


def stage(name, kind="analysis", **keys):
    return {"id": name, "produces": name, "kind": kind} | keys


def edge(source, target, condition=None):
    return {"from": source, "to": target} | ({"condition": condition} if condition else {})


def plan(stages, *edges, **keys):
    return {"goal": "g", "stages": stages, "edges": [edge(*parts) for parts in edges]} | keys


def chain(*stages, **keys):
    names = [entry["id"] for entry in stages]
    return plan(list(stages), *zip(names, [*names[1:], "done"], strict=True), **keys)


def equals(field, value, **keys):
    return {"type": "artifact_field_equals", "field": field, "value": value} | keys


def compare(field, op, value, **keys):
    return {"type": "artifact_field_compare", "field": field, "op": op, "value": value} | keys


def filled(slot):
    return {"type": "artifact_validated", "artifact": slot}


def negation(condition):
    return {"type": "not", "condition": condition}


def review_loop(**keys):
    stages = [
        stage("write", "code_change", **{"optional_needs": ["review"], "max_visits": 2} | keys),
        stage("review", "review_report", needs=["write"]),
    ]
    return plan(stages, ("write", "review"), ("review", "done", equals("verdict", "pass")), ("review", "write"))


def verdict(value):
    return {"summary": "s", "verdict": value}


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def diagnostics(source, registry=BUNDLED, **options):
    try:
        return compile(source, registry=registry, **options).warnings
    except ExecutionPlanRejected as rejected:
        return rejected.diagnostics


def errors(source, registry=BUNDLED, **options):
    return [found for found in diagnostics(source, registry, **options) if found.severity == "error"]


def codes(source, registry=BUNDLED, **options):
    return [found.code for found in errors(source, registry, **options)]


def patched(data, found, registry=BUNDLED):
    """The plan with a diagnostic's fix applied. Fails unless that leaves fewer faults like it."""
    fixed = jsonpatch.apply_patch(data, found.fix.patch)

    def alike(source):
        return sum(
            (other.code, other.message) == (found.code, found.message) for other in diagnostics(source, registry)
        )

    assert alike(fixed) < alike(data)
    assert len(fixed["stages"]) == len(data["stages"])
    return fixed


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "state")
    return git(folder, "rev-parse", "HEAD")

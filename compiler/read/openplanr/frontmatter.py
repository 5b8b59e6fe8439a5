"""The frontmatter keys of each file. Real files stray from them, so straying is only a warning."""

from collections.abc import Hashable, Iterator
from functools import cache
from typing import Final

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.read.shape import ShapeChecker

VERSIONS: Final = ("1.0.0", "1.7.0")
AGENTS: Final = {"UI": ("frontend-agent",), "Tech": ("backend-agent", "db-agent")}
_SPEC_STATUSES: Final = (
    "pending",
    "shaping",
    "shaped",
    "decomposing",
    "decomposed",
    "ready-for-pipeline",
    "in-pipeline",
    "done",
)
_WORK_STATUSES: Final = ("pending", "in-progress", "implementing", "blocked", "done")


def schema_drift(front: Document, role: str, version: str) -> Iterator[Fault]:
    """Yield a warning for each wrong key. Entries of a list that are wrong alike share one."""
    alike: dict[Hashable, list[Fault]] = {}
    for fault in _checker(role, version).faults(front.data):
        alike.setdefault((fault.subject, *(key for key in fault.place if isinstance(key, str))), []).append(fault)
    for fault, *others in alike.values():
        message = fault.message + (f" (and {len(others):,} more like it)" if others else "")
        yield evolve(fault, code=Code.SCHEMA_DRIFT, message=message, span=front.span_of(fault))


def _text(description: str, pattern: str = "") -> Json:
    return {"description": description, "type": "string", "pattern": pattern}


def _choice(description: str, *values: str) -> Json:
    return {"description": description, "enum": list(values)}


def _list(description: str, items: Json = None) -> Json:
    return {"description": f"a list of {description}", "type": "array", "items": items or _text("a string")}


def _object(title: str, required: dict[str, Json], optional: dict[str, Json] | None = None) -> Json:
    return {
        "title": title,
        "description": f"a map with {', '.join(f'`{key}`' for key in required)}",
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }


def _left_to_the_rules(description: str) -> Json:
    """Return a schema that takes any value, for a key whose wrong value another check reports as an error."""
    return {"description": description}


@cache
def _checker(role: str, version: str) -> ShapeChecker:
    return ShapeChecker(_marker() if role == "marker" else _page(role, is_newer=version != VERSIONS[0]))


def _page(role: str, is_newer: bool) -> Json:
    prefix = {"spec": "SPEC", "story": "US", "task": "T"}[role]
    date = _text("a date as YYYY-MM-DD", "^[0-9]{4}-[0-9]{2}-[0-9]{2}$")
    priority = _choice("the priority", "P0", "P1", "P2", "P3")
    required = {
        "id": _text(f"an id such as {prefix}-001", f"^{prefix}-[0-9]{{3{',' * is_newer}}}$"),
        "title": _text("a title", r"\S"),
        "slug": _text("lower-case words joined by single hyphens", "^[a-z0-9]+(-[a-z0-9]+)*$"),
        "schemaVersion": _left_to_the_rules(f"the version of the format, {' or '.join(VERSIONS)}"),
        "status": _choice("the status", *(_SPEC_STATUSES if role == "spec" else _WORK_STATUSES)),
        "created": date,
        "updated": date,
    }
    optional = dict.fromkeys(("kanbanosId", "contentHash", "githubIssue", "linearIssueIdentifier"), True)
    newer: dict[str, Json]
    if role == "spec":
        required |= {"priority": priority, "ui_files": _list("PNG paths"), "tech_dependencies": _list("strings")}
        optional |= {"milestone": _text("a milestone"), "po": _text("the owner")}
        newer = {"specificationContract": _text("a contract's name"), "review_specialists": _list("reviewers")}
    elif role == "story":
        required["specId"] = _left_to_the_rules("the id of the spec")
        optional["priority"] = priority
        criterion = _object(
            "criterion", {"id": _text("an id such as AC-001", "^AC-[0-9]{3,}$"), "statement": _text("a statement")}
        )
        newer = {"acceptanceCriteria": _list("criteria, each with `id` and `statement`", criterion)}
    else:
        required |= {
            "storyId": _left_to_the_rules("the id of the task's story"),
            "specId": _left_to_the_rules("the id of the spec"),
            "type": _choice("the type of work", *AGENTS),
            "agent": _choice("the agent", *(agent for agents in AGENTS.values() for agent in agents)),
        }
        optional["rationale"] = _text("the reason for the task")
        (required if is_newer else optional)["dependsOn"] = _left_to_the_rules("a list of task ids, which may be empty")
        entry = _object("entry", {"repositoryKey": _text("`project` for this repository"), "path": _text("a path")})
        newer = {
            "preserve": _list("paths", entry | {"type": ["object", "string"]}),
            "acceptanceRefs": _list("criterion ids"),
        }
        newer |= {"reviewRisks": _list("words"), "browserSurfaces": _list("words")}
    return _object(role, required, optional | (newer if is_newer else {}))


def _marker() -> Json:
    count = {"description": "a whole number", "type": "integer", "minimum": 0}
    required = {
        "shipped_at": _text("a time in UTC"),
        "pipeline_version": _text("a version"),
        "mode": _choice("the mode", "spec-driven", "default"),
        "feature": _text("the spec's slug"),
        **dict.fromkeys(("tasks_executed", "tasks_failed", "duration_seconds"), count),
        "qa_gate_status": _choice("the result of QA", "passed", "failed", "skipped"),
        **dict.fromkeys(("agents_invoked", "error_reports"), _list("strings")),
        **dict.fromkeys(("devops_status", "docs_status"), _choice("the status", "generated", "skipped")),
        "snapshot_status": _choice("the status", "refreshed", "skipped"),
    }
    return _object("marker", required, {"runtime": True, "dispatch_style": True})

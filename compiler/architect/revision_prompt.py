"""Tell an architect about the run whose plan it revises. What a stage wrote goes in as short JSON data."""

import json
from collections.abc import Iterator
from itertools import islice
from string import Template
from typing import Final

from plan_compiler.architect.prompt import plan_text
from plan_compiler.base.json_values import Json
from plan_compiler.prompts import bundled_text
from plan_compiler.read.dependencies import is_lowered
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run

_MOST_STEPS: Final = 20
_MOST_FIELDS: Final = 12
_MOST_ITEMS: Final = 3
# Sizes, as rough numbers of characters.
_ROOM_FOR_A_STEP: Final = 600
_ROOM_FOR_A_REASON: Final = 2000
_LEAST_ROOM: Final = 40


def revision_request(run: Run, why: str) -> str:
    """Return the end of the prompt for a revision. Only the plan and its list of stages grow with the run."""
    if not isinstance(run, Run):
        raise TypeError(f"a revision continues a `Run`, not a {type(run).__name__}; `resume` a saved one first")
    if not isinstance(why, str) or not why.strip():
        raise ValueError("`why` must say, in text, why the plan is to change")
    if is_lowered(run.plan.to_dict()):
        raise ValueError("an architect writes native plans only; edit this plan's files, and compile with `continuing`")
    return Template(bundled_text("architect_revision.md")).substitute(
        plan=plan_text(_as_an_architect_writes(run.plan)),
        account="\n".join(map(_line, _account(run))),
        why=_line(_abridged(why, _ROOM_FOR_A_REASON)),
    )


def _as_an_architect_writes(plan: CompiledPlan) -> Json:
    """Return the plan as data, with its start listed first and without the keys that say nothing."""
    data = plan.to_dict()
    stages = sorted(data["stages"], key=lambda stage: stage["id"] != data["start"])
    for stage in stages:
        for key in ("needs", "optional_needs", "overwrites"):
            if not stage.get(key):
                stage.pop(key, None)
    return {"goal": data["goal"], "inputs": data["inputs"], "stages": stages, "edges": data["edges"]}


def _account(run: Run) -> Iterator[Json]:
    saved = run.to_dict()
    yield {"status": run.status, "reason": _abridged(run.reason, _ROOM_FOR_A_REASON)}
    yield {"steps_by_stage": run.visits}
    for key, entries in (("log", saved["log"]), ("retried", saved["retried"])):
        if len(entries) > _MOST_STEPS:
            yield {key: f"{len(entries) - _MOST_STEPS:,} earlier steps are not shown"}
        for entry in entries[-_MOST_STEPS:]:
            yield {key: {name: _abridged(value, _ROOM_FOR_A_STEP) for name, value in entry.items()}}
    yield {"ready": _abridged([step.id for step in run.ready[:_MOST_STEPS]], _ROOM_FOR_A_STEP)}


def _abridged(value: Json, room: int) -> Json:
    """Shorten a value to about `room` characters.

    Each field gets a share, so that a long summary leaves room for a verdict.
    """
    if len(json.dumps(value, ensure_ascii=False)) <= max(room, _LEAST_ROOM):
        return value
    if isinstance(value, str):
        return f"{value[: max(room, _LEAST_ROOM)]}..."
    if room <= _LEAST_ROOM or not isinstance(value, dict | list):
        return "..."
    if isinstance(value, list):
        shown = [_abridged(item, room // _MOST_ITEMS - 1) for item in value[:_MOST_ITEMS]]
        return [*shown, f"and {len(value) - len(shown):,} more"] if len(value) > len(shown) else shown
    share = room // min(len(value), _MOST_FIELDS) - _LEAST_ROOM
    fields = {_abridged(key, 0): _abridged(item, share) for key, item in islice(value.items(), _MOST_FIELDS)}
    return fields | ({"...": f"{len(value) - _MOST_FIELDS:,} more"} if len(value) > _MOST_FIELDS else {})


def _line(value: Json) -> str:
    """Write a value as one line of JSON in which nothing can close the fence around it or pass for a tag."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(
        f"\\u{ord(char):04x}" if char == "<" else char if char.isprintable() else json.dumps(char)[1:-1]
        for char in text
    ).replace("``", "\\u0060\\u0060")

"""A saved run in a file, by itself or within an engine's result or status."""

from collections.abc import Iterator
from pathlib import Path

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.words import names
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import json_in
from plan_compiler.engines.schedule import status_of
from plan_compiler.render.subject import History, OpenStep, Visit
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.record import Succeeded
from plan_compiler.runtime.run import Run, RunHistory


def saved_run(path: Path, plan: CompiledPlan) -> Run:
    return _read(path, plan)[0]


def history_in(path: Path, plan: CompiledPlan) -> History:
    run, status = _read(path, plan)
    running, waiting = status.get("running") or [], status.get("waiting") or {}
    if not (isinstance(running, list) and all(isinstance(step, str) for step in running) and isinstance(waiting, dict)):
        raise UsageError(f"{path}: `running` is a list of step ids, and `waiting` an object with a question for each")
    if stale := [step for step in (*running, *waiting) if not run.is_open(step)]:
        raise UsageError(f"{path}: the run under `run` has no open step {names(stale, 'or')}; save both at one time")
    history = run.history
    steps = tuple(_open_steps(history, run.status, set(running), waiting))
    retried: dict[str, list[str]] = {}
    for entry in history.retried:
        retried.setdefault(entry.step, []).append(entry.reason)
    state = status_of(run, (), waiting)["status"]
    return History(state, run.reason, history.inputs, tuple(_visits(history)), steps, retried)


def _read(path: Path, plan: CompiledPlan) -> tuple[Run, dict[str, Json]]:
    """The run, and what stands around it."""
    data = json_in(path, MAX_STORED_BYTES)
    is_wrapped = isinstance(data, dict) and "run" in data and "run_version" not in data
    try:
        return (plan.resume(data["run"]), data) if is_wrapped else (plan.resume(data), {})
    except RunError as error:
        raise UsageError(f"{path}: {error}") from None


def _visits(history: RunHistory) -> Iterator[Visit]:
    answered = {
        due.id: (due.inputs, result.artifact, None)
        if isinstance(result, Succeeded)
        else (due.inputs, ABSENT, result.reason)
        for due, result in history.log
    }
    for stage, item, outcome, edge, step in history.trail:
        yield Visit(stage, item, outcome, edge, step, *answered[step]) if step else Visit(stage, item, outcome, edge)


def _open_steps(history: RunHistory, status: str, running: set[str], waiting: dict[str, Json]) -> Iterator[OpenStep]:
    for due in history.open_steps:
        step = due.id, due.stage.id, due.owner.item, due.inputs
        if due.id in waiting:
            yield OpenStep(*step, "waiting", waiting[due.id])
        elif due.id in running:
            yield OpenStep(*step, "running")
        else:
            yield OpenStep(*step, "ready" if status == "running" else "unanswered")

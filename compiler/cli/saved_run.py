"""This module reads a run: from the local runner's file, a saved run, or an engine's result or status."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.words import names
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import json_in
from plan_compiler.render.plan_view import History, OpenStep, Visit
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.record import Succeeded
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.run_history import RunHistory


def saved_run(path: Path, plan: CompiledPlan) -> Run:
    return _read(path, plan)[0]


def history_in(path: Path, plan: CompiledPlan) -> History:
    run, status = _read(path, plan)
    running, waiting = status.get("running") or [], status.get("waiting") or {}
    if not (isinstance(running, list) and all(isinstance(step, str) for step in running) and isinstance(waiting, dict)):
        raise UsageError(f"{path}: `running` is a list of step ids, and `waiting` an object with a question for each")
    if stale := [step for step in (*running, *waiting) if not (run.is_open(step) or step in run.questions)]:
        raise UsageError(f"{path}: the run under `run` has no open step {names(stale, 'or')}; save both at one time")
    return history_of(run, status)


def history_of(run: Run, status: Mapping[str, Json]) -> History:
    """Return what the page shows of a run. Only the engine's status can tell which steps are running."""
    # A run that an older release saved has no questions, and its status names each one by its step.
    waiting = {step: asked for step, asked in (status.get("waiting") or {}).items() if step not in run.questions}
    waiting |= {question.step: question.value for question in run.questions.values()}
    history = run.history
    steps = tuple(_open_steps(history, run.status, set(status.get("running") or ()), waiting))
    known = run.record.steps.items()
    retried = {step: [failure.reason for failure in record.taken_back] for step, record in known if record.taken_back}
    state: Literal["running", "waiting", "done", "failed"] = run.status
    if state == "running" and all(step.state == "waiting" for step in steps):
        state = "waiting"
    return History(state, run.reason, history.inputs, tuple(_visits(history)), steps, retried)


def _read(path: Path, plan: CompiledPlan) -> tuple[Run, Mapping[str, Json]]:
    """Return the run, and the engine's status if the file has one."""
    # Checking a plan should not wait for the runner to load.
    from plan_compiler.engines.local import is_run_file, read_run_file

    if is_run_file(path):
        try:
            stored = read_run_file(path, plan)
        except RunError as error:
            raise UsageError(error) from None
        return stored.run, stored.status
    data = json_in(path, MAX_STORED_BYTES)
    is_wrapped = isinstance(data, dict) and "run" in data and "run_version" not in data
    try:
        return (plan.resume(data["run"]), data) if is_wrapped else (plan.resume(data), {})
    except RunError as error:
        raise UsageError(f"{path}: {error}") from None


def _visits(history: RunHistory) -> Iterator[Visit]:
    results = {result.step: result for result in history.record.log}
    for event in history.trail:
        where = event.stage, event.frame.item, event.outcome, event.edge
        if event.step is None:
            yield Visit(*where)
        elif isinstance(result := results[event.step], Succeeded):
            yield Visit(*where, event.step, history.inputs_of(event.step), history.artifact_of(result))
        else:
            yield Visit(*where, event.step, history.inputs_of(event.step), failure=result.reason)


def _open_steps(history: RunHistory, status: str, running: set[str], waiting: dict[str, Json]) -> Iterator[OpenStep]:
    for due in history.open_steps:
        step = due.id, due.stage.id, due.owner.item, due.inputs
        if due.id in waiting:
            yield OpenStep(*step, "waiting", waiting[due.id])
        elif due.id in running:
            yield OpenStep(*step, "running")
        else:
            yield OpenStep(*step, "ready" if status == "running" else "unanswered")

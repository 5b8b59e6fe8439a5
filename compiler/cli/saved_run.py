"""Read a run: from the local runner's file, a saved run, or an engine's result or status."""

from collections.abc import Mapping
from pathlib import Path

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.limits import MAX_STORED_BYTES
from plan_compiler.base.words import names
from plan_compiler.cli.console import UsageError
from plan_compiler.cli.file_arguments import json_in
from plan_compiler.render.run_view import RunView
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run, state_of


def saved_run(path: Path, plan: CompiledPlan) -> Run:
    return _read(path, plan)[0]


def describe_saved_run(path: Path, plan: CompiledPlan) -> RunView:
    from plan_compiler.workers.run_describer import describe_run

    run, status = _read(path, plan)
    running, waiting = status.get("running") or [], status.get("waiting") or {}
    if not _is_list_of_ids(status.get("interrupted") or []):
        raise UsageError(f"{path}: `interrupted` is a list of step ids")
    if not (_is_list_of_ids(running) and isinstance(waiting, dict)):
        raise UsageError(f"{path}: `running` is a list of step ids, and `waiting` an object with a question for each")
    state = state_of(run)
    if stale := [
        step for step in (*running, *waiting) if not (step in state.open_steps or step in state.record.questions)
    ]:
        raise UsageError(f"{path}: the run under `run` has no open step {names(stale, 'or')}; save both at one time")
    return describe_run(run, status)


def _is_list_of_ids(steps: Json) -> bool:
    return isinstance(steps, list) and all(isinstance(step, str) for step in steps)


def _read(path: Path, plan: CompiledPlan) -> tuple[Run, Mapping[str, Json]]:
    """Return the run, and the engine's status if the file has one."""
    # Checking a plan should not wait for the runner to load.
    from plan_compiler.engines.stored_runs import is_run_file, read_run_file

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

"""Read a stored run as it stands, and change nothing."""

import os
import time
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from plan_compiler.engines.database import DatabaseError, NotADatabase
from plan_compiler.engines.driver import Driver
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.status import Status, status_of
from plan_compiler.engines.store import Store
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.state import RunState


@frozen
class StoredRun:
    """A run and its status. The plan is `run.plan`."""

    run: Run
    status: Status


def as_it_stands(state: RunState, *, is_live: bool) -> StoredRun:
    """Return a view of the run or, if a deadline has passed that nobody has noticed, a copy in which it has."""
    now, deadlines = time.time(), (question.deadline for question in state.record.questions.values())
    if not state.has_ended and any(deadline is not None and deadline <= now for deadline in deadlines):
        state = state.copy()
        Driver(state, Policies(state.plan)).questions.expire(now)
        state.listener = None
    return StoredRun(Run(state), status_of(state, is_live=is_live))


def read_run_file(
    path: str | os.PathLike[str], plan: CompiledPlan | None = None, *, name: str | None = None
) -> StoredRun:
    """Read a run as it stands, even while a runner is at work on it. `name` says which, if the file has several.

    The file has the run's plan, unless it is of format 1. If `plan` is given, the run must belong to it.
    """
    log = Store(path).log(name)
    try:
        log.read(plan)
        return as_it_stands(log.state if plan is None else log.state_on(plan), is_live=log.is_live)
    finally:
        log.database.close()


def is_run_file(path: str | os.PathLike[str]) -> bool:
    """Tell whether the path is a regular file that holds runs, in any format."""
    if Path(path).is_file():
        with suppress(DatabaseError):
            try:
                return bool(Store(path).names())
            except NotADatabase:
                from plan_compiler.old_formats.run_files import is_old_run_file

                return is_old_run_file(Path(path))
    return False

"""Read the local runner's files of formats 1 and 2, which are JSON Lines.

In format 2, the first line has `run_file_version`, the plan's `lock`, and the head of the `run`. Each later line has
either `events` or `seen`. In format 1, the first line has `run_file_version` and `run`, a saved run with an empty log.
Each later line has `step`, and one of `artifact`, `failure`, `question` and `running`.
"""

import codecs
import json
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Final, TypeAlias

from attrs import evolve, frozen
from filelock import FileLock, Timeout

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.files import sync_folder
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal
from plan_compiler.old_formats.early_runs import no_result
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Asked
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import stage_in

_OPENING: Final = b'{"run_file_version":'

_Line: TypeAlias = dict[str, Any]


@frozen
class OldRunFile:
    saved: SavedRun
    #: The text of its plan's lock. Format 1 has none.
    lock: str | None


def is_old_run_file(path: Path) -> bool:
    """Tell whether the path is a regular file that begins as one of these does, even if a kill cut it short."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                first = file.read(len(_OPENING) + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            return bool(first) and _OPENING.startswith(first[: len(_OPENING)])
    return False


def read_old_run_file(path: Path, plan: CompiledPlan | None) -> OldRunFile | None:
    """Return None if no run has begun in the file. `plan` completes what a file of format 1 leaves out."""
    try:
        with path.open("rb") as file:
            lines = _lines(file)
            match next(lines, (0, None))[1]:
                case None:
                    return None
                case {"run_file_version": 1 as version, "run": dict(saved)} if type(version) is int:
                    return OldRunFile(_format_1(saved, lines, plan), None)
                case {"run_file_version": 2, "run": dict(head), "lock": dict(lock)}:
                    # Its ceiling was that of its lock, unless the run stated one.
                    saved_run = SavedRun.of({"max_cost": lock.get("max_cost"), **head}, list(_events(lines)))
                    return OldRunFile(saved_run, json.dumps(lock))
                case {"run_file_version": version} if version not in (1, 2):
                    raise RunError(f"it has format version {literal(version)}; 1 and 2 can be read")
            raise _damaged(1)
    except RunError as error:
        raise RunError(f"{path}: {error}") from None


@contextmanager
def out_of_use(path: Path) -> Iterator[None]:
    """Take the locks that the runners of those releases took, so that none writes to the file meanwhile."""
    lock, claim = (path.with_name(f".{path.name}.{suffix}") for suffix in ("lock", "claim"))
    with FileLock(lock):
        try:
            claimed = FileLock(claim).acquire(blocking=False)
        except Timeout:
            raise RunInUse(f"{path} is in use by a runner of an earlier release") from None
        with claimed:
            yield


@contextmanager
def replacement_for(path: Path) -> Iterator[Path]:
    """Give a path to write, which then takes the file's place in one step. A kill leaves one or the other whole."""
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.touch()
        shutil.copymode(path, draft)
        yield draft
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _lines(file: BinaryIO) -> Iterator[tuple[int, _Line]]:
    for number, text in enumerate(file, 1):
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            # A kill may cut off the last line. With other line endings inside, it is many whole lines instead.
            if not text.endswith(b"\n") and b"\r" not in text:
                break
            line = None
        if isinstance(line, dict):
            yield number, line
        elif text.strip():
            raise _damaged(number)


def _events(lines: Iterable[tuple[int, _Line]]) -> Iterator[Json]:
    for number, line in lines:
        if isinstance(line.get("events"), list):
            yield from line["events"]
        elif line.get("seen") is not True:
            raise _damaged(number)


def _format_1(head: Mapping[str, Any], lines: Iterable[tuple[int, _Line]], plan: CompiledPlan | None) -> SavedRun:
    log: list[_Line] = []
    waiting: dict[str, Json] = {}
    running: dict[str, bool] = {}
    stopped: list[str] = []
    for number, line in lines:
        match line:
            case {"step": str(step), "running": True}:
                pass
            case {"step": str(step), "running": False}:
                stopped.append(step)
            case {"step": str(step), "question": question}:
                waiting[step] = question
            case {"step": str(step), "artifact": _} | {"step": str(step), "failure": _}:
                log.append(line)
                waiting.pop(step, None)
            case _:
                raise _damaged(number)
        running[step] = line.get("running", False)
    cut_off = [*stopped, *(step for step, is_running in running.items() if is_running)]
    saved = SavedRun.from_dict({**head, "log": log, "retried": [*head.get("retried", ()), *map(no_result, cut_off)]})
    for step, question in waiting.items():
        # Only the plan knows whether a gate counts a question as work.
        stage = plan and plan.flow.stages.get(stage_in(step))
        is_work = bool(plan and stage and any(gate.after == stage.kind for gate in plan.gates))
        saved.record.add(Asked(step, step, question, is_work=is_work))
    return evolve(saved, unwatched=saved.unwatched | waiting.keys())


def _damaged(line: int) -> RunError:
    return RunError(f"it is damaged at line {line}, and is left as it is")

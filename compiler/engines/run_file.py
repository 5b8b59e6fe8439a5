"""This module reads and writes the local runner's file. Every format must open in every later release.

The file is JSON Lines. In format 2, the first line has `run_file_version`, an `id` that is new whenever the file is
written afresh, the plan's `lock`, and the head of the `run`. Each later line has either `events`, which count all
together or not at all, or `seen`, by which a runner confirms the lines that other processes have added.

In format 1, the first line has `run_file_version` and `run`, a saved run with an empty log. Each later line has `step`,
and one of `artifact`, `failure`, `question` and `running`.
"""

import codecs
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Final, TypeAlias

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.files import write_atomically
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.record import Asked
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import SavedRun, no_result, read_saved_run

RUN_FILE_VERSION: Final = 2
_OPENING: Final = b'{"run_file_version":'
# The first bytes hold the file's `id`. With the last ones, they tell whether it is still the file that was read.
_SAMPLE_BYTES: Final = 64

Line: TypeAlias = dict[str, Any]


@frozen
class RunFileContents:
    saved: SavedRun
    #: It is what `Lock.to_dict` returns, or None in format 1.
    lock: dict[str, Any] | None


def is_run_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the path is a regular file that begins as a run file of any format does."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return _first_bytes(file) == _OPENING
    return False


class RunFile:
    """A run file remembers how far it has been read or written. Only one process at a time may write to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # This is where the last whole line ends, and the number of that line.
        self._end = self._count = 0
        self._sample = b""

    def read(self, plan: CompiledPlan | None) -> RunFileContents | None:
        """Return None if no run has begun in the file. `plan` completes what a file of format 1 leaves out."""
        self._end = self._count = 0
        try:
            with self.path.open("rb") as file:
                if not _OPENING.startswith(_first_bytes(file)):
                    raise RunError("this is not a run file, and it is left as it is")
                lines = self._lines(file)
                return None if (head := next(lines, None)) is None else self._contents(head, lines, plan)
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            raise RunError(f"{self.path} is a folder, not a run file") from None
        except RunError as error:
            raise RunError(f"{self.path}: {error}") from None

    def read_new_lines(self) -> list[Line] | None:
        """Return the lines that others have added, or None if the file has been removed, replaced or damaged."""
        with suppress(FileNotFoundError, NotADirectoryError, RunError), self.path.open("rb") as file:
            if self._end and self._sample_of(file) == self._sample:
                return list(self._lines(file))
        return None

    def write(self, run: Run) -> None:
        """Write the file afresh, whole or not at all."""
        lock = run.plan.lock().to_dict()
        head = {"run_file_version": RUN_FILE_VERSION, "id": secrets.token_hex(8), "lock": lock, "run": run.head()}
        self._end, self._count, first, last = 0, 0, b"", b""

        def encoded() -> Iterator[bytes]:
            nonlocal first, last
            rest: Iterable[Line] = ({"events": [event]} for event in run.events_since(0))
            for line in map(_encoded, chain([head], rest)):
                first, last = first or line[:_SAMPLE_BYTES], (last + line[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
                self._end, self._count = self._end + len(line), self._count + 1
                yield line

        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._sample = b""
        write_atomically(self.path, encoded(), replace=True)
        self._sample = first + last

    def append(self, line: Line) -> bool:
        """Add a line and sync it to disk. It returns False if the file was removed or replaced before then."""
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open("r+b") as file:
            if self._sample_of(file) != self._sample:
                return False
            # Whatever lies past the last whole line was cut off by a kill or a full disk.
            file.truncate(self._end)
            content = (b"" if self._sample.endswith(b"\n") else b"\n") + _encoded(line)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            self._end, self._count = self._end + len(content), self._count + 1
            self._sample = self._sample[:_SAMPLE_BYTES] + (self._sample + content[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
            with self.path.open("rb") as again:
                return self._sample_of(again) == self._sample
        return False

    def _sample_of(self, file: BinaryIO) -> bytes:
        """Return the first bytes of the file and those before `_end`, where it leaves the file's position."""
        file.seek(0)
        first = file.read(min(_SAMPLE_BYTES, self._end))
        file.seek(self._end - len(first))
        return first + file.read(len(first))

    def _lines(self, file: BinaryIO) -> Iterator[Line]:
        file.seek(self._end)
        for text in file:
            try:
                line = json.loads(text)
            except (ValueError, RecursionError):
                # A kill may cut off the last line. With other line endings inside, it is many whole lines instead.
                if not text.endswith(b"\n") and b"\r" not in text:
                    break
                line = None
            self._end, self._count = self._end + len(text), self._count + 1
            if isinstance(line, dict):
                yield line
            elif text.strip():
                raise self._damaged()
        self._sample = self._sample_of(file)

    def _contents(self, head: Line, lines: Iterable[Line], plan: CompiledPlan | None) -> RunFileContents:
        match head:
            case {"run_file_version": version} if type(version) is not int or not 1 <= version <= RUN_FILE_VERSION:
                raise RunError(f"it has format version {literal(version)}; 1 to {RUN_FILE_VERSION} can be read")
            case {"run_file_version": 1, "run": dict(saved)}:
                return RunFileContents(self._format_1(saved, lines, plan), None)
            case {"run_file_version": 2, "run": dict(run), "lock": dict(lock)}:
                return RunFileContents(SavedRun.of(run, chain.from_iterable(map(self.events_in, lines))), lock)
        raise self._damaged()

    def events_in(self, line: Line) -> list[Json]:
        match line:
            case {"events": list(events)}:
                return events
            case {"seen": True}:
                return []
        raise self._damaged()

    def _format_1(self, head: Mapping[str, Any], lines: Iterable[Line], plan: CompiledPlan | None) -> SavedRun:
        log: list[Line] = []
        waiting: dict[str, Json] = {}
        running: dict[str, bool] = {}
        stopped: list[str] = []
        for line in lines:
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
                    raise self._damaged()
            running[step] = line.get("running", False)
        cut_off = [*stopped, *(step for step, is_running in running.items() if is_running)]
        saved = read_saved_run({**head, "log": log, "retried": [*head.get("retried", ()), *map(no_result, cut_off)]})
        if plan is None or plan.digest != saved.digest:
            for step, question in waiting.items():
                saved.record.add(Asked(step, step, question))
            return saved
        # Only the plan knows whether a gate counts a question as work.
        run = Run.from_saved(plan, saved)
        for step in filter(run.is_open, waiting):
            run.ask(step, waiting[step], None)
        return run.saved

    def _damaged(self) -> RunError:
        return RunError(f"it is damaged at line {self._count}, and is left as it is")


def _first_bytes(file: BinaryIO) -> bytes:
    return file.read(len(_OPENING) + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)[: len(_OPENING)]


def _encoded(line: Mapping[str, Json]) -> bytes:
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"

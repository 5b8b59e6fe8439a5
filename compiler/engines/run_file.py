"""The local runner's file. Every format must open in every later release, so a change needs a new version.

It is JSON Lines. The first has `run_file_version` and `run`, a saved run with an empty log. Each other has `step` and
one of `artifact`, `failure`, `question` and `running`. A line counts once its newline is written.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from plan_compiler.base.errors import RunError
from plan_compiler.base.files import write_atomically
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal

RUN_FILE_VERSION: Final = 1
_OPENING: Final = b'{"run_file_version":'


class Stored(NamedTuple):
    #: As `Run.to_dict()`.
    saved: dict[str, Any]
    waiting: dict[str, Json]
    #: The steps that were under way when it was last written.
    running: list[str]
    #: Those, and each other step that has ever been cut off.
    cut_off: list[str]


class RunFile:
    """To write, hold its claim, and `read` or `replace` it first."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        # Where the last whole line ends.
        self._length = 0

    def read(self) -> Stored | None:
        """None if no run has begun in it."""
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return None
        except IsADirectoryError:
            raise RunError(f"{self.path} is a folder, not a run file") from None
        if not _OPENING.startswith(content[: len(_OPENING)]):
            raise RunError(f"{self.path} is not a run file, and is left as it is")
        self._length = content.rfind(b"\n") + 1
        lines = content.split(b"\n")[:-1]
        return self._parse(lines) if lines else None

    def replace(self, saved: Mapping[str, Any], waiting: Mapping[str, Json]) -> None:
        head = {"run_file_version": RUN_FILE_VERSION, "run": {**saved, "log": []}}
        asked = ({"step": step, "question": question} for step, question in waiting.items())
        content = b"".join(map(_line, (head, *saved["log"], *asked)))
        write_atomically(self.path, content, replace=True)
        self._length = len(content)

    def append(self, step_id: str, key: str, value: Json) -> None:
        line = _line({"step": step_id, key: value})
        with self.path.open("r+b") as file:
            # Whatever lies past it was cut off by a kill or a full disk.
            file.truncate(self._length)
            file.seek(self._length)
            file.write(line)
            file.flush()
            if key != "running":
                os.fsync(file.fileno())
        self._length += len(line)

    def _parse(self, lines: list[bytes]) -> Stored:
        match _value(lines[0]):
            case {"run_file_version": version} if type(version) is not int or version != RUN_FILE_VERSION:
                raise RunError(f"{self.path} has format version {literal(version)}; {RUN_FILE_VERSION} can be read")
            case {"run": dict(saved)}:
                log = saved["log"] = []
            case _:
                raise self._damaged(1)
        waiting: dict[str, Json] = {}
        running: dict[str, bool] = {}
        stopped: list[str] = []
        for number, line in enumerate(lines[1:], 2):
            match entry := _value(line):
                case {"step": str(step), "running": True}:
                    pass
                case {"step": str(step), "running": False}:
                    stopped.append(step)
                case {"step": str(step), "question": question}:
                    waiting[step] = question
                case {"step": str(step), "artifact": _} | {"step": str(step), "failure": _}:
                    log.append(entry)
                    waiting.pop(step, None)
                case _:
                    raise self._damaged(number)
            running[step] = entry.get("running", False)
        under_way = [step for step, is_running in running.items() if is_running]
        return Stored(saved, waiting, under_way, stopped + under_way)

    def _damaged(self, number: int) -> RunError:
        return RunError(f"{self.path} is damaged at line {number}, and is left as it is")


def _line(entry: Mapping[str, Json]) -> bytes:
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _value(line: bytes) -> Json:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None

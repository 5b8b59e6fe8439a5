"""The formats of a saved run. Every one must open in every later release, so a change needs a new version."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Final

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import ABSENT, Json, comparable
from plan_compiler.base.words import clipped

RUN_VERSION: Final = 2
#: In `retried`, the failure of a step whose handler has been called. The entry goes once the step has a result.
NO_RESULT: Final = "it was started, and gave no result"


@frozen
class Entry:
    """What came of a step: an artifact, or the reason for its failure."""

    step: str
    artifact: Json = ABSENT
    failure: str | None = None

    def to_dict(self) -> dict[str, Json]:
        return {"step": self.step} | (
            {"artifact": self.artifact} if self.failure is None else {"failure": self.failure}
        )


@frozen
class SavedRun:
    digest: str
    inputs: Mapping[str, Json]
    log: tuple[Entry, ...]
    #: The failures that `retry` took back, and the steps that were started and have no result.
    retried: tuple[Entry, ...] = ()

    def to_dict(self) -> dict[str, Json]:
        log, retried = ([entry.to_dict() for entry in entries] for entries in (self.log, self.retried))
        return {
            "run_version": RUN_VERSION,
            "digest": self.digest,
            "inputs": self.inputs,
            "log": log,
            "retried": retried,
        }


def read_saved_run(saved: Mapping[str, Any]) -> SavedRun:
    if not isinstance(saved, Mapping) or "run_version" not in saved:
        raise _misshapen()
    if type(version := saved["run_version"]) is not int or version not in _READERS:
        raise RunError(f"the saved run has format version {clipped(repr(version))}; 1 to {RUN_VERSION} can be read")
    return _READERS[version](saved)


def steps_lacking(given: Mapping[str, Any], own: Mapping[str, Any]) -> list[str]:
    """The steps of which one saved run, `own`, records a result or a start that the other does not."""
    theirs, ours = ([*saved["log"], *saved.get("retried", ())] for saved in (given, own))
    steps, left = {entry["step"] for entry in theirs}, Counter[Hashable](map(comparable, theirs))
    lacking = []
    for entry in ours:
        left[fact := comparable(entry)] -= 1
        if entry["step"] not in steps or (left[fact] < 0 and entry.get("failure") != NO_RESULT):
            lacking.append(entry["step"])
    return list(dict.fromkeys(lacking))


def no_result(step_id: str) -> Entry:
    return Entry(step_id, failure=NO_RESULT)


def _format_1(saved: Mapping[str, Any]) -> SavedRun:
    """It had no retries, and its step ids are those of the main flow."""
    return _format_2({**saved, "retried": []})


def _format_2(saved: Mapping[str, Any]) -> SavedRun:
    match saved:
        case {"digest": str(digest), "inputs": inputs, "log": [*log], "retried": [*retried]}:
            return SavedRun(digest, inputs, tuple(map(_entry, log)), tuple(map(_entry, retried)))
    raise _misshapen()


def _entry(entry: Json) -> Entry:
    match entry:
        case {"step": str(step), "artifact": artifact} if len(entry) == 2:
            return Entry(step, artifact)
        case {"step": str(step), "failure": str(reason)} if len(entry) == 2:
            return Entry(step, failure=reason)
    raise RunError("the saved run does not replay: an entry of `log` has `step`, and either `artifact` or `failure`")


def _misshapen() -> RunError:
    return RunError("a saved run is an object with `run_version`, `digest`, `inputs`, `log` and `retried`")


_READERS: Final[Mapping[int, Callable[[Mapping[str, Any]], SavedRun]]] = {1: _format_1, 2: _format_2}

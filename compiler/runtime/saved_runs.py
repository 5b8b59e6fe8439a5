"""A saved run is a run as plain JSON. Every format must open in every later release, so a change needs a new version.

Format 1 has the `log` of results. Format 2 adds `retried`. Format 3 adds `events`, the rest of the record, in which a
result stands without its artifact. One reader serves all three: whatever `log` and `retried` say beyond `events`
becomes events with no times.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, TypeGuard

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, is_number
from plan_compiler.base.words import clipped, quote
from plan_compiler.plan.model import DONE
from plan_compiler.runtime.record import (
    Failed,
    Record,
    RunEvent,
    StepResult,
    Succeeded,
    cut_off_try,
    event_from_dict,
    event_to_dict,
)

RUN_VERSION: Final = 3
#: In `retried`, this is the failure of a step whose handler has been called and that has no result yet.
NO_RESULT: Final = "it was started, and gave no result"


@frozen
class SavedRun:
    """A run apart from its plan."""

    digest: str
    inputs: Mapping[str, Json]
    record: Record
    #: The monitor never bars these steps, nor `done` if it is listed: a release that had no monitor let them through.
    unwatched: frozenset[str] = frozenset()
    #: The digest leaves `max_cost` out, so the run keeps it, or a plan from the wrong config could lift it.
    ceiling: float | None = None

    @classmethod
    def of(cls, head: Mapping[str, Any], events: Iterable[Json] = ()) -> SavedRun:
        """Read a run that was stored as `Run.head()` and `Run.events_since(0)`."""
        return _saved_run(head, map(event_from_dict, events))

    def head(self) -> dict[str, Json]:
        """Return the keys that do not change as the run goes on."""
        unwatched = {"unwatched": sorted(self.unwatched)} if self.unwatched else {}
        ceiling = {} if self.ceiling is None else {"max_cost": self.ceiling}
        return {"run_version": RUN_VERSION, "digest": self.digest, "inputs": self.inputs, **unwatched, **ceiling}

    def to_dict(self) -> dict[str, Json]:
        """Return the newest format. The result shares the run's artifacts."""
        return {
            key: list(value) if isinstance(value, Iterator) else value for key, value in self.to_lazy_dict().items()
        }

    def to_lazy_dict(self) -> dict[str, Json]:
        """Return what `to_dict` does, with iterators for its lists, so that a long run can be encoded in pieces."""
        events = list(self.record.events)
        # The log tells all that there is to tell of the results at the end that have no time.
        while events and _stands(last := events[-1]) and last.at is None:
            events.pop()
        return self.head() | {
            "log": map(_entry, self.record.log),
            "retried": map(_entry, _retried(self.record)),
            "events": ({k: v for k, v in event_to_dict(event).items() if k != "artifact"} for event in events),
        }


def read_saved_run(saved: Mapping[str, Any]) -> SavedRun:
    """Read a saved run of any format, or raise `RunError`."""
    version = _version(saved)
    absent: dict[str, Json] = {key: [] for key, since in (("retried", 2), ("events", 3)) if version < since}
    match {**saved, **absent}:
        case {"log": [*entries], "retried": [*retried], "events": [*events]}:
            log, tried = [_result(entry) for entry in entries], [_result(entry) for entry in retried]
        case _:
            raise _misshapen()
    if version < 3:
        saved = {**saved, "unwatched": [DONE, *(result.step for result in (*log, *tried))]}
    told = list(_with_results(events, log))
    run = _saved_run(saved, told)
    untold = list(_untold(tried, run.record))
    return _saved_run(saved, [*untold, *told]) if untold else run


def no_result(step_id: str) -> dict[str, Json]:
    """Return the entry of `retried` for a step that was started."""
    return _entry(Failed(step_id, NO_RESULT))


def _version(saved: Mapping[str, Any]) -> int:
    if not isinstance(saved, Mapping) or "run_version" not in saved:
        raise _misshapen()
    if type(version := saved["run_version"]) is not int or not 1 <= version <= RUN_VERSION:
        raise RunError(f"the saved run has format version {clipped(repr(version))}; 1 to {RUN_VERSION} can be read")
    return version


def _saved_run(head: Mapping[str, Any], events: Iterable[RunEvent]) -> SavedRun:
    _version(head)
    match {"unwatched": [], "max_cost": None, **head}:
        case {"digest": str(digest), "inputs": inputs, "unwatched": [*unwatched], "max_cost": ceiling} if (
            ceiling is None or (is_number(ceiling) and 0 <= ceiling < math.inf)
        ):
            record = Record()
            for event in events:
                record.add(event)
            return SavedRun(digest, inputs, record, frozenset(map(str, unwatched)), ceiling)
    raise _misshapen()


def _with_results(events: Iterable[Json], log: Iterable[StepResult]) -> Iterator[RunEvent]:
    """Yield the events with their artifacts put back, and then the rest of the log."""
    results = iter(log)
    for data in events:
        event = event_from_dict({"artifact": None, **data} if isinstance(data, Mapping) else data)
        if _stands(event):
            match next(results, None), event:
                case Succeeded(step, artifact), Succeeded() if step == event.step:
                    event = Succeeded(step, artifact, event.at)
                case Failed(step, reason), Failed() if step == event.step:
                    event = Failed(step, reason, event.at)
                case _:
                    raise _unreplayable(f"`events` and `log` disagree about step {quote(event.step)}")
        yield event
    yield from results


def _untold(retried: Iterable[StepResult], record: Record) -> Iterator[RunEvent]:
    """Yield events for the entries of `retried` that the record does not account for."""
    told = Counter((failure.step, failure.reason) for failure in _retried(record))
    for entry in retried:
        if isinstance(entry, Succeeded):
            raise _unreplayable(f"`retried` has {quote(entry.step)}, which is no failure of it")
        if told[entry.step, entry.reason]:
            told[entry.step, entry.reason] -= 1
        elif entry.reason != NO_RESULT:
            yield Failed(entry.step, entry.reason, taken_back=True)
        elif not record.may_have_acted(entry.step):
            yield from cut_off_try(entry.step)


def _retried(record: Record) -> Iterator[Failed]:
    """Yield the failures that were taken back, and one for each started step of which nothing else tells."""
    yield from (event for event in record.events if isinstance(event, Failed) and event.taken_back)
    for step, known in record.steps.items():
        if known.may_have_acted and not (known.result or known.taken_back):
            yield Failed(step, NO_RESULT)


def _stands(event: RunEvent) -> TypeGuard[StepResult]:
    return isinstance(event, Succeeded) or (isinstance(event, Failed) and not event.taken_back)


def _entry(result: StepResult) -> dict[str, Json]:
    if isinstance(result, Succeeded):
        return {"step": result.step, "artifact": result.artifact}
    return {"step": result.step, "failure": result.reason}


def _result(entry: Json) -> StepResult:
    match entry:
        case {"step": str(step), "artifact": artifact} if len(entry) == 2:
            return Succeeded(step, artifact)
        case {"step": str(step), "failure": str(reason)} if len(entry) == 2:
            return Failed(step, reason)
    raise _unreplayable("an entry of `log` has `step`, and either `artifact` or `failure`")


def _unreplayable(why: str) -> RunError:
    return RunError(f"the saved run does not replay: {why}")


def _misshapen() -> RunError:
    return RunError("a saved run is an object with `run_version`, `digest`, `inputs`, `log`, `retried` and `events`")

"""Read saved runs of formats 1 to 3.

Format 1 has the `log` of results, and format 2 adds `retried`. Format 3 adds `events`, in which a result stands without
its artifact. Whatever `log` and `retried` say beyond `events` becomes events with no times. Format 3 marked a failure
or a cancellation that a retry took back, and told how a try ended only by its text and its times.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.plan.model import DONE
from plan_compiler.runtime.events import (
    CeilingSet,
    Failed,
    FailureCause,
    Retried,
    Revised,
    RunEvent,
    StepResult,
    Succeeded,
    TryEnded,
    TryEnding,
    TryStarted,
    event_from_dict,
    is_amount,
    storable,
)
from plan_compiler.runtime.keys import value_hash
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.saved_runs import (
    NO_RESULT,
    SavedRun,
    entry_for,
    misshapen,
    result_in,
    retried_in,
    unreplayable,
)

_DIFFERENCES: Final = ("prompts", "inputs", "values", "originals")
_CAUSES: Final = {"no answer came": FailureCause.DEADLINE, "the run would pass its `max_cost`": FailureCause.CEILING}
_ENDINGS: Final = {"TransientError:": TryEnding.DECLINED, "TimeoutError: the step took more": TryEnding.TIMED_OUT}


def from_saved_run(saved: Mapping[str, Any]) -> SavedRun:
    """Read what `Run.to_dict` gave."""
    absent: dict[str, Json] = {
        key: [] for key, since in (("retried", 2), ("events", 3)) if saved["run_version"] < since
    }
    match {**saved, **absent}:
        case {"log": [*entries], "retried": [*retried], "events": [*events]}:
            log, tried = [result_in(entry) for entry in entries], [result_in(entry) for entry in retried]
        case _:
            raise misshapen()
    told = list(_upgraded(_with_results(events, log)))
    return _saved_run(saved, [*_untold(tried, Record(told)), *told])


def from_head_and_events(head: Mapping[str, Any], events: Iterable[Json]) -> SavedRun:
    """Read a run of format 3 as the engines stored it."""
    return _saved_run(head, list(_upgraded(events)))


def cut_off_try(step: str) -> tuple[RunEvent, RunEvent]:
    """Return the events for a step of which a format says only that it was started."""
    return TryStarted(step), TryEnded(step, TryEnding.STOPPED)


def no_result(step: str) -> dict[str, Json]:
    """Return the entry of `retried` for a step that was started."""
    return entry_for(Failed(step, NO_RESULT))


def _saved_run(head: Mapping[str, Any], events: list[RunEvent]) -> SavedRun:
    match {"unwatched": [], "max_cost": None, **head}:
        case {"digest": str(digest), "inputs": inputs, "unwatched": [*unwatched], "max_cost": ceiling} if (
            ceiling is None or is_amount(ceiling)
        ):
            record = Record([*([] if ceiling is None else [CeilingSet(ceiling)]), *events])
        case _:
            raise misshapen()
    first = record.revisions[0].parent if record.revisions else digest
    # These formats have no id. This one stays the same as the run goes on, and its first time tells it from others.
    run_id = value_hash([first, repr(inputs), repr(events[:1])])
    present = (step for step, known in record.steps.items() if known.must_stay or step in record.waiting)
    return SavedRun(run_id, first, inputs, record, frozenset([DONE, *present, *map(str, unwatched)]))


def _with_results(events: Iterable[Json], log: Iterable[StepResult]) -> Iterator[Json]:
    """Yield the events with their artifacts put back, and then the rest of the log."""
    results = iter(log)
    for data in events:
        match data:
            case {"event": Succeeded.tag | Failed.tag as tag, "step": str(step)} if not data.get("taken_back"):
                result = next(results, None)
                if not result or (result.tag, result.step) != (tag, step):
                    raise unreplayable(f"`events` and `log` disagree about step {quote(step)}")
                yield {**data, **_as_event(result)}
            case _:
                yield data
    yield from map(_as_event, results)


def _as_event(result: StepResult) -> dict[str, Json]:
    rest = {"artifact": result.artifact} if isinstance(result, Succeeded) else {"reason": storable(result.reason)}
    return {"event": result.tag, "step": result.step, **rest}


def _upgraded(events: Iterable[Json]) -> Iterator[RunEvent]:
    """Yield today's events for those of format 3."""
    events = list(events)
    # A run that came from format 2 has failures that were taken back, with no event of the retry.
    retries = Counter(step for data in events if _is(data, Retried) for step in event_from_dict(data).steps)  # type: ignore[union-attr]
    marked = Counter(str(data.get("step")) for data in events if _is(data, Failed) and data.get("taken_back"))
    unexplained, timed, errors = marked - retries, dict[str, bool](), dict[str, Json]()
    for data in events:
        step = str(data.get("step")) if isinstance(data, Mapping) else ""
        if _is(data, TryStarted):
            timed[step] = data.get("at") is not None
        elif _is(data, TryEnded):
            errors[step] = data.get("failure")
            data = {**data, "ending": _ending(data, timed.get(step, False))}
        elif _is(data, Failed):
            reason = str(data.get("reason"))
            other = FailureCause.TRY if reason == errors.get(step) else FailureCause.REPORTED
            data = {**data, "cause": next((c for text, c in _CAUSES.items() if reason.startswith(text)), other)}
        elif _is(data, Revised):
            data = {**data, "differences": {key: data[key] for key in _DIFFERENCES if key in data}}
        yield event_from_dict(data)
        if _is(data, Failed) and data.get("taken_back") and unexplained[step]:
            unexplained[step] -= 1
            yield Retried((step,))


def _is(data: Json, event: type[RunEvent]) -> bool:
    return isinstance(data, Mapping) and data.get("event") == event.tag


def _ending(end: Mapping[str, Json], has_start_time: bool) -> TryEnding:
    if end.get("interrupted"):
        return TryEnding.LOST if has_start_time and end.get("at") is None else TryEnding.STOPPED
    if (failure := end.get("failure")) is None:
        return TryEnding.RETURNED
    if end.get("feedback") is not None:
        return TryEnding.INVALID
    return next((ending for text, ending in _ENDINGS.items() if str(failure).startswith(text)), TryEnding.FAILED)


def _untold(retried: Iterable[StepResult], record: Record) -> Iterator[RunEvent]:
    """Yield events for the entries of `retried` that the record does not account for."""
    told = Counter((failure.step, failure.reason) for failure in retried_in(record))
    for entry in retried:
        if isinstance(entry, Succeeded):
            raise unreplayable(f"`retried` has {quote(entry.step)}, which is no failure of it")
        if told[entry.step, entry.reason]:
            told[entry.step, entry.reason] -= 1
        elif entry.reason != NO_RESULT:
            yield from (entry, Retried((entry.step,)))
        elif not record.must_stay(entry.step):
            yield from cut_off_try(entry.step)

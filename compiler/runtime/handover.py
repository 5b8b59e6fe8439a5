"""An engine that holds a run may be handed another. This module makes sure that it never goes back in time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import names
from plan_compiler.runtime.record import Asked, Cancelled, Failed, Record, Retried, Revised, RunEvent, Succeeded
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import SavedRun


def take_over(given: Run, held: SavedRun | Run) -> Run:
    """Return the run that an engine goes on with when it holds one run and is handed another.

    An engine never goes back in time, so this raises `RunError` if `given` lacks a result of `held`, or a step that no
    revision may drop. Tries and questions that only `held` knows of are carried over, so that spending never falls and
    no question's id is used twice.
    """
    held = held.saved if isinstance(held, Run) else held
    if not _has_inputs_of(given.saved, held):
        raise RunError("the engine's run has other inputs than the saved run")
    lacking = dict.fromkeys(_results_lacking(given.record, held.record))
    for step, known in held.record.steps.items():
        # On the same plan a step is the same work, so what is known of its start can be handed on.
        is_same_work = held.digest == given.plan.digest and (given.is_open(step) or step in given.record.steps)
        if known.may_have_acted and not (given.record.may_have_acted(step) or is_same_work):
            lacking[step] = None
    if lacking:
        raise RunError(f"the engine's run has starts or results that the saved run lacks: {names(lacking)}")
    if _cancellations(held.record) - _cancellations(given.record):
        raise RunError("the engine's run has been cancelled or retried since the saved run was taken")
    ours, theirs = ([event.digest for event in record.revisions] for record in (held.record, given.record))
    if len(theirs) < len(ours) and theirs == ours[: len(theirs)] and given.plan.digest != held.digest:
        raise RunError("the engine's run has been revised since the saved run was taken")
    return _with_events_of(given, held)


def has_gone_on_from(held: SavedRun | Run, given: SavedRun | Run) -> bool:
    """Tell whether `held` is on the plan of `given` and has all of its history, so that `given` brings nothing new."""
    later, earlier = (run.saved if isinstance(run, Run) else run for run in (held, given))
    return (
        later.digest == earlier.digest
        and _has_inputs_of(later, earlier)
        and not any(_results_lacking(later.record, earlier.record))
        and not _cancellations(earlier.record) - _cancellations(later.record)
        and all(later.record.may_have_acted(step) for step, s in earlier.record.steps.items() if s.may_have_acted)
        and len(later.record.revisions) >= len(earlier.record.revisions)
    )


def _has_inputs_of(later: SavedRun, earlier: SavedRun) -> bool:
    """Tell whether both runs began alike. A revision may have dropped an input."""
    return all(
        _is_version_of(later.record, slot, value, earlier.inputs[slot]) if slot in earlier.inputs else False
        for slot, value in later.inputs.items()
    )


def _is_version_of(record: Record, name: str, value: Json, earlier: Json) -> bool:
    """Tell whether the value of a step or an input is `earlier`, or was that before a revision read it anew."""
    versions = [value, *(revised.originals[name] for revised in record.revisions if name in revised.originals)]
    return comparable(earlier) in map(comparable, versions)


def _results_lacking(later: Record, earlier: Record) -> Iterator[str]:
    """Yield each step whose results in the earlier record are not where the later record's begin."""
    for step, was in earlier.steps.items():
        now = later.steps.get(step)
        taken_back = [failure.reason for failure in now.taken_back] if now else []
        result = now.result if now else None
        count = len(was.taken_back)
        if taken_back[:count] != [failure.reason for failure in was.taken_back]:
            yield step
        elif isinstance(was.result, Failed):
            reasons = [*taken_back[count:], result.reason if isinstance(result, Failed) else None]
            if reasons[0] != was.result.reason:
                yield step
        elif was.result and not (
            isinstance(result, Succeeded) and _is_version_of(later, step, result.artifact, was.result.artifact)
        ):
            yield step


def _cancellations(record: Record) -> Counter[str]:
    """Count how often the run was cancelled, and how often that was taken back."""
    events = [event for event in record.events if isinstance(event, Cancelled)]
    return Counter(cancelled=len(events), taken_back=sum(event.taken_back for event in events))


def _with_events_of(given: Run, held: SavedRun) -> Run:
    """Return `given` with the tries and questions that only `held` has, put in where the two records part."""

    def key(event: RunEvent) -> object:
        # A question's value may be a dict, which cannot be hashed.
        return event.id if isinstance(event, Asked) else event

    def notes(record: Record) -> Iterator[RunEvent]:
        return (e for e in record.events if not isinstance(e, Succeeded | Failed | Cancelled | Retried | Revised))

    known, missing = Counter(map(key, notes(given.record))), []
    for event in notes(held.record):
        known[key(event)] -= 1
        if known[key(event)] < 0:
            missing.append(event)
    if not missing:
        return given
    events, fork = given.record.events, len(held.record.events) - len(missing)
    merged = Run.from_head(given.plan, given.head(), trusted=True)
    for event in [*events[:fork], *missing, *events[fork:]]:
        merged.add(event)
    for asked in (event for event in missing if isinstance(event, Asked)):
        # On another plan, nothing tells whether the revision has changed what the question rests on.
        if asked.id in merged.questions and (held.digest != given.plan.digest or not merged.is_open(asked.step)):
            merged.withdraw(asked.step)
    return merged

"""What a Temporal workflow and its activity sent each other in earlier releases.

Their jobs may still be on a task queue, and during an upgrade a workflow and its activity may be of different releases.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Final, cast

from plan_compiler.base.json_values import Json
from plan_compiler.engines.temporal.payloads import compressed, json_line, pack_step
from plan_compiler.engines.tries import TryResult
from plan_compiler.runtime.events import (
    Cancelled,
    CeilingSet,
    Failed,
    Retried,
    RunEvent,
    TryEnded,
    TryEnding,
    event_to_dict,
)
from plan_compiler.runtime.saved_runs import SavedRun, entry_for, retried_in
from plan_compiler.runtime.step import Step

# The size of a job decided when a workflow task ended, so a job has exactly the keys that it had then.
_JOB_KEYS: Final = ("id", "stage", "inputs", "last_failure", "kind", "demands", "item", "attempt", "feedback")
_KIND_KEYS: Final = ("schema", "llm_emitted", "plan_format", "has_validators")
_STAGE_KEYS: Final = (
    *("id", "produces", "kind", "prompt", "needs", "optional_needs", "max_visits", "overwrites", "extra"),
    *("kind_is_stated", "router", "parallel", "for_each"),
)
_DEMAND_KEYS: Final = ("stated", "numeric", "compared")


def old_job(step: Step, history_format: int) -> dict[str, Any]:
    """Return the step as a history of format 2 or 3 holds it."""
    job, since_3 = pack_step(step), history_format == 3

    def only(data: Mapping[str, Any], *keys: str) -> dict[str, Any]:
        return {key: data[key] for key in keys if key in data}

    return only(job, *_JOB_KEYS, *["goal", "charges"] * since_3) | {
        "stage": only(job["stage"], *_STAGE_KEYS, *["at_least"] * since_3),
        "kind": only(job["kind"], *_KIND_KEYS),
        "demands": only(job["demands"], *_DEMAND_KEYS, *["lists"] * since_3),
    }


def old_outcome(outcome: TryResult) -> TryResult:
    """Return an outcome with the keys that an earlier release reads in place of its `ending`."""
    if "ending" not in outcome:
        return outcome
    old = {"is_repeatable": outcome["ending"] == TryEnding.DECLINED} if "failure" in outcome else {"is_stopped": True}
    return cast(TryResult, {**outcome, **old})


def outcome_of_today(outcome: Mapping[str, Any]) -> TryResult:
    """Return an outcome that has an `ending` if it needs one, whichever release gave it."""
    ending = TryEnding.STOPPED if "is_stopped" in outcome else None
    if "failure" in outcome:
        other = TryEnding.INVALID if "feedback" in outcome else TryEnding.FAILED
        ending = TryEnding.DECLINED if outcome.get("is_repeatable") else other
    return cast(TryResult, {"ending": ending, **outcome} if ending else outcome)


def old_page(saved: SavedRun, job: Mapping[str, Any]) -> str:
    """Return the run that an earlier release's first job asks for."""
    return compressed(format_3_text(saved)) if job.get("wants_record") else format_2_text(saved)


def format_2_text(saved: SavedRun) -> str:
    """Return a line for all of the run but its log, and one for each entry."""
    retried = list(map(entry_for, retried_in(saved.record)))
    head = {"run_version": 2, "digest": saved.digest, "inputs": saved.inputs, "retried": retried}
    return "\n".join(map(json.dumps, [head, *map(entry_for, saved.record.log)]))


def format_3_text(saved: SavedRun) -> bytes:
    """Return the text of a run that has been read from a format up to 3."""
    return b"".join(map(json_line, [format_3_head(saved), *format_3_events(saved)]))


def format_3_head(saved: SavedRun) -> dict[str, Json]:
    unwatched = {"unwatched": sorted(saved.unwatched)} if saved.unwatched else {}
    ceiling = {} if saved.record.ceiling is None else {"max_cost": saved.record.ceiling}
    return {"run_version": 3, "digest": saved.digest, "inputs": saved.inputs, **unwatched, **ceiling}


def format_3_events(saved: SavedRun) -> Iterator[dict[str, Json]]:
    record, marked = saved.record, None
    standing = record.cancellation and record.cancellation[1]
    for event in record.events:
        is_taken_back = (isinstance(event, Failed) and record.steps[event.step].result is not event) or (
            isinstance(event, Cancelled) and event is not standing
        )
        # The reader has put this retry in, for a failure that format 2 listed as taken back.
        is_implied = marked is not None and marked.at is None and event == Retried((marked.step,))
        if not (is_implied or isinstance(event, CeilingSet)):
            yield format_3_event(event) | ({"taken_back": True} if is_taken_back else {})
        marked = event if is_taken_back and isinstance(event, Failed) else None


def format_3_event(event: RunEvent) -> dict[str, Json]:
    data = event_to_dict(event)
    differences = data.pop("differences", None) or {}
    is_cut_off = isinstance(event, TryEnded) and event.ending in (TryEnding.STOPPED, TryEnding.LOST, TryEnding.SKIPPED)
    kept = {key: value for key, value in data.items() if key not in ("ending", "cause")}
    return kept | differences | ({"interrupted": True} if is_cut_off else {})

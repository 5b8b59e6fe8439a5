"""A run as plain JSON: a head that never changes, and its events.

Every format must open in every later release, so a change needs a new version. `old_formats` reads 1 to 3.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

from attrs import frozen

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, comparable
from plan_compiler.base.words import clipped, quote
from plan_compiler.runtime.events import Failed, RunEvent, StepResult, Succeeded, event_from_dict, event_to_dict
from plan_compiler.runtime.record import Record

RUN_VERSION: Final = 4
#: In `retried`, the failure of a step whose handler has been called and that has no result yet.
NO_RESULT: Final = "it was started, and gave no result"


@frozen
class SavedRun:
    """A run apart from its plan."""

    id: str
    #: The digest of the plan that the run began on.
    first_digest: str
    inputs: Mapping[str, Json]
    record: Record
    #: The monitor never bars these steps, nor `done` if it is listed: an earlier release let them through.
    unwatched: frozenset[str] = frozenset()

    @classmethod
    def of(cls, head: Mapping[str, Any], events: Iterable[Json] = ()) -> SavedRun:
        """Read a run of any format that was stored as its `head()` and its events, or raise `RunError`."""
        if _version(head) < RUN_VERSION:
            from plan_compiler.old_formats.early_runs import from_head_and_events

            return from_head_and_events(head, events)
        return _with_head(head, Record(map(event_from_dict, events)))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> SavedRun:
        """Read what `to_dict` gives in any release, or raise `RunError`."""
        if _version(saved) < RUN_VERSION:
            from plan_compiler.old_formats.early_runs import from_saved_run

            return from_saved_run(saved)
        match saved:
            case {"log": [*entries], "events": [*events]}:
                log = [result_in(entry) for entry in entries]
            case _:
                raise misshapen()
        artifacts = {result.step: result.artifact for result in log if isinstance(result, Succeeded)}
        record = Record(_with_artifact(data, artifacts) for data in events)
        if [entry_for(result) for result in record.log] != [entry_for(result) for result in log]:
            raise unreplayable("`events` and `log` disagree")
        return _with_head(saved, record)

    @property
    def digest(self) -> str:
        """The digest of the plan that the run is on."""
        return self.record.revisions[-1].digest if self.record.revisions else self.first_digest

    def head(self) -> dict[str, Json]:
        unwatched = {"unwatched": sorted(self.unwatched)} if self.unwatched else {}
        return {
            "run_version": RUN_VERSION,
            "id": self.id,
            "digest": self.first_digest,
            "inputs": self.inputs,
        } | unwatched

    def events_since(self, start: int) -> list[dict[str, Json]]:
        """Return the events from that position on, as plain JSON that shares their artifacts."""
        return [event_to_dict(event) for event in self.record.events[start:]]

    def to_dict(self) -> dict[str, Json]:
        """Return the newest format. The result shares the run's artifacts."""
        return {
            key: list(value) if isinstance(value, Iterator) else value for key, value in self.to_lazy_dict().items()
        }

    def to_lazy_dict(self) -> dict[str, Json]:
        """Return what `to_dict` does, with iterators for its lists, so that a long run can be encoded in pieces."""
        record = self.record
        ceiling = {} if record.ceiling is None else {"max_cost": record.ceiling}
        return self.head() | {
            "digest": self.digest,
            **ceiling,
            "log": map(entry_for, record.log),
            "retried": map(entry_for, retried_in(record)),
            "events": map(_without_artifact, list(record.events)),
        }

    def begins_with(self, earlier: SavedRun) -> bool:
        """Tell whether this run is the other one, with at most more events."""
        events = earlier.record.events
        return (
            self.first_digest == earlier.first_digest
            and comparable(dict(self.inputs)) == comparable(dict(earlier.inputs))
            and self.record.events[: len(events)] == events
        )


def retried_in(record: Record) -> Iterator[Failed]:
    """Yield the failures that were taken back, and one for each started step of which nothing else tells."""
    yield from (failure for known in record.steps.values() for failure in known.taken_back)
    for step, known in record.steps.items():
        if known.must_stay and not (known.result or known.taken_back):
            yield Failed(step, NO_RESULT)


def entry_for(result: StepResult) -> dict[str, Json]:
    if isinstance(result, Succeeded):
        return {"step": result.step, "artifact": result.artifact}
    return {"step": result.step, "failure": result.reason}


def result_in(entry: Json) -> StepResult:
    match entry:
        case {"step": str(step), "artifact": artifact} if len(entry) == 2:
            return Succeeded(step, artifact)
        case {"step": str(step), "failure": str(reason)} if len(entry) == 2:
            return Failed(step, reason)
    raise unreplayable("an entry of `log` has `step`, and either `artifact` or `failure`")


def unreplayable(why: object) -> RunError:
    return RunError(f"the saved run does not replay: {why}")


def misshapen() -> RunError:
    return RunError("a saved run is an object with `run_version`, `id`, `digest`, `inputs`, `log` and `events`")


def _version(saved: Mapping[str, Any]) -> int:
    if not isinstance(saved, Mapping) or "run_version" not in saved:
        raise misshapen()
    if type(version := saved["run_version"]) is not int or not 1 <= version <= RUN_VERSION:
        raise RunError(f"the saved run has format version {clipped(repr(version))}; 1 to {RUN_VERSION} can be read")
    return version


def _with_head(head: Mapping[str, Any], record: Record) -> SavedRun:
    match {"unwatched": [], **head}:
        case {"id": str(run_id), "digest": str(digest), "inputs": inputs, "unwatched": [*unwatched]}:
            first = record.revisions[0].parent if record.revisions else digest
            return SavedRun(run_id, first, inputs, record, frozenset(map(str, unwatched)))
    raise misshapen()


def _without_artifact(event: RunEvent) -> dict[str, Json]:
    """A step's artifact stands once, in `log`."""
    data = event_to_dict(event)
    if isinstance(event, Succeeded):
        del data["artifact"]
    return data


def _with_artifact(data: Json, artifacts: Mapping[str, Json]) -> RunEvent:
    match data:
        case {"event": Succeeded.tag, "step": str(step)}:
            if step not in artifacts:
                raise unreplayable(f"`events` and `log` disagree about step {quote(step)}")
            return event_from_dict({**data, "artifact": artifacts[step]})
    return event_from_dict(data)

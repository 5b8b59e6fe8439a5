"""This module turns a run and its engine's status into the records that the page shows."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Final, Literal

from attrs import evolve

from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.base.words import counted
from plan_compiler.render.run_view import (
    Given,
    Intervention,
    ItemView,
    Period,
    RunView,
    StepState,
    StepView,
    TryState,
    Visit,
    WaitState,
)
from plan_compiler.runtime import record as events
from plan_compiler.runtime.interpreter import Frame, GroupVisit, TraceEvent
from plan_compiler.runtime.run import Run

_OPEN_TRIES: Final[Mapping[StepState, TryState]] = {"running": "running", "interrupted": "interrupted"}


def describe_run(run: Run, status: Mapping[str, Json]) -> RunView:
    """Return what the page shows of a run. Only the engine's status can tell which steps are running."""
    return _Describer(run, status).view()


class _Describer:
    def __init__(self, run: Run, status: Mapping[str, Json]) -> None:
        self._run, self._history, self._record = run, run.history, run.record
        self._revisions = self._history.revisions
        self._running = set(status.get("running") or ())
        self._interrupted = set(status.get("interrupted") or ())
        # A run that an older release saved has no questions, and its status names each one by its step.
        self._asked = {step: asked for step, asked in (status.get("waiting") or {}).items() if run.is_open(step)}
        self._has_tries = any(t.began is not None for known in self._record.steps.values() for t in known.tries)
        self._between = _times_around(self._record.events)
        # Each step has its events here, by their places in the record.
        self._events_of: defaultdict[str, dict[int, events.RunEvent]] = defaultdict(dict)
        for place, event in enumerate(self._record.events):
            for step in list(self._events_of) if isinstance(event, events.Cancelled) else [getattr(event, "step", "")]:
                self._events_of[step][place] = event
        self._items: dict[GroupVisit, list[ItemView]] = {}

    def view(self) -> RunView:
        run, past = self._run, list(self._past())
        now = [Visit(s.stage.id, self._items_around(s.owner), step=self._step(s.id)) for s in self._history.open_steps]
        states = {visit.step.state for visit in now if visit.step}
        status: Literal["running", "waiting", "unfinished", "done", "failed"] = run.status
        if status == "running" and not self._running:
            status = "waiting" if states == {"waiting"} else "unfinished"
        items = tuple(item for listed in self._items.values() for item in listed)
        revision = self._revisions[-1].number if self._record.revisions else None
        return RunView(status, run.reason, self._history.inputs, (*past, *now), items, run.plan.ceiling, revision)

    def _past(self) -> Iterator[Visit | Intervention]:
        """Merge the trail, which has the routers and groups, with the record, which has what operators did."""
        trail, revision = deque(self._history.trail), 0
        # An older format does not say when a failure was taken back, so only the step's details tell of it.
        retried = {step for event in self._record.events if isinstance(event, events.Retried) for step in event.steps}
        for place, event in enumerate((*self._record.events, None)):
            while trail and trail[0].step is None:
                yield self._visit(trail.popleft())
            match event:
                case events.Succeeded() | events.Failed(taken_back=False):
                    yield self._visit(trail.popleft())
                case events.Failed(step_id, reason) if step_id in retried and step_id in self._history.steps:
                    step = self._history.steps[step_id]
                    items, view = self._items_around(step.owner), self._step(step_id)
                    yield Visit(step.stage.id, items, "failed", None, reason, view, is_taken_back=True)
                case events.Cancelled(reason, at):
                    yield Intervention("cancelled", f"the run is cancelled: {reason}", at, self._between[place])
                case events.Retried(steps, at):
                    effect = f", which takes back {counted(len(steps), 'failure')}" if steps else ""
                    yield Intervention("retried", f"the run is retried{effect}", at, self._between[place])
                case events.Revised():
                    yield from self._dropped(event, revision)
                    revision += 1
                    text = f"the run is revised, from revision {event.parent_revision} to {event.revision}"
                    yield Intervention("revised", text, event.at, self._between[place])

    def _visit(self, event: TraceEvent) -> Visit:
        step = self._step(event.step) if event.step else None
        return Visit(event.stage, self._items_around(event.frame), event.outcome, event.edge, event.reason, step)

    def _dropped(self, revised: events.Revised, revision: int) -> Iterator[Visit]:
        """Yield the steps that this revision has dropped. They only asked a question, but that may have had a cost."""
        later = {step for event in self._record.revisions[revision + 1 :] for step in event.inputs}
        for step_id in revised.inputs:
            if step_id not in self._history.steps and step_id not in later and step_id in self._record.steps:
                yield Visit(step_id.rpartition("/")[2].rpartition("#")[0], (), step=self._step(step_id))

    def _items_around(self, frame: Frame) -> tuple[ItemView, ...]:
        if (visit := frame.visit) is None:
            return ()
        outer = self._items_around(visit.outer)
        if not visit.group.for_each:
            return outer
        if visit not in self._items:
            self._items[visit] = [_item(visit, place) for place in range(len(visit.items))]
        return (*outer, self._items[visit][frame.item[-1]])

    def _step(self, step_id: str) -> StepView:
        known, state = self._record.steps.get(step_id) or events.StepRecord(), self._state(step_id)
        periods, result = self._periods(step_id, known, state), known.result
        results = [*known.taken_back, *filter(None, [result])]
        # An engine fails a step without a try if that would pass the ceiling.
        implied = sum(not (self._has_tries and isinstance(r, events.Failed) and r.at is not None) for r in results)
        return StepView(
            step_id,
            state,
            self._given(step_id, len(self._record.revisions) if state in ("ready", "unstarted") else None),
            tuple(periods),
            max(implied, *(period.number or 0 for period in periods), 0),
            tuple(failure.reason for failure in known.taken_back),
            self._history.artifact_of(result) if isinstance(result, events.Succeeded) else ABSENT,
            result.at if result else None,
            is_from_old_format=step_id in self._run.saved.unwatched,
        )

    def _given(self, step_id: str, revision: int | None) -> Given:
        if revision is None:
            known = self._record.steps.get(step_id)
            revision = known.revision if known else len(self._record.revisions)
        prompt, inputs = self._history.prompt_of(step_id, revision), self._history.inputs_of(step_id, revision)
        return Given(prompt, inputs, self._revisions[revision].number)

    def _state(self, step_id: str) -> StepState:
        run, known = self._run, self._record.steps.get(step_id)
        if known and known.result:
            return "succeeded" if isinstance(known.result, events.Succeeded) else "failed"
        if not run.is_open(step_id):
            return "dropped"
        goes_on, last = run.status == "running", next(reversed(run.tries(step_id)), None)
        if run.question_of(step_id) or step_id in self._asked:
            return "waiting" if goes_on else "unanswered"
        if last and last.failure is not None:
            return "paused" if goes_on else "unanswered"
        if step_id in self._running:
            return "running"
        if last and (last.is_open or last.interrupted):
            is_cut_off = step_id in self._interrupted or (last.interrupted and last.began is not None)
            return "interrupted" if is_cut_off else "started"
        return "ready" if goes_on else "unstarted" if self._has_tries and not known else "unanswered"

    def _periods(self, step_id: str, known: events.StepRecord, state: StepState) -> list[Period]:
        """List a step's tries and waits. Each is added as open, and a later event says what came of it."""
        periods: list[Period] = []
        tries, number, earlier = iter(known.tries), 0, None

        def close(tried: TryState, asked: WaitState, place: int | None, failure: str | None = None) -> None:
            if periods and periods[-1].state == "started":
                periods[-1] = evolve(periods[-1], state=tried, detail=failure)
            elif periods and periods[-1].state == "waiting":
                wait = evolve(periods[-1], state=asked)
                periods[-1] = wait if place is None else self._ended(wait, place)

        for place, event in self._events_of[step_id].items():
            match event:
                case events.TryStarted(at=at):
                    close("interrupted", "withdrawn", place)
                    if earlier and earlier.ended is not None and (earlier.retry_at or 0) > earlier.ended:
                        periods.append(Period("pause", earlier.ended, min(filter(None, (earlier.retry_at, at)))))
                    number += not (earlier and earlier.is_resumed)
                    earlier = this = next(tries)
                    given = self._given(step_id, this.revision)
                    periods.append(Period(_try_state(this), at, this.ended, number, given, this.cost, this.failure))
                case events.Asked(_, key, question, at, deadline):
                    close("asked", "withdrawn", place)
                    periods.append(Period("waiting", at, None, detail=question, deadline=deadline, question_id=key))
                case events.Withdrawn(resumes=resumes):
                    close("asked", "answered" if resumes else "withdrawn", place)
                case events.Cancelled():
                    close("started", "unanswered", place)
                case events.Succeeded():
                    close("succeeded", "answered", place)
                case events.Failed(reason=reason):
                    close("failed", "unanswered", place, reason)
        if step_id in self._asked and not known.questions:
            periods.append(Period("waiting", None, None, detail=self._asked[step_id], question_id=step_id))
        if state != "waiting":
            close(_OPEN_TRIES.get(state, "started"), "unanswered", None)
        return periods

    def _ended(self, wait: Period, place: int) -> Period:
        """Return the wait as ended by the event at this place in the record, which may have no time of its own."""
        at, (before, after) = self._record.events[place].at, self._between[place]
        if at is not None or wait.began is None:
            return evolve(wait, ended=at)
        if after is not None:
            return evolve(wait, ended=after, bound="at most")
        return evolve(wait, ended=before, bound="at least") if before != wait.began else wait


def _times_around(record: Sequence[events.RunEvent]) -> list[tuple[float | None, float | None]]:
    """List for each event the latest time that is recorded up to it, and the next one that is recorded from it on."""

    def latest(known: float | None, at: float | None) -> float | None:
        return max((time for time in (known, at) if time is not None), default=None)

    def nearest(later: float | None, at: float | None) -> float | None:
        return later if at is None else at

    before = list(accumulate((event.at for event in record), latest))
    # The times need not be in order, and the later bound must not lie before the earlier one.
    times = [None if event.at is None else at for event, at in zip(record, before, strict=True)]
    after = list(accumulate(reversed(times), nearest))
    return list(zip(before, reversed(after), strict=True))


def _try_state(known: events.Try) -> TryState:
    if known.failure is not None:
        return "failed"
    # An older format says only that a step was started.
    return "interrupted" if known.interrupted and known.began is not None else "started"


def _item(visit: GroupVisit, place: int) -> ItemView:
    frame = visit.passes[place]
    where = visit.group.id, (*visit.outer.item, place), visit.items[place]
    if frame is None:
        return ItemView(*where, "unstarted", "")
    return ItemView(*where, "open" if frame.end is None else "failed" if frame.reason else "done", frame.reason)

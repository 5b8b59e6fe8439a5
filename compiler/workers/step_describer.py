"""Turn a step's events into the record that a run's page shows: its tries, its waits, and who did what."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Final, TypeAlias

from attrs import evolve

from plan_compiler.base.json_values import ABSENT, Json
from plan_compiler.base.words import counted, listing, literal, quote
from plan_compiler.engines.questions import roles_asked
from plan_compiler.render.run_view import Deed, Given, HowToAnswer, Period, StepState, StepView, TryState, WaitState
from plan_compiler.runtime import events
from plan_compiler.runtime.audit import answerers
from plan_compiler.runtime.events import FailureCause, HoldReason, TryEnding
from plan_compiler.runtime.record import StepRecord, Try
from plan_compiler.runtime.run_history import RunHistory

#: Given the id of an open question, it says where to answer that.
Answering: TypeAlias = Callable[[str], HowToAnswer | None]

_OPEN_TRIES: Final[Mapping[StepState, TryState]] = {"running": "running", "interrupted": "interrupted"}


class StepDescriber:
    """The steps of one run. Only the engine's status can tell which of them are running."""

    def __init__(self, history: RunHistory, status: Mapping[str, Json], answering: Answering | None) -> None:
        self._history, self._run, self._record = history, history.state, history.state.record
        self._answering = answering
        self.running = set(status.get("running") or ())
        self._interrupted = set(status.get("interrupted") or ())
        # A run that an older release saved has no questions, and its status names each one by its step.
        self._asked = {
            step: value for step, value in (status.get("waiting") or {}).items() if step in self._run.open_steps
        }
        self.has_tries = any(t.began is not None for known in self._record.steps.values() for t in known.tries)
        #: For each event, the recorded times around it.
        self.between = _times_around(self._record.events)

    def view(self, step_id: str) -> StepView:
        known, state = self._record.steps.get(step_id) or StepRecord(), self._state(step_id)
        periods, result = self._periods(step_id, known, state), known.result
        results = [*known.taken_back, *filter(None, [result])]
        has_begun = step_id in self._record.steps and state != "ready"
        view = StepView(
            step_id,
            state,
            self._given(step_id, known.revision if has_begun else len(self._record.revisions)),
            tuple(periods),
            max(sum(map(self._implies_a_try, results)), *(period.number or 0 for period in periods), 0),
            tuple(failure.reason for failure in known.taken_back),
            self._history.artifact_of(step_id, result.artifact) if isinstance(result, events.Succeeded) else ABSENT,
            result.at if result else None,
            is_from_old_format=step_id in self._run.saved.unwatched and not known.tries,
            deeds=tuple(self._deeds(step_id)),
        )
        if not (wait := view.open_question):
            return view
        how = self._answering(wait.question_id or "") if self._answering else None
        return evolve(view, who_may_answer=self._who_may_answer(step_id), how_to_answer=how)

    def _implies_a_try(self, result: events.StepResult) -> bool:
        """An engine may refuse a step, or give it another's result, with no try. A loop of one's own records none."""
        if isinstance(result, events.Succeeded):
            return not result.reused
        return result.cause in (FailureCause.REPORTED, FailureCause.TRY)

    def _given(self, step_id: str, revision: int) -> Given:
        prompt, inputs = self._history.prompt_of(step_id, revision), self._history.inputs_of(step_id, revision)
        return Given(prompt, inputs, self._history.revisions[revision].number)

    def _state(self, step_id: str) -> StepState:
        run, known = self._run, self._record.steps.get(step_id)
        if known and known.result:
            return "succeeded" if isinstance(known.result, events.Succeeded) else "failed"
        if step_id not in run.open_steps:
            return "dropped"
        goes_on, last = not run.has_ended, next(reversed(self._record.counted_tries(step_id)), None)
        if step_id in self._record.waiting or step_id in self._asked:
            return "waiting" if goes_on else "unanswered"
        if last and last.end and last.end.failure is not None:
            return "paused" if goes_on else "unanswered"
        if step_id in self.running:
            return "running"
        if last and (not last.end or last.is_cut_off):
            is_cut_off = step_id in self._interrupted or (last.is_cut_off and last.began is not None)
            return "interrupted" if is_cut_off else "started"
        return "ready" if goes_on else "unstarted" if self.has_tries and not known else "unanswered"

    def _periods(self, step_id: str, known: StepRecord, state: StepState) -> list[Period]:
        """List a step's tries and waits. Each is added as open, and a later event says what came of it."""
        periods: list[Period] = []
        tries, number, earlier = iter(known.tries), 0, None

        def close(tried: TryState, asked: WaitState, by: events.RunEvent | None, failure: str | None = None) -> None:
            if periods and periods[-1].state == "started":
                periods[-1] = evolve(periods[-1], state=tried, detail=failure)
            elif periods and periods[-1].state == "waiting":
                wait = evolve(periods[-1], state=asked)
                periods[-1] = wait if by is None else self._ended(wait, by)

        for event in self._history.events_of[step_id]:
            match event:
                case events.TryStarted(at=at):
                    close("interrupted", "withdrawn", event)
                    # Such a try only asked the ledger, and called no handler.
                    if (this := next(tries)).ending is TryEnding.SKIPPED:
                        continue
                    if earlier and (end := earlier.end) and end.at is not None and (end.retry_at or 0) > end.at:
                        periods.append(Period("pause", end.at, min(filter(None, (end.retry_at, at)))))
                    number += not (earlier and earlier.is_resumed)
                    earlier, given = this, self._given(step_id, this.revision)
                    ended, failure = (this.end.at, this.end.failure) if this.end else (None, None)
                    periods.append(Period(_try_state(this), at, ended, number, given, this.cost, failure))
                case events.Asked(_, question, _, at, hold=hold):
                    close("asked", "withdrawn", event)
                    asked = self._record.asked[question]
                    wait = Period(
                        "waiting", at, None, detail=asked.value, deadline=asked.deadline, question_id=question
                    )
                    periods.append(evolve(wait, hold=str(asked.value["why"])) if hold else wait)
                case events.Withdrawn(resumes=resumes):
                    close("asked", "answered" if resumes else "withdrawn", event)
                case events.Settled() | events.LimitRaised():
                    close("started", "answered", event)
                case events.Cancelled():
                    close("started", "unanswered", event)
                case events.Succeeded():
                    close("succeeded", "answered", event)
                case events.Failed(reason=reason, cause=cause):
                    close("failed", "answered" if cause is FailureCause.PERSON else "unanswered", event, reason)
        if step_id in self._asked and not known.questions:
            periods.append(Period("waiting", None, None, detail=self._asked[step_id], question_id=step_id))
        if state != "waiting":
            close(_OPEN_TRIES.get(state, "started"), "unanswered", None)
        return periods

    def _ended(self, wait: Period, event: events.RunEvent) -> Period:
        """Return the wait as ended by this event, which may have no time of its own."""
        before, after = self.between[self._history.position_of(event)]
        if event.at is not None or wait.began is None:
            return evolve(wait, ended=event.at)
        if after is not None:
            return evolve(wait, ended=after, bound="at most")
        return evolve(wait, ended=before, bound="at least") if before != wait.began else wait

    def _deeds(self, step_id: str) -> Iterator[Deed]:
        earlier = None
        for event in self._history.events_of[step_id]:
            who = getattr(event, "by", None) or "a person"
            match event:
                case events.Asked(hold=events.Hold()):
                    yield Deed(f"held, since {self._record.asked[event.id].value['why']}", event.at)
                case events.Escalated():
                    then = self._history.at_end_of(self._history.revision_at(self._history.position_of(event)))
                    role = then.kind_of(step_id).escalate
                    yield Deed(f"escalated to the role {quote(role or '')} at its deadline", event.at)
                case events.Voted():
                    yield Deed(f"{who} voted", event.at, event.artifact)
                case events.LimitRaised():
                    yield Deed(f"{who} raised the limit to {literal(event.max)}", event.at)
                case events.Settled() if hold := self._record.asked[event.question].hold:
                    how = "another action" if hold.reason is HoldReason.EQUAL_SUBJECTS else "not done"
                    text = f"{who} said that it had acted" if event.has_acted else f"{who} released it as {how}"
                    yield Deed(text, event.at, event.artifact if event.has_acted else ABSENT)
                case events.Succeeded(reused=str(source)):
                    yield Deed(f"no worker was called: it has the result of {source}", event.at)
                case events.Succeeded() if not isinstance(earlier, events.Voted):
                    actor = answerers(self._history, event)[-1][0]
                    is_settled = isinstance(earlier, events.Settled) and self._record.asked[earlier.question].hold
                    if actor.name and not is_settled:
                        yield Deed(f"{'answered' if actor.type == 'person' else 'done'} by {actor}", event.at)
                case events.Failed(cause=FailureCause.PERSON):
                    yield Deed(f"refused by {who}", event.at)
                case events.Failed(cause=FailureCause.RULE):
                    yield Deed("refused by a rule", event.at)
                case events.Failed(by=str()):
                    yield Deed(f"failed by {who}", event.at)
            earlier = event

    def _who_may_answer(self, step_id: str) -> str | None:
        if not (question := self._record.waiting.get(step_id)):
            return None
        roles, people = roles_asked(self._run, question), 1 if question.hold else self._run.kind_of(step_id).people
        if not roles and people == 1:
            return None
        missing, more = people - len(question.votes), "more " * bool(question.votes)
        # Only the config knows whose vote has lapsed with their role. One has, if enough have voted and it is open.
        who = counted(missing, f"{more}person", f"{more}people") if missing > 0 else "at least 1 more person"
        return f"{who} with the role {listing(map(quote, roles), 'or')}" if roles else who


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


def _try_state(known: Try) -> TryState:
    if known.end and known.end.failure is not None:
        return "failed"
    # An older format says only that a step was started.
    return "interrupted" if known.is_cut_off and known.began is not None else "started"

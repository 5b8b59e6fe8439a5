"""The driver decides which tries start, and what follows from each. All three engines are a loop around it.

    driver = Driver(run, policies)
    while True:
        steps = driver.start_tries(now)
        ...  # Store the run's new events, and then call the handler for each step.
        if driver.is_at_rest:
            break
        ...  # Wait until a handler returns, or until `driver.wake_at`.
        driver.end_try(step.id, outcome, now)

It does no I/O, reads no clock and draws no random numbers, so a Temporal workflow may use it. It writes all that it
decides into the run's record, so a new driver of a stored run goes on with the same counts, pauses and deadlines.

Stored Temporal histories are replayed through this module. So a release that changes which tries start, or their order,
breaks the workflows that are open, unless the workflow keeps the old rule for them.
"""

import heapq
import math
import zlib
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, Final

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.base.words import counted, names, quote
from plan_compiler.engines.policy import DEFAULT_TRIES, LONGEST_RETRY_AFTER, RATE_LIMITED_TRIES, Policies, Policy
from plan_compiler.engines.status import Event, Status, spent_without, status_with
from plan_compiler.engines.tries import TryResult
from plan_compiler.runtime.record import Try
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.step import Step

_TOO_LATE: Final = "no answer came"


class Driver:
    """A driver hands out the steps of one run within the caps, oldest first. Use it from one thread at a time.

    A try that the run has open when the driver is made stays under way until `end_try` or `cut_off` is called for it.
    """

    def __init__(self, run: Run, policies: Policies, on_event: Callable[[Event], object] | None = None) -> None:
        self.run, self.policies, self._on_event = run, policies, on_event
        self._is_stopped = False
        # A step has a place under the caps from its first try to its last, pauses included. This gives its kind.
        self._places: dict[str, str] = {}
        self._load: Counter[str] = Counter()
        # These steps have a place, and wait until the given time for their next try.
        self._pausing: dict[str, float] = {}
        # Steps wait for a place in one queue for each kind, so that a kind at its cap is passed over in one move.
        self._queues: dict[str, deque[tuple[int, str]]] = {}
        self._seen = 0
        self._held_until: dict[str, float] = {}
        self._deadlines = sorted((q.deadline, q.id) for q in run.questions.values() if q.deadline is not None)
        for due in run.due_since(0):
            self._restore(due.id, due.stage.kind)

    @property
    def has_ended(self) -> bool:
        return self.run.status != "running"

    @property
    def under_way(self) -> list[str]:
        """These steps are in a try."""
        return [step for step in self._places if step not in self._pausing]

    @property
    def is_at_rest(self) -> bool:
        """After `start_tries`, it tells whether only an answer or a deadline can still change the run."""
        return not (self._places or (self._may_start and any(self._queues.values())))

    @property
    def wake_at(self) -> float | None:
        """After `start_tries`, it is the time at which the next pause, hold on a kind or deadline ends."""
        if not self._may_start:
            return None
        while self._deadlines and self._deadlines[0][1] not in self.run.questions:
            heapq.heappop(self._deadlines)
        pauses = (max(until, self._held_until.get(self._places[step], 0)) for step, until in self._pausing.items())
        holds = (until for kind, until in self._held_until.items() if self._queues.get(kind))
        return min((*pauses, *holds, *(deadline for deadline, _ in self._deadlines[:1])), default=None)

    def status(self) -> Status:
        return status_with(self.run, self._places)

    def start_tries(self, now: float, most: float = math.inf) -> list[Step]:
        """Return a step for each try that starts now, and fail each step that is too late or may not be tried."""
        started: list[Step] = []
        while (step_id := self.next_step(now)) and len(started) < most:
            started.append(self.start_try(step_id, now))
        return started

    def next_step(self, now: float) -> str | None:
        """Do all that `start_tries` does but start a try, and return the step that would start first."""
        self.expire(now)
        self._held_until = {kind: until for kind, until in self._held_until.items() if until > now}
        while self._may_start and (step_id := self._first_in_line(now)):
            if (reason := self._obstacle(step_id)) is None:
                return step_id
            self._leave_line(step_id)
            self._fail(step_id, reason, now)
        if not self._may_start:
            self._end_pauses(now)
        return None

    def start_try(self, step_id: str, now: float) -> Step:
        """Start a try of the step that `next_step` has just returned."""
        self._leave_line(step_id)
        tries = self._counted_tries(step_id)
        feedback = next((earlier.feedback for earlier in reversed(tries) if earlier.feedback is not None), None)
        self.run.start_try(step_id, now, self._expected_cost(step_id))
        self._tell(step_id, "started", attempt=len(tries) + 1)
        return self.run.step(step_id, copy=False).for_try(len(tries) + 1, feedback)

    def end_try(self, step_id: str, outcome: TryResult, now: float, *, is_same_question: bool = False) -> None:
        """Record what came of a try: the step's result, a question, or a failure after which it is tried again.

        After `call_again` a handler may put the same question, which then keeps its id and its deadline.
        """
        if "failure" in outcome:
            self._end_failed_try(step_id, outcome, now)
            return
        if "is_stopped" in outcome:
            self.cut_off(step_id, now, counts=False, cost=outcome.get("cost"))
            return
        # An artifact ends its try by itself, which saves an event.
        if "cost" in outcome or "question" in outcome:
            self.run.end_try(step_id, now, outcome.get("cost"))
        if "question" in outcome:
            self._ask(step_id, outcome["question"], now, is_same_question)
        else:
            self._succeed(step_id, outcome["artifact"], now)

    def cut_off(self, step_id: str, now: float, *, counts: bool = True, cost: float | None = None) -> None:
        """Record that a try gave nothing. It counts after a crash, but not when an operator has stopped the work."""
        # Nobody saw when a try ended that was lost in a crash.
        self.run.end_try(step_id, None if counts else now, cost, interrupted=True)
        self._put_first(step_id)

    def stop(self) -> None:
        """Start no more tries and sit out no pause. The tries under way may still end."""
        self._is_stopped = True

    def expire(self, now: float) -> None:
        """Fail each step whose question has passed its deadline."""
        while self._deadlines and self._deadlines[0][0] <= now and not self.has_ended:
            deadline, question_id = heapq.heappop(self._deadlines)
            if question := self.run.questions.get(question_id):
                seconds = round(deadline - (question.asked_at or 0), 3)
                self._fail(question.step, f"{_TOO_LATE} within its `wait_seconds` of {seconds:,.12g}", deadline)

    def waiting_step(self, question_id: str, now: float) -> str:
        """Return the step of an open question, or raise `RunError` with the reason why it takes no answer."""
        self.expire(now)
        name, questions = str(question_id), self.run.questions
        if name in questions and not self.has_ended:
            return questions[name].step
        if (failure := self.run.failures.get(name.partition("@")[0], "")).startswith(_TOO_LATE):
            raise RunError(f"step {quote(name)} takes no answer any more: {failure}")
        if self.has_ended:
            raise RunError(f"step {quote(name)} takes no answer: the run has ended {quote(self.run.status)}")
        others = f"{names(questions)} {'are' if len(questions) > 1 else 'is'}" if questions else "none is"
        step_id, cause = name.partition("@")[0], ""
        if newer := self.run.question_of(step_id):
            cause = f": its question has changed, and is now {quote(newer.id)}"
        elif step_id in self.run.finished and self.run.has_asked(step_id):
            cause = ": it has failed" if step_id in self.run.failures else ": it has been answered"
        raise RunError(f"step {quote(name)} is not waiting for an answer{cause}; {others}{' waiting' * bool(cause)}")

    def answer(self, question_id: str, artifact: object, now: float, *, is_checked: bool = False) -> None:
        """Make an answer its step's artifact. After `InvalidArtifact` the question is still open."""
        step_id = self.waiting_step(question_id, now)
        self._succeed(step_id, artifact if is_checked else self.run.check(step_id, artifact), now)

    def fail(self, question_id: str, reason: str, now: float) -> None:
        """Fail the step of an open question."""
        self._fail(self.waiting_step(question_id, now), reason, now)

    def cancel(self, reason: str, now: float) -> None:
        """End the run `failed`. The tries under way may still end, and their results are kept."""
        self.expire(now)
        self.run.cancel(reason, at=now)

    def call_again(self, question_id: str, now: float) -> None:
        """Close a question whose answer goes to the handler. The step gets another call, which is not charged."""
        step_id = self.waiting_step(question_id, now)
        self.run.withdraw(step_id, now, resumes=True)
        self._put_first(step_id)

    @property
    def _may_start(self) -> bool:
        return not (self._is_stopped or self.has_ended)

    def _restore(self, step_id: str, kind: str) -> None:
        tries = self.run.tries(step_id)
        for earlier in tries:
            self._hold(kind, earlier.ended, earlier.retry_after)
        if tries and self.run.is_open(step_id):
            if tries[-1].is_open:
                self._take_place(step_id, kind)
            elif tries[-1].retry_at is not None and not self.has_ended:
                self._take_place(step_id, kind)
                self._pausing[step_id] = tries[-1].retry_at
        self._enqueue(step_id, kind)

    def _enqueue(self, step_id: str, kind: str) -> None:
        self._seen += 1
        if self.run.is_open(step_id) and step_id not in self._places and not self.run.question_of(step_id):
            self._queues.setdefault(kind, deque()).append((self._seen, step_id))

    def _put_first(self, step_id: str) -> None:
        self._leave_place(step_id)
        self._queues.setdefault(self.run.stage_of(step_id).kind, deque()).appendleft((0, step_id))

    def _take_place(self, step_id: str, kind: str) -> None:
        self._places[step_id] = kind
        self._load[kind] += 1

    def _leave_place(self, step_id: str) -> None:
        self._pausing.pop(step_id, None)
        if step_id in self._places:
            self._load[self._places.pop(step_id)] -= 1

    def _first_in_line(self, now: float) -> str | None:
        """Return a step whose pause is over, or else the oldest step that may have a place."""
        for due in self.run.due_since(self._seen):
            self._enqueue(due.id, due.stage.kind)
        for step_id, until in self._pausing.items():
            if until <= now and self._places[step_id] not in self._held_until:
                return step_id
        heads = [(queue[0], kind) for kind, queue in self._queues.items() if queue and self._has_room(kind)]
        if not heads or len(self._places) >= self.policies.max_concurrency:
            return None
        (_, step_id), _ = min(heads)
        return step_id

    def _leave_line(self, step_id: str) -> None:
        if self._pausing.pop(step_id, None) is None:
            kind = self.run.stage_of(step_id).kind
            self._queues[kind].popleft()
            self._take_place(step_id, kind)

    def _has_room(self, kind: str) -> bool:
        cap = self.policies.of(kind).max_concurrency
        return kind not in self._held_until and (cap is None or self._load[kind] < cap)

    def _obstacle(self, step_id: str) -> str | None:
        """Return why the step may not have another try, if it may not."""
        tries, cost = self._counted_tries(step_id), self._expected_cost(step_id)
        if tries and tries[-1].interrupted and not _has_tries_left(self._policy(step_id), tries):
            return f"the step has had {counted(len(tries), 'try', 'tries')}, and its process was lost during the last"
        # A rollback must be able to run after the step that it undoes has hit the ceiling.
        is_exempt = self.run.is_handler(step_id) and not tries
        if self.run.would_overspend(cost) and not is_exempt:
            amounts = f"a try costs {cost:,.12g}, and {self.run.spent:,.12g} is spent or under way"
            return f"the run would pass its `max_cost` of {self.run.plan.ceiling:,.12g}: {amounts}"
        return None

    def _end_failed_try(self, step_id: str, outcome: TryResult, now: float) -> None:
        asked_for, attempt = outcome.get("retry_after", 0), len(self._counted_tries(step_id))
        retry_after = asked_for if asked_for or outcome.get("is_rate_limit") else None
        pause = self._pause_after(step_id, outcome, now) if self._may_retry(step_id, outcome) else None
        self.run.end_try(
            step_id,
            now,
            outcome.get("cost"),
            failure=outcome["failure"],
            feedback=outcome.get("feedback"),
            retry_at=None if pause is None else now + pause,
            retry_after=retry_after,
        )
        self._hold(self._places[step_id], now, retry_after)
        if pause is None:
            self._fail(step_id, outcome["failure"], now)
        else:
            self._pausing[step_id] = now + pause
            self._tell(step_id, "retrying", outcome["failure"], attempt=attempt, pause=pause)

    def _may_retry(self, step_id: str, outcome: TryResult) -> bool:
        kind = self._places[step_id]
        if "feedback" not in outcome and outcome.get("retry_after", math.inf) > LONGEST_RETRY_AFTER:
            return False
        # A tool may have acted before it failed, so only its handler or its kind's policy can say that it is safe.
        is_safe = self.run.plan.kinds[kind].llm_emitted or outcome.get("is_repeatable") or self.policies.has_tries(kind)
        is_rate_limit = bool(outcome.get("retry_after") or outcome.get("is_rate_limit"))
        return bool(is_safe) and _has_tries_left(self._policy(step_id), self._counted_tries(step_id), is_rate_limit)

    def _pause_after(self, step_id: str, outcome: TryResult, now: float) -> float:
        if "feedback" in outcome:
            return 0
        # A hash spreads out the steps that failed together, and gives the same pause when a workflow is replayed.
        jitter = zlib.crc32(f"{now} {step_id}".encode()) / 2**32
        return self._policy(step_id).pause(len(self._counted_tries(step_id)), outcome["retry_after"], jitter)

    def _hold(self, kind: str, since: float | None, seconds: float | None) -> None:
        """A `Retry-After` holds back every step of the kind, since they all call the same service."""
        if since is not None and seconds and seconds <= LONGEST_RETRY_AFTER:
            self._held_until[kind] = max(since + seconds, self._held_until.get(kind, 0))

    def _end_pauses(self, now: float) -> None:
        """A step that had tries left must take no edge, so it fails only where `retry` would take that back."""
        for step_id in list(self._pausing):
            if self.has_ended and self.run.is_fatal(step_id):
                self._fail(step_id, self.run.tries(step_id)[-1].failure or "", now)
            else:
                self._leave_place(step_id)

    def _ask(self, step_id: str, question: Json, now: float, is_same: bool) -> None:
        if is_same:
            question_id = self.run.ask_again(step_id, now)
        else:
            seconds = self._policy(step_id).wait_seconds
            question_id = self.run.ask(step_id, question, now, None if seconds is None else now + seconds)
        if (deadline := self.run.questions[question_id].deadline) is not None:
            heapq.heappush(self._deadlines, (deadline, question_id))
        self._leave_place(step_id)
        self._tell(step_id, "waiting", plain_copy(question), question=question_id)

    def _succeed(self, step_id: str, artifact: Json, now: float) -> None:
        self.run.advance_checked(step_id, artifact, at=now)
        self._leave_place(step_id)
        self._tell(step_id, "succeeded")

    def _fail(self, step_id: str, reason: str, now: float) -> None:
        self.run.fail(step_id, reason, at=now)
        self._leave_place(step_id)
        self._tell(step_id, "failed", reason)

    def _policy(self, step_id: str) -> Policy:
        return self.policies.of(self.run.stage_of(step_id).kind)

    def _expected_cost(self, step_id: str) -> float:
        is_paid_for = any(last.is_resumed for last in self.run.tries(step_id)[-1:])
        return 0 if is_paid_for else self.run.plan.kinds[self.run.stage_of(step_id).kind].cost

    def _counted_tries(self, step_id: str) -> list[Try]:
        """A try that an operator stopped does not count, and nor does one that an earlier release left untimed."""
        tries = (each for each in self.run.tries(step_id) if not each.is_resumed)
        return [each for each in tries if not each.interrupted or (each.began is not None and each.ended is None)]

    def _tell(self, step_id: str, type: Any, detail: Json = None, **more: Any) -> None:
        if self._on_event:
            self._on_event(Event(step_id, type, detail, spent=spent_without(self.run, self._places), **more))


def _has_tries_left(policy: Policy, tries: list[Try], last_is_rate_limit: bool = False) -> bool:
    if policy.tries is not None:
        return len(tries) < policy.tries
    rate_limits = sum(each.retry_after is not None for each in tries) + last_is_rate_limit
    return len(tries) < RATE_LIMITED_TRIES and len(tries) - rate_limits < DEFAULT_TRIES

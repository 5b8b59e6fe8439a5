"""The driver decides which tries start, what follows from each, and what a command does. Each engine loops around it.

    driver = Driver(state, policies)
    driver.take_charge(now)
    while True:
        steps = driver.start_tries(now)
        ...  # Store the run's new events, and then call the handler for each step.
        if driver.is_at_rest:
            break
        ...  # Wait until a handler returns, a command comes, or `driver.wake_at`.
        driver.end_try(step.id, outcome, now)

Without a ledger it does no I/O, reads no clock and draws no random numbers, so a Temporal workflow may use it. All that
it decides becomes an event, so a new driver of a stored run goes on with the same counts, pauses and deadlines.

Stored Temporal histories are replayed through this module. So a release that changes which tries start, or their order,
breaks the workflows that are open, unless the workflow keeps the old rule for them.
"""

import math
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Final, assert_never

from attrs import evolve

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.base.words import counted, names, quote
from plan_compiler.engines.action import Action, Ruling, Verdict
from plan_compiler.engines.actions import Actions, is_shared, shared_kinds
from plan_compiler.engines.commands import Adopt, Answer, Cancel, Charge, Command, Fail, Release, Retry, SetCeiling
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import (
    DEFAULT_TRIES,
    LONGEST_RETRY_AFTER,
    RATE_LIMITED_TRIES,
    Policies,
    Policy,
    require_a_plan,
)
from plan_compiler.engines.questions import Questions
from plan_compiler.engines.schedule import Schedule
from plan_compiler.engines.status import Event, Status, counted_tries, event_for, status_with
from plan_compiler.engines.tries import TryResult
from plan_compiler.plan.bounds import as_written
from plan_compiler.plan.dead_ends import can_only_fail
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import (
    Asked,
    CeilingSet,
    Charged,
    Failed,
    FailureCause,
    Retried,
    Revised,
    RunEvent,
    Succeeded,
    TryEnded,
    TryEnding,
    TryStarted,
    Withdrawn,
    converter,
    is_amount,
    storable,
)
from plan_compiler.runtime.record import Try
from plan_compiler.runtime.retry import retry
from plan_compiler.runtime.revision import adopt
from plan_compiler.runtime.run import cancel
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import Step

#: A step that waits for another run's try asks the ledger again at this interval.
WAIT_SECONDS: Final = 0.2


def require_a_ledger(plan: CompiledPlan, ledger: object) -> None:
    """Raise `RunError` if the plan could act twice for the lack of a ledger."""
    if not isinstance(ledger, Ledger | None):
        raise TypeError(f"`ledger` must be a `Ledger`, such as Ledger('ledger.db'), not a {type(ledger).__name__}")
    if ledger is None and (kinds := shared_kinds(plan)):
        needs = "has `once` or a daily limit, which must be remembered across runs"
        raise RunError(f"the kind {quote(kinds[0])} {needs}, so the plan does not start without `ledger=`")


class Driver:
    """The one writer of a run's events in this process. Use it from one thread at a time.

    Given a `ledger`, it claims each action there as the try starts, and `actions.store` tells it the rest. Otherwise a
    try for which `claim_for` gives an action must make that claim itself. `name` is what people call the run.
    """

    def __init__(
        self,
        state: RunState,
        policies: Policies,
        *,
        ledger: Ledger | None = None,
        name: str = "",
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        self.state, self.policies = state, policies
        self._ledger, self._name, self._on_event, self._is_stopped = ledger, name, on_event, False
        state.listener = self._notice
        self._reset()

    @property
    def under_way(self) -> list[str]:
        """The steps that are in a try."""
        return [step for step in self.schedule.places if step not in self.schedule.pausing]

    @property
    def is_at_rest(self) -> bool:
        """After `start_tries`, tell whether only a command or a deadline can still change the run."""
        return not (self.schedule.places or (self._may_start and self.schedule.has_line))

    @property
    def wake_at(self) -> float | None:
        """After `start_tries`, the time at which the next pause or deadline ends."""
        times = (self.schedule.wake_at, self.questions.next_deadline) if self._may_start else ()
        return min((time for time in times if time is not None and time < math.inf), default=None)

    def status(self) -> Status:
        return status_with(self.state, self.schedule.places)

    def take_charge(self, now: float) -> None:
        """Become the only one who starts steps. So each open try was lost, and the plan's ceiling holds."""
        for step_id in self.under_way:
            self.end_try(step_id, {"ending": TryEnding.LOST}, now)
        self.questions.expire(now)
        if self.state.plan.ceiling not in (None, self.state.record.ceiling):
            self.state.add(CeilingSet(self.state.plan.ceiling, now))

    def prepare(self, now: float) -> None:
        """Before the first try, check the roles, and bring the ledger and the holds up to date with each other."""
        self._enter_past(now)
        if self.state.has_ended:
            return
        self.policies.roles.require_enough(self.state.plan)
        for step_id, question in list(self.state.record.waiting.items()):
            # The day may be over, or another run may have settled the try.
            ruling = self.actions.rule(step_id, now, starts=False) if question.hold else None
            if ruling and ruling.hold != question.hold:
                self.state.add(Withdrawn(step_id, now))

    def start_tries(self, now: float, most: float = math.inf) -> list[Step]:
        """Return a step for each try that starts now. Others that are due fail, are held or reuse a result."""
        started: list[Step] = []
        while (step_id := self.next_step(now)) and len(started) < most:
            started += filter(None, [self.start_try(step_id, now)])
        return started

    def next_step(self, now: float) -> str | None:
        """Fail each step that is too late or may not be tried, and return the one that is due first."""
        self.questions.expire(now)
        while self._may_start and (step_id := self.schedule.first(now)):
            if (failure := self._obstacle(step_id, now)) is None:
                return step_id
            self.schedule.leave_line(step_id)
            self.state.add(failure)
        if not self._may_start:
            self._end_pauses(now)
        return None

    def start_try(self, step_id: str, now: float) -> Step | None:
        """Start a try of the step that `next_step` has just returned, unless the rules on actions say otherwise."""
        ruling = self.actions.rule(step_id, now, starts=True) if self.actions.is_action(step_id) else None
        self.schedule.leave_line(step_id)
        if ruling and ruling.verdict is not Verdict.GO:
            self._follow(step_id, ruling, now)
            return None
        tries = self._tries(step_id)
        feedback = next((t.end.feedback for t in reversed(tries) if t.end and t.end.feedback is not None), None)
        kind = self.state.stage_of(step_id).kind
        is_audited = self.actions.is_action(step_id) or any(gate.kind == kind for gate in self.state.plan.gates)
        worker = self._policy(step_id).worker if is_audited else None
        self.state.add(TryStarted(step_id, now, self._expected_cost(step_id), worker))
        step = self.state.step(step_id, copy=False).for_try(len(tries) + 1, feedback)
        return evolve(step, key=ruling.key) if ruling else step

    def claim_for(self, step_id: str) -> Action | None:
        """Return the action that the step's open try must claim in the ledger before it calls the handler."""
        if not self.actions.claims_for_itself(step_id):
            return None
        started = self.state.record.steps[step_id].tries[-1]
        return self.actions.pending(step_id, started.position, started.began or 0)

    def end_try(self, step_id: str, outcome: TryResult, now: float, *, is_same_question: bool = False) -> None:
        """Record what came of a try: the step's result, a question, or an end after which it may be tried again.

        After `Questions.call_again` a handler may put the same question, which then keeps its id and its deadline.
        """
        ending, cost = TryEnding(outcome.get("ending", TryEnding.RETURNED)), outcome.get("cost")
        if "failure" in outcome:
            self._end_failed_try(step_id, ending, outcome, now)
        elif ending is not TryEnding.RETURNED:
            # Nobody saw when a try ended that was lost.
            self.state.add(TryEnded(step_id, ending, None if ending is TryEnding.LOST else now, cost))
            if "ruling" in outcome:
                self._follow(step_id, converter.structure(outcome["ruling"], Ruling), now)
            else:
                self.schedule.put_first(step_id)
        else:
            # An artifact ends its try by itself, which saves an event.
            if cost is not None or "question" in outcome:
                self.state.add(TryEnded(step_id, ending, now, cost))
            if "question" in outcome:
                self.questions.ask(step_id, outcome["question"], now, is_same=is_same_question)
            else:
                self.state.add(self._refusal_of_a_handler(step_id, now) or Succeeded(step_id, outcome["artifact"], now))
        for waiter in [step for step, until in self.schedule.pausing.items() if until == math.inf]:
            self.schedule.pausing[waiter] = now

    def stop(self) -> None:
        """Start no more tries and sit out no pause. The tries under way may still end."""
        self._is_stopped = True

    def apply(self, command: Command, now: float) -> None:
        """Carry out a command, or raise `RunError` or `InvalidArtifact` and add nothing but passed deadlines."""
        if not isinstance(command, Charge):
            command = evolve(command, by=self.policies.roles.name(command.by))
        self.questions.expire(now)
        if isinstance(command, Retry | Adopt) and self.under_way:
            raise RunInUse(f"the run is at work on {names(self.under_way)}; change it once it is at rest")
        match command:
            case Answer():
                if step_id := self.questions.answer(command, now):
                    self._finish_answered(step_id, now)
            case Release():
                self.questions.release(command, now)
            case Fail():
                self.questions.fail(command, now)
            case Cancel(reason, by):
                cancel(self.state, reason, now, by)
            case Retry(by):
                retry(self.state, now, by)
            case Adopt(plan, allow_fewer_gates, by):
                require_a_plan(plan)
                adopt(self.state, plan, allow_fewer_gates, now, by)
                self._reset()
                self._enter_past(now)
            case SetCeiling(ceiling, by):
                self.state.add(CeilingSet(None if ceiling is None else _amount(ceiling), now, by))
                self.state.use(evolve(self.state.plan, ceiling=ceiling))
            case Charge(cost, what):
                self.state.add(Charged(_amount(cost), storable(what), now))
            case _:
                assert_never(command)

    @property
    def _may_start(self) -> bool:
        return not (self._is_stopped or self.state.has_ended)

    def _reset(self) -> None:
        self.schedule = Schedule(self.state, self.policies)
        self.actions = Actions(self.state, self.policies, self._ledger, self._name)
        self.questions = Questions(self.state, self.policies, self.actions)
        self._can_only_fail = cache(partial(can_only_fail, self.state.plan.flow))

    def _notice(self, event: RunEvent) -> None:
        if isinstance(event, Retried | Revised):
            self._reset()
        elif isinstance(event, Succeeded | Failed | Asked):
            self.schedule.leave_place(event.step)
        self.questions.notice(event)
        if self._on_event and (told := event_for(event, self.state, self.schedule.places)):
            self._on_event(told)

    def _enter_past(self, now: float) -> None:
        if self._ledger and shared_kinds(self.state.plan):
            self._ledger.enter(self.actions.batch, self.actions.past(now))

    def _follow(self, step_id: str, ruling: Ruling, now: float) -> None:
        """Do what the rules on actions say in place of a try."""
        if ruling.verdict is Verdict.WAIT:
            # A try of this run says when it ends, and only another's must be asked after.
            self.schedule.pausing[step_id] = now + WAIT_SECONDS if is_shared(self.state.kind_of(step_id)) else math.inf
        elif ruling.verdict is Verdict.HOLD:
            self.questions.hold(step_id, ruling, now)
        elif ruling.verdict is Verdict.REFUSE:
            self.state.add(Failed(step_id, storable(ruling.why), now, FailureCause.RULE))
        else:
            self.state.add(self.actions.reuse(step_id, ruling, now))

    def _finish_answered(self, step_id: str, now: float) -> None:
        """Finish a step whose action a person says was done, if the ledger agrees. Otherwise it is in line again."""
        ruling = self.actions.rule(step_id, now, starts=False)
        if ruling and ruling.verdict is Verdict.REUSE:
            self._follow(step_id, ruling, now)

    def _refusal_of_a_handler(self, step_id: str, now: float) -> Failed | None:
        kind = self.state.kind_of(step_id)
        if kind.people == 1 and (kind.role is None or self.actions.is_action(step_id)):
            return None
        who = f"the role {quote(kind.role)}" if kind.role else counted(kind.people, "person", "people")
        reason = f"only {who} may answer this step, but its handler did; have that raise `WaitForAnswer`"
        return Failed(step_id, reason, now, FailureCause.RULE)

    def _obstacle(self, step_id: str, now: float) -> Failed | None:
        """Return the step's failure, if it may not have another try."""
        record, tries, cost = self.state.record, self._tries(step_id), self._expected_cost(step_id)
        # A lost try of an action leaves the step to a person, however many tries it has had.
        is_lost = tries and tries[-1].is_cut_off and self.actions.may_be_repeated(step_id)
        if is_lost and not _has_tries_left(self._policy(step_id), tries):
            reason = f"the step has had {counted(len(tries), 'try', 'tries')}, and its process was lost during the last"
            return Failed(step_id, reason, now, FailureCause.TRY)
        is_over = record.ceiling is not None and record.spent + as_written(cost) > as_written(record.ceiling)
        if is_over and not self._may_pass_the_ceiling(step_id):
            amounts = f"a try costs {cost:,.12g}, and {float(record.spent):,.12g} is spent or under way"
            reason = f"the run would pass its `max_cost` of {record.ceiling:,.12g}: {amounts}"
            return Failed(step_id, reason, now, FailureCause.CEILING)
        return None

    def _may_pass_the_ceiling(self, step_id: str) -> bool:
        """Give a rollback one try, so that it can undo the step that has hit the ceiling."""
        return not self._tries(step_id) and self._can_only_fail(self.state.stage_of(step_id).id)

    def _end_failed_try(self, step_id: str, ending: TryEnding, outcome: TryResult, now: float) -> None:
        asked_for = outcome.get("retry_after", 0)
        retry_after = asked_for if asked_for or outcome.get("is_rate_limit") else None
        retry_at = now + self._pause_after(step_id, outcome, now) if self._may_retry(step_id, ending, outcome) else None
        failure, cost = outcome["failure"], outcome.get("cost")
        self.schedule.hold_back(self.schedule.places[step_id], now, retry_after)
        self.state.add(TryEnded(step_id, ending, now, cost, failure, outcome.get("feedback"), retry_at, retry_after))
        if retry_at is None:
            self.state.add(Failed(step_id, failure, now, FailureCause.TRY))
        else:
            self.schedule.pausing[step_id] = retry_at

    def _may_retry(self, step_id: str, ending: TryEnding, outcome: TryResult) -> bool:
        name, kind, policy = self.schedule.places[step_id], self.state.kind_of(step_id), self._policy(step_id)
        if "feedback" not in outcome and outcome.get("retry_after", math.inf) > LONGEST_RETRY_AFTER:
            return False
        # A tool may have acted before it failed, so only its handler, its kind or its policy can ask for another try.
        is_wanted = (
            kind.llm_emitted or kind.idempotent or ending is TryEnding.DECLINED or self.policies.stated_tries(name)
        )
        is_rate_limit = bool(outcome.get("retry_after") or outcome.get("is_rate_limit"))
        return bool(is_wanted) and _has_tries_left(policy, self._tries(step_id), is_rate_limit)

    def _pause_after(self, step_id: str, outcome: TryResult, now: float) -> float:
        if "feedback" in outcome:
            return 0
        # A hash spreads out the steps that failed together, and gives the same pause when a workflow is replayed.
        jitter = zlib.crc32(f"{now} {step_id}".encode()) / 2**32
        return self._policy(step_id).pause(len(self._tries(step_id)), outcome["retry_after"], jitter)

    def _end_pauses(self, now: float) -> None:
        """A step that had tries left must take no edge, so it fails only where `retry` would take that back."""
        for step_id in list(self.schedule.pausing):
            step, ends = self.state.offered_step(step_id), [each.end for each in self._tries(step_id)[-1:]]
            is_fatal = not (self.state.plan.flow.exits[step.stage.id].failure or step.owner.branch.is_caught)
            if self.state.has_ended and is_fatal and ends and ends[0] and ends[0].failure:
                self.state.add(Failed(step_id, ends[0].failure, now, FailureCause.TRY))
            else:
                self.schedule.leave_place(step_id)

    def _policy(self, step_id: str) -> Policy:
        return self.policies.of(self.state.stage_of(step_id).kind)

    def _tries(self, step_id: str) -> list[Try]:
        return counted_tries(self.state, step_id)

    def _expected_cost(self, step_id: str) -> float:
        is_paid_for = any(last.is_resumed for last in self.state.record.tries_of(step_id)[-1:])
        return 0 if is_paid_for else self.state.kind_of(step_id).cost


def _has_tries_left(policy: Policy, tries: list[Try], last_is_rate_limit: bool = False) -> bool:
    if policy.tries is not None:
        return len(tries) < policy.tries
    rate_limits = sum(bool(each.end and each.end.retry_after is not None) for each in tries) + last_is_rate_limit
    return len(tries) < RATE_LIMITED_TRIES and len(tries) - rate_limits < DEFAULT_TRIES


def _amount(value: float) -> float:
    if not is_amount(value):
        raise RunError(f"an amount must be a finite number, 0 or more, not {value!r}")
    return value

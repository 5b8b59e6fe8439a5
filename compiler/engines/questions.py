"""A run's questions: asking them, their deadlines, who may answer, and what an answer settles."""

import heapq
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from plan_compiler.base.errors import InvalidArtifact, RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal, names, quote
from plan_compiler.engines.action import Ruling
from plan_compiler.engines.actions import Actions
from plan_compiler.engines.commands import Answer, Fail, Release
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.roles import same_name
from plan_compiler.runtime.events import (
    Asked,
    Escalated,
    Failed,
    FailureCause,
    HoldReason,
    LimitRaised,
    RunEvent,
    Settled,
    Succeeded,
    TryEnding,
    Voted,
    Withdrawn,
    is_amount,
    storable,
)
from plan_compiler.runtime.record import Question
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.step import admit_answer
from plan_compiler.runtime.watching import passes


def is_limit(question: Question) -> bool:
    return question.hold is not None and question.hold.reason is HoldReason.LIMIT


def roles_asked(state: RunState, question: Question) -> list[str]:
    """Return the roles whose people may answer a question. With none, anybody may."""
    if question.hold and question.hold.role:
        return [question.hold.role]
    kind = state.kind_of(next(iter(question.steps), question.step))
    roles = (kind.role, kind.escalate if question.escalated_at is not None else None) if kind.role else ()
    return [role for role in dict.fromkeys(roles) if role]


class Questions:
    """The questions of a run, for as long as it is neither retried nor revised."""

    def __init__(self, state: RunState, policies: Policies, actions: Actions) -> None:
        self._state, self._record, self._policies, self._actions = state, state.record, policies, actions
        asked = self._record.questions.values()
        self._deadlines = sorted(
            (question.deadline, question.id) for question in asked if question.deadline is not None
        )
        self._of_limits = {question.hold.limit: question.id for question in asked if question.hold}

    @property
    def next_deadline(self) -> float | None:
        while self._deadlines and self._deadlines[0][1] not in self._record.questions:
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else None

    def notice(self, event: RunEvent) -> None:
        """Take in an event that has been added to the run, here or in another process."""
        if isinstance(event, Asked | Escalated) and event.deadline is not None:
            heapq.heappush(self._deadlines, (event.deadline, event.id if isinstance(event, Asked) else event.question))
        if isinstance(event, Asked) and event.hold:
            self._of_limits[event.hold.limit] = event.id

    def ask(self, step_id: str, value: Json, now: float, *, is_same: bool = False) -> None:
        """Put a handler's question. With `is_same` the step's latest is open again, with its id and its deadline."""
        kind = self._state.stage_of(step_id).kind
        is_work = any(gate.after == kind for gate in self._state.plan.gates) or self._actions.may_act_by_asking(step_id)
        if is_same:
            latest = self._record.steps[step_id].questions[-1]
            self._state.add(Asked(step_id, latest.id, latest.value, now, latest.deadline, is_work))
        else:
            self._state.add(Asked(step_id, self._new_id(step_id), value, now, self._deadline(step_id, now), is_work))

    def hold(self, step_id: str, ruling: Ruling, now: float) -> None:
        """Ask why a step may not be tried. A limit asks once, however many steps it holds."""
        assert ruling.hold
        limit = ruling.hold.limit
        value: dict[str, Json] = {"held": ruling.hold.reason.value, "why": storable(ruling.why)}
        if limit and self._of_limits.get(limit) in self._record.questions:
            self._state.add(Asked(step_id, self._of_limits[limit], at=now, hold=ruling.hold))
            return
        if limit:
            value |= {"max": ruling.max, "needed": ruling.needed}
        else:
            value["inputs"] = self._state.step(step_id, copy=False).inputs
        question = self._new_id(step_id)
        self._state.add(Asked(step_id, question, value, now, self._deadline(step_id, now), hold=ruling.hold))

    def expire(self, now: float) -> None:
        """Escalate each question that has passed its deadline or, if it cannot be, fail its steps."""
        while self._deadlines and self._deadlines[0][0] <= now and not self._state.has_ended:
            deadline, question_id = heapq.heappop(self._deadlines)
            if (question := self._record.questions.get(question_id)) is None or question.deadline != deadline:
                continue
            seconds = deadline - (question.escalated_at or question.asked_at or 0)
            escalate = None if question.hold and question.hold.role else self._state.kind_of(question.step).escalate
            if escalate and question.escalated_at is None:
                self._state.add(Escalated(question_id, deadline, deadline + seconds))
                continue
            reason = f"no answer came within its `wait_seconds` of {round(seconds, 3):,.12g}"
            again = f", nor in as long again from the role {quote(escalate)}" if escalate else ""
            for step in list(question.steps):
                self._state.add(Failed(step, reason + again, deadline, FailureCause.DEADLINE))

    def require_open(self, question_id: str, by: str | None) -> Question:
        """Return a question that this person may answer now, or raise `RunError` with the reason why not."""
        question = self._record.questions.get(str(question_id))
        if question is None or self._state.has_ended:
            self._refuse_closed(str(question_id))
        self._policies.roles.require_one_of(roles_asked(self._state, question), by, question.id)
        return question

    def answer(self, command: Answer, now: float) -> str | None:
        """Take an answer. Return its step if that is an action, which only the ledger can finish."""
        question = self.require_open(command.question, command.by)
        step_id = next(iter(question.steps))
        if is_limit(question):
            self._state.add(LimitRaised(question.id, _maximum_in(command.artifact), now, command.by))
            return None
        step = self._state.step(step_id, copy=False)
        artifact = command.artifact if command.is_checked else admit_answer(step, command.artifact)
        if step.kind.people > 1 and not question.hold:
            if not (decided := self._vote(question, artifact, command.by, now)):
                return None
            (artifact,) = decided
        if tries := self._tries_behind(question):
            self._settle(Settled(question.id, tries, True, artifact, now, command.by))
            return step_id
        self._state.add(Succeeded(step_id, artifact, now, command.by))
        return None

    def release(self, command: Release, now: float) -> None:
        question = self.require_open(command.question, command.by)
        if is_limit(question):
            raise RunError(f'{quote(question.id)} is a limit, which cannot be released; answer it with {{"max": N}}')
        if not question.hold:
            raise RunError(f"{quote(question.id)} is no held step, so it cannot be released; answer it or fail it")
        self._settle(Settled(question.id, question.hold.tries, False, at=now, by=command.by))

    def fail(self, command: Fail, now: float) -> None:
        for step in list(self.require_open(command.question, command.by).steps):
            self._state.add(Failed(step, storable(command.reason), now, FailureCause.PERSON, command.by))

    def call_again(self, question_id: str, now: float, by: str | None) -> None:
        """Close a question whose answer goes to the handler. The step gets another call, which is not charged."""
        question = self.require_open(question_id, by)
        if question.hold:
            raise RunError(f"{quote(question.id)} is a held step; release it, answer it or fail it")
        # The answer does not say whether the call that asked has acted, so it settles nothing.
        self._state.add(Withdrawn(question.step, now, resumes=True, by=by))

    def _tries_behind(self, question: Question) -> tuple[str, ...]:
        """Return the tries of which an answer says that they acted."""
        if question.hold:
            return question.hold.tries
        if not self._actions.may_act_by_asking(question.step):
            return ()
        asked = [each for each in self._record.steps[question.step].tries if each.ending is TryEnding.RETURNED]
        return tuple(self._state.keys.try_id(question.step, each.position, each.began) for each in asked[-1:])

    def _settle(self, settled: Settled) -> None:
        """Record a person's word. Each other step whose question is about those tries is then ruled on again."""
        self._state.add(settled)
        tries = set() if self._actions.is_waiver(settled) else set(settled.tries)
        for other in list(self._record.questions.values()):
            if not tries.isdisjoint(self._tries_behind(other)):
                self._state.add(Withdrawn(other.step, settled.at))

    def _vote(self, question: Question, artifact: Json, by: str | None, now: float) -> tuple[Json] | None:
        """Count one person's answer, and return the check's artifact once that is decided."""
        kind, needed = self._state.stage_of(question.step).kind, self._state.kind_of(question.step).people
        if by is None:
            raise RunError(f"{quote(question.id)} needs {needed} different people, so give a name with `by`")
        if any(same_name(vote.by) == same_name(by) for vote in question.votes):
            raise RunError(f"{quote(by)} has answered {quote(question.id)} already, and it needs {needed} people")
        self._state.add(Voted(question.id, artifact, by, now))
        gates = [gate for gate in self._state.plan.gates if gate.kind == kind]
        votes = []
        for vote in question.votes:
            # A vote counts only while its giver may answer.
            with suppress(RunError):
                self.require_open(question.id, vote.by)
                votes.append(vote)
        passed = [{gate for gate in gates if passes(gate, vote.artifact)} for vote in votes]
        if passed[-1] and len(passed) < needed:
            return None
        # The artifact must pass no gate that somebody's answer did not.
        for vote, own in zip(reversed(votes), reversed(passed), strict=True):
            if all(own <= other for other in passed):
                return (vote.artifact,)
        reason = f"{names([vote.by for vote in votes])} have passed different gates, so they do not agree"
        self._state.add(Failed(question.step, reason, now, FailureCause.PERSON, by))
        return None

    def _new_id(self, step_id: str) -> str:
        """Return an id that no question of the run has had."""
        known = self._record.steps.get(step_id)
        earlier = sum(question.step == step_id for question in known.questions) if known else 0
        return f"{step_id}@{earlier + 1}" if earlier else step_id

    def _deadline(self, step_id: str, now: float) -> float | None:
        seconds = self._policies.of(self._state.stage_of(step_id).kind).wait_seconds
        return None if seconds is None else now + seconds

    def _refuse_closed(self, name: str) -> NoReturn:
        record, subject = self._record, f"step {quote(name)}"
        end = record.asked[name].closed_by if name in record.asked else None
        if isinstance(end, Failed) and end.cause is FailureCause.DEADLINE:
            raise RunError(f"{subject} takes no answer any more: {end.reason}")
        if self._state.has_ended:
            raise RunError(f"{subject} takes no answer: the run has ended {quote(self._state.status)}")
        cause = ""
        if newer := record.waiting.get(name.partition("@")[0]):
            cause = f": its question has changed, and is now {quote(newer.id)}"
        elif isinstance(end, Failed | Withdrawn):
            cause = ": it has failed" if isinstance(end, Failed) else ": its question was withdrawn"
        elif isinstance(end, Succeeded | Settled | LimitRaised):
            cause = ": it has been answered" + (f" by {quote(end.by)}" if end.by else "")
        asked = record.questions
        others = f"{names(asked)} {'are' if len(asked) > 1 else 'is'}" if asked else "none is"
        raise RunError(f"{subject} is not waiting for an answer{cause}; {others}{' waiting' * bool(cause)}")


def _maximum_in(answer: object) -> float:
    if isinstance(answer, Mapping) and answer.keys() == {"max"} and is_amount(answer["max"]):
        maximum: float = answer["max"]
        return maximum
    given = literal(answer) if isinstance(answer, str | int | None) else "this"
    raise InvalidArtifact("max", "limit", [f'a limit takes {{"max": N}}, with a number of 0 or more, and not {given}'])

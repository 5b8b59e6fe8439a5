"""What to start, and what to try again. It reads no clock and does no I/O, so a workflow may use it."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypedDict

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.base.words import names, quote
from plan_compiler.engines.outcomes import TryResult
from plan_compiler.engines.policy import LONGEST_RETRY_AFTER, Policies, Policy
from plan_compiler.runtime.run import Run, Step


class Status(TypedDict):
    #: `waiting` if only people are waited for. A run is `running` until its last step under way is in.
    status: Literal["running", "waiting", "done", "failed"]
    reason: str | None
    running: list[str]
    #: The question of each step.
    waiting: dict[str, Json]
    #: Those that failed too, in the order of the log.
    finished: list[str]


class NextTry(NamedTuple):
    pause: float
    attempt: int
    feedback: str | None


def next_try(policy: Policy, step: Step, outcome: TryResult) -> NextTry | None:
    """None if the outcome stands."""
    if step.attempt >= (policy.tries or 3):
        return None
    if "feedback" in outcome:
        return NextTry(0, step.attempt + 1, outcome["feedback"])
    if "retry_after" in outcome and outcome["retry_after"] <= LONGEST_RETRY_AFTER:
        return NextTry(max(policy.backoff(step.attempt), outcome["retry_after"]), step.attempt + 1, step.feedback)
    return None


def status_of(run: Run, running: Iterable[str], waiting: Mapping[str, Json]) -> Status:
    under_way = list(running)
    asked = {step: plain_copy(question) for step, question in waiting.items() if run.ready and run.is_open(step)}
    is_waiting = bool(asked) and len(asked) == len(run.ready)
    return {
        "status": "running" if under_way else "waiting" if is_waiting else run.status,
        "reason": None if under_way else run.reason,
        "running": under_way,
        "waiting": asked,
        "finished": run.finished,
    }


def note_waiting(run: Run, step_ids: Iterable[str]) -> None:
    """A revision may drop a question, but not work that a gate counts: a handler or a person may have begun it."""
    if counted := {gate.after for gate in run.plan.gates}:
        run.note_started(step for step in step_ids if run.is_open(step) and run.stage_of(step).kind in counted)


class Schedule:
    """Hands out a run's steps within the caps, oldest first. A step keeps its place between its tries."""

    def __init__(self, run: Run, policies: Policies, waiting: Mapping[str, Json] | None = None) -> None:
        self.run, self.policies = run, policies
        #: The kind of each step under way.
        self.running: dict[str, str] = {}
        self.waiting = {step: question for step, question in (waiting or {}).items() if run.is_open(step)}
        note_waiting(run, self.waiting)
        self._load: Counter[str] = Counter()
        # By kind, so that a kind at its cap is passed over in one move.
        self._queues: dict[str, deque[tuple[int, str]]] = {}
        self._seen = 0

    @property
    def has_ended(self) -> bool:
        return self.run.status != "running"

    def take(self) -> list[Step]:
        """The steps to start now. Each is `running` until it is settled or released."""
        for due in self.run.due_since(self._seen):
            self._seen += 1
            if self.run.is_open(due.id) and due.id not in self.waiting:
                self._queues.setdefault(due.stage.kind, deque()).append((self._seen, due.id))
        taken = []
        while not self.has_ended and len(self.running) < self.policies.max_concurrency:
            heads = [(queue[0], kind) for kind, queue in self._queues.items() if queue and self._has_room(kind)]
            if not heads:
                break
            kind = min(heads)[1]
            _, step_id = self._queues[kind].popleft()
            self.running[step_id] = kind
            self._load[kind] += 1
            taken.append(self.run.step(step_id))
        return taken

    def settle(self, step_id: str, outcome: TryResult) -> None:
        """With an outcome that stands, of a step that is running or waiting. Its artifact has been checked."""
        if "question" in outcome:
            self.waiting[step_id] = outcome["question"]
            note_waiting(self.run, [step_id])
        else:
            record_checked(self.run, step_id, outcome)
            self.waiting.pop(step_id, None)
        self.release(step_id)

    def release(self, step_id: str) -> None:
        """Frees its place and records nothing. It is not handed out again, but stays ready for a later schedule."""
        if step_id in self.running:
            self._load[self.running.pop(step_id)] -= 1

    def cut_short(self, step_id: str, failure: str | None) -> TryResult:
        """For a step that has started and gets no more tries: a late failure to settle, or nothing, to release it.

        It had tries left, so its failure is logged only where `retry` would take that back, and never takes an edge.
        """
        if failure is not None and self.has_ended and self.run.is_fatal(step_id):
            return {"failure": failure}
        self.run.note_started([step_id])
        return {}

    def require_waiting(self, step_id: str) -> None:
        if self.has_ended:
            raise RunError(f"step {quote(str(step_id))} takes no answer: the run has ended {quote(self.run.status)}")
        if not isinstance(step_id, str) or step_id not in self.waiting:
            others = f"{names(self.waiting)} {'are' if len(self.waiting) > 1 else 'is'}"
            raise RunError(f"step {quote(str(step_id))} is not waiting for an answer; {others}")

    def check_answer(self, step_id: str, answer: object) -> TryResult:
        """A person's answer as an outcome to settle, or `RunError` or `InvalidArtifact`. Changes nothing."""
        self.require_waiting(step_id)
        return {"artifact": self.run.check(step_id, answer)}

    def status(self) -> Status:
        return status_of(self.run, self.running, self.waiting)

    def _has_room(self, kind: str) -> bool:
        cap = self.policies.of(kind).max_concurrency
        return cap is None or self._load[kind] < cap


def record_checked(run: Run, step_id: str, outcome: TryResult) -> None:
    """Of a failure, or of an artifact that has been checked or stored."""
    if "failure" in outcome:
        run.fail(step_id, outcome["failure"])
    else:
        run.advance_checked(step_id, outcome["artifact"])

"""Which step is tried next: the oldest that has a place under the caps and no pause to sit out."""

from collections import Counter, deque
from collections.abc import Collection

from plan_compiler.engines.policy import LONGEST_RETRY_AFTER, Policies
from plan_compiler.runtime.state import RunState


class Schedule:
    """The line of a run's open steps. A step has a place under the caps from its first try to its last."""

    def __init__(self, state: RunState, policies: Policies) -> None:
        self._state, self._policies = state, policies
        #: The kind of each step that has a place.
        self.places: dict[str, str] = {}
        #: The steps that have a place, and the time until which each waits for its next try.
        self.pausing: dict[str, float] = {}
        #: No step of these kinds starts for now, since it is another run's turn.
        self.closed_kinds: Collection[str] = ()
        self._load: Counter[str] = Counter()
        # One queue for each kind, so that a kind at its cap is passed over in one move.
        self._queues: dict[str, deque[tuple[int, str]]] = {}
        self._held_until: dict[str, float] = {}
        self._count, self._offered, self._freed = 0, len(state.offered), len(state.record.freed)
        for step in state.offered:
            self._restore(step.id, step.stage.kind)

    @property
    def has_line(self) -> bool:
        return any(self._queues.values())

    @property
    def wake_at(self) -> float | None:
        """The time at which the next pause, or the next wait that a service asked for, ends."""
        paused = ((until, self.places[step]) for step, until in self.pausing.items())
        pauses = (max(until, self._held_until.get(kind, 0)) for until, kind in paused if kind not in self.closed_kinds)
        holds = (until for kind, until in self._held_until.items() if self._queues.get(kind))
        return min((*pauses, *holds), default=None)

    def wants(self, kinds: Collection[str], now: float) -> bool:
        """Tell whether a step of one of these kinds waits for nothing but its turn or a place."""
        self._catch_up()
        is_due = any(until <= now and self.places[step] in kinds for step, until in self.pausing.items())
        return is_due or any(self._queues.get(kind) for kind in kinds)

    def first(self, now: float) -> str | None:
        """Return a step whose pause is over, or else the oldest step that may have a place."""
        self._catch_up()
        self._held_until = {kind: until for kind, until in self._held_until.items() if until > now}
        for step_id, until in self.pausing.items():
            if until <= now and self._is_open(self.places[step_id]):
                return step_id
        heads = [queue[0] for kind, queue in self._queues.items() if queue and self._has_room(kind)]
        return min(heads)[1] if heads and len(self.places) < self._policies.max_concurrency else None

    def leave_line(self, step_id: str) -> None:
        """Give the step that `first` has returned its place."""
        if self.pausing.pop(step_id, None) is None:
            kind = self._state.stage_of(step_id).kind
            self._queues[kind].popleft()
            self._take_place(step_id, kind)

    def leave_place(self, step_id: str) -> None:
        self.pausing.pop(step_id, None)
        if step_id in self.places:
            self._load[self.places.pop(step_id)] -= 1

    def put_first(self, step_id: str) -> None:
        self.leave_place(step_id)
        self._queues.setdefault(self._state.stage_of(step_id).kind, deque()).appendleft((0, step_id))

    def hold_back(self, kind: str, since: float | None, seconds: float | None) -> None:
        """A `Retry-After` holds back every step of the kind, since they all call the same service."""
        if since is not None and seconds and seconds <= LONGEST_RETRY_AFTER:
            self._held_until[kind] = max(since + seconds, self._held_until.get(kind, 0))

    def _restore(self, step_id: str, kind: str) -> None:
        tries = self._state.record.counted_tries(step_id)
        for end in (each.end for each in tries if each.end):
            self.hold_back(kind, end.at, end.retry_after)
        if tries and self._is_in_line(step_id):
            if (last := tries[-1].end) is None:
                self._take_place(step_id, kind)
            elif last.retry_at is not None and not self._state.has_ended:
                self._take_place(step_id, kind)
                self.pausing[step_id] = last.retry_at
        self._enqueue(step_id)

    def _catch_up(self) -> None:
        offered, freed = self._state.offered, self._state.record.freed
        for step_id in (*freed[self._freed :], *(step.id for step in offered[self._offered :])):
            self._enqueue(step_id)
        self._offered, self._freed = len(offered), len(freed)
        for queue in self._queues.values():
            while queue and not self._is_in_line(queue[0][1]):
                queue.popleft()

    def _enqueue(self, step_id: str) -> None:
        self._count += 1
        if self._is_in_line(step_id):
            self._queues.setdefault(self._state.stage_of(step_id).kind, deque()).append((self._count, step_id))

    def _is_in_line(self, step_id: str) -> bool:
        return step_id in self._state.open_steps and not (
            step_id in self.places or step_id in self._state.record.waiting
        )

    def _take_place(self, step_id: str, kind: str) -> None:
        self.places[step_id] = kind
        self._load[kind] += 1

    def _is_open(self, kind: str) -> bool:
        return kind not in self._held_until and kind not in self.closed_kinds

    def _has_room(self, kind: str) -> bool:
        cap = self._policies.of(kind).max_concurrency
        return self._is_open(kind) and (cap is None or self._load[kind] < cap)

"""List the moves that a run made, each as the plan of its time made it.

A retry or a revision replays the run, so the present trail may have moves that never happened, and lacks some that
did. The trails from before each of those events are compared to find out which.
"""

from collections import Counter
from collections.abc import Hashable, Iterator

from attrs import define, frozen

from plan_compiler.base.conditions import ALWAYS, FieldEquals
from plan_compiler.base.words import listing
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.wording import in_words
from plan_compiler.runtime.events import Retried, Revised, StepResult
from plan_compiler.runtime.interpreter import TraceEvent
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.stores import values_in_words


@define(eq=False)
class Move:
    """One outcome of a stage, with the edge that the run then took."""

    event: TraceEvent
    flow: Flow
    #: The position of the event that brought it about, or -1 if it came before any.
    position: int
    #: None for a router or a group.
    result: StepResult | None
    #: The step had its result before, and a retry or a revision has only led on from it by another edge.
    is_detour: bool
    #: After this event the run no longer went this way.
    undone_by: Retried | Revised | None = None

    @property
    def choice(self) -> str | None:
        """Say which test chose the edge, and on what values. It is None if the stage had no choice."""
        event = self.event
        edges = self.flow.exits[event.stage].success if event.outcome == "succeeded" else ()
        tests = [edge.condition for edge in edges if edge.condition is not ALWAYS]
        if not tests:
            return None
        values = [values_in_words(event.tested)] if event.tested else []
        if all(isinstance(test, FieldEquals) for test in tests):
            return values[0]
        if event.edge and event.edge.condition is not ALWAYS:
            return ", so ".join([*values, in_words(event.edge.condition)])
        return ", so ".join([*values, f"not ({listing(map(in_words, tests), 'or')})"])


@frozen
class Course:
    """The way that a run has gone."""

    #: In the order in which they were made.
    moves: list[Move]
    #: The run as it stood before each retry and revision, by the position of that event, where that is known.
    earlier: dict[int, RunState]

    @classmethod
    def of(cls, history: RunHistory, *, with_retries: bool = True) -> "Course":
        """Without retries the moves that one took back are left out, which saves a replay for each."""
        events, breaks = history.state.record.events, (Retried, Revised) if with_retries else Revised
        known = ((position, history.before(position)) for position, e in enumerate(events) if isinstance(e, breaks))
        earlier = {position: state for position, state in known if state}
        moves, standing, start = list[Move](), dict[Hashable, Move](), -1
        for until, state in (*earlier.items(), (len(events), history.state)):
            trail, position = dict(_named(state, history)), start
            for name in standing.keys() - trail.keys():
                standing.pop(name).undone_by = events[start]  # type: ignore[assignment]
            for name, event in trail.items():
                result = state.record.steps[event.step].result if event.step else None
                position = max(position, came := history.position_of(result) if result else start)
                if name not in standing:
                    standing[name] = Move(event, state.plan.flow, position, result, came < start)
                    moves.append(standing[name])
            start = until
        return cls(moves, earlier)


def _named(state: RunState, history: RunHistory) -> Iterator[tuple[Hashable, TraceEvent]]:
    """Name each event of the trail, so that the same move has the same name under any plan."""
    visits: Counter[tuple[str, str]] = Counter()
    for event in state.interpreter.trail:
        visits[place := (event.frame.prefix, event.stage)] += 1
        result = state.record.steps[event.step].result if event.step else None
        which = history.position_of(result) if result else visits[place]
        yield (place, which, event.outcome, event.edge and event.edge.target), event

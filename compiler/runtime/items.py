"""Say of each item of each `for_each` which one it is, how it ended, and why."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from plan_compiler.base.json_values import Json, lookup
from plan_compiler.base.words import listing, names, quote
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.registry import Gate
from plan_compiler.runtime.briefs import failure_in_brief, item_labels
from plan_compiler.runtime.events import Failed, FailureCause, Succeeded
from plan_compiler.runtime.interpreter import Frame, GroupVisit, ReadyStep
from plan_compiler.runtime.moves import Course, Move
from plan_compiler.runtime.record import Record
from plan_compiler.runtime.run_history import RunHistory
from plan_compiler.runtime.state import RunState
from plan_compiler.runtime.stores import values_in_words
from plan_compiler.runtime.watching import passes

#: An item that is `unfinished` has begun, has not ended, and waits for no person.
Ending: TypeAlias = Literal["done", "failed", "waiting", "unfinished", "unstarted"]


@frozen(eq=False)
class ItemOutcome:
    """One item of one visit to a `for_each`. Its texts are one line each, and still need `printable`."""

    #: The ids of its steps begin with this, as in `each#1[3]/`.
    id: str
    group: str
    #: Its position in each list around it, and its name there, outermost first.
    position: tuple[int, ...]
    labels: tuple[str, ...]
    value: Json
    ending: Ending
    #: The failure's cause, the refusal, or its last stage with the test that led there. It may be empty.
    why: str
    #: A check, a rule or a person said no, and nothing has overruled that.
    is_refused: bool = False
    #: One of its stages has failed, whether or not the item went on.
    has_failure: bool = False

    @property
    def label(self) -> str:
        return " / ".join(self.labels)


def item_outcomes(state: RunState, course: Course | None = None) -> list[ItemOutcome]:
    """List the items of all the loops that the run has entered, in the order of their lists."""
    if not any(stage.for_each for stage in state.plan.stages):
        return []
    moves: defaultdict[str, list[Move]] = defaultdict(list)
    for move in (course or Course.of(RunHistory(state), with_retries=False)).moves:
        for item in () if move.undone_by else items_around(move.event.frame):
            moves[item.prefix].append(move)
    open_steps: defaultdict[str, list[ReadyStep]] = defaultdict(list)
    for step in state.open_steps.values():
        for item in items_around(step.owner):
            open_steps[item.prefix].append(step)
    frames = (*(event.frame for event in state.interpreter.trail), *(step.owner for step in state.open_steps.values()))
    visits = dict.fromkeys(item.visit for frame in dict.fromkeys(frames) for item in items_around(frame))
    labels, outcomes = Labels(), []
    for visit in filter(None, visits):
        for place, frame in enumerate(visit.passes):
            name = f"{visit.id}[{place}]/"
            where = name, visit.group.id, (*visit.outer.item, place), labels.of(visit, place), visit.items[place]
            outcomes.append(ItemOutcome(*where, *_outcome(state, frame, moves[name], open_steps[name])))
    return outcomes


def items_around(frame: Frame) -> list[Frame]:
    """Return the frames of the items that a frame is in, or is, outermost first."""
    if frame.visit is None:
        return []
    return items_around(frame.visit.outer) + [frame] * bool(frame.visit.group.for_each)


class Labels:
    """The names of items. Each list is looked at once."""

    def __init__(self) -> None:
        self._lists: dict[GroupVisit, list[str]] = {}

    def of(self, visit: GroupVisit, place: int) -> tuple[str, ...]:
        """Return the names of an item and of those around it, outermost first."""
        if visit not in self._lists:
            number = visit.id.rpartition("#")[2]
            again = "" if number == "1" else f" (visit {number})"
            self._lists[visit] = [label + again for label in item_labels(visit.items)]
        return *self.around(visit.outer), self._lists[visit][place]

    def around(self, frame: Frame) -> tuple[str, ...]:
        for item in items_around(frame)[-1:]:
            assert item.visit
            return self.of(item.visit, item.item[-1])
        return ()


def gates_not_passed(gates: Iterable[Gate], kind: str, artifact: Json) -> list[Gate]:
    """Return the gates of which a step of that kind is a check, and which this answer does not pass."""
    return [gate for gate in gates if gate.kind == kind and not passes(gate, artifact)]


def _outcome(
    state: RunState, frame: Frame | None, moves: Sequence[Move], open_steps: Sequence[ReadyStep]
) -> tuple[Ending, str, bool, bool]:
    record = state.record
    has_begun = any(move.result for move in moves) or any(step.id in record.steps for step in open_steps)
    if frame is None or not (has_begun or frame.end):
        return "unstarted", "", False, False
    failure = next((move for move in reversed(moves) if move.event.outcome == "failed"), None)
    refusal = next(_refusals(state, moves), None)
    # A failure that nothing catches ends the run at once, before the items around it can end.
    is_fatal = state.has_ended and not frame.end and bool(failure and not failure.event.edge)
    asking = dict.fromkeys(step.stage.id for step in open_steps if step.id in record.waiting)
    ending: Ending
    if frame.end == FAILED or is_fatal:
        ended_by_it = failure and (is_fatal or failure is moves[-1])
        ending, why = "failed", _failure(failure) if failure and ended_by_it else refusal or frame.reason
    elif frame.end == DONE:
        ending, why = "done", refusal or _way_out(moves)
    elif asking and not state.has_ended:
        ending, why = "waiting", f"at {names(asking)}"
    else:
        ending, why = "unfinished", f"at {names(dict.fromkeys(s.stage.id for s in open_steps))}" if open_steps else ""
    if failure and (told := _failure(failure)) != why:
        why = f"{why}; earlier, {told}".removeprefix("; ")
    return ending, failure_in_brief(why), refusal is not None, failure is not None


def _refusals(state: RunState, moves: Sequence[Move]) -> Iterator[str]:
    """Yield, latest first, each refusal after which neither its stage nor what it guards has had another result."""
    later_stages, later_kinds = set[tuple[str, str]](), set[str | None]()
    for move in reversed(moves):
        result, place = move.result, (move.event.frame.prefix, move.event.stage)
        if result is None or place in later_stages:
            continue
        later_stages.add(place)
        kind = state.stage_of(result.step).kind
        if isinstance(result, Failed):
            if result.cause in (FailureCause.RULE, FailureCause.PERSON):
                yield _failure(move)
            continue
        gates = gates_not_passed(state.plan.gates, kind, state.value_of(result.step, result.artifact))
        if gate := next((gate for gate in gates if gate.before is None or gate.before not in later_kinds), None):
            by = listing(people) if (people := refusers(state.record, result, gate)) else None
            yield f"{f'{by} refused it at ' if by else 'refused by '}{quote(move.event.stage)}: {verdict(gate, result)}"
        later_kinds.add(kind)


def refusers(record: Record, result: Succeeded, gate: Gate) -> list[str]:
    """Name those whose answer to a check did not pass the gate."""
    votes = [vote for question in record.steps[result.step].questions[-1:] for vote in question.votes]
    return [vote.by for vote in votes if not passes(gate, vote.artifact)] or list(filter(None, [result.by]))


def verdict(gate: Gate, result: Succeeded) -> str:
    """Say what a check answered in the field that the gate tests."""
    field = gate.field or ""
    return values_in_words({field: lookup(result.artifact, field, lengths=True)})


def _failure(move: Move) -> str:
    stage, result, reason = quote(move.event.stage), move.result, failure_in_brief(move.event.reason or "")
    if isinstance(result, Failed) and result.cause is FailureCause.PERSON:
        return f"{result.by or 'a person'} refused it at {stage}: {reason}"
    is_by_rule = isinstance(result, Failed) and result.cause is FailureCause.RULE
    return f"a rule refused it at {stage}: {reason}" if is_by_rule else f"stage {stage} failed: {reason}"


def _way_out(moves: Sequence[Move]) -> str:
    """Name an item's last stage, and the last test that chose an edge for it."""
    last = moves[-1]
    where = f"ended at {quote(last.event.stage)}"
    if isinstance(last.result, Succeeded) and last.result.reused:
        where += f", with the result of {last.result.reused}"
    for move in reversed(moves):
        if choice := move.choice:
            return f"{where}, since {choice}" if move is last else f"{where}; at {quote(move.event.stage)}, {choice}"
    return where

"""Retry a failed run: take back each failure from which no later step has followed."""

from collections.abc import Container, Iterator, Sequence

import networkx as nx

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import clipped, quote
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, FAILED
from plan_compiler.runtime.events import Retried
from plan_compiler.runtime.interpreter import Frame, GroupVisit, ReadyStep
from plan_compiler.runtime.state import RunState


def retry(state: RunState, at: float | None, by: str | None) -> None:
    """Let the run go on, or raise `RunError` and leave it as it is."""
    if state.status != FAILED:
        waits = ", and waits for an answer" if state.record.questions and state.status != DONE else ""
        raise RunError(
            f"only a run that has ended `failed` can be retried, and this one is {quote(state.status)}{waits}"
        )
    event, trial = Retried(tuple(last_failures(state)), at, by), state.copy()
    trial.add(event)
    if trial.status == FAILED:
        raise RunError(f"a retry cannot help, since the plan itself ends the run: {clipped(trial.reason or '', 400)}")
    state.add(event)


def last_failures(state: RunState) -> list[str]:
    """Return the failed steps that a retry would take back."""
    followed = _steps_with_successors(state.plan.flow, state.offered)
    return [step for step in state.record.failures if step not in followed]


def _steps_with_successors(flow: Flow, offered: Sequence[ReadyStep]) -> set[str]:
    """Return the ids of the steps that some later step had to wait for, given all steps in the order of their offers.

    A step is followed by the later steps of its own frame, by those of the branches or items that wait for that frame,
    and by whatever follows the group around it.
    """
    # The position of the last step offered anywhere within each frame and each visit to a group.
    latest: dict[Frame | GroupVisit, int] = {}
    for position, step in enumerate(offered):
        for frame in _outwards(step.owner):
            latest[frame] = position
            if frame.visit:
                latest[frame.visit] = position
    visits = [visit for visit in latest if isinstance(visit, GroupVisit)]
    awaited = {frame for visit in visits for frame in _awaited_frames(flow, visit, latest)}

    def is_followed(position: int, step: ReadyStep) -> bool:
        for frame in _outwards(step.owner):
            if latest[frame] > position or frame in awaited:
                return True
            position = latest[frame.visit] if frame.visit else position
        return False

    return {step.id for position, step in enumerate(offered) if is_followed(position, step)}


def _outwards(frame: Frame) -> Iterator[Frame]:
    yield frame
    while frame.visit:
        frame = frame.visit.outer
        yield frame


def _awaited_frames(flow: Flow, visit: GroupVisit, with_steps: Container[Frame | GroupVisit]) -> Iterator[Frame]:
    """Yield the frames of a group for which a sibling that has had a step waited, directly or through others."""
    busy = [frame for frame in visit.passes if frame and frame in with_steps]
    if each := visit.group.for_each:
        yield from busy[:-1] if each.in_order else ()
        return
    siblings = flow.siblings[visit.group.id]
    waits: nx.DiGraph[object] = nx.DiGraph()
    waits.add_edges_from((branch, other) for branch, others in siblings.awaited.items() for other in others)
    waits.add_edges_from((visit, other) for frame in busy for other in siblings.awaited[frame.branch])
    before = nx.descendants(waits, visit) if visit in waits else set()
    yield from (frame for frame in busy if frame.branch in before)

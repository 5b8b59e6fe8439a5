"""A retry may take back a failure only if no step has come after it. This module finds which steps have a successor."""

from collections.abc import Container, Iterator, Sequence

import networkx as nx

from plan_compiler.plan.flow import Flow
from plan_compiler.runtime.interpreter import Frame, GroupVisit, ReadyStep


def steps_with_successors(flow: Flow, offered: Sequence[ReadyStep]) -> set[str]:
    """Return the ids of the steps that some later step had to wait for, given all steps in the order of their offers.

    A step is followed by the later steps of its own frame, by those of the branches or items that wait for that frame,
    and by whatever follows the group around it.
    """
    # This has the position of the last step offered anywhere within each frame and each visit to a group.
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

"""What a drawing of a plan shows, whichever language it is drawn in.

Every id is made up, so that no name from the plan is ever taken for a keyword. A part's first mark is its role.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from string import ascii_lowercase
from textwrap import wrap
from typing import Final

from attrs import Factory, define

from plan_compiler.base.words import clipped, listing
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.branches import Branch
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, ENDS, Edge, Outcome, Stage
from plan_compiler.plan.subjects import Subjects
from plan_compiler.plan.wording import in_words
from plan_compiler.registry import Gate, Kind
from plan_compiler.render.nesting import as_meant
from plan_compiler.render.phrases import awaited, gate_label, guarded_by, role, turns, when

START_BOX: Final = "n0"
_MOST_AWAITED_SHOWN: Final = 3
_GATE_WIDTH: Final = 40


@define
class Box:
    lines: list[str]
    #: The first is "stage", "router", "group", "join", "start", "done", "failed", "jump", "note" or "unknown".
    marks: list[str]
    #: The frame of the innermost group around it.
    frame: str | None = None


@define
class Arrow:
    source: str
    target: str
    #: The first is "next", "recovery", "fork" or "wait".
    marks: list[str]
    label: str = ""


@define
class Picture:
    boxes: dict[str, Box] = Factory(dict)
    arrows: dict[str, Arrow] = Factory(dict)
    #: Maps the frame of each group to the one around it.
    frames: dict[str, str | None] = Factory(dict)
    #: Maps each name that the plan uses to its box. The ends of branches have no name.
    named: dict[str, str] = Factory(dict)
    #: For the first stage of the plan or of a branch, this has the parts that lead to it.
    approach: dict[str, list[str]] = Factory(dict)

    @classmethod
    def of(cls, flow: Flow, gates: Sequence[Gate] = (), kinds: Mapping[str, Kind] | None = None) -> Picture:
        picture = _PictureBuilder(flow).picture
        for gate in gates:
            subjects = Subjects(flow, gate, kinds or {})
            for name in filter(picture.named.__contains__, guarded_by(gate, flow)):
                lines = picture.boxes[picture.named[name]].lines
                lines += wrap(gate_label(gate), _GATE_WIDTH, max_lines=3, placeholder="...")
                spared = map(subjects.exemption, subjects.listed_by(flow.stages[name]) if gate.given else ())
                lines += [f"unless {in_words(test)}" for test in spared if test]
        return picture

    @classmethod
    def of_tasks(cls, tasks: Mapping[str, Task]) -> Picture:
        """Return a picture with an arrow from each task to those that depend on it."""
        picture = cls()
        for name, task in tasks.items():
            title = task.details.get("title")
            lines = [clipped(title, 40)] if isinstance(title, str) else [] if task.is_read else ["could not be read"]
            picture.add(name, Box([name, *lines], ["stage"]))
        for name, task in tasks.items():
            for need in task.depends_on:
                source = picture.named.get(need) or picture.add(need, Box([need, "no such task"], ["unknown"]))
                target = picture.named[name]
                picture.arrows[source + target] = Arrow(source, target, ["next"])
        return picture

    def add(self, name: str, box: Box) -> str:
        self.named[name] = box_id = f"n{len(self.named) + 1}"
        self.boxes[box_id] = box
        return box_id

    def box_of(self, name: str) -> str:
        """Return a name's box, adding one for an end or for a name that stands for nothing."""
        if name not in self.named:
            self.add(name, Box([name], [name]) if name in ENDS else Box([name, "no such stage"], ["unknown"]))
        return self.named[name]

    def exit_of(self, name: str, outcome: Outcome = "succeeded") -> str:
        """Return the box from which a stage's edges leave. A group is entered at its head, and left at its join."""
        box = self.box_of(name)
        return f"{box}j" if f"{box}j" in self.boxes and outcome != "exhausted" else box

    def mark(self, parts: Iterable[str], mark: str, remark: str = "") -> None:
        for part in dict.fromkeys(parts):
            if box := self.boxes.get(part):
                box.marks.append(mark)
                box.lines += [remark] if remark else []
            elif arrow := self.arrows.get(part):
                arrow.marks.append(mark)
                arrow.label = f"{arrow.label} ({remark})".lstrip() if remark else arrow.label

    def arrival(self, name: str) -> list[str]:
        """Return the parts that a run lights on coming to a stage, its box first."""
        return [self.named[name], *self.approach.get(name, ())] if name in self.named else []

    def passage(self, name: str, outcome: Outcome, edge: Edge | None) -> list[str]:
        """Return the parts that a run lights with one outcome of a stage, the main one first."""
        box = self.exit_of(name, outcome)
        way_on = arrow_id(edge) if edge else f"{box}x" if outcome == "succeeded" else ""
        parts = [box, *self.arrival(name)]
        if arrow := self.arrows.get(way_on):
            parts += [way_on, *([arrow.target] if self.boxes[arrow.target].marks[0] in ENDS else [])]
        return list(dict.fromkeys(parts))


def stage_box(box: str) -> str:
    """Return the box of the stage to which a join, a frame or a branch's end belongs."""
    return box.rstrip(ascii_lowercase)


def arrow_id(edge: Edge) -> str:
    return f"e{edge.index}"


class _PictureBuilder:
    """Builds the picture of a flow."""

    def __init__(self, written: Flow) -> None:
        self.picture = picture = Picture({START_BOX: Box(["start"], ["start"])})
        # Every arrow is drawn as it was written, in the frames of the plan as it was meant.
        self._written = written
        self._flow = flow = as_meant(written)
        for name, stage in written.stages.items():
            shape = "stage" if stage.is_step else "router" if stage.router else "group"
            picture.add(name, Box([name, *self._facts(stage)], [shape]))
        picture.arrows["opening"] = Arrow(START_BOX, picture.box_of(written.plan.start), ["next"])
        picture.approach[written.plan.start] = [START_BOX, "opening"]
        for name in flow.branches:
            self._frame(name)
        # Outer groups come first, since their approach is part of an inner one's.
        for name in dict.fromkeys([*flow.branches, *flow.stages]):
            self._fork(written.stages[name])
        numbers = turns(written)
        for edge in written.plan.edges:
            picture.arrows[arrow_id(edge)] = Arrow(
                picture.exit_of(edge.source, edge.outcome),
                self._target(edge.target, flow.branch_of.get(edge.source)),
                ["next" if edge.outcome == "succeeded" else "recovery"],
                clipped(numbers.get(edge.index, "") + when(edge, written), 200).rstrip(),
            )
        for name, branch in flow.branch_of.items():
            if branch.group and not flow.edges(name) and (box := picture.exit_of(name)) != self._finish(branch):
                picture.arrows[f"{box}x"] = Arrow(box, self._finish(branch), ["next"])

    def _facts(self, stage: Stage) -> Iterator[str]:
        flow = self._flow
        yield from [f"{stage.produces}: {stage.kind}"] if stage.is_step else role(stage)
        if limit := self._written.limits.get(stage.id):
            yield f"visits: at most {limit}"
        branch = flow.branch_of.get(stage.id)
        if branch and branch.start == stage.id and (others := list(awaited(branch, flow))):
            yield f"waits for {listing(others) if len(others) <= _MOST_AWAITED_SHOWN else f'{len(others)} branches'}"

    def _frame(self, name: str) -> None:
        picture, head = self.picture, self.picture.named[name]
        picture.frames[frame := f"{head}f"] = picture.boxes[head].frame
        picture.boxes[f"{head}j"] = Box([f"end of {name}"], ["join"], frame)
        for member in (name, *(member for branch in self._flow.branches[name] for member in branch.order)):
            picture.boxes[picture.named[member]].frame = frame

    def _fork(self, group: Stage) -> None:
        """Add the arrows to each branch: from the head or, for one that waits, from what it waits for."""
        picture, head = self.picture, self.picture.named[group.id]
        siblings = self._flow.siblings.get(group.id)
        branches = {branch.start: branch for branch in siblings.branches} if siblings else {}
        for start in group.starts:
            others = siblings.awaited[branches[start]] if siblings and start in branches else {}
            sources = {self._finish(other): "wait" for other in others}
            if not sources or (siblings and siblings.deadlock):
                sources[head] = "fork"
            box = picture.box_of(start)
            arrows = {source + box: Arrow(source, box, [mark]) for source, mark in sources.items()}
            picture.arrows |= arrows
            if start in branches:
                picture.approach[start] = [*arrows, *picture.arrival(group.id)]

    def _target(self, name: str, branch: Branch | None) -> str:
        if name not in ENDS or branch is None or branch.group is None:
            return self.picture.box_of(name)
        return self._finish(branch) if name == DONE else self._own_end(branch, branch.group, name)

    def _finish(self, branch: Branch) -> str:
        """Return the box that stands for a branch's `done`: the join, unless a sibling waits for that."""
        assert branch.group
        if not self._flow.siblings[branch.group.id].waiters[branch]:
            return self.picture.exit_of(branch.group.id)
        if not self._flow.outgoing[branch.start]:
            return self.picture.exit_of(branch.start)
        return self._own_end(branch, branch.group, DONE)

    def _own_end(self, branch: Branch, group: Stage, end: str) -> str:
        picture = self.picture
        box = f"{picture.named[branch.start]}{end}"
        picture.boxes.setdefault(
            box, Box([f"{'item' if branch.is_item else 'branch'} {end}"], [end], f"{picture.named[group.id]}f")
        )
        return box

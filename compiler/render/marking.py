"""Mark a plan's faults, its run and its changes in its picture."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import networkx as nx
from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import clipped, counted, listing
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge
from plan_compiler.render.phrases import STEP_STATES
from plan_compiler.render.picture import START_BOX, Box, Picture, arrow_id, stage_box
from plan_compiler.render.plan_view import ParentView, PlanView
from plan_compiler.render.run_view import RunView, Visit


def marked(view: PlanView) -> Picture:
    flow = view.flow
    if view.tasks:
        picture = Picture.of_tasks(view.tasks)
    elif flow is None:
        return Picture({"note": Box(["the plan could not be read"], ["note"])})
    else:
        picture = Picture.of(flow, view.gates, view.kinds)
        stranded = {found.stage for found in view.diagnostics if found.code == Code.UNREACHABLE_STAGE}
        # While a name is mistyped, what lies behind it may well be meant to run.
        if view.reach:
            stranded |= flow.stages.keys() - flow.position.keys()
        picture.mark((picture.named[name] for name in flow.stages if name in stranded), "unreachable", "never runs")
        _mark_unread(picture, view, flow)
        if view.parent and view.parent.changes is not None:
            _mark_changes(picture, view, flow, view.parent)
        if view.run:
            _mark_run(picture, view.run)
    _mark_faults(picture, view)
    return picture


def with_first_run(picture: Picture, view: PlanView) -> Picture:
    """Mark, for a drawing that stands still, what the first errors are about, and the first run that shows one."""
    errors = [found for found in view.diagnostics if found.severity == "error"][:MOST_DETAILED]
    related = (part for error in errors for part in related_parts(error, picture) if part in picture.boxes)
    picture.mark([box for box in related if "error" not in picture.boxes[box].marks], "error")
    if found := next((found for found in errors if found.trace is not None), None):
        steps = [step for step in found.trace or () if isinstance(step, TraceStep)]
        passed = [part for step in steps for part in picture.passage(step.stage, step.outcome, step.edge)]
        picture.mark([*passed, *end_of_trace(found, picture)], "run")
        failures = (picture.exit_of(step.stage) for step in steps if step.outcome == "failed")
        picture.mark(failures, "fails", "fails in this run")
        picture.mark(end_of_trace(found, picture)[:1], "outcome")
    return picture


def end_of_trace(found: Diagnostic, picture: Picture) -> list[str]:
    last = found.trace[-1] if found.trace else None
    if isinstance(last, TraceStep) and last.edge:
        box = picture.arrows[arrow_id(last.edge)].target
        # An edge that ends a branch, or leads to a group, may not be the last move before the fault.
        if not last.is_in_branch and picture.boxes[box].marks[0] != "group":
            return [box]
    return picture.arrival(found.stage or "") or ([picture.exit_of(last.stage)] if isinstance(last, TraceStep) else [])


def culprit_of(found: Diagnostic, view: PlanView) -> str:
    """Return the stage or task that a fault is about. Among several specs, a task's id has its spec's in front."""
    name = found.stage or ""
    if not view.tasks or name in view.tasks:
        return name
    in_file = ((key, task) for key, task in view.tasks.items() if task.file == found.file)
    return next((key for key, task in in_file if key.endswith(f".{name}") or not task.is_read), "")


def related_parts(found: Diagnostic, picture: Picture) -> list[str]:
    """Return the boxes of the other stages that a fault is about, as in a loop, and the arrows among them."""
    boxes = dict.fromkeys(picture.named[name] for name in found.related if name in picture.named)
    arrows = picture.arrows.items() if boxes else ()
    return [*boxes, *(name for name, a in arrows if stage_box(a.source) in boxes and stage_box(a.target) in boxes)]


def parts_at_fault(found: Diagnostic, picture: Picture, view: PlanView) -> list[str]:
    culprit = culprit_of(found, view)
    own = picture.arrival(culprit)[:1]
    if view.tasks and culprit in view.tasks:
        needs = _dependencies_at_fault(found.code, culprit, view.tasks)
        pairs = [(picture.named[need], picture.named[name]) for need, name in needs]
        return [*own, *(part for source, target in pairs for part in (source, source + target))]
    section, index = [*(found.pointer_in_plan or "").split("/"), "", ""][1:3]
    if section == "edges" and (arrow := picture.arrows.get(f"e{index}")):
        return [f"e{index}", *(own or [arrow.source])]
    return own


def is_loose_threshold(found: Diagnostic) -> bool:
    """Say whether a run gets past a gate because of a number in the condition that the fault points at."""
    return found.code == Code.GATE_BYPASSED and "/condition" in (found.pointer_in_plan or "")


def removed_edges(flow: Flow, parent: ParentView) -> dict[str, Edge]:
    """Map the id of each removed edge's arrow to the edge."""
    kept = set(flow.plan.edges)
    return {f"r{edge.index}": edge for edge in parent.flow.plan.edges if edge not in kept}


def _dependencies_at_fault(code: str, name: str, tasks: Mapping[str, Task]) -> Iterator[tuple[str, str]]:
    if code == Code.UNKNOWN_DEPENDENCY:
        yield from ((need, name) for need in tasks[name].depends_on if need not in tasks)
    elif code == Code.DEPENDENCY_CYCLE:
        graph: nx.DiGraph[str] = nx.DiGraph(
            [(need, later) for later, task in tasks.items() for need in task.depends_on]
        )
        yield from graph.subgraph(next(part for part in nx.strongly_connected_components(graph) if name in part)).edges


def _mark_unread(picture: Picture, view: PlanView, flow: Flow) -> None:
    for place, keys in view.unread.items():
        remark = f"cannot read {listing(map(clipped, keys))}"
        match place:
            case ("stages", int(index)):
                picture.mark([picture.named[flow.plan.stages[index].id]], "unread", remark)
            case ("edges", index):
                picture.mark([f"e{index}"], "error", remark)


def _mark_faults(picture: Picture, view: PlanView) -> None:
    worst: dict[str, Diagnostic] = {}
    for found in sorted(view.diagnostics, key=lambda found: found.severity):
        parts = parts_at_fault(found, picture, view)
        if found.code == Code.DEAD_EDGE:
            picture.mark(parts[:1], "dead", "never taken")
        elif is_loose_threshold(found):
            picture.mark(
                [part for part in parts[:1] if "error" not in picture.arrows[part].marks], "error", found.label
            )
        elif view.tasks:
            picture.mark(filter(picture.arrows.__contains__, parts), "error")
        if found.code != Code.UNREACHABLE_STAGE and (box := picture.named.get(culprit_of(found, view))):
            worst.setdefault(box, found)
    for box, found in worst.items():
        picture.mark([box], found.severity, f"{found.severity}: {found.code}")


def _mark_run(picture: Picture, run: RunView) -> None:
    tried: defaultdict[str, list[Visit]] = defaultdict(list)
    still_open: Counter[tuple[str, str]] = Counter()
    for visit in run.visits:
        if visit.step and visit.stage in picture.named:
            if visit.outcome or visit.step.tries:
                tried[visit.stage].append(visit)
            if not visit.outcome:
                still_open[visit.stage, visit.step.state] += 1
    for name, visits in tried.items():
        picture.mark([picture.named[name]], "ran", _tally(visits))
    for (name, state), count in still_open.items():
        picture.mark([picture.named[name]], state, f"{count:,} {STEP_STATES[state]}".removeprefix("1 "))


def _tally(visits: list[Visit]) -> str:
    """Say how often a stage ran, open steps included. A limit on visits is for each item, so a total may pass it."""
    tries, items = sum(v.step.tries for v in visits if v.step), len({visit.position for visit in visits})
    if all(visit.outcome and visit.step and visit.step.tries == 1 for visit in visits):
        text = f"ran {'once' if tries == 1 else f'{tries:,} times'}"
    else:
        text = counted(tries, "try", "tries") + (f" in {len(visits):,} visits" if len(visits) > items else "")
    failures = sum(visit.outcome == "failed" for visit in visits)
    return text + (f" for {items:,} items" if items > 1 else "") + (f", {failures:,} failed" if failures else "")


def _mark_changes(picture: Picture, view: PlanView, flow: Flow, parent: ParentView) -> None:
    for name in dict.fromkeys(change.stage for change in view.authored_changes if change.stage):
        event = "changed" if name in parent.flow.stages else "added"
        picture.mark([picture.named[name]], event, event)
    earlier = set(parent.flow.plan.edges)
    picture.mark((arrow_id(edge) for edge in flow.plan.edges if edge not in earlier), "added", "added")
    _Removals(picture, parent.flow).add(removed_edges(flow, parent))


class _Removals:
    """Copies what a revision has removed from the earlier plan's picture, so that it is drawn as it was."""

    def __init__(self, picture: Picture, earlier: Flow) -> None:
        self._picture, self._old = picture, Picture.of(earlier)
        self._ids = {START_BOX: START_BOX}

    def add(self, edges: Mapping[str, Edge]) -> None:
        picture, old = self._picture, self._old
        for name, box in old.named.items():
            self._ids[box] = picture.named.setdefault(name, f"n{len(picture.named) + 1}")
        for box in old.named.values():
            self._restore(box)
        # No edge stands for the other arrows, such as those that open a branch, so their ends tell them apart.
        now = {(a.source, a.target): name for name, a in picture.arrows.items() if not name.startswith("e")}
        before = {(self._id(a.source), self._id(a.target)): a for n, a in old.arrows.items() if not n.startswith("e")}
        picture.mark((name for ends, name in now.items() if ends not in before), "added", "added")
        gone = {name: old.arrows[arrow_id(edge)] for name, edge in edges.items()}
        gone |= {
            f"r{source}{target}": arrow for (source, target), arrow in before.items() if (source, target) not in now
        }
        for name, arrow in gone.items():
            picture.arrows[name] = evolve(arrow, source=self._restore(arrow.source), target=self._restore(arrow.target))
        picture.mark(gone, "removed", "removed")

    def _id(self, part: str) -> str:
        """Return the id that a box or a frame of the earlier picture has in the later one."""
        return self._ids[stage_box(part)] + part.removeprefix(stage_box(part))

    def _restore(self, box: str) -> str:
        if self._id(box) not in self._picture.boxes:
            was = self._old.boxes[box]
            self._picture.boxes[self._id(box)] = Box(
                [was.lines[0], "removed"], [was.marks[0], "removed"], self._frame(was.frame)
            )
        return self._id(box)

    def _frame(self, frame: str | None) -> str | None:
        if frame and self._id(frame) not in self._picture.frames:
            self._picture.frames[self._id(frame)] = self._frame(self._old.frames[frame])
        return frame and self._id(frame)

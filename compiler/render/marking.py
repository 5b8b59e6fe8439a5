"""The picture of a view, with its faults, its run and its changes marked."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import clipped
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge
from plan_compiler.render.phrases import when
from plan_compiler.render.picture import Arrow, Box, Picture, arrow_id
from plan_compiler.render.plan_view import History, PlanView, Revision


def marked(view: PlanView) -> Picture:
    flow = view.flow
    if view.tasks:
        picture = Picture.of_tasks(view.tasks)
    elif flow is None:
        return Picture({"note": Box(["the plan could not be read"], ["note"])})
    else:
        picture = Picture.of(flow)
        stranded = {found.stage for found in view.diagnostics if found.code == Code.UNREACHABLE_STAGE}
        for name in flow.stages:
            if name in stranded or name not in flow.position:
                picture.mark([picture.named[name]], "unreachable", "never runs")
        if view.parent:
            _mark_changes(picture, flow, view.parent)
        if view.history:
            _mark_history(picture, view.history)
    _mark_faults(picture, view)
    return picture


def with_first_run(picture: Picture, view: PlanView) -> Picture:
    """For a drawing that stands still: the run of the first error that has one is marked too."""
    errors = (found for found in view.diagnostics if found.severity == "error")
    if found := next((found for found in islice(errors, MOST_DETAILED) if found.trace is not None), None):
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
    """The stage or task that it is about, if any. Among several specs, a task's id has that of its spec in front."""
    name = found.stage or ""
    if not view.tasks or name in view.tasks:
        return name
    return next((key for key, task in view.tasks.items() if key.endswith(f".{name}") and task.file == found.file), "")


def parts_at_fault(found: Diagnostic, picture: Picture, view: PlanView) -> list[str]:
    culprit = culprit_of(found, view)
    own = picture.arrival(culprit)[:1]
    if view.tasks and culprit in view.tasks:
        needs = _dependencies_at_fault(found.code, culprit, view.tasks)
        pairs = [(picture.named[need], picture.named[name]) for need, name in needs]
        return [*own, *(part for source, target in pairs for part in (source, source + target))]
    section, index = [*(found.pointer_in_plan or "").split("/"), "", ""][1:3]
    return [f"e{index}", *own] if section == "edges" and f"e{index}" in picture.arrows else own


def removed_edges(flow: Flow, parent: Revision) -> dict[str, Edge]:
    """By the id of the arrow that stands for each."""
    kept = set(flow.plan.edges)
    return {f"r{edge.index}": edge for edge in parent.flow.plan.edges if edge not in kept}


def _dependencies_at_fault(code: str, name: str, tasks: Mapping[str, Task]) -> Iterator[tuple[str, str]]:
    if code == Code.UNKNOWN_DEPENDENCY:
        yield from ((need, name) for need in tasks[name].depends_on if need not in tasks)
    elif code == Code.DEPENDENCY_CYCLE:
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph(
            [(need, later) for later, task in tasks.items() for need in task.depends_on]
        )
        yield from graph.subgraph(next(part for part in nx.strongly_connected_components(graph) if name in part)).edges


def _mark_faults(picture: Picture, view: PlanView) -> None:
    worst: dict[str, Diagnostic] = {}
    for found in sorted(view.diagnostics, key=lambda found: found.severity):
        parts = parts_at_fault(found, picture, view)
        if found.code == Code.DEAD_EDGE:
            picture.mark(parts[:1], "dead", "never taken")
        elif view.tasks:
            picture.mark(filter(picture.arrows.__contains__, parts), "error")
        if found.code != Code.UNREACHABLE_STAGE and (box := picture.named.get(culprit_of(found, view))):
            worst.setdefault(box, found)
    for box, found in worst.items():
        picture.mark([box], found.severity, f"{found.severity}: {found.code}")


def _mark_history(picture: Picture, history: History) -> None:
    steps = Counter(visit.stage for visit in history.visits if visit.step)
    failures = Counter(visit.stage for visit in history.visits if visit.outcome == "failed")
    items = Counter(name for name, _ in {(visit.stage, visit.item) for visit in history.visits if visit.step})
    for name, count in steps.items():
        # A limit on visits holds for each item, so the total may be above it.
        spread = f" for {items[name]:,} items" if items[name] > 1 else ""
        failed = f", {failures[name]:,} failed" if failures[name] else ""
        picture.mark(
            [picture.named[name]], "ran", f"ran {'once' if count == 1 else f'{count:,} times'}{spread}{failed}"
        )
    for (name, state), count in Counter((step.stage, step.state) for step in history.open_steps).items():
        picture.mark([picture.named[name]], state, state if count == 1 else f"{count:,} {state}")


def _mark_changes(picture: Picture, flow: Flow, parent: Revision) -> None:
    if parent.changes is None:
        return
    for name in dict.fromkeys(change.stage for change in parent.changes if change.stage):
        event = "changed" if name in parent.flow.stages else "added"
        picture.mark([picture.named[name]], event, event)
    earlier = set(parent.flow.plan.edges)
    picture.mark((arrow_id(edge) for edge in flow.plan.edges if edge not in earlier), "added", "added")
    for name in parent.flow.stages:
        if name not in flow.stages:
            branch = parent.flow.branch_of.get(name)
            frame = f"{picture.named.get(branch.group.id)}f" if branch and branch.group else None
            picture.add(name, Box([name, "removed"], ["note", "removed"], frame if frame in picture.frames else None))
    _mark_branches(picture, flow, parent.flow)
    for arrow, edge in removed_edges(flow, parent).items():
        branch = parent.flow.branch_of.get(edge.source)
        ends_branch = branch and branch.group and edge.target not in parent.flow.stages
        target = (
            picture.exit_of(branch.group.id) if branch and branch.group and ends_branch else picture.box_of(edge.target)
        )
        label = clipped(when(edge, parent.flow), 200)
        picture.arrows[arrow] = Arrow(picture.exit_of(edge.source, edge.outcome), target, ["next"], label)
        picture.mark([arrow], "removed", "removed")


def _mark_branches(picture: Picture, flow: Flow, earlier: Flow) -> None:
    """No edge leads to a branch, so its arrow changes with its group."""
    for name, old in earlier.stages.items():
        head, starts = picture.named[name], flow.stages[name].starts if name in flow.stages else ()
        was, now = set(old.starts), set(starts)
        picture.mark((head + picture.box_of(start) for start in starts if start not in was), "added", "added")
        for box in (picture.named[start] for start in old.starts if start not in now):
            picture.arrows[head + box] = Arrow(head, box, ["fork", "removed"], "(removed)")

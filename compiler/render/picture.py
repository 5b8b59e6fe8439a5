"""What a drawing of a plan shows, whichever language it is drawn in."""

from collections.abc import Iterator, Sequence
from itertools import islice

from attrs import frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import clipped
from plan_compiler.diagnostics.diagnostic import Diagnostic
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import ALWAYS, ENDS, Edge
from plan_compiler.plan.wording import in_words


@frozen
class Box:
    # Made up, so that no name from the plan is ever taken for a keyword.
    id: str
    lines: tuple[str, ...]
    # One of "stage", "start", "done", "failed" and "unknown", then any of "unreachable", "faulty" and "run".
    marks: tuple[str, ...]


@frozen
class Arrow:
    id: str
    source: str
    target: str
    label: str
    # Any of "recovery", "dead" and "run".
    marks: tuple[str, ...]


@frozen
class Picture:
    #: By the name that edges use.
    boxes: dict[str | None, Box]
    arrows: tuple[Arrow, ...]

    @classmethod
    def of(cls, flow: Flow | None, diagnostics: Sequence[Diagnostic] = ()) -> "Picture":
        """The run that is marked is that of the first error that has one."""
        if flow is None:
            return cls({None: Box("n0", ("the plan could not be read",), ("unknown",))}, ())
        errors = [found for found in diagnostics if found.severity == "error"]
        trace = next((found.trace for found in islice(errors, MOST_DETAILED) if found.trace is not None), None)
        taken = {step.edge.index: step.edge for step in trace or () if isinstance(step, TraceStep) and step.edge}
        on_run = set() if trace is None else {flow.plan.start, *(edge.target for edge in taken.values())}
        stranded = {found.stage for found in errors if found.code == Code.UNREACHABLE_STAGE}
        faulty = {found.stage for found in errors}
        dead = {found.pointer_in_plan for found in errors if found.code == Code.DEAD_EDGE}

        boxes: dict[str | None, Box] = {None: Box("n0", ("start",), ("start",))}
        mentioned = (name for edge in flow.plan.edges for name in (edge.source, edge.target))
        for name in dict.fromkeys([*flow.stages, flow.plan.start, *mentioned]):
            role = "stage" if name in flow.stages else name if name in ENDS else "unknown"
            is_stranded = role == "stage" and (name in stranded or name not in flow.position)
            marks = _marks(unreachable=is_stranded, faulty=name in faulty and not is_stranded, run=name in on_run)
            boxes[name] = Box(f"n{len(boxes)}", tuple(map(clipped, _lines(name, flow, is_stranded))), (role, *marks))

        arrows = [Arrow("opening", "n0", boxes[flow.plan.start].id, "", _marks(run=bool(on_run)))]
        for edge in flow.plan.edges:
            is_dead = f"/edges/{edge.index}" in dead
            label = f"{when(edge, flow)} (never taken)".strip() if is_dead else when(edge, flow)
            marks = _marks(recovery=edge.outcome != "succeeded", dead=is_dead, run=edge.index in taken)
            arrows.append(Arrow(arrow_id(edge), boxes[edge.source].id, boxes[edge.target].id, label, marks))
        return cls(boxes, tuple(arrows))


def _marks(**flags: bool) -> tuple[str, ...]:
    return tuple(mark for mark, is_set in flags.items() if is_set)


def _lines(name: str, flow: Flow, is_stranded: bool) -> Iterator[str]:
    yield name
    if stage := flow.stages.get(name):
        yield f"{stage.produces}: {stage.kind}"
        if is_stranded:
            yield "never runs"
        if name in flow.limits:
            yield f"visits: at most {flow.limits[name]}"
    elif name not in ENDS:
        yield "no such stage"


def arrow_id(edge: Edge) -> str:
    return f"e{edge.index}"


def when(edge: Edge, flow: Flow) -> str:
    """When the edge is taken, in words. Nothing for a stage's plain next step."""
    stage = flow.stages.get(edge.source)
    follows_another = flow.first_edge[edge.source, edge.outcome] is not edge
    if edge.condition is ALWAYS:
        return "otherwise" if follows_another else ""
    clause = clipped(in_words(edge.condition, stage.produces if stage else None), 200)
    return f"else if {clause}" if follows_another else f"if {clause}"

"""The cards hold all that the plan says. There is one for the whole, and one for each stage or task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from attrs import evolve

from plan_compiler.base.words import MOST_LISTED, counted
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.bounds import most_items
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import Edge, Stage
from plan_compiler.registry import Gate, Kind
from plan_compiler.registry.shapes import allowed_values
from plan_compiler.render.page.markup import Content, Html, bullets, facts, isolated, prose, tag, value, written
from plan_compiler.render.phrases import (
    awaited,
    bounds,
    gate_rule,
    gate_subjects,
    kind_origin,
    long_values,
    role,
    success_rule,
    turns,
    visit_limit,
    when,
)
from plan_compiler.render.picture import Picture
from plan_compiler.render.plan_view import PlanView


def link(name: str, picture: Picture) -> Html:
    """Return a link to the card of a stage, or plain code if the name stands for none."""
    box = picture.named.get(name)
    has_card = box and picture.boxes[box].marks[0] in ("stage", "router", "group")
    return tag("button.link", name, data_stage=box) if box and has_card else tag("code", name)


def overview(view: PlanView, picture: Picture) -> Html:
    flow, (title, origin) = view.flow, view.origin
    inputs = flow.plan.inputs if flow else ()
    return facts(
        {
            "Goal": written(flow.plan.goal) if flow else None,
            "Source": [tag("code", view.source), f", {view.form_on_page}"],
            title.title(): tag("code", origin),
            "Inputs": bullets(_slot(entry.name, entry.kind) for entry in inputs) or ("none" if flow else None),
            "Gates": bullets(_gate(gate, flow) for gate in view.gates),
            **{key.title(): value(data) for key, data in view.details.items()},
            "Bounds": bullets(bounds(flow, view.kinds, view.ceilings) if flow else ()),
            "Stages": ([link(name, picture), " "] for name in view.tasks or (flow.stages if flow else ())),
        }
    )


def cards(view: PlanView, picture: Picture) -> Iterator[Html]:
    if view.tasks:
        rows = _task_rows(view.tasks, picture)
    else:
        rows = _StageRows(view.flow, view, picture).all() if view.flow else {}
    if view.flow and (parent := view.parent) and parent.changes is not None:
        # The later config's kinds and gates may not be those that a removed stage had.
        earlier = _StageRows(parent.flow, evolve(view, kinds={}, gates=()), picture).all()
        note = f"This is the stage as it was in revision {parent.number}."
        rows |= {name: {"Removed": note, **content} for name, content in earlier.items() if name not in rows}
    for name, content in rows.items():
        yield tag("article", tag("h2", name), facts(content), data_card=picture.named[name], hidden=True)


def _gate(gate: Gate, flow: Flow | None) -> Content:
    return [
        prose(gate_rule(gate)),
        (tag("div.faint", prose(line)) for line in (gate_subjects(gate, flow) if flow else ())),
    ]


def _slot(name: str, kind: str) -> Content:
    return [tag("code", name), ", of kind ", tag("code", kind)]


def _fields(kind: Kind) -> Iterator[Content]:
    for name in kind.schema.shape.fields():
        yield [tag("code", name), f": {allowed_values(kind.branches(name), MOST_LISTED)}"]


def _task_rows(tasks: Mapping[str, Task], picture: Picture) -> dict[str, dict[str, Content]]:
    later: defaultdict[str, list[str]] = defaultdict(list)
    for name, task in tasks.items():
        for need in task.depends_on:
            later[need].append(name)
    return {
        name: {
            "Depends on": bullets(link(need, picture) for need in task.depends_on)
            or ("nothing" if task.is_read else "unknown: its file could not be read"),
            "Needed by": bullets(link(other, picture) for other in later[name]),
            "Prompt": task.prompt and written(task.prompt.strip()),
            **{key: value(data) for key, data in task.details.items() if data},
        }
        for name, task in tasks.items()
    }


class _StageRows:
    def __init__(self, flow: Flow, view: PlanView, picture: Picture) -> None:
        self._flow, self._kinds, self._gates, self._picture = flow, view.kinds, view.gates, picture
        self._turns = turns(flow)
        self._incoming: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in flow.plan.edges:
            self._incoming[edge.target].append(edge)

    def all(self) -> dict[str, dict[str, Content]]:
        return {
            name: {
                **(self._work(stage) if stage.is_step else self._control(stage)),
                "Visits": visit_limit(stage, self._flow),
                **self._place(name),
                **{f"{key} (config)": value(data) for key, data in stage.extra.items()},
            }
            for name, stage in self._flow.stages.items()
        }

    def _work(self, stage: Stage) -> dict[str, Content]:
        needs = [tag("code", slot) for slot in stage.needs]
        return {
            "Prompt": written(stage.prompt) if stage.prompt else "none",
            "Overwrites" if stage.overwrites else "Fills": [
                _slot(stage.produces, stage.kind),
                tag("span.faint", prose(f" ({kind_origin(stage)})")),
            ],
            "Needs": bullets([*needs, *([tag("code", slot), ", if filled"] for slot in stage.optional_needs)]),
            "Fields": bullets(_fields(self._kinds[stage.kind]) if stage.kind in self._kinds else ()),
            "Guarded by": bullets(prose(gate_rule(gate)) for gate in self._gates if gate.before == stage.kind),
            "A check for": bullets(prose(gate_rule(gate)) for gate in self._gates if gate.kind == stage.kind),
        }

    def _control(self, stage: Stage) -> dict[str, Content]:
        each = stage.for_each
        return {
            "Is": "a router: it only chooses an edge" if stage.router else f"a group: {', '.join(role(stage))}",
            "List": f"at most {counted(most_items(self._flow, self._kinds, each), 'item')}" if each else None,
            "Succeeds if": None if stage.router else prose(success_rule(stage)),
            "Branches": bullets(["from ", link(start, self._picture)] for start in stage.starts),
        }

    def _place(self, name: str) -> dict[str, Content]:
        flow, picture = self._flow, self._picture
        branch = flow.branch_of.get(name)
        group = branch.group if branch else None
        is_first = branch is not None and branch.start == name
        opening: list[Content] = (
            [["the start of ", link(group.id, picture) if group else "the run"]] if is_first else []
        )
        closing = ["none: its branch ends when it succeeds"] if group and not flow.edges(name) else []
        others = awaited(branch, flow) if branch and is_first else {}
        return {
            "Within": link(group.id, picture) if group else None,
            "Waits for": bullets([link(start, picture), ", to read ", tag("code", s)] for start, s in others.items()),
            "Comes from": bullets([*opening, *(self._edge(edge, edge.source) for edge in self._incoming[name])]),
            "Goes to": bullets(
                [*closing, *([self._turns.get(e.index), self._edge(e, e.target)] for e in flow.outgoing[name])]
            ),
        }

    def _edge(self, edge: Edge, other: str) -> Content:
        return [link(other, self._picture), " ", isolated(when(edge, self._flow)), map(written, long_values(edge))]

"""The cards, which hold all that the plan says: one for the whole, and one for each stage or task."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import evolve

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import MOST_LISTED, counted, listing, literal, quote
from plan_compiler.diagnostics.report import Task
from plan_compiler.plan.bounds import most_items
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import DONE, Edge, Stage
from plan_compiler.plan.parameters import bind
from plan_compiler.plan.rule_wording import rules_in_words, type_in_words
from plan_compiler.registry import Gate, Kind, Parameter
from plan_compiler.registry.shapes import allowed_values
from plan_compiler.render.page.markup import Content, Html, bullets, facts, isolated, joined, prose, tag, value, written
from plan_compiler.render.phrases import (
    awaited,
    bounds,
    gate_rule,
    gate_subjects,
    guarded_by,
    kind_origin,
    long_values,
    role,
    stages_of,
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
    # The bounds of a plan with faults in its shape or names would rest on guesses.
    is_whole = view.reach is not None or view.status == "locked"
    whole = facts(
        {
            "Goal": written(flow.plan.goal) if flow else None,
            "Source": [tag("code", view.source), f", {view.form_on_page}"],
            title.title(): tag("code", origin),
            "Inputs": bullets(_slot(entry.name, entry.kind) for entry in inputs) or ("none" if flow else None),
            **{key.title(): value(data) for key, data in view.details.items()},
            "Bounds": bullets(bounds(flow, view.kinds, view.ceilings) if flow and is_whole else ()),
        }
    )
    # Tasks have no kinds, so no gate is about any of them.
    gates = [_gate(gate, None if view.tasks else flow, view.kinds, picture) for gate in view.gates]
    stages = _links(view.tasks or (flow.stages if flow else ()), picture)
    sections: dict[str, Content] = {"Gates": gates, "Stages": stages}
    return joined([whole, ([tag("h2", title), body] for title, body in sections.items() if body)])


def cards(view: PlanView, picture: Picture) -> Iterator[Html]:
    if view.tasks:
        rows = _task_rows(view.tasks, picture)
    else:
        rows = _StageRows(view.flow, view, picture).all() if view.flow else {}
    if view.flow and (parent := view.parent) and parent.changes is not None:
        # The later config's kinds and gates may not be those that a removed stage had.
        earlier = _StageRows(parent.flow, evolve(view, kinds={}, gates=(), unread={}), picture).all()
        note = f"This is the stage as it was in revision {parent.number}."
        rows |= {name: {"Removed": note, **content} for name, content in earlier.items() if name not in rows}
    for name, content in rows.items():
        yield tag("article", tag("h2", name), facts(content), data_card=picture.named[name], hidden=True)


def _gate(gate: Gate, flow: Flow | None, kinds: Mapping[str, Kind], picture: Picture) -> Html:
    """Return a gate under its title, with the stages of this plan that it is about."""
    rows: dict[str, Content] = {"Demands": prose(gate_rule(gate))}
    if flow:
        work, checks, guarded = stages_of(gate.after, flow), stages_of(gate.kind, flow), guarded_by(gate, flow)
        rows |= {
            "Guards": _folded_links(guarded, picture) or "nothing in this plan",
            "After": _folded_links(work, picture) if guarded else None,
            "Checks": (_folded_links(checks, picture) or "no stage") if gate.kind and guarded else None,
            "Subjects": bullets(map(prose, gate_subjects(gate, flow, kinds))),
        }
    return tag("section.gate", tag("h3", isolated(gate.title)), facts(rows))


def _gate_in_brief(gate: Gate) -> Content:
    return [tag("b", isolated(gate.name), ": ") if gate.name else None, prose(gate_rule(gate))]


def _links(names: Iterable[str], picture: Picture) -> list[Content]:
    return [[link(name, picture), " "] for name in names]


def _folded_links(names: Sequence[str], picture: Picture) -> Content:
    links = _links(names, picture)
    is_long = len(names) > MOST_LISTED
    return tag("details.fold", tag("summary", counted(len(names), "stage")), tag("div", links)) if is_long else links


def _as_written(unread: Mapping[str, Json]) -> Html | None:
    lines = (f"{literal(key)}: {json.dumps(data, ensure_ascii=False)}" for key, data in unread.items())
    return tag("div.unread.error", map(written, lines)) if unread else None


def _slot(name: str, kind: str) -> Content:
    return [tag("code", name), ", of kind ", tag("code", kind)]


def _fields(kind: Kind) -> Iterator[Content]:
    for name in kind.schema.shape.fields():
        yield [tag("code", name), f": {allowed_values(kind.branches(name), MOST_LISTED)}"]


def _rules(kind: Kind) -> list[str]:
    """Say what a kind's steps must keep to, but for what has a row of its own."""
    return [clause for _, clause in rules_in_words(evolve(kind, takes=None, instructions=None))]


def _task_rows(tasks: Mapping[str, Task], picture: Picture) -> dict[str, dict[str, Content]]:
    later: defaultdict[str, list[str]] = defaultdict(list)
    for name, task in tasks.items():
        for need in task.depends_on:
            later[need].append(name)
    return {
        name: {
            "Depends on": bullets(link(need, picture) for need in task.depends_on)
            or ("nothing" if task.is_read else "unknown: its file could not be read"),
            "Needed by": bullets(link(other, picture) for other in later[name]) or "nothing",
            "Prompt": task.prompt and written(task.prompt.strip()),
            **{key: value(data) for key, data in task.details.items() if data},
        }
        for name, task in tasks.items()
    }


class _StageRows:
    def __init__(self, flow: Flow, view: PlanView, picture: Picture) -> None:
        self._flow, self._kinds, self._gates, self._picture = flow, view.kinds, view.gates, picture
        self._turns, self._unread = turns(flow), view.unread
        self._incoming: defaultdict[str, list[Edge]] = defaultdict(list)
        for edge in flow.plan.edges:
            self._incoming[edge.target].append(edge)

    def all(self) -> dict[str, dict[str, Content]]:
        return {
            name: {
                "Not read": _as_written(self._unread_of(stage)),
                **(self._work(stage) if stage.is_step else self._control(stage)),
                "Visits": visit_limit(stage, self._flow),
                **self._place(name),
                **{f"{key} (config)": value(data) for key, data in stage.extra.items()},
            }
            for name, stage in self._flow.stages.items()
        }

    def _unread_of(self, stage: Stage) -> Mapping[str, Json]:
        """Return the keys that could not be read. Any may stand for one that is absent, so no default is shown."""
        return self._unread.get(("stages", self._flow.index[stage.id]), {})

    def _work(self, stage: Stage) -> dict[str, Content]:
        needs = [tag("code", slot) for slot in stage.needs]
        kind = self._kinds.get(stage.kind)
        return {
            **self._told(stage, kind),
            "Overwrites" if stage.overwrites else "Fills": [
                _slot(stage.produces, stage.kind),
                tag("span.faint", prose(f" ({kind_origin(stage)})")),
            ],
            "Needs": bullets([*needs, *([tag("code", slot), ", if filled"] for slot in stage.optional_needs)]),
            "Takes": None
            if kind is None or kind.takes is None
            else bullets(self._takes(stage, kind.takes)) or "nothing",
            "Fields": bullets(_fields(kind) if kind else ()),
            "Its kind": bullets(map(prose, _rules(kind)) if kind else ()),
            "Guarded by": bullets(_gate_in_brief(gate) for gate in self._gates if gate.before == stage.kind),
            "A check for": bullets(_gate_in_brief(gate) for gate in self._gates if gate.kind == stage.kind),
        }

    def _told(self, stage: Stage, kind: Kind | None) -> dict[str, Content]:
        prompt = written(stage.prompt) if stage.prompt else None
        if kind and kind.instructions is not None:
            unused = prompt and [tag("span.faint", "not used, since its kind has instructions"), prompt]
            return {"Instructions": written(kind.instructions), "Prompt": unused}
        return {"Prompt": prompt or (None if self._unread_of(stage) else "none")}

    def _takes(self, stage: Stage, takes: Mapping[str, Parameter]) -> Iterator[Content]:
        for name, slots in bind(self._flow, stage, takes).slots.items():
            given = f"from {listing(map(quote, slots))}" if slots else "left out" if takes[name].optional else "missing"
            yield [prose(f"{quote(name)}: {given} "), tag("span.faint", prose(f"({type_in_words(takes[name])})"))]

    def _control(self, stage: Stage) -> dict[str, Content]:
        each = stage.for_each
        branches = bullets(["from ", link(start, self._picture)] for start in stage.starts)
        if self._unread_of(stage):
            return {"Is": "a router" if stage.router else f"a group: {role(stage)[0]}", "Branches": branches}
        return {
            "Is": "a router: it only chooses an edge" if stage.router else f"a group: {', '.join(role(stage))}",
            "List": f"at most {counted(most_items(self._flow, self._kinds, each), 'item')}" if each else None,
            "Succeeds if": None if stage.router else prose(success_rule(stage)),
            "Branches": branches,
        }

    def _place(self, name: str) -> dict[str, Content]:
        flow, picture = self._flow, self._picture
        branch = flow.branch_of.get(name)
        group = branch.group if branch else None
        is_first = branch is not None and branch.start == name
        opening: list[Content] = (
            [["the start of ", link(group.id, picture) if group else "the run"]] if is_first else []
        )
        ending = ["the end of its branch in ", link(group.id, picture)] if group else "nothing"
        closing = [] if flow.edges(name) else [[ending, ", when it succeeds"]]
        others = awaited(branch, flow) if branch and is_first else {}
        return {
            "Within": link(group.id, picture) if group else None,
            "Waits for": bullets([link(start, picture), ", to read ", tag("code", s)] for start, s in others.items()),
            "Comes from": bullets([*opening, *(self._edge(edge, edge.source) for edge in self._incoming[name])]),
            "Goes to": bullets(
                [*closing, *([self._turns.get(e.index), self._edge(e, e.target)] for e in flow.outgoing[name])]
            ),
            "Awaited by": bullets(self._waiters(name)),
        }

    def _waiters(self, name: str) -> Iterator[Content]:
        """Yield the siblings that wait for the stage's branch, if that can end `done` with this stage."""
        flow = self._flow
        branch = flow.branch_of.get(name)
        if branch and branch.group and (not flow.edges(name) or any(e.target == DONE for e in flow.outgoing[name])):
            for waiter in flow.siblings[branch.group.id].waiters[branch]:
                slot = awaited(waiter, flow)[branch.start]
                yield [link(waiter.start, self._picture), ", to read ", tag("code", slot)]

    def _edge(self, edge: Edge, other: str) -> Content:
        clause, unread = isolated(when(edge, self._flow)), _as_written(self._unread.get(("edges", edge.index), {}))
        return [link(other, self._picture), " ", clause, map(written, long_values(edge)), unread]

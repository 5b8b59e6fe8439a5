"""The pane of errors and warnings, each with the run that shows it."""

from collections.abc import Iterator
from typing import Final

from plan_compiler.base.codes import Code
from plan_compiler.base.limits import MOST_DETAILED
from plan_compiler.base.words import MOST_LISTED, quote
from plan_compiler.diagnostics.diagnostic import Diagnostic, step_in_words
from plan_compiler.diagnostics.faults import TraceInput, TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import FAILED
from plan_compiler.render.marking import culprit_of, end_of_trace, is_loose_threshold, parts_at_fault, related_parts
from plan_compiler.render.obstacles import Obstacle, obstacles
from plan_compiler.render.page.cards import link
from plan_compiler.render.page.markup import Content, Html, prose, story, story_row, tag, value, verbatim
from plan_compiler.render.picture import START_BOX, Picture, arrow_id
from plan_compiler.render.plan_view import PlanView
from plan_compiler.render.terminal import notes

# A run costs a pass over the plan, so the faults that get one are at most this, divided by the stages.
_DETAIL_BUDGET: Final = 20_000


def faults(view: PlanView, picture: Picture) -> Iterator[Html]:
    detailed = max(MOST_DETAILED, _DETAIL_BUDGET // len(picture.boxes))
    cut = (
        f"In a plan of this size, only the first {detailed:,} faults get a run and a fix. Mend those to see this one's."
    )
    for number, found in enumerate(sorted(view.diagnostics, key=lambda found: found.severity != "error")):
        body = _body(found if number < detailed else found.brief(), view, picture)
        yield tag(
            f"details.fault.{found.severity}",
            tag("summary", tag("b.badge", f"{found.severity}: {found.code}"), " ", prose(found.message)),
            tag("div", body, None if number < detailed else tag("p.faint", cut)),
            id=f"fault{number}",
            data_opening=_opening(found, view, picture) if number < detailed else "",
            data_parts=" ".join([*parts_at_fault(found, picture, view), *related_parts(found, picture)]),
        )


def _opening(found: Diagnostic, view: PlanView, picture: Picture) -> str:
    """Return the number of the row at which a fault's run opens, if what must change comes before its end."""
    if not is_loose_threshold(found):
        return ""
    source = picture.arrows[parts_at_fault(found, picture, view)[0]].source
    steps = enumerate(found.trace or ())
    return str(
        max((n for n, s in steps if isinstance(s, TraceStep) and picture.exit_of(s.stage) == source), default="")
    )


def _body(found: Diagnostic, view: PlanView, picture: Picture) -> Iterator[Content]:
    flow = view.flow
    if found.trace is not None and flow:
        parts = [*end_of_trace(found, picture), *related_parts(found, picture)]
        ending = story_row(prose(found.ending), parts, None, _last_item(found), found.severity)
        yield story(
            [*(_step(step, flow, picture) for step in found.trace), ending], "The run that shows it", is_run=True
        )
    elif found.code == Code.NEVER_DONE and flow and view.reach:
        rows = [_obstacle(obstacle, picture) for obstacle in obstacles(flow, view.reach, flow.main)]
        yield story(rows, "What blocks the way", is_run=False) if rows else None
    yield (tag("p", tag("b", f"{title.title()}: "), prose(text)) for title, text in notes(found) if title != "run")
    place = found.location
    if place and place.marked:
        indent = place.before.removesuffix(place.before.lstrip())
        marked = "\n".join([place.marked, *(line.removeprefix(indent) for line in place.further)])
        yield tag("pre", place.before.lstrip(), tag("mark", verbatim(marked)), place.after)
    where = f"{place.file or view.source}:{place.line}:{place.column} " if place else None
    yield tag("p.faint", where, link(culprit, picture) if (culprit := culprit_of(found, view)) else None)


def _last_item(found: Diagnostic) -> tuple[int, ...]:
    return found.trace[-1].item if found.trace else ()


def _step(step: TraceInput | TraceStep, flow: Flow, picture: Picture) -> Html:
    text = step_in_words(step)
    is_cut = "..." in text or len(step.fields) + len(step.absent) > MOST_LISTED
    if isinstance(step, TraceStep):
        parts = picture.passage(step.stage, step.outcome, step.edge)
    else:
        parts = picture.arrival(flow.slots.writers[step.input][0]) if step.item else [START_BOX]
    fails = isinstance(step, TraceStep) and step.outcome == "failed"
    more = value(dict(step.fields)) if is_cut else None
    return story_row(prose(text), parts, more, step.item, crossed=parts[:1] if fails else ())


def _obstacle(found: Obstacle, picture: Picture) -> Html:
    name, edge = found.stage, found.edge
    if edge is None:
        return story_row(prose(f"{quote(name)} can succeed with no edge to take"), [picture.exit_of(name)])
    parts = [arrow_id(edge), picture.exit_of(name, edge.outcome)]
    if edge.target == FAILED:
        return story_row(prose(f"{quote(name)} leads to `failed`"), [*parts, picture.arrows[parts[0]].target])
    return story_row(prose(f"no run takes the edge from {quote(name)} to {quote(edge.target)}"), parts)

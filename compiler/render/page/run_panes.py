"""The panes of a real run: its steps in order, its items, its audit and its timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.json_values import ABSENT
from plan_compiler.base.words import counted, listing, quote
from plan_compiler.diagnostics.diagnostic import step_in_words
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import FAILED
from plan_compiler.render.page.audit_pane import audit
from plan_compiler.render.page.markup import (
    Content,
    Html,
    Templates,
    bullets,
    facts,
    prose,
    story,
    story_row,
    tag,
    value,
)
from plan_compiler.render.page.step_details import (
    in_brief,
    item_label,
    question_id,
    step_details,
    step_totals,
    time_and_cost,
    time_of,
    times_in,
)
from plan_compiler.render.page.timeline import timeline
from plan_compiler.render.phrases import STEP_STATES, amount, cost_in_words
from plan_compiler.render.picture import START_BOX, Picture
from plan_compiler.render.run_view import Intervention, ItemView, RunView, StepView, Visit

_OPEN_STEPS: Final = {
    "ready": "is ready to start",
    "running": "is running",
    "started": "was started, and had no result when the run was saved",
    "paused": "has failed a try, and has not had its next",
    "interrupted": "was started and cut off",
    "waiting": "is waiting for an answer",
    "unstarted": "never started, since the run had ended",
    "unanswered": "gave no result before the run ended",
    "dropped": "asked a question, and a revision dropped it",
}
# Items are listed in this order, each with its tone.
_ITEM_STATES: Final = {
    "failed": "error",
    "refused": "warning",
    "done, after a failure": "warning",
    "waiting": "waiting",
    "unfinished": "",
    "never started": "unstarted",
    "not started": "unstarted",
    "done": "",
}
_OLD_REVISION: Final = "Each step above shows the prompt and inputs that it had. Edges and routers are a later plan's."
_MOST_REMARKS: Final = 3


class RunPanes:
    def __init__(self, run: RunView, flow: Flow, picture: Picture) -> None:
        self._run, self._picture = run, picture
        self.templates = Templates()
        self._has_ended = run.status in ("done", "failed")
        self._is_revised = run.revision is not None
        # An edge of an earlier plan is drawn as this plan's equal one, or else as any that joins the same stages.
        self._edges = {edge: edge for edge in reversed(flow.plan.edges)}
        self._links = {(edge.source, edge.outcome, edge.target): edge for edge in reversed(flow.plan.edges)}
        # Each item has its visits here, by their places among the run's entries.
        self._visits_of: defaultdict[ItemView, dict[int, Visit]] = defaultdict(dict)
        for place, entry in enumerate(run.entries):
            for item in entry.items if isinstance(entry, Visit) else ():
                self._visits_of[item][place] = entry  # type: ignore[assignment]
        self._states = {item: self._item_state(item) for item in run.items}

    def __iter__(self) -> Iterator[tuple[str, str, Content]]:
        """Yield the id, the title and the content of each pane for which the run has something."""
        inputs = facts({"Inputs": self.templates.slots(self._run.inputs)})
        rows = [story_row("the run starts", [START_BOX], inputs, is_counted=False)]
        for place, entry in enumerate(self._run.entries):
            rows.append(self._visit_row(entry, place) if isinstance(entry, Visit) else self._event_row(entry, place))
        yield "run", "Run", [self._banner(), story(rows, "The steps of the run", is_run=True)]
        if self._run.items:
            yield "items", "Items", self._items()
        if self._run.audit:
            entries = enumerate(self._run.entries)
            row_of = {entry.step.id: f"s{at}" for at, entry in entries if isinstance(entry, Visit) and entry.step}
            yield "audit", "Audit", audit(self._run.audit, self._picture, self.templates, row_of)
        if times_in(self._run):
            yield "timeline", "Timeline", timeline(self._run, self._picture, self._details)

    def _banner(self) -> Html:
        run = self._run
        steps = [visit.step for visit in run.visits if visit.step and visit.step.state != "dropped"]
        states = Counter(step.state for step in steps)
        answered = counted(states["succeeded"] + states["failed"], "step")
        sentence = f"The run ended {quote(run.status)} after {answered}."
        if not self._has_ended:
            others = (f"{n:,} {STEP_STATES[state]}" for state, n in states.items() if state in STEP_STATES)
            sentence = f"After {answered}, the run has {listing(others)}."
        if run.failed_items:
            sentence = f"{run.failed_items:,} of {counted(len(run.items), 'item')} failed. {sentence}"
        ceiling = "" if run.ceiling is None else f", of at most {amount(run.ceiling)}"
        if run.spent is None:
            sentence += f" No cost is recorded{ceiling}."
        else:
            is_partial = any(step.is_from_old_format for step in steps)
            sentence += f" Its {'recorded ' * is_partial}cost is {cost_in_words(run.spent)}{ceiling}."
        reason = run.reason and value(run.reason)
        return tag("div.standing", tag("b", prose(sentence)), self._shortcuts(), reason, data_tone=run.tone)

    def _shortcuts(self) -> Html | None:
        """Return buttons that lead to what needs attention. Each click on one goes to the next row of its sort."""
        items, rows = Counter(self._states.values()), Counter(map(_sort_of, self._run.entries))
        wording = {
            "failed": counted(rows["failed"], "failure"),
            "waiting": counted(len(_open_questions(self._run)), "open question"),
            "interrupted": f"{rows['interrupted']:,} cut off",
            "retried": counted(rows["retried"], "retry", "retries"),
            "revised": counted(rows["revised"], "revision"),
        }
        buttons, place = [], 0
        for state, tone in _ITEM_STATES.items():
            if items[state] and tone in ("error", "warning"):
                text = f"{items[state]:,} of {counted(len(self._states), 'item')} {state}"
                buttons.append(tag("button", text, data_row=f"i{place}", data_tone=tone))
            place += items[state]
        buttons += (tag("button", text, data_next=sort, data_tone=sort) for sort, text in wording.items() if rows[sort])
        return tag("div.shortcuts", buttons) if buttons else None

    def _visit_row(self, visit: Visit, place: int) -> Html:
        step, parts = visit.step, self._parts(visit)
        tone: str
        if visit.outcome is None:
            tone = step.state if step else ""
        else:
            tone = "error" if visit.outcome != "succeeded" or (visit.edge and visit.edge.target == FAILED) else ""
        # The sentence has the values that a step's own fields had.
        remarks = [visit.cause, None if step and visit.fields else visit.choice]
        if step and not visit.undone_by:
            remarks += ["; ".join(deed.text for deed in step.deeds[-_MOST_REMARKS:]), step_totals(step)]
        small = (tag("small", prose(in_brief(remark))) for remark in remarks if remark)
        label = [item_label(item.label for item in visit.items), prose(_in_words(visit)), small]
        more = self._details(visit, step) if step else visit.reason and facts({"Failure": value(visit.reason)})
        is_counted = bool(step and not visit.undone_by and step.state != "dropped")
        crossed, sort = parts[:1] if visit.outcome == "failed" else (), _sort_of(visit)
        return story_row(
            label,
            parts,
            more,
            visit.position,
            tone,
            crossed=crossed,
            is_counted=is_counted,
            id=f"s{place}",
            data_sort=sort,
        )

    def _event_row(self, entry: Intervention, place: int) -> Html:
        is_revision, more = entry.action == "revised", len(entry.details) - _MOST_REMARKS
        remarks = [*entry.details[:_MOST_REMARKS], *([f"and {counted(more, 'more change')}"] if more > 0 else [])]
        rows = {
            "At": time_of(entry),
            "Changes" if is_revision else "Why": bullets(map(prose, entry.details)),
            "Note": _OLD_REVISION if is_revision and self._run.lacks_plans else None,
        }
        label = [prose(entry.text), (tag("small", prose(in_brief(remark))) for remark in remarks)]
        shown, tone = facts(rows) if any(rows.values()) else None, "ended" if entry.action == "ended" else "operator"
        return story_row(label, [], shown, tone=tone, is_counted=False, id=f"s{place}", data_sort=entry.action)

    def _parts(self, visit: Visit) -> list[str]:
        edge = visit.edge and (
            self._edges.get(visit.edge) or self._links.get((visit.edge.source, visit.edge.outcome, visit.edge.target))
        )
        if visit.outcome is None or (visit.edge and not edge) or visit.stage not in self._picture.named:
            return self._picture.arrival(visit.stage)
        return self._picture.passage(visit.stage, visit.outcome, edge)

    def _details(self, visit: Visit, step: StepView) -> Html:
        if visit.undone_by:
            return facts({"Failure": self.templates.value(visit.reason), "Step": tag("code", step.id)})
        return step_details(visit, step, self.templates, self._is_revised)

    def _item_state(self, item: ItemView) -> str:
        if item.ending == "done":
            return "refused" if item.is_refused else "done, after a failure" if item.has_failure else "done"
        if item.ending == "unstarted":
            return "never started" if self._has_ended else "not started"
        return item.ending

    def _items(self) -> Content:
        order = list(_ITEM_STATES)
        items = sorted(self._run.items, key=lambda item: order.index(self._states[item]))
        counts = Counter(self._states[item] for item in items)
        summary = f"{counted(len(items), 'item')}: {'; '.join(f'{n:,} {state}' for state, n in counts.items())}."
        rows = (self._item_row(item, place) for place, item in enumerate(items))
        return [tag("div.standing", tag("b", summary)), story(rows, "The items, failed ones first", is_run=False)]

    def _item_row(self, item: ItemView, place: int) -> Html:
        picture, visits, state = self._picture, self._visits_of[item], self._states[item]
        standing = [visit for visit in visits.values() if not visit.undone_by]
        steps = [visit.step for visit in standing if visit.step]
        parts = [part for visit in reversed(visits.values()) for part in self._parts(visit)]
        failures = [visit for visit in standing if visit.outcome == "failed"]
        latest = {(visit.stage, visit.position): visit for visit in standing}
        crossed = dict.fromkeys(box for v in latest.values() if v.outcome == "failed" for box in self._parts(v)[:1])
        label = [
            item_label([item.label]),
            prose(f"item {'.'.join(map(str, item.position))} of {quote(item.group)}: {state}"),
            item.why and tag("small", prose(in_brief(item.why))),
            (totals := time_and_cost(steps)) and tag("small.faint", totals),
        ]
        links = (tag("button.link", prose(_in_words(v)), data_row=f"s{at}") for at, v in visits.items())
        rows = {
            "Question id": bullets(filter(None, map(question_id, steps))),
            "Why": prose(item.why),
            "Failure": [self.templates.value(v.reason) for v in failures[-1:] if v.reason != v.cause],
            "Value": self.templates.value(item.value),
            "Steps": bullets(links),
        }
        more, lit = self.templates.place_for(facts(rows)), list(dict.fromkeys(parts)) or picture.arrival(item.group)
        return story_row(label, lit, more, tone=_ITEM_STATES[state], crossed=crossed, is_counted=False, id=f"i{place}")


def _in_words(visit: Visit) -> str:
    step, item = visit.step, f"in item {'.'.join(map(str, visit.position))}, " if visit.items else ""
    if visit.outcome is None:
        assert step
        state, last = _OPEN_STEPS[step.state], step.periods[-1] if step.periods else None
        if last and step.state == last.state == "unanswered":
            state = (
                "was held when the run ended"
                if last.hold
                else "asked a question, which had no answer when the run ended"
            )
        elif last and last.hold and step.state == "waiting":
            state = "is held"
        return f"{item}{quote(visit.stage)} {state}{' again' if step.state == 'ready' and step.tries else ''}"
    if visit.is_detour:
        way = f"goes on to {quote(visit.edge.target)}" if visit.edge else "has no edge to take"
        return f"{item}after {quote(visit.stage)}, {'its branch' if visit.is_in_branch else 'the run'} now {way}"
    fields = {field: data for field, data in visit.fields.items() if data is not ABSENT}
    absent = tuple(field for field in visit.fields if field not in fields)
    told = TraceStep(visit.stage, visit.outcome, fields, absent, visit.edge, visit.position, visit.is_in_branch)
    return step_in_words(told) + (f", until a {visit.undone_by} takes that back" if visit.undone_by else "")


def _open_questions(run: RunView) -> set[str | None]:
    """One question may hold many steps."""
    waits = (visit.step.open_question for visit in run.visits if visit.step)
    return {wait.question_id for wait in waits if wait}


def _sort_of(entry: Visit | Intervention) -> str:
    """Return the name by which the banner's buttons find the entry's row."""
    if isinstance(entry, Intervention):
        return entry.action
    return "" if entry.undone_by or entry.is_detour else entry.outcome or (entry.step.state if entry.step else "")

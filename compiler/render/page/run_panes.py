"""These are the panes of a real run: its steps in order, its items, and its timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Final

from plan_compiler.base.json_values import ABSENT, lookup
from plan_compiler.base.words import clipped, counted, listing, quote
from plan_compiler.diagnostics.diagnostic import step_in_words
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.model import FAILED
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
    item_label,
    question_id,
    spent_on,
    step_details,
    step_totals,
    time_and_cost,
    time_of,
    times_in,
)
from plan_compiler.render.page.timeline import timeline
from plan_compiler.render.phrases import STEP_STATES, amount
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
    "done, after a failure": "warning",
    "waiting": "waiting",
    "unfinished": "",
    "never started": "unstarted",
    "not started": "unstarted",
    "done": "",
}
_REPLAYED: Final = "Each step above shows the prompt and inputs that it had. Edges and routers are the latest plan's."
_LONGEST_REASON: Final = 160


class RunPanes:
    def __init__(self, run: RunView, flow: Flow, picture: Picture) -> None:
        self._run, self._flow, self._picture = run, flow, picture
        self.templates = Templates()
        self._has_ended = run.status in ("done", "failed")
        self._is_revised = any(isinstance(e, Intervention) and e.action == "revised" for e in run.entries)
        self._tested: defaultdict[str, list[str]] = defaultdict(list)
        for slot, field in sorted(flow.tested_fields):
            self._tested[slot].append(field)
        # Each item has its visits here, by their places among the run's entries.
        self._visits_of: dict[ItemView, dict[int, Visit]] = {item: {} for item in run.items}
        for place, entry in enumerate(run.entries):
            for item in entry.items if isinstance(entry, Visit) else ():
                self._visits_of[item][place] = entry  # type: ignore[assignment]
        self._states = {item: self._item_state(item) for item in run.items}

    def __iter__(self) -> Iterator[tuple[str, str, Content]]:
        """Yield the id, the title and the content of each pane for which the run has something."""
        inputs = facts({"Inputs": self.templates.slots(self._run.inputs)})
        rows = [story_row("the run starts", [START_BOX], inputs, is_counted=False)]
        for place, entry in enumerate(self._run.entries):
            rows.append(self._visit_row(entry, place) if isinstance(entry, Visit) else _intervention_row(entry, place))
        yield "run", "Run", [self._banner(), story(rows, "The steps of the run", is_run=True)]
        if self._run.items:
            yield "items", "Items", self._items()
        if times_in(self._run):
            yield "timeline", "Timeline", timeline(self._run, self._picture, self._details)

    def _banner(self) -> Html:
        run = self._run
        steps = [visit.step for visit in run.visits if visit.step]
        states = Counter(step.state for step in steps)
        answered = counted(states["succeeded"] + states["failed"], "step")
        sentence = f"The run ended {quote(run.status)} after {answered}."
        if not self._has_ended:
            others = (f"{n:,} {STEP_STATES[state]}" for state, n in states.items() if state in STEP_STATES)
            sentence = f"After {answered}, the run has {listing(others)}."
        if spent := spent_on(steps):
            ceiling = "" if run.ceiling is None else f", of at most {amount(run.ceiling)}"
            sentence += (
                f" Its {'recorded ' * any(s.is_from_old_format for s in steps)}tries cost {amount(spent)}{ceiling}."
            )
        reason = run.reason and value(run.reason)
        return tag("div.standing", tag("b", prose(sentence)), self._shortcuts(), reason, data_tone=run.status)

    def _shortcuts(self) -> Html | None:
        """Return buttons that lead to what needs attention. Each click on one goes to the next row of its sort."""
        items, rows = Counter(self._states.values()), Counter(map(_sort_of, self._run.entries))
        wording = {
            "failed": counted(rows["failed"], "failure"),
            "waiting": counted(rows["waiting"], "open question"),
            "interrupted": f"{rows['interrupted']:,} cut off",
            "retried": counted(rows["retried"], "retry", "retries"),
            "revised": counted(rows["revised"], "revision"),
        }
        buttons = [
            tag(
                "button",
                f"{items[state]:,} of {counted(len(self._states), 'item')} {state}",
                data_row=f"i{place}",
                data_tone=tone,
            )
            for state, tone, place in (("failed", "error", 0), ("done, after a failure", "warning", items["failed"]))
            if items[state]
        ]
        buttons += (tag("button", text, data_next=sort, data_tone=sort) for sort, text in wording.items() if rows[sort])
        return tag("div.shortcuts", buttons) if buttons else None

    def _visit_row(self, visit: Visit, place: int) -> Html:
        step, parts = visit.step, self._parts(visit)
        tone: str
        if visit.outcome is None:
            tone = step.state if step else ""
        else:
            tone = "error" if visit.outcome != "succeeded" or (visit.edge and visit.edge.target == FAILED) else ""
        remarks = [visit.reason and clipped(" ".join(visit.reason[:999].split()), _LONGEST_REASON)]
        remarks += [step_totals(step)] if step and not visit.is_taken_back else []
        label = [item_label(visit.items), prose(self._in_words(visit)), (tag("small", prose(r)) for r in remarks if r)]
        more = self._details(visit, step) if step else visit.reason and facts({"Failure": value(visit.reason)})
        is_counted = bool(step and not visit.is_taken_back and step.state != "dropped")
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

    def _parts(self, visit: Visit) -> list[str]:
        if visit.outcome is None:
            return self._picture.arrival(visit.stage)
        return self._picture.passage(visit.stage, visit.outcome, visit.edge)

    def _details(self, visit: Visit, step: StepView) -> Html:
        if visit.is_taken_back:
            return facts({"Failure": self.templates.value(visit.reason), "Step": tag("code", step.id)})
        return step_details(visit, step, self.templates, self._is_revised)

    def _in_words(self, visit: Visit) -> str:
        step = visit.step
        if visit.outcome is None:
            assert step
            item = f"in item {'.'.join(map(str, visit.position))}, " if visit.items else ""
            again = " again" if step.state == "ready" and step.tries else ""
            has_asked = step.state == "unanswered" and step.periods and step.periods[-1].state == "unanswered"
            state = "asked a question, which had no answer when the run ended" if has_asked else _OPEN_STEPS[step.state]
            return f"{item}{quote(visit.stage)} {state}{again}"
        tested = self._tested[self._flow.stages[visit.stage].produces] if step and visit.outcome == "succeeded" else ()
        found = {field: lookup(step.artifact, field) for field in tested if step}
        fields = {field: data for field, data in found.items() if data is not ABSENT}
        absent = tuple(field for field in found if field not in fields)
        is_in_branch = self._flow.branch_of[visit.stage] is not self._flow.main
        told = TraceStep(visit.stage, visit.outcome, fields, absent, visit.edge, visit.position, is_in_branch)
        return step_in_words(told) + (", until a retry takes that back" if visit.is_taken_back else "")

    def _item_state(self, item: ItemView) -> str:
        visits = [visit for visit in self._visits_of[item].values() if not visit.is_taken_back]
        states = {visit.step.state for visit in visits if visit.step}
        has_failure = any(visit.outcome == "failed" for visit in visits)
        if item.state == "done":
            return "done, after a failure" if has_failure else "done"
        # A failure that nothing catches ends the run at once, before the items around it can end.
        if item.state == "failed" or (self._has_ended and any(v.outcome == "failed" and not v.edge for v in visits)):
            return "failed"
        if item.state == "unstarted" or states == {"unstarted"}:
            return "never started" if self._has_ended else "not started"
        return "waiting" if "waiting" in states else "unfinished"

    def _items(self) -> Content:
        order = list(_ITEM_STATES)
        items = sorted(self._run.items, key=lambda item: order.index(self._states[item]))
        counts = Counter(self._states[item] for item in items)
        summary = f"{counted(len(items), 'item')}: {'; '.join(f'{n:,} {state}' for state, n in counts.items())}."
        rows = (self._item_row(item, place) for place, item in enumerate(items))
        return [tag("div.standing", tag("b", summary)), story(rows, "The items, failed ones first", is_run=False)]

    def _item_row(self, item: ItemView, place: int) -> Html:
        picture, visits, state = self._picture, self._visits_of[item], self._states[item]
        standing = [visit for visit in visits.values() if not visit.is_taken_back]
        steps = [visit.step for visit in standing if visit.step]
        reason, totals = item.reason or _failure_in(standing, is_fatal=state == "failed"), time_and_cost(steps)
        parts = [part for visit in reversed(visits.values()) for part in self._parts(visit)]
        latest = {(visit.stage, visit.position): visit for visit in standing}
        crossed = dict.fromkeys(self._parts(visit)[0] for visit in latest.values() if visit.outcome == "failed")
        asking = dict.fromkeys(quote(visit.stage) for visit in standing if visit.step and visit.step.open_question)
        where = f" at {listing(asking)}" if asking and state == "waiting" else ""
        label = [
            item_label([item]),
            prose(f"item {'.'.join(map(str, item.position))} of {quote(item.group)}: {state}{where}"),
            reason and tag("small", prose(clipped(" ".join(reason[:999].split()), _LONGEST_REASON))),
            totals and tag("small.faint", totals),
        ]
        links = (tag("button.link", prose(self._in_words(v)), data_row=f"s{at}") for at, v in visits.items())
        rows = {
            "Question id": bullets(filter(None, map(question_id, steps))),
            "Why" if state == "failed" else "Failure": reason and value(reason),
            "Value": self.templates.value(item.value),
            "Steps": bullets(links),
        }
        more, lit = self.templates.place_for(facts(rows)), list(dict.fromkeys(parts)) or picture.arrival(item.group)
        return story_row(label, lit, more, tone=_ITEM_STATES[state], crossed=crossed, is_counted=False, id=f"i{place}")


def _failure_in(visits: list[Visit], *, is_fatal: bool) -> str:
    """Name the stage of an item's last failure, with the reason, and say so if the item went on after it."""
    visit = next((visit for visit in reversed(visits) if visit.outcome == "failed"), None)
    if visit is None:
        return ""
    return f"{'' if is_fatal else 'earlier, '}stage {quote(visit.stage)} failed: {visit.reason}"


def _intervention_row(entry: Intervention, place: int) -> Html:
    note = _REPLAYED if entry.action == "revised" else None
    when = time_of(entry)
    shown = facts({"At": when, "Note": note}) if note or when else None
    return story_row(entry.text, [], shown, tone="operator", is_counted=False, id=f"s{place}", data_sort=entry.action)


def _sort_of(entry: Visit | Intervention) -> str:
    """Return the name by which the banner's buttons find the entry's row."""
    if isinstance(entry, Intervention):
        return entry.action
    return "" if entry.is_taken_back else entry.outcome or (entry.step.state if entry.step else "")

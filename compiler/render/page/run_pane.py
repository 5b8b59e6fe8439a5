"""The pane of a real run: how it stands, and each step with what it was given and what it gave."""

from collections import Counter
from collections.abc import Iterator

from plan_compiler.base.json_values import ABSENT, lookup
from plan_compiler.base.words import counted, listing, quote
from plan_compiler.diagnostics.diagnostic import step_in_words
from plan_compiler.diagnostics.faults import TraceStep
from plan_compiler.plan.flow import Flow
from plan_compiler.render.page.markup import Content, Html, Values, facts, prose, tag, written
from plan_compiler.render.page.stories import beat, story
from plan_compiler.render.picture import START_BOX, Picture
from plan_compiler.render.plan_view import History, OpenStep, Visit

_STATES = {
    "ready": "is ready to start",
    "running": "is running",
    "waiting": "is waiting for an answer",
    "unanswered": "had no answer when the run ended",
}


def run(history: History, flow: Flow, picture: Picture) -> list[Content]:
    values = Values()
    tested: dict[str, list[str]] = {}
    for slot, field in sorted(flow.tested_fields):
        tested.setdefault(slot, []).append(field)

    def beats() -> Iterator[Html]:
        yield beat(
            "the run starts", [START_BOX], facts({"Inputs": values.slots(history.inputs) or "none"}), is_counted=False
        )
        for visit in history.visits:
            text = _in_words(visit, flow, tested.get(flow.stages[visit.stage].produces, []))
            parts = picture.passage(visit.stage, visit.outcome, visit.edge)
            more = visit.step and _answered(visit, history, values)
            tone = "" if visit.outcome == "succeeded" else "error"
            yield beat(
                text, parts, more, visit.item, tone, fails=visit.outcome == "failed", is_counted=bool(visit.step)
            )
        for step in history.open_steps:
            item = f"in item {'.'.join(map(str, step.item))}, " if step.item else ""
            text = f"{item}{quote(step.stage)} {_STATES[step.state]}"
            yield beat(text, picture.arrival(step.stage), _open(step, history, values), step.item, step.state)

    return [_standing(history), story(list(beats()), "The steps of the run", is_run=True), values.templates]


def _standing(history: History) -> Html:
    steps = counted(sum(bool(visit.step) for visit in history.visits), "step")
    if history.status in ("done", "failed"):
        sentence = f"The run ended {quote(history.status)} after {steps}."
    else:
        states = Counter(step.state for step in history.open_steps)
        sentence = f"After {steps}, the run has {listing(f'{count:,} {state}' for state, count in states.items())}."
    return tag(
        "div.standing", tag("b", prose(sentence)), history.reason and written(history.reason), data_tone=history.status
    )


def _in_words(visit: Visit, flow: Flow, tested: list[str]) -> str:
    found = {field: lookup(visit.artifact, field) for field in tested} if visit.artifact is not ABSENT else {}
    fields = {field: value for field, value in found.items() if value is not ABSENT}
    absent = tuple(field for field in found if field not in fields)
    is_in_branch = flow.branch_of[visit.stage] is not flow.main
    return step_in_words(TraceStep(visit.stage, visit.outcome, fields, absent, visit.edge, visit.item, is_in_branch))


def _answered(visit: Visit, history: History, values: Values) -> Html:
    return facts(
        {
            "Artifact": None if visit.artifact is ABSENT else values.place_for(visit.artifact),
            "Failure": visit.failure and written(visit.failure),
            "Inputs": values.slots(visit.inputs or {}) or "none",
            "Retried after": map(written, history.retried.get(visit.step or "", ())),
            "Step": tag("code", visit.step),
        }
    )


def _open(step: OpenStep, history: History, values: Values) -> Html:
    return facts(
        {
            "Question": None if step.question is None else values.place_for(step.question),
            "Inputs": values.slots(step.inputs) or "none",
            "Retried after": map(written, history.retried.get(step.id, ())),
            "Step": tag("code", step.id),
        }
    )

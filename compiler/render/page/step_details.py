"""Say what became of one step: what it was given and gave, and its tries, waits and cost."""

from collections.abc import Iterable, Sequence
from typing import Final

from plan_compiler.base.json_values import ABSENT
from plan_compiler.base.words import clipped, counted
from plan_compiler.plan.bounds import as_written
from plan_compiler.render.page.markup import Content, Html, Templates, bullets, facts, prose, tag
from plan_compiler.render.phrases import cost_in_words, moment
from plan_compiler.render.run_view import Deed, Given, Intervention, Period, RunView, StepView, Visit

_PERIODS: Final = {
    "succeeded": "succeeded",
    "failed": "failed",
    "asked": "asked a question",
    "interrupted": "was cut off",
    "running": "is running",
    "started": "was started, with no result recorded",
    "pause": "A pause",
    "waiting": "A question is open",
    "answered": "A question was answered",
    "withdrawn": "A question was withdrawn",
    "unanswered": "A question got no answer",
}
_HOLDS: Final = {
    "waiting": "It is held",
    "answered": "A hold was settled",
    "withdrawn": "A hold was withdrawn",
    "unanswered": "A hold was not settled",
}
_LONGEST_REMARK: Final = 200


def duration(seconds: float) -> str:
    for unit, size, smaller, part in (("d", 86400, "h", 3600), ("h", 3600, "min", 60), ("min", 60, "s", 1)):
        if seconds >= size:
            return f"{seconds // size:,.0f} {unit} {seconds % size // part:.0f} {smaller}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def in_brief(text: str) -> str:
    return clipped(text, _LONGEST_REMARK)


def spent_on(steps: Iterable[StepView]) -> float:
    """Add up the costs of the tries, but for those that are running, whose cost is only expected."""
    return float(sum(as_written(p.cost) for step in steps for p in step.periods if p.cost and p.state != "running"))


def times_in(run: RunView) -> list[float]:
    """List every time that the run has recorded, in order."""
    steps = [visit.step for visit in run.visits if visit.step]
    times = {at for step in steps for period in step.periods for at in (period.began, period.ended)}
    times |= {step.answered_at for step in steps}
    for entry in run.entries:
        if isinstance(entry, Intervention):
            times.update(entry.between if entry.at is None else [entry.at])
    return sorted(at for at in times if at is not None)


def time_of(entry: Intervention) -> str | None:
    """Say when an operator acted, as closely as the record tells."""
    if entry.at is not None:
        return moment(entry.at)
    sides = zip(("after", "before"), entry.between, strict=True)
    known = " and ".join(f"{side} {moment(at)}" for side, at in sides if at is not None)
    return f"an unrecorded time {known}" if known else None


def item_label(labels: Iterable[str]) -> Content:
    return [[tag("bdi.item", label), " "] for label in labels]


def period_in_words(period: Period) -> str:
    what = (_PERIODS if period.hold is None else _HOLDS)[period.state]
    what = what if period.number is None else f"Try {period.number} {what}"
    if period.began is not None and period.ended is not None:
        what += f"{' of' if period.state == 'pause' else ' after'} {_total_time([period])}"
    if period.cost:
        what += f", {'expected to cost' if period.state == 'running' else 'cost'} {cost_in_words(period.cost)}"
    return what


def step_totals(step: StepView) -> str:
    """Return the step's tries, time and cost in a few words, leaving out what is usual or unknown."""
    is_unusual = step.tries > 1 or (step.state == "failed" and not step.tries)
    return ", ".join(filter(None, [counted(step.tries, "try", "tries") if is_unusual else "", time_and_cost([step])]))


def time_and_cost(steps: Sequence[StepView]) -> str:
    """Say how long the steps worked and waited, and what they cost, leaving out what is unknown."""
    periods = [period for step in steps for period in step.periods]
    work, waits = (_total_time([p for p in periods if (p.number is None) == is_wait]) for is_wait in (False, True))
    waited = "earlier waits took" if any(step.open_question for step in steps) else "waited"
    cost = spent_on(steps)
    totals = [work and f"worked {work}", waits and f"{waited} {waits}", f"cost {cost_in_words(cost)}" if cost else ""]
    return ", ".join(filter(None, totals))


def _total_time(periods: Sequence[Period]) -> str:
    """Add up the periods that have ended, and say so if the sum is only a bound."""
    spans = [max(p.ended - p.began, 0) for p in periods if p.began is not None and p.ended is not None]
    bounds: list[str] = list({period.bound for period in periods if period.bound})
    return " ".join([*(["about"] if len(bounds) > 1 else bounds), duration(sum(spans))]) if spans else ""


def question_id(step: StepView) -> Html | None:
    """Return the id under which the step's open question takes an answer."""
    return tag("code", step.open_question.question_id) if step.open_question else None


def how_to_answer(step: StepView) -> Content:
    if not step.open_question:
        return None
    if not (how := step.how_to_answer):
        methods = "`answer`, `release` or `fail`" if step.open_question.hold else "`answer` or `fail`"
        return prose(f"Give the question's id to the engine's {methods}.")
    link = how.link and tag("a.link", "Answer this question", href=how.link, rel="noreferrer")
    choices = how.commands.items()
    return [link, ([tag("div", heading), (tag("pre.command", line) for line in lines)] for heading, lines in choices)]


def step_details(visit: Visit, step: StepView, templates: Templates, is_revised: bool) -> Html:
    """Return a place for all that is known of a step, which the run and its timeline share."""
    questions = [period for period in step.periods if period.number is None and period.state != "pause"]
    last = questions[-1] if questions else None
    deadline = last.deadline if last and last.state == "waiting" else None
    began = step.periods[0].began if step.periods else None
    old = "An older release saved this step, and kept no revisions. The prompt and inputs are those of this plan."
    rows: dict[str, Content] = {
        "Artifact": None if step.artifact is ABSENT else templates.value(step.artifact),
        "Failure": visit.reason and templates.value(visit.reason),
        "Question": templates.value(last.detail) if last and last.hold is None else None,
        "Held because": prose(last.hold) if last and last.hold and last.state == "waiting" else None,
        "Waits for": step.who_may_answer and prose(step.who_may_answer),
        "Question id": question_id(step),
        "Answer by": None if deadline is None else moment(deadline),
        "To answer": how_to_answer(step),
        "Who did what": bullets(_deed(deed, templates) for deed in step.deeds),
        "Gates": bullets(map(prose, step.gates)),
        "Edge": visit.choice and prose(visit.choice),
        "Tries": bullets(_period(period, step, templates, period is last) for period in step.periods),
        "Retried after": [templates.value(reason) for reason in step.retried],
        **_given(step.given, templates, is_revised),
        "Note": old if step.is_from_old_format else None,
        "Began": None if began is None else moment(began),
        "Ended": None if step.answered_at is None else moment(step.answered_at),
        "Step": tag("code", step.id),
    }
    return templates.place_for(facts(rows))


def _deed(deed: Deed, templates: Templates) -> Content:
    when = None if deed.at is None else tag("span.faint", f" ({moment(deed.at)})")
    return [prose(deed.text), when, None if deed.answer is ABSENT else templates.value(deed.answer)]


def _given(given: Given, templates: Templates, is_revised: bool) -> dict[str, Content]:
    return {
        "Revision": str(given.revision) if is_revised else None,
        "Prompt": given.prompt and tag("div.given", templates.value(given.prompt)),
        "Inputs": templates.slots(given.inputs),
    }


def _period(period: Period, step: StepView, templates: Templates, is_shown_above: bool) -> Content:
    given, first = period.given, step.periods[0].began
    offset = period.began - first if period.began is not None and first is not None and period.began > first else None
    differs = given and (given.prompt, given.inputs) != (step.given.prompt, step.given.inputs)
    return [
        tag("span", period_in_words(period), data_period=period.state),
        None if offset is None else tag("span.faint", f" (at +{duration(offset)})"),
        None if period.detail is None or period.hold or is_shown_above else templates.value(period.detail),
        facts(_given(given, templates, True), "dl.facts.earlier") if given and differs else None,
    ]

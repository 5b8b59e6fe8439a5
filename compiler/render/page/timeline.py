"""The timeline: a row for each step, with a bar for each of its tries and waits, and what the steps cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Final

from plan_compiler.base.words import counted, quote
from plan_compiler.render.page.markup import Content, Html, facts, prose, story, story_row, tag
from plan_compiler.render.page.step_details import (
    duration,
    item_label,
    period_in_words,
    spent_on,
    step_totals,
    time_of,
    times_in,
)
from plan_compiler.render.phrases import STEP_STATES, cost_in_words, moment
from plan_compiler.render.picture import Picture
from plan_compiler.render.run_view import Intervention, RunView, StepView, Visit

# A day's wait for a person would leave no room for the tries, so an idle stretch takes at most this share of theirs.
_LONGEST_IDLE: Final = 0.25
# What has not ended goes on from the last recorded time, which lies here, to the edge.
_LAST_TIME_PERCENT: Final = 94
_LEGEND: Final = {
    "succeeded": "try",
    "failed": "failed",
    "interrupted": "cut off",
    "pause": "pause",
    "answered": "question",
}


class _Axis:
    """Places each recorded time, as a percentage of the width."""

    def __init__(self, times: list[float], steps: list[StepView]) -> None:
        changes: Counter[float] = Counter()
        for period in (period for step in steps for period in step.periods if period.number):
            if period.began is not None and (period.ended is not None or period.state == "running"):
                changes[period.began] += 1
                changes[times[-1] if period.ended is None else period.ended] -= 1
        stretches = dict(zip(pairwise(times), accumulate(changes[at] for at in times), strict=False))
        longest = sum(end - start for (start, end), tries in stretches.items() if tries > 0) * _LONGEST_IDLE
        self.shortened = {(a, b) for (a, b), tries in stretches.items() if tries <= 0 and 0 < longest < b - a}
        offsets = [0, *accumulate(longest if (a, b) in self.shortened else b - a for a, b in stretches)]
        self._percent = {at: x / (offsets[-1] or 1) * _LAST_TIME_PERCENT for at, x in zip(times, offsets, strict=True)}

    def bar(self, began: float, ended: float | None, state: str, title: str) -> Html:
        x1, x2 = f"{self._percent[began]:.2f}%", f"{100 if ended is None else self._percent[ended]:.2f}%"
        return tag("line", tag("title", title), x1=x1, x2=x2, y1="50%", y2="50%", data_period=state)


def timeline(run: RunView, picture: Picture, details: Callable[[Visit, StepView], Html]) -> Content:
    times, steps = times_in(run), [(visit, visit.step) for visit in run.visits if visit.step]
    axis = _Axis(times, [step for _, step in steps])
    rows: list[tuple[float, Html]] = []
    for visit, step in steps:
        starts = [at for at in (*(period.began for period in step.periods), step.answered_at) if at is not None]
        if starts:
            totals = ", ".join(filter(None, [STEP_STATES.get(step.state, step.state), step_totals(step)]))
            words = [
                item_label(item.label for item in visit.items),
                prose(quote(visit.stage)),
                " ",
                tag("span.faint", totals),
            ]
            label, parts = [words, tag("svg.bars", _bars(step, axis))], picture.arrival(visit.stage)[:1]
            crossed = parts if step.state == "failed" else ()
            rows.append((starts[0], story_row(label, parts, details(visit, step), crossed=crossed, is_counted=False)))
    untimed = len(steps) - len(rows)
    interventions = (entry for entry in run.entries if isinstance(entry, Intervention) and entry.action != "ended")
    rows += (_intervention_row(entry, axis, times[0]) for entry in interventions)
    in_order = (row for _, row in sorted(rows, key=lambda row: row[0]))
    return [_heading(times, steps, axis, untimed), story(in_order, "The steps, by when they began", is_run=False)]


def _intervention_row(entry: Intervention, axis: _Axis, start: float) -> tuple[float, Html]:
    """Return the time by which the row is sorted, and the row. With no time, its bar spans when it can have been."""
    earliest, latest = entry.between if entry.at is None else (entry.at, entry.at)
    is_exact, when = entry.at is not None, time_of(entry)
    bar = axis.bar(start if earliest is None else earliest, latest, "operator" if is_exact else "untimed", f"At {when}")
    label = [entry.text, None if is_exact else [" ", tag("span.faint", "(time not recorded)")], tag("svg.bars", bar)]
    row = story_row(label, [], facts({"At": when}), tone="operator", is_counted=False)
    return -math.inf if earliest is None else earliest, row


def _bars(step: StepView, axis: _Axis) -> Iterator[Html]:
    for period in step.periods:
        if period.began is not None:
            # Nobody saw when a try ended that was lost in a crash, so only its start is marked.
            goes_on = period.state in ("running", "waiting")
            ended = period.began if period.ended is None and not goes_on else period.ended
            yield axis.bar(period.began, ended, period.state, period_in_words(period))
    if step.answered_at is not None and not step.periods:
        yield axis.bar(step.answered_at, step.answered_at, step.state, f"It {step.state} at {moment(step.answered_at)}")


def _heading(times: list[float], steps: list[tuple[Visit, StepView]], axis: _Axis, untimed: int) -> Content:
    by_stage: defaultdict[str, list[StepView]] = defaultdict(list)
    for visit, step in steps:
        by_stage[visit.stage].append(step)
    costs = sorted(((spent_on(found), name) for name, found in by_stage.items()), reverse=True)
    table = facts({name: cost_in_words(cost) for cost, name in costs if cost}, "dl.value")
    spent = spent_on(step for _, step in steps)
    idle = [axis.bar(a, b, "idle", f"No try ran for {duration(b - a)}") for a, b in sorted(axis.shortened)]
    legend = {**_LEGEND, **({"idle": "idle, shortened"} if idle else {})}
    return [
        tag(
            "div.standing",
            tag("b", f"{duration(times[-1] - times[0])} from {moment(times[0])}."),
            f" {counted(untimed, 'step')} with no recorded time left out." if untimed else None,
            tag("details", tag("summary", f"Cost {cost_in_words(spent)}, by stage"), table) if spent else None,
        ),
        tag(
            "div.legend",
            (tag("span", text, data_period=state) for state, text in legend.items()),
            tag("svg.bars", idle) if idle else None,
        ),
    ]

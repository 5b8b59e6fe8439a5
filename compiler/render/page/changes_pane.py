"""The pane that lists what has changed since the revision before."""

import re
from difflib import SequenceMatcher
from typing import Final

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, quote
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import unstructure
from plan_compiler.render.marking import removed_edges
from plan_compiler.render.page.markup import (
    Content,
    Html,
    bullets,
    facts,
    prose,
    story,
    story_row,
    tag,
    value,
    verbatim,
    written,
)
from plan_compiler.render.phrases import visit_limit
from plan_compiler.render.picture import START_BOX, Picture
from plan_compiler.render.plan_view import ParentView, PlanView

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED: Final = "\u3000-\u30ff\u3400-\u9fff"
_WORD_OR_GAP: Final = re.compile(rf"\s+|[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# Comparing takes quadratic time.
_MOST_COMPARED: Final = 10_000


def changes(view: PlanView, parent: ParentView, picture: Picture) -> list[Content]:
    if parent.changes is None or (flow := view.flow) is None:
        return [tag("p", f"The plan can be compared with revision {parent.number} once these faults are mended.")]
    removed = {f"stage {quote(name)}": picture.arrival(name) for name in parent.flow.stages if name not in flow.stages}
    for arrow, edge in removed_edges(flow, parent).items():
        removed.setdefault(f"from {quote(edge.source)} to {quote(edge.target)}", []).append(arrow)
    plans = unstructure(parent.flow.plan), unstructure(flow.plan)

    def parts(change: Change) -> list[str]:
        match change.keys:
            case ("start",):
                return [*picture.arrival(flow.plan.start), f"r{START_BOX}{picture.named[parent.flow.plan.start]}"]
            case ("edges", int(index), *_):
                return [f"e{index}"]
            case ("edges" | "stages",):
                return [part for words, found in removed.items() if words in change.text for part in found]
        return picture.arrival(change.stage or "")[:1]

    authored = view.authored_changes
    rows = [
        story_row(prose(_in_brief(c)), parts(c), _limits(c, parent.flow, flow) or _in_full(c, *plans)) for c in authored
    ]
    if defaults := [change for change in parent.changes if change.is_default_limit and change not in authored]:
        text = f"As a result, the default limit on visits has changed for {counted(len(defaults), 'stage')}."
        lit, told = [part for c in defaults for part in parts(c)], bullets(prose(c.text) for c in defaults)
        rows.append(story_row(text, lit, told, tone="unstarted", is_counted=False))
    # A lock that was compiled without `continuing` does not have the number that the run gives it.
    agrees = not view.run or view.run.revision in (None, parent.number + 1)
    since = f"revision {parent.number}" if agrees else "the parent lock"
    heading = f"{counted(len(authored), 'change')} since {since}."
    return [tag("div.standing", tag("b", heading)), story(rows, "The changes", is_run=False)]


def _in_brief(change: Change) -> str:
    """Return a change without the openings of two long texts, which seldom show how they differ."""
    match change.keys:
        case ("goal",) | ("stages", _, "prompt"):
            return re.sub(r"(?<=` changed) from .*", "", change.text)
    return change.text


def _limits(change: Change, earlier: Flow, later: Flow) -> Html | None:
    """Return a stage's limit on visits before and after, since one that is not stated may still have a default."""
    if not (change.stage and change.keys and change.keys[-1] == "max_visits"):
        return None
    was, now = (visit_limit(flow.stages[change.stage], flow) or "no limit" for flow in (earlier, later))
    return facts({"Before": was, "After": now})


def _in_full(change: Change, before: Json, after: Json) -> Html | None:
    """Return the values before and after, which the change's sentence cuts short."""
    match change.keys:
        case ("goal" | "inputs" as key,):
            pass
        case ("stages", _, str(key)):
            before, after = (
                next((stage for stage in plan["stages"] if stage["id"] == change.stage), {}) for plan in (before, after)
            )
        case _:
            return None
    if not before:
        return value(after)
    old, new = before.get(key), after.get(key)
    if all(isinstance(side, str) and side for side in (old, new)):
        was, now = _compared(old, new)
    else:
        was, now = (tag("i", "not set") if side is None else value(side) for side in (old, new))
    return facts({"Before": was, "After": now})


def _compared(before: str, after: str) -> tuple[Html, Html]:
    """Return two versions of a text, each with the words marked that the other lacks."""
    old, new = _WORD_OR_GAP.findall(before), _WORD_OR_GAP.findall(after)
    if max(len(old), len(new)) > _MOST_COMPARED:
        return written(before), written(after)
    was: list[Content] = []
    now: list[Content] = []
    for event, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        for side, mark, words in ((was, "del", old[old_start:old_end]), (now, "ins", new[new_start:new_end])):
            text = verbatim("".join(words))
            side.append(tag(mark, text) if words and event != "equal" else text)
    return tag("div.written", was), tag("div.written", now)

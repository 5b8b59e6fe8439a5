"""The pane of what has changed since the revision before."""

import re

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, quote
from plan_compiler.plan.change import Change
from plan_compiler.plan.flow import Flow
from plan_compiler.plan.structure import unstructure
from plan_compiler.render.marking import removed_edges
from plan_compiler.render.page.markup import Content, Html, facts, tag, value
from plan_compiler.render.page.rewording import compared
from plan_compiler.render.page.stories import beat, story
from plan_compiler.render.picture import Picture
from plan_compiler.render.plan_view import Revision


def changes(parent: Revision, flow: Flow | None, picture: Picture) -> list[Content]:
    if parent.changes is None or flow is None:
        return [tag("p", f"The plan can be compared with revision {parent.number} once these faults are mended.")]
    removed = {f"stage {quote(name)}": picture.arrival(name) for name in parent.flow.stages if name not in flow.stages}
    for arrow, edge in removed_edges(flow, parent).items():
        removed.setdefault(f"from {quote(edge.source)} to {quote(edge.target)}", []).append(arrow)
    plans = unstructure(parent.flow.plan), unstructure(flow.plan)

    def parts(change: Change) -> list[str]:
        match change.keys:
            case ("edges", int(index), *_):
                return [f"e{index}"]
            case ("edges" | "stages",):
                return [part for words, found in removed.items() if words in change.text for part in found]
        return picture.arrival(change.stage or "")[:1]

    beats = (beat(_in_brief(change), parts(change), _in_full(change, *plans)) for change in parent.changes)
    heading = f"{counted(len(parent.changes), 'change')} since revision {parent.number}."
    return [tag("div.standing", tag("b", heading)), story(beats, "The changes", is_run=False)]


def _in_brief(change: Change) -> str:
    """The openings of two long texts seldom show how they differ."""
    match change.keys:
        case ("goal",) | ("stages", _, "prompt"):
            return re.sub(r"(?<=` changed) from .*", "", change.text)
    return change.text


def _in_full(change: Change, before: Json, after: Json) -> Html | None:
    """The sentence cuts long values short."""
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
    was, now = (
        compared(old, new) if all(isinstance(side, str) and side for side in (old, new)) else map(value, (old, new))
    )
    return facts({"Before": was, "After": now})

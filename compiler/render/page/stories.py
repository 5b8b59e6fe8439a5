"""A story is a list of beats that the page steps through. Each says one thing and lights some parts of the graph."""

from collections.abc import Iterable, Sequence

from plan_compiler.render.page.markup import Content, Html, prose, tag


def beat(
    text: str,
    parts: Sequence[str],
    more: Content = None,
    item: Sequence[int] = (),
    tone: str = "",
    *,
    fails: bool = False,
    is_counted: bool = True,
) -> Html:
    """`more` shows while it is the current one. `item` is its position in each list around it.

    If it `fails`, the first of its parts gets a cross.
    """
    position = "".join(f"{n}." for n in item)
    button = tag("button", prose(text), data_parts=" ".join(parts), data_item=position, data_fails=fails)
    return tag("li.counted" if is_counted else "li", button, tag("div.more", more) if more else None, data_tone=tone)


def story(beats: Iterable[Html], label: str, *, is_run: bool) -> Html:
    """The beats of a run light a path; any others stand alone."""
    return tag("ol.story.path" if is_run else "ol.story", beats, aria_label=label)

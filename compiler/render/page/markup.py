"""Build HTML. Whatever is not `Html` already is escaped."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Final, TypeAlias

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import counted, for_markup, visible

# A value is folded if it would take more lines than this.
_MOST_LINES: Final = 20
_LINE_LENGTH: Final = 60


class Html(str):
    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"] | None


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(visible(content), quote=False))
    return Html("".join(map(joined, content or ())))


def tag(name: str, /, *content: Content, **attributes: str | bool) -> Html:
    """Return an element. `name` may end in classes, as in "p.note". An attribute that is empty or False is left out."""
    name, *classes = name.split(".")
    stated = {"class": " ".join(classes), **attributes}.items()
    pairs = (key.replace("_", "-") + ("" if value is True else f'="{escape(value)}"') for key, value in stated if value)
    return Html(f"<{' '.join([name, *pairs])}>{joined(content)}</{name}>")


def prose(text: str) -> Html:
    """Set the names in a sentence as code. Their backticks stay, since a plan's own cannot be told from ours."""
    tick = tag("i", "`")
    parts = re.split(r"`([^`\s](?:[^`]*[^`\s])?)`", for_markup(text))
    return joined(tag("code", tick, part, tick) if place % 2 else isolated(part) for place, part in enumerate(parts))


def isolated(sentence: str) -> Html:
    """Give each quoted value its own direction, so that one written from right to left moves nothing around it."""
    # A value that was cut short ends in dots, and has no closing quote.
    parts = re.split(r'("|\.\.\.)', for_markup(sentence))
    return joined(part if part.isascii() else tag("bdi", part) for part in parts)


def verbatim(text: str) -> Html:
    """Return text with its lines and tabs."""
    html = "\n".join("\t".join(map(joined, line.split("\t"))) for line in re.split(r"\r?\n", text))
    # The Latin letters of an escaped control must not set the direction of its line.
    return Html(re.sub(r"\\u20[0-9a-f]{2}", r"<bdi>\g<0></bdi>", html))


def written(text: str) -> Html:
    """Return someone's own text in full, with each line in its own direction."""
    return tag("div.written.lines" if "\n" in text else "div.written", verbatim(text))


def bullets(items: Iterable[Content]) -> Html | None:
    entries = [tag("li", item) for item in items]
    return tag("ul", entries) if entries else None


def facts(rows: Mapping[str, Content], name: str = "dl.facts") -> Html:
    """Return a list of titles, each with its content. A row with nothing in it is left out."""
    return tag(name, ([tag("dt", title), tag("dd", body)] for title, row in rows.items() if (body := joined(row))))


def value(data: Json) -> Html:
    """Return a JSON value as nested lists, with each large part folded."""
    return _folded(data)[0]


def _folded(data: Json) -> tuple[Html, int]:
    """Return a value, and about how many lines it takes."""
    if isinstance(data, dict | list) and data:
        parts, sizes = zip(*map(_folded, data.values() if isinstance(data, dict) else data), strict=True)
        lines, summary = sum(sizes), counted(len(data), *(["key"] if isinstance(data, dict) else ["entry", "entries"]))
        if isinstance(data, dict):
            html = facts(dict(zip(data, parts, strict=True)), "dl.value")
        else:
            html = tag("ol.value", (tag("li", part) for part in parts), start="0")
    elif isinstance(data, str) and data.strip():
        html, lines = written(data), 1 + data.count("\n") + len(data) // _LINE_LENGTH
        summary = f"{counted(len(data), 'character')}: {' '.join(data[:_LINE_LENGTH].split())}..."
    else:
        return tag("code.scalar", json.dumps(data)), 1
    return (tag("details.fold", tag("summary", summary), tag("div", html)), 1) if lines > _MOST_LINES else (html, lines)


def story(rows: Iterable[Html], label: str, *, is_run: bool) -> Html:
    """Return a list that the player steps through. The rows of a run light a path, and any others stand alone."""
    return tag("ol.story.path" if is_run else "ol.story", rows, aria_label=label)


def story_row(
    label: Content,
    parts: Sequence[str],
    more: Content = None,
    item: Sequence[int] = (),
    tone: str = "",
    *,
    crossed: Iterable[str] = (),
    is_counted: bool = True,
    **attributes: str,
) -> Html:
    """Return a row that lights these parts of the graph, and shows `more`, while it is the current one.

    `item` is its position in each list around it. The boxes in `crossed` are those of stages that failed.
    """
    position = "".join(f"{n}." for n in item)
    button = tag("button", label, data_parts=" ".join(parts), data_item=position, data_crossed=" ".join(crossed))
    details = tag("div.more", more) if more else None
    return tag("li.counted" if is_counted else "li", button, details, data_tone=tone, **attributes)


class Templates:
    """A template is written into the page once, and the script copies it to each place for it when that is shown."""

    def __init__(self) -> None:
        self._ids: dict[Html, str] = {}
        # Thousands of steps can share one large input. The entry keeps the value alive, and so its `id` unique.
        self._places: dict[int, tuple[Json, Html]] = {}

    def place_for(self, html: Html) -> Html:
        return tag("div", data_template=self._ids.setdefault(html, f"v{len(self._ids)}"))

    def value(self, data: Json) -> Html:
        if id(data) not in self._places:
            self._places[id(data)] = data, self.place_for(value(data))
        return self._places[id(data)][1]

    def slots(self, slots: Mapping[str, Json]) -> Content:
        return facts({slot: self.value(data) for slot, data in slots.items()}, "dl.value.given") if slots else "none"

    def __iter__(self) -> Iterator[Html]:
        return (tag("template", html, id=name) for html, name in self._ids.items())

"""Building HTML. Whatever is not `Html` already is escaped."""

import json
import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import TypeAlias

from plan_compiler.base.json_values import Json
from plan_compiler.base.words import printable


class Html(str):
    __slots__ = ()


Content: TypeAlias = str | Iterable["Content"] | None


def joined(content: Content) -> Html:
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(printable(content), quote=False))
    return Html("".join(map(joined, content or ())))


def tag(name: str, /, *content: Content, **attributes: str | bool) -> Html:
    """`name` may end in classes, as in "p.note". An attribute that is empty or False is left out."""
    name, *classes = name.split(".")
    stated = {"class": " ".join(classes), **attributes}.items()
    pairs = (key.replace("_", "-") + ("" if value is True else f'="{escape(value)}"') for key, value in stated if value)
    return Html(f"<{' '.join([name, *pairs])}>{joined(content)}</{name}>")


def prose(text: str) -> Html:
    """With names set as code. Their backticks stay, since one in a plan's own text cannot be told from ours."""
    tick = tag("i", "`")
    parts = re.split(r"`([^`\s](?:[^`]*[^`\s])?)`", text)
    return joined(tag("code", tick, part, tick) if place % 2 else isolated(part) for place, part in enumerate(parts))


def isolated(sentence: str) -> Html:
    """Each quoted value keeps its own direction, so that one written from right to left moves nothing around it."""
    # A value that was cut short ends in dots, and has no closing quote.
    return joined(part if part.isascii() else tag("bdi", part) for part in re.split(r'("|\.\.\.)', sentence))


def verbatim(text: str) -> Html:
    """With its lines and tabs."""
    return Html("\n".join("\t".join(map(joined, line.split("\t"))) for line in re.split(r"\r?\n", text)))


def written(text: str) -> Html:
    """Someone's own text in full, each line in its own direction."""
    return tag("div.written.lines" if "\n" in text else "div.written", verbatim(text))


def bullets(items: Iterable[Content]) -> Html | None:
    entries = [tag("li", item) for item in items]
    return tag("ul", entries) if entries else None


def facts(rows: Mapping[str, Content], name: str = "dl.facts") -> Html:
    """A row with nothing in it is left out."""
    return tag(name, ([tag("dt", title), tag("dd", body)] for title, row in rows.items() if (body := joined(row))))


def value(data: Json) -> Html:
    if isinstance(data, dict) and data:
        return facts({key: value(item) for key, item in data.items()}, "dl.value")
    if isinstance(data, list) and data:
        return tag("ol.value", (tag("li", value(item)) for item in data), start="0")
    return written(data) if isinstance(data, str) and data.strip() else tag("code.scalar", json.dumps(data))


class Values:
    """Artifacts, each written into the page once however many steps were given it."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self.templates: list[Html] = []

    def place_for(self, data: Json) -> Html:
        if (text := json.dumps(data)) not in self._ids:
            self._ids[text] = f"v{len(self._ids)}"
            self.templates.append(tag("template", value(data), id=self._ids[text]))
        return tag("div", data_value=self._ids[text])

    def slots(self, slots: Mapping[str, Json]) -> Html | None:
        return facts({slot: self.place_for(data) for slot, data in slots.items()}, "dl.value") if slots else None

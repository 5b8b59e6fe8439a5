"""Write a picture in Mermaid and in Graphviz's DOT."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

from plan_compiler.base.words import clipped, for_markup
from plan_compiler.render.picture import Box, Picture
from plan_compiler.render.sizing import excerpt, with_fewer_arrows, with_jumps

_LABEL_WIDTH: Final = 30
_RED: Final = "#c62828"
_RED_WASH: Final = f"{_RED}30"
_AMBER: Final = "#b26a00"
_GREY: Final = "#808080"

# Mermaid's `maxEdges` and `maxTextSize`, which a diagram cannot raise for itself.
_MOST_MERMAID_ARROWS: Final = 500
_MOST_MERMAID_TEXT: Final = 50_000
_MERMAID_SHAPES: Final = {
    **dict.fromkeys(("start", "done", "failed", "join"), '(["{}"])'),
    "router": '{{{{"{}"}}}}',
    "group": '[["{}"]]',
}
_MERMAID_STYLES: Final = {
    "unreachable": f"stroke:{_GREY},stroke-dasharray:5 4,color:{_GREY}",
    "unknown": f"stroke:{_RED},stroke-dasharray:5 4",
    "error": f"stroke:{_RED}",
    "warning": f"stroke:{_AMBER}",
    "dead": f"stroke:{_GREY}",
    "run": f"stroke:{_RED},stroke-width:3px",
    "outcome": f"fill:{_RED_WASH}",
}
_DOT_STYLES: Final[Mapping[str, Mapping[str, str]]] = {
    "start": {"shape": "oval", "height": "0.35", "margin": "0.1,0.03"},
    "done": {"shape": "oval", "peripheries": "2", "height": "0.35", "margin": "0.1,0.03"},
    "failed": {"shape": "octagon", "style": "solid", "height": "0.35", "margin": "0.08,0.03"},
    "router": {"shape": "hexagon", "style": "solid", "margin": "0.05,0.02"},
    "group": {"style": "solid"},
    "join": {"style": "solid", "height": "0.28", "fontsize": "10", "margin": "0.18,0.03"},
    "jump": {"style": "rounded,dotted", "height": "0.28", "fontsize": "10", "margin": "0.1,0.03"},
    "note": {"style": "rounded,dashed"},
    "unreachable": {"style": "rounded,dashed", "color": _GREY, "fontcolor": _GREY},
    "unknown": {"style": "dashed", "color": _RED},
    "error": {"color": _RED},
    "warning": {"color": _AMBER},
    # The weights keep the usual way straight, which also makes a long plan several times quicker to lay out.
    "next": {"weight": "6"},
    "fork": {"weight": "6"},
    "aside": {"weight": "1"},
    "below": {"weight": "20"},
    "recovery": {"arrowhead": "empty"},
    "wait": {"style": "dotted", "arrowhead": "vee", "weight": "3"},
    "dead": {"style": "dashed", "color": _GREY, "fontcolor": _GREY},
    "removed": {"style": "dashed"},
    "run": {"color": _RED, "penwidth": "2.5"},
    "outcome": {"fillcolor": _RED_WASH},
}
# Past so many parts, Graphviz is told to settle for a layout sooner.
_MOST_POLISHED: Final = 400
# This, divided by the parts, is how many rounds for each box it then spends on lining them up.
_PLACING_EFFORT: Final = 12_000


def mermaid(picture: Picture) -> str:
    """Return a diagram that is always within what Mermaid agrees to draw."""
    if len(picture.arrows) > _MOST_MERMAID_ARROWS:
        picture = with_fewer_arrows(picture)
    shown, size = picture, len(picture.boxes)
    while True:
        text = _mermaid(shown)
        fullness = max(len(shown.arrows) / _MOST_MERMAID_ARROWS, len(text.encode("utf-16")) / 2 / _MOST_MERMAID_TEXT)
        if fullness <= 1:
            return text
        size = int(size * 0.95 / fullness)
        shown = excerpt(picture, size)


def dot(picture: Picture) -> str:
    picture = with_jumps(picture)
    parts = len(picture.boxes) + len(picture.arrows)
    haste = f", nslimit={max(2, _PLACING_EFFORT // parts)}, mclimit=0.2" if parts > _MOST_POLISHED else ""
    lines = [
        "digraph plan {",
        f"graph [newrank=true, ranksep=0.26, nodesep=0.35{haste}];",
        'node [shape=box, style=rounded, fontname="Helvetica", fontsize=11, margin="0.16,0.07"];',
        'edge [fontname="Helvetica", fontsize=10, arrowsize=0.7];',
        *_nested(
            picture,
            lambda name, box: f"{name} {_dot_attributes(name, map(clipped, box.lines), box.marks)};",
            lambda name: f'subgraph cluster_{name} {{ graph [id="{name}", style=rounded, color="{_GREY}", margin=12];',
            "}",
        ),
    ]
    for name, arrow in picture.arrows.items():
        label = (f" {line} " for line in textwrap.wrap(arrow.label, _LABEL_WIDTH))
        lines.append(f"{arrow.source} -> {arrow.target} {_dot_attributes(name, label, arrow.marks)};")
    return "\n    ".join(lines) + "\n}\n"


def _nested(picture: Picture, box: Callable[[str, Box], str], opening: Callable[[str], str], closing: str) -> list[str]:
    """Return the lines that declare the boxes, each within its frames."""
    members: defaultdict[str | None, list[str]] = defaultdict(list)
    for name, content in picture.boxes.items():
        members[content.frame].append(box(name, content))
    for frame, outer in reversed(picture.frames.items()):
        if frame in members:
            members[outer] += [opening(frame), *(f"  {line}" for line in members[frame]), closing]
    return members[None]


def _mermaid(picture: Picture) -> str:
    def shaped(name: str, box: Box) -> str:
        label = "<br>".join(_mermaid_text(clipped(line)) for line in box.lines)
        return name + _MERMAID_SHAPES.get(box.marks[0], '["{}"]').format(label)

    lines = ["flowchart TD", *_nested(picture, shaped, lambda name: f'subgraph {name}[" "]', "end")]
    for arrow in picture.arrows.values():
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label else ""
        lines.append(f"{arrow.source} {'-.->' if {'dead', 'wait'} & {*arrow.marks} else '-->'}{label} {arrow.target}")
    return "\n    ".join([*lines, *_mermaid_styles(picture)]) + "\n"


def _mermaid_styles(picture: Picture) -> Iterator[str]:
    for mark, style in _MERMAID_STYLES.items():
        if boxes := [name for name, box in picture.boxes.items() if mark in box.marks]:
            yield from (f"classDef {mark} {style}", f"class {','.join(boxes)} {mark}")
        if arrows := [str(place) for place, arrow in enumerate(picture.arrows.values()) if mark in arrow.marks]:
            yield f"linkStyle {','.join(arrows)} {style}"


def _mermaid_text(text: str) -> str:
    """Mermaid reads Markdown, HTML, icons and maths in a label, so nearly all punctuation becomes an entity."""
    text = for_markup(text)
    return (
        re.sub(r"[^\w ,=./-]|(?<![^\W_])_|_(?![^\W_])|\A\W|(?<=\d)\.(?= )", lambda match: f"#{ord(match[0])};", text)
        or "#32;"
    )


def _dot_attributes(name: str, lines: Iterable[str], marks: list[str]) -> str:
    lines = map(for_markup, lines)
    # In a label Graphviz expands backslash escapes and HTML entities.
    label = "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    label = label.replace("##[", "##&#91;")
    attributes = {"id": name, "label": label, "class": " ".join(marks)}
    for mark in marks:
        attributes |= _DOT_STYLES.get(mark, {})
    if "fillcolor" in attributes:
        attributes["style"] = f"{attributes.get('style', 'rounded')},filled"
    return "[" + ", ".join(f'{key}="{value}"' for key, value in attributes.items()) + "]"

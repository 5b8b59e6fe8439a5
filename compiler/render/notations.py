"""A picture in Mermaid and in Graphviz's DOT."""

import re
import textwrap
from collections.abc import Mapping
from typing import Final

from plan_compiler.render.picture import Picture

_LABEL_WIDTH: Final = 32
_RED: Final = "#c62828"
_GREY: Final = "#808080"

_MERMAID_STYLES: Final = {
    "unreachable": f"stroke:{_GREY},stroke-dasharray:5 4,color:{_GREY}",
    "unknown": f"stroke:{_RED},stroke-dasharray:5 4",
    "faulty": f"stroke:{_RED}",
    "dead": f"stroke:{_GREY}",
    "run": f"stroke:{_RED},stroke-width:3px",
}
_DOT_STYLES: Final[Mapping[str, Mapping[str, str]]] = {
    "start": {"shape": "oval"},
    "done": {"shape": "oval", "peripheries": "2"},
    "failed": {"shape": "octagon", "style": "solid"},
    "unreachable": {"style": "rounded,dashed", "color": _GREY, "fontcolor": _GREY},
    "unknown": {"style": "dashed", "color": _RED},
    "faulty": {"color": _RED},
    "recovery": {"arrowhead": "empty"},
    "dead": {"style": "dashed", "color": _GREY, "fontcolor": _GREY},
    "run": {"color": _RED, "penwidth": "2.5"},
}


def mermaid(picture: Picture) -> str:
    lines, styles = ["flowchart TD"], list[str]()
    for box in picture.boxes.values():
        label = "<br>".join(map(_mermaid_text, box.lines))
        lines.append(f'{box.id}["{label}"]' if box.marks[0] in ("stage", "unknown") else f'{box.id}(["{label}"])')
        styles += (f"class {box.id} {mark}" for mark in box.marks if mark in _MERMAID_STYLES)
    for number, arrow in enumerate(picture.arrows):
        label = f'|"{_mermaid_text(arrow.label)}"|' if arrow.label else ""
        lines.append(f"{arrow.source} {'-.->' if 'dead' in arrow.marks else '-->'}{label} {arrow.target}")
        styles += (f"linkStyle {number} {_MERMAID_STYLES[mark]}" for mark in arrow.marks if mark in _MERMAID_STYLES)
    used = {mark for box in picture.boxes.values() for mark in box.marks}
    classes = [f"classDef {mark} {style}" for mark, style in _MERMAID_STYLES.items() if mark in used]
    return "\n    ".join([*lines, *classes, *styles]) + "\n"


def dot(picture: Picture) -> str:
    lines = [
        "digraph plan {",
        "graph [ranksep=0.35, nodesep=0.4];",
        'node [shape=box, style=rounded, fontname="Helvetica", fontsize=12, margin="0.18,0.08"];',
        'edge [fontname="Helvetica", fontsize=11];',
    ]
    lines += (f"{box.id} {_dot_attributes(box.id, box.lines, box.marks)};" for box in picture.boxes.values())
    for arrow in picture.arrows:
        label = tuple(f" {line} " for line in textwrap.wrap(arrow.label, _LABEL_WIDTH))
        lines.append(f"{arrow.source} -> {arrow.target} {_dot_attributes(arrow.id, label, arrow.marks)};")
    return "\n    ".join(lines) + "\n}\n"


def _mermaid_text(text: str) -> str:
    """Mermaid reads Markdown, HTML, icons and maths in a label, so nearly all punctuation becomes an entity."""
    return (
        re.sub(r"[^\w ,=./-]|(?<![^\W_])_|_(?![^\W_])|\A\W|(?<=\d)\.(?= )", lambda match: f"#{ord(match[0])};", text)
        or "#32;"
    )


def _dot_attributes(name: str, lines: tuple[str, ...], marks: tuple[str, ...]) -> str:
    # In a label Graphviz expands backslash escapes and HTML entities.
    label = "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    attributes = {"id": name, "label": label, "class": " ".join(marks)}
    for mark in marks:
        attributes |= _DOT_STYLES.get(mark, {})
    return "[" + ", ".join(f'{key}="{value}"' for key, value in attributes.items() if value or key == "label") + "]"

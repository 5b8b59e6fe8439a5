"""Keep a large picture drawable. Layout time grows mostly with the rows that arrows cross."""

from collections.abc import Iterable
from typing import Final

import networkx as nx
from attrs import evolve

from plan_compiler.base.words import counted
from plan_compiler.render.picture import Arrow, Box, Picture

# Once all arrows together cross this many rows, they also get hard to follow.
_MOST_CROSSED: Final = 150
_LONGEST_ARROW: Final = 4
# If the short arrows that are left still cross this many, none may cross a row.
_MOST_CROSSED_BY_SHORT: Final = 600


def with_jumps(picture: Picture) -> Picture:
    """If arrows cross too many rows, each long one ends at a tag beside its source, which names its target."""
    lengths = _lengths(picture)
    if sum(length - 1 for length in lengths.values()) <= _MOST_CROSSED:
        return picture
    crossed = sum(length - 1 for length in lengths.values() if length <= _LONGEST_ARROW)
    longest = _LONGEST_ARROW if crossed <= _MOST_CROSSED_BY_SHORT else 1
    boxes, arrows = dict(picture.boxes), dict(picture.arrows)
    # A tag gives way to its source's usual next step, and otherwise stays right below its source.
    going_on = {a.source for name, a in picture.arrows.items() if lengths[name] <= longest and a.marks[0] == "next"}
    for name, arrow in picture.arrows.items():
        if lengths[name] > longest:
            lines = [f"to {boxes[arrow.target].lines[0]}"]
            boxes[f"{name}t"] = Box(lines, ["jump", f"to-{arrow.target}"], boxes[arrow.source].frame)
            placing = "aside" if arrow.source in going_on else "below"
            arrows[name] = evolve(arrow, target=f"{name}t", marks=[*arrow.marks, placing])
    return evolve(picture, boxes=boxes, arrows=arrows)


def with_fewer_arrows(picture: Picture) -> Picture:
    """Return a picture in which each arrow that skips a row has become a line in its source."""
    lengths = _lengths(picture)
    boxes = {name: evolve(box, lines=list(box.lines)) for name, box in picture.boxes.items()}
    for name, arrow in picture.arrows.items():
        if lengths[name] > 1:
            boxes[arrow.source].lines.append(f"to {boxes[arrow.target].lines[0]} {arrow.label}".rstrip())
    return evolve(picture, boxes=boxes, arrows={name: a for name, a in picture.arrows.items() if lengths[name] == 1})


def excerpt(picture: Picture, size: int) -> Picture:
    """Return this many boxes around the first error, or from the start, and a note on the rest."""
    order = _in_order(picture)
    centre = next((place for place, name in enumerate(order) if "error" in picture.boxes[name].marks), 0)
    first = max(0, min(centre - size // 2, len(order) - size))
    boxes = {name: picture.boxes[name] for name in order[first : first + size]}
    arrows = {name: a for name, a in picture.arrows.items() if a.source in boxes and a.target in boxes}
    left_out = f"{counted(len(order) - size, 'more box', 'more boxes')} would not fit"
    return evolve(picture, boxes={"note": Box([left_out, "see --emit html"], ["note"])} | boxes, arrows=arrows)


def _targets(picture: Picture, arrows: Iterable[Arrow]) -> dict[str, list[str]]:
    targets: dict[str, list[str]] = {name: [] for name in picture.boxes}
    for arrow in arrows:
        targets[arrow.source].append(arrow.target)
    return targets


def _in_order(picture: Picture) -> list[str]:
    """Return the boxes in reverse postorder, so that each comes after all that lead to it, loops aside."""
    graph: nx.DiGraph[str] = nx.DiGraph(_targets(picture, picture.arrows.values()))
    return list(nx.dfs_postorder_nodes(graph))[::-1]


def _lengths(picture: Picture) -> dict[str, int]:
    """Count the rows that each arrow spans, if each box lies just below the lowest that leads to it, loops aside."""
    targets = _targets(picture, picture.arrows.values())
    places = {name: place for place, name in enumerate(_in_order(picture))}
    rows = dict.fromkeys(places, 0)
    for name in places:
        for target in targets[name]:
            if places[target] > places[name]:
                rows[target] = max(rows[target], rows[name] + 1)
    return {name: max(1, abs(rows[a.target] - rows[a.source])) for name, a in picture.arrows.items()}

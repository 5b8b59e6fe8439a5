"""Decide which fixes can be applied and judged together."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Final, TypeAlias

from plan_compiler.base.json_values import Json, plain_copy
from plan_compiler.diagnostics.fix import Fix
from plan_compiler.plan.model import FAILED

_Path: TypeAlias = tuple[str, ...]

_KEYS_THAT_DO_NOT_ROUTE: Final = frozenset({"needs", "optional_needs", "max_visits"})


class Batch:
    """A batch holds fixes of which none changes or shifts what another one points at."""

    def __init__(self) -> None:
        self.fixes: list[Fix] = []
        self._taken: set[_Path] = set()
        self._above: set[_Path] = set()

    def admits(self, fix: Fix) -> bool:
        """Add the fix to the batch if it can join, and say whether it did."""
        places = list(_places(fix))
        above = {place[:length] for place in places for length in range(len(place) + 1)}
        if not (self._above.isdisjoint(places) and self._taken.isdisjoint(above)):
            return False
        self.fixes.append(fix)
        self._taken.update(places)
        self._above |= above
        return True


def sort_of(fix: Fix) -> Hashable:
    """Return a key shared by fixes that do the same thing in different places.

    One such fix cannot hide the harm of another.
    """
    return frozenset((step["op"], *(key for key in _path(step["path"])[:3] if not key.isdigit())) for step in fix.patch)


def reroutes(fix: Fix) -> bool:
    """Say whether the fix may send runs elsewhere, and so uncover or hide a fault anywhere in the plan."""
    return not all(
        step["value"]["to"] == FAILED and "condition" not in step["value"]
        if step["path"] == "/edges/-"
        else not _KEYS_THAT_DO_NOT_ROUTE.isdisjoint(_path(step["path"]))
        for step in fix.patch
    )


def stages_changed(fix: Fix) -> Iterator[int]:
    return (int(place[1]) for place in _places(fix) if place[0] == "stages" and len(place) > 1 and place[1].isdigit())


def patched(data: Json, fixes: Iterable[Fix]) -> Json:
    """Return a patched copy of `data`, which shares with it whatever the fixes leave alone."""
    import jsonpatch

    data = data.copy()
    # The copies are held, so that their ids are not used again.
    copies: dict[int, Json] = {}
    for step in (step for fix in fixes for step in fix.patch):
        for path in _paths(step):
            holder = data
            for name in path[:-1]:
                key = int(name) if isinstance(holder, list) else name
                if id(holder[key]) not in copies:
                    holder[key] = holder[key].copy()
                    copies[id(holder[key])] = holder[key]
                holder = holder[key]
        jsonpatch.apply_patch(data, [plain_copy(step)], in_place=True)
    return data


def _places(fix: Fix) -> Iterator[_Path]:
    for step in fix.patch:
        paths = _paths(step)
        *holder, last = paths[0]
        if step["path"] == "/edges/-":
            yield "last edge", step["value"]["from"]
        elif step["op"] == "replace" or not (last.isdigit() or last == "-"):
            yield from paths
        elif step["op"] == "move" and last.isdigit() and paths[0][:-1] == paths[1][:-1]:
            low, high = sorted(int(path[-1]) for path in paths)
            yield from ((*holder, str(index)) for index in range(low, high + 1))
        else:
            yield from (path[:-1] for path in paths)


def _paths(step: dict[str, Json]) -> list[_Path]:
    return [_path(step[key]) for key in ("path", "from") if key in step]


def _path(pointer: str) -> _Path:
    return tuple(key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:])

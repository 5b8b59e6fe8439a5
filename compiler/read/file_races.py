"""Find the tasks that could get in each other's way on the same file.

A set of tasks is an integer with one bit for each, so that thousands of tasks need no table of all their pairs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault, Name
from plan_compiler.plan.model import Plan
from plan_compiler.read.dependencies import Work, dependency_graph, in_dependency_order
from plan_compiler.read.paths import with_parents


class _PathIndex:
    """The index says which tasks list a path. A directory covers all that is beneath it."""

    def __init__(self) -> None:
        self._at, self._beneath = defaultdict[str, int](int), defaultdict[str, int](int)

    def add(self, path: Name, place: int) -> None:
        self._at[path.text] |= 1 << place
        for entry in with_parents(path.text):
            self._beneath[entry] |= 1 << place

    def covering(self, path: Name) -> int:
        return reduce(or_, (self._at[entry] for entry in with_parents(path.text)))

    def overlapping(self, path: Name) -> int:
        return self.covering(path) | self._beneath[path.text]


def unordered_writes(work: Sequence[Work]) -> Iterator[Fault]:
    """Warn of a task that changes what another preserves, or what one that it does not depend on changes too."""
    ordered = in_dependency_order(work)
    writers, preservers = _PathIndex(), _PathIndex()
    for place, task in enumerate(ordered):
        for path in task.preserves:
            preservers.add(path, place)
    for place, (task, ancestors) in enumerate(_with_ancestors(ordered)):
        for path in task.writes:
            rivals, preserving = writers.overlapping(path) & ~ancestors, preservers.covering(path) & ~(1 << place)
            for others, verb, effect in (
                (rivals, "also changes", ", and neither depends on the other, so one may undo the other's work"),
                (preserving, "must preserve", ", which fails if the two run side by side"),
            ):
                if others:
                    name, other = task.name.text, _last(others, ordered)
                    message = f"task {quote(name)} changes {quote(path.text)}, which {quote(other)} {verb}{effect}"
                    advice = "order the two with `dependsOn`, or leave the file to one of them"
                    yield path.fault(Code.UNORDERED_WRITES, message, advice, stage=name)
            writers.add(path, place)


def races(work: Sequence[Work]) -> Iterator[Fault]:
    """Yield a `race` at the later of two tasks that would run at once on one file. The graph must have no fault."""
    for _, part in groupby(sorted(in_dependency_order(work), key=lambda item: item.part), lambda item: item.part):
        yield from _races_among(list(part))


def with_races(work: Sequence[Work], warnings: Sequence[Fault]) -> list[Fault]:
    """Add the races to a reader's warnings. A race takes the place of `unordered-writes` on the same entry."""
    found = list(races(work))
    places = {fault.span for fault in found}
    return [*(fault for fault in warnings if fault.code != Code.UNORDERED_WRITES or fault.span not in places), *found]


def work_in(plan: Plan) -> list[Work]:
    """Return the tasks that run at once in a lowered plan that has come back as native data."""
    groups = {start: stage.id for stage in plan.stages for start in stage.parallel}
    writers = {(groups[stage.id], stage.produces): stage.id for stage in plan.stages if stage.id in groups}
    work = []
    for index, stage in enumerate(plan.stages):
        if part := groups.get(stage.id):
            lists = stage.extra.get("chunk") or stage.extra.get("task") or {}
            awaited = {writers.get((part, slot), stage.id) for slot in stage.listed} - {stage.id}
            writes = _paths(lists, index, "files_touched", "create", "modify")
            preserves = _paths(lists, index, "preserve")
            work.append(Work(Name(stage.id), tuple(map(Name, awaited)), writes=writes, preserves=preserves, part=part))
    return work


def _paths(lists: Json, index: int, *keys: str) -> tuple[Name, ...]:
    stated = (path for key in keys if isinstance(lists.get(key), list) for path in lists[key])
    return tuple(Name(str(path), ("stages", index, "id")) for path in stated)


def _races_among(ordered: Sequence[Work]) -> Iterator[Fault]:
    writers, preservers = _PathIndex(), _PathIndex()
    for place, (task, ancestors) in enumerate(_with_ancestors(ordered)):
        name = task.name.text
        for path, is_written in [*((path, True) for path in task.writes), *((path, False) for path in task.preserves)]:
            changing = writers.overlapping(path) & ~ancestors
            if rivals := changing or (preservers.overlapping(path) & ~ancestors if is_written else 0):
                message = (
                    f"{quote(name)} {_use(is_written)} {quote(path.text)}, which {quote(_last(rivals, ordered))} "
                    f"{_use(bool(changing))}, and neither depends on the other, "
                    "so they would run at once on the same file"
                )
                advice = "have one depend on the other, or leave the file to one of them"
                yield path.fault(Code.RACE, message, advice, stage=name)
            (writers if is_written else preservers).add(path, place)


def _with_ancestors(ordered: Sequence[Work]) -> Iterator[tuple[Work, int]]:
    """Pair each task with the set of itself and all that it depends on, which must come before it in `ordered`."""
    graph = dependency_graph(ordered)
    ancestors: dict[str, int] = {}
    for place, task in enumerate(ordered):
        name = task.name.text
        ancestors[name] = reduce(or_, (ancestors[need] for need in graph.successors(name)), 1 << place)
        yield task, ancestors[name]


def _last(tasks: int, ordered: Sequence[Work]) -> str:
    return ordered[tasks.bit_length() - 1].name.text


def _use(is_written: bool) -> str:
    return "changes" if is_written else "must preserve"

"""Tasks that would run at once on the same file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault, Name
from plan_compiler.plan.model import Plan
from plan_compiler.read.dependencies import Work, in_dependency_order
from plan_compiler.read.paths import with_parents


class _Listers:
    """Which tasks list each path, as bits. A directory covers all beneath it."""

    def __init__(self) -> None:
        self._at, self._beneath = defaultdict[str, int](int), defaultdict[str, int](int)

    def add(self, path: str, task: int) -> None:
        self._at[path] |= task
        for entry in with_parents(path):
            self._beneath[entry] |= task

    def of(self, path: str) -> int:
        tasks = self._beneath[path]
        for entry in with_parents(path):
            tasks |= self._at[entry]
        return tasks


def races(work: Sequence[Work]) -> Iterator[Fault]:
    """Each is placed at the later task's entry. The graph must have no fault."""
    for _, part in groupby(sorted(in_dependency_order(work), key=lambda item: item.part), lambda item: item.part):
        yield from _races_among(list(part))


def with_races(work: Sequence[Work], warnings: Sequence[Fault]) -> list[Fault]:
    """A race takes the place of the warning that a chain gets for the same entry."""
    found = list(races(work))
    places = {fault.span for fault in found}
    return [*(fault for fault in warnings if fault.code != Code.UNORDERED_WRITES or fault.span not in places), *found]


def work_in(plan: Plan) -> list[Work]:
    """What runs at once in a lowered plan that has come back as native data."""
    groups = {start: stage.id for stage in plan.stages for start in stage.parallel}
    writers = {(groups[stage.id], stage.produces): stage.id for stage in plan.stages if stage.id in groups}
    work = []
    for index, stage in enumerate(plan.stages):
        if part := groups.get(stage.id):
            lists = stage.extra.get("chunk") or stage.extra.get("task") or {}
            awaited = {writers.get((part, slot), stage.id) for slot in stage.needs + stage.optional_needs} - {stage.id}
            writes, preserves = (
                _paths(lists, index, "files_touched", "create", "modify"),
                _paths(lists, index, "preserve"),
            )
            work.append(Work(Name(stage.id), tuple(map(Name, awaited)), writes=writes, preserves=preserves, part=part))
    return work


def _paths(lists: Json, index: int, *keys: str) -> tuple[Name, ...]:
    stated = (path for key in keys if isinstance(lists.get(key), list) for path in lists[key])
    return tuple(Name(str(path), ("stages", index, "id")) for path in stated)


def _races_among(ordered: Sequence[Work]) -> Iterator[Fault]:
    writers, keepers = _Listers(), _Listers()
    finished: dict[str, int] = {}
    for place, task in enumerate(ordered):
        name, before = task.name.text, 0
        for need in task.depends_on:
            before |= finished.get(need.text, 0)
        finished[name] = before | 1 << place
        entries = [*((path, True) for path in task.writes), *((path, False) for path in task.preserves)]
        for path, is_written in entries:
            changing = writers.of(path.text) & ~before
            if rivals := changing or (keepers.of(path.text) & ~before if is_written else 0):
                other = ordered[rivals.bit_length() - 1].name.text
                message = (
                    f"{quote(name)} {_use(is_written)} {quote(path.text)}, which {quote(other)} {_use(bool(changing))}"
                    ", and neither depends on the other, so they would run at once on the same file"
                )
                advice = "have one depend on the other, or leave the file to one of them"
                yield path.fault(Code.RACE, message, advice, stage=name)
        for path, is_written in entries:
            (writers if is_written else keepers).add(path.text, 1 << place)


def _use(is_written: bool) -> str:
    return "changes" if is_written else "must preserve"

"""The scope check holds a task's real changes to its Create, Modify and Preserve, or a chunk's to `files_touched`."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import cattrs
from attrs import evolve, frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.git import folder_of
from plan_compiler.base.words import literal, one_of, quote
from plan_compiler.check.external.preserved import Preserved
from plan_compiler.check.external.working_tree import FileChange, WorkingTree
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Stage
from plan_compiler.read.load import spec_directory_of
from plan_compiler.read.openplanr.preserve import PreserveLine, preserve_lines
from plan_compiler.read.paths import with_parents
from plan_compiler.runtime.compiled import CompiledPlan

_out_of_scope = partial(Fault, Code.OUT_OF_SCOPE, None)
_not_verifiable = partial(Fault, Code.NOT_VERIFIABLE, None)


@frozen
class TaskScope:
    """The file lists of one task or chunk, as its stage's `extra` holds them."""

    id: str
    schema_version: str = "1.0.0"
    create: tuple[str, ...] = ()
    modify: tuple[str, ...] = ()
    files_touched: tuple[str, ...] = ()
    #: A chunk has no such list.
    preserve: tuple[str, ...] | None = None
    preserve_notes: tuple[str, ...] = ()

    @property
    def written(self) -> list[str]:
        return list(dict.fromkeys([*self.create, *self.modify]))

    @property
    def allows_unlisted(self) -> bool:
        """From OpenPlanr 1.7.0 on, only Preserve is a hard limit."""
        return self.schema_version != "1.0.0"


def scope_faults(plan: CompiledPlan, name: str, since: str, repository: Path | None) -> Iterator[Fault]:
    """Yield each way in which the changes since a git revision break the lists of the task or chunk `name`."""
    stage, task = _find(plan, name)
    tree = WorkingTree(repository or folder_of(plan.path), since)
    changes = _without_the_plan(tree.changes, plan.path, tree.root)
    preserved = Preserved(tree, _preserve_list(stage, task), task.written, tree.changes.keys() - changes.keys())
    allowed = set(map(tree.key, [*task.written, *task.files_touched]))
    unlisted = {path for path in changes if allowed.isdisjoint(with_parents(tree.key(path)))}
    # A vague line under Preserve may mean any changed file that the task was not told, by name, to write.
    unnamed = {
        path: changes[path] for path in changes if tree.key(path) not in allowed and path not in preserved.broken
    }
    faults = []
    for path, change in tree.changes.items():
        said = f"{quote(path)} was {change}, but {quote(name)}"
        if path in preserved.broken:
            faults.append(_out_of_scope(f"{said} must preserve it", "undo the change"))
        elif path in unlisted:
            advice = "undo the change, or list the path in the plan"
            faults.append(_out_of_scope(f"{said} does not list it", advice, warns=task.allows_unlisted))
    faults += _unchecked_lines(name, preserved, unnamed)
    # In 1.0.0 an unlisted change fails by itself, so a misspelt entry matters only beneath a listed directory.
    if task.allows_unlisted or unnamed.keys() - unlisted:
        advice = "correct the path, or take it off the list"
        faults += (_names_no_file(quote(entry), advice, unnamed) for entry in preserved.unmatched)
    faults += _unfinished_work(name, task, tree, changes)
    return (evolve(fault, stage=stage.id) for fault in faults)


def _unchecked_lines(name: str, preserved: Preserved, unnamed: Mapping[str, FileChange]) -> Iterator[Fault]:
    for path, unseen in preserved.hidden.items():
        part = "it or part of it" if unseen == path else quote(unseen)
        message = f"{quote(path)} is not verifiable: git ignores {part}, and so reports no change there"
        yield _not_verifiable(message, "track it in git, or compare it yourself", warns=False)
    for line in preserved.unread:
        advice = "open the bullet with the path in backticks; make a note a paragraph"
        yield _names_no_file(f"the line {literal(line)}", advice, unnamed)
    for path, line in preserved.shared.items():
        message = f"{quote(name)} is to write {quote(path)}, so the line {literal(line)} under Preserve was not checked"
        yield _not_verifiable(message, "compare that part of the file yourself")


def _names_no_file(subject: str, advice: str, unnamed: Mapping[str, FileChange]) -> Fault:
    """Return an error if one of the `unnamed` changes may be what was meant, and else a warning."""
    path = next(iter(unnamed), None)
    risk = f"it may mean {quote(path)}, which was {unnamed[path]}" if path else "it was not checked"
    message = f"under Preserve, {subject} names no file of the repository, so {risk}"
    return _not_verifiable(message, advice, warns=not path)


def _unfinished_work(
    name: str, task: TaskScope, tree: WorkingTree, changes: Mapping[str, FileChange]
) -> Iterator[Fault]:
    """Yield a fault for each path that was to be created or modified, and was not."""
    beneath: dict[str, dict[str, FileChange]] = {}
    for path, change in changes.items():
        for entry in with_parents(tree.key(path)):
            beneath.setdefault(entry, {})[path] = change
    hidden = tree.unwatched_among(task.written)
    for path in task.written:
        found = beneath.get(tree.key(path), {})
        spelled = next((inner for inner in found if tree.key(inner) == tree.key(path)), path)
        if path in hidden and not found:
            message = f"{quote(path)} is not verifiable: git ignores it or part of it, and so reports no change there"
            yield _not_verifiable(message, "track it in git, or compare it yourself")
        elif problem := _why_undone(spelled, found, tree.root, path in task.create, path in task.modify):
            message = (
                f"{quote(name)} is to {'create' if path in task.create else 'modify'} {quote(path)}, but {problem}"
            )
            yield _out_of_scope(message, "finish the task, or correct its lists")


def _why_undone(
    path: str, changes: Mapping[str, FileChange], root: Path, may_be_new: bool, may_be_old: bool
) -> str | None:
    """Say why the `changes` at or beneath a path fall short, or return None. A new file modifies its directory."""
    added = [root / inner for inner, change in changes.items() if change == "added"]
    is_created = any(os.path.lexists(file) and file.lstat().st_size for file in added)
    if (may_be_new and is_created) or (may_be_old and changes and changes.get(path) != "added"):
        return None
    if added:
        return "it is empty" if may_be_new else "it did not exist before"
    return "it is not new" if may_be_new and (changes or (root / path).exists()) else "it has not been done"


def _find(plan: CompiledPlan, name: str) -> tuple[Stage, TaskScope]:
    stated = {
        stage.id: found for stage in plan.stages if (found := stage.extra.get("task") or stage.extra.get("chunk"))
    }
    try:
        tasks = cattrs.structure(stated, dict[str, TaskScope])
    except cattrs.BaseValidationError:
        tasks = {}
    if not tasks:
        raise ValueError("only OpenPlanr tasks and plan.json v3 chunks have file lists")
    matches = [stage for stage, task in tasks.items() if name in (stage, task.id)]
    if len(matches) != 1:
        raise ValueError(f"{quote(name)} does not name one task or chunk; use {one_of(matches or tasks)}")
    return next(stage for stage in plan.stages if stage.id == matches[0]), tasks[matches[0]]


def _preserve_list(stage: Stage, task: TaskScope) -> Iterator[PreserveLine]:
    """Yield all that a task says under Preserve. Its prompt is its body, so a lock is enough for that."""
    if task.preserve is not None:
        yield from (PreserveLine(f"`{path}`", " " in path) for path in task.preserve)
        yield from (PreserveLine(text, True) for text in task.preserve_notes)
        yield from preserve_lines(stage.prompt or "")


def _without_the_plan(changes: dict[str, FileChange], plan: Path | None, root: Path) -> dict[str, FileChange]:
    """Drop the records that a run keeps in the spec directory, and the plan's own file if it is new.

    An edit to the plan's file stays, since it could widen the scope.
    """
    if plan is None:
        return changes
    folder = spec_directory_of(plan)
    own = Path(os.path.relpath((folder or plan).resolve(), root)).as_posix()
    records = {".planr", own} if folder else set()
    return {
        path: change
        for path, change in changes.items()
        if records.isdisjoint(with_parents(path)) and (path, change) != (own, "added")
    }

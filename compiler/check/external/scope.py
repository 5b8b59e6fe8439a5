"""Real changes against a task's Create, Modify and Preserve, or a chunk's `files_touched`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from plan_compiler.base.codes import Code
from plan_compiler.base.git import folder_of
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import literal, one_of, quote
from plan_compiler.check.external.changes import Change, WorkingTree
from plan_compiler.check.external.preserved import Preserved
from plan_compiler.diagnostics.faults import Fault
from plan_compiler.plan.model import Stage
from plan_compiler.read.load import spec_directory_of
from plan_compiler.read.openplanr.preserve import Line, preserve_lines
from plan_compiler.read.paths import with_parents
from plan_compiler.runtime.compiled import CompiledPlan


def scope_faults(plan: CompiledPlan, name: str, since: str, repository: Path | None) -> Iterator[Fault]:
    stage, work = _find(plan, name)
    tree = WorkingTree(repository or folder_of(plan.path), since)
    changes = _without_the_plan(tree.changes, plan.path, tree.root)
    create, modify = work.get("create", []), work.get("modify", [])
    written = list(dict.fromkeys([*create, *modify]))
    allowed = set(map(tree.key, [*written, *work.get("files_touched", ())]))
    preserved = Preserved(tree, _preserve_list(stage, work), written, tree.changes.keys() - changes.keys())

    def fault(message: str, advice: str, code: Code = Code.OUT_OF_SCOPE, warns: bool | None = None) -> Fault:
        return Fault(code, None, message, advice, stage.id, warns=warns)

    beneath: dict[str, list[str]] = {}
    for path, change in tree.changes.items():
        entries = with_parents(tree.key(path))
        for entry in entries if path in changes else ():
            beneath.setdefault(entry, []).append(path)
        if path in preserved.broken:
            yield fault(f"{quote(path)} was {change}, but {quote(name)} must preserve it", "undo the change")
        elif path in changes and allowed.isdisjoint(entries):
            # From OpenPlanr 1.7.0 on, only Preserve is a hard limit.
            is_soft = work.get("schema_version", "1.0.0") != "1.0.0"
            message = f"{quote(path)} was {change}, but {quote(name)} does not list it"
            yield fault(message, "undo the change, or list the path in the plan", warns=is_soft)

    for path, unseen in preserved.hidden.items():
        part = "it or part of it" if unseen == path else quote(unseen)
        message = f"{quote(path)} is not verifiable: git ignores {part}, and so reports no change there"
        yield fault(message, "track it in git, or compare it yourself", Code.NOT_VERIFIABLE, warns=False)
    # A line that names no file may mean any file that the task was not told, by name, to write.
    unnamed = next((path for path in changes if tree.key(path) not in allowed and path not in preserved.broken), None)
    for line in preserved.unread:
        risk = f"it may mean {quote(unnamed)}, which was {changes[unnamed]}" if unnamed else "it was not checked"
        message = f"under Preserve, the line {literal(line)} names no file of the repository, so {risk}"
        advice = "open the bullet with the path in backticks; make a note a paragraph"
        yield fault(message, advice, Code.NOT_VERIFIABLE, warns=not unnamed)
    for path, line in preserved.shared.items():
        message = f"{quote(name)} is to write {quote(path)}, so the line {literal(line)} under Preserve was not checked"
        yield fault(message, "compare that part of the file yourself", Code.NOT_VERIFIABLE)

    hidden = tree.out_of_sight(written)
    for path in written:
        found = {inner: changes[inner] for inner in beneath.get(tree.key(path), ())}
        spelled = next((inner for inner in found if tree.key(inner) == tree.key(path)), path)
        if path in hidden and not found:
            message = f"{quote(path)} is not verifiable: git ignores it or part of it, and so reports no change there"
            yield fault(message, "track it in git, or compare it yourself", Code.NOT_VERIFIABLE)
        elif problem := _undone(spelled, found, tree.root, path in create, path in modify):
            verb = "create" if path in create else "modify"
            yield fault(
                f"{quote(name)} is to {verb} {quote(path)}, but {problem}", "finish the task, or correct its lists"
            )


def _preserve_list(stage: Stage, work: Json) -> Iterator[Line]:
    """A task's prompt is its body, so a lock holds all that the task says."""
    if "preserve" in work:
        # Whether each of these names a file is for the line that it came from to show.
        yield from (Line(f"`{path}`", " " in path) for path in work["preserve"])
        yield from (Line(text, True) for text in work.get("preserve_notes", ()))
        yield from preserve_lines(stage.prompt or "")


def _find(plan: CompiledPlan, name: str) -> tuple[Stage, Json]:
    work = {stage.id: found for stage in plan.stages if (found := stage.extra.get("task") or stage.extra.get("chunk"))}
    if not work or not all(isinstance(found, dict) and "id" in found for found in work.values()):
        raise ValueError("only OpenPlanr tasks and plan.json v3 chunks have file lists")
    matches = [stage for stage, found in work.items() if name in (stage, found["id"])]
    if len(matches) != 1:
        raise ValueError(f"{quote(name)} does not name one task or chunk; use {one_of(matches or work)}")
    return next(stage for stage in plan.stages if stage.id == matches[0]), work[matches[0]]


def _without_the_plan(changes: dict[str, Change], plan: Path | None, root: Path) -> dict[str, Change]:
    """A run keeps its records in the spec directory. A plan's file may be new, but an edit could widen its scope."""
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


def _undone(path: str, changes: Mapping[str, Change], root: Path, may_be_new: bool, may_be_old: bool) -> str | None:
    """`changes` are those at or beneath the path. A file added to a directory modifies the directory."""
    added = [root / inner for inner, change in changes.items() if change == "added"]
    is_created = any(os.path.lexists(file) and file.lstat().st_size for file in added)
    if (may_be_new and is_created) or (may_be_old and changes and changes.get(path) != "added"):
        return None
    if added:
        return "it is empty" if may_be_new else "it did not exist before"
    return "it is not new" if may_be_new and (changes or (root / path).exists()) else "it has not been done"

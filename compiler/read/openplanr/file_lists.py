"""Read a task's Create, Modify and Preserve lists, and check them against each other."""

import json
from collections.abc import Iterator
from typing import Final, TypeAlias

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault, Name
from plan_compiler.read.openplanr.markdown import LISTS, UNLISTED, Bullet, SpecPage
from plan_compiler.read.paths import unsafe_path, with_parents

# Each list maps its paths to where they are written.
FileLists: TypeAlias = dict[str, dict[str, Name]]

_PLACEHOLDERS: Final = frozenset(f"path/to/{name}-file.ext" for name in ("new", "existing", "protected"))


def read_file_lists(task: SpecPage) -> tuple[FileLists, list[Fault]]:
    name, faults = task.id.text, []
    lists: FileLists = {key: {} for key in LISTS}

    def warn(place: Name, code: Code, message: str, advice: str) -> None:
        faults.append(place.fault(code, message, advice, stage=name))

    for stray in (bullet.name for bullet in task.lists[UNLISTED] if bullet.is_path):
        message = f"{quote(stray.text)} is in no file list, so tools may not check it"
        advice = "put it under `## Files`, in `### Create`, `### Modify` or `### Preserve`"
        warn(stray, Code.INCOMPLETE_SPEC, message, advice)
    for key, bullet, is_here in _bullets(task):
        written = bullet.name
        path = written.text.removeprefix("./").removesuffix("/") or written.text
        if not bullet.is_path:
            if written.text.strip("_*. ").casefold() != "none":
                effect = "other tools may not protect it" if key == "preserve" else "no tool will check it"
                message = f"under {key.title()}, this is not a path that opens a bullet, so {effect}"
                advice = "open a bullet with each path in backticks; make a note a paragraph"
                warn(written, Code.INCOMPLETE_SPEC, message, advice)
        elif path in _PLACEHOLDERS:
            warn(written, Code.INCOMPLETE_SPEC, f"{quote(path)} is left over from the template", "name a real file")
        elif unsafe := list(unsafe_path(evolve(written, text=path), name)):
            faults += unsafe
        elif is_here and (path in lists[key] or (key == "modify" and path in lists["create"])):
            warn(written, Code.SCHEMA_DRIFT, f"task {quote(name)} lists {quote(path)} twice", "list it once")
            lists[key].setdefault(path, written)
        elif is_here:
            lists[key][path] = written
    for path, place in _written(lists).items():
        if kept := next((entry for entry in with_parents(path) if entry in lists["preserve"]), None):
            message = (
                f"task {quote(name)} changes {quote(path)} but must preserve {quote(kept)}, so it could never pass"
            )
            faults.append(place.fault(Code.PRESERVED_FILE_CHANGED, message, "take it out of one list", stage=name))
    if not _written(lists):
        message = f"task {quote(name)} lists no file to create or modify, so its changes cannot be checked"
        warn(task.id, Code.INCOMPLETE_SPEC, message, "list them under `## Files`, in `### Create` or `### Modify`")
    return lists, faults


def preserve_notes(task: SpecPage) -> Iterator[str]:
    """Yield what the frontmatter asks to preserve in a shape that its list does not take, for the scope check."""
    for key, stated in task.front.data.items():
        if key.casefold() not in ("preserve", "preserves", "preserved"):
            continue
        is_list = key == "preserve" and isinstance(stated, list)
        for entry in stated if isinstance(stated, list) else [stated]:
            fields = entry if isinstance(entry, dict) else {"path": entry}
            path, repository = fields.get("path"), fields.get("repositoryKey", "project")
            if not isinstance(path, str):
                if entry:
                    yield " ".join(json.dumps(entry, ensure_ascii=False).replace('"', " ").split())
            elif str(repository or "project").casefold() == "project" and not (is_list and repository == "project"):
                yield path


def _written(lists: FileLists) -> dict[str, Name]:
    return lists["create"] | lists["modify"]


def _bullets(task: SpecPage) -> Iterator[tuple[str, Bullet, bool]]:
    """Yield each bullet with the name of its list, and whether it is about this repository.

    A `preserve` list in the frontmatter replaces that of the body.
    """
    stated = task.get("preserve")
    for key in LISTS:
        if key != "preserve" or not isinstance(stated, list):
            yield from ((key, bullet, True) for bullet in task.lists[key])
    for index, entry in enumerate(stated if isinstance(stated, list) else ()):
        fields = entry if isinstance(entry, dict) else {"path": entry}
        if isinstance(fields.get("path"), str):
            path = task.name("preserve", index, "path", text=fields["path"])
            yield "preserve", Bullet(path, True), fields.get("repositoryKey", "project") == "project"

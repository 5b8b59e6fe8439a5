"""Read OpenPlanr directories into a graph of tasks, and gather their faults."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import evolve

from plan_compiler.base.codes import Code
from plan_compiler.diagnostics.faults import Fault, Name, Refusal
from plan_compiler.read.dependencies import Work, WorkGraph, dependency_faults, repeated_ids
from plan_compiler.read.file_races import unordered_writes
from plan_compiler.read.load import spec_directories
from plan_compiler.read.openplanr.directory import SpecDirectory, read_directory
from plan_compiler.read.openplanr.file_lists import FileLists, preserve_notes, read_file_lists
from plan_compiler.read.openplanr.frontmatter import AGENTS
from plan_compiler.read.openplanr.markdown import SpecPage, read_page
from plan_compiler.read.openplanr.spec_rules import SPEC_CHECKS, Spec


def read_openplanr(folder: Path) -> tuple[WorkGraph, Sequence[Fault]]:
    """Read one spec, or a folder of specs as one plan that takes them in turn."""
    specs = [_read_spec(read_directory(path, folder)) for path in spec_directories(folder)]
    if len(specs) == 1:
        return specs[0][1:]
    faults = [fault for _, _, found in specs for fault in found]
    faults += repeated_ids([name for name, _, _ in specs if name], "specs")
    # Task ids are local to their spec.
    work = (_within(name.text, task) for name, graph, _ in specs if name for task in graph.work)
    return WorkGraph("; ".join(graph.goal for _, graph, _ in specs), tuple(work)), faults


def _read_spec(directory: SpecDirectory) -> tuple[Name | None, WorkGraph, list[Fault]]:
    faults = list(directory.faults)
    found, stories, tasks = (list(_pages(directory, role, faults)) for role in ("spec", "story", "task"))
    spec = Spec(directory, found[0] if len(found) == len(directory.files["spec"]) == 1 else None, stories, tasks)
    unread = list(_unread_tasks(directory, faults, tasks))
    faults += (fault for check in SPEC_CHECKS for fault in check(spec))
    work = []
    for task in tasks:
        lists, list_faults = read_file_lists(task)
        faults += list_faults
        work.append(_work(spec, task, lists))
    order_faults = list(dependency_faults(work, "task", repeats_are_warnings=True))
    # A task that could not be read may be the one that another depends on.
    is_whole = len(tasks) == len(directory.files["task"])
    faults += (fault for fault in order_faults if is_whole or fault.code != Code.UNKNOWN_DEPENDENCY)
    if all(fault.is_warning for fault in order_faults):
        faults += unordered_writes(work)
    title = spec.page and spec.page.get("title")
    goal = title if isinstance(title, str) and title.strip("\ufeff").strip() else f"Build {directory.name}"
    return spec.page.id if spec.page else None, WorkGraph(goal, (*work, *unread)), faults


def _pages(directory: SpecDirectory, role: str, faults: list[Fault]) -> Iterator[SpecPage]:
    for source in filter(None, directory.files[role]):
        try:
            yield read_page(role, source)
        except Refusal as refusal:
            faults.append(refusal.fault)


def _unread_tasks(directory: SpecDirectory, faults: list[Fault], tasks: list[SpecPage]) -> Iterator[Work]:
    """Yield a stand-in for each task file that was refused, so that a picture of the rejected plan still has it."""
    taken = {task.id.text for task in tasks}
    for fault in faults:
        file = Path((fault.span and fault.span.source.file) or "")
        name = "-".join(file.stem.split("-")[:2])
        if file.parent == directory.path / "tasks" and not fault.is_warning and name not in taken:
            yield Work(Name(name, span=fault.span), ())


def _work(spec: Spec, task: SpecPage, lists: FileLists) -> Work:
    stated = task.get("dependsOn")
    entries = enumerate(stated if isinstance(stated, list) else ())
    depends_on = tuple(task.name("dependsOn", index, text=entry) for index, entry in entries if isinstance(entry, str))
    kind = task.get("type") or "Tech"
    # Status and dates are left out: they change as a run goes on, and must not change the digest.
    details = {
        "id": task.id.text,
        "title": task.get("title"),
        "spec": spec.page and spec.page.id.text,
        "story": task.get("storyId"),
        "schema_version": spec.version_of(task),
        "type": kind,
        "agent": task.get("agent") or AGENTS.get(str(kind), AGENTS["Tech"])[0],
        **{key: list(paths) for key, paths in lists.items()},
    }
    if notes := list(preserve_notes(task)):
        details["preserve_notes"] = notes
    writes, preserves = (
        tuple(evolve(place, text=path) for path, place in paths.items())
        for paths in (lists["create"] | lists["modify"], lists["preserve"])
    )
    return Work(task.id, depends_on, task.body, {"task": details}, writes, preserves)


def _within(spec: str, task: Work) -> Work:
    name, *depends_on = (evolve(name, text=f"{spec}.{name.text}") for name in (task.name, *task.depends_on))
    return evolve(task, name=name, depends_on=tuple(depends_on), part=spec)

"""Check a spec's files, and how they refer to each other."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Final

from attrs import evolve, frozen

from plan_compiler.base.codes import Code
from plan_compiler.base.json_values import Json
from plan_compiler.base.source import Span
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import literal, names, one_of, quote
from plan_compiler.diagnostics.faults import Fault, Name, Refusal
from plan_compiler.read.dependencies import repeated_ids
from plan_compiler.read.openplanr.directory import MARKER, SpecDirectory, whole_file
from plan_compiler.read.openplanr.frontmatter import AGENTS, VERSIONS, schema_drift
from plan_compiler.read.openplanr.markdown import SpecPage, folded
from plan_compiler.read.openplanr.yaml_block import read_yaml

_SECTIONS: Final = {
    "spec": (
        "Context & Goal",
        "Functional Requirements",
        "Business Rules",
        "User Flows",
        "Out of Scope",
        "Acceptance Criteria",
    ),
    "story": ("User Story", "Scope", "Acceptance Criteria", "Dependencies"),
    "task": ("Objective", "Files", "Technical Spec", "Test Requirements", "Definition of Done"),
}
_OTHER_TITLES: Final = {"User Story": "Story", "Out of Scope": "Scope Boundaries", "Context & Goal": "Context and Goal"}


@frozen
class Spec:
    """A spec holds those files of its directory that could be parsed."""

    directory: SpecDirectory
    # None unless the directory has exactly one spec file.
    page: SpecPage | None
    stories: list[SpecPage]
    tasks: list[SpecPage]

    @property
    def pages(self) -> list[SpecPage]:
        return [*filter(None, [self.page]), *self.stories, *self.tasks]

    def version_of(self, page: SpecPage) -> str:
        stated = [candidate.get("schemaVersion") for candidate in (page, self.page) if candidate]
        return next((str(version) for version in stated if version in VERSIONS), VERSIONS[0])


def missing_files(spec: Spec) -> Iterator[Fault]:
    files, place = spec.directory.files, whole_file(spec.directory.path)
    if not any(files.values()):
        message = "this directory holds no OpenPlanr spec, story or task"
        yield place.fault(Code.INVALID_LAYOUT, message, "name a spec's directory, or a plan's file")
        return
    if len(files["spec"]) != 1:
        message = f"the directory has {len(files['spec']) or 'no'} spec files, so it is not one spec"
        yield place.fault(Code.INVALID_LAYOUT, message, "keep exactly one `SPEC-NNN-slug.md` in it")
    for role, name in (("story", "stories/US-001-slug.md"), ("task", "tasks/T-001-slug.md")):
        if not files[role]:
            message = f"the spec has no {role}, so a run would report success with nothing built"
            yield place.fault(Code.INVALID_LAYOUT, message, f"decompose the spec: add a file such as `{name}`")


def other_versions(spec: Spec) -> Iterator[Fault]:
    expected = spec.page and spec.page.get("schemaVersion")
    for page in spec.pages:
        version, place = page.get("schemaVersion"), page.name("schemaVersion")
        if version is not None and version not in VERSIONS:
            message = f"`schemaVersion` is {literal(version)}, and only {' and '.join(VERSIONS)} can be read"
            yield place.fault(Code.UNSUPPORTED_VERSION, message, "write the file in one of those versions")
        elif version is not None and expected in VERSIONS and version != expected:
            message = f"this {page.role} has `schemaVersion` {literal(version)}, but its spec has {literal(expected)}"
            yield place.fault(Code.UNSUPPORTED_VERSION, message, "use one version throughout the spec")


def broken_references(spec: Spec) -> Iterator[Fault]:
    yield from repeated_ids([story.id for story in spec.stories], "stories")
    if spec.page:
        yield from _unknown_owners(spec.stories + spec.tasks, "specId", [spec.page])
    # A story that could not be read may be the one that a task names.
    if spec.stories and len(spec.stories) == len(spec.directory.files["story"]):
        yield from _unknown_owners(spec.tasks, "storyId", spec.stories)


def _unknown_owners(pages: list[SpecPage], key: str, owners: list[SpecPage]) -> Iterator[Fault]:
    known = dict.fromkeys(owner.id.text for owner in owners)
    for page in pages:
        if (value := page.get(key)) is not None and not (isinstance(value, str) and value in known):
            message = (
                f"{page.role} {quote(page.id.text)} belongs to {literal(value)}, which is no {owners[0].role} here"
            )
            fault = page.name(key).fault(Code.UNKNOWN_REFERENCE, message, f"set `{key}` to {one_of(known)}")
            yield evolve(fault, misspelling=Misspelling(value, known))


def malformed_dependencies(spec: Spec) -> Iterator[Fault]:
    for task in spec.tasks:
        stated = task.front.data.get("dependsOn", [])
        if not isinstance(stated, list) or not all(isinstance(entry, str) for entry in stated):
            message = f"`dependsOn` is {literal(stated)}, not a list of task ids, so the order of the tasks is unknown"
            advice = 'write a list such as ["T-001"], or [] for none'
            yield task.name("dependsOn").fault(Code.INVALID_SHAPE, message, advice, stage=task.id.text)


def departures_from_the_format(spec: Spec) -> Iterator[Fault]:
    for page in spec.pages:
        yield from schema_drift(page.front, page.role, spec.version_of(page))
        stem, slug = PurePath(page.source.file or "").stem, page.get("slug")
        expected = f"{page.id.text}-{slug if isinstance(slug, str) else ''}"
        named = {"file": stem, "directory": spec.directory.name} if page is spec.page else {"file": stem}
        for noun, name in named.items():
            if not (name == expected if isinstance(slug, str) else f"{name}-".startswith(expected)):
                message = f"the {noun} is called {quote(name)}, which disagrees with its `id` and `slug`"
                advice = f"name it {quote(expected.rstrip('-'))}, or correct them"
                yield page.id.fault(Code.SCHEMA_DRIFT, message, advice)
    for task in spec.tasks:
        fitting = AGENTS.get(str(task.get("type")))
        if fitting and (agent := task.get("agent")) not in fitting and any(agent in known for known in AGENTS.values()):
            message = f"a task of type {quote(task.get('type'))} is given to {quote(agent)}"
            yield task.name("agent").fault(Code.SCHEMA_DRIFT, message, f"use {one_of(fitting)}, or change `type`")


def missing_parts(spec: Spec) -> Iterator[Fault]:
    for page in spec.pages:
        titles = _SECTIONS[page.role]
        if missing := [t for t in titles if page.sections.isdisjoint({folded(t), folded(_OTHER_TITLES.get(t, t))})]:
            message = f"{page.role} {quote(page.id.text)} has no section {one_of(missing)}, so its agent has to guess"
            yield page.id.fault(Code.INCOMPLETE_SPEC, message, "add each as a `##` heading")
    served = {str(task.get("storyId")) for task in spec.tasks}
    for story in spec.stories if spec.tasks else ():
        if story.id.text not in served:
            message = f"no task belongs to story {quote(story.id.text)}, so a run would end without it"
            yield story.id.fault(Code.INCOMPLETE_SPEC, message, "add a task with this `storyId`")


def unmet_criteria(spec: Spec) -> Iterator[Fault]:
    criteria = [
        story.name("acceptanceCriteria", index, "id", text=entry["id"])
        for story in spec.stories
        for index, entry in _listed(story.get("acceptanceCriteria"))
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    ]
    references = [
        task.name("acceptanceRefs", index, text=str(entry))
        for task in spec.tasks
        for index, entry in _listed(task.get("acceptanceRefs"))
    ]
    known, referred = dict.fromkeys(name.text for name in criteria), {name.text for name in references}
    for name in references:
        if name.text not in known:
            message, advice = f"no story has the criterion {quote(name.text)}", f"the criteria are: {names(known)}"
            yield name.fault(Code.INCOMPLETE_SPEC, message, advice)
    for name in criteria:
        if name.text not in referred:
            message = f"no task refers to the criterion {quote(name.text)}, so nothing would meet it"
            yield name.fault(Code.INCOMPLETE_SPEC, message, "add it to a task's `acceptanceRefs`")


def earlier_runs(spec: Spec) -> Iterator[Fault]:
    advice = "a run of the compiled plan does every task, so see first what is already built"
    for task in spec.tasks:
        if task.get("status") in ("done", "blocked"):
            message = f"task {quote(task.id.text)} is {quote(task.get('status'))}, so this spec has been run before"
            yield task.name("status").fault(Code.ALREADY_RUN, message, advice)
    if marker := spec.directory.marker:
        try:
            document = read_yaml(marker, 0, len(marker.text))
            data = document.data
        except Refusal:
            data = None
        outcome = "it cannot be read"
        if isinstance(data, dict):
            outcome = ", ".join(f"`{key}` is {literal(data.get(key))}" for key in ("qa_gate_status", "tasks_failed"))
            yield from schema_drift(document, "marker", "")
        message = f"`{MARKER}` shows that this spec has been run before ({outcome})"
        yield Name(MARKER, span=Span(marker, 0, 0)).fault(Code.ALREADY_RUN, message, advice)


SPEC_CHECKS: Final[tuple[Callable[[Spec], Iterator[Fault]], ...]] = (
    missing_files,
    other_versions,
    broken_references,
    malformed_dependencies,
    departures_from_the_format,
    missing_parts,
    unmet_criteria,
    earlier_runs,
)


def _listed(value: Json) -> Iterator[tuple[int, Json]]:
    return enumerate(value if isinstance(value, list) else ())

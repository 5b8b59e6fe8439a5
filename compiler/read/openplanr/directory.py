"""Read the files of a spec directory, and open nothing outside it."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Final

from attrs import Factory, define

from plan_compiler.base.codes import Code
from plan_compiler.base.files import MAX_BYTES, read_capped
from plan_compiler.base.limits import MAX_STAGES
from plan_compiler.base.source import Source, Span
from plan_compiler.base.words import quote
from plan_compiler.diagnostics.faults import Fault, Name, Refusal
from plan_compiler.read.parsing import as_source

MARKER: Final = ".pipeline-shipped"
_PATTERNS: Final = {"spec": ("", "SPEC-*.md"), "story": ("stories", "US-*.md"), "task": ("tasks", "T-*.md")}
_LARGEST_FILE: Final = 1024 * 1024


@define
class SpecDirectory:
    """A spec directory holds the text of its files, and the faults that were found in reading them."""

    path: Path
    # The directory goes by this name, even if the path is `.`.
    name: str
    #: The files are listed by role. A file that cannot be read is None here, and has a fault.
    files: dict[str, list[Source | None]] = Factory(dict)
    marker: Source | None = None
    faults: list[Fault] = Factory(list)


def whole_file(path: Path) -> Name:
    return Name(path.name, span=Span(Source("", str(path)), 0, 0))


def read_directory(path: Path, root: Path) -> SpecDirectory:
    """Read one spec's files. `root` is what the caller named: this directory, or a folder of specs that holds it."""
    directory = SpecDirectory(path, Path(os.path.abspath(path)).name)  # noqa: PTH100 (a link keeps its own name)
    _refuse_escape(path, root)
    size = 0
    for role in _PATTERNS:
        found = directory.files[role] = []
        for file in _files(directory, role):
            size += file.stat().st_size if file.is_file() else 0
            if size > MAX_BYTES or len(found) >= MAX_STAGES:
                message = f"the spec is over 16 MiB or {MAX_STAGES:,} tasks, so it was not checked"
                raise Refusal(whole_file(path).fault(Code.LIMIT_EXCEEDED, message, "split it into several specs"))
            try:
                found.append(_read(file))
            except Refusal as refusal:
                found.append(None)
                directory.faults.append(refusal.fault)
    if os.path.lexists(marker := path / MARKER):
        _refuse_escape(marker, path)
        try:
            directory.marker = _read(marker)
        except (Refusal, OSError):
            directory.marker = Source("", str(marker))
    return directory


def _files(directory: SpecDirectory, role: str) -> Iterator[Path]:
    name, pattern = _PATTERNS[role]
    _refuse_escape(folder := directory.path / name, directory.path)
    for file in sorted(folder.iterdir(), key=lambda file: _in_number_order(file.name)) if folder.is_dir() else ():
        if file.name.startswith("."):
            continue
        if file.name.endswith("error-report.md"):
            message = f"{quote(file.name)} was left by a run that failed, so part of this spec may be built already"
            advice = "see what that run changed, then remove the report"
            directory.faults.append(whole_file(file).fault(Code.ALREADY_RUN, message, advice))
        elif fnmatchcase(file.name, pattern):
            _refuse_escape(file, directory.path)
            yield file
        elif name and (file.suffix.lower() == ".md" or file.is_dir()) and file.stem.lower() != "readme":
            message = f"{quote(file.name)} is not named like a {role}'s file, so it is not part of the plan"
            advice = f"if it is a {role}, name it {quote(pattern.replace('*', 'NNN-slug'))}"
            directory.faults.append(whole_file(file).fault(Code.SCHEMA_DRIFT, message, advice))


def _in_number_order(name: str) -> tuple[int, str]:
    """Return a sort key that puts T-1000 after T-999."""
    return len(name.split("-", 2)[1].removesuffix(".md")) if "-" in name else 0, name


def _refuse_escape(path: Path, root: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        message = f"{quote(path.name)} is a link that leads out of the spec directory, so the spec was not read"
        raise Refusal(whole_file(path).fault(Code.UNSAFE_PATH, message, "replace the link with what it leads to"))


def _read(file: Path) -> Source:
    if not file.is_file():
        raise Refusal(whole_file(file).fault(Code.INVALID_LAYOUT, f"{quote(file.name)} is not a file", "remove it"))
    if file.stat().st_size > _LARGEST_FILE:
        message = f"{quote(file.name)} is over 1 MiB, so it was not read"
        raise Refusal(whole_file(file).fault(Code.LIMIT_EXCEEDED, message, "move the bulk of it to another file"))
    return as_source(read_capped(file), str(file))

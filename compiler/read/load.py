"""Turn whatever the caller has into a document, or find the spec directories that it stands for."""

from pathlib import Path

from plan_compiler.base.files import read_capped
from plan_compiler.base.json_values import Json
from plan_compiler.diagnostics.document import Document
from plan_compiler.diagnostics.report import Format
from plan_compiler.read.parsing import as_source, from_data, from_json, from_toml


def load_document(plan: object, name: str | None = None) -> Document:
    if isinstance(plan, Path):
        plan, name = read_capped(plan), str(plan)
    if not isinstance(plan, str | bytes | bytearray):
        return from_data(plan)
    source = as_source(plan if isinstance(plan, str) else bytes(plan), name)
    return from_toml(source) if name and is_toml(name) else from_json(source)


def is_toml(name: str) -> bool:
    return name.lower().endswith(".toml")


def format_of(data: Json) -> Format:
    """Tell a plan's format from its keys. `schema_version` plays no part, since a wrong one has to be reported."""
    keys = set(data) if isinstance(data, dict) else set()
    return "v3" if "stages" not in keys and keys & {"chunks", "feature", "baseline"} else "native"


def spec_directory_of(path: Path) -> Path | None:
    """Return the directory that a path stands for, if it is one or is a spec's, story's or task's file."""
    if path.is_dir():
        return path
    if path.match("SPEC-*.md") and path.exists():
        return path.parent
    return (
        path.parent.parent if (path.match("stories/US-*.md") or path.match("tasks/T-*.md")) and path.exists() else None
    )


def spec_directories(folder: Path) -> list[Path]:
    """Return the specs in a folder, or in a project's `.planr/specs`. Any other folder is taken for a spec."""
    if not any(path.is_file() for path in folder.glob("SPEC-*.md")):
        for parent in (folder, folder / "specs", folder / ".planr" / "specs"):
            if found := sorted(path for path in parent.glob("SPEC-*") if path.is_dir()):
                return found
    return [folder]

"""The example spec directory, to be edited."""

from plans import ROOT, write_files

EXAMPLE = ROOT / "examples/specs/SPEC-001-rate-limits"
SPEC, STORY, FIRST, SECOND = (
    "SPEC-001-rate-limits.md",
    "stories/US-001-fair-use.md",
    "tasks/T-001-bucket.md",
    "tasks/T-002-middleware.md",
)
FILES = {name: (EXAMPLE / name).read_text() for name in (SPEC, STORY, FIRST, SECOND)}


def spec_in(folder, *edits, **files):
    """Each edit is a file, some text in it, and its replacement."""
    contents = FILES | files
    for name, old, new in edits:
        assert old in contents[name]
        contents[name] = contents[name].replace(old, new)
    return write_files(folder / EXAMPLE.name, {name: text for name, text in contents.items() if text is not None})

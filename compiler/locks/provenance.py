from datetime import UTC, datetime
from pathlib import Path

from plan_compiler.git import GitError, folder_of, resolve_commit
from plan_compiler.version import VERSION


def provenance(plan: Path | None) -> dict[str, str | None]:
    """For a plan given as text, the commit is that of the working directory."""
    try:
        commit = resolve_commit(folder_of(plan), "HEAD")
    except GitError:
        commit = None
    return {"compiler_version": VERSION, "created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "git_commit": commit}

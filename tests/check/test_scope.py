"""The scope check, on real repositories."""

import json
import re

import pytest
from plans import ROOT, commit_all, git, write_files
from specs import FILES, FIRST, spec_in

from plan_compiler import ExecutionPlanRejected, check_scope, compile

WORK = {"src/bucket.py": "new", "src/settings.py": "changed"}


@pytest.fixture
def spec(project):
    write_files(
        project,
        {"src/settings.py": "old", "src/app.py": "old", "migrations/1.sql": "old", ".gitignore": "*.log\n.env\n"},
    )
    folder = spec_in(project / ".planr/specs")
    commit_all(project)
    git(project, "tag", "before")
    return folder


def findings(plan, task="T-001", since="before"):
    try:
        return [f"{found.code}: {found.message}" for found in check_scope(compile(plan), task, since)]
    except ExecutionPlanRejected as rejected:
        return [re.sub(r"`", "", found.message) for found in rejected.diagnostics]


@pytest.mark.parametrize("settle", [lambda folder: None, lambda folder: git(folder, "add", "-A"), commit_all])
def test_finished_work_passes_whether_untracked_staged_or_committed(command, project, spec, settle):
    write_files(project, WORK | {"run.log": "ignored", "src/app.py": "old"})
    write_files(spec, {FIRST: FILES[FIRST].replace("pending", "in-progress")})
    settle(project)
    assert findings(spec) == []
    assert command(spec, "--scope", "T-001", "--since", "before")[0] == 0


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (
            lambda top: write_files(top, {"migrations/2.sql": "x"}),
            ["migrations/2.sql was added, but T-001 must preserve it"],
        ),
        (lambda top: (top / "migrations/1.sql").unlink(), ["migrations/1.sql was deleted, but T-001 must preserve it"]),
        (
            lambda top: git(top, "mv", "src/app.py", "src/main.py"),
            ["src/app.py was deleted, but T-001 does not list it", "src/main.py was added, but T-001 does not list it"],
        ),
        (lambda top: write_files(top, {'-ü "a"\n*.py': "x"}), ['-ü "a"\\n*.py was added, but T-001 does not list it']),
        (lambda top: write_files(top, {"src/bucket.py": ""}), ["T-001 is to create src/bucket.py, but it is empty"]),
        (
            lambda top: write_files(top, {"src/settings.py": "old"}),
            ["T-001 is to modify src/settings.py, but it has not been done"],
        ),
    ],
)
def test_each_breach(project, spec, act, expected):
    act(write_files(project, WORK))
    assert findings(spec) == expected


@pytest.mark.parametrize(
    ("path", "act"),
    [
        (".env", lambda top: write_files(top, {".env": "x"})),
        ("migrations", lambda top: write_files(top, {"migrations/x.log": "x"})),
        ("src/app.py", lambda top: git(top, "update-index", "--assume-unchanged", "src/app.py")),
    ],
)
def test_a_preserved_path_that_git_does_not_watch_is_not_verifiable(project, spec, path, act):
    spec_in(spec.parent, (FIRST, "migrations/", path))
    act(write_files(project, WORK))
    (found,) = findings(spec)
    assert found.startswith(f"{path} is not verifiable")


def test_from_version_1_7_an_unlisted_change_is_a_warning(project, spec):
    spec_in(spec.parent, *((name, "1.0.0", "1.7.0") for name in FILES))
    write_files(project, WORK | {"other.py": "x"})
    assert findings(spec) == ["out-of-scope: `other.py` was added, but `T-001` does not list it"]


def test_in_version_1_0_a_misspelt_entry_counts_beneath_a_listed_directory(project, spec):
    spec_in(spec.parent, (FIRST, "migrations/", "lib/auht.py"), (FIRST, "`src/settings.py`", "`src/`"))
    write_files(project, {"src/bucket.py": "new"})
    assert findings(spec) == []
    write_files(project, {"src/app.py": "changed"})
    assert findings(spec) == [
        "under Preserve, lib/auht.py names no file of the repository, so it may mean src/app.py, which was modified"
    ]


@pytest.mark.parametrize(
    "revision", ["--output=stolen", "--all", "-h", "", "HEAD..HEAD", "^HEAD", "nothing", "HEAD:src"]
)
def test_a_revision_is_never_an_option(command, project, spec, revision):
    status, _, message = command(spec, "--scope", "T-001", f"--since={revision}")
    assert (status, "names no commit" in message) == (2, True)
    assert git(project, "status", "--porcelain") == ""


def test_a_chunk_is_held_to_files_touched_and_its_commands_never_run(project, spec):
    data = json.loads((ROOT / "examples/feature-v3.json").read_text())
    data["chunks"][0] |= {
        "files_touched": ["src/bucket.rs", "tests", "*.md"],
        "checks": [{"desc": "d", "run": "touch ran"}],
    }
    write_files(project, {"plan.json": json.dumps(data), "src/bucket.rs": "x", "tests/a.rs": "x", "README.md": "x"})
    assert findings(project / "plan.json", "bucket") == ["README.md was added, but bucket does not list it"]
    assert not (project / "ran").exists()
    with pytest.raises(ValueError, match="does not name one task or chunk"):
        findings(project / "plan.json", "pail")


def test_a_project_inside_a_larger_repository(tmp_path):
    folder = spec_in(tmp_path / "app/.planr/specs")
    write_files(tmp_path, {"app/src/settings.py": "old"})
    head = commit_all(tmp_path)
    write_files(tmp_path / "app", WORK | {"../beside.py": "x"})
    assert findings(folder, since=head) == ["../beside.py was added, but T-001 does not list it"]


def test_a_git_hooks_variables_do_not_mislead_it_in_a_linked_worktree(project, spec, tmp_path, monkeypatch):
    git(project, "worktree", "add", "-q", str(linked := tmp_path / "linked"))
    write_files(linked, WORK)
    own_folder = git(linked, "rev-parse", "--absolute-git-dir")
    monkeypatch.chdir(linked)
    for variables in ({"GIT_DIR": own_folder, "GIT_INDEX_FILE": f"{own_folder}/index"}, {"GIT_INDEX_FILE": "lock"}):
        with monkeypatch.context() as hook:
            for name, value in variables.items():
                hook.setenv(name, value)
            assert findings(linked / spec.relative_to(project)) == []

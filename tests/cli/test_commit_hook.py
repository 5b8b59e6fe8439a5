"""Which plans the pre-commit hook checks."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest
from plans import ROOT, chain, commit_all, git, stage, write_files
from ruamel.yaml import YAML

from plan_compiler.cli.commit_hook import DEFAULT_FILES

CONFIG = 'kinds.note.schema = "kinds/plan.json"\nkinds.memo.schema = "memo.txt"\n'
SCHEMA = '{"type": "object"}'
PLAN = json.dumps(chain(stage("a", "note")))
ALL = ["a.plan.json", "old/plan.json"]


@pytest.fixture
def checked(command, project):
    files = {"artifacts.config.toml": CONFIG, "kinds/plan.json": SCHEMA, "memo.txt": SCHEMA, "package.json": "{}"}
    commit_all(write_files(project, files | dict.fromkeys([*ALL, "flows/b.json", "flows/c.toml"], PLAN)))

    def run(changed, *arguments):
        write_files(project, {changed: (project / changed).read_text() + "\n"})
        git(project, "add", "-A")
        output = command("--pre-commit", *arguments, "--format", "json")[1]
        return [json.loads(line)["source"].replace("\\", "/") for line in output.splitlines()]

    return run


def test_the_hook_and_the_command_have_the_same_pattern():
    assert YAML().load(ROOT / ".pre-commit-hooks.yaml")[0]["files"] == DEFAULT_FILES


@pytest.mark.parametrize(
    ("changed", "passed", "plans"),
    [
        ("package.json", [], []),
        ("a.plan.json", ["a.plan.json"], ["a.plan.json"]),
        ("flows/b.json", ["flows/b.json"], ["flows/b.json"]),
        ("artifacts.config.toml", ["artifacts.config.toml"], ALL),
        ("artifacts.config.toml", [], ALL),
        ("kinds/plan.json", ["kinds/plan.json"], ALL),
        ("memo.txt", [], ALL),
    ],
)
def test_a_config_or_its_schema_brings_in_every_plan(checked, changed, passed, plans):
    assert checked(changed, *passed) == plans


def test_a_commit_that_touches_nothing_passes_and_one_that_drops_the_config_does_not(checked, command, project):
    assert command("--pre-commit") == (0, "", "")
    git(project, "rm", "-q", "artifacts.config.toml")
    status, output, _ = command("--pre-commit")
    assert (status, "unknown-kind" in output) == (1, True)


def test_a_range_of_commits_counts_as_changed(checked, project, monkeypatch):
    checked("memo.txt")
    monkeypatch.setenv("PRE_COMMIT_TO_REF", commit_all(project))
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", "HEAD~1")
    assert checked("package.json") == ALL


def test_each_of_a_user_s_entries_keeps_its_own_files(checked, project):
    hooks = [
        {"id": "plan-compile"},
        {"id": "plan-compile", "args": ["--strict"], "files": "^flows/", "exclude": "toml$"},
    ]
    write_files(project, {".pre-commit-config.yaml": json.dumps({"exclude": "^old/", "repos": [{"hooks": hooks}]})})
    assert (checked("memo.txt"), checked("memo.txt", "--strict")) == (["a.plan.json"], ["flows/b.json"])


def test_a_named_config_is_the_one_that_counts(checked, project):
    commit_all(write_files(project, {"other.toml": 'kinds.note.schema = "kinds/plan.json"'}))
    assert checked("memo.txt", "--config", "other.toml") == []
    assert checked("other.toml", "--config", "other.toml") == ALL


def test_a_python_config_may_read_any_file_so_every_plan_is_checked(checked, project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    team = f"from plan_compiler import Registry\nregistry = Registry(dict(note={SCHEMA}))"
    commit_all(write_files(project, {"hooked.py": team}))
    assert checked("package.json", "--config", "hooked.py") == ALL


@pytest.fixture
def pre_commit(checked, project, tmp_path, monkeypatch):
    """Runs the real pre-commit, with the published hook, on the installed command."""
    (hook,) = YAML(typ="safe").load(ROOT / ".pre-commit-hooks.yaml")
    settings = {"repos": [{"repo": "local", "hooks": [hook | {"language": "system", "verbose": True}]}]}
    commit_all(write_files(project, {".pre-commit-config.yaml": json.dumps(settings)}))
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)

    def run(folder, *arguments):
        words = [sys.executable, "-m", "pre_commit", *arguments]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout

    return run


@pytest.mark.parametrize(("change", "status"), [({"package.json": "[]"}, 0), ({"kinds/plan.json": "{"}, 1)])
def test_a_shallow_clone_has_no_merge_base(pre_commit, project, tmp_path, change, status):
    git(project, "branch", "base")
    commit_all(write_files(project, change))
    git(tmp_path, "clone", "-q", "--depth=1", "--no-single-branch", project.as_uri(), "clone")
    found, output = pre_commit(tmp_path / "clone", "run", "--from-ref", "origin/base", "--to-ref", "HEAD")
    assert (found, "does not parse" in output, "merge base" in output) == (status, bool(status), False)


def test_a_checkout_never_fails(pre_commit, project, tmp_path):
    git(project, "branch", "before")
    commit_all(write_files(project, {"artifacts.config.toml": "not toml ["}))
    assert pre_commit(project, "install", "--hook-type", "post-checkout")[0] == 0
    git(project, "worktree", "add", "-q", str(tmp_path / "other"), "before")
    git(tmp_path / "other", "checkout", "-q", git(project, "rev-parse", "HEAD"))
    assert (tmp_path / "other/artifacts.config.toml").read_text() == "not toml ["

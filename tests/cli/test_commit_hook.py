"""Which plans the pre-commit hook checks."""

import json

import pytest
from plans import ROOT, chain, commit_all, git, stage, write_files
from ruamel.yaml import YAML

from plan_compiler.cli.commit_hook import USUAL_FILES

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
    assert YAML().load(ROOT / ".pre-commit-hooks.yaml")[0]["files"] == USUAL_FILES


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
        {"id": "plan-compile", "args": ["--strict"], "files": "^flows/", "types": ["json"]},
    ]
    write_files(project, {".pre-commit-config.yaml": json.dumps({"exclude": "^old/", "repos": [{"hooks": hooks}]})})
    assert (checked("memo.txt"), checked("memo.txt", "--strict")) == (["a.plan.json"], ["flows/b.json"])


def test_a_named_config_is_the_one_that_counts(checked, project):
    team = "from plan_compiler import Registry\nfrom hooked_kinds import KINDS\nregistry = Registry(KINDS)"
    files = {"hooked.py": team, "hooked_kinds.py": f"KINDS = dict(note={SCHEMA})"}
    commit_all(write_files(project, files | {"other.toml": 'kinds.note.schema = "kinds/plan.json"'}))
    assert checked("memo.txt", "--config", "other.toml") == checked("memo.txt", "--config", "hooked.py") == []
    assert checked("other.toml", "--config", "other.toml") == checked("hooked_kinds.py", "--config", "hooked.py") == ALL

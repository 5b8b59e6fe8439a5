"""A registry in Python, named on the command line or to `registry=`."""

import json
import subprocess
import sys

import pytest
from plans import chain, codes, stage, write_files

from plan_compiler import InvalidArtifact, Lock, Registry, RegistryError, compile

MODELS = """
from __future__ import annotations
from pydantic import BaseModel, field_validator

class Memo(BaseModel):
    text: str
    author: Author | None = None

    @field_validator("text")
    @classmethod
    def is_said(cls, text):
        assert text
        return text

class Author(BaseModel):
    name: str
"""
TEAM = "from plan_compiler import Registry\nfrom memos import Memo\nregistry = other = Registry({'memo': Memo})\n"
PLAN = chain(stage("a", "memo"))


@pytest.fixture(autouse=True)
def team(project, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    files = {"team.py": TEAM, "memos.py": MODELS}
    write_files(project, files | {f"sub/{name}": text for name, text in files.items()} | {"p.json": json.dumps(PLAN)})
    yield
    for name in ("team", "memos", "bad", "sub", "sub.team"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("config", ["team.py", "team.py:other", "team:other", "sub/team.py", "sub.team:registry"])
def test_each_spelling_gives_the_program_and_the_command_one_registry(command, config):
    status, output, _ = command("--config", config, "--format", "json", "p.json")
    plan = compile(PLAN, registry=config)
    assert (status, json.loads(output)["config"], json.loads(output)["digest"]) == (0, config, plan.digest)
    with pytest.raises(InvalidArtifact):
        Lock.from_json(plan.lock().to_json(), registry=config).plan.start().advance("a#1", {"text": ""})


@pytest.mark.parametrize("name", ["json.py", "my-team.v2.py", "firm/plans/team.py"])
def test_a_file_may_have_any_name_or_lie_in_a_package(project, name):
    package = {"firm/__init__.py": "", "firm/plans/__init__.py": "", "firm/kinds.py": MODELS}
    text = TEAM.replace("from memos", "from ..kinds") if "/" in name else MODELS + TEAM.replace("from memos", "#")
    write_files(project, package | {name: text})
    assert codes(PLAN, Registry.load(project / name)) == []
    assert sys.modules["json"] is json


def test_two_configs_of_one_name_are_told_apart(project):
    write_files(project, {"sub/team.py": TEAM.replace("'memo'", "'note'")})
    loaded = [list(Registry.load(name).kinds) for name in ("team.py", "sub/team.py", "team.py")]
    assert loaded == [["memo"], ["note"], ["memo"]]


@pytest.mark.parametrize("config", [TEAM, "from kinds import registry"], ids=["directly", "through another module"])
def test_a_config_is_not_given_the_module_that_lies_beside_another(project, config):
    write_files(project, {"sub/memos.py": "Memo = {'type': 'object'}", "sub/kinds.py": TEAM, "sub/team.py": config})
    Registry.load("team.py")
    with pytest.raises(RegistryError, match="`memos` is already imported from"):
        Registry.load("sub/team.py")


def test_a_file_that_the_program_has_imported_is_not_run_again(project):
    write_files(project, {"once.py": TEAM + "open('runs', 'a').write('x')"})
    program = "import once, plan_compiler; plan_compiler.Registry.load('once.py')"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert (project / "runs").read_text() == "x"


@pytest.mark.parametrize(
    ("text", "config", "said"),
    [
        ("", "absent.py", "cannot be read"),
        ("", "absent:registry", "No module named 'absent'"),
        ("", "bad.py", "has no variable `registry`"),
        (TEAM, "bad.py:typo", "name `registry` or `other` after a colon"),
        ("registry = {}", "bad.py", "`registry` is of type `dict`"),
        ("\ndef (", "bad.py", "bad.py, line 2: SyntaxError"),
        ("\0", "bad.py", "null bytes"),
        ("\nimport absent", "bad:registry", "bad.py, line 2: ModuleNotFoundError"),
        ("import json\njson.loads('')", "bad.py", "bad.py, line 2: JSONDecodeError"),
        ("raise SystemExit(0)", "bad.py", "exits with 0"),
        ("raise BrokenPipeError", "bad.py", "line 1: BrokenPipeError"),
        (TEAM + "Registry({})", "bad.py", "line 4: kinds: at least one kind"),
    ],
)
def test_an_error_is_one_line_and_status_2(command, project, text, config, said):
    write_files(project, {"bad.py": text})
    status, output, error = command("--config", config, "p.json")
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert error.startswith(f"plan-compile: {config}: ") and said in error.replace("json.decoder.", "")
    with pytest.raises(RegistryError):
        Registry.load(config)


def test_what_it_prints_and_where_it_goes_do_not_reach_the_output(project):
    noise = "import os, sys; print('one'); os.chdir('sub')"
    noise += "; import io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('two')"
    write_files(project, {"team.py": TEAM + noise})
    words = [sys.executable, "-m", "plan_compiler", "--config", "team.py", "--format", "json", "p.json"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["ok"]
    assert all(word in done.stderr for word in ("one", "two"))


@pytest.mark.parametrize("config", ["team.py", "team.py:other", "team:registry"])
@pytest.mark.parametrize("output", ["team.py", "memos.py", "data.json"])
def test_no_part_of_it_is_replaced(command, project, config, output):
    write_files(project, {"team.py": TEAM + "open('data.json').close()", "data.json": "{}"})
    before = (project / output).read_text()
    status, _, error = command("--config", config, "--print", "schema", "-o", output)
    assert (status, "would be lost" in error, (project / output).read_text()) == (2, True, before)


def test_python_is_never_found_by_a_search(command, project):
    write_files(project, dict.fromkeys(["team.py", "artifacts.config.py", "registry.py"], "open('ran', 'w')"))
    assert (command("p.json")[0], (project / "ran").exists()) == (1, False)

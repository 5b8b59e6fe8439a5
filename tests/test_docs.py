"""Every example in the README and the docs runs. A block's info string says how.

`python` and `sh` run in order, in one folder for each page. `console` also compares the output. `json NAME` and
`toml NAME` are written to that file. `sh setup` is run by .ci/run. docs/rules.md has its own test.
"""

import os
import re
import shutil
import subprocess
import sysconfig
import tomllib

import pytest
from markdown_it import MarkdownIt
from plans import PATCH, ROOT, commit_all, verdict, write_files
from ruamel.yaml import YAML

import plan_compiler

PAGES = [ROOT / "README.md", *sorted(path for path in (ROOT / "docs").glob("*.md") if path.name != "rules.md")]


def ask(messages):
    return (ROOT / "examples/undeclared-verdict" / ("corrected.json" if messages[1:] else "plan.json")).read_text()


def work(step):
    return verdict("pass") if step.stage.kind == "review_report" else PATCH


def shell(script):
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    return subprocess.run(
        ["bash", "-ec", script],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment,
        check=False,
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, project, request, monkeypatch):
    for folder in ("examples", "schemas"):
        shutil.copytree(ROOT / folder, project / folder)
    shutil.copy(ROOT / "artifacts.config.toml", project)
    commit_all(project)
    names = {"ask": ask, "work": work, "__name__": "example"}
    for block in (token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"):
        if "TEMPORAL_ADDRESS" in block.content:
            monkeypatch.setenv("TEMPORAL_ADDRESS", request.getfixturevalue("temporal"))
        match block.info.split():
            case ["python"]:
                exec(block.content, names)
            case ["sh"]:
                done = shell(block.content)
                assert done.returncode == 0, done.stdout
            case ["console"]:
                command, _, output = block.content.partition("\n")
                assert shell(command.removeprefix("$ ")).stdout.replace(f"{project}/", "") == output
            case ["json" | "toml", name]:
                write_files(project, {name: block.content})
            case ["yaml", ".pre-commit-config.yaml"]:
                (hook,) = YAML().load(block.content)["repos"][0]["hooks"]
                assert hook["id"] == YAML().load(ROOT / ".pre-commit-hooks.yaml")[0]["id"]
            case other:
                assert (page.name, other) == ("README.md", ["sh", "setup"])


def test_links_lead_somewhere():
    links = {page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())}
    assert links
    assert [link for link in links if not link.exists()] == []


def test_every_public_name_and_flag_is_documented(command):
    python, flags = ((ROOT / "docs" / name).read_text() for name in ("python.md", "command.md"))
    assert [name for name in plan_compiler.__all__ if f"`{name}" not in python] == []
    assert {flag for flag in re.findall(r"--[a-z-]+", command("--help")[1]) if flag not in flags} == {"--help"}


def test_the_architecture_page_and_the_wheel_have_every_folder():
    packages = {
        ".".join(("plan_compiler", *path.parent.relative_to(ROOT / "compiler").parts))
        for path in (ROOT / "compiler").rglob("__init__.py")
    }
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert set(listed["packages"]) == packages | listed["package-dir"].keys()
    parts = [path.name + "/" * path.is_dir() for path in (ROOT / "compiler").glob("[a-z]*") if path.name != "py.typed"]
    assert [part for part in parts if f"`{part}`" not in (ROOT / "docs/architecture.md").read_text()] == []

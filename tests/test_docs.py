"""Every example in the README and the docs runs. A block's info string says how.

`python` and `sh` run in order, in one folder for each page. `console` also compares each command's output, where a line
`...` stands for any lines. `json NAME`, `toml NAME` and `python NAME` are written to that file. `sh setup` is run by
.ci/run. A model is always a mock. docs/rules.md has its own test.
"""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tomllib
from functools import cache
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt
from mock_providers import serving
from plans import NOTE, PATCH, ROOT, commit_all, verdict, write_files
from ruamel.yaml import YAML

import plan_compiler

PAGES = [ROOT / "README.md", *sorted(path for path in (ROOT / "docs").glob("*.md") if path.name != "rules.md")]


def ask(messages):
    return (ROOT / "examples/undeclared-verdict" / ("corrected.json" if messages[1:] else "plan.json")).read_text()


def work(step):
    return verdict("pass") if step.stage.kind == "review_report" else PATCH


def model(request):
    """As an architect it drafts the plan that `--init` writes. Any other answer is an analysis."""
    return (
        NOTE if "one step of a plan" in json.dumps(request) else (ROOT / "compiler/cli/starter/plan.json").read_text()
    )


@pytest.fixture
def sandbox(monkeypatch, tmp_path):
    """No example reaches a real provider or the user's own runs."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:Model ")
    with serving(monkeypatch) as provider:
        provider.replies = [model]
        yield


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
def test_examples(page, project, request, monkeypatch, sandbox):
    for folder in ("examples", "schemas"):
        shutil.copytree(ROOT / folder, project / folder)
    if "```sh\nplan-compile --init" not in page.read_text():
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
                for session in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                    command, _, shown = session.partition("\n")
                    pattern = "(?:.*\n)*".join(map(re.escape, re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)))
                    output = shell(command).stdout.replace(f"{project}/", "")
                    assert re.fullmatch(pattern, output), output
            case ["json" | "toml" | "python", name]:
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


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    tokens = MarkdownIt().parse(page.read_text())
    headings = [text.content for tag, text in pairwise(tokens) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_anchor_of_a_link_exists():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]
    links = [
        (page, path, anchor)
        for page in pages
        for path, anchor in re.findall(r"\]\(([^)#:]*)#([^)]*)\)", page.read_text())
    ]
    assert links
    find = cache(anchors)
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if anchor not in find(page.parent / (path or page.name))
    ]
    assert broken == []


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

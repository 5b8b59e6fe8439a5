"""Diagrams and the page, checked with the real Mermaid, Graphviz and Chromium."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import workloads
from plans import FAILS, ROOT, equals, plan, review_loop, stage, write_files
from playwright.sync_api import expect, sync_playwright
from tools import npm_file, program

from plan_compiler import compile

VALUES = ['"]|-->x', "<b>&amp;#35;", "\\N \\", "`*a*` _b_", "$$x$$ %%{}%%", "fa:fa-bug;", "</script>", "1. ü"]
MARKUP = "<img src=x onerror=alert(1)></div>${style} `a` &lt;"
NASTY = plan(
    [stage("end", "k", prompt=MARKUP), stage("class", "k"), stage("o--x", "k"), stage("_lost_", "k")],
    *(("end", "class", equals("text", value)) for value in VALUES),
    ("end", "done"),
    ("end", "o--x"),
    ("class", "failed", FAILS),
    ("o--x", "done"),
    goal=MARKUP,
)
CLAUSES = [f"text = {json.dumps(value, ensure_ascii=False)}" for value in VALUES]
SKIPPED = ROOT / "examples/skipped-review/plan.json"


@pytest.fixture
def emitted(command, project):
    config = '[kinds.k]\nschema = { type = "object", properties = { text = { type = "string" } } }'
    write_files(project, {"nasty/artifacts.config.toml": config, "nasty/p.json": json.dumps(NASTY)})
    return lambda language, path="nasty/p.json": command("--emit", language, path)[1]


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    executable = program("chromium", "your system's chromium package")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags)


@pytest.fixture
def tab(browser):
    """A page that may not go online, raise, or log an error."""
    page, problems = browser.new_context(offline=True, reduced_motion="reduce").new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
    yield page
    page.context.close()
    assert problems == []


@pytest.fixture
def opened(tab, emitted, project):
    def show(*path):
        write_files(project, {"page.html": emitted("html", *path)})
        tab.goto((project / "page.html").as_uri())
        return tab

    return show


def assert_shows_the_nasty_plan(text):
    wanted = ["end", "o--x", "_lost_", "never runs", "(never taken)", "if it fails", *CLAUSES]
    assert [part for part in wanted if "".join(part.split()) not in "".join(text.split())] == []


def test_graphviz_draws_text_as_text(emitted):
    done = subprocess.run(
        [program("dot", "Graphviz"), "-Tsvg"], input=emitted("dot").encode(), capture_output=True, check=True
    )
    assert done.stderr == b""
    assert_shows_the_nasty_plan(
        "".join(node.text for node in ElementTree.fromstring(done.stdout).findall(".//{*}text"))
    )


@pytest.mark.parametrize("package", ["mermaid", "mermaid-11"])
def test_mermaid_draws_text_as_text(emitted, tab, package):
    tab.add_script_tag(path=npm_file(f"{package}/dist/mermaid.min.js"))
    draw = "async text => { document.body.innerHTML = (await mermaid.render('g', text)).svg }"
    tab.evaluate(draw, emitted("mermaid"))
    assert_shows_the_nasty_plan(" ".join(tab.locator("svg text, foreignObject").all_text_contents()))
    assert (tab.locator("g.node").count(), tab.locator("b, em, i, math").count()) == (7, 0)
    tab.evaluate(draw, emitted("mermaid", SKIPPED))
    assert [text[:4] for text in tab.locator("g.node.run").all_text_contents()] == ["test", "anno"]


@pytest.mark.parametrize("language", ["mermaid", "dot"])
def test_the_failing_run_is_marked(emitted, language, snapshot):
    assert emitted(language, SKIPPED) == snapshot


@pytest.mark.parametrize("language", ["mermaid", "dot", "html"])
@pytest.mark.parametrize(
    ("text", "shown"),
    [("{", "could not be read"), (json.dumps(plan([stage("a"), stage("a")], ("a", "b"), ("c", "a"))), "no such stage")],
)
def test_any_rejected_plan_is_drawn(emitted, project, language, text, shown):
    write_files(project, {"p.json": text})
    assert shown in emitted(language, "p.json")


def test_the_page_keeps_markup_as_text(opened):
    page = opened()
    assert_shows_the_nasty_plan(" ".join(page.locator("svg text").all_text_contents()))
    page.locator("#n1").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("dl:visible .prompt")).to_have_text(MARKUP)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_run_and_a_stage_by_keyboard(opened):
    page = opened(SKIPPED)
    expect(page.locator(".node.lit")).to_have_count(2)
    for key, lit, now in (("Tab Tab", 1, "test"), ("ArrowDown", 2, "announce"), ("ArrowUp", 1, "test")):
        for press in key.split():
            page.keyboard.press(press)
        expect(page.locator(".node.lit")).to_have_count(lit)
        expect(page.locator(".node.now text").first).to_have_text(now)
    page.get_by_role("button", name="opinion: review_report").focus()
    page.keyboard.press("Enter")
    for part in ("Review the repair.", "patch", '"pass" or "fail"'):
        expect(page.locator("dl:visible")).to_contain_text(part)


@pytest.mark.parametrize(("scheme", "is_ink_light"), [("light", False), ("dark", True)])
def test_a_hundred_stages_stay_readable(opened, project, scheme, is_ink_light):
    write_files(project, {"p.json": json.dumps(workloads.with_one_fault(100))})
    page = opened("p.json")
    page.emulate_media(color_scheme=scheme)
    label = page.locator(".node.now text").first
    expect(label).to_have_text("s98")
    expect(label).to_be_in_viewport()
    assert label.bounding_box()["height"] >= 14
    assert (int(label.evaluate("text => getComputedStyle(text).fill.match(/\\d+/)[0]")) > 128) == is_ink_light


def test_a_plan_draws_itself_in_a_notebook():
    drawing = ElementTree.fromstring(compile(review_loop())._repr_svg_())
    assert "review: review_report" in [node.text for node in drawing.findall(".//{*}text")]
    assert compile(workloads.review_chain(2000), registry=workloads.registry())._repr_svg_() is None


def test_without_the_extra_a_dot_on_the_path_draws(monkeypatch):
    program("dot", "Graphviz")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    drawing = ElementTree.fromstring(compile(review_loop())._repr_svg_())
    assert "review: review_report" in [node.text for node in drawing.findall(".//{*}text")]


def test_without_any_graphviz_the_error_names_the_extra(command, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", str(project))
    status, _, errors = command("--emit", "html", SKIPPED, "-o", "plan.html")
    assert (status, "plan-compiler[draw]" in errors, (project / "plan.html").exists()) == (2, True, False)
    assert command("--emit", "dot", SKIPPED)[1].startswith("digraph")
    with pytest.raises(NotImplementedError):
        compile(review_loop())._repr_svg_()

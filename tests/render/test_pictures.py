"""Diagrams, checked with the real Mermaid and Graphviz."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import drawing
import pytest
import workloads
from browsers import DESKTOP, Tab, chromium
from plans import ROOT, plan, review_loop, stage, write_files
from samples import NASTY, REJECTED, SKIPPED, WAITING, missing_from_nasty
from tools import npm_file, program

from plan_compiler import compile


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield Tab(driver)


@pytest.fixture(scope="module", params=["mermaid", "mermaid-11"])
def mermaid(browser, request, tmp_path_factory):
    """A page that has Mermaid, with its own limits."""
    page = tmp_path_factory.mktemp("mermaid") / "page.html"
    script = npm_file(f"{request.param}/dist/mermaid.min.js").resolve().as_uri()
    page.write_text(f'<!doctype html><meta charset="utf-8"><script src="{script}"></script>')
    browser.open(page, DESKTOP)
    return browser


def drawn(tab, text):
    tab.run("return mermaid.render('g', arguments[0]).then(({ svg }) => { document.body.innerHTML = svg })", text)
    return tab


def is_accepted(tab, text):
    return tab.run("return mermaid.parse(arguments[0], { suppressErrors: true })", text) and len(text) <= 50_000


def laid_out(text, language):
    done = subprocess.run([program("dot", "Graphviz"), f"-T{language}"], input=text.encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def test_graphviz_draws_text_as_text(emitted):
    svg = ElementTree.fromstring(laid_out(emitted("dot", NASTY, folder="texts"), "svg"))
    assert missing_from_nasty("".join(node.text for node in svg.findall(".//{*}text"))) == []


def test_mermaid_draws_text_as_text(emitted, mermaid):
    tab = drawn(mermaid, emitted("mermaid", NASTY, folder="texts"))
    assert missing_from_nasty(tab.text("svg text, foreignObject")) == []
    assert (len(tab.texts("g.node")), tab.texts("b, em, i, math")) == (7, [])
    tab = drawn(mermaid, emitted("mermaid", SKIPPED))
    assert [text[:4] for text in tab.texts("g.node.run")] == ["star", "test", "anno"]


def test_groups_in_mermaid(emitted, mermaid):
    assert len(drawn(mermaid, emitted("mermaid", REJECTED)).texts("g.cluster")) == 2
    labels = drawn(mermaid, emitted("mermaid", WAITING)).texts("g.node")
    assert sum("waitsforlookandask" in "".join(label.split()) for label in labels) == 1


def test_a_diagram_tells_where_its_run_fails_and_where_it_ends(emitted, mermaid):
    tab = drawn(mermaid, emitted("mermaid", REJECTED))
    assert [text[:4] for text in tab.texts("g.node") if "fails in this run" in text] == ["port"]
    fills = tab.each("g.node", "[e.textContent, getComputedStyle(e.querySelector('rect, path')).fill]")
    assert [text[:8] for text, fill in fills if "198, 40, 40" in fill] == ["announce"]


def test_groups_in_dot(emitted):
    objects = json.loads(laid_out(emitted("dot", REJECTED), "dot_json"))["objects"]
    names = [entry.get("label", "").split("\\n")[0] for entry in objects]
    outer, inner = ({names[node] for node in entry["nodes"]} for entry in objects if "nodes" in entry)
    assert inner == {"checks", "review", "test", "end of checks"}
    assert outer == inner | {"modules", "port", "end of modules"}


@pytest.mark.parametrize("language", ["mermaid", "dot"])
@pytest.mark.parametrize("source", [SKIPPED, REJECTED, WAITING], ids=["a-run", "groups", "waits"])
def test_what_is_drawn(emitted, language, source, snapshot):
    assert emitted(language, source) == snapshot


def test_past_500_edges_mermaid_keeps_each_as_an_arrow_or_a_line(emitted, mermaid):
    text = emitted("mermaid", drawing.one_handler(300))
    assert is_accepted(mermaid, text)
    assert (text.count("if it fails"), text.count("to rescue if it fails"), "would not fit" in text) == (
        300,
        299,
        False,
    )


def test_what_mermaid_cannot_hold_is_cut_around_the_error(emitted, mermaid):
    text = emitted("mermaid", workloads.with_one_fault(1000))
    assert is_accepted(mermaid, text)
    assert ("missing-input" in text, "more boxes would not fit" in text) == (True, True)


BROKEN_GROUPS = plan(
    [
        {"id": "g", "parallel": ["a", "b", "gone", "g"]},
        stage("a", needs=["b"]),
        stage("b", needs=["a"]),
        {"id": "lost", "for_each": {"artifact": "x", "field": "y", "as": "z", "start": "a"}},
    ],
    ("g", "a"),
    ("a", "b"),
)


@pytest.mark.parametrize("language", ["mermaid", "dot", "html"])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("{", "could not be read"),
        (json.dumps(plan([stage("a"), stage("a")], ("a", "b"), ("c", "a"))), "no such stage"),
        (json.dumps(BROKEN_GROUPS), "no such stage"),
    ],
    ids=["syntax", "names", "groups"],
)
def test_any_rejected_plan_is_drawn(emitted, project, language, text, shown):
    write_files(project, {"p.json": text})
    assert shown in emitted(language, "p.json")


def test_a_plan_draws_itself_in_a_notebook():
    svg = ElementTree.fromstring(compile(review_loop())._repr_svg_())
    assert "review: review_report" in [node.text for node in svg.findall(".//{*}text")]
    assert compile(workloads.review_chain(3000), registry=workloads.registry())._repr_svg_() is None


def test_without_the_extra_a_dot_on_the_path_draws(monkeypatch):
    program("dot", "Graphviz")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    svg = ElementTree.fromstring(compile(WAITING)._repr_svg_())
    assert "ask: review_report" in [node.text for node in svg.findall(".//{*}text")]


def test_without_any_graphviz_the_error_names_the_extra(command, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", str(project))
    status, _, errors = command("--emit", "html", SKIPPED, "-o", "plan.html")
    assert (status, "plan-compiler[draw]" in errors, (project / "plan.html").exists()) == (2, True, False)
    assert command("--emit", "dot", SKIPPED)[1].startswith("digraph")
    with pytest.raises(NotImplementedError):
        compile(review_loop())._repr_svg_()


def framed(text):
    """The names in each frame, and each arrow as the names at its ends."""
    graph = json.loads(laid_out(text, "dot_json"))
    names = [entry.get("label", "").split("\\n")[0] for entry in graph["objects"]]
    frames = [{names[node] for node in entry["nodes"]} for entry in graph["objects"] if "nodes" in entry]
    return frames, {(names[edge["tail"]], names[edge["head"]]) for edge in graph["edges"]}


@pytest.mark.parametrize("edge", range(3))
@pytest.mark.parametrize(("key", "slip"), [("to", "{}x"), ("to", "nowhere"), ("from", "{}x")])
def test_a_mistyped_edge_costs_no_group_its_frame(emitted, edge, key, slip):
    stages = [stage("first"), {"id": "group", "parallel": ["draft"]}, stage("draft"), stage("polish"), stage("last")]
    data = plan(
        stages, ("first", "group"), ("draft", "polish"), ("group", "last"), ("polish", "done"), ("last", "done")
    )
    data["edges"][edge][key] = slip.format(data["edges"][edge][key])
    frames, arrows = framed(emitted("dot", data))
    assert (frames, ("polish", "end of group") in arrows) == ([{"group", "draft", "polish", "end of group"}], True)


@pytest.mark.parametrize("fault", [{"colour": "red"}, {"promt": "p"}, {"max_visits": "3"}])
def test_a_fault_in_one_key_leaves_the_graph(emitted, fault):
    data = review_loop(**fault)
    data["edges"][0]["form"] = data["edges"][0].pop("from")
    text = emitted("dot", data)
    assert ({("write", "review"), ("review", "write")} <= framed(text)[1], "error: " in text) == (True, True)


def test_a_task_with_bad_yaml_is_still_a_task(emitted, project):
    spec = shutil.copytree(ROOT / "examples/specs/SPEC-001-rate-limits", project / "SPEC-001-rate-limits")
    (task,) = spec.glob("tasks/T-001*")
    task.write_text(task.read_text().replace("---\n", "---\nx: [\n", 1))
    text = emitted("dot", spec)
    assert ("T-001\\ncould not be read\\nerror: invalid-syntax" in text, "no such task" in text) == (True, False)


@pytest.mark.parametrize(
    ("least", "ending"), [(1, "no branch of `g` ends `done`"), (2, "fewer than 2 branches of `g` end `done`")]
)
def test_at_least_is_told_truly(emitted, least, ending):
    data = plan([{"id": "g", "parallel": list("abc"), "at_least": least}, *map(stage, "abc")], ("g", "done"))
    told = compile(data).explain()
    assert [line.strip() for line in told.splitlines() if "failed, if" in line] == [f"failed, if {ending}"]
    assert f"at least {least} must end done" in emitted("dot", data)

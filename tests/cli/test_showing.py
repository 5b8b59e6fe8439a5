"""A lock in place of a plan, `--run`, `--parent`, and groups and bounds in `--explain`."""

import json
import re

import pytest
import workloads
from plans import NOTE, ROOT, chain, plan, stage, write_files

from plan_compiler import Lock, Registry, compile
from plan_compiler.engines.local import Runner

PLAN = chain(stage("a"), stage("b"))
LONGER = chain(stage("a"), stage("b"), stage("c"))
GROUPS = plan(
    [
        stage("list"),
        {"id": "each", "for_each": {"artifact": "list", "field": "findings", "as": "one", "start": "both"}},
        {"id": "both", "parallel": ["sum", "look"]},
        stage("look", needs=["one"]),
        stage("sum", needs=["look"]),
        {"id": "pick", "router": True},
    ],
    ("list", "each"),
    ("each", "pick"),
    ("pick", "done"),
)
SHOWING = [("--explain",), *(("--emit", language) for language in ("mermaid", "dot", "html"))]


@pytest.fixture
def saved(project):
    compiled = compile(PLAN)
    run = compiled.start()
    run.advance("a#1", NOTE)
    files = {"p.json": json.dumps(PLAN), "lock.json": compiled.lock().to_json(), "run.json": json.dumps(run.to_dict())}
    write_files(project, files)
    return run.to_dict()


@pytest.mark.parametrize("flags", SHOWING)
def test_a_lock_is_shown_without_a_config_or_a_judgement(command, project, saved, flags):
    write_files(project, {"artifacts.config.toml": "not toml ["})
    status, output, errors = command(*flags, "lock.json")
    assert (status, "analysis" in output) == (0, True)
    assert "lock.json: a lock of revision 1, not judged again" in output + errors


def test_every_stored_lock_is_explained(command):
    locks = list((ROOT / "tests/fixtures").rglob("lock*.json"))
    status, output, _ = command("--explain", *locks)
    assert (status, f"0 accepted, 0 rejected, {len(locks)} locked" in output) == (0, True)


def test_every_stored_run_with_groups_is_shown(command):
    folder = ROOT / "tests/fixtures/format-2/groups"
    pages = [command("--emit", "html", folder / "lock.json", "--run", run)[1] for run in folder.glob("*.run.json")]
    assert {"The steps of the run" in page for page in pages} == {True}


@pytest.mark.parametrize("flags", [(), ("--emit", "lock"), ("--explain", "--strict"), ("--explain", "--fix")])
def test_a_lock_is_no_plan_for_anything_else(command, saved, flags):
    status, output, errors = command(*flags, "lock.json")
    assert (status, "this is a lock, not a plan" in output + errors) == (1, True)


@pytest.mark.parametrize(
    ("damage", "cause"), [(lambda text: text[:200], "does not parse"), (lambda t: t.replace('"g"', '"h"'), "edited")]
)
def test_a_damaged_lock_is_not_shown(command, project, saved, damage, cause):
    write_files(project, {"lock.json": damage((project / "lock.json").read_text())})
    status, output, errors = command("--emit", "dot", "lock.json")
    assert (status, output, "lock.json: " in errors, cause in errors) == (2, "", True, True)


@pytest.mark.parametrize("source", ["lock.json", "p.json"])
def test_a_run_is_shown_by_itself_or_from_a_result(command, project, saved, source):
    write_files(project, {"result.json": json.dumps({"status": "running", "run": saved, "waiting": {"b#1": None}})})
    assert "is ready to start" in command("--emit", "html", source, "--run", "run.json")[1]
    assert "is waiting for an answer" in command("--emit", "html", source, "--run", "result.json")[1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda run: [], "a saved run is an object"),
        (lambda run: {"status": "running", "running": []}, "a saved run is an object"),
        (lambda run: {"run": None}, "a saved run is an object"),
        (lambda run: run | {"digest": "other"}, "belongs to plan other"),
        (lambda run: {"run": run, "running": "b#1"}, "`running` is a list"),
        (lambda run: {"run": run, "running": ["a#1"]}, "no open step `a#1`"),
    ],
)
def test_a_run_that_does_not_fit_is_refused(command, project, saved, content, cause):
    write_files(project, {"run.json": json.dumps(content(saved))})
    status, _, errors = command("--emit", "html", "lock.json", "--run", "run.json", "-o", "page.html")
    assert (status, cause in errors, (project / "page.html").exists()) == (2, True, False)


def test_the_runner_s_own_file_is_read_while_it_runs_and_after(command, project, saved):
    write_files(project, {"other.json": json.dumps(chain(stage("b"))), "next.json": json.dumps(LONGER)})
    seen = []

    def look():
        page = command("--emit", "html", "lock.json", "--run", "run.jsonl")[1]
        continuing = ("--continuing", "run.jsonl", "--parent", "lock.json")
        seen.append(("is running" in page, command("next.json", *continuing)[0], command("other.json", *continuing)[0]))

    def work(step):
        if step.id == "b#1":
            look()
        return NOTE

    assert Runner(compile(PLAN), work, file="run.jsonl").run()["status"] == "done"
    look()
    assert seen == [(True, 0, 1), (False, 0, 1)]
    status, _, errors = command("--emit", "html", "other.json", "--run", "run.jsonl")
    assert (status, "run.jsonl belongs to plan" in errors) == (2, True)


def test_a_run_file_of_format_1_is_shown_and_never_replaced(command, project):
    folder = ROOT / "tests/fixtures/run-file-1"
    write_files(project, {"run.jsonl": (folder / "run.jsonl").read_bytes()})
    assert command("--emit", "html", folder / "lock.json", "--run", "run.jsonl")[0] == 0
    assert "run.jsonl is a run file" in command("--print", "schema", "-o", "run.jsonl")[2]


def test_a_revision_drops_a_ceiling_only_on_purpose(command, project):
    capped = compile(PLAN, registry=Registry(Registry.bundled().kinds, max_cost=5))
    files = {"lock.json": capped.lock().to_json(), "run.json": json.dumps(capped.start().to_dict())}
    write_files(project, files | {"p.json": json.dumps(LONGER)})
    words = ("p.json", "--continuing", "run.json", "--parent", "lock.json")
    status, output, _ = command(*words)
    assert (status, "history-changed" in output, command(*words, "--allow-fewer-gates")[0]) == (1, True, 0)
    assert command("p.json", "--allow-fewer-gates")[0] == 2


def test_the_page_never_replaces_the_run_and_only_the_page_shows_one(command, project, saved):
    assert command("--emit", "html", "lock.json", "--run", "run.json", "-o", "run.json")[0] == 2
    assert json.loads((project / "run.json").read_text()) == saved
    assert "--run goes with --emit html" in command("--emit", "dot", "lock.json", "--run", "run.json")[2]


@pytest.mark.parametrize(
    ("later", "shown"),
    [
        (PLAN, "0 changes since revision 1"),
        (chain(stage("a", needs=["b"]), stage("b")), "1 change since revision 1"),
        (chain(stage("a", "unknown")), "once these faults are mended"),
        (GROUPS, "changes since revision 1"),
    ],
)
def test_any_plan_can_be_shown_against_a_parent(command, project, saved, later, shown):
    write_files(project, {"later.json": json.dumps(later)})
    assert shown in command("--emit", "html", "later.json", "--parent", "lock.json")[1]


def test_a_parent_may_have_groups_that_are_gone(command, project, saved):
    grouped = plan([{"id": "g", "parallel": ["a"]}, stage("a")], ("g", "done"), ("a", "done"))
    write_files(project, {"1.json": compile(grouped).lock().to_json()})
    assert "was removed" in command("--emit", "html", "lock.json", "--parent", "1.json")[1]


def test_groups_and_bounds_are_explained(command, project, snapshot):
    config = """
        [plan]
        max_steps = 1000
        max_cost = 800
        [kinds.analysis]
        schema = { type = "object", properties = { findings = { type = "array", items = { type = "string" } } } }
        concurrent = true
        cost = 2.5
    """
    write_files(project, {"artifacts.config.toml": config, "p.json": json.dumps(GROUPS)})
    assert command("--explain", "p.json")[1].replace(f"{project}/", "") == snapshot


def test_faults_that_lose_their_run_say_so(command, project):
    write_files(project, {"p.json": json.dumps(workloads.with_a_missing_input_in_each_stage(200))})
    _, page, terminal = command("--emit", "html", "p.json")
    assert terminal.count("only the first 20 faults are shown with a run") == 1
    assert page.count("get a run and a fix") + page.count("The run that shows it") == 200


def test_a_cycle_is_marked_in_the_spec_that_has_it(command, project):
    for number in "12":
        for file in (ROOT / "examples/specs").rglob("*.md"):
            name = str(file.relative_to(ROOT / "examples")).replace("SPEC-001", f"SPEC-00{number}")
            text = file.read_text().replace("SPEC-001", f"SPEC-00{number}")
            if number == "2" and file.name.startswith("T-002"):
                text = re.sub("(?m)^(dependsOn:.*)T-001", r"\1T-002", text)
            write_files(project, {name: text})
    _, drawn, errors = command("--emit", "dot", "specs")
    assert "dependency-cycle" in errors
    assert re.findall(r'label="([^\\]+)\\n.*dependency-cycle', drawn) == ["SPEC-002.T-002"]


def test_independent_tasks_can_be_locked_to_run_at_once(command):
    lock = Lock.from_json(command("--parallel", "--emit", "lock", ROOT / "examples/feature-v3.json")[1])
    assert [step.stage.id for step in lock.plan.start().ready] == ["bucket", "settings"]

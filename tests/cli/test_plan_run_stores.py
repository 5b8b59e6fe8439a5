"""`plan-run` finds a project's runs wherever they were filed, and moves them to its store without losing one."""
# Fixtures are imported, and then named as arguments.
# ruff: noqa: F401, F811

import asyncio
import hashlib
import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from filelock import FileLock
from plans import write_files
from shop import GATE, START, YES, answers_in, configure, paying, provider, run, shop, status
from systems import posix_only

from plan_compiler.engines.commands import Answer
from plan_compiler.runtime.state import RunState
from plan_compiler.workers.project_runs import ProjectRuns
from plan_compiler.workers.run_notes import RunNote

pytestmark = posix_only

STORED = Path(__file__).parent.parent / "fixtures" / "run-folder-1"
STORE = GATE + '[project]\nstore = "data/runs.db"\n'
ANSWER = f"answer a ask#1 '{YES}'"


def file_as_the_release_did(started_in, config=None):
    fingerprint = hashlib.sha256(os.fsencode(started_in)).hexdigest()[:12]
    folder = Path(os.environ["XDG_STATE_HOME"], "plan-run", f"{started_in.name}-{fingerprint}", "a")
    shutil.copytree(STORED, folder)
    if config:
        (folder / "config").write_text(str(config))
    return folder


def listed(run, flags=""):
    return {each["name"]: each["status"] for each in json.loads(run(f"list --format json {flags}")[1])}


@pytest.mark.parametrize("extra", [GATE, STORE])
def test_a_stored_run_folder_goes_on(shop, run, project, extra):
    configure(extra)
    file_as_the_release_did(project)
    assert (run(ANSWER)[0], listed(run), Path("ledger").read_text()) == (0, {"a": "done"}, "a pay#1\n")


@pytest.mark.parametrize("first", ["project", "parent"])
def test_a_run_that_the_release_filed_elsewhere_is_found_from_both_places(shop, run, project, monkeypatch, first):
    file_as_the_release_did(project.parent, project / "artifacts.config.toml")
    for place in [project, project.parent][:: 1 if first == "project" else -1]:
        monkeypatch.chdir(place)
        assert (run("status a")[0], listed(run)) == (3, {"a": "waiting"})
        assert "is taken" in run(f"start a {project}/pay.json --input bill={project}/bill.json")[2]


def test_two_runs_that_the_release_gave_one_name_are_both_kept(shop, run, project, monkeypatch):
    file_as_the_release_did(project)
    other = file_as_the_release_did(project.parent, project / "artifacts.config.toml") / "run.jsonl"
    other.write_text(other.read_text().replace("1798607204.4", "1798607205.4"))
    assert ("is now `a.2`" in run("list")[2], listed(run)) == (True, {"a": "waiting", "a.2": "waiting"})
    monkeypatch.chdir(project.parent)
    assert run(ANSWER)[1].startswith("a.2: done")


def test_a_run_belongs_to_the_project_of_its_config(shop, run, project, monkeypatch):
    shutil.copytree(project, project.with_name("other"))
    monkeypatch.chdir(project.parent)
    start = "start a {0}/pay.json --input bill={0}/bill.json".format
    yes, _ = answers_in(run(start("project"))[1])
    assert (run("status a")[0], run(start("project"))[0], run(start("other"))[0]) == (3, 2, 3)
    assert ("say which is meant" in run(ANSWER)[2], run(yes)[0]) == (True, 0)
    monkeypatch.chdir(project)
    assert (listed(run), "is taken" in run(START)[2]) == ({"a": "done"}, True)


def test_runs_move_to_a_store_that_is_stated_later_and_then_with_the_project(shop, run, project, tmp_path, monkeypatch):
    run(START)
    configure(STORE)
    assert "is taken" in run(START)[2]
    shutil.rmtree(tmp_path / "state")
    monkeypatch.chdir(project.rename(tmp_path / "moved"))
    assert (run(ANSWER)[0], Path("ledger").read_text()) == (0, "a pay#1\n")


def test_a_store_takes_no_run_of_another_config_in_its_folder(shop, run):
    run(START)
    configure(STORE, name="team.toml")
    assert run(START.replace(" a ", " b ") + " --config team.toml")[0] == 3
    assert (listed(run), listed(run, "--config team.toml")) == ({"a": "waiting", "b": "waiting"}, {"b": "waiting"})
    assert "is taken" in run(START.replace(" a ", " b "))[2]


@pytest.mark.parametrize(("folder", "file"), [(0o2770, 0o660), (0o755, 0o600), (0o1777, 0o600)])
def test_a_store_is_open_to_those_who_may_write_its_folder(shop, run, folder, file):
    Path("data").mkdir()
    Path("data").chmod(folder)
    configure(STORE)
    run(START)
    assert stat.S_IMODE(Path("data/runs.db").stat().st_mode) == file


def test_a_store_on_a_disk_that_is_not_there_is_not_begun_afresh(shop, run, tmp_path):
    configure(GATE + f'[project]\nstore = "{tmp_path}/disk/runs.db"\n')
    code, _, problem = run(START)
    assert (code, "there is no folder" in problem) == (2, True)


def test_a_broken_config_hides_no_stated_store(shop, run):
    configure(STORE)
    run(START)
    Path("artifacts.config.toml").write_text("broken")
    assert [(code, "artifacts.config.toml" in told) for code, _, told in map(run, ("list", "status a"))] == [
        (2, True)
    ] * 2


def test_a_folder_that_is_damaged_or_in_use_keeps_its_name_and_hides_no_other(shop, run, project):
    folder = file_as_the_release_did(project)
    run_b = START.replace(" a ", " b ")
    with FileLock(folder / ".run.jsonl.claim"):
        assert (run(run_b)[0], "earlier release" in run(ANSWER)[2], "is taken" in run(START)[2]) == (3, True, True)
    (folder / "run.jsonl").write_text("junk\n")
    assert (run("status a")[0], listed(run)) == (2, {"a": "unreadable", "b": "waiting"})
    assert (run("delete a")[0], (folder / "run.jsonl").read_text()) == (2, "junk\n")


def test_only_a_run_that_has_ended_or_is_damaged_is_deleted(shop, run):
    configure(STORE)
    run(START)
    assert [run(line)[0] for line in ("delete a", "cancel a", "delete a", "delete a", START)] == [2, 1, 0, 2, 3]
    with closing(sqlite3.connect("data/runs.db")) as database, database:
        database.execute("UPDATE plan_events SET event = 'junk'")
    assert [run(line)[0] for line in ("status a", "delete a", START)] == [2, 0, 3]


def test_the_first_format_of_a_note_and_of_a_signpost_is_read(shop, run, project):
    configure(STORE, name="team.toml")
    configure(payment=None)
    run(f"{START} --config team.toml")
    ProjectRuns("team.toml").log("a").set_config('{"config": "team.toml", "waiver": "0a", "waived_by": "mary"}')
    (post,) = (ProjectRuns().state_folder / "a").glob("*.signpost")
    post.write_text(f'["{project}/team.toml", "a"]')
    assert (run(ANSWER)[0], RunNote.of(ProjectRuns("team.toml").log("a")).waived_by) == (0, "mary")


def test_list_replays_no_run(shop, run, monkeypatch):
    run(START)
    monkeypatch.setattr(RunState, "__init__", None)
    assert listed(run) == {"a": "waiting"}


def test_an_answer_and_its_run_go_on_after_another_process_has_revised_it(shop, run, project):
    run(START)
    log = (runs := ProjectRuns()).log("a")
    assert log.state.record.questions
    revised = paying()
    revised["stages"][1]["prompt"] = "Quickly."
    write_files(project, {"new.json": json.dumps(revised)})
    assert run("revise a new.json")[0] == 3
    runs.apply(log, Answer("ask#1", {"approved": True}))
    asyncio.run(runs.go_on(log))
    assert (status(run)["status"], Path("ledger").read_text()) == ("done", "a pay#1\n")


# It forks a migration for each line that it reads, and kills that just before the given change to a file or a database.
KILLER = """
import os, signal, sys
from plan_compiler.engines.database import Sqlite
from plan_compiler.workers.project_runs import ProjectRuns
from plan_compiler.workers.run_notes import RunNote

def counting(call, is_change):
    def counted(*words):
        global left
        if is_change(*words) and (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*words)
    return counted

Sqlite.execute = counting(Sqlite.execute, lambda _, sql, *values: sql.startswith(("INSERT", "DELETE", "COMMIT")))
os.replace = counting(os.replace, lambda *paths: True)
for left in map(int, sys.stdin):
    if not (child := os.fork()):
        ProjectRuns().store
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.mark.parametrize("move", ["folder to default", "folder to stated", "default to stated"])
def test_a_migration_that_is_killed_at_any_point_loses_nothing(shop, run, project, tmp_path, move):
    file_as_the_release_did(project)
    if move.startswith("default"):
        run("list")
    configure(STORE if move.endswith("stated") else GATE)
    shutil.copytree(state := tmp_path / "state", before := tmp_path / "before")
    expected = ProjectRuns().log("a").saved.to_dict()
    assert len(expected["events"]) == 3
    words = [sys.executable, "-c", KILLER]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as killer:
        for changes in count():
            for folder in (state, "data"):
                shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(before, state)
            print(changes, file=killer.stdin, flush=True)
            ending, runs = int(killer.stdout.readline()), ProjectRuns()
            assert (runs.store.names(), runs.log("a").saved.to_dict()) == (["a"], expected)
            if ending != -signal.SIGKILL:
                break
    assert (ending, changes > 10, run(ANSWER)[0]) == (0, True, 0)

"""A store and a ledger of format 1 open whole and go on. The fixture was written by that format: never edit it."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from plans import ROOT
from refunds import YES, Bank, export

from plan_compiler.engines import Ledger
from plan_compiler.engines.local import Runner, read_run_file
from plan_compiler.engines.store import Store

FIXTURE = ROOT / "tests/fixtures/store-1"
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())
ROLES = {"manager": ["mary", "omar"], "finance": ["fay"]}


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db")) as connection:
        connection.executescript(gzip.decompress((FIXTURE / "runs.sql.gz").read_bytes()).decode())
    return tmp_path / "runs.db"


def runner_of(file, name, bank):
    plan = read_run_file(file, name="done").run.plan
    return Runner(plan, bank, file=file, name=name, ledger=Ledger(file), roles=ROLES)


def test_each_run_has_the_status_that_it_had(file):
    assert {name: read_run_file(file, name=name).status for name in EXPECTED} == EXPECTED
    assert {each.name: each.status for each in Store(file).summaries()} == {n: s["status"] for n, s in EXPECTED.items()}


@pytest.mark.parametrize(
    ("name", "answer", "by", "paid"),
    [("held", {"ref": "found"}, None, []), ("one-vote", YES, "omar", [4]), ("limit", {"max": 1500}, "fay", [7])],
)
def test_each_run_goes_on(file, tmp_path, name, answer, by, paid):
    runner = runner_of(file, name, bank := Bank(tmp_path / "bank"))
    assert runner.run()["waiting"] == EXPECTED[name]["waiting"]
    runner.answer(next(iter(EXPECTED[name]["waiting"])), answer, by=by)
    assert (runner.run()["status"], bank.paid) == ("done", paid)


def test_the_ledger_remembers_what_was_paid_forgotten_and_left_open(file, tmp_path):
    result = runner_of(file, "new", bank := Bank(tmp_path / "bank")).run(export((5, 500), (2, 200), (3, 50)))
    assert (len(result["reused"]), [entry["key"] for entry in bank.entries]) == (1, ["payment:2#2"])
    assert [value["held"] for value in result["waiting"].values()] == ["may_have_acted"]

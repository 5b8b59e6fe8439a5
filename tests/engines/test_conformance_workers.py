"""A config's models, commands and people work alike on all three engines."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapter import PATIENCE
from mock_providers import serving
from plans import FAILS, equals, plan, stage, write_files
from systems import posix_only

from plan_compiler import compile
from plan_compiler.workers import Workers

pytestmark = posix_only

CONFIG = """
[project]
store = "runs.db"
[plan]
max_cost = 4
[kinds.refund]
schema = { type = "object", properties = { id = { type = "integer" } }, required = ["id"] }
[kinds.review]
schema = { type = "object", properties = { approved = { type = "boolean" } }, required = ["approved"] }
[kinds.approval]
schema = { type = "object", properties = { approved = { type = "boolean" } }, required = ["approved"] }
role = "manager"
[kinds.payment]
schema = { type = "object", properties = { ref = { type = "string" } }, required = ["ref"] }
llm_emitted = false
takes = { refund = "refund" }
once = "refund.id"
[kinds.patch]
schema = { type = "object", required = ["summary"] }
cost = 2
[[gates]]
before = "payment"
kind = "review"
field = "approved"
value = true
[people]
mary = { roles = ["manager"] }
[workers.kinds]
review = { model = "openai-chat:gpt-test" }
approval = { person = true }
payment = { command = [PYTHON, "pay.py"], backoff_seconds = 0.01 }
patch = { command = [PYTHON, "agent.py"], tries = 5 }
""".replace("PYTHON", json.dumps(sys.executable))
PAY = """
import json, pathlib, signal, sys, time
step = json.load(sys.stdin)
mode = pathlib.Path("mode").read_text()

def pay(*_):
    with open("paid", "a") as paid:
        print(step["key"], file=paid)
    print(json.dumps({"ref": step["key"]}))
    sys.exit(0)

if mode == "busy" and step["attempt"] == 1:
    sys.exit(75)
if mode == "stubborn":
    signal.signal(signal.SIGTERM, pay)
if mode in ("slow", "stubborn"):
    pathlib.Path("started").touch()
    time.sleep(20)
pay()
"""
AGENT = "print('call', file=open('calls', 'a')); print('{}')"
REFUND = {"due": {"id": 17}}


@pytest.fixture
def configured(engine, tmp_path, monkeypatch):
    """Each call of this makes an engine for a plan, with the config's workers."""
    files = {"artifacts.config.toml": CONFIG, "pay.py": PAY, "agent.py": AGENT, "paid": "", "mode": ""}
    workers = Workers(write_files(tmp_path, files) / "artifacts.config.toml")

    def made(data):
        compiled = compile(data, registry=workers.registry)
        settings = {"policies": workers.policies_for(compiled), "roles": workers.roles, "ledger": workers.ledger_place}
        return engine(compiled, workers.work_for(compiled), **settings)

    with serving(monkeypatch) as provider:
        provider.replies = [lambda request: {"approved": True}]
        made.provider = provider
        yield made


def reviewed_payment(*first):
    stages = [*first, stage("review", "review"), stage("pay", "payment", needs=["due"])]
    edges = [(entry["id"], "review") for entry in first]
    edges += [
        ("review", "pay", equals("approved", True)),
        ("review", "done"),
        ("review", "done", FAILS),
        ("pay", "done"),
    ]
    return plan(stages, *edges, inputs=[{"name": "due", "kind": "refund"}])


def test_a_person_a_model_and_a_command_pay_once(configured, tmp_path):
    (tmp_path / "mode").write_text("busy")
    running = configured(reviewed_payment(stage("ask", "approval")))
    assert list(running.run(REFUND)["waiting"]) == ["ask#1"]
    assert running.answer("ask#1", {"approved": True}, by="mary")["artifacts"]["pay"] == {"ref": "payment:17"}
    assert configured(reviewed_payment()).run(REFUND)["reused"] == ["pay#1"]
    assert (tmp_path / "paid").read_text().split() == ["payment:17"]


def test_words_around_a_yes_pay_nothing(configured, tmp_path):
    configured.provider.replies = [lambda request: 'I cannot approve this, so I will not answer {"approved": true}.']
    assert list(configured(reviewed_payment()).run(REFUND)["failed"]) == ["review#1"]
    assert (len(configured.provider.requests), (tmp_path / "paid").read_text()) == (3, "")


def test_a_command_costs_what_its_kind_does(configured, tmp_path):
    result = configured(plan([stage("edit", "patch")], ("edit", "done"))).run()
    assert (result["spent"], (tmp_path / "calls").read_text().split()) == (4, ["call"] * 2)
    assert "max_cost" in result["reason"]


@pytest.mark.parametrize("mode", ["slow", "stubborn"])
def test_a_cancel_ends_a_command_and_keeps_a_receipt_that_it_still_gives(configured, tmp_path, mode):
    (tmp_path / "mode").write_text(mode)
    running, deadline = configured(reviewed_payment()), time.monotonic() + PATIENCE
    with ThreadPoolExecutor() as pool:
        working = pool.submit(running.run, REFUND)
        while not (tmp_path / "started").exists():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        running.cancel("Wrong customer.")
    result, paid = working.result(), (tmp_path / "paid").read_text().split()
    if mode == "stubborn":
        assert (paid, result["artifacts"]["pay"]) == (["payment:17"], {"ref": "payment:17"})
    else:
        assert (paid, result["interrupted"]) == ([], ["pay#1"])
        assert [value["held"] for value in running.retry()["waiting"].values()] == ["may_have_acted"]

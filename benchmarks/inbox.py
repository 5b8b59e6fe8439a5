"""Time the inbox with few runs and with many: `python benchmarks/inbox.py`. It needs the `inbox` extra.

Every open question is for the person who looks. Requests go to the WSGI application in this process, and the sizes
take turns. Each figure is the median CPU time of a request, which reads the config, checks the link and renders.
"""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from html import unescape
from pathlib import Path

from plan_compiler.inbox.links import Links
from plan_compiler.inbox.live_config import LiveConfig
from plan_compiler.inbox.web import create_app
from plan_compiler.workers.project_runs import ProjectRuns

CONFIG = """
[project]
store = "runs.db"

[people]
mary = { roles = ["manager"] }

[kinds.refunds]
schema = "refunds.json"
llm_emitted = false

[kinds.approval]
schema = { type = "object", properties = { approved = { type = "boolean" } }, required = ["approved"] }
llm_emitted = false
concurrent = true
role = "manager"
instructions = "Approve this refund if its reason justifies it."
takes = { refund = { kind = "refunds", items = "refunds" } }

[workers.kinds]
approval = { person = true, wait_seconds = 86400 }
"""
REFUND = {"type": "object", "properties": {"id": {"type": "integer"}, "amount": {"type": "number"}}}
REFUNDS = {"type": "object", "properties": {"refunds": {"type": "array", "items": REFUND}}, "required": ["refunds"]}
PLAN = {
    "goal": "Approve the refunds",
    "inputs": [{"name": "open", "kind": "refunds"}],
    "stages": [
        {"id": "each", "for_each": {"artifact": "open", "field": "refunds", "as": "refund", "start": "ask"}},
        {"id": "ask", "produces": "verdict", "kind": "approval", "needs": ["refund"]},
    ],
    "edges": [{"from": "each", "to": "done"}, {"from": "ask", "to": "done"}],
}


def inbox_with(runs, folder):
    """Return a client that is signed in to a project with this many runs, each of which asks two questions."""
    folder.mkdir()
    (folder / "refunds.json").write_text(json.dumps(REFUNDS))
    (config := folder / "artifacts.config.toml").write_text(CONFIG)
    project = ProjectRuns(config)
    plan, links = project.workers.compiler.compile(PLAN), Links(project)
    secret = links.issue(links.visitor_named("mary"), "benchmark")
    project.store.database.execute("PRAGMA synchronous = OFF")
    for number in range(runs):
        refunds = [{"id": 2 * number + n, "amount": 750, "reason": "It arrived broken."} for n in range(2)]
        asyncio.run(project.go_on(project.start(f"run-{number}", plan, {"open": {"refunds": refunds}})))
    assert sum(summary.waiting for summary in project.store.summaries()) == 2 * runs
    client = create_app(LiveConfig(config)).test_client()
    client.get("/enter", query_string={"key": secret})
    return client


def cpu_milliseconds(client, address):
    start = time.process_time()
    response = client.get(address)
    spent = time.process_time() - start
    assert response.status_code == 200 and "750" in response.text
    return 1000 * spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[5, 10, 1000])
    parser.add_argument("--requests", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        clients = {runs: inbox_with(runs, Path(scratch, str(runs))) for runs in options.runs}
        question = unescape(clients[options.runs[0]].get("/").text.split('"summary" href="')[1].partition('"')[0])
        times = {(runs, address): [] for runs in clients for address in ("/", f"/{question}")}
        for _ in range(options.requests):
            for (runs, address), taken in times.items():
                taken.append(cpu_milliseconds(clients[runs], address))
    print("| Runs | Open questions | The inbox | One question |\n|---|---|---|---|")
    for runs in clients:
        medians = (f"{statistics.median(taken):.1f} ms" for (size, _), taken in times.items() if size == runs)
        print(f"| {runs:,} | {2 * runs:,} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()

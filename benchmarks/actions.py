"""Measure what the rules on actions cost: by the size of the ledger, and by the length of a run.

    python benchmarks/actions.py

Each payment has `requires`, `once`, a limit for the run and one for the day. The store and the ledger share a file.
"""

import tempfile
import time
from pathlib import Path

from plan_compiler import Kind, Registry, compile
from plan_compiler.engines import Ledger, Loop
from plan_compiler.engines.local import Runner

TICKET = {"type": "object", "properties": {"id": {"type": "integer"}, "amount": {"type": "number"}}}
PAYMENT = Kind(
    {"type": "object"},
    llm_emitted=False,
    concurrent=True,
    takes={"ticket": {"kind": "export", "items": "tickets"}},
    requires=[{"field": "ticket.amount", "op": "le", "value": 500}],
    once="ticket.id",
    limits=[{"sum": "ticket.amount", "max": 10**9, "per": per} for per in ("run", "day")],
)
EXPORT = Kind({"type": "object", "properties": {"tickets": {"type": "array", "items": TICKET}}})
EACH = {"artifact": "export", "field": "tickets", "as": "row", "start": "pay", "max_items": 100_000}
PLAN = compile(
    {
        "goal": "Pay",
        "inputs": [{"name": "export", "kind": "export"}],
        "stages": [{"id": "each", "for_each": EACH}, {"id": "pay", "produces": "payment", "needs": ["row"]}],
        "edges": [{"from": "each", "to": "done"}],
    },
    registry=Registry({"export": EXPORT, "payment": PAYMENT}),
)


def export(ids):
    return {"export": {"tickets": [{"id": number, "amount": 0.1} for number in ids]}}


def pay(step):
    return {}


def measure(keys, actions):
    """Return the wall and the CPU milliseconds of one action, in a run on a ledger that has that many keys."""
    with tempfile.TemporaryDirectory() as folder, Ledger(file := Path(folder, "runs.db")) as ledger:
        with ledger.transaction():
            loop = Loop(PLAN.start(export(range(-keys, 0))), ledger=ledger)
            while step := loop.next():
                loop.perform(step, pay)
        del loop
        started = time.perf_counter(), time.process_time()
        result = Runner(PLAN, pay, file=file, ledger=ledger).run(export(range(actions)))
        ended = time.perf_counter(), time.process_time()
        assert (result["status"], len(ledger.entries())) == ("done", keys + actions)
    return [f"{(end - start) * 1000 / actions:.2f}" for start, end in zip(started, ended, strict=True)]


if __name__ == "__main__":
    print("| Keys in the ledger | Actions in the run | ms for each | CPU ms for each |\n|---|---|---|---|")
    for keys, actions in [(1_000, 1_000), (100_000, 1_000), (1_000, 10_000)]:
        print(f"| {keys:,} | {actions:,} |", " | ".join(measure(keys, actions)), "|", flush=True)

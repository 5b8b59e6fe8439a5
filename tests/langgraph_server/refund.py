"""LangGraph Server loads these graphs: two managers approve a refund, a bank pays it once, and a notice is sent."""

import asyncio
from typing import TypedDict

from langgraph.graph import START, StateGraph

from plan_compiler import Gate, Kind, Policy, Registry, WaitForAnswer, compile
from plan_compiler.engines import Ledger
from plan_compiler.engines.langgraph import build_graph


def record(**types):
    return {"type": "object", "properties": {key: {"type": name} for key, name in types.items()}, "required": [*types]}


TAKES = {"ticket": "ticket"}
KINDS = {
    "ticket": Kind(record(id="string"), llm_emitted=False, takes={}),
    "approval": Kind(record(approved="boolean"), llm_emitted=False, takes=TAKES, role="manager", people=2),
    "payment": Kind(record(ref="string"), llm_emitted=False, takes=TAKES, once="ticket.id"),
    "notice": Kind(record(ref="string"), llm_emitted=False),
}
APPROVED = {"type": "artifact_field_equals", "field": "approved", "value": True}
PLAN = {
    "goal": "Refund a ticket",
    "inputs": [{"name": "ticket", "kind": "ticket"}],
    "stages": [
        {"id": "approve", "produces": "approval", "needs": ["ticket"]},
        {"id": "pay", "produces": "payment", "needs": ["ticket"]},
        {"id": "tell", "produces": "notice"},
    ],
    "edges": [
        {"from": "approve", "to": "pay", "condition": APPROVED},
        {"from": "approve", "to": "failed"},
        {"from": "pay", "to": "tell"},
        {"from": "tell", "to": "done"},
    ],
}
calls = []


async def work(step):
    if step.stage.id == "approve":
        raise WaitForAnswer("Refund it?")
    if step.stage.id == "tell":
        return {"ref": "sent"}
    calls.append(ticket := step.inputs["ticket"]["id"])
    if ticket.startswith("flaky") and calls.count(ticket) == 1:
        raise ConnectionError("the bank hung up")
    await asyncio.sleep(600 if ticket == "endless" else 0)
    return {"ref": f"call {calls.count(ticket)}"}


class Outer(TypedDict, total=False):
    inputs: dict
    artifacts: dict


registry = Registry(KINDS, gates=[Gate(before="payment", kind="approval", field="approved", value=True)])
settings = {"ledger": Ledger("ledger.db"), "roles": {"manager": ["Mary", "Omar"]}}
graph = build_graph(compile(PLAN, registry=registry), work, policies={"payment": Policy(tries=2)}, **settings)
outer = StateGraph(Outer).add_node("plan", graph).add_edge(START, "plan").compile()

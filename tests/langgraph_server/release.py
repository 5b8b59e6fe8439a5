"""LangGraph Server loads this graph: a study beside an approval, and then two more steps, of which one asks again."""

from langgraph.types import interrupt

from plan_compiler import WaitForAnswer, compile
from plan_compiler.engines.langgraph import build_graph

PLAN = {
    "goal": "Study a release, have it approved, and ship it",
    "inputs": [{"name": "ticket", "kind": "analysis"}],
    "stages": [
        {"id": "both", "parallel": ["study", "approve"]},
        {"id": "study", "produces": "notes", "kind": "analysis", "needs": ["ticket"]},
        {"id": "approve", "produces": "approval", "kind": "analysis"},
        {"id": "ship", "produces": "release", "kind": "analysis", "needs": ["notes", "approval"]},
    ],
    "edges": [{"from": "both", "to": "ship"}, {"from": "ship", "to": "done"}],
}


def work(step):
    if step.stage.id == "approve":
        raise WaitForAnswer("May it ship?")
    return {"summary": interrupt("Where to?")} if step.stage.id == "ship" else step.inputs["ticket"]


graph = build_graph(compile(PLAN), work)

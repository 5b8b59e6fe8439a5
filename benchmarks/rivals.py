"""Other ways to get from the same JSON text to a graph."""

import json
from typing import TypedDict

import networkx as nx
from burr.core import Condition, GraphBuilder, action, default
from langgraph.graph import END, START, StateGraph


class State(TypedDict):
    verdict: str


def floor(text):
    """The least that any checker does: parse, build a graph, and see what is reachable."""
    plan = json.loads(text)
    graph = nx.DiGraph()
    graph.add_nodes_from(stage["id"] for stage in plan["stages"])
    graph.add_edges_from((edge["from"], edge["to"]) for edge in plan["edges"])
    return nx.descendants(graph, plan["stages"][0]["id"])


def langgraph(text):
    plan = json.loads(text)
    builder, targets = StateGraph(State), {}
    for stage in plan["stages"]:
        builder.add_node(stage["id"], _work)
    for edge in plan["edges"]:
        targets.setdefault(edge["from"], []).append(END if edge["to"] == "done" else edge["to"])
    builder.add_edge(START, plan["stages"][0]["id"])
    for source, reached in targets.items():
        if len(reached) == 1:
            builder.add_edge(source, reached[0])
        else:
            builder.add_conditional_edges(source, _verdict, dict(zip(("pass", "fail"), reached, strict=True)))
    return builder.compile()


def burr(text):
    plan = json.loads(text)
    actions = dict.fromkeys([*(stage["id"] for stage in plan["stages"]), "done"], _act)
    transitions = [
        (e["from"], e["to"], Condition.when(verdict="pass") if "condition" in e else default) for e in plan["edges"]
    ]
    return GraphBuilder().with_actions(**actions).with_transitions(*transitions).build()


def _work(state):
    return state


def _verdict(state):
    return state["verdict"]


@action(reads=[], writes=["verdict"])
def _act(state):
    return state

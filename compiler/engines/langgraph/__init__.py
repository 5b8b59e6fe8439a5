"""Run a compiled plan as a LangGraph graph. The driver picks each next node, so no edge routes anything.

A superstep ends only when all its nodes have. So that no step waits for a slow sibling, each superstep has one node,
and a try may outlast the node that started it.

Read `plan_graph.py` for what a caller holds, `invocation.py` for what one call does, and `journal.py` for what a
thread stores.
"""

from plan_compiler.engines.langgraph.graph_state import State
from plan_compiler.engines.langgraph.plan_graph import PlanGraph, build_graph

__all__ = ["PlanGraph", "State", "build_graph"]

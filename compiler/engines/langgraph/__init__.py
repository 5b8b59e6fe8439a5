"""A compiled plan as a LangGraph graph. The stepper picks each next node, so the graph has no routing of its own.

A superstep ends only when all its nodes have. So that no step waits for a slow sibling, each superstep has one node,
and a step may outlast the node that started it.
"""

from plan_compiler.engines.langgraph.plan_graph import PlanGraph, build_graph
from plan_compiler.engines.langgraph.thread_format import State

__all__ = ["PlanGraph", "State", "build_graph"]

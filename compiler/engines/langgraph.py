"""A compiled plan as a LangGraph graph. The stepper picks each next node, so the graph has no routing of its own."""

from typing import Any, Final

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from plan_compiler.compiled import CompiledPlan
from plan_compiler.engines.outcomes import Handler, Outcome, Progress, attempting, call, is_async, progress, record
from plan_compiler.errors import RunError
from plan_compiler.run import Run
from plan_compiler.types import ENDS

# By default a checkpoint is written while the next stage runs, so a crash could lose a finished stage.
_WRITE_BEFORE_GOING_ON: Final = {"__pregel_durability": "sync"}


class State(Progress, total=False):
    inputs: dict[str, Any]


def build_graph(
    plan: CompiledPlan, handler: Handler, *, checkpointer: BaseCheckpointSaver[Any] | None = None
) -> CompiledStateGraph[State, None, State, State]:
    """One node for each stage. Invoke it with `{"inputs": ...}`, or with None to resume a thread."""

    def current(state: State) -> Run:
        return plan.resume(state["run"]) if state.get("status") == "running" else plan.start(state.get("inputs"))

    def enter(state: State) -> str:
        run = current(state)
        if run.to_dict()["inputs"] != plan.start(state.get("inputs")).to_dict()["inputs"]:
            raise RunError("this thread has an unfinished run on other inputs; resume it, or use a new thread")
        return _next_node(run)

    def conclude(run: Run, outcome: Outcome) -> Command[str]:
        record(run, run.ready[0].id, outcome)
        return Command(update=progress(run), goto=_next_node(run))

    def work(state: State) -> Command[str]:
        run = current(state)
        with attempting(step := run.ready[0], GraphBubbleUp) as outcome:
            outcome["artifact"] = handler(step)
        return conclude(run, outcome)

    async def work_async(state: State) -> Command[str]:
        run = current(state)
        with attempting(step := run.ready[0], GraphBubbleUp) as outcome:
            outcome["artifact"] = await call(handler, step)
        return conclude(run, outcome)

    targets: dict[str, dict[str, None]] = {stage.id: {} for stage in plan.stages}
    for edge in plan.edges:
        targets[edge.source][_node(edge.target)] = None
    node = RunnableLambda(work_async) if is_async(handler) else RunnableLambda(work, work_async)
    builder = StateGraph(State)
    for name, reached in targets.items():
        builder.add_node(_node(name), node, destinations=tuple(reached))
    builder.add_conditional_edges(START, enter, [_node(name) for name in targets])
    durability = _WRITE_BEFORE_GOING_ON if checkpointer else {}
    # One more for the step that takes the input, and one for seeing that the run has ended.
    return builder.compile(checkpointer).with_config(recursion_limit=plan.max_steps + 2, configurable=durability)


def _next_node(run: Run) -> str:
    return _node(run.ready[0].stage.id) if run.ready else END


def _node(name: str) -> str:
    """LangGraph keeps names such as `__end__` for itself. No stage id has a space."""
    return END if name in ENDS else f"stage {name}" if name.startswith("__") else name

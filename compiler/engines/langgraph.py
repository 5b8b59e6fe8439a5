"""A compiled plan as a LangGraph graph. The stepper picks each next node, so the graph has no routing of its own."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Final, TypeAlias

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateSnapshot

from plan_compiler.base.errors import RunError
from plan_compiler.engines.outcomes import Handler, Outcome, Progress, attempting, call, is_async, progress, record
from plan_compiler.plan.model import ENDS
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run

# By default a checkpoint is written while the next stage runs, so a crash could lose a finished stage.
_WRITE_BEFORE_GOING_ON: Final = {"__pregel_durability": "sync"}


class State(Progress, total=False):
    inputs: dict[str, Any]


_Graph: TypeAlias = CompiledStateGraph[State, None, State, State]


def build_graph(
    plan: CompiledPlan, handler: Handler, *, checkpointer: BaseCheckpointSaver[Any] | None = None
) -> _Graph:
    """One node for each stage. Invoke it with `{"inputs": ...}`, or with None to resume a thread."""

    def current(state: State) -> Run:
        return plan.resume(state["run"]) if state.get("status") == "running" else plan.start(state.get("inputs"))

    def enter(state: State) -> str:
        return _next_node(current(state))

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
    graph = _guarded(plan, builder.compile(checkpointer))
    return graph.with_config(recursion_limit=plan.max_steps + 2, configurable=durability)


def _guarded(plan: CompiledPlan, graph: _Graph) -> _Graph:
    """LangGraph stores an input before any node sees it, so it is checked on the way in. `invoke` calls `stream`."""

    class PlanGraph(CompiledStateGraph[State, None, State, State]):
        def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
            thread = self.get_state(config or {}) if self._has_thread(config) else None
            yield from super().stream(_admitted(plan, input, thread), config, **options)

        async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
            thread = await self.aget_state(config or {}) if self._has_thread(config) else None
            chunks: Any = super().astream(_admitted(plan, input, thread), config, **options)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk

        def _has_thread(self, config: RunnableConfig | None) -> bool:
            """As a node of another graph, it has none of its own."""
            settings = merge_configs(self.config, config).get("configurable", {})
            return bool(self.checkpointer) and "thread_id" in settings and not settings.get("checkpoint_ns")

    return PlanGraph(**{key: value for key, value in vars(graph).items() if not key.startswith("__")})


def _admitted(plan: CompiledPlan, given: Any, thread: StateSnapshot | None) -> Any:
    """What to hand LangGraph. A new run replaces the whole state, so nothing of the last one shows."""
    if given is None or isinstance(given, Command):
        return _resuming(plan, given, thread) if thread else given
    if not isinstance(given, Mapping):
        raise RunError('a graph takes {"inputs": ...} to start a run, or None to resume one')
    run = plan.start(given.get("inputs"))
    inputs = run.to_dict()["inputs"]
    if thread and thread.values.get("status") == "running":
        run = plan.resume(thread.values["run"])
        if run.to_dict()["inputs"] != inputs:
            raise RunError("this thread has an unfinished run on other inputs; resume it, or use a new thread")
    return {"inputs": inputs, **progress(run)}


def _resuming(plan: CompiledPlan, given: Command[Any] | None, thread: StateSnapshot) -> Command[Any] | None:
    state = thread.values
    if "run" in state and state["run"]["digest"] != plan.digest:
        raise RunError(f"this thread's run belongs to plan {state['run']['digest']}, not to {plan.digest}")
    # The first release left two states that need mending: stuck on an input that it had refused,
    if state.get("status") == "running" and any(task.name == START and task.error for task in thread.tasks):
        return replace(given or Command(), goto=_next_node(plan.resume(state["run"])))
    # and stopped in the first stage with only the inputs saved, perhaps over the result of an earlier run.
    if state.get("status") != "running" and set(thread.next) - {START}:
        return replace(given or Command(), update=progress(plan.start(state.get("inputs"))))
    return given


def _next_node(run: Run) -> str:
    return _node(run.ready[0].stage.id) if run.ready else END


def _node(name: str) -> str:
    """LangGraph keeps names such as `__end__` for itself. No stage id has a space."""
    return END if name in ENDS else f"stage {name}" if name.startswith("__") else name

"""The graph that a caller holds."""

import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from functools import partial
from typing import Any, Final, cast

from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot
from pydantic import BaseModel, RootModel, TypeAdapter

from plan_compiler.engines.driver import require_a_ledger
from plan_compiler.engines.langgraph.concurrency import Concurrency, Tasks, Threads, on_ctrl_c, run_blocking
from plan_compiler.engines.langgraph.graph_state import GraphInput, State, next_nodes, node_name, values_of
from plan_compiler.engines.langgraph.invocation import Invocation
from plan_compiler.engines.langgraph.journal import JOURNAL_VERSIONS, Journal, ThreadPruned
from plan_compiler.engines.langgraph.nested import NestedInvocation
from plan_compiler.engines.langgraph.thread_run import GraphSettings, ThreadRun
from plan_compiler.engines.langgraph.thread_store import Saver, ThreadStore, durable, saver_in
from plan_compiler.engines.langgraph.top_level import TopLevelInvocation, open_journal
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy
from plan_compiler.engines.status import Status, status_of
from plan_compiler.engines.tries import Handler
from plan_compiler.plan.model import ENDS
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run

# A saver copies no key that starts with two underscores into a checkpoint's metadata.
_INVOCATION: Final = "__plan_compiler_invocation"
# Every run of a compiled plan ends, so LangGraph need not count.
_NO_RECURSION_LIMIT: Final = 2**53


def build_graph(
    plan: CompiledPlan,
    handler: Handler,
    *,
    checkpointer: Saver | None = None,
    ledger: Ledger | None = None,
    roles: Mapping[str, Collection[str]] | None = None,
    policy: Policy = DEFAULT_POLICY,
    policies: Mapping[str, Policy] | None = None,
    max_concurrency: int = DEFAULT_CONCURRENCY,
) -> "PlanGraph":
    """Return a graph with one node for each stage of the plan. Invoking it with `{"inputs": ...}` starts a run."""
    settings = GraphSettings(plan, handler, Policies(plan, policy, policies, max_concurrency, roles), ledger)
    if ledger is not None:
        require_a_ledger(plan, ledger)
    targets = {
        stage.id: [*(stage.parallel or ()), *([stage.for_each.start] if stage.for_each else ())]
        for stage in plan.stages
    }
    for edge in plan.edges:
        targets[edge.source].append(edge.target)
    builder = StateGraph(State)
    for stage, reached in targets.items():
        node: Any = RunnableLambda(partial(_node, stage), partial(_anode, stage), name="dispatch")
        drawn = dict.fromkeys(END if name in ENDS else node_name(name) for name in reached)
        builder.add_node(node_name(stage), node, destinations=tuple(drawn))
    builder.add_conditional_edges(START, _enter, list(map(node_name, targets)))
    parts = {key: value for key, value in vars(builder.compile(checkpointer)).items() if not key.startswith("__")}
    # The settings go on the class, since `with_config` copies only what LangGraph knows of.
    return cast(PlanGraph, type(PlanGraph.__name__, (PlanGraph,), {"_settings": settings})(**parts))


class PlanGraph(CompiledStateGraph[State, None, State, State]):
    """A compiled LangGraph graph that can also say how its run stands."""

    _settings: GraphSettings

    def status(self, config: RunnableConfig) -> Status:
        """Say what is running, waiting, finished and spent in this thread. Asking starts nothing."""
        return run_blocking(self._status(config, Threads()))

    async def astatus(self, config: RunnableConfig) -> Status:
        return await self._status(config, Tasks())

    def current(self, config: RunnableConfig) -> Run:
        """Return the thread's run as it stands, with its whole record. Asking starts nothing."""
        return Run(run_blocking(self._open(config, Threads())).state)

    async def acurrent(self, config: RunnableConfig) -> Run:
        return Run((await self._open(config, Tasks())).state)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return run_blocking(self._with_run(super().get_state(config, subgraphs=subgraphs), config, Threads()))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await self._with_run(await super().aget_state(config, subgraphs=subgraphs), config, Tasks())

    def get_state_history(self, config: RunnableConfig, **options: Any) -> Iterator[StateSnapshot]:
        for snapshot in super().get_state_history(config, **options):
            yield run_blocking(self._with_ended_run(snapshot, config, Threads()))

    async def aget_state_history(self, config: RunnableConfig, **options: Any) -> AsyncIterator[StateSnapshot]:
        async for snapshot in super().aget_state_history(config, **options):
            yield await self._with_ended_run(snapshot, config, Tasks())

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return RootModel[GraphInput]

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return TypeAdapter(GraphInput).json_schema()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        call = self._invocation(config, self._threads())
        return run_blocking(_result(super().invoke(input, config, invocation=call, **options), call))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        call = self._invocation(config, Tasks())
        return await _result(await super().ainvoke(input, config, invocation=call, **options), call)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call = options.pop("invocation", None) or self._invocation(config, self._threads())
        try:
            given = run_blocking(call.begin(input, {"configurable": self._configurable(config)}))
            if not call.has_handed_over:
                chunks = super().stream(given, self._config_for(call, config), **options | durable(call.store))
                yield from _stopping(call, chunks)
        except BaseException as error:
            run_blocking(call.finish(error))
            raise
        run_blocking(call.finish(None))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call = options.pop("invocation", None) or self._invocation(config, Tasks())
        try:
            given = await call.begin(input, {"configurable": self._configurable(config)})
            if not call.has_handed_over:
                chunks: Any = super().astream(given, self._config_for(call, config), **options | durable(call.store))
                async with aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
        except BaseException as error:
            await call.finish(error)
            raise
        await call.finish(None)

    def _threads(self) -> Threads:
        return Threads(self._settings.policies.max_concurrency)

    def _configurable(self, given: RunnableConfig | None) -> dict[str, Any]:
        """A call that names no thread has the settings of the node that makes it."""
        settings = (self.config or {}).get("configurable", {}) | (given or {}).get("configurable", {})
        around = var_child_runnable_config.get() or {}
        return settings if "thread_id" in settings else around.get("configurable", {}) | settings

    def _invocation(self, config: RunnableConfig | None, concurrency: Concurrency) -> Invocation:
        merged = (var_child_runnable_config.get() or {}) | (self.config or {}) | (config or {})
        is_nested = bool(self._configurable(config).get("checkpoint_ns"))
        kind = NestedInvocation if is_nested else TopLevelInvocation
        return kind(self._settings, concurrency, self._store(config, concurrency), merged.get("recursion_limit"))

    def _config_for(self, call: Invocation, given: RunnableConfig | None) -> RunnableConfig:
        settings = self._configurable(given) | {_INVOCATION: call}
        if isinstance(call, TopLevelInvocation):
            # An answer may name the checkpoint at which it was asked for, but a run goes on only from its latest.
            settings = {key: value for key, value in settings.items() if key not in ("checkpoint_id", "checkpoint_map")}
        return {**(given or {}), "recursion_limit": _NO_RECURSION_LIMIT, "configurable": settings}

    def _store(self, config: RunnableConfig | None, concurrency: Concurrency) -> ThreadStore | None:
        settings = self._configurable(config)
        saver = saver_in({"configurable": settings}) or (None if settings.get("checkpoint_ns") else self.checkpointer)
        if not isinstance(saver, BaseCheckpointSaver):
            return None
        if "thread_id" not in settings:
            raise ValueError('a graph with a checkpointer needs the config {"configurable": {"thread_id": ...}}')
        return ThreadStore(saver, str(settings["thread_id"]), concurrency)

    async def _open(self, config: RunnableConfig, concurrency: Concurrency) -> ThreadRun:
        if (store := self._store(config, concurrency)) is None:
            raise ValueError("only a graph with a checkpointer keeps its run")
        thread = ThreadRun(self._settings, await open_journal(store, self._settings.plan), concurrency)
        thread.driver.questions.expire(time.time())
        return thread

    async def _status(self, config: RunnableConfig, concurrency: Concurrency) -> Status:
        thread = await self._open(config, concurrency)
        # A call may end, and give up its lease, between the reading of the journal and the look at its process.
        while not (is_live := await thread.is_live()) and thread.journal.lease and await thread.refresh():
            thread.driver.questions.expire(time.time())
        return status_of(thread.state, is_live=is_live)

    async def _with_run(self, snapshot: StateSnapshot, config: RunnableConfig, how: Concurrency) -> StateSnapshot:
        """Give the snapshot the values that no checkpoint holds. Only the run's own plan can tell `artifacts`."""
        if snapshot.created_at is None or (store := self._store(config, how)) is None:
            return snapshot
        place, cursor = snapshot.config["configurable"], snapshot.values.get("journal", {})
        is_past = bool(config["configurable"].get("checkpoint_id"))
        if not (is_past or place["checkpoint_ns"]):
            journal = await open_journal(store, self._settings.plan)
        elif cursor.get("thread_version") in JOURNAL_VERSIONS:
            checkpoint = await store.latest(place["checkpoint_ns"], place["checkpoint_id"])
            await (journal := Journal(store, cursor["name"])).load(cursor, checkpoint, is_past=is_past)
        else:
            return snapshot
        if journal.origin is None:
            return snapshot
        if (held := journal.saved).digest != self._settings.plan.digest:
            saved = held.to_dict()
            return snapshot._replace(values=snapshot.values | {"inputs": saved["inputs"], "run": saved})
        return snapshot._replace(values=snapshot.values | values_of(ThreadRun(self._settings, journal, how).state))

    async def _with_ended_run(self, snapshot: StateSnapshot, config: RunnableConfig, how: Concurrency) -> StateSnapshot:
        if snapshot.values.get("status", "running") == "running" or snapshot.next:
            return snapshot
        try:
            exact = config["configurable"] | snapshot.config["configurable"]
            return await self._with_run(snapshot, {"configurable": exact}, how)
        except ThreadPruned:
            return snapshot


def _stopping(call: Invocation, chunks: Any) -> Iterator[Any]:
    """Yield the chunks, and stop the call when its caller does. LangGraph waits for a node before it passes that on."""
    with closing(chunks):
        while True:
            with on_ctrl_c(call.hear_ctrl_c):
                try:
                    chunk = next(chunks)
                except StopIteration:
                    return
            try:
                yield chunk
            except GeneratorExit:
                call.stop()
                raise


def _enter(state: State) -> Any:
    return next_nodes(state["journal"])


def _node(stage: str, sent: Any, config: RunnableConfig) -> Any:
    return run_blocking(_anode(stage, sent, config))


async def _anode(stage: str, sent: Any, config: RunnableConfig) -> Any:
    return await config["configurable"][_INVOCATION].run_node(stage, sent, config)


async def _result(result: Any, call: Invocation) -> Any:
    """A call's result gains the values that no checkpoint holds, and loses the cursor."""
    state = getattr(result, "value", result)
    if call.has_handed_over and state is None:
        values = await call.final_values(None)
        return values if result is None else replace(result, value=values)
    if isinstance(state, dict) and (cursor := state.pop("journal", None)) and "run" not in state:
        state |= await call.final_values(cursor)
    return result

"""The graph that a caller holds. LangGraph stores an input before any node sees it, so it is checked on the way in."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Final, cast

from attrs import frozen
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateSnapshot

from plan_compiler.base.errors import RunError
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.engines.langgraph.dispatch import Engine
from plan_compiler.engines.langgraph.invocation import Invocation, Sent, next_nodes
from plan_compiler.engines.langgraph.step_graph import durable, saver_in, thread_of
from plan_compiler.engines.langgraph.thread_format import (
    Journal,
    Reader,
    Saver,
    State,
    journal_of_version_1,
    node_name,
    whole,
)
from plan_compiler.engines.outcomes import Handler, summary_of
from plan_compiler.engines.policy import DEFAULT_CONCURRENCY, DEFAULT_POLICY, Policies, Policy
from plan_compiler.engines.schedule import Status, status_of
from plan_compiler.plan.model import ENDS
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.run import Run
from plan_compiler.runtime.saved_runs import steps_lacking

_INVOCATION: Final = "plan_compiler_invocation"
# Every run of a compiled plan ends, so LangGraph need not count.
_NO_RECURSION_LIMIT: Final = 2**53


def build_graph(
    plan: CompiledPlan,
    handler: Handler,
    *,
    checkpointer: Saver | None = None,
    policy: Policy = DEFAULT_POLICY,
    policies: Mapping[str, Policy] | None = None,
    max_concurrency: int = DEFAULT_CONCURRENCY,
) -> "PlanGraph":
    """One node for each stage. Invoke it with `{"inputs": ...}`, `{"from_run": ...}`, an answer, or None to resume."""
    engine = Engine(plan, handler, Policies(plan, policy, policies, max_concurrency))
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

    def enter(state: State) -> Any:
        return next_nodes(state["journal"]) if "journal" in state else _node_of_version_1(plan, state)

    builder.add_conditional_edges(START, enter, list(map(node_name, targets)))
    parts = {key: value for key, value in vars(builder.compile(checkpointer)).items() if not key.startswith("__")}
    # On the class, since `with_config` copies only what LangGraph knows of.
    return cast(PlanGraph, type(PlanGraph.__name__, (PlanGraph,), {"_engine": engine})(**parts))


@frozen
class _Thread:
    snapshot: StateSnapshot
    #: None if it has never had a run.
    journal: Journal | None

    @property
    def is_unfinished(self) -> bool:
        return self.snapshot.values.get("status") == "running"


class PlanGraph(CompiledStateGraph[State, None, State, State]):
    """A compiled LangGraph graph that can also say how its run stands."""

    _engine: Engine

    def status(self, config: RunnableConfig) -> Status:
        """What is running, waiting and finished in this thread, as far as it is stored."""
        return self._status(self._thread(config))

    async def astatus(self, config: RunnableConfig) -> Status:
        return self._status(await self._athread(config))

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return self._filled_in(self._thread(config, subgraphs))

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return self._filled_in(await self._athread(config, subgraphs))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        call = Invocation(self._engine)
        return _result(super().invoke(input, config, invocation=call, **options), call)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        call = Invocation(self._engine)
        return _result(await super().ainvoke(input, config, invocation=call, **options), call)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call = options.pop("invocation", None) or Invocation(self._engine)
        config, saver = self._configured(call, config)
        thread = self._thread(config) if saver and not call.is_nested else None
        given = self._admitted(call, input, config, thread)
        with call.with_threads():
            yield from super().stream(given, config, **options | durable(saver))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call = options.pop("invocation", None) or Invocation(self._engine)
        config, saver = self._configured(call, config)
        thread = await self._athread(config) if saver and not call.is_nested else None
        chunks: Any = super().astream(self._admitted(call, input, config, thread), config, **options | durable(saver))
        async with call.with_tasks(), aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    def _configured(self, call: Invocation, given: RunnableConfig | None) -> tuple[RunnableConfig, Saver | None]:
        around, own, given = var_child_runnable_config.get() or {}, self.config or {}, given or {}
        settings = own.get("configurable", {}) | given.get("configurable", {})
        if "thread_id" not in settings:
            settings = around.get("configurable", {}) | settings
        config: RunnableConfig = {
            **given,
            "recursion_limit": _NO_RECURSION_LIMIT,
            "configurable": settings | {_INVOCATION: call},
        }
        call.recursion_limit = (around | own | given).get("recursion_limit")
        call.is_nested = bool(settings.get("checkpoint_ns"))
        if call.is_nested:
            return config, saver_in(config)
        if (saver := self._saver(config)) and "thread_id" not in settings:
            raise ValueError('a graph with a checkpointer needs the config {"configurable": {"thread_id": ...}}')
        return config, saver

    def _saver(self, config: RunnableConfig) -> Saver | None:
        return saver_in(config) or (self.checkpointer if isinstance(self.checkpointer, BaseCheckpointSaver) else None)

    def _thread(self, config: RunnableConfig, subgraphs: bool = False) -> _Thread:
        snapshot = super().get_state(config, subgraphs=subgraphs)
        if reader := _reader(snapshot):
            return _Thread(snapshot, reader.read(*self._place(config, snapshot)))
        return _Thread(snapshot, self._stored_whole(snapshot))

    async def _athread(self, config: RunnableConfig, subgraphs: bool = False) -> _Thread:
        snapshot = await super().aget_state(config, subgraphs=subgraphs)
        if reader := _reader(snapshot):
            return _Thread(snapshot, await reader.aread(*self._place(config, snapshot)))
        return _Thread(snapshot, self._stored_whole(snapshot))

    def _place(self, config: RunnableConfig, snapshot: StateSnapshot) -> tuple[Saver, RunnableConfig]:
        namespace = snapshot.config["configurable"].get("checkpoint_ns", "")
        return cast(Saver, self._saver(config)), thread_of(snapshot.config, namespace)

    def _stored_whole(self, snapshot: StateSnapshot) -> Journal | None:
        if set(snapshot.next) - {START}:
            return journal_of_version_1(self._engine.plan, snapshot.values)
        return Journal(snapshot.values["run"]) if "run" in snapshot.values else None

    def _status(self, thread: _Thread) -> Status:
        if (journal := thread.journal) is None:
            raise RunError("this thread has no run")
        run, snapshot = journal.replay(self._engine.plan), thread.snapshot
        interrupts = journal.interrupts
        if journal.last_page is None and snapshot.interrupts and run.ready:
            interrupts = {run.ready[0].id: list(snapshot.interrupts)}
        status = status_of(run, journal.under_way, journal.questions | dict.fromkeys(interrupts))
        status["waiting"] |= {step: found[0].value for step, found in interrupts.items() if found and run.ready}
        return status

    def _filled_in(self, thread: _Thread) -> StateSnapshot:
        journal, snapshot = thread.journal, thread.snapshot
        if journal and journal.last_page and journal.saved["digest"] == self._engine.plan.digest:
            return snapshot._replace(values=snapshot.values | whole(journal.replay(self._engine.plan)))
        return snapshot

    def _admitted(self, call: Invocation, given: Any, config: RunnableConfig, thread: _Thread | None) -> Any:
        """What to hand LangGraph."""
        plan = self._engine.plan
        if given is None or isinstance(given, Command):
            return self._resuming(call, given, config, thread) if thread else given
        if not isinstance(given, Mapping):
            raise RunError('a graph takes {"inputs": ...} to start a run, or None to resume one')
        if not call.is_nested:
            _refuse_slips(given)
        unfinished = thread.journal if thread and thread.is_unfinished else None
        if given.get("from_run") is not None:
            run = _carried_over(plan, given["from_run"], unfinished)
        else:
            run = plan.start(given.get("inputs"))
            if thread and unfinished:
                if unfinished.replay(plan).to_dict()["inputs"] != run.to_dict()["inputs"]:
                    raise RunError("this thread has an unfinished run on other inputs; resume it, or use a new thread")
                return self._resuming(call, None, config, thread)
        return call.open(Journal(run.to_dict()), run).turn_page()

    def _resuming(
        self, call: Invocation, given: Command[Any] | None, config: RunnableConfig, thread: _Thread
    ) -> Command[Any] | None:
        plan, journal, snapshot = self._engine.plan, thread.journal, thread.snapshot
        if journal is None:
            if snapshot.created_at is None:
                raise RunError('this thread has no run; start one with {"inputs": ...}')
            return given
        run = journal.replay(plan)
        if "journal" not in snapshot.values:
            return _mending_version_1(run, given, snapshot)
        if config["configurable"].get("checkpoint_id"):
            # Going back in time does the later steps again, so it must not find their results.
            journal.tickets = {step: ticket for step, ticket in journal.tickets.items() if step in journal.questions}
        dispatcher = call.open(journal, run)
        if given is None or given.resume is None:
            dispatcher.wake(list(journal.interrupts))
            return given
        # LangGraph is not given the answer: it would keep it, and might hand it to a later question.
        dispatcher.answer(given.resume)
        return replace(given, resume=None) if given.update or given.goto else None


def _node(stage: str, sent: Sent, config: RunnableConfig) -> Any:
    return config["configurable"][_INVOCATION].node(stage, sent, config)


async def _anode(stage: str, sent: Sent, config: RunnableConfig) -> Any:
    return await config["configurable"][_INVOCATION].anode(stage, sent, config)


def _mending_version_1(run: Run, given: Command[Any] | None, snapshot: StateSnapshot) -> Command[Any] | None:
    """It could get stuck on an input that it had refused, and in its first stage it had no `status`."""
    if snapshot.values.get("status") == "running":
        if any(task.name == START and task.error for task in snapshot.tasks):
            return replace(given or Command(), goto=node_name(run.ready[0].stage.id))
    elif run.ready:
        return replace(given or Command(), update=summary_of(run))
    return given


def _node_of_version_1(plan: CompiledPlan, state: Mapping[str, Any]) -> str:
    return node_name(journal_of_version_1(plan, state).replay(plan).ready[0].stage.id)


def _reader(snapshot: StateSnapshot) -> Reader | None:
    """None where the state has the whole run."""
    if "journal" not in snapshot.values:
        return None
    reader = Reader(snapshot.values["journal"])
    return None if "run" in snapshot.values else reader


def _refuse_slips(given: Mapping[str, Any]) -> None:
    """LangGraph ignores an unknown key, so a mistyped `from_run` would do all the work again."""
    if "from_run" not in given:
        for key in given:
            if meant := Misspelling(str(key), ["from_run"]).slips():
                raise RunError(f"a graph takes no {quote(str(key))}; write {one_of(meant)}")


def _carried_over(plan: CompiledPlan, given: Run | Mapping[str, Any], unfinished: Journal | None) -> Run:
    """A copy, so that the caller's run is untouched."""
    run = plan.resume(given.to_dict() if isinstance(given, Run) else given)
    if unfinished is None:
        return run
    if under_way := unfinished.under_way:
        raise RunError(f"a run cannot be carried over while {names(under_way)} is under way; resume the thread first")
    if lost := steps_lacking(run.to_dict(), unfinished.saved):
        raise RunError(
            f"this thread has a result or a start of {names(lost)}, which the given run lacks; take its latest `run`"
        )
    return run


def _result(result: Any, call: Invocation) -> Any:
    """With the keys that an unfinished run does not store, and without the journal."""
    state = getattr(result, "value", result)
    if isinstance(state, dict) and state.pop("journal", None) and "run" not in state and call.dispatcher:
        state |= whole(call.dispatcher.run)
    return result

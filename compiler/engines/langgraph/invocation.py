"""One call of a graph: what each of its nodes does, and the steps that are at work between them."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Send, interrupt

from plan_compiler.base.errors import RunError
from plan_compiler.engines.langgraph.dispatch import Dispatcher, Engine
from plan_compiler.engines.langgraph.spent_answers import aspending_answer, spending_answer
from plan_compiler.engines.langgraph.step_graph import Ended, Job, Stop, saver_in, thread_of
from plan_compiler.engines.langgraph.thread_format import (
    Journal,
    Page,
    Reader,
    Saver,
    State,
    journal_of_version_1,
    node_name,
)
from plan_compiler.runtime.run import Run

#: What a node is sent: the id of the latest page. In a thread of version 1, the state.
Sent: TypeAlias = str | State


class Invocation:
    def __init__(self, engine: Engine) -> None:
        self.dispatcher: Dispatcher | None = None
        self.recursion_limit: int | None = None
        #: As a node of another graph, it gets its answers from that one.
        self.is_nested = False
        self._engine, self._stop = engine, Stop()
        self._threads = ThreadPoolExecutor(engine.policies.max_concurrency)
        self._ended_threads: SimpleQueue[Future[Ended]] = SimpleQueue()
        self._tasks: set[asyncio.Task[Ended]] = set()
        self._ended_tasks: asyncio.Queue[asyncio.Task[Ended]] = asyncio.Queue()

    def open(self, journal: Journal, run: Run | None = None) -> Dispatcher:
        run = run or journal.replay(self._engine.plan)
        self.dispatcher = Dispatcher(self._engine, run, journal, self._stop, self.recursion_limit)
        return self.dispatcher

    @contextmanager
    def with_threads(self) -> Iterator[None]:
        """No handler outlasts the call. One that ends after the last node stores its result for the next call."""
        with self._threads:
            try:
                yield
            finally:
                self._stop.set()

    @asynccontextmanager
    async def with_tasks(self) -> AsyncIterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            for task in self._tasks:
                task.cancel()
            raise
        finally:
            self._stop.set()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def node(self, stage: str, sent: Sent, config: RunnableConfig) -> Command[str]:
        """Starts a step of its stage. Then, unless another can start, it waits until any step has ended."""
        if not isinstance(sent, str):
            dispatcher, first = self._open_version_1(sent, config)
            dispatcher.settle(Ended(first.step.id, first.tries(config)))
            return _go_on(dispatcher)
        dispatcher = self._open_at(sent) or self.open(Reader(sent).read(*_stored(config)))
        if dispatcher.only_waits:
            with spending_answer(config) if self.is_nested else nullcontext():
                self._ask(dispatcher)
        job = dispatcher.start(stage, config)
        if job and len(dispatcher.at_work) == 1 and dispatcher.is_held_up:
            # A step that runs alone stays in the caller's thread.
            dispatcher.settle(job.run())
        elif job:
            self._threads.submit(copy_context().run, job.run).add_done_callback(self._ended_threads.put)
        while not self._ended_threads.empty() or dispatcher.is_held_up:
            dispatcher.settle(self._ended_threads.get().result())
        return _go_on(dispatcher)

    async def anode(self, stage: str, sent: Sent, config: RunnableConfig) -> Command[str]:
        if not isinstance(sent, str):
            dispatcher, first = self._open_version_1(sent, config)
            dispatcher.settle(Ended(first.step.id, await first.atries(config)))
            return _go_on(dispatcher)
        dispatcher = self._open_at(sent) or self.open(await Reader(sent).aread(*_stored(config)))
        if dispatcher.only_waits:
            async with aspending_answer(config) if self.is_nested else nullcontext():
                self._ask(dispatcher)
        if job := dispatcher.start(stage, config):
            self._tasks.add(task := asyncio.create_task(job.arun()))
            task.add_done_callback(self._ended_tasks.put_nowait)
        while not self._ended_tasks.empty() or dispatcher.is_held_up:
            self._tasks.remove(task := await self._ended_tasks.get())
            dispatcher.settle(task.result())
        return _go_on(dispatcher)

    def _open_at(self, page: str) -> Dispatcher | None:
        return self.dispatcher if self.dispatcher and self.dispatcher.journal.last_page == page else None

    def _open_version_1(self, state: State, config: RunnableConfig) -> tuple[Dispatcher, Job]:
        """Its step is done in the node itself, to which its interrupts and its handler's checkpoints belong."""
        dispatcher = self.open(journal_of_version_1(self._engine.plan, state))
        return dispatcher, dispatcher.job(dispatcher.run.ready[0], config)

    def _ask(self, dispatcher: Dispatcher) -> None:
        asked = dispatcher.asked()
        if not (self.is_nested and asked):
            raise GraphInterrupt([found for _, found in asked])
        step, found = asked[0]
        dispatcher.take_answers([(step, found, interrupt(found.value))])


def next_nodes(page: Page) -> list[Send]:
    """Sent, since an edge would add a channel for each stage to every later checkpoint."""
    return [] if page["next"] is None else [Send(node_name(page["next"]), page["id"])]


def _go_on(dispatcher: Dispatcher) -> Command[Any]:
    update = dispatcher.turn_page()
    return Command(update=update, goto=next_nodes(update["journal"]))


def _stored(node: RunnableConfig) -> tuple[Saver, RunnableConfig]:
    if (saver := saver_in(node)) is None:
        raise RunError("a run can be resumed only with a checkpointer")
    return saver, thread_of(node, node["configurable"]["checkpoint_ns"].rpartition("|")[0])

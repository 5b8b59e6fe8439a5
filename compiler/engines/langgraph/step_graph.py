"""A try runs as a small graph of its own.

Its checkpoints lie under the step's ticket, whichever node starts it. So `interrupt()` and a handler's own graphs
resume where they were.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, TypedDict, TypeVar, cast

from attrs import define
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP, CONFIG_KEY_RESUMING, CONFIG_KEY_SCRATCHPAD
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt

from plan_compiler.base.json_values import Json, NotJson, plain_copy
from plan_compiler.engines.action import Action
from plan_compiler.engines.claims import atry_action, try_action
from plan_compiler.engines.langgraph.concurrency import Concurrency, Threads, run_blocking
from plan_compiler.engines.langgraph.graph_state import node_name
from plan_compiler.engines.langgraph.journal import HandlerState, Reply
from plan_compiler.engines.langgraph.thread_run import GraphSettings
from plan_compiler.engines.langgraph.thread_store import ThreadStore, durable
from plan_compiler.engines.tries import TryResult, as_stopped, atry_until_cancelled, try_step
from plan_compiler.plan.bounds import as_written
from plan_compiler.runtime.events import TryEnding
from plan_compiler.runtime.step import Step

_T = TypeVar("_T")

NOT_CALLED: Final[TryResult] = {"ending": TryEnding.SKIPPED, "cost": 0}

# A saver copies no key that starts with two underscores into a checkpoint's metadata.
_JOB: Final = "__plan_compiler_job"


class _CutOff(Exception):
    """Leaves a step's graph unfinished, so that the next try resumes it."""


@define(eq=False)
class Job:
    """One try of a step. It calls `on_end` once, with the interrupts too if its handler raised any."""

    step: Step
    settings: GraphSettings
    #: What the try must claim in the ledger before it calls the handler.
    claim: Action | None
    state: HandlerState
    #: The step may have checkpoints already.
    is_reopened: bool
    #: The try before this one was cut off, so the handler may have had its replies already.
    was_cut_off: bool
    #: The handler may be called several times in this try, to give it replies that it has had before.
    may_be_repeated: bool
    #: The config of the node that starts the try.
    node: RunnableConfig
    #: The caller's, since the plan's own is not meant for a handler's graphs.
    recursion_limit: int | None
    concurrency: Concurrency
    store: ThreadStore | None
    on_end: Callable[["Job", TryResult, list[Interrupt] | None], Awaitable[None]]
    _outcome: TryResult | None = None
    _interrupts: list[Interrupt] | None = None
    # The id of the first `interrupt()` in the handler itself, as against one in a graph that it calls.
    _first_own_interrupt: str = ""
    _is_stopped: bool = False
    # What `stop` cancels. That is never the step's graph, which would drop the handler's answer.
    _task: asyncio.Task[Any] | None = None

    @property
    def is_awaited(self) -> bool:
        return self._task is not None

    async def run(self) -> None:
        ledger, claim = self.settings.ledger, self.claim
        if not (ledger and claim):
            await self._make(self.step)
        else:
            if isinstance(self.concurrency, Threads):
                outcome = try_action(ledger, claim, self.step, self._make_blocking, lambda: self._is_stopped)
            else:
                outcome = await self._stoppable(atry_action(ledger, claim, self.step, self._make))
            await self.on_end(self, self._outcome or outcome, self._interrupts)

    def stop(self) -> None:
        """Cancel an async handler, or keep one from being called. Any thread may call this, any number of times."""
        self._is_stopped = True
        if task := self._task:
            # The event loop may have been closed meanwhile.
            with suppress(RuntimeError):
                task.get_loop().call_soon_threadsafe(self._cancel_if_stopped)

    def charged(self, outcome: TryResult) -> TryResult:
        """Return the outcome with what the handler charged before it was cut off."""
        charges = self.step.charges
        return outcome | {"cost": float(sum(map(as_written, charges)))} if charges else outcome

    async def work(self, config: RunnableConfig) -> None:
        """Call the handler as the graph's one node, and store the outcome before LangGraph writes anything more."""
        self._first_own_interrupt = Interrupt.from_ns(None, config["configurable"]["checkpoint_ns"]).id
        with self._seen_by_handler(config):
            outcome = NOT_CALLED if self._is_stopped else await self._call_handler()
        await self._end(outcome)
        if is_cut_short(outcome):
            raise _CutOff

    async def _make(self, step: Step) -> TryResult:
        """Resume the handler where it was. If its checkpoints are gone, it starts over and gets its replies again."""
        self.step, self._task = step, None
        with suppress(_CutOff):
            if self.is_reopened and self.store and await self.store.latest(self._namespace):
                replies = self.state["replies"]
                if replies and not self.was_cut_off:
                    await self._invoke(Command(resume={reply["id"]: reply["answer"] for reply in replies}), [])
                else:
                    await self._invoke(None, list(replies))
            if self._outcome is None:
                await self._invoke({"outcome": ""}, [*self.state["delivered"], *self.state["replies"]])
        assert self._outcome is not None
        # To the ledger, a handler that an `interrupt()` has stopped was cut off.
        return self._outcome if self._interrupts is None else {"ending": TryEnding.STOPPED}

    def _make_blocking(self, step: Step) -> TryResult:
        return run_blocking(self._make(step))

    async def _call_handler(self) -> TryResult:
        seconds = self.settings.policies.of(self.step.stage.kind).seconds
        given = self.settings.handler, self.step, seconds, (GraphBubbleUp,)
        if not isinstance(self.concurrency, Threads):
            return await asyncio.create_task(self._stoppable(atry_until_cancelled(*given)))
        try:
            outcome = try_step(*given, self._wait_for)
        except asyncio.CancelledError:
            if not self._is_stopped:
                raise
            return self.charged({"ending": TryEnding.STOPPED})
        # Ctrl-C reaches a handler's child processes too, so a failure after it says nothing about the step.
        return as_stopped(outcome) if self._is_stopped and "failure" in outcome else outcome

    def _wait_for(self, handler: Coroutine[Any, Any, None]) -> None:
        assert isinstance(self.concurrency, Threads)
        self.concurrency.on_event_loop(self._stoppable(handler)).result()

    async def _stoppable(self, coroutine: Awaitable[_T]) -> _T:
        self._task = asyncio.current_task()
        self._cancel_if_stopped()
        try:
            return await coroutine
        finally:
            self._task = None

    def _cancel_if_stopped(self) -> None:
        # A second cancellation would cut short what the handler does to end cleanly.
        if self._is_stopped and self._task and not self._task.cancelling():
            self._task.cancel()

    async def _invoke(self, given: object, replies: list[Reply]) -> None:
        config, options = self._config(is_resuming=not isinstance(given, dict)), durable(self.store)
        try:
            await self.concurrency.call(_GRAPH.invoke, _GRAPH.ainvoke, given, config, **options)
            return
        except GraphInterrupt as signal:
            interrupts = list(signal.args[0])
        replies = replies if self.may_be_repeated else []
        is_only_reply = len(replies) == 1 and not self.state["delivered"]
        if is_only_reply and [found.id for found in interrupts] == [self._first_own_interrupt]:
            # As anywhere in LangGraph, this one goes by its position, whatever its value is this time.
            await self._invoke(Command(resume={self._first_own_interrupt: replies[0]["answer"]}), [])
        elif answers := _take_replies(interrupts, replies):
            await self._invoke(Command(resume=answers), replies)
        else:
            self._interrupts = interrupts
            await self._end(self.charged({"question": question_in(interrupts[0]) if interrupts else None}))

    async def _end(self, outcome: TryResult) -> None:
        self._outcome = outcome
        # The ledger hears of a claimed action first, so that it has the result if the process dies in between.
        if self.claim is None:
            await self.on_end(self, outcome, self._interrupts)

    @property
    def _namespace(self) -> str:
        return step_namespace(namespace_around(self.node), self.step.stage.id, self.state["ticket"])

    def _config(self, *, is_resuming: bool) -> RunnableConfig:
        # Without these two keys, a handler's `interrupt()` cannot pick up an answer that an outer graph still holds.
        hidden = (CONFIG_KEY_SCRATCHPAD, CONFIG_KEY_RESUME_MAP)
        settings = {key: value for key, value in self.node["configurable"].items() if key not in hidden}
        own = {"checkpoint_ns": self._namespace, CONFIG_KEY_RESUMING: is_resuming, _JOB: self}
        return {**self.node, "configurable": settings | own}

    @contextmanager
    def _seen_by_handler(self, config: RunnableConfig) -> Iterator[None]:
        """What a handler streams comes from the stage's node, as if there were no graph between them."""
        runtime = {key: value for key, value in self.node["configurable"].items() if isinstance(value, Runtime)}
        seen: dict[str, Any] = {
            **{key: value for key, value in config.items() if key != "recursion_limit"},
            "metadata": {**config["metadata"], **self.node["metadata"]},
            "configurable": config["configurable"] | runtime,
        }
        if self.recursion_limit:
            seen["recursion_limit"] = self.recursion_limit
        token = var_child_runnable_config.set(cast(RunnableConfig, seen))
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)


def is_cut_short(outcome: TryResult) -> bool:
    """Tell whether the step's next try goes on where this one's handler was."""
    return outcome.get("ending") in (TryEnding.STOPPED, TryEnding.SKIPPED)


def question_in(interrupt: Interrupt) -> Json:
    """The run's record holds only JSON, so any other value of an interrupt stands there as text."""
    try:
        return plain_copy(interrupt.value)
    except NotJson:
        return repr(interrupt.value)


def namespace_around(node: RunnableConfig) -> str:
    """A node's checkpoint namespace begins with that of the graph to which it belongs."""
    return str(node["configurable"]["checkpoint_ns"]).rpartition("|")[0]


def step_namespace(around: str, stage: str, ticket: str) -> str:
    return f"{around}{'|' if around else ''}{node_name(stage)}:{ticket}"


def _take_replies(interrupts: list[Interrupt], replies: list[Reply]) -> dict[str, Any]:
    """Each interrupt gets the reply that the same question has had, if any. That reply leaves the list."""
    questions, answers = [question_in(found) for found in interrupts], {}
    for found, question in zip(interrupts, questions, strict=True):
        # After a fresh start the ids are new, so two equal questions cannot be told apart.
        is_plain = questions.count(question) == 1
        for reply in replies:
            if reply["question"] == question and (is_plain or reply["id"] == found.id):
                answers[found.id] = reply["answer"]
                replies.remove(reply)
                break
    return answers


class _StepState(TypedDict):
    #: A thread of version 2 kept the step's outcome here.
    outcome: str


def _work(_: _StepState, config: RunnableConfig) -> None:
    run_blocking(config["configurable"][_JOB].work(config))


async def _awork(_: _StepState, config: RunnableConfig) -> None:
    await config["configurable"][_JOB].work(config)


_GRAPH: Final[Any] = (
    StateGraph(_StepState).add_node("work", RunnableLambda(_work, _awork)).add_edge(START, "work").compile(name="step")
)

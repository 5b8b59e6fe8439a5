"""One step with all its tries, as a small graph of its own.

Its checkpoints lie under the step's ticket, whichever node starts it. So `interrupt()` and a handler's own graphs
resume where they were, and a result is stored as soon as it is there.
"""

import asyncio
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, TypedDict, cast

from attrs import evolve, frozen
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt

from plan_compiler.engines.langgraph.thread_format import Saver, node_name
from plan_compiler.engines.outcomes import Handler, TryResult
from plan_compiler.engines.policy import Policy
from plan_compiler.engines.schedule import next_try
from plan_compiler.engines.tries import atry_step, try_step
from plan_compiler.runtime.run import Step

_JOB: Final = "plan_compiler_job"


class _GivenUp(Exception):
    """No try may start any more. It is raised so that no outcome is stored."""

    def __init__(self, last_failure: str | None) -> None:
        self.last_failure = last_failure


class Stop:
    """Once it is set no try starts, and every pause ends."""

    def __init__(self) -> None:
        self._for_threads, self._for_tasks = threading.Event(), asyncio.Event()

    def set(self) -> None:
        self._for_threads.set()
        self._for_tasks.set()

    def pause(self, seconds: float, last_failure: str | None) -> None:
        if self._for_threads.wait(seconds):
            raise _GivenUp(last_failure)

    async def apause(self, seconds: float, last_failure: str | None) -> None:
        if seconds:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._for_tasks.wait(), seconds)
        self.pause(0, last_failure)


@frozen
class Ended:
    step: str
    #: Empty if it was given up.
    outcome: TryResult
    interrupts: list[Interrupt] | None = None
    #: If it was given up between two tries.
    last_failure: str | None = None


@frozen
class Job:
    step: Step
    handler: Handler
    policy: Policy
    stop: Stop
    #: The config of the node that starts it.
    node: RunnableConfig
    #: The caller's, since the plan's own is not meant for a handler's graphs.
    recursion_limit: int | None
    ticket: str = ""
    #: Whether it may have checkpoints already.
    is_reopened: bool = False
    #: For its handler's `interrupt()` calls, by their ids.
    answers: dict[str, Any] | None = None

    def run(self) -> Ended:
        config, saver = self._config(), saver_in(self.node)
        has_begun = bool(saver and self.is_reopened and saver.get_tuple(_address(config)))
        try:
            return self._ended(_GRAPH.invoke(self._input(has_begun), config, **durable(saver)))
        except (GraphInterrupt, _GivenUp) as signal:
            return self._stopped(signal)

    async def arun(self) -> Ended:
        config, saver = self._config(), saver_in(self.node)
        has_begun = bool(saver and self.is_reopened and await saver.aget_tuple(_address(config)))
        try:
            return self._ended(await _GRAPH.ainvoke(self._input(has_begun), config, **durable(saver)))
        except (GraphInterrupt, _GivenUp) as signal:
            return self._stopped(signal)

    def tries(self, config: RunnableConfig) -> TryResult:
        step = self.step
        self.stop.pause(0, None)
        while True:
            with self._seen_by_handler(config):
                outcome = try_step(self.handler, step, self.policy.seconds, (GraphBubbleUp,))
            if (again := next_try(self.policy, step, outcome)) is None:
                return outcome
            self.stop.pause(again.pause, outcome["failure"])
            step = evolve(self.step, attempt=again.attempt, feedback=again.feedback)

    async def atries(self, config: RunnableConfig) -> TryResult:
        step = self.step
        self.stop.pause(0, None)
        while True:
            with self._seen_by_handler(config):
                outcome = await atry_step(self.handler, step, self.policy.seconds, (GraphBubbleUp,))
            if (again := next_try(self.policy, step, outcome)) is None:
                return outcome
            await self.stop.apause(again.pause, outcome["failure"])
            step = evolve(self.step, attempt=again.attempt, feedback=again.feedback)

    def _config(self) -> RunnableConfig:
        around, bar, _ = self.node["configurable"]["checkpoint_ns"].rpartition("|")
        own = {"checkpoint_ns": f"{around}{bar}{node_name(self.step.stage.id)}:{self.ticket}", _JOB: self}
        return {**self.node, "configurable": self.node["configurable"] | own}

    def _input(self, has_begun: bool) -> Any:
        if not has_begun:
            return {"outcome": ""}
        return Command(resume=self.answers) if self.answers else None

    def _ended(self, state: dict[str, Any]) -> Ended:
        return Ended(self.step.id, json.loads(state["outcome"]))

    def _stopped(self, signal: Exception) -> Ended:
        if isinstance(signal, _GivenUp):
            return Ended(self.step.id, {}, last_failure=signal.last_failure)
        return Ended(self.step.id, {"question": None}, list(signal.args[0]))

    @contextmanager
    def _seen_by_handler(self, config: RunnableConfig) -> Iterator[None]:
        """What it streams comes from the stage's node, as if there were no graph between them."""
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


def saver_in(config: RunnableConfig) -> Saver | None:
    """The checkpointer that LangGraph hands down to a node."""
    settings = config.get("configurable", {}).values()
    return next((value for value in settings if isinstance(value, BaseCheckpointSaver)), None)


def thread_of(config: RunnableConfig, namespace: str) -> RunnableConfig:
    return {"configurable": {"thread_id": str(config["configurable"]["thread_id"]), "checkpoint_ns": namespace}}


def durable(saver: Saver | None) -> dict[str, Any]:
    """By default a checkpoint is written while the next node runs, so a crash could lose a finished step."""
    return {"durability": "sync"} if saver else {}


def _address(config: RunnableConfig) -> RunnableConfig:
    return thread_of(config, config["configurable"]["checkpoint_ns"])


class _State(TypedDict):
    #: As JSON text.
    outcome: str


def _work(_: _State, config: RunnableConfig) -> _State:
    return {"outcome": json.dumps(config["configurable"][_JOB].tries(config))}


async def _awork(_: _State, config: RunnableConfig) -> _State:
    return {"outcome": json.dumps(await config["configurable"][_JOB].atries(config))}


_GRAPH: Final[Any] = (
    StateGraph(_State).add_node("work", RunnableLambda(_work, _awork)).add_edge(START, "work").compile(name="step")
)

"""This module has one call of a graph, from the moment that it has the lease: what each node does, and how it ends."""

import time
from abc import ABC, abstractmethod
from asyncio import CancelledError
from functools import partial
from itertools import chain
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command, Interrupt

from plan_compiler.engines.langgraph.concurrency import Concurrency
from plan_compiler.engines.langgraph.journal import HandlerState, Journal
from plan_compiler.engines.langgraph.questions import Inbox
from plan_compiler.engines.langgraph.state import Cursor, next_nodes, values_of
from plan_compiler.engines.langgraph.step_graph import Job, question_in
from plan_compiler.engines.langgraph.thread_run import POLL_SECONDS, GraphSettings, ThreadRun
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.engines.tries import TryResult, is_async
from plan_compiler.runtime.run import Run


class Invocation(ABC):
    """This is what the nodes of one call share. A subclass opens the journal and takes the caller's input."""

    _most_interrupts: int | None = None

    def __init__(
        self, settings: GraphSettings, concurrency: Concurrency, store: ThreadStore | None, recursion_limit: int | None
    ) -> None:
        self.settings, self.concurrency, self.store = settings, concurrency, store
        self._recursion_limit = recursion_limit
        #: The call has only left its answer for another call, which is at work on the thread.
        self.has_handed_over = False
        self.use(Journal(None))

    def use(self, journal: Journal) -> None:
        self.thread = ThreadRun(self.settings, journal, self.concurrency)
        self.inbox = Inbox(self.thread, self._most_interrupts)

    @abstractmethod
    async def begin(self, given: Any, config: RunnableConfig) -> Any:
        """The call takes its caller's input. The result is what LangGraph gets in its place."""

    async def run_node(self, stage: str, sent: Any, config: RunnableConfig) -> Command[Any]:
        """A node starts a try of its stage, if one is next. Then it waits until another node has something to do."""
        thread = self.thread
        if job := await thread.transact(partial(self._start, stage, config)):
            if self.concurrency.is_blocking and await thread.transact(self._is_alone):
                await job.run()
            else:
                self.concurrency.spawn(job.run)
        elif await self._pause(sent, config):
            raise GraphInterrupt([found.shown for found in self.inbox.shown()])
        await self.concurrency.wait(0)
        while (seconds := await thread.transact(self._seconds_to_wait)) is not None:
            if not await self.concurrency.wait(seconds):
                await thread.refresh()
        return await thread.transact(partial(self._go_to, await thread.transact(self._next_stage)))

    async def finish(self, error: BaseException | None) -> None:
        """No handler outlasts the call, and the result of one that ends after the last node is stored."""
        try:
            # A plain handler cannot be stopped, so its result might as well be kept.
            await self.concurrency.join(cancel=isinstance(error, CancelledError) and is_async(self.settings.handler))
            await self.thread.release(partial(self._stop, error))
        except Exception:
            # The first error says more than one that follows from it.
            if error is None:
                raise
        finally:
            self.thread.close()

    async def final_values(self, cursor: Cursor | None) -> dict[str, Any]:
        """These values complete the call's result, since no checkpoint holds them."""
        return values_of(self.thread.run)

    def input_for(self, run: Run, cursor: Cursor) -> dict[str, Any]:
        """This input sends LangGraph to a node, and leaves nothing of an earlier run in the state."""
        stage = run.ready[0].stage if run.ready else self.settings.plan.stages[0]
        emptied = dict.fromkeys(("reason", "inputs", "artifacts", "run"))
        return {"status": "running", **emptied, "journal": cursor | {"next": stage.id}}

    async def _pause(self, sent: Any, config: RunnableConfig) -> bool:
        """If only people are waited for, the lease is given up at once: a caller may answer as soon as it is asked."""
        return await self.thread.release(self._only_waits)

    def _cursor(self, stage: str | None) -> Cursor:
        return self.thread.journal.cursor(stage)

    def _start(self, stage: str, node: RunnableConfig) -> Job | None:
        thread, now = self.thread, time.time()
        step_id = thread.driver.next_step(now)
        if step_id is None or thread.run.stage_of(step_id).id != stage:
            return None
        was_cut_off = any(last.interrupted for last in thread.run.tries(step_id)[-1:])
        step, stored = thread.driver.start_try(step_id, now), thread.handler_state(step_id)
        state = stored or HandlerState(ticket=uuid4().hex, interrupts=None, delivered=[], replies=[])
        if stored is None:
            thread.set_handler_state(step_id, state)
        return Job(
            step=step,
            handler=self.settings.handler,
            seconds=self.settings.policies.of(step.stage.kind).seconds,
            state=state,
            is_reopened=stored is not None,
            was_cut_off=was_cut_off,
            node=node,
            recursion_limit=self._recursion_limit,
            concurrency=self.concurrency,
            store=self.store,
            on_end=self._store_outcome,
        )

    async def _store_outcome(self, job: Job, outcome: TryResult, interrupts: list[Interrupt] | None) -> None:
        thread, step, before, now = self.thread, job.step.id, job.state, time.time()

        def end_try() -> None:
            if interrupts is None:
                thread.set_handler_state(step, None)
                thread.driver.end_try(step, outcome, now)
                return
            delivered = [*before["delivered"], *before["replies"]]
            thread.set_handler_state(step, before | {"interrupts": interrupts, "delivered": delivered, "replies": []})
            is_same = not before["replies"] and _questions(before["interrupts"]) == _questions(interrupts)
            thread.driver.end_try(step, outcome, now, is_same_question=is_same)

        await thread.transact(end_try)

    def _is_alone(self) -> bool:
        """A try is alone if nothing else can need this call before it has ended."""
        driver = self.thread.driver
        is_idle = driver.next_step(time.time()) is None and driver.wake_at is None
        return is_idle and len(driver.under_way) == 1 and not driver.run.questions

    def _is_at_rest(self) -> bool:
        driver = self.thread.driver
        return driver.next_step(time.time()) is None and driver.is_at_rest and not self.concurrency.is_busy

    def _only_waits(self) -> bool:
        return self._is_at_rest() and not self.thread.driver.has_ended

    def _seconds_to_wait(self) -> float | None:
        """The node waits this long before it looks again. None says that another node has something to do."""
        driver, now = self.thread.driver, time.time()
        if driver.next_step(now) or self._is_at_rest():
            return None
        return POLL_SECONDS if driver.wake_at is None else min(max(driver.wake_at - now, 0), POLL_SECONDS)

    def _next_stage(self) -> str | None:
        """The next node starts a try, waits for one or asks a question. There is none once the run has ended."""
        driver, run = self.thread.driver, self.thread.run
        steps = [driver.next_step(time.time()), *driver.under_way]
        if driver.has_ended and not driver.under_way:
            return None
        step = next(filter(None, chain(steps, (asked.step for asked in run.questions.values()))), None)
        return run.stage_of(step).id if step else self.settings.plan.stages[0].id

    def _go_to(self, stage: str | None) -> Command[Any]:
        cursor, values = self._cursor(stage), {"status": "running"} if stage else values_of(self.thread.run)
        return Command(update=values | {"journal": cursor}, goto=next_nodes(cursor))

    def _stop(self, error: BaseException | None) -> bool:
        """A try that an operator has stopped does not count. Any other that is still open was lost, as in a crash."""
        if isinstance(error, KeyboardInterrupt | CancelledError | GeneratorExit | GraphBubbleUp):
            for step in self.thread.driver.under_way:
                self.thread.driver.cut_off(step, time.time(), counts=False)
        return True


def _questions(interrupts: list[Interrupt] | None) -> object:
    return None if interrupts is None else [question_in(found) for found in interrupts]

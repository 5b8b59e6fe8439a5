"""One call of a graph, from the moment that it has the lease: what each node does, and how it ends."""

import time
from abc import ABC, abstractmethod
from asyncio import CancelledError
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, Final
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command, Interrupt

from plan_compiler.engines.langgraph.concurrency import Concurrency, Threads
from plan_compiler.engines.langgraph.graph_state import Cursor, next_nodes, values_of
from plan_compiler.engines.langgraph.interrupts import Interrupts
from plan_compiler.engines.langgraph.journal import HandlerState, Journal
from plan_compiler.engines.langgraph.step_graph import NOT_CALLED, Job, is_cut_short, question_in
from plan_compiler.engines.langgraph.thread_run import POLL_SECONDS, GraphSettings, ThreadRun
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.engines.tries import TryResult, is_async
from plan_compiler.runtime.events import TryEnding
from plan_compiler.runtime.state import RunState

_STOPS: Final = (KeyboardInterrupt, CancelledError, GeneratorExit)


class Invocation(ABC):
    """What the nodes of one call share. A subclass opens the journal and takes the caller's input."""

    _most_interrupts: int | None = None

    def __init__(
        self, settings: GraphSettings, concurrency: Concurrency, store: ThreadStore | None, recursion_limit: int | None
    ) -> None:
        self.settings, self.concurrency, self.store = settings, concurrency, store
        self._recursion_limit = recursion_limit
        #: The call has only left its answer for another call, which is at work on the thread.
        self.has_handed_over = False
        # The tries whose outcome is not stored yet.
        self._jobs: set[Job] = set()
        self._is_stopped = self._is_watching = False
        self.use(Journal(None))

    def use(self, journal: Journal) -> None:
        self.thread = ThreadRun(self.settings, journal, self.concurrency)
        self.interrupts = Interrupts(self.thread, self._most_interrupts)

    @abstractmethod
    async def begin(self, given: Any, config: RunnableConfig) -> Any:
        """Take the caller's input, and return what LangGraph gets in its place."""

    async def run_node(self, stage: str, sent: Any, config: RunnableConfig) -> Command[Any]:
        """Start a try of the stage, if one is next. Then wait until another node has something to do."""
        thread = self.thread
        if job := await thread.transact(partial(self._start, stage, config)):
            await self._launch(job)
        elif await self._pause(sent, config):
            raise GraphInterrupt([found.shown for found in self.interrupts.shown()])
        await self.concurrency.wait(0)
        while (seconds := await thread.transact(self._seconds_to_wait)) is not None:
            if not await self.concurrency.wait(seconds):
                await thread.refresh()
        return await thread.transact(partial(self._go_to, await thread.transact(self._next_stage)))

    def stop(self) -> None:
        """Cancel the async handlers at work, and let no node go on. Any thread may call this."""
        self._is_stopped = True
        self._stop_jobs()

    def hear_ctrl_c(self) -> bool:
        """Stop, and tell whether the caller's thread will notice that by itself. In a plain handler it would not."""
        is_first, is_awaiting = not self._is_stopped, any(job.is_awaited for job in list(self._jobs))
        self.stop()
        return is_first and (is_awaiting or is_async(self.settings.handler))

    async def finish(self, error: BaseException | None) -> None:
        """Wait for every handler, and store the result of each that ends after the last node."""
        if isinstance(error, _STOPS):
            self.stop()
        try:
            await self.concurrency.join()
            await self.thread.release(partial(self._end_open_tries, error))
        except Exception:
            # The first error says more than one that follows from it.
            if error is None:
                raise
        finally:
            self.thread.close()

    async def final_values(self, cursor: Cursor | None) -> dict[str, Any]:
        """Return the values that complete the call's result, since no checkpoint holds them."""
        return values_of(self.thread.state)

    def input_for(self, run: RunState, cursor: Cursor) -> dict[str, Any]:
        """Return an input that sends LangGraph to a node, and leaves nothing of an earlier run in the state."""
        stage = run.ready[0].stage if run.ready else self.settings.plan.stages[0]
        emptied = dict.fromkeys(("reason", "inputs", "artifacts", "run"))
        return {"status": "running", **emptied, "journal": cursor | {"next": stage.id}}

    async def _pause(self, sent: Any, config: RunnableConfig) -> bool:
        """If only people are waited for, the lease is given up at once: a caller may answer as soon as it is asked."""
        return await self.thread.release(self._only_waits)

    def _cursor(self, stage: str | None) -> Cursor:
        return self.thread.journal.cursor(stage)

    def _start(self, stage: str, node: RunnableConfig) -> Job | None:
        thread, driver, now, step = self.thread, self.thread.driver, time.time(), None
        while step is None:
            step_id = None if self._is_stopped else driver.next_step(now)
            if step_id is None or thread.state.stage_of(step_id).id != stage:
                return None
            calls = [each for each in thread.state.record.tries_of(step_id) if each.ending is not TryEnding.SKIPPED]
            step = driver.start_try(step_id, now)
        stored = thread.handler_state(step.id)
        state = stored or HandlerState(ticket=uuid4().hex, interrupts=None, delivered=[], replies=[])
        if stored is None:
            thread.set_handler_state(step.id, state)
        return Job(
            step=step,
            settings=self.settings,
            claim=driver.claim_for(step.id),
            state=state,
            is_reopened=stored is not None,
            was_cut_off=any(last.is_cut_off and not last.is_resumed for last in calls[-1:]),
            may_be_repeated=driver.actions.may_be_repeated(step.id),
            node=node,
            recursion_limit=self._recursion_limit,
            concurrency=self.concurrency,
            store=self.store,
            on_end=self._store_outcome,
        )

    async def _launch(self, job: Job) -> None:
        self._jobs.add(job)
        if self._is_stopped:
            job.stop()
        if self.store and not self._is_watching:
            self._is_watching = True
            self.concurrency.repeat(POLL_SECONDS, self._watch)
        is_plain = isinstance(self.concurrency, Threads) and not is_async(self.settings.handler)
        if is_plain and await self.thread.transact(self._is_alone):
            await job.run()
        else:
            self.concurrency.spawn(job.run)

    async def _watch(self) -> None:
        """Stop the tries of a run that another call has cancelled. No node may be free to notice that."""
        # If the fault lasts, the call's next change raises it to the caller.
        with suppress(Exception):
            if self._jobs:
                await self.thread.refresh()
                if await self.thread.transact(lambda: self.thread.state.record.cancellation):
                    self._stop_jobs()

    def _stop_jobs(self) -> None:
        for job in list(self._jobs):
            job.stop()

    async def _store_outcome(self, job: Job, outcome: TryResult, interrupts: list[Interrupt] | None) -> None:
        await self.thread.transact(partial(self._end_try, job, outcome, interrupts))
        self._jobs.discard(job)

    def _end_try(self, job: Job, outcome: TryResult, interrupts: list[Interrupt] | None) -> None:
        thread, driver, step, before, now = self.thread, self.thread.driver, job.step, job.state, time.time()
        # A handler may not answer for a role or for several people, so there its `interrupt()` is a `WaitForAnswer`.
        if interrupts is None or step.kind.people > 1 or (step.kind.role and not step.is_action):
            driver.end_try(step.id, outcome, now)
            if not (is_cut_short(outcome) and step.id in thread.state.open_steps):
                thread.set_handler_state(step.id, None)
            return
        delivered = [*before["delivered"], *before["replies"]]
        thread.set_handler_state(step.id, before | {"interrupts": interrupts, "delivered": delivered, "replies": []})
        is_same = not before["replies"] and _questions(before["interrupts"]) == _questions(interrupts)
        if step.is_action:
            # The next call starts from the top, so the rules on actions must see this one as cut off.
            driver.end_try(step.id, job.charged({"ending": TryEnding.STOPPED}), now)
            driver.questions.ask(step.id, outcome["question"], now, is_same=is_same)
        else:
            driver.end_try(step.id, outcome, now, is_same_question=is_same)

    def _is_alone(self) -> bool:
        """Tell whether nothing else can need a node before the one try under way has ended."""
        driver = self.thread.driver
        is_idle = driver.next_step(time.time()) is None and driver.wake_at is None
        return is_idle and len(driver.under_way) == 1 and not driver.state.record.questions

    def _is_at_rest(self) -> bool:
        driver = self.thread.driver
        return driver.next_step(time.time()) is None and driver.is_at_rest and not self.concurrency.is_busy

    def _only_waits(self) -> bool:
        return self._is_at_rest() and not self.thread.state.has_ended

    def _seconds_to_wait(self) -> float | None:
        """Return how long the node waits before it looks again, or None if another node has something to do."""
        if self._is_stopped and isinstance(self.concurrency, Threads):
            raise KeyboardInterrupt
        driver, now = self.thread.driver, time.time()
        if driver.next_step(now) or self._is_at_rest():
            return None
        return POLL_SECONDS if driver.wake_at is None else min(max(driver.wake_at - now, 0), POLL_SECONDS)

    def _next_stage(self) -> str | None:
        """The next node starts a try, waits for one or asks a question. There is none once the run has ended."""
        driver, run = self.thread.driver, self.thread.state
        steps = [driver.next_step(time.time()), *driver.under_way]
        if run.has_ended and not driver.under_way:
            return None
        step = next(filter(None, chain(steps, run.record.waiting)), None)
        return run.stage_of(step).id if step else self.settings.plan.stages[0].id

    def _go_to(self, stage: str | None) -> Command[Any]:
        cursor, values = self._cursor(stage), {"status": "running"} if stage else values_of(self.thread.state)
        return Command(update=values | {"journal": cursor}, goto=next_nodes(cursor))

    def _end_open_tries(self, error: BaseException | None) -> bool:
        """A try that an operator has stopped does not count. Any other that is still open was lost, as in a crash."""
        jobs = {job.step.id: job for job in list(self._jobs)}
        for step in self.thread.driver.under_way if isinstance(error, (*_STOPS, GraphBubbleUp)) else ():
            outcome = jobs[step].charged({"ending": TryEnding.STOPPED}) if step in jobs else NOT_CALLED
            self.thread.driver.end_try(step, outcome, time.time())
        return True


def _questions(interrupts: list[Interrupt] | None) -> object:
    return None if interrupts is None else [question_in(found) for found in interrupts]

"""A graph that is called directly owns its thread.

LangGraph stores an input before any node sees it. So the input is applied to the journal first, and one that is refused
leaves no trace.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import TASKS
from langgraph.types import Command

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import comparable
from plan_compiler.engines.langgraph.graph_inputs import COMMANDS, run_in, word_in
from plan_compiler.engines.langgraph.invocation import Invocation
from plan_compiler.engines.langgraph.journal import Journal, cursor_in
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.state import RunState, take_over


async def open_journal(store: ThreadStore, plan: CompiledPlan) -> Journal:
    """Open a thread as a journal, whichever version stored it."""
    checkpoint, journal = await store.latest(""), Journal(store)
    cursor = checkpoint and cursor_in(checkpoint)
    if cursor and cursor.get("thread_version") != 2:
        await journal.load(cursor, checkpoint)
    # The first entry is stored before the first checkpoint that points to it.
    elif not await journal.catch_up() and checkpoint:
        await journal.load_old("", plan)
    return journal


class TopLevelInvocation(Invocation):
    """A call that comes from a program or from LangGraph Server."""

    async def begin(self, given: Any, config: RunnableConfig) -> Any:
        if self.store:
            self.use(await open_journal(self.store, self.settings.plan))
        elif given is None or isinstance(given, Command):
            raise RunError("a run can be resumed only with a checkpointer")
        word = word_in(given)
        if isinstance(given, Command) and given.resume is not None:
            await self._send(partial(self.interrupts.answer, given.resume))
        elif given is None or isinstance(given, Command):
            await self._refuse_to_go_back(config["configurable"].get("checkpoint_id"))
            await self.thread.acquire(self.interrupts.wake)
        elif word in COMMANDS:
            await self._send(partial(self.interrupts.apply, word, given[word], given.get("by")))
        else:
            run = run_in(given, self.settings.plan)
            # A change may have to be made again, so each attempt gets a copy.
            await self.thread.acquire(lambda: (self._hand_in if word else self._start_or_resume)(run.copy()))
        if self.has_handed_over:
            return None
        if word == "from_run" or not await self._can_resume():
            return self.input_for(self.thread.state, self.thread.journal.cursor(None))
        return replace(given, resume=None) if isinstance(given, Command) and (given.update or given.goto) else None

    async def _send(self, change: Callable[[], None]) -> None:
        """Make a change that is taken even while another call is at work, which then goes on from it."""

        def hand_over() -> None:
            change()
            # This call raises no interrupt that could tell of the problem.
            if self.interrupts.problems:
                raise RunError("; ".join(self.interrupts.problems.values()))

        self.has_handed_over = not await self.thread.acquire(change, hand_over)

    def _start_or_resume(self, run: RunState) -> None:
        thread = self.thread
        if thread.journal.origin is None or thread.journal.has_ended:
            thread.begin(run)
            return
        state = thread.state
        own = {entry.name: state.value_of(entry.name, state.saved.inputs[entry.name]) for entry in state.plan.inputs}
        if comparable(own) != comparable(dict(run.saved.inputs)):
            raise RunError("this thread has an unfinished run on other inputs; resume it, or use a new thread")
        self.interrupts.wake()

    def _hand_in(self, given: RunState) -> None:
        if self.thread.journal.origin is None:
            self.thread.begin(given)
            return
        self.thread.go_on_from(take_over(given, self.thread.journal.saved))

    async def _refuse_to_go_back(self, checkpoint_id: object) -> None:
        latest = await self.store.latest("") if checkpoint_id and self.store else None
        if latest and latest.checkpoint["id"] != str(checkpoint_id):
            why = "a run cannot go back to an earlier checkpoint, since it would forget what it has spent and done"
            raise RunError(f'{why}; leave `checkpoint_id` out to go on, or start a new run with {{"inputs": ...}}')

    async def _can_resume(self) -> bool:
        """Tell whether the latest checkpoint is this run's, and has ended with it or has a node to go on with."""
        latest = await self.store.latest("") if self.store else None
        if latest is None or not self.thread.journal.is_pointed_to(latest):
            return False
        if (stage := cursor_in(latest)["next"]) is None:
            return self.thread.journal.has_ended
        return stage in self.settings.plan.flow.stages and bool(latest.checkpoint["channel_values"].get(TASKS))

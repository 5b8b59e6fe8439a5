"""A graph that is called directly owns its thread.

LangGraph stores an input before any node sees it. So the input is applied to the journal first, and one that is refused
leaves no trace.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Final
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import TASKS
from langgraph.types import Command

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import comparable
from plan_compiler.base.spelling import Misspelling
from plan_compiler.base.words import names, one_of, quote
from plan_compiler.engines.langgraph.invocation import Invocation
from plan_compiler.engines.langgraph.journal import THREAD_VERSION, Journal, cursor_in
from plan_compiler.engines.langgraph.old_threads import read_old_thread
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.handover import take_over
from plan_compiler.runtime.run import Run

_COMMANDS: Final = ("from_run", "fail", "cancel")


async def open_journal(store: ThreadStore, plan: CompiledPlan) -> Journal:
    """A thread opens as a journal, whichever version stored it."""
    checkpoint, journal = await store.latest(""), Journal(store)
    cursor = checkpoint and cursor_in(checkpoint)
    if cursor and cursor.get("thread_version") != 2:
        await journal.load(cursor, checkpoint)
    # The first entry is stored before the first checkpoint that points to it.
    elif not await journal.catch_up() and checkpoint and (entry := await read_old_thread(store, "", plan)):
        journal.add(entry)
    return journal


def run_in(given: Any, plan: CompiledPlan) -> Run:
    """An input starts a run or hands one in. The result is a copy, so that the caller's run is untouched."""
    if not isinstance(given, Mapping):
        raise RunError('a graph takes {"inputs": ...} to start a run, or None to resume one')
    if (run := given.get("from_run")) is None:
        return plan.start(given.get("inputs"))
    return plan.resume(run.to_dict() if isinstance(run, Run) else run)


class TopLevelInvocation(Invocation):
    """This is a call that comes from a program or from LangGraph Server."""

    async def begin(self, given: Any, config: RunnableConfig) -> Any:
        if self.store:
            self.use(await open_journal(self.store, self.settings.plan))
        elif given is None or isinstance(given, Command):
            raise RunError("a run can be resumed only with a checkpointer")
        if isinstance(given, Command) and given.resume is not None:
            await self._send(partial(self.inbox.answer, given.resume))
        elif given is None or isinstance(given, Command):
            past = await self._past(config["configurable"].get("checkpoint_id"))
            await self.thread.acquire(partial(self._go_back, past) if past else self.inbox.wake)
        elif (command := _command_in(given)) in ("fail", "cancel"):
            await self._send(partial(self._fail if command == "fail" else self._cancel, given[command]))
        else:
            run = run_in(given, self.settings.plan)
            await self.thread.acquire(partial(self._hand_in if command else self._start_or_resume, run))
        if self.has_handed_over:
            return None
        journal = self.thread.journal
        if not (self.store and _can_resume(await self.store.latest(""), journal)):
            return self.input_for(self.thread.run, journal.cursor(None))
        return replace(given, resume=None) if isinstance(given, Command) and (given.update or given.goto) else None

    async def _send(self, change: Callable[[], None]) -> None:
        """This change is taken even while another call is at work, which then goes on from it."""

        def hand_over() -> None:
            change()
            # This call raises no interrupt that could tell of the problem.
            if self.inbox.problems:
                raise RunError("; ".join(self.inbox.problems.values()))

        self.has_handed_over = not await self.thread.acquire(change, hand_over)

    def _start_or_resume(self, run: Run) -> None:
        thread = self.thread
        if thread.journal.origin is None or thread.journal.has_ended:
            thread.begin(self._copy(run))
        elif comparable(thread.run.saved.inputs) == comparable(run.saved.inputs):
            self.inbox.wake()
        else:
            raise RunError("this thread has an unfinished run on other inputs; resume it, or use a new thread")

    def _hand_in(self, given: Run) -> None:
        thread, given = self.thread, self._copy(given)
        if thread.journal.origin is None:
            thread.begin(given)
            return
        held = thread.journal.saved
        if under_way := [step for step in held.record.open_tries if step not in given.record.steps]:
            advice = "resume the thread first, or take its latest `run`"
            raise RunError(f"a run cannot be carried over while {names(under_way)} is under way; {advice}")
        run = take_over(given, held)
        kept = {asked.step for asked in held.record.questions.values() if asked.id in run.questions}
        thread.go_on_from(run, {step: state for step, state in thread.journal.handlers.items() if step in kept})

    def _fail(self, reasons: object) -> None:
        if not (isinstance(reasons, Mapping) and reasons and all(isinstance(text, str) for text in reasons.values())):
            raise RunError("`fail` takes the id of each question with the reason, as text, why its step has failed")
        ids = {found.shown.id: found.question.id for found in self.inbox.interrupts()}
        for key, reason in reasons.items():
            self.thread.driver.fail(ids.get(key, str(key)), reason, time.time())

    def _cancel(self, reason: object) -> None:
        if not isinstance(reason, str):
            raise RunError("`cancel` takes the reason, as text")
        self.thread.driver.cancel(reason, time.time())

    async def _past(self, checkpoint_id: str | None) -> Journal | None:
        """A caller that names an earlier checkpoint gets the journal as it was then."""
        if not (checkpoint_id and self.store and (latest := await self.store.latest(""))):
            return None
        if latest.checkpoint["id"] == str(checkpoint_id):
            return None
        checkpoint = await self.store.latest("", str(checkpoint_id))
        cursor = checkpoint and checkpoint.checkpoint["id"] == str(checkpoint_id) and cursor_in(checkpoint)
        if not cursor or cursor.get("thread_version") != THREAD_VERSION:
            raise RunError(f"this thread has no checkpoint {quote(str(checkpoint_id))} that it can go back to")
        await (past := Journal(self.store)).load(cursor, is_past=True)
        return past

    def _go_back(self, past: Journal) -> None:
        """Going back in time does the later steps again, so their handlers must not find their own checkpoints."""
        handlers = {step: state | {"ticket": uuid4().hex} for step, state in past.handlers.items()}
        self.thread.go_on_from(Run.from_saved(self.settings.plan, past.saved), handlers)
        for step in self.thread.driver.under_way:
            self.thread.driver.cut_off(step, time.time(), counts=False)

    def _copy(self, run: Run) -> Run:
        """A change may have to be made again, so it leaves the run that it starts from as it was."""
        return Run.from_saved(self.settings.plan, run.saved)


def _command_in(given: Any) -> str | None:
    """LangGraph ignores an unknown key, so a mistyped `from_run` or `cancel` would start the work instead."""
    keys = given if isinstance(given, Mapping) else {}
    found = [key for key in _COMMANDS if keys.get(key) is not None]
    if len(found) > 1:
        raise RunError(f"a call takes only one of {names(found)}")
    # A call that has inputs is meant to start, and may have other keys of the caller's own.
    likely = ["from_run"] if "inputs" in keys else _COMMANDS
    for key in () if found else keys.keys() - _COMMANDS:
        if meant := Misspelling(str(key), likely).slips():
            raise RunError(f"a graph takes no {quote(str(key))}; write {one_of(meant)}")
    return found[0] if found else None


def _can_resume(latest: CheckpointTuple | None, journal: Journal) -> bool:
    """LangGraph can resume a checkpoint of this run that has ended, or that has a node to go on with."""
    if latest is None or not journal.is_pointed_to(latest):
        return False
    return cursor_in(latest)["next"] is None or bool(latest.checkpoint["channel_values"].get(TASKS))

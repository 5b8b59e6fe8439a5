"""Any number of processes may change a thread's run, and one of them at a time may start its steps.

A change is made to the run in memory, and then appended to the journal. If another process has appended first, the run
is read again and the change is made anew, so it is always judged against all that came before it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final, TypeVar
from uuid import uuid4

from attrs import frozen

from plan_compiler.base.errors import RunError, RunInUse
from plan_compiler.engines.actions import shared_kinds
from plan_compiler.engines.driver import Driver, require_a_ledger
from plan_compiler.engines.langgraph.concurrency import Concurrency
from plan_compiler.engines.langgraph.journal import HandlerState, Journal, JournalEntry, Origin
from plan_compiler.engines.langgraph.lease import RENEWAL_SECONDS, Lease, is_held, is_remote, live_calls, new_lease
from plan_compiler.engines.ledger import Ledger
from plan_compiler.engines.policy import Policies
from plan_compiler.engines.tries import Handler
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.state import RunState

_T = TypeVar("_T")

#: A call that waits looks for what other processes have stored at this interval.
POLL_SECONDS: Final = 0.25


@frozen
class GraphSettings:
    """What `build_graph` was given."""

    plan: CompiledPlan
    handler: Handler
    policies: Policies
    ledger: Ledger | None


class ThreadRun:
    """One call's view of the run in a journal. It changes only inside `acquire` or `transact`."""

    def __init__(self, settings: GraphSettings, journal: Journal, concurrency: Concurrency) -> None:
        self.journal, self._settings, self._concurrency = journal, settings, concurrency
        self._call = uuid4().hex
        self._has_lease = False
        self._driver: Driver | None = None
        self._draft = JournalEntry(lease=journal.lease)

    @property
    def driver(self) -> Driver:
        if self._driver is None:
            saved, plan = self.journal.saved, self._settings.plan
            if saved.digest != plan.digest:
                advice = "to carry it over, give `from_run` the adopted run"
                raise RunError(f"this thread's run belongs to plan {saved.digest}, not to {plan.digest}; {advice}")
            self._driver = self._driver_of(RunState.load(plan, saved))
        return self._driver

    @property
    def state(self) -> RunState:
        return self.driver.state

    @property
    def origin(self) -> Origin:
        origin = self._draft.origin or self.journal.origin
        assert origin is not None
        return origin

    def handler_state(self, step: str) -> HandlerState | None:
        stored = None if self._draft.origin else self.journal.handlers.get(step)
        return self._draft.handlers.get(step, stored)

    def set_handler_state(self, step: str, state: HandlerState | None) -> None:
        self._draft.handlers[step] = state

    def begin(self, state: RunState) -> None:
        """Put a new run in the place of the thread's last, if it had one."""
        had_asked = self.journal.origin and self.journal.origin["first_question"] is not None
        self._draft.origin = Origin(head=state.saved.head(), first_question="" if had_asked else None)
        self._driver = self._driver_of(state)

    def go_on_from(self, state: RunState) -> None:
        """Append the further events of a run that begins with the thread's, as after a retry or a revision."""
        self._driver = self._driver_of(state)
        for step in self.journal.handlers.keys() - state.record.waiting.keys():
            self.set_handler_state(step, None)

    async def is_live(self) -> bool:
        """Tell whether some call is at work on the thread."""
        lease, store = self.journal.lease, self.journal.store
        return bool(
            lease and store and await self._concurrency.offload(partial(is_held, lease, store.thread, time.time()))
        )

    async def acquire(self, change: Callable[[], object], instead: Callable[[], object] | None = None) -> bool:
        """Make a change and take the lease, in one entry.

        While another call has the lease, make the change `instead` and return False, or raise `RunInUse`.
        """
        journal, first_seen = self.journal, self.journal.lease
        self._settings.plan.require_classes()
        require_a_ledger(self._settings.plan, self._settings.ledger)
        live_calls.add(self._call)
        while True:
            if not await self.is_live():
                if await self._take_lease(change):
                    return True
            elif instead and not (journal.has_ended or journal.is_old):
                if await self._commit(instead):
                    return False
            elif (
                (lease := journal.lease) and lease == (first_seen or lease) and (journal.has_ended or is_remote(lease))
            ):
                # The holder is about to leave, or may have died. Only a renewal would show otherwise.
                first_seen = lease
                await self._concurrency.wait(POLL_SECONDS)
                await self.refresh()
            else:
                raise RunInUse("another call is at work on this thread; for now, only answer, release, fail or cancel")

    async def transact(self, change: Callable[[], _T]) -> _T:
        """Make and store the change. It may have to be made more than once, and if it raises, nothing is stored."""
        async with self._concurrency.lock():
            while not (result := await self._commit(change)):
                pass
            return result[0]

    async def refresh(self) -> bool:
        """Take in what other processes have stored, and tell whether there was anything."""
        async with self._concurrency.lock():
            before = self.journal.end
            try:
                return await self.journal.catch_up()
            finally:
                if self.journal.end != before:
                    self._roll_back()

    async def release(self, is_ready: Callable[[], bool]) -> bool:
        """Give up the lease unless `is_ready` says no, as it may if an answer comes at the last moment."""
        while self._has_lease:
            if not await self.transact(is_ready):
                return False
            async with self._concurrency.lock():
                # A plan inside another graph cannot outlast the loss of its namespaces in any case.
                if not self.journal.name:
                    await self.journal.back_up()
                await self._commit(partial(self._set_lease, None))
        return True

    def close(self) -> None:
        """Let this process know that the call is over, even if its lease could not be given up."""
        live_calls.discard(self._call)

    async def _take_lease(self, change: Callable[[], object]) -> bool:
        journal, is_whole = self.journal, await self.journal.is_whole()
        lease = await self._concurrency.offload(partial(new_lease, self._call, self._thread_id, time.time()))

        def take() -> None:
            change()
            self.driver.take_charge(time.time())
            self.driver.prepare(time.time())
            if not (is_whole or self._draft.origin):
                self._draft.origin = self.origin | {"head": self.state.saved.head()}
                self._draft.handlers = {**journal.handlers, **self._draft.handlers}
            self._set_lease(lease)

        if not await self._commit(take):
            return False
        if is_whole:
            await journal.blank_backup()
        if journal.store:
            self._concurrency.repeat(RENEWAL_SECONDS, self._renew_lease)
        if self._settings.ledger and shared_kinds(self._settings.plan):
            await self.transact(self._meet_the_ledger)
        return True

    def _meet_the_ledger(self) -> None:
        """Tell the ledger of the run's past, and withdraw each hold on which it now rules otherwise."""
        settings = self._settings
        Driver(self.state, settings.policies, ledger=settings.ledger, name=self._thread_id).prepare(time.time())
        self._driver = self._driver_of(self.state)

    @property
    def _thread_id(self) -> str:
        return self.journal.store.thread if self.journal.store else ""

    def _driver_of(self, state: RunState) -> Driver:
        # A change may be made more than once, so the driver gets no ledger, and each try makes its own claim.
        return Driver(state, self._settings.policies, name=self._thread_id)

    async def _renew_lease(self) -> None:
        def renew() -> None:
            if self._has_lease and self.journal.lease:
                self._set_lease(self.journal.lease | {"renewed": time.time()})

        # If the fault lasts, the call's next change raises it to the caller.
        with suppress(Exception):
            await self.transact(renew)

    def _set_lease(self, lease: Lease | None) -> None:
        self._draft.lease = lease

    def _is_mine(self, lease: Lease | None) -> bool:
        return lease is not None and lease["call"] == self._call

    async def _commit(self, change: Callable[[], _T]) -> tuple[_T] | None:
        """Make one attempt at a change. Return the change's result, or None if another process was first."""
        journal, entry = self.journal, self._draft
        if self._has_lease and not self._is_mine(journal.lease):
            raise RunInUse("this call's lease has lapsed, and another call has taken the thread over")
        try:
            # A change may replay a long run, or use SQLite, which LangGraph Server refuses on its event loop.
            result = await self._concurrency.offload(change)
            entry.events = self.state.saved.events_since(0 if entry.origin else len(journal.events))
            entry.has_ended = self.state.has_ended and not self.driver.under_way
            is_empty = not (entry.origin or entry.events or entry.handlers) and entry.lease == journal.lease
            is_stored = is_empty or await journal.append(entry)
        except BaseException:
            self._roll_back()
            raise
        if not is_stored:
            self._roll_back()
            return None
        self._draft, self._has_lease = JournalEntry(lease=journal.lease), self._is_mine(journal.lease)
        return (result,)

    def _roll_back(self) -> None:
        self._driver, self._draft = None, JournalEntry(lease=self.journal.lease)

"""A plan may be a node of another graph. It then has a journal to itself, and gets its answers from that graph."""

from contextlib import suppress
from functools import partial
from typing import Any, Final
from uuid import NAMESPACE_OID, UUID, uuid4, uuid5

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import CONFIG_KEY_RESUME_MAP
from langgraph.checkpoint.serde.types import RESUME
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, interrupt

from plan_compiler.base.errors import RunError
from plan_compiler.engines.langgraph.invocation import Invocation
from plan_compiler.engines.langgraph.journal import Journal
from plan_compiler.engines.langgraph.old_threads import read_old_thread
from plan_compiler.engines.langgraph.state import Cursor
from plan_compiler.engines.langgraph.step_graph import namespace_around
from plan_compiler.engines.langgraph.top_level import run_in
from plan_compiler.runtime.run import Run

# LangGraph stores a caller's `Command` under this task.
_CALLER: Final = 0
# The thread keeps under this key the id of the first interrupt that any plan in it has raised.
_FIRST_INTERRUPT: Final = "plan journal:first-interrupt"


class NestedInvocation(Invocation):
    """The outer graph gives the input again each time that it resumes, so the first node opens the journal."""

    # With several interrupts open, the outer graph would take answers by the ids of its interrupts alone.
    _most_interrupts = 1
    _given: Run | None = None
    _is_open = False
    _has_had_answer = False

    async def begin(self, given: Any, config: RunnableConfig) -> Any:
        if given is None or isinstance(given, Command):
            return given
        self._given = run_in(given, self.settings.plan)
        return self.input_for(self._given, Journal(None, uuid4().hex).cursor(None))

    async def run_node(self, stage: str, sent: Any, config: RunnableConfig) -> Command[Any]:
        if not self._is_open:
            await self._open(sent, config)
        return await super().run_node(stage, sent, config)

    async def final_values(self, cursor: Cursor | None) -> dict[str, Any]:
        # If the run had ended in an earlier call, this one has run no node.
        if cursor and not self._is_open:
            await self._load(cursor)
        return await super().final_values(cursor)

    async def _open(self, sent: Any, config: RunnableConfig) -> None:
        is_old = not (isinstance(sent, dict) and "thread_version" in sent)
        if is_old and self.store:
            namespace = namespace_around(config)
            journal = Journal(self.store, uuid5(NAMESPACE_OID, namespace).hex)
            if not await journal.catch_up() and (
                entry := await read_old_thread(self.store, namespace, self.settings.plan)
            ):
                journal.add(entry)
            self.use(journal)
        else:
            await self._load(sent)
        await self.thread.acquire(self._begin_once)
        self._is_open = True
        asked = await self.thread.transact(self._asked)
        if asked is not None and (is_old or sent.get("asks") == asked):
            await self._take_answer(asked, config, is_old)

    async def _load(self, cursor: Cursor) -> None:
        await (journal := Journal(self.store, cursor["name"])).load(cursor)
        self.use(journal)

    def _begin_once(self) -> None:
        if self._given and self.thread.journal.origin is None:
            self.thread.begin(Run.from_saved(self.settings.plan, self._given.saved))

    async def _take_answer(self, asked: str, config: RunnableConfig, is_old: bool) -> None:
        """The run takes the answer that the outer graph was given, if any. A refusal goes with the next interrupt."""
        by_id, given = config["configurable"].get(CONFIG_KEY_RESUME_MAP) or {}, None
        with suppress(GraphInterrupt):
            given = {asked: by_id[asked]} if asked in by_id else interrupt(None)
        if given is None:
            await self.thread.transact(self.inbox.wake)
            return
        if is_old and by_id:
            # LangGraph has matched the id that the earlier version gave this interrupt.
            given = given if asked in by_id else {asked: given}
        may_be_first = not self.store or await self.store.setdefault(_FIRST_INTERRUPT, asked) == asked
        try:
            await self.thread.transact(partial(self.inbox.answer, given, may_be_first=may_be_first))
        except RunError as refusal:
            self.inbox.problems = dict.fromkeys(self.thread.run.questions, str(refusal))
        # The node keeps what `interrupt()` returned, and would get it again if it were the one to ask next.
        self._has_had_answer = True

    async def _pause(self, sent: Any, config: RunnableConfig) -> bool:
        asked = await self.thread.transact(self._asked)
        has_had_answer, self._has_had_answer = self._has_had_answer, False
        if has_had_answer or asked is None or not isinstance(sent, dict) or sent.get("asks") != asked:
            return False
        if self.store and (outermost := await self.store.latest("")):
            await self.store.setdefault(_FIRST_INTERRUPT, asked)
            # The outermost graph keeps an answer with no id until its superstep ends, and would offer it again.
            caller = str(UUID(int=_CALLER))
            if any((task, channel) == (caller, RESUME) for task, channel, _ in outermost.pending_writes or ()):
                await self.store.write(outermost.config, _CALLER, RESUME, None)
        return await super()._pause(sent, config)

    def _asked(self) -> str | None:
        """This is the id of the interrupt to raise. It is empty for a breakpoint, and None while there is work."""
        return next((found.shown.id for found in self.inbox.interrupts()), "") if self._only_waits() else None

    def _cursor(self, stage: str | None) -> Cursor:
        asked = self._asked()
        return super()._cursor(stage) | ({} if asked is None else {"asks": asked})

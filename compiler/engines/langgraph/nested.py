"""A plan may be a node of another graph. It then has a journal to itself, and gets its answers from that graph.

LangGraph stores what `Command(resume=...)` carries, and may offer it again in another caller's call. So a command with
a name comes in the config instead, where the name can never be parted from it.
"""

from collections.abc import Callable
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
from plan_compiler.engines.langgraph.graph_inputs import by_id, run_in, word_in
from plan_compiler.engines.langgraph.graph_state import Cursor
from plan_compiler.engines.langgraph.interrupts import INTERRUPT_ID
from plan_compiler.engines.langgraph.invocation import Invocation
from plan_compiler.engines.langgraph.journal import Journal
from plan_compiler.engines.langgraph.step_graph import namespace_around
from plan_compiler.runtime.state import RunState

_COMMAND: Final = "plan_command"
# LangGraph stores a caller's `Command` under this task.
_CALLER: Final = 0
# The thread keeps under this key the id of the first interrupt that any plan in it has raised.
_FIRST_INTERRUPT: Final = "plan journal:first-interrupt"


class NestedInvocation(Invocation):
    """The outer graph gives the input again each time that it resumes, so the first node opens the journal."""

    # With several interrupts open, the outer graph would take answers by the ids of its interrupts alone.
    _most_interrupts = 1
    _given: RunState | None = None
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
            if not await journal.catch_up():
                await journal.load_old(namespace, self.settings.plan)
            self.use(journal)
        else:
            await self._load(sent)
        await self.thread.acquire(self._begin_once)
        self._is_open = True
        if command := config["configurable"].get(_COMMAND):
            await self._attempt(partial(self._apply, command))
        asked = await self.thread.transact(self._asked)
        if asked is not None and (is_old or sent.get("asks") == asked):
            await self._take_answer(asked, config, is_old)

    async def _load(self, cursor: Cursor) -> None:
        await (journal := Journal(self.store, cursor["name"])).load(cursor)
        self.use(journal)

    def _begin_once(self) -> None:
        if self._given and self.thread.journal.origin is None:
            self.thread.begin(self._given.copy())

    async def _take_answer(self, asked: str, config: RunnableConfig, is_old: bool) -> None:
        """Take the answer that the outer graph was given, if any."""
        answers, given = config["configurable"].get(CONFIG_KEY_RESUME_MAP) or {}, None
        with suppress(GraphInterrupt):
            given = {asked: answers[asked]} if asked in answers else interrupt(None)
        if given is None:
            await self.thread.transact(self.interrupts.wake)
            return
        if is_old and answers:
            # LangGraph has matched the id that the earlier version gave this interrupt.
            given = given if asked in answers else {asked: given}
        may_be_first = not self.store or await self.store.setdefault(_FIRST_INTERRUPT, asked) == asked
        await self._attempt(partial(self.interrupts.answer, given, may_be_first=may_be_first))
        # The node keeps what `interrupt()` returned, and would get it again if it were the one to ask next.
        self._has_had_answer = True

    def _apply(self, command: Any) -> None:
        """Carry out the part of a command that names this run's open interrupts. The rest is for other plans."""
        word = word_in(command)
        if word not in ("answer", "release", "fail"):
            raise RunError(f"`{_COMMAND}` takes `answer`, `release` or `fail`")
        given, ids = by_id(word, command[word]), {found.shown.id for found in self.interrupts}
        # Every plan in the call sees the config, and a question's own id is the same in each of their runs.
        if not all(map(INTERRUPT_ID.fullmatch, given)):
            raise RunError(f"`{_COMMAND}` names each question by the `id` of its interrupt")
        if own := {key: value for key, value in given.items() if key in ids}:
            self.interrupts.apply(word, list(own) if word == "release" else own, command.get("by"))

    async def _attempt(self, change: Callable[[], None]) -> None:
        """Make a change whose refusal goes with the next interrupt."""
        try:
            await self.thread.transact(change)
        except RunError as refusal:
            self.interrupts.problems = dict.fromkeys(self.thread.state.record.questions, str(refusal))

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
        """Return the id of the interrupt to raise. It is empty for a breakpoint, and None while there is work."""
        return next((found.shown.id for found in self.interrupts), "") if self._only_waits() else None

    def _cursor(self, stage: str | None) -> Cursor:
        asked = self._asked()
        return super()._cursor(stage) | ({} if asked is None else {"asks": asked})

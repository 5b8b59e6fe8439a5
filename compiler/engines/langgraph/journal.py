"""A thread stores its run as a journal: numbered entries, which are only ever appended. This is thread version 4.

Each entry is stored under a key of its own, which can be set only once. So of two processes that append entry n,
exactly one succeeds.

A call that ends also leaves a backup of the whole run with the thread's latest checkpoint, and blanks the one before.
So a run at rest outlasts the loss of everything else, and opens with one read.

Every version must open in every later release, so a change needs a new one. `old_formats` reads versions 1 to 3.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, TypedDict
from uuid import UUID, uuid4

from attrs import Factory, define, evolve
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import SCHEDULED
from langgraph.types import Interrupt

from plan_compiler.base.errors import RunError
from plan_compiler.base.json_values import Json
from plan_compiler.base.words import clipped
from plan_compiler.engines.langgraph.graph_state import Cursor
from plan_compiler.engines.langgraph.lease import Lease
from plan_compiler.engines.langgraph.thread_store import ThreadStore
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.events import Asked
from plan_compiler.runtime.saved_runs import RUN_VERSION, SavedRun

THREAD_VERSION: Final = 4
#: The versions that store a journal.
JOURNAL_VERSIONS: Final = (3, THREAD_VERSION)

# A backup is written in pieces of about this size, so that it is never all in memory a second time.
_PIECE_BYTES: Final = 2**20


class ThreadPruned(RunError):
    """The thread no longer has all of its run."""

    def __init__(self) -> None:
        super().__init__("this thread has lost a checkpoint that its run needs; prune a thread only between calls")


class Reply(TypedDict):
    """A person's answer to a handler's own `interrupt()`."""

    id: str
    question: Json
    answer: Any


class HandlerState(TypedDict):
    """What a handler needs to go on where it was, after an `interrupt()` or a crash."""

    #: Names the namespace of the handler's checkpoints.
    ticket: str
    #: The handler last stopped at these. The list is empty for a breakpoint in a graph of its own.
    interrupts: list[Interrupt] | None
    #: The handler has had the first of these lists, and is still to get the second.
    delivered: list[Reply]
    replies: list[Reply]


class Origin(TypedDict):
    """What precedes a run's events. An entry that has it holds a whole run: a new one, or one that is stored afresh."""

    head: dict[str, Json]
    #: The id of the thread's first question. It is None before there is one, and empty in any later run.
    first_question: str | None


@define
class JournalEntry:
    """One change to the thread."""

    origin: Origin | None = None
    events: list[dict[str, Json]] = Factory(list)
    #: None takes a step's state away.
    handlers: dict[str, HandlerState | None] = Factory(dict)
    #: The next two hold from this entry until the next.
    lease: Lease | None = None
    has_ended: bool = False


class Journal:
    """What a journal's entries add up to. It needs no plan, and with no store it lives only in memory."""

    def __init__(self, store: ThreadStore | None, name: str = "") -> None:
        self.store, self.name = store, name
        self.start = self.end = 0
        self.origin: Origin | None = None
        self.events: list[dict[str, Json]] = []
        self.handlers: dict[str, HandlerState] = {}
        self.lease: Lease | None = None
        self.has_ended = False
        # The checkpoint that has a backup, and the number of its writes.
        self._backup: tuple[RunnableConfig, int] | None = None

    @property
    def is_old(self) -> bool:
        """Tell whether its events have an earlier format, so that none of today's may follow them."""
        return self.origin is not None and self.origin["head"]["run_version"] < RUN_VERSION

    @property
    def saved(self) -> SavedRun:
        if self.origin is None:
            raise RunError('this thread has no run; start one with {"inputs": ...}')
        return evolve(SavedRun.of(self.origin["head"], self.events), id=self.origin["head"]["id"])

    def cursor(self, next_stage: str | None) -> Cursor:
        return Cursor(thread_version=THREAD_VERSION, name=self.name, start=self.start, end=self.end, next=next_stage)

    def add(self, entry: JournalEntry) -> None:
        """Let the entry take effect in memory, without storing it."""
        if entry.origin:
            self.start, self.origin, self.events, self.handlers = self.end, entry.origin, [], {}
        self.events += entry.events
        for step, state in entry.handlers.items():
            if state:
                self.handlers[step] = state
            else:
                self.handlers.pop(step, None)
        if self.origin and self.origin["first_question"] is None:
            asked = (event["id"] for event in entry.events if event["event"] == Asked.tag)
            self.origin["first_question"] = next(asked, None)
        self.lease, self.has_ended = entry.lease, entry.has_ended

    async def append(self, entry: JournalEntry) -> bool:
        """Store the entry, unless another process was first. Then read its entries, and return False."""
        if self.store:
            token = uuid4().hex
            stored = await self.store.setdefault(self._key(self.end), _encoded(entry) | {"token": token})
            if stored["token"] != token:
                await self.catch_up()
                return False
        self.add(entry)
        self.end += 1
        return True

    async def catch_up(self, until: int | None = None) -> bool:
        """Read the entries that are new, and tell whether there were any."""
        before = self.end
        while self.store and self.end != until and (stored := await self.store.get(self._key(self.end))):
            self.add(self._decoded(stored))
            self.end += 1
        return self.end > before

    async def load(self, cursor: Cursor, checkpoint: CheckpointTuple | None = None, *, is_past: bool = False) -> None:
        """Read the run that a cursor points to and, unless `is_past`, all that has happened since."""
        require_version(cursor, *JOURNAL_VERSIONS)
        if not (checkpoint and self._restore(checkpoint)):
            self.end = cursor["start"]
            await self.catch_up(cursor["end"])
            if self.end < cursor["end"]:
                raise ThreadPruned
        if not is_past:
            await self.catch_up()

    async def load_old(self, namespace: str, plan: CompiledPlan) -> None:
        """Read the run that a version with no journal has left in the checkpoints of a namespace."""
        from plan_compiler.old_formats.threads import read_old_thread

        if self.store and (entry := await read_old_thread(self.store, namespace, plan)):
            self.add(entry)

    def is_pointed_to(self, checkpoint: CheckpointTuple) -> bool:
        """Tell whether the checkpoint was made for the run that is now in place."""
        cursor = cursor_in(checkpoint) or {}
        return (cursor.get("thread_version"), cursor.get("start")) == (THREAD_VERSION, self.start)

    async def is_whole(self) -> bool:
        """Tell whether the stored entries have the whole run in today's format, as they do unless they were pruned."""
        return not self.is_old and (self.store is None or bool(await self.store.get(self._key(self.start))))

    async def back_up(self) -> None:
        """Store the whole run with the thread's latest checkpoint, if that belongs to this run."""
        if self.store is None or (latest := await self.store.latest("")) is None:
            return
        if not self.is_pointed_to(latest):
            return
        await self.blank_backup()
        count = 0
        for count, piece in enumerate(_pieces(self.events), 1):
            await self.store.write(latest.config, 1 + count, SCHEDULED, {"end": self.end, "events": piece})
        # The first write goes last, so that half a backup is none.
        rest = _encoded(JournalEntry(self.origin, handlers=dict(self.handlers), has_ended=self.has_ended))
        place = {"start": self.start, "end": self.end, "pieces": count}
        await self.store.write(latest.config, 1, SCHEDULED, rest | place)
        self._backup = latest.config, 1 + count

    async def blank_backup(self) -> None:
        """Give up the backup's space. This is safe only while the entries tell the whole run."""
        if self.store and self._backup:
            (checkpoint, count), self._backup = self._backup, None
            for task in range(1, count + 1):
                await self.store.write(checkpoint, task, SCHEDULED, None)

    def _restore(self, checkpoint: CheckpointTuple) -> bool:
        writes = checkpoint.pending_writes or ()
        parts = {UUID(str(task)).int: value for task, channel, value in writes if channel == SCHEDULED}
        if not (first := parts.get(1)):
            return False
        pieces = [parts.get(2 + number) for number in range(first["pieces"])]
        if not all(piece and piece["end"] == first["end"] for piece in pieces):
            return False
        entry = self._decoded(first)
        entry.events = [event for piece in pieces if piece for event in json.loads(piece["events"])]
        self.add(entry)
        self.start, self.end = first["start"], first["end"]
        self._backup = checkpoint.config, 1 + len(pieces)
        return True

    def _decoded(self, stored: Mapping[str, Any]) -> JournalEntry:
        require_version(stored, *JOURNAL_VERSIONS)
        origin, events = json.loads(stored["origin"]), json.loads(stored["events"])
        entry = JournalEntry(origin, events, stored["handlers"], stored["lease"], stored["has_ended"])
        if stored["thread_version"] == THREAD_VERSION:
            return entry
        from plan_compiler.old_formats.threads import from_version_3

        return from_version_3(entry, self.events)

    def _key(self, number: int) -> str:
        return f"plan journal:{self.name}{'-' if self.name else ''}{number}"


def cursor_in(checkpoint: CheckpointTuple) -> Any:
    """A checkpoint has its cursor in its state or in its input. In a thread of version 2, a page stands there."""
    values = checkpoint.checkpoint["channel_values"]
    given = values.get("__start__")
    return given["journal"] if isinstance(given, dict) and "journal" in given else values.get("journal")


def require_version(stored: Mapping[str, Any], *wanted: int) -> None:
    if (version := stored.get("thread_version")) not in wanted:
        raise RunError(f"this thread has format version {clipped(repr(version))}; 1 to {THREAD_VERSION} can be read")


def _encoded(entry: JournalEntry) -> dict[str, Any]:
    """Artifacts go as JSON, since LangGraph's own encoding has no room for a number such as 2**64."""
    return {
        "thread_version": THREAD_VERSION,
        "origin": _as_bytes(entry.origin),
        "events": _as_bytes(entry.events),
        "handlers": entry.handlers,
        "lease": entry.lease,
        "has_ended": entry.has_ended,
    }


def _pieces(events: Iterable[Json]) -> Iterator[bytes]:
    """Each piece is a JSON list, and together they hold the events."""
    texts: list[bytes] = []
    size = 0
    for text in map(_as_bytes, events):
        texts.append(text)
        if (size := size + len(text)) >= _PIECE_BYTES:
            yield b"[%b]" % b",".join(texts)
            texts, size = [], 0
    if texts:
        yield b"[%b]" % b",".join(texts)


def _as_bytes(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")

"""Any checkpointer can serve as a store whose keys are set only once.

A key is a checkpoint namespace with one empty checkpoint, and its value is a write to that checkpoint. A saver ignores
a second write to the same place, so the first one wins. A saver that keeps only the latest checkpoint of each namespace
keeps every key.
"""

import threading
from collections import defaultdict
from functools import partial
from typing import Any, Final, TypeAlias
from uuid import UUID

from attrs import frozen
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver

from plan_compiler.base.errors import RunError
from plan_compiler.engines.langgraph.concurrency import Concurrency

Saver: TypeAlias = BaseCheckpointSaver[Any]

# This sorts before every id that LangGraph makes, so no key is ever taken for the thread's latest checkpoint.
_FIXED_ID: Final = str(UUID(int=1))
_in_memory: Final = threading.Lock()


@frozen
class ThreadStore:
    """Reads and writes one thread of a saver, in the blocking or the async form."""

    saver: Saver
    thread: str
    concurrency: Concurrency

    def __attrs_post_init__(self) -> None:
        # When `langgraph dev` copies a thread, it makes a plain dict, in which its saver can add no namespace.
        if isinstance(self.saver, InMemorySaver) and type(copied := self.saver.storage.get(self.thread)) is dict:
            self.saver.storage[self.thread] = defaultdict(dict, copied)

    async def latest(self, namespace: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        return await self.concurrency.call(
            self.saver.get_tuple, self.saver.aget_tuple, self._address(namespace, checkpoint_id)
        )

    async def history(self, namespace: str) -> list[CheckpointTuple]:
        """Return all the checkpoints of a namespace, newest first."""
        return await self.concurrency.collect(self.saver.list, self.saver.alist, self._address(namespace))

    async def write(self, checkpoint: RunnableConfig, task: int, channel: str, value: object) -> None:
        """A write replaces an earlier one of its task only on LangGraph's own channels. Elsewhere it is ignored."""
        writes, task_id = [(channel, value)], str(UUID(int=task))
        if isinstance(self.saver, InMemorySaver):
            await self.concurrency.offload(partial(_write_in_memory, self.saver, checkpoint, writes, task_id))
        else:
            await self.concurrency.call(self.saver.put_writes, self.saver.aput_writes, checkpoint, writes, task_id)

    async def get(self, key: str) -> Any:
        """Return what `setdefault` has stored under the key, or None."""
        stored = await self.latest(key)
        return stored.pending_writes[0][2] if stored and stored.pending_writes else None

    async def setdefault(self, key: str, value: object) -> Any:
        """Give the key this value unless it has one already, and return the value that it then has."""
        checkpoint, metadata = empty_checkpoint() | {"id": _FIXED_ID}, {"source": "update", "step": 0, "parents": {}}
        await self.concurrency.call(self.saver.put, self.saver.aput, self._address(key), checkpoint, metadata, {})
        await self.write(self._address(key, _FIXED_ID), 1, "value", value)
        if (stored := await self.get(key)) is None:
            raise RunError("the checkpointer does not give back what was written to it")
        return stored

    def _address(self, namespace: str, checkpoint_id: str | None = None) -> RunnableConfig:
        exact = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": namespace, **exact}}


def saver_in(config: RunnableConfig) -> Saver | None:
    """LangGraph hands its checkpointer down to a node in the config, under a private key."""
    settings = config.get("configurable", {}).values()
    return next((value for value in settings if isinstance(value, BaseCheckpointSaver)), None)


def durable(store: ThreadStore | None) -> dict[str, Any]:
    """By default a checkpoint is written while the next node runs, and so could be missing when that node needs it."""
    return {"durability": "sync"} if store else {}


def _write_in_memory(saver: Saver, checkpoint: RunnableConfig, writes: list[tuple[str, Any]], task_id: str) -> None:
    """`InMemorySaver` looks for an earlier write and adds its own in two steps, so two threads could both win."""
    with _in_memory:
        saver.put_writes(checkpoint, writes, task_id)

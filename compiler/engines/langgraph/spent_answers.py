"""LangGraph keeps a bare `Command(resume=...)` until the outermost graph's superstep ends.

A plan that is a node of that graph asks all its questions in one superstep. Left there, the answer to one would also
approve the next once the thread was resumed with None. So it is blanked when the plan has had its turn to take it.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Final
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple

from plan_compiler.engines.langgraph.step_graph import saver_in, thread_of

# The task id under which a caller's `Command` is stored.
_CALLER: Final = str(UUID(int=0))


@contextmanager
def spending_answer(node: RunnableConfig) -> Iterator[None]:
    try:
        yield
    finally:
        saver = saver_in(node)
        if saver and (outermost := saver.get_tuple(thread_of(node, ""))) and (blanks := _blanks(outermost)):
            saver.put_writes(outermost.config, blanks, _CALLER)


@asynccontextmanager
async def aspending_answer(node: RunnableConfig) -> AsyncIterator[None]:
    try:
        yield
    finally:
        saver = saver_in(node)
        if saver and (outermost := await saver.aget_tuple(thread_of(node, ""))) and (blanks := _blanks(outermost)):
            await saver.aput_writes(outermost.config, blanks, _CALLER)


def _blanks(stored: CheckpointTuple) -> list[tuple[str, None]]:
    writes = stored.pending_writes or ()
    return [(channel, None) for task, channel, _ in writes if task == _CALLER and channel in WRITES_IDX_MAP]

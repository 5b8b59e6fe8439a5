"""An activity's heartbeats, by which the server knows that it is alive, and it learns that it is cancelled."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError

_BEATS_PER_TIMEOUT: Final = 3
# A cancel comes as the reply to a heartbeat, so this is how long it may take. Heartbeats are no part of a history.
_LONGEST_GAP_SECONDS: Final = 1
# Every heartbeat has details, by which the workflow knows that a lost try had begun.
_BEGUN: Final = ("begun",)


@contextmanager
def heartbeats() -> Iterator[None]:
    """Send heartbeats for as long as the job takes. They carry the latest details that the handler has given.

    The SDK holds its own heartbeats back for most of the timeout, and a cancel with them. So these go past it, and it
    gets only one that the server has not simply taken. It sends its first at once, and acts on the reply.
    """
    # The SDK has no public way to take over a handler's heartbeats, or to let a plain one beat from its thread.
    context, details = activity._Context.current(), [_BEGUN]
    through_the_sdk = context.heartbeat

    def note(*given: str) -> None:
        details[0] = given or details[0]  # type: ignore[assignment]

    async def beat() -> None:
        # The server counts the start as a beat, so a quick job sends none.
        while through_the_sdk and (timeout := activity.info().heartbeat_timeout):
            await asyncio.sleep(min(timeout.total_seconds() / _BEATS_PER_TIMEOUT, _LONGEST_GAP_SECONDS))
            try:
                await _send(*details[0])
            except Exception:  # A codec may raise anything.
                through_the_sdk(*details[0])

    context.heartbeat = note
    beating = asyncio.create_task(beat())
    try:
        yield
    finally:
        beating.cancel()


async def confirm_start() -> bool:
    """Send a heartbeat, and tell whether the server took it. A handler may kill its process before an ordinary one."""
    try:
        await _send(*_BEGUN)
    except (RPCError, AsyncActivityCancelledError, asyncio.CancelledError):
        return False
    return True


async def _send(*details: object) -> None:
    info = activity.info()
    # A codec may choose its key by these, as it does for the worker's own heartbeats.
    context = ActivitySerializationContext(
        namespace=info.namespace,
        activity_id=info.activity_id,
        activity_type=info.activity_type,
        activity_task_queue=info.task_queue,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        is_local=False,
    )
    handle = activity.client().get_async_activity_handle(task_token=info.task_token)
    await handle.with_context(context).heartbeat(*details)

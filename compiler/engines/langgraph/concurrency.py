"""LangGraph has a blocking and an async form of everything. This package is written once, as coroutines.

They wait only through a `Concurrency`. `Tasks` awaits as usual. `Threads` blocks instead, so its coroutines never
suspend, and `run_blocking` can run them in the caller's thread with no event loop.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent import futures
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from contextvars import copy_context
from typing import Any, Protocol, TypeAlias, TypeVar

_T = TypeVar("_T")
_Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


def run_blocking(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """A coroutine that waits only through `Threads` runs to its end here, in the caller's thread."""
    with closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            result: _T = end.value
            return result
    raise AssertionError("a blocking call has waited for an event loop")


class Concurrency(Protocol):
    """These are the ways in which one call of a graph waits."""

    #: It tells whether the work that `spawn` starts could as well run in the caller's own thread.
    is_blocking: bool

    @property
    def is_busy(self) -> bool:
        """It tells whether there is spawned work that `wait` has not seen end."""

    async def call(self, blocking: Callable[..., _T], awaitable: Callable[..., Any], *given: Any, **keys: Any) -> _T:
        """The two functions are the blocking and the async form of one, and only the form that fits is called."""

    async def collect(self, blocking: Callable[..., Any], awaitable: Callable[..., Any], *given: Any) -> list[Any]:
        """This is `call` for the two forms of a generator. The result lists all that it yields."""

    async def offload(self, blocking: Callable[[], _T]) -> _T:
        """The function is called where it cannot hold up an event loop."""

    def lock(self) -> AbstractAsyncContextManager[Any]:
        """A call has one lock, which its nodes and its background work share."""

    def spawn(self, work: _Work) -> None:
        """The work starts in the background."""

    def repeat(self, seconds: float, work: _Work) -> None:
        """The work is done in the background at this interval, until `join` has returned."""

    async def wait(self, seconds: float) -> bool:
        """The result tells whether any spawned work has ended within this time. Its error is raised here."""

    async def join(self, *, cancel: bool) -> None:
        """All spawned work has ended when this returns, and its errors are set aside. No thread is cancelled."""


class Threads:
    """This is the `Concurrency` of `invoke` and `stream`."""

    is_blocking = True

    def __init__(self, most: int = 1) -> None:
        self._pool, self._lock, self._joined = futures.ThreadPoolExecutor(most), threading.Lock(), threading.Event()
        self._spawned: set[futures.Future[None]] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._spawned)

    async def call(self, blocking: Callable[..., _T], awaitable: Callable[..., Any], *given: Any, **keys: Any) -> _T:
        return blocking(*given, **keys)

    async def collect(self, blocking: Callable[..., Any], awaitable: Callable[..., Any], *given: Any) -> list[Any]:
        return list(blocking(*given))

    async def offload(self, blocking: Callable[[], _T]) -> _T:
        return blocking()

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        with self._lock:
            yield

    def spawn(self, work: _Work) -> None:
        self._spawned.add(self._pool.submit(copy_context().run, lambda: run_blocking(work())))

    def repeat(self, seconds: float, work: _Work) -> None:
        def loop() -> None:
            while not self._joined.wait(seconds):
                run_blocking(work())

        threading.Thread(target=loop, daemon=True).start()

    async def wait(self, seconds: float) -> bool:
        if not self._spawned:
            time.sleep(seconds)
            return False
        ended, self._spawned = futures.wait(self._spawned, seconds, futures.FIRST_COMPLETED)
        for future in ended:
            future.result()
        return bool(ended)

    async def join(self, *, cancel: bool) -> None:
        try:
            self._pool.shutdown()
        finally:
            self._joined.set()


class Tasks:
    """This is the `Concurrency` of `ainvoke` and `astream`."""

    is_blocking = False

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._spawned: set[asyncio.Task[None]] = set()
        self._timers: list[asyncio.Task[None]] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._spawned)

    async def call(self, blocking: Callable[..., _T], awaitable: Callable[..., Any], *given: Any, **keys: Any) -> _T:
        result: _T = await awaitable(*given, **keys)
        return result

    async def collect(self, blocking: Callable[..., Any], awaitable: Callable[..., Any], *given: Any) -> list[Any]:
        return [item async for item in awaitable(*given)]

    async def offload(self, blocking: Callable[[], _T]) -> _T:
        return await asyncio.to_thread(blocking)

    def lock(self) -> asyncio.Lock:
        return self._lock

    def spawn(self, work: _Work) -> None:
        self._spawned.add(asyncio.create_task(work()))

    def repeat(self, seconds: float, work: _Work) -> None:
        async def loop() -> None:
            while True:
                await asyncio.sleep(seconds)
                await work()

        self._timers.append(asyncio.create_task(loop()))

    async def wait(self, seconds: float) -> bool:
        if not self._spawned:
            await asyncio.sleep(seconds)
            return False
        ended, _ = await asyncio.wait(self._spawned, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            self._spawned.remove(task)
            task.result()
        return bool(ended)

    async def join(self, *, cancel: bool) -> None:
        for task in self._spawned if cancel else ():
            task.cancel()
        try:
            await asyncio.gather(*self._spawned, return_exceptions=True)
        finally:
            for timer in self._timers:
                timer.cancel()

"""LangGraph has a blocking and an async form of everything. This package is written once, as coroutines.

They wait only through a `Concurrency`. `Tasks` awaits as usual. `Threads` blocks instead, so its coroutines never
suspend, and `run_blocking` can run them in the caller's thread with no event loop.
"""

import asyncio
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

_T = TypeVar("_T")
_Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


def run_blocking(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine that waits only through `Threads` to its end, in the caller's thread."""
    with closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            result: _T = end.value
            return result
    raise AssertionError("a blocking call has waited for an event loop")


@contextmanager
def on_ctrl_c(may_wait: Callable[[], bool]) -> Iterator[None]:
    """Call `may_wait` on Ctrl-C, unless the program handles the signal itself.

    If it says yes, `KeyboardInterrupt` comes only at the end of the block, so that it cuts nothing in two.
    """
    is_pending = False

    def handle(number: int, frame: Any) -> None:
        nonlocal is_pending
        if not (is_pending := may_wait()):
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_pending:
        raise KeyboardInterrupt


class Concurrency(Protocol):
    """The ways in which one call of a graph waits."""

    @property
    def is_busy(self) -> bool:
        """Tell whether there is spawned work that `wait` has not seen end."""

    async def call(self, blocking: Callable[..., _T], awaitable: Callable[..., Any], *given: Any, **keys: Any) -> _T:
        """Call the blocking or the async form of a function, whichever fits."""

    async def collect(self, blocking: Callable[..., Any], awaitable: Callable[..., Any], *given: Any) -> list[Any]:
        """Do as `call` for a generator, and list all that it yields."""

    async def offload(self, blocking: Callable[[], _T]) -> _T:
        """Call the function where it cannot hold up an event loop. Even a cancellation waits for its end."""

    def lock(self) -> AbstractAsyncContextManager[Any]:
        """Return the one lock that a call's nodes and its background work share."""

    def spawn(self, work: _Work) -> None:
        """Start the work in the background."""

    def repeat(self, seconds: float, work: _Work) -> None:
        """Do the work in the background at this interval, until `join` has returned."""

    async def wait(self, seconds: float) -> bool:
        """Tell whether any spawned work has ended within this time, or raise its error."""

    async def join(self) -> None:
        """Wait until all spawned work has ended, and set its errors aside."""


class Threads:
    """The `Concurrency` of `invoke` and `stream`."""

    def __init__(self, most: int = 1) -> None:
        self._pool, self._lock, self._joined = futures.ThreadPoolExecutor(most), threading.Lock(), threading.Event()
        self._spawned: set[futures.Future[None]] = set()
        self._helpers: list[threading.Thread] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_lock = threading.Lock()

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

        self._start_helper(loop)

    def on_event_loop(self, coroutine: Coroutine[Any, Any, None]) -> futures.Future[None]:
        """Start a coroutine on the call's one event loop, so that async handlers can share a client."""
        with self._loop_lock:
            if self._loop is None:
                runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
                self._loop = runner.get_loop()
                self._start_helper(partial(_run_until_stopped, runner))
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def wait(self, seconds: float) -> bool:
        if not self._spawned:
            time.sleep(seconds)
            return False
        ended, self._spawned = futures.wait(self._spawned, seconds, futures.FIRST_COMPLETED)
        for future in ended:
            future.result()
        return bool(ended)

    async def join(self) -> None:
        try:
            self._pool.shutdown()
        finally:
            self._joined.set()
            if self._loop:
                self._loop.call_soon_threadsafe(self._loop.stop)
            for helper in self._helpers:
                helper.join()

    def _start_helper(self, target: Callable[[], None]) -> None:
        (helper := threading.Thread(target=target, daemon=True)).start()
        self._helpers.append(helper)


def _run_until_stopped(runner: asyncio.Runner) -> None:
    with runner:
        runner.get_loop().run_forever()


class Tasks:
    """The `Concurrency` of `ainvoke` and `astream`."""

    def __init__(self) -> None:
        # Handlers may fill the event loop's own pool.
        self._pool, self._lock = futures.ThreadPoolExecutor(1), asyncio.Lock()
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
        done = asyncio.get_running_loop().run_in_executor(self._pool, copy_context().run, blocking)
        try:
            return await asyncio.shield(done)
        finally:
            while not done.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([done])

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

    async def join(self) -> None:
        try:
            await asyncio.gather(*self._spawned, return_exceptions=True)
        finally:
            for timer in self._timers:
                timer.cancel()
            await asyncio.gather(*self._timers, return_exceptions=True)

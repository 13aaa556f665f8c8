"""The event loop that all of a sandbox's parts run on."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

from listory.core.errors import ListoryError

T = TypeVar("T")


class Loop:
    """A loop with its own thread, so that callers may be on any thread and in any other loop."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="listory-sandbox", daemon=True
        )
        self._thread.start()

    def start(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        async def awaited() -> T:
            return await work()

        if os.getpid() != self._pid:  # The thread is not there, so the call would wait for ever.
            raise ListoryError("a sandbox works only in the process that made it")
        with self._lock:
            if self._is_closed:
                raise ListoryError("the sandbox is closed")
            return asyncio.run_coroutine_threadsafe(awaited(), self._loop)

    def close(self) -> None:
        """Let the work that has started end, and take no more."""
        with self._lock:
            self._is_closed = True
        asyncio.run_coroutine_threadsafe(self._drain(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _drain(self) -> None:
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)

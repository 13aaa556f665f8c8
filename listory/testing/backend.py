"""The backend of a sandbox's clients."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from listory.client.backend import Backend
from listory.testing.clock import PartsClock
from listory.testing.loop import Loop

_TIMED_WRITES = {"add", "remove_value", "remove_all", "erase", "erase_many"}


class SandboxBackend:
    """Hands each call of a `Backend` to the sandbox's loop, where it sees all earlier writes."""

    def __init__(self, backend: Backend, clock: PartsClock, loop: Loop) -> None:
        self._backend = backend
        self._clock = clock
        self._loop = loop

    async def aclose(self) -> None:
        """An application may close its client. The store stays open until the sandbox closes."""

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._backend, name)
        if not inspect.iscoroutinefunction(method):
            return method

        async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
            work = partial(self._call, name, partial(method, *args, **kwargs))
            return await asyncio.wrap_future(self._loop.start(work))

        return on_the_loop

    async def _call(self, name: str, call: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await call()
        finally:
            self._clock.outdate_copies()  # The call may have created or retired a feature.
            if name in _TIMED_WRITES:
                self._clock.tick()

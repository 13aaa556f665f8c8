"""Bounds, in bytes, on the memory that the requests of one process use together."""

import asyncio
import math
from collections import deque
from typing import Self

from listory.core import limits
from listory.core.errors import Unavailable

LARGE_READ_BYTES = 2 * limits.MIB


class Overloaded(Unavailable):
    """This process has no memory to spare for the request now."""

    def __init__(self) -> None:
        super().__init__("the server is overloaded")


class Budget:
    """Memory for as long as a request needs it.

    A claim that does not fit fails at once, since holders that waited for more could deadlock.
    """

    def __init__(self, size: float, reserve: float = 0) -> None:
        self._free = size
        self._reserve = reserve

    def lend(self, more: int, claim_size: int) -> None:
        """Large claims must leave the reserve free, so that they cannot shut out small ones."""
        if more > 0 and self._free - more < min(claim_size, self._reserve):
            raise Overloaded
        self._free -= more

    def charge(self, more: int) -> None:
        """Count memory that is in use already, whether or not it fits."""
        self._free -= more


class Claim:
    """One holder's part of a budget, or of a larger claim. It is returned on leaving `with`."""

    def __init__(self, source: "Budget | Claim") -> None:
        self._source = source
        self.size = 0

    def resize(self, size: int) -> None:
        if size != self.size:
            self._source.lend(size - self.size, size)
            self.size = size

    def grow(self, more: int) -> None:
        self.resize(self.size + more)

    def lend(self, more: int, _: int) -> None:
        self.grow(more)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)


class _ByteSemaphore:
    """A semaphore whose holders differ in size. It serves them in the order of their coming."""

    def __init__(self, size: float) -> None:
        self._free = size
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def acquire(self, size: int, timeout_seconds: float | None) -> None:
        if size <= self._free and not self._waiting:
            self._free -= size
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
        try:
            async with asyncio.timeout(timeout_seconds):
                await turn
        except (asyncio.CancelledError, TimeoutError) as error:
            self.release(0 if turn.cancelled() else size)  # The turn may have come meanwhile.
            if isinstance(error, TimeoutError):
                raise Overloaded from None
            raise

    def release(self, size: int) -> None:
        self._free += size
        while self._waiting:
            wanted, turn = self._waiting[0]
            if not turn.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                turn.set_result(None)
            self._waiting.popleft()


class ReadBudget:
    """Memory for the rows that the store has yet to send. A read waits for its turn."""

    def __init__(self, size: float) -> None:
        self._all = _ByteSemaphore(size)
        # Large reads queue here first, so that small ones never wait behind many of them.
        self._large = _ByteSemaphore(size * 3 / 4)

    async def acquire(self, size: int, timeout_seconds: float | None) -> None:
        """Raises `Overloaded` after waiting `timeout_seconds` seconds in either queue."""
        if size <= LARGE_READ_BYTES:
            await self._all.acquire(size, timeout_seconds)
            return
        await self._large.acquire(size, timeout_seconds)
        try:
            await self._all.acquire(size, timeout_seconds)
        except BaseException:
            self._large.release(size)
            raise

    def release(self, size: int) -> None:
        self._all.release(size)
        if size > LARGE_READ_BYTES:
            self._large.release(size)


class Budgets:
    """Splits a process's memory: half for reads in flight, and half for requests and answers."""

    def __init__(self, size: float = math.inf) -> None:
        self.reading = ReadBudget(size / 2)
        self.holding = Budget(size / 2, reserve=min(size / 16, limits.ANSWER_BYTES))

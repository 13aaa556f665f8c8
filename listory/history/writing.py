"""Gathering adds and removals, and committing them to history's table."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow as pa

from listory.core import limits
from listory.core.changes import Add, Removal
from listory.engine.spellings import Spellings
from listory.history.rows import RowBuilder
from listory.history.table import HistoryTable
from listory.runtime.clock import SYSTEM_CLOCK, Clock
from listory.runtime.retry import Retry

GATHERED_BYTES = 32 * limits.MIB  # Rows are committed once they take this much memory.

Append = Callable[[pa.Table], Awaitable[None]]  # It commits all of the rows or none.


def appending_to(table: HistoryTable) -> Append:
    """Each has its own thread, so that a bucket that hangs takes none that other work needs."""
    thread = ThreadPoolExecutor(1, "history")
    return lambda rows: asyncio.get_running_loop().run_in_executor(thread, table.append, rows)


class HistoryWriter:
    """Nothing that it is given is durable until `commit` returns.

    Each commit makes a file, so rows are gathered for an interval, or until they are many.
    """

    def __init__(
        self,
        append: Append,
        spellings: Spellings,
        retry: Retry,
        interval: timedelta,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._append = append
        self._spellings = spellings
        self._retry = retry
        self._interval_seconds = interval.total_seconds()
        self._clock = clock
        self._rows = RowBuilder()
        self._due_at = math.inf

    @property
    def is_durable(self) -> bool:
        """Whether the table has all that it was given."""
        return not self._rows

    @property
    def is_due(self) -> bool:
        """Whether it was given something an interval ago, and `commit` has not run since."""
        return self._clock.monotonic() >= self._due_at

    async def gather(
        self, adds: Sequence[Add], removals: Sequence[Removal], arrived_at: int | None
    ) -> None:
        """Take one event's changes. They land in one commit, which is now if memory is full."""
        if self._due_at == math.inf:
            self._due_at = self._clock.monotonic() + self._interval_seconds
        self._rows.add(adds, arrived_at)
        for removal in removals:
            for spelt in await self._spellings.of_removal(removal):
                self._rows.remove(spelt, arrived_at)
        if self._rows.memory >= GATHERED_BYTES:
            await self._write()  # It stays due, or a busy caller would never save its place.

    async def commit(self) -> None:
        await self._write()
        self._due_at = math.inf

    async def _write(self) -> None:
        """An attempt that seemed to fail may have landed, but readers ignore duplicates."""
        if self._rows:
            await self._retry(self._append, self._rows.table())
            self._rows = RowBuilder()

"""Reading many lists as one, newest first."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial

from listory.core import limits
from listory.core.changes import Row
from listory.core.keys import Span
from listory.engine.meaning.merging import MergedRow, Source, from_source, newest_first
from listory.engine.reader import ROWS_PER_QUERY, Reader, memory_of_rows
from listory.runtime.budgets import Claim
from listory.runtime.concurrency import run_bounded

CONCURRENT_LISTS = 32
LARGE_MERGES = 2  # Many would advance in step, and might all miss a deadline that most could meet.
FIRST_ROWS = 64  # Few lists have more among the newest of all.
SMALL_ROUND_BYTES, LARGE_ROUND_BYTES = limits.MIB, 16 * limits.MIB
_GROWTH = 8


class Turns:
    """What one request may do at once, beside its jobs' own reads."""

    def __init__(self) -> None:
        self.lists = asyncio.Semaphore(CONCURRENT_LISTS)
        self.large_merges = asyncio.Semaphore(LARGE_MERGES)


class MergedReader:
    """Goes in rounds, each of which finds the next newest rows of all the lists.

    A round keeps only so many rows and bytes, and asks later lists only for rows that could
    displace those. A merge of many lists, or of many bytes, waits for its turn and has more room.
    """

    def __init__(
        self, reader: Reader, sources: Sequence[Source], turns: Turns, details: bool
    ) -> None:
        self._reader = reader
        self._sources = sources
        self._turns = turns
        self._details = details

    async def scan(
        self,
        span: Span,
        take: Callable[[list[Row], bool], bool],
        first: int,
        most: int,
        parent: Claim,
    ) -> None:
        """Do as `Reader.scan` does for one list, with memory that is lent by `parent`."""
        size, sources = first, self._sources
        async with AsyncExitStack() as turn:
            is_large, room = len(sources) > CONCURRENT_LISTS, 0
            while True:
                if is_large and not room:
                    await turn.enter_async_context(self._turns.large_merges)
                    room = LARGE_ROUND_BYTES
                with Claim(parent) as claim:
                    newest = _Newest(min(size, most), room or SMALL_ROUND_BYTES, span, claim)
                    await run_bounded(partial(self._read, newest), sources, CONCURRENT_LISTS)
                    rows = newest.rows()[:most]
                    is_last = len(rows) < newest.size or len(rows) == most
                    if not await _give(take, rows, is_last) or is_last:
                        return
                span, most, size = Span(span.low, rows[-1].key), most - len(rows), _GROWTH * size
                sources = [one for one in sources if newest.ends.get(one, b"") < span.high]
                is_large |= newest.has_overflowed
                del rows, newest  # No claim covers them now.

    async def _read(self, newest: "_Newest", source: Source) -> None:
        async with self._turns.lists:
            await asyncio.sleep(0)  # Cached rows never wait, and would hold up everyone else.
            span, unread, oldest = (
                Span(newest.floor, newest.span.high),
                newest.size,
                newest.span.high,
            )

            def take(rows: list[Row], is_last: bool) -> bool:
                nonlocal unread, oldest
                newest.add(rows, source)
                unread -= len(rows)
                oldest = rows[-1].key if rows else oldest
                if is_last and unread and span == newest.span:
                    newest.ends[source] = oldest
                return oldest >= newest.floor

            await self._reader.scan(*source, span, take, FIRST_ROWS, unread, details=self._details)


async def _give(
    take: Callable[[list[Row], bool], bool], rows: list[MergedRow], is_last: bool
) -> bool:
    """Return whether `take` wants more."""
    for start in range(0, max(len(rows), 1), ROWS_PER_QUERY):
        end = start + ROWS_PER_QUERY
        if not take([*rows[start:end]], is_last and end >= len(rows)):
            return False
        await asyncio.sleep(0)  # A long round would hold up everyone else.
    return True


class _Newest:
    """The newest `size` rows that it is given, and any that share the last one's key.

    `size` falls if they take more than `room` bytes.
    """

    def __init__(self, size: int, room: int, span: Span, claim: Claim) -> None:
        self.size = size
        self.has_overflowed = False
        self._room = room
        self.span = span
        self.floor = span.low  # No row below this can be among them.
        self.ends: dict[Source, bytes] = {}  # These lists have no row below their key.
        self._claim = claim
        self._rows: list[MergedRow] = []
        self._trim_at = 2 * size

    def add(self, rows: list[Row], source: Source) -> None:
        kept = from_source([row for row in rows if row.key >= self.floor], source)
        memory = self._claim.size + memory_of_rows(kept)
        self._rows += kept
        if len(self._rows) >= self._trim_at or memory > self._room:
            memory = memory_of_rows(self.rows())
            # It leaves itself some room, or each list would cost another sort.
            while memory > self._room * 3 // 4 and self.size > 1:
                self.has_overflowed = True
                self.size = max(1, min(self.size, len(self._rows)) * 3 // 4)
                memory = memory_of_rows(self.rows())
            self._trim_at = 2 * len(self._rows)
        self._claim.resize(memory)

    def rows(self) -> list[MergedRow]:
        self._rows = newest_first(self._rows)
        if len(self._rows) >= self.size:
            self.floor = self._rows[self.size - 1].key
            self._rows = [row for row in self._rows if row.key >= self.floor]
        return self._rows

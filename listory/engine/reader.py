"""Reading unexpired rows, from the store or the cache."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from itertools import chain

from listory.api.pages import PageQuery, RowPage
from listory.core import keys, limits
from listory.core.changes import Row
from listory.core.errors import Refused
from listory.core.keys import Span
from listory.core.model import Feature
from listory.core.text import safe_repr
from listory.core.uuids import ID_LENGTHS
from listory.engine.cache import Cache
from listory.engine.cache_entries import Key
from listory.engine.erased_ids import ErasedIds
from listory.engine.spellings import Spellings
from listory.runtime.budgets import Budget, Claim, ReadBudget
from listory.runtime.clock import Clock
from listory.stores.base import Store

ROWS_PER_QUERY = 500  # At the largest item size, this many make about one full page.
# A value or its details can take this much memory. With one emoji in a text, Python stores each of
# its characters in four bytes.
_TEXT_BYTES = 4 * limits.JSON_BYTES + 200
_BYTES_A_ROW = 130  # The row, its key and its place in a list take this much.


class Reader:
    """Never gives an expired row or one that holds an erased id, even from the cache.

    Each read of the store first waits for the memory that its largest answer would take, and
    raises `Overloaded` if that takes more than `timeout_seconds`. A `consistent` one reads lists
    at quorum.
    """

    def __init__(
        self,
        store: Store,
        cache: Cache,
        erased: ErasedIds,
        budget: ReadBudget,
        clock: Clock,
        timeout_seconds: float | None = None,
        consistent: bool = False,
    ) -> None:
        self._store = store
        self._cache = cache
        self._erased = erased
        self._budget = budget
        self._clock = clock
        self._timeout_seconds = timeout_seconds
        self._consistent = consistent
        self._spellings = Spellings(store, clock)

    async def page(
        self, feature: Feature, entity_id: str, query: PageQuery, budget: Budget
    ) -> RowPage:
        """Return one page of a list. A long page takes its memory from `budget` as it grows."""
        span, limit = query.span(self._clock.now()), query.limit
        wanted = limit + 1  # One more row shows whether there is a next page.
        if limit <= ROWS_PER_QUERY:  # So few rows cannot be too large for a page.
            rows = await self.rows(feature, entity_id, span, wanted, query.details)
            if len(rows) < wanted:
                return RowPage(rows, None)
            return RowPage(rows[:limit], rows[limit - 1].key.hex())
        with Claim(budget) as claim:
            long_page = _LongPage(limit, claim)
            await self.scan(
                feature, entity_id, span, long_page.add, wanted, wanted, details=query.details
            )
        return long_page.page

    async def scan(
        self,
        feature: Feature,
        entity_id: str,
        span: Span,
        take: Callable[[list[Row], bool], bool],
        first: int,
        most: int,
        *,
        details: bool = False,
    ) -> None:
        """Give `take` up to `most` rows, newest first, for as long as it returns True.

        It gets some rows at a time, and whether they are the last. Nearly always, the `first` few
        come together.
        """
        size = min(first, ROWS_PER_QUERY + 1)
        while True:
            size = min(size, most)
            rows = await self.rows(feature, entity_id, span, size, details)
            is_last = len(rows) < size or size == most
            if not take(rows, is_last) or is_last:
                return
            span, most = Span(span.low, rows[-1].key), most - size
            size = min(4 * size, ROWS_PER_QUERY + 1)
            del rows  # The budget no longer covers them, so they must not outlast a wait.
            await asyncio.sleep(0)  # Cached rows never wait, and would hold up everyone else.

    async def rows(
        self, feature: Feature, entity_id: str, span: Span, limit: int, details: bool
    ) -> list[Row]:
        """Return the newest rows in the span. Callers must not change the list."""
        if not feature.held_types:
            return await self._unexpired(feature, entity_id, span, limit, details)
        needs_details = details or bool(feature.detail_entities)
        kept: list[Row] = []
        spare = 0
        while True:
            recent = self._erased.recent()
            if recent is None or not feature.held_types.isdisjoint(recent):
                # A few more rows usually spare a second query, and many erased ones take few.
                spare = min(4 * spare, ROWS_PER_QUERY) or 1 + limit // 32
            size = min(limit - len(kept) + spare, max(limit, ROWS_PER_QUERY))
            rows = await self._unexpired(feature, entity_id, span, size, needs_details)
            kept += await self._erased.leave_out(feature, rows, recent)
            if len(kept) >= limit or len(rows) < size:
                break
            span = Span(span.low, rows[-1].key)
            await asyncio.sleep(0)  # Cached rows never wait, and would hold up everyone else.
        if needs_details and not details:
            return [Row(row.key, row.value) for row in kept[:limit]]
        return kept[:limit]

    async def scalars(self, feature: Feature, entity_ids: Sequence[str]) -> list[Row | None]:
        """Return each entity's row, or None."""
        recent = self._erased.recent() if feature.held_types else None
        if feature.key in self._cache.features:

            async def load(absent: list[Key], consistent: bool) -> list[list[Row]]:
                return await self._scalar_rows(feature, [key[1] for key in absent], consistent)

            wanted: list[Key] = [(feature.key, entity_id, None) for entity_id in entity_ids]
            found = await self._cache.get(wanted, load, memory_of_rows)
        else:
            found = await self._scalar_rows(feature, entity_ids, False)
        oldest = self.oldest_live_key(feature)
        latest = [max(rows, default=None) for rows in found]
        live = [row if row and row.value and row.key >= oldest else None for row in latest]
        if not feature.held_types:
            return live
        shown = set(await self._erased.leave_out(feature, list(filter(None, live)), recent))
        return [row if row in shown else None for row in live]

    def oldest_live_key(self, feature: Feature) -> bytes:
        return keys.time_prefix(feature.oldest_live(self._clock.now()))

    async def _unexpired(
        self, feature: Feature, entity_id: str, span: Span, limit: int, details: bool
    ) -> list[Row]:
        """Return the newest unexpired rows in the span, with one query."""
        low = max(span.low, self.oldest_live_key(feature))
        if low >= span.high:
            return []
        if feature.key not in self._cache.features:
            how = limit, details, self._consistent
            return await self._merged(feature.key, entity_id, low, span.high, *how)

        # The low end moves with the clock, so it is left out of the key and applied afterwards.
        async def load(_: list[Key], consistent: bool) -> list[list[Row]]:
            oldest, how = self.oldest_live_key(feature), (limit, details, consistent)
            return [await self._merged(feature.key, entity_id, oldest, span.high, *how)]

        key = feature.key, entity_id, (span.high, limit, details)
        rows: list[Row] | None = self._cache.peek(key)
        if rows is None:
            (rows,) = await self._cache.get([key], load, memory_of_rows)
        if rows and rows[-1].key < low:
            return [row for row in rows if row.key >= low]
        return rows

    async def _scalar_rows(
        self, feature: Feature, entity_ids: Sequence[str], consistent: bool
    ) -> list[list[Row]]:
        """An entity may have a value or a blank under each spelling of its id."""
        spellings = [await self._spellings.of_id(entity_id) for entity_id in entity_ids]
        ids = list(chain.from_iterable(spellings))
        memory = len(ids) * _TEXT_BYTES
        await self._budget.acquire(memory, self._timeout_seconds)
        try:
            found = await self._store.get_scalars(feature.key, ids, True, consistent)
        finally:
            self._budget.release(memory)
        return [[found[id_] for id_ in of_one if id_ in found] for of_one in spellings]

    async def _merged(
        self,
        key: str,
        entity_id: str,
        low: bytes,
        high: bytes,
        limit: int,
        details: bool,
        consistent: bool,
    ) -> list[Row]:
        """Read the lists under each spelling of the id, as one."""
        if len(entity_id) not in ID_LENGTHS:
            return await self._stored(key, entity_id, low, high, limit, details, consistent)
        first, *others = await self._spellings.of_id(entity_id)
        rows = await self._stored(key, first, low, high, limit, details, consistent)
        for other in others:
            if more := await self._stored(key, other, low, high, limit, details, consistent):
                by_key = {row.key: row for row in more + rows}
                rows = sorted(by_key.values(), reverse=True)[:limit]
        return rows

    async def _stored(
        self,
        key: str,
        entity_id: str,
        low: bytes,
        high: bytes,
        limit: int,
        details: bool,
        consistent: bool,
    ) -> list[Row]:
        memory = limit * _TEXT_BYTES * (2 if details else 1)
        await self._budget.acquire(memory, self._timeout_seconds)
        try:
            return await self._store.get_items(
                key, entity_id, low, high, limit, details, consistent
            )
        except Refused as error:
            message = f"the list {key} of {safe_repr(entity_id)} cannot be read: {error}"
            raise Refused(message) from None
        finally:
            self._budget.release(memory)


class _LongPage:
    """A page that takes several queries, and that ends early if its rows are large."""

    def __init__(self, limit: int, claim: Claim) -> None:
        self.page = RowPage([], None)
        self._limit = limit
        self._claim = claim
        self._bytes_left = limits.PAGE_BYTES

    def add(self, rows: list[Row], _is_last: bool) -> bool:
        """Return whether there was room for them all."""
        page, kept = self.page, []
        for row in rows[: self._limit - len(page.rows)]:
            self._bytes_left -= row.size
            if self._bytes_left < 0:
                break
            kept.append(row)
        self._claim.grow(memory_of_rows(kept))
        page.rows += kept
        if len(kept) < len(rows):
            page.next = page.rows[-1].key.hex()
        return page.next is None


def memory_of_rows(rows: Sequence[Row]) -> int:
    texts = sum(sys.getsizeof(row.value) + sys.getsizeof(row.details) for row in rows)
    return _BYTES_A_ROW * len(rows) + texts

"""Reading aggregates: from the cache, from the store's own counts, or from rows."""

import asyncio
import hashlib
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import msgspec

from listory.api.responses import AggregateResponse, ErrorResponse
from listory.core import bounds, keys, limits, times
from listory.core.changes import Row
from listory.core.errors import Unavailable
from listory.core.keys import Span
from listory.core.uuids import ID_LENGTHS
from listory.engine.cache import Cache
from listory.engine.cache_entries import Key
from listory.engine.erased_ids import ErasedIds
from listory.engine.folding import Folding
from listory.engine.meaning.aggregates import LIKELY_ROWS, AggregateFold, Aggregation
from listory.engine.meaning.plans import Plan
from listory.engine.merged_reader import CONCURRENT_LISTS
from listory.engine.reader import Reader
from listory.engine.spellings import Spellings
from listory.engine.tally import Tally
from listory.runtime.budgets import Budget, Claim
from listory.runtime.concurrency import run_bounded
from listory.stores.base import Store

# Items leave a busy list's windows all the time, so its result is kept a while even so.
BUSY_ROWS = 1000
BUSY_KEPT_FOR = times.SECOND
KEPT_FOR_A_HALF_LIFE = 0.001  # A decayed count moves by 0.07% in this part of its half-life.
PARTLY_COUNTED_LISTS = 8  # Each is then scanned too, and none is answered before all are.
LOAD_GRACE_SECONDS = 1.0  # A load outlives its request by this much, so later ones may still hit.
FEW_SCANNED = 500  # One read of so many rows costs less than counting a long list to its end.
TOO_LARGE = ErrorResponse("too_large")
_BYTES_A_RESULT = 400

Outcome = AggregateResponse | ErrorResponse


class Aggregator(NamedTuple):
    """What all of an engine's aggregates are read with."""

    store: Store
    cache: Cache
    erased: ErasedIds
    spellings: Spellings
    holding: Budget  # A cache's load may outlive its request, and so that request's claim.


class _Result(NamedTuple):
    response: Outcome
    holds_until: int  # After this time, the clock alone may have changed it.


class _LoadGivenUp(Exception):
    """The request that began a load is long over. Any other that shares it must begin its own."""


class AggregateReader:
    """Reads one query's aggregates.

    A cached feature's results are kept until an item would leave a window or expire, or an id that
    its items may hold is erased. A merge depends on many lists, so only its rows are cached.
    """

    def __init__(
        self,
        aggregator: Aggregator,
        folding: Folding,
        plan: Plan,
        aggregation: Aggregation,
        ends_at: float,
    ) -> None:
        """`ends_at` is the request's deadline, by the event loop's clock."""
        self._ends_at = ends_at
        self._store, self._cache, self._erased, self._spellings, self._holding = aggregator
        self._folding = folding
        self._plan = plan
        self._aggregation = aggregation
        self._feature = plan.features[0]
        self._cache_key = self._which_read()
        self._may_count = aggregation.is_plain_count and aggregation.max_scanned > FEW_SCANNED
        oldest_live = self._feature.oldest_live(plan.now)
        self._moving_edges = [window.start for window in plan.selection.windows if window.slides]
        if self._feature.ttl is not None:
            self._moving_edges.append(oldest_live)
        self._lows = {
            window.name: min(
                max(window.low, keys.time_prefix(oldest_live)), plan.selection.span.high
            )
            for window in plan.selection.windows
        }

    @property
    def lists_at_once(self) -> int:
        """How many entities `read` should be given."""
        # Erasures that are not known yet will be soon, and most often there are none.
        if not (counted := self._countable_span(if_unknown=-1)):
            return 1
        is_whole = counted.low <= min(self._lows.values())
        return min(self._store.lists_a_count, sys.maxsize if is_whole else PARTLY_COUNTED_LISTS)

    def cached(self, entity_id: str) -> Outcome | None:
        if self._cache_key is None:
            return None
        key = self._feature.key, entity_id, self._cache_key
        result: _Result | None = self._cache.peek(key, self._still_holds)
        return result and result.response

    async def read(self, entity_ids: Sequence[str]) -> list[Outcome]:
        if self._cache_key is None:
            return await self.read_uncached(entity_ids)

        async def load(absent: list[Key], consistent: bool) -> list[_Result]:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._ends_at + LOAD_GRACE_SECONDS):
                    return await self._load([key[1] for key in absent], consistent)
            raise _LoadGivenUp

        wanted: list[Key] = [(self._feature.key, one, self._cache_key) for one in entity_ids]
        while True:
            with suppress(_LoadGivenUp):
                return [one.response for one in await self._cache.get(wanted, load, _memory_of)]

    async def read_uncached(self, entity_ids: Sequence[str]) -> list[Outcome]:
        return [one.response for one in await self._load(entity_ids, consistent=False)]

    def _which_read(self) -> bytes | None:
        """Return all that a result depends on but its list and the clock, if it may be cached."""
        feature, request = self._feature, self._plan.request
        if feature.key not in self._cache.features or self._plan.is_merge:
            return None
        if bounds.is_relative(request.until) or (version := self._erased.version(feature)) is None:
            return None
        asked = msgspec.structs.replace(request, entity_ids=[])
        declared = feature.ttl_micros, feature.value_entity, dict(feature.detail_entities)
        return hashlib.sha256(msgspec.json.encode((asked, declared, version))).digest()

    def _still_holds(self, result: _Result) -> bool:
        return self._plan.now <= result.holds_until

    def _countable_span(self, if_unknown: int = times.FOREVER) -> Span | None:
        """The store would count rows that hold an erased id, so it gets only the later ones."""
        if not self._may_count:
            return None
        covered_until = self._erased.covered_until(self._feature)
        uncovered = keys.time_prefix((if_unknown if covered_until is None else covered_until) + 1)
        span = Span(max(uncovered, min(self._lows.values())), self._plan.selection.span.high)
        return span if span.low < span.high else None

    async def _load(self, entity_ids: Sequence[str], consistent: bool) -> list[_Result]:
        distinct = list(dict.fromkeys(entity_ids))
        tallies = await self._counted(distinct, consistent)
        results = {one: self._tallied(its) for one, its in tallies.items() if not its.rest}
        readers = self._folding.readers
        # A result that came from cached rows would outlast the cache's age.
        reader = readers.quorum if consistent else readers.uncached

        async def scan(entity_id: str) -> None:
            if (tally := tallies.get(entity_id)) and tally.rest:
                if (most := self._aggregation.max_scanned + 1 - tally.rows) > 0:
                    await reader.scan(
                        self._feature, entity_id, tally.rest, tally.add, LIKELY_ROWS, most
                    )
                results[entity_id] = self._tallied(tally)
            else:
                its_reader = None if self._plan.is_merge else reader
                results[entity_id] = await self._scanned(entity_id, its_reader)

        async def scan_in_turn(entity_id: str) -> None:
            async with self._folding.turns.lists:
                await scan(entity_id)

        others = [one for one in distinct if one not in results]
        # A list that is read alone has had its turn already.
        await run_bounded(scan_in_turn if len(distinct) > 1 else scan, others, CONCURRENT_LISTS)
        return [results[one] for one in entity_ids]

    async def _counted(self, entity_ids: list[str], consistent: bool) -> dict[str, Tally]:
        """The store counts the slices between the windows' starts, and so reads each row once."""
        if self._may_count and self._feature.held_types:
            await self._erased.awaited()
        if not (counted := self._countable_span()):
            return {}
        countable = [  # The lists under a UUID's several spellings may share rows.
            one
            for one in entity_ids
            if len(one) not in ID_LENGTHS or len(await self._spellings.of_id(one)) == 1
        ]
        if not countable:
            return {}
        edges = sorted({*counted, *self._lows.values()}, reverse=True)
        slices = [Span(low, high) for high, low in pairwise(edges) if low >= counted.low]
        try:
            found = await self._store.count_items(self._feature.key, countable, slices, consistent)
        except Unavailable:
            if len(entity_ids) > 1:  # Each list is then tried alone.
                raise
            return {}  # A long list's count may time out, where a scan's pages do not.
        return {one: Tally(edges, [of_slice.get(one) for of_slice in found]) for one in countable}

    def _tallied(self, tally: Tally) -> _Result:
        counts = {name: tally.rows_from(low) for name, low in self._lows.items()}
        slack = self._slack(tally.oldest_keys())
        return self._result(self._aggregation.from_counts(counts), slack, tally.rows)

    async def _scanned(self, entity_id: str, reader: Reader | None) -> _Result:
        fold = AggregateFold(self._aggregation, self._plan.selection)
        slack, scanned = self._slack_of_decay(), 0

        def watch(rows: list[Row], _is_last: bool) -> bool:
            nonlocal slack, scanned
            slack = min(slack, self._slack(row.key for row in rows))
            scanned += len(rows)
            return fold.memory <= limits.AGGREGATE_BYTES

        with Claim(self._holding) as claim:
            await self._folding.feed(self._plan, entity_id, fold, claim, watch, reader)
        if fold.memory > limits.AGGREGATE_BYTES:
            return self._result(TOO_LARGE, slack, scanned)
        return self._result(fold.result(), slack, scanned)

    def _slack(self, item_keys: Iterable[bytes]) -> int:
        """Return how far the clock may go before one of these items leaves a window or expires."""
        if self._cache_key is None:
            return 0
        timestamps = list(map(keys.timestamp_of, item_keys))
        gaps = [at - edge for edge in self._moving_edges for at in timestamps if at >= edge]
        return min(gaps, default=times.END_OF_TIME)

    def _slack_of_decay(self) -> int:
        half_lives = [op.half_life for op in self._aggregation.ops if op.half_life]
        return int(min(half_lives) * KEPT_FOR_A_HALF_LIFE) if half_lives else times.END_OF_TIME

    def _result(self, response: Outcome, slack: int, rows: int) -> _Result:
        kept_for = max(slack, BUSY_KEPT_FOR) if rows >= BUSY_ROWS else slack
        return _Result(response, self._plan.now + kept_for)


def _memory_of(result: _Result) -> int:
    response = result.response
    return _BYTES_A_RESULT + (response.size if isinstance(response, AggregateResponse) else 0)

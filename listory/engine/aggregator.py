"""Reading aggregates: from the cache, from the store's own counts, or from rows."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import msgspec

from listory.api.responses import AggregateResponse, ErrorResponse
from listory.core import bounds, keys, limits, times
from listory.core.changes import Row
from listory.core.keys import Span
from listory.core.uuids import ID_LENGTHS
from listory.engine.cache import Cache
from listory.engine.cache_entries import Key
from listory.engine.erased_ids import ErasedIds
from listory.engine.folding import Folding
from listory.engine.meaning.aggregates import AggregateFold, Aggregation
from listory.engine.meaning.plans import Plan
from listory.engine.merged_reader import CONCURRENT_LISTS
from listory.engine.reader import Reader
from listory.engine.spellings import Spellings
from listory.runtime.budgets import Budget, Claim
from listory.runtime.concurrency import run_bounded
from listory.stores.base import Store

# Items leave a busy list's windows all the time, so its result is kept a while even so.
BUSY_ROWS = 1000
BUSY_KEPT_FOR = times.SECOND
KEPT_FOR_A_HALF_LIFE = 0.001  # A decayed count moves by 0.07% in this part of its half-life.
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


class AggregateReader:
    """Reads one query's aggregates.

    A cached feature's results are kept until an item would leave a window or expire, or an id that
    its items may hold is erased. A merge depends on many lists, so only its rows are cached.
    """

    def __init__(
        self, aggregator: Aggregator, folding: Folding, plan: Plan, aggregation: Aggregation
    ) -> None:
        self._store, self._cache, self._erased, self._spellings, self._holding = aggregator
        self._folding = folding
        self._plan = plan
        self._aggregation = aggregation
        self._feature = plan.features[0]
        self._cache_key = self._which_read()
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
        return self._store.lists_a_count if self._may_count(self._recent_erasures()) else 1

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
            return await self._load([key[1] for key in absent], consistent)

        wanted: list[Key] = [(self._feature.key, one, self._cache_key) for one in entity_ids]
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

    def _recent_erasures(self) -> Iterable[str]:
        return (self._erased.recent() or ()) if self._feature.held_types else ()

    def _may_count(self, erased_types: Iterable[str]) -> bool:
        """The store would count rows that hold an erased id, until they are swept."""
        return self._aggregation.is_plain_count and self._feature.held_types.isdisjoint(
            erased_types
        )

    async def _load(self, entity_ids: Sequence[str], consistent: bool) -> list[_Result]:
        results = await self._counted(await self._countable(entity_ids), consistent)
        readers = self._folding.readers
        # A result that came from cached rows would outlast the cache's age.
        reader = None if self._plan.is_merge else readers.quorum if consistent else readers.uncached

        async def scan(entity_id: str) -> None:
            results[entity_id] = await self._scanned(entity_id, reader)

        others = [one for one in dict.fromkeys(entity_ids) if one not in results]
        await run_bounded(scan, others, CONCURRENT_LISTS)
        return [results[one] for one in entity_ids]

    async def _countable(self, entity_ids: Sequence[str]) -> list[str]:
        if not self._aggregation.is_plain_count:
            return []
        erased = await self._erased.awaited() if self._feature.held_types else {}
        if erased is None or not self._may_count(erased):
            return []
        # The lists under a UUID's several spellings may share rows.
        return [
            one
            for one in dict.fromkeys(entity_ids)
            if len(one) not in ID_LENGTHS or len(await self._spellings.of_id(one)) == 1
        ]

    async def _counted(self, entity_ids: list[str], consistent: bool) -> dict[str, _Result]:
        """The store counts the slices between the windows' starts, and so reads each row once."""
        if not entity_ids:
            return {}
        edges = sorted({self._plan.selection.span.high, *self._lows.values()}, reverse=True)
        slices = [Span(low, high) for high, low in pairwise(edges)]
        found = await self._store.count_items(self._feature.key, entity_ids, slices, consistent)
        places = {name: edges.index(low) for name, low in self._lows.items()}
        results = {}
        for entity_id in entity_ids:
            counts = [of_slice.get(entity_id) for of_slice in found]
            above = [0, *accumulate(count.rows if count else 0 for count in counts)]
            response = self._aggregation.from_counts(
                {name: above[at] for name, at in places.items()}
            )
            slack = self._slack([count.oldest_key for count in counts if count])
            results[entity_id] = self._result(response, slack, above[-1])
        return results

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

"""Finding one value's keys in a list: through the index, or where that is unfit, by slices."""

from collections.abc import Awaitable, Callable, Sequence

from listory.core import keys
from listory.core.errors import Refused, StoreError, Unavailable
from listory.runtime.concurrency import run_bounded
from listory.stores.cql import statements
from listory.stores.cql.index import ValueIndex
from listory.stores.cql.statements import Run
from listory.stores.records import Lookup

SLICE_ROWS = 1000
SLICES_AT_ONCE = 16
_NARROWING = 16

_Find = Callable[[Run, Sequence[Lookup], int], Awaitable[list[list[bytes]]]]


async def find_on_scylla(
    run: Run, index: ValueIndex, lookups: Sequence[Lookup], limit: int
) -> list[list[bytes]]:
    """An answer counts only if one complete index was there both before and after it.

    This index is known to end some pages early, so only an empty one is believed.
    """
    if index.complete_id is None:
        await index.check()
    while index.is_observable:
        before = index.complete_id
        try:
            found = await _filled(_through_index, run, lookups, limit)
        except StoreError:
            await index.check()
            if index.complete_id == before:
                raise
            continue
        await index.check()
        if index.complete_id == before:
            return found
    return await _filled(_by_slices, run, lookups, limit)


async def find_on_cassandra(
    run: Run, index: ValueIndex, lookups: Sequence[Lookup], limit: int
) -> list[list[bytes]]:
    """Each page from its index costs as much as all the matches, and a slice only its own rows."""
    if not any(lookup.is_common for lookup in lookups):
        try:
            return await _through_index(run, lookups, limit)
        except (Refused, Unavailable):  # Very many matches, live or deleted, can cause either.
            await index.check()
        except StoreError:
            await index.check()
            raise
    return await _filled(_by_slices, run, lookups, limit)


async def _filled(
    find: _Find, run: Run, lookups: Sequence[Lookup], limit: int
) -> list[list[bytes]]:
    """Ask again below each short page, until it is full or an answer is empty."""
    found: list[list[bytes]] = [[] for _ in lookups]
    asking = dict(enumerate(lookups))
    while asking:
        pages = await find(run, list(asking.values()), limit)
        for (number, lookup), page in zip(list(asking.items()), pages, strict=True):
            found[number] += page
            below = lookup.below(page)
            if below and len(found[number]) < limit:
                asking[number] = below
            else:
                del asking[number]
    return [page[:limit] for page in found]


async def _through_index(run: Run, lookups: Sequence[Lookup], limit: int) -> list[list[bytes]]:
    requests = [
        (one.feature_key, one.entity_id, one.value, one.highest_key, limit) for one in lookups
    ]
    return [[key for (key,) in page] for page in await run(statements.FIND_KEYS, requests)]


async def _by_slices(run: Run, lookups: Sequence[Lookup], limit: int) -> list[list[bytes]]:
    found: dict[Lookup, list[bytes]] = {}

    async def find(lookup: Lookup) -> None:
        found[lookup] = (await _first_slice_with_matches(run, lookup))[:limit]

    await run_bounded(find, lookups, SLICES_AT_ONCE)
    return [found[lookup] for lookup in lookups]


async def _first_slice_with_matches(run: Run, lookup: Lookup) -> list[bytes]:
    """Cassandra refuses a slice that holds too many deleted rows, so such a slice is narrowed."""
    wanted = keys.value_hash(lookup.value)
    width = keys.as_number(lookup.highest_key) + 1
    end = width.to_bytes(keys.LONGEST_BYTES)
    while (high := keys.as_number(end)) > 0:
        low = max(0, high - width)
        start = low.to_bytes(keys.LONGEST_BYTES)
        request = lookup.feature_key, lookup.entity_id, start, end, SLICE_ROWS
        try:
            (rows,) = await run(statements.SLICE_KEYS, [request])
        except Refused:
            if width < _NARROWING:
                raise
            width = (high - low) // _NARROWING or 1
            continue
        found = [key for (key,) in rows]
        if matches := [key for key in found if keys.hash_of(key) == wanted]:
            return matches
        end = found[-1] if len(found) == SLICE_ROWS else start
        width *= 2
    return []

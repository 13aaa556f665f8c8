"""Choosing some of the entities that have rows in either of two features."""

import hashlib
import heapq
from collections.abc import Callable
from typing import NamedTuple

from listory.core.model import Feature
from listory.engine import scanning
from listory.runtime.rate import RateLimit
from listory.stores.base import Scanning
from listory.stores.records import ITEMS, SCALARS, Segment

# A store splits a table by hash, so each segment is a fair sample, and a few are often enough.
SEGMENTS = 256


class Sample(NamedTuple):
    """Entity ids in a random order that is the same each time."""

    ids: dict[str, bool]  # Each has whether the scan met it in the first feature.
    is_everything: bool


async def sample(
    store: Scanning,
    first: Feature,
    second: Feature,
    size: int,
    rate: RateLimit,
    on_rows: Callable[[int], None],
) -> Sample:
    """Scan whole segments until `size` entities have been met, and keep that many."""
    table = ITEMS if first.kind == "list" else SCALARS
    found: dict[str, bool] = {}
    for number in range(SEGMENTS):
        async for page in scanning.pages(store, table, Segment(number, SEGMENTS), rate=rate):
            for key, entity_id, _ in page.rows:
                if key in (first.key, second.key):
                    found[entity_id] = found.get(entity_id, False) or key == first.key
            if len(found) > 2 * size:
                found = lowest(found, size)
            on_rows(len(page.rows))
        if len(found) >= size:
            break
    return Sample(lowest(found, size), is_everything=len(found) < size)


def lowest(found: dict[str, bool], size: int) -> dict[str, bool]:
    def rank(entity_id: str) -> bytes:
        return hashlib.blake2s(entity_id.encode()).digest()

    return {entity_id: found[entity_id] for entity_id in heapq.nsmallest(size, found, key=rank)}

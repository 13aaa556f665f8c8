"""One feature's sampled ids, and their newest items as the kernel and as the engine give them."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import closing
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.core import keys
from listory.core.changes import Row
from listory.core.model import Feature
from listory.core.values import identity_text
from listory.engine.cache import Cache
from listory.engine.erased_ids import ErasedIds
from listory.engine.reader import Reader
from listory.history.arrays import Coded, micros, usual_id
from listory.history.items import Items
from listory.history.requests import Requests
from listory.runtime.budgets import Budgets
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.rate import RateLimit
from listory.runtime.retry import BRIEFLY
from listory.stores.base import Store
from listory.training.filtering import kept_rows
from listory.training.kernel import lists
from listory.training.kernel.scans import Scan
from listory.training.kernel.timeline import Timeline
from listory.training.kernel.windows import WHOLE
from listory.training.reach import joined, only_of, usual_ids
from listory.training.snapshot import Snapshot
from pipeline.ops import sampling

NEWEST_ITEMS = 1000


async def sampled_ids(
    store: Store, snapshot: Snapshot, feature: Feature, since: int, size: int
) -> list[str]:
    """The two sides take turns, so that what either lacks is seen."""
    stored = await sampling.sample(store, feature, feature, size, RateLimit(None), lambda _: None)
    recorded: dict[str, bool] = {}
    for rows in _rows_since(snapshot, feature, since, ["value", "details", "arrived_at"]):
        ids = pc.unique(rows["entity_id"].cast(pa.string())).to_pylist()
        recorded = sampling.lowest(recorded | dict.fromkeys(ids, False), size)
    in_turn = filter(None, chain(*zip_longest(stored.ids, recorded)))
    return list(dict.fromkeys(in_turn))[:size]


class Recorded:
    """What the kernel gives for some ids.

    The store applies an event that is timed ahead of the clock at once, so each id is asked about
    as of now, or just after its last event if that is later.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        requests: Requests,
        feature: Feature,
        ids: Sequence[str],
        since: int,
    ) -> None:
        asked = usual_ids(pa.array(ids, pa.string()))
        rows = joined(only_of(_rows_since(snapshot, feature, since), asked.distinct))
        latest = np.full(len(asked.distinct), SYSTEM_CLOCK.now())
        owners = usual_ids(rows["entity_id"]).places_in(asked.distinct)
        np.maximum.at(latest, owners, micros(rows["timestamp"]) + 1)
        self.moments: dict[str, int] = dict(zip(ids, latest[asked.codes].tolist(), strict=True))
        self._feature = feature
        self._timeline = Timeline.of(feature, rows, requests, False, since)
        adds = Items.of(rows.filter(pc.equal(rows["kind"], "add")))
        erased = adds.take(requests.held(feature, adds))
        self._erased = set(zip(_texts(erased.entity_ids), self._keys(erased), strict=True))

    def newest(self, entity_id: str) -> list[Row]:
        timeline, at = self._timeline, np.array([self.moments[entity_id]])
        own = timeline.lists_of(Coded.of(pa.array([entity_id])))
        if self._feature.kind == "scalar":
            picked = lists.latest(timeline, at, own)
        else:
            picked = Scan.of(timeline, WHOLE, at, own).newest(NEWEST_ITEMS)
        items = timeline.items.take(picked.rows)
        return list(map(Row, self._keys(items), _texts(items.values), _texts(items.details)))

    def has_erased_duplicate(self, entity_id: str, row: Row) -> bool:
        """The store may then have kept neither of the two."""
        return (usual_id(entity_id), row.key) in self._erased

    def _keys(self, items: Items) -> list[bytes]:
        names, times = self._feature.identity, items.times.tolist()
        return [
            keys.item_key(at, value)
            + (keys.value_hash(identity_text(names, details)) if names else b"")
            for at, value, details in zip(
                times, _texts(items.values), _texts(items.details), strict=True
            )
        ]


async def served(
    store: Store, feature: Feature, ids: Sequence[str]
) -> AsyncGenerator[tuple[str, list[Row]]]:
    """Yield each id, and what the engine gives for it with no cache."""
    cache = Cache({})
    with closing(ErasedIds(store, SYSTEM_CLOCK, on_sweep=cache.clear)) as erased:
        reader = Reader(store, cache, erased, Budgets().reading, SYSTEM_CLOCK, consistent=True)
        for one in ids:
            if feature.kind == "scalar":
                rows = [row for row in await BRIEFLY(reader.scalars, feature, [one]) if row]
            else:
                rows = await BRIEFLY(reader.rows, feature, one, keys.ALL_TIME, NEWEST_ITEMS, True)
            yield one, rows


def _rows_since(
    snapshot: Snapshot, feature: Feature, since: int, without: Sequence[str] = ("arrived_at",)
) -> Iterator[pa.Table]:
    for rows in snapshot.scan(feature, without):
        is_kept = micros(rows["timestamp"]) >= since
        yield rows if is_kept.all() else kept_rows(rows, is_kept)


def _texts(column: Coded) -> list[str]:
    return list(column.distinct.take(column.codes).fill_null("").to_pylist())

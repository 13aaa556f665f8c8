"""The requests to forget, and which of history's rows they cover."""

from collections.abc import Iterable
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listory.core.model import Feature
from listory.engine import scanning
from listory.engine.offsets import gaps
from listory.history.items import Items, Removals
from listory.history.rows import SCHEMA, RowBuilder, scope_name
from listory.runtime.retry import BRIEFLY, Retry
from listory.stores.base import MetadataStore, Scanning
from listory.stores.records import MARKERS, Marker

LACKS_REQUESTS = "the store was restored or swapped, and may lack requests; run listory recover"
_KEY = ["entity_id", "timestamp", "value_hash"]


def mistaken_text(scopes: Iterable[str]) -> str:
    return (
        f"the store has as requests some removals from {', '.join(sorted(scopes))} that history "
        "has as changes, so what they removed is left out at all times; if Listory 0.1 applied "
        "them, replay or backfill their stream without --history-only"
    )


async def may_lack_requests(store: MetadataStore) -> bool:
    """Ask before reading the markers, since a recovery may end while they are read."""
    return any(gap.removes for gap in await gaps.recorded(store))


class Requests:
    """Every request, as history's rows of that kind. It can be pickled.

    The store's markers are the truth, since a client on a store URL bypasses Kafka. History's own
    rows add those that the store has yet to get, or has lost.
    """

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows
        self._removals: dict[frozenset[str], Removals] = {}
        self._erasures: dict[str, dict[str, int]] = {}

    @classmethod
    def of(cls, markers: Iterable[Marker]) -> Self:
        builder = RowBuilder()
        for marker in markers:
            if not marker.is_change:
                builder.mark(marker)
        return cls(builder.table())

    @classmethod
    async def in_store(cls, store: Scanning, retry: Retry = BRIEFLY) -> Self:
        """Scan all of the store's markers."""
        parts = [
            cls.of(page.rows).rows async for page in scanning.pages(store, MARKERS, retry=retry)
        ]
        return cls(pa.concat_tables(parts).combine_chunks())

    def joined(self, history_rows: pa.Table) -> Self:
        """Return these, and the requests among history's rows."""
        more = history_rows.filter(pc.field("kind") == "request").cast(SCHEMA)
        return type(self)(pa.concat_tables([self.rows, more]))

    def erasures(self, entity: str) -> dict[str, int]:
        """Return the time up to which each id of the type is erased, by its usual spelling."""
        if entity not in self._erasures:
            self._erasures[entity] = self._of_scopes({entity}).latest_by_id()
        return self._erasures[entity]

    def own(self, feature: Feature, items: Items) -> NDArray[np.bool_]:
        """Mark the items that a request by their own entity covers."""
        scopes = {feature.entity, scope_name(feature.entity, feature.name)}
        return self._of_scopes(scopes).covers(items)

    def held(self, feature: Feature, items: Items) -> NDArray[np.bool_]:
        """Mark the items that hold an erased id. A scalar's must become a blank, and not go."""
        erased = {one: found for one in feature.held_types if (found := self.erasures(one))}
        return items.holding_erased_ids(feature, erased)

    def has_any_of(self, scope: str, changes: Iterable[pa.Table]) -> bool:
        """Return whether one of the scope's changes is a request here.

        The markers of release 1 do not say which they are, and so count as requests.
        """
        own = self.rows.filter(pc.field("feature") == scope)
        for some in changes if len(own) else ():
            near = own.filter(pc.is_in(own["timestamp"], value_set=some["timestamp"]))
            if len(_keys(some).join(_keys(near), _KEY, join_type="left semi", use_threads=False)):
                return True
        return False

    def _of_scopes(self, scopes: set[str]) -> Removals:
        key = frozenset(scopes)
        if key not in self._removals:
            self._removals[key] = Removals(
                self.rows.filter(pc.field("feature").isin(sorted(scopes)))
            )
        return self._removals[key]


def _keys(removals: pa.Table) -> pa.Table:
    """A join matches no nulls."""
    ids, hashes = removals["entity_id"].cast(pa.string()), removals["value_hash"].fill_null(b"")
    return pa.table([ids, removals["timestamp"], hashes], _KEY)

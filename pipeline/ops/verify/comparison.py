"""One look at how the store differs from what some events ask for. It changes nothing."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

from msgspec import structs

from listory.core import keys, times
from listory.core.changes import Add, Removal, Row
from listory.core.uuids import former_spelling
from listory.engine.catalog import Catalog
from listory.engine.spellings import Spellings
from listory.engine.sweep.backlog import backlog
from listory.engine.writer import Writer
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.concurrency import run_bounded
from listory.stores.base import Store
from listory.stores.records import Marker
from pipeline.ops.blocking_store import THROUGH_A_RESTART as RETRY
from pipeline.ops.marked import unmarked
from pipeline.ops.verify import lookups
from pipeline.processing.processor import Events

# The last is no fault: reads leave such an item out, and the next sweep deletes it.
Kind = Literal["missing_item", "stale_scalar", "missing_marker", "not_removed", "unswept"]

EXPIRY_MARGIN = 5 * times.SECOND  # The store's clock may be this far ahead of ours.
REMOVALS_AT_ONCE = 16


class Difference(NamedTuple):
    event: int  # This is its record's index in the micro-batch.
    kind: Kind
    feature: str
    entity_id: str


class Comparison:
    """Rows are read before markers, so a row that a removal took is always seen to be covered."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._catalog = Catalog(store)
        self._writer = Writer(store, self._catalog, RETRY)
        self._spellings = Spellings(store)
        self._awaits_a_sweep = False

    def close(self) -> None:
        self._catalog.close()

    async def differences(self, events: Events) -> list[Difference]:
        adds = [(index, add) for index, changes in events for add in changes.adds]
        removals = [(index, one) for index, changes in events for one in changes.removals]
        return await self._of_adds(adds) + await self._of_removals(removals)

    async def _of_adds(self, asked: list[tuple[int, Add]]) -> list[Difference]:
        adds = [add for _, add in asked]
        stored, settled = await self._look(adds)
        covered = await self._writer.covered(adds)
        removed, only_holding = covered.places(), covered._replace(deletes=[]).places()
        only_holding -= covered._replace(holders=[]).places()
        # A TTL may have been shortened, or a feature deleted, while the rows were read.
        features = (await RETRY(self._catalog.fresh)).by_key
        now, found = SYSTEM_CLOCK.now() + EXPIRY_MARGIN, []
        for index, add in asked:
            feature = features[add.feature.key]
            for row in () if feature.retired else add.rows:
                place, kind = (feature.key, add.entity_id, row.key), None
                if row.timestamp < feature.oldest_live(now):
                    continue
                if place in removed and place in stored:
                    kind = await self._lingering(is_swept_later=place in only_holding)
                elif place not in removed and place not in settled and not feature.filling:
                    kind = await self._absent(add, row)
                found += [Difference(index, kind, feature.key, add.entity_id)] if kind else []
        return found

    async def _look(self, adds: Sequence[Add]) -> tuple[set[lookups.Place], set[lookups.Place]]:
        """Return the rows that are stored, and then also those that a later value replaced."""
        stored, replaced = await lookups.stored_items(self._store, adds), set()
        scalars = await lookups.stored_scalars(self._store, adds)
        for add in adds:
            if current := scalars.get(owner := (add.feature.key, add.entity_id)):
                stored.add((*owner, current.key))
                replaced |= {(*owner, r.key) for r in add.rows if r.timestamp <= current.timestamp}
        return stored, stored | replaced

    async def _lingering(self, *, is_swept_later: bool) -> Kind:
        if is_swept_later and not self._awaits_a_sweep:
            self._awaits_a_sweep = bool(await RETRY(backlog, self._store))
        return "unswept" if is_swept_later and self._awaits_a_sweep else "not_removed"

    async def _absent(self, add: Add, row: Row) -> Kind | None:
        feature = add.feature
        for entity_id, value in await self._former_spellings(add.entity_id, row.value):
            former = Row(keys.item_key(row.timestamp, value) + keys.identity_of(row.key), value)
            respelt = [Add(feature, entity_id, [former])]
            if (feature.key, entity_id, former.key) in (await self._look(respelt))[1]:
                return None
        return "missing_item" if feature.kind == "list" else "stale_scalar"

    async def _of_removals(self, asked: list[tuple[int, Removal]]) -> list[Difference]:
        lacking = set(await RETRY(unmarked, self._store, [Marker.of(one) for _, one in asked]))
        found = []

        async def check(one: tuple[int, Removal]) -> None:
            index, removal = one
            name = f"{removal.entity}.{removal.feature_name or '*'}"
            if Marker.of(removal) in lacking and not await self._is_marked_formerly(removal):
                found.append(Difference(index, "missing_marker", name, removal.entity_id))
            elif await self._writer.newest_match(removal, range(removal.at + 1)) is not None:
                found.append(Difference(index, "not_removed", name, removal.entity_id))

        await run_bounded(check, asked, REMOVALS_AT_ONCE)
        return sorted(found)

    async def _is_marked_formerly(self, removal: Removal) -> bool:
        markers = [
            Marker.of(structs.replace(removal, entity_id=entity_id, value=value or None))
            for entity_id, value in await self._former_spellings(
                removal.entity_id, removal.value or ""
            )
        ]
        return len(await RETRY(unmarked, self._store, markers)) < len(markers)

    async def _former_spellings(self, entity_id: str, value: str) -> list[tuple[str, str]]:
        """Return the other ids and values under which release 1 may have stored these UUIDs."""
        former_id, former_value = former_spelling(entity_id), former_spelling(value[1:-1])
        if not ((former_id or former_value) and await self._spellings.may_hold_base64()):
            return []
        ids = [entity_id, former_id] if former_id else [entity_id]
        values = [value, f'"{former_value}"'] if former_value else [value]
        return list(product(ids, values))[1:]

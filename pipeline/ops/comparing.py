"""`listory features compare`: how two versions differ, on a sample of their entities."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from listory.core import keys, times
from listory.core.changes import Row
from listory.core.definitions import Definitions
from listory.core.errors import InvalidInput
from listory.core.held_ids import held_ids, without_erased
from listory.core.model import Feature
from listory.engine.erased_ids import erasure_times
from listory.engine.spellings import Spellings
from listory.runtime.clock import SYSTEM_CLOCK
from listory.runtime.rate import RateLimit
from listory.runtime.retry import BRIEFLY
from listory.stores.base import Store
from pipeline.ops.sampling import sample

EXAMPLES = 10
ROWS_AT_ONCE = 500


@dataclass
class ItemCounts:
    """An item is in both if its time and value are, and its identity if the two declare the same.

    One whose details differ is counted apart.
    """

    same: int = 0
    only_in_a: int = 0
    only_in_b: int = 0
    other_details: int = 0

    @classmethod
    def of(cls, in_a: set[int], in_b: set[int]) -> "ItemCounts":
        """Pair off items that only their details can tell apart, equal ones first."""
        same, shared = len(in_a & in_b), min(len(in_a), len(in_b))
        return cls(same, len(in_a) - shared, len(in_b) - shared, shared - same)

    @property
    def differ(self) -> bool:
        return bool(self.only_in_a or self.only_in_b or self.other_details)

    def add(self, other: "ItemCounts") -> None:
        vars(self).update({name: n + getattr(other, name) for name, n in vars(self).items()})


@dataclass
class Comparison:
    """What the two would serve from `since` on, which is as far back as both keep items."""

    a: str
    b: str
    since: str | None
    filling: list[str]  # These of the two have yet to be given their past events.
    is_everything: bool = False  # Every entity was compared, and not a sample.
    entities: int = 0
    differing_entities: int = 0
    items: ItemCounts = field(default_factory=ItemCounts)
    examples: dict[str, ItemCounts] = field(default_factory=dict)  # These are by entity id.


class Comparer:
    """Reads both features a page at a time, so that no list is too long. It changes nothing."""

    def __init__(self, store: Store, rate: int | None = None) -> None:
        self._store = store
        self._rate = RateLimit(rate)
        self._spellings = Spellings(store)
        self.rows_read = 0

    async def compare(self, key_a: str, key_b: str, size: int) -> Comparison:
        definitions = Definitions(await BRIEFLY(self._store.get_definitions))
        a, b = definitions.live(key_a), definitions.live(key_b)
        if a == b or (a.entity, a.kind) != (b.entity, b.kind):
            raise InvalidInput(
                "compare takes two different lists, or two scalars, of one entity type"
            )
        since = _shared_start(a, b)
        filling = [one.key for one in (a, b) if one.filling]
        result = Comparison(a.key, b.key, times.to_text(since) if since else None, filling)
        chosen = await sample(self._store, a, b, 2 * size, self._rate, self._count)
        result.is_everything = chosen.is_everything
        for entity_id, was_met_in_a in chosen.ids.items():
            if result.entities == size:
                result.is_everything = False
                break
            counts = await self._compare_one(a, b, entity_id)
            if counts.differ:  # A write may have come between the two reads.
                counts = await self._compare_one(a, b, entity_id)
            # An entity that both hold has two chances to be met, so only one of them counts.
            is_in_a = counts.same or counts.only_in_a or counts.other_details
            if counts == ItemCounts() or (is_in_a and not (was_met_in_a or chosen.is_everything)):
                continue
            result.entities += 1
            result.differing_entities += counts.differ
            result.items.add(counts)
            if counts.differ and len(result.examples) < EXAMPLES:
                result.examples[entity_id] = counts
        return result

    async def _compare_one(self, a: Feature, b: Feature, entity_id: str) -> ItemCounts:
        span = keys.Span(keys.time_prefix(_shared_start(a, b)), keys.ALL_TIME.high)
        width = keys.LONGEST_BYTES if a.identity == b.identity else keys.PLAIN_BYTES
        counts = ItemCounts()
        # Each feature has the hashes of the details of those items whose keys begin alike.
        alike: defaultdict[bytes, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
        while True:
            pages = [await self._page(feature, entity_id, span) for feature in (a, b)]
            # Both are known down to the higher of the places where a full page ends.
            ends = [page[-1].key for page in pages if len(page) == ROWS_AT_ONCE]
            low = max(ends, default=span.low)
            for side, (feature, page) in enumerate(zip((a, b), pages, strict=True)):
                for row in await self._served(feature, [row for row in page if row.key >= low]):
                    alike[row.key[:width]][side].add(hash(row.details))
            # Items like the last one may go on in the next page.
            for start in alike.keys() - {low[:width]}:
                counts.add(ItemCounts.of(*alike.pop(start)))
            if not ends:
                return counts
            span = keys.Span(span.low, low)

    async def _page(self, feature: Feature, entity_id: str, span: keys.Span) -> list[Row]:
        if feature.kind == "list":
            rows = await BRIEFLY(self._store.get_items, feature.key, entity_id, *span, ROWS_AT_ONCE)
        else:
            rows = [*(await BRIEFLY(self._store.get_scalars, feature.key, [entity_id])).values()]
        self._count(len(rows))
        await self._rate.wait_after(len(rows))
        return rows

    async def _served(self, feature: Feature, rows: Sequence[Row]) -> list[Row]:
        held = {entity for row in rows for entity in held_ids(feature, row)}
        erased = await BRIEFLY(erasure_times, self._store, self._spellings, held)
        return without_erased(feature, rows, erased)

    def _count(self, rows: int) -> None:
        self.rows_read += rows


def _shared_start(a: Feature, b: Feature) -> int:
    now = SYSTEM_CLOCK.now()
    return max(a.oldest_live(now), b.oldest_live(now))

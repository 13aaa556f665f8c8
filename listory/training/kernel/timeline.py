"""Every entity's list through all of time: its items in order, and when each was in it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.core import times
from listory.core.model import Feature
from listory.history.arrays import NEVER, Coded, Flags, Ints, micros, running_max, starts_of
from listory.history.items import Items, Removals
from listory.history.requests import Requests
from listory.training.kernel.ordering import list_order, tie_breakers

T = TypeVar("T")

_QUICKER_IN_ARROW = 16  # Arrow looks ids up this much faster, but hashes all known ones each time.


class Timeline:
    """Items by entity, oldest first, less those that a request covers.

    An item is in its list at the times after `after`, up to and including `until`, while it has
    not outlived `ttl`. With no `after` that is its own time, and with no `until` nothing ends it.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        items: Items,
        places: Ints,
        after: Ints | None,
        until: Ints | None,
    ) -> None:
        self.features = features
        self.items = items
        self.places = places  # These say which of the features each item is from.
        self.after = after
        self.until = until
        self.ttl = max(map(_ttl, features))
        sizes = np.bincount(items.entity_ids.codes, minlength=len(items.entity_ids.distinct))
        self.starts = starts_of(np.append(sizes, 0))  # The last list is every unknown entity's.
        self._derived: dict[Hashable, Any] = {}

    @classmethod
    def of(
        cls, feature: Feature, rows: pa.Table, requests: Requests, as_served: bool, oldest: int
    ) -> Self:
        """Build one from the feature's adds and changes. It takes none timed before `oldest`."""
        is_add = pc.equal(rows["kind"], "add")
        changes = rows.filter(pc.invert(is_add))
        adds = rows.filter(is_add) if changes.num_rows else rows
        items, arrivals = Items.of(adds), micros(adds["arrived_at"], NEVER) if as_served else None
        del rows, adds
        is_kept = (items.times >= oldest) & ~requests.own(feature, items)
        if feature.kind == "list":
            is_kept &= ~requests.held(feature, items)
        else:  # Such a value becomes a blank, which is never there and yet hides every older one.
            items = replace(items, values=items.values.nulled(requests.held(feature, items)))
        if not is_kept.all():
            items, arrivals = items.take(is_kept), _take(arrivals, is_kept)
        places = np.zeros(len(items), np.int8)
        order, is_repeat = list_order(items, [feature], places, arrivals)
        items, after = items.take(order[~is_repeat]).compacted(), None
        if arrivals is not None:
            earliest = arrivals[order[~is_repeat]]
            after = np.where(earliest == NEVER, items.times, np.maximum(earliest, items.times))
        until = Removals(changes, as_served).first_cover(items) if changes.num_rows else None
        if feature.kind == "scalar":
            until = np.where(items.values.is_null(), -1, NEVER if until is None else until)
        return cls([feature], items, places[: len(items)], after, until)

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        """Return the features' lists as one for each entity. Each item keeps its own TTL."""
        parts = sorted(parts, key=lambda part: part.features[0].key)
        features = [part.features[0] for part in parts]
        items = Items.joined([part.items for part in parts]).compacted()
        places = np.repeat(
            np.arange(len(parts), dtype=np.int8), [len(part.items) for part in parts]
        )
        order, _ = list_order(items, features, places)
        after, until = (
            np.concatenate(one)[order]
            for one in zip(*(part.lives() for part in parts), strict=True)
        )
        return cls(features, items.take(order), places[order], after, until)

    @property
    def has_gaps(self) -> bool:
        """Whether a list may lack some of the items that its times alone would give it."""
        return self.after is not None or self.until is not None

    def lives(self) -> tuple[Ints, Ints]:
        """Return each item's `after` and `until`, with its expiry."""
        own = self.items.times
        last = own + (self.ttl - 1)
        until = last if self.until is None else np.minimum(self.until, last)
        return own if self.after is None else self.after, until

    def lists_of(self, entity_ids: Coded) -> Ints:
        """Return each id's place in `starts`."""
        usual, known = entity_ids.as_usual_ids(), self.items.entity_ids.distinct
        if len(known) <= _QUICKER_IN_ARROW * len(usual.distinct):
            places = usual.places_in(known)
            return np.where(places < 0, len(known), places)
        found = [self._lists_by_id.get(one, len(known)) for one in usual.distinct.to_pylist()]
        return np.array(found, np.int64)[usual.codes]

    def is_there(self, rows: Ints, at: Ints) -> Flags:
        """Say whether each item is in its list at the time beside it. Both must be in range."""
        is_there = np.ones(len(rows), bool) if self.after is None else self.after[rows] < at
        return is_there if self.until is None else is_there & (at <= self.until[rows])

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep what is worked out from the items, since labels come a slice at a time."""
        if key not in self._derived:
            self._derived[key] = make()
        return cast(T, self._derived[key])

    @cached_property
    def last_until(self) -> Ints | None:
        """The latest `until` of each item and those before it, which lets a scan skip a clear."""
        return None if self.until is None else running_max(self.items.entity_ids.codes, self.until)

    @cached_property
    def merge_order(self) -> tuple[Ints, Ints]:
        """The order of all of the entities' items in one list, and each item's place in it."""
        items = self.items
        tied = tie_breakers(items, self.features, self.places)
        order = np.lexsort([items.entity_ids.ranks(), *tied[::-1], items.times])
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        return order, ranks

    @cached_property
    def _lists_by_id(self) -> dict[str, int]:
        ids = self.items.entity_ids.distinct.to_pylist()
        return dict(zip(ids, range(len(ids)), strict=True))


def _ttl(feature: Feature) -> int:
    return min(feature.ttl_micros or NEVER, times.END_OF_TIME + 1)


def _take(column: Ints | None, rows: Flags) -> Ints | None:
    return None if column is None else column[rows]

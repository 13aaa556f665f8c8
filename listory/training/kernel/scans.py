"""Finding the newest items of each label's lists, as they were at the label's time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from listory.history.arrays import Flags, Ints, first_at_least, starts_of
from listory.training.kernel.timeline import Timeline
from listory.training.kernel.windows import Windows

PAIRS = 2**19  # So many pairs of a label and an item are worked on at once. It bounds memory.
_GROWTH = 4


@dataclass(frozen=True)
class Picked:
    """Some items for each label, newest first, and whether each label's were cut short."""

    sizes: Ints
    rows: Ints
    is_cut: Flags

    @cached_property
    def labels(self) -> Ints:
        """Whose each row is."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def where(self, is_kept: Flags) -> Self:
        sizes = np.bincount(self.labels[is_kept], minlength=len(self.sizes))
        return type(self)(sizes, self.rows[is_kept], self.is_cut)

    def first(self, count: int) -> Self:
        sizes = np.minimum(self.sizes, count)
        rows = self.rows[_runs(starts_of(self.sizes)[:-1], sizes, 1)]
        return type(self)(sizes, rows, self.is_cut | (self.sizes > count))

    def distinct(self, codes: Ints) -> Self:
        """Keep each label's first row of each code. `codes` has one for every item."""
        own = codes[self.rows].astype(np.int64)
        _, firsts = np.unique(self.labels * (own.max(initial=0) + 1) + own, return_index=True)
        is_first = np.zeros(len(self.rows), bool)
        is_first[firsts] = True
        return self.where(is_first)

    def take(self, labels: Ints) -> Self:
        sizes = self.sizes[labels]
        rows = self.rows[_runs(starts_of(self.sizes)[labels], sizes, 1)]
        return type(self)(sizes, rows, self.is_cut[labels])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        sizes, rows = [one.sizes for one in parts], [one.rows for one in parts]
        is_cut = [one.is_cut for one in parts]
        return cls(np.concatenate(sizes), np.concatenate(rows), np.concatenate(is_cut))


@dataclass(frozen=True)
class Scan:
    """Some labels, each with the ranges of a timeline that its query may see.

    A label has one range, or with `via` one for each list that it follows.
    """

    timeline: Timeline
    times: Ints
    firsts: Ints  # These say where each label's ranges start, and then where the last's end.
    low: Ints
    high: Ints

    @classmethod
    def of(
        cls,
        timeline: Timeline,
        windows: Windows,
        times: Ints,
        lists: Ints,
        counts: Ints | None = None,
    ) -> Self:
        """Each label has `counts` of the lists, and by default one."""
        counts = np.ones(len(times), np.int64) if counts is None else counts
        at, own = np.repeat(times, counts), timeline.items.times
        low, high = timeline.starts[lists], timeline.starts[lists + 1]
        high = first_at_least(own, low, high, np.minimum(at, windows.end.at(at)))
        earliest = np.maximum(windows.earliest(at), at - timeline.ttl + 1)
        if earliest.max(initial=0) > 0:
            low = first_at_least(own, low, high, earliest)
        if timeline.last_until is not None:
            low = first_at_least(timeline.last_until, low, high, at)
        return cls(timeline, times, starts_of(counts), low, high)

    def __len__(self) -> int:
        return len(self.times)

    def take(self, labels: Ints) -> Self:
        counts = self.firsts[labels + 1] - self.firsts[labels]
        ranges = _runs(self.firsts[labels], counts, 1)
        return type(self)(
            self.timeline,
            self.times[labels],
            starts_of(counts),
            self.low[ranges],
            self.high[ranges],
        )

    def parts(self, most: int) -> Iterator[tuple[Ints, Self]]:
        """Split it so that `newest(most)` takes little memory. Yield at least one part."""
        in_range = np.diff(starts_of(self.high - self.low)[self.firsts])
        costs = np.cumsum(np.minimum(in_range, most) + np.diff(self.firsts) + 1)
        cuts = np.flatnonzero(np.diff(costs // PAIRS)) + 1
        for labels in np.split(np.arange(len(self)), cuts):
            yield labels, self.take(labels)

    def newest(self, most: int) -> Picked:
        """Return each label's newest items. It is cut short if it has more."""
        is_merge = not (np.diff(self.firsts) == 1).all()
        if is_merge or self.timeline.has_gaps:
            return self._in_rounds(most + 1, is_merge).first(most)
        sizes = np.minimum(self.high - self.low, most)
        return Picked(sizes, _runs(self.high - 1, sizes, -1), self.high - self.low > most)

    def _in_rounds(self, wanted: int, is_merge: bool) -> Picked:
        """Take ever more from each range, for as long as its next item could be among the newest.

        An item is packed into one number with its label, so that a plain sort merges them.
        """
        timeline, counts = self.timeline, np.diff(self.firsts)
        order, ranks = timeline.merge_order if is_merge else (None, None)
        width = len(timeline.items) + 1

        def packed(labels: Ints, rows: Ints) -> Ints:
            return labels * width + (width - 1 - (rows if ranks is None else ranks[rows]))

        owners, high = np.repeat(np.arange(len(self)), counts), self.high.copy()
        depth = np.minimum(2 * wanted // counts[owners] + 1, wanted)
        found = Picked(
            np.zeros(len(self), np.int64), np.zeros(0, np.int64), np.zeros(len(self), bool)
        )
        going = np.flatnonzero(high > self.low)
        while len(going):
            sizes = np.minimum(high[going] - self.low[going], depth[going])
            rows, labels = _runs(high[going] - 1, sizes, -1), np.repeat(owners[going], sizes)
            is_there = timeline.is_there(rows, self.times[labels])
            both = np.sort(np.concatenate([found.rows, packed(labels[is_there], rows[is_there])]))
            found = Picked(
                np.bincount(both // width, minlength=len(self)), both, found.is_cut
            ).first(wanted)
            high[going] -= sizes
            going = going[high[going] > self.low[going]]
            is_full = found.sizes[owners[going]] == wanted
            full = going[is_full]
            last = found.rows[starts_of(found.sizes)[owners[full] + 1] - 1]
            going = np.append(going[~is_full], full[packed(owners[full], high[full] - 1) < last])
            depth = np.minimum(_GROWTH * depth, max(1, 2 * PAIRS // max(1, len(going))))
        places = width - 1 - found.rows % width
        return Picked(found.sizes, places if order is None else order[places], found.is_cut)


def _runs(firsts: Ints, sizes: Ints, step: int) -> Ints:
    """Return, one after another, runs of places that each go up or down from its first."""
    starts = starts_of(sizes)
    places = np.repeat(firsts - step * starts[:-1], sizes)
    places += np.arange(0, step * starts[-1], step)
    return places

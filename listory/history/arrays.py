"""Operations on NumPy and Arrow arrays that history's kernels share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listory.core.uuids import ID_LENGTHS, as_uuid

Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
NEVER = 2**62  # This is later than any time.


class Coded(NamedTuple):
    """A column as its distinct values, and each row's place among them. Null is a value too."""

    codes: Ints
    distinct: pa.Array

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        chunks = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        if pa.types.is_dictionary(chunks.type):
            return cls._of_dictionaries(chunks)
        encoded = pc.dictionary_encode(chunks.cast(pa.large_string()), null_encoding="encode")
        if not encoded.num_chunks:
            return cls(np.zeros(0, np.int32), pa.array([], pa.large_string()))
        codes = pa.chunked_array([chunk.indices for chunk in encoded.chunks]).to_numpy()
        return cls(codes, encoded.chunks[-1].dictionary)

    @classmethod
    def _of_dictionaries(cls, chunks: pa.ChunkedArray) -> Self:
        """Each dictionary is given a null, which its rows' null indices then point to."""
        null = pa.nulls(1, chunks.type.value_type)
        parts = [part for chunk in chunks.chunks for part in (chunk.dictionary, null)]
        merged = cls.of(pa.chunked_array(parts, null.type))
        codes, row, start = np.empty(len(chunks), np.int32), 0, 0
        for chunk in chunks.chunks:
            size = len(chunk.dictionary)
            indices = chunk.indices.cast(pa.int32()).fill_null(size).to_numpy()
            codes[row : row + len(chunk)] = merged.codes[start : start + size + 1][indices]
            row, start = row + len(chunk), start + size + 1
        return cls(codes, merged.distinct)

    def take(self, rows: Ints | Flags) -> Self:
        return type(self)(self.codes[rows], self.distinct)

    def compacted(self) -> Self:
        """Return it without the distinct values that no row has."""
        is_used = np.zeros(len(self.distinct), bool)
        is_used[self.codes] = True
        if is_used.all():
            return self
        places = np.cumsum(is_used, dtype=np.int32) - 1
        return type(self)(places[self.codes], self.distinct.filter(is_used))

    def is_null(self) -> Flags:
        is_null: Flags = self.distinct.is_null().to_numpy(zero_copy_only=False)
        return is_null[self.codes]

    def nulled(self, rows: Flags) -> Self:
        """Return it with null in these rows."""
        return self.of(pa.DictionaryArray.from_arrays(self.codes, self.distinct, mask=rows))

    def mapped(self, convert: Callable[[Any], str | None]) -> Self:
        """Return it with each value converted. Values that become alike share a code."""
        new = self.of(pa.array(map(convert, self.distinct.to_pylist()), pa.large_string()))
        return type(self)(new.codes[self.codes], new.distinct)

    def ranks(self) -> Ints:
        """Return each row's place in the order of the values, in which null is last."""
        ranks: Ints = pc.rank(self.distinct).to_numpy().astype(np.int32)
        return ranks[self.codes]

    def as_arrow(self) -> pa.Array:
        return pa.DictionaryArray.from_arrays(self.codes.astype(np.int32), self.distinct)

    def as_usual_ids(self) -> Self:
        """Return it with a UUID's spellings as one id, as reads and removals take them."""
        lengths = pc.binary_length(self.distinct).fill_null(0).to_numpy()
        return self.mapped(usual_id) if np.isin(lengths, ID_LENGTHS).any() else self

    def places_in(self, others: pa.Array) -> Ints:
        """Return each row's place among the others, or -1."""
        places: Ints = pc.index_in(self.distinct, value_set=others).fill_null(-1).to_numpy()
        return places[self.codes]


def usual_id(entity_id: str | None) -> str | None:
    return str(uuid) if entity_id and (uuid := as_uuid(entity_id)) else entity_id


def micros(column: pa.Array | pa.ChunkedArray, null: int = -1) -> Ints:
    found: Ints = column.cast(pa.int64()).fill_null(null).to_numpy()
    return found


def order_by(groups: Ints, times: Ints) -> Ints:
    """Return the order that sorts rows by group, and then time. It is quicker than `lexsort`."""
    by_time = np.argsort(times)
    packed = groups[by_time].astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(times))
    packed.sort()
    packed &= 2**32 - 1
    return by_time[packed]


def starts_of(sizes: Ints) -> Ints:
    """Return where each of some runs starts, and then where the last ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=starts[1:])
    return starts


def running_max(groups: Ints, numbers: Ints) -> Ints:
    """Return each place's greatest number so far in its group. The groups must be ascending."""
    distinct, ranks = np.unique(numbers, return_inverse=True)
    shift = groups.astype(np.int64) * len(distinct)  # No earlier group's rank is then as great.
    greatest: Ints = distinct[np.maximum.accumulate(ranks + shift) - shift]
    return greatest


def first_at_least(times: Ints, low: Ints, high: Ints, wanted: Ints) -> Ints:
    """Search many sorted ranges at once, for the first place in each whose time is not less."""
    low, sizes = low.astype(np.int64), high - low
    searching = np.flatnonzero(sizes)
    searching = searching[times[low[searching]] < wanted[searching]]
    base, size, target = low[searching], sizes[searching], wanted[searching]
    while len(searching):
        for _ in range(3):  # Dropping those that have ended costs more than a step does.
            half = size >> 1
            base += half * (times[base + half] < target)
            size = size - half
        has_ended = size == 1
        low[searching[has_ended]] = base[has_ended] + (times[base[has_ended]] < target[has_ended])
        searching, base, size, target = (one[~has_ended] for one in (searching, base, size, target))
    return low

"""A table's list column as padded arrays, just as `get_arrays` lays them out."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listory.client.arrays import (
    COLUMNS,
    NEEDS,
    Arrays,
    Channel,
    Layout,
    channel_number,
    value_id,
)
from listory.client.tables.rows import Rows
from listory.core.errors import InvalidInput
from listory.core.text import safe_repr
from listory.core.values import parse_all
from listory.history.arrays import micros

_TIMES = pa.timestamp("us", "UTC")


def padded_arrays(table: object, name: str, layout: Layout) -> Arrays:
    vocabulary, unknown_id, named = layout.vocabulary, layout.unknown_id, layout.channels
    rows = Rows(table)
    places = _Places(_lists(rows, name), layout)
    values = places.items(_lists(rows, name))
    if vocabulary is None and values.type == pa.int64() and not values.null_count:
        ids = values.to_numpy()
    else:
        ids = _mapped(values, lambda value: value_id(value, vocabulary, unknown_id), np.int64)
    times = micros(places.items(_lists(rows, f"{name}_timestamps")).cast(_TIMES))
    arrays = Arrays(places.padded(ids, layout.pad_id), places.padded(times, 0), places.lengths)
    if named:
        arrays.channels = {
            detail: _channel(rows, name, detail, channel, places)
            for detail, channel in named.items()
        }
    return arrays


class _Places:
    """Which cells of the arrays hold items, and which of its list's items each one holds."""

    def __init__(self, lists: pa.ChunkedArray, layout: Layout) -> None:
        self._sizes = _sizes(lists)
        self.lengths = np.minimum(self._sizes, layout.length)
        cells = np.arange(layout.length)
        first = layout.length - self.lengths if layout.padding == "left" else 0 * self.lengths
        self._is_item = (cells >= first[:, None]) & (cells < (first + self.lengths)[:, None])
        # A list is newest first. Each cell's item is found from its rank among all filled cells.
        starts, ranks = self._sizes.cumsum() - self._sizes, self.lengths.cumsum() - self.lengths
        counting = np.arange(self.lengths.sum())
        if layout.order == "newest_first":
            self._taken = np.repeat(starts - ranks, self.lengths) + counting
        else:
            self._taken = np.repeat(starts + ranks + self.lengths - 1, self.lengths) - counting

    def items(self, lists: pa.ChunkedArray) -> pa.Array:
        if not np.array_equal(_sizes(lists), self._sizes):
            raise InvalidInput("a query's columns must have lists of the same lengths")
        items = pc.list_flatten(lists)
        if items.type in (pa.string(), pa.string_view()):  # Together they may pass 2 GiB.
            items = items.cast(pa.large_string())
        return items.combine_chunks().take(self._taken)

    def padded(self, cells: NDArray[Any], fill: float) -> NDArray[Any]:
        array = np.full(self._is_item.shape, fill, cells.dtype)
        array[self._is_item] = cells
        return array


def _channel(rows: Rows, name: str, detail: str, channel: Channel, places: _Places) -> NDArray[Any]:
    member = COLUMNS.get(detail, "details")
    column = name if member == "values" else f"{name}_{member}"
    try:
        if column not in rows.table.column_names:
            raise InvalidInput(f"it needs a query with {NEEDS[member]}")
        lists, pick = _lists(rows, column), None
        if member == "details" and isinstance(lists.type.value_type, pa.JsonType):
            pick = detail
        cells = places.items(lists)
        if member == "details" and pick is None:
            is_there = pa.types.is_struct(cells.type) and detail in cells.type.names
            cells = pc.struct_field(cells, [detail]) if is_there else pa.nulls(len(cells))

        def number(cell: Any) -> float:
            return channel_number(cell if pick is None else (cell or {}).get(pick), channel)

        dtype = np.float64 if channel.vocabulary is None else np.int64
        return places.padded(_mapped(cells, number, dtype), channel.fill)
    except InvalidInput as error:
        raise InvalidInput(f"channel {safe_repr(detail)}: {error}", error.reason) from None


def _mapped(cells: pa.Array, convert: Callable[[Any], float], dtype: type) -> NDArray[Any]:
    """Convert each distinct cell once."""
    if cells.type == pa.null():
        return np.full(len(cells), convert(None) if len(cells) else 0, dtype)
    if pa.types.is_nested(cells.type):  # Arrow cannot hash these.
        return np.array(list(map(convert, cells.to_pylist())), dtype)
    is_json = isinstance(cells.type, pa.JsonType)
    plain = cells.storage if is_json else cells
    if pa.types.is_string_view(plain.type):
        plain = plain.cast(pa.large_string())
    encoded = pc.dictionary_encode(plain, null_encoding="encode")
    distinct = encoded.dictionary.to_pylist()
    if is_json:
        distinct = parse_all([text or "null" for text in distinct])
    found: NDArray[Any] = np.array(list(map(convert, distinct)), dtype)[encoded.indices.to_numpy()]
    return found


def _lists(rows: Rows, name: str) -> pa.ChunkedArray:
    column = rows.column(name)
    if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise InvalidInput(f"the column {safe_repr(name)} is not a ListQuery's, which holds lists")
    return column


def _sizes(lists: pa.ChunkedArray) -> NDArray[np.int64]:
    sizes: NDArray[np.int64] = pc.list_value_length(lists).cast(pa.int64()).fill_null(0).to_numpy()
    return sizes

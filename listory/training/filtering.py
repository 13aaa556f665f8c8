"""Keeping some of a table's rows, and nothing of the others."""

import numpy as np
import pyarrow as pa

from listory.history.arrays import Flags


def kept_rows(rows: pa.Table, is_kept: Flags) -> pa.Table:
    mask = pa.array(is_kept)
    return pa.table([_filtered(column, mask) for column in rows.columns], schema=rows.schema)


def without_unused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A filter leaves a dictionary whole, with the ids of the rows that it took out."""
    if not pa.types.is_dictionary(column.type):
        return column
    whole = column.combine_chunks()
    is_used = np.zeros(len(whole.dictionary), bool)
    is_used[whole.indices.drop_null().to_numpy()] = True
    places = pa.array(np.maximum(is_used.cumsum() - 1, 0), column.type.index_type)
    used = whole.dictionary.filter(pa.array(is_used))
    coded = pa.DictionaryArray.from_arrays(
        places.take(whole.indices), used, ordered=column.type.ordered
    )
    return pa.chunked_array([coded])


def _filtered(column: pa.ChunkedArray, mask: pa.Array) -> pa.ChunkedArray:
    kind = column.type
    if (plain := _without_views(kind)) != kind:
        return _filtered(column.cast(plain), mask).cast(kind)
    return without_unused(column.filter(mask))


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Polars gives text as views, which Arrow cannot filter."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = _without_views(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind

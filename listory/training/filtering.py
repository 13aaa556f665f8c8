"""Keeping some of a table's rows, and nothing of the others."""

import pyarrow as pa
import pyarrow.compute as pc

from listory.history.arrays import Flags


def kept_rows(rows: pa.Table, is_kept: Flags) -> pa.Table:
    mask = pa.array(is_kept)
    return pa.table([_filtered(column, mask) for column in rows.columns], schema=rows.schema)


def without_unused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A filter leaves a dictionary whole, with the ids of the rows that it took out."""
    if not pa.types.is_dictionary(column.type):
        return column
    whole = column.combine_chunks()
    used = pc.unique(whole.indices).drop_null().sort()
    indices = pc.index_in(whole.indices, value_set=used).cast(column.type.index_type)
    coded = pa.DictionaryArray.from_arrays(
        indices, whole.dictionary.take(used), ordered=column.type.ordered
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

"""Keeping some of a table's rows, and nothing of the others."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.history.arrays import Flags


def kept_rows(rows: pa.Table, is_kept: Flags) -> pa.Table:
    mask = pa.array(is_kept)
    return pa.table([_filtered(column, mask) for column in rows.columns], schema=rows.schema)


def pruned(rows: pa.Table) -> pa.Table:
    """Batches share their dictionaries, so one that loses no row still has others' values."""
    mask = pa.repeat(True, len(rows))
    columns = [_filtered(one, mask) if _has_dictionary(one.type) else one for one in rows.columns]
    return pa.table(columns, schema=rows.schema)


def without_unused(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A filter leaves a dictionary whole, with the ids of the rows that it took out."""
    if not _has_dictionary(column.type):
        return column
    if not pa.types.is_dictionary(column.type):
        return pa.chunked_array(list(map(_nested_without_unused, column.chunks)), column.type)
    whole = column.combine_chunks()
    used = pc.unique(whole.indices).drop_null().sort()
    indices = pc.index_in(whole.indices, value_set=used).cast(column.type.index_type)
    coded = pa.DictionaryArray.from_arrays(
        indices, whole.dictionary.take(used), ordered=column.type.ordered
    )
    return pa.chunked_array([coded])


def _nested_without_unused(array: pa.Array) -> pa.Array:
    def inner(part: pa.Array) -> pa.Array:
        return without_unused(pa.chunked_array([part])).combine_chunks()

    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(kind, inner(array.storage))
    own = array.take(np.arange(len(array)))  # A slice's children have its neighbours' values too.
    is_struct = pa.types.is_struct(kind)
    children = map(own.field, range(kind.num_fields)) if is_struct else [own.values]
    buffers = own.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(own), buffers, children=list(map(inner, children)))


def _has_dictionary(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_dictionary(kind.storage_type)
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        return False
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner))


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
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field.with_type(_without_views(kind.value_type)), kind.list_size)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind

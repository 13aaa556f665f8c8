"""The kernel's findings as Arrow arrays, of the types that a feature table would have."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from listory.client.tables.columns import Output
from listory.history.arrays import Coded, Ints, starts_of
from listory.training.kernel.fields import parsed
from listory.training.kernel.scans import Picked
from listory.training.kernel.timeline import Timeline


def converted(output: Output, values: list[Any], wanted: pa.DataType) -> pa.Array:
    """Convert JSON's values as the output would, and with its error for one that does not fit."""
    return output._replace(type=wanted, pick=lambda value: value).array(values)


def fitted(output: Output, array: pa.Array) -> pa.Array:
    """Return the array in the output's type, which a caller may have pinned to another."""
    if array.type == output.type:
        return array
    if array.type == pa.list_(pa.timestamp("us", "UTC")):
        array = array.cast(pa.list_(pa.int64()))
    return converted(output, array.to_pylist(), output.type)


def as_lists(sizes: Ints, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(starts_of(sizes).astype(np.int32), items)


def stored(timeline: Timeline, output: Output, column: Coded, wanted: pa.DataType) -> pa.Array:
    """Return the column's distinct values or details, converted."""
    key = "stored", column is timeline.items.values, wanted
    return timeline.derived(key, lambda: converted(output, list(parsed(column.distinct)), wanted))


def stored_lists(timeline: Timeline, output: Output, column: Coded, picked: Picked) -> pa.Array:
    codes = column.codes[picked.rows]
    if isinstance(output.type, pa.ListType):
        distinct = stored(timeline, output, column, output.type.value_type)
        return as_lists(picked.sizes, distinct.take(codes))
    values, starts = list(parsed(column.distinct.take(codes))), starts_of(picked.sizes).tolist()
    return converted(output, [values[start:end] for start, end in pairwise(starts)], output.type)

"""JSON's values as Arrow arrays.

pyarrow's own conversion would take true for 1.0, cut 1.5 to 1 and split text into letters.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import pyarrow as pa

from listory.core.text import printable, safe_repr
from listory.core.values import stored_value

STRUCT_FIELDS = 256  # Each field takes room in every item, whether that has it or not.
_NULL = pa.null()
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_PLAIN = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


class Mismatch(Exception):
    """The values do not fit the type. The message follows a column's name."""


def to_array(values: Sequence[Any], wanted: pa.DataType) -> pa.Array:
    """Wherever `pa.null()` stands in the type, the values decide."""
    try:
        return _array(values, wanted)
    except (pa.ArrowException, OverflowError) as error:
        raise Mismatch(f"has a value that does not fit ({printable(str(error)[:200])})") from None


def _array(values: Sequence[Any], wanted: pa.DataType) -> pa.Array:
    if isinstance(wanted, pa.JsonType):
        return pa.array([None if one is None else stored_value(one) for one in values], wanted)
    kinds = set(map(type, values)) - {NoneType}
    if not kinds:
        return pa.nulls(len(values), wanted)
    is_open = wanted == _NULL
    if kinds == {list} and (is_open or isinstance(wanted, _LISTS)):
        return _lists(values, pa.list_(_NULL) if is_open else wanted)
    if kinds == {dict} and (is_open or isinstance(wanted, pa.StructType)):
        return _structs(values, _open_struct(values) if is_open else wanted)
    if int in kinds and kinds <= {int, str} and wanted in (pa.string(), pa.large_string()):
        return pa.array([None if one is None else str(one) for one in values], wanted)
    if kinds == {int} and pa.types.is_integer(wanted):
        return pa.array(values, wanted)
    if len(kinds) > 1 and kinds != {int, float}:
        examples = {type(one): one for one in values if one is not None}.values()
        raise Mismatch(f"mixes values such as {' and '.join(map(safe_repr, examples))}")
    kind = float if float in kinds else kinds.pop()
    # A cast would turn every number but 0 into true.
    if kind not in _PLAIN or (wanted == pa.bool_() and kind is not bool):
        example = next(one for one in values if one is not None)
        raise Mismatch(f"holds {safe_repr(example)}, which is not of type {wanted}")
    array = pa.array(values, _PLAIN[kind])
    return array if is_open or array.type == wanted else _cast(array, wanted)


def _cast(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    cast = array.cast(wanted)
    if pa.types.is_floating(wanted) and not all(map(math.isfinite, cast.drop_null().to_pylist())):
        raise Mismatch(f"holds a value that is no finite number of type {wanted}")
    return cast


def _lists(values: Sequence[Any], wanted: pa.DataType) -> pa.Array:
    items = _array(list(chain.from_iterable(filter(None, values))), wanted.value_type)
    offsets = pa.array([0, *accumulate(len(one or ()) for one in values)], pa.int32())
    array = pa.ListArray.from_arrays(offsets, items, mask=_nulls(values))
    # A pinned list may be large, or of a fixed size.
    is_known = items.type == wanted.value_type
    return array.cast(wanted) if is_known and array.type != wanted else array


def _structs(values: Sequence[Any], wanted: pa.DataType) -> pa.Array:
    if not wanted.num_fields:
        return pa.array([None if one is None else {} for one in values], wanted)
    members = [
        _array([one.get(field.name) if one else None for one in values], field.type)
        for field in wanted
    ]
    fields = [field.with_type(one.type) for field, one in zip(wanted, members, strict=True)]
    return pa.StructArray.from_arrays(members, fields=fields, mask=_nulls(values))


def _open_struct(values: Sequence[Any]) -> pa.DataType:
    names = set(chain.from_iterable(filter(None, values)))
    if len(names) > STRUCT_FIELDS:
        raise Mismatch(f"holds objects with over {STRUCT_FIELDS} different keys")
    return pa.struct([(name, _NULL) for name in sorted(names)])


def _nulls(values: Sequence[Any]) -> "pa.Array | None":
    return pa.array([one is None for one in values], pa.bool_()) if None in values else None

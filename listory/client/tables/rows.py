"""A caller's rows, and the ids and values that a query takes from them."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from listory.client.queries import Column, listed
from listory.core.errors import InvalidInput
from listory.core.text import printable, safe_repr, suggest
from listory.core.values import ValueType, stored_id, stored_value

T = TypeVar("T")

# From here on, a float of each type may no longer be the integer that it was made from.
_EXACT_BELOW = {pa.float16(): 2**11, pa.float32(): 2**24}
_DOUBLES_EXACT_BELOW = 2**53


class Rows:
    """Gives ids and values in stored form, and None for a row that lacks one."""

    def __init__(self, given: object) -> None:
        try:
            self.table = given if isinstance(given, pa.Table) else pa.table(given)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise InvalidInput(
                "rows are an Arrow table, a pandas or Polars DataFrame, or a dict of columns, but "
                f"this {type(given).__name__} cannot be read ({printable(str(error)[:300])})"
            ) from None
        self._ids: dict[str, list[str | None]] = {}  # Several queries usually share a column.

    def entity_ids(self, given: Iterable[object] | Column) -> list[str | None]:
        if not (isinstance(given, Column) and isinstance(given.name, str)):
            return self._each(given, "entity_ids", id_of)
        if given.name not in self._ids:
            self._ids[given.name] = self._each(given, "entity_ids", id_of)
        return self._ids[given.name]

    def values(
        self, given: Iterable[object] | Column, value_type: ValueType | None
    ) -> list[tuple[str, ...] | None]:
        """Return, for each row, the stored values that equal its own."""
        return self._each(given, "values", partial(spellings_of, value_type))

    def _each(
        self, given: Iterable[object] | Column, what: str, convert: Callable[[Any, int], T]
    ) -> list[T | None]:
        if isinstance(given, Column):
            column = self.column(given.name)
            cells, repeats = column.to_pylist(), 1
            exact_below = exact_below_in(column.type)
        elif len(cells := listed(given, what)) == 1:
            repeats, exact_below = self.table.num_rows, _DOUBLES_EXACT_BELOW
        else:
            raise InvalidInput(
                f"{what} is a Column, or a list of one for all rows, not a list of {len(cells):,}"
            )
        converted: list[T | None] = []
        try:
            for cell in cells:
                converted.append(None if is_missing(cell) else convert(cell, exact_below))
        except InvalidInput as error:
            if isinstance(given, Column):
                what = f"row {len(converted)} of the column {safe_repr(given.name)}"
            raise InvalidInput(f"{what}: {error}", error.reason) from None
        return converted * repeats

    def column(self, name: object) -> pa.ChunkedArray:
        names = self.table.column_names
        if name not in names:
            hint = printable(suggest(str(name), names))
            raise InvalidInput(f"the rows have no column {safe_repr(name)} ({hint})")
        if names.count(name) > 1:
            raise InvalidInput(f"the rows have more than one column {safe_repr(name)}")
        column = self.table.column(name)
        if pa.types.is_fixed_size_binary(column.type):  # Polars gives objects' addresses so.
            raise InvalidInput(
                f"the column {safe_repr(name)} holds raw bytes or Python objects; make it text, "
                "integers or pa.uuid()"
            )
        return column


def exact_below_in(column_type: pa.DataType) -> int:
    kind = column_type.value_type if pa.types.is_dictionary(column_type) else column_type
    return _EXACT_BELOW.get(kind, _DOUBLES_EXACT_BELOW)


def is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def id_of(cell: object, exact_below: int) -> str | None:
    """An empty id counts as none, as it does in an event."""
    if type(cell) is int and abs(cell) < 2**64:
        return str(cell)
    if isinstance(cell, str) and not cell:
        return None
    return stored_id(_whole(cell, exact_below) if isinstance(cell, float) else cell)


def spellings_of(value_type: ValueType | None, cell: object, exact_below: int) -> tuple[str, ...]:
    if isinstance(cell, float):
        if value_type:
            cell = _whole(cell, exact_below)
        elif cell.is_integer():  # With no type, a feature may hold it as 7 or as 7.0.
            return stored_value(cell), str(_whole(cell, exact_below))
    if type(cell) is int and abs(cell) < 2**64:  # This is ten times as quick as the general way.
        return (f'"{cell}"' if value_type == "string" else str(cell),)
    return (stored_value(cell, value_type),)


def _whole(number: float, exact_below: int) -> int:
    """pandas turns a column of integers into floats as soon as one of them is missing."""
    if not number.is_integer():
        raise InvalidInput(f"{number!r} is neither text nor a whole number")
    if abs(number) >= exact_below:
        raise InvalidInput(
            f"the float {number!r} may have lost digits; load the column as text or integers"
        )
    return int(number)

"""A column of label times, as microseconds since 1970.

A finer time is rounded down, as an event's is. Otherwise the event that a label stands for would be
before it, and so among its features.
"""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listory.core import times
from listory.core.errors import InvalidInput
from listory.core.text import safe_repr
from listory.core.times import END_OF_TIME, MISREAD, NANOS_PER, TimeUnit
from listory.history.arrays import Coded, Flags, Ints

# This makes the error for a row of the batch, or with None for the whole column.
Refusal = Callable[[int | None, str], InvalidInput]

TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_NO_TIME = "it has no time; drop or fill such rows first"


def label_times(column: pa.ChunkedArray, unit: TimeUnit | None, refusal: Refusal) -> Ints:
    if pa.types.is_dictionary(column.type):
        column = decoded(column)
    if not len(column):
        return np.zeros(0, np.int64)
    _refuse_any(pc.is_null(column, nan_is_null=True).to_numpy(), refusal, _NO_TIME)
    kind = column.type
    if kind in TEXT_TYPES:
        return _of_text(column.cast(pa.large_string()), unit, refusal)
    if pa.types.is_date(kind):
        return _of_timestamps(column.cast(pa.timestamp("ms")), refusal)
    if pa.types.is_timestamp(kind):
        return _of_timestamps(column, refusal)
    if pa.types.is_integer(kind) or kind == pa.float64():
        return _of_numbers(column, unit, refusal)
    if pa.types.is_decimal(kind):
        return _of_text(column.cast(pa.large_string()), unit, refusal)
    raise refusal(None, f"times are timestamps, dates, ISO 8601 text or 64-bit numbers, not {kind}")


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a dictionary column's plain values. Arrow cannot take rows from Polars' text."""
    kind = pa.large_string() if column.type.value_type in TEXT_TYPES else column.type.value_type
    parts = [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks]
    return pa.chunked_array(parts, kind)


def _of_timestamps(column: pa.ChunkedArray, refusal: Refusal) -> Ints:
    counts, unit = column.cast(pa.int64()).to_numpy(), column.type.unit
    rough = counts * (NANOS_PER[unit] / 1000)
    problem = "its time is outside the years 1971 to 9999; was it made with the right unit?"
    _refuse_any((rough < MISREAD.stop) | (rough > END_OF_TIME), refusal, problem)
    return _micros(counts, unit)


def _of_numbers(column: pa.ChunkedArray, unit: TimeUnit | None, refusal: Refusal) -> Ints:
    counts = column.to_numpy()
    if unit is None:
        raise refusal(0, f"{counts[0]} is a time with no unit; give time_unit as s, ms, us or ns")
    rough = counts * (NANOS_PER[unit] / 1000)
    if (is_outside := (rough < MISREAD.stop) | (rough > END_OF_TIME)).any():
        row = int(is_outside.argmax())
        raise refusal(
            row,
            f"{counts[row]} {unit} since 1970 is outside the years 1971 to 9999; is time_unit "
            "right?",
        )
    if counts.dtype.kind == "f":  # A float is rounded as an event's is.
        rounded: Ints = np.rint(rough).astype(np.int64)
        return rounded
    return _micros(counts if unit == "ns" else counts.astype(np.int64), unit)


def _of_text(column: pa.ChunkedArray, unit: TimeUnit | None, refusal: Refusal) -> Ints:
    _refuse_any(pc.equal(column, "").to_numpy(), refusal, _NO_TIME)
    if re.match(_NUMBER, column[0].as_py()):
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
        if column.type != pa.int64():
            is_other = ~pc.match_substring_regex(column, _NUMBER).to_numpy()
            _refuse_any(is_other, refusal, "its time is not a number, as those before it are")
            column = column.cast(pa.float64())
        return _of_numbers(column, unit, refusal)
    for zone in ("UTC", None):  # Arrow parses the usual forms, if all have a zone or none has.
        with suppress(pa.ArrowInvalid):
            column[:1].cast(pa.timestamp("ns", zone))  # Failing on every row would be slow.
            return _of_timestamps(column.cast(pa.timestamp("ns", zone)), refusal)
    codes, distinct = Coded.of(column)
    parsed: list[int] = []
    for text in distinct.to_pylist():
        try:
            parsed.append(times.to_micros(text.strip()))
        except InvalidInput:
            row = int((codes == len(parsed)).argmax())
            problem = f"{safe_repr(text)} is not a time such as 2026-01-02T03:04:05Z"
            raise refusal(row, problem) from None
    micros = pa.array(np.array(parsed, np.int64)[codes], pa.timestamp("us"))
    return _of_timestamps(pa.chunked_array([micros]), refusal)


def _micros(counts: Ints, unit: TimeUnit) -> Ints:
    if unit == "ns":
        return (counts // 1000).astype(np.int64)
    return counts * (NANOS_PER[unit] // 1000)


def _refuse_any(is_wrong: Flags, refusal: Refusal, problem: str) -> None:
    if is_wrong.any():
        raise refusal(int(is_wrong.argmax()), problem)

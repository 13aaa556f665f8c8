"""The ops of an aggregate, each as a total that takes in more rows."""

import math
import operator
import sys
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

from listory.core import bounds, keys
from listory.core.changes import Row
from listory.core.conditions import as_number
from listory.core.errors import InvalidInput
from listory.core.text import safe_repr, suggest
from listory.core.values import whole_text
from listory.engine.meaning.folds import BYTES_A_HASH
from listory.engine.meaning.selection import VALUE

NAMES = "count", "distinct", "sum", "mean", "min", "max", "decayed"
Result = int | float | None
_BYTES_A_TOTAL = 400


class Op(NamedTuple):
    """One of a query's `ops`, such as `mean:rating`."""

    text: str
    name: str
    field: str | None = None  # It reads this detail, or the value. Some need only rows' keys.
    half_life: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        name, colon, argument = text.partition(":")
        if name not in NAMES:
            raise InvalidInput(f"ops: {safe_repr(name)} is not an op ({suggest(name, NAMES)})")
        if name == "decayed":
            if not argument:
                raise InvalidInput('ops: decayed needs a half-life, as in "decayed:7d"')
            return cls(text, name, half_life=bounds.length_of(argument, "ops: decayed"))
        if name == "count" and colon:
            raise InvalidInput(f"ops: count takes no detail, unlike {safe_repr(text)}; use where")
        if colon and not argument:
            raise InvalidInput(f"ops: {safe_repr(text)} needs a detail's name after the colon")
        if name == "count" or (name == "distinct" and argument in ("", VALUE)):
            return cls(text, name)
        return cls(text, name, argument or VALUE)

    def total(self, end: int) -> "Total":
        """Return a new total. `end` is the time that ages count back from."""
        match self.name:
            case "count":
                return _Count()
            case "distinct":
                return _Distinct(self.field is None)
            case "decayed":
                return _Decayed(end, self.half_life)
        return _Statistic(self.name)


def group_key(value: object) -> str:
    """Return the JSON that tells one group, or distinct detail, from another. 4.0 gives "4"."""
    return whole_text(value)


def as_double(value: object) -> float | None:
    number = as_number(value)
    return None if number is None or abs(number) > sys.float_info.max else float(number)


class Total(Protocol):
    def add(self, rows: Sequence[Row], fields: Sequence[Any]) -> int:
        """Take the rows, and the op's field of each. Return the bytes that it has grown by."""

    def result(self) -> Result: ...


def memory_of_totals(ops: Sequence[Op]) -> int:
    return _BYTES_A_TOTAL * len(ops)


class _Count:
    def __init__(self) -> None:
        self._count = 0

    def add(self, rows: Sequence[Row], fields: Sequence[Any]) -> int:
        self._count += len(rows)
        return 0

    def result(self) -> Result:
        return self._count


class _Distinct:
    def __init__(self, is_of_values: bool) -> None:
        self._is_of_values = is_of_values
        self._hashes: set[bytes] = set()

    def add(self, rows: Sequence[Row], fields: Sequence[Any]) -> int:
        before = len(self._hashes)
        if self._is_of_values:
            self._hashes.update([keys.hash_of(row.key) for row in rows])
        else:
            present = [group_key(one) for one in fields if one is not None]
            self._hashes.update(map(keys.value_hash, present))
        return BYTES_A_HASH * (len(self._hashes) - before)

    def result(self) -> Result:
        return len(self._hashes)


class _Decayed:
    """An item weighs 1 when it is new, and half as much after each half-life."""

    def __init__(self, end: int, half_life: int) -> None:
        self._end = end
        self._half_life = half_life
        self._weight = 0.0

    def add(self, rows: Sequence[Row], fields: Sequence[Any]) -> int:
        for row in rows:
            age = max(0, self._end - keys.timestamp_of(row.key))
            self._weight += 0.5 ** (age / self._half_life)
        return 0

    def result(self) -> Result:
        return self._weight


class _Statistic:
    """Works in doubles, and passes over whatever is not a number."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._count = 0
        self._total = {"min": math.inf, "max": -math.inf}.get(name, 0.0)

    def add(self, rows: Sequence[Row], fields: Sequence[Any]) -> int:
        numbers = [number for number in map(as_double, fields) if number is not None]
        self._count += len(numbers)
        # The built-in sum rounds in a way that depends on how the rows are split up.
        combine = {"min": min, "max": max}.get(self._name, operator.add)
        self._total = reduce(combine, numbers, self._total)
        return 0

    def result(self) -> Result:
        if not math.isfinite(self._total) or not (self._count or self._name == "sum"):
            return None
        return self._total / self._count if self._name == "mean" else self._total

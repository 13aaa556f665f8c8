"""Conditions on one value: a route's `when` and a query's `where` share them.

A condition is a value, a list of values to choose from, or a table of operators that must all hold.
"""

import json
import math
import operator
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import product
from numbers import Integral, Real
from typing import Any

from listory.core import bounds, limits, times
from listory.core.errors import InvalidInput
from listory.core.floats import as_written, narrowed
from listory.core.text import safe_repr, suggest
from listory.core.values import checked_text

Constant = str | int | float | bool
Number = int | float
Test = Callable[[Any], bool]

COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
OPERATORS = (*COMPARISONS, "not", "exists")
_DECIMAL = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?(E[-+][0-9]{1,2})?")
_TOO_MANY_DIGITS = 10**limits.JSON_BYTES  # No stored number is so long.
_DATED = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


class Condition:
    """A checked condition. Call it with a value, or with None for one that is absent or null.

    An absent value equals nothing and compares with nothing, so only `not` and `exists = false`
    accept it. The same goes for a value of another kind than the constant.
    """

    def __init__(self, given: object) -> None:
        """Raise `InvalidInput` if what is given is no condition."""
        table = given if isinstance(given, Mapping) else {}
        if unknown := [name for name in table if name not in OPERATORS]:
            hint = suggest(str(unknown[0]), OPERATORS)
            raise InvalidInput(f"{safe_repr(unknown[0])} is not an operator ({hint})")
        if table is given and not table:
            raise InvalidInput(f"the condition is empty; give it one of {', '.join(OPERATORS)}")
        self.one_of = () if table else _constants(given)
        self.none_of = _constants(table["not"]) if "not" in table else ()
        self.bounds = {name: _bound(name, table[name]) for name in COMPARISONS if name in table}
        self.exists = _from_numpy(table.get("exists"))
        if "exists" in table and type(self.exists) is not bool:
            raise InvalidInput(f"exists is true or false, not {safe_repr(self.exists)}")
        self._wanted = [_comparison(name, bound) for name, bound in self.bounds.items()]
        if self.one_of:
            self._wanted.append(_membership(self.one_of))
        self._is_excluded = _membership(self.none_of) if self.none_of else None
        self._tests = self._make_tests()

    def __call__(self, value: object) -> bool:
        for test in self._tests:  # noqa: SIM110 - A generator would double the cost of a row.
            if not test(value):
                return False
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Condition({self.as_json()!r})"

    def as_json(self) -> Any:
        """Return what gives this condition again, in JSON's own types."""
        if self.one_of:
            return list(self.one_of)
        table: dict[str, Any] = {**self.bounds, "not": list(self.none_of) or None}
        return {k: v for k, v in (table | {"exists": self.exists}).items() if v is not None}

    def contradiction(self) -> str | None:
        """Return why no value can pass, if its operators alone show that."""
        if self.exists is False and self.bounds:
            return "an absent value compares with nothing"
        if len({_reader_for(bound) for bound in self.bounds.values()}) > 1:
            return "its bounds mix numbers, times and text"
        for low, high in product(("gt", "gte"), ("lt", "lte")):
            if low in self.bounds and high in self.bounds:
                least, most = self.bounds[low], self.bounds[high]
                if not (_comparison(low, least)(most) and _comparison(high, most)(least)):
                    return f"nothing is both {low} {safe_repr(least)} and {high} {safe_repr(most)}"
        return None

    def _make_tests(self) -> list[Test]:
        tests = list(self._wanted)
        if is_excluded := self._is_excluded:
            tests.append(lambda value: not is_excluded(value))
        if self.exists is not None:
            tests.append(lambda value: (value is not None) == self.exists)
        return tests


class StoredCondition(Condition):
    """A condition on what an item holds, of which no schema says what it was.

    A number with a fraction equals the constant that it is the 32-bit float of, as in a route.
    An array passes if one element is as wanted, and none is excluded.
    """

    def __init__(self, given: object) -> None:
        super().__init__(given)
        self._written = {
            held: one
            for one in (*self.one_of, *self.none_of, *self.bounds.values())
            # A constant with more digits than such a float keeps is meant exactly.
            if type(one) is float and (held := narrowed(one)) % 1 and as_written(held) == one
        }

    def __call__(self, value: object) -> bool:
        if type(value) is float:
            value = self._written.get(value, value)
        elif type(value) is list:
            return self._holds_for_array(value)
        for test in self._tests:  # noqa: SIM110 - A generator would double the cost of a row.
            if not test(value):
                return False
        return True

    def _holds_for_array(self, array: list[object]) -> bool:
        elements = [self._written.get(one, one) if type(one) is float else one for one in array]
        if self.exists is False or (self._is_excluded and any(map(self._is_excluded, elements))):
            return False
        return not self._wanted or any(all(test(one) for test in self._wanted) for one in elements)


def as_number(value: object) -> Number | None:
    """Return the value as a number, if it is one. Details hold a decimal as text, such as 4.50."""
    if type(value) is int:
        return value
    if type(value) is Decimal or (type(value) is str and _DECIMAL.fullmatch(value)):
        exact = Decimal(value)
        return int(exact) if exact.is_finite() and exact == int(exact) else as_number(float(exact))
    return value if type(value) is float and math.isfinite(value) else None


def as_time(value: object) -> int | None:
    """Return the value in microseconds, if it is a time, a date, or the ISO 8601 text of one."""
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    if isinstance(value, datetime) or (isinstance(value, str) and _DATED.match(value)):
        with suppress(InvalidInput):
            return times.to_micros(value)
    return None


def as_toml(given: Any) -> str:
    """Return a condition's JSON as a configuration would give it, for messages."""
    if isinstance(given, dict):
        return f"{{ {', '.join(f'{name} = {as_toml(one)}' for name, one in given.items())} }}"
    is_single = isinstance(given, list | tuple) and len(given) == 1
    return json.dumps(given[0] if is_single else given, ensure_ascii=False)


def _reader_for(bound: Constant) -> Callable[[object], Any]:
    """The bound decides whether numbers, times or text are compared."""
    if not isinstance(bound, str):
        return as_number
    return _as_text if as_time(bound) is None else as_time


def _comparison(name: str, bound: Constant) -> Test:
    convert = _reader_for(bound)
    compare, limit = COMPARISONS[name], convert(bound)
    return lambda value: (found := convert(value)) is not None and compare(found, limit)


def _membership(constants: tuple[Constant, ...]) -> Test:
    texts = {one for one in constants if type(one) is str}
    flags = {one for one in constants if type(one) is bool}
    numbers = {one for one in constants if type(one) in (int, float)}
    moments = set(map(as_time, texts)) - {None}

    def test(value: object) -> bool:
        if type(value) is bool:
            return value in flags
        if isinstance(value, date):
            return as_time(value) in moments
        if isinstance(value, str) and value in texts:
            return True
        return bool(numbers) and as_number(value) in numbers

    return test


def _as_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _from_numpy(given: Any) -> Any:
    """NumPy is not imported for this. Its missing time becomes None, which is refused."""
    if type(given).__module__ != "numpy" or not hasattr(given, "ndim"):
        return given
    if given.ndim:
        return list(given)
    if given.dtype.kind in "mM" and given.dtype.name != "datetime64[D]":
        return bounds.from_numpy(given[()])
    return given.item()


def _constants(given: object) -> tuple[Constant, ...]:
    given = _from_numpy(given)
    if not isinstance(given, list | tuple | set | frozenset):
        return (constant(given),)
    if not given:
        raise InvalidInput("a condition's list of values is empty")
    return tuple(map(constant, given))


def _bound(name: str, given: object) -> Constant:
    if isinstance(_from_numpy(given), bool | list | tuple | Mapping):
        raise InvalidInput(f"{name} takes a number, a time or text, not {safe_repr(given)}")
    return constant(given)


def constant(given: object) -> Constant:
    """A time becomes the text that a detail would hold."""
    given = _from_numpy(given)
    match given:
        case bool():
            return given
        case str():
            return checked_text(given, sys.maxsize, "a condition's text")
        case Integral():
            if abs(int(given)) >= _TOO_MANY_DIGITS:
                raise limits.exceeded("a condition's number", limits.JSON_BYTES, "digits")
            return int(given)
        case Real() | Decimal() if math.isfinite(given):
            return float(given)
        case datetime() if given == given:  # The missing time of pandas is unequal to itself.
            with suppress(OverflowError):  # In UTC, it may fall outside the years 1 to 9999.
                given = given.astimezone(UTC) if given.tzinfo else given
            return given.isoformat()
        case date() if not isinstance(given, datetime):
            return given.isoformat()
        case None:
            raise InvalidInput("a condition cannot be null; use exists = false")
    raise InvalidInput(
        f"a condition takes text, numbers, times, true and false, not {safe_repr(given)}"
    )

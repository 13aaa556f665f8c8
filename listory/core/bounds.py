"""The bounds of a read in time: a moment, or a duration that counts back from now."""

import re
from datetime import date, timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from listory.core import keys, times
from listory.core.errors import InvalidInput
from listory.core.keys import Span
from listory.core.text import safe_repr

if TYPE_CHECKING:
    import numpy as np

Duration: TypeAlias = "timedelta | str | np.timedelta64[Any]"
Bound: TypeAlias = "date | int | Duration | np.datetime64[Any] | np.integer[Any]"

_DURATION = re.compile(r"([0-9]{1,12}(\.[0-9]{1,9})?(us|ms|s|m|h|d|w|y)){1,8}")
_MICROSECONDS = re.compile(r"[0-9]{14,18}")  # Fewer digits may be a date, such as 20260102.


def as_text(bound: object, argument: str) -> str | None:
    """Return a caller's bound as a request carries it."""
    if bound is None or isinstance(bound, str):
        return bound
    plain = from_numpy(bound)
    if isinstance(plain, timedelta):
        return duration_as_text(plain, argument)
    if isinstance(plain, date):
        return plain.isoformat()
    if isinstance(plain, Integral) and not isinstance(plain, bool):
        return times.to_text(_checked_count(int(plain), argument))
    raise InvalidInput(
        f"{argument}: a time is a datetime, ISO 8601 text, a duration or microseconds since 1970, "
        f"not {safe_repr(bound)}",
        "bad_timestamp",
    )


def duration_as_text(duration: object, argument: str) -> str:
    plain = from_numpy(duration)
    if isinstance(plain, str):
        return plain
    if not isinstance(plain, timedelta) or plain < timedelta(0):
        raise _not_a_duration(duration, argument)
    return times.duration_text(times.to_duration(plain)) if plain else "0s"


def length_of(duration: str, argument: str) -> int:
    """Return a duration in microseconds, of which it must have at least one."""
    if not (is_relative(duration) and (length := _micros(duration, argument))):
        raise _not_a_duration(duration, argument)
    return length


def is_relative(bound: str | int | None) -> bool:
    return isinstance(bound, str) and bool(_DURATION.fullmatch(bound))


def moment_of(bound: str | int, now: int, argument: str) -> int:
    """Return the time that a request's bound stands for."""
    if isinstance(bound, int) or _MICROSECONDS.fullmatch(bound):
        return _checked_count(int(bound), argument)
    if is_relative(bound):
        return now - _micros(bound, argument)
    try:
        return times.to_micros(bound)
    except InvalidInput as error:
        raise InvalidInput(f"{argument}: {error}", error.reason) from None


def span_of(since: str | int | None, until: str | int | None, now: int) -> Span:
    """Return the keys of the items timed at or after `since`, and before `until`."""
    if since is None and until is None:
        return keys.ALL_TIME
    start = 0 if since is None else moment_of(since, now, "since")
    end = times.END_OF_TIME + 1 if until is None else moment_of(until, now, "until")
    return Span(keys.time_prefix(max(start, 0)), keys.time_prefix(max(end, 0)))


def _micros(duration: str, argument: str) -> int:
    try:
        return times.to_duration(duration) // times.MICROSECOND
    except InvalidInput as error:
        raise InvalidInput(f"{argument}: {error}", error.reason) from None


def from_numpy(given: Any) -> object:
    """NumPy is not imported for this. Its missing time becomes None, which is then refused."""
    kind = type(given).__name__
    if kind == "datetime64" or (kind == "timedelta64" and given.dtype.name != kind):
        return given.astype(f"{kind}[us]").item()
    return None if kind == "timedelta64" else given  # One with no unit is no duration.


def _checked_count(micros: int, argument: str) -> int:
    """A count of seconds or milliseconds would pass for a time in 1970, and select everything."""
    if micros and not times.MISREAD.stop <= micros <= times.END_OF_TIME:
        raise InvalidInput(
            f"{argument}: a number is microseconds since 1970, as in results, but "
            f"{safe_repr(micros)} is outside the years 1971 to 9999; is the unit right?",
            "bad_timestamp",
        )
    return micros


def _not_a_duration(given: object, argument: str) -> InvalidInput:
    return InvalidInput(
        f'{argument}: {safe_repr(given)} is not a duration above zero, such as "90s" or "30d"'
    )
